"""Streams a reply, with keep-alive messages so that nothing on the way drops a quiet stream."""

import asyncio
from collections.abc import Awaitable, Callable

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from rfs_guardrail.upstream.wire import Json

from .api import ChatApi
from .failures import Refusal
from .telemetry import Telemetry

SendEvent = Callable[[Json], Awaitable[None]]
_HEADERS = [(b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]


class EventStream(Response):
    """A streamed response in the client's API. Its status goes out with the first bytes.

    A failure before them is thus an ordinary HTTP error, such as an upstream's 400 or 429. sse-starlette does not fit,
    since it sends 200 before the first event is made.
    """

    def __init__(
        self, produce: Callable[[SendEvent], Awaitable[None]], api: ChatApi, keep_alive: float, telemetry: Telemetry
    ) -> None:
        super().__init__()
        self._produce, self._api, self._keep_alive, self._telemetry = produce, api, keep_alive, telemetry
        self._begun = False
        self._lock = asyncio.Lock()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(data: str, *, more: bool = True) -> None:
            async with self._lock:
                if not self._begun:
                    self._begun = True
                    headers = [(b"content-type", self._api.stream_type.encode()), *_HEADERS]
                    await send({"type": "http.response.start", "status": 200, "headers": headers})
                await send({"type": "http.response.body", "body": data.encode(), "more_body": more})

        async def event(chunk: Json) -> None:
            if text := "".join(self._api.events(chunk)):
                await write(text)

        async def ping() -> None:
            while True:
                await asyncio.sleep(self._keep_alive)
                await write(self._api.keep_alive())

        pinging = asyncio.create_task(ping())
        try:
            await self._produce(event)
            last = self._api.ending()
        except asyncio.CancelledError:  # by the shutdown, or the client has left and nothing is sent
            if self._begun:
                await write(self._api.failure(Refusal.shutting_down()), more=False)
            raise
        except Exception as error:
            if not self._begun:
                raise
            self._telemetry.stream_errors.inc()
            last = self._api.failure(Refusal.of(error))
        finally:
            pinging.cancel()
        await write(last, more=False)
