"""Batches the scoring of concurrent requests on one thread. Records that wait share the next forward pass."""

import asyncio
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.scoring.measurement import Measurement
from rfs_guardrail.scoring.scorer import Scorer
from rfs_guardrail.scoring.submission import Scored, Submission
from rfs_guardrail.verdict import Verdict

from .telemetry import Telemetry

_LARGEST_BATCH = 8


class _Waiting(NamedTuple):
    """A record in the queue."""

    submission: Submission
    threshold: float | None
    due: float | None
    future: asyncio.Future[Scored]


class Batcher:
    """A scorer that all requests share."""

    keeps_notes = True

    def __init__(self, scorer: Scorer, telemetry: Telemetry) -> None:
        self._scorer, self._telemetry = scorer, telemetry
        self.extra_samples, self.stops_early = scorer.extra_samples, scorer.stops_early
        self._waiting: deque[_Waiting] = deque()
        self._thread = ThreadPoolExecutor(1, "rfs-scoring")
        self._worker: asyncio.Task[None] | None = None

    def score(self, window: Sequence[Submission], threshold: float | None = None) -> list[Scored]:
        """Score one batch in its turn on the scoring thread, and wait for it.

        The wait counts against the deadline of an unfinished answer, since a stream is held for it. In shadow mode
        nobody waits.
        """
        due = self._scorer.due(len(window)) if any(one.unfinished for one in window) else None

        def work() -> list[Scored]:
            with self._telemetry.scoring.time():
                return self._scorer.score(window, threshold, due=due)

        return self._thread.submit(work).result()

    async def ascore(self, window: Sequence[Submission], threshold: float | None = None) -> list[Scored]:
        """Queue records for the scoring thread. Cancelling drops those whose pass has not begun.

        The deadline counts the wait in the queue too.
        """
        due, loop = self._scorer.due(len(window)), asyncio.get_running_loop()
        queued = [_Waiting(submission, threshold, due, loop.create_future()) for submission in window]
        self._waiting += queued
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        with self._telemetry.span("score"):
            try:
                async with asyncio.timeout(None if due is None else due - time.monotonic()):
                    return await asyncio.gather(*(item.future for item in queued))
            except TimeoutError:
                return await asyncio.to_thread(lambda: [self._overdue(item) for item in queued])

    def judge(self, measurement: Measurement, threshold: float | None = None) -> Verdict:
        return self._scorer.judge(measurement, threshold)

    def split(self, submission: Submission) -> Trace | None:
        return self._scorer.split(submission)

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _overdue(self, item: _Waiting) -> Scored:
        """Give the verdict of a record that has no time left. The model is not run for it."""
        if not item.future.cancelled():
            return item.future.result()
        return self._scorer.score([item.submission], item.threshold, due=time.monotonic())[0]

    async def _work(self) -> None:
        while self._waiting:
            taken = [self._waiting.popleft() for _ in range(min(len(self._waiting), _LARGEST_BATCH))]
            batch = [item for item in taken if not item.future.done()]
            if batch:
                await self._run(batch)

    async def _run(self, batch: list[_Waiting]) -> None:
        try:
            found = await asyncio.wrap_future(self._thread.submit(self._score_batch, batch))
        except Exception as error:  # noqa: BLE001 - handed to the one request that caused it
            if len(batch) > 1:
                for item in batch:
                    await self._run([item])
            elif not batch[0].future.done():
                batch[0].future.set_exception(error)
            return
        for item, scored in zip(batch, found, strict=True):
            if not item.future.done():
                item.future.set_result(scored)

    def _score_batch(self, batch: list[_Waiting]) -> list[Scored]:
        """Measure the records of several requests together, and judge each by its own threshold."""
        due = max((item.due for item in batch if item.due is not None), default=None)
        with self._telemetry.scoring.time():
            measurements = self._scorer.measure([item.submission for item in batch], due=due)
            return [
                Scored(self.judge(measurement, item.threshold), measurement.whole_trace, measurement)
                for item, measurement in zip(batch, measurements, strict=True)
            ]
