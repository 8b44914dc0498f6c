"""What a verdict doubts and what it cites, ready for any display. Steps and passages are numbered from 1."""

from __future__ import annotations

from dataclasses import dataclass

from rfs_guardrail.render.text import shortened
from rfs_guardrail.render.wording import lacks_evidence, reason_for
from rfs_guardrail.verdict import Citation, Span, Support, Verdict

_SHORT_REASONING = 4
_LONGEST_PASSAGE = 400
_MOST_UNCHECKED = 8


@dataclass(frozen=True)
class Quotation:
    """A quoted piece of context."""

    number: int
    text: str

    @classmethod
    def of(cls, support: Support) -> Quotation:
        return cls(support.source + 1, shortened(support.text, _LONGEST_PASSAGE))


@dataclass(frozen=True)
class DoubtedWords:
    """Some doubted words, with why they are doubted and where they came from."""

    words: str
    reason: str
    """The rest of a sentence that begins with the words."""
    passage: Quotation | None
    """The closest piece of context."""
    origin: int | None
    """The earlier step where the claim first appeared."""
    flow: tuple[int, ...]
    """The steps that the reason flow leads through, the last of which holds the words. Empty if there is none."""

    @property
    def trail(self) -> str:
        """Say where the claim first appeared, and by which steps it came."""
        first = [f"It first appeared in step {self.origin}."] if self.origin else []
        sources = f"step{'s' * (len(self.flow) > 2)} {', '.join(map(str, self.flow[:-1]))}"
        flow = [f"Its reason flow leads from {sources} to step {self.flow[-1]}."] if self.flow else []
        return " ".join(first + flow)


@dataclass(frozen=True)
class Cited:
    """A sound sentence, with the passage that it rests on."""

    sentence: str
    passage: Quotation


def doubts(verdict: Verdict) -> list[DoubtedWords]:
    """List a doubt for each span, in their order. Without spans, the flagged steps stand in for them."""
    if verdict.spans:
        return [_doubt(span, verdict) for span in verdict.spans]
    return [
        DoubtedWords(
            shortened(step.text), f"(step {index + 1}) is the likeliest to be wrong", None, None, _flow(verdict, index)
        )
        for index, step in enumerate(verdict.steps)
        if step.flagged
    ]


def unchecked_claims(verdict: Verdict) -> list[str]:
    """Quote the claims that kept an answer from passing. If no claim was checked, a list would only repeat it."""
    if not lacks_evidence(verdict) or not any(claim.status == "supported" for claim in verdict.claims):
        return []
    unchecked = [claim for claim in verdict.claims if claim.status == "unchecked"]
    quotes = []
    for claim in unchecked[:_MOST_UNCHECKED]:
        field = f"{claim.path}: " if claim.path else ""
        quotes.append(shortened(field + claim.text, 160))
    if len(unchecked) > _MOST_UNCHECKED:
        quotes.append(f"and {len(unchecked) - _MOST_UNCHECKED:,} more")
    return quotes


def citations(verdict: Verdict) -> tuple[Citation, ...]:
    """Return the verdict's citations, or else one for each sound step that has a support."""
    return verdict.citations or tuple(
        Citation(start=step.start, end=step.end, support=step.support)
        for step in verdict.steps
        if step.support and not step.flagged
    )


def cited(verdict: Verdict) -> list[Cited]:
    """Quote each of `citations`, in their order."""
    found = []
    for citation in citations(verdict):
        index = _step_at(verdict, citation.start)
        step = None if index is None else verdict.steps[index]
        sentence = step.text[citation.start - step.start : citation.end - step.start] if step else ""
        found.append(Cited(shortened(sentence, 80), Quotation.of(citation.support)))
    return found


def essential(verdict: Verdict) -> set[int]:
    """Choose the steps that stay when long reasoning is folded: the answer, and what led to its doubted words."""
    steps = verdict.steps
    reasoning = [index for index, step in enumerate(steps) if step.phase == "reasoning"]
    if len(reasoning) <= _SHORT_REASONING:
        return set(range(len(steps)))
    kept = {index for index, step in enumerate(steps) if step.phase == "answer" or step.flagged}
    named = {number - 1 for doubt in doubts(verdict) for number in (doubt.origin, *doubt.flow) if number}
    return kept | named | {reasoning[-1]}


def _doubt(span: Span, verdict: Verdict) -> DoubtedWords:
    index = _step_at(verdict, span.start)
    earlier = span.origin if span.origin != index and span.origin in range(len(verdict.steps)) else None
    return DoubtedWords(
        shortened(span.text),
        reason_for(span.why),
        Quotation.of(span.support) if span.support else None,
        None if earlier is None else earlier + 1,
        () if index is None else _flow(verdict, index),
    )


def _flow(verdict: Verdict, index: int) -> tuple[int, ...]:
    sources = sorted({source for source in verdict.steps[index].sources if 0 <= source < index})
    return tuple(step + 1 for step in (*sources, index)) if sources else ()


def _step_at(verdict: Verdict, offset: int) -> int | None:
    return next((index for index, step in enumerate(verdict.steps) if step.start <= offset < step.end), None)
