"""The queue of shadow mode: answers that have gone out, and wait for their verdicts."""

import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from weakref import WeakSet

from rfs_guardrail.errors import InputError
from rfs_guardrail.files import WriteError

QUEUE_SIZE = 256
_log = logging.getLogger("rfs_guardrail")


class Backlog:
    """Runs work in order on one thread. Past `size` unfinished items, new ones are dropped and counted."""

    def __init__(self, size: int = QUEUE_SIZE) -> None:
        if not isinstance(size, int) or size < 1:
            raise InputError(f"The queue's size is {size!r}. Give a whole number above 0.")
        self.dropped = 0
        """How many items were never done: for lack of room or of time, or since they failed."""
        self._size, self._reported = size, 0
        self._unfinished: set[Future[None]] = set()
        self._lock = threading.RLock()
        self._worker = ThreadPoolExecutor(1, "rfs-shadow")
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

    def drain(self, timeout: float | None = None) -> bool:
        """Wait for all that is queued, and say whether it was done in time."""
        with self._lock:
            unfinished = list(self._unfinished)
        return not wait(unfinished, timeout).not_done

    def close(self, timeout: float) -> None:
        """Drain the queue. What has not begun by the timeout is dropped."""
        self.drain(timeout)
        self._worker.shutdown(cancel_futures=True)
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

    def _drop(self, why: str) -> None:
        with self._lock:
            self.dropped += 1
            if self.dropped.bit_count() == 1:  # the 1st, 2nd, 4th and so on, so that overload does not flood the log
                _log.warning("Shadow mode dropped an answer, since %s. That makes %d.", why, self.dropped)


_BACKLOGS = WeakSet[Backlog]()
# `atexit` would be too late: by then no executor takes work, and both deadlines and host look-ups need one.
threading._register_atexit(lambda: [backlog.drain() for backlog in list(_BACKLOGS)])  # type: ignore[attr-defined]  # noqa: SLF001
