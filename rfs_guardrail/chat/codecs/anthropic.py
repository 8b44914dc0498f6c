"""Anthropic's messages, which keep calls and their results among the parts of the content."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import groupby
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveInt

from rfs_guardrail.chat.codecs import openai
from rfs_guardrail.chat.content import content_text, unseen_types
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
from rfs_guardrail.chat.structured import format_in, read_format
from rfs_guardrail.errors import InputError, UpstreamError

_TRANSLATED = ("system", "tools", "tool_choice", "stop_sequences", "thinking", "output_config", "output_format")
_NOT_FOR_THE_MODEL = (
    "metadata",
    "cache_control",
    "context_management",
    "container",
    "mcp_servers",
    "service_tier",
    "n",
)
_TOOL_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
_EFFORTS = {"xhigh": "high", "max": "high"}
_STOP_REASONS = {**dict.fromkeys(("stop", "tool_calls", "function_call"), "end_turn"), "content_filter": "refusal"}
_BILLING_LINE = "x-anthropic-billing-header:"


class _SourceFields(KnownFields):
    type: str
    data: str | None = None
    content: "str | list[_BlockFields] | None" = None


class _BlockFields(KnownFields):
    type: str
    text: str | None = None
    input: Json | None = None
    source: str | _SourceFields | None = None
    content: "str | list[_BlockFields] | _BlockFields | None" = None


class _InputTurnFields(KnownFields):
    role: Literal["user", "assistant", "system"]
    content: str | list[_BlockFields]


class _ToolChoiceFields(KnownFields):
    type: Literal["auto", "any", "tool", "none"]


class _ThinkingFields(KnownFields):
    type: str
    budget_tokens: PositiveInt | None = None


class _MessagesRequestFields(KnownFields):
    messages: Annotated[list[_InputTurnFields], Field(min_length=1)]
    system: str | list[_BlockFields] | None = None
    max_tokens: PositiveInt | None = None
    stop_sequences: list[str] | None = None
    tools: list[Json] | None = None
    tool_choice: _ToolChoiceFields | None = None
    thinking: _ThinkingFields | None = None


def read_call(part: Mapping[str, Any]) -> ToolCall | None:
    if part.get("type") != "tool_use" or not isinstance(part.get("name"), str) or not part["name"].strip():
        return None
    return ToolCall(part["name"], part.get("input") or {}, part.get("id"))


def with_results_apart(message: Message) -> list[Message]:
    """Make a tool's turn of each result among a message's parts."""
    parts = message.content if isinstance(message.content, list | tuple) else []
    results = [_result(part) for part in parts if _is_result(part)]
    if not results:
        return [message]
    rest = [part for part in parts if not _is_result(part)]
    return [*results, replace(message, content=rest)] if rest else results


def _is_result(part: object) -> bool:
    return isinstance(part, Mapping) and part.get("type") == "tool_result"


def _result(part: Mapping[str, Any]) -> Message:
    """Other APIs have no field for a failure, so it is put into words. Else a failed call would read as done."""
    content = part.get("content")
    if part.get("is_error") or part.get("status") == "failed":
        content = [_text("Error: the call failed."), *_blocks_in(part, "content")]
    return Message("tool", content, tool_call_id=part.get("tool_use_id"))


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _blocks_in(fields: Mapping[str, Any], key: str) -> list[Json]:
    return [_text(block) if isinstance(block, str) else block for block in list_in(fields, key)]


def chat_request(body: Json) -> Json:
    """Translate a client's request. Its documents and search results become the answer's `context`."""
    written_out = with_documents_as_text(body)
    turns = [Message("system", _system_text(body))]
    for role, same in groupby(written_out["messages"], key=lambda turn: turn["role"]):
        turns += _chat_turns(role, [block for turn in same for block in turn["content"]])
    translated = {
        "messages": list(map(openai.write, openai.with_one_system_turn(turns))),
        "stop": body.get("stop_sequences") or None,
        "response_format": _format_in(body),
        "stream_options": {"include_usage": True} if body.get("stream") else None,
    }
    if passages := _passages_in(body):
        translated["context"] = [*list_in(body, "context"), *passages]
    translated |= _tool_fields(body) | _thinking_fields(body)
    return without_nulls(without(body, *_TRANSLATED, *_NOT_FOR_THE_MODEL) | translated)


def with_documents_as_text(body: Json) -> Json:
    """Check a request, and write out the documents and search results in it, which model servers would skip."""
    checked(_MessagesRequestFields, body)
    return body | {"messages": [turn | {"content": _written_out(turn)} for turn in body["messages"]]}


def _written_out(holder: Json) -> list[Json]:
    blocks = []
    for block in _blocks_in(holder, "content"):
        if _is_result(block):
            blocks.append(block | {"content": _written_out(block)})
        elif _is_passage(block):
            blocks.append(_text(f"<document>\n{_passage(block)}\n</document>"))
            inner = _blocks_in(mapping_in(block.get("source")), "content")
            blocks += [part for part in inner if unseen_types([part])]
        else:
            blocks.append(block)
    return blocks


def _is_passage(block: Json) -> bool:
    is_text = mapping_in(block.get("source")).get("type") in ("text", "content")
    return block["type"] == "search_result" or (block["type"] == "document" and is_text)


def _passage(block: Json) -> str:
    labels = [f"{key.title()}: {block[key]}" for key in ("title", "source", "context") if text_in(block, key)]
    return "\n".join([*labels, content_text([block])])


def _passages_in(body: Json) -> list[Json]:
    """Those inside a tool's result are left out, since that is a source already."""
    blocks = [block for turn in body["messages"] if turn["role"] == "user" for block in _blocks_in(turn, "content")]
    return [
        {"page_content": _passage(block), "metadata": {"source": text_in(block, "source", "title")}}
        for block in filter(_is_passage, blocks)
    ]


def _system_text(body: Json) -> str:
    """Claude Code opens with a line that changes in every request, and so would defeat every cache of prompts."""
    text = content_text(body.get("system"))
    return text.partition("\n")[2] if text.startswith(_BILLING_LINE) else text


def _chat_turns(role: str, blocks: list[Json]) -> Iterator[Message]:
    for message in with_results_apart(Message(role, blocks)):
        parts, calls = [], []
        for block in message.content or ():
            if call := read_call(block):
                calls.append(openai.for_the_wire(call))
            elif block["type"] not in ("thinking", "redacted_thinking"):
                parts.append(_chat_part(block))
        turn = replace(message, content=parts, reasoning=message.all_reasoning, tool_calls=tuple(calls))
        yield replace(turn, content=turn.answer) if turn.role == "assistant" else turn.plain()


def _chat_part(block: Json) -> Json:
    kind, source = block["type"], mapping_in(block.get("source"))
    if kind == "text":
        return _text(content_text([block]))
    if kind == "tool_reference":
        return _text(text_in(block, "tool_name"))
    if kind not in ("image", "document"):
        raise InputError(
            f"A block of type {kind!r:.60} cannot be used here. Send text, images, documents, search results, "
            "and named calls with their results."
        )
    if kind == "image" and source.get("type") == "url":
        return {"type": "image_url", "image_url": {"url": source.get("url")}}
    if source.get("type") != "base64":
        raise InputError(f"This server stores and fetches no files. Send the {kind} itself, in base64 or as text.")
    data = f"data:{source.get('media_type')};base64,{source.get('data')}"
    if kind == "image":
        return {"type": "image_url", "image_url": {"url": data}}
    return {"type": "file", "file": {"filename": text_in(block, "title") or "document.pdf", "file_data": data}}


def _is_own_tool(tool: Json) -> bool:
    """Whether the client describes the tool. Only Anthropic's servers run the others, or know their arguments."""
    return tool.get("type") in (None, "custom")


def _tool_fields(body: Json) -> Json:
    functions = []
    for tool in filter(_is_own_tool, body.get("tools") or ()):
        described = {key: tool.get(key) for key in ("name", "description", "strict")}
        functions.append(without_nulls(described | {"parameters": tool.get("input_schema")}))
    choice = body.get("tool_choice") or {}
    chosen = {"name": choice.get("name")} if choice.get("type") == "tool" else _TOOL_CHOICES.get(choice.get("type", ""))
    return openai.tool_fields(functions, chosen, parallel=False if choice.get("disable_parallel_tool_use") else None)


def _thinks(body: Json) -> bool:
    return text_in(mapping_in(body.get("thinking")), "type") not in ("", "disabled")


def _thinking_fields(body: Json) -> Json:
    """In this API a model thinks only if it is asked to. Unseen thoughts would use up the client's `max_tokens`."""
    arguments: Json = {"enable_thinking": _thinks(body)}
    effort = text_in(mapping_in(body.get("output_config")), "effort")
    if effort and _thinks(body):  # beside the messages, Ollama would refuse it for a model that cannot think
        arguments["reasoning_effort"] = _EFFORTS.get(effort, effort)
    budget = mapping_in(body.get("thinking")).get("budget_tokens")
    return {"chat_template_kwargs": arguments | mapping_in(body.get("chat_template_kwargs")), "thinking_budget": budget}


def _format_in(body: Json) -> Json | None:
    return format_in(body) or read_format(body.get("output_format"))


def event(kind: str, **fields: object) -> str:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"


class MessageWriter:
    """Turns the chunks of one reply into a message, and into the server-sent events that build it."""

    def __init__(self, request: Json) -> None:
        self.reply = openai.Chunks()
        self._shows_thinking = _thinks(request) and request["thinking"].get("display") != "omitted"
        self._wants_json = _format_in(request) is not None
        tools = map(mapping_in, list_in(request, "tools"))
        self._left_out = [text_in(tool, "name", "type") for tool in tools if not _is_own_tool(tool)]
        self._content: list[Json] = []
        self._open: list[str] = []
        """The text so far of the last block, while that is not done."""

    def add(self, chunk: Json) -> Iterator[str]:
        is_first = not self.reply.head
        self.reply.add(chunk)
        if is_first:
            ending = {"stop_reason": None, "stop_sequence": None, "usage": {"input_tokens": 0, "output_tokens": 0}}
            yield event("message_start", message=self._message() | ending)
        for choice in chunk["choices"]:
            delta = openai.read(choice["delta"])
            if self._shows_thinking:
                yield from self._write("thinking", delta.reasoning)
            if self._wants_json:  # the client parses all text, so a refusal's words go only into `stop_details`
                delta = replace(delta, refusal="")
            yield from self._write("text", delta.answer)

    def finish(self) -> tuple[str, Json]:
        """End the text, and send each call whole. Return those events, and the message."""
        (choice,) = self.reply.choices()
        message = openai.read(choice["message"])
        reason = _STOP_REASONS.get(choice["finish_reason"], "max_tokens")
        events = list(self._close())
        for call in message.tool_calls:
            if call.arguments is not None or reason != "max_tokens":  # half a call has no form in this API
                events += self._call(openai.for_the_wire(call))
        ending: Json = {"stop_reason": reason, "stop_sequence": None, "stop_details": None}
        if reason == "refusal" or (message.refusal and not message.content and not message.tool_calls):
            details = {"type": "refusal", "category": None, "explanation": message.refusal or None}
            ending |= {"stop_reason": "refusal", "stop_details": details}
        elif reason == "end_turn" and message.tool_calls:
            ending["stop_reason"] = "tool_use"
        elif reason == "end_turn" and choice.get(openai.MET_STOP):
            ending |= {"stop_reason": "stop_sequence", "stop_sequence": choice[openai.MET_STOP]}
        return "".join(events), self._message() | ending | {"usage": _usage(self.reply.head.get("usage") or {})}

    def _message(self) -> Json:
        head = self.reply.head
        own = {"id": f"msg_{head['id']}", "type": "message", "role": "assistant"}  # so the audit log's row can be found
        return own | {"model": head.get("model"), "content": self._content} | filled({"tools_left_out": self._left_out})

    def _about_block(self, kind: str, **fields: object) -> str:
        return event(f"content_block_{kind}", index=len(self._content) - 1, **fields)

    def _begin(self, block: Json) -> str:
        self._content.append(block)
        return self._about_block("start", content_block=block)

    def _write(self, kind: str, text: str) -> Iterator[str]:
        """Add text to the open block of its kind, or to a new one."""
        if not text:
            return
        if not self._open or self._content[-1]["type"] != kind:
            yield from self._close()
            signature = {"signature": ""} if kind == "thinking" else {}
            yield self._begin({"type": kind, kind: "", **signature})
        self._open.append(text)
        yield self._about_block("delta", delta={"type": f"{kind}_delta", kind: text})

    def _close(self) -> Iterator[str]:
        if self._open:
            block = self._content[-1]
            block[block["type"]], self._open = "".join(self._open), []
            yield self._about_block("stop")

    def _call(self, call: ToolCall) -> Iterator[str]:
        arguments = call.as_function().arguments
        if arguments is None:
            raise UpstreamError("The model made a call with no name, or with arguments that are no JSON object.")
        yield self._begin({"type": "tool_use", "id": call.id, "name": call.name, "input": {}})
        self._content[-1]["input"] = arguments
        yield self._about_block("delta", delta={"type": "input_json_delta", "partial_json": json.dumps(arguments)})
        yield self._about_block("stop")


def _usage(counts: Json) -> Json:
    """Here the tokens that came from a cache are no part of the input."""
    cached = mapping_in(counts.get("prompt_tokens_details")).get("cached_tokens") or 0
    return {
        "input_tokens": (counts.get("prompt_tokens") or 0) - cached,
        "cache_read_input_tokens": cached,
        "cache_creation_input_tokens": 0,
        "output_tokens": counts.get("completion_tokens") or 0,
    }
