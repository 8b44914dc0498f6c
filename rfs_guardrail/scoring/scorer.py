"""The Scorer: it measures records with one reader, and judges their Measurements."""

import asyncio
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.examining.admission import Examiners
from rfs_guardrail.checks.recall.quiz import Quiz
from rfs_guardrail.errors import GuardError
from rfs_guardrail.scoring.assessor import Assessor
from rfs_guardrail.scoring.measurement import Measurement
from rfs_guardrail.scoring.measurer import Job, Measurer
from rfs_guardrail.scoring.planner import Planner
from rfs_guardrail.scoring.profile import Profile
from rfs_guardrail.scoring.reading_along.follower import Follower
from rfs_guardrail.scoring.reading_along.partial_reading import PartialReading, read_pieces
from rfs_guardrail.scoring.submission import Scored, Submission, too_late
from rfs_guardrail.settings import Helpers, Settings
from rfs_guardrail.signals.registry import plan_for, resolve, tools_of
from rfs_guardrail.signals.toolbox import Toolbox
from rfs_guardrail.threads import due_at, run_until
from rfs_guardrail.verdict import Verdict

WINDOW = 32
_LARGEST_GROUP = 64


class Scorer:
    """Serves requests, `calibrate` and `eval` alike. `measure` needs the reader, and `judge` does not."""

    keeps_notes = True

    def __init__(self, reader: Reader, profile: Profile | None = None, examiners: Examiners | None = None) -> None:
        settings = reader.settings
        self.reader = reader
        self.extra_samples = settings.extra_samples
        self.stops_early = settings.stop_early
        self.assessor = Assessor(reader.card, settings, profile)

        self.signals = resolve([*settings.signals, *(profile.signals if profile else ())])
        self.tools = Toolbox(reader, _helpers(settings, profile))
        for kind in tools_of(self.signals):
            self.tools.load(kind)

        self.plan = replace(plan_for(self.signals, reader.plan, reader.card.depth), all_heads=False)
        shallow = not self.signals and self.assessor.goes_by_grounding_alone
        self.planner = Planner(reader, self.plan, self.assessor.grounding, shallow=shallow)
        self.quiz = Quiz(reader)
        step_signals = [name for one in self.assessor.profiles if one.step for name in one.step.signals]
        self.examiners = examiners or Examiners()
        self.measurer = Measurer(
            reader,
            self.planner,
            self.quiz,
            self.tools,
            self.signals,
            step_signals,
            self.examiners,
            self.assessor.left_to_rfs,
        )
        self.follower = Follower(self.measurer)

    def measure(self, window: Sequence[Submission], *, due: float | None = None) -> list[Measurement]:
        """Measure a few records together, sharing forward passes among them.

        One that is not done when it is `due` gets an error. By default the deadline's clock starts now.
        """
        if due is None:
            due = self.due(len(window))
        with due_at(due):
            prepared = [self.measurer.prepare(submission) for submission in window]
        jobs = {number: item for number, item in enumerate(prepared) if isinstance(item, Job)}
        read_along = [submission.ahead for submission in window if submission.ahead]
        done: dict[int, Measurement] = {}

        def work() -> None:
            with self.follower.giving_way(read_along):
                for number, measurement in self.measurer.run({key: self._read_on(job) for key, job in jobs.items()}):
                    done[number] = measurement

        if jobs and due is None:
            work()
        elif jobs and due is not None and time.monotonic() < due:
            run_until(due, work)
        else:
            self.follower.release(read_along)

        measurements = []
        for number, item in enumerate(prepared):
            if isinstance(item, Measurement) and item.calls and item.calls.late:
                measurements.append(replace(item, error=too_late(self.reader.settings.deadline)))
            elif isinstance(item, Measurement):
                measurements.append(item)
            elif number in done:
                measurements.append(done[number])
            else:
                measurements.append(item.unread(too_late(self.reader.settings.deadline)))
        return measurements

    def _read_on(self, job: Job) -> Job:
        """Read what is new of an unfinished answer into its notes, so that the earlier text is not read again."""
        notes = job.submission.notes
        if not (notes and job.submission.unfinished and self.reader.prefixes.limit):
            return job
        notes.reading = notes.reading or PartialReading(self.reader, goes_on=True)
        try:
            if expected := self.planner.anticipate(job.record):
                notes.reading.expect(*expected)
                while captures := notes.reading.behind():
                    read_pieces(self.reader, captures, self.reader.settings.batch_tokens)
        except GuardError:  # scoring meets it again, and reports it
            notes.reading = None
        return replace(job, submission=replace(job.submission, ahead=notes.reading))

    def judge(self, measurement: Measurement, threshold: float | None = None) -> Verdict:
        """Give a Measurement's verdict. It runs no model, so one Measurement may be judged any number of times."""
        return self.assessor.verdict(measurement, threshold)

    def score(
        self, window: Sequence[Submission], threshold: float | None = None, *, due: float | None = None
    ) -> list[Scored]:
        """Measure a few records, and judge each."""
        return [Scored(self.judge(one, threshold), one.whole_trace, one) for one in self.measure(window, due=due)]

    async def ascore(self, window: Sequence[Submission], threshold: float | None = None) -> list[Scored]:
        # The deadline counts the wait for a free thread too.
        return await asyncio.to_thread(self.score, window, threshold, due=self.due(len(window)))

    def verdicts(
        self, records: Iterable[tuple[str | None, object]], threshold: float | None = None
    ) -> Iterator[Verdict]:
        """Score any number of records, each given with its place, in order and in bounded memory."""
        for window in windows(records):
            for scored in self.score(window, threshold):
                yield scored.verdict

    def split(self, submission: Submission) -> Trace | None:
        """Split a record's response into steps, without reading it. None for a bad record."""
        with due_at(time.monotonic()):  # no verdict is made, so a long conversation need not be searched
            prepared = self.measurer.prepare(submission)
        if isinstance(prepared, Job):
            prepared = Measurement(prepared.trace, calls=prepared.calls)
        return prepared.whole_trace

    def due(self, count: int) -> float | None:
        """Return when the deadline ends for `count` records whose wait begins now, by `time.monotonic()`."""
        deadline = self.reader.settings.deadline
        if deadline is None:
            return None
        return time.monotonic() + count * deadline


def _helpers(settings: Settings, profile: Profile | None) -> Helpers:
    """The helper models that the profile was fitted with, but for those that the settings name."""
    helpers = Helpers()
    if profile and profile.helpers:
        helpers = profile.helpers
    if settings.helpers:
        helpers = helpers.model_copy(update=settings.helpers.model_dump(exclude_unset=True))
    return helpers


def windows(records: Iterable[tuple[str | None, object]]) -> Iterator[list[Submission]]:
    """Yield the records that are read together. Neighbours of one `group` are not parted."""
    window: list[Submission] = []
    for place, data in records:
        group_ended = len(window) >= WINDOW and _group(data) != _group(window[-1].record)
        if group_ended or len(window) >= WINDOW + _LARGEST_GROUP:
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
