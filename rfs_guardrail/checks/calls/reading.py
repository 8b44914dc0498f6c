"""Collects a turn's tool calls, whether the model wrote them as text or a server parsed them."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from rfs_guardrail.chat.tool_calls import WrittenCall, written_calls
from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.records.record import Record

Path = tuple[str | int, ...]
"""The keys and indices that lead to a value in a call's arguments."""

_ARGUMENT_KEYS = ("arguments", "args", "input", "parameters")
_NAME = re.compile(r'"name"\s*:\s*"([\w.-]+)"')
_PARAMETER = re.compile(r"<parameter=([^<>]+)>\n?((?:(?!</?parameter).)*?)\n?</parameter>", re.DOTALL)
_GEMMA_PIECE = re.compile(r'<\|"\|>(.*?)<\|"\|>|(?<=[{,])\s*([\w.-]+)(?=:)', re.DOTALL)
_SCALAR = re.compile(r'"(?:[^"\\]|\\.)*+"|-?\d[\d.eE+-]*+|true|false|null')


class ParsedCall(NamedTuple):
    """One tool call, which stands at `start:end` of the response."""

    start: int
    end: int
    name: str
    arguments: Mapping[str, Any]
    form: Literal["json", "untyped", "broken", "untold"] = "json"
    """With "untyped" each value is text, whatever its type. With "untold" a log has left the arguments out."""

    def place(self, response: str, path: Path, value: object) -> tuple[int, int]:
        """Find a value in the response. Failing that, give its key, or else the whole call."""
        start, end, position = self.start, self.end, self.start
        if path and (wrapper := response.find('"arguments"', start, end)) >= 0:
            position = wrapper
        for key in (key for key in path if isinstance(key, str)):
            if found := re.compile(rf'(?<![\w]){re.escape(key)}(?="?\s*[:>])').search(response, position, self.end):
                start, end = found.span()
                position = end + (response[end] == '"')
        if value is None or isinstance(value, Mapping | list) or value == "":
            return start, end
        for token in _SCALAR.finditer(response, position, self.end):
            if _loads(token[0]) == value:
                quote = token[0].startswith('"')
                return token.start() + quote, token.end() - quote
        at = response.find(str(value), position, self.end)
        return (at, at + len(str(value))) if at >= 0 else (start, end)


def calls_of(record: Record, trace: Trace, openers: Sequence[str], *, offered: bool) -> tuple[str, list[ParsedCall]]:
    """Return the response and its calls. Calls that a server parsed are written out at its end, so that spans fit."""
    response, calls = trace.response, _in_text(trace, openers, offered=offered)
    written = [(call.name, call.arguments) for call in calls]
    for logged in record.tool_calls or [None] * len(record.called_tools):
        name, arguments = _parts(logged)
        if (name, arguments) in written:
            continue
        shown = {"name": name} | ({} if arguments is None else {"arguments": arguments})
        body = json.dumps(shown, ensure_ascii=False, default=str).encode(errors="backslashreplace").decode()
        start = len(response) + bool(response)
        response += "\n" * bool(response) + f"<tool_call>\n{body}\n</tool_call>"
        whole = _loads(body) if isinstance(arguments, Mapping) else None
        call = ParsedCall(start, len(response), name, whole["arguments"] if whole else {})
        calls.append(call if whole else call._replace(form="untold" if arguments is None else "broken"))
    return response, calls if any(call.name.strip() for call in calls) else []


def _parts(logged: object) -> tuple[str, object]:
    """Read the name and arguments in OpenAI's, Ollama's, Anthropic's or LangChain's shape. "?" is an untold name."""
    function = logged.get("function", logged) if isinstance(logged, Mapping) else None
    if not isinstance(function, Mapping):
        return "?", None
    arguments = next((function[key] or {} for key in _ARGUMENT_KEYS if key in function), None)
    if isinstance(arguments, str) and isinstance(parsed := _loads(arguments), dict):
        arguments = parsed
    return str(function.get("name", "?") or ""), arguments


def _in_text(trace: Trace, openers: Sequence[str], *, offered: bool) -> list[ParsedCall]:
    """Find the calls in the answer. A broken one, or Llama's bare JSON, counts only if tools are offered."""
    answer = trace.text("answer")
    if not answer or trace.prompt.tools == ():
        return []
    offset = trace.steps[trace.reasoning_steps].start
    found = [_read(call, answer[call.start : call.end]) for call in written_calls(answer, openers)]
    bare = _loads(answer) if offered else None
    if isinstance(bare, dict) and len(bare) == 2 and isinstance(bare.get("name"), str):
        name, arguments = _parts(bare)
        found = [ParsedCall(0, len(answer), name, arguments)] if isinstance(arguments, dict) else []
    calls = [call for call in found if call.name.strip() and (offered or call.form != "broken")]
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
