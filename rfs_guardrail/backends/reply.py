"""Puts a server's chunks together again, as the messages that they spell out."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from rfs_guardrail.backends.protocols import with_parsed_arguments
from rfs_guardrail.backends.wire import Json

REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
_TEXT_KEYS = ("content", "refusal", "arguments", *REASONING_KEYS)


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
        items = [item for value in values for item in value]
        return _tool_calls(items) if key == "tool_calls" else items
    if key in ("function", "function_call", "logprobs") and all(isinstance(value, dict) for value in values):
        merged = _Merged()
        for value in values:
            merged.add(value)
        return merged.whole()
    return values[-1]


def _tool_calls(parts: list[Any]) -> list[Json]:
    calls: dict[int, _Merged] = defaultdict(_Merged)
    for part in parts:
        if isinstance(part, dict):
            index = part.get("index")
            starts = bool(part.get("id") or (part.get("function") or {}).get("name")) or not calls
            calls[len(calls) - (not starts) if index is None else index].add(part)
    return [{key: value for key, value in call.whole().items() if key != "index"} for call in calls.values()]


class Reply:
    """All the choices of one request."""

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
        blank = {"role": "assistant", "content": None}
        return [
            self._choices[index].whole() | {"message": blank | self._messages[index].whole()}
            for index in sorted(self._choices)
        ]

    def record(self, choice: Json, request: Json) -> Json:
        messages: Sequence[Json] = request["messages"]
        message = choice["message"]
        found = {
            "messages": [with_parsed_arguments(turn) for turn in messages],
            "response": message["content"] or "",
            "reasoning": reasoning_in(message),
            "tool_calls": message.get("tool_calls"),
            "finish_reason": choice["finish_reason"],
            "model": self.head.get("model") or request.get("model"),
            "prompt_token_ids": _ids(self.head.get("prompt_token_ids") or choice.get("prompt_token_ids")),
            "token_ids": _ids(choice.get("token_ids") or choice.get("response_token_ids")),
        }
        return {key: value for key, value in found.items() if value or key == "response"}


def reasoning_in(message: Mapping[str, Any]) -> str:
    """Some servers send it under two names."""
    return next((message[key] for key in REASONING_KEYS if message.get(key)), "")


def _ids(values: object) -> list[int] | None:
    return values if isinstance(values, list) and all(type(value) is int for value in values) else None
