"""Finds a name, a date or a phrase in an answer."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from rfs_guardrail.text.answers.words import (
    FILLERS,
    FUNCTION_WORDS,
    MONTHS,
    ORDINALS,
    ROMAN,
    alike,
    among,
    folded,
    is_number,
    is_spaceless,
    words,
    written_words,
)

_QUALIFIERS = frozenset({"north", "south", "east", "west", "new"})
_NUMERALS = frozenset(ROMAN) - {"i", "v", "x"}
_LINKS = frozenset({"of", "the", "de", "da", "la", "von", "van"})


class Phrase(NamedTuple):
    """Words that stand together, such as a person's full name."""

    words: tuple[str, ...]
    proper: bool
    """Whether it is capitalised, or in a script that has no capitals."""


@lru_cache(maxsize=256)
def phrases(text: str, question: str = "") -> tuple[Phrase, ...]:
    """Split a text into phrases, and keep those that add something to the question."""
    asked = words(question)
    runs: list[tuple[list[str], bool]] = []
    end = -1
    for match in written_words(text):
        word, proper = folded(match), not match[0][0].islower()
        joins = end >= 0 and match.string[end : match.start()] in ("", " ", "-", "'", "\u2019", ". ", "\u30fb")
        if word in _LINKS and joins and runs[-1][1]:
            end = match.end()
        elif word in FUNCTION_WORDS or (not match[0][0].isupper() and among(word, asked)):
            end = -1
        else:
            if not joins or runs[-1][1] != proper:
                runs.append(([], proper))
            runs[-1][0].append(word)
            end = match.end()
    return tuple(Phrase(tuple(run), proper) for run, proper in runs if not all(among(word, asked) for word in run))


def names(answer: str, gold: str, question: str = "") -> bool:
    """Say whether an answer holds the gold, in full or in a shorter form. Repeating the question is no answer."""
    said, wanted, asked = words(answer), words(gold), words(question)
    if not said or not wanted:
        return False
    if wanted in (("yes",), ("no",)):
        return said[0] == wanted[0]
    if _echoes(wanted, asked) and _count(wanted, said) <= _count(wanted, asked) and phrases(answer, question):
        return False
    if (joined := "".join(wanted)) in FUNCTION_WORDS and joined.isascii():
        return said == wanted or _set_apart(joined, answer)
    if qualified(said, wanted):
        return False
    if any(map(is_spaceless, wanted)):
        return bool(_count(wanted, said)) or _lacks_suffix(said, wanted)
    return _holds(said, wanted, asked) or _shortens(answer, gold, question)


def qualified(said: Sequence[str], wanted: Sequence[str]) -> bool:
    """Say whether each mention of a name makes it another one, as "West Virginia" and "Elizabeth II" do."""
    padded = ["", *said, ""]
    starts = [index for index, word in enumerate(said) if word == wanted[0]]
    ends = [index for index, word in enumerate(said) if word == wanted[-1]]
    before = bool(starts) and all(padded[index] in _QUALIFIERS - {*wanted} for index in starts)
    return before or (bool(ends) and all(padded[index + 2] in _NUMERALS - {*wanted} for index in ends))


def _set_apart(word: str, answer: str) -> bool:
    """Say whether an everyday word is used as a name, as in "The Who": with a capital, or in quotes."""
    return bool(re.search(rf"(?<=.)\b(?:{word.title()}|{word.upper()})\b|[\"\u201c](?i:{word})\W?[\"\u201d]", answer))


def _echoes(wanted: Sequence[str], asked: Sequence[str]) -> bool:
    """Say whether the question holds the gold, other than as one of the options that it offers."""
    offers = {"or", "between", "或", "还"} & {*asked}
    return not offers and (bool(_count(wanted, asked)) or all(word in asked for word in wanted))


def _count(wanted: Sequence[str], said: Sequence[str]) -> int:
    starts = range(len(said) - len(wanted) + 1)
    return sum(all(alike(word, said[start + offset]) for offset, word in enumerate(wanted)) for start in starts)


def _lacks_suffix(said: Sequence[str], wanted: Sequence[str]) -> bool:
    """Say whether the answer is a Chinese or Japanese place without its "city" or "province"."""
    return len(wanted) > 2 and wanted[-1] in "市省県县都" and bool(_count(wanted[:-1], said))


def _holds(said: Sequence[str], wanted: Sequence[str], asked: Sequence[str]) -> bool:
    """Say whether all of the gold's words are there, however they are spaced and ordered."""
    joined = "".join(wanted)
    if not any(map(is_number, wanted)) and joined in ("".join(said), *said, *map("".join, pairwise(said))):
        return True
    if not all(among(word, said) for word in wanted):
        return False
    if len(wanted) != 2 or any(among(word, asked) for word in wanted):
        return True
    first, second = ([index for index, other in enumerate(said) if alike(word, other)] for word in wanted)
    return any(abs(a - b) <= 2 for a in first for b in second)


def _shortens(answer: str, gold: str, question: str) -> bool:
    """Say whether the answer has a shorter form: no middle names, only the surname, or a place without its region."""
    said, wanted, asked = words(answer), words(gold), words(question)
    missing = [word for word in wanted if not among(word, said)]
    if any(word in _QUALIFIERS | _NUMERALS | {"A", *ORDINALS} or is_number(word) for word in missing):
        return False
    if wanted[-1] in ROMAN and wanted[-1] in missing:
        return False
    if {*MONTHS} & {*missing} and any(map(is_number, wanted)):
        return False
    if len(wanted) > 2 and (wanted[0], wanted[-1]) in pairwise(said) and "," not in gold:
        return not all(among(word, asked) for word in (wanted[0], wanted[-1]))
    if "," in gold and not any(among(word, said) for word in words(gold.partition(",")[0])):
        return False  # the region without the place
    needed = [word for word in wanted if not among(word, asked) and word not in FUNCTION_WORDS - FILLERS]
    if re.search(r" and | & |,.*,.*,", gold, re.I) and any(word in needed for word in missing):
        return False  # part of a list
    found = phrases(answer, question)
    parts = [phrase.words for phrase in found if all(among(word, wanted) for word in phrase.words)]
    if any(phrase.proper and phrase.words not in parts and phrase.words[-1] in wanted for phrase in found):
        return False  # a namesake
    return any(2 * sum(among(word, part) for word in needed) >= len(needed) > 0 for part in parts)
