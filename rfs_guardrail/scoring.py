"""Verdicts for a stream of records, in their order and in bounded memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

from rfs_guardrail.calibration.assessor import Assessor
from rfs_guardrail.calibration.profile import Profile
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.capture.rescoring import rescore
from rfs_guardrail.errors import InputError, UnscorableError
from rfs_guardrail.trace.records import Record
from rfs_guardrail.trace.trace import Trace
from rfs_guardrail.verdict import Judged, Verdict

WINDOW = 32

Placed = tuple[str | None, object]
"""Where a record stands, such as "line 3", and the record. A bad record without a place raises InputError."""


class Scorer:
    """A model that reads, and the profiles that judge what it finds."""

    def __init__(self, reader: Reader, profile: Profile | None = None) -> None:
        self.reader = reader
        self.assessor = Assessor(reader.card, reader.settings, profile)

    def verdicts(self, records: Iterable[Placed]) -> Iterator[Verdict]:
        return (judged.verdict for window in windows(records) for judged in self.judge(window))

    def judge(self, window: Sequence[Placed]) -> list[Judged]:
        found: dict[int, Judged] = {}
        usable: list[tuple[int, Record, Trace]] = []
        for index, (place, data) in enumerate(window):
            try:
                record = Record.of(data)
                usable.append((index, record, self.reader.dialect.trace(record)))
            except InputError as error:
                if place is None:
                    raise
                found[index] = Judged(_bad_record(place, data, error))
        for number, outcome in rescore(self.reader, [trace for _, _, trace in usable]):
            index, record, trace = usable[number]
            if isinstance(outcome, UnscorableError) and outcome.cause == "bad_record" and (place := window[index][0]):
                outcome = UnscorableError("bad_record", f"{place}: {outcome.detail}")
            verdict = self.assessor.verdict(trace, outcome, record.model)
            found[index] = Judged(verdict.model_copy(update={"id": record.id}), trace)
        return [found[index] for index in range(len(window))]


def windows(records: Iterable[Placed]) -> Iterator[list[Placed]]:
    """The records that are read together."""
    rest = iter(records)
    while window := list(islice(rest, WINDOW)):
        yield window


def _bad_record(place: str, data: object, error: InputError) -> Verdict:
    name = data.get("id") if isinstance(data, Mapping) else None
    usable = isinstance(name, int) or (isinstance(name, str) and name.isprintable())
    verdict = Verdict.unscored(UnscorableError("bad_record", f"{place}: {error}"))
    return verdict.model_copy(update={"id": name if usable else None})
