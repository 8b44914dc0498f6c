"""Adapts a Guard's own model to LangChain's messages and tools."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.messages.tool import invalid_tool_call, tool_call

from rfs_guardrail.chat.formats import THINK
from rfs_guardrail.chat.message import new_call_id
from rfs_guardrail.chat.tool_calls import without_calls, written_calls
from rfs_guardrail.decoding.instructions import turns_for
from rfs_guardrail.errors import CUT_OFF
from rfs_guardrail.guarding.writer import Writer
from rfs_guardrail.upstream.reply import examiners_usage
from rfs_guardrail.verdict import Chunk, Result

from .messages import as_turns, metadata_of
from .replies import PROVIDER, REASONING

if TYPE_CHECKING:
    from rfs_guardrail.guarding.guard import Guard


def own_writer(guard: Guard, messages: list[BaseMessage], options: dict[str, Any]) -> Writer[Chunk, Any]:
    """Translate LangChain's messages and options into a call of the Guard itself."""
    from rfs_guardrail.guarding.guard import writer_of  # it imports torch, which a RemoteScorer's user need not have

    choice = options.pop("tool_choice", None)
    turns = turns_for(as_turns(messages), options.pop("answer_schema", None), choice)
    options.pop("stream", None)
    if choice == "none":
        options.pop("tools", None)
    if "max_tokens" in options:
        options["max_new_tokens"] = options.pop("max_tokens")
    return writer_of(guard, turns, options)


def message_of(result: Result, name: str, *, has_tools: bool) -> AIMessage:
    """Turn a result into a message, with the tool calls in its text parsed."""
    examiners = examiners_usage(result.attempts).completion_tokens  # they count as input
    written = sum(attempt.completion_tokens for attempt in result.attempts) - examiners
    read = sum(attempt.prompt_tokens for attempt in result.attempts) + examiners
    cut_off = result.verdict.cause in CUT_OFF and not result.fallback
    calls = written_calls(result.answer, THINK.tool_calls) if has_tools and not (cut_off or result.fallback) else []
    finish = "length" if cut_off else "tool_calls" if calls else "stop"
    message = AIMessage(
        without_calls(result.answer, calls) if calls else result.answer,
        additional_kwargs={REASONING: result.reasoning} if result.reasoning else {},
        response_metadata={"model_name": name, "finish_reason": finish, **PROVIDER, **metadata_of(result)},
        usage_metadata=UsageMetadata(input_tokens=read, output_tokens=written, total_tokens=read + written),
    )
    for call in calls:
        if call.name:
            message.tool_calls.append(tool_call(name=call.name, args=dict(call.arguments or {}), id=new_call_id()))
        else:
            text = result.answer[call.start : call.end]
            error = "A tool call is a JSON object with a name and arguments."
            message.invalid_tool_calls.append(invalid_tool_call(args=text, id=new_call_id(), error=error))
    return message
