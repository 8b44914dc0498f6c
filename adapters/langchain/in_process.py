"""Adapts a Guard's own model to LangChain's messages and tools."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.messages.tool import invalid_tool_call, tool_call

from rfs_guardrail.chat.codecs import openai
from rfs_guardrail.chat.fields import Json
from rfs_guardrail.chat.formats import THINK
from rfs_guardrail.chat.message import ToolCall, new_call_id
from rfs_guardrail.chat.tool_calls import with_calls, without_calls, written_calls
from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.decoding.instructions import turns_for
from rfs_guardrail.errors import CUT_OFF
from rfs_guardrail.guarding.writer import Assignment, Draft, Output, Writer
from rfs_guardrail.records.answer_calls import with_answer_read
from rfs_guardrail.records.record import Record
from rfs_guardrail.scoring.submission import Submission
from rfs_guardrail.upstream.reply import examiners_usage
from rfs_guardrail.verdict import Attempt, Chunk, Result

from .messages import as_turns, metadata_of
from .replies import PROVIDER, REASONING
from .structured import ANSWER_TOOLS

if TYPE_CHECKING:
    from rfs_guardrail.guarding.guard import Guard


def own_writer(guard: Guard, messages: list[BaseMessage], options: dict[str, Any]) -> Writer[Chunk, Any]:
    """Translate LangChain's messages and options into a call of the Guard itself."""
    from rfs_guardrail.guarding.guard import writer_of  # it imports torch, which a RemoteScorer's user need not have

    choice = options.pop("tool_choice", None)
    turns = turns_for(as_turns(messages), choice)
    answer_tools = options.pop(ANSWER_TOOLS, ())
    options.pop("stream", None)
    if choice == "none":
        options.pop("tools", None)
    if "max_tokens" in options:
        options["max_new_tokens"] = options.pop("max_tokens")
    writer = writer_of(guard, turns, options)
    return _AnsweringWriter(writer, as_turns(messages), answer_tools) if answer_tools else writer


class _AnsweringWriter(Writer[Chunk, Any]):
    """Has a call to an answer tool judged as the JSON that it carries. The attempt's answer is still the call."""

    def __init__(self, writer: Writer[Chunk, Any], turns: list[Json], answer_tools: Sequence[str]) -> None:
        self._writer, self._turns, self._answer_tools = writer, turns, answer_tools

    def write(self, assignment: Assignment[Any]) -> Generator[Chunk | Output[Any], None, None]:
        # What is judged is not the text that was written, so no offset in it is a place to resume from.
        with closing(self._writer.write(replace(assignment, resume_at=0))) as items:
            for item in items:
                yield self._as_answer(item) if isinstance(item, Draft) else item

    def _as_answer(self, draft: Draft[Any]) -> Draft[Any]:
        assert draft.submission
        record, read = draft.submission.record, draft.submission.read
        if not isinstance(record, Record):
            return draft
        if read:
            record = _with_parsed_reply(record, read[0])
        calls, text = record.parsed_calls, record.response or ""
        if not any(call.name in self._answer_tools for call in calls):
            return replace(draft, takes_text=False)

        def write_out_calls(attempt: Attempt) -> Attempt:
            return attempt.model_copy(update={"answer": with_calls(text, calls)})

        record = with_answer_read(record.model_copy(update={"messages": self._turns}), self._answer_tools)
        return replace(draft, submission=Submission(record, "the model's reply"), amend=write_out_calls)


def _with_parsed_reply(record: Record, trace: Trace) -> Record:
    """Add what the model in this process wrote to its record, as a server would have parsed it."""
    answer = trace.text("answer")
    written = [] if trace.flaw == "truncated" else [one for one in written_calls(answer, THINK.tool_calls) if one.name]
    calls = [openai.write_call(ToolCall(call.name, call.arguments)) for call in written]
    reply = {"response": without_calls(answer, written), "reasoning": trace.text("reasoning") or None}
    return record.model_copy(update=reply | {"tool_calls": calls})


def message_of(result: Result, name: str, *, has_tools: bool) -> AIMessage:
    """Turn a result into a message, with the tool calls in its text parsed."""
    examiners = examiners_usage(result.attempts).completion_tokens  # they count as input
    written = sum(attempt.completion_tokens for attempt in result.attempts) - examiners
    read = sum(attempt.prompt_tokens for attempt in result.attempts) + examiners
    cut_off = result.verdict.cause in CUT_OFF and not result.fallback
    calls = written_calls(result.answer, THINK.tool_calls) if has_tools and not (cut_off or result.fallback) else []
    finish = "length" if cut_off else "tool_calls" if calls else "stop"
    message = AIMessage(
        without_calls(result.answer, calls) if calls else result.answer,
        additional_kwargs={REASONING: result.reasoning} if result.reasoning else {},
        response_metadata={"model_name": name, "finish_reason": finish, **PROVIDER, **metadata_of(result)},
        usage_metadata=UsageMetadata(input_tokens=read, output_tokens=written, total_tokens=read + written),
    )
    for call in calls:
        if call.name:
            message.tool_calls.append(tool_call(name=call.name, args=dict(call.arguments or {}), id=new_call_id()))
        else:
            text = result.answer[call.start : call.end]
            error = "A tool call is a JSON object with a name and arguments."
            message.invalid_tool_calls.append(invalid_tool_call(args=text, id=new_call_id(), error=error))
    return message
