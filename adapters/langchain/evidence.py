"""Has a client of the Guard's own upstream ask for the log-probabilities and the reasoning that a verdict needs."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Mapping
from contextlib import aclosing, closing
from itertools import chain, islice
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import httpx

from rfs_guardrail.chat.fields import Json, without
from rfs_guardrail.errors import UpstreamError
from rfs_guardrail.records.logprobs import ALTERNATIVES
from rfs_guardrail.upstream.client import Upstream, refused_fields, refuses_logprobs_in_streams

T = TypeVar("T")
KEEPS_REASONING = "rfs_guardrail_keeps_reasoning"
"""The key in a call's metadata which says that any reasoning will be in the reply."""
WANTS_LOGPROBS = "rfs_guardrail_wants_logprobs"
"""The key in a call's metadata which says that a reply without log-probabilities has lost them."""
_OLLAMA = "chat-ollama"
_CLIENTS = (_OLLAMA, "openai-chat", "chat-deepseek")
_LOGPROBS = {"logprobs": True, "top_logprobs": ALTERNATIVES}
_accepted = WeakKeyDictionary[Upstream, dict[tuple[object, ...], Json]]()
"""For each sort of call that has gone through, the fields that the server did not refuse."""


def is_client_of(upstream: Upstream, model: Any, arguments: Mapping[str, Any]) -> bool:
    """Whether a call goes to this server's chat API. OpenAI's Responses API has other fields."""
    if model._llm_type not in _CLIENTS:
        return False
    uses_responses = getattr(model, "_use_responses_api", None)
    if uses_responses and uses_responses({**model.model_kwargs, **arguments}):
        return False
    client = getattr(model, "root_client", None) or getattr(getattr(model, "_client", None), "_client", None)
    return _server_at(getattr(client, "base_url", "")) == _server_at(upstream.url)


def _server_at(url: object) -> tuple[object, ...]:
    address = httpx.URL(str(url))
    host = "127.0.0.1" if address.host == "localhost" else address.host
    return address.scheme, host, address.port, address.path.rstrip("/").removesuffix("/v1").removesuffix("/api")


class EvidenceCall:
    """One call, made on a copy of the model with the settings that its user left open.

    If the server refuses a setting, the call is made again without it. Each method's `call` takes that copy.
    """

    def __init__(self, upstream: Upstream, model: Any, arguments: Mapping[str, Any]) -> None:
        self._model = model
        self._own = {**vars(model), **getattr(model, "model_kwargs", {}), **arguments}
        self._own |= self._own.get("extra_body") or {}
        self._accepted = _accepted.setdefault(upstream, {})
        name = self._own.get("model") or self._own.get("model_name")
        self._sort = model._llm_type, name, bool(self._own.get("tools"))
        self._wants_logprobs = False not in (self._own.get("logprobs"), upstream.options.get("logprobs"))
        wanted = _LOGPROBS | ({"think": True} if model._llm_type == _OLLAMA else {})
        self._fields = self._accepted.get(self._sort, wanted)

    def generate(self, call: Callable[[Any], T]) -> T:
        while True:
            try:
                result = call(self._copy())
            except Exception as error:
                if not self._gives_way(error):
                    raise
            else:
                self._accepted[self._sort] = self._fields
                return result

    async def agenerate(self, call: Callable[[Any], Awaitable[T]]) -> T:
        while True:
            try:
                result = await call(self._copy())
            except Exception as error:
                if not self._gives_way(error):
                    raise
            else:
                self._accepted[self._sort] = self._fields
                return result

    def stream(self, call: Callable[[Any], Generator[T, None, None]]) -> Generator[T, None, None]:
        yield from self.generate(lambda model: begun(call(model)))

    async def astream(self, call: Callable[[Any], AsyncGenerator[T, None]]) -> AsyncGenerator[T, None]:
        async with aclosing(await self.agenerate(lambda model: abegun(call(model)))) as chunks:
            async for chunk in chunks:
                yield chunk

    @property
    def _added(self) -> Json:
        """The fields that we add, by the server's names for them."""
        own = self._own | {"think": self._own.get("reasoning")}
        fields = self._fields if self._wants_logprobs else without(self._fields, *_LOGPROBS, "n_probs")
        return {name: value for name, value in fields.items() if own.get(name) is None}

    def _copy(self) -> Any:
        added = self._added
        update = without(added, "think", "n_probs")
        marks = {KEEPS_REASONING: self._model._llm_type == _OLLAMA, WANTS_LOGPROBS: self._wants_logprobs}
        update["metadata"] = {**(self._model.metadata or {}), **marks}
        if "think" in added:  # Ollama thinks anyway if the model can, but the client drops that unless it asked
            update["reasoning"] = True
        if "n_probs" in added:
            update["extra_body"] = {**(self._model.extra_body or {}), "n_probs": added["n_probs"]}
        return self._model.model_copy(update=update)

    def _gives_way(self, error: Exception) -> bool:
        """Leave out what the server has refused, and say whether another try could help."""
        status, added = getattr(error, "status_code", None), self._added
        if not isinstance(status, int):
            return False
        refusal = UpstreamError(str(error), status)
        if self._model._llm_type != _OLLAMA and refuses_logprobs_in_streams(added | {"stream": True}, refusal):
            self._fields = {"n_probs": ALTERNATIVES}  # llama.cpp's own name, which it allows there
            return True
        refused = refused_fields(set(added), refusal)
        self._fields = without(self._fields, *refused)
        return bool(refused)


def begun(chunks: Generator[T, None, None]) -> Generator[T, None, None]:
    """Wait for a stream's first chunk, so that its request has been accepted, and return the whole stream."""
    first = list(islice(chunks, 1))

    def whole() -> Generator[T, None, None]:
        with closing(chunks):
            yield from chain(first, chunks)

    return whole()


async def abegun(chunks: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
    first = await anext(chunks, None)

    async def whole() -> AsyncGenerator[T, None]:
        async with aclosing(chunks):
            if first is not None:
                yield first
            async for chunk in chunks:
                yield chunk

    return whole()
