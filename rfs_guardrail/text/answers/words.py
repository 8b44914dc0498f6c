"""Splits a text into words that can be compared, in any script."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import lru_cache

from rfs_guardrail.text.numbers import plain_digits


def listed(text: str) -> list[str]:
    """Split a table that is written as one string."""
    return text.split()


MONTHS = listed("january february march april may june july august september october november december")
ROMAN = listed("i ii iii iv v vi vii viii ix x xi xii xiii xiv xv xvi xvii xviii xix xx xxi xxii xxiii")
ISO_DATE = re.compile(r"\b(\d{4})-(0[1-9]|1[0-2])-(\d\d)\b")
FILLERS = frozenset(listed("a an the of and in s sir dr mr mrs inc ltd"))
FUNCTION_WORDS = FILLERS | frozenset(
    listed(
        "i it its he she his her him they their them we you your this that these those there here is are was were be "
        "been being am has have had do does did will would can could should to for from by with on at as into about "
        "who whom whose which what when where why how so also very just well sure course certainly actually indeed "
        "answer question correct right called named known name located situated found considered think believe say d m "
        "ll re ve said probably likely definitely generally typically usually commonly currently officially simply "
        "approximately around therefore thus hence however according great good ok okay my me knowledge type kind "
        "der die das den dem ist sind war es ein eine von le la les l est c ce de du un une el los en il e o это "
        "是 的 了 在 为 它 他 她 这 答 案 は が の で す だ ま し た に を と あ り る そ れ है हैं की का के"
    )
)
ORDINALS = listed("first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth")
_NUMBERED = {word: str(value) for words in (ROMAN, ORDINALS) for value, word in enumerate(words, 1)}
_SHORTENED = {month[:3]: month for month in MONTHS} | {"sept": "september", "st": "saint", "mt": "mount"}

_MARKS = "".join(chr(code) for code in range(0x300, 0x3100) if unicodedata.category(chr(code))[0] == "M")
_KATAKANA = "\u30a1-\u30fa\u30fc"
_SPACELESS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005\u3041-\u3096\u3400-\u9fff\U00020000-\U0003ffff"
WORD = re.compile(
    rf"(?:(?<![0-9A-Za-z])-)?\d+(?:\.\d+)?(?:(?:st|nd|rd|th)\b)?|[{_KATAKANA}]+|[{_SPACELESS}][{_MARKS}]*"
    rf"|(?:[^\W\d_{_KATAKANA}{_SPACELESS}][{_MARKS}]*)+(?:\+\+|#)?"
)
_ACCENTS = re.compile(
    "(?<=[a-z\u0370-\u03ff])[\u0300-\u036f]+|(?<=[\u0430\u0435\u0438\u043e\u0443\u044b\u044d-\u044f])\u0301"
    "|(?<=\u0435)\u0308|[\u05b0-\u05bc\u064b-\u0655]"
)
"""Those of Latin and Greek, Russian's optional marks, and Hebrew's and Arabic's vowel points. Other marks spell."""
_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe", "\u0131": "i"})
_KOREAN_PARTICLE = re.compile("(?<=..)(?:입니다|이에요|예요|이다|에서|으로|[은는이가을를에의])$")


def prepared(text: str) -> str:
    """Rewrite a text's numbers, dates and initials in one way."""
    text = plain_digits(re.sub(r"\\text\w*", "", text))
    text = ISO_DATE.sub(lambda match: f"{match[3]} {MONTHS[int(match[2]) - 1].title()} {match[1]}", text)
    return re.sub(r"\b(?:[A-Z]\.){2,5}", lambda match: match[0].replace(".", "") + " ", text)


def written_words(text: str) -> list[re.Match[str]]:
    """Find the words as they are written. In a script without spaces, each letter is one."""
    return list(WORD.finditer(prepared(text)))


def folded(match: re.Match[str]) -> str:
    """Return a word without its case, accents and ordinal ending."""
    word = match[0]
    if word == "A" and match.start() and not re.match(r" [A-Z]", match.string[match.end() : match.end() + 2]):
        return "A"  # a letter, as in "vitamin A", and no article
    if word[0] in "-0123456789":
        return re.sub(r"^0(?=\d)|[a-z]+$", "", word)
    word = _ACCENTS.sub("", unicodedata.normalize("NFD", word.casefold())).translate(_LETTERS)
    word = _KOREAN_PARTICLE.sub("", unicodedata.normalize("NFC", word))
    return _SHORTENED.get(word, word)


@lru_cache(maxsize=4096)
def words(text: str) -> tuple[str, ...]:
    """Return a text's folded words, without articles and titles unless it has nothing else."""
    found = tuple(map(folded, written_words(text)))
    return tuple(word for word in found if word not in FILLERS) or found


def is_spaceless(word: str) -> bool:
    """Say whether a word is a letter of a script that is written without spaces."""
    return bool(re.match(f"[{_SPACELESS}]", word))


def is_number(word: str) -> bool:
    """Say whether a folded word is a number."""
    return word[-1].isdecimal()


def among(word: str, others: Sequence[str]) -> bool:
    """Say whether a word is like one of the others."""
    return word in others or any(alike(word, other) for other in others)


def alike(first: str, second: str) -> bool:
    """Say whether two words are the same, but for a plural, a spelling variant or the way a number is written."""
    if first == second or _NUMBERED.get(first, first) == _NUMBERED.get(second, second):
        return True
    if first[0] != second[0] or not (first + second).isascii() or not (first + second).isalpha():
        return False
    short, long = sorted((first, second), key=len)
    if len(short) > 2 and long in (f"{short}s", f"{short}es", f"{short.removesuffix('y')}ies"):
        return True
    close = len(long) - len(short) <= 1 and len(short) >= 5 and long not in _NUMBERED
    return close and SequenceMatcher(None, first, second).ratio() >= 0.86
