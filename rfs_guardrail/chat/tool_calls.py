"""Finds the tool calls that a model wrote into its answer as text."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from rfs_guardrail.chat.message import ToolCall

_MOST_CALLS = 256  # any more count as text
_CLOSERS = r"</tool_call>|<tool_call\|>|<\|call\|>"
_CLOSED = re.compile(rf"(?:\s*(?:{_CLOSERS}))?")
_UP_TO_CLOSER = re.compile(rf".*?(?:{_CLOSERS}|\Z)", re.DOTALL)
# Qwen3.5 and Gemma, whose arguments are not JSON.
_TAGGED = re.compile(
    r"\s*<function=([\w.-]+)>(?:(?!</tool_call>).)*?</function>|call:([\w.-]+)\{(?:(?!<tool_call\|>).)*\}(?=<tool_call\|>)",
    re.DOTALL,
)
# Mistral and gpt-oss, which put the name before the JSON.
_NAME_FIRST = re.compile(
    r"\s*(?:(?:functions\.)?([\w.-]++)"
    r"(?:\s|<\|constrain\|>\w*|<\|\w+\|>|\[CALL_ID\]\w+|\[ARGS\]|json|commentary|analysis)*+(?=\{))?"
)
_NEW_MESSAGE = re.compile(r"(?:(?:<\|end\|>)?<\|start\|>assistant ?|<\|end\|>)\Z")
"""With this, gpt-oss goes from its words to a call without a line break."""


class WrittenCall(NamedTuple):
    """A tool call at `answer[start:end]`. One that is broken or unfinished has no name."""

    start: int
    end: int
    name: str = ""
    arguments: Mapping[str, Any] | None = None


def written_calls(answer: str, openers: Sequence[str]) -> list[WrittenCall]:
    """Find the calls that begin a line or follow another call, outside code blocks."""
    marks = re.compile("|".join(map(re.escape, ["```", *openers])))
    calls: list[WrittenCall] = []
    position, fenced = 0, False
    while len(calls) < _MOST_CALLS and (mark := marks.search(answer, position)):
        _, newline, lead = answer[position : mark.start()].rpartition("\n")
        begins = not lead.strip() and (bool(newline) or position == (calls[-1].end if calls else 0))
        start = mark.start()
        if new_message := _NEW_MESSAGE.search(lead):
            begins, start = True, start - len(new_message[0])
        fenced ^= mark[0] == "```"
        position = mark.end()
        if begins and not fenced and mark[0] != "```":
            calls += _calls_at(answer, start, mark.end())
            position = calls[-1].end
    return calls


def without_calls(answer: str, calls: Sequence[WrittenCall]) -> str:
    """Return the answer with these calls cut out."""
    starts, ends = [0, *(call.end for call in calls)], [*(call.start for call in calls), len(answer)]
    return "".join(answer[start:end] for start, end in zip(starts, ends, strict=True)).strip()


def with_calls(text: str, calls: Sequence[ToolCall]) -> str:
    """Append calls to the text, in <tool_call> tags."""
    blocks = [text] if text else []
    for call in map(ToolCall.as_function, calls):
        shown = call.given if call.kind == "unknown" else {"name": call.name, "arguments": call.input}
        blocks.append(f"<tool_call>\n{json.dumps(shown, default=str)}\n</tool_call>")
    return "\n".join(blocks)


def _calls_at(answer: str, start: int, body: int) -> list[WrittenCall]:
    """Parse what follows one opening marker. Mistral's marker may hold a list of calls."""
    if tagged := _TAGGED.match(answer, body):
        return [WrittenCall(start, _end(_CLOSED, answer, tagged.end()), tagged[1] or tagged[2])]
    head = _NAME_FIRST.match(answer, body)
    assert head
    with suppress(ValueError, RecursionError):
        value, end = json.JSONDecoder().raw_decode(answer, head.end())
        listed = [{"name": head[1], "arguments": value}] if head[1] else value if isinstance(value, list) else [value]
        if listed and all(map(_is_whole, listed)):
            end = _end(_CLOSED, answer, end)
            return [WrittenCall(start, end, call["name"], call.get("arguments", {})) for call in listed]
    return [WrittenCall(start, _end(_UP_TO_CLOSER, answer, body))]


def _is_whole(call: object) -> bool:
    return isinstance(call, dict) and isinstance(call.get("name"), str) and isinstance(call.get("arguments", {}), dict)


def _end(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start
