"""Reads and writes files of records, in any of the supported formats."""

import codecs
import gzip
import io
import json
import logging
import sys
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, TextIO, TypeGuard

from rfs_guardrail.errors import InputError
from rfs_guardrail.files import Revision, write_whole
from rfs_guardrail.records import json_text, tables
from rfs_guardrail.records.columns import ColumnNames
from rfs_guardrail.records.exports import split_rows
from rfs_guardrail.records.labels import labels_file, read_labels, with_label
from rfs_guardrail.records.record import Record

_log = logging.getLogger("rfs_guardrail")
STANDARD_INPUT = Path("-")
GZIP_MARK = b"\x1f\x8b"
_ENCODINGS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}
_OTHER_KINDS = {b"PK\x03\x04": "a workbook or zip file", b"PAR1": "Parquet", b"\xd0\xcf\x11\xe0": "a workbook"}


def read_rows(
    path: Path, columns: Mapping[str, str] | None = None, *, answered: bool = True, quiet: bool = False
) -> Iterator[tuple[str, object]]:
    """Yield each record's place and value, in bounded memory. One that cannot be parsed has an InputError as value.

    Without `answered`, the file may hold only questions. Unless `quiet`, each guess about a name is logged once.
    Labels that lie beside the file are joined to their records.
    """
    if unknown := sorted((columns or {}).keys() - {*Record.model_fields, "solutions"}):
        raise InputError(f"A record has no key {unknown[0]!r}. Choose from {', '.join(Record.model_fields)}.")
    with _text_of(path) as file:
        labels = read_labels(labels_file(path))
        rows = stored_rows(file, path, columns or {})
        names = ColumnNames(columns or {}, answered=answered, quiet=quiet)
        try:
            for place, value in split_rows(rows):
                yield place, with_label(names.canonical(value), labels)
            names.check_all_seen()
        except InputError as error:
            raise InputError(f"{path}: {error}") from None


def stored_rows(file: TextIO, path: Path, columns: Mapping[str, str]) -> json_text.Rows:
    """Yield the rows of an open file as they stand there, under their own names."""
    lines = json_text.lines_of(file)
    head: list[str] = []
    for line in lines:
        head.append(line)
        if len(head) > tables.MOST_ABOVE_HEADER or line.strip():
            break
    if is_table(path, "".join(head)):
        return tables.read(chain(head, lines), columns)
    return json_text.read(chain(head, lines), by_line=_kind(path) in (".jsonl", ".ndjson"))


def is_table(path: Path, start: str) -> bool:
    """Tell a table from JSON, by a file's name and the start of its text."""
    kind = _kind(path)
    return kind in tables.DELIMITERS or (start.lstrip()[:1] not in "[{" and kind not in (".jsonl", ".ndjson", ".json"))


def read_records(path: Path, columns: Mapping[str, str] | None = None, *, answered: bool = True) -> list[Record]:
    """Read all of a file's records. The first bad one raises InputError, unless a server logged it so."""
    records, without_text = [], 0
    for place, data in read_rows(path, columns, answered=answered):
        try:
            records.append(Record.of(data))
        except InputError as error:
            if not is_logged(data) or "question" in data or "messages" in data:
                raise InputError(f"{path}, {place}: {error}") from None
            without_text += 1
    if without_text and not records:
        raise InputError(f"{path} is a log without text, so it has no answers to read. Log them with their text.")
    if not records:
        raise no_records(path)
    if without_text:
        _log.warning("Left out: %d rows of %s, which were logged without their text.", without_text, path)
    return records


def is_logged(row: object) -> TypeGuard[dict[str, Any]]:
    """Say whether a row is one of an audit log."""
    return isinstance(row, dict) and (isinstance(row.get("verdict"), dict) or row.get("unfinished") is True)


def read_text(path: Path) -> str:
    """Read a whole text file, such as a passage."""
    with _text_of(path) as file:
        text = file.read(json_text.LONGEST_RECORD + 1)
    if len(text) > json_text.LONGEST_RECORD:
        raise InputError(f"{path} is longer than 64 MiB, the limit for one record. Give a part of it.")
    if not text.strip() or text.startswith("%PDF") or json_text.UNDECODED.search(text):
        raise InputError(f"{path} is empty, or is not UTF-8 text. Save it as plain text in UTF-8.")
    return text


def no_records(path: Path) -> InputError:
    return InputError(f"{path} has no records. Give JSON objects, or a table with a header.")


def write_records(path: Path | None, records: Sequence[Record], *, over: Revision | None = None) -> None:
    """Write records as a table if the name ends in .csv or .tsv, else as JSON Lines. None is standard output.

    With `over`, a file that has been written since that revision is left alone.
    """
    rows = [record.model_dump(mode="json", exclude_unset=True) for record in records]
    if path and _kind(path) in tables.DELIMITERS:
        for row in rows:  # as numbers, a list of answers would read back as an interval
            row |= {"gold": list(map(str, row["gold"]))} if isinstance(row.get("gold"), list) else {}
        keys = list(dict.fromkeys(key for row in rows for key in row))
        cells: list[Sequence[object]] = [keys, *([row.get(key) for key in keys] for row in rows)]
        text = "\ufeff" + "".join(tables.line_of(row, tables.DELIMITERS[_kind(path)]) for row in cells)
    else:
        text = "".join(json.dumps(row) + "\n" for row in rows)
    if path:
        write_whole(path, gzip.compress(text.encode()) if path.suffix.lower() == ".gz" else text.encode(), over=over)
    else:
        print(text, end="")


def _kind(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def _text_of(path: Path) -> Iterator[TextIO]:
    """Open a file as text, gzipped or not. Bytes that are not UTF-8 become lone surrogates, and spoil one record."""
    try:
        with ExitStack() as stack:
            raw: Any = sys.stdin.buffer if path == STANDARD_INPUT else stack.enter_context(path.open("rb"))
            raw = raw if hasattr(raw, "peek") else io.BufferedReader(raw)
            if raw.peek(2).startswith(GZIP_MARK):
                raw = stack.enter_context(gzip.GzipFile(fileobj=raw))
            start = raw.peek(4)[:4]
            if start in _OTHER_KINDS:
                raise InputError(f"{path} is {_OTHER_KINDS[start]}. Save it as CSV or JSON Lines.")
            encoding = next((name for mark, name in _ENCODINGS.items() if start.startswith(mark)), "utf-8-sig")
            if encoding == "utf-8-sig" and b"\0" in start:
                raise InputError(f"{path} is not text, or is UTF-16 with no byte-order mark. Save it as UTF-8.")
            file = io.TextIOWrapper(raw, encoding, "surrogateescape")
            stack.callback(file.detach)
            yield file
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
