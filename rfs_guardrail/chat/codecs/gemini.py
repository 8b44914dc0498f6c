"""Gemini's contents, as its API or its SDK spells them."""

import json
from collections.abc import Mapping
from typing import Any

from rfs_guardrail.chat.codecs import openai
from rfs_guardrail.chat.fields import Json, filled, list_in, mapping_in
from rfs_guardrail.chat.message import Message, ToolCall


def read(fields: Mapping[str, Any]) -> list[Message]:
    """Read one content. Each result of a function in it becomes a tool's turn."""
    turns, calls, parts = [], [], []
    for part in fields["parts"]:
        keys = mapping_in(part)
        if call := mapping_in(keys.get("functionCall") or keys.get("function_call")):
            calls.append(_read_call(call))
        elif result := mapping_in(keys.get("functionResponse") or keys.get("function_response")):
            text = json.dumps(result["response"], ensure_ascii=False, default=str) if result.get("response") else ""
            turns.append(Message("tool", text, tool_call_id=result.get("id")))
        else:
            parts.append(part)
    if parts or calls or not turns:
        role = "assistant" if fields["role"] == "model" else fields["role"]
        turns.append(Message(role, parts, tool_calls=tuple(calls)))
    return turns


def _read_call(call: Json) -> ToolCall:
    function = {"name": call.get("name"), "arguments": call.get("args")}
    return openai.read_call({"type": "function", "id": call.get("id"), "function": function})


def with_named_ending(candidate: Json) -> Json:
    """Vertex AI's client logs the finish reason as a number: 0 for none, 1 for a normal stop, and more for others."""
    number = candidate.get("finish_reason")
    if isinstance(number, int) and number > 0:
        return candidate | {"finish_reason": "stop" if number == 1 else "incomplete"}
    return candidate


def question_in(request: Mapping[str, Any]) -> list[Any]:
    """Return the parts of a request whose contents have no role."""
    return [part for one in list_in(request, "contents") for part in list_in(mapping_in(one), "parts") or [one]]


def functions_in(tool: object) -> list[Json]:
    """Return the definitions that one of a request's tools groups. There are none in a tool of another API."""
    group = mapping_in(tool)
    functions = []
    for declared in [*list_in(group, "functionDeclarations"), *list_in(group, "function_declarations")]:
        function = filled(mapping_in(declared))
        for key in ("parametersJsonSchema", "parameters_json_schema"):
            if key in function:
                function["parameters"] = function.pop(key)
        functions.append(function)
    return functions
