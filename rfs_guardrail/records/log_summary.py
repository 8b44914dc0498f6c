"""Sums up an audit log without a model. Of each answer only a few numbers are kept in memory."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from rfs_guardrail.errors import InputError
from rfs_guardrail.files import check_version
from rfs_guardrail.policies import OnUnscored
from rfs_guardrail.records import advice
from rfs_guardrail.records.advice import Decision, Kept, Observation, Scale, Tradeoff
from rfs_guardrail.records.entries import ADVISED_KINDS, Entry, by_usefulness, read_entries
from rfs_guardrail.records.files import read_rows
from rfs_guardrail.records.labels import PERSON
from rfs_guardrail.verdict import Verdict

_VERSION = 2
_THRESHOLDS = (5, 10, 20, 30, 40, 50, 60, 70, 80, 90, 95)  # in hundredths
_QUESTION_LENGTH = 200


class Flags(BaseModel):
    """What one threshold does to the answers of one kind and scale."""

    kind: str | None = None
    scale: Scale | None = None
    answers: int = 0
    threshold: float
    flagged: int
    wrong: int
    """Of the flagged, how many are labelled wrong."""
    right: int
    withheld: float | None = None
    """The share that `block` would stop, with the decision's `on_unscored`."""
    wrong_caught: float | None = None
    right_stopped: float | None = None


class Shown(BaseModel):
    """An answer that the report shows in full."""

    id: str
    question: str
    verdict: Verdict


class ToLabel(BaseModel):
    """An answer whose label would be useful."""

    id: str
    question: str
    kind: str
    status: str


class Times(BaseModel):
    """The seconds that scoring took."""

    answers: int
    median: float
    p90: float
    p99: float
    slowest: float


class LogSummary(BaseModel):
    """What a log holds. Only first attempts count, so that retries do not weigh hard questions more."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    schema_version: Literal[1, 2] = 2
    requests: int = 0
    answers: int = 0
    """The requests whose first attempt got a verdict."""
    first: str | None = None
    last: str | None = None
    sample_rate: float = 1
    """The lowest share of requests that was logged."""
    retries: int = 0
    dropped: int = 0
    """Answers that shadow mode left without a verdict."""
    unreadable: int = 0
    """Lines that are no entries."""
    scored: int = 0
    """Answers that have a risk."""
    wrong: int = 0
    """Answers that are labelled wrong."""
    right: int = 0
    labelled_by: Counter[str] = Counter()
    kinds: dict[str, Counter[str]] = {}
    """Each kind's answers, by status."""
    reasons: Counter[str] = Counter()
    """Why answers were flagged. One may have several reasons."""
    causes: Counter[str] = Counter()
    """Why answers were unscored."""
    remedies: dict[str, str] = {}
    """For each cause, the last verdict's own words."""
    missing_evidence: Counter[str] = Counter()
    """What evidence the verdicts lacked. One may lack several kinds."""
    claims: Counter[str] = Counter()
    """The claims of all answers, by status."""
    examiners: Counter[str] = Counter()
    outcomes: Counter[str] = Counter()
    """What became of each request."""
    failures: Counter[str] = Counter()
    """Why requests broke off."""
    times: Times | None = None
    thresholds: list[Flags] = []
    worst: list[Shown] = []
    """Exact findings, then the highest probabilities, then the highest ranking scores."""
    missed: list[Shown] = []
    """The first answers that are labelled wrong and were not flagged."""
    missed_in_all: int = 0
    to_label: list[ToLabel] = []
    cautions: list[str] = []
    decision: Decision | None = None
    kept: list[Kept] | None = None
    """With `--against`, an earlier report's promises beside this log's rates."""

    @classmethod
    def load(cls, path: Path) -> Self:
        """Open what `report --json` printed."""
        _, stored = next(read_rows(path, quiet=True), ("", None))
        if isinstance(stored, dict) and "answers" in stored:
            check_version(path, "report", stored.get("schema_version"), _VERSION)
            try:
                return cls.model_validate(stored)
            except ValidationError:
                pass
        raise InputError(f"{path} is no report. Make one with `rfs-guard report LOG --json`.")


class LogReading:
    """One pass over a log, of which `shown` answers are kept for each list."""

    def __init__(self, path: Path, shown: int) -> None:
        self._path, self._shown = path, shown
        self._summary = LogSummary()
        self._answers: list[Observation] = []
        self._questions: dict[str, str] = {}
        self._riskiest: dict[Scale | None, list[tuple[float, int, Shown]]] = defaultdict(list)
        self._profiles: dict[str, Counter[str]] = defaultdict(Counter)
        self._lacks_passes_from = False
        for entry in read_entries(path):
            if entry is None:
                self._summary.unreadable += 1
            else:
                self._add(entry)
        if not self._summary.requests:
            raise InputError(
                f"{path} has no verdicts. Give the audit log of `rfs-guard serve` or of the callback handler."
            )

    def advising(self, false_alarm_rate: float, threshold: float | None, on_unscored: OnUnscored | None) -> LogSummary:
        """Return the summary that ends in a decision."""
        decision = advice.decide(self._answers, false_alarm_rate, threshold, on_unscored)
        summary = self._completed(decision.on_unscored)
        summary.decision = decision
        for kind in decision.blocked_kinds:
            if len(self._profiles[kind]) > 1:
                weighers = ", ".join(f"{count:,} by {name}" for name, count in self._profiles[kind].most_common())
                summary.cautions.append(f"The {kind} answers were weighed {weighers}. The promise is for that mix.")
        for examiner in summary.examiners:
            if any(giver.startswith("judge ") and examiner in giver for giver in summary.labelled_by):
                summary.cautions.append(
                    f"{examiner} both examined and labelled. It makes the same mistakes twice, so the share caught "
                    "and the share of right answers stopped look better than they are."
                )
        if self._lacks_passes_from and decision.blocked_kinds and decision.on_unscored == "block":
            summary.cautions.append(
                "This log does not say at which thresholds its answers would be unscored, so the promise is "
                "approximate. A new log does say so."
            )
        return summary

    def against(self, decision: Decision) -> LogSummary:
        """Return the summary that ends in whether an earlier decision's promises were kept."""
        decided = [one for one in self._answers if one.was_withheld is not None]
        if not decided:
            raise InputError(f"No policy acted on the answers in {self._path}. Give the log of an enforcing server.")
        summary = self._completed(decision.on_unscored)
        summary.kept = advice.compare(decision, decided)
        for kind, advised in decision.blocked_kinds.items():
            used = {one.threshold for one in advice.of_kind(decided, kind)}
            if used - {None, advised.threshold}:
                summary.cautions.append(f"Not all {kind} answers had the advised threshold, {advised.threshold}.")
        return summary

    def _add(self, entry: Entry) -> None:
        summary = self._summary
        times = [time for time in (summary.first, summary.last, entry.time) if time]
        summary.first, summary.last = min(times, default=None), max(times, default=None)
        summary.dropped += entry.dropped
        summary.sample_rate = min(summary.sample_rate, entry.sample_rate)
        if entry.retry:
            summary.retries += 1
            return
        summary.requests += 1
        if entry.outcome:
            summary.outcomes[entry.outcome] += 1
        if entry.error or entry.unfinished:
            summary.failures[entry.error or "unknown"] += 1
        if not entry.unfinished:
            self._count(entry)
            self._keep(entry)

    def _count(self, entry: Entry) -> None:
        summary, verdict = self._summary, entry.verdict
        kind, status = entry.group
        summary.answers += 1
        summary.scored += verdict.risk is not None
        summary.kinds.setdefault(kind, Counter())[status] += 1
        summary.claims.update(claim.status for claim in verdict.claims)
        summary.missing_evidence.update(verdict.missing_evidence)
        if verdict.examiner:
            summary.examiners[verdict.examiner] += 1
        if status == "flagged":
            summary.reasons.update(sorted({span.why for span in verdict.spans}) or ["high_risk"])
        if status == "unscored":
            summary.causes[verdict.cause or "unknown"] += 1
            summary.remedies[verdict.cause or "unknown"] = verdict.reason or ""
        if entry.correct is not None:
            summary.right += entry.correct
            summary.wrong += not entry.correct
            summary.labelled_by[entry.labelled_by or PERSON] += 1

    def _keep(self, entry: Entry) -> None:
        summary, verdict, record = self._summary, entry.verdict, entry.record
        observation = Observation.of(entry)
        self._answers.append(observation)
        self._lacks_passes_from |= "passes_from" not in entry.row["verdict"]
        if verdict.profile and observation.scale:
            self._profiles[entry.group[0]][verdict.profile] += 1
        shown = Shown(id=entry.id, question=record.question_text if record else "", verdict=verdict)
        if entry.correct is None:
            self._questions[entry.id] = shown.question[-_QUESTION_LENGTH:]  # passages tend to come first
        if entry.correct is False and verdict.status != "flagged":
            summary.missed_in_all += 1
            if len(summary.missed) < self._shown:
                summary.missed.append(shown)
        if verdict.risk is not None:
            heap = self._riskiest[observation.scale]
            heapq.heappush(heap, (verdict.risk, -summary.answers, shown))
            if len(heap) > self._shown:
                heapq.heappop(heap)

    def _completed(self, on_unscored: OnUnscored) -> LogSummary:
        summary = self._summary.model_copy(deep=True)
        summary.times = _times_of(self._answers)
        for kind in (*ADVISED_KINDS, "unknown"):
            for scale, alike in advice.by_scale(advice.of_kind(self._answers, kind)).items():
                summary.thresholds += _flags(kind, scale, alike, on_unscored)
        for key in sorted(self._riskiest, key=lambda scale: scale or ""):
            summary.worst += [shown for *_, shown in sorted(self._riskiest[key], reverse=True)]
        for one in by_usefulness(self._answers)[: self._shown]:
            kind, status = one.group
            summary.to_label.append(ToLabel(id=one.id, question=self._questions[one.id], kind=kind, status=status))
        return summary


def _times_of(answers: Sequence[Observation]) -> Times | None:
    seconds = sorted(one.seconds for one in answers if one.seconds is not None)
    if not seconds:
        return None
    median, p90, p99 = (seconds[int(share * len(seconds))] for share in (0.5, 0.9, 0.99))
    return Times(answers=len(seconds), median=median, p90=p90, p99=p99, slowest=seconds[-1])


def _flags(kind: str, scale: Scale, answers: Sequence[Observation], on_unscored: OnUnscored) -> Iterator[Flags]:
    tradeoff, labels = Tradeoff(answers, on_unscored), Counter(one.correct for one in answers)
    for threshold in _THRESHOLDS:
        flagged = Counter(one.correct for one in answers if one.unflagged_from > threshold)
        yield Flags(
            kind=kind,
            scale=scale,
            answers=len(answers),
            threshold=threshold / 100,
            flagged=flagged.total(),
            wrong=flagged[False],
            right=flagged[True],
            withheld=sum(one.delivered_from(on_unscored) > threshold for one in answers) / len(answers),
            wrong_caught=tradeoff.caught[threshold] if labels[False] >= advice.FEWEST_WRONG else None,
            right_stopped=tradeoff.stopped[threshold] if labels[True] >= advice.FEWEST_RIGHT else None,
        )
