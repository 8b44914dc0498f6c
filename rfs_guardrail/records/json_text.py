"""Reads records in JSON: one on each line, in an array, or pretty-printed one after another."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, TextIO

from rfs_guardrail.errors import InputError

LONGEST_RECORD = 2**26
DEEPEST = 200  # pydantic writes no value that is nested much deeper
NOT_UTF8 = "it is not UTF-8; save the file in that encoding"
UNDECODED = re.compile("[\udc80-\udcff]")
_PIECE = 2**16
_TOO_LONG = "it is longer than 64 MiB, the limit for one record"
_GAP = re.compile(r"[\s,\x1a]*")
_TURNS = re.compile(r'\[\s*\{\s*"(?:role|content|from|value)"')
_WRAPPERS = ("data", "records", "rows", "items", "results", "examples")

Rows = Iterator[tuple[str, object]]


class CutShortError(InputError):
    """Reading stopped early, and records may lie beyond. It is the value of the last row that was read."""


class TooDeepError(InputError):
    """JSON is nested past the limit."""

    def __init__(
        self, message: str = f"it is nested over {DEEPEST} levels deep; flatten its lists and objects"
    ) -> None:
        super().__init__(message)


def loads(text: str | bytes, parse_constant: Callable[[str], object] | None = None) -> Any:
    """Parse JSON like `json.loads`, but raise TooDeepError for a value that could not be checked or written again."""
    try:
        value = json.loads(text, parse_constant=parse_constant)
    except RecursionError:
        raise TooDeepError from None
    if _nests_too_far(value):
        raise TooDeepError
    return value


def is_too_deep(text: bytes) -> bool:
    """Say whether it is the nesting that keeps a text from being read."""
    try:
        loads(text)
    except ValueError as error:
        return isinstance(error, TooDeepError)
    return False


def _nests_too_far(value: object) -> bool:
    level = [value]
    for _ in range(DEEPEST + 1):
        nested = [item.values() if isinstance(item, dict) else item for item in level if isinstance(item, (dict, list))]
        if not nested:
            return False
        level = list(chain.from_iterable(nested))
    return True


def lines_of(file: TextIO) -> Iterator[str]:
    """Yield a file's lines. A long one comes in pieces, of which only the last ends in a line break."""
    return iter(lambda: file.readline(_PIECE), "")


def whole_lines(pieces: Iterator[str]) -> Iterator[str | None]:
    """Join pieces into lines. Yield each line, or None in place of one that is too long."""
    parts: list[str] = []
    size = 0
    for piece in chain(pieces, [""]):
        size += len(piece)
        parts = [] if size > LONGEST_RECORD else [*parts, piece]
        if size and (not piece or piece.endswith("\n")):
            yield "".join(parts) if parts else None
            parts, size = [], 0


def read(pieces: Iterator[str], *, by_line: bool) -> Rows:
    """Yield the rows of JSON text. With `by_line`, an unfinished object on line 1 is a bad line, not a document."""
    head = []
    for piece in pieces:
        head.append(piece)
        if piece.strip():
            break
    start, rest = "".join(head).strip(), chain(head, pieces)
    unfinished = start.startswith("{") and start.endswith((",", "[", "{"))
    spread = start.startswith("[") or start == "{" or (unfinished and not by_line)
    for place, value in _Document(rest).values() if spread else _by_line(rest):
        inner = [value[key] for key in _WRAPPERS if key in value] if isinstance(value, dict) and len(value) == 1 else []
        if inner and isinstance(inner[0], list):
            yield from ((f"record {number}", item) for number, item in enumerate(inner[0], 1))
        else:
            yield place, value


def _by_line(pieces: Iterator[str]) -> Rows:
    """Yield the rows of JSON Lines. A bad line spoils no other."""
    for number, line in enumerate(whole_lines(pieces), 1):
        if line is None:
            yield f"line {number}", InputError(_TOO_LONG)
        elif line := line.removeprefix("\ufeff").strip(" \t\n\x1a"):
            yield f"line {number}", _parsed(line)


def _parsed(line: str) -> object:
    if UNDECODED.search(line):
        return InputError(NOT_UTF8)
    try:
        return loads(line)
    except TooDeepError as error:
        return error
    except ValueError as error:
        cause = f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        return InputError(f"it is not JSON ({cause}); give one JSON object per line")


class _Document:
    """Reads JSON that spans lines, one record at a time. An array holds records, unless it is one chat's turns.

    The standard library parses each record. ijson does not fit: it refuses the NaN that Python and pandas write and
    integers past 64 bits, turns half of a surrogate pair into "?" in silence, and names no line in its errors.
    """

    def __init__(self, pieces: Iterator[str]) -> None:
        self._pieces = pieces
        self._text, self._position, self._line = "", 0, 1

    def values(self) -> Rows:
        inside = False
        while char := self._next_character():
            opens = char == "[" and not inside and not _TURNS.match(self._text, self._position)
            if opens or (char == "]" and inside):
                inside = opens
                self._advance(self._position + 1)
                continue
            place = f"line {self._line}"
            try:
                yield place, self._value()
            except InputError as error:  # where the next record starts is not known
                yield place, CutShortError(f"{error}; the rest of the file was not read")
                return
        if inside:
            yield f"line {self._line}", CutShortError("the array is not closed, so the file may have been cut short")

    def _next_character(self) -> str:
        while True:
            gap = _GAP.match(self._text, self._position)
            self._advance(gap.end() if gap else self._position)
            if len(self._text) - self._position > 256 or not self._grow():
                return self._text[self._position : self._position + 1]

    def _value(self) -> object:
        while True:
            try:
                value, end = json.JSONDecoder().raw_decode(self._text, self._position)
            except RecursionError:
                raise TooDeepError from None
            except ValueError as error:
                broken = not isinstance(error, json.JSONDecodeError) or "\n" in self._text[error.pos : -1]
                if len(self._text) - self._position > LONGEST_RECORD:
                    raise InputError(_TOO_LONG) from None
                if broken or not self._grow():
                    raise InputError(f"it is not JSON ({getattr(error, 'msg', error)})") from None
            else:
                undecoded = UNDECODED.search(self._text, self._position, end)
                self._advance(end)
                return InputError(NOT_UTF8) if undecoded else TooDeepError() if _nests_too_far(value) else value

    def _grow(self) -> bool:
        """Read more text, and say if there was any. The buffer doubles, so retries take linear time in all."""
        parts, size = [self._text[self._position :]], 0
        for piece in self._pieces:
            parts.append(piece)
            if (size := size + len(piece)) > len(parts[0]):
                break
        self._text, self._position = "".join(parts), 0
        return size > 0

    def _advance(self, position: int) -> None:
        self._line += self._text.count("\n", self._position, position)
        self._position = position
