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
from rfs_guardrail.research.fitting.replies import ReplyStore
from rfs_guardrail.scoring.measurement import Measurement
from rfs_guardrail.scoring.measurer import Job, Measurer
from rfs_guardrail.scoring.readings import Reading
from rfs_guardrail.scoring.scorer import WINDOW
from rfs_guardrail.scoring.submission import Notes, Submission
from rfs_guardrail.upstream.names import same_model


def gather(
    measurer: Measurer,
    records: Sequence[Record],
    store: EvidenceStore | None,
    spare: Sequence[Record] = (),
    *,
    replies: ReplyStore | None = None,
) -> Iterator[Example | None]:
    """One item for each record, though not in their order: None for one that cannot be checked in full.

    `spare` records serve only as other samples, if a signal compares those.
    """
    groups: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        groups[record.question_key].append(record)
    spares: dict[str, list[Record]] = defaultdict(list)
    for record in spare if measurer.compares else ():
        spares[record.question_key].append(record)
    window: list[Record] = []
    for number, group in enumerate(groups.values(), 1):
        window += group
        if len(window) >= WINDOW or number == len(groups):
            others = [other for key in dict.fromkeys(r.question_key for r in window) for other in spares[key]]
            yield from _examples(measurer, window, others, store, replies)
            window = []


def _examples(
    measurer: Measurer,
    records: list[Record],
    spare: list[Record],
    store: EvidenceStore | None,
    replies: ReplyStore | None,
) -> Iterator[Example | None]:
    found = _read(measurer, records, replace(measurer.planner.full, all_heads=store is not None), store)
    samples = []
    if measurer.compares:
        found = iter(both := list(found))
        both = [*both, *_read(measurer, spare, measurer.reader.plan, store)]
        samples = [(record, sample) for record, evidence in both if evidence and (sample := evidence.as_sample())]
    for record, evidence in found:
        others = [
            sample for other, sample in samples if other is not record and other.question_key == record.question_key
        ]
        if evidence is None:
            yield None
            continue
        known = replies.get(record) if replies else {}
        notes = Notes(dict(known)) if replies else None
        submission = Submission(record, others=others, read=(_trace(measurer, record), evidence), notes=notes)
        measured = _measured(measurer, submission, every_step=record.first_error is not None or bool(record.step_votes))
        if replies and notes and len(notes.replies) > len(known):
            replies.put(record, notes.replies)
        if measured.error or measured.calls:
            yield None
        else:
            yield Example(record, replace(measured, sample=None))  # all examples are held in memory at once


def _measured(measurer: Measurer, submission: Submission, *, every_step: bool) -> Measurement:
    """With `every_step`, each signal is computed for each step, even if no profile weighs it."""
    if every_step:
        measurer = replace(measurer, step_signals=[signal.name for signal in measurer.signals])
    job = measurer.prepare(submission)
    if not isinstance(job, Job):
        return job
    return dict(measurer.run({0: job}))[0]


def _read(
    measurer: Measurer, records: list[Record], plan: CapturePlan, store: EvidenceStore | None
) -> Iterator[tuple[Record, Evidence | None]]:
    """Saved evidence serves if it holds all that is wanted. Otherwise the trace is read again, and that is saved."""
    reader, unread = measurer.reader, []
    for record in records:
        trace = _to_read(measurer, record)
        saved = store.get(reader.card.name, trace, reader.dtype) if store and not trace.flaw else None
        own = bool(record.model) and same_model(str(record.model), reader.card.name)  # it needs no second opinion
        needed = replace(plan, details=plan.details & measurer.planner.needed.details) if own else plan
        if trace.flaw or (saved and needed.met_by(saved)):
            yield record, saved if saved and saved.finite else None
        else:
            ids = tuple(saved.tokens["id"].tolist()) if saved else trace.token_ids
            unread.append((record, trace.model_copy(update={"token_ids": ids}), saved and saved.details))
    for index, outcome in rescore(reader, [trace for _, trace, _ in unread], plan):
        record, _, details = unread[index]
        whole = outcome if isinstance(outcome, Evidence) and outcome.finite and not outcome.trace.flaw else None
        if store and whole:
            store.put(replace(whole, details=(details or {}) | whole.details), reader.dtype)
        yield record, whole


def _to_read(measurer: Measurer, record: Record) -> Trace:
    """The record's trace, with its sources marked if it has any, so that one reading serves every check."""
    trace = _trace(measurer, record)
    job = Job(Submission(record), record, trace, None, measurer.reader.settings)
    try:
        comparison = measurer.planner.comparison(job.exchange, trace)
    except UnscorableError:
        return trace
    return Reading(trace, None, comparison).main_trace(measurer.planner.detector)


def _trace(measurer: Measurer, record: Record) -> Trace:
    try:
        trace = trace_of(record, measurer.reader.dialect)
        if record.first_error is not None and not -1 <= record.first_error < len(trace.steps):
            raise InputError(f"first_error is {record.first_error}; give -1 or an index below {len(trace.steps)}")
        if record.step_votes and len(record.step_votes) != (count := len(trace.steps) - trace.reasoning_steps):
            raise InputError(
                f"it has {len(record.step_votes)} step_votes for {count} answer steps; use the same --steps"
            )
    except InputError as error:
        raise InputError(f"Record {record.id or record.question_key}: {error}") from None
    return trace
