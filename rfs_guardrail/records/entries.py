"""The rows of an audit log, read back with their labels, and the order in which to label them."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, NonNegativeInt, ValidationError

from rfs_guardrail.errors import InputError
from rfs_guardrail.files import LOG_VERSION, check_version
from rfs_guardrail.records.files import read_rows
from rfs_guardrail.records.record import Record, as_label
from rfs_guardrail.verdict import Verdict


class Entry(BaseModel, coerce_numbers_to_str=True):
    """One attempt at an answer, as the log has it."""

    id: str
    verdict: Verdict
    time: str | None = None
    retry: NonNegativeInt = 0
    dropped: NonNegativeInt = 0
    outcome: str | None = None
    correct: Annotated[bool | None, BeforeValidator(as_label)] = None
    labelled_by: str | None = None
    row: dict[str, Any] = Field(repr=False)

    @property
    def record(self) -> Record | None:
        """What was asked and answered. None if the log keeps no text, or if the record was bad."""
        try:
            record = Record.of(self.row)
        except InputError:
            return None
        return record if record.answered else None


def read_entries(log: Path) -> Iterator[Entry | None]:
    """Yield each row of a log with its label, in bounded memory. A line that is no entry gives None."""
    for place, row in read_rows(log, quiet=True):
        if not isinstance(row, dict):
            yield None
            continue
        if "verdict" in row:
            check_version(log, "audit log", row.get("schema_version", LOG_VERSION), LOG_VERSION)
        try:
            yield Entry.model_validate({"id": place} | row | {"row": row})
        except ValidationError:
            yield None


def answers_in(log: Path) -> list[Entry]:
    """Return the first attempts that have a verdict. Later ones would make hard questions weigh more."""
    return [entry for entry in read_entries(log) if entry and not entry.retry]


def by_usefulness(answers: Sequence[Entry]) -> list[Entry]:
    """Return the answers that have no label, first those whose label would tell the report most.

    Answers of one kind and status form a group. The groups take turns, so that a small one, such as the flagged
    answers, gets more than its share. Within a group the order is random, though the same each time. So wherever the
    labelling stops, each group's labels are a fair sample of it, and the report can weigh them back.
    """
    groups = defaultdict(list)
    for answer in answers:
        groups[answer.verdict.kind, answer.verdict.status].append(answer)
    turns = []
    for group in groups.values():
        waiting = sorted((answer for answer in group if answer.correct is None), key=lambda answer: _lot(answer.id))
        for number, answer in enumerate(waiting, len(group) - len(waiting)):
            turns.append(((number + 0.5) / math.sqrt(len(group)), answer))
    return [answer for _, answer in sorted(turns, key=lambda turn: turn[0])]


def _lot(name: str) -> bytes:
    return hashlib.sha256(name.encode(errors="replace")).digest()
