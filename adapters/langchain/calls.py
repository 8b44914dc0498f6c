"""One finished LangChain model call, as a record and as a draft for the attempt loop."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from langchain_core.messages import AIMessage, BaseMessage, ToolCall
from langchain_core.utils.function_calling import convert_to_openai_tool

from rfs_guardrail.chat.codecs.openai import tool_name, write_call
from rfs_guardrail.chat.context import as_context
from rfs_guardrail.chat.fields import filled, without_nulls
from rfs_guardrail.errors import InputError
from rfs_guardrail.guarding.writer import Draft, is_plain_chat
from rfs_guardrail.records.answer_calls import answer_in, with_answer_read
from rfs_guardrail.records.logprobs import entries_in
from rfs_guardrail.records.record import Record
from rfs_guardrail.scoring.submission import Submission
from rfs_guardrail.settings import as_threshold
from rfs_guardrail.upstream.reply import Usage
from rfs_guardrail.upstream.wire import Json
from rfs_guardrail.verdict import Attempt, Verdict

from .checker import Checker
from .messages import KEY, as_turns, read_reply
from .replies import REASONING
from .resampling import PIPELINES, innermost

_DROPS_REASONING = {
    "openai-chat": "ChatOpenAI drops a server's reasoning. If the model reasons, use ChatDeepSeek at the same base_url",
    "chat-ollama": "ChatOllama drops the reasoning by default. If the model reasons, pass reasoning=True to it",
}
_REPORTS_FINISH = ("openai-chat", "chat-deepseek", "chat-ollama")
_ASSISTANT_TURN = re.compile(r"assistant(?:<\|\w+\|>|\|>)?\n*|<\uff5cAssistant\uff5c>|\[/INST\]|>model\n")
Value = TypeVar("Value")


@dataclass(frozen=True)
class ModelCall:
    """What a LangChain model was asked, and what it replied."""

    asked: Sequence[BaseMessage] | str
    """Chat messages, or a completion model's prompt."""
    reply: AIMessage
    client: str = ""
    """The client's `_llm_type`."""
    keeps_reasoning: bool = False
    wants_logprobs: bool = False
    writer: str | None = None
    response_format: Json | None = None
    answer_tools: Sequence[str] = ()
    """The names of the tools whose calls only carry a structured answer."""
    sections: Mapping[str, str] | None = None
    judged_by: int | None = None
    """The identity of the Guard whose verdict the reply carries already."""

    tools: Sequence[Json] = ()
    template_arguments: Json | None = None
    context: object = None
    """The passages that the caller gave, or else the retrieved documents that the model was shown."""
    threshold: object = None

    @property
    def calls_tool(self) -> bool:
        """Whether the reply has whole calls, and only to tools that were offered."""
        offered = {*map(tool_name, self.tools)}
        names = [call["name"] for call in self._calls if call["name"].strip()]
        return bool(names) and (not offered or offered.issuperset(names))

    @property
    def text(self) -> str:
        return answer_in(read_reply(self.reply), self.answer_tools).answer

    @property
    def is_structured(self) -> bool:
        return bool(self.response_format or self.answer_tools)

    @property
    def is_plain(self) -> bool:
        """Whether it asks a chat model for plain text, which can be cleared sentence by sentence."""
        if isinstance(self.asked, str) or not self.asked:
            return False
        return is_plain_chat(as_turns(self.asked[-1:]), self.tools, self.is_structured)

    def with_reply(self, message: Json, finish_reason: str) -> ModelCall:
        """Return the call as if this message of OpenAI's API had been its reply.

        The start of the reply has a field for the reasoning, and shares the reply's tokens. Any other message gets
        none: without the reasoning, copies would pass for first mentions.
        """
        reasoning, logprobs, wants_logprobs = None, self.reply.response_metadata.get("logprobs"), self.wants_logprobs
        if REASONING in message:  # guarded code may pass on only the text, and leave the reasoning behind
            reasoning = message[REASONING] or self.reply.additional_kwargs.get(REASONING)
        elif logprobs:
            logprobs, wants_logprobs = None, False
        reply = AIMessage(
            message["content"],
            additional_kwargs=filled({REASONING: reasoning}),
            response_metadata=without_nulls({"finish_reason": finish_reason, "logprobs": logprobs}),
            usage_metadata=self.reply.usage_metadata,
        )
        return replace(self, reply=reply, judged_by=None, wants_logprobs=wants_logprobs)

    @property
    def _calls(self) -> list[ToolCall]:
        return [call for call in self.reply.tool_calls if call["name"] not in self.answer_tools]

    def draft(self, guard: Checker, value: Value) -> Draft[Value]:
        """Hand the reply to the attempt loop. One that cannot be read is unscored, and the policy decides."""
        try:
            record: object = self.record()
        except InputError as error:
            record = error
        counts: Mapping[str, Any] = self.reply.usage_metadata or {}
        read, verdict = counts.get("input_tokens", 0), self._verdict_by(guard)
        if verdict and verdict.examiner_usage:  # the attempt adds these again
            read = max(read - verdict.examiner_usage.prompt_tokens - verdict.examiner_usage.completion_tokens, 0)
        return Draft(
            value,
            Submission(record, "the model's reply"),
            self.text,
            Usage(read, counts.get("output_tokens", 0)),
            amend=self._warn_of_lost_reasoning,
            threshold=as_threshold(self.threshold),
            verdict=verdict,
        )

    def _verdict_by(self, guard: Checker) -> Verdict | None:
        """Return this guard's verdict on the reply. That on a fallback or a trimmed reply is about another text."""
        if self.judged_by != id(guard) or self.sections:
            return None
        known = self.reply.response_metadata.get(KEY)
        if not known or known.get("fallback") or known.get("trimmed"):
            return None
        return Verdict.model_validate(known)

    def record(self) -> Record:
        metadata = self.reply.response_metadata
        finish = metadata.get("finish_reason") or metadata.get("done_reason") or metadata.get("stop_reason")
        if not finish and self.client in _REPORTS_FINISH:  # without it, the stream broke off
            finish = "stop" if metadata.get("status") == "completed" else "incomplete"
        if self._calls or finish in ("tool_calls", "tool_use"):
            finish = "tool_calls" if self._calls else "stop"
        asked = {"prompt": self.asked} if isinstance(self.asked, str) else {"messages": as_turns(self.asked)}
        logprobs = metadata.get("logprobs")
        if self.wants_logprobs and not entries_in(logprobs):  # an empty list says that the server gave none
            logprobs = []
        echo, reply = self._echo(), read_reply(self.reply)
        record = Record.of(
            {
                **asked,
                **({"prompt": echo} if echo else {}),
                "response": reply.answer[len(echo) :],
                "reasoning": reply.reasoning or None,
                "tool_calls": list(map(write_call, reply.tool_calls)) or None,
                # Some clients do not report their tools. A call that one has parsed shows that it had some.
                "tools": list(self.tools) if self.tools or not self._calls else None,
                "response_format": self.response_format,
                "template_arguments": self.template_arguments or None,
                "finish_reason": finish or ("unknown" if self.client in PIPELINES else None),
                "model": metadata.get("model_name") or metadata.get("model") or self.writer,
                "logprobs": logprobs,
                "sections": self.sections,
                "context": as_context(self.context),
            }
        )
        return with_answer_read(record, self.answer_tools)

    def _warn_of_lost_reasoning(self, attempt: Attempt) -> Attempt:
        may_drop = self.client in _DROPS_REASONING and not self.keeps_reasoning
        if may_drop and attempt.verdict.steps and not attempt.reasoning and not self.calls_tool:
            warnings.warn(f"{_DROPS_REASONING[self.client]}. Only the answer was checked.", stacklevel=1)
        return attempt

    def _echo(self) -> str:
        """Find the rendered prompt, which a pipeline returns before the completion."""
        if isinstance(self.asked, str):
            return self.asked if self.text.startswith(self.asked) else ""
        if self.client not in PIPELINES or not self.text.startswith(("<", "[")):
            return ""
        position = 0
        for text in (str(message.text).strip() for message in self.asked if message.type == "human"):
            found = self.text.find(text, position)
            if found < 0:
                return ""
            position = found + len(text)
        turn = _ASSISTANT_TURN.search(self.text, position, position + 80)
        return self.text[: turn.end()] if turn else ""


def name_of(model: Any) -> str | None:
    names = (getattr(innermost(model), key, None) for key in ("model_name", "model", "model_id"))
    return next((name for name in names if isinstance(name, str)), None)


def tools_in(tools: object) -> list[Json]:
    """Put a request's tools in OpenAI's shape. A provider's built-in tools, which have no name, are left out."""
    found = []
    for tool in tools if isinstance(tools, list | tuple) else ():
        with suppress(ValueError):
            found.append(convert_to_openai_tool(tool))
    return list(filter(tool_name, found))
