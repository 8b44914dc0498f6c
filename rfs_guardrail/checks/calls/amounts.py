"""Says whether a number was given, or follows from given figures by one exact step."""

from __future__ import annotations

import math
import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from itertools import combinations, pairwise

from rfs_guardrail.checks.calls.wording import Origin, ends_of, middle_of, pieces_of, stands_in
from rfs_guardrail.text.dates import dates_in, without_dates
from rfs_guardrail.text.multiples import factors_in, in_figures
from rfs_guardrail.text.numbers import numbers_in, ordinal
from rfs_guardrail.text.units import CURRENCIES, SHARE, Quantity, Unit, converted, quantities_in, unit_at
from rfs_guardrail.text.words import content_stems, forms, words_in

_MOST_COMBINED = 24
_FEW_FIGURES = 8  # among more, some step gives almost any whole number
_MOST_COUNTED = 12  # a count up to this may come from a list of names
_ROUND = (0, 1, 2, 3, 5, 10, 20, 25, 30, 50, 100, 1000)
_DIGITS = re.compile(r"\d+(?:[.,]\d+)*")
_CODE = re.compile(r"(?i)(?:#|\b[a-z]++[-_]?)\d[\w-]*+")
_FIELD = re.compile(r"[\"'](\w{1,40})[\"']: ?[\"']?(\d{1,12}+(?:\.\d+)?+)(?![\w/:-])")
_MINOR_UNIT = re.compile(r"(?:minor|smallest) (?:\w+ )?unit")
_USUAL_NAMES = "m km cm mm mile ft inch g kg mg lb oz s ms min h day week month year l ml gal °C °F K deg rad kph mph"
_USUAL_UNITS = [unit for name in _USUAL_NAMES.split() for unit in unit_at(name, 0)[0]]


def units_named(about: str) -> list[Unit]:
    """The units in a parameter's name and description."""
    words = words_in(_MINOR_UNIT.sub("cent", about))
    return [unit for word in words if word.text != "in" and len(word.text) > 1 for unit in unit_at(word.text, 0)[0]]


class Figures:
    """The numbers that a conversation gives. `asked` is what the user said, and `text` is all of it.

    `arguments` are the numbers that are values by themselves, and `quoted` those that stand inside texts.
    If some value is `dated`, a length of time may have gone into it.
    """

    def __init__(
        self, text: str, asked: str, arguments: Collection[float], quoted: Collection[float], *, dated: bool
    ) -> None:
        self._text, self._asked = text, in_figures(ends_of(asked))
        self._arguments = {abs(value) for value in arguments}
        self._used = self._arguments | set(quoted)
        self._dated = dated

    def origin(self, value: float, about: str) -> Origin | None:
        """Say where a number came from, if the figures tell. `about` is its parameter's name and description."""
        value, named = abs(value), units_named(about)
        if named and self._has_other_unit(value, named):
            return "suspect"
        if stands_in(self._text, str(value).removesuffix(".0")) or value in self._stated:
            return "suspect" if self._is_day_of_a_date(value, named) else "stated"
        if value in self._factors or (value > 1 and value / 100 in self._factors):  # "half" is also 50 per cent
            return "derived"
        if any(_is_converted(value, figure, named) for figure in self._quantities):
            return "derived"
        if any(unit.dimension in CURRENCIES and unit.factor < 1 for unit in named):
            value /= 100
        index = bisect(self._results, value)
        if any(_rounds_to(result, value) for result in self._results[max(index - 1, 0) : index + 1]):
            return "derived" if len(self._free) <= _FEW_FIGURES or value % 1 else "open"
        return None

    def speak_against(self, value: float, key: str, about: str, *, required: bool) -> bool:
        """Whether there is an exact sign that a number, which was not found, is wrong."""
        if _is_coordinate(value) and sum(map(_is_coordinate, self._arguments - self._stated)) > 1:
            return False  # a model knows where a town is
        counted = (content_stems(" ".join(self._asked[one.start :][:40].split()[:2])) for one in self._unused)
        if any(stems & content_stems(key) for stems in counted):  # "3 nights", and another value as `nights`
            return True
        if self._unused and (value not in _ROUND or (required and value > 1)):
            return True
        if value and any(unit.dimension in CURRENCIES for unit in units_named(about)):
            return True
        is_year = "year" in key and 1000 <= value <= 2100
        return required and abs(value) > _MOST_COUNTED and not is_year

    def _is_day_of_a_date(self, value: float, named: list[Unit]) -> bool:
        """Whether a value is only the 7 of "7 May", which is no amount, while an amount that was given is unused."""
        if not 1 < value <= 31 or any(unit.dimension == "time" for unit in named):
            return False
        return value in self._days and bool(self._unused) and all(one.value != value for one in self._amounts)

    def _has_other_unit(self, value: float, named: list[Unit]) -> bool:
        """Whether a value is given only in a unit that is not the parameter's, as dollars are where it takes cents."""
        same = [one for one in self._quantities if abs(one.value) == value]
        if not same or not value:
            return False
        dimensions = {unit.dimension for unit in named}
        for one in same:
            if set(one.units) & set(named) or dimensions.isdisjoint(unit.dimension for unit in one.units):
                return False
        return not any(_is_converted(value, one, named) for one in self._quantities if abs(one.value) != value)

    @cached_property
    def _stated(self) -> set[float]:
        """The numbers as they stand. The middle of a long text is only searched for digits, which is quick."""
        written = {digits for piece in middle_of(self._text) for digits in _DIGITS.findall(piece)}
        plain = {digits for digits in written if digits.replace(".", "", 1).isdecimal()}
        pieces = pieces_of(" ;\n".join([ends_of(self._text), *(written - plain)]))
        numbers = (number for piece in pieces for number in numbers_in(piece))
        values = {float(value) for number in numbers for value in (number.value, number.continental) if value}
        ordinals = {ordinal(word) for word in forms(self._asked)}
        return values.union(map(float, plain), (abs(one.value) for one in self._quantities), filter(None, ordinals))

    @cached_property
    def _quantities(self) -> list[Quantity]:
        return quantities_in(in_figures(ends_of(self._text)))

    @cached_property
    def _amounts(self) -> list[Quantity]:
        return _amounts_in(in_figures(ends_of(self._text)))

    @cached_property
    def _days(self) -> set[int]:
        dates = [written for written in dates_in(self._asked) if not written.may_be_fraction]
        return {day.day for written in dates for day in written.readings}

    @cached_property
    def _factors(self) -> set[float]:
        return factors_in(self._asked)

    @cached_property
    def _unused(self) -> list[Quantity]:
        """The figures that the user gave, and that are in none of the values."""
        figures = [one for one in _amounts_in(self._asked) if abs(one.value) not in self._used][-_MOST_COMBINED:]
        if self._dated:
            figures = [one for one in figures if not any(unit.dimension == "time" for unit in one.units)]
        return [one for one in figures if not any(_is_converted(value, one, []) for value in self._arguments)]

    @cached_property
    def _free(self) -> list[Quantity]:
        """The latest figures that are no arguments by themselves, and so may have been combined into one."""
        return [one for one in self._amounts if one.value and abs(one.value) not in self._arguments][-_MOST_COMBINED:]

    @cached_property
    def _results(self) -> list[float]:
        """What one step makes of the figures. Each further way to combine them would hide more wrong values."""
        figures = [one for one in self._free if SHARE not in one.units]
        values = [one.value for one in figures]
        results = {*_sums(figures), *_column_sums(self._text)}
        results |= {a * b for a, b in combinations(values, 2)}
        results.add(sum(a * b for a, b in list(pairwise(values))[::2]))  # "2 at $5 and 3 at $4"
        shares = [one.value / 100 for one in self._free if SHARE in one.units]
        factors = {*self._factors, *shares, *(1 + share for share in shares), *(1 - share for share in shares)}
        results |= {factor * value for factor in factors for value in (*values, *results)}
        for a, b in combinations(values, 2):
            results |= {a - b, max(a, b) / min(a, b)}
        return sorted(abs(result) for result in results if result)


def _amounts_in(text: str) -> list[Quantity]:
    """List the quantities that are no part of a date or a code."""
    return quantities_in(_CODE.sub(lambda code: " " * len(code[0]), without_dates(text)))


def _sums(figures: list[Quantity]) -> Iterator[float]:
    """Add any two figures of one unit, and any run of them."""
    for units in {figure.units for figure in figures}:
        values = [figure.value for figure in figures if figure.units == units]
        yield from (a + b for a, b in combinations(values, 2))
        yield from (sum(values[start : end + 1]) for start, end in combinations(range(len(values)), 2))


def _column_sums(text: str) -> list[float]:
    """Add the numbers under each key of JSON."""
    totals: dict[str, float] = defaultdict(float)
    for piece in pieces_of(text):
        for key, number in _FIELD.findall(piece):
            totals[key] += float(number)
    return list(totals.values())[-_MOST_COMBINED:]


def _is_coordinate(value: float) -> bool:
    return abs(value) <= 180 and round(value, 1) != value


def _is_converted(value: float, given: Quantity, named: list[Unit]) -> bool:
    """Whether a value is a quantity, rounded or in another unit. Where units are `named`, it is in one of those."""
    size = abs(given.value)
    if _rounds_to(size, value):
        return True
    if not given.units:  # a bare figure may be dollars for cents, a share for per cent, or per cent for a share
        if any(unit.factor == 0.01 for unit in named) and math.isclose(size * 100, value):
            return True
        return value < 1 and math.isclose(size / 100, value)
    for unit in given.units:
        wanted = [other for other in named if other.dimension == unit.dimension]
        if not wanted or unit == SHARE:
            wanted = [other for other in _USUAL_UNITS if other.dimension == unit.dimension]
            wanted.append(Unit(unit.dimension, 1))
        for other in wanted:
            exact = abs(converted(given.value, unit, other))
            if _is_near(exact, value, unit, other):
                return True
        # A gigabyte may be 1,024 megabytes.
        if unit.dimension == "data" and any(size * 1024**power == value for power in range(1, 5)):
            return True
    return False


def _is_near(exact: float, value: float, given: Unit, wanted: Unit) -> bool:
    """Whether a value is the result of a conversion. Only one between two systems of units is ever rounded."""
    ratio = max(given.factor, wanted.factor) / min(given.factor, wanted.factor)
    if given.offset == wanted.offset and round(ratio, 6).is_integer() and ratio < 1e6:
        return _rounds_to(exact, value)
    if given.dimension == "time":  # a month may have 30 days
        return math.isclose(exact, value, rel_tol=0.015)
    return math.isclose(exact, value, rel_tol=0.005) or (exact >= 10 and abs(exact - value) <= 0.5)


def _rounds_to(exact: float, value: float) -> bool:
    """Whether a value is this number, rounded to two places or more."""
    if abs(exact - value) > 0.0051:
        return math.isclose(exact, value)
    places = len(repr(float(value)).partition(".")[2])
    return math.isclose(exact, value) or (value >= 0.1 and abs(exact - value) <= 0.51 * 10 ** -max(places, 2))
