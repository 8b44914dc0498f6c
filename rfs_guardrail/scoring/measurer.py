"""The way from a record to its Measurement: split it, have the reader read it, and run the checks."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from rfs_guardrail.capture.evidence import Evidence
from rfs_guardrail.capture.plan import CapturePlan
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.capture.rescoring import Outcome
from rfs_guardrail.chat.segmenter import Limit
from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.calls.review import CallReview, CheckedArgument, review_calls
from rfs_guardrail.checks.claims.beside_calls import beside_calls
from rfs_guardrail.checks.claims.coverage import CheckedClaim
from rfs_guardrail.checks.conversation import conversation_of
from rfs_guardrail.checks.examining.admission import Examiners
from rfs_guardrail.checks.examining.calls import with_calls
from rfs_guardrail.checks.examining.examination import anticipate, examine, sort
from rfs_guardrail.checks.examining.inquiry import Inquiry
from rfs_guardrail.checks.grounding.marking import Grounding
from rfs_guardrail.checks.recall.quiz import Quiz
from rfs_guardrail.checks.review import Review, run_checks
from rfs_guardrail.checks.sorting.survey import Exchange, Survey, survey
from rfs_guardrail.errors import InputError, UnscorableError
from rfs_guardrail.model.memory import memory_watched
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import trace_of
from rfs_guardrail.scoring.measurement import Measurement, measure_case, measure_grounded, measure_too_long
from rfs_guardrail.scoring.planner import Planner
from rfs_guardrail.scoring.readings import Reading, read_all
from rfs_guardrail.scoring.submission import Submission, bad_record, id_in
from rfs_guardrail.settings import PUBLISHED, Settings
from rfs_guardrail.signals.case import Case
from rfs_guardrail.signals.registry import Signal
from rfs_guardrail.signals.toolbox import Toolbox
from rfs_guardrail.upstream.names import same_model
from rfs_guardrail.verdict import Kind

_ALONE = "Some records have no other sample beside them, so signals that compare samples are null. Sort by `group`."


@dataclass(frozen=True)
class Job:
    """A valid record that has text for the reader."""

    submission: Submission
    record: Record
    """Without the submission's hint."""
    trace: Trace
    """If the turn calls tools, only the text beside the calls."""
    calls: CallReview | None
    settings: Settings
    inquiry: Inquiry = field(default_factory=Inquiry)

    @cached_property
    def survey(self) -> Survey:
        allow_fiction = not self.settings.check_open_ended and not self.calls
        called = [call.name for call in self.calls.calls] if self.calls else []
        unfinished = self.submission.unfinished
        return survey(self.record, self.trace, called=called, allow_fiction=allow_fiction, unfinished=unfinished)

    @cached_property
    def exchange(self) -> Exchange:
        """With an examiner, this waits for its answers."""
        return sort(self.inquiry, self.survey, self.trace)

    @property
    def only_calls(self) -> bool:
        """Whether the turn states nothing beside its calls, so that there is nothing to read."""
        return bool(self.calls) and not any(part.states for part in self.exchange.parts)

    def with_only_calls(self) -> Measurement:
        claims = tuple(CheckedClaim(part) for part in self.exchange.parts)
        examination = examine(self.inquiry, self.exchange, self.trace, ())
        review = Review("no_claims", claims, settled=True, examination=examination)
        return self.completed(Measurement(self.trace, review=review))

    def completed(self, measured: Measurement) -> Measurement:
        """Add what was known of the record before it was read, and the examiner's word on its calls."""
        if self.calls and self.settings.check_tool_calls:
            chat = conversation_of(self.record)
            examination = with_calls(measured.review.examination, self.inquiry, self.calls, chat)
            measured = replace(measured, review=replace(measured.review, examination=examination))
        if self.submission.notes:
            measured = replace(measured, cleared=dict(self.submission.notes.risks))
        return replace(measured, id=self.record.id, calls=self.calls, calls_waived=not self.settings.check_tool_calls)

    def unread(self, error: UnscorableError) -> Measurement:
        """Make the Measurement of a job whose text could not be read. Its calls still count."""
        return self.completed(Measurement(self.trace, review=Review(settled=True), error=error))


class _Read(NamedTuple):
    """What the reader made of the job that has this number."""

    number: int
    outcome: Outcome
    grounding: Grounding | None


@dataclass(frozen=True)
class Measurer:
    """Measures records in three stages: `prepare`, `_read` and `_check`. It knows of no deadline or threshold."""

    reader: Reader
    planner: Planner
    quiz: Quiz
    tools: Toolbox
    signals: Sequence[Signal]
    step_signals: Sequence[str]
    """The names of the signals that are also computed for each step."""
    examiners: Examiners = field(default_factory=Examiners)
    unexamined: Sequence[Kind] = ()
    """The kinds of answer in whose verdict the examiner's word on a claim would not count."""

    @property
    def compares(self) -> bool:
        """Whether a signal compares the samples of one question."""
        return any("samples" in signal.needs for signal in self.signals)

    def prepare(self, submission: Submission) -> Job | Measurement:
        """Validate and split a record, and review its calls. One that leaves nothing to read is measured by that."""
        if isinstance(submission.record, UnscorableError):
            return Measurement(error=submission.record)
        try:
            record = Record.of(submission.record).without_hint(submission.hint)
            trace = submission.read[0] if submission.read else trace_of(record, self.reader.dialect)
        except InputError as error:
            if submission.place is None:
                raise
            return Measurement(id=id_in(submission.record), error=bad_record(submission.place, error))

        calls = self._review_calls(record, trace, submission.hint)
        if calls:  # what was read before includes the calls, so it does not serve for the text alone
            submission, trace = replace(submission, read=None), beside_calls(calls)
        job = Job(submission, record, trace, calls, self.reader.settings)
        if not submission.read and (too_long := self._too_long(trace)):
            return job.unread(too_long)
        needs_an_examiner = self.examiners.choose and (job.trace.scorable or (calls and job.settings.check_tool_calls))
        return job.with_only_calls() if not needs_an_examiner and job.only_calls else job

    def run(self, jobs: dict[int, Job]) -> Iterator[tuple[int, Measurement]]:
        """Read and check numbered jobs, and yield each one's Measurement as it is done."""
        jobs = {number: self._with_inquiry(job) for number, job in jobs.items()}
        for number in [number for number, job in jobs.items() if job.only_calls]:
            yield number, jobs.pop(number).with_only_calls()

        all_read: Iterable[_Read] = self._read(jobs)
        samples: dict[int, Evidence] = {}
        if self.compares:
            all_read = list(all_read)  # otherwise each job's evidence is freed once it is checked
            samples = _samples_in(all_read)

        for number, outcome, grounding in all_read:
            job = jobs[number]
            others = job.submission.others
            if others is None:
                others = _other_samples(number, jobs, samples)
                if self.compares and not others and len(jobs) > 1:
                    warnings.warn(_ALONE, stacklevel=1)
            try:
                measured = self._check(job, outcome, grounding, others)
            except UnscorableError as error:
                yield number, self._unread(job, _with_place(error, job.submission.place))
            else:
                yield number, job.completed(replace(measured, sample=samples.get(number)))

    def ask_early(self, record: Record) -> None:
        """Send the examiner the questions on the whole sentences of a reply that is still being written."""
        inquiry = self.examiners.inquiry(record.model, waits=False)
        if inquiry.is_open:
            trace = trace_of(record, self.reader.dialect)
            job = Job(Submission(record), record, trace, None, self.reader.settings, inquiry)
            anticipate(self._inquiry_into(job, job.survey.exchange()), job.survey, trace, finished=False)

    def _with_inquiry(self, job: Job) -> Job:
        """Find a job's examiner, and send it the questions that are known, to answer while the reader reads."""
        if not self.examiners.choose:
            return job
        job = replace(job, inquiry=self.examiners.inquiry(job.record.model))
        if job.submission.notes:
            job.inquiry.replies = job.submission.notes.replies
        if job.inquiry.is_open:
            anticipate(self._inquiry_into(job, job.survey.exchange()), job.survey, job.trace, finished=True)
        return job

    def _inquiry_into(self, job: Job, exchange: Exchange) -> Inquiry:
        """A turn with calls is of the kind `tool_call`, whatever the text beside them is."""
        return job.inquiry.only_sorting() if exchange.kind in self.unexamined and not job.calls else job.inquiry

    def _too_long(self, trace: Trace) -> UnscorableError | None:
        """Refuse a response that is far past a limit, before any time goes into cutting it into claims."""
        settings = self.reader.settings
        most_steps = Limit.of(settings).steps
        if len(trace.steps) > most_steps:  # splitting stopped there
            detail = f"the trace has over {most_steps:,} steps, and max_steps is {settings.max_steps:,}."
            return UnscorableError("too_long", f"{detail} Raise that setting.")
        return self.reader.huge(trace.response, min(self.reader.context, settings.max_tokens))

    def _review_calls(self, record: Record, trace: Trace, hint: str | None) -> CallReview | None:
        settings = self.reader.settings
        if not settings.check_tool_calls and trace.flaw != "tool_call":
            return None
        openers = self.reader.dialect.markers(trace.prompt, trace.response).tool_calls
        review = review_calls(record, trace, openers, hint, settings.template_arguments)
        if review is None or settings.check_tool_calls:
            return review
        # The calls are only told from the text beside them, which is still checked. A broken call is such text.
        calls = [call for call in review.calls if call.form != "broken" or call.start >= len(trace.response)]
        arguments = [CheckedArgument(call.start, call.end, "") for call in calls]
        return replace(review, calls=calls, findings=(), suspicions=(), unchecked=None, arguments=arguments)

    def _read(self, jobs: dict[int, Job]) -> Iterator[_Read]:
        """Have the reader read what each job still needs. Jobs with the same plan share forward passes."""
        by_plan: dict[CapturePlan, dict[int, Reading]] = defaultdict(dict)
        for number, job in jobs.items():
            reading, plan = self.planner.reading(job.record, job.trace, job.exchange, job.submission)
            by_plan[plan][number] = reading
        for plan, readings in by_plan.items():
            numbers = list(readings)
            found = read_all(self.reader, list(readings.values()), self.planner.needed, plan, self.planner.detector)
            for index, outcome, grounding in found:
                yield _Read(numbers[index], outcome, grounding)

    def _check(
        self, job: Job, outcome: Outcome, grounding: Grounding | None, others: Sequence[Evidence]
    ) -> Measurement:
        """Run the checks and compute the signals. Raises UnscorableError if the reading or a check failed."""
        if isinstance(outcome, UnscorableError):
            raise outcome
        outcome.check_finite()
        record, own, hint = job.record, self._reader_wrote(job), job.submission.hint
        with memory_watched(len(outcome.tokens["id"])):
            case = Case(outcome, self.tools, others, record.question_text)
            only_compared = grounding and not outcome.attention  # only the layers for the grounding check were read
            routing = None if only_compared else case.routing(PUBLISHED)
            review = run_checks(
                record,
                job.exchange,
                outcome,
                self.quiz,
                own=own,
                hint=hint,
                grounding=grounding,
                inquiry=self._inquiry_into(job, job.exchange),
                routing=routing,
            )
            if only_compared:
                return measure_grounded(outcome, record.model, review)
            return measure_case(case, self.signals, self.step_signals, record.model, review)

    def _unread(self, job: Job, error: UnscorableError) -> Measurement:
        trace = job.trace
        if error.cause != "too_long" or job.exchange.kind != "reasoning" or trace.flaw or job.calls:
            return job.unread(error)
        tokens = self.reader.tokenizer.encode(trace.response, add_special_tokens=False, verbose=False)
        return job.completed(measure_too_long(trace, len(tokens), error))

    def _reader_wrote(self, job: Job) -> bool:
        if job.record.model:
            return same_model(job.record.model, self.reader.card.name)
        return bool(job.trace.token_ids)


def _samples_in(all_read: Iterable[_Read]) -> dict[int, Evidence]:
    """Return, by the job's number, the evidence that can serve as another job's sample."""
    samples = {}
    for number, outcome, _ in all_read:
        sample = outcome.as_sample() if isinstance(outcome, Evidence) else None
        if sample:
            samples[number] = sample
    return samples


def _other_samples(number: int, jobs: dict[int, Job], samples: dict[int, Evidence]) -> list[Evidence]:
    return [
        sample
        for other, sample in samples.items()
        if other != number and jobs[other].record.question_key == jobs[number].record.question_key
    ]


def _with_place(error: UnscorableError, place: str | None) -> UnscorableError:
    """Name the place of a bad record. The error is made anew, since a traceback would keep tensors alive."""
    if place and error.cause == "bad_record":
        return UnscorableError(error.cause, f"{place}: {error.detail}")
    return UnscorableError(error.cause, error.detail)
