"""Reads quantities, which are numbers with their signs and units, and compares them across units."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

from rfs_guardrail.text.numbers import CURRENCY_SIGNS, Number, numbers_in


class Unit(NamedTuple):
    """A unit, as a multiple of its dimension's base unit."""

    dimension: str
    factor: float
    offset: float = 0.0


class Quantity(NamedTuple):
    """A number with its sign and unit, at `text[start:end]`."""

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


SHARE = Unit("share", 0.01)
_CONVERSION_ERROR = 0.005

_METRIC = {  # symbol: dimension, factor, names
    "m": ("length", 1, "meter metre mètre metro метр"),
    "g": ("mass", 1, "gram gramme gramm gramo грамм"),
    "l": ("length^3", 1e-3, "liter litre litro литр"),
    "L": ("length^3", 1e-3, ""),
    "s": ("time", 1, "second"),
    "J": ("energy", 1, "joule"),
    "Wh": ("energy", 3600, "watt-hour"),
    "eV": ("energy", 1.602177e-19, "electronvolt"),
    "cal": ("energy", 4.184, "calorie"),
    "W": ("power", 1, "watt"),
    "N": ("force", 1, "newton"),
    "Pa": ("pressure", 1, "pascal"),
    "Hz": ("frequency", 1, "hertz"),
    "V": ("voltage", 1, "volt"),
    "A": ("current", 1, "ampere amp"),
    "Ω": ("resistance", 1, "ohm"),
    "mol": ("amount", 1, "mole"),
    "B": ("data", 1, "byte"),
    "F": ("capacitance", 1, "farad"),
    "H": ("inductance", 1, "henry henrie"),
    "C": ("charge", 1, "coulomb"),
}
_PREFIXES = {"": (1, ""), "k": (1e3, "kilo кило"), "c": (1e-2, "centi zenti санти"), "m": (1e-3, "milli милли")}
_PREFIXES |= {"μ": (1e-6, "micro"), "n": (1e-9, "nano"), "M": (1e6, "mega"), "G": (1e9, "giga"), "T": (1e12, "tera")}
_PREFIXES |= {"\u00b5": (1e-6, "micro"), "p": (1e-12, "pico")}
_OTHER_WORDS = ("F", "C", "H", "pm")  # degrees, hours and the afternoon
_GALLON = 3.785411784e-3  # of the United States, in cubic metres
_OTHERS: dict[str, dict[float, str]] = {  # an underscore stands for a space
    "length": {
        1: "м 米 メートル 미터",
        1e3: "км 公里 千米 キロメートル キロ",
        0.01: "см 厘米 センチ センチメートル",
        1e-3: "мм 毫米",
        1e-10: "å angstrom",
        0.0254: "in inch inches",
        0.3048: "ft foot feet",
        0.9144: "yd yard",
        1609.344: "mi mile",
        1852: "nautical_mile",
        9.4607e15: "ly light-year light_year",
        1.495979e11: "au",
    },
    "mass": {
        1: "\u0433 克 グラム",
        1e3: "kilo кг 公斤 千克 キログラム キロ",
        1e6: "t ton tonne 吨 トン",
        453.59237: "lb pound",
        28.349523125: "oz ounce",
    },
    "time": {
        1: "sec 秒",
        60: "min minute 分钟 分",
        3600: "h hr hour 小时 時間",
        86400: "day 天",
        604800: "week",
        1209600: "fortnight",
        2629800: "month",
        31557600: "yr year",
        315576000: "decade",
        3155760000: "century centuries",
    },
    "length^2": {1e4: "ha hectare", 4046.856: "acre"},
    "length^3": {
        1e-3: "л 升 リットル",
        1e-6: "cc мл 毫升",
        _GALLON: "gal gallon",
        _GALLON / 4: "quart",
        _GALLON / 8: "pint",
        _GALLON / 16: "cup",
        _GALLON / 256: "tbsp tablespoon",
        _GALLON / 768: "tsp teaspoon",
    },
    "length/time": {1 / 3.6: "kph kmh", 0.44704: "mph", 0.514444: "knot"},
    "energy": {1e-7: "erg"},
    "pressure": {1e5: "bar", 101325: "atm atmosphere", 6894.757: "psi", 100: "hpa"},
    "data": {0.125: "bit"},
    "share": {0.01: "% \u066a \uff05 percent per_cent prozent"},
    "angle": {1: "° degree deg 度", 57.29578: "rad radian"},
    "era": {1: "ad ce", -1: "bc bce"},
}
CURRENCIES: dict[str, dict[float, str]] = {
    "dollar": {1: "$ usd dollar buck 美元 ドル", 0.01: "¢ cent penny pennies"},
    "euro": {1: "€ eur euro 欧元 ユーロ", 0.01: "cent"},
    "sterling": {1: "£ gbp pound", 0.01: "pence"},
    "yen": {1: "¥ jpy yen 円 日元"},
    "yuan": {1: "¥ cny yuan 元"},
    "rupee": {1: "₹ inr rupee"},
    "franc": {1: "chf franc swiss_franc"},
}
_TEMPERATURES = {
    Unit("temperature", 1, 273.15): "° degree 度 °c c celsius centigrade degree_c degree_celsius degree_centigrade",
    Unit("temperature", 5 / 9, 459.67 * 5 / 9): "° degree °f f fahrenheit degree_f degree_fahrenheit",
    Unit("temperature", 1): "K kelvin degree_kelvin",
}


def _table() -> dict[str, list[Unit]]:
    listed = _OTHERS | CURRENCIES
    rows = [(Unit(kind, factor), names) for kind, units in listed.items() for factor, names in units.items()]
    for symbol, (kind, factor, names) in _METRIC.items():
        for short, (scale, longs) in _PREFIXES.items():
            spelled = (long + name for long in longs.split() or [""] for name in names.split())
            shortened = "" if short + symbol in _OTHER_WORDS else short + symbol
            rows.append((Unit(kind, factor * scale), " ".join([shortened, *spelled])))
    table: dict[str, list[Unit]] = {}
    for unit, names in (*_TEMPERATURES.items(), *rows):
        for name in names.split():
            meanings = table.setdefault(name.replace("_", " "), [])
            if unit not in meanings:
                meanings.append(unit)
    return table


_UNITS = _table()
_ANY_CASE = {name.lower(): units for name, units in _UNITS.items() if len(name) > 1} | _UNITS
_SPACELESS = "|".join(sorted((name for name in _UNITS if name[-1] > "\u3000"), key=len, reverse=True))
_NAME = re.compile(
    rf"[ -]?(?:({_SPACELESS}|[%\u066a\uff05{CURRENCY_SIGNS}¢])|(°(?: ?[CFcf]\b)?)"
    r"|([^\W\d_²³\u3000-\uffff]+)([ -][^\W\d_]+)?)"
)
_POWER_BEFORE = re.compile(r" ?(?:(square |sq\.? |平方)|cubic |立方)")
_POWER_AFTER = re.compile(r"( ?\^ ?2|2\b|²| squared)| ?\^ ?3|3\b|³| cubed")
_PER = re.compile(r" ?/| per(?= )| an(?= hour)")

_LEAD = re.compile(
    r"(?P<minus>(?<![0-9A-Za-z)%])[-\u2212]|(?<!\w)(?<!\d )\u2013"
    r"|(?<!\d )\b(?:minus|negative|moins|минус) |零下|[负負]|マイナス)?"
    rf"(?:(?P<currency>[{CURRENCY_SIGNS}]) ?(?P<late_minus>-)?|(?P<share>百分之))?\Z",
    re.IGNORECASE,
)
_TIMES_TEN = re.compile(r" ?(?:\\times|\\cdot|[x*\u00d7]) ?10 ?\^ ?[{(]? ?([-+]?\d{1,3})[})]?")
_LONGEST_LEAD = 12


def quantities_in(text: str, start: int = 0, end: int | None = None) -> list[Quantity]:
    """List the quantities in a range of a text. "1 hour 30 minutes" is one, and so are "3/4" and "3 x 10^8"."""
    found: list[Quantity] = []
    numbers = numbers_in(text, start, end)
    for index, number in enumerate(numbers):
        if (found and number.start < found[-1].end) or text.endswith(("^", "^-"), 0, number.start):
            continue
        quantity = _quantity(text, number, numbers[index + 1 : index + 2])
        if not math.isfinite(quantity.value):
            continue
        total = _joined(found[-1], quantity, text) if found else None
        if total:
            found[-1] = total
        else:
            found.append(quantity)
    return found


def converted(value: float, given: Unit, wanted: Unit) -> float:
    return (value * given.factor + given.offset - wanted.offset) / wanted.factor


def same_quantity(answer: Quantity, gold: Quantity, tolerance: float = 0.0) -> bool:
    """Say whether an answer equals the gold, in any unit. A side that has no unit takes the other's."""
    if answer.units and gold.units:
        pairs = ((given, wanted) for given in answer.units for wanted in gold.units)
        return any(a.dimension == b.dimension and _converts(answer, a, gold, b, tolerance) for a, b in pairs)
    if _close(answer.value, gold, tolerance):
        return True
    scale = 0.01 if SHARE in answer.units else 100 if SHARE in gold.units else 0
    return bool(scale) and min(abs(answer.value), abs(gold.value)) < 1 and _close(answer.value * scale, gold, tolerance)


def _converts(answer: Quantity, given: Unit, gold: Quantity, wanted: Unit, tolerance: float) -> bool:
    if given == wanted:
        return _close(answer.value, gold, tolerance)
    if given.dimension == "temperature" and max(len(answer.units), len(gold.units)) > 1:
        return False  # plain "degrees" are on the other side's scale
    value = converted(answer.value, given, wanted)
    if given.dimension == "temperature":
        return abs(value - gold.value) < 0.5
    exact = given.dimension == "time" or round(math.log10(abs(given.factor / wanted.factor)), 6).is_integer()
    return _close(value, gold, tolerance if exact else max(tolerance, _CONVERSION_ERROR))


def _close(value: float, gold: Quantity, tolerance: float) -> bool:
    """Say whether a value is the gold. One with decimals has been rounded, so whatever rounds to it is right."""
    rounding = min(gold.rounding, abs(gold.value) / 50)
    return math.isfinite(value) and math.isclose(value, gold.value, rel_tol=max(tolerance, 1e-15), abs_tol=rounding)


def _quantity(text: str, number: Number, following: list[Number]) -> Quantity:
    value, end = float(number.value), number.end
    has_decimals = number.precision < 1 or (number.precision > number.scale == 1 and "." in text[number.start : end])
    rounding = float(number.precision) / 2 if has_decimals else 0.0
    power = _TIMES_TEN.match(text, end)
    if power:
        factor = float(f"1e{power[1]}")
        value, rounding, end = value * factor, rounding * factor, power.end()
    elif following and text[end : following[0].start] in ("/", "\u2044") and following[0].value:
        value, end = value / float(following[0].value), following[0].end
    units, unit_end = unit_at(text, end)
    if text[end:unit_end] == "s" and end - number.start == 4:  # a decade
        units, unit_end = [], end
    lead = _LEAD.search(text, max(number.start - _LONGEST_LEAD, 0), number.start)
    assert lead  # all its parts are optional
    if lead["currency"]:
        units = _look_up(lead["currency"])
    elif lead["share"]:
        units = [SHARE]
    if text.startswith(" below zero", unit_end):
        value, unit_end = -value, unit_end + len(" below zero")
    if lead["minus"] or lead["late_minus"]:
        value = -value
    return Quantity(value, tuple(units), rounding, lead.start(), unit_end)


def _joined(first: Quantity, second: Quantity, text: str) -> Quantity | None:
    if not (first.units and second.units) or text[first.end : second.start] not in ("", " ", " and "):
        return None
    large, small = first.units[0], second.units[0]
    if large.dimension != small.dimension or not 0 < second.value * small.factor < large.factor:
        return None
    return first._replace(value=first.value + second.value * small.factor / large.factor, end=second.end)


def names_of(name: str) -> list[str]:
    """List the names of the unit that has this name: "min", "minute" and so on."""
    return [other for other, units in _UNITS.items() if _UNITS[name][0] in units]


def unit_at(text: str, start: int) -> tuple[list[Unit], int]:
    """Return what the unit at a position may mean, and where it ends. "Pounds" has two meanings; no unit has none."""
    units, end = _raised(text, start)
    if units and (per := _PER.match(text, end)):
        below, stop = _raised(text, per.end())
        if below and below[0].dimension.startswith(("time", "length")) and units[0].dimension in ("length", "mass"):
            return [Unit(f"{a.dimension}/{b.dimension}", a.factor / b.factor) for a in units for b in below], stop
    return units, end


def _raised(text: str, start: int) -> tuple[list[Unit], int]:
    before = _POWER_BEFORE.match(text, start)
    units, end = _named(text, before.end() if before else start)
    if not units:
        return [], start
    if before:
        power = 2 if before[1] else 3
    elif after := _POWER_AFTER.match(text, end):
        power, end = 2 if after[1] else 3, after.end()
    else:
        return units, end
    return [Unit(f"{unit.dimension}^{power}", unit.factor**power) for unit in units], end


def _named(text: str, start: int) -> tuple[list[Unit], int]:
    if not (match := _NAME.match(text, start)):
        return [], start
    if not match[3]:
        return _look_up((match[1] or match[2]).replace(" ", "")), match.end()
    if match[4] and (units := _look_up(match[3].removesuffix("s") + match[4])):
        return units, match.end()
    preposition = text.startswith(" in ", start)
    return [] if preposition else _look_up(match[3]), match.end(3)


def _look_up(name: str) -> list[Unit]:
    singular = re.sub("(?<=..)(?:s|\u043e\u0432|\u0430)$", "", name.lower())
    return _UNITS.get(name) or _ANY_CASE.get(name.lower()) or _ANY_CASE.get(singular, [])
