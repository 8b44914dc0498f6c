"""The two kinds of upstream: where they take requests, and how their replies end. One object serves one request."""

import re

from rfs_guardrail.chat.codecs import ollama, openai
from rfs_guardrail.chat.fields import Json, mapping_in, without
from rfs_guardrail.errors import InputError, UpstreamError
from rfs_guardrail.upstream.wire import nonsense

_LOADING = ("num_ctx", "num_batch", "num_gpu", "main_gpu", "num_thread", "use_mmap", "use_mlock", "draft_num_predict")
OVERFLOWS = (
    "exceeds the context length",
    "longer than the context length",
    "exceeds the available context size",
    "maximum context length",
)
"""How Ollama, llama.cpp and vLLM say that a conversation does not fit."""


class OpenAI:
    """vLLM, SGLang, llama.cpp, LM Studio, and Ollama's /v1."""

    chat_path = "/v1/chat/completions"
    models_path = "/v1/models"
    gave_up = False
    """Whether a reply that ends here, with no finish reason, was cut off. Ollama ends one so when it loops."""
    lets_shift = False
    """Whether the server is left to write past the end of its context, so that this has to be found out afterwards."""

    def request(self, request: Json) -> Json:
        return without(request, ollama.OLLAMA_ONLY)

    def chunk(self, event: Json) -> Json:
        try:
            return self._chunk(event)
        except InputError as error:
            raise nonsense(str(error).rstrip(".")) from None

    def _chunk(self, event: Json) -> Json:
        chunk = openai.as_chunk(event)
        for choice in chunk["choices"]:
            if choice.get("finish_reason") == "error":
                raise UpstreamError("The upstream gave up on the answer with an error. Its log has the cause.")
            if is_from_ollama(event):
                delta = openai.read(choice["delta"])
                self.gave_up = bool(delta.content or delta.reasoning)  # after an error, its last delta is empty
        return chunk

    def explained(self, error: UpstreamError) -> UpstreamError:
        """Add the remedy to an error of this kind of server."""
        return error

    def models(self, listing: Json) -> list[Json]:
        return named_entries(listing.get("data"), "id")


class Ollama(OpenAI):
    """Ollama's own API. Unlike its /v1, it can be told never to drop a part of the conversation."""

    chat_path = "/api/chat"
    models_path = "/api/tags"
    gave_up = True

    def __init__(
        self, context_size: int | None = None, reasoning_key: str = "reasoning_content", *, lets_shift: bool = False
    ) -> None:
        self.lets_shift = lets_shift
        self._reasoning_key = reasoning_key
        self._context = {"num_ctx": context_size} if context_size else {}
        self._calls = 0

    def request(self, request: Json) -> Json:
        return self.kept_whole(without(ollama.own_request(request), *ollama.KEEP_ALL))

    def kept_whole(self, request: Json) -> Json:
        """Give a request in Ollama's own form our context size, and have it refused if it does not fit."""
        keep = without(ollama.KEEP_ALL, "shift") if self.lets_shift else ollama.KEEP_ALL
        return keep | request | {"options": self._context | mapping_in(request.get("options"))}

    def _chunk(self, event: Json) -> Json:
        chunk = ollama.as_chunk(event, self._reasoning_key, self._calls)
        self._calls += len(openai.read(chunk["choices"][0]["delta"]).tool_calls)
        return chunk

    def explained(self, error: UpstreamError) -> UpstreamError:
        if not any(words in str(error) for words in OVERFLOWS):
            return error
        remedy = "Shorten the conversation, or give Ollama more room with --context-size, or Upstream(context_size=)."
        return UpstreamError(f"{error}. {remedy}", error.status)

    def models(self, listing: Json) -> list[Json]:
        return [{"id": model["name"]} for model in named_entries(listing.get("models"), "name")]


def loading_options(options: Json) -> Json:
    """Keep those of Ollama's options whose change makes it load a model anew."""
    return {key: value for key, value in options.items() if key in _LOADING}


def reloads_for_shift(version: object) -> bool:
    """Whether this version of Ollama loads a model anew for a request whose `shift` differs from the last one's."""
    numbers = re.match(r"(\d{1,4})\.(\d{1,4})", str(version))
    return bool(numbers and (int(numbers[1]), int(numbers[2])) >= (0, 30))


def is_from_ollama(chunk: Json) -> bool:
    return chunk.get("system_fingerprint") == "fp_ollama"


def named_entries(entries: object, key: str) -> list[Json]:
    if not isinstance(entries, list):
        raise nonsense("it has no list of models")
    return [entry for entry in entries if isinstance(entry, dict) and isinstance(entry.get(key), str)]
