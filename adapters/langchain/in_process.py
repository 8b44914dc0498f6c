"""A Guard's own model behind LangChain's messages and tools."""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.messages.tool import invalid_tool_call, tool_call

from rfs_guardrail.errors import InputError
from rfs_guardrail.trace.prompt import with_hint
from rfs_guardrail.verdict import Result

from .messages import as_turns, metadata_of
from .replies import PROVIDER, REASONING

_TOOL_CALL = re.compile(r"^[ \t]*<tool_call>(.*?)(?:</tool_call>|\Z)", re.DOTALL | re.MULTILINE)
_FINISH_REASONS = {"truncated": "length", "too_long": "length", "tool_call": "tool_calls"}


def turns_for(
    messages: Sequence[BaseMessage], schema: Mapping[str, Any] | None, tool_choice: object
) -> list[dict[str, Any]]:
    """Decoding is not constrained, so a schema or a required tool is asked for in words."""
    turns = as_turns(messages)
    for turn in turns:  # written out, since some templates would leave a turn's tool calls out
        calls = (f"<tool_call>\n{json.dumps(call['function'])}\n</tool_call>" for call in turn.pop("tool_calls", ()))
        turn["content"] = "\n".join(filter(None, [turn["content"], *calls]))
    if schema is not None:
        return with_hint(turns, f"Answer with one JSON object, and nothing else. Its schema:\n{json.dumps(schema)}")
    if tool_choice in (None, False, "auto", "none"):
        return turns
    name = tool_choice.get("function", {}).get("name") if isinstance(tool_choice, Mapping) else tool_choice
    return with_hint(turns, "Call one of the tools." if name in (True, "any", "required") else f"Call the tool {name}.")


def check_tools_fit(template: object) -> None:
    if "tools" not in str(template) or "<tool_call>" not in str(template) or "<function=" in str(template):
        raise InputError(
            "In process, tools need a chat template with JSON in <tool_call> tags, as Qwen3 and SmolLM3 have. "
            "Serve this model with its own tool parser, and give that client as GuardedChatModel's `model`."
        )


def message_of(result: Result, name: str, *, has_tools: bool) -> AIMessage:
    written = sum(attempt.completion_tokens for attempt in result.attempts)
    read = sum(attempt.prompt_tokens for attempt in result.attempts)
    finish = _FINISH_REASONS.get(result.verdict.cause or "", "stop")
    message = AIMessage(
        result.answer,
        additional_kwargs={REASONING: result.reasoning} if result.reasoning else {},
        response_metadata={"model_name": name, "finish_reason": finish, **PROVIDER, **metadata_of(result)},
        usage_metadata=UsageMetadata(input_tokens=read, output_tokens=written, total_tokens=read + written),
    )
    if finish == "tool_calls" and has_tools:
        message.content = _TOOL_CALL.sub("", result.answer).strip()
        for text in _TOOL_CALL.findall(result.answer):
            _add_tool_call(message, text)
    return message


def _add_tool_call(message: AIMessage, text: str) -> None:
    name = f"call_{uuid.uuid4().hex[:12]}"
    try:
        call = json.loads(text)
        message.tool_calls.append(tool_call(name=str(call["name"]), args=dict(call.get("arguments", {})), id=name))
    except (ValueError, KeyError, TypeError) as error:
        message.invalid_tool_calls.append(invalid_tool_call(args=text, id=name, error=f"Not a tool call: {error}"))
