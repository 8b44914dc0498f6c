"""Answers to one question are evidence for each other, whether they are attempts or were drawn only to compare."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.guarding.writer import Draft
from rfs_guardrail.records.record import Record
from rfs_guardrail.scoring.submission import Scored, Scoring
from rfs_guardrail.text.answers import matching
from rfs_guardrail.upstream.reply import Usage

UNDECIDED = (0.25, 0.75)
_LONGEST_COINCIDENCE = 400  # characters; a longer response that comes twice is from a cache or from greedy decoding
Value = TypeVar("Value")


@dataclass
class _Member:
    """An attempt among the samples."""

    place: int
    scored: Scored
    threshold: float | None


class Samples:
    """The answers that one call has drawn independently. Only their final answers are compared, so none is read."""

    def __init__(self, scorer: Scoring) -> None:
        self._scorer = scorer
        self._record: Record | None = None
        self._traces: list[Trace] = []
        self._members: dict[int, _Member] = {}

    def __len__(self) -> int:
        return len(self._traces)

    def add_attempt(self, number: int, draft: Draft[Any], scored: Scored) -> bool:
        """Take in an attempt that was written without feedback, if its agreement is evidence. Say whether it is."""
        measurement = scored.measurement
        if draft.given_up or draft.submission is None or measurement is None or not measurement.is_comparable:
            return False
        record = Record.of(draft.submission.record)
        if not matching.has_one_answer(measurement.trace.text("answer"), record.choices, record.question_text):
            return False
        if not self._add(record, measurement.trace):
            return False
        scored = scored._replace(measurement=replace(measurement, agreement=(0, 0), sample=None))
        self._members[number] = _Member(len(self._traces) - 1, scored, draft.threshold)
        return True

    def add_extra(self, draft: Draft[Any]) -> None:
        if draft.submission is None:
            return
        trace = self._scorer.split(draft.submission)
        if trace and not trace.flaw:
            self._add(Record.of(draft.submission.record), trace)

    def _add(self, record: Record, trace: Trace) -> bool:
        self._record = self._record or record
        if record.question_text != self._record.question_text:  # a chain may word its question anew each time
            return False
        is_long = len(trace.response) > _LONGEST_COINCIDENCE
        if is_long and any(trace.response == other.response for other in self._traces):
            return False
        self._traces.append(trace)
        return True

    def judged(self) -> dict[int, Scored]:
        """Judge each attempt in the light of all other samples, and return them by their numbers."""
        if self._record and len(self._traces) > 1:
            answers = [trace.text("answer") for trace in self._traces]
            same = matching.comparison(answers, self._record.choices, question=self._record.question_text)
            for member in self._members.values():
                votes = [same(member.place, other) for other in range(len(answers)) if other != member.place]
                self._judge(member, (votes.count(True), votes.count(False)))
        return {number: member.scored for number, member in self._members.items()}

    def _judge(self, member: _Member, agreement: tuple[int, int]) -> None:
        assert member.scored.measurement
        if agreement != member.scored.measurement.agreement:
            measurement = replace(member.scored.measurement, agreement=agreement)
            member.scored = Scored(self._scorer.judge(measurement, member.threshold), member.scored.trace, measurement)


@dataclass
class ExtraSamples(Generic[Value]):
    """An attempt that waits for `wanted` further answers to its question. Those are never delivered."""

    draft: Draft[Value]
    scored: Scored
    wanted: int
    drawn: list[Draft[Value]] = field(default_factory=list)

    @staticmethod
    def would_help(scored: Scored) -> bool:
        """Whether an attempt among the samples is undecided, or has no evidence on the claims that give its answer."""
        verdict, measurement = scored.verdict, scored.measurement
        assert measurement
        if verdict.risk is not None and UNDECIDED[0] <= verdict.risk <= UNDECIDED[1]:
            return True
        claims = zip(measurement.claims, verdict.claims, strict=True)
        is_open = any(checked.answers and claim.status == "unchecked" for checked, claim in claims)
        return verdict.cause == "no_evidence" and is_open

    @property
    def complete(self) -> bool:
        return len(self.drawn) >= self.wanted

    def with_all_tokens(self) -> Draft[Value]:
        """Return the attempt's draft, with the tokens of the samples added to its own."""
        usages = [draft.usage for draft in (self.draft, *self.drawn)]
        total = Usage(sum(one.prompt_tokens for one in usages), sum(one.completion_tokens for one in usages))
        return replace(self.draft, usage=total)
