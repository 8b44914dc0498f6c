"""Bridges between blocking and async code, in both directions, and work that is waited for until a deadline."""

import asyncio
import math
import os
import threading
import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import aclosing, contextmanager, suppress
from contextvars import ContextVar, copy_context
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")
_starting = threading.Lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process id: a forked process has lost the thread
_deadline = ContextVar("rfs_guardrail_deadline", default=math.inf)


def run_until(deadline: float, work: Callable[[], object]) -> None:
    """Run work on a thread, and wait for it until `time.monotonic()` reaches the deadline.

    Work that is late goes on only as far as its next `check_deadline`.
    """
    context, worker = copy_context(), ThreadPoolExecutor(1, "rfs-guardrail")
    context.run(_deadline.set, deadline)
    running = worker.submit(context.run, work)
    worker.shutdown(wait=False)
    with suppress(TimeoutError):
        running.result(deadline - time.monotonic())


@contextmanager
def due_at(deadline: float | None) -> Iterator[None]:
    """Give a deadline to work on this thread, which stops itself at a `check_deadline`."""
    token = _deadline.set(math.inf if deadline is None else deadline)
    try:
        yield
    finally:
        _deadline.reset(token)


def check_deadline() -> None:
    """Raise TimeoutError inside `run_until` or `due_at`, if nobody waits for the work any more."""
    if time.monotonic() > _deadline.get():
        raise TimeoutError


def patience() -> float | None:
    """Return how many seconds to wait for another's help inside `run_until`, so that there is time to do without it."""
    left = _deadline.get() - time.monotonic()
    return None if left == math.inf else max(0.8 * left, 0)


async def in_thread(items: Generator[T, None, None]) -> AsyncGenerator[T, None]:
    """Run a blocking generator on a thread, only as far as it is read. Cancelling stops it after the current item."""
    loop, context = asyncio.get_running_loop(), copy_context()
    worker = ThreadPoolExecutor(1, "rfs-guardrail")

    def advance() -> list[T]:
        return next(([item] for item in items), [])

    try:
        while found := await loop.run_in_executor(worker, context.run, advance):
            yield found[0]
    finally:
        worker.submit(items.close)
        worker.shutdown(wait=False)


def network_loop() -> asyncio.AbstractEventLoop:
    """Return the event loop on which all HTTP requests run, so that threads and other loops share connections."""
    with _starting:
        if os.getpid() not in _loops:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="rfs-network", daemon=True).start()
        return _loops[os.getpid()]


def on_network(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on the network loop, and wait for its result."""
    return asyncio.run_coroutine_threadsafe(work, network_loop()).result()


def from_network(items: AsyncGenerator[T, None]) -> Generator[T, None, None]:
    """Run an async generator on the network loop, for a blocking caller. Closing this cancels it."""
    queue = SimpleQueue[list[T]]()
    running = _start(items, queue.put)
    try:
        while found := queue.get():
            yield found[0]
        running.result()
    finally:
        running.cancel()


async def afrom_network(items: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
    """Run an async generator on the network loop, for a caller on any event loop. Closing this cancels it."""
    queue, loop = asyncio.Queue[list[T]](), asyncio.get_running_loop()
    running = _start(items, lambda found: loop.call_soon_threadsafe(queue.put_nowait, found))
    try:
        while found := await queue.get():
            yield found[0]
        running.result()
    finally:
        running.cancel()


def _start(items: AsyncGenerator[T, None], put: Callable[[list[T]], object]) -> Future[None]:
    """Hand each item to `put` in a list of one, and an empty list once they have ended or failed."""

    async def pump() -> None:
        async with aclosing(items):
            async for item in items:
                put([item])

    running = asyncio.run_coroutine_threadsafe(pump(), network_loop())
    running.add_done_callback(lambda _: running.cancelled() or put([]))
    return running
