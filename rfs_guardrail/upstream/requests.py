"""Builds chat requests: which model to ask, and with which settings."""

from collections.abc import Sequence
from typing import Any

from rfs_guardrail.chat.codecs import read_messages
from rfs_guardrail.chat.prompt import opening_words
from rfs_guardrail.errors import InputError, UpstreamError
from rfs_guardrail.records.logprobs import ALTERNATIVES
from rfs_guardrail.settings import Sampling
from rfs_guardrail.upstream.client import CONTINUING, Upstream
from rfs_guardrail.upstream.names import same_model
from rfs_guardrail.upstream.wire import Json


async def served_model(upstream: Upstream, scorer: str) -> str:
    """Choose the model to ask: the one that was named, else the scorer's namesake, else the only one on offer."""
    if upstream.model:
        return upstream.model
    try:
        names = [model["id"] for model in await upstream.client.models()]
    except UpstreamError:  # the request itself will say what is wrong, if anything is
        return scorer
    model = model_among(names, scorer)
    if model is None:
        raise InputError(f"{upstream.url} has several models. Name one as the upstream's model: {', '.join(names)}.")
    return model


def model_among(names: Sequence[str], scorer: str) -> str | None:
    """Choose the scorer's namesake, else the only model on offer. None if there are several others."""
    names = [name for name in names if same_model(name, scorer)][:1] or names or [scorer]
    return names[0] if len(names) == 1 else None


def chat_request(upstream: Upstream, model: str, messages: Sequence[Json], sampling: Sampling, **fields: Any) -> Json:
    """Build a streamed request with the upstream's own options. Empty `fields` are left out."""
    if sampling.thinking_budget:
        raise InputError("A thinking budget needs the model in this process. Leave it out, or set it on the server.")
    request = upstream.options | sampling.model_dump(exclude={"max_new_tokens", "stop"}, exclude_none=True)
    fields |= {"stop": list(sampling.stop), "repeat_penalty": sampling.repetition_penalty}  # llama.cpp's name for it
    request |= {key: value for key, value in fields.items() if value}
    if "max_new_tokens" in sampling.model_fields_set:  # vLLM refuses a limit that its model has no room for
        request["max_tokens"] = sampling.max_new_tokens
    return request | {"model": model, "messages": messages, "stream": True, "stream_options": {"include_usage": True}}


def continuing_fields(request: Json) -> Json:
    """The optional fields for a request whose messages end in an assistant's opening words."""
    goes_on = opening_words(read_messages(request["messages"]))
    return CONTINUING if goes_on and not CONTINUING.keys() & request.keys() else {}


def scoring_fields(request: Json, scorer: str | None) -> Json:
    """The optional fields that tell how sure the writer was. Token ids are of use only to the same model."""
    ids = {"return_token_ids": True} if scorer and same_model(str(request.get("model")), scorer) else {}
    return ids | ({"logprobs": True, "top_logprobs": ALTERNATIVES} if request.get("logprobs", True) else {})
