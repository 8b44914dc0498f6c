"""Safe file writing and format-version checks, shared by all stored formats.

A file is either added to or replaced whole, and both happen under the system's lock on the file itself. So every name
and link of a file has the same lock, no lock file is left behind, and a killed process holds nothing.
Most files hold what users asked, so a new one is for its owner alone. One that exists keeps its permissions.
"""

import codecs
import errno
import json
import logging
import os
import shutil
import stat
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from io import FileIO
from pathlib import Path
from typing import Any

from filelock import lock_descriptor, unlock_descriptor

from rfs_guardrail.errors import InputError

LOG_VERSION = 1
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
ROW_PATIENCE = 10.0  # seconds that a log's row waits for its turn
_COMMAND_PATIENCE = 1.0  # enough to outwait a log's row, and too short to outwait another command
_BLOCK = 2**16
_NOT_PLAIN = (b"\x1f\x8b", codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_log = logging.getLogger("rfs_guardrail")

Revision = tuple[int, ...]


class WriteError(InputError):
    """A file could not be written. Its rows are as they were, and the message quotes none of them."""


class HeldFile:
    """A file that no other thread or process of this library writes until `held` lets go of it."""

    def __init__(self, path: Path, file: FileIO) -> None:
        self._path, self._file = path, file
        self._least_size = 0

    def content(self) -> bytes:
        with write_errors(self._path):
            self._file.seek(0)
            return self._file.readall()

    def append(self, lines: bytes) -> None:
        """Add whole lines, starting on a new line. They are on the disk when this returns, or else none is added."""
        with write_errors(self._path):
            append_whole(self._file, self._end_last_line() + lines, durable=True)

    def resize(self, size: int) -> None:
        with write_errors(self._path):
            self._file.truncate(size)

    def check_in_place(self) -> None:
        """Raise WriteError if an editor or a shell, which ignore the lock, took rows away since the last check."""
        size = os.fstat(self._file.fileno()).st_size
        if size < self._least_size or not _is_at(self._file, self._path):
            raise WriteError(f"Another program moved or rewrote {self._path} while it was written. Run this again.")
        self._least_size = size

    def replace(self, content: bytes) -> None:
        """Replace the file atomically. This is the last thing that can be done with it."""
        if os.name == "nt":  # Windows replaces no file that is open, here or in another writer
            self._file.close()
        _replace(self._path, content)

    def _end_last_line(self) -> bytes:
        """Return the newline that the last line lacks, if any. A row that a kill cut short is moved to FILE.torn."""
        self._file.seek(0)  # a pipe is refused here: with no reader, it would swallow the rows
        if not _is_regular(self._file):
            return b""
        if self._file.read(2) in _NOT_PLAIN:
            raise WriteError(f"Cannot add lines to {self._path}: it is gzipped or UTF-16. Name a plain .jsonl file.")
        start = self._start_of_last_line()
        self._file.seek(start)
        if not is_torn(last := self._file.readall()):
            return b"\n" if last else b""
        aside = self._path.with_name(f"{self._path.name}.torn")
        with FileIO(aside, "a", opener=_open_private) as file:
            shutil.copymode(self._path, aside)
            append_whole(file, last + b"\n", durable=True)
        self._file.truncate(start)
        _log.warning("The last row of %s was cut short. Its %d bytes were moved to %s.", self._path, len(last), aside)
        return b""

    def _start_of_last_line(self) -> int:
        for end in range(self._file.seek(0, os.SEEK_END), 0, -_BLOCK):
            start = self._file.seek(max(end - _BLOCK, 0))
            if (found := self._file.read(end - start).rfind(b"\n")) >= 0:
                return start + found + 1
        return 0


@contextmanager
def held(path: Path, patience: float = _COMMAND_PATIENCE) -> Iterator[HeldFile]:
    """Lock a file, which is made if need be. If another writer keeps it for `patience` seconds, raise WriteError."""
    with ExitStack() as stack:
        with write_errors(path):
            while True:
                file = stack.enter_context(FileIO(path, "a+", opener=_open_private))
                stack.enter_context(locked(file, path, patience))
                if _is_at(file, path):
                    break
                stack.close()  # the writer before us put a new file in its place
        yield HeldFile(path, file)


@contextmanager
def locked(file: FileIO, name: Path | str, patience: float = ROW_PATIENCE) -> Iterator[None]:
    """Hold the lock of an open file. A pipe or a device has none."""
    deadline, regular = time.monotonic() + patience, _is_regular(file)
    while regular and not lock_descriptor(file.fileno(), blocking=False):
        if time.monotonic() > deadline:
            raise WriteError(f"Another process is writing {name}. Wait until it ends, or choose another file.")
        time.sleep(0.002)
    try:
        yield
    finally:
        if regular and not file.closed:  # closing would not unlock it while a forked child has the descriptor
            unlock_descriptor(file.fileno())


def append_whole(file: FileIO, content: bytes, *, durable: bool = False) -> None:
    """Write all of `content` to a locked file. If that fails or is interrupted, take back the part that was added."""
    regular, size = _is_regular(file), os.fstat(file.fileno()).st_size
    rest = memoryview(content)
    try:
        while rest:
            rest = rest[os.write(file.fileno(), rest) :]
        if regular and durable:
            os.fsync(file.fileno())
    except BaseException:
        if regular and os.fstat(file.fileno()).st_size > size:
            file.seek(file.truncate(size))
        raise


def append_entry(path: Path, entry: Mapping[str, Any] | None) -> None:
    """Append an entry to a log that processes may share. With None, this only makes the log ready to be written."""
    line = b"" if entry is None else log_line(entry)
    with held(path, ROW_PATIENCE) as file:
        file.append(line)


def log_line(entry: Mapping[str, Any]) -> bytes:
    """Return an entry as a JSON line, with its format version and the time."""
    stamp = {"schema_version": LOG_VERSION, "time": datetime.now(UTC).isoformat(timespec="seconds")}
    return json.dumps(stamp | dict(entry) | stamp, default=str).encode() + b"\n"


def is_torn(line: bytes) -> bool:
    """Say whether a file's last line is the start of a row whose writer was killed. A power cut may leave zeros."""
    if line.endswith(b"\n") or not line.startswith((b"{", b"\0")):
        return False
    try:
        json.loads(line.decode(errors="replace"))
    except (ValueError, RecursionError) as error:
        return isinstance(error, json.JSONDecodeError)
    return False


def write_whole(path: Path, content: bytes, *, over: Revision | None = None, private: bool = True) -> None:
    """Write a file atomically, so that a kill never leaves a part. A link is followed, and permissions are kept.

    With `over`, from `revision_of`, refuse if the file has been written since: what was added would be lost.
    A new file that is not `private` gets the usual permissions.
    """
    with write_errors(path):
        if is_stream(path):
            with FileIO(path, "a") as stream:
                append_whole(stream, content)
        elif not path.exists():
            _replace(path, content, private=private)
        else:
            with held(path) as file:
                check_unchanged(path, over)
                file.replace(content)


def check_unchanged(path: Path, since: Revision | None) -> None:
    """Raise WriteError if the file has been written since a revision."""
    if since is not None and since != revision_of(path):
        raise WriteError(
            f"Another process wrote {path} while this command ran, so it is left as it is. "
            "Run this again once that process has ended, or choose another file."
        )


def revision_of(path: Path) -> Revision:
    """Return a value that changes whenever the file is written."""
    try:
        found = path.stat()
    except OSError:
        return ()
    return found.st_ino, found.st_size, found.st_mtime_ns


def is_stream(path: Path) -> bool:
    """Say whether a path is a pipe, a device, or a descriptor that the shell opened. Those are never replaced."""
    descriptor = str(path).startswith(("/dev/stdout", "/dev/stderr", "/dev/fd/", "/proc/self/fd/"))
    return descriptor or (path.exists() and not path.is_file())


@contextmanager
def write_errors(name: Path | str) -> Iterator[None]:
    """Turn the system's errors into a WriteError that names the file and the remedy."""
    try:
        yield
    except OSError as error:
        remedy = "Make room on its disk, or choose another place" if error.errno in NO_ROOM else "Choose another place"
        raise WriteError(f"Cannot write {name}: {error.strerror}. {remedy}.") from error


def _replace(path: Path, content: bytes, *, private: bool = True) -> None:
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.part")
    with write_errors(path):
        try:
            with FileIO(draft, "w", opener=_open_private if private else None) as file:
                if target.exists():
                    shutil.copymode(target, draft)
                append_whole(file, content, durable=True)
            draft.replace(target)
        finally:
            if draft.exists():
                draft.unlink()


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _is_regular(file: FileIO) -> bool:
    return stat.S_ISREG(os.fstat(file.fileno()).st_mode)


def _is_at(file: FileIO, path: Path) -> bool:
    return path.exists() and os.path.samestat(os.fstat(file.fileno()), path.stat())


def check_version(path: str | Path, kind: str, found: object, known: int) -> None:
    if not str(found).isdigit():
        raise InputError(f"{path} is not an rfs-guardrail {kind} file: it has no format version. Check the path.")
    if int(str(found)) > known:
        raise InputError(f"{path} has {kind} format {found}; this release reads up to {known}. Upgrade rfs-guardrail.")
