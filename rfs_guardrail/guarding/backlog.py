"""The queue of shadow mode: answers that have gone out, and wait for their verdicts."""

import glob
import logging
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from weakref import WeakSet

from rfs_guardrail.errors import InputError
from rfs_guardrail.files import HeldFile, WriteError, held, is_stream

QUEUE_SIZE = 256
_log = logging.getLogger("rfs_guardrail")


class _Tally:
    """Counts, beside a log, the answers that it would lack if this process were killed.

    The count is the size of a file that the process keeps locked, so a file without a lock is a dead process's.
    """

    def __init__(self, log: Path) -> None:
        self._log = log.resolve()
        self._path = self._log.with_name(f".{self._log.name}.{uuid.uuid4().hex[:8]}.waiting")
        self._file: HeldFile | None = None
        self._holding = ExitStack()

    def inherit(self) -> int:
        """Take over the counts of processes that have ended."""
        total = 0
        for path in self._log.parent.glob(f".{glob.escape(self._log.name)}.{'?' * 8}.waiting"):
            with suppress(WriteError, OSError):
                with held(path, patience=0) as file:
                    total += len(file.content())
                    file.resize(0)
                path.unlink()
        return total

    def set(self, count: int) -> None:
        with suppress(WriteError, OSError):  # a folder that takes no new file must not stop the answers
            if count and self._file is None:
                self._file = self._holding.enter_context(held(self._path))
            if self._file:
                self._file.resize(count)
            if self._file and not count:
                self.release()
                self._path.unlink()

    def release(self) -> None:
        self._file = None
        self._holding.close()


class Backlog:
    """Runs work in order on one thread. Past `size` unfinished items, new ones are dropped and counted.

    With the `log` that the work writes to, that count includes what earlier processes left undone and untold.
    """

    def __init__(self, size: int = QUEUE_SIZE, log: Path | None = None) -> None:
        if not isinstance(size, int) or size < 1:
            raise InputError(f"The queue's size is {size!r}. Give a whole number above 0.")
        self.dropped = 0
        """How many items were never done: for lack of room or of time, or since they failed."""
        self._size, self._reported = size, 0
        self._unfinished: set[Future[None]] = set()
        self._lock = threading.RLock()
        self._worker = ThreadPoolExecutor(1, "rfs-shadow")
        self._tally = _Tally(log) if log and not is_stream(log) else None
        if self._tally:
            self.dropped = self._tally.inherit()
            self._update_tally()
        if self.dropped:
            _log.warning("Before this start, shadow mode left %d answers without a verdict.", self.dropped)
        _BACKLOGS.add(self)

    @property
    def waiting(self) -> int:
        return len(self._unfinished)

    def put(self, work: Callable[[], object]) -> None:
        """Queue work, without ever waiting."""
        with self._lock:
            if self.waiting >= self._size:
                self._drop("the queue is full")
                return
            future = self._worker.submit(self._run, work)
            self._unfinished.add(future)
            self._update_tally()
            future.add_done_callback(self._forget)

    @contextmanager
    def reporting_drops(self) -> Iterator[int]:
        """Give how many dropped items no log has been told of. If the block fails, they are given again next time."""
        with self._lock:
            count, self._reported = self.dropped - self._reported, self.dropped
        try:
            yield count
        except WriteError:
            with self._lock:
                self._reported -= count
            raise
        finally:
            self._update_tally()

    def drain(self, timeout: float | None = None) -> bool:
        """Wait for all that is queued, and say whether it was done in time."""
        with self._lock:
            unfinished = list(self._unfinished)
        return not wait(unfinished, timeout).not_done

    def close(self, timeout: float) -> None:
        """Drain the queue. What has not begun by the timeout is dropped."""
        self.drain(timeout)
        self._worker.shutdown(cancel_futures=True)
        if self._tally:
            self._tally.release()
        if self.dropped:
            _log.warning("Shadow mode dropped %d answers in all.", self.dropped)

    def _run(self, work: Callable[[], object]) -> None:
        try:
            work()
        except WriteError as error:
            _log.error("%s", error)
            self._drop("the audit log could not be written")
        except Exception as error:  # noqa: BLE001 - nobody waits for it, and its message may quote the answer
            self._drop(f"scoring failed with {type(error).__name__}")

    def _forget(self, future: Future[None]) -> None:
        with self._lock:
            self._unfinished.discard(future)
            if future.cancelled():
                self._drop("the time to drain ran out")
            self._update_tally()

    def _update_tally(self) -> None:
        if self._tally:
            with self._lock:
                self._tally.set(self.waiting + self.dropped - self._reported)

    def _drop(self, why: str) -> None:
        with self._lock:
            self.dropped += 1
            self._update_tally()
            if self.dropped.bit_count() == 1:  # the 1st, 2nd, 4th and so on, so that overload does not flood the log
                _log.warning("Shadow mode dropped an answer, since %s. That makes %d.", why, self.dropped)


_BACKLOGS = WeakSet[Backlog]()
# `atexit` would be too late: by then no executor takes work, and both deadlines and host look-ups need one.
threading._register_atexit(lambda: [backlog.drain() for backlog in list(_BACKLOGS)])  # type: ignore[attr-defined]  # noqa: SLF001
