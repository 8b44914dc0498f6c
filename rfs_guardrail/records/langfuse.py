"""Langfuse's traces. It stores each model call as its tracer sent it, so their shapes are first made regular."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from rfs_guardrail.chat.codecs import SEVERAL_CHOICES, is_chat, langchain, read_call, read_messages, write_messages
from rfs_guardrail.chat.codecs.openai import tool_name, write_call
from rfs_guardrail.chat.fields import Json, filled, list_in, mapping_in, text_in, without
from rfs_guardrail.errors import InputError
from rfs_guardrail.records.json_text import loads

_ROLES = langchain.ROLES | {"model": "assistant"} | {role: role for role in ("user", "assistant", "developer")}
_SPEAKER = re.compile(r"^(system|user|assistant|tool): ", re.MULTILINE)


def is_trace(row: Json) -> bool:
    """Whether this is a trace with its observations. One that has its own input and output is read as any row."""
    observations = row.get("observations")
    if not isinstance(observations, list) or (row.get("input") and row.get("output")):
        return False
    is_download = isinstance(row.get("trace"), dict) or row.keys() == {"observations", "scores"}
    return is_download or any(is_generation(mapping_in(one)) for one in observations)


def is_generation(row: Json) -> bool:
    return row.get("type") == "GENERATION"


def calls_in(trace: Json) -> list[Any]:
    """Return a trace's model calls. If it has none with its text, the trace as a whole stands in for them."""
    observations = list(map(mapping_in, trace["observations"]))
    generations = list(filter(is_generation, observations))
    # Some tracers log a call twice, the second time within the first and with the whole prompt.
    inner = {(str(one.get("parentObservationId")), str(one.get("output"))) for one in generations if one.get("input")}
    calls = [one for one in generations if (one.get("id"), str(one.get("output"))) not in inner]
    if any(call.get("input") for call in calls):
        return calls
    roots = [mapping_in(trace.get("trace")), *(one for one in observations if not one.get("parentObservationId"))]
    missing = InputError("its trace has no input and output; export it with those of its observations")
    return [next((root for root in roots if root.get("input")), missing)]


def regular_request(request: object, row: Json) -> object:
    """Return a logged input with its messages in a shape that the codecs read."""
    if is_generation(row) and isinstance(request, str) and request.startswith(("system: ", "user: ")):
        _, *pieces = _SPEAKER.split(request)
        pairs = zip(pieces[::2], pieces[1::2], strict=True)
        return [{"role": role, "content": text.removesuffix("\n")} for role, text in pairs]
    fields = mapping_in(request)
    if not isinstance(fields.get("messages"), list):
        if is_generation(row) and fields.keys() == {"content"}:
            raise InputError("its input is a message with no role, so what the model was given is not known")
        return _regular_messages(request)
    messages = _regular_messages(list(map(_parsed, fields["messages"])))
    if is_generation(row) and not (is_chat(messages) or all(map(is_chat, messages))):
        raise InputError("its input has `messages` of an unknown shape; log each with a role and a content")
    return fields | {"messages": messages}


def regular_reply(reply: Any, row: Json) -> object:
    """The same for a logged output. Calls that were made together may have been logged bare, or one to a message."""
    if calls := _calls_in(reply):
        return {"role": "assistant", "tool_calls": calls}
    reply = _regular_messages(reply) if isinstance(reply, list) else _regular_message(reply)
    turns = read_messages(reply) if is_chat(reply) else []
    if turns and turns[-1].role in ("system", "user", "tool"):
        raise InputError("its output is a list of messages that does not end in the assistant's")
    if not is_generation(row) or len(turns) < 2 or any(turn.role != "assistant" for turn in turns):
        return reply
    speaking = [turn for turn in turns if turn.answer] or turns[-1:]
    if len(speaking) > 1:
        raise InputError(SEVERAL_CHOICES)
    whole = replace(
        speaking[0],
        reasoning="\n\n".join(turn.all_reasoning for turn in turns if turn.all_reasoning),
        tool_calls=tuple(call for turn in turns for call in turn.tool_calls),
    )
    return write_messages([whole])


def settings_of(row: Json, reply: object) -> Json:
    """Collect what lies apart from a call's input: its system prompt, the tools on offer, and how the reply ended."""
    metadata = mapping_in(_parsed(row.get("metadata")))
    parameters = mapping_in(_parsed(row.get("modelParameters") or row.get("model_parameters")))
    echoed = mapping_in(reply) if mapping_in(reply).get("object") == "response" else {}
    known = echoed | parameters | metadata | mapping_in(metadata.get("attributes"))
    instructions = _parsed(known.get("gen_ai.system_instructions"))
    if isinstance(instructions, list):
        instructions = read_messages([{"role": "system", "parts": instructions}])[0].text
    tools = list(_listed(known, "tools", "gen_ai.tool.definitions", "ai.prompt.tools"))
    endings = _listed(known, "ai.response.finishReason", "gen_ai.response.finish_reasons")
    found = {
        "system": instructions or text_in(known, "instructions", "system_instruction"),
        "tools": all(isinstance(tool, dict) and tool_name(tool) for tool in tools) and tools,
        "finish_reason": next((ending for ending in endings if isinstance(ending, str)), None),
    }
    return filled(found)


def _listed(fields: Json, *keys: str) -> Iterator[object]:
    """Yield the items under the first of these keys that is filled. The list, and each item, may be JSON text."""
    value = next(filter(None, map(fields.get, keys)), None)
    return map(_parsed, list_in({"items": _parsed(value)}, "items"))


def _parsed(value: object) -> Any:
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError):
            return loads(value)
    return value


def _regular_messages(messages: Any) -> Any:
    """LangChain's tracer for JavaScript gives a result the name of its tool as its role."""
    if not isinstance(messages, list):
        return messages
    regular, called = [], set()
    for message in map(_regular_message, messages):
        fields = mapping_in(message)
        called |= {read_call(call).name for call in list_in(fields, "tool_calls")}
        is_result = text_in(fields, "role") in called - _ROLES.keys()
        regular.append(fields | {"role": "tool", "name": fields["role"]} if is_result else message)
    return regular


def _regular_message(message: object) -> object:
    fields = mapping_in(message)
    if event := mapping_in(_parsed(fields.get("gen_ai.event.content"))):  # Semantic Kernel
        outer = without(fields, "gen_ai.event.content") | without(event, "message")
        fields = outer | mapping_in(event.get("message"))
    role = _ROLES.get(text_in(fields, "role").lower())
    if not role:
        return message
    fields = filled(mapping_in(fields.get("additional_kwargs"))) | fields | {"role": role}
    if "content" not in fields and isinstance(fields.get("text"), str):
        fields["content"] = fields.pop("text")
    if role != "tool" and isinstance(fields.get("content"), dict):  # the log view parses any text that is JSON
        fields["content"] = json.dumps(fields["content"], ensure_ascii=False)
    if role in ("assistant", "tool") and (calls := _calls_in(_parsed(fields.get("content")))):  # Koog
        return fields | {"role": "assistant", "content": "", "tool_calls": calls}
    if calls := _calls_in(_parsed(fields.get("tool_calls"))):
        fields["tool_calls"] = calls
    return fields


def _calls_in(value: object) -> list[Any]:
    """Read a list that holds nothing but calls, in OpenAI's or Vercel's shape. Any other value has none."""
    items = list(map(mapping_in, value)) if isinstance(value, list) else []
    for item in items:
        is_vercels = item.keys() >= {"toolCallId", "toolName"} and item.get("type", "tool-call") == "tool-call"
        if not is_vercels and "arguments" not in mapping_in(item.get("function")):
            return []
    return [write_call(read_call(item)) for item in items]
