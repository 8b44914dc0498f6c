"""The API that a client speaks. Inside the server all is in OpenAI's chat format, and other APIs translate."""

import json
from collections.abc import Iterator, Mapping

from rfs_guardrail.chat.codecs.openai import usage_of
from rfs_guardrail.chat.fields import Json
from rfs_guardrail.errors import InputError

from .failures import Refusal


def is_agents_sdk(headers: Mapping[str, str]) -> bool:
    """Whether the client is the OpenAI Agents SDK, which hands all text to a program as the agent's output."""
    return headers.get("user-agent", "").startswith("Agents/")


class ChatApi:
    """OpenAI's chat completions. One object serves one request."""

    stream_type = "text/event-stream"
    usage_is_context = False
    """Whether the client reads `usage` as the size of its context, so that it must be the delivered attempt's alone."""

    def __init__(self, body: object, headers: Mapping[str, str]) -> None:
        if not isinstance(body, dict):
            raise InputError("The body must be a JSON object with `model` and `messages`.")
        self.body: Json = body
        self.for_langchain = headers.get("x-guard-verdict") == "langchain"
        """Whether the verdict is repeated in a field that LangChain's clients keep. They drop those they don't know."""
        self.for_agents_sdk = is_agents_sdk(headers)

    def chat_request(self) -> Json:
        """The request as a chat completion's."""
        return self.body

    def whole(self, completion: Json) -> Json:
        """The reply, if it is not streamed."""
        return self._with_verdict(completion)

    def events(self, chunk: Json) -> Iterator[str]:
        """The text to send for one chunk of a stream."""
        yield f"data: {json.dumps(self._with_verdict(chunk))}\n\n"

    def keep_alive(self) -> str:
        return ": keep-alive\n\n"

    def ending(self) -> str:
        return "data: [DONE]\n\n"

    def failure(self, refusal: Refusal) -> str:
        """The text that ends a stream which has failed."""
        return f"data: {json.dumps(refusal.body())}\n\n{self.ending()}"

    def _with_verdict(self, reply: Json) -> Json:
        if self.for_agents_sdk and "guard" in reply:  # of a completion's unknown fields, it can keep only these
            reply = reply | {"usage": usage_of(0, 0) | reply.get("usage", {}) | {"guard": reply["guard"]}}
        if not (self.for_langchain and "guard" in reply):
            return reply
        choices = reply["choices"] or [{"index": 0, "delta": {}, "finish_reason": None}]
        verdicts = [{"guard": choice.get("guard", reply["guard"])} for choice in choices]
        pairs = zip(choices, verdicts, strict=True)
        return reply | {"choices": [c | {"logprobs": (c.get("logprobs") or {}) | verdict} for c, verdict in pairs]}
