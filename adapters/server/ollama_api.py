"""Ollama's `/api/chat` and `/api/generate`, for its clients."""

import json
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from rfs_guardrail.upstream.ollama import DURATIONS, SAME_OPTIONS
from rfs_guardrail.upstream.protocols import OLLAMA_ONLY, KnownFields, as_mapping, new_call_id, with_parsed_arguments
from rfs_guardrail.upstream.reply import Reply, reasoning_in
from rfs_guardrail.upstream.wire import Json

from .api import ChatApi, checked, given, text_of
from .failures import Refusal

_SHARED = ("model", "tools", "logprobs", "top_logprobs", "context")
_TRANSLATED = (*_SHARED, "messages", "stream", "options", "format", "prompt", "system", "images")
_NO_CHAT = ("raw", "suffix", "template", "context")
_NO_CONTEXT = [-1]  # a client that sends it back is told; with none, its conversation would start anew in silence
_IMAGE_TYPES = {"/9j/": "jpeg", "R0lG": "gif", "UklG": "webp"}  # by how their base64 begins


class _OllamaTurnFields(KnownFields):
    role: str
    content: str | None = None
    thinking: str | None = None
    images: list[str] | None = None
    tool_calls: list[Json] | None = None


class _OllamaRequestFields(KnownFields):
    messages: list[_OllamaTurnFields] | None = None
    prompt: str | None = None
    system: str | None = None
    images: list[str] | None = None
    stream: bool | None = None
    options: Json | None = None
    format: str | Json | None = None
    think: bool | str | None = None


class OllamaChatApi(ChatApi):
    """`/api/chat`. A stream is lines of JSON, and its last one has the verdict."""

    stream_type = "application/x-ndjson"

    def __init__(self, body: object, headers: Mapping[str, str]) -> None:
        super().__init__(body, headers)
        self.body = {key.casefold(): value for key, value in self.body.items()}  # as Ollama reads them
        checked(_OllamaRequestFields, self.body)
        self._reply = Reply()

    @property
    def asks_nothing(self) -> bool:
        """Whether the request only loads or unloads the model."""
        return not self._turns()

    def chat_request(self) -> Json:
        body, options = self.body, given(self.body.get("options") or {})
        request = given({key: body.get(key) for key in _SHARED}) | {"messages": _chat_messages(self._turns())}
        request |= {key: options.pop(key) for key in SAME_OPTIONS if key in options}
        if isinstance(limit := options.get("num_predict"), int) and limit > 0:
            request["max_tokens"] = options.pop("num_predict")
        if penalty := options.pop("repeat_penalty", None):
            request |= dict.fromkeys(("repeat_penalty", "repetition_penalty"), penalty)  # llama.cpp's name, and vLLM's
        if not request.get("tools"):  # Ollama's client always sends the list, and vLLM refuses an empty one
            request.pop("tools", None)
        if isinstance(form := body.get("format"), dict):
            request["response_format"] = {"type": "json_schema", "json_schema": {"name": "reply", "schema": form}}
        elif form:
            request["response_format"] = {"type": "json_object"}
        if isinstance(think := body.get("think"), bool):
            request["chat_template_kwargs"] = {"enable_thinking": think}
        elif think:
            request["reasoning_effort"] = think
        if body.get("stream") is not False:
            request |= {"stream": True, "stream_options": {"include_usage": True}}
        own = given({key: value for key, value in body.items() if key not in _TRANSLATED})
        return request | {OLLAMA_ONLY: own | {"options": options}}

    def whole(self, completion: Json) -> Json:
        (choice,) = completion["choices"]
        return self._done(completion, choice, choice["message"], _logprobs(choice))

    def events(self, chunk: Json) -> Iterator[str]:
        self._reply.add(chunk)
        for choice in chunk["choices"]:
            delta, logprobs = choice["delta"] | {"tool_calls": None}, _logprobs(choice)  # a call goes once it is whole
            if text_of(delta) or reasoning_in(delta) or logprobs:
                yield _line(self._part(chunk, delta, logprobs))

    def keep_alive(self) -> str:
        return _line(self._part(self._reply.head, {}, []))

    def ending(self) -> str:
        head, (choice,) = self._reply.head, self._reply.choices()
        calls = choice["message"].get("tool_calls")
        called = _line(self._part(head, {"tool_calls": calls}, [])) if calls else ""
        return called + _line(self._done(head, choice, {}, []))

    def failure(self, refusal: Refusal) -> str:
        return _line({"error": str(refusal)})

    def loaded(self, reason: str) -> Json:
        """The reply to a request that asks nothing."""
        return self._part({}, {}, []) | {"done": True, "done_reason": reason}

    def _turns(self) -> list[Json]:
        return list(self.body.get("messages") or ())

    def _said(self, text: str, thinking: str | None, calls: list[Json] | None) -> Json:
        return {"message": given({"role": "assistant", "content": text, "thinking": thinking, "tool_calls": calls})}

    def _part(self, head: Json, message: Json, logprobs: list[Json]) -> Json:
        calls = [
            given(
                {
                    "id": call.get("id"),
                    "function": {"arguments": {}} | as_mapping(call.get("function")) | {"index": index},
                }
            )
            for index, call in enumerate(with_parsed_arguments(message).get("tool_calls") or ())
        ]
        if broken := [call["function"] for call in calls if not isinstance(call["function"].get("arguments"), dict)]:
            raise Refusal(502, f"The model called {broken[0].get('name')!r} with arguments that are no JSON object.")
        said = self._said(text_of(message), reasoning_in(message) or None, calls or None)
        stamp = {"model": head.get("model") or self.body.get("model"), "created_at": datetime.now(UTC).isoformat()}
        return stamp | said | {"done": False} | ({"logprobs": logprobs} if logprobs else {})

    def _done(self, head: Json, choice: Json, message: Json, logprobs: list[Json]) -> Json:
        usage, verdict, reason = head.get("usage") or {}, head.get("guard"), choice["finish_reason"]
        if verdict and self.for_langchain:  # ChatOllama keeps no other field that can hold text
            logprobs = [*logprobs, {"token": json.dumps({"guard": verdict}), "logprob": 0.0}]
        counts = {"prompt_eval_count": usage.get("prompt_tokens"), "eval_count": usage.get("completion_tokens")}
        ended = {"done": True, "done_reason": "stop" if reason == "tool_calls" else reason, "guard": verdict}
        return self._part(head, message, logprobs) | given(ended | counts | {key: usage.get(key) for key in DURATIONS})


class OllamaGenerateApi(OllamaChatApi):
    """`/api/generate`, as a chat of one turn."""

    def __init__(self, body: object, headers: Mapping[str, str]) -> None:
        super().__init__(body, headers)
        if self.body.get("context") == _NO_CONTEXT:
            raise Refusal(400, "A guarded reply cannot be continued by its `context`. Send the turns to /api/chat.")

    @property
    def asks_nothing(self) -> bool:
        return self.is_chat and super().asks_nothing

    @property
    def is_chat(self) -> bool:
        """Whether the model's template makes the prompt of these words alone. Otherwise we cannot know what it saw."""
        return not any(self.body.get(key) for key in _NO_CHAT)

    def _turns(self) -> list[Json]:
        prompt, system, images = (self.body.get(key) for key in ("prompt", "system", "images"))
        question = [{"role": "user", "content": prompt, "images": images}] if prompt or images else []
        return [{"role": "system", "content": system}, *question] if system and question else question

    def _said(self, text: str, thinking: str | None, calls: list[Json] | None) -> Json:
        return given({"response": text, "thinking": thinking})

    def _done(self, head: Json, choice: Json, message: Json, logprobs: list[Json]) -> Json:
        return super()._done(head, choice, message, logprobs) | {"context": _NO_CONTEXT}


def _chat_messages(turns: list[Json]) -> list[Json]:
    """Translate a conversation. Other servers tie a result to its call by an id, which Ollama's clients may lack."""
    messages: list[Json] = []
    unanswered: list[Json] = []
    for turn in turns:
        message = {"role": turn["role"], "content": _content(turn), "reasoning_content": turn.get("thinking") or None}
        if calls := turn.get("tool_calls"):
            message["tool_calls"] = list(map(_chat_call, calls))
            unanswered = list(message["tool_calls"])
        if turn["role"] == "tool":
            name, named_id = turn.get("tool_name") or None, turn.get("tool_call_id")
            fitting = [call for call in unanswered if name in (None, call["function"]["name"])]
            call = next((call for call in fitting if call["id"] == named_id), fitting[0] if fitting else {})
            unanswered = [other for other in unanswered if other is not call]
            message |= {"name": name, "tool_call_id": call.get("id") or named_id}
        messages.append(given(message))
    return messages


def _chat_call(call: Json) -> Json:
    function = as_mapping(call.get("function"))
    arguments = function.get("arguments") or {}
    written = {
        "name": function.get("name"),
        "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments),
    }
    return {"id": call.get("id") or new_call_id(), "type": "function", "function": written}


def _content(turn: Json) -> str | list[Json]:
    text = turn.get("content") or ""
    urls = [f"data:image/{_IMAGE_TYPES.get(data[:4], 'png')};base64,{data}" for data in turn.get("images") or ()]
    pictures: list[Json] = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return [*pictures, {"type": "text", "text": text}] if pictures else text


def _logprobs(choice: Json) -> list[Json]:
    return list(as_mapping(choice.get("logprobs")).get("content") or ())


def _line(value: Json) -> str:
    return f"{json.dumps(value)}\n"
