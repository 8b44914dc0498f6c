"""Further samples for an answer that is undecided or lacks evidence. They are compared with it, and never delivered."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Generic, TypeVar

from rfs_guardrail.guarding.writer import Draft
from rfs_guardrail.records.record import Record
from rfs_guardrail.scoring.submission import Scored, Scoring
from rfs_guardrail.text.answers import matching
from rfs_guardrail.upstream.reply import Usage

UNDECIDED = (0.25, 0.75)
Value = TypeVar("Value")


@dataclass
class ExtraSamples(Generic[Value]):
    """An attempt that waits for `wanted` further answers to its question."""

    draft: Draft[Value]
    scored: Scored
    wanted: int
    drawn: list[Draft[Value]] = field(default_factory=list)

    @staticmethod
    def would_help(scored: Scored) -> bool:
        """Whether the answer is whole, calls no tool, and has a verdict that other answers could change."""
        verdict, measurement = scored.verdict, scored.measurement
        if measurement is None or measurement.calls or verdict.cause not in (None, "no_evidence"):
            return False
        if verdict.risk is not None and UNDECIDED[0] <= verdict.risk <= UNDECIDED[1]:
            return True

        # Agreement is evidence only for the claims that give the one answer to a problem or a pointed question.
        review = measurement.review
        has_one_answer = review.kind == "reasoning" or (review.kind == "recall" and review.recall.pointed)
        if verdict.cause != "no_evidence" or review.settled or not has_one_answer:
            return False
        claims = zip(measurement.claims, verdict.claims, strict=True)
        return any(checked.answers and claim.status == "unchecked" for checked, claim in claims)

    @property
    def complete(self) -> bool:
        return len(self.drawn) >= self.wanted

    def judged_again(self, scorer: Scoring, hint: str | None) -> Scored:
        """Add the samples' agreement to the attempt's Measurement, and judge that. No sample is read."""
        assert self.scored.measurement
        assert self.draft.submission
        answers = [self.scored.measurement.trace.text("answer")]
        for sample in self.drawn:
            trace = scorer.split(sample.submission) if sample.submission else None
            if trace and not trace.flaw:
                answers.append(trace.text("answer"))

        record = Record.of(self.draft.submission.record).without_hint(hint)
        same = matching.comparison(answers, record.choices, question=record.question_text)
        votes = [same(0, index) for index in range(1, len(answers))]
        measurement = replace(self.scored.measurement, agreement=(votes.count(True), votes.count(False)))
        return Scored(scorer.judge(measurement, self.draft.threshold), self.scored.trace, measurement)

    def with_all_tokens(self) -> Draft[Value]:
        """Return the attempt's draft, with the tokens of the samples added to its own."""
        usages = [draft.usage for draft in (self.draft, *self.drawn)]
        total = Usage(sum(one.prompt_tokens for one in usages), sum(one.completion_tokens for one in usages))
        return replace(self.draft, usage=total)
