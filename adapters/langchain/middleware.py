"""Guards the answers of an agent from `create_agent`."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.runnables.config import RunnableConfig, ensure_config, merge_configs, var_child_runnable_config
from pydantic import TypeAdapter

from rfs_guardrail.chat.codecs.openai import tool_name
from rfs_guardrail.errors import MissingExtraError
from rfs_guardrail.guarding.loop import AttemptLoop
from rfs_guardrail.guarding.writer import Assignment, Draft, Writer
from rfs_guardrail.policies import Policy, as_policy
from rfs_guardrail.verdict import Result

from .calls import ModelCall, tools_in
from .checker import Checker, check_checker, checks_calls
from .fallback import fallback_message
from .messages import hinted, with_verdict
from .resampling import asking_for_evidence, for_attempt
from .result_context import OnError, attempt_loop, result_hook
from .retrieval import sources_in_run, watch_every_run
from .watcher import InlineWatcher

try:
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
    from langgraph.constants import TAG_NOSTREAM
except ImportError as error:
    raise MissingExtraError("langchain", "agents") from error


class GuardMiddleware(AgentMiddleware):
    """Guards each turn of an agent before its tools run, and puts its verdict in `response_metadata["guard"]`."""

    def __init__(
        self,
        guard: Checker,
        *,
        policy: Policy | Sequence[Policy] | None = None,
        on_result: Callable[[Result], object] | None = None,
        on_result_error: OnError = "log",
    ) -> None:
        check_checker(guard, "the middleware")
        watch_every_run()
        self._guard = guard
        self._policy = as_policy(policy or guard.policy)
        self._on_result = result_hook(on_result, on_result_error)

    def wrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]) -> ModelResponse:
        loop = self._loop(request, handler)
        loop.run()
        return _with_verdict(loop)

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        loop = self._loop(request, handler)
        await loop.arun()
        return _with_verdict(loop)

    def _loop(self, request: ModelRequest, handler: Callable[[ModelRequest], Any]) -> AttemptLoop[None, ModelResponse]:
        writer = _AgentWriter(self._guard, request, handler, hidden=self._policy.may_reject)
        return attempt_loop(writer, self._guard, self._policy, self._on_result)


class _AgentWriter(Writer[None, ModelResponse]):
    """Has the agent's model take its turn. If `hidden`, stream_mode="messages" gets only the chosen message, whole."""

    def __init__(
        self, guard: Checker, request: ModelRequest, handler: Callable[[ModelRequest], Any], *, hidden: bool
    ) -> None:
        self._guard, self._request, self._handler = guard, request, handler
        self._watcher = InlineWatcher()
        self._config = RunnableConfig(callbacks=[self._watcher], tags=[TAG_NOSTREAM] if hidden else [])

    def write(self, assignment: Assignment[ModelResponse]) -> Generator[Draft[ModelResponse], None, None]:
        with self._prepared(assignment) as request:
            response = self._handler(request)
        yield self._draft(request, response, assignment)

    async def awrite(self, assignment: Assignment[ModelResponse]) -> AsyncGenerator[Draft[ModelResponse], None]:
        with self._prepared(assignment) as request:
            response = await self._handler(request)
        yield self._draft(request, response, assignment)

    @contextmanager
    def _prepared(self, assignment: Assignment[ModelResponse]) -> Iterator[ModelRequest]:
        """Yield this attempt's request, and add our config to that of the calls made meanwhile."""
        model, settings = for_attempt(self._request.model, self._request.model_settings, assignment.number)
        messages: list[Any] = hinted(self._request.messages, assignment.hint)
        token = var_child_runnable_config.set(merge_configs(ensure_config(), self._config))
        try:
            with asking_for_evidence(self._guard):
                yield self._request.override(model=model, model_settings=settings, messages=messages)
        finally:
            var_child_runnable_config.reset(token)

    def _draft(
        self, request: ModelRequest, response: ModelResponse, assignment: Assignment[ModelResponse]
    ) -> Draft[ModelResponse]:
        asked = [request.system_message, *request.messages] if request.system_message else request.messages
        call = self._watcher.last_call(asked, _reply(response))
        call = replace(
            call,
            tools=call.tools or tools_in(request.tools),
            answer_tools=_answer_tools(request, response, call),
            sections=None,
        )
        if call.context is None and call.judged_by is None:  # a GuardedChatModel has looked for documents itself
            call = replace(call, context=sources_in_run(asked))
        only_calls = call.calls_tool and not call.text.strip() and not checks_calls(self._guard)
        if only_calls and not assignment.number:
            return Draft(response, None)
        draft = call.draft(self._guard, response)
        if request.response_format is not None and response.structured_response is None:
            return replace(draft, takes_text=False)  # nothing shows which type the caller expects
        return draft


def _answer_tools(request: ModelRequest, response: ModelResponse, call: ModelCall) -> list[str]:
    """Name the tools that the agent offered for its `response_format`, beside the real ones."""
    if request.response_format is None:
        return []
    offered = list(map(tool_name, call.tools))
    if not offered and response.structured_response is not None:  # some clients do not report their tools
        offered = [one["name"] for one in call.reply.tool_calls]
    real = set(map(tool_name, tools_in(request.tools)))
    return [name for name in offered if name not in real]


def _with_verdict(loop: AttemptLoop[None, ModelResponse]) -> ModelResponse:
    if not loop.scored:
        return loop.value
    reply, written = _reply(loop.value), [_reply(response) for response in loop.values]
    if loop.result.fallback or loop.result.trimmed:
        message = with_verdict(fallback_message(loop), loop.result, written)
        return ModelResponse(result=[message], structured_response=_structured_fallback(loop))
    judged = with_verdict(reply, loop.result, written)
    return replace(loop.value, result=[judged if message is reply else message for message in loop.value.result])


def _structured_fallback(loop: AttemptLoop[None, ModelResponse]) -> object:
    """Return data as the Fallback gave it, and parse its JSON text into the type of the answer that it replaces."""
    replaced = loop.value.structured_response
    if not isinstance(loop.replacement, str | Result | AIMessage):
        return loop.replacement if loop.response_format else None
    if replaced is None or getattr(loop.replacement, "tool_calls", None):
        return None
    return TypeAdapter(type(replaced)).validate_json(loop.result.answer)


def _reply(response: ModelResponse) -> AIMessage:
    return next(message for message in response.result if isinstance(message, AIMessage))
