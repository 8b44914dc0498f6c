"""Labelled records as features and signals, ready to fit on or to measure with."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rfs_guardrail.capture.evidence import Evidence
from rfs_guardrail.capture.plan import CapturePlan
from rfs_guardrail.capture.rescoring import rescore
from rfs_guardrail.capture.store import EvidenceStore
from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.errors import InputError, UnscorableError
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import trace_of
from rfs_guardrail.research.fitting.example import Example
from rfs_guardrail.scoring.measurer import Job
from rfs_guardrail.scoring.readings import Reading
from rfs_guardrail.scoring.scorer import WINDOW, Scorer
from rfs_guardrail.scoring.submission import Submission
from rfs_guardrail.upstream.names import same_model


def gather(
    scorer: Scorer, records: Sequence[Record], store: EvidenceStore | None, spare: Sequence[Record] = ()
) -> Iterator[Example | None]:
    """One item for each record, though not in their order: None for one that cannot be checked in full.

    `spare` records serve only as other samples, if a signal compares those.
    """
    groups: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        groups[record.question_key].append(record)
    spares: dict[str, list[Record]] = defaultdict(list)
    for record in spare if scorer.measurer.compares else ():
        spares[record.question_key].append(record)
    window: list[Record] = []
    for number, group in enumerate(groups.values(), 1):
        window += group
        if len(window) >= WINDOW or number == len(groups):
            others = [other for key in dict.fromkeys(r.question_key for r in window) for other in spares[key]]
            yield from _examples(scorer, window, others, store)
            window = []


def _examples(
    scorer: Scorer, records: list[Record], spare: list[Record], store: EvidenceStore | None
) -> Iterator[Example | None]:
    found = _read(scorer, records, replace(scorer.planner.full, all_heads=store is not None), store)
    samples = []
    if scorer.measurer.compares:
        found = iter(both := list(found))
        both = [*both, *_read(scorer, spare, scorer.reader.plan, store)]
        samples = [(record, sample) for record, evidence in both if evidence and (sample := evidence.as_sample())]
    for record, evidence in found:
        others = [
            sample for other, sample in samples if other is not record and other.question_key == record.question_key
        ]
        if evidence is None:
            yield None
            continue
        submission = Submission(record, others=others, read=(_trace(scorer, record), evidence))
        has_step_labels = record.first_error is not None or bool(record.step_votes)
        (measured,) = scorer.measure([submission], every_step=has_step_labels)
        if measured.error or measured.calls:
            yield None
        else:
            yield Example(record, replace(measured, sample=None))  # all examples are held in memory at once


def _read(
    scorer: Scorer, records: list[Record], plan: CapturePlan, store: EvidenceStore | None
) -> Iterator[tuple[Record, Evidence | None]]:
    """Saved evidence serves if it holds all that is wanted. Otherwise the trace is read again, and that is saved."""
    reader, unread = scorer.reader, []
    for record in records:
        trace = _to_read(scorer, record)
        saved = store.get(reader.card.name, trace) if store and not trace.flaw else None
        own = bool(record.model) and same_model(str(record.model), reader.card.name)  # it needs no second opinion
        needed = replace(plan, details=plan.details & scorer.plan.details) if own else plan
        if trace.flaw or (saved and needed.met_by(saved)):
            yield record, saved if saved and saved.finite else None
        else:
            ids = tuple(saved.tokens["id"].tolist()) if saved else trace.token_ids
            unread.append((record, trace.model_copy(update={"token_ids": ids}), saved and saved.details))
    for index, outcome in rescore(reader, [trace for _, trace, _ in unread], plan):
        record, _, details = unread[index]
        whole = outcome if isinstance(outcome, Evidence) and outcome.finite and not outcome.trace.flaw else None
        if store and whole:
            store.put(replace(whole, details=(details or {}) | whole.details))
        yield record, whole


def _to_read(scorer: Scorer, record: Record) -> Trace:
    """The record's trace, with its sources marked if it has any, so that one reading serves every check."""
    trace = _trace(scorer, record)
    job = Job(Submission(record), record, trace, None, scorer.reader.settings)
    try:
        comparison = scorer.planner.comparison(job.exchange, trace)
    except UnscorableError:
        return trace
    return Reading(trace, None, comparison).main_trace(scorer.assessor.grounding)


def _trace(scorer: Scorer, record: Record) -> Trace:
    try:
        trace = trace_of(record, scorer.reader.dialect)
        if record.first_error is not None and not -1 <= record.first_error < len(trace.steps):
            raise InputError(f"first_error is {record.first_error}; give -1 or an index below {len(trace.steps)}")
        if record.step_votes and len(record.step_votes) != (count := len(trace.steps) - trace.reasoning_steps):
            raise InputError(
                f"it has {len(record.step_votes)} step_votes for {count} answer steps; use the same --steps"
            )
    except InputError as error:
        raise InputError(f"Record {record.id or record.question_key}: {error}") from None
    return trace
