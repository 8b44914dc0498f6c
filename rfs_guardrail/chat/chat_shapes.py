"""Converts the messages of other APIs and libraries to the shape of OpenAI's chat API."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

Message = dict[str, Any]
_SPEAKERS = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool", "function": "tool"}
_SHAREGPT = _SPEAKERS | dict.fromkeys(("gpt", "chatgpt", "model", "bot"), "assistant")
_ITEM = re.compile(r"reasoning|function_call_output|(?!tool_call$)\w+_call")
"""The types of the items of OpenAI's Responses API that have no role."""
_CALL_PARTS = ("tool_use", "tool_call", "function_call")
_REASONING_NAMES = ("reasoning_content", "reasoning")
_FINISH_NAMES = ("finish_reason", "done_reason", "stop_reason", "stopReason", "finishReason")
_UNFINISHED = ("incomplete", "in_progress", "failed", "cancelled")
"""The statuses of a reply of the Responses API that did not reach its end."""


def is_message(value: object) -> bool:
    """Whether this is a chat message, in any shape that `chat_messages` takes."""
    if not isinstance(value, Mapping):
        return False
    return bool("role" in value or "from" in value or _ITEM.fullmatch(str(value.get("type"))) or _from_langchain(value))


def is_chat(value: object) -> bool:
    """Whether this is a list of one or more messages."""
    return isinstance(value, list | tuple) and bool(value) and all(map(is_message, value))


def chat_messages(given: Iterable[Mapping[str, Any]]) -> list[Message]:
    """Return copies of messages, each with a `role`, with calls as `tool_calls` and results as turns of their own.

    It takes OpenAI's chat messages and Responses items, and the messages of Anthropic, Gemini, ShareGPT and LangChain.
    """
    messages: list[Message] = []
    unfinished = False  # the Responses API spreads one turn over several items
    for one in given:
        message = _with_role(one)
        item = "role" not in one and bool(_ITEM.fullmatch(str(one.get("type"))))
        if (item or unfinished) and messages and messages[-1]["role"] == message["role"] == "assistant":
            earlier = messages.pop()
            message = earlier | message | {"content": [*list_in(earlier, "content"), *list_in(message, "content")]}
        messages.append(message)
        unfinished = item or one.get("type") == "message"
    return [turn for message in messages for turn in _with_tools_apart(message)]


def finish_reason_of(fields: Mapping[str, Any]) -> str | None:
    """Find why a reply ended, under the name that any API gives it."""
    details = fields.get("incomplete_details")
    if fields.get("status") in _UNFINISHED or fields.get("done") is False:
        return str(details.get("reason") or "incomplete") if isinstance(details, Mapping) else "incomplete"
    return next((reason for name in _FINISH_NAMES if isinstance(reason := fields.get(name), str) and reason), None)


def with_arguments(message: Mapping[str, Any], *, as_text: bool) -> Message:
    """Return a copy whose calls have their arguments as objects, or as JSON text. Broken ones stay as they are."""
    return {**message, "tool_calls": [_with_arguments(call, as_text) for call in list_in(message, "tool_calls")]}


def _with_arguments(call: Any, as_text: bool) -> Any:
    with suppress(LookupError, TypeError, ValueError, RecursionError):
        given = call["function"]["arguments"]
        if as_text and not isinstance(given, str):
            return {**call, "function": {**call["function"], "arguments": json.dumps(given, ensure_ascii=False)}}
        if not as_text and isinstance(given, str) and isinstance(parsed := json.loads(given or "{}"), dict):
            return {**call, "function": {**call["function"], "arguments": parsed}}
    return call


def _with_role(message: Mapping[str, Any]) -> Message:
    if converted := _from_langchain(message):
        return converted
    if "role" in message:
        if "content" not in message and isinstance(message.get("parts"), list):
            role = "assistant" if message["role"] == "model" else message["role"]
            return {"role": role, "content": list(map(_from_gemini, message["parts"]))}
        data = message["role"] == "tool" and isinstance(message.get("content"), Mapping)
        return {**message, "content": [message["content"]]} if data else dict(message)
    if "from" in message:
        return {"role": _SHAREGPT.get(str(message["from"]), message["from"]), "content": message.get("value")}
    if message["type"] == "function_call_output":
        return {"role": "tool", "tool_call_id": message.get("call_id"), "content": message.get("output")}
    return {"role": "assistant", "content": [message]}


def _from_gemini(part: object) -> object:
    """Convert a part that holds a call or its result, as Gemini's API or its SDK spells it. Others stay."""
    fields = mapping_in(part)
    if call := mapping_in(fields.get("functionCall") or fields.get("function_call")):
        return {"type": "tool_use", "id": call.get("id"), "name": call.get("name"), "input": call.get("args") or {}}
    if result := mapping_in(fields.get("functionResponse") or fields.get("function_response")):
        text = json.dumps(result.get("response"), ensure_ascii=False, default=str)
        return {"type": "tool_result", "tool_use_id": result.get("id"), "content": text}
    return part


def _from_langchain(message: Mapping[str, Any]) -> Message | None:
    """Convert what `model_dump`, `dumpd` or `message_to_dict` makes of a LangChain message. None for anything else."""
    path = message.get("id") if "lc" in message else None
    fields = mapping_in(message.get("kwargs" if path else "data")) or message
    name = str(path[-1] if isinstance(path, list) and path else message.get("type"))
    name = name.removesuffix("Chunk").removesuffix("Message").lower()
    role = fields.get("role") if name == "chat" else _SPEAKERS.get(name)
    if not role or "content" not in fields:
        return None
    extras = mapping_in(fields.get("additional_kwargs"))
    calls = [_function_call(call) for key in ("tool_calls", "invalid_tool_calls") for call in list_in(fields, key)]
    found = {
        "tool_calls": calls or extras.get("tool_calls"),
        "tool_call_id": fields.get("tool_call_id"),
        "reasoning_content": next((extras[key] for key in _REASONING_NAMES if isinstance(extras.get(key), str)), None),
        "finish_reason": finish_reason_of({**mapping_in(fields.get("response_metadata")), **fields}),
    }
    return {"role": role, "content": fields["content"]} | {key: value for key, value in found.items() if value}


def _with_tools_apart(message: Message) -> list[Message]:
    """Move the calls among a message's parts to `tool_calls`, and make each result among them a tool's turn."""
    parts = list_in(message, "content")
    calls, results = ([part for part in parts if _type_of(part) in types] for types in (_CALL_PARTS, ["tool_result"]))
    if not calls and not results:
        return [message]
    rest = message | {"content": [part for part in parts if _type_of(part) not in (*_CALL_PARTS, "tool_result")]}
    if calls and not message.get("tool_calls"):
        rest["tool_calls"] = list(map(_function_call, calls))
    turns = [{"role": "tool", "tool_call_id": one.get("tool_use_id"), "content": one.get("content")} for one in results]
    return [*turns, rest] if calls or rest["content"] else turns


def _function_call(call: object) -> object:
    if not isinstance(call, Mapping) or "function" in call:
        return call
    arguments: object = next((call[key] for key in ("arguments", "args", "input") if key in call), {})
    function = {"name": call.get("name"), "arguments": arguments}
    return {"type": "function", "id": call.get("call_id") or call.get("id"), "function": function}


def _type_of(part: object) -> object:
    return mapping_in(part).get("type")


def list_in(fields: Mapping[str, Any], key: str) -> list[Any]:
    """Return the list under a key. A single value becomes a list of one."""
    value = fields.get(key)
    return list(value) if isinstance(value, list | tuple) else [value] if value else []


def mapping_in(value: object) -> Mapping[str, Any]:
    """Return the value if it is a mapping, and else an empty one."""
    return value if isinstance(value, Mapping) else {}
