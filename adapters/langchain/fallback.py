"""Puts what a Fallback gave into the shape of the value that it replaces."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.tool import tool_call
from langchain_core.runnables import AddableDict
from langchain_core.runnables.utils import add

from rfs_guardrail.chat.codecs.openai import tool_name
from rfs_guardrail.chat.fields import Json
from rfs_guardrail.chat.message import new_call_id
from rfs_guardrail.guarding.loop import AttemptLoop
from rfs_guardrail.verdict import Result

from .calls import ModelCall
from .messages import with_verdict
from .provenance import is_answer_of
from .replies import as_chunks


def fallback_message(loop: AttemptLoop[Any, Any]) -> AIMessage:
    """Return the fallback or the trimmed answer as a message, with no verdict and nothing else of the attempt."""
    if isinstance(loop.replacement, AIMessage):
        return loop.replacement
    is_cut_off = loop.result.trimmed and loop.result.verdict.cause == "truncated"
    return AIMessage(loop.result.answer, response_metadata={"finish_reason": "length" if is_cut_off else "stop"})


def for_parsers(message: AIMessage, form: Json, tools: Sequence[Json], answer_tools: Sequence[str]) -> AIMessage:
    """Put a fallback's JSON where the parser of structured output looks for it: in a call, or else in `parsed`."""
    if message.tool_calls:
        return message
    value = json.loads(message.text)
    names = [name for name in map(tool_name, tools) if name in answer_tools]
    if not names:
        return message.model_copy(update={"additional_kwargs": message.additional_kwargs | {"parsed": value}})
    called = form.get("json_schema", {}).get("name")  # of several, the one whose schema the fallback was held to
    call = tool_call(name=called if called in names else names[0], args=value, id=new_call_id())
    return message.model_copy(update={"content": "", "tool_calls": [call]})


def in_place_of(value: Any, call: ModelCall | None, loop: AttemptLoop[Any, Any]) -> Any:
    """Return the fallback of decorated code: as a message, in a dictionary's answer fields, or else as text.

    What is neither a text nor a message, such as a structured answer, is returned as the Fallback gave it.
    """
    if not isinstance(loop.replacement, str | BaseMessage | Result):
        return loop.replacement
    if isinstance(value, AIMessage):
        message = with_verdict(fallback_message(loop), loop.result)
        return sum(as_chunks(message), AIMessageChunk(content="")) if isinstance(value, AIMessageChunk) else message
    if isinstance(value, list) and value and isinstance(value[-1], AIMessage):
        return [*value[:-1], in_place_of(value[-1], call, loop)]
    if isinstance(value, Mapping) and call:
        written = [key for key, part in value.items() if is_answer_of(call, part)]
        if written:
            return {key: in_place_of(part, call, loop) if key in written else part for key, part in value.items()}
    return loop.result.answer


def ending_of(items: list[Any]) -> Any:
    """Return what shows a stream's shape: the dictionary that its pieces add up to, or else its last item."""
    return add(items) if all(isinstance(item, AddableDict) for item in items) else items[-1]
