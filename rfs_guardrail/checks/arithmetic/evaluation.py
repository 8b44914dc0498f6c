"""Works out a formula, exactly and within fixed bounds of size, and says whether a stated result fits it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations

from rfs_guardrail.checks.arithmetic.vocabulary import CURRENCIES, MEASURES, UNIT_FAMILIES, UNITS
from rfs_guardrail.text.numbers import Number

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
SIMPLE_FRACTION = ["frac", "(", "number", ")", "(", "number", ")"]
_ROUGHLY = Fraction(1, 20)
_LAST_DIGITS = Fraction(1, 2000)
_FLOAT_ERROR = Fraction(1, 10**12)
_INEXACT = frozenset({"/", "frac", "root", "cube root", "^"})


@dataclass(slots=True)
class Token:
    kind: str
    """"number", "word", "unknown" (a variable, or maths that is not understood), or a kind from the vocabulary."""
    start: int
    end: int
    text: str = ""
    numeral: Number | None = None
    """Without its scale."""
    scale: int = 1
    """1,000,000 for "3 million"."""
    units: tuple[str, ...] = ()
    """The words that go with a number, in the singular."""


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
        "decimal comma": any(token.numeral and token.numeral.continental for token in tokens),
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
        value = token.numeral.value
        if "decimal comma" in self.habits:
            value = token.numeral.continental or value
        if self.kinds[self.at : self.at + 7] == SIMPLE_FRACTION and "no mixed numbers" not in self.habits:
            part = self._atom()
            return value + part if part < 1 and value.denominator == 1 else value * part
        return value if token.scale == 1 or "no scale" in self.habits else value * token.scale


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


def is_number(tokens: Sequence[Token]) -> bool:
    """Whether the tokens are one number, with a sign or a percent mark at most."""
    return [token.kind for token in tokens if token.kind not in ("-", "negative", "%", "(", ")")] == ["number"]


def is_fraction(tokens: Sequence[Token]) -> bool:
    kinds = [token.kind for token in tokens[tokens[0].kind == "-" :]]
    slashed = kinds == ["number", "/", "number"] and tokens[-2].text == "/"
    return slashed or kinds in (SIMPLE_FRACTION, ["number", *SIMPLE_FRACTION])


def agrees(work: Sequence[Token], result: Sequence[Token], *, rough: bool = False) -> bool:
    """Whether the result is right under any reading of either side."""
    factors = _conversions(work, result)
    slack = _slack(work) + (0 if is_number(result) else _slack(result))
    slack = max(slack, _ROUGHLY) if rough else slack
    inexact = any(token.kind in _INEXACT for token in work)
    values = [value * factor for value in readings(work) for factor in factors]
    last_place = min((token.numeral.precision for token in result if token.numeral), default=0)
    margin = last_place if last_place <= Fraction(1, 100) and not is_number(result) else 0  # a term is cut to cents
    return any(
        abs(value - stated) <= max(slack * abs(value), margin * Fraction(1, 2))
        or _rounds_to(value, stated, result, inexact=inexact, rough=rough)
        for stated in readings(result)
        for value in values
    )


def is_rounded(value: Fraction, result: Sequence[Token]) -> bool:
    """Whether a result is a value rounded at the result's last digit that is not a closing zero: 400 for 408."""
    numeral, stated = next((token.numeral for token in result if token.numeral), None), evaluate(result)
    if not numeral or not stated or not numeral.precision or not is_number(result):
        return False
    step = numeral.precision * abs(stated) / numeral.value
    while numeral.precision == 1 and stated % (10 * step) == 0:
        step *= 10
    return abs(value - stated) <= step / 2


def is_exactly(value: Fraction, result: Sequence[Token]) -> bool:
    """Whether a result is this very value, to as many decimals as it gives. No other reading or unit will do."""
    stated = {evaluate(result), evaluate(result, ["decimal comma"])} - {None}
    if any(one is not None and abs(one - value) <= _FLOAT_ERROR * min(abs(value), Fraction(1)) for one in stated):
        return True
    has_decimals = any(token.numeral and token.numeral.precision < 1 for token in result)
    return has_decimals and is_rounded(value, result)


def starts_with(work: Sequence[Token], result: Sequence[Token]) -> bool:
    """Whether the right side begins with the value of the left and works on, as in "3 + 4 = 7 * 2"."""
    cuts = [index for index, token in enumerate(result) if index and (token.kind in OPERATORS or token.kind == "(")]
    return any(evaluate(result[:cut]) is not None and agrees(work, result[:cut]) for cut in cuts[:3])


def leaves(work: Sequence[Token], quotient: Fraction, remainder: Fraction) -> bool | None:
    """Whether a division has this quotient and remainder. None if the work is no plain division."""
    numbers = [value for token in work if token.numeral and (value := evaluate([token]))]
    if len(numbers) != 2 or evaluate(work) != numbers[0] / numbers[1]:
        return None
    return quotient * numbers[1] + remainder == numbers[0]


def mixes_units(work: Sequence[Token], result: Sequence[Token], ratio: Fraction | None) -> bool:
    """Whether unlike things are added, so that the words may stand for values: "4 cows + 2 hens = 20 legs"."""
    if not any(token.kind in ("+", "-") for token in work):
        return False
    units = [set(token.units) for token in work if token.units]
    stated = {unit for token in result for unit in token.units}
    measures = stated.union(*units) & UNITS
    if any(len({family[unit] for unit in measures if unit in family}) > 1 for family in UNIT_FAMILIES):
        return True
    if not units or ratio is None:
        return False
    if shared := set.intersection(*units):
        return bool(stated) and not stated & shared and (ratio.denominator == 1 or len(units) == 1) and ratio > 1.5
    return not any(token.kind in ("*", "/") for token in work) and not 0.7 < ratio < 1.5


def changes_system(work: Sequence[Token], result: Sequence[Token]) -> bool:
    """Whether the result is in other measures than the work, as in "2 * 5 kg = 22 lbs"."""
    given, stated = ({unit for token in side for unit in token.units} for side in (work, result))
    if any(unit == "mp" or unit.startswith(("mega", "giga")) or unit.endswith("illion") for unit in stated - given):
        return True
    return any(
        old & given and new & stated and not new & given
        for systems in (MEASURES, CURRENCIES)
        for old in systems
        for new in systems
    )


def _rounds_to(value: Fraction, stated: Fraction, result: Sequence[Token], *, inexact: bool, rough: bool) -> bool:
    numeral = next((token.numeral for token in result if token.numeral), None)
    if not numeral or not numeral.value or not is_number(result):
        return inexact and not stated and abs(value) < 1 and is_number(result)
    error = abs(value - stated)
    step = numeral.precision * abs(stated) / numeral.value
    if numeral.continental and abs(stated) == numeral.continental:
        step = Fraction(1, 1000) if numeral.continental < numeral.value else Fraction(1)
    if error and error <= _FLOAT_ERROR * abs(value) and numeral.precision < _FLOAT_ERROR:
        return True
    if error < (step if inexact or numeral.precision < 1 else step / 2):
        return True
    endless = inexact and 10**6 % value.denominator != 0
    if endless and numeral.precision < 1 and error <= _LAST_DIGITS * abs(value):
        return True
    digits = str(numeral.value)
    zeros = len(digits) - len(digits.rstrip("0")) if numeral.precision == 1 else 0
    return (rough or (endless and error < abs(value) / 100)) and error <= step * 10**zeros / 2


def _slack(tokens: Sequence[Token]) -> Fraction:
    """The relative error that comes from operands that look rounded, such as 3.14 and 0.33."""
    slack = _FLOAT_ERROR if any(token.kind in ("root", "cube root", "^") for token in tokens) else Fraction(0)
    powers = any(token.kind == "^" for token in tokens)
    if not powers and not any(token.kind in ("*", "/", "frac", "(") for token in tokens):
        return slack
    for token in tokens:
        if (numeral := token.numeral) and numeral.value and 0 < numeral.precision < 1:
            digits = str(numeral.value / numeral.precision)
            long = len(digits) > 2 and numeral.precision < 0.05 and digits[-1] not in "05"
            money = "dollar" in token.units and numeral.precision > 0.005
            if (long and not money) or digits.endswith(("33", "67", "66")) or (powers and len(digits) > 1):
                slack += numeral.precision / numeral.value * Fraction(2, 3)
    return slack


def _conversions(work: Sequence[Token], result: Sequence[Token]) -> set[Fraction]:
    """The factors by which a change of unit may set the two sides apart."""
    left, right = ({unit for token in side for unit in token.units[:3]} for side in (work, result))
    factors = {Fraction(1)}
    for family in UNIT_FAMILIES if left or right else ():
        given, stated = ({family[unit] for unit in side if unit in family} for side in (left, right))
        if not given | stated or (given == stated and len(given) == 1):
            continue
        others = given | stated if len(given | stated) > 1 else set(family.values())
        factors |= {ratio for size in given | stated for other in others for ratio in (size / other, other / size)}
    return factors
