"""Puts schemas, tool choices and earlier tool calls into words, for a model in this process."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

from rfs_guardrail.chat.codecs import openai
from rfs_guardrail.chat.fields import Json, without
from rfs_guardrail.chat.prompt import text_messages, with_hint
from rfs_guardrail.chat.structured import schema_in
from rfs_guardrail.chat.tool_calls import with_calls
from rfs_guardrail.errors import InputError


def turns_for(messages: Sequence[Json], tool_choice: object) -> list[Json]:
    """Return the messages with any required tool asked for in words, since decoding is not constrained."""
    turns = []
    for message in text_messages(messages):
        role = "system" if message.role == "developer" else message.role
        # Calls are written out, since some templates would leave them out.
        written = replace(message, role=role, content=with_calls(message.text, message.tool_calls))
        turns.append(without(openai.write(written), "tool_calls", "function_call"))
    if tool_choice in (None, False, "auto", "none"):
        return turns
    name = (openai.tool_name(tool_choice) if isinstance(tool_choice, Mapping) else tool_choice) or "required"
    return with_hint(turns, "Call one of the tools." if name in (True, "any", "required") else f"Call the tool {name}.")


def with_format(messages: list[Json], form: Json | None) -> list[Json]:
    """Ask for a format in words. Even a server that enforces a schema may not show its descriptions to the model."""
    if form is None:
        return messages
    schema = schema_in(form) or {"type": "object"}
    value = "object" if schema.get("type", "object") == "object" else "value"
    return with_hint(messages, f"Answer with one JSON {value}, and nothing else. Its schema:\n{json.dumps(schema)}")


def check_tools_fit(template: object) -> None:
    if "tools" not in str(template) or "<tool_call>" not in str(template) or "<function=" in str(template):
        raise InputError(
            "In process, tools need a chat template with JSON in <tool_call> tags, as Qwen3 and SmolLM3 have. "
            "Put this model behind a server with its own tool parser, and guard that."
        )
