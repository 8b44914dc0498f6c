"""A model server that writes chat completions."""

import asyncio
import json
import logging
from collections import defaultdict
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

from rfs_guardrail.chat.codecs import harmony, openai
from rfs_guardrail.chat.fields import list_in, mapping_in, without
from rfs_guardrail.chat.prompt import with_opening
from rfs_guardrail.errors import InputError, UpstreamError
from rfs_guardrail.threads import afrom_network, network_loop
from rfs_guardrail.upstream.http import ModelServer, parse_url
from rfs_guardrail.upstream.protocols import Ollama, OpenAI, is_from_ollama, loading_options, reloads_for_shift
from rfs_guardrail.upstream.sharpening import Sharpening
from rfs_guardrail.upstream.wire import Json, json_events, loads, nonsense

_log = logging.getLogger("rfs_guardrail")
_OLLAMA_PORT = 11434
_OLLAMA_GREETING = b"Ollama is running"
_MOST_MODELS = 32
_REFUSALS = (400, 422, 500, 501)  # llama.cpp gives 500 if a chat template raises
CONTINUING = {"continue_final_message": True, "add_generation_prompt": False}
"""Has vLLM and SGLang go on from an assistant's opening words, as others do unasked."""
_STREAMING = ("stream", "stream_options")
_LOGPROBS = ("logprobs", "top_logprobs")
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
        self.timeout = timeout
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
        self._lets_shift: bool | None = None
        self._sharpening = Sharpening(partial(self._chunks, retries=0))
        self.writing = 0
        """How many answers the server is writing for this client. An examiner's question may wait behind them."""
        self.loaded_with: dict[str, Json] = {}
        """For Ollama's models that were asked lately, the options by which the last request had each one loaded."""

    def chunks(
        self, request: Json, optional: Json | None = None, *, most_retries: int | None = None, live: bool = False
    ) -> AsyncGenerator[Json, None]:
        """Stream a reply in OpenAI's chunks. Closing the stream hangs up.

        The `optional` fields are added to the request, unless the server refuses them. Unless somebody reads along
        `live`, a reply comes as one chunk if that is the only way to get its log-probabilities.
        """
        retries = self._retries if most_retries is None else min(self._retries, most_retries)
        chunks = self._negotiated(request, optional or {}, retries, must_stream=live and bool(request.get("stream")))
        return afrom_network(self._counted(chunks) if most_retries is None else chunks)

    async def _counted(self, chunks: AsyncGenerator[Json, None]) -> AsyncGenerator[Json, None]:
        self.writing += 1
        try:
            async with aclosing(chunks):
                async for chunk in chunks:
                    yield chunk
        finally:
            self.writing -= 1

    async def continuation(
        self, request: Json, optional: Json, words: str, *, live: bool = True
    ) -> AsyncGenerator[Json, None]:
        """Stream a reply that goes on from these words, if there are any. A server that refuses that begins anew."""
        begun = False
        if words:
            opened = request | {"messages": with_opening(request["messages"], words)}
            try:
                async with aclosing(self.chunks(opened, optional | CONTINUING, live=live)) as chunks:
                    async for chunk in chunks:
                        begun = True
                        yield chunk
            except UpstreamError as error:
                if begun or error.status not in _REFUSALS:
                    raise
        if not begun:
            async with aclosing(self.chunks(request, optional, live=live)) as chunks:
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

    async def fetch(self, path: str, body: str | None = None) -> Json:
        """Return the JSON object that a path of the server answers with, or an empty one if it answers otherwise."""
        _, *parts = [part async for part in self.relay(path, body)]
        return mapping_in(loads(b"".join(parts)))

    def relay(self, path: str, body: str | None) -> AsyncGenerator[bytes, None]:
        """POST a body as it is to a path of the server, or GET without one. Yield the content type, then the reply."""
        return afrom_network(self._relay(path, body))

    async def _relay(self, path: str, body: str | None) -> AsyncGenerator[bytes, None]:
        async with self._endpoint.reply(path, body, 0 if body is None else self._retries) as response:
            yield response.headers.get("content-type", "").encode()
            async for data in response.aiter_bytes():
                yield data

    async def _ollama(self) -> Ollama:
        if self._lets_shift is None:
            with suppress(UpstreamError):
                self._lets_shift = reloads_for_shift((await self.fetch("/api/version")).get("version"))
        key = "reasoning_content" if self._endpoint.url.endswith("/api") else "reasoning"  # as its /v1 names it
        return Ollama(self._context_size, key, lets_shift=bool(self._lets_shift))

    async def loading_request(self, request: Json) -> Json:
        """Turn a request into one that has Ollama load its model as chats will need it, and write nothing."""
        return (await self._ollama()).request(request | {"messages": [], "stream": False})

    async def kept_whole(self, request: Json) -> Json:
        """Prepare a request that is passed on to Ollama's own API, so that its prompt is not shortened."""
        return (await self._ollama()).kept_whole(request)

    async def _go_native(self) -> bool:
        """Switch to Ollama's own API for good, if the server greets as Ollama does."""
        with suppress(UpstreamError):
            async with self._endpoint.reply("/") as response:
                self._native |= (await anext(response.aiter_bytes(), b"")).startswith(_OLLAMA_GREETING)
        return self._native

    async def _models(self) -> AsyncGenerator[Json, None]:
        protocol = Ollama() if self._native else OpenAI()
        async with self._endpoint.reply(protocol.models_path) as response:
            listings = [listing async for listing in json_events(response.aiter_bytes())]
            for model in protocol.models(listings[0] if listings else {}):
                yield model

    async def _negotiated(
        self, request: Json, optional: Json, retries: int, *, must_stream: bool
    ) -> AsyncGenerator[Json, None]:
        if self._context_size and not (self._native or await self._go_native()):
            await anext(self._models(), None)  # if the server is down, this says so
            raise InputError(
                f"Only Ollama's own API takes a context size, and {self._endpoint.url} does not offer it. "
                "Leave it out, and set the size when you start that server."
            )
        while True:
            begun, native, sent = False, self._native, _with_optional(request, optional)
            try:
                async with aclosing(self._chunks(sent, retries)) as chunks:
                    async for chunk in chunks:
                        if not (begun or native) and await self._must_start_over(chunk):
                            break
                        begun = True
                        yield await self._sharpening.marked(chunk, sent)
                    else:
                        return
            except UpstreamError as error:
                if begun:
                    raise
                if not native and refuses_logprobs_in_streams(sent, error):
                    request, optional = _with_logprobs_anyway(request, optional, must_stream=must_stream)
                elif refused := refused_fields({key for key in optional if sent[key] != request.get(key)}, error):
                    optional = without(optional, *refused)
                else:
                    raise

    async def _has_shifted(self, sent: Json, usage: Json) -> bool:
        """Whether Ollama wrote past the end of its context, for which it drops the start of the conversation."""
        if usage["completion_tokens"] < 2:
            return False
        size = sent["options"].get("num_ctx")
        with suppress(UpstreamError):
            for running in map(mapping_in, list_in(await self.fetch("/api/ps"), "models")):
                if _without_tag(running.get("name")).casefold() == _without_tag(sent.get("model")).casefold():
                    size = running.get("context_length") or size
        return isinstance(size, int) and usage["total_tokens"] > size

    def _note_loading(self, sent: Json) -> None:
        if len(self.loaded_with) >= _MOST_MODELS:
            self.loaded_with.clear()
        self.loaded_with[_without_tag(sent.get("model"))] = loading_options(sent["options"])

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
        protocol = await self._ollama() if self._native else OpenAI()
        finished: dict[int, bool] = {}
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
                    if protocol.lets_shift and "usage" in chunk and await self._has_shifted(sent, chunk["usage"]):
                        chunk["choices"][0]["finish_reason"] = "length"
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


def _without_tag(model: object) -> str:
    return str(model).removesuffix(":latest")


def _with_optional(request: Json, optional: Json) -> Json:
    """A request's own fields stand, except that it may get more alternatives for each token than it asks for."""
    sent, own = optional | request, request.get("top_logprobs")
    if isinstance(own, int) and 0 <= own < optional.get("top_logprobs", 0):
        sent["top_logprobs"] = optional["top_logprobs"]
    return sent


def refuses_logprobs_in_streams(sent: Json, error: UpstreamError) -> bool:
    """llama.cpp, and servers that are built on it, do that whenever a tool is on offer."""
    asked = {field for field in ("logprobs", "stream") if sent.get(field)}
    return _named_fields(asked, error) == {"logprobs", "stream"}


def _with_logprobs_anyway(request: Json, optional: Json, *, must_stream: bool) -> tuple[Json, Json]:
    """Ask for a whole reply. If it has to be a stream, ask under llama.cpp's own name, which it allows there."""
    if not must_stream:
        return without(request, *_STREAMING), without(optional, *_STREAMING)
    count = _with_optional(request, optional).get("top_logprobs") or 1
    return without(request, *_LOGPROBS), without(optional, *_LOGPROBS) | {"n_probs": count}


def _named_fields(fields: set[str], error: UpstreamError) -> set[str]:
    said = str(error).lower().replace("upstream", "")
    return {field for field in fields if field.removeprefix("top_").removesuffix("s") in said}


def refused_fields(optional: set[str], error: UpstreamError) -> set[str]:
    """The optional fields to do without: those that an error names, or all if it has no clear cause."""
    message = str(error).lower()
    named = _named_fields(optional, error)
    if "stream" in named:  # the error may be about the stream's options, or about another field in a stream
        named = named - {"stream"} or {*_STREAMING} & optional
    unexplained = error.status in (400, 422, 501) and not any(cause in message for cause in _OTHER_CAUSES)
    return named or (optional if unexplained else set())
