"""A LangChain chat model as the examiner. LangChain is not imported, since a caller who has such a model has it."""

from __future__ import annotations

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from pydantic import BaseModel

from rfs_guardrail.chat.codecs import openai
from rfs_guardrail.chat.fields import Json, list_in, mapping_in, text_in, without
from rfs_guardrail.checks.examining.remote import AT_ONCE, Output, RemoteExaminer, tokens_in
from rfs_guardrail.errors import UpstreamError
from rfs_guardrail.upstream.reply import Usage

_NAMES = ("model_name", "model", "model_id")
_ADDRESSES = ("base_url", "openai_api_base", "api_base", "azure_endpoint", "deployment_name")
_LIMITS = ("max_tokens", "num_predict", "max_output_tokens", "max_new_tokens")
_OWN_FIELDS = ("temperature", "logprobs", "top_logprobs", "presence_penalty", "repeat_penalty", "reasoning_effort")
_SHAPING = ("stop", "stop_sequences", "n", "format", "logit_bias", "frequency_penalty", "reasoning", "thinking")
_ROUTING = ("provider", "user", "cache_salt")
_TIMEOUT = 600.0  # seconds; many chat models have none of their own
_MOST_THREADS = 8 * AT_ONCE  # a call that was given up keeps its thread until the server hangs up


def is_chat_model(model: object) -> bool:
    return any(kind.__name__ == "BaseChatModel" for kind in type(model).__mro__)


def unwrapped(model: Any) -> Any:
    """Take off bound tools and callbacks, retries, fallbacks and our own guard. The entrance test is of one model."""
    if is_chat_model(model):
        is_guarded = model._llm_type == "rfs-guardrail" and model.model is not None
        return unwrapped(model.model) if is_guarded else model
    if hasattr(model, "invoke"):
        for key in ("bound", "runnable", "default"):
            if key in vars(model):
                return unwrapped(vars(model)[key])
    return model


class ChatModelExaminer(RemoteExaminer):
    """Asks copies of a chat model. It calls `invoke` on threads, since an async client belongs to the caller's loop."""

    def __init__(self, model: Any) -> None:
        fields = vars(model)
        name = text_in(fields, *_NAMES) or type(model).__name__
        self._is_pipeline = hasattr(fields.get("llm"), "pipeline")
        at_once, threads = (1, 1) if self._is_pipeline else (AT_ONCE, _MOST_THREADS)
        identity = f"{name} by {type(model).__qualname__} at {text_in(fields, *_ADDRESSES)}"
        super().__init__(name, identity, _TIMEOUT, at_once)
        self._model = model
        self._threads = cache(lambda _process: ThreadPoolExecutor(threads, "rfs-examiner"))  # a fork loses them

    def may_be_writing(self) -> bool:
        """The application's own calls of the model cannot be seen from here."""
        return True

    async def send(self, messages: list[Json], most_tokens: int, optional: Json) -> Output:
        return await asyncio.wrap_future(self._threads(os.getpid()).submit(self._call, messages, most_tokens, optional))

    def _call(self, messages: list[Json], most_tokens: int, optional: Json) -> Output:
        arguments: Json = {}
        if self._is_pipeline:
            arguments = {"skip_prompt": True, "pipeline_kwargs": {"max_new_tokens": most_tokens, "do_sample": False}}
        try:
            message = self._copy(most_tokens, optional).invoke(messages, **arguments)
        except Exception as error:  # noqa: BLE001 - each provider has its own
            status = getattr(error, "status_code", None)
            raise UpstreamError(
                f"The chat model failed: {error}", status if isinstance(status, int) else None
            ) from None

        metadata, counts = message.response_metadata, message.usage_metadata or {}
        entries = metadata.get("logprobs")
        if not isinstance(entries, list):
            entries = list_in(mapping_in(entries), "content")
        return Output(
            str(message.text),
            text_in(message.additional_kwargs, *openai.REASONING_KEYS),
            tokens_in([entry.model_dump() if isinstance(entry, BaseModel) else entry for entry in entries]),
            openai.finish_reason_of(metadata) in ("length", "max_tokens"),
            Usage(counts.get("input_tokens", 0), counts.get("output_tokens", 0)),
        )

    def _copy(self, most_tokens: int, optional: Json) -> Any:
        """Set those fields that the model's class has. Without callbacks, no watcher takes this for an answer."""
        fields = vars(self._model)
        changes: Json = {"callbacks": None, "cache": False, "disable_streaming": True, "streaming": False}
        changes |= dict.fromkeys(_SHAPING) | dict.fromkeys(_LIMITS, most_tokens)
        changes |= {key: optional.get(key) for key in _OWN_FIELDS}
        if "num_predict" in fields and optional.get("reasoning_effort") == "none":
            changes["reasoning"] = False  # ChatOllama's switch
        if "reasoning_effort" in optional:
            changes["thinking_budget"] = 0
        if "extra_body" in fields:  # a client of OpenAI's API, which passes these on as they are
            routing = {key: value for key, value in mapping_in(fields["extra_body"]).items() if key in _ROUTING}
            changes["extra_body"] = routing | without(optional, *(key for key in _OWN_FIELDS if key in fields))
            changes["model_kwargs"] = {key: value for key, value in fields["model_kwargs"].items() if key in _ROUTING}
        return self._model.model_copy(update={key: value for key, value in changes.items() if key in fields})
