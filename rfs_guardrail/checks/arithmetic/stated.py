"""Finds the values that a text states, with their places."""

from __future__ import annotations

import re
from collections.abc import Iterator
from fractions import Fraction
from itertools import pairwise
from typing import NamedTuple

from rfs_guardrail.checks.arithmetic.agreement import is_fraction, is_number
from rfs_guardrail.checks.arithmetic.brackets import opening_part
from rfs_guardrail.checks.arithmetic.expressions import evaluate
from rfs_guardrail.checks.arithmetic.numerals import DIGITS, read_digits
from rfs_guardrail.checks.arithmetic.phrasing import RELATIONS, formulas
from rfs_guardrail.checks.arithmetic.tokens import Token, tokenise

_NUMBER = re.compile(rf"(?<![A-Za-z_0-9]){DIGITS}")
_NUMBERING = re.compile(r"(?:^|\n|[Ss]tep )[ *#]{0,6}$")


class Stated(NamedTuple):
    tokens: list[Token]
    value: Fraction
    is_result: bool
    """It follows "=" or a word such as "is"."""
    is_rough: bool

    @property
    def span(self) -> tuple[int, int]:
        return self.tokens[0].start, self.tokens[-1].end


def stated_values(text: str, start: int, end: int) -> list[Stated]:
    """The numbers and fractions that stand by themselves, and not as part of a calculation."""
    return [stated for formula in formulas(tokenise(text, start, end)) for stated in _sides(formula.tokens)]


def _sides(tokens: list[Token]) -> Iterator[Stated]:
    cuts = [-1, *(index for index, token in enumerate(tokens) if token.kind in RELATIONS), len(tokens)]
    for low, high in pairwise(cuts):
        side = opening_part(tokens[low + 1 : high])
        if side and (is_number(side) or is_fraction(side)) and (value := evaluate(side)) is not None:
            rough = tokens[low + 1].kind == "about" or (low >= 0 and tokens[low].kind == "~")
            yield Stated(side, value, low >= 0, rough)


def mentions(text: str) -> dict[Fraction, list[tuple[int, int]]]:
    """The spans of each number in digits, by its size. The numbering of steps and lists is left out."""
    found: dict[Fraction, list[tuple[int, int]]] = {}
    for match in _NUMBER.finditer(text):
        start, end = match.span()
        numbering = text[end : end + 2] in (". ", ": ", ") ") and _NUMBERING.search(text, max(start - 12, 0), start)
        if not numbering and (numeral := read_digits(match[0])):
            found.setdefault(numeral.value, []).append((start, end))
    return found
