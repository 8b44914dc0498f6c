"""The API that a client speaks. Inside the server all is in OpenAI's chat format, and other APIs translate."""

import json
from collections.abc import Iterator, Mapping
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from rfs_guardrail.errors import InputError, explain
from rfs_guardrail.upstream.wire import Json

from .failures import Refusal

Fields = TypeVar("Fields", bound=BaseModel)


class ChatApi:
    """OpenAI's chat completions. One object serves one request."""

    stream_type = "text/event-stream"

    def __init__(self, body: object, headers: Mapping[str, str]) -> None:
        if not isinstance(body, dict):
            raise InputError("The body must be a JSON object with `model` and `messages`.")
        self.body: Json = body
        self.for_langchain = headers.get("x-guard-verdict") == "langchain"
        """Whether the verdict is repeated in a field that LangChain's clients keep. They drop those they don't know."""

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
        if not (self.for_langchain and "guard" in reply):
            return reply
        choices = reply["choices"] or [{"index": 0, "delta": {}, "finish_reason": None}]
        verdicts = [{"guard": choice.get("guard", reply["guard"])} for choice in choices]
        pairs = zip(choices, verdicts, strict=True)
        return reply | {"choices": [c | {"logprobs": (c.get("logprobs") or {}) | verdict} for c, verdict in pairs]}


def checked(fields: type[Fields], body: object) -> Fields:
    """Validate the fields of a request that we read."""
    try:
        return fields.model_validate(body)
    except ValidationError as error:
        raise InputError(f"{explain(error)}.") from None


def given(fields: Json) -> Json:
    """Leave out the fields that are null."""
    return {key: value for key, value in fields.items() if value is not None}


def text_of(message: Json) -> str:
    """What a message or a delta says, for an API that has no field for a refusal."""
    return str(message.get("content") or message.get("refusal") or "")
