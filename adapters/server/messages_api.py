"""Anthropic's Messages API, for its clients."""

import asyncio
import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.chat.codecs import anthropic, openai
from rfs_guardrail.chat.context import as_context, with_context
from rfs_guardrail.chat.fields import Json
from rfs_guardrail.decoding.instructions import turns_for
from rfs_guardrail.errors import UpstreamError
from rfs_guardrail.upstream.client import Upstream

from .api import ChatApi
from .failures import Refusal
from .requests import without_alias

COUNT_PATH = "/v1/messages/count_tokens"


class MessagesApi(ChatApi):
    """`/v1/messages`. The verdict is in the message, or in a stream's `message_delta` event."""

    usage_is_context = True

    def __init__(self, body: object, headers: Mapping[str, str]) -> None:
        super().__init__(body, headers)
        self._writer = anthropic.MessageWriter(self.body)
        self._repeats_verdict = "x-guard-verdict" in headers

    def chat_request(self) -> Json:
        return anthropic.chat_request(self.body)

    def whole(self, completion: Json) -> Json:
        list(self.events(openai.as_chunk(completion)))
        _, message = self._writer.finish()
        return self._with_verdict(message)

    def events(self, chunk: Json) -> Iterator[str]:
        return self._writer.add(chunk)

    def keep_alive(self) -> str:
        return anthropic.event("ping")

    def ending(self) -> str:
        events, message = self._writer.finish()
        message = self._with_verdict(message)
        delta = {key: value for key, value in message.items() if key.startswith("stop_")}
        totals = {key: value for key, value in message.items() if key in ("usage", "guard")}
        return events + anthropic.event("message_delta", delta=delta, **totals) + anthropic.event("message_stop")

    def failure(self, refusal: Refusal) -> str:
        return anthropic.event("error", error=refusal.anthropic_error())

    def _with_verdict(self, reply: Json) -> Json:
        """Of a stream's end, the client's accumulator keeps only `stop_details` whole, so the verdict can go there."""
        verdict = self._writer.reply.head.get("guard")
        if verdict is None:
            return reply
        details = reply["stop_details"]
        if details:
            details = details | {"explanation": details["explanation"] or verdict["explanation"], "guard": verdict}
        elif self._repeats_verdict:
            details = {"type": "guard", "guard": verdict}
        return reply | {"stop_details": details, "guard": verdict}


async def count_tokens(body: Json, upstream: Upstream | None, reader: Reader) -> int:
    """Count a request's prompt. Where the upstream cannot, the reader's tokenizer and template stand in for its own."""
    request = await asyncio.to_thread(anthropic.chat_request, body)
    if upstream:
        asked, _ = without_alias(anthropic.with_documents_as_text(body))
        asked["model"] = upstream.model or asked.get("model")
        with suppress(UpstreamError):
            count = (await upstream.client.fetch(COUNT_PATH, json.dumps(asked))).get("input_tokens")
            if isinstance(count, int):
                return count
    return await asyncio.to_thread(_readers_count, request, reader)


def _readers_count(request: Json, reader: Reader) -> int:
    messages = map(openai.read, with_context(request["messages"], as_context(request.get("context"))))
    texts = [openai.write(replace(message, content=message.text)) for message in messages]
    turns, tools = turns_for(texts, request.get("tool_choice")), request.get("tools")
    thinks = request["chat_template_kwargs"]["enable_thinking"]
    text = reader.dialect.prompt(turns, tools, {"enable_thinking": thinks}).text
    if tools and "tools" not in str(reader.tokenizer.chat_template):
        text += json.dumps(tools)
    return len(reader.tokenizer.encode(text, add_special_tokens=False, verbose=False))
