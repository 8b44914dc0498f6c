"""Ollama's `/api/chat` and `/api/generate`, for its clients."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime

from rfs_guardrail.chat.codecs import ollama, openai
from rfs_guardrail.chat.fields import Json, checked, filled, without
from rfs_guardrail.chat.message import Message

from .api import ChatApi
from .failures import Refusal
from .withholding import is_only_refusal

_NO_CHAT = ("raw", "suffix", "template", "context")
_NO_CONTEXT = [-1]  # a client that sends it back is told; with none, its conversation would start anew in silence
_NOTHING = Message("assistant")


class OllamaChatApi(ChatApi):
    """`/api/chat`. A stream is lines of JSON, and its last one has the verdict."""

    stream_type = "application/x-ndjson"

    def __init__(self, body: object, headers: Mapping[str, str]) -> None:
        super().__init__(body, headers)
        self.body = {key.casefold(): value for key, value in self.body.items()}  # as Ollama reads them
        checked(ollama.RequestFields, self.body)
        self._reply = openai.Chunks()

    @property
    def asks_nothing(self) -> bool:
        """Whether the request only loads or unloads the model."""
        return not self.body.get("messages")

    def chat_request(self) -> Json:
        return ollama.chat_request(self.body)

    def whole(self, completion: Json) -> Json:
        (choice,) = completion["choices"]
        self._check_parsable(choice)
        return self._done(completion, choice, openai.read(choice["message"]), openai.logprobs_in(choice))

    def events(self, chunk: Json) -> Iterator[str]:
        self._reply.add(chunk)
        for choice in chunk["choices"]:
            delta = replace(openai.read(choice["delta"]), tool_calls=())  # a call goes once it is whole
            if self.body.get("format"):
                delta = replace(delta, refusal="")
            logprobs = openai.logprobs_in(choice)
            if delta.answer or delta.reasoning or logprobs:
                yield _line(self._part(chunk, delta, logprobs))

    def keep_alive(self) -> str:
        return _line(self._part(self._reply.head, _NOTHING, []))

    def ending(self) -> str:
        head, (choice,) = self._reply.head, self._reply.choices()
        self._check_parsable(choice)
        calls = openai.read(choice["message"]).tool_calls
        called = _line(self._part(head, Message("assistant", tool_calls=calls), [])) if calls else ""
        return called + _line(self._done(head, choice, _NOTHING, []))

    def failure(self, refusal: Refusal) -> str:
        return _line({"error": str(refusal)})

    def loaded(self, reason: str) -> Json:
        """The reply to a request that asks nothing."""
        return self._part({}, _NOTHING, []) | ollama.write_ending(reason, {})

    def _check_parsable(self, choice: Json) -> None:
        """This API has no field for a refusal, so a client that asked for JSON gets one as an error."""
        if self.body.get("format") and is_only_refusal(choice["message"]):
            raise Refusal(422, choice["message"]["refusal"])

    def _said(self, message: Message) -> Json:
        return {"message": ollama.write_reply(message)}

    def _part(self, head: Json, message: Message, logprobs: list[Json]) -> Json:
        stamp = {"model": head.get("model") or self.body.get("model"), "created_at": datetime.now(UTC).isoformat()}
        return stamp | self._said(message) | {"done": False} | filled({"logprobs": logprobs})

    def _done(self, head: Json, choice: Json, message: Message, logprobs: list[Json]) -> Json:
        verdict = filled({"guard": head.get("guard")})
        if verdict and self.for_langchain:  # ChatOllama keeps no other field that can hold text
            logprobs = [*logprobs, {"token": json.dumps(verdict), "logprob": 0.0}]
        ending = ollama.write_ending(choice["finish_reason"], head.get("usage") or {})
        return self._part(head, message, logprobs) | ending | verdict


class OllamaGenerateApi(OllamaChatApi):
    """`/api/generate`, as a chat of one turn."""

    def __init__(self, body: object, headers: Mapping[str, str]) -> None:
        super().__init__(body, headers)
        if self.body.get("context") == _NO_CONTEXT:
            raise Refusal(400, "A guarded reply cannot be continued by its `context`. Send the turns to /api/chat.")

    @property
    def asks_nothing(self) -> bool:
        return self.is_chat and not ollama.generate_turns(self.body)

    @property
    def is_chat(self) -> bool:
        """Whether the model's template makes the prompt of these words alone. Otherwise we cannot know what it saw."""
        return not any(self.body.get(key) for key in _NO_CHAT)

    def chat_request(self) -> Json:
        # Here an empty `context` is the start of a conversation, and not a search that found nothing.
        return ollama.chat_request(without(self.body, "context") | {"messages": ollama.generate_turns(self.body)})

    def _said(self, message: Message) -> Json:
        return {"response": message.answer} | filled({"thinking": message.reasoning})

    def _done(self, head: Json, choice: Json, message: Message, logprobs: list[Json]) -> Json:
        return super()._done(head, choice, message, logprobs) | {"context": _NO_CONTEXT}


def _line(value: Json) -> str:
    return f"{json.dumps(value)}\n"
