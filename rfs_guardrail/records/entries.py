"""The rows of an audit log, read back with their labels, and the order in which to label them."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Protocol, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, NonNegativeInt, ValidationError

from rfs_guardrail.errors import InputError
from rfs_guardrail.files import LOG_VERSION, check_version
from rfs_guardrail.records.files import is_logged, read_rows
from rfs_guardrail.records.record import Record, as_label
from rfs_guardrail.verdict import Verdict

ADVISED_KINDS = ("grounded", "recall", "reasoning", "tool_call")
"""The kinds in which a threshold decides something. Answers of the others are labelled last."""

Group = tuple[str, str]
"""A kind and a status. Labels are a fair sample within each group, and not across them."""


class Entry(BaseModel, coerce_numbers_to_str=True, allow_inf_nan=False):
    """One attempt at an answer, as the log has it. docs/formats.md explains the keys."""

    id: str
    verdict: Verdict
    """If the attempt is `unfinished`, an empty one stands in."""
    time: str | None = None
    retry: NonNegativeInt = 0
    dropped: NonNegativeInt = 0
    outcome: str | None = None
    unfinished: bool = False
    error: str | None = None
    scoring_seconds: float | None = None
    deadline: float | None = None
    sample_rate: float = 1
    correct: Annotated[bool | None, BeforeValidator(as_label)] = None
    labelled_by: str | None = None
    row: dict[str, Any] = Field(repr=False)

    @property
    def group(self) -> Group:
        return self.verdict.kind or "unknown", self.verdict.status

    @property
    def record(self) -> Record | None:
        """What was asked and answered. None if the log keeps no text, or if the record was bad."""
        try:
            record = Record.of(self.row)
        except InputError:
            return None
        return record if record.answered else None


class Labellable(Protocol):
    """An entry, or as much of one as the order of labelling needs."""

    @property
    def id(self) -> str: ...

    @property
    def group(self) -> Group: ...

    @property
    def correct(self) -> bool | None: ...


T = TypeVar("T", bound=Labellable)


def read_entries(log: Path) -> Iterator[Entry | None]:
    """Yield each row of a log with its label, in bounded memory. A line that is no entry gives None."""
    for place, row in read_rows(log, quiet=True):
        if not isinstance(row, dict):
            yield None
            continue
        if is_logged(row):
            check_version(log, "audit log", row.get("schema_version", LOG_VERSION), LOG_VERSION)
        defaults: dict[str, object] = {"id": place}
        if row.get("unfinished"):
            defaults["verdict"] = Verdict(status="unscored")
        try:
            yield Entry.model_validate(defaults | row | {"row": row})
        except ValidationError:
            yield None


def answers_in(log: Path) -> list[Entry]:
    """Return the first attempts that got a verdict. Later ones would make hard questions weigh more."""
    return [entry for entry in read_entries(log) if entry and not entry.retry and not entry.unfinished]


def by_usefulness(answers: Sequence[T]) -> list[T]:
    """Return the answers that have no label, first those whose label would tell the report most.

    Answers of one kind and status form a group. The groups take turns, so that a small one, such as the flagged
    answers, gets more than its share. Within a group the order is random, though the same each time. So wherever the
    labelling stops, each group's labels are a fair sample of it, and the report can weigh them back.
    """
    groups = defaultdict(list)
    for answer in answers:
        groups[answer.group].append(answer)
    turns = []
    for (kind, _), group in groups.items():
        waiting = sorted((answer for answer in group if answer.correct is None), key=lambda answer: lot_of(answer.id))
        for number, answer in enumerate(waiting, len(group) - len(waiting)):
            turns.append((kind not in ADVISED_KINDS, (number + 0.5) / math.sqrt(len(group)), answer))
    return [answer for *_, answer in sorted(turns, key=lambda turn: turn[:2])]


def lot_of(name: str) -> int:
    """Return a number that is as good as random, and always the same for an id."""
    return int.from_bytes(hashlib.sha256(name.encode(errors="replace")).digest()[:8])
