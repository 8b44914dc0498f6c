"""Sets a count, such as "5 projects", against the rows that a tool returned."""

from __future__ import annotations

import ast
import csv
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import takewhile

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
_LONGEST_CLAIM = 2_000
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
    beside: str = ""
    """What else the result holds."""

    def states(self, value: Fraction) -> bool:
        """Say whether the result gives a number itself: as the total of all pages, or in a row that is a count."""
        in_rows = any(cell == str(value) and not str(column).lower().endswith("id") for column, cell in self.cells)
        return in_rows or value in _values_in(self.beside[:_LONGEST_CLAIM])

    @cached_property
    def cells(self) -> Counter[tuple[object, str]]:
        """How many rows have each value in each column. A true value stands for its column's name."""
        found: Counter[tuple[object, str]] = Counter()
        for row in self.rows:
            for column, value in _cells_of(row):
                found[column, str(column if value is True else value)] += 1
        return found

    @cached_property
    def sums(self) -> set[int]:
        sums: Counter[object] = Counter()
        for column, value in (cell for row in self.rows for cell in _cells_of(row)):
            if isinstance(value, int) or (isinstance(value, str) and value.isdecimal() and len(value) < 10):
                sums[column] += int(value)
        return set(sums.values())

    def chosen_by(self, stems: set[str]) -> list[tuple[set[str], int]]:
        """The values that these words name, each with the number of its rows. One that all rows have chooses none."""
        return [(own, size) for own, size in self._values if own and own <= stems and size < len(self.rows)]

    @cached_property
    def _values(self) -> list[tuple[set[str], int]]:
        worded = ((value, size) for (_, value), size in self.cells.items() if len(value) < 40 and value[:1].isalpha())
        return [(_stems(value), size) for value, size in worded]


@dataclass(frozen=True)
class _Count:
    """A number in a clause, which starts at `offset` in the response."""

    number: Number
    clause: str
    offset: int
    statement: str
    """Its sentence, up to a colon that opens the list of the rows."""

    @property
    def span(self) -> tuple[int, int]:
        return self.offset + self.number.start, self.offset + self.number.end

    @cached_property
    def counted(self) -> set[str]:
        """The stems of the words that follow, up to one such as "with" or "in". An amount counts nothing."""
        clause, number = self.clause, self.number
        before, after = clause[: number.start].rstrip("*"), clause[number.end :].lstrip("*")
        stands_alone = before[-1:] in ("", " ") and after[:1] == " "
        if number.value.denominator != 1 or not stands_alone or unit_at(clause, number.end)[0]:
            return set()
        words = [word.form for word in words_in(after)]
        if words[:1] == ["of"]:  # "2 of the 5 projects"
            words = [word for word in words if word not in FUNCTION_WORDS and not word.isdecimal()]
        return set(map(stem, takewhile(lambda word: word not in FUNCTION_WORDS, words[:_REACH])))

    def beyond(self, rows: _Rows, text: str) -> set[str]:
        """The stems in a text that may choose some of the rows."""
        own = _stems(self.clause[self.number.start : self.number.end])
        return _stems(text) - own - rows.nouns - _OF_ANY_COUNT - {str(len(rows.rows))}


def check_counts(answer: AnswerText, chat: Conversation) -> References:
    found = References()
    lists = list(_lists_in(chat)) if chat.has_results else []
    if not lists:
        return found
    request, counts = chat.request[-_LONGEST_CLAIM:], []
    for part in [part for part in answer.parts if part.form in ("sentence", "heading")][:_MOST_CLAIMS]:
        text = answer.of(part)[:_LONGEST_CLAIM]
        if chat.found_nothing and _only_denies(text, _stems(request), lists):
            found.checked.append(((part.start, part.end), "count"))
            continue
        for clause in _CLAUSE.finditer(without_dates(text)):
            statement = text.partition(":")[0] + f" {clause[0]}"
            counts += [_Count(one, clause[0], part.start + clause.start(), statement) for one in numbers_in(clause[0])]

    for count in counts[:_MOST_CLAIMS]:
        named = [rows for rows in lists if count.counted & (rows.nouns | _OF_ANY_ROWS)]
        meant = named or [rows for rows in lists if count.counted & _stems(request)]
        if fitting := [rows for rows in meant if _fits(count, rows)]:
            says_more = count.beyond(fitting[0], count.clause) or has_a_denial(count.clause)
            whole_clause = (count.offset, count.offset + len(count.clause))
            found.checked.append((count.span if says_more else whole_clause, "count"))
        elif named and not named[-1].states(count.number.value) and count.number.value not in _values_in(request):
            size = _contrary_size(count, named[-1], request, counts) if len(lists) == 1 else None
            if size is not None:
                words = quoted(count.clause[count.number.start :])
                sentence = f"It says {words}, but the tool's result has {size} such row{'s' * (size != 1)}."
                found.findings.append(Finding(*count.span, "miscounted", sentence))
            elif count.number.value < len(named[-1].rows):
                found.undecided.append((count.span, _SOME_ROWS))
    return found


def _fits(count: _Count, rows: _Rows) -> bool:
    """Say whether a count is that of all the rows, or of those that have the one value that it names."""
    chosen = rows.chosen_by(count.beyond(rows, count.clause))
    is_the_whole = not chosen or "of" in count.clause[: count.number.start].split()[-2:]
    if is_the_whole and count.number.value == len(rows.rows):
        return True
    return [size for _, size in chosen] == [int(count.number.value)] and not has_a_denial(count.clause)


def _contrary_size(count: _Count, rows: _Rows, request: str, counts: Sequence[_Count]) -> int | None:
    """Return what a count that does not fit should have been. None if it may count rows that were chosen otherwise."""
    chosen = rows.chosen_by(count.beyond(rows, count.clause))
    words, size = chosen[0] if len(chosen) == 1 else (set(), len(rows.rows))
    if count.number.value > len(rows.rows):  # no choice of rows makes them more
        is_about_them = count.beyond(rows, count.clause) <= words | _stems(request)
        return size if is_about_them and int(count.number.value) not in rows.sums else None
    if has_a_denial(count.statement) or has_a_denial(request):
        return None
    if not chosen and any(other.number.value == size for other in counts):  # it has counted them all elsewhere
        return None
    asked = request.strip().partition(" ")[2]  # without the verb of "Show my projects."
    return size if count.beyond(rows, f"{count.statement} {asked}") <= words else None


def _values_in(text: str) -> list[Fraction]:
    return [number.value for number in numbers_in(without_dates(text))]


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
            beside = " ".join(str(value) for key, value in data.items() if key not in keys)
            for key in keys:
                yield _Rows(data[key], _stems(f"{key} {call if is_a_page else ''}"), beside)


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
