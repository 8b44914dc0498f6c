"""Reads and writes CSV and TSV, as spreadsheets save and open them."""

import ast
import csv
import io
import json
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import NamedTuple

from rfs_guardrail.chat.codecs import is_chat
from rfs_guardrail.errors import InputError
from rfs_guardrail.records.columns import GROUPS, asks, holds_context, is_known, is_label, plain_name
from rfs_guardrail.records.exports import REQUEST_COLUMN
from rfs_guardrail.records.json_text import (
    LONGEST_RECORD,
    NOT_UTF8,
    UNDECODED,
    CutShortError,
    Rows,
    TooDeepError,
    loads,
    whole_lines,
)

DELIMITERS = {".csv": ",", ".tsv": "\t"}
MOST_ABOVE_HEADER = 50
_STRUCTURED = {"messages", "conversation", "conversations", "steps", "sections", "choices", "solutions", "gold"}
_STRUCTURED |= {
    *GROUPS,
    "calls",
    "tool_calls",
    "tools",
    "template_arguments",
    "step_votes",
    "wrong_spans",
    "logprobs",
    "token_ids",
    "prompt_token_ids",
    "sampling",
    "judges",
    "response_parts",
    "images",
}
_MISSING = ("nan", "<NA>")  # as pandas prints an empty cell
_NO_PASSAGE = (*_MISSING, "NaN", "NA", "N/A", "#N/A", "None", "null", "NULL", "\\N")
_STRING = re.compile(r"""(?<![^\s\[])(?:'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+")""")
_FORMULA = re.compile(r"'*\s*[-=+@]|'*[\t\r\n]")


class _TableHeader(NamedTuple):
    """A table's header, which is `lines[start:end]`. A cell with a line break makes it longer than one."""

    start: int
    end: int
    delimiter: str
    cells: list[str]


def read(pieces: Iterator[str], columns: Mapping[str, str]) -> Rows:
    """Yield a table's rows as records. Titles may stand above the header."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_RECORD))
    lines = _lines_within_limit(pieces)
    head = list(islice(lines, MOST_ABOVE_HEADER + 1))
    if not any(map(str.strip, head)) and len(head) <= MOST_ABOVE_HEADER:
        return
    above, below, delimiter, header = _header(head, columns)
    names = [plain_name(name) for name in header]
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise InputError(f"the column {repeated[0]!r} appears twice. Rename one.")
    structured = _STRUCTURED | {plain_name(name) for key, name in columns.items() if key in _STRUCTURED}
    contexts = {name for name in header if holds_context(name, columns)}
    spaced = _is_spaced("".join(head[above:below]), delimiter)
    for number, cells in _rows(chain(head[below:], lines), delimiter, spaced):
        if isinstance(cells, InputError):
            yield f"line {below + number}", cells
        elif any(map(str.strip, cells)) and [plain_name(cell.strip()) for cell in cells] != names:
            yield f"line {below + number}", _record(header, cells, structured, contexts)


def with_cells(text: str, columns: Mapping[str, str], changes: Sequence[Mapping[str, object]]) -> str:
    """Set cells in each record of a table. Columns that it lacks are added at the right, and all other cells stay."""
    body = text.removeprefix("\ufeff")
    lines = [line.removeprefix("\x1a") for line in io.StringIO(body, newline="")]
    above, header_end, delimiter, header = _header(lines[: MOST_ABOVE_HEADER + 1], columns)
    names = [plain_name(name) for name in header]
    added = list(dict.fromkeys(key for keys in changes for key in keys if key not in names))
    places = {name: index for index, name in enumerate([*names, *added])}
    below, waiting = lines[above:], iter(changes)
    rows = list(_rows(iter(below), delimiter, _is_spaced("".join(lines[above:header_end]), delimiter)))
    pieces = [text[: len(text) - len(body)], *lines[:above]]
    for (start, cells), end in zip(rows, [*(start for start, _ in rows[1:]), len(below) + 1], strict=True):
        if isinstance(cells, InputError):
            raise cells
        is_header = start == 1 or [plain_name(cell.strip()) for cell in cells] == names
        keys = {key: key for key in added} if is_header else next(waiting, {}) if any(map(str.strip, cells)) else {}
        row = "".join(below[start - 1 : end - 1])
        pieces.append(
            _row_with(row, cells, {places[key]: keys[key] for key in keys}, len(places), delimiter) if keys else row
        )
    return "".join(pieces)


def _row_with(row: str, cells: list[str], values: Mapping[int, object], width: int, delimiter: str) -> str:
    """Set a row's cells by their index. The row is quoted anew only if one of those that it has changes."""
    new = [*cells, *[""] * (width - len(cells))]
    for index, value in values.items():
        new[index] = "" if value is None else value if isinstance(value, str) else json.dumps(value)
    kept = row.rstrip("\r\n")
    only_added = new[: len(cells)] == cells and len(new) > len(cells)
    line = io.StringIO()
    csv.writer(line, delimiter=delimiter).writerow(["", *new[len(cells) :]] if only_added else new)
    return (kept if only_added else "") + line.getvalue().removesuffix("\r\n") + row[len(kept) :]


def _is_spaced(header: str, delimiter: str) -> bool:
    return f"{delimiter} " in header and delimiter != "\t"


def _rows(lines: Iterator[str], delimiter: str, spaced: bool) -> Iterator[tuple[int, list[str] | InputError]]:
    """Yield each row's first line number and cells. TSV may have stray quotes, since many programs never quote it."""
    taken: list[str] = []

    def noting() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    rows, number = csv.reader(noting(), delimiter=delimiter, strict=True, skipinitialspace=spaced), 1
    while True:
        try:
            yield number, next(rows)
        except StopIteration:
            return
        except csv.Error as error:
            if len(taken) > 1 or "end of data" in str(error):
                yield number, CutShortError(f"its quotes do not match ({error}); the rest of the file was not read")
                return
            plain = taken[0].rstrip("\r\n").split("\t")
            yield number, plain if delimiter == "\t" else InputError(f"its quotes do not match ({error})")
        number += len(taken)
        taken.clear()


def line_of(values: Sequence[object], delimiter: str = ",") -> str:
    """Format one row. Text that a spreadsheet would run as a formula gets an apostrophe, which reading removes."""
    cells = (json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value for value in values)
    line = io.StringIO()
    safe = [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in cells]
    csv.writer(line, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC).writerow(safe)
    return line.getvalue()


def _lines_within_limit(pieces: Iterator[str]) -> Iterator[str]:
    for line in whole_lines(pieces):
        if line is None:
            raise InputError("a line is longer than 64 MiB, the limit for one record.")
        yield line.removeprefix("\x1a")


def _header(lines: list[str], columns: Mapping[str, str]) -> _TableHeader:
    """Find the header. Most known names wins, as a title may also say "Question"."""
    found = []
    for number in range(len(lines)):
        for delimiter in ",;\t|":
            with suppress(csv.Error):
                rows = csv.reader(lines[number:], delimiter=delimiter, skipinitialspace=True)
                cells = [cell.strip() for cell in next(rows)]
                if any(asks(cell, columns) for cell in cells):
                    known = sum(
                        is_known(cell) or plain_name(cell) in map(plain_name, columns.values()) for cell in cells
                    )
                    header = _TableHeader(number, number + rows.line_num, delimiter, cells)
                    found.append((-known, sum(map(bool, cells)) == 1, number, -len(cells), header))
    if not found:
        first = next((line.strip()[:120] for line in lines if line.strip()), "")
        raise InputError(
            f"it is not JSON, and no header names a column of questions. It starts with {first!r}. "
            "Call that column `question`, or name it with --column question=NAME."
        )
    return min(found)[-1]


def _record(header: list[str], cells: list[str], structured: set[str], contexts: set[str]) -> object:
    if any(map(UNDECODED.search, cells)):
        return InputError(f"{NOT_UTF8} (in Excel: CSV UTF-8)")
    if any(map(str.strip, cells[len(header) :])):
        return InputError(f"it has {len(cells)} cells under {len(header)} columns; put text with a delimiter in quotes")
    texts = {name: cell for name, cell in zip(header, cells, strict=False) if name and cell.strip()}
    for name, cell in list(texts.items()):
        is_typed = plain_name(name) in structured or is_label(name)
        if (is_typed and cell.strip() in _MISSING) or (name in contexts and cell.strip() in _NO_PASSAGE):
            del texts[name]
    texts = {name: cell[1:] if cell[0] == "'" and _FORMULA.match(cell) else cell for name, cell in texts.items()}
    try:
        row = {key: _parsed_cell(key, cell) if plain_name(key) in structured else cell for key, cell in texts.items()}
        printed = [name for name, cell in texts.items() if REQUEST_COLUMN.fullmatch(name) and cell.startswith("[{'")]
        chats = {name: _parsed_cell(name, texts[name]) for name in printed}  # as Python prints them; JSON is read later
        row |= {name: chat for name, chat in chats.items() if is_chat(chat)}
        return row | {name: _passages_in(texts[name]) for name in contexts & texts.keys()}
    except TooDeepError as error:
        return error


def _passages_in(cell: str) -> object:
    """Parse a list. Any other cell, a JSON object included, is one passage."""
    strings = _STRING.findall(cell)
    without_commas = "".join(_STRING.sub("", cell).split()) == "[]"  # as NumPy prints a list
    value = _parsed_cell("context", f"[{','.join(strings)}]" if without_commas else cell)
    return value if isinstance(value, list) else cell


def _parsed_cell(name: str, cell: str) -> object:
    """Parse a list or object in JSON or pandas's form. A gold answer such as [1, 2] is an interval, and stays text."""
    if not cell.lstrip().startswith(("[", "{")):
        return cell
    try:
        value = loads(cell)
    except TooDeepError:
        raise
    except ValueError:
        value = cell
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            value = ast.literal_eval(cell.strip())
    texts = isinstance(value, list) and all(isinstance(item, str) for item in value)
    return value if texts or plain_name(name) != "gold" else cell
