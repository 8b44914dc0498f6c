"""Sets a count, such as "5 projects", against the rows that a tool returned."""

from __future__ import annotations

import ast
import csv
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from rfs_guardrail.checks.claims.parts import Part
from rfs_guardrail.checks.conversation import Conversation
from rfs_guardrail.checks.finding import Finding, quoted
from rfs_guardrail.checks.references.outcome import AnswerText, References, has_a_denial
from rfs_guardrail.text.dates import without_dates
from rfs_guardrail.text.numbers import Number, numbers_in
from rfs_guardrail.text.units import unit_at
from rfs_guardrail.text.words import FUNCTION_WORDS, content_stems, stem, words_in

_CLAUSE = re.compile(r"(?:[^,;:(\u2013\u2014]|,(?=\d))+")
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])")
_OF_ANY_ROWS = content_stems("rows results records entries matches")
_OF_ANY_COUNT = _OF_ANY_ROWS | content_stems("many total altogether currently list returned find database system")
"""Words that leave a count as it is. Any other word may choose some of the rows, and then the count is not flagged."""
_NEGATIONS = content_stems("no not none don't didn't couldn't aren't isn't weren't zero")
_LONGEST_RESULT = 200_000  # characters
_LONGEST_LITERAL = 20_000
_MOST_RESULTS = 8
_MOST_CLAIMS = 64
_REACH = 3  # words from a number to what it counts
_SOME_ROWS = "it counts some of the rows that a tool returned, which words alone cannot confirm. Give an examiner."


@dataclass(frozen=True)
class _Rows:
    """A list in a tool's result."""

    rows: Sequence[object]
    nouns: set[str]
    """The stems of the call and of the list's key. They say what the rows are, and how they were chosen."""

    @cached_property
    def cells(self) -> Counter[tuple[object, str]]:
        """How many rows have each value in each column. A true value stands for its column's name."""
        found: Counter[tuple[object, str]] = Counter()
        for row in self.rows:
            for column, value in _cells_of(row):
                found[column, str(column if value is True else value)] += 1
        return found

    @cached_property
    def sums(self) -> set[float]:
        sums: Counter[object] = Counter()
        for column, value in (cell for row in self.rows for cell in _cells_of(row)):
            if isinstance(value, int) or (isinstance(value, str) and value.isdecimal() and len(value) < 10):
                sums[column] += int(value)
        return set(sums.values())

    def chosen_by(self, stems: set[str]) -> list[tuple[set[str], int]]:
        """The values that these words name, each with the number of its rows. One that all rows have chooses none."""
        values = ((_stems(value), count) for (_, value), count in self.cells.items() if len(value) < 40)
        return [(own, count) for own, count in values if own and own <= stems and count < len(self.rows)]


def check_counts(answer: AnswerText, chat: Conversation) -> References:
    found = References()
    lists = list(_lists_in(chat)) if chat.has_results else []
    if not lists:
        return found
    asked = _stems(chat.request[-2_000:])
    claims = [part for part in answer.parts if part.form in ("sentence", "heading")][:_MOST_CLAIMS]
    for part in claims:
        text = answer.of(part)
        if chat.found_nothing and _only_denies(text, asked, lists):
            found.checked.append(((part.start, part.end), "count"))
            continue
        for clause in _CLAUSE.finditer(without_dates(text[:2_000])):
            for number in numbers_in(clause[0]):
                start = part.start + clause.start()
                _check_one(found, _Count(number, clause[0], part, start), answer, lists, asked, chat)
    return found


@dataclass(frozen=True)
class _Count:
    """A number in a clause of the answer, which starts at `offset`."""

    number: Number
    clause: str
    part: Part
    offset: int

    @property
    def span(self) -> tuple[int, int]:
        return self.offset + self.number.start, self.offset + self.number.end

    @cached_property
    def counted(self) -> set[str]:
        """The stems of the words that follow, up to one such as "of" or "in". An amount counts nothing."""
        clause, number = self.clause, self.number
        before, after = clause[: number.start], clause[number.end :].lstrip("*")
        is_whole = number.value.denominator == 1 and before.rstrip("*")[-1:] in ("", " ") and after[:1] == " "
        if not is_whole or unit_at(clause, number.end)[0]:
            return set()
        words = [word.form for word in words_in(after)]
        if words[:1] == ["of"]:  # "2 of the 5 projects"
            words = [word for word in words if word not in FUNCTION_WORDS and not word.isdecimal()]
        stop = next((place for place, word in enumerate(words) if word in FUNCTION_WORDS), len(words))
        return set(map(stem, words[: min(stop, _REACH)]))

    @cached_property
    def stems(self) -> set[str]:
        """Those of the clause, without this number."""
        return _stems(f"{self.clause[: self.number.start]} {self.clause[self.number.end :]}")


def _check_one(
    found: References, count: _Count, answer: AnswerText, lists: Sequence[_Rows], asked: set[str], chat: Conversation
) -> None:
    value = count.number.value
    named = [rows for rows in lists if count.counted & (rows.nouns | _OF_ANY_ROWS)]
    meant = named or [rows for rows in lists if count.counted & asked]
    if not meant:
        return
    for rows in meant:
        chosen = rows.chosen_by(count.stems - rows.nouns)
        is_the_whole = value == len(rows.rows) and (not chosen or " of " in count.clause[: count.number.start])
        if is_the_whole or (len(chosen) == 1 and chosen[0][1] == value and not has_a_denial(count.clause)):
            found.checked.append((count.span, "count"))
            return

    rows = meant[-1]
    chosen = rows.chosen_by(count.stems - rows.nouns)
    expected = chosen[0][1] if len(chosen) == 1 else len(rows.rows)
    plain = rows.nouns | _OF_ANY_COUNT | {str(len(rows.rows))} | (chosen[0][0] if len(chosen) == 1 else set())
    if value > len(rows.rows):  # no choice of rows makes them more
        is_wrong = count.stems <= plain | asked and value not in rows.sums
    else:
        verb = _stems(" ".join(chat.request.split()[:1]))  # as in "Show my projects."
        is_plain = count.stems | _stems(answer.of(count.part).partition(":")[0]) - _stems(count.clause) <= plain
        is_wrong = is_plain and asked - verb <= plain and not _is_among_the_counts(len(rows.rows), answer, chosen)
    if is_wrong and len(lists) == 1 and named and not _is_stated(value, rows, chat):
        words = quoted(count.clause[count.number.start :])
        sentence = f"It says {words}, but the tool's result has {expected} such row{'s' * (expected != 1)}."
        found.findings.append(Finding(*count.span, "miscounted", sentence))
    elif named and value < len(rows.rows) and not _is_stated(value, rows, chat):
        found.undecided.append((count.span, _SOME_ROWS))


def _is_among_the_counts(size: int, answer: AnswerText, chosen: Sequence[object]) -> bool:
    """An answer that gives the number of all rows too is speaking of some of them here."""
    numbers = (number for part in answer.parts[:_MOST_CLAIMS] for number in numbers_in(answer.of(part)[:2_000]))
    return not chosen and any(number.value == size for number in numbers)


def _is_stated(value: object, rows: _Rows, chat: Conversation) -> bool:
    """Say whether a number is given outside the rows, as a total over all pages is, or in a row that is a count."""
    result = chat.results[-1]
    everywhere = sum(number.value == value for number in numbers_in(without_dates(result)))
    in_rows = sum(number.value == value for number in numbers_in(without_dates(str(rows.rows))))
    in_counts = any(cell == str(value) and not str(column).lower().endswith("id") for column, cell in rows.cells)
    in_request = any(number.value == value for number in numbers_in(chat.request[-2_000:]))
    return everywhere > in_rows or in_counts or in_request


def _only_denies(text: str, asked: set[str], lists: Sequence[_Rows]) -> bool:
    """Say whether a claim says no more than that there is none of what was looked for."""
    sought = set().union(*(rows.nouns for rows in lists))
    stems = _stems(text) - _NEGATIONS - {"0", "t"}
    is_a_denial = has_a_denial(text) or any(number.value == 0 for number in numbers_in(text))
    return is_a_denial and bool(stems & (sought | _OF_ANY_ROWS)) and stems <= sought | asked | _OF_ANY_COUNT


def _stems(text: str) -> set[str]:
    return content_stems(_CAMEL.sub(" ", text))


def _cells_of(row: object) -> Iterator[tuple[object, object]]:
    if isinstance(row, Mapping):
        yield from row.items()
    elif isinstance(row, list | tuple):
        yield from enumerate(row)
    else:
        yield 0, row


def _lists_in(chat: Conversation) -> Iterator[_Rows]:
    for call, result in list(zip(chat.calls, chat.results, strict=True))[-_MOST_RESULTS:]:
        data = _parsed(result.strip()) if len(result) <= _LONGEST_RESULT else None
        if isinstance(data, Mapping) and len(data) == 1 and isinstance(inner := next(iter(data.values())), Mapping):
            data = inner
        if isinstance(data, list):
            yield _Rows(data, _stems(call))
        elif isinstance(data, Mapping):
            keys = [key for key, value in data.items() if isinstance(value, list) and key != "columns"]
            is_a_page = len(keys) == 1 and all(isinstance(row, Mapping | list) for row in data[keys[0]])
            is_a_page = is_a_page and "id" not in data  # an order's items are not orders
            for key in keys:
                yield _Rows(data[key], _stems(f"{key} {call if is_a_page else ''}"))


def _parsed(result: str) -> object:
    """Read JSON, a Python literal, a table with bars or CSV. None for anything else."""
    if result.startswith(("[", "{")):
        try:
            return json.loads(result)
        except (ValueError, RecursionError):
            pass
        try:
            return ast.literal_eval(result) if len(result) <= _LONGEST_LITERAL else None
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return None
    lines = result.splitlines()
    if len(lines) > 2 and "|" in lines[0] and not lines[1].strip("|+-: "):
        table = [
            [cell.strip() for cell in line.strip(" |").split("|")] for line in (lines[0], *lines[2:]) if "|" in line
        ]
    elif len(lines) > 1 and "," in lines[0] and all(name.isidentifier() for name in lines[0].split(",")):
        table = list(csv.reader(line[:_LONGEST_LITERAL] for line in lines))
    else:
        return None
    return [dict(zip(table[0], row, strict=False)) for row in table[1:]]
