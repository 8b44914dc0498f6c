"""A model server that writes chat completions."""

import asyncio
import json
import logging
from collections import defaultdict
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from typing import Any

from rfs_guardrail.chat.codecs import harmony, openai
from rfs_guardrail.chat.prompt import with_opening
from rfs_guardrail.errors import InputError, UpstreamError
from rfs_guardrail.threads import afrom_network, network_loop
from rfs_guardrail.upstream.http import ModelServer, parse_url
from rfs_guardrail.upstream.protocols import Ollama, OpenAI, is_from_ollama, loading_options
from rfs_guardrail.upstream.wire import Json, json_events, nonsense

_log = logging.getLogger("rfs_guardrail")
_OLLAMA_PORT = 11434
_OLLAMA_GREETING = b"Ollama is running"
_MOST_MODELS = 32
_REFUSALS = (400, 422, 500, 501)  # llama.cpp gives 500 if a chat template raises
CONTINUING = {"continue_final_message": True, "add_generation_prompt": False}
"""Has vLLM and SGLang go on from an assistant's opening words, as others do unasked."""
_OTHER_CAUSES = ("too long", "too large", "too many", "length", "context", "not found", "no such")


class Upstream:
    """An OpenAI-compatible server, or Ollama, which is spoken to in its own API once it is recognised.

    `timeout` is the longest silence in seconds. `options` are added to every request. `context_size` is the number of
    tokens that Ollama makes room for. Threads and event loops can share an Upstream, and there is nothing to close.
    """

    def __init__(
        self,
        url: str,
        model: str | None = None,
        *,
        api_key: str | None = None,
        timeout: float = 600,
        retries: int = 3,
        options: Mapping[str, Any] | None = None,
        context_size: int | None = None,
    ) -> None:
        if not timeout > 0 or retries < 0:
            raise InputError("timeout must be above 0, and retries at least 0.")
        if context_size is not None and (type(context_size) is not int or context_size < 1):
            raise InputError(f"context_size is {context_size!r:.40}. Give a number of tokens, such as 16384.")
        address = parse_url(url)
        path = address.path.rstrip("/").removesuffix("/completions").removesuffix("/chat")
        path = path or ("/api" if address.port == _OLLAMA_PORT else "/v1")
        endpoint = ModelServer(address, path, api_key, timeout)
        self.url = endpoint.url
        """Without credentials, so it can be shown."""
        self.model = model
        self.options = dict(options or {})
        self.client = ChatClient(endpoint, retries, context_size)

    def __repr__(self) -> str:
        return f"Upstream({self.url!r}, {self.model!r})"


class ChatClient:
    """Sends chat requests to one server, from any event loop. Raises UpstreamError."""

    def __init__(self, endpoint: ModelServer, retries: int, context_size: int | None) -> None:
        self._endpoint, self._retries, self._context_size = endpoint, retries, context_size
        self._native = endpoint.url.endswith("/api")
        self._warned = False
        self.loaded_with: dict[str, Json] = {}
        """For Ollama's models that were asked lately, the options by which the last request had each one loaded."""

    def chunks(
        self, request: Json, optional: Json | None = None, *, most_retries: int | None = None
    ) -> AsyncGenerator[Json, None]:
        """Stream a reply in OpenAI's chunks. Closing the stream hangs up.

        The `optional` fields are added to the request, unless the server refuses them.
        """
        retries = self._retries if most_retries is None else min(self._retries, most_retries)
        return afrom_network(self._negotiated(request, optional or {}, retries))

    async def continuation(self, request: Json, optional: Json, words: str) -> AsyncGenerator[Json, None]:
        """Stream a reply that goes on from these words, if there are any. A server that refuses that begins anew."""
        begun = False
        if words:
            opened = request | {"messages": with_opening(request["messages"], words)}
            try:
                async with aclosing(self.chunks(opened, optional | CONTINUING)) as chunks:
                    async for chunk in chunks:
                        begun = True
                        yield chunk
            except UpstreamError as error:
                if begun or error.status not in _REFUSALS:
                    raise
        if not begun:
            async with aclosing(self.chunks(request, optional)) as chunks:
                async for chunk in chunks:
                    yield chunk

    async def models(self) -> list[Json]:
        """List the models on offer."""
        return [model async for model in afrom_network(self._models())]

    async def is_ollama(self) -> bool:
        """Whether the server offers Ollama's own API."""
        return self._native or await asyncio.wrap_future(
            asyncio.run_coroutine_threadsafe(self._go_native(), network_loop())
        )

    def relay(self, path: str, body: str | None) -> AsyncGenerator[bytes, None]:
        """POST a body as it is to a path of the server, or GET without one. Yield the content type, then the reply."""
        return afrom_network(self._relay(path, body))

    async def _relay(self, path: str, body: str | None) -> AsyncGenerator[bytes, None]:
        async with self._endpoint.reply(path, body, 0 if body is None else self._retries) as response:
            yield response.headers.get("content-type", "").encode()
            async for data in response.aiter_bytes():
                yield data

    def _protocol(self) -> OpenAI:
        key = "reasoning_content" if self._endpoint.url.endswith("/api") else "reasoning"  # as its /v1 names it
        return Ollama(self._context_size, key) if self._native else OpenAI()

    def loading_request(self, request: Json) -> Json:
        """Turn a request into one that has Ollama load its model as chats will need it, and write nothing."""
        return Ollama(self._context_size).request(request | {"messages": [], "stream": False})

    def kept_whole(self, request: Json) -> Json:
        """Prepare a request that is passed on to Ollama's own API, so that its prompt is not shortened."""
        return Ollama(self._context_size).kept_whole(request)

    async def _go_native(self) -> bool:
        """Switch to Ollama's own API for good, if the server greets as Ollama does."""
        with suppress(UpstreamError):
            async with self._endpoint.reply("/") as response:
                self._native |= (await anext(response.aiter_bytes(), b"")).startswith(_OLLAMA_GREETING)
        return self._native

    async def _models(self) -> AsyncGenerator[Json, None]:
        protocol = self._protocol()
        async with self._endpoint.reply(protocol.models_path) as response:
            listings = [listing async for listing in json_events(response.aiter_bytes())]
            for model in protocol.models(listings[0] if listings else {}):
                yield model

    async def _negotiated(self, request: Json, optional: Json, retries: int) -> AsyncGenerator[Json, None]:
        if self._context_size and not (self._native or await self._go_native()):
            await anext(self._models(), None)  # if the server is down, this says so
            raise InputError(
                f"Only Ollama's own API takes a context size, and {self._endpoint.url} does not offer it. "
                "Leave it out, and set the size when you start that server."
            )
        while True:
            begun, native = False, self._native
            try:
                async with aclosing(self._chunks(optional | request, retries)) as chunks:
                    async for chunk in chunks:
                        if not (begun or native) and await self._must_start_over(chunk):
                            break
                        begun = True
                        yield chunk
                    else:
                        return
            except UpstreamError as error:
                if begun or not (refused := refused_fields(optional.keys() - request.keys(), error)):
                    raise
                optional = {key: value for key, value in optional.items() if key not in refused}

    def _note_loading(self, sent: Json) -> None:
        if len(self.loaded_with) >= _MOST_MODELS:
            self.loaded_with.clear()
        self.loaded_with[str(sent.get("model")).removesuffix(":latest")] = loading_options(sent["options"])

    async def _must_start_over(self, first: Json) -> bool:
        """Whether a reply shows Ollama behind /v1, which may have dropped messages, and its own API can be reached."""
        if self._warned or not is_from_ollama(first):
            return False
        if not await self._go_native():
            self._warned = True
            _log.warning(
                "%s is Ollama's /v1, which drops old messages when a conversation outgrows its context. The verdict "
                "is then about another prompt. Give a URL that reaches its /api, which refuses instead.",
                self._endpoint.url,
            )
        return self._native

    async def _chunks(self, request: Json, retries: int) -> AsyncGenerator[Json, None]:
        """One exchange, which fails unless every choice gets its finish reason."""
        protocol, finished = self._protocol(), dict[int, bool]()
        streams = defaultdict[int, harmony.ChannelStream](harmony.ChannelStream)

        def with_channels_apart(chunk: Json) -> Json:
            choices = [openai.changed(choice, "delta", streams[choice["index"]].feed) for choice in chunk["choices"]]
            return chunk | {"choices": choices}

        sent = protocol.request(request)
        if self._native:
            self._note_loading(sent)
        body = json.dumps(sent)  # as ASCII, which even half of a surrogate pair survives
        try:
            async with self._endpoint.reply(protocol.chat_path, body, retries) as response:
                async for event in json_events(response.aiter_bytes()):
                    chunk = protocol.chunk(event)
                    for choice in chunk["choices"]:
                        finished[choice["index"]] = finished.get(choice["index"]) or bool(choice.get("finish_reason"))
                    yield with_channels_apart(chunk)
        except UpstreamError as error:
            raise protocol.explained(error) from None
        if not finished:
            raise nonsense("it has no choices")
        if unfinished := [index for index, done in finished.items() if not done]:
            if not protocol.gave_up:
                raise UpstreamError("The upstream's reply broke off with no finish reason. Its log may have the cause.")
            endings = [{"index": index, "delta": {}, "finish_reason": "length"} for index in unfinished]
            yield with_channels_apart({"choices": endings})


def refused_fields(optional: set[str], error: UpstreamError) -> set[str]:
    """The optional fields to do without: those that an error names, or all if it has no clear cause."""
    message = str(error).lower()
    said = message.replace("upstream", "")
    named = {field for field in optional if field.removeprefix("top_").removesuffix("s") in said}
    if "stream" in named:  # the error may be about the stream's options, or about another field in a stream
        named = named - {"stream"} or {"stream", "stream_options"} & optional
    unexplained = error.status in (400, 422, 501) and not any(cause in message for cause in _OTHER_CAUSES)
    return named or (optional if unexplained else set())
