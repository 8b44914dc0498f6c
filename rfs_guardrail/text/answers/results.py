"""Picks the number that a sentence gives as its answer."""

from __future__ import annotations

import re

from rfs_guardrail.text.answers.quantities import Quantity, quantities, spelled_plainly
from rfs_guardrail.text.answers.words import MONTHS

_MONTH = "|".join(month.title() for month in MONTHS)
_NO_AMOUNT = re.compile(
    rf"\b(?:{_MONTH}) \d\d?\b|\b\d\d?(?:st|nd|rd|th)? (?:of )?(?:{_MONTH})"
    r"|\b(?:[Oo]ne of|(?:[Tt]he|[Nn]o|[Tt]his) one)\b"
)
_DENIED = re.compile(r"(?:\bnot|n't|rather than|instead of|不是) ?(?:be )?$", re.I)
_ALTERNATIVE = re.compile(r"\W*(?:or|或者?) ?(?:maybe |perhaps |possibly )?\W*")
_IRRATIONAL = re.compile(r"\\(?:sqrt|pi)|[\u221a\u03c0]")


def results(sentence: str, question: str = "", *, first: bool, year: bool | None = None) -> list[Quantity]:
    """Return the first or the last quantity, with its restatement in another unit. Nothing if it is one of two guesses.

    Numbers that the question gave count only if there are no others. So do those that are, or are not, a `year`.
    """
    left, _, right = sentence.rpartition("=")
    if left and quantities(right):
        sentence, first, question, year = right, True, "", None
    if _IRRATIONAL.search(sentence.partition("approx")[0]):
        return []
    sentence = _NO_AMOUNT.sub(" ", sentence)
    plain = spelled_plainly(sentence)
    found = [one for one in quantities(sentence) if not _DENIED.search(plain[max(one.start - 16, 0) : one.start])]
    if not found:
        return []
    given = {one.value for one in quantities(question)}
    fitting = [one for one in found if year in (None, one.is_year)] or found
    fitting = [one for one in fitting if one.value not in given or not one.start] or fitting
    return _with_neighbours(found, found.index(fitting[0 if first else -1]), plain)


def _with_neighbours(found: list[Quantity], index: int, plain: str) -> list[Quantity]:
    chosen = found[index]
    same = [chosen]
    for other in found[max(index - 1, 0) : index] + found[index + 1 : index + 2]:
        gap = plain[min(chosen.end, other.end) : max(chosen.start, other.start)]
        if chosen.units and other.units and chosen.units != other.units and gap.strip(" ,") in ("(", "or"):
            same.append(other)
        elif _ALTERNATIVE.fullmatch(re.sub(r"^ (?!or\b)[a-z]+", "", gap)) and other.value != chosen.value:
            return []
    return same
