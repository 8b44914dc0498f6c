"""Reads the unit that follows a number."""

from __future__ import annotations

import re
from typing import NamedTuple


class Unit(NamedTuple):
    """A unit, as a multiple of its dimension's base unit."""

    dimension: str
    factor: float
    offset: float = 0.0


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
}
_PREFIXES = {"": (1, ""), "k": (1e3, "kilo кило"), "c": (1e-2, "centi zenti санти"), "m": (1e-3, "milli милли")}
_PREFIXES |= {"μ": (1e-6, "micro"), "n": (1e-9, "nano"), "M": (1e6, "mega"), "G": (1e9, "giga"), "T": (1e12, "tera")}
_OTHERS: dict[str, dict[float, str]] = {  # an underscore stands for a space
    "length": {
        1: "м 米 メートル 미터",
        1e3: "км 公里 キロメートル キロ",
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
        1e3: "kilo кг 公斤 キログラム キロ",
        1e6: "t ton tonne 吨 トン",
        453.59237: "lb pound",
        28.349523: "oz ounce",
    },
    "time": {
        1: "sec 秒",
        60: "min minute 分钟 分",
        3600: "h hr hour 小时 時間",
        86400: "day 天",
        604800: "week",
        2629800: "month",
        31557600: "yr year",
        315576000: "decade",
        3155760000: "century centuries",
    },
    "length^2": {1e4: "ha hectare", 4046.856: "acre"},
    "length^3": {1e-3: "л 升 リットル", 1e-6: "cc мл 毫升", 3.785412e-3: "gal gallon", 4.73176e-4: "pint"},
    "length/time": {1 / 3.6: "kph kmh", 0.44704: "mph", 0.514444: "knot"},
    "energy": {1e-7: "erg"},
    "pressure": {1e5: "bar", 101325: "atm atmosphere", 6894.757: "psi", 100: "hpa"},
    "data": {0.125: "bit"},
    "share": {0.01: "% percent per_cent"},
    "angle": {1: "° degree deg 度", 57.29578: "rad radian"},
    "era": {1: "ad ce", -1: "bc bce"},
}
CURRENCIES: dict[str, dict[float, str]] = {
    "dollar": {1: "$ usd dollar 美元 ドル", 0.01: "¢ cent"},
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
            rows.append((Unit(kind, factor * scale), " ".join([short + symbol, *spelled])))
    table: dict[str, list[Unit]] = {}
    for unit, names in (*_TEMPERATURES.items(), *rows):
        for name in names.split():
            table.setdefault(name.replace("_", " "), []).append(unit)
    return table


_UNITS = _table()
_ANY_CASE = {name.lower(): units for name, units in _UNITS.items() if len(name) > 1} | _UNITS
_SPACELESS = "|".join(sorted((name for name in _UNITS if name[-1] > "\u3000"), key=len, reverse=True))
_NAME = re.compile(rf"[ -]?(?:({_SPACELESS}|[%$€£¥₹¢])|(°(?: ?[CFcf]\b)?)|([^\W\d_\u3000-\uffff]+)([ -][^\W\d_]+)?)")
_POWER_BEFORE = re.compile(r" ?(?:(square |sq\.? |平方)|cubic |立方)")
_POWER_AFTER = re.compile(r" ?\^ ?([23])|([23])\b| (squared)| cubed")
_PER = re.compile(r" ?/| per(?= )| an(?= hour)")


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
        power, end = int(after[1] or after[2] or (2 if after[3] else 3)), after.end()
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
    preposition = match[3] == "in" and text[match.end(3) :][:1] == " "
    return [] if preposition else _look_up(match[3]), match.end(3)


def _look_up(name: str) -> list[Unit]:
    singular = re.sub("(?<=..)(?:s|\u043e\u0432|\u0430)$", "", name.lower())
    return _UNITS.get(name) or _ANY_CASE.get(name.lower()) or _ANY_CASE.get(singular, [])
