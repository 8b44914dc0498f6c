"""From records or fresh evidence to verdicts, in order and in bounded memory."""

import asyncio
import time
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from rfs_guardrail.capture.evidence import Evidence
from rfs_guardrail.capture.plan import CapturePlan
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.capture.rescoring import Outcome
from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.calls.review import CallReview, review_calls
from rfs_guardrail.checks.grounding.marking import Grounding
from rfs_guardrail.checks.recall.quiz import Quiz
from rfs_guardrail.checks.review import check_grounded, run_checks
from rfs_guardrail.errors import InputError, UnscorableError
from rfs_guardrail.model.memory import memory_watched
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import trace_of
from rfs_guardrail.scoring.assessor import Assessor
from rfs_guardrail.scoring.call_verdict import beside_calls, judge_calls
from rfs_guardrail.scoring.follower import Follower
from rfs_guardrail.scoring.measurement import Measurement, measure_case, measure_grounded
from rfs_guardrail.scoring.planner import Planner
from rfs_guardrail.scoring.profile import Profile
from rfs_guardrail.scoring.readings import Reading, read_all
from rfs_guardrail.scoring.submission import Scored, Submission, bad_record, too_late
from rfs_guardrail.settings import Helpers
from rfs_guardrail.signals.baselines.toolbox import Toolbox
from rfs_guardrail.signals.case import Case
from rfs_guardrail.signals.registry import plan_for, resolve, tools_of
from rfs_guardrail.text.answers import matching
from rfs_guardrail.threads import run_until
from rfs_guardrail.upstream.names import same_model
from rfs_guardrail.verdict import Verdict

WINDOW = 32
_LARGEST_GROUP = 64
_ALONE = "Some records have no other sample beside them, so signals that compare samples are null. Sort by `group`."


class _Opened(NamedTuple):
    submission: Submission
    record: Record
    trace: Trace
    calls: CallReview | None = None
    """If the turn calls tools, `trace` is only the text beside the calls."""
    grounding: Grounding | None = None


class Scorer:
    """Reads answers with one model, and gives their verdicts. It serves requests, `calibrate` and `eval` alike."""

    def __init__(self, reader: Reader, profile: Profile | None = None) -> None:
        settings = reader.settings
        self.reader = reader
        self.assessor = Assessor(reader.card, settings, profile)
        self.signals = resolve([*settings.signals, *(profile.signals if profile else ())])
        self.plan = replace(plan_for(self.signals, reader.plan, reader.card.depth), all_heads=False)
        helpers = (profile.helpers if profile else None) or Helpers()
        changes = settings.helpers.model_dump(exclude_unset=True) if settings.helpers else {}
        self.tools = Toolbox(reader, helpers.model_copy(update=changes))
        self.quiz = Quiz(reader)
        self.extra_samples, self.deadline = settings.extra_samples, settings.deadline
        shallow = not self.signals and self.assessor.goes_by_grounding_alone
        self.planner = Planner(reader, self.plan, self.assessor.grounding, shallow=shallow)
        self.compares = any("samples" in signal.needs for signal in self.signals)
        self.follower, self.stops_early = Follower(self.planner, self.quiz, self._verdict_so_far), settings.stop_early
        for kind in tools_of(self.signals):
            self.tools.load(kind)

    def verdicts(
        self, records: Iterable[tuple[str | None, object]], threshold: float | None = None
    ) -> Iterator[Verdict]:
        """Score any number of records, each given with its place, in order."""
        for window in windows(records):
            yield from (one.verdict for one in self.score([replace(item, threshold=threshold) for item in window]))

    def score(self, window: Sequence[Submission]) -> list[Scored]:
        """Score a few submissions together, sharing forward passes among them.

        With a deadline, they get that much time for each of them, and those that are not done by then are unscored.
        """
        until = max((item.due for item in self.timed(window) if item.due), default=None)
        opened = [self._open(submission) for submission in window]
        found = {index: item for index, item in enumerate(opened) if isinstance(item, Scored)}
        jobs = [(index, item) for index, item in enumerate(opened) if isinstance(item, _Opened)]
        read_along = [item.ahead for item in window if item.ahead]

        def work() -> None:
            with self.follower.giving_way(read_along):
                self._score_into(found, jobs, alone=len(window) == 1)

        if jobs and until is None:
            work()
        elif jobs and until and time.monotonic() < until:
            run_until(until, work)
        else:
            self.follower.release(read_along)
        done = dict(found)  # late work may still add to it
        done |= {index: self._late(job) for index, job in jobs if index not in done}
        return [done[index] for index in range(len(window))]

    def _verdict_so_far(self, submission: Submission) -> Verdict:
        """Score an unfinished answer on the follower's thread, which waits for nobody and has no deadline."""
        opened, found = self._open(submission), dict[int, Scored]()
        if isinstance(opened, Scored):
            return opened.verdict
        self._score_into(found, [(0, opened)], alone=True)
        return found[0].verdict

    def timed(self, window: Sequence[Submission]) -> Sequence[Submission]:
        """Start the deadline's clock for submissions whose wait begins now."""
        due = self.deadline and time.monotonic() + len(window) * self.deadline
        return [replace(item, due=item.due or due) for item in window] if due else window

    def _late(self, job: _Opened) -> Scored:
        return self._finished(job, Scored(Verdict.unscored(too_late(self.deadline), job.trace.steps), job.trace))

    def _score_into(self, found: dict[int, Scored], jobs: list[tuple[int, _Opened]], *, alone: bool) -> None:
        outcomes: Iterable[tuple[int, _Opened, Outcome]] = self._read(jobs)
        outcomes = list(outcomes) if self.compares else outcomes  # otherwise evidence is freed as it is used
        samples = [
            (job, sample)
            for _, job, outcome in (outcomes if self.compares else ())
            if (sample := self._sample(outcome))
        ]
        for index, job, outcome in outcomes:
            others = job.submission.others
            if others is None:
                others = [
                    s for peer, s in samples if peer is not job and peer.record.question_key == job.record.question_key
                ]
                if self.compares and not others and not alone:
                    warnings.warn(_ALONE, stacklevel=1)
            scored = self._assess(job, outcome, others)
            found[index] = self._finished(job, scored)

    async def ascore(self, window: Sequence[Submission]) -> list[Scored]:
        return await asyncio.to_thread(self.score, self.timed(window))

    def _open(self, submission: Submission) -> _Opened | Scored:
        """Validate and split a submission. One that needs no reading is scored at once."""
        if isinstance(submission.record, UnscorableError):
            return Scored(Verdict.unscored(submission.record))
        try:
            record = Record.of(submission.record).without_hint(submission.hint)
            trace = submission.read[0] if submission.read else trace_of(record, self.reader.dialect)
        except InputError as error:
            if submission.place is None:
                raise
            return Scored(bad_record(submission.place, submission.record, error))
        if submission.measured:
            compared = self._compared(submission, submission.measured, record)
            return Scored(self.assessor.verdict(compared, submission.threshold), trace)
        calls = self._review_calls(record, trace, submission.hint)
        if known := submission.standing_verdict:
            return Scored(known, trace.model_copy(update={"response": calls.response}) if calls else trace)
        if calls is None:
            return _Opened(submission, record, trace)
        text = beside_calls(calls)
        job = _Opened(replace(submission, read=None), record, text or trace, calls)
        return job if text else self._finished(job, None)

    def _review_calls(self, record: Record, trace: Trace, hint: str | None) -> CallReview | None:
        settings = self.reader.settings
        if not settings.check_tool_calls:
            return None
        openers = self.reader.dialect.markers(trace.prompt, trace.response).tool_calls
        return review_calls(record, trace, openers, hint, settings.template_arguments)

    def _finished(self, job: _Opened, scored: Scored | None) -> Scored:
        """Join the verdict on a job's text, if it has any, with that on its calls, and add the record's id."""
        if job.calls:
            given = job.submission.threshold
            threshold = self.reader.settings.threshold if given is None else given
            scored = judge_calls(job.calls, scored.verdict if scored else None, threshold)
        assert scored
        return scored._replace(verdict=scored.verdict.model_copy(update={"id": job.record.id}))

    def _compared(self, submission: Submission, measured: Measurement, record: Record) -> Measurement:
        """Count the other whole answers that agree with this one, and those that differ."""
        traces = [measured.trace, *(self._open(other).trace for other in submission.other_answers)]
        texts = [trace.text("answer") for trace in traces if trace and not trace.flaw]
        same = matching.comparison(texts, record.choices, algebra=False, question=record.question_text)
        votes = [same(0, index) for index in range(1, len(texts))]
        return replace(measured, agreement=(votes.count(True), votes.count(False)))

    def _read(self, jobs: list[tuple[int, _Opened]]) -> Iterator[tuple[int, _Opened, Outcome]]:
        """Yield each job's evidence, and the job with its grounding."""
        by_plan: dict[CapturePlan, list[tuple[int, _Opened, Reading]]] = defaultdict(list)
        for index, job in jobs:
            reading, plan = self.planner.reading(job.record, job.trace, job.submission)
            by_plan[plan].append((index, job, reading))
        for plan, group in by_plan.items():
            readings = [reading for *_, reading in group]
            for number, outcome, grounding in read_all(self.reader, readings, self.plan, plan, self.assessor.grounding):
                yield group[number][0], group[number][1]._replace(grounding=grounding), outcome

    def _assess(self, job: _Opened, outcome: Outcome, others: Sequence[Evidence]) -> Scored:
        submission, record, trace = job[:3]
        try:
            if isinstance(outcome, UnscorableError):
                raise outcome
            outcome.check_finite()
            if job.grounding and not outcome.attention:
                review = check_grounded(record, trace, submission.hint, job.grounding)
                measured = measure_grounded(outcome, record.model, review)
                return Scored(self.assessor.verdict(measured, submission.threshold), trace, measured)
            weighed = [name for profile in self.assessor.profiles if profile.step for name in profile.step.signals]
            by_step = [signal.name for signal in self.signals] if submission.every_step else weighed
            with memory_watched(len(outcome.tokens["id"])):
                case = Case(outcome, self.tools, others, record.question_text)
                own = same_model(record.model, self.reader.card.name) if record.model else bool(trace.token_ids)
                review = run_checks(
                    record, outcome, self.reader, self.quiz, own=own, hint=submission.hint, grounding=job.grounding
                )
                measured = measure_case(case, self.signals, by_step, record.model, review)
            return Scored(self.assessor.verdict(measured, submission.threshold), trace, measured, self._sample(outcome))
        except UnscorableError as error:
            place = f"{submission.place}: " if submission.place and error.cause == "bad_record" else ""
            return Scored(Verdict.unscored(UnscorableError(error.cause, place + error.detail), trace.steps), trace)

    def _sample(self, outcome: Outcome) -> Evidence | None:
        return outcome.as_sample() if self.compares and isinstance(outcome, Evidence) else None


def windows(records: Iterable[tuple[str | None, object]]) -> Iterator[list[Submission]]:
    """The records that are read together. Neighbours of one `group` are not parted."""
    window: list[Submission] = []
    for place, data in records:
        if len(window) >= WINDOW + _LARGEST_GROUP or (
            len(window) >= WINDOW and _group(data) != _group(window[-1].record)
        ):
            yield window
            window = []
        window.append(Submission(data, place))
        if len(window) >= WINDOW and _group(data) is None:
            yield window
            window = []
    if window:
        yield window


def _group(data: object) -> object:
    return data.get("group") if isinstance(data, Mapping) else getattr(data, "group", None)
