"""What a verdict doubts and what it cites, ready for any display. Steps and passages are numbered from 1."""

from __future__ import annotations

from dataclasses import dataclass, replace

from rfs_guardrail.render.text import shortened
from rfs_guardrail.render.wording import lacks_evidence, reason_for
from rfs_guardrail.text.words import forms
from rfs_guardrail.verdict import Citation, Span, StepVerdict, Support, Verdict

_SHORT_REASONING = 4
_LONGEST_PASSAGE = 400
_MOST_UNCHECKED = 8
_FEWEST_STEPS, _MOST_STEPS = 2, 3  # that are named for one doubt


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
    passage: Quotation | None = None
    """The closest piece of context."""
    origin: int | None = None
    """The reasoning step that the words stand in, came from, or differ from."""
    about_origin: str = ""
    """A sentence on which of those it is."""
    flow: tuple[int, ...] = ()
    """The few other reasoning steps that matter, of those that the reason flow leads back to."""

    @property
    def steps(self) -> list[int]:
        """The steps that are named. All are reasoning steps, since not every display numbers the answer's."""
        return sorted([self.origin, *self.flow] if self.origin else self.flow)

    @property
    def trail(self) -> str:
        """Say where the words came from, and by which steps."""
        if not self.flow:
            return self.about_origin
        *others, last = self.flow
        steps = f"steps {', '.join(map(str, others))} and {last}" if others else f"step {last}"
        if self.origin:
            return f"{self.about_origin} Its reason flow also leads through {steps}."
        return f"Its reason flow leads through {steps}."


@dataclass(frozen=True)
class Cited:
    """A sound sentence, with the passage that it rests on."""

    sentence: str
    passage: Quotation


def doubts(verdict: Verdict) -> list[DoubtedWords]:
    """List a doubt for each span, in their order. Without spans, the flagged steps stand in for them."""
    if verdict.spans:
        return [_doubt(span, verdict) for span in verdict.spans]
    found = []
    for index, step in enumerate(verdict.steps):
        if not step.flagged:
            continue
        doubt = DoubtedWords(shortened(step.text), "is the likeliest to be wrong", flow=_flow(verdict, index))
        if step.phase == "reasoning":
            doubt = replace(doubt, origin=index + 1, about_origin=f"That is step {index + 1}.")
        found.append(doubt)
    return found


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
    named = {number - 1 for doubt in doubts(verdict) for number in doubt.steps}
    return kept | named | {reasoning[-1]}


def _doubt(span: Span, verdict: Verdict) -> DoubtedWords:
    passage = Quotation.of(span.support) if span.support else None
    doubt = DoubtedWords(shortened(span.text), reason_for(span, verdict), passage)
    index = _step_at(verdict, span.start)
    if index is None:
        return doubt
    if _is_reasoning(verdict, index):
        return replace(doubt, origin=index + 1, about_origin=f"That is in step {index + 1}.")

    origin = span.origin
    if origin is None or not _is_reasoning(verdict, origin):
        if span.why == "inconsistent":
            doubt = replace(doubt, reason="differs from what the working before it concluded")
        return replace(doubt, flow=_flow(verdict, index, span.text))

    doubt = replace(doubt, origin=origin + 1, flow=_flow(verdict, index, span.text, origin))
    if span.why == "inconsistent":
        return replace(doubt, about_origin=f"That conclusion is in step {origin + 1}.")
    if _follows_from_a_slip(span, verdict.steps[origin], verdict):
        return replace(doubt, reason="follows from a slip", about_origin=f"The slip is in step {origin + 1}.")
    if _first_appears(span.text, origin, verdict):
        return replace(doubt, about_origin=f"It first appeared in step {origin + 1}.")
    return replace(doubt, about_origin=f"It goes back to step {origin + 1}.")


def _follows_from_a_slip(span: Span, origin: StepVerdict, verdict: Verdict) -> bool:
    if span.why != "miscalculated":
        return False
    in_origin = (other for other in verdict.spans if origin.start <= other.start < origin.end)
    return any(other.why == "miscalculated" and other.text != span.text for other in in_origin)


def _first_appears(words: str, index: int, verdict: Verdict) -> bool:
    """A span's origin may hold only a part of its words, or the step that they were worked out from."""
    holders = (number for number, step in enumerate(verdict.steps) if _holds(step, words))
    return next(holders, None) == index


def _holds(step: StepVerdict, words: str) -> bool:
    """Whether a step has these as whole words, so that 125 does not hold 25."""
    if words.casefold() not in step.text.casefold():
        return False
    return f" {' '.join(forms(words))} " in f" {' '.join(forms(step.text))} "


def _flow(verdict: Verdict, index: int, words: str = "", origin: int | None = None) -> tuple[int, ...]:
    """Choose among a step's sources: those that are doubted or hold the words, and then the strongest."""
    steps = verdict.steps
    sources = [one for one in steps[index].sources if one < index and one != origin and _is_reasoning(verdict, one)]
    telling = [one for one in sources if steps[one].flagged or (words and _holds(steps[one], words))]
    named = [] if origin is None else [origin]
    named += telling[: _MOST_STEPS - len(named)]
    for source in sources:
        if len(named) < _FEWEST_STEPS and source not in named:
            named.append(source)
    return tuple(sorted(one + 1 for one in named if one != origin))


def _is_reasoning(verdict: Verdict, index: int) -> bool:
    return 0 <= index < len(verdict.steps) and verdict.steps[index].phase == "reasoning"


def _step_at(verdict: Verdict, offset: int) -> int | None:
    return next((index for index, step in enumerate(verdict.steps) if step.start <= offset < step.end), None)
