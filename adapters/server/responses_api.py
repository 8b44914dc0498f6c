"""OpenAI's Responses API, for its clients."""

import json
from collections.abc import Iterator, Mapping

from rfs_guardrail.chat.codecs import responses
from rfs_guardrail.chat.fields import Json

from .api import ChatApi
from .failures import Refusal


class ResponsesApi(ChatApi):
    """`/v1/responses`, without state. The verdict is in the response, which a stream's last event holds."""

    def __init__(self, body: object, headers: Mapping[str, str]) -> None:
        super().__init__(body, headers)
        self._writer = responses.ResponseWriter(self.body)

    def chat_request(self) -> Json:
        return responses.chat_request(self.body)

    def whole(self, completion: Json) -> Json:
        (choice,) = completion["choices"]
        list(self.events(completion | {"choices": [choice | {"delta": choice["message"]}]}))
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
        return reply | {"guard": verdict}
