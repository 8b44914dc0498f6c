"""Labelled records as features, ready to fit on or to measure with."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rfs_guardrail.calibration.assessor import PUBLISHED
from rfs_guardrail.calibration.example import Example
from rfs_guardrail.calibration.features import extract
from rfs_guardrail.capture.evidence import Evidence
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.capture.rescoring import rescore
from rfs_guardrail.errors import InputError
from rfs_guardrail.evaluation.store import EvidenceStore
from rfs_guardrail.scoring import WINDOW
from rfs_guardrail.signals import uncertainty
from rfs_guardrail.signals.rfs import routing_focus
from rfs_guardrail.trace.records import Record
from rfs_guardrail.trace.trace import Trace


def gather(reader: Reader, records: Sequence[Record], store: EvidenceStore | None) -> Iterator[Example | None]:
    """One item for each record, though not in their order: None for one that cannot be checked in full."""
    for start in range(0, len(records), WINDOW):
        unread: list[tuple[Record, Trace]] = []
        for record in records[start : start + WINDOW]:
            trace = _trace(reader, record)
            saved = store.get(reader.card.name, trace) if store and not trace.flaw else None
            if saved or trace.flaw:
                yield example_of(record, saved) if saved else None
            else:
                unread.append((record, trace))
        for index, outcome in rescore(reader, [trace for _, trace in unread]):
            example = example_of(unread[index][0], outcome) if isinstance(outcome, Evidence) else None
            if store and example and isinstance(outcome, Evidence):
                store.put(outcome)
            yield example


def example_of(record: Record, evidence: Evidence) -> Example | None:
    if not evidence.finite:
        return None
    routing = routing_focus(evidence, PUBLISHED)
    signals = {
        "length": uncertainty.length(evidence),
        "perplexity": uncertainty.perplexity(evidence),
        "entropy": uncertainty.entropy(evidence),
        "rfs": routing.score if routing else float("nan"),
    }
    return Example(record, extract(evidence, routing), signals, evidence.steps, evidence.trace.reasoning_steps)


def _trace(reader: Reader, record: Record) -> Trace:
    try:
        trace = reader.dialect.trace(record)
        if record.first_error is not None and not -1 <= record.first_error < len(trace.steps):
            raise InputError(f"first_error is {record.first_error}; give -1 or an index below {len(trace.steps)}")
    except InputError as error:
        raise InputError(f"Record {record.id or record.question_key}: {error}") from None
    return trace
