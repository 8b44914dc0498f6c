"""The messages of Vercel's AI SDK, as it sends them to a model and as its chat interface keeps them."""

from collections.abc import Iterator, Mapping
from typing import Any

from rfs_guardrail.chat.codecs import openai, otel
from rfs_guardrail.chat.content import content_text
from rfs_guardrail.chat.fields import Json, list_in, mapping_in, text_in
from rfs_guardrail.chat.message import Message, ToolCall


def read(fields: Mapping[str, Any]) -> list[Message]:
    """Read a message that has one of the SDK's own parts. There are no turns for any other message."""
    parts = list_in(fields, "parts") or list_in(fields, "content")
    if not any("toolCallId" in mapping_in(part) or mapping_in(part).get("type") == "step-start" for part in parts):
        return []
    return otel.read({**fields, "parts": [converted for part in parts for converted in _as_otel(part)]})


def read_call(fields: Mapping[str, Any]) -> ToolCall | None:
    """Read a call. Version 4 has its arguments under `args`, and later ones under `input`."""
    if "toolName" not in fields or fields.get("type") == "tool-result":
        return None
    return openai.read_call({"id": fields.get("toolCallId"), "function": _function_in(fields)})


def _function_in(part: Mapping[str, Any]) -> Json:
    kind = text_in(part, "type")
    name = part.get("toolName") or ("" if kind == "tool-call" else kind.removeprefix("tool-"))
    return {"name": name} | {key: part[key] for key in ("input", "args") if key in part}


def _as_otel(part: object) -> Iterator[object]:
    """Convert a part. The chat interface keeps a call and its result in one."""
    keys = mapping_in(part)
    if "toolCallId" not in keys:
        if keys.get("type") != "step-start":
            yield part
        return
    if keys.get("type") not in ("tool-result", "tool-error"):
        yield {"type": "tool_call", "id": keys["toolCallId"], **_function_in(keys)}
    for key in ("output", "result", "errorText", "error"):
        if key in keys:
            yield {"type": "tool_call_response", "id": keys["toolCallId"], "response": _unwrapped(keys[key])}
            return


def _unwrapped(output: object) -> object:
    """Take a result out of the wrapper that says whether it is text, JSON or an error."""
    fields = mapping_in(output)
    parts = list(map(mapping_in, list_in(fields, "value")))
    if fields.get("type") == "content" and all(part.get("type") == "text" for part in parts):
        return content_text(parts)
    is_wrapped = fields.get("type") in ("text", "json", "error-text", "error-json", "content")
    return fields["value"] if is_wrapped and "value" in fields else output
