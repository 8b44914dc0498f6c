"""Verdicts for a stream of records, in their order and in bounded memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice

from rfs_guardrail.calibration.assessor import Assessor
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.capture.rescoring import rescore
from rfs_guardrail.errors import InputError, UnscorableError
from rfs_guardrail.trace.records import Record
from rfs_guardrail.trace.trace import Trace
from rfs_guardrail.verdict import Verdict

WINDOW = 32

Placed = tuple[str | None, object]
"""Where a record stands, such as "line 3", and the record. A bad record without a place raises InputError."""


def score_records(reader: Reader, assessor: Assessor, records: Iterable[Placed]) -> Iterator[Verdict]:
    rest = iter(records)
    while window := list(islice(rest, WINDOW)):
        verdicts: dict[int, Verdict] = {}
        usable: list[tuple[int, Record, Trace]] = []
        for index, (place, data) in enumerate(window):
            try:
                record = Record.of(data)
                usable.append((index, record, reader.dialect.trace(record)))
            except InputError as error:
                if place is None:
                    raise
                verdicts[index] = _bad_record(place, data, error)
        for found, outcome in rescore(reader, [trace for _, _, trace in usable]):
            index, record, trace = usable[found]
            if isinstance(outcome, UnscorableError) and outcome.cause == "bad_record" and (place := window[index][0]):
                outcome = UnscorableError("bad_record", f"{place}: {outcome.detail}")
            verdicts[index] = assessor.verdict(trace, outcome, record.model).model_copy(update={"id": record.id})
        yield from (verdicts[index] for index in range(len(window)))


def _bad_record(place: str, data: object, error: InputError) -> Verdict:
    name = data.get("id") if isinstance(data, Mapping) else None
    usable = isinstance(name, int) or (isinstance(name, str) and name.isprintable())
    verdict = Verdict.unscored(UnscorableError("bad_record", f"{place}: {error}"))
    return verdict.model_copy(update={"id": name if usable else None})
