"""Batches the scoring of concurrent requests on one thread. Records that wait share the next forward pass."""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from rfs_guardrail.scoring.scorer import Scorer
from rfs_guardrail.scoring.submission import Scored, Submission

from .telemetry import Telemetry

_LARGEST_BATCH = 8


class Batcher:
    """A scorer that all requests share."""

    def __init__(self, scorer: Scorer, telemetry: Telemetry) -> None:
        self._scorer, self._telemetry = scorer, telemetry
        self.extra_samples, self.stops_early = scorer.extra_samples, scorer.stops_early
        self._waiting: deque[tuple[Submission, asyncio.Future[Scored]]] = deque()
        self._thread = ThreadPoolExecutor(1, "rfs-scoring")
        self._worker: asyncio.Task[None] | None = None

    def score(self, window: Sequence[Submission]) -> list[Scored]:
        """Score one batch in its turn on the scoring thread, and wait for it."""
        return self._thread.submit(self._pass, window).result()

    async def ascore(self, window: Sequence[Submission]) -> list[Scored]:
        """Queue submissions for the scoring thread. Cancelling drops those whose pass has not begun.

        The deadline counts the wait in the queue too.
        """
        window = self._scorer.timed(window)
        futures: list[asyncio.Future[Scored]] = [asyncio.get_running_loop().create_future() for _ in window]
        self._waiting += zip(window, futures, strict=True)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        with self._telemetry.span("score"):
            due = window[0].due if window else None
            try:
                async with asyncio.timeout(due and due - time.monotonic()):
                    return await asyncio.gather(*futures)
            except TimeoutError:
                return await asyncio.to_thread(list, map(self._overdue, window, futures))

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _pass(self, window: Sequence[Submission]) -> list[Scored]:
        with self._telemetry.scoring.time():
            return self._scorer.score(window)

    def _overdue(self, submission: Submission, future: asyncio.Future[Scored]) -> Scored:
        """Give the verdict of a submission that has no time left. The model is not run for it."""
        if not future.cancelled():
            return future.result()
        return self._scorer.score([replace(submission, due=time.monotonic())])[0]

    async def _work(self) -> None:
        while self._waiting:
            taken = [self._waiting.popleft() for _ in range(min(len(self._waiting), _LARGEST_BATCH))]
            await self._run([(record, future) for record, future in taken if not future.done()])

    async def _run(self, batch: list[tuple[Submission, asyncio.Future[Scored]]]) -> None:
        if not batch:
            return
        try:
            found = await asyncio.wrap_future(self._thread.submit(self._pass, [record for record, _ in batch]))
        except Exception as error:  # noqa: BLE001 - handed to the one request that caused it
            if len(batch) > 1:
                for item in batch:
                    await self._run([item])
            elif not batch[0][1].done():
                batch[0][1].set_exception(error)
            return
        for (_, future), scored in zip(batch, found, strict=True):
            if not future.done():
                future.set_result(scored)
