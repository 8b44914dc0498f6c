"""A server's reply, put together from its chunks, as records."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from rfs_guardrail.chat.codecs import harmony, openai
from rfs_guardrail.chat.fields import Json, filled, list_in
from rfs_guardrail.chat.structured import format_in
from rfs_guardrail.errors import InputError
from rfs_guardrail.records.chat_logs import reply_keys
from rfs_guardrail.records.logprobs import entries_in
from rfs_guardrail.records.record import Record
from rfs_guardrail.verdict import Attempt


class Usage(NamedTuple):
    """The tokens that one attempt took, or 0 where its writer did not say."""

    prompt_tokens: int = 0
    completion_tokens: int = 0


def examiners_usage(attempts: Iterable[Attempt]) -> Usage:
    """Add up what the examiner took.

    A reply's usage counts all of it as input. Clients hold the output against their limit, to see if it was cut off.
    """
    used = [attempt.verdict.examiner_usage for attempt in attempts if attempt.verdict.examiner_usage]
    return Usage(sum(one.prompt_tokens for one in used), sum(one.completion_tokens for one in used))


class Reply(openai.Chunks):
    """All the choices of one request."""

    def choices(self) -> list[Json]:
        # A stream is held back only if its start shows erased markers. Those that show later are found here.
        return [openai.changed(choice, "message", harmony.with_channels_apart) for choice in super().choices()]

    @property
    def usage(self) -> Usage:
        counts = self.head.get("usage") or {}
        return Usage(counts.get("prompt_tokens") or 0, counts.get("completion_tokens") or 0)

    def record(
        self, choice: Json, request: Json, sections: Mapping[str, str] | None = None, context: list[str] | None = None
    ) -> Record | InputError:
        """Make a record of one choice, with all that its writer was shown. Text that none can hold gives an error."""
        tools = [*list_in(request, "tools"), *list_in(request, "functions")]
        found = {
            "messages": list(map(_with_parsed_arguments, request["messages"])),
            "template_arguments": openai.template_arguments_in(request),
            "response_format": format_in(request),
            "sections": sections,
            "logprobs": self._logprobs_for(choice, request),
            "finish_reason": choice["finish_reason"],
            "model": self.head.get("model") or request.get("model"),
            "prompt_token_ids": self.head.get("prompt_token_ids") or choice.get("prompt_token_ids"),
            "token_ids": choice.get("token_ids") or choice.get("response_token_ids"),
        }
        keys = filled(found) | {"tools": list(filter(openai.tool_name, tools))}
        if context is not None:
            keys["context"] = context
        try:
            return Record.of(reply_keys(openai.read(choice["message"])) | keys)
        except InputError as error:
            return error

    def _logprobs_for(self, choice: Json, request: Json) -> object:
        """An empty list says that they were wanted, and that the server gave none."""
        if entries_in(choice.get("logprobs")):
            return choice["logprobs"]
        if "logprobs" not in choice and len(self._pieces) == 1:  # a text that we made from the reply
            (pieces,) = self._pieces.values()
            if entries := [entry for piece in pieces for entry in openai.logprobs_in(piece)]:
                # Its first sentences share its tokens. Without the reasoning, copies would pass for first mentions.
                return {"content": entries} if "reasoning_content" in choice["message"] else None
        return None if request.get("logprobs") is False else {"content": []}


def _with_parsed_arguments(fields: Json) -> Json:
    message = openai.read(fields)
    calls = tuple(call.as_function() if call.kind == "function" else call for call in message.tool_calls)
    return openai.write(replace(message, tool_calls=calls))
