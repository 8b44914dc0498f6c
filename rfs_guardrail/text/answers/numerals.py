"""Rewrites numbers as plain ASCII digits, whatever their script, grouping or wording."""

from __future__ import annotations

import re
import unicodedata
from decimal import Decimal
from functools import lru_cache

_ONES = (  # noqa: SIM905
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
).split()
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()  # noqa: SIM905
_SPELLED = {word: value for value, word in enumerate(_ONES)} | {word: 10 * n for n, word in enumerate(_TENS, 2)}
_SCALE_WORDS = {
    12: "dozen",
    100: "hundred",
    10**3: "thousand tausend тыс тысяча тысячи тысяч हजार हज़ार ألف",
    10**5: "lakh lakhs लाख แสน",
    10
    ** 6: "million millions millionen millón millones milhões milioni mio mln млн миллион миллиона миллионов ล้าน مليون",
    10**7: "crore crores करोड़",
    10**9: "billion billions bn milliard milliards milliarde milliarden mrd млрд миллиард миллиарда миллиардов",
    10**12: "trillion trillions",
}
_SCALES = {unicodedata.normalize("NFKC", word): n for n, words in _SCALE_WORDS.items() for word in words.split()}
_HAN_DIGITS = {char: n for n, char in enumerate("零一二三四五六七八九")} | {"\u3007": 0, "两": 2, "兩": 2}
_HAN_SCALES = {"十": 10, "百": 100, "千": 10**3, "万": 10**4, "萬": 10**4, "亿": 10**8, "億": 10**8, "兆": 10**12}
_HAN_SCALES |= {"백": 100, "천": 10**3, "만": 10**4, "억": 10**8, "조": 10**12}

_DIGITS = r"(?<![\d.])\d{1,15}(?:\.\d{1,15})?"
_WORD = "|".join(sorted(_SPELLED, key=len, reverse=True))
_SCALE = rf"(?:{'|'.join(sorted(_SCALES, key=len, reverse=True))})(?![a-z\u0430-\u044f])"
_UNDER_100 = rf"(?:(?:{'|'.join(_TENS)})[- ](?:{'|'.join(_ONES[1:10])})|{_WORD})\b"
_WORDED = re.compile(
    rf"(?:{_DIGITS} ?|\b(?:half a|a|{_UNDER_100})[- ]){_SCALE}(?: {_SCALE})?"
    rf"(?:,? (?:and )?{_UNDER_100}(?: {_SCALE}){{0,2}}){{0,6}}|\b{_UNDER_100}",
    re.I,
)
_WORDED_PART = re.compile(rf"[\d.]+|half a|{_SCALE}|\b(?:{_WORD}|a)\b")
_HAN = "".join([*_HAN_DIGITS, *_HAN_SCALES])
_HAN_NUMBER = re.compile(
    rf"(?:{_DIGITS} ?(?=[{''.join(_HAN_SCALES)}])|[{''.join(_HAN_DIGITS)}十百千])"
    rf"(?:[\d{_HAN}]|(?<=[만억조]) (?=\d)){{0,24}}"
)
_ABBREVIATED = re.compile(rf"(?<=[$€£])({_DIGITS}) ?([kKmMbB])\b|({_DIGITS})(k)\b")
_GROUPED = re.compile(
    r"(?<![\d.])(?:[1-9]\d{0,2}([ '\u2019_])\d{3}(?:\1\d{3}){0,6}|[1-9]\d?(?:,\d\d){1,6},\d{3}"
    r"|[1-9]\d{0,2}(?:\.\d{3}){2,6}(?!\.\d)|[1-9]\d{0,2}\.\d{3}(?=,\d))(?!\d)"
)
_DECIMAL_COMMA = re.compile(r"(?<![\d,.(\[{])(\d+),(\d{1,2}|\d{4,}|(?<=\b0,)\d{3})(?![,.]?\d)")
_POWER_OF_TEN = re.compile(r"(?<=\d) ?(?:\\times|\\cdot|[x*\u00d7]) ?10 ?(?:\^ ?[{(]?|(?=-)) ?([-+]?\d{1,3})[})]?")
_MINUS = re.compile(
    r"(?:(?<!\d )\b(?:minus|negative|moins|минус) |0下|[负負]|マイナス|(?<!\w)(?<!\d )\u2013)(?=\d)", re.I
)
_BELOW_ZERO = re.compile(rf"({_DIGITS}[^\d.,]{{0,20}}) below 0(?![\d.]\d)")
_SIGNS = str.maketrans({"\u2212": "-", "\u2044": "/", "\u066b": ".", "\u066c": ",", "\u066a": "%"})


@lru_cache(maxsize=1024)
def plain_digits(text: str) -> str:
    """Rewrite each number in a text as digits, with a decimal point and no thousands separators."""
    text = re.sub(r"(?<=\d)(?:,\\!|\{,\}|\\,|\\ )(?=\d{3}(?!\d))", ",", _ascii_digits(text))
    text = _GROUPED.sub(lambda match: re.sub(r"\D", "", match[0]), text)
    text = re.sub(r"(?<=\d),(?=\d{3}(?!\d))", "", _DECIMAL_COMMA.sub(r"\1.\2", text))
    text = re.sub(r"(?<=\d)E(?=[-+]?\d)", "e", _POWER_OF_TEN.sub(r"e\1", text))
    text = re.sub(rf"(?<=[\d {_HAN}])千([米克])", lambda match: "公里" if match[1] == "米" else "公斤", text)
    text = _HAN_NUMBER.sub(_han, _WORDED.sub(_worded, _ABBREVIATED.sub(_abbreviated, text)))
    text = re.sub(r"100分之([\d.]+)", r"\1%", text)
    return _BELOW_ZERO.sub(r"-\1", _MINUS.sub("-", text))


def _ascii_digits(text: str) -> str:
    text = re.sub("[\u207b\u2070\u00b9\u00b2\u00b3\u2074-\u2079]+", r"^\g<0>", text)
    text = re.sub("(?<=\\d)(?=[\u00bc-\u00be\u2150-\u215e])", " ", text.replace("\u00ba", "\u00b0"))
    text = " ".join(unicodedata.normalize("NFKC", text).translate(_SIGNS).split())
    return re.sub(r"(?![0-9])\d", lambda match: str(int(match[0])), text)


def _abbreviated(match: re.Match[str]) -> str:
    digits, letter = filter(None, match.groups())
    return f"{digits} " + {"k": "thousand", "m": "million", "b": "billion"}[letter.lower()]


def _worded(match: re.Match[str]) -> str:
    values = _SPELLED | {"a": 1, "half a": "0.5"}
    parts = _WORDED_PART.findall(match[0].lower())
    return _total([_SCALES.get(part) or Decimal(str(values.get(part, part))) for part in parts]) or match[0]


def _han(match: re.Match[str]) -> str:
    digits = "".join(str(_HAN_DIGITS.get(char, char)) for char in match[0])
    parts = [_HAN_SCALES.get(part) or Decimal(part) for part in re.findall(r"[\d.]+|\S", digits)]
    if (
        len(parts) > 2
        and isinstance(scale := parts[-2], int)
        and re.search(r"[百千万萬][一二三四五六七八九]$", match[0])
    ):
        parts.append(scale // 10)  # 三万五 is 35,000
    return _total(parts)


def _total(parts: list[Decimal | int]) -> str:
    """Add up a number's parts. An int is a scale, which multiplies the smaller terms before it."""
    terms: list[tuple[Decimal, int]] = []
    for part in parts:
        if isinstance(part, Decimal):
            terms.append((part, 1))
            continue
        smaller = []
        while terms and terms[-1][1] < part:
            smaller.append(terms.pop()[0])
        terms.append((sum(smaller, Decimal(0 if smaller else 1)) * part, part))
    return f"{sum((value for value, _ in terms), Decimal(0)).normalize():f}" if terms else ""
