"""Reads a model's reply, in the shapes that APIs return and that logs keep."""

from collections.abc import Mapping
from typing import Any

from rfs_guardrail.chat.chat_shapes import Message, chat_messages, finish_reason_of, is_chat, is_message, mapping_in
from rfs_guardrail.chat.content import reasoning_text, reply_text, unseen_parts

REASONING_NAMES = ("reasoning", "reasoning_content", "thinking")


def reply_turns(reply: object) -> list[Message]:
    """Return the messages that a reply holds: several for an agent's run, and none for text or an unknown shape."""
    fields = mapping_in(reply)
    if isinstance(reply, list) and is_chat(reply):
        return chat_messages(reply)
    if isinstance(reply, list) and reply and all("type" in mapping_in(part) for part in reply):
        return [{"role": "assistant", "content": reply}]
    if is_message(fields):
        return chat_messages([fields])
    if generation := _only(fields.get("generations")):  # LangChain's LLMResult
        turns = reply_turns(generation.get("message") or {"role": "assistant", "content": generation.get("text")})
        return _ending(turns, mapping_in(generation.get("generation_info")))
    if candidate := _only(fields.get("candidates")):  # Gemini
        return _ending(reply_turns(candidate.get("content")), candidate)
    held = (fields.get(key) for key in ("output", "messages"))  # the Responses API, and LangGraph's state
    return _ending(next((reply_turns(one) for one in held if is_chat(one) or is_message(one)), []), fields)


def _only(replies: object) -> Mapping[str, Any]:
    """Return the one reply in a list, or in a list of lists."""
    while isinstance(replies, list) and replies:
        if len(replies) > 1:
            raise ValueError("its completion has several choices; give each a record of its own")
        (replies,) = replies
    return mapping_in(replies)


def _ending(turns: list[Message], fields: Mapping[str, Any]) -> list[Message]:
    reason = finish_reason_of(fields)
    return [*turns[:-1], turns[-1] | {"finish_reason": reason}] if turns and reason else turns


def reply_keys(message: Mapping[str, Any]) -> dict[str, Any]:
    """Convert an assistant's message to a record's keys. Those that it says nothing of are left out."""
    content, call = message.get("content"), message.get("function_call")
    thoughts = [*(message.get(name) for name in REASONING_NAMES), reasoning_text(content)]
    found = {
        "reasoning": next((text for text in thoughts if isinstance(text, str) and text), None),
        "tool_calls": message.get("tool_calls") or (call and [{"type": "function", "function": call}]),
        "finish_reason": finish_reason_of({**mapping_in(message.get("response_metadata")), **message}),
        "response_parts": [{"type": part.text} for part in unseen_parts(content)]
        + [{"type": key} for key in ("images", "audio") if message.get(key)],
    }
    return {"response": reply_text(content)} | {key: value for key, value in found.items() if value}
