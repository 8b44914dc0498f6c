"""Reads numbers, whatever their script, grouping or wording: "1.234,56", "$5k", "2 Mio.", "fünfzig", "五千"."""

from __future__ import annotations

import re
import unicodedata
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from text_to_num import alpha2digit, text2num  # type: ignore[import-untyped]

from rfs_guardrail.text.words import language_of

MOST_DIGITS = 40
CURRENCY_SIGNS = "$€£¥₹"
LANGUAGES = ("en", "de", "fr", "es", "it", "pt", "nl")
"""Those whose number words are read, besides Chinese and Japanese."""
_MOST_PARTS = 16  # words or groups in one number

_SCALE_WORDS = {
    12: "dozen dozens dutzend",
    10**2: "hundred",
    10**3: "thousand grand tausend tsd mil mille тыс тысяча тысячи тысяч हजार हज़ार ألف",
    10**5: "lakh lakhs लाख แสน",
    10**6: "million millions millionen millón millones milhão milhões milione milioni miljoen mio mln mn "
    "млн миллион миллиона миллионов ล้าน مليون",
    10**7: "crore crores करोड़",
    10**9: "billion billions bn milliard milliards milliarde milliarden miliardi miljard mrd "
    "млрд миллиард миллиарда миллиардов",
    10**12: "trillion trillions",
}
_SCALES = {word: scale for scale, words in _SCALE_WORDS.items() for word in words.split()}
_SCALE_LETTERS = {"k": 10**3, "m": 10**6, "b": 10**9}
_MONEY_SCALES = {"mm": 10**6, "mil": 10**6, "t": 10**12, "tn": 10**12, "trn": 10**12}
"""These count only after a currency, as in "$3MM"."""
_CURRENCIES = (*CURRENCY_SIGNS, "USD", "EUR", "GBP", "CHF", "JPY", "CNY", "INR", "CAD", "AUD")
_HAN_DIGITS = {char: value for value, char in enumerate("零一二三四五六七八九")} | {"\u3007": 0, "两": 2, "兩": 2}
_HAN_SCALES = {"十": 10, "百": 100, "千": 10**3, "万": 10**4, "萬": 10**4, "亿": 10**8, "億": 10**8, "兆": 10**12}
_HAN_SCALES |= {"백": 100, "천": 10**3, "만": 10**4, "억": 10**8, "조": 10**12}
_HAN_COUNTERS = "个個天年月日号次人名位件本只张岁歳元円块米克度周小分秒公千美欧"
_ALSO_WORDS = frozenset(
    "o null nul ein eine einen einem einer eines un une uno una um uma een once due sei elf cent cents cento ciento "  # noqa: SIM905
    "seize sept otto mil twee dez".split()
)
"""Number words that are everyday words too. They count only as part of a longer number."""
_LOOK_ALIKES = frozenset({"second", "quart", "non", "prim", "miles", "mils", "doses", "seizes", "cientos"})
"""text2num drops endings, and so takes these for numbers."""
_OPENERS = {"a": Fraction(1), "half a": Fraction(1, 2), "eine": Fraction(1), "un": Fraction(1)}
"""These count as a number only before a scale, as in "half a million"."""

_VULGAR = "\u00bc-\u00be\u2150-\u215e"
_LETTER = rf"[^\W\d_{_VULGAR}\u00b2\u00b3\u00b9\u2070-\u2079\u3000-\ud7ff]"
_START = re.compile(rf"\d+|(?<![\w.)])\.(?=\d)|{_LETTER}+|[{_VULGAR}{''.join(_HAN_DIGITS)}十百千]")
_DIGITS = re.compile(
    r"\d*+(?:(?:[.,\u066b\u066c\uff0e]|\{,\}|,\\!)\d++|(?:[ '\u2019_\u00a0\u202f\u2009]|\\[, ])\d{3}(?![\d/])){0,14}+"
)
_MARKS = {"{,}": ",", ",\\!": ",", "\\,": " ", "\\ ": " ", "\u066b": ".", "\u066c": ",", "\uff0e": "."}
_MARKS |= dict.fromkeys("'\u2019_\u00a0\u202f\u2009", " ")
_WITH_POINT = re.compile(r"(?:\d*|(?!0)\d{1,3}(?:,\d{2,3})*,\d{3}|(?!0)\d{1,3}(?: \d{3})+)(?:\.\d+)?")
_WITH_COMMA = re.compile(r"(?:\d+|(?!0)\d{1,3}(?:[. ]\d{3})+)(?:,\d+)?")
_LAST_ITEM = re.compile(r" and \d++(?!,\d)")  # as in "5,10 and 15"
_TAIL = re.compile(
    rf"[eE](?P<exponent>[-+]?[01]?\d\d?)(?![\d-]|{_LETTER})| ?(?P<vulgar>[{_VULGAR}])|(?P<half> and a half\b)"
    r"| (?P<over>[1-9]\d?)/(?P<under>[1-9]\d?)\b(?![.,/]\d)"
)
_NEXT_WORD = re.compile(rf"[- \u00a0]?((?:{_LETTER}|[\u0900-\u0963\u0e31-\u0e4e])+)")
_OPENER = re.compile(rf"(?:{'|'.join(_OPENERS)})(?= )", re.IGNORECASE)
_HAN_PART = re.compile(
    rf"(?:(?<=[만억조]) )?(\d{{1,4}}(?!\d))|[{''.join(_HAN_DIGITS)}]| ?(?!千[米克瓦])([{''.join(_HAN_SCALES)}])"
)


class Number(NamedTuple):
    """A number at `text[start:end]`, without its sign, currency or unit."""

    start: int
    end: int
    value: Fraction
    """Exact, and with its scale: 1,200,000 for "1.2 million"."""
    precision: Fraction = Fraction(1)
    """What one in its last place is worth: 100,000 for "1.2 million". Zero for a fraction, which is exact."""
    scale: int = 1
    """1,000,000 for "1.2 million"."""
    continental: Fraction | None = None
    """Its other value, if it has one where commas are decimal marks: 1234 for "1.234"."""


def numbers_in(text: str, start: int = 0, end: int | None = None) -> list[Number]:
    """List the numbers in a range of a text. A version such as 1.2.3, or a run of over 40 digits, is no number."""
    end = len(text) if end is None else end
    found = []
    while match := _START.search(text, start, end):
        number = _number(match, end)
        if number:
            found.append(number)
            start = number.end
        elif match[0].isdecimal():
            start = _digits_end(text, match.start(), end)
        else:
            start = match.end()
    return found


def number_at(text: str, start: int, end: int | None = None) -> Number | None:
    """Read the number that begins exactly at `start`, if one does."""
    end = len(text) if end is None else end
    match = _START.match(text, start, end)
    return _number(match, end) if match else None


@lru_cache(maxsize=4096)
def ordinal(words: str) -> int | None:
    """21 for "twenty-first" or "21st". Ordinals are read in English only."""
    written = alpha2digit(words.lower(), "en", 0)
    is_ordinal = written.endswith(("st", "nd", "rd", "th")) and written[:-2].isdecimal()
    return int(written[:-2]) if is_ordinal and len(written) < MOST_DIGITS else None


def plain_digits(text: str) -> str:
    """Rewrite each number in ASCII digits, with a decimal point, and with no separators or scale words."""
    pieces, position = [], 0
    for number in numbers_in(text):
        written = text[number.start : number.end]
        if not (written.isascii() and written.replace(".", "", 1).isdecimal()):  # "007" and "2.50" keep their zeros
            written = decimal_form(number.value)
        pieces += [text[position : number.start], written]
        position = number.end
    return "".join([*pieces, text[position:]])


def decimal_form(value: Fraction) -> str:
    """Write a value in digits. One that has no end is cut at 28 of them."""
    if value.denominator == 1:
        return str(value.numerator)
    return f"{Decimal(value.numerator) / Decimal(value.denominator):f}"


def _number(first: re.Match[str], end: int) -> Number | None:
    text, start, char = first.string, first.start(), first[0][0]
    if char in _HAN_DIGITS or char in _HAN_SCALES:
        return _in_han(text, Number(start, start, Fraction(0)), end)
    if char.isdecimal() or char == ".":
        number = _in_digits(text, start, end)
    elif char.isnumeric():
        number = Number(start, start + 1, _vulgar(char), Fraction(0))
    else:
        number = _in_words(first, end)
    if number is None:
        return None
    number = _with_tail(text, number, end)
    part = _HAN_PART.match(text, number.end, end)
    if part and part[2]:
        return _in_han(text, number, end)
    return _with_scale(text, number, end)


def _digits_end(text: str, start: int, end: int) -> int:
    match = _DIGITS.match(text, start, end)
    return match.end() if match else start


def _in_digits(text: str, start: int, end: int) -> Number | None:
    """Read as much as makes one number: all of "1,200", but only the first item of "1,200,3" or of "2024 100"."""
    written = text[start : _digits_end(text, start, end)]
    before = text[start - 1 : start]
    in_list = before == "," or (before in ("(", "{") and "." not in written)
    if _LAST_ITEM.match(text, start + len(written)):
        in_list = True
    if before == "[" or (before == "," and text[start - 2 : start - 1].isdecimal()):  # JSON or CSV
        written = written.partition(",")[0]
    for candidate in (written, written.partition(" ")[0], written.partition(",")[0]):
        reading = _read_digits(candidate, in_list) if len(candidate) <= 2 * MOST_DIGITS else None
        if reading:
            return reading._replace(start=start, end=start + len(candidate))
    return None


@lru_cache(maxsize=4096)
def _read_digits(written: str, in_list: bool) -> Number | None:
    if not 0 < sum(map(str.isdecimal, written)) <= MOST_DIGITS:
        return None
    for mark, plain in _MARKS.items():
        written = written.replace(mark, plain)
    forms = []
    if _WITH_POINT.fullmatch(written):
        forms.append(written.replace(",", ""))
    if _WITH_COMMA.fullmatch(written) and not (in_list and "," in written):
        forms.append(written.replace(".", "").replace(",", "."))
    if not forms:
        return None
    values = [Fraction(Decimal(form.replace(" ", ""))) for form in forms]
    places = len(forms[0].partition(".")[2])
    continental = values[-1] if values[-1] != values[0] else None
    return Number(0, 0, values[0], Fraction(1, 10**places), 1, continental)


def _in_words(first: re.Match[str], end: int) -> Number | None:
    """Read the longest run of words that is one number in some language."""
    text, start, word = first.string, first.start(), first[0].lower()
    opener = _OPENER.match(text, start, end) if word in ("half", *_OPENERS) else None
    if opener:
        scale = _NEXT_WORD.match(text, opener.end(), end)
        if scale and scale[1].lower() in _SCALES and scale[1].lower() != "grand":
            return Number(start, opener.end(), _OPENERS[opener[0].lower()])
    longest = None
    for language in _languages_of(word):
        number = _in_language(text, start, end, language)
        if number and (longest is None or number.end > longest.end):
            longest = number
    if longest and longest.end == first.end() and (word in _ALSO_WORDS or word in _SCALES):
        return None
    return longest


@lru_cache(maxsize=2**15)
def _languages_of(word: str) -> tuple[str, ...]:
    languages = tuple(language for language in LANGUAGES if _spelled(word, language) is not None)
    is_plural = "en" in languages and word.endswith("s")  # "ones", "hundreds"
    return () if is_plural or word in _LOOK_ALIKES else languages


def _spelled(words: str, language: str) -> int | None:
    with suppress(ValueError):
        value = int(text2num(words, language))
        if alpha2digit(words, language, 0).isdecimal():  # and not an ordinal, such as "third"
            return value
    return None


def _in_language(text: str, start: int, end: int, language: str) -> Number | None:
    number, position = None, start
    words: list[str] = []
    misses = 0  # one word that adds nothing may be a link, as in "two hundred and five"
    while misses < 2 and len(words) < _MOST_PARTS and (match := _NEXT_WORD.match(text, position, end)):
        words.append(match[1].lower())
        position = match.end()
        value = _spelled(" ".join(words), language)
        if value is None or (number and value <= number.value):
            misses += 1
        else:
            number, misses = Number(start, position, Fraction(value)), 0
    return number


def _with_tail(text: str, number: Number, end: int) -> Number:
    """Take in an exponent, or the fraction of a mixed number."""
    tail = _TAIL.match(text, number.end, end)
    if not tail:
        return number
    if tail["exponent"]:
        if text[number.start - 1 : number.start].isalpha():  # part of a code, such as "a3e12"
            return number
        power = Fraction(10) ** int(tail["exponent"])
        return Number(number.start, tail.end(), number.value * power, number.precision * power)
    part = Fraction(1, 2)
    if tail["vulgar"]:
        part = _vulgar(tail["vulgar"])
    elif tail["over"]:
        part = Fraction(int(tail["over"]), int(tail["under"]))
    if part >= 1 or number.precision != 1:
        return number
    return Number(number.start, tail.end(), number.value + part, Fraction(0))


def _vulgar(char: str) -> Fraction:
    return Fraction(unicodedata.numeric(char)).limit_denominator(10)


def _with_scale(text: str, number: Number, end: int) -> Number:
    """Take in "million" or "k", and what follows a scale in "a hundred and five" or "1 million 200 thousand"."""
    for _ in range(3):
        match = _NEXT_WORD.match(text, number.end, end)
        scale = _scale_of(match, number) if match else 1
        if not match or scale <= number.scale:
            break
        continental = number.continental and number.continental * scale
        if match[1] == "mil" and scale == 10**6:  # a short text may be Spanish after all
            continental = number.value * 1000
        value, precision = number.value * scale, number.precision * scale
        number = Number(number.start, match.end(), value, precision, number.scale * scale, continental)
    if number.scale < 100 or not text[number.start].isalpha():
        return number
    for link in (" and ", " "):
        first = _START.match(text, number.end + len(link), end) if text.startswith(link, number.end) else None
        rest = _in_words(first, end) if first and first[0].lower() not in ("a", "half") else None
        if rest and rest.value < number.scale:
            return Number(number.start, rest.end, number.value + rest.value)
    return number


def _scale_of(match: re.Match[str], number: Number) -> int:
    """What the word after a number multiplies it by. Away from money, "5m" is metres and "300K" is kelvin."""
    text, word = match.string, match[1]
    if word.lower() == "grand":
        following = _NEXT_WORD.match(text, match.end())
        if following and len(following[1]) > 3 and following[1] not in ("from", "into", "with", "each"):
            return 1  # "two grand pianos"
    before, after = text[max(number.start - 4, 0) : number.start].rstrip(), text[match.end() : match.end() + 4].lstrip()
    if word.lower() in _MONEY_SCALES and before.endswith(_CURRENCIES) and _is_money_scale(match):
        return _MONEY_SCALES[word.lower()]
    if word.lower() not in _SCALE_LETTERS:
        return _SCALES.get(word.lower(), 1)
    if match[0][0] == "-" or text[match.end() : match.end() + 1].isdecimal():
        return 1
    is_money = before.endswith(_CURRENCIES) or after.startswith(_CURRENCIES)
    is_tight = match[0] == word and not text[number.start - 1 : number.start].isalpha()
    counts_things = word == "K" and text[match.end() + 1 : match.end() + 5].isalpha()  # "50K users"
    if is_money or (is_tight and (word in "kM" or counts_things)):
        return _SCALE_LETTERS[word.lower()]
    return 1


def _is_money_scale(match: re.Match[str]) -> bool:
    """Tell "$2T" from "$2 T-shirts", and "$5 mil" from the five thousand that it is in Spanish and Portuguese."""
    text, word = match.string, match[1].lower()
    if word == "t":
        return len(match[0]) == 1
    around = text[max(match.start() - 200, 0) : match.end() + 200]
    is_thousand = "R$" in around or text.startswith((" pesos", " dólares", " millones", " milhões"), match.end())
    return word != "mil" or (not is_thousand and language_of(around) == "english")


def _in_han(text: str, head: Number, end: int) -> Number | None:
    """Read on from `head`, which is empty or is the "3.5" of "3.5万"."""
    terms = [(head.value, 1)] if head.end > head.start else []  # each with the largest scale that is in it
    position, last = head.end, ""
    for _ in range(2 * _MOST_PARTS):
        part = _HAN_PART.match(text, position, end)
        if not part or (part[1] and last not in _HAN_SCALES):
            break
        position, before, last = part.end(), last, part[0].strip()
        if part[2]:
            scale, smaller = _HAN_SCALES[last], []
            while terms and terms[-1][1] < scale:
                smaller.append(terms.pop()[0])
            terms.append((sum(smaller, Fraction(0 if smaller else 1)) * scale, scale))
        elif before in _HAN_DIGITS:  # a year is spelled digit by digit: 二〇二五
            terms.append((terms.pop()[0] * 10 + _HAN_DIGITS[last], 1))
        else:
            terms.append((Fraction(int(part[1] or _HAN_DIGITS[last])), 1))
    written, following = text[head.start : position], text[position : min(position + 1, end)]
    if not terms or (written in ("一", "百", "千", "零") and following.isalpha() and following not in _HAN_COUNTERS):
        return None  # part of a word, such as 一般
    if written in ("百", "千") and following == "分":
        return None  # 百分之五 is five per cent
    if last in _HAN_DIGITS and written[-2:-1] in _HAN_SCALES:  # 三万五 is 35,000
        terms.append((terms.pop()[0] * _HAN_SCALES[written[-2]] / 10, 1))
    return Number(head.start, position, sum((value for value, _ in terms), Fraction(0)))
