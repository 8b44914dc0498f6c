"""Standard output that goes to a file or a pipe. A file gets whole rows or a clear error, like any other."""

import io
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any

from rfs_guardrail.errors import InputError
from rfs_guardrail.files import WriteError, append_whole, locked, write_errors

_NAME = "standard output"


class _WholeWrites(io.BufferedIOBase):
    """Gathers bytes, and at each flush appends all of them or none."""

    def __init__(self, file: io.FileIO) -> None:
        self._file, self._pending = file, bytearray()
        self._had_name, self._begun = bool(os.fstat(file.fileno()).st_nlink), False

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._file.fileno()

    def write(self, data: Any) -> int:
        self._pending += data
        return len(data)

    def flush(self) -> None:
        content, self._pending = bytes(self._pending), bytearray()
        try:
            if content:
                self._append(content)
        except WriteError as error:
            if isinstance(error.__cause__, BrokenPipeError):  # as after `| head`, which ends a command quietly
                raise error.__cause__ from None
            raise

    def _append(self, content: bytes) -> None:
        with write_errors(_NAME), locked(self._file, _NAME):
            found = os.fstat(self.fileno())
            if stat.S_ISREG(found.st_mode):
                if self._had_name and not found.st_nlink:
                    raise WriteError(f"The file at {_NAME} was deleted or replaced meanwhile. Run this again.")
                content = content if self._begun or self._ends_a_line() else b"\n" + content
                self._file.seek(0, os.SEEK_END)  # after `>`, two commands would write over each other
            append_whole(self._file, content)
            self._begun = True

    def _ends_a_line(self) -> bool:
        """Say whether the file is empty or ends in a newline. The shell opened it only for writing, so open it anew."""
        with suppress(OSError), Path(f"/dev/fd/{self.fileno()}").open("rb") as file:
            file.seek(-1, os.SEEK_END)
            return file.read(1) == b"\n"
        return True


@contextmanager
def whole_rows() -> Iterator[None]:
    """Make each `print` to the process's own standard output all or nothing, unless that is a terminal."""
    if not isinstance(sys.stdout, io.TextIOWrapper):
        yield
        return
    sys.stdout.reconfigure(errors="backslashreplace")
    if sys.stdout is not sys.__stdout__ or sys.stdout.isatty():
        yield
        return
    # A descriptor of its own, since `score --ray` points the first at standard error. Log handlers may keep it.
    buffer: Any = _WholeWrites(io.FileIO(os.dup(sys.stdout.fileno()), "w"))
    text = io.TextIOWrapper(buffer, sys.stdout.encoding, sys.stdout.errors, line_buffering=True)
    with redirect_stdout(text):
        try:
            yield
        finally:
            with suppress(BrokenPipeError):
                text.flush()


def check_is_not(source: Path) -> None:
    """Refuse to print into the file that is being read, which would never end."""
    try:
        same = source.is_file() and os.path.samestat(source.stat(), os.fstat(sys.stdout.fileno()))
    except OSError:  # the reader names what is wrong with the input, and a stream in memory is no file
        return
    if same:
        raise InputError(f"{source} is both the input and {_NAME}. Send the output to another file.")
