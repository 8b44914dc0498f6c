"""Reads prose or JSON as the grounding detectors do: in pieces of bounded length, and as terms of six sorts."""

from __future__ import annotations

import re
from itertools import pairwise
from typing import Literal, NamedTuple

from rfs_guardrail.text import sentences
from rfs_guardrail.text.dates import month_number
from rfs_guardrail.text.numbers import Number, number_at, ordinal
from rfs_guardrail.text.words import FUNCTION_WORDS, WORD, fold, stem

Sort = Literal["word", "name", "number", "negation", "filler", "sign"]
_LONGEST_SENTENCE, _LONGEST_DATA = 1_000, 400  # characters
_LONGEST_NUMBER = 12  # digits; more make an identifier, in which every digit counts
_PAD = "\u034f"  # a mark that shows nothing, and counts as part of a word
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\[nrt]")
_BETWEEN_OBJECTS = re.compile(r"[}\]], ?(?=[\"'{])")
_TERM = re.compile(rf"[a-z]+(?=[A-Z][a-z])|[A-Z][a-z]{{2,}}(?=[A-Z][a-z])|{WORD.pattern}|\S")
"""A part of a key in camel case, a word, or a sign."""
_ISO_MONTH = re.compile(r"(?<=\b\d{4}[-/])(?:0[1-9]|1[0-2])(?=[-/]\d\d)")
_NEGATIONS = frozenset(
    """
    no not never none neither nor cannot without false null non unable unavailable nobody nothing
    nicht kein keine keinen ohne nein pas sans aucun jamais nao sin senza ninguno не нет 不 没 无 未 非
    """.split()  # noqa: SIM905
)
_FILLERS = FUNCTION_WORDS - {"before", "after", "all", "some", "only", "over", "both"}
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905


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
    """Return the sentences, cut further between JSON objects and wherever one is too long to compare quickly."""
    text = text.replace("\\n", " \n")  # a line break inside a JSON string; the offsets stay
    spans = []
    for start, end in sentences.sentence_spans(text):
        cuts = [start, *(match.end() for match in _BETWEEN_OBJECTS.finditer(text, start, end)), end]
        for low, high in pairwise(cuts):
            spans += _bounded(text, low, high)
    return spans


def terms_in(text: str, start: int, end: int, language: str = "english") -> list[Term]:
    """List the terms of one sentence, stemmed in a language. JSON's escapes are read as what they stand for."""
    plain = _ESCAPE.sub(_unescaped, text[start:end])
    terms: list[Term] = []
    opened, position = False, 0
    while match := _TERM.search(plain, position):
        first, position, form, sort, value, _ = _term(match, opened)
        terms.append(Term(start + first, start + position, form, sort, value, stem(form, language)))
        opened = opened or match[0][0].isalpha()
    return terms


def _bounded(text: str, low: int, end: int) -> list[tuple[int, int]]:
    is_data = text.find('":', low, end) >= 0 or text.find("':", low, end) >= 0
    longest = _LONGEST_DATA if is_data else _LONGEST_SENTENCE
    spans = []
    while low < end:
        high = end
        if end - low > longest:
            high = low + min(longest, (end - low) // 2 + 40)
            gaps = (text.rfind(gap, low + 80, high) for gap in (", ", ",", " "))
            high = next((gap + 1 for gap in gaps if gap > 0), high)
        piece = text[low:high]
        if piece.strip():
            spans.append((high - len(piece.lstrip()), low + len(piece.rstrip())))
        low = high
    return spans


def _unescaped(match: re.Match[str]) -> str:
    char = chr(int(match[1], 16)) if match[1] else " "
    return (char + _PAD * 5) if char.isalpha() else " " * len(match[0])


def _term(match: re.Match[str], opened: bool) -> Term:
    """Read the term that starts at a match. `opened` says that it is not the sentence's first word."""
    text, written, (start, end) = match.string, match[0], match.span()
    if not written[0].isalnum():
        return Term(start, end, written, "sign")
    if len(written) > _LONGEST_NUMBER and written.isdecimal():
        return Term(start, end, written, "name")
    number = number_at(text, start)
    if number and abs(number.value) < 10**300:
        return _number_term(text, number, end if written[-1].isalpha() else number.end)
    if written[0].isdecimal():  # a version, or a date with points
        return Term(start, end, written, "name")
    form = fold(written.replace(_PAD, "")) or written
    month = month_number(form)
    if month:
        form = _MONTHS[month - 1]
    rank = ordinal(form) if form.endswith(("st", "rd", "th")) else None  # "second" is more often a unit
    if rank:
        return Term(start, end, str(rank), "number", float(rank))
    if form in _NEGATIONS or (form == "t" and text[start - 2 : start] in ("n'", "n\u2019")):
        return Term(start, end, "not", "negation")
    if form in _FILLERS or text.startswith(("'t", "\u2019t"), end):
        return Term(start, end, form, "filler")
    return Term(start, end, form, "name" if opened and written[0].isupper() else "word")


def _number_term(text: str, number: Number, end: int) -> Term:
    """The month of an ISO date gets its name as its form, so that it meets the month in words."""
    value = float(number.value)
    is_month = _ISO_MONTH.match(text, number.start) and value in range(1, 13)
    form = _MONTHS[int(value) - 1] if is_month else f"{value:.12g}"
    return Term(number.start, max(end, number.end), form, "number", value)
