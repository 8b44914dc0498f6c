"""Converts between LangChain's messages and ours."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.ai import UsageMetadata, add_usage

from rfs_guardrail.chat.codecs import read_messages, write_messages
from rfs_guardrail.chat.content import surrounded
from rfs_guardrail.chat.context import context_block, shown_texts
from rfs_guardrail.chat.message import Message
from rfs_guardrail.chat.prompt import question_index
from rfs_guardrail.upstream.reply import examiners_usage
from rfs_guardrail.verdict import Result

KEY = "guard"
"""The key in `response_metadata` that holds the verdict as a dictionary."""
MessageT = TypeVar("MessageT", bound=AIMessage)


def as_turns(messages: Sequence[BaseMessage]) -> list[dict[str, Any]]:
    """Convert a conversation to what chat templates take. LangChain's clients send no earlier reasoning."""
    turns = read_messages(map(dict, messages))
    return write_messages(replace(turn, reasoning="", finish_reason=None).plain() for turn in turns)


def read_reply(message: AIMessage) -> Message:
    """Read a reply with the text that LangChain shows for it, so that a verdict's offsets fit that."""
    reply = read_messages([dict(message)])[-1]
    thoughts = (block.get("reasoning", "") for block in message.content_blocks if block["type"] == "reasoning")
    return replace(reply, content=str(message.text), reasoning=reply.reasoning or "".join(thoughts))


def hinted(messages: Sequence[BaseMessage], hint: str | None) -> list[BaseMessage]:
    """Return a new list of messages, with the hint added to a copy of the last user message."""
    return _around_question(messages, after=f"\n\n{hint}") if hint else list(messages)


def with_passages(messages: Sequence[BaseMessage], passages: Sequence[str] | None) -> list[BaseMessage]:
    """Return a new list of messages, with the passages that they lack put before a copy of the last question."""
    block = context_block(passages, shown_texts(read_messages(map(dict, messages))))
    return _around_question(messages, before=block) if block else list(messages)


def _around_question(messages: Sequence[BaseMessage], before: str = "", after: str = "") -> list[BaseMessage]:
    copies = list(messages)
    if copies:
        last = question_index([read_messages([dict(message)])[-1] for message in copies]) or 0
        copies[last] = copies[last].model_copy(update={"content": surrounded(copies[last].content, before, after)})
    return copies


def metadata_of(result: Result) -> dict[str, Any]:
    return {KEY: result.brief()}


def examiners_share(result: Result, messages: Sequence[AIMessage]) -> UsageMetadata:
    """Return the examiner's usage, but for verdicts that were taken over from `messages`, which count it already."""
    known = [message.response_metadata[KEY] for message in messages if KEY in message.response_metadata]
    new = [
        attempt
        for attempt in result.attempts
        if not any(attempt.verdict.model_dump(mode="json").items() <= brief.items() for brief in known)
    ]
    tokens = sum(examiners_usage(new))
    return UsageMetadata(input_tokens=tokens, output_tokens=0, total_tokens=tokens)


def with_verdict(message: MessageT, result: Result, attempts: Sequence[AIMessage] = ()) -> MessageT:
    """Return a copy with the verdict, and the usage of all `attempts` and the examiner. The original may be cached."""
    usages = [attempt.usage_metadata for attempt in attempts if attempt.usage_metadata]
    usage = reduce(add_usage, usages) if usages else message.usage_metadata
    if usage:
        usage = add_usage(usage, examiners_share(result, attempts or [message]))
    metadata = message.response_metadata | metadata_of(result)
    return message.model_copy(update={"response_metadata": metadata, "usage_metadata": usage})
