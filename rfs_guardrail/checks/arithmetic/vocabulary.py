"""The words and signs of arithmetic, and the units that convert into each other."""

from __future__ import annotations

from fractions import Fraction

from rfs_guardrail.text.units import names_of, unit_at


def words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The kind of token that each phrase gives. "is" is a weaker "=": it joins much besides equal values.
_PHRASES = {
    "+": "plus|added to|más|mais|più|加|加上",
    "-": "minus|take away|moins|menos|meno|weniger|减|减去",
    "*": "times|multiplied by|mal|multipliziert mit|fois|multiplié par|por|multiplicado por|vezes|"
    "moltiplicato per|乘|乘以",
    "/": "divided by|geteilt durch|dividiert durch|durch|divisé par|dividido por|dividido entre|entre|"
    "diviso|diviso per|除以",
    "^": "to the power of|to the power|raised to the power of|raised to the power|hoch|puissance|elevado a",
    "squared": "squared|zum quadrat|au carré|al cuadrado|ao quadrado|al quadrato|的平方",
    "cubed": "cubed|au cube|al cubo|ao cubo|的立方",
    "!": "factorial",
    "%": "percent|per cent|prozent|pour cent|por ciento|por cento|per cento",
    "root": "square root of|wurzel aus|quadratwurzel aus|racine carrée de|raíz cuadrada de|raiz quadrada de|"
    "radice quadrata di",
    "cube root": "cube root of",
    "square": "square of",
    "cube": "cube of",
    "factorial": "factorial of",
    "half": "half of|half|hälfte von|moitié de|mitad de|metade de|metà di",
    "twice": "twice|double|doubling",
    "sum": "sum of|add|adding|summe von|summe aus|somme de|suma de|soma de|somma di",
    "product": "product of|multiply|multiplying|produkt von|produit de|producto de|produto de|prodotto di",
    "quotient": "quotient of|divide|dividing",
    "subtract": "subtract|subtracting",
    "difference": "difference between|difference of",
    "mean": "average of|mean of",
    "=": "equals|is equal to|equal to|are equal to|ist gleich|gleich|égale|égal à|est égal à|es igual a|"
    "é igual a|è uguale a|uguale a|等于",
    "is": "is|are|was|makes|make|gives|gives us|gives you|give|yields|leaves|equal|comes to|comes out to|results in|"
    "works out to|would be|will be|to get|we get|you get|i get|which is|which equals|which gives|that's|"
    "ist|sind|ergibt|macht|font|fait|est|donne|es|son|da|é|são|dá|fa|è|是|得",
    "about": "about|approximately|approx|roughly|around|nearly|almost|etwa|ungefähr|environ|aproximadamente|circa|约",
    "remainder": "remainder|remainder of|with remainder|with a remainder of|with a remainder|rest|reste|resto|余",
    "skip": "exactly|just|simply|indeed|precisely",
    "negative": "negative",
    "unknown": "sin|cos|tan|cot|csc|log|ln|exp|mod|modulo|gcd|lcm|max|det|abs|floor|ceil|pi|am|pm|choose|xor|o'clock",
}
PHRASES: dict[str, list[tuple[str, str]]] = {}
"""By their first word, the longest first. A Chinese character counts as a word."""
for _kind, _listed in _PHRASES.items():
    for _phrase in _listed.split("|"):
        _first = _phrase[0] if _phrase[0] >= "\u4e00" else _phrase.split()[0].partition("'")[0]
        PHRASES[_first] = sorted([*PHRASES.get(_first, []), (_phrase, _kind)], key=lambda pair: -len(pair[0]))

_SIGNS = {
    "+": "+ \uff0b",
    "-": "- \u2212 \u2013",
    "*": "* \u00d7 · \u22c5 \u2217 \\times \\cdot \\*",
    "/": "/ ÷ \\div",
    "^": "^",
    "squared": "²",
    "cubed": "³",
    "%": "% \\%",
    "root": "√ \\sqrt",
    "frac": "\\frac \\dfrac \\tfrac",
    "(": "( [ { \uff08",
    ")": ") ] } \uff09",
    "=": "= \uff1d",
    "~": "≈ \\approx",
    "about": "~",
    ",": ", \uff0c",
    "line": "\n \\\\ \\[ \\] $$",
    "stop": '. ; : ? ! " “ ” — 。 \uff1a \uff1f \uff01 → ⇒ \\Rightarrow \\implies \\rightarrow \\quad \\qquad',
    "skip": "\\( \\) \\, \\; \\! \\: & \\left \\right \\displaystyle \\big \\Big \\bigl \\bigr ' \u2019 `",
    "currency": "$ \\$ € £ ¥ ₹",
}
SIGNS = {sign: kind for kind, listed in _SIGNS.items() for sign in listed.split(" ")} | {"\\ ": "skip"}

_CALCULATING = (
    *("+", "-", "*", "/", "^", "squared", "cubed", "!", "%", "root", "cube root", "square", "cube", "factorial"),
    *("half", "twice", "sum", "product", "quotient", "subtract", "difference", "mean"),
)
OPERATOR_WORDS = frozenset(
    first for first, phrases in PHRASES.items() if any(kind in _CALCULATING for _, kind in phrases)
) - {"to", "per"} | words("power third thirds quarter quarters fifth fifths tenth")
"""A sentence with none of these and no operator sign holds no sum."""

CONNECTIVES = words(
    "so then and but or thus hence therefore since because that which if when where while as now is are was gives "
    "he she it they we you i has have had need needs means und et donc also"
)
PREPOSITIONS = words("of in for by to from than with between on at into over off after before von de di")
SMALL_WORDS = words("a an as at be by do go he i if in is it me my no of on or so to up us we de di et la le el il um")

PARTS = {"half": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5, "sixth": 6, "eighth": 8, "tenth": 10}


def singular(word: str) -> str:
    return word.removesuffix("s") if len(word) > 2 else word


def _spellings(names: str) -> set[str]:
    """All the ways to write these units. "In" and single letters that are more often variables are left out."""
    spellings = {singular(other.lower()) for name in names.split() for other in names_of(name)}
    return spellings - {"in", "t", "b"}


def _family(names: str, **customary: int) -> dict[str, Fraction]:
    """The size of each unit in the first one. `customary` are sizes that sums take, such as 30 days for a month."""
    factors = {name: unit_at(name, 0)[0][0].factor for name in names.split()}
    smallest = min(factors.values())
    sizes = {name: round(factor / smallest) for name, factor in factors.items()} | customary
    family = {name: Fraction(size) for name, size in sizes.items()}
    for name, size in sizes.items():
        if unit_at(name, 0)[0]:
            family |= dict.fromkeys(_spellings(name), Fraction(size))
    return family


UNIT_FAMILIES = (
    _family("second minute hour day week"),
    _family("day week", month=30, year=365),
    _family("week", month=4, year=52),
    _family("month year decade century"),
    _family("cent dollar", pence=1, nickel=5, dime=10, quarter=25, euro=100),
    _family("mm cm m km"),
    _family("inch foot yard mile"),
    _family("mg g kg tonne"),
    _family("ounce lb", ton=32_000),
    _family("ml l"),
    _family("tsp tbsp cup pint quart gallon", ounce=6),
    _family("byte kB MB GB TB"),
    _family("byte", kB=2**10, MB=2**20, GB=2**30, TB=2**40),
    _family("W kW", Wh=1, kWh=1000),
)
"""Units between which round numbers convert, each by its singular."""
UNITS = frozenset(name for family in UNIT_FAMILIES for name in family)
MEASURES = (
    _spellings("mm cm m km g kg ml l kph"),
    _spellings("inch foot yard mile mph ounce lb cup pint quart gallon tsp tbsp"),
)
"""Metric and imperial units, between which no round number converts."""
CURRENCIES = tuple(map(words, ("dollar usd", "eur", "gbp", "yen jpy", "rupee inr", "peso")))
