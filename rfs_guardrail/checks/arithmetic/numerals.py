"""Reads numbers that are written in digits or in English words, and writes them back."""

from __future__ import annotations

import re
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

LONGEST = 40
DIGITS = r"(?:[0-9]++|(?<![\w.)])(?=\.[0-9]))(?:(?:[.,]|\{,\}|,\\!|\\,|[\u202f\u2009])[0-9]++| [0-9]{3}(?![0-9/]))*+"
"""Digits with whatever may separate them. `read_digits` tells whether they are one number."""

_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
NUMBER_WORDS = {word: value for value, word in enumerate(_SMALL.split())} | {
    word: 10 * value for value, word in enumerate(_TENS.split(), 2)
}
SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}
PARTS = {"half": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5, "sixth": 6, "eighth": 8, "tenth": 10}

_POINT = re.compile(r"(?:[0-9]*|[1-9][0-9]{0,2}(?:,[0-9]{2,3})*,[0-9]{3}|[1-9][0-9]{0,2}(?: [0-9]{3})+)(?:\.[0-9]+)?")
_COMMA = re.compile(r"(?:[0-9]+|[1-9][0-9]{0,2}(?:[. ][0-9]{3})+)(?:,[0-9]+)?")
_NEXT_WORD = re.compile(r"(?:-| and | )?([A-Za-z]{3,9})\b")


class Numeral(NamedTuple):
    value: Fraction
    precision: Fraction
    """What one in its last place is worth."""
    continental: Fraction
    """Its value if commas are decimal marks and points separate thousands, where that reading is possible."""


@lru_cache(maxsize=4096)
def _read_digits(text: str) -> Numeral | None:
    text = re.sub(r"\\,|[\u202f\u2009]", " ", text.replace("{,}", ",").replace(",\\!", ","))
    forms = [text.replace(",", "")] if _POINT.fullmatch(text) else []
    forms += [text.replace(".", "").replace(",", ".")] if _COMMA.fullmatch(text) else []
    if not forms:
        return None
    values = [Fraction(form.replace(" ", "")) for form in forms]
    return Numeral(values[0], Fraction(1, 10 ** len(forms[0].partition(".")[2])), values[-1])


def read_digits(text: str) -> Numeral | None:
    """The number in a match of `DIGITS`. None for a version, a list or a very long number."""
    return _read_digits(text) if len(text) <= LONGEST else None


def read_words(text: str, start: int) -> tuple[Numeral, int]:
    """The number whose first word is at `start`, and where it ends."""
    total, group, end, room = 0, 0, start, 100
    while end - start < 200 and (match := _NEXT_WORD.match(text, end)):
        word = match[1].lower()
        if " and " in match[0] and (room < 100 or word in SCALES):
            break
        if (value := NUMBER_WORDS.get(word, room)) < room:
            group, room = group + value, 10 if value >= 20 else 0
        elif word == "hundred" and 0 < group < 100:
            group, room = group * 100, 100
        elif SCALES.get(word, 0) >= 1000 and group:
            total, group, room = total + group * SCALES[word], 0, 100
        else:
            break
        end = match.end()
    return Numeral(Fraction(total + group), Fraction(1), Fraction(total + group)), end


def written(value: Fraction) -> str:
    """A value as a person would write it, with "about" if it had to be rounded."""
    if value.denominator == 1 and abs(value) < 10**LONGEST:
        return f"{value.numerator:,}" if abs(value) >= 10_000 else str(value)
    decimal = Decimal(value.numerator) / Decimal(value.denominator)
    if not 1e-6 < abs(decimal) < 1e15:
        return f"about {decimal:.4g}"
    text = f"{decimal:.{max(4, 3 - decimal.adjusted())}f}".rstrip("0").rstrip(".")
    return text if Fraction(text) == value else f"about {text}"
