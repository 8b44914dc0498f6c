"""Whether a stated result fits a calculation, allowing for rounding, units and other readings of the notation."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction

from rfs_guardrail.checks.arithmetic.expressions import OPERATORS, SIMPLE_FRACTION, evaluate, readings
from rfs_guardrail.checks.arithmetic.tokens import Token
from rfs_guardrail.checks.arithmetic.vocabulary import CURRENCIES, MEASURES, UNIT_FAMILIES, UNITS

_ROUGHLY = Fraction(1, 20)
_LAST_DIGITS = Fraction(1, 2000)
_FLOAT_ERROR = Fraction(1, 10**12)
_INEXACT = frozenset({"/", "frac", "root", "cube root", "^"})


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
    return any(
        abs(value - stated) <= slack * abs(value) or _rounds_to(value, stated, result, inexact=inexact, rough=rough)
        for stated in readings(result)
        for value in values
    )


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
    if any(unit == "mp" or unit.startswith(("mega", "giga")) for unit in stated - given):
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
    if numeral.continental != numeral.value and abs(stated) == numeral.continental:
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
