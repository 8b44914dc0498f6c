"""LangChain's messages, as `model_dump`, `dumpd` or `message_to_dict` writes them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rfs_guardrail.chat.codecs import openai
from rfs_guardrail.chat.fields import list_in, mapping_in
from rfs_guardrail.chat.message import Message, ToolCall

ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool", "function": "tool"}


def read(given: Mapping[str, Any]) -> Message | None:
    """Read a message. None if this is not one of LangChain's."""
    path = given.get("id") if "lc" in given else None
    fields = mapping_in(given.get("kwargs" if path else "data")) or given
    name = str(path[-1] if isinstance(path, list) and path else given.get("type"))
    name = name.removesuffix("Chunk").removesuffix("Message").lower()
    role = fields.get("role") if name == "chat" else ROLES.get(name)
    if not role or "content" not in fields:
        return None
    # What LangChain has no field for stays as OpenAI's API sent it.
    unparsed = openai.read(mapping_in(fields.get("additional_kwargs")))
    calls = [*list_in(fields, "tool_calls"), *list_in(fields, "invalid_tool_calls")]
    return Message(
        role,
        fields["content"],
        reasoning=unparsed.reasoning,
        refusal=unparsed.refusal,
        tool_calls=tuple(map(read_call, calls)) or unparsed.tool_calls,
        tool_call_id=fields.get("tool_call_id"),
        finish_reason=openai.finish_reason_of({**mapping_in(fields.get("response_metadata")), **fields}),
    )


def read_call(given: object) -> ToolCall:
    """Read a call, to be written in OpenAI's shape."""
    call = openai.read_call(given)
    return call if call.kind == "unknown" else replace(call, given=None)
