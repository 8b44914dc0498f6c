"""The `rfs-guard` command. Commands import torch only once they run, so that `--help` is quick."""

from __future__ import annotations

import io
import sys

import typer

from rfs_guardrail.errors import GuardError
from rfs_guardrail.render.text import inert

from . import checking, fitting, gathering, serving

app = typer.Typer(
    help="Says how likely a local reasoning model's answer is wrong, and at which step.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (checking.ask, checking.score, gathering.sample, gathering.label, fitting.calibrate):
    app.command()(command)
app.command("eval")(fitting.evaluate)
app.command()(serving.serve)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="rfs-guard")
    except GuardError as error:
        print(f"rfs-guard: {inert(str(error))}", file=sys.stderr)
        sys.exit(2)
