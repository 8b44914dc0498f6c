"""Runs blocking generators for async callers."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Generator
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

T = TypeVar("T")


async def in_thread(items: Generator[T, None, None]) -> AsyncGenerator[T, None]:
    """Advances `items` only as far as it is read, so cancelling stops the work after the current item."""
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
