"""Turns the `examiner` that a caller gave into the way of finding one for each answer."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.checks.examining.admission import Examiners
from rfs_guardrail.checks.examining.examiner import Examiner
from rfs_guardrail.checks.examining.local import LocalExaminer
from rfs_guardrail.errors import InputError
from rfs_guardrail.upstream.client import Upstream
from rfs_guardrail.upstream.names import same_model


def examiners_for(given: object, reader: Reader, upstream: Upstream | None, load: Callable[[str], Reader]) -> Examiners:
    """`load` makes the Reader of a model that is named, unless that is the reader's own."""
    if given is None or (given == "auto" and upstream):
        return Examiners()
    examiner: Examiner
    if isinstance(given, str | Path):
        is_the_reader = given == "auto" or same_model(str(given), reader.card.name)
        examiner = LocalExaminer(reader if is_the_reader else load(str(given)))
    elif isinstance(given, Examiner):
        examiner = given
    else:
        raise InputError("Give 'auto', None, a model's name, an Upstream or a LangChain chat model as the examiner.")
    return Examiners(lambda _writer: examiner)
