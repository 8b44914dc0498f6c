"""Finds the equations between plain numbers in a text, and tells the right ones from the wrong ones."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise

from rfs_guardrail.checks.arithmetic.agreement import (
    agrees,
    changes_system,
    is_fraction,
    is_number,
    leaves,
    mixes_units,
    starts_with,
)
from rfs_guardrail.checks.arithmetic.brackets import closing_part, opening_part
from rfs_guardrail.checks.arithmetic.expressions import evaluate
from rfs_guardrail.checks.arithmetic.phrasing import RELATIONS, Formula, formulas
from rfs_guardrail.checks.arithmetic.sentences import sentences_with_sums
from rfs_guardrail.checks.arithmetic.stance import asserted, other_system
from rfs_guardrail.checks.arithmetic.tokens import Token, tokenise
from rfs_guardrail.checks.arithmetic.vocabulary import CONNECTIVES, PREPOSITIONS, words

_NAMES_A_RESULT = words("result value answer total cost solution tip tax discount fee")
_NAMES_A_FUNCTION = words(
    "digit digits remainder root roots factor factors divisors reciprocal inverse opposite absolute logarithm sine "
    "cosine ceiling part coefficient exponent power multiple multiples triple third quarter percent percentage"
)
_COMPARES = words(
    "more les less fewer greater larger smaller bigger higher lower short away above below digit group set lot "
    "copie mod out off over factor multiple"
)
_LIST = re.compile(r" ?-?[0-9.]{1,20}, -?[0-9]")
_NEARBY = 300
_ROUNDING = re.compile(r"round|approx|estimat|nearest|roughly", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Equation:
    work: list[Token]
    result: list[Token]
    value: Fraction
    """What the work comes to."""
    stated: Fraction
    right: bool

    @property
    def span(self) -> tuple[int, int]:
        return self.result[0].start, self.result[-1].end


def equations(text: str, start: int, end: int) -> Iterator[Equation]:
    """The equations that are surely right or surely wrong. Those that are open to doubt are left out."""
    for low, high in sentences_with_sums(text, start, end):
        for formula in formulas(tokenise(text, low, high)):
            yield from _in_formula(text, formula)


def _in_formula(text: str, formula: Formula) -> Iterator[Equation]:
    tokens = formula.tokens
    cuts = [-1, *(index for index, token in enumerate(tokens) if token.kind in RELATIONS), len(tokens)]
    for low, cut, high in zip(cuts, cuts[1:], cuts[2:], strict=False):
        left, right = tokens[low + 1 : cut], tokens[cut + 1 : high]
        if left and right and not any(token.kind == "unknown" for token in (*left, *right)):
            link = _Link(text, formula.before if low < 0 else [], tokens[cut], low >= 0, high < len(tokens))
            if equation := _judged(left, right, link):
                yield equation


@dataclass(frozen=True, slots=True)
class _Link:
    """An equals sign, or a word for it, with its surroundings."""

    text: str
    before: list[Token]
    relation: Token
    continues: bool
    """It is not the first link of a chain."""
    goes_on: bool


def _judged(left: list[Token], right: list[Token], link: _Link) -> Equation | None:
    rough = link.relation.kind == "~" or "about" in (left[0].kind, left[-1].kind, right[0].kind)
    work, result = closing_part(left), opening_part(right)
    if [token.kind for token in result[1:3]] == ["remainder", "number"]:
        return _with_remainder(work, result[:3], link)
    turned = is_number(work)
    if turned and is_number(result):
        return None
    work, result = (result, work) if turned else (work, result)
    if (value := evaluate(work)) is None or (stated := evaluate(result)) is None:
        return None
    if value == stated or agrees(work, result, rough=rough):
        return Equation(work, result, value, stated, True)
    equation = Equation(work, result, value, stated, False)
    doubtful = _is_label(equation, link) if turned else starts_with(work, result) or _is_fragment(link)
    return None if doubtful or _means_something_else(equation, link) or not _is_claimed(equation, link) else equation


def _with_remainder(work: list[Token], result: list[Token], link: _Link) -> Equation | None:
    value, quotient, remainder = evaluate(work), evaluate(result[:1]), evaluate(result[2:])
    if value is None or quotient is None or remainder is None or (right := leaves(work, quotient, remainder)) is None:
        return None
    equation = Equation(work, result, value, quotient, right)
    return equation if right or (not _is_fragment(link) and _is_claimed(equation, link)) else None


def _is_label(equation: Equation, link: _Link) -> bool:
    """Whether a number on the left names something, as in "Day 2 = 3 + 4" and "5 pens = 5 * 2"."""
    if link.goes_on or link.continues or len(equation.result) > 1 or set(equation.result[0].units) - {"dollar"}:
        return True
    last = link.before[-1] if link.before else Token("stop", 0, 0)
    if (last.kind == "word" and last.text not in CONNECTIVES) or (last.kind == "," and link.relation.kind == "is"):
        return True
    repeated = any(token.numeral and token.numeral.value == equation.stated for token in equation.work)
    return repeated or is_fraction(equation.work) or abs(equation.stated - equation.value) > abs(equation.value) / 3


def _is_fragment(link: _Link) -> bool:
    """Whether the words before the left side may be part of the calculation: "the last digit of 7^4 is 1"."""
    if not link.before or link.before[-1].kind in ("stop", "line", "bullet"):
        return False
    said = [token.text for token in link.before]
    last, weak = link.before[-1], link.relation.kind == "is"
    if last.kind == ",":  # one list may be set equal to another
        return (
            len(said) > 1
            and link.before[-2].kind in ("number", ")")
            and bool(_LIST.match(link.text, link.relation.end))
        )
    if last.kind != "word":
        return weak or last.kind in ("mean", "subtract", "difference")
    if last.text in PREPOSITIONS or last.text in ("the", "when"):
        if _NAMES_A_FUNCTION.intersection(said):
            return True
        if weak and last.text in PREPOSITIONS and _NAMES_A_RESULT.isdisjoint(said[-2:]):
            return True
    if last.text in CONNECTIVES and last.text not in ("and", "as"):
        return False
    kinds = {token.kind for token in link.before}
    return kinds.isdisjoint(RELATIONS | {"stop", "line", ","}) and not kinds <= {"word", "bullet", "number"}


def _means_something_else(equation: Equation, link: _Link) -> bool:
    work, result, value, stated = equation.work, equation.result, equation.value, equation.stated
    if mixes_units(work, result, stated / value if value else None) or _has_aside(work) or _has_aside(result):
        return True
    if changes_system(work, result) or (stated == 1 and result[-1].units and value > 50):
        return True  # a conversion or a definition: "2^8 = 1 byte"
    if is_fraction(work) and value < 1 < stated and is_number(result) and result[-1].kind != "%":
        return True  # "1/4 = 20 pupils"
    if work[0].kind == "-" and link.before and link.before[-1].kind == "word" and _is_subtraction(work[0], link):
        return True
    if stated == -value and (work[0].text == "difference" or any(one.units for one in (*work, *result))):
        return True  # a range of years, or an amount whose sign goes unsaid
    if work[0].text == "difference" and not is_number(result):
        return True
    if link.before and link.before[-1].text == "-" and stated == evaluate([Token("-", 0, 0), *work]):
        return True  # what looked like a bullet was a minus
    if _COMPARES.intersection(result[-1].units[:1]) and link.relation.kind == "is":
        return True
    return link.relation.kind == "is" and _is_loose_talk(work, result)


def _is_subtraction(minus: Token, link: _Link) -> bool:
    """Whether a minus stands between a name and a number, as in "age - 5 + 3 = 10"."""
    return link.text[minus.end] == " " or link.before[-1].end == minus.start


def _has_aside(tokens: list[Token]) -> bool:
    """Whether a bracket stands apart after a number, as in "18 (2 * 9)". It may explain it, or multiply it."""
    pairs = pairwise(tokens)
    return any(first.kind == "number" and second.text == "(" and first.end < second.start for first, second in pairs)


def _is_loose_talk(work: list[Token], result: list[Token]) -> bool:
    """Whether "is" may describe a date, a score, a range or a size: "9/11 is 20 years ago", "a 2x4 is 8 feet"."""
    signs = {token.text for token in work if token.kind != "number"}
    tight = all(first.end == second.start for first, second in pairwise(work))
    if tight and signs <= {"-", "\u2013", "/", "x", "\u00d7"} and (result[-1].units or signs <= {"-", "\u2013"}):
        return True
    if result[0].text.lower() == "one" and result[0].units:
        return True
    return not is_number(result) and not is_fraction(result) and bool(result[-1].units)


def _is_claimed(equation: Equation, link: _Link) -> bool:
    start = min(equation.work[0].start, equation.result[0].start)
    end = max(equation.work[-1].end, equation.result[-1].end)
    if other_system(link.text[max(start - _NEARBY, 0) : end + _NEARBY]):
        return False
    if _ROUNDING.search(link.text, max(start - 80, 0), end + 40) and agrees(equation.work, equation.result, rough=True):
        return False
    return asserted(link.text, start, end)
