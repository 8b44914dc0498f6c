"""Works out the value of a list of tokens, exactly and within fixed bounds of size."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from itertools import combinations

from rfs_guardrail.checks.arithmetic.tokens import Token

MOST_TOKENS = 200
_DEEPEST = 24
_MOST_BITS = 600
_LARGEST_FACTORIAL = 100
_POWERS = {
    "squared": Fraction(2),
    "cubed": Fraction(3),
    "square": Fraction(2),
    "cube": Fraction(3),
    "root": Fraction(1, 2),
    "cube root": Fraction(1, 3),
}
PREFIXES = frozenset({"root", "cube root", "square", "cube", "factorial", "half", "twice"})
POSTFIXES = frozenset({"squared", "cubed", "!", "%"})
OPERATORS = frozenset("+-*/^")


class _UnreadableError(Exception):
    """The tokens are no expression, or its value is undefined or too large."""


def evaluate(tokens: Sequence[Token], habits: Sequence[str] = ()) -> Fraction | None:
    """The value by the usual rules, or by a writer's other habits. None if there is none."""
    if not tokens or len(tokens) > MOST_TOKENS:
        return None
    parser = _Parser(tokens, habits)
    try:
        value = parser.sum()
    except (_UnreadableError, ZeroDivisionError, OverflowError):
        return None
    return value if parser.at == len(tokens) else None


def readings(tokens: Sequence[Token]) -> list[Fraction]:
    """Every value that the writer may have meant, the usual one first."""
    kinds = {token.kind for token in tokens}
    possible = {
        "decimal comma": any(token.numeral and token.numeral.continental != token.numeral.value for token in tokens),
        "no scale": any(token.scale > 1 for token in tokens),
        "no percent": "%" in kinds,
        "percent of total": "%" in kinds,
        "left to right": any(token.kind not in ("number", "%") and token.text[:1].isalpha() for token in tokens),
        "long prefix": bool(kinds & PREFIXES),
        "tight": "/" in kinds,
        "no mixed numbers": "frac" in kinds,
    }
    habits = [habit for habit, applies in possible.items() if applies]
    values = (evaluate(tokens, chosen) for count in range(3) for chosen in combinations(habits, count))
    return list(dict.fromkeys(value for value in values if value is not None))


class _Parser:
    def __init__(self, tokens: Sequence[Token], habits: Sequence[str]) -> None:
        self.tokens, self.habits = tokens, habits
        self.kinds = [token.kind for token in tokens] + ["end"] * 8
        self.at = self.depth = 0

    def sum(self) -> Fraction:
        value = self._product(self._signed())
        while (kind := self.kinds[self.at]) in ("+", "-"):
            self.at += 1
            in_order = "left to right" in self.habits
            term = self._signed() if in_order else self._product(self._signed())
            if "percent of total" in self.habits and self.kinds[self.at - 1] == "%":
                term *= value
            value = self._product(_bounded(value + term if kind == "+" else value - term))
        return value

    def _product(self, value: Fraction) -> Fraction:
        while (kind := self.kinds[self.at]) in ("*", "/", "(", "frac", "root"):
            self.at += kind in ("*", "/")
            factor = self._signed()
            if kind == "/" and "tight" in self.habits:
                factor = self._divisor(factor)
            value = _bounded(value / factor if kind == "/" else value * factor)
        return value

    def _divisor(self, value: Fraction) -> Fraction:
        """Take in what is written hard against a divisor, as in "6 / 1/2" and "6/2(1+2)"."""
        kind = self.kinds[self.at]
        if kind not in ("/", "(", "root", "*") or self.tokens[self.at].start != self.tokens[self.at - 1].end:
            return value
        if kind == "*" and self.tokens[self.at - 2].end == self.tokens[self.at - 1].start:
            return value
        self.at += kind in ("/", "*")
        return value / self._signed() if kind == "/" else value * self._signed()

    def _signed(self) -> Fraction:
        self.depth += 1
        if self.depth > _DEEPEST:
            raise _UnreadableError
        if self.kinds[self.at] in ("-", "negative"):
            self.at += 1
            value = self._raised(-self._atom()) if "left to right" in self.habits else -self._signed()
        else:
            value = self._raised(self._atom())
        self.depth -= 1
        return value

    def _raised(self, value: Fraction) -> Fraction:
        while (kind := self.kinds[self.at]) in POSTFIXES or kind == "^":
            self.at += 1
            if kind == "%":
                value = value if "no percent" in self.habits else value / 100
            else:
                value = _power(value, self._signed()) if kind == "^" else _apply(kind, value)
        return value

    def _atom(self) -> Fraction:
        kind = self.kinds[self.at]
        if kind == "number":
            return self._number()
        if kind == "(":
            return self._bracketed()
        self.at += 1
        if kind == "frac":
            return self._bracketed() / self._bracketed()
        if kind not in PREFIXES:
            raise _UnreadableError
        if self.kinds[self.at] == "(":
            return _apply(kind, self._bracketed())
        value = self._signed()
        if "long prefix" in self.habits and self.kinds[self.at] in OPERATORS:
            value = self._rest(value)
        return _apply(kind, value)

    def _rest(self, value: Fraction) -> Fraction:
        value = self._product(value)
        while (kind := self.kinds[self.at]) in ("+", "-"):
            self.at += 1
            value += self._product(self._signed()) * (1 if kind == "+" else -1)
        return value

    def _bracketed(self) -> Fraction:
        self._expect("(")
        value = self.sum()
        self._expect(")")
        return value

    def _expect(self, kind: str) -> None:
        if self.kinds[self.at] != kind:
            raise _UnreadableError
        self.at += 1

    def _number(self) -> Fraction:
        token = self.tokens[self.at]
        assert token.numeral
        self.at += 1
        value = token.numeral.continental if "decimal comma" in self.habits else token.numeral.value
        if self.kinds[self.at : self.at + 7] == SIMPLE_FRACTION and "no mixed numbers" not in self.habits:
            part = self._atom()
            return value + part if part < 1 and value.denominator == 1 else value * part
        return value if token.scale == 1 or "no scale" in self.habits else value * token.scale


SIMPLE_FRACTION = ["frac", "(", "number", ")", "(", "number", ")"]


def _apply(kind: str, value: Fraction) -> Fraction:
    if kind in _POWERS:
        return _power(value, _POWERS[kind])
    if kind in ("half", "twice"):
        return value / 2 if kind == "half" else value * 2
    if value.denominator != 1 or not 0 <= value <= _LARGEST_FACTORIAL:
        raise _UnreadableError
    return Fraction(math.factorial(value.numerator))


def _power(base: Fraction, exponent: Fraction) -> Fraction:
    if abs(exponent) * _bits(base) > _MOST_BITS or (base < 0 and exponent.denominator != 1):
        raise _UnreadableError
    if exponent.denominator == 1:
        return base**exponent.numerator
    return Fraction(f"{math.pow(base, exponent):.15g}") if base else base


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def _bounded(value: Fraction) -> Fraction:
    if _bits(value) > _MOST_BITS:
        raise _UnreadableError
    return value
