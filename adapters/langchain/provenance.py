"""Works out which of a function's model calls wrote the value that it returned."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from pydantic import BaseModel

from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import answer_text
from rfs_guardrail.text.words import forms

from .calls import ModelCall

_DEEPEST = 8
_SHORTEST_PROSE = 4  # words


def sources(calls: Sequence[ModelCall], value: Any) -> list[ModelCall]:
    """Find the calls whose text is in the value.

    If there are none, take the last call, unless the value or one of its fields is prose that no call wrote.
    """
    answering = {call.text: call for call in calls if not call.calls_tool}.values()
    said = [(call, {_words(call.text), _words(_answer(call))} - {""}) for call in answering]
    beside_tools = {_words(call.text): call for call in calls if call.calls_tool}
    found: list[ModelCall] = []
    for text in filter(None, map(_words, texts_of(value))):
        exact = [call for call, forms in said if text in forms]
        exact = exact or ([beside_tools[text]] if text in beside_tools else [])
        found += exact or [call for call, forms in said if any(form in text or text in form for form in forms)]
    if found:
        return [call for call in calls if any(call is other for other in found)]
    has_fields = isinstance(value, BaseModel | Mapping) and not isinstance(value, BaseMessage)
    parts = dict(value).values() if has_fields else [value]
    prose = (_words("".join(texts_of(part))).split() for part in parts if isinstance(part, str | AIMessage))
    known = {word for call in calls for word in _words(call.text).split()}
    if any(len(words) >= _SHORTEST_PROSE and 2 * sum(word in known for word in words) < len(words) for words in prose):
        return []
    return list(answering)[-1:] or list(calls[-1:])


def with_agents_answer(calls: Sequence[ModelCall], value: Any) -> Sequence[ModelCall]:
    """Mark the call that gave an agent's `structured_response`. Callbacks cannot tell its tool from a real one."""
    is_structured = isinstance(value, Mapping) and value.get("structured_response") is not None
    if not (is_structured and calls and len(calls[-1].reply.tool_calls) == 1):
        return calls
    return [*calls[:-1], replace(calls[-1], answer_tools=[calls[-1].reply.tool_calls[0]["name"]])]


def is_answer_of(call: ModelCall, value: Any) -> bool:
    """Whether a value is a call's text or answer, or a conversation that ends in it."""
    texts = [_words(text) for text in texts_of(value)]
    return len(texts) == 1 and texts[0] in {_words(call.text), _words(_answer(call))} - {""}


def streamed(items: list[Any]) -> Any:
    """Join a stream's items into one value."""
    text = "".join(text for item in items for text in texts_of(item))
    return text if all(isinstance(item, str | AIMessageChunk) for item in items) else [text]


def texts_of(value: Any, depth: int = 0) -> Iterator[str]:
    """Yield the texts inside a value. Of a conversation, only the last message counts."""
    if isinstance(value, BaseMessage):
        yield str(value.text)
    elif isinstance(value, BaseModel | Mapping):
        yield from texts_of(list(dict(value).values()), depth)
    elif isinstance(value, list | tuple):
        conversation = any(getattr(item, "type", None) == "human" for item in value)
        for item in () if depth > _DEEPEST else value[-1:] if conversation else value:
            yield from texts_of(item, depth + 1)
    elif value is not None:
        yield str(value)


def _answer(call: ModelCall) -> str:
    return answer_text(Record.model_construct(response=call.text))


def _words(text: str) -> str:
    """Reduce text to lower-case words with a space on each side, so that 4 is not found in 42."""
    words = forms(text)
    return f" {' '.join(words)} " if words else ""
