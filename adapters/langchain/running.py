"""Runs any code that calls LangChain models, judges the call that gave its answer, and runs it again if need be."""

from __future__ import annotations

import asyncio
import threading
import warnings
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.runnables import Runnable
from langchain_core.tracers.context import register_configure_hook
from pydantic import BaseModel

from rfs_guardrail.policies import Policy
from rfs_guardrail.rounds import Rounds
from rfs_guardrail.verdict import Result

from . import fresh
from .calls import Call, judge, unscored
from .messages import with_verdict
from .watcher import Watcher

if TYPE_CHECKING:
    from rfs_guardrail.core import Guard

_watcher: ContextVar[Watcher | None] = ContextVar("rfs_guardrail_watcher", default=None)
register_configure_hook(_watcher, inheritable=False)
_task_result: ContextVar[Result | None] = ContextVar("rfs_guardrail_result", default=None)
_thread = threading.local()
_END = object()
_NO_CALL = (
    "no LangChain model call was seen, so nothing was checked. "
    "Call the model inside the guarded code; a thread of your own needs contextvars.copy_context()."
)


def last_result() -> Result | None:
    """The Result of the guarded call that this thread, or this asyncio task, made last."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return getattr(_thread, "result", None)
    return _task_result.get()


def _remember(result: Result | None) -> None:
    _task_result.set(result)
    _thread.result = result


class _Watching(Watcher):
    run_inline = True


@dataclass(frozen=True)
class Runner:
    guard: Guard
    policy: Policy
    on_result: Callable[[Result], object] | None

    def call(self, work: Callable[[], Any]) -> Any:
        """If `work` only builds a chain, a stream or a coroutine, that is guarded instead."""
        run = _Run(self)
        while not run.rounds.over:
            with run.watching():
                value = work()
            if (deferred := self._deferred(run, value, work)) is not None:
                return deferred
            run.judge(value)
        return run.deliver()

    async def acall(self, work: Callable[[], Awaitable[Any]]) -> Any:
        run = _Run(self)
        while not run.rounds.over:
            with run.watching():
                value = await work()
            if isinstance(value, Runnable) and (deferred := self._deferred(run, value, work)) is not None:
                return deferred
            await asyncio.to_thread(run.judge, value)
        return run.deliver()

    def stream(self, work: Callable[[], Iterator[Any]]) -> Generator[Any, None, None]:
        run = _Run(self)
        while not run.rounds.over:
            items = []
            for item in run.each(work):
                items.append(item)
                if not self.policy.may_reject:
                    yield item
            run.judge(items)
        held = run.deliver()
        yield from held if self.policy.may_reject else ()

    async def astream(self, work: Callable[[], AsyncIterator[Any]]) -> AsyncGenerator[Any, None]:
        run = _Run(self)
        while not run.rounds.over:
            items = []
            async for item in run.aeach(work):
                items.append(item)
                if not self.policy.may_reject:
                    yield item
            await asyncio.to_thread(run.judge, items)
        held = run.deliver()
        for item in held if self.policy.may_reject else ():
            yield item

    def _deferred(self, run: _Run, value: Any, work: Callable[[], Any]) -> Any:
        from .decorator import GuardedRunnable

        if isinstance(value, Runnable):
            return GuardedRunnable(value, self)
        made = [value]

        def again() -> Any:
            return made.pop() if made else work()

        for kind, guarded in ((Generator, self.stream), (AsyncGenerator, self.astream), (Awaitable, self.acall)):
            if isinstance(value, kind) and not run.rounds.attempts:
                return guarded(again)
        return None


class _Run:
    """The watcher is in the context only while the guarded code itself runs, so other calls are never seen."""

    def __init__(self, runner: Runner) -> None:
        self.rounds = Rounds[tuple[Any, Call | None]](runner.policy)
        self._runner = runner
        self._watcher = _Watching()
        self._again = fresh.again.get()
        _remember(None)

    @contextmanager
    def watching(self) -> Iterator[None]:
        tokens = _watcher.set(self._watcher), fresh.again.set(self._again)
        try:
            yield
        finally:
            _watcher.reset(tokens[0])
            fresh.again.reset(tokens[1])

    def each(self, work: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        with self.watching():
            items = work()
        while True:
            with self.watching():
                item = next(items, _END)
            if item is _END:
                return
            yield item

    async def aeach(self, work: Callable[[], AsyncIterator[Any]]) -> AsyncIterator[Any]:
        with self.watching():
            items = work()
        while True:
            with self.watching():
                item = await anext(items, _END)
            if item is _END:
                return
            yield item

    def judge(self, value: Any) -> None:
        text = _text_of(value)
        call = _answering(self._watcher.calls, text)
        if call is None:
            warnings.warn(f"rfs-guardrail: {_NO_CALL}", stacklevel=1)
        attempt = judge(self._runner.guard, call) if call else unscored("no_model_call", _NO_CALL, text)
        self.rounds.add(attempt, (value, call))
        if not self.rounds.over:
            fresh.reach_hidden_models()
            self._watcher = _Watching()
            self._again = fresh.Again(len(self.rounds.attempts), call.asked if call else "", self.rounds.hint)

    def deliver(self) -> Any:
        result = self.rounds.result
        _remember(result)
        if self._runner.on_result:
            self._runner.on_result(result)
        value, call = self.rounds.deliver()
        if call and (outer := _watcher.get()):
            outer.calls.append(call)  # an outer guard sees the answer that was chosen, and none of the others
        return with_verdict(value, result) if isinstance(value, AIMessage) else value


def _answering(calls: list[Call], text: str) -> Call | None:
    """The call whose text is the value, else is in it, else holds it; among equals the last."""

    def likeness(call: Call) -> tuple[bool, bool, int, bool]:
        said, returned = call.text.strip(), text.strip()
        if call.calls_tool or not said or not returned:
            return False, False, 0, False
        inside = len(said) if returned.endswith(said) or 2 * len(said) * (said in returned) > len(returned) else 0
        return True, said == returned, inside, returned in said

    return max(reversed(calls), key=likeness, default=None)


def _text_of(value: Any, depth: int = 0) -> str:
    """The text in what a chain returns or streams. Of a conversation, only the last message counts."""
    if isinstance(value, BaseMessage):
        return str(value.text)
    if isinstance(value, BaseModel):
        value = dict(value)
    if isinstance(value, Mapping):
        value = list(value.values())
    elif isinstance(value, list) and value and all(isinstance(item, BaseMessage) for item in value):
        value = value if isinstance(value[-1], AIMessageChunk) else value[-1:]
    if isinstance(value, list | tuple):
        return "".join(_text_of(item, depth + 1) for item in value) if depth < 8 else ""
    return "" if value is None else str(value)
