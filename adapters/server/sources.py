"""Where the proxy's answers come from: an upstream, or the model in this process. Both speak in OpenAI's chunks."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from rfs_guardrail.chat.codecs import openai
from rfs_guardrail.chat.context import with_context
from rfs_guardrail.chat.fields import list_in, without
from rfs_guardrail.chat.formats import THINK
from rfs_guardrail.chat.message import ToolCall
from rfs_guardrail.chat.prompt import RENDERER_OPTIONS, with_hint
from rfs_guardrail.chat.structured import format_in
from rfs_guardrail.chat.tool_calls import without_calls, written_calls
from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.decoding.completion import Completion
from rfs_guardrail.decoding.instructions import check_tools_fit, turns_for
from rfs_guardrail.errors import CUT_OFF, InputError, UnscorableError
from rfs_guardrail.guarding.guard import Guard
from rfs_guardrail.guarding.models import Call, LocalWriter
from rfs_guardrail.guarding.resampling import resampled_request
from rfs_guardrail.guarding.writer import Assignment, Draft
from rfs_guardrail.scoring.scorer import Scorer
from rfs_guardrail.upstream.client import Upstream
from rfs_guardrail.upstream.live import LiveText
from rfs_guardrail.upstream.names import same_model
from rfs_guardrail.upstream.requests import continuing_fields, scoring_fields, served_model
from rfs_guardrail.upstream.wire import Json
from rfs_guardrail.verdict import Chunk

from .failures import Refusal

_AT_ONCE = 4
_SAMPLING = ("temperature", "top_p", "top_k", "repetition_penalty", "seed", "stop", "thinking_budget")


class UpstreamSource:
    """Passes requests on to a server."""

    def __init__(self, upstream: Upstream, scorer: Scorer) -> None:
        self._upstream, self._scorer, self.follower = upstream, scorer.reader.card.name, scorer.follower
        self._dialect = scorer.reader.dialect

    async def models(self) -> list[Json]:
        return [{"id": self._upstream.model}] if self._upstream.model else await self._upstream.client.models()

    async def check(self) -> None:
        await self._upstream.client.models()

    async def request(self, body: Json, assignment: Assignment[Any], context: list[str] | None) -> Json:
        """Prepare a client's request for an attempt, with the context and any feedback in its messages."""
        if context:
            body = body | {"messages": await asyncio.to_thread(with_context, body["messages"], context)}
        if assignment.hint:
            body = body | {"messages": with_hint(body["messages"], assignment.hint)}
        model = None if self._upstream.model else body.get("model")
        named = {"model": model or await served_model(self._upstream, self._scorer)}
        given = {key: value for key, value in body.items() if value or "logprobs" not in key}  # we may still want them
        return resampled_request(self._upstream.options | given | named, assignment.number)

    async def write(
        self, request: Json, assignment: Assignment[Any], *, guarded: bool, stream: bool
    ) -> AsyncGenerator[Json, None]:
        """Send a request. With `stream`, ask for a stream even if the client did not, so that it can be read along."""
        optional = scoring_fields(request, self._scorer) | continuing_fields(request) if guarded else {}
        if stream and not request.get("stream"):
            optional |= {"stream": True, "stream_options": {"include_usage": True}}
            request = {key: value for key, value in request.items() if key not in ("stream", "stream_options")}
        async with aclosing(self._upstream.client.continuation(request, optional, assignment.kept)) as chunks:
            async for chunk in chunks:
                yield _with_met_stops(chunk, list_in(request, "stop"))

    def live_text(self, request: Json) -> LiveText:
        """Make what tells the reasoning from the answer in the reply to a request."""
        return LiveText(self._dialect, same_template=same_model(str(request.get("model")), self._scorer))


class LocalSource:
    """Writes one choice for each request, whatever model it names."""

    follower = None

    def __init__(self, guard: Guard) -> None:
        self._guard, self._reader = guard, guard.scorer.reader
        self._slots = asyncio.Semaphore(_AT_ONCE)

    async def models(self) -> list[Json]:
        return [{"id": self._reader.card.name}]

    async def check(self) -> None:
        """Do nothing: the model is loaded before the server listens."""

    async def request(self, body: Json, assignment: Assignment[Any], context: list[str] | None) -> Json:
        return body | {"context": context}

    async def write(
        self, request: Json, assignment: Assignment[Completion], *, guarded: bool, stream: bool
    ) -> AsyncGenerator[Json | Draft[Completion], None]:
        """Yield the chunks, and then the draft that holds the evidence from writing them."""
        call = self._call(request)
        events = LocalWriter(self._reader, call).awrite(replace(assignment, watched=False))
        async with self._slots, aclosing(events):
            async for event in events:
                if isinstance(event, Draft):
                    yield self._last_chunk(event, call)
                    yield event
                elif isinstance(event, Chunk) and not (call.tools and event.phase == "answer"):  # a call waits
                    yield self._chunk({"reasoning_content" if event.phase == "reasoning" else "content": event.text})

    def live_text(self, request: Json) -> LiveText:
        return LiveText(None, same_template=False)

    def _chunk(self, delta: Json, finish: str | None = None) -> Json:
        return {"model": self._reader.card.name, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    def _last_chunk(self, draft: Draft[Completion], call: Call) -> Json:
        assert draft.value.result
        trace, outcome = draft.value.result
        cause = outcome.cause if isinstance(outcome, UnscorableError) else trace.flaw
        if cause == "too_long" and not draft.usage.completion_tokens:
            raise Refusal(413, f"The messages are too long: {outcome}")
        answer = trace.text("answer")
        rest = _with_parsed_calls(draft.value.before_stop(answer), trace) if call.tools else {}
        finish = "tool_calls" if "tool_calls" in rest else "length" if cause in CUT_OFF else "stop"
        chunk = self._chunk(rest, finish)
        written = trace.response[trace.response.rfind(answer) :]  # with any space at its end, which may be the stop
        met = [stop for stop in call.sampling.stop if stop in written]
        if met:
            chunk["choices"][0][openai.MET_STOP] = min(met, key=written.index)
        return chunk | {"usage": openai.usage_of(*draft.usage)}

    def _call(self, request: Json) -> Call:
        options = {key: request[key] for key in (*_SAMPLING, "context") if request.get(key) is not None}
        if isinstance(options.get("stop"), str):
            options["stop"] = [options["stop"]]
        if isinstance(options.get("seed"), int):
            options["seed"] %= 2**63
        if options.get("top_k") == -1:  # vLLM's way to turn it off
            options["top_k"] = 0
        options["template_arguments"] = openai.template_arguments_in(request)
        if options["template_arguments"].keys() & RENDERER_OPTIONS:
            raise InputError(f"chat_template_kwargs may not set {', '.join(sorted(RENDERER_OPTIONS))}.")
        if (limit := request.get("max_completion_tokens") or request.get("max_tokens") or 0) > 0:
            options["max_new_tokens"] = min(limit, self._reader.settings.max_tokens)
        if request.get("tools") and request.get("tool_choice") != "none":
            check_tools_fit(self._reader.tokenizer.chat_template)
            options["tools"] = request["tools"]
        options["response_format"] = format_in(request)
        turns = turns_for(request["messages"], request.get("tool_choice"))
        return Call.of(turns, options, self._guard.sampling, self._reader.settings)


def _with_met_stops(chunk: Json, stops: list[str]) -> Json:
    """Say under one key which stop string ended a choice. It is always the client's own text, and so can go out."""
    choices = []
    for choice in chunk["choices"]:
        named = choice.get("stop_reason") or choice.get("matched_stop")  # vLLM's key, and SGLang's
        met = {openai.MET_STOP: named} if named and named in stops else {}
        choices.append(without(choice, openai.MET_STOP) | met)
    return chunk | {"choices": choices}


def _with_parsed_calls(answer: str, trace: Trace) -> Json:
    """Split an answer into content and tool calls. A call that does not parse stays text."""
    calls = [] if trace.flaw == "truncated" else [call for call in written_calls(answer, THINK.tool_calls) if call.name]
    parsed = [openai.write_call(openai.for_the_wire(ToolCall(call.name, call.arguments))) for call in calls]
    return {"content": without_calls(answer, calls) or None, "tool_calls": parsed} if calls else {"content": answer}
