"""Converts between LangChain's messages and ours."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolCall, ToolMessage
from langchain_core.messages.ai import add_usage

from rfs_guardrail.chat.codecs import read_messages
from rfs_guardrail.chat.content import content_text, surrounded, unseen_parts
from rfs_guardrail.chat.context import context_block
from rfs_guardrail.chat.message import Message
from rfs_guardrail.verdict import Result

KEY = "guard"
"""The key in `response_metadata` that holds the verdict as a dictionary."""
MessageT = TypeVar("MessageT", bound=AIMessage)
_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant", "HumanMessageChunk": "user"}


def as_turns(messages: Sequence[BaseMessage]) -> list[dict[str, Any]]:
    """Convert LangChain's messages to the dictionaries that chat templates take. Pictures and files stay as parts."""
    turns = []
    for message in messages:
        role = getattr(message, "role", None) or _ROLES.get(message.type, message.type)
        content = message.content if unseen_parts(message.content) else content_text(message.content)
        turn: dict[str, Any] = {"role": role, "content": content}
        if isinstance(message, ToolMessage):
            turn["tool_call_id"] = message.tool_call_id
        if isinstance(message, AIMessage) and message.tool_calls:
            turn["tool_calls"] = as_function_calls(message.tool_calls)
        turns.append(turn)
    return turns


def read_reply(message: AIMessage) -> Message:
    """Read a reply with the text that LangChain shows for it, so that a verdict's offsets fit that."""
    reply = read_messages([dict(message)])[-1]
    return replace(reply, content=str(message.text), reasoning=reply.reasoning or reasoning_of(message))


def as_function_calls(calls: Sequence[ToolCall]) -> list[dict[str, Any]]:
    """Convert LangChain's tool calls to the shape that chat templates and records take."""
    return [{"type": "function", "id": c["id"], "function": {"name": c["name"], "arguments": c["args"]}} for c in calls]


def reasoning_of(message: BaseMessage) -> str:
    for key in ("reasoning_content", "reasoning"):
        if isinstance(text := message.additional_kwargs.get(key), str) and text:
            return text
    return "".join(block.get("reasoning", "") for block in message.content_blocks if block["type"] == "reasoning")


def structured_text(message: AIMessage) -> str:
    """Return the JSON text of an answer that was asked for in the form of a tool call."""
    return "\n\n".join(json.dumps(call["args"], ensure_ascii=False) for call in message.tool_calls)


def hinted(messages: Sequence[BaseMessage], hint: str | None) -> list[BaseMessage]:
    """Return a new list of messages, with the hint added to a copy of the last user message."""
    copies = list(messages)
    users = [index for index, message in enumerate(copies) if isinstance(message, HumanMessage)]
    if hint and users:
        new = surrounded(copies[users[-1]].content, after=f"\n\n{hint}")
        copies[users[-1]] = copies[users[-1]].model_copy(update={"content": new})
    return copies


def with_passages(messages: Sequence[BaseMessage], passages: Sequence[str] | None) -> list[BaseMessage]:
    """Return a new list of messages, with the passages that they lack put before a copy of the last question."""
    copies = list(messages)
    if passages and copies:
        turns = as_turns(messages)
        shown = (content_text(turn["content"]) for turn in turns if turn["role"] != "assistant")
        last = max((index for index, turn in enumerate(turns) if turn["role"] == "user"), default=0)
        new = surrounded(copies[last].content, before=context_block(passages, shown))
        copies[last] = copies[last].model_copy(update={"content": new})
    return copies


def metadata_of(result: Result) -> dict[str, Any]:
    return {KEY: result.brief()}


def with_verdict(message: MessageT, result: Result, attempts: Sequence[AIMessage] = ()) -> MessageT:
    """Return a copy with the verdict and the usage of all `attempts`. The original may be a cache's entry."""
    usages = [attempt.usage_metadata for attempt in attempts if attempt.usage_metadata]
    usage = reduce(add_usage, usages) if usages else message.usage_metadata
    metadata = message.response_metadata | metadata_of(result)
    return message.model_copy(update={"response_metadata": metadata, "usage_metadata": usage})
