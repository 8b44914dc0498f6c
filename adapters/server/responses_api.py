"""OpenAI's Responses API, for its clients."""

import json
from collections.abc import Iterator, Mapping

from rfs_guardrail.chat.codecs import openai, responses
from rfs_guardrail.chat.fields import Json

from .api import ChatApi
from .failures import Refusal


class ResponsesApi(ChatApi):
    """`/v1/responses`, without state. The verdict is in the response, which a stream's last event holds."""

    def __init__(self, body: object, headers: Mapping[str, str]) -> None:
        super().__init__(body, headers)
        self._writer = responses.ResponseWriter(self.body, as_refusal=self.for_agents_sdk)
        self.usage_is_context = headers.get("originator", "").lower().startswith("codex")

    def chat_request(self) -> Json:
        return responses.chat_request(self.body)

    def whole(self, completion: Json) -> Json:
        list(self.events(openai.as_chunk(completion)))
        _, response = self._writer.finish()
        return self._with_verdict(response)

    def events(self, chunk: Json) -> Iterator[str]:
        return self._writer.add(chunk)

    def ending(self) -> str:
        events, response = self._writer.finish()
        return events + self._writer.event(f"response.{response['status']}", response=self._with_verdict(response))

    def failure(self, refusal: Refusal) -> str:
        error = refusal.body()["error"]  # the official client raises only for the nested form
        return self._writer.event("error", code=error["code"], message=error["message"], param=None, error=error)

    def _with_verdict(self, reply: Json) -> Json:
        verdict = self._writer.reply.head.get("guard")
        if verdict is None:
            return reply
        if self.for_langchain:
            reply = reply | {"metadata": reply["metadata"] | {"guard": json.dumps(verdict)}}
        if self.for_agents_sdk:  # it takes `provider_data` off an item before it sends that to any model
            kept = {"provider_data": {"guard": verdict}}
            output = [item if item["type"] == "reasoning" else item | kept for item in reply["output"]]
            reply = reply | {"output": output, "usage": reply["usage"] | {"guard": verdict}}
        return reply | {"guard": verdict}
