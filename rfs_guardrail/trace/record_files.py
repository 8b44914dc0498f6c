"""Reads records from JSON Lines files, plain or gzipped."""

from __future__ import annotations

import codecs
import gzip
import json
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from io import BufferedIOBase, BufferedReader
from pathlib import Path
from typing import cast

from rfs_guardrail.errors import InputError
from rfs_guardrail.trace.records import Record

LONGEST_LINE = 2**26
STANDARD_INPUT = Path("-")


def read_lines(path: Path) -> Iterator[tuple[str, object]]:
    """Each record's place and its JSON value. A line that cannot be parsed has an InputError as its value."""
    for number, line in enumerate(_lines(path), 1):
        line = line.removeprefix(codecs.BOM_UTF8)
        if line.strip():
            yield f"line {number}", _parse(line)


def read_records(path: Path) -> list[Record]:
    """For work that needs all of a file: the first bad record is an error."""
    records = []
    for place, data in read_lines(path):
        try:
            records.append(Record.of(data))
        except InputError as error:
            raise InputError(f"{path}, {place}: {error}") from None
    if not records:
        raise InputError(f"{path} has no records. Give one JSON object per line.")
    return records


def _lines(path: Path) -> Iterator[bytes]:
    try:
        with ExitStack() as stack:
            raw = (
                cast(BufferedReader, sys.stdin.buffer)
                if path == STANDARD_INPUT
                else stack.enter_context(path.open("rb"))
            )
            start = raw.peek(2)[:2] if hasattr(raw, "peek") else b""
            if start in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
                raise InputError(f"{path} is UTF-16. Save it as UTF-8.")
            file: BufferedIOBase = stack.enter_context(gzip.GzipFile(fileobj=raw)) if start == b"\x1f\x8b" else raw
            while line := file.readline(LONGEST_LINE):
                yield line
                while len(line) == LONGEST_LINE and not line.endswith(b"\n"):
                    line = file.readline(LONGEST_LINE)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def _parse(line: bytes) -> object:
    if len(line) >= LONGEST_LINE:
        return InputError("it is longer than 64 MiB, the limit for one record")
    try:
        return json.loads(line.decode())
    except UnicodeDecodeError:
        return InputError("it is not UTF-8; save the file in that encoding")
    except (ValueError, RecursionError) as error:
        cause = f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
        return InputError(f"it is not JSON ({cause}); give one JSON object per line")
