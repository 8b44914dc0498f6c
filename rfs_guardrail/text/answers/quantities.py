"""Finds the numbers in a text, with their units, and compares them."""

from __future__ import annotations

import math
import re
from functools import lru_cache
from typing import NamedTuple

from rfs_guardrail.text.answers.numerals import plain_digits
from rfs_guardrail.text.answers.units import Unit, unit_at

_NUMBER = re.compile(
    r"(?P<sign>(?<![0-9A-Za-z)%])-)?(?:(?P<currency>[$€£¥₹]) ?(?P<late_sign>-)?)?(?<![\d.^])(?<!\^-)"
    r"(?P<digits>\d+(?:\.\d+)?|\.\d+)(?P<exponent>e[-+]?\d{1,3})?(?:/(?P<denominator>[1-9]\d*)(?!\.?\d))?"
)
_MIXED = re.compile(r"\b(\d{1,9}) (\d)/([1-9]\d?)\b")
_APPROXIMATELY = re.compile(r"[ +~≈约約]*(?:(?:about|approx\w*\.?|around|roughly|US) ?)?", re.I)
_TAIL = re.compile(r"(?: of [a-z ]+| old| long| tall| high|[人个個年岁歳명원])?[ .]*")
_CONVERSION_ERROR = 0.005


class Quantity(NamedTuple):
    """A number, and where it stands in the text that `spelled_plainly` gives."""

    value: float
    units: tuple[Unit, ...]
    """What its unit may mean. Empty if it has none."""
    rounding: float
    """Half of its last decimal place. Zero for a whole number."""
    start: int
    end: int

    @property
    def is_year(self) -> bool:
        plain = not self.units or self.units[0].dimension == "era"
        return plain and 1000 <= self.value <= 2100 and self.value.is_integer()


@lru_cache(maxsize=1024)
def spelled_plainly(text: str) -> str:
    """Rewrite a text's numbers as digits, and drop the LaTeX around them."""
    text = re.sub(r"(?<!\\)\$((?:\\\$|[^$]){1,200}?)(?<!\\)\$(?!\d)", r"\1", text)
    text = re.sub(r"\^ ?\{?\\circ\}?", "°", re.sub(r"\\(?:text\w*|mathrm|mbox) ?\{([^{}]*)\}", r" \1", text))
    text = re.sub(r"(?<=\d)(?=\\[dt]?frac)", " ", plain_digits(text))
    text = re.sub(r"\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"\1/\2", text)
    text = " ".join(re.sub(r"\\(?=[$%])|\\[,;! ]|[{}~]|\*\*", "", text).split())
    return _MIXED.sub(lambda match: str(int(match[1]) + int(match[2]) / int(match[3])), text)


def quantities(text: str) -> list[Quantity]:
    """List the quantities in a text. "1 hour 30 minutes" is one."""
    text = spelled_plainly(text)
    found: list[Quantity] = []
    for match in _NUMBER.finditer(text):
        quantity = _quantity(match)
        if found and (total := _joined(found[-1], quantity, text)):
            found[-1] = total
        else:
            found.append(quantity)
    return found


def sole_quantity(text: str) -> Quantity | None:
    """Return the quantity that a text consists of, or None if it says more."""
    found, plain = quantities(text), spelled_plainly(text)
    if len(found) != 1 or not _APPROXIMATELY.fullmatch(plain[: found[0].start]):
        return None
    return found[0] if _TAIL.fullmatch(plain[found[0].end :]) else None


def same_quantity(answer: Quantity, gold: Quantity, tolerance: float = 0.0) -> bool:
    """Say whether an answer equals the gold, in any unit. A side that has no unit takes the other's."""
    if answer.units and gold.units:
        pairs = ((given, wanted) for given in answer.units for wanted in gold.units)
        return any(a.dimension == b.dimension and _converts(answer, a, gold, b, tolerance) for a, b in pairs)
    if _close(answer.value, gold, tolerance):
        return True
    share = Unit("share", 0.01)
    scale = 0.01 if share in answer.units else 100 if share in gold.units else 0
    return bool(scale) and min(abs(answer.value), abs(gold.value)) < 1 and _close(answer.value * scale, gold, tolerance)


def _converts(answer: Quantity, given: Unit, gold: Quantity, wanted: Unit, tolerance: float) -> bool:
    if given == wanted:
        return _close(answer.value, gold, tolerance)
    if given.dimension == "temperature" and max(len(answer.units), len(gold.units)) > 1:
        return False  # plain "degrees" are on the other side's scale
    value = (answer.value * given.factor + given.offset - wanted.offset) / wanted.factor
    if given.dimension == "temperature":
        return abs(value - gold.value) < 0.5
    exact = given.dimension == "time" or round(math.log10(abs(given.factor / wanted.factor)), 6).is_integer()
    return _close(value, gold, tolerance if exact else max(tolerance, _CONVERSION_ERROR))


def _close(value: float, gold: Quantity, tolerance: float) -> bool:
    """Say whether a value is the gold. One with decimals has been rounded, so whatever rounds to it is right."""
    rounding = min(gold.rounding, abs(gold.value) / 50)
    return math.isfinite(value) and math.isclose(value, gold.value, rel_tol=max(tolerance, 1e-15), abs_tol=rounding)


def _quantity(match: re.Match[str]) -> Quantity:
    digits, exponent = match["digits"], match["exponent"] or ""
    value = float(digits + exponent) / float(match["denominator"] or 1)
    decimals = len(digits.partition(".")[2])
    rounding = float(f"0.{'0' * decimals}5{exponent}") if decimals else 0.0
    units, end = unit_at(match.string, match.end())
    if match["currency"]:
        units = unit_at(match["currency"], 0)[0]
    elif match.string[match.end() : end] == "s" and len(digits) == 4:  # a decade
        units, end = [], match.end()
    return Quantity(
        -value if match["sign"] or match["late_sign"] else value, tuple(units), rounding, match.start(), end
    )


def _joined(first: Quantity, second: Quantity, text: str) -> Quantity | None:
    if not (first.units and second.units) or text[first.end : second.start] not in ("", " ", " and "):
        return None
    large, small = first.units[0], second.units[0]
    if large.dimension != small.dimension or not 0 < second.value * small.factor < large.factor:
        return None
    return first._replace(value=first.value + second.value * small.factor / large.factor, end=second.end)
