"""OpenAI's chat completions. Records, chat templates, and requests and chunks inside the library have this shape."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rfs_guardrail.chat.content import reply_text
from rfs_guardrail.chat.fields import Json, KnownFields, checked, list_in, mapping_in, text_in, without, without_nulls
from rfs_guardrail.chat.message import Message, ToolCall, new_call_id
from rfs_guardrail.errors import InputError

REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
MET_STOP = "stop_sequence"
"""The key of a choice that says which of the request's stop strings ended it, where that is known."""
_FINISH_KEYS = ("finish_reason", "done_reason", "stop_reason", "stopReason", "finishReason")
_UNFINISHED = ("incomplete", "in_progress", "failed", "cancelled")
_FUNCTION_TYPES = ("function", "tool_call", "tool_use", "invalid_tool_call")
_ARGUMENT_KEYS = ("arguments", "args", "input", "parameters")
_GROWING_TEXTS = ("content", "refusal", "arguments", "input", *REASONING_KEYS)
_GROWING_OBJECTS = ("function", "custom", "function_call", "logprobs")


class _CalledFields(KnownFields):
    name: str | None = None
    arguments: str | Json | None = None


class _ToolCallFields(KnownFields):
    index: int | None = None
    function: _CalledFields | None = None
    custom: _CalledFields | None = None


class MessageFields(KnownFields):
    content: str | list[Json] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    thinking: str | None = None
    tool_calls: list[_ToolCallFields] | None = None


class _ChoiceFields(KnownFields):
    index: int = 0
    delta: MessageFields | None = None
    message: MessageFields | None = None
    finish_reason: str | None = None


class _UsageFields(KnownFields):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None


class _CompletionFields(KnownFields):
    model: str | None = None
    choices: list[_ChoiceFields] | None = None
    usage: _UsageFields | None = None


def read(fields: Mapping[str, Any]) -> Message:
    """Read a message, or the delta of a stream."""
    role, content = fields.get("role", "assistant"), fields.get("content")
    if role == "tool" and isinstance(content, Mapping):  # data, as the tool returned it
        content = [content]
    calls = list_in(fields, "tool_calls") or [{"function": call} for call in list_in(fields, "function_call")]
    return Message(
        role,
        content,
        reasoning=text_in(fields, *REASONING_KEYS),
        refusal=text_in(fields, "refusal"),
        tool_calls=tuple(map(read_call, calls)),
        tool_call_id=fields.get("tool_call_id"),
        finish_reason=finish_reason_of({**mapping_in(fields.get("response_metadata")), **fields}),
        given=fields,
    )


def write(message: Message) -> Json:
    """Write a message. One that was read from this shape keeps its keys, their order, and its name for reasoning."""
    fields = {**message.given, "role": message.role}
    if message.content is not None:
        fields["content"] = message.content
    reasoning_key = next((key for key in REASONING_KEYS if text_in(fields, key)), REASONING_KEYS[0])
    known = {reasoning_key: message.reasoning, "refusal": message.refusal, "tool_call_id": message.tool_call_id}
    if not message.given:
        known["finish_reason"] = message.finish_reason
    fields |= {key: value for key, value in known.items() if value}
    if message.tool_calls and (fields.get("tool_calls") or not fields.get("function_call")):
        fields["tool_calls"] = list(map(write_call, message.tool_calls))
    return fields


def read_call(given: object) -> ToolCall:
    """Read a call. Logs and other libraries keep a function's name and arguments at the top, so that is taken too."""
    fields = mapping_in(given)
    kind = fields.get("type") or ("custom" if fields.get("custom") else "function")
    called = mapping_in(fields.get("custom") if kind == "custom" else fields.get("function", fields))
    name, call_id = text_in(called, "name"), fields.get("id")
    if kind == "custom" and name.strip():
        return ToolCall(name, called.get("input"), call_id, "custom", given)
    if kind not in _FUNCTION_TYPES or not name.strip():
        return ToolCall(name, None, call_id, "unknown", given)
    for key in _ARGUMENT_KEYS:
        if key in called:
            return ToolCall(name, {} if called[key] is None else called[key], call_id, "function", given)
    return ToolCall(name, None, call_id, "function", given)


def write_call(call: ToolCall) -> Any:
    if call.given is None:
        called = {"name": call.name, "input" if call.kind == "custom" else "arguments": call.input}
        return {"type": call.kind, "id": call.id, call.kind: called}
    given = mapping_in(call.given)
    if call.kind == "function" and "arguments" in mapping_in(given.get("function")):
        return given | {"function": {**given["function"], "arguments": call.input}}
    return call.given


def for_the_wire(call: ToolCall) -> ToolCall:
    """Return a call as servers and clients insist on it: with an id, and with its arguments as text."""
    if call.kind == "unknown":
        return call
    return ToolCall(call.name, call.input_text, call.id or new_call_id(), call.kind)


def changed(choice: Json, key: str, change: Callable[[Message], Message]) -> Json:
    """Apply a change to a choice's "message" or "delta". The change sees the finish reason, and may set it."""
    before = replace(read(choice[key]), finish_reason=choice.get("finish_reason"))
    after = change(before)
    if after == before:
        return choice
    fields = write(replace(after, tool_calls=(), finish_reason=None))
    if after.tool_calls != before.tool_calls:
        fields["tool_calls"] = [write_call(for_the_wire(call)) for call in after.tool_calls]
    return choice | {key: fields, "finish_reason": after.finish_reason}


def tool_name(tool: object) -> str:
    """Return the name in a tool's definition, or that of a function, which transformers also takes as a tool."""
    if not isinstance(tool, Mapping):
        return str(getattr(tool, "__name__", ""))
    for kind in ("function", "custom"):
        if kind in tool:
            return tool_name(tool[kind])
    return str(tool.get("name") or "")


def tool_fields(functions: Sequence[Json], choice: str | Json | None, *, parallel: bool | None) -> Json:
    """Write the fields that offer these functions. `choice` is a mode, or has the `name` of the one to call."""
    names = list(map(tool_name, functions))
    if not all(names) or len(set(names)) < len(names):
        raise InputError("Give each tool a name of its own.")
    if isinstance(choice, dict):  # llama.cpp and Ollama ignore a choice by name, so only that tool is offered
        functions = [function for function in functions if function["name"] == choice["name"]]
        choice = "required"
    if choice == "required" and not functions:
        raise InputError(
            "`tool_choice` asks for a tool that is not on offer. This server has no built-in tools, "
            "so describe the tool in `tools`, and run it yourself."
        )
    if not functions:  # vLLM refuses an empty list, and a choice among none
        return {}
    tools = [{"type": "function", "function": function} for function in functions]
    return without_nulls({"tools": tools, "tool_choice": choice, "parallel_tool_calls": parallel})


def with_one_system_turn(messages: Sequence[Message]) -> list[Message]:
    """Gather all instructions in the first turn. Many chat templates refuse a later one, or the role "developer"."""
    roles = ("system", "developer")
    text = "\n\n".join(message.text for message in messages if message.role in roles and message.text)
    others = [message for message in messages if message.role not in roles]
    return [Message("system", text), *others] if text else others


def finish_reason_of(fields: Mapping[str, Any]) -> str | None:
    """Find why a reply ended. Libraries pass that on under the name that its server gave it, so all names count."""
    if fields.get("status") in _UNFINISHED or fields.get("done") is False:
        return text_in(mapping_in(fields.get("incomplete_details")), "reason") or "incomplete"
    return text_in(fields, *_FINISH_KEYS) or None


def effort_in(request: Mapping[str, Any]) -> str:
    """Return how hard a request asks the model to think, under any of the names for it."""
    nested = text_in(mapping_in(request.get("reasoning")), "effort")
    return text_in(request, "reasoning_effort") or nested or text_in(request, "think")


def template_arguments_in(request: Mapping[str, Any]) -> Json:
    """Return what a request has the server pass to its chat template."""
    effort, given = effort_in(request), mapping_in(request.get("chat_template_kwargs"))
    if effort == "none" or request.get("think") is False:
        return {"enable_thinking": False} | given
    return {"reasoning_effort": effort} | given if effort else given


def usage_of(read: int, written: int) -> Json:
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def logprobs_in(choice: Mapping[str, Any]) -> list[Json]:
    return list_in(mapping_in(choice.get("logprobs")), "content")


def as_chunk(event: Json) -> Json:
    """Check one event of a server's reply, and make a chunk of it. A whole completion becomes one chunk."""
    checked(_CompletionFields, event)
    choices = []
    for choice in event.get("choices") or ():
        delta = choice.get("delta") or choice.get("message") or {}
        if isinstance(delta.get("content"), list):  # thinking and text parts, as Mistral's API has them
            message = read(delta)
            delta = write(replace(message, content=reply_text(message.content), reasoning=message.all_reasoning))
        choices.append({"index": 0, **without(choice, "message"), "delta": delta})
    return event | {"choices": choices}


class Chunks:
    """Puts the chunks of one reply together again. They stay JSON, since the proxy passes unknown fields on."""

    def __init__(self) -> None:
        self.head: Json = {}
        """What stands beside the choices: the id, the model, the usage, and whatever else the server adds."""
        self._pieces: dict[int, list[Json]] = defaultdict(list)

    def add(self, chunk: Json) -> None:
        self.head |= {key: value for key, value in chunk.items() if value is not None and key != "choices"}
        for choice in chunk["choices"]:
            self._pieces[choice["index"]].append(choice)

    def choices(self) -> list[Json]:
        """As in a completion that was not streamed."""
        choices = []
        for _, pieces in sorted(self._pieces.items()):
            message: Json = {"role": "assistant", "content": None} | _merged([piece["delta"] for piece in pieces])
            if message.get("tool_calls"):
                message["tool_calls"] = _whole_calls(message["tool_calls"])
            choices.append(without(_merged(pieces), "delta") | {"message": message})
        return choices


def _merged(pieces: list[Json]) -> Json:
    """Join an object that came in pieces. Text and lists grow, and of anything else the last value stands."""
    found: dict[str, list[Any]] = defaultdict(list)
    for piece in pieces:
        for key, value in piece.items():
            values = found[key]
            if value is not None and (value != "" or not values):
                values.append(value)
    return {key: _joined(key, values) for key, values in found.items()}


def _joined(key: str, values: list[Any]) -> Any:
    if not values:
        return None
    if key in _GROWING_TEXTS and all(isinstance(value, str) for value in values):
        return "".join(values)
    if key in _GROWING_OBJECTS and all(isinstance(value, dict) for value in values):
        return _merged(values)
    if all(isinstance(value, list) for value in values):
        return [item for value in values for item in value]
    return values[-1]


def _whole_calls(pieces: list[Json]) -> list[Json]:
    """A piece goes on with the call at its index, or with the last one. Some servers give every call the index 0."""
    calls: list[list[Json]] = []
    latest: dict[object, list[Json]] = {}
    for piece in pieces:
        index, call_id = piece.get("index"), piece.get("id")
        only_named = index is None and not call_id and tool_name(piece)
        if index not in latest or only_named or (call_id and call_id != latest[index][0].get("id")):
            latest[index] = []
            calls.append(latest[index])
        latest[index].append(piece)
    return [without(_merged(call), "index") for call in calls]
