"""Shapes a GuardedChatModel's messages: the answer as content, and the reasoning as a standard block."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.messages.tool import tool_call_chunk

from rfs_guardrail.chat.codecs import harmony
from rfs_guardrail.chat.message import Message
from rfs_guardrail.chat.tool_calls import with_calls
from rfs_guardrail.records.logprobs import entries_in
from rfs_guardrail.upstream.live import LiveText
from rfs_guardrail.verdict import Attempt, Chunk

from .messages import KEY, MessageT, read_reply

PROVIDER = {"model_provider": "rfs_guardrail"}
"""Metadata that names us as the provider. Under another name, `content_blocks` may leave the reasoning out."""
REASONING = "reasoning_content"
_FIRST_CALL = 100  # streamed blocks merge by index, and the reasoning and the text are numbered from 0


def separated(message: MessageT, attempt: Attempt) -> MessageT:
    """Return a copy with inline reasoning moved out of the content. A list of blocks has it apart already."""
    if not isinstance(message.content, str):
        return message
    inline = _has_inline_reasoning(message.content, attempt)
    extras = message.additional_kwargs | ({REASONING: attempt.reasoning} if attempt.reasoning else {})
    content = attempt.answer if inline and not message.tool_calls else message.content
    reply = replace(read_reply(message), refusal="", tool_calls=())
    if (split := harmony.with_channels_apart(reply)) is not reply:
        content = with_calls(split.text, split.tool_calls)
    metadata = message.response_metadata | PROVIDER
    return message.model_copy(update={"content": content, "additional_kwargs": extras, "response_metadata": metadata})


def _has_inline_reasoning(content: str, attempt: Attempt) -> bool:
    """Whether markers set reasoning apart within the content. Markers inside a JSON reply do not count."""
    with suppress(ValueError, RecursionError):
        json.loads(content)
        return False
    steps = attempt.verdict.steps
    return (
        attempt.verdict.cause != "bad_record"
        and attempt.response == content
        and (not steps or steps[0].start > len(content) - len(content.lstrip()) or steps[0].phase != steps[-1].phase)
    )


def text_chunk(phase: str, text: str) -> AIMessageChunk:
    extras = {REASONING: text} if phase == "reasoning" else {}
    return AIMessageChunk(content="" if extras else text, additional_kwargs=extras, response_metadata=PROVIDER)


def text_in(part: AIMessageChunk) -> list[Chunk]:
    """Return the reasoning and the answer in a chunk that has them apart."""
    reply = read_reply(part)
    chunks = [Chunk(phase="reasoning", text=reply.reasoning), Chunk(phase="answer", text=reply.text)]
    return [chunk for chunk in chunks if chunk.text]


def as_chunks(message: AIMessage) -> Iterator[AIMessageChunk]:
    """Turn a finished message into a stream: reasoning, then the answer, then all else."""
    extras = dict(message.additional_kwargs)
    if reasoning := extras.pop(REASONING, None):
        yield text_chunk("reasoning", reasoning)
    calls = [(call, json.dumps(call["args"])) for call in message.tool_calls]
    every: list[tuple[Any, str | None]] = [*calls, *((call, call["args"]) for call in message.invalid_tool_calls)]
    parts = [
        tool_call_chunk(name=c["name"], args=args, id=c["id"], index=i)
        for i, (c, args) in enumerate(every, _FIRST_CALL)
    ]
    provider = {key: value for key, value in message.response_metadata.items() if key in PROVIDER}
    yield AIMessageChunk(
        content=message.content, additional_kwargs=extras, tool_call_chunks=parts, response_metadata=provider
    )
    yield AIMessageChunk(
        content="",
        response_metadata=message.response_metadata,
        usage_metadata=message.usage_metadata,
        chunk_position="last",
    )


def add_evidence(evidence: AIMessage, chunk: BaseMessage) -> None:
    """Add a chunk's reasoning and log-probabilities in place. LangChain's own sum copies them all for each chunk."""
    if reasoning := chunk.additional_kwargs.get(REASONING):
        evidence.additional_kwargs[REASONING] = evidence.additional_kwargs.get(REASONING, "") + reasoning
    entries = entries_in(chunk.response_metadata.get("logprobs"))
    if entries is not None:
        evidence.response_metadata.setdefault("logprobs", []).extend(entries)


class LiveSeparator:
    """Moves inline reasoning out of a stream's content, and keeps the stream as it came for judging."""

    def __init__(self, text: LiveText) -> None:
        self.evidence = AIMessage("")
        """The reasoning and the log-probabilities that have come so far."""
        self._text = text
        self._chunks: list[AIMessageChunk] = []
        self._channels = harmony.ChannelStream()

    @property
    def whole(self) -> AIMessage:
        return AIMessageChunk(content="") + self._chunks

    def feed(self, chunk: AIMessage) -> Iterator[AIMessageChunk]:
        for part in [chunk] if isinstance(chunk, AIMessageChunk) else as_chunks(chunk):
            if part.additional_kwargs.get(REASONING):
                self._text.reasoning_came_apart()
            self._chunks.append(part)
            add_evidence(self.evidence, part)
            metadata = {key: value for key, value in part.response_metadata.items() if key != KEY}  # ours comes last
            changes: dict[str, Any] = {"chunk_position": None, "id": None, "response_metadata": metadata}
            if isinstance(part.content, str):
                yield from self.split(part.content)
                changes |= {"content": "", "response_metadata": metadata | PROVIDER}
                changes["tool_call_chunks"] = [
                    call if call["index"] is None else call | {"index": call["index"] + _FIRST_CALL}
                    for call in part.tool_call_chunks
                ]
            rest = part.model_copy(update=changes)
            said = rest.content or rest.additional_kwargs or rest.tool_call_chunks or rest.usage_metadata
            if said or rest.response_metadata.keys() - PROVIDER.keys():
                yield rest

    def split(self, text: str, *, final: bool = False) -> Iterator[AIMessageChunk]:
        finish_reason = (read_reply(self.whole).finish_reason or "stop") if final else None
        delta = self._channels.feed(Message("assistant", text, finish_reason=finish_reason))
        if delta.reasoning:
            yield text_chunk("reasoning", delta.reasoning)
        for chunk in self._text.split(with_calls(delta.text, delta.tool_calls), final=final):
            yield text_chunk(chunk.phase, chunk.text)
