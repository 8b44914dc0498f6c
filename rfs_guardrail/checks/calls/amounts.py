"""Says whether a number in a tool call was given, or follows from given figures by one plain step."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from itertools import combinations, permutations

from rfs_guardrail.text.dates import without_dates
from rfs_guardrail.text.numbers import numbers_in, ordinal
from rfs_guardrail.text.units import CURRENCIES, SHARE, Quantity, converted, quantities_in, unit_at
from rfs_guardrail.text.words import words_in

_MOST_COMBINED = 24
_READ_CLOSELY = 20_000  # characters at each end of a text, in which units and number words are read
_DIGITS = re.compile(r"\d[\d.,]*")
_CODE = re.compile(r"(?i)(?:#|\b[a-z]++[-_]?|\b(?:order|number|id|no|account|invoice)\W{1,4})\d[\w-]*+|\d{7,}")
_FIELD = re.compile(r"([a-z]{3,8})[\"']: ?[\"']?(\d{1,12}(?:\.\d+)?)")
_MINOR_UNITS = re.compile(r"\bcents?\b|pence|(?:minor|smallest)\b.{0,12}unit")
_IDIOMS = {
    r"\b(?:an?|one) (\w+) and a half": r"1.5 \1",
    r"\b(for|in|(?<!quarter )of|after|within|by) an? (?=hour|day|week|month|year)": r"\1 1 ",
    r"\b(\d) ?(?:ft|feet|foot|') ?(\d\d?)(?: ?in\b|\"| ?inches)?": r"\1 ft \2 inches",
    r"\bhalf an? ": "0.5 ",
    r"\bquarter of an? ": "0.25 ",
    r"\ba couple(?: of)?": "2",
}
_WORDS = {
    2: "twice double doubled pair couple both semi biannual semiannually square squared",
    3: "thrice triple tripled cube cubic",
    4: "quarterly",
    7: "week weekly",
    12: "dozen monthly year annual",
    14: "fortnight",
    24: "day daily",
    30: "month",
    52: "weekly",
    60: "hour minute",
    100: "century",
    365: "year daily",
    10: "decade",
    0.5: "half halve",
    0.25: "quarter",
}
_PARTS = {"half": 1 / 2, "halve": 1 / 2, "third": 1 / 3, "quarter": 1 / 4, "fifth": 1 / 5, "tenth": 1 / 10}
_PARTS |= {"thirds": 2 / 3, "quarters": 3 / 4, "double": 2, "twice": 2, "triple": 3, "both": 2, "hälfte": 1 / 2}
_PARTS |= {"moitié": 1 / 2, "mitad": 1 / 2}
_SUBTRACTS = (
    "minus less fewer remain rest left differen except without deduct subtract exclud off already keep leav reduc "
    "lower decreas overcharg instead but take remove discount coupon"
)
_DIVIDES = "split share each per divid equal even among average instal"
_USUAL_UNITS = "m km cm mm mile ft inch g kg mg lb oz s ms min h day week month year l ml gal °C °F K deg rad kph mph"
_UNITS = [unit for name in _USUAL_UNITS.split() for unit in unit_at(name, 0)[0]]


class Figures:
    """The numbers that a conversation gives. `asked` is what the user said, and `text` is all of it.

    Figures that are `spent`, as arguments of their own, are not combined into others.
    """

    def __init__(self, text: str, asked: str, spent: Collection[float] = ()) -> None:
        self._text, self._asked, self._spent = text, asked, spent
        self._words = {word.text for word in words_in(ends_of(asked).lower())}

    def states(self, value: float) -> bool:
        """Whether this very number is in the conversation, in digits or in words."""
        return abs(value) in self._stated or any(abs(quantity.value) == abs(value) for quantity in self._quantities)

    def gives(self, value: float, about: str, *, money: bool) -> bool:
        """Whether a number is stated, converted or worked out. `about` is its parameter's name and description."""
        value = abs(value)
        if money and _MINOR_UNITS.search(about) and self._is_whole_currency(value):
            return False
        if self.states(value) or (not money and any(self._words & {*_WORDS.get(value, "").split()})):
            return True
        if any(_is_converted(value, quantity, about) for quantity in self._quantities):
            return True
        scales = (1, 100) if _MINOR_UNITS.search(about) else (1,)
        return any(_rounds_to(scale * abs(result), value) for result in self._results for scale in scales)

    def _is_whole_currency(self, value: float) -> bool:
        """Whether a value is given only as so many dollars or euros, which is wrong where cents are asked for."""
        same = [quantity for quantity in self._quantities if quantity.value in (value, value / 100)]
        major = [one for one in same if any(unit.dimension in CURRENCIES and unit.factor == 1 for unit in one.units)]
        return bool(same) and same == major and all(one.value == value for one in same)

    def unused(self, used: Iterable[float]) -> bool:
        """Whether the user gave a figure that is in none of these values."""
        taken = {abs(value) for value in used}
        figures = _amounts(self._asked)
        return any(not any(_is_converted(value, figure, "") for value in taken) for figure in figures)

    @cached_property
    def _quantities(self) -> list[Quantity]:
        return quantities_in(_in_figures(ends_of(self._text)))

    @cached_property
    def _stated(self) -> set[float]:
        """The numbers as they stand, such as a part of "1 hour 30 minutes", or the two sides of 3/4."""
        middle = set(_DIGITS.findall(self._text[_READ_CLOSELY - 50 : -_READ_CLOSELY + 50]))
        numbers = numbers_in(" ; ".join([ends_of(self._text), *middle]))
        values = {float(value) for number in numbers for value in (number.value, number.continental or 0)}
        return values | {ordinal(word) or 0 for word in self._words}

    def _asks(self, openings: str) -> bool:
        """Whether the user wrote one of these words. Those of over four letters may have any ending."""
        listed = openings.split()
        longer = tuple(opening for opening in listed if len(opening) > 4)
        return any(word in listed or word.startswith(longer) for word in self._words)

    @cached_property
    def _results(self) -> set[float]:
        """What one step makes of the latest figures. Each further way to combine them would hide more wrong values."""
        figures = _amounts(self._text)
        figures = [figure for figure in figures if figure.value not in self._spent]
        shares = [figure.value / 100 for figure in figures if SHARE in figure.units][-_MOST_COMBINED:]
        figures = [figure for figure in figures if SHARE not in figure.units and figure.value][-_MOST_COMBINED:]
        values = [figure.value for figure in figures]
        asked = [figure.value for figure in _amounts(self._asked)][-_MOST_COMBINED:]
        counts = [
            value
            for value in (*asked, *_keyed(self._text, "quantity", "qty", "count", "nights", "hours"))
            if 1 < value <= 100 and value not in self._spent
        ]
        sums = {*_sums(figures), *(sum(_keyed(self._text, key)) for key in ("price", "amount", "total", "cost"))}
        products = {count * value for count in counts for value in values if value != count or values.count(value) > 1}
        factors = {*shares, *(1 + sign * share for share in shares for sign in (1, -1))}
        factors |= {part for word, part in _PARTS.items() if word in self._words}
        results = sums | products | {factor * value for factor in factors for value in (*values, *sums, *products)}
        neighbours = [a * b for a, b in zip(values[::2], values[1::2], strict=False)]
        results |= {sum(neighbours), *(product + values[-1] for product in products)}
        if self._words & {"pi", "π"}:
            results |= {math.pi * factor for value in (1, *values) for factor in (value, 1 / value)}
        if self._asks(_SUBTRACTS) or "up to" in self._asked:
            results |= {a - b for a, b in combinations(values, 2)}
        if self._asks(_DIVIDES):
            results |= {a / b for a, b in permutations(values, 2)}
            results |= {total / count for total in results for count in counts if len(values) <= 4}
        return results - {0}


def ends_of(text: str) -> str:
    """The part of a text that is read closely. In the rest, only digits and dates are read."""
    if len(text) > 2 * _READ_CLOSELY:
        return f"{text[:_READ_CLOSELY]} ; {text[-_READ_CLOSELY:]}"
    return text


def _amounts(text: str) -> list[Quantity]:
    """List the quantities that are no part of a date or a code."""
    return quantities_in(_CODE.sub(" ", without_dates(_in_figures(ends_of(text)))))


def _in_figures(text: str) -> str:
    for idiom, plain in _IDIOMS.items():
        text = re.sub(idiom, plain, text, flags=re.IGNORECASE)
    return text


def _keyed(text: str, *keys: str) -> list[float]:
    """The numbers under the keys of JSON that end in one of these words."""
    return [float(number) for key, number in _FIELD.findall(text) if key.endswith(keys)][-200:]


def _sums(figures: list[Quantity]) -> Iterator[float]:
    """Add any two figures of one unit, and any run of them."""
    for units in {figure.units for figure in figures}:
        values = [figure.value for figure in figures if figure.units == units]
        yield from (a + b for a, b in combinations(values, 2))
        yield from (sum(values[start : end + 1]) for start, end in combinations(range(len(values)), 2))


def _is_converted(value: float, given: Quantity, about: str) -> bool:
    """Whether a value is a quantity itself, in another unit, or as a fraction."""
    size = abs(given.value)
    scales = [1.0]
    if SHARE in given.units or (
        value < 1 and any(word in about for word in ("rate", "percent", "decimal", "fraction"))
    ):
        scales.append(0.01)
    if _MINOR_UNITS.search(about) or ("percent" in about and "decimal" not in about):
        scales.append(100)
    if not _MINOR_UNITS.search(about):  # 99 cents are 0.99
        scales += [unit.factor for unit in given.units if unit.dimension in CURRENCIES]
    for unit in given.units:
        if unit.dimension == "data":  # a gigabyte may be 1,024 megabytes
            scales += [1024**power for power in range(1, 5) if 1000**power <= unit.factor]
    scales += [1 / scale for word, scale in (("thousand", 1e3), ("million", 1e6), ("billion", 1e9)) if word in about]
    if any(math.isclose(size * scale, value) or (scale == 1 and _rounds_to(size, value)) for scale in scales):
        return True
    named = [
        unit
        for word in words_in(about)
        if word.text != "in" and len(word.text) > 1
        for unit in unit_at(word.text, 0)[0]
    ]
    for unit in (unit for unit in given.units if unit.dimension not in CURRENCIES):
        base = given.value * unit.factor + unit.offset
        for other in (other for other in (*named, *_UNITS) if other.dimension == unit.dimension and other != unit):
            exact = abs(converted(given.value, unit, other))
            if math.isclose(exact, value, rel_tol=0.015 if unit.dimension == "time" and unit.factor > 1e6 else 0.005):
                return True
            if unit.dimension != "time" and exact >= 10 and round(exact) == value:
                return True
        if "/" in unit.dimension and any(math.isclose(base * scale, value, rel_tol=0.005) for scale in (1, 3.6)):
            return True
        sizes = [base]
        if unit.factor >= 1 or unit.dimension.startswith(("length", "mass")):  # 50 mH is 0.05 H, and nothing else
            sizes += [base * 1000, base / 1000]
        if unit.dimension not in ("time", "share") and any(math.isclose(size, value) for size in sizes):
            return True
    return False


def _rounds_to(exact: float, value: float) -> bool:
    """Whether a value is this number, rounded to two places or more."""
    places = len(repr(float(value)).partition(".")[2])
    return math.isclose(exact, value) or (value >= 0.1 and abs(exact - value) <= 0.51 * 10 ** -max(places, 2))
