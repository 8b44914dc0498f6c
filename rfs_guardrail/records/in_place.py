"""Adds keys to the records of a file, which keeps its layout and all else that it holds."""

import codecs
import gzip
import io
import os
import sys
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from rfs_guardrail.errors import InputError
from rfs_guardrail.files import Revision, check_unchanged, is_stream, write_errors, write_whole
from rfs_guardrail.records import json_edits, tables
from rfs_guardrail.records.columns import plain_name
from rfs_guardrail.records.exports import split_rows
from rfs_guardrail.records.files import GZIP_MARK, STANDARD_INPUT, is_logged, is_table, stored_rows

# These codecs keep the byte-order mark as a character, so that it is written back.
_ENCODINGS = {codecs.BOM_UTF32_LE: "utf-32-le", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


def is_input(path: Path, source: Path) -> bool:
    """Say whether writing a path would replace the file that is read, under any name or as standard input."""
    try:
        read = os.fstat(sys.stdin.fileno()) if source == STANDARD_INPUT else source.stat()
        return not is_stream(path) and os.path.samestat(path.stat(), read)
    except (OSError, io.UnsupportedOperation):
        return False


class InPlace:
    """A file of records that is to get `keys`. One that has no safe place for them is refused at once."""

    def __init__(self, path: Path, columns: Mapping[str, str], keys: Collection[str]) -> None:
        self._path, self._columns = path, columns
        with write_errors(path):
            content = path.read_bytes()
        self._zipped = content.startswith(GZIP_MARK)
        content = gzip.decompress(content) if self._zipped else content
        self._encoding = next((name for mark, name in _ENCODINGS.items() if content.startswith(mark)), "utf-8")
        self._text = content.decode(self._encoding, "surrogateescape")
        body = self._text.removeprefix("\ufeff")
        placed = list(stored_rows(io.StringIO(body, newline=None), path, columns))
        rows = [row for _, row in placed if isinstance(row, dict)]
        self._starts = None if is_table(path, body) else list(json_edits.starts_of(rows, self._text))
        if list(split_rows(iter(placed))) != placed or len(rows if self._starts is None else self._starts) < len(
            placed
        ):
            raise self._refusal("its records are not rows or objects of their own")
        if any(is_logged(row) and "time" in row for row in rows):
            raise self._refusal("it holds rows of an audit log")
        remapped = {
            name for pair in columns.items() if pair[0] != plain_name(pair[1]) for name in map(plain_name, pair)
        }
        if taken := sorted(remapped & {*keys} & {plain_name(name) for row in rows for name in row}):
            raise self._refusal(f"its own {taken[0]!r}, which --column reads as something else, would be overwritten")

    def write(self, changes: Sequence[Mapping[str, object]], over: Revision | None) -> None:
        """Set each record's keys. A file that has been written since the revision `over` is left alone."""
        check_unchanged(self._path, over)  # or the changes may be for other rows than those that were read here
        if self._starts is None:
            text = tables.with_cells(self._text, self._columns, changes)
        else:
            text = json_edits.with_keys(self._text, self._starts, changes)
        content = text.encode(self._encoding, "surrogateescape")
        write_whole(self._path, gzip.compress(content) if self._zipped else content, over=over)

    def _refusal(self, reason: str) -> InputError:
        return InputError(f"{self._path} cannot be changed in place: {reason}. Name another file with -o.")
