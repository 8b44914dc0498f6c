"""Collects a turn's tool calls, whether the model wrote them as text or a server parsed them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from rfs_guardrail.chat.codecs import read_call
from rfs_guardrail.chat.message import ToolCall
from rfs_guardrail.chat.tool_calls import WrittenCall, written_calls
from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.records.record import Record

Path = tuple[str | int, ...]
"""The keys and indices that lead to a value in a call's arguments."""

Span = tuple[int, int]

_NAME = re.compile(r'"name"\s*:\s*"([\w.-]+)"')
_PARAMETER = re.compile(r"<parameter=([^<>]+)>\n?((?:(?!</?parameter).)*?)\n?</parameter>", re.DOTALL)
_GEMMA_PIECE = re.compile(r'<\|"\|>(.*?)<\|"\|>|(?<=[{,])\s*([\w.-]+)(?=:)', re.DOTALL)
_SCALAR = re.compile(r'"(?:[^"\\]|\\.)*+"|-?\d[\d.eE+-]*+|true|false|null')


class Place(NamedTuple):
    """Where an argument stands in the response. The key of the whole call is its tool's name."""

    key: Span
    value: Span


class ParsedCall(NamedTuple):
    """One tool call, which stands at `start:end` of the response."""

    start: int
    end: int
    name: str
    arguments: Mapping[str, Any]
    form: Literal["json", "untyped", "custom", "broken", "untold", "unreadable"] = "json"
    """With "untyped" each value is text, whatever its type. A "custom" call has free text as its "input".
    With "untold" a log has left the arguments out. An "unreadable" call has no name, or is of an unknown type."""

    def places(self, response: str) -> dict[Path, Place]:
        """Find each key and value in the response, in one pass. One that is not found gets the place of its holder."""
        position = max(response.find('"arguments"', self.start, self.end), self.start)
        named = response.find(self.name, self.start, self.end) if self.name else -1
        whole = (self.start, self.end)
        name = (named, named + len(self.name)) if named >= 0 else whole
        places: dict[Path, Place] = {(): Place(name, whole)}
        for path, value in parts_of(self.arguments):
            key = places[path[:-1]].key if len(path) > 1 else whole
            if isinstance(path[-1], str):
                written = re.compile(rf'(?<!\w){re.escape(path[-1])}(?=("?\s*[:>]))')
                if found := written.search(response, position, self.end):
                    key, position = found.span(), found.end(1)
            span = None
            if not isinstance(value, Mapping | list):
                span, position = self._find(response, value, position)
            places[path] = Place(key, span or key)
        return places

    def _find(self, response: str, value: object, position: int) -> tuple[Span | None, int]:
        """Return the span of a value that is the next one after `position`, and where to read on."""
        token = _SCALAR.search(response, position, self.end)
        if token and _loads(token[0]) == value:
            quoted = token[0].startswith('"') and value != ""
            return (token.start() + quoted, token.end() - quoted), token.end()
        start = response.find(str(value), position, self.end) if value != "" else -1
        if start < 0:
            return None, position
        return (start, start + len(str(value))), start + len(str(value))


def parts_of(arguments: Mapping[str, Any]) -> Iterator[tuple[Path, object]]:
    """Yield all that arguments hold, at any depth, in the order in which it is written."""
    waiting: list[tuple[Path, object]] = [((), arguments)]
    while waiting:
        path, holder = waiting.pop()
        if path:
            yield path, holder
        if isinstance(holder, Mapping | list):
            members = holder.items() if isinstance(holder, Mapping) else enumerate(holder)
            waiting += reversed([((*path, key), value) for key, value in members])


def calls_of(record: Record, trace: Trace, openers: Sequence[str], *, offered: bool) -> tuple[str, list[ParsedCall]]:
    """Return the response and its calls. Calls that a server parsed are written out at its end, so that spans fit."""
    response, calls = trace.response, _in_text(trace, openers, offered=offered)
    written = [(call.name, call.arguments) for call in calls]
    for logged in record.parsed_calls:
        arguments = logged.as_function().arguments
        if (logged.name, arguments) in written:
            continue
        shown: dict[str, object] = {"name": logged.name or "?"}
        if logged.input is not None:
            shown["arguments"] = logged.input if arguments is None else arguments
        body = json.dumps(shown, ensure_ascii=False, default=str).encode(errors="backslashreplace").decode()
        if response:
            response += "\n"
        start = len(response)
        response += f"<tool_call>\n{body}\n</tool_call>"
        whole = _loads(body) or {}  # with JSON's own types, whatever the caller gave
        calls.append(_parsed(logged, whole.get("arguments"), start, len(response)))
    return response, calls


def _parsed(logged: ToolCall, arguments: object, start: int, end: int) -> ParsedCall:
    call = ParsedCall(start, end, logged.name, {})
    if logged.kind == "unknown" and logged.given is not None:
        return call._replace(form="unreadable")
    if logged.input is None:
        return call._replace(form="untold")
    if not isinstance(arguments, dict):
        return call._replace(form="broken")
    return call._replace(arguments=arguments, form="custom" if logged.kind == "custom" else "json")


def _in_text(trace: Trace, openers: Sequence[str], *, offered: bool) -> list[ParsedCall]:
    """Find the calls in the answer. A broken one, or Llama's bare JSON, counts only if tools are offered."""
    answer = trace.text("answer")
    if not answer or trace.prompt.tools == ():
        return []
    offset = trace.steps[trace.reasoning_steps].start
    found = [_read(call, answer[call.start : call.end]) for call in written_calls(answer, openers)]
    bare = _loads(answer) if offered else None
    if isinstance(bare, dict) and len(bare) == 2 and isinstance(bare.get("name"), str):
        call = read_call(bare)
        found = [] if call.arguments is None else [ParsedCall(0, len(answer), call.name, call.arguments)]
    calls = [call for call in found if offered or call.form != "broken"]
    if not any(call.name.strip() for call in calls):
        return []  # the trace has the flaw of a broken call
    return [call._replace(start=call.start + offset, end=call.end + offset) for call in calls]


def _read(written: WrittenCall, text: str) -> ParsedCall:
    """Add the arguments of a call in Qwen3.5's or Gemma's notation, and the name of one whose JSON is broken."""
    call = ParsedCall(written.start, written.end, written.name, written.arguments or {})
    if written.arguments is not None:
        return call
    if not written.name:
        return call._replace(name=name[1] if (name := _NAME.search(text)) else "", form="broken")
    if "<function=" in text:
        return call._replace(arguments=dict(_PARAMETER.findall(text)), form="untyped")
    body = text[text.index("{") : text.rindex("}") + 1]
    arguments = _loads(_GEMMA_PIECE.sub(lambda piece: json.dumps(piece[2] or piece[1]), body))
    return call._replace(arguments=arguments) if isinstance(arguments, dict) else call._replace(form="untold")


def _loads(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return None
