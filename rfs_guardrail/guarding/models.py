"""A Guard's two Writers: for the model in this process, and for a server."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Generator, Mapping, Sequence
from contextlib import aclosing, closing
from dataclasses import replace
from typing import Any, NamedTuple, TypedDict

from transformers.utils.chat_template_utils import get_json_schema

from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.chat.codecs import openai
from rfs_guardrail.chat.context import Context, as_context, with_context
from rfs_guardrail.chat.fields import filled, without
from rfs_guardrail.chat.prompt import Messages, Prompt, copied_messages, with_hint, with_opening
from rfs_guardrail.chat.structured import ResponseFormat, checked_format
from rfs_guardrail.chat.tool_calls import with_calls
from rfs_guardrail.decoding.batch import decode
from rfs_guardrail.decoding.completion import Completion
from rfs_guardrail.decoding.instructions import with_format
from rfs_guardrail.decoding.picker import effective_sampling
from rfs_guardrail.guarding.resampling import resampled, resampled_request
from rfs_guardrail.guarding.writer import Assignment, Draft, Output, Unfinished, Writer, is_plain_chat
from rfs_guardrail.policies import Policy
from rfs_guardrail.records.chat_logs import reply_keys
from rfs_guardrail.records.record import Record
from rfs_guardrail.scoring.reading_along.collector import ReplyCollector
from rfs_guardrail.scoring.scorer import Scorer
from rfs_guardrail.scoring.submission import Submission
from rfs_guardrail.settings import Sampling, Settings, as_threshold, validated
from rfs_guardrail.upstream.client import Upstream
from rfs_guardrail.upstream.live import LiveText
from rfs_guardrail.upstream.names import same_model
from rfs_guardrail.upstream.reply import Usage
from rfs_guardrail.upstream.requests import chat_request, continuing_fields, scoring_fields, served_model
from rfs_guardrail.upstream.wire import Json
from rfs_guardrail.verdict import Attempt, Chunk


class CallOptions(TypedDict, total=False):
    """Passages, a format, a policy, a threshold, CLAWS sections, the template's arguments, and `Sampling`'s fields."""

    context: Context | None
    response_format: ResponseFormat | None
    policy: Policy | Sequence[Policy] | None
    threshold: float | None
    sections: Mapping[str, str] | None
    tools: Sequence[Mapping[str, Any]] | None
    template_arguments: Mapping[str, Any]
    max_new_tokens: int
    thinking_budget: int | None
    temperature: float | None
    top_p: float | None
    top_k: int | None
    repetition_penalty: float | None
    seed: int | None
    stop: Sequence[str]


class Call(NamedTuple):
    """The checked arguments of one call."""

    messages: list[Json]
    sampling: Sampling
    sections: Mapping[str, str] | None
    tools: list[Mapping[str, Any]]
    template_arguments: Json
    context: list[str] | None = None
    threshold: float | None = None
    response_format: Json | None = None

    @classmethod
    def of(cls, messages: Messages, options: Mapping[str, Any], sampling: Sampling, settings: Settings) -> Call:
        """Lay a call's options over the Guard's own. The policy is not the writer's business."""
        rest = {key: value for key, value in options.items() if key != "policy"}
        sections = rest.pop("sections", None)
        tools = list(rest.pop("tools", None) or ())
        arguments = settings.template_arguments | dict(rest.pop("template_arguments", None) or {})
        context = as_context(rest.pop("context", None))
        threshold = as_threshold(rest.pop("threshold", None))
        form = checked_format(rest.pop("response_format", None))
        sampling = validated(Sampling, sampling.model_dump(exclude_unset=True) | rest)
        return cls(copied_messages(messages), sampling, sections, tools, arguments, context, threshold, form)

    @property
    def definitions(self) -> list[Mapping[str, Any]]:
        """The tools on offer, as JSON. Chat templates also take them as arguments, and as Python functions."""
        tools = [*(self.tools or self.template_arguments.get("tools") or ())]
        tools += self.template_arguments.get("xml_tools") or ()
        return [get_json_schema(tool) if callable(tool) else tool for tool in tools]

    @property
    def is_plain(self) -> bool:
        return is_plain_chat(self.messages, self.definitions, self.response_format)

    def shown(self, hint: str | None) -> list[Json]:
        """The messages as the model gets them: with the context, the format, and a retry's hint."""
        return with_hint(with_format(with_context(self.messages, self.context), self.response_format), hint)


class LocalWriter(Writer[Chunk, Completion]):
    """Writes with the model in this process, which is read as it writes."""

    def __init__(self, reader: Reader, call: Call) -> None:
        self._reader, self._call = reader, call

    def write(self, assignment: Assignment[Completion]) -> Generator[Chunk | Output[Completion], None, None]:
        reader, call = self._reader, self._call
        prompt = self._prompt(assignment.hint, assignment.kept)
        # What goes on from kept text is read afterwards in any case, as one answer with that.
        original = self._prompt(None) if assignment.hint and not assignment.kept else None
        sampling = resampled_locally(call.sampling, reader, assignment.number)
        completion = Completion(
            reader,
            prompt,
            sampling,
            lean=True,
            original=original,
            keep_cache=assignment.may_resume,
            reuse=sampling.seed is None,
        )
        if assignment.rejected and assignment.may_resume and assignment.hint:
            completion.resume(assignment.rejected, assignment.resume_at)
        record = Record(
            messages=call.messages,
            context=call.context,
            tools=call.definitions,
            response_format=call.response_format,
            model=reader.card.name,
        )

        def redraft(message: Json, finish_reason: str) -> Draft[Completion]:
            said = reply_keys(openai.read(message)) | {"finish_reason": finish_reason}
            submission = Submission(record.model_copy(update=said), "the model's reply")
            return Draft(completion, submission, usage=_usage_of(completion), threshold=call.threshold)

        with closing(decode(reader, [completion])) as tokens:
            for _ in tokens:
                chunks = completion.take_chunks()
                if assignment.watched and call.is_plain:
                    yield Unfinished(chunks, redraft)
                else:
                    yield from chunks
                    yield None

        def cut_at_stop(attempt: Attempt) -> Attempt:
            return attempt.model_copy(update={"answer": completion.before_stop(attempt.answer)})

        yield Draft(
            completion,
            Submission(record, read=completion.result),
            usage=_usage_of(completion),
            amend=cut_at_stop,
            threshold=call.threshold,
            redraft=redraft if call.is_plain else None,
        )

    def _prompt(self, hint: str | None, kept: str = "") -> Prompt:
        call = self._call
        messages = with_opening(call.shown(hint), kept)
        return self._reader.dialect.prompt(messages, call.tools, call.template_arguments).marked(call.sections)


class ServerWriter(Writer[Chunk, None]):
    """Has an upstream write. The reader reads along."""

    def __init__(self, scorer: Scorer, upstream: Upstream, call: Call) -> None:
        self._reader, self._follower, self._upstream, self._call = scorer.reader, scorer.follower, upstream, call
        self._model: str | None = None

    async def awrite(self, assignment: Assignment[None]) -> AsyncGenerator[Chunk | Output[None], None]:
        upstream, call, reader_name = self._upstream, self._call, self._reader.card.name
        self._model = self._model or await served_model(upstream, reader_name)
        fields = {"tools": call.tools, "chat_template_kwargs": call.template_arguments}
        request = chat_request(upstream, self._model, call.shown(assignment.hint), call.sampling, **fields)
        request = resampled_request(request, assignment.number)
        if call.response_format:  # the call's own takes the place of one among the upstream's options
            request = without(request, "response_format")
        text = LiveText(self._reader.dialect, same_template=same_model(self._model, reader_name))
        form = filled({"response_format": call.response_format})
        unexpanded = request | form | {"messages": with_hint(call.messages, assignment.hint)}
        asked: dict[str, Any] = {"request": unexpanded, "sections": call.sections, "context": call.context}
        optional = scoring_fields(request, reader_name) | continuing_fields(request) | form
        follower = None if assignment.extra else self._follower
        reply = ReplyCollector(follower, asked, hint=assignment.hint)

        def redraft(message: Json, finish_reason: str) -> Draft[None]:
            return self._draft(reply, {"message": message, "finish_reason": finish_reason}, asked)

        with reply:
            chunks = upstream.client.continuation(request, optional, assignment.kept, live=assignment.live)
            async with aclosing(chunks):
                async for chunk in chunks:
                    reply.add(chunk)
                    pieces = list(text.feed(chunk["choices"][0])) if chunk["choices"] else []
                    if assignment.watched and call.is_plain:
                        yield Unfinished(pieces, redraft)
                    else:
                        for piece in pieces:
                            yield piece
        choice = reply.choices()[0]
        draft = self._draft(reply, choice, asked).with_what_was_read(reply, choice)
        yield replace(draft, redraft=redraft if call.is_plain else None)

    def _draft(self, reply: ReplyCollector, choice: Json, asked: dict[str, Any]) -> Draft[None]:
        message = openai.read(choice["message"])

        def write_out_calls(attempt: Attempt) -> Attempt:
            return attempt.model_copy(update={"answer": with_calls(attempt.answer, message.tool_calls)})

        submission = Submission(reply.record(choice, **asked), "the upstream's reply")
        return Draft(None, submission, message.answer, reply.usage, write_out_calls, self._call.threshold)


def _usage_of(completion: Completion) -> Usage:
    return Usage(completion.prompt_size + completion.resumed, completion.written - completion.resumed)


def resampled_locally(sampling: Sampling, reader: Reader, number: int) -> Sampling:
    """The settings for attempt `number` in this process, where the model's generation config may be the greedy one."""
    effective = effective_sampling(sampling, reader.model.generation_config)
    return sampling.model_copy(update=effective | resampled(effective | {"seed": sampling.seed}, number))
