"""The messages of OpenTelemetry's conventions for generative AI, whose `parts` each have a type."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rfs_guardrail.chat.codecs import openai
from rfs_guardrail.chat.fields import Json, list_in, mapping_in, text_in
from rfs_guardrail.chat.message import Message, ToolCall
from rfs_guardrail.errors import InputError

_MEDIA = ("blob", "binary", "media", "image-data", "image-url", "file-data", "file-url")


def has_typed_parts(fields: Mapping[str, Any]) -> bool:
    """Tell these parts from Gemini's, which have no type."""
    return any("type" in mapping_in(part) for part in fields["parts"])


def read(fields: Mapping[str, Any]) -> list[Message]:
    """Read one message. Each result in it becomes a tool's turn, between what came before and what comes after."""
    turns: list[Message] = []
    content: list[Any] = []
    calls: list[ToolCall] = []
    for part in fields["parts"]:
        keys = mapping_in(part)
        kind = text_in(keys, "type")
        if kind == "tool_call":
            calls.append(openai.read_call({"id": _id_of(keys), "function": keys}))
        elif kind.endswith("tool_call_response"):
            if content or calls:
                turns.append(Message(fields["role"], content, tool_calls=tuple(calls)))
            content, calls = [], []
            turns.append(Message("tool", _result_in(keys), tool_call_id=_id_of(keys)))
        elif keys.get("visible") is not False:
            content.append(_content_part(keys) or part)
    if content or calls or not turns:
        turns.append(Message(fields["role"], content, tool_calls=tuple(calls)))
    return [*turns[:-1], replace(turns[-1], finish_reason=openai.finish_reason_of(fields))]


def _content_part(part: Json) -> Json | None:
    """Convert text or reasoning. .NET names the type of reasoning after its class, and nests the text."""
    kind = text_in(part, "type").lower()
    if kind != "text" and not kind.endswith(("reasoning", "thinking", "reasoningcontent")):
        return None
    held = part.get("content", part.get("text"))
    if kind != "text":
        return {"type": "reasoning", "text": held if isinstance(held, str) else text_in(mapping_in(held), "text")}
    if held is None:
        raise _not_recorded("text")
    return {"type": "text", "text": _as_text(held)}


def _result_in(part: Json) -> Any:
    """Return a result as text, or as parts if it has a picture or a file among them."""
    for key in ("response", "result", "server_tool_call_response"):
        if key in part:
            has_media = any(mapping_in(item).get("type") in _MEDIA for item in list_in(part, key))
            return list_in(part, key) if has_media else _as_text(part[key])
    raise _not_recorded("tool's result")


def _id_of(part: Json) -> str | None:
    """Microsoft's agents have a pair of ids here."""
    return None if part.get("id") is None else _as_text(part["id"])


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _not_recorded(what: str) -> InputError:
    return InputError(f"A {what} in the messages was logged without its content. Have the tracer record contents.")
