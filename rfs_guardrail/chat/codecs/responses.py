"""OpenAI's Responses API, which spreads one turn over several items, and streams the events that build them."""

import json
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import count
from typing import Any

from rfs_guardrail.chat.codecs import openai
from rfs_guardrail.chat.fields import (
    Json,
    KnownFields,
    checked,
    filled,
    list_in,
    mapping_in,
    text_in,
    without,
    without_nulls,
)
from rfs_guardrail.chat.message import Message, ToolCall
from rfs_guardrail.chat.structured import format_in
from rfs_guardrail.errors import InputError, UpstreamError

# For each kind of call: its item's type, the key of its input, and the name of the events about that.
_CALLS = {
    "function": ("function_call", "arguments", "function_call_arguments"),
    "custom": ("custom_tool_call", "input", "custom_tool_call_input"),
}
# For each type of item with text: its list of parts, and the name of the events about a part.
_TEXTS = {"reasoning": ("summary", "reasoning_summary_part"), "message": ("content", "content_part")}
# For each type of part: its item's type, the key of its text, and the name of the events about that.
_PARTS = {
    "summary_text": ("reasoning", "text", "reasoning_summary_text"),
    "output_text": ("message", "text", "output_text"),
    "refusal": ("message", "refusal", "refusal"),
}
_SERVED_ITEMS = (*_TEXTS, "function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output")
_STATEFUL = ("previous_response_id", "conversation", "background", "prompt")
_TRANSLATED = ("input", "instructions", "text", "reasoning", "max_output_tokens", "include")
_TOOL_FIELDS = ("tools", "tool_choice", "parallel_tool_calls")
_OWN_TOOLS = ("function", "custom", "namespace")
_NOT_FOR_THE_MODEL = ("store", "metadata", "truncation", "max_tool_calls", "stream_options", "n")
_INCOMPLETE = {"stop": None, "tool_calls": None, "function_call": None, "content_filter": "content_filter"}
_ECHOED: Json = {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True, "metadata": {}}
_ECHOED |= dict.fromkeys(("instructions", "max_output_tokens", "temperature", "top_p", "text", "reasoning"))


class _ItemFields(KnownFields):
    type: str = "message"
    role: str | None = None
    content: str | list[Json] | None = None
    output: str | list[Json] | None = None
    summary: list[Json] | None = None


class _RequestFields(KnownFields):
    input: str | list[_ItemFields]
    instructions: str | None = None
    tools: list[Json] | None = None
    tool_choice: str | Json | None = None
    include: list[str] | None = None
    metadata: Json | None = None


def is_item(fields: Mapping[str, Any]) -> bool:
    """Whether this is one of the items that have no role."""
    kind = text_in(fields, "type")
    if "role" in fields or kind.removeprefix("invalid_") == "tool_call":  # a part of a LangChain message
        return False
    return kind == "reasoning" or kind.endswith(("_call", "_call_output"))


def read_call(item: Mapping[str, Any]) -> ToolCall | None:
    """Read a call that the client has to run. None for any other item, such as a search that the server has run."""
    name, call_id = text_in(item, "name"), item.get("call_id") or item.get("id")
    for kind in ("function", "custom"):
        item_type, key, _ = _CALLS[kind]
        if item.get("type") == item_type:
            return openai.read_call({"type": kind, "id": call_id, kind: {"name": name, key: item.get(key)}})
    if text_in(item, "type").endswith("_call") and "call_id" in item:
        return ToolCall(name, None, call_id, "unknown", item)
    return None


def read_item(item: Mapping[str, Any]) -> Message:
    if item["type"].endswith("_output"):
        output = item.get("output")
        return Message("tool", [output] if isinstance(output, Mapping) else output, tool_call_id=item.get("call_id"))
    if call := read_call(item):
        return Message("assistant", [], tool_calls=(call,))
    return Message("assistant", [item])


def joined(items: Iterable[tuple[Mapping[str, Any], Message]]) -> list[Message]:
    """Join the reasoning, text and calls of each turn. Each message comes with the JSON that it was read from."""
    turns: list[list[Message]] = []
    goes_on = False
    for fields, message in items:
        if (goes_on or is_item(fields)) and turns and turns[-1][0].role == message.role == "assistant":
            turns[-1].append(message)
        else:
            turns.append([message])
        goes_on = is_item(fields) or fields.get("type") == "message"
    return list(map(_one_message, turns))


def _one_message(pieces: list[Message]) -> Message:
    if len(pieces) == 1:
        return pieces[0]
    parts: list[Any] = []
    for piece in pieces:
        if piece.content:
            parts += piece.content if isinstance(piece.content, list | tuple) else [piece.content]
    calls = tuple(call for piece in pieces for call in piece.tool_calls)
    message = next((piece for piece in reversed(pieces) if piece.given), pieces[-1])
    return replace(message, content=parts, tool_calls=calls)


def chat_request(body: Json) -> Json:
    """Translate a client's request. One that needs state on the server is refused."""
    checked(_RequestFields, body)
    for key in _STATEFUL:
        if body.get(key):
            raise InputError(f"This server keeps no state, so `{key}` cannot be used. Send the whole chat as `input`.")
    items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
    turns = joined((item, _served(item)) for item in items if not _is_hosted_call(item))
    turns = openai.with_one_system_turn([Message("system", body.get("instructions")), *turns])
    form = mapping_in(mapping_in(body.get("text")).get("format"))
    translated = {
        "messages": list(map(_chat_message, turns)),
        "max_tokens": body.get("max_output_tokens"),
        "reasoning_effort": mapping_in(body.get("reasoning")).get("effort"),
        "response_format": _nested(form) if form.get("type") == "json_schema" else form or None,
        "logprobs": "message.output_text.logprobs" in (body.get("include") or ()) or None,
        "stream_options": {"include_usage": True} if body.get("stream") else None,
    }
    passed_on = without(body, *_STATEFUL, *_TRANSLATED, *_TOOL_FIELDS, *_NOT_FOR_THE_MODEL)
    return without_nulls(passed_on | translated | _tool_fields(body))


def _is_hosted_call(item: Json) -> bool:
    """Whether this only notes that another server once ran a tool of its own, such as a search."""
    kind = item.get("type", "message")
    return kind.endswith("_call") and kind not in _SERVED_ITEMS and "call_id" not in item


def _served(item: Json) -> Message:
    kind = item.get("type", "message")
    if kind not in _SERVED_ITEMS:
        raise InputError(f"An item of type {kind!r:.60} cannot be used. Send messages, function calls and results.")
    if kind != "message":
        return read_item(item | {"name": _flat_name(item)})
    if not item.get("role"):
        raise InputError("A message in `input` has no role. Give it one, such as 'user'.")
    return Message(item["role"], item.get("content"))


def _chat_message(message: Message) -> Json:
    content = message.content
    if message.unseen:
        content = [_chat_part(part) for part in content if mapping_in(part).get("type") != "reasoning"]
    calls = tuple(openai.for_the_wire(call.as_function()) for call in message.tool_calls)
    return openai.write(replace(message, content=content, reasoning=message.all_reasoning, tool_calls=calls).plain())


def _chat_part(part: str | Json) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if "text" in part or "refusal" in part:
        return {"type": "text", "text": text_in(part, "text", "refusal")}
    if part.get("type") == "input_image":
        image = {"url": part.get("image_url"), "detail": part.get("detail")}
        return {"type": "image_url", "image_url": without_nulls(image)}
    return _nested(part | {"type": "file"}) if part.get("type") == "input_file" else part


def _own_tools(body: Json) -> Iterator[Json]:
    """Yield the tools that the client describes, each with any `namespace`. Built-in tools cannot be offered."""
    for tool in map(mapping_in, list_in(body, "tools")):
        if tool.get("type") == "namespace":
            for member in _own_tools(tool):
                description = "\n".join(filter(None, (text_in(tool, "description"), text_in(member, "description"))))
                yield member | {"namespace": text_in(tool, "name"), "description": description}
        elif tool.get("type") in _OWN_TOOLS:
            yield tool | mapping_in(tool.get(tool["type"]))  # some clients nest it, as chat completions do


def _flat_name(fields: Json) -> str:
    """Name a tool or a call for a model server, which knows no namespaces."""
    namespace, name = text_in(fields, "namespace").rstrip("_"), openai.tool_name(fields)
    return f"{namespace}__{name}" if namespace else name


def _as_function(tool: Json) -> Json:
    """Model servers know only functions, so a custom tool becomes one that takes its text as `input`."""
    function = {key: tool.get(key) for key in ("description", "parameters", "strict")}
    if tool["type"] == "custom":
        form, description = mapping_in(tool.get("format")), "The tool's whole input, as plain text."
        if form.get("definition"):
            description += f" It must follow this {form.get('syntax')} grammar:\n{form['definition']}"
        properties = {"input": {"type": "string", "description": description}}
        function["parameters"] = {"type": "object", "properties": properties, "required": ["input"]}
    return {"name": _flat_name(tool)} | without_nulls(function)


def _tool_fields(body: Json) -> Json:
    tools, choice = list(_own_tools(body)), body.get("tool_choice")
    if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
        allowed = list(map(mapping_in, list_in(choice, "tools")))
        tools = [tool for tool in tools if any(_names(one, tool) for one in allowed)]
        choice = text_in(choice, "mode") or "auto"
    elif isinstance(choice, dict):
        choice = {"name": next((_flat_name(tool) for tool in tools if _names(choice, tool)), None)}
    return openai.tool_fields(list(map(_as_function, tools)), choice, parallel=body.get("parallel_tool_calls"))


def _names(choice: Json, tool: Json) -> bool:
    """Whether an entry of `tool_choice` stands for a tool. The Agents SDK writes one in a namespace with a dot."""
    if choice.get("type") == "namespace":
        return choice.get("name") == tool.get("namespace")
    return _flat_name(choice) in (_flat_name(tool), f"{tool.get('namespace')}.{tool.get('name')}")


def _nested(flat: Json) -> Json:
    """Put an object's fields under the name of its type, as chat completions have them."""
    return {"type": flat["type"], flat["type"]: without_nulls(without(flat, "type"))}


class ResponseWriter:
    """Turns the chunks of one reply into a response, and into the server-sent events that build it.

    With `as_refusal`, a withheld answer is a response that is complete and has a refusal, as a model's own would be.
    """

    def __init__(self, request: Json, *, as_refusal: bool = False) -> None:
        self.reply = openai.Chunks()
        self._echoed = _ECHOED | without_nulls({key: request.get(key) for key in _ECHOED})
        kinds = [text_in(mapping_in(tool), "type") for tool in list_in(request, "tools")]
        self._echoed |= filled({"tools_left_out": [kind for kind in kinds if kind not in _OWN_TOOLS]})
        self._tools = {_flat_name(tool): tool for tool in _own_tools(request)}
        self._as_refusal = as_refusal
        self._keeps_refusals_apart = as_refusal or format_in(request) is not None
        """A client that asks for JSON parses all output text. Most others show only that, so they get the words."""
        self._numbers, self._created = count(), int(time.time())
        self._id: str | None = None
        self._output: list[Json] = []
        self._open: list[str] = []
        """The text so far of the last item, while that is not done."""
        self._part: Json = {}
        """That item's only part."""

    def add(self, chunk: Json) -> Iterator[str]:
        self.reply.add(chunk)
        if self._id is None:
            self._id = f"resp_{self.reply.head['id']}"  # so the audit log's row can be found
            for kind in ("response.created", "response.in_progress"):
                yield self.event(kind, response=self._response("in_progress"))
        for choice in chunk["choices"]:
            delta = openai.read(choice["delta"])
            yield from self._write("summary_text", delta.reasoning, [])
            refusal = ""
            if self._keeps_refusals_apart:
                refusal, delta = delta.refusal, replace(delta, refusal="")
            yield from self._write("output_text", delta.answer, openai.logprobs_in(choice))
            yield from self._write("refusal", refusal, [])

    def finish(self) -> tuple[str, Json]:
        """End the text, and send each call whole. Return those events, and the response."""
        (choice,) = self.reply.choices()
        events = list(self._close())
        for call in openai.read(choice["message"]).tool_calls:
            events += self._call(openai.for_the_wire(call))
        reason = _INCOMPLETE.get(choice["finish_reason"], "max_output_tokens")
        if self._as_refusal and choice["message"].get("refusal"):
            reason = None
        response = self._response("incomplete" if reason else "completed")
        response["incomplete_details"] = reason and {"reason": reason}
        response["usage"] = _usage(self.reply.head.get("usage") or {})
        return "".join(events), response

    def event(self, kind: str, **fields: object) -> str:
        data = {"type": kind, "sequence_number": next(self._numbers), **fields}
        return f"event: {kind}\ndata: {json.dumps(data)}\n\n"

    def _response(self, status: str) -> Json:
        own = {"id": self._id, "object": "response", "created_at": self._created, "model": self.reply.head.get("model")}
        return self._echoed | own | {"status": status, "output": self._output, "store": False, "error": None}

    def _item_added(self, item: Json) -> str:
        self._output.append({"id": f"{item['type']}_{uuid.uuid4().hex}", "status": "in_progress"} | item)
        return self.event("response.output_item.added", output_index=len(self._output) - 1, item=self._output[-1])

    def _about_item(self, kind: str, **fields: object) -> str:
        item = self._output[-1]
        if item["type"] in _TEXTS:
            fields[f"{_TEXTS[item['type']][0]}_index"] = 0
        return self.event(f"response.{kind}", item_id=item["id"], output_index=len(self._output) - 1, **fields)

    def _item_done(self) -> str:
        self._output[-1]["status"] = "completed"
        return self.event("response.output_item.done", output_index=len(self._output) - 1, item=self._output[-1])

    def _write(self, kind: str, text: str, logprobs: list[Json]) -> Iterator[str]:
        """Add text to the open part of its kind, or to one in a new item."""
        if not text:
            return
        item_type, key, text_events = _PARTS[kind]
        parts, part_events = _TEXTS[item_type]
        if not self._open or self._part["type"] != kind:
            yield from self._close()
            role = {"role": "assistant"} if item_type == "message" else {}
            yield self._item_added({"type": item_type, **role, parts: []})
            self._part = {"type": kind, key: ""}
            if kind == "output_text":
                self._part |= {"annotations": [], "logprobs": []}
            self._output[-1][parts].append(self._part)
            yield self._about_item(f"{part_events}.added", part=self._part)
        self._open.append(text)
        self._part.get("logprobs", []).extend(logprobs)
        yield self._about_item(f"{text_events}.delta", delta=text, logprobs=logprobs)

    def _close(self) -> Iterator[str]:
        if not self._open:
            return
        item_type, key, text_events = _PARTS[self._part["type"]]
        _, part_events = _TEXTS[item_type]
        self._part[key], self._open = "".join(self._open), []
        yield self._about_item(f"{text_events}.done", **{key: self._part[key]}, logprobs=[])
        yield self._about_item(f"{part_events}.done", part=self._part)
        yield self._item_done()

    def _call(self, call: ToolCall) -> Iterator[str]:
        if call.kind == "unknown":
            raise UpstreamError("The model made a call that has no name, or is of an unknown type. Sample again.")
        tool = self._tools.get(call.name, {})
        if tool.get("type") == "custom" and call.kind == "function":
            text = (call.arguments or {}).get("input")
            call = replace(call, kind="custom", input=text if isinstance(text, str) else call.input)
        call = replace(call, name=tool.get("name", call.name))
        item_type, key, events = _CALLS[call.kind]
        namespace = filled({"namespace": tool.get("namespace")})
        yield self._item_added({"type": item_type, "call_id": call.id, "name": call.name, **namespace, key: ""})
        self._output[-1][key] = call.input
        yield self._about_item(f"{events}.delta", delta=call.input)
        yield self._about_item(f"{events}.done", name=call.name, **{key: call.input})
        yield self._item_done()


def _usage(counts: Json) -> Json:
    read, written = counts.get("prompt_tokens") or 0, counts.get("completion_tokens") or 0
    of_input, of_output = (mapping_in(counts.get(f"{side}_tokens_details")) for side in ("prompt", "completion"))
    return {
        "input_tokens": read,
        "output_tokens": written,
        "total_tokens": read + written,
        "input_tokens_details": {key: of_input.get(key) or 0 for key in ("cached_tokens", "cache_write_tokens")},
        "output_tokens_details": {"reasoning_tokens": of_output.get("reasoning_tokens") or 0},
    }
