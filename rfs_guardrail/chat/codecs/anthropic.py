"""Anthropic's messages, which keep calls and their results among the parts of the content."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rfs_guardrail.chat.message import Message, ToolCall


def read_call(part: Mapping[str, Any]) -> ToolCall | None:
    if part.get("type") != "tool_use" or not isinstance(part.get("name"), str) or not part["name"].strip():
        return None
    return ToolCall(part["name"], part.get("input") or {}, part.get("id"))


def with_results_apart(message: Message) -> list[Message]:
    """Make a tool's turn of each result among a message's parts."""
    parts = message.content if isinstance(message.content, list | tuple) else []
    results = [
        Message("tool", part.get("content"), tool_call_id=part.get("tool_use_id")) for part in parts if _is_result(part)
    ]
    if not results:
        return [message]
    rest = [part for part in parts if not _is_result(part)]
    return [*results, replace(message, content=rest)] if rest else results


def _is_result(part: object) -> bool:
    return isinstance(part, Mapping) and part.get("type") == "tool_result"
