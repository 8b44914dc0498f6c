"""OpenAI's chat protocol. Inside the library, every request and every chunk has its shape."""

import json
import uuid
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from rfs_guardrail.chat.chat_shapes import with_arguments
from rfs_guardrail.chat.content import reasoning_text, reply_text
from rfs_guardrail.errors import InputError, UpstreamError, explain
from rfs_guardrail.upstream.wire import Json, nonsense

OLLAMA_ONLY = "ollama"
"""The key of a request that holds the fields of an Ollama client for which other servers have no use."""


class KnownFields(BaseModel):
    """Checks the fields that we read. All others pass as they are."""

    model_config = ConfigDict(strict=True)


class _FunctionFields(KnownFields):
    name: str | None = None
    arguments: str | Json | None = None


class _ToolCallFields(KnownFields):
    index: int | None = None
    function: _FunctionFields | None = None


class MessageFields(KnownFields):
    content: str | list[Json] | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    thinking: str | None = None
    tool_calls: list[_ToolCallFields] | None = None


class _ChoiceFields(KnownFields):
    index: int = 0
    delta: MessageFields | None = None
    message: MessageFields | None = None
    finish_reason: str | None = None


class _UsageFields(KnownFields):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _CompletionFields(KnownFields):
    model: str | None = None
    choices: list[_ChoiceFields] | None = None
    usage: _UsageFields | None = None


class OpenAI:
    """vLLM, SGLang, llama.cpp, LM Studio, and Ollama's /v1. One object serves one request."""

    chat_path = "/v1/chat/completions"
    models_path = "/v1/models"

    def __init__(self) -> None:
        self._ollama_was_writing = False

    def request(self, request: Json) -> Json:
        return {key: value for key, value in request.items() if key != OLLAMA_ONLY}

    def chunk(self, event: Json) -> Json:
        """Check one event of the reply, and make a chunk of it. A whole completion becomes one chunk."""
        check_fields(_CompletionFields, event)
        choices = []
        for choice in event.get("choices") or ():
            if choice.get("finish_reason") == "error":
                raise UpstreamError("The upstream gave up on the answer with an error. Its log has the cause.")
            rest = {key: value for key, value in choice.items() if key != "message"}
            delta = _without_parts(choice.get("delta") or choice.get("message") or {})
            choices.append({"index": 0, **rest, "delta": delta})
            # After an error, Ollama's last delta is empty.
            self._ollama_was_writing = is_from_ollama(event) and bool(delta.get("content") or delta.get("reasoning"))
        return event | {"choices": choices}

    @property
    def gave_up(self) -> bool:
        """Whether a reply that ends here, with no finish reason, was cut off. Ollama ends one so when it loops."""
        return self._ollama_was_writing

    def explained(self, error: UpstreamError) -> UpstreamError:
        """Add the remedy to an error of this kind of server."""
        return error

    def models(self, listing: Json) -> list[Json]:
        return named_entries(listing.get("data"), "id")


def is_from_ollama(chunk: Json) -> bool:
    return chunk.get("system_fingerprint") == "fp_ollama"


def tool_call(index: int, name: str | None, arguments: object, call_id: str | None = None) -> Json:
    function = {"name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)}
    return {"index": index, "id": call_id or new_call_id(), "type": "function", "function": function}


def new_call_id() -> str:
    return f"call_{uuid.uuid4().hex[:12]}"


def usage_of(read: int, written: int) -> Json:
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def with_parsed_arguments(message: Mapping[str, Any]) -> Json:
    """OpenAI sends a tool call's arguments as JSON text. Ollama and chat templates take an object."""
    return with_arguments(message, as_text=False) if message.get("tool_calls") else dict(message)


def _without_parts(message: Json) -> Json:
    """Turn a `content` that is a list of thinking and text parts, as Mistral's API has it, into the usual fields."""
    if not isinstance(parts := message.get("content"), list):
        return message
    try:
        answer, thought = reply_text(parts), reasoning_text(parts)
    except InputError as error:
        raise nonsense("a part of its content has no text") from error
    return message | {"content": answer} | ({"reasoning_content": thought} if thought else {})


def as_mapping(value: object) -> Json:
    return dict(value) if isinstance(value, Mapping) else {}


def named_entries(entries: object, key: str) -> list[Json]:
    if not isinstance(entries, list):
        raise nonsense("it has no list of models")
    return [entry for entry in entries if isinstance(entry, dict) and isinstance(entry.get(key), str)]


def check_fields(shape: type[KnownFields], event: Json) -> None:
    try:
        shape.model_validate(event)
    except ValidationError as error:
        raise nonsense(explain(error)) from None
