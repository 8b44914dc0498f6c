"""The words and signs of arithmetic, and the units that convert into each other."""

from __future__ import annotations

from fractions import Fraction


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
    "stop": '. ; : ? ! " “ ” ` — 。 \uff1a \uff1f \uff01 → ⇒ \\Rightarrow \\implies \\rightarrow \\quad \\qquad',
    "skip": "\\( \\) \\, \\; \\! \\: & \\left \\right \\displaystyle \\big \\Big \\bigl \\bigr ' \u2019",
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

_FAMILIES = (
    "second sec s:1|minute min:60|hour hr h:3600|day:86400|week:604800",
    "day:1|week:7|month:30|year yr:365",
    "week:1|month:4|year yr:52",
    "month:1|year yr:12|decade:120|century centurie:1200",
    "cent penny pennie pence:1|nickel:5|dime:10|quarter:25|dollar euro:100",
    "mm millimeter millimetre:1|cm centimeter centimetre:10|m meter metre:1000|km kilometer kilometre:1000000",
    "inch inche:1|foot ft:12|yard yd:36|mile mi:63360",
    "mg milligram:1|g gram:1000|kg kilogram kilo:1000000|ton tonne:1000000000",
    "ounce oz:1|pound lb:16|ton:32000",
    "ml milliliter millilitre:1|l liter litre:1000",
    "teaspoon tsp:1|tablespoon tbsp:3|ounce oz:6|cup:48|pint:96|quart:192|gallon:768",
    "byte:1|kb:1000|mb:1000000|gb:1000000000|tb:1000000000000",
    "byte:1|kb:1024|mb:1048576|gb:1073741824|tb:1099511627776",
    "w watt wh:1|kw kilowatt kwh:1000",
)
UNIT_FAMILIES = tuple(
    {name: Fraction(unit.partition(":")[2]) for unit in family.split("|") for name in unit.partition(":")[0].split()}
    for family in _FAMILIES
)
"""The size of each unit, by its singular, in the smallest unit of its family."""
UNITS = frozenset(name for family in UNIT_FAMILIES for name in family)
MEASURES = (
    words("mm cm m km g kg ml l meter metre centimeter kilometer kilometre gram kilogram liter litre milliliter kph"),
    words("inch inche foot ft yard mile mph ounce oz pound lb cup pint quart gallon tsp tbsp teaspoon tablespoon"),
)
"""Metric and imperial units, between which no round number converts."""
CURRENCIES = tuple(map(words, ("dollar usd", "eur", "gbp", "yen jpy", "rupee inr", "peso")))


def singular(word: str) -> str:
    return "foot" if word == "feet" else word.removesuffix("s") if len(word) > 2 else word
