"""Reads a record's gold answer, as data sets and spreadsheets write it."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from string import ascii_uppercase

from rfs_guardrail.errors import InputError
from rfs_guardrail.records.record import Record
from rfs_guardrail.text.answers.matching import is_date, is_formula
from rfs_guardrail.text.answers.quantities import sole_quantity

_TWO_WAYS = re.compile(r"(?<![\d.,])(?<!\d[ '\u00a0\u202f])([1-9]\d{0,2})([.,])(\d{3})(?![.,]?\d|[eE][-+]?\d)")
"""A number whose one separator marks either thousands or three decimals."""
_ONE_NUMBER = re.compile(r"[^\d(\[{]{0,4}(\d[\d.,' \u00a0\u202f]*\d)(?:[eE][-+]?\d+)?\D*")
_REMARK = re.compile(r"(?<!\S)\([^()]*\)(?!\S)|, (?:who|which|when|where|in \d{4})\b.*")
_LONGEST_FORM = 40


def golds_of(record: Record) -> list[str]:
    """List the acceptable answers. `gold` is one or a list of them, SQuAD's object, or GSM8K's worked solution."""
    given = record.gold
    if isinstance(given, Mapping):
        if "text" not in given:
            raise InputError(f"The gold answer of {name_of(record)} is an object. Give text, or a list of texts.")
        given = given["text"]
    golds = given if isinstance(given, list) else [given]
    texts = (("yes" if gold else "no") if isinstance(gold, bool) else str(gold) for gold in golds if gold is not None)
    return [result for text in texts if (result := text.rpartition("\n#### ")[2].strip())]


def readings(gold: str) -> list[str]:
    """List what a gold answer may mean. Any of them is right."""
    found = [gold]
    if gold.lower() in ("true", "false"):
        found.append("yes" if gold.lower() == "true" else "no")
    if "\\" not in gold and (not is_formula(gold) or sole_quantity(_REMARK.sub("", gold))):
        found += _without_remarks(gold)
    with suppress(ValueError):  # Excel's short form, whose century is untold
        day = datetime.strptime(gold, "%d-%b-%y")
        found += [f"{century}{day:%y-%m-%d}" for century in (19, 20)]
    return found


def _without_remarks(gold: str) -> list[str]:
    """Shorten a key such as "(John) Adams, who was a lawyer" to the answer in it."""
    bare = _REMARK.sub("", gold).strip()
    return [bare] if bare != gold and re.search(r"[^\W\d_]{2}|\d [^\W\d]", bare) else []


def decimal_mark_in(gold: str) -> str | None:
    """Return the decimal mark that a gold number shows its file to use, if it does."""
    number = _ONE_NUMBER.fullmatch(gold) if len(gold) <= _LONGEST_FORM else None
    if not number or _TWO_WAYS.search(gold) or is_date(gold) or ", " in number[1]:
        return None
    marks = [char for char in number[1] if char in ".,"]
    if len(marks) > 1 and len({*marks}) == 1:  # only a thousands separator is repeated
        return {".": ",", ",": "."}[marks[0]] if number[1][-4:-3] == marks[0] else None
    return marks[-1] if marks else None


def read_with(mark: str, text: str) -> str:
    """Rewrite each number such as 2.968 or 2,968 as it reads with this decimal mark."""
    return _TWO_WAYS.sub(lambda match: match.expand(r"\1.\3" if match[2] == mark else r"\1\3"), text)


def choice_readings(golds: Sequence[str], choices: Sequence[str]) -> list[set[str]]:
    """List the right letters for each way to read gold: as a letter, a choice's text, or (a number) as an index."""
    letters = ascii_uppercase[: len(choices)]
    by_text = {letter for letter, choice in zip(letters, choices, strict=False) if choice.strip() in golds}
    by_letter = {*letters} & {gold if by_text else gold.upper() for gold in golds}
    by_index = {letter for index, letter in enumerate(letters) if by_text and str(index) in golds}
    if len(golds) > 1:
        return [by_text | by_letter] if by_text or by_letter else []
    return [found for found in (by_letter, by_text, by_index) if found]


def name_of(record: Record) -> str:
    """Name a record in a message."""
    return ascii(record.question_text[:60] if record.id is None else record.id)
