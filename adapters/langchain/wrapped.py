"""The Writer for a GuardedChatModel around another chat model."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.runnables import RunnableConfig

from rfs_guardrail.chat.context import as_context
from rfs_guardrail.chat.fields import Json, without
from rfs_guardrail.guarding.writer import Assignment, Draft, Output, Redraft, Unfinished, Writer
from rfs_guardrail.settings import as_threshold
from rfs_guardrail.upstream.live import LiveText
from rfs_guardrail.upstream.names import same_model

from .calls import ModelCall, name_of, tools_in
from .checker import Checker
from .evidence import abegun, begun
from .messages import hinted, with_passages
from .replies import LiveSeparator, text_in
from .resampling import asking_for_evidence, for_attempt, innermost
from .structured import ANSWER_SCHEMA, ANSWER_TOOLS, structure_in
from .watcher import INNER, InlineWatcher


class WrappedWriter(Writer[AIMessageChunk, AIMessage]):
    """Has another chat model write. The Guard's model reads its text afterwards."""

    def __init__(self, guard: Checker, model: Any, messages: list[BaseMessage], options: dict[str, Any]) -> None:
        self._guard, self._model, self._messages = guard, model, messages
        self._format, self._answer_tools = structure_in(options)
        options = without(options, ANSWER_SCHEMA, ANSWER_TOOLS)
        self._sections = options.pop("sections", None)
        self._threshold = as_threshold(options.pop("threshold", None))
        self._context = as_context(options.pop("context", None))
        self._options = options
        if hasattr(getattr(innermost(model), "llm", None), "pipeline"):
            self._options = options | {"skip_prompt": True}
        self._watcher = InlineWatcher(sees_inner=True)
        # Handlers further out are left out, as they would stream or log the rejected attempts.
        self._config = RunnableConfig(callbacks=[self._watcher], tags=[INNER])

    def write(self, assignment: Assignment[AIMessage]) -> Generator[AIMessageChunk | Output[AIMessage], None, None]:
        model, options = for_attempt(self._model, self._options, assignment.number)
        messages, separator = hinted(self._messages, assignment.hint), self._separator()
        shown = with_passages(messages, self._context)
        if not (assignment.live or assignment.watched):
            with asking_for_evidence(self._guard):
                reply = model.invoke(shown, self._config, **options)
            yield self._draft(messages, reply)
            return
        with asking_for_evidence(self._guard):
            chunks = begun(model.stream(shown, self._config, **options))
        with closing(chunks):
            for chunk in chunks:
                yield from self._passed_on(chunk, separator, messages, assignment)
        if not assignment.watched:
            yield from separator.split("", final=True)
        yield self._draft(messages, separator.whole)

    async def awrite(
        self, assignment: Assignment[AIMessage]
    ) -> AsyncGenerator[AIMessageChunk | Output[AIMessage], None]:
        model, options = for_attempt(self._model, self._options, assignment.number)
        messages, separator = hinted(self._messages, assignment.hint), self._separator()
        shown = with_passages(messages, self._context)
        if not (assignment.live or assignment.watched):
            with asking_for_evidence(self._guard):
                reply = await model.ainvoke(shown, self._config, **options)
            yield self._draft(messages, reply)
            return
        with asking_for_evidence(self._guard):
            chunks = await abegun(model.astream(shown, self._config, **options))
        async with aclosing(chunks):
            async for chunk in chunks:
                for part in self._passed_on(chunk, separator, messages, assignment):
                    yield part
        if not assignment.watched:
            for rest in separator.split("", final=True):
                yield rest
        yield self._draft(messages, separator.whole)

    def _passed_on(
        self, chunk: AIMessage, separator: LiveSeparator, messages: list[BaseMessage], assignment: Assignment[AIMessage]
    ) -> list[AIMessageChunk | Unfinished[AIMessage]]:
        parts = separator.feed(chunk)
        if not assignment.watched:
            return list(parts)
        chunks = [text for part in parts for text in text_in(part)]
        reported = self._watcher.open_call or self._watcher.last_call(messages, separator.evidence)
        call = self._call(replace(reported, asked=messages, reply=separator.evidence))
        return [Unfinished(chunks, self._redraft(call))] if call.is_plain else []

    def _separator(self) -> LiveSeparator:
        reader = self._guard.scorer.reader
        same = reader is not None and same_model(name_of(self._model) or "", reader.card.name)
        return LiveSeparator(LiveText(reader.dialect if reader else None, same_template=same))

    def _draft(self, messages: list[BaseMessage], reply: AIMessage) -> Draft[AIMessage]:
        call = self._call(self._watcher.last_call(messages, reply))
        return replace(call.draft(self._guard, reply), redraft=self._redraft(call) if call.is_plain else None)

    def _redraft(self, call: ModelCall) -> Redraft[AIMessage]:
        def redraft(message: Json, finish_reason: str) -> Draft[AIMessage]:
            other = call.with_reply(message, finish_reason)
            return other.draft(self._guard, other.reply)

        return redraft

    def _call(self, call: ModelCall) -> ModelCall:
        """Add what only we know to a call that LangChain reported."""
        return replace(
            call,
            response_format=self._format or call.response_format,
            answer_tools=(*self._answer_tools, *call.answer_tools),
            tools=call.tools or tools_in(self._options.get("tools")),
            sections=self._sections,
            context=self._context,
            threshold=self._threshold,
        )
