"""The checks that every request passes before it reaches a route."""

import asyncio
import hmac
import time
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rfs_guardrail.upstream.http import is_loopback

from .failures import Refusal
from .options import ServerOptions
from .page_routes import PAGE_FILES
from .telemetry import Telemetry

_PUBLIC_PATHS = (*PAGE_FILES, "/health", "/ready")
_UPLOAD_SECONDS = 60
_HUNG_UP = 499


class Gate:
    """ASGI middleware that checks the API key and the limits, and cancels work whose client has left."""

    def __init__(self, app: ASGIApp, options: ServerOptions, telemetry: Telemetry) -> None:
        self._app, self._options, self._telemetry = app, options, telemetry
        self._active = 0
        telemetry.active.set_function(lambda: self._active)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        start, status = time.perf_counter(), _HUNG_UP

        async def watched(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            if scope["path"] not in _PUBLIC_PATHS:
                self._check_caller(Headers(scope=scope))
            await (self._admit if scope["method"] == "POST" else self._app)(scope, receive, watched)
        except ClientDisconnect:
            pass
        except asyncio.CancelledError:  # uvicorn's, once the time to drain is over
            if status == _HUNG_UP:
                await Refusal.shutting_down().response(scope["path"])(scope, receive, watched)
        except Exception as error:
            if status != _HUNG_UP:  # too late for an answer: the connection is dropped, so that the client knows
                raise
            await Refusal.of(error).response(scope["path"])(scope, receive, watched)
        finally:
            self._telemetry.count_request(getattr(scope.get("route"), "path", "other"), status, start)

    def _check_caller(self, headers: Headers) -> None:
        if key := self._options.api_key:
            scheme, _, token = headers.get("authorization", "").partition(" ")
            given = [headers.get("x-api-key", "")]  # as LiteLLM sends it. Anthropic's clients may send both headers
            if scheme.lower() == "bearer":
                given.append(token)
            if not any(hmac.compare_digest(one.strip().encode(), key.encode()) for one in given):
                raise Refusal(
                    401, "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`, or in `X-API-Key`."
                )
            return
        # With no key, only this keeps out the web pages that the user's browser has open.
        host = headers.get("host", "localhost")
        with suppress(ValueError):
            own_page = urlsplit(headers.get("origin", f"//{host}")).netloc == host
            if own_page and is_loopback(urlsplit(f"//{host}").hostname or ""):
                return
        raise Refusal(403, "Requests for another host than localhost, or from another site, need an API key. Set one.")

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._active >= self._options.max_requests:
            raise Refusal(429, f"{self._active} requests are under way, which is the limit. Try again shortly.")
        self._active += 1
        try:
            scope["body"] = await self._body(Request(scope, receive))
            await self._until_hung_up(scope, receive, send)
        finally:
            self._active -= 1

    async def _body(self, request: Request) -> bytes:
        limit, body = self._options.max_body, bytearray()
        too_large = Refusal(413, f"The request is over {limit:,} bytes, which is the limit. Send less.")
        if int(request.headers.get("content-length", 0)) > limit:
            raise too_large
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                async for part in request.stream():
                    body += part
                    if len(body) > limit:
                        raise too_large
        except TimeoutError:
            raise Refusal(408, f"The request did not arrive within {_UPLOAD_SECONDS} seconds.") from None
        return bytes(body)

    async def _until_hung_up(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Run the route, and cancel it if the client leaves. After the body, that is the only message to come."""

        async def watch(limit: asyncio.Timeout) -> None:
            await receive()
            limit.reschedule(0)

        try:
            async with asyncio.timeout(None) as limit:
                watcher = asyncio.create_task(watch(limit))
                try:
                    await self._app(scope, receive, send)
                finally:
                    watcher.cancel()
        except TimeoutError:
            if not limit.expired():
                raise
