"""Says which checks could have caught each claim. A check that only looked at its neighbours does not count."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Container, Iterable, Sequence, Set
from dataclasses import dataclass
from itertools import pairwise

from rfs_guardrail.checks.arithmetic.review import Arithmetic
from rfs_guardrail.checks.claims.parts import Part
from rfs_guardrail.checks.grounding.marking import Grounding
from rfs_guardrail.checks.recall.mentions import TellingWord, telling_words
from rfs_guardrail.text.numbers import numbers_in
from rfs_guardrail.verdict import Support

_WORDS_AROUND_A_SUM = 4
_WORDS_AROUND_A_RESULT = 2
_CLAUSE_END = re.compile(r"[,;:](?= )|[(\u2013\u2014\uff0c]")


@dataclass(frozen=True)
class CheckedClaim:
    """A part of the answer, with the checks that looked at it and could have caught it."""

    part: Part
    checked_by: tuple[str, ...] = ()
    answers: bool = False
    """Whether it gives the answer or works it out. The risk that a profile gives is about such claims."""
    disputed: bool = False
    """Whether the reader expected something else, or the examiner did not confirm it. It is then not supported."""
    risk: float | None = None
    """What the comparison with the sources gave it."""
    support: Support | None = None


def settled_by_arithmetic(
    claims: Sequence[Part], response: str, arithmetic: Arithmetic, given: Container[str]
) -> set[Part]:
    """The claims that are little more than a right sum. `given` has the stems of the prompt.

    Right sums do not prove the method. So the last claim, which has the result, counts only if the question was a sum.
    """
    results = {word.stem for start, end in arithmetic.confirmed for word in telling_words(response, start, end)}
    starts = [start for start, _ in arithmetic.confirmed]
    settled = set()
    for part in claims if arithmetic.answer_confirmed else claims[:-1]:
        new = _new_words(part.start, part.end, response, given)
        figures = {word.stem for word in new if word.is_number}
        others = [word for word in new if not word.is_number]
        if bisect_left(starts, part.start) < bisect_left(starts, part.end):  # it holds a sum
            numbers = {word.stem for word in telling_words(response, part.start, part.end) if word.is_number}
            is_settled = len(others) <= _WORDS_AROUND_A_SUM and _keeps_to(part, response, numbers, given)
        elif part.form == "heading" or response.endswith((":", ":**"), part.start, part.end):
            is_settled = arithmetic.answer_confirmed and len(others) <= _WORDS_AROUND_A_SUM and figures <= results
        else:
            restates = figures <= results and bool(numbers_in(response, part.start, part.end))
            is_settled = arithmetic.answer_confirmed and restates and len(others) <= _WORDS_AROUND_A_RESULT
        if is_settled:
            settled.add(part)
    return settled


def compared_by_words(grounding: Grounding) -> set[Part]:
    """The claims that the comparison with the sources could have caught."""
    whole = {part for part, compared in grounding.claims.items() if compared.reach == "whole"}
    with_others = {part for part, compared in grounding.claims.items() if compared.reach == "with_others"}
    has_a_statement = any(part.role == "claim" for part in whole)
    return whole | with_others if has_a_statement else whole


def vouched_for(claims: Iterable[Part], response: str, vouched: Set[str], given: Container[str]) -> set[Part]:
    """The claims that have a word that is `vouched` for, and add little else. The sets hold stems."""
    return {
        part
        for part in claims
        if any(word.stem in vouched for word in telling_words(response, part.start, part.end))
        and _keeps_to(part, response, vouched, given)
    }


def _keeps_to(part: Part, response: str, vouched: Set[str], given: Container[str]) -> bool:
    """Say whether each new name and number of a claim is vouched for, and each clause that adds words has one."""
    cuts = [part.start, *(cut.end() for cut in _CLAUSE_END.finditer(response, part.start, part.end)), part.end]
    words = list(telling_words(response, part.start, part.end))
    if any(word.definite and word.stem not in vouched and word.stem not in given for word in words):
        return False
    for start, end in pairwise(cuts):
        stems = {word.stem for word in words if start <= word.start < end}
        adds_words = sum(stem not in given for stem in stems) > 1
        if adds_words and stems.isdisjoint(vouched) and not response.endswith(":", start, end):
            return False
    return True


def _new_words(start: int, end: int, response: str, given: Container[str]) -> list[TellingWord]:
    return [word for word in telling_words(response, start, end) if word.stem not in given]
