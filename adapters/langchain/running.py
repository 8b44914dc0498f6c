"""Guards any code that calls LangChain models: it runs again if the call that gave its answer is rejected."""

from __future__ import annotations

import asyncio
import warnings
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.tracers.context import register_configure_hook

from rfs_guardrail.chat.fields import Json
from rfs_guardrail.errors import UnscorableError
from rfs_guardrail.guarding.loop import AttemptLoop
from rfs_guardrail.guarding.writer import Assignment, Draft, Output, Redraft, Unfinished, Writer
from rfs_guardrail.policies import Policy
from rfs_guardrail.scoring.submission import Submission
from rfs_guardrail.upstream.live import LiveText
from rfs_guardrail.verdict import Chunk, Result

from .calls import ModelCall
from .checker import Checker
from .fallback import ending_of, in_place_of
from .messages import with_verdict
from .provenance import sources, streamed, texts_of, with_agents_answer
from .replies import text_in
from .resampling import Rerun, asking_for_evidence, current_rerun, reach_hidden_models
from .result_context import attempt_loop
from .tool_gate import ToolGate
from .watcher import InlineWatcher, Watcher

_watcher: ContextVar[Watcher | None] = ContextVar("rfs_guardrail_watcher", default=None)
register_configure_hook(_watcher, inheritable=False)
_END = object()
_NO_CALL = (
    "no LangChain model call was seen to write this, so nothing was checked. "
    "Call the model inside the guarded code; a thread of your own needs contextvars.copy_context()."
)


class _Item(NamedTuple):
    """One item that a guarded stream yielded, which may be anything."""

    value: Any


class _Returned(NamedTuple):
    """What the code returned, or the list of what it yielded, with the model call that wrote it."""

    value: Any
    call: ModelCall | None
    drained: bool = False
    """Whether the value is the list of items of a generator that a coroutine returned."""
    joint: bool = False
    """Whether other calls wrote parts of the value too."""


@dataclass(frozen=True)
class Runner:
    """Runs functions, coroutines and streams of either kind under one guard and policy."""

    guard: Checker
    policy: Policy
    on_result: Callable[[Result], object] | None
    wrap: Callable[[Any, Runner], Any]
    """Guards a Runnable that the code returned without running it."""
    config: RunnableConfig | None = None
    """That of the call, if it is a Runnable's."""

    def call(self, work: Callable[[], Any]) -> Any:
        """Run a function. If it only builds a chain, a stream or a coroutine, that is guarded instead."""
        loop = self._loop(_CodeWriter(self.guard, work, streams=False))
        value = loop.run().value
        if loop.scored:
            return _delivered(loop)
        if isinstance(value, Runnable):
            return self.wrap(value, self)
        kinds = ((Generator, self.stream), (AsyncGenerator, self.astream), (Awaitable, self.acall))
        made = [value]
        return next(run for kind, run in kinds if isinstance(value, kind))(lambda: made.pop() if made else work())

    async def acall(self, work: Callable[[], Awaitable[Any]]) -> Any:
        loop = self._loop(_CodeWriter(self.guard, work, streams=False))
        value, _, drained, _ = await loop.arun()
        if loop.scored:
            items = _delivered(loop, streams=drained)
            return (item for item in items) if drained else items
        made = [value]

        async def reopened() -> AsyncIterator[Any]:
            async for item in made.pop() if made else await work():
                yield item

        return self.wrap(value, self) if isinstance(value, Runnable) else self.astream(reopened)

    def stream(self, work: Callable[[], Iterator[Any]]) -> Generator[Any, None, None]:
        writer = _CodeWriter(self.guard, work, streams=True)
        loop = self._loop(writer)
        for event in loop.stream():
            yield from writer.items_in(event)
        yield from writer.last_items(loop)

    async def astream(self, work: Callable[[], AsyncIterator[Any]]) -> AsyncGenerator[Any, None]:
        writer = _CodeWriter(self.guard, work, streams=True)
        loop = self._loop(writer)
        async for event in loop.astream():
            for item in writer.items_in(event):
                yield item
        for item in writer.last_items(loop):
            yield item

    def _loop(self, writer: _CodeWriter) -> AttemptLoop[_Item, _Returned]:
        gate = ToolGate(writer, self.guard, self.policy, lambda call: _Returned(None, call))
        # The code may have side effects, so it is run again only under a policy that says so.
        return attempt_loop(
            gate, self.guard, gate.policy, self.on_result, self.config, can_repeat=self.policy.may_retry
        )


def _delivered(loop: AttemptLoop[_Item, _Returned], *, streams: bool = False) -> Any:
    """Return the chosen value, with its verdict if it is a message, and report its call to any outer guard."""
    value, call, _, joint = loop.value
    if loop.result.fallback or loop.result.trimmed:
        if joint:  # no one part of the value can be replaced, so the fallback takes no shape from it
            value = None
        elif streams:
            value = ending_of(value or [])
        replacement = in_place_of(value, call, loop)
        return [replacement] if streams else replacement
    outer = _watcher.get()
    if call and outer:
        outer.calls.append(call)  # an outer guard sees the answer that was chosen, and none of the others
    return with_verdict(value, loop.result) if isinstance(value, AIMessage) else value


class _CodeWriter(Writer[_Item, _Returned]):
    """Runs the code once for each attempt, and watches the model calls that it makes."""

    def __init__(self, guard: Checker, work: Callable[[], Any], *, streams: bool) -> None:
        self._guard, self._work, self._streams = guard, work, streams
        self._watcher = InlineWatcher()
        self._rerun = current_rerun.get()  # an outer guard may be retrying
        self._yields_messages = False
        self._text: LiveText | None = None
        self._position = 0

    def items_in(self, event: object) -> list[Any]:
        """Return what the caller gets for an event of the loop. A cleared sentence takes the form of the items."""
        if isinstance(event, Chunk):
            return [AIMessageChunk(content=event.text) if self._yields_messages else event.text]
        return [event.value] if isinstance(event, _Item) else []

    def last_items(self, loop: AttemptLoop[_Item, _Returned]) -> list[Any]:
        """Return what a stream still lacks once its loop has ended."""
        items: list[Any] = _delivered(loop, streams=True)
        if not loop.sent:
            return [] if loop.live else items
        rest, whole = loop.unsent, streamed(items)
        if isinstance(whole, str) and whole.startswith(loop.sent):  # the code may have added to the model's text
            rest = whole[len(loop.sent) :]
        return [with_verdict(AIMessageChunk(content=rest), loop.result) if self._yields_messages else rest]

    def _passed_on(self, item: Any) -> _Item | Unfinished[_Returned]:
        """Have an item watched if the items so far are just what the code's one open model call has streamed."""
        call = self._watcher.open_call
        if self._text and call and call.is_plain and isinstance(item, str | AIMessageChunk):
            text = item if isinstance(item, str) else str(item.text)
            if self._watcher.streamed.startswith(text, self._position):
                self._position += len(text)
                self._yields_messages = not isinstance(item, str)
                thoughts = [] if isinstance(item, str) else [one for one in text_in(item) if one.phase == "reasoning"]
                return Unfinished([*thoughts, *self._text.split(text)], self._redraft(call))
        self._text = None
        return _Item(item)

    def _redraft(self, call: ModelCall) -> Redraft[_Returned]:
        def redraft(message: Json, finish_reason: str) -> Draft[_Returned]:
            other = call.with_reply(message, finish_reason)
            item = AIMessageChunk(content=other.text) if self._yields_messages else other.text
            return other.draft(self._guard, _Returned([item], other))

        return redraft

    def write(self, assignment: Assignment[_Returned]) -> Generator[_Item | Output[_Returned], None, None]:
        self._begin(assignment)
        with self._watching():
            value = self._work()
        if self._streams:
            items, value = value, []
            while True:
                with self._watching():
                    item = next(items, _END)
                if item is _END:
                    break
                value.append(item)
                yield self._passed_on(item)
        yield from self._drafts(value, assignment, lazy=(Runnable, Generator, AsyncGenerator, Awaitable))

    async def awrite(self, assignment: Assignment[_Returned]) -> AsyncGenerator[_Item | Output[_Returned], None]:
        self._begin(assignment)
        with self._watching():
            value = self._work() if self._streams else await self._work()
            drained = isinstance(value, Generator)
            if drained:  # it could not await a retry, so it is read here
                value = await asyncio.to_thread(partial(list[Any], value))
        if self._streams:
            items, value = value, []
            while True:
                with self._watching():
                    item = await anext(items, _END)
                if item is _END:
                    break
                value.append(item)
                yield self._passed_on(item)
        for draft in self._drafts(value, assignment, lazy=(Runnable, AsyncGenerator), drained=drained):
            yield draft

    def _begin(self, assignment: Assignment[_Returned]) -> None:
        self._text = LiveText(None, same_template=False) if assignment.watched else None
        self._position = 0
        if assignment.rejected:
            reach_hidden_models()
            asked = assignment.rejected.call.asked if assignment.rejected.call else ""
            question = self._rerun.without_hint(asked) if self._rerun else asked
            self._watcher, self._rerun = InlineWatcher(), Rerun(assignment.number, question, assignment.hint)

    @contextmanager
    def _watching(self) -> Iterator[None]:
        """Watch only while the guarded code itself runs, so that its consumer's calls are never seen."""
        tokens = _watcher.set(self._watcher), current_rerun.set(self._rerun)
        try:
            with asking_for_evidence(self._guard):
                yield
        finally:
            _watcher.reset(tokens[0])
            current_rerun.reset(tokens[1])

    def _drafts(
        self, value: Any, assignment: Assignment[_Returned], lazy: tuple[type, ...], *, drained: bool = False
    ) -> list[Draft[_Returned]]:
        """Make a draft for each call that wrote a part of the value. A `lazy` value has not been written yet."""
        if isinstance(value, lazy) and not assignment.rejected:
            return [Draft(_Returned(value, None), None)]
        whole = streamed(value) if self._streams or drained else value
        calls = sources(with_agents_answer(self._watcher.calls, whole), whole)
        if calls:
            drafts = [self._draft(_Returned(value, call, drained, len(calls) > 1), call) for call in calls]
            if assignment.kept:  # it goes on from sentences that have gone out
                return [replace(drafts[-1], redraft=self._redraft(calls[-1]))]
            return drafts
        warnings.warn(f"rfs-guardrail: {_NO_CALL}", stacklevel=1)
        unseen = Submission(UnscorableError("no_model_call", _NO_CALL))
        return [Draft(_Returned(value, None, drained), unseen, "".join(texts_of(whole)))]

    def _draft(self, returned: _Returned, call: ModelCall) -> Draft[_Returned]:
        """A text cannot stand in for structured output that the code has parsed. It can for prose made from that."""
        draft = call.draft(self._guard, returned)
        if not call.is_structured:
            return draft
        whole = streamed(returned.value) if self._streams or returned.drained else returned.value
        if not isinstance(whole, str | AIMessage):
            return replace(draft, takes_text=False)
        text = "".join(texts_of(whole)).strip()
        if text == call.text.strip():
            return draft
        return replace(draft, takes_text=bool(text))
