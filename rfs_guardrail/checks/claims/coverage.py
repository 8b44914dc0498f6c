"""Says which checks could have caught each claim. A check that only looked at its neighbours does not count."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Container, Sequence
from dataclasses import dataclass

from rfs_guardrail.checks.arithmetic.review import Arithmetic
from rfs_guardrail.checks.claims.parts import Part
from rfs_guardrail.checks.grounding.marking import Grounding
from rfs_guardrail.checks.recall.doubt import GUESSING, Doubt
from rfs_guardrail.checks.recall.mentions import TellingWord, telling_words
from rfs_guardrail.text.numbers import numbers_in
from rfs_guardrail.verdict import Support

_WORDS_AROUND_A_SUM = 4


@dataclass(frozen=True)
class CheckedClaim:
    """A part of the answer, with the checks that looked at it and could have caught it."""

    part: Part
    checked_by: tuple[str, ...] = ()
    answers: bool = False
    """Whether it gives the answer or works it out. The risk that a profile gives is about such claims."""
    disputed: bool = False
    """Whether the reader expected something else. The claim is then not supported, even if the risk is low."""
    risk: float | None = None
    """What the comparison with the sources gave it."""
    support: Support | None = None


def settled_by_arithmetic(
    claims: Sequence[Part], response: str, arithmetic: Arithmetic, given: Container[str]
) -> set[Part]:
    """The claims that are little more than a right sum. `given` has the stems of the prompt.

    Right sums do not prove the method. So the last claim, which has the result, counts only if the question was a sum.
    """
    results = {number.value for start, end in arithmetic.confirmed for number in numbers_in(response, start, end)}
    starts = [start for start, _ in arithmetic.confirmed]
    settled = set()
    for part in claims if arithmetic.answer_confirmed else claims[:-1]:
        new = _new_words(part, response, given)
        words = [word for word in new if not word.is_number]
        if len(words) > _WORDS_AROUND_A_SUM or any(word.definite for word in words):
            continue
        has_a_sum = bisect_left(starts, part.start) < bisect_left(starts, part.end)
        figures = {number.value for word in new for number in numbers_in(response, word.start, word.end)}
        restates = (
            arithmetic.answer_confirmed and bool(numbers_in(response, part.start, part.end)) and figures <= results
        )
        if has_a_sum or restates:
            settled.add(part)
    return settled


def compared_by_words(grounding: Grounding) -> set[Part]:
    """The claims that the comparison with the sources could have caught."""
    whole = {part for part, compared in grounding.claims.items() if compared.reach == "whole"}
    with_others = {part for part, compared in grounding.claims.items() if compared.reach == "with_others"}
    return whole | with_others if whole else set()


def written_without_doubt(
    claims: Sequence[Part], response: str, doubts: Sequence[Doubt], given: Container[str]
) -> set[Part]:
    """The claims that add names or numbers, of each of which the writer was sure. Other words are a free choice."""
    sure = {word.stem for doubt in doubts if doubt.first < GUESSING for word in doubt.mention.words}
    found = set()
    for part in claims:
        details = {word.stem for word in _new_words(part, response, given) if word.definite}
        if details and details <= sure:
            found.add(part)
    return found


def _new_words(part: Part, response: str, given: Container[str]) -> list[TellingWord]:
    return [word for word in telling_words(response, part.start, part.end) if word.stem not in given]
