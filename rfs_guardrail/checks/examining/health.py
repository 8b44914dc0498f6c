"""Tells an examiner that is slow from one that has stalled, so that only the first answer waits for the latter."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import Any

LEAST_SILENCE = 30.0  # seconds, as the next three
FIRST_SILENCE = 120.0
"""Before its first reply, a server may have to load the model."""
GRACE = 1.0
"""How long a stalled examiner has to show that it is back, before an answer goes on without it."""
_LONGEST_PAUSE = 2.0


class Health:
    """What one examiner's replies and failures have shown so far. Only the network loop touches this."""

    def __init__(self) -> None:
        self.last_reply = -math.inf
        self.failure = ""
        """Why questions are not sent, while `is_down`."""
        self._is_stalled = False
        self._paused_until = -math.inf
        self._quickest_reply, self._longest_silence = math.inf, 0.0
        self._most_tokens = 0
        self._probing: asyncio.Task[None] | None = None
        self._patient_request: asyncio.Task[object] | None = None

    @property
    def is_down(self) -> bool:
        return self._is_stalled or time.monotonic() < self._paused_until

    @property
    def allowed_silence(self) -> float:
        """The seconds without any reply after which it counts as stalled. A slow machine or a busy server gets more.

        No model takes longer to read one token than to answer a whole question.
        """
        if self._quickest_reply == math.inf:
            return FIRST_SILENCE
        return LEAST_SILENCE + self._most_tokens * self._quickest_reply + 2 * self._longest_silence

    def note_request(self, tokens: int) -> None:
        self._most_tokens = max(self._most_tokens, tokens)

    def note_reply(self, asked_at: float) -> None:
        now = time.monotonic()
        self._quickest_reply = min(self._quickest_reply, now - asked_at)
        self._longest_silence = max(self._longest_silence, self.silence_since(asked_at))
        self.last_reply, self._is_stalled, self._paused_until = now, False, -math.inf

    def note_outage(self, failure: str, asked_at: float) -> None:
        """Have questions fail at once: for a moment after a quick failure, and after a silence until it is back."""
        self.failure = failure
        self._is_stalled |= self.silence_since(asked_at) > GRACE
        self._pause(asked_at)

    def silence_since(self, moment: float) -> float:
        return time.monotonic() - max(moment, self.last_reply)

    def is_unusually_silent(self, since: float) -> bool:
        return self.silence_since(since) > GRACE + self._longest_silence

    async def probe(self, request: Callable[[], Coroutine[Any, Any, object]], seconds: float | None) -> None:
        """If it has stalled, and has not been tried just now, make one request and wait a little for the reply."""
        if not self._is_stalled or time.monotonic() < self._paused_until:
            return
        if self._probing is None or self._probing.done():
            self._probing = asyncio.create_task(self._try(request), context=Context())
        await asyncio.wait([self._probing], timeout=seconds)

    async def _try(self, request: Callable[[], Coroutine[Any, Any, object]]) -> None:
        """One request at a time may outlast the grace, since a slow server could else never show that it is back."""
        start, task = time.monotonic(), asyncio.create_task(request())
        await asyncio.wait([task], timeout=GRACE)
        if self._patient_request is None or self._patient_request.done():
            self._patient_request = task
        else:
            task.cancel()
        if self._is_stalled:
            self._pause(start)

    def _pause(self, failed_since: float) -> None:
        now = time.monotonic()
        self._paused_until = now + min(now - failed_since, _LONGEST_PAUSE)
