"""Reads labelled answers beside their sources, to fit a GroundingDetector on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rfs_guardrail.capture.evidence import Evidence
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.capture.rescoring import rescore
from rfs_guardrail.capture.store import EvidenceStore
from rfs_guardrail.checks.grounding.comparison import Comparison, comparison_of
from rfs_guardrail.checks.grounding.detector import GroundingDetector
from rfs_guardrail.checks.grounding.marking import Grounding, compare_with_sources
from rfs_guardrail.checks.sorting.survey import survey
from rfs_guardrail.errors import InputError, UnscorableError
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import trace_of
from rfs_guardrail.research.fitting.grounding import Lesson

_WINDOW = 64


def lessons_of(
    reader: Reader, records: Sequence[Record], store: EvidenceStore | None = None, *, read: bool = True
) -> Iterator[Lesson | None]:
    """Yield one item for each record, in order: None if it has no sources or cannot be read.

    Without `read`, no model is run, and the lessons serve only the head that goes by wording.
    """
    for start in range(0, len(records), _WINDOW):
        window = records[start : start + _WINDOW]
        comparisons = [_comparison(reader, record) for record in window]
        found = _evidence(reader, comparisons, store) if read else {}
        for number, (record, comparison) in enumerate(zip(window, comparisons, strict=True)):
            if comparison is None or (read and number not in found):
                yield None
            else:
                answer = comparison.head_input(found.get(number))
                yield Lesson.of(record, answer, comparison.overlap.terms, record.wrong_in(comparison.answer))


def groundings_of(
    reader: Reader, records: Sequence[Record], store: EvidenceStore, detector: GroundingDetector
) -> Iterator[Grounding | None]:
    """Yield what a detector makes of each record, in order: None if it has no sources or cannot be read."""
    for record in records:
        comparison = _comparison(reader, record)
        evidence = _evidence(reader, [comparison], store).get(0)
        yield (
            compare_with_sources(comparison, detector, evidence, comparison.trace) if comparison and evidence else None
        )


def _comparison(reader: Reader, record: Record) -> Comparison | None:
    try:
        trace = trace_of(record, reader.dialect)
        exchange = survey(record, trace).exchange()
        return comparison_of(exchange, trace, reader) if exchange.chat.sources and not trace.flaw else None
    except (InputError, UnscorableError):
        return None


def _evidence(reader: Reader, window: Sequence[Comparison | None], store: EvidenceStore | None) -> dict[int, Evidence]:
    """Take each view's evidence from the store, or else read it and save it there."""
    found, unread = {}, []
    for number, comparison in enumerate(window):
        saved = store.get(reader.card.name, comparison.view, reader.dtype) if store and comparison else None
        if comparison and saved and comparison.is_read_in(saved.trace):
            found[number] = saved
        elif comparison:
            unread.append((number, comparison.view))
    for index, outcome in rescore(reader, [view for _, view in unread], replace(reader.plan, all_heads=False)):
        if isinstance(outcome, Evidence) and outcome.finite:
            found[unread[index][0]] = outcome
            if store:
                store.put(outcome, reader.dtype)
    return found
