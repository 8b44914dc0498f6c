"""One HTTP client for each server, with backoff and with errors that name the remedy."""

import asyncio
import time
import weakref
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import partial
from ipaddress import ip_address

import httpx
from tenacity import (
    AsyncRetrying,
    RetryCallState,
    retry_if_exception,
    stop_after_attempt,
    wait_exponential,
    wait_random,
)

from rfs_guardrail.errors import InputError, UpstreamError
from rfs_guardrail.upstream.wire import failure, masked

LONGEST_PAUSE = 30.0
_CONNECT_SECONDS = 10.0
_BACKOFF = wait_exponential(0.2, max=LONGEST_PAUSE) + wait_random(0, 0.1)
_PASSING = (408, 429, 502, 503, 504)
_UNANSWERED = (httpx.NetworkError, httpx.ConnectTimeout, httpx.RemoteProtocolError)
# Idle connections are dropped well before uvicorn's 5 seconds, so that no request meets one as the server closes it.
_POOL = httpx.Limits(max_connections=None, max_keepalive_connections=64, keepalive_expiry=3)


class Endpoint:
    """A server's base URL and credentials, and the client that all requests to it share. Use it on the network loop."""

    def __init__(self, address: httpx.URL, path: str, api_key: str | None, timeout: float) -> None:
        if api_key and not (api_key.isascii() and api_key.isprintable() and api_key == api_key.strip()):
            raise InputError(
                "The API key holds a space at its end, a line break or a non-ASCII character. Copy it again."
            )
        self.url = str(address.copy_with(userinfo=b"", path=path, query=None, fragment=None))
        """Without credentials, so it can be shown."""
        self._secrets = [secret for secret in (api_key, address.password, *address.params.values()) if secret]
        self._new_client = partial(
            httpx.AsyncClient,
            headers={"Authorization": f"Bearer {api_key}"} if api_key else {},
            auth=(address.username, address.password) if address.userinfo else None,
            params=address.params,
            timeout=httpx.Timeout(timeout, connect=min(timeout, _CONNECT_SECONDS)),
            limits=_POOL,
            trust_env=not is_loopback(address.host),  # a proxy from the environment cannot reach our loopback
        )
        self._clients: dict[asyncio.AbstractEventLoop, httpx.AsyncClient] = {}  # a forked process needs its own

    def __getstate__(self) -> dict[str, object]:
        """Leave the connections behind, so that Ray's workers can be sent an Upstream."""
        return vars(self) | {"_clients": {}}

    @asynccontextmanager
    async def reply(
        self, path: str, body: str | None = None, retries: int = 0, headers: Mapping[str, str] | None = None
    ) -> AsyncIterator[httpx.Response]:
        """POST a JSON body, or GET without one, and give the unread reply. Raises UpstreamError.

        A request is sent again only while no answer has begun. No error shows a key, even one that the server echoes.
        """
        stop, retry = stop_after_attempt(retries + 1), retry_if_exception(_may_pass)
        try:
            response: httpx.Response = await AsyncRetrying(stop=stop, retry=retry, wait=_pause, reraise=True)(
                self._send, path, body, headers or {}
            )
            async with aclosing(response):
                yield response
        except (httpx.HTTPError, UpstreamError) as error:
            known = error if isinstance(error, UpstreamError) else _transport_failure(error, self.url)
            raise UpstreamError(masked(str(known), self._secrets), known.status, known.retry_after) from None

    async def _send(self, path: str, body: str | None, headers: Mapping[str, str]) -> httpx.Response:
        client, url = self._client(), self._url_of(path)
        if body is None:
            request = client.build_request("GET", url, timeout=_CONNECT_SECONDS)
        else:
            request = client.build_request(
                "POST", url, content=body, headers={"Content-Type": "application/json", **headers}
            )
        response = await client.send(request, stream=True)
        if response.is_success:
            return response
        async with aclosing(response):
            error = failure(await response.aread(), response.status_code)
        if response.status_code in _PASSING:
            error.retry_after = _retry_after(response.headers.get("retry-after", ""))
        raise error

    def _url_of(self, path: str) -> str:
        return self.url + path

    def _client(self) -> httpx.AsyncClient:
        if (loop := asyncio.get_running_loop()) not in self._clients:
            client = self._clients[loop] = self._new_client()
            weakref.finalize(self, lambda: asyncio.run_coroutine_threadsafe(client.aclose(), loop)).atexit = False
        return self._clients[loop]


class ModelServer(Endpoint):
    """An endpoint whose paths are given from the server's root, whichever of its APIs the base URL names."""

    def _url_of(self, path: str) -> str:
        if path.startswith("/v1/") and not self.url.endswith("/api"):  # OpenAI's API may stand under any name
            return self.url + path.removeprefix("/v1")
        return self.url.removesuffix("/api" if self.url.endswith("/api") else "/v1") + path


def _may_pass(error: BaseException) -> bool:
    """Whether the same request may work a little later."""
    if isinstance(error, UpstreamError):
        return error.retry_after is not None and error.retry_after <= LONGEST_PAUSE
    return isinstance(error, _UNANSWERED)


def _pause(state: RetryCallState) -> float:
    """Back off, but for at least as long as the server asked."""
    return max(_BACKOFF(state), getattr(state.outcome and state.outcome.exception(), "retry_after", 0))


def parse_url(url: str) -> httpx.URL:
    with suppress(httpx.InvalidURL, TypeError):
        address = httpx.URL(url)
        if address.scheme in ("http", "https") and address.host and (address.port or 0) < 2**16:
            return address
    raise InputError("The server's URL is not valid. Give one such as http://localhost:8000/v1.")


def _transport_failure(error: httpx.HTTPError, url: str) -> UpstreamError:
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
        return UpstreamError(f"Cannot reach {url} ({str(error) or 'timed out'}). Start the server, or check its URL.")
    if isinstance(error, httpx.TimeoutException):
        return UpstreamError(f"{url} was silent for longer than the timeout. Raise that, or ask for fewer tokens.")
    return UpstreamError(f"The connection to {url} broke ({str(error) or type(error).__name__}). Try again.")


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _retry_after(value: str) -> float:
    with suppress(ValueError):
        return min(max(0.0, float(value)), 86_400)
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    return 0.0
