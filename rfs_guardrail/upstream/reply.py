"""Puts a server's chunks together again, as the messages that they spell out."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from rfs_guardrail.chat.prompt import tool_name
from rfs_guardrail.errors import InputError
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.requests import template_arguments_in
from rfs_guardrail.upstream.protocols import with_parsed_arguments
from rfs_guardrail.upstream.wire import Json

REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
_TEXT_KEYS = ("content", "refusal", "arguments", *REASONING_KEYS)


class Usage(NamedTuple):
    """The tokens that one attempt took, or 0 where its writer did not say."""

    prompt_tokens: int = 0
    completion_tokens: int = 0


class _Merged:
    """An object that arrives in parts. Text and lists grow; of anything else the last value stands."""

    def __init__(self) -> None:
        self._parts: dict[str, list[Any]] = defaultdict(list)

    def add(self, part: Mapping[str, Any]) -> None:
        for key, value in part.items():
            values = self._parts[key]
            if value is not None and (value != "" or not values):
                values.append(value)

    def whole(self) -> Json:
        return {key: _joined(key, values) for key, values in self._parts.items()}


def _joined(key: str, values: list[Any]) -> Any:
    if not values:
        return None
    if key in _TEXT_KEYS and all(isinstance(value, str) for value in values):
        return "".join(values)
    if all(isinstance(value, list) for value in values):
        return [item for value in values for item in value]
    if key in ("function", "function_call", "logprobs") and all(isinstance(value, dict) for value in values):
        merged = _Merged()
        for value in values:
            merged.add(value)
        return merged.whole()
    return values[-1]


def _tool_calls(parts: list[Any]) -> list[Json]:
    """A part goes on with the call at its index, or with the last one. Some servers give every call the index 0."""
    calls: list[_Merged] = []
    latest: dict[object, tuple[object, _Merged]] = {}
    for part in parts:
        index = part.get("index")
        named = index is None and not part.get("id") and (part.get("function") or {}).get("name")
        if index not in latest or named or part.get("id") not in (None, "", latest[index][0]):
            calls.append(_Merged())
            latest[index] = part.get("id"), calls[-1]
        latest[index][1].add(part)
    return [{key: value for key, value in call.whole().items() if key != "index"} for call in calls]


class Reply:
    """All the choices of one request. They stay JSON, since the proxy passes on fields that we do not know."""

    def __init__(self) -> None:
        self.head: Json = {}
        """What stands beside the choices: the id, the model, the usage, and whatever else the server adds."""
        self._messages: dict[int, _Merged] = defaultdict(_Merged)
        self._choices: dict[int, _Merged] = defaultdict(_Merged)

    def add(self, chunk: Json) -> None:
        self.head |= {key: value for key, value in chunk.items() if value is not None and key != "choices"}
        for choice in chunk["choices"]:
            self._messages[choice["index"]].add(choice["delta"])
            self._choices[choice["index"]].add({key: value for key, value in choice.items() if key != "delta"})

    def choices(self) -> list[Json]:
        """As in a completion that was not streamed."""
        return [self._choices[index].whole() | {"message": self._message(index)} for index in sorted(self._choices)]

    def _message(self, index: int) -> Json:
        message: Json = {"role": "assistant", "content": None} | self._messages[index].whole()
        return message | ({"tool_calls": _tool_calls(message["tool_calls"])} if message.get("tool_calls") else {})

    @property
    def usage(self) -> Usage:
        counts = self.head.get("usage") or {}
        return Usage(counts.get("prompt_tokens") or 0, counts.get("completion_tokens") or 0)

    def record(
        self, choice: Json, request: Json, sections: Mapping[str, str] | None = None, context: list[str] | None = None
    ) -> Record | InputError:
        """Make a record of one choice, with all that its writer was shown. Text that none can hold gives an error."""
        message, tools = choice["message"], [*(request.get("tools") or ()), *(request.get("functions") or ())]
        found = {
            "messages": [with_parsed_arguments(turn) for turn in request["messages"]],
            "template_arguments": template_arguments_in(request),
            "sections": sections,
            "context": context,
            "reasoning": reasoning_in(message),
            "tool_calls": message.get("tool_calls") or [{"function": f} for f in [message.get("function_call")] if f],
            "logprobs": choice.get("logprobs"),
            "finish_reason": choice["finish_reason"],
            "model": self.head.get("model") or request.get("model"),
            "prompt_token_ids": self.head.get("prompt_token_ids") or choice.get("prompt_token_ids"),
            "token_ids": choice.get("token_ids") or choice.get("response_token_ids"),
        }
        given = {key: value for key, value in found.items() if value}
        try:
            return Record.of(given | {"response": message["content"] or "", "tools": list(filter(tool_name, tools))})
        except InputError as error:
            return error


def reasoning_in(message: Mapping[str, Any]) -> str:
    """Some servers send it under two names."""
    return next((message[key] for key in REASONING_KEYS if message.get(key)), "")
