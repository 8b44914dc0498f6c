"""Splits prose or JSON into sentences and terms, in forms that survive a change of case, ending or number format."""

from __future__ import annotations

import re
from functools import lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple

from rfs_guardrail.chat.segmenter import STOPS
from rfs_guardrail.checks.arithmetic.numerals import NUMBER_WORDS, read_digits, read_words
from rfs_guardrail.settings import STOP_WORDS
from rfs_guardrail.text.answers.words import FUNCTION_WORDS, MONTHS, ORDINALS, WORD, folded, listed

Sort = Literal["word", "name", "number", "negation", "filler", "sign"]
_LONGEST_SENTENCE = 400
_STEM = 5
_PAD = "\u034f"  # a mark that shows nothing, and counts as part of a word
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\[nrt]")
_TERM = re.compile(
    r"(?P<digits>\d{1,3}(?:[,.\u202f\u00a0]\d{3})+(?:[.,]\d+)?(?!\d)|\d+(?:[.,]\d+)?)(?:(?:st|nd|rd|th)\b)?"
    rf"|[a-z]+(?=[A-Z][a-z])|[A-Z][a-z]{{2,}}(?=[A-Z][a-z])|(?!-)(?:{WORD.pattern})|\S"
)
_SHORT = "".join(rf"(?<!\b{short}\.)" for short in ("[A-Za-z]", "[MDJS]r", "Mrs", "[SM]t", "No", "vs", r"\d"))
_BREAK = re.compile(
    rf"(?<=[.!?]){_SHORT}[\"'\u201d)*]{{0,2}} +(?![a-z\s])|(?<=[ :]\d\.) (?=[A-Z])|[{STOPS}]|\n|\\n"
    r"|[}\]], ?(?=[\"'{])"
)
_ISO_MONTH = re.compile(r"(?<=\b\d{4}[-/])(?:0[1-9]|1[0-2])(?=[-/]\d\d)")
_NEGATIONS = frozenset(
    listed(
        "no not never none neither nor cannot without false null non unable unavailable nobody nothing "
        "nicht kein keine keinen ohne nein pas sans aucun jamais nao sin senza ninguno не нет 不 没 无 未 非"
    )
)
_FILLERS = (STOP_WORDS | FUNCTION_WORDS) - {"before", "after", "all", "some", "only", "over", "both"}
_SPELLED = NUMBER_WORDS | {word: value for value, word in enumerate(ORDINALS, 1) if word != "second"}


class Term(NamedTuple):
    """A word, a number or a sign, at `text[start:end]`."""

    start: int
    end: int
    form: str
    sort: Sort
    value: float | None = None
    stem: str = ""
    """The form without its ending."""

    @property
    def has_content(self) -> bool:
        return self.sort in ("word", "name", "number")


def sentence_spans(text: str) -> list[tuple[int, int]]:
    """Split text at the ends of sentences, lines and JSON objects, and wherever a piece would get too long."""
    cuts, spans = [0, *(match.end() for match in _BREAK.finditer(text)), len(text)], []
    for low, end in pairwise(cuts):
        while low < end:
            high = end if end - low <= _LONGEST_SENTENCE else _cut(text, low, end)
            piece = text[low:high]
            if piece.strip():
                spans.append((high - len(piece.lstrip()), low + len(piece.rstrip())))
            low = high
    return spans


def terms_in(text: str, start: int, end: int) -> list[Term]:
    """List the terms of one sentence. JSON's escapes are read as what they stand for."""
    plain = _ESCAPE.sub(_unescaped, text[start:end])
    terms: list[Term] = []
    opened, position = False, 0
    while match := _TERM.search(plain, position):
        first, position, form, sort, value, _ = _term(match, opened)
        whole = value is not None or len(form) < 4 or form[0].isdigit()
        stem = form if whole else form.removesuffix("s")[:_STEM].removesuffix("e")
        terms.append(Term(start + first, start + position, form, sort, value, stem))
        opened = opened or match[0][0].isalpha()
    return terms


def number_form(value: float) -> str:
    return f"{value:.12g}"


def _cut(text: str, low: int, end: int) -> int:
    high = low + min(_LONGEST_SENTENCE, (end - low) // 2 + 40)
    return next((at + len(gap) for gap in (", ", ",", " ") if (at := text.rfind(gap, low + 80, high)) > 0), high)


def _unescaped(match: re.Match[str]) -> str:
    char = chr(int(match[1], 16)) if match[1] else " "
    return (char + _PAD * 5) if char.isalpha() else " " * len(match[0])


def _term(match: re.Match[str], opened: bool) -> Term:
    start, end, text = *match.span(), match.string
    if digits := match["digits"]:
        numeral = read_digits(digits.replace("\u00a0", " ")) if digits.isascii() or not digits.isdecimal() else None
        value = float(numeral.value) if numeral else float(digits) if digits.isdecimal() and len(digits) < 16 else None
        if value is None or (len(digits) > 12 and digits.isdecimal()):  # an identifier, in which every digit counts
            return Term(start, end, digits, "name")
        month = _ISO_MONTH.match(text, start)
        return Term(start, end, MONTHS[int(value) - 1] if month else number_form(value), "number", value)
    if not match[0][0].isalpha():
        return Term(start, end, match[0], "sign")
    form = _folded(match[0])
    if form in NUMBER_WORDS:
        numeral, last = read_words(text, start)
        return Term(start, max(last, end), number_form(float(numeral.value)), "number", float(numeral.value))
    if form in _SPELLED:
        return Term(start, end, str(_SPELLED[form]), "number", float(_SPELLED[form]))
    if form in _NEGATIONS or (form == "t" and text[start - 2 : start] in ("n'", "n\u2019")):
        return Term(start, end, "not", "negation")
    if form in _FILLERS or text.startswith(("'t", "\u2019t"), end):
        return Term(start, end, form, "filler")
    return Term(start, end, form, "name" if opened and match[0][0].isupper() else "word")


@lru_cache(maxsize=2**14)
def _folded(word: str) -> str:
    match = WORD.match(word.replace(_PAD, ""))
    return (folded(match) if match else "") or word
