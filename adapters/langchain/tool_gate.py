"""Stops guarded code before it runs a LangChain tool for a call that the policy would reject."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Generator, Iterator, Sequence
from contextlib import aclosing, closing, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, TypeVar

from langchain_core.tracers.context import register_configure_hook

from rfs_guardrail.errors import GuardError
from rfs_guardrail.guarding.writer import Assignment, Draft, Output, Writer
from rfs_guardrail.policies import MOST_ATTEMPTS, Action, Policy
from rfs_guardrail.settings import Kind
from rfs_guardrail.verdict import Attempt, Claim, Result, Verdict

from .calls import ModelCall
from .checker import Checker, checks_calls
from .watcher import InlineWatcher

Piece = TypeVar("Piece")
Value = TypeVar("Value")
_END: Any = object()
_gatekeeper: ContextVar[_Gatekeeper | None] = ContextVar("rfs_guardrail_gatekeeper", default=None)
register_configure_hook(_gatekeeper, inheritable=False)


class _StoppedError(GuardError):
    """Ends an attempt from inside the guarded code."""


class _Gatekeeper(InlineWatcher):
    """Raises when a tool is about to start for a model call that is rejected. After that, no tool starts."""

    raise_error = True

    def __init__(self, rejects: Callable[[ModelCall], bool]) -> None:
        super().__init__()
        self._rejects = rejects
        self._cleared: set[int] = set()
        self.stopped: ModelCall | None = None

    def on_tool_start(self, *tool: Any, **kwargs: Any) -> None:
        super().on_tool_start(*tool, **kwargs)
        name, call_id = tool[0].get("name"), kwargs.get("tool_call_id")
        asking = (
            call
            for call in reversed(self.calls)
            if any(one["id"] == call_id if call_id else one["name"] == name for one in call.reply.tool_calls)
        )
        if (call := next(asking, None)) and not self.stopped and id(call) not in self._cleared:
            if self._rejects(only_calls := replace(call, reply=call.reply.model_copy(update={"content": ""}))):
                self.stopped = only_calls
            self._cleared.add(id(call))
        if self.stopped:
            raise _StoppedError("rfs-guardrail stopped this tool call.")


class ToolGate(Writer[Piece, Value]):
    """Wraps the Writer of guarded code. An attempt that is stopped ends in the call, with `value_of` it as its value.

    Run it under its own `policy`, which blocks where the user's would deliver such an attempt: there is no answer.
    """

    def __init__(
        self, writer: Writer[Piece, Value], guard: Checker, policy: Policy, value_of: Callable[[ModelCall], Value]
    ) -> None:
        self._writer, self._guard, self._value_of = writer, guard, value_of
        self._active = policy.may_reject and checks_calls(guard)
        self.policy = _UnlessStopped(policy)

    def write(self, assignment: Assignment[Value]) -> Generator[Piece | Output[Value], None, None]:
        keeper = _Gatekeeper(lambda call: self._rejects(call, assignment.hint))
        with closing(self._writer.write(assignment)) as items:
            while True:
                with self._guarded(keeper):
                    item = next(items, _END)
                if keeper.stopped or item is _END:
                    break
                yield item
        yield from self._stopped(keeper)

    async def awrite(self, assignment: Assignment[Value]) -> AsyncGenerator[Piece | Output[Value], None]:
        keeper = _Gatekeeper(lambda call: self._rejects(call, assignment.hint))
        async with aclosing(self._writer.awrite(assignment)) as items:
            while True:
                with self._guarded(keeper):
                    item = await anext(items, _END)
                if keeper.stopped or item is _END:
                    break
                yield item
        for draft in self._stopped(keeper):
            yield draft

    @contextmanager
    def _guarded(self, keeper: _Gatekeeper) -> Iterator[None]:
        """Keep the gate only while the code itself runs. Without a gate of our own, an outer guard's stays."""
        token = _gatekeeper.set(keeper if self._active else _gatekeeper.get())
        try:
            with suppress(*[_StoppedError] * self._active):
                yield
        finally:
            _gatekeeper.reset(token)

    def _rejects(self, call: ModelCall, hint: str | None) -> bool:
        draft = replace(call, judged_by=None).draft(self._guard, None)
        assert draft.submission
        attempt = draft.attempt(self._guard.scorer.score([replace(draft.submission, hint=hint)], draft.threshold)[0], 0)
        if attempt.verdict.status == "passed":
            return False
        # Code is not run anew for a call that is only unscored, so what counts is the policy's last word on it.
        attempts = [attempt] * (MOST_ATTEMPTS if attempt.verdict.status == "unscored" else 1)
        return self.policy.decide(attempt, attempts) not in ("accept", "flag")

    def _stopped(self, keeper: _Gatekeeper) -> Iterator[Draft[Value]]:
        if keeper.stopped:
            draft = replace(keeper.stopped, judged_by=None).draft(self._guard, self._value_of(keeper.stopped))
            yield replace(draft, amend=self.policy.note_stopped)


class _UnlessStopped(Policy):
    """Follows another policy, but never delivers an attempt that was stopped."""

    def __init__(self, policy: Policy) -> None:
        self._policy, self.may_reject, self.may_retry = policy, policy.may_reject, policy.may_retry
        self.may_stream, self.may_trim = policy.may_stream, policy.may_trim
        self._stopped: list[Attempt] = []

    def note_stopped(self, attempt: Attempt) -> Attempt:
        self._stopped.append(attempt)
        return attempt

    def choose(self, attempts: Sequence[Attempt]) -> Attempt:
        return self._policy.choose(attempts)

    def decide(self, best: Attempt, attempts: Sequence[Attempt]) -> Action:
        action = self._policy.decide(best, attempts)
        return "block" if action in ("accept", "flag") and best in self._stopped else action

    def hint(self, attempts: Sequence[Attempt]) -> str | None:
        return self._policy.hint(attempts)

    def leaves_out(self, claim: Claim, verdict: Verdict) -> bool:
        return self._policy.leaves_out(claim, verdict)

    def replacement(self, result: Result) -> object:
        return self._policy.replacement(result)

    def for_kind(self, kind: Kind | None) -> Policy:
        return self._policy.for_kind(kind)  # only text is streamed, and text is never stopped

    def __repr__(self) -> str:
        return repr(self._policy)
