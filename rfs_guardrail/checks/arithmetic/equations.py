"""Finds the equations and the values that a text states, and tells the right equations from the wrong ones.

A wrong equation is excused by what stands directly beside it, or by a named reading that makes it right. No other
word does it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce
from itertools import pairwise
from operator import xor
from typing import NamedTuple

from rfs_guardrail.checks.arithmetic.evaluation import (
    Token,
    agrees,
    changes_system,
    evaluate,
    is_fraction,
    is_number,
    is_rounded,
    leaves,
    mixes_units,
    starts_with,
)
from rfs_guardrail.checks.arithmetic.formulas import RELATIONS, Formula, closing_part, formulas, opening_part, tokenise
from rfs_guardrail.checks.arithmetic.vocabulary import CONNECTIVES, OPERATOR_WORDS, PREPOSITIONS, words
from rfs_guardrail.text.numbers import numbers_in
from rfs_guardrail.text.sentences import sentence_spans
from rfs_guardrail.text.words import forms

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
_LONGEST_SENTENCE = 3000
_NOTE = re.compile(r"<<([^<>]{1,200}+)>>")
_SIGN = re.compile(
    r"[+*/^%!²³√÷·\u00d7\u2212\u22c5加减乘除方]|[0-9] ?[-x\u2013] ?[$(0-9]| [-x] |\\(?:times|cdot|div|.?frac|sqrt)"
    r"|[0-9] per [0-9]|[0-9)}]-|[0-9)]\("
)
_SYSTEM = re.compile(
    r"(?:(?:\b|\\[pb]?)mod(?:ulo|ulus)?(?: is| of)?|\\mathbb\{[zf]\}_|\bgf)[ ${(}\\]{0,4}(?P<modulus>\d{1,9})"
    r"|\bbase[- ]\$?(?P<base>\w+)|\b(?P<name>binary|octal|hexadecimal|clock|bits\b|boolean|logic|xor)",
    re.IGNORECASE,
)
_WITHHELD = re.compile(
    r"[ *$\\)\"”]{0,6}(?:[?\uff1f❌]|\((?:false|wrong|incorrect)\)|(?:, which )?(?:is|was)"
    r"(?:(?: not|n['\u2019]t) (?:true|right|correct)| (?:false|wrong|incorrect|untrue))\b)",
    re.IGNORECASE,
)
_CARRY = re.compile(r"[ *$,(]{1,5}(?:and |with (?:a )?)?carry(?:ing)? (?:the |of )?(\d|one)\b", re.IGNORECASE)
_SUPPOSED = re.compile(r"\b(?:if|whether|suppose(?: that)?) [ *$\\(]{0,4}\Z", re.IGNORECASE)
_QUOTES = frozenset("\"'“”")
_BASES = {"binary": 2, "bits": 2, "octal": 8, "hexadecimal": 16}
_ROUNDING = ("round", "approx", "estimat", "nearest", "roughly")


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


class Stated(NamedTuple):
    tokens: list[Token]
    value: Fraction
    is_result: bool
    """It follows "=" or a word such as "is"."""
    is_rough: bool
    is_worked: bool = False
    """A calculation comes before it, in the same formula."""

    @property
    def span(self) -> tuple[int, int]:
        return self.tokens[0].start, self.tokens[-1].end


def equations(text: str, start: int, end: int, question: str = "") -> Iterator[Equation]:
    """The equations that are surely right or surely wrong. Those that are open to doubt are left out."""
    for low, high in _spans_with_sums(text, start, end):
        for formula in formulas(tokenise(text, low, high)):
            for equation in _in_formula(text, formula):
                first = min(equation.work[0].start, equation.result[0].start)
                last = max(equation.work[-1].end, equation.result[-1].end)
                nearby = text[max(first - _NEARBY, 0) : last + _NEARBY]
                if is_withheld(text, last):
                    continue
                if equation.right or not (
                    _is_excused(equation, text, first, last) or holds_otherwise(equation, f"{question}\n{nearby}")
                ):
                    yield equation


def _is_excused(equation: Equation, text: str, start: int, end: int) -> bool:
    """Whether a wrong equation is only supposed or quoted, joins strings, or leaves a carry."""
    before, after = text[max(start - _NEARBY, 0) : start], text[end : end + _NEARBY]
    if _SUPPOSED.search(before):
        return True
    if any({text[one.start - 1 : one.start], text[one.end : one.end + 1]} <= _QUOTES for one in equation.work):
        return True
    if before[-1:] in _QUOTES and after.lstrip(".,")[:1] in _QUOTES:
        in_prose = before[:-1].rstrip(" ,")[-1:].isalpha() or after[1:].lstrip(" ")[:1].isalpha()  # and not in JSON
        return in_prose and abs(equation.stated) not in mentions(f"{before} {after}")
    if carry := _CARRY.match(after):
        carried = int(carry[1]) if carry[1].isdecimal() else 1
        return equation.value - equation.stated in (2 * carried, 10 * carried)
    return False


def stated_values(text: str, start: int, end: int) -> list[Stated]:
    """The numbers and fractions that stand by themselves, and not as part of a calculation."""
    found = []
    for span in formula_spans(text, start, end):
        for formula in formulas(tokenise(text, *span)):
            is_worked = False
            for relation, tokens in formula.sides():
                side = opening_part(tokens)
                if side and (is_number(side) or is_fraction(side)) and (value := evaluate(side)) is not None:
                    is_rough = tokens[0].kind == "about" or (relation is not None and relation.kind == "~")
                    found.append(Stated(side, value, relation is not None, is_rough, is_worked))
                elif side:
                    is_worked = True
    return found


def mentions(text: str) -> dict[Fraction, list[tuple[int, int]]]:
    """The spans of each number in digits, by its size. The numbering of steps and lists is left out."""
    found: dict[Fraction, list[tuple[int, int]]] = {}
    for start, end, value, *_ in numbers_in(text):
        in_name = text[start - 1 : start].isascii() and text[start - 1 : start].isidentifier()
        if not (text[start].isalpha() or in_name or is_numbering(text, start, end)):
            found.setdefault(value, []).append((start, end))
    return found


def is_numbering(text: str, start: int, end: int) -> bool:
    """Whether a number is that of a step, or of an item in a list."""
    before = text[max(start - 12, 0) : start].rstrip(" *#")
    return text[end : end + 2] in (". ", ": ", ") ") and (not before or before.endswith(("\n", "Step", "step")))


def is_withheld(text: str, end: int) -> bool:
    """Whether a question mark or a denial follows a formula directly, so that it states nothing."""
    return bool(_WITHHELD.match(text, end))


def holds_otherwise(equation: Equation, context: str) -> bool:
    """Whether the context names a modulus, a base, a logic or a rounding under which a wrong equation is right."""
    value, stated = equation.value, equation.stated
    if is_rounded(value, equation.result) and any(word.startswith(_ROUNDING) for word in forms(context)):
        return True
    for system in _SYSTEM.finditer(context):
        name = (system["name"] or "").lower()
        if system["modulus"]:
            holds = int(system["modulus"]) > 1 and (value - stated) % int(system["modulus"]) == 0
        elif name == "clock":
            holds = any((value - stated) % hours == 0 and 0 <= stated <= hours for hours in (12, 24))
        elif name in ("boolean", "logic", "xor"):
            holds = _holds_in_logic(equation, exclusive=name == "xor")
        else:
            bases = [_BASES[name]] if name else [number.value for number in numbers_in(system["base"])]
            holds = any(2 <= base <= 36 and _holds_in_base(equation, int(base)) for base in bases)
        if holds:
            return True
    return False


def _holds_in_logic(equation: Equation, *, exclusive: bool) -> bool:
    operands = [int(token.numeral.value) for token in equation.work if token.numeral]
    if not exclusive:
        return equation.stated == 1 == max(operands) and equation.value > 1
    signs = {token.kind for token in equation.work} - {"number"}
    return (signs == {"^"} or (signs == {"+"} and max(operands) == 1)) and equation.stated == reduce(xor, operands)


def _holds_in_base(equation: Equation, base: int) -> bool:
    def in_base(token: Token) -> Token:
        if not token.numeral:
            return token
        return replace(token, numeral=token.numeral._replace(value=Fraction(int(token.text, base))))

    try:
        return evaluate(list(map(in_base, equation.work))) == evaluate(list(map(in_base, equation.result)))
    except ValueError:  # a digit that the base lacks
        return False


def formula_spans(text: str, start: int, end: int) -> list[tuple[int, int]]:
    """The span of each sentence, with those joined that a formula runs across."""
    spans: list[tuple[int, int]] = []
    for low, high in sentence_spans(text, start, end):
        opening = text[low : low + 24].lstrip("&\\[ \n")
        if spans and (
            text.endswith(("+", " -", " *", "/", "=", "\\["), *spans[-1])
            or opening.startswith(("=", "+", "≈", "approx", "times"))
        ):
            low = spans.pop()[0]
        spans.append((low, high))
    return spans


def _spans_with_sums(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """The spans worth reading closely. A calculator's note, as in GSM8K, is a span of its own."""
    for low, high in formula_spans(text, start, end):
        sentence = text[low:high]
        has_word = not OPERATOR_WORDS.isdisjoint(sentence.lower().replace("-", " ").replace("*", " ").split())
        has_sign = _SIGN.search(sentence.replace("**", "") if sentence.count("**") > 1 else sentence)
        if len(sentence) <= _LONGEST_SENTENCE and (has_word or has_sign) and _has_number(sentence):
            yield low, high
            yield from (note.span(1) for note in _NOTE.finditer(text, low, high))


def _has_number(text: str) -> bool:
    return any(map(str.isdecimal, text)) or bool(numbers_in(text))


def _in_formula(text: str, formula: Formula) -> Iterator[Equation]:
    sides = formula.sides()
    for index, ((_, left), (relation, right)) in enumerate(pairwise(sides)):
        if left and right and relation and not any(token.kind == "unknown" for token in (*left, *right)):
            link = _Link(text, [] if index else formula.before, relation, index > 0, index + 2 < len(sides))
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
    if value == stated or agrees(work, result) or (rough and is_rounded(value, result)):
        return Equation(work, result, value, stated, True)
    if rough and agrees(work, result, rough=True):
        return None  # an estimate
    equation = Equation(work, result, value, stated, False)
    doubtful = _is_label(equation, link) if turned else starts_with(work, result) or _is_fragment(link)
    return None if doubtful or _means_something_else(equation, link) else equation


def _with_remainder(work: list[Token], result: list[Token], link: _Link) -> Equation | None:
    value, quotient, remainder = evaluate(work), evaluate(result[:1]), evaluate(result[2:])
    if value is None or quotient is None or remainder is None or (right := leaves(work, quotient, remainder)) is None:
        return None
    equation = Equation(work, result, value, quotient, right)
    return equation if right or not _is_fragment(link) else None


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
        if _NAMES_A_FUNCTION.intersection(said[-3:]):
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
    if value < 0 < stated != -value and _is_range(work, result):
        return True
    if work[0].text == "difference" and not is_number(result):
        return True
    if link.before and link.before[-1].text == "-" and stated == evaluate([Token("-", 0, 0), *work]):
        return True  # what looked like a bullet was a minus
    if _COMPARES.intersection(result[-1].units[:1]) and link.relation.kind == "is":
        return True
    return link.relation.kind == "is" and _is_loose_talk(work, result)


def _is_range(work: list[Token], result: list[Token]) -> bool:
    """Whether a dash may mean "to", as in "80-89 = 3.0" and "March 3 - 10 = 8 days"."""
    if [token.kind for token in work] != ["number", "-", "number"] or work[0].units:
        return False
    return work[0].end == work[1].start or bool(result[-1].units)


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
