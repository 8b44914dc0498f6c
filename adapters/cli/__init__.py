"""The `rfs-guard` command. Commands import torch only once they run, so that `--help` is quick."""

import io
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from rfs_guardrail.errors import GuardError
from rfs_guardrail.files import NO_ROOM
from rfs_guardrail.render.text import inert

from . import (
    caching,
    calibrating,
    checking,
    doctor,
    evaluating,
    labelling,
    options,
    reporting,
    sampling,
    serving,
    stdout,
)
from .config_file import with_config

app = typer.Typer(
    help="Says how likely a local reasoning model's answer is wrong, and at which step.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "ask": checking.ask,
    "score": checking.score,
    "sample": sampling.sample,
    "label": labelling.label,
    "calibrate": calibrating.calibrate,
    "eval": evaluating.evaluate,
    "serve": serving.serve,
    "report": reporting.report,
    "doctor": doctor.doctor,
}
for name, command in _COMMANDS.items():
    app.command(name)(with_config(options.expand_groups(command)))
app.command("cache")(caching.cache)


@app.callback()
def _load_plugins(
    plugin: Annotated[
        list[Path] | None,
        typer.Option(exists=True, dir_okay=False, help="Run this Python file first, to register signals."),
    ] = None,
) -> None:
    for path in plugin or ():
        runpy.run_path(str(path))


def main() -> None:
    try:
        with stdout.whole_rows():
            app(prog_name="rfs-guard")
    except GuardError as error:
        _fail(str(error))
    except OSError as error:  # such as a library's cache, or standard error
        if "No usable temporary directory" in str(error):  # torch asks for one as it is imported
            _fail(f"{error.strerror}. The disk may be full: make room, or set TMPDIR to a folder that has some.")
        if error.errno in NO_ROOM:
            _fail(f"Cannot write {error.filename or 'a file'}: {error.strerror}. Make room on the disk.")
        raise


def _fail(message: str) -> NoReturn:
    try:
        print(f"rfs-guard: {inert(message)}", file=sys.stderr, flush=True)
    except OSError:
        sys.stderr = io.StringIO()  # it is full too. Python would try it again at exit, and change the status
    sys.exit(2)
