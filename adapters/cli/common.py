"""Printing, progress bars and model loading that several commands share."""

from __future__ import annotations

import json
import logging
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from rfs_guardrail.errors import InputError
from rfs_guardrail.files import held, is_stream, write_errors
from rfs_guardrail.guarding.logs import VERDICTS
from rfs_guardrail.records.in_place import is_input
from rfs_guardrail.settings import Settings
from rfs_guardrail.upstream.client import Upstream

from .options import ExaminerOptions, LoadingOptions

if TYPE_CHECKING:
    from rfs_guardrail.capture.reader import Reader
    from rfs_guardrail.checks.examining.admission import Examiners
    from rfs_guardrail.guarding.examiners import Choice
    from rfs_guardrail.guarding.guard import Guard
    from rfs_guardrail.scoring.profile import Profile
    from rfs_guardrail.scoring.scorer import Scorer

T = TypeVar("T")


def stderr_console() -> Console:
    return Console(stderr=True, highlight=False, markup=False, emoji=False)


def note(text: str) -> None:
    stderr_console().print(text, soft_wrap=True)


def print_json(value: object) -> None:
    """Print one line of JSON. It is ASCII, so that nothing in it can pass for a line break or a terminal command."""
    print(json.dumps(value, allow_nan=False), flush=True)


def load_profile(name: str | None, settings: Settings | None = None) -> Profile | None:
    """Open a profile. With `settings`, a library that its signals lack is named before any model loads."""
    if name is None:
        return None
    from rfs_guardrail.scoring.profile import find_profile
    from rfs_guardrail.signals.registry import check_signals

    profile = find_profile(name)
    if profile and settings:
        check_signals(settings, profile.signals)
    return profile


def report_loading() -> None:
    """Import transformers behind a spinner, and report loading on standard error, with bars only on a terminal."""
    with stderr_console().status("Starting"):
        from transformers.utils import logging as transformers_logging

        import_module("rfs_guardrail.model.loading")

    if not sys.stderr.isatty():
        transformers_logging.disable_progress_bar()
    log = logging.getLogger("rfs_guardrail")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    VERDICTS.setLevel(logging.WARNING)


def load_reader(name: str, loading: LoadingOptions, settings: Settings) -> Reader:
    report_loading()
    from rfs_guardrail.capture.reader import Reader
    from rfs_guardrail.model.loading import load

    return Reader(*load(name, loading.dtype, loading.device, trust_remote_code=loading.trust_remote_code), settings)


def chosen_examiner(given: ExaminerOptions, upstream: Upstream | None = None) -> Choice:
    """Check --examiner. Call it before any model loads."""
    report_loading()
    from rfs_guardrail.guarding.examiners import as_examiner

    return as_examiner(given.examiner, upstream, given.examiner_key)


def load_examiners(examiner: Choice, reader: Reader, loading: LoadingOptions, upstream: Upstream | None) -> Examiners:
    from rfs_guardrail.guarding.examiners import examiners_for

    return examiners_for(examiner, reader, upstream, lambda name: load_reader(name, loading, reader.settings))


def load_scorer(
    name: str, loading: LoadingOptions, settings: Settings, profile: Profile | None, examiner: Choice
) -> Scorer:
    reader = load_reader(name, loading, settings)
    from rfs_guardrail.scoring.scorer import Scorer

    return Scorer(reader, profile, load_examiners(examiner, reader, loading, None))


def load_guard(
    name: str | None,
    loading: LoadingOptions,
    profile: str | None,
    upstream: Upstream | None,
    examining: ExaminerOptions,
    **arguments: Any,
) -> Guard:
    """Load the profile and the model, and build a Guard from them and its further `arguments`."""
    fitted = load_profile(profile, arguments.get("settings"))
    examiner = chosen_examiner(examining, upstream)
    from rfs_guardrail.guarding.guard import Guard

    return Guard(name or None, upstream=upstream, examiner=examiner, profile=fitted, **asdict(loading), **arguments)


def tracked(items: Iterable[T], what: str, total: int | None, done: int = 0) -> Iterator[T]:
    """Yield the items under a progress bar on standard error. The bar hides while the caller, who may print, runs."""
    console = stderr_console()
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=not console.is_interactive)
    task = bar.add_task(what, total=total, completed=done)
    rest = iter(items)
    while True:
        with bar if console.is_interactive else nullcontext():
            found = next(([item] for item in rest), None)
        if found is None:
            return
        bar.advance(task)
        yield found[0]


def check_writable(path: Path, source: Path | None = None) -> None:
    """Refuse an output that is the input, is being written or cannot be. Call it before hours of work, not after."""
    with write_errors(path):
        if source and is_input(path, source):
            raise InputError(f"{path} is the input, and would be overwritten. Choose another name.")
        if path.is_dir() or not (is_stream(path) or (path.parent.is_dir() and os.access(path.parent, os.W_OK))):
            raise InputError(f"Cannot write {path}. Give a file's name in a folder that exists and is writable.")
        if path.is_file():
            with held(path):
                pass
