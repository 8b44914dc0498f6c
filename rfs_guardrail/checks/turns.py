"""Reads the turns of a record, as roles and texts, from its messages or from its rendered prompt."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rfs_guardrail.chat.message import Message, ToolCall
from rfs_guardrail.errors import InputError
from rfs_guardrail.records.record import Record

_OPENS = re.compile(
    r"(?:<\|im_start\|>|<start_of_turn>|<\|turn>|<\|start_header_id\|>|<\|start_of_role\|>)(\w{1,20})"
    r"(?:<\|(?:im_sep|end_header_id|end_of_role)\|>|\n|$)|<\|start\|>(\w{1,20})(?:[^\n]{0,200}?<\|message\|>)?"
    r"|<[|\uff5c](system|[uU]ser|[aA]ssistant|observation|tool(?:\u2581output\u2581begin)?)[|\uff5c]>"
    r"|\[(/?INST|SYSTEM_PROMPT|/?TOOL_RESULTS)\]|<<(/?SYS)>>"
)
_SPEAKER = re.compile(r"^(System|Human|User|AI|Assistant|Tool):", re.MULTILINE)
_CLOSES = re.compile(
    r"<\|(?:im_end|eot_id|eom_id|end|end_of_text)\|>|<end_of_turn>|<turn\|>|\[/SYSTEM_PROMPT\]"
    r"|<\uff5ctool\u2581output\u2581end\uff5c>"
)
_LONGEST_ARGUMENTS = 500  # characters
_SPECIAL = re.compile(r"<[^<>\s]{1,40}>")
_NAMES = {
    "system": ("system", "developer", "system_prompt", "sys"),
    "user": ("user", "human", "inst", "/sys"),
    "tool": ("tool", "function", "functions", "ipython", "observation", "tool_results", "tool\u2581output\u2581begin"),
}
_ROLES = {name: role for role, names in _NAMES.items() for name in names}


class Turn(NamedTuple):
    """One message. The role is "system", "user", "tool" or "assistant"."""

    role: str
    text: str
    call: str = ""
    """For a tool's result, the call that it answers, such as `lookup({"id": 4})`. Empty if that is not known."""


def turns_of(record: Record) -> list[Turn]:
    """Read a record's messages, or else its rendered prompt, or else its question."""
    if record.messages:
        return list(_with_calls(record.turns))
    if record.prompt:
        return _rendered(record.prompt, record.question)
    return [Turn("user", record.question or "")]


def _with_calls(messages: Sequence[Message]) -> Iterator[Turn]:
    """A result answers the call whose id it has, or else the first one that is still open."""
    waiting: list[ToolCall] = []
    for message in messages:
        turn = _turn(message.role, _text_of(message))
        if turn.role == "assistant":
            waiting = list(message.tool_calls)
        elif turn.role == "tool" and waiting:
            number = next((n for n, call in enumerate(waiting) if call.id == message.tool_call_id), 0)
            call = waiting.pop(number)
            turn = turn._replace(call=f"{call.name}({call.input_text[:_LONGEST_ARGUMENTS]})")
        yield turn


def _turn(name: object, text: str) -> Turn:
    return Turn(_ROLES.get(str(name).lower(), "assistant"), text)


def _text_of(message: Message) -> str:
    """A message's text. Beside a rendered prompt, a log may hold any value there."""
    try:
        return message.text
    except InputError:
        return str(message.content)


def _rendered(prompt: str, question: str | None) -> list[Turn]:
    """Split a prompt at its template's markers, or at "Human:" and "AI:", or else where the question starts."""
    marks = list(_OPENS.finditer(prompt)) or (list(_SPEAKER.finditer(prompt)) if _SPEAKER.match(prompt) else [])
    if not marks:
        start = max(prompt.rfind(question), 0) if question else 0
        return [Turn("system", prompt[:start]), Turn("user", prompt[start:])]
    preamble = prompt[: marks[0].start()]
    turns = [Turn("system", preamble if _SPECIAL.sub("", preamble).strip() else "")]
    for mark, end in zip(marks, [*(mark.start() for mark in marks[1:]), len(prompt)], strict=True):
        turn = _turn(mark[mark.lastindex or 0], _CLOSES.split(prompt[mark.end() : end], maxsplit=1)[0].strip())
        if turn.role in ("user", "tool") and turn.text.startswith("<tool_response>"):
            results = turn.text.split("<tool_response>")[1:]
            turns += [Turn("tool", result.replace("</tool_response>", "").strip()) for result in results]
        else:
            turns.append(turn)
    return [turn for turn in turns if turn.text or turn.role == "tool"]  # an empty result tells that nothing was found
