"""Reads the `<details>` blocks in which Open WebUI stores an answer's reasoning and the tools that ran."""

import html
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from rfs_guardrail.chat.codecs import openai
from rfs_guardrail.chat.fields import filled
from rfs_guardrail.chat.message import Message

_MOST_BLOCKS = 1_000  # any more count as text
_MARK = re.compile(r"""```|<details\s((?:[^<>"]|"[^"]*+")*+)>\s*+(?:<summary>[^\n]{0,500}?</summary>)?""")
_ATTRIBUTE = re.compile(r"""\b(\w++)=(?:"([^"]*+)"|'([^']*+)')""")
_TYPES = ("reasoning", "tool_calls", "code_interpreter")
_CLOSER = re.compile(r"</details>\s*")
_CLOSER_ON_OWN_LINE = re.compile(r"(?:\s*+(?:>|&gt;)[^\n]*+)++\s*+</details>\s*")
_QUOTE = re.compile(r"^> ?", re.MULTILINE)


class _Block(NamedTuple):
    start: int
    end: int
    attributes: dict[str, str]
    body: str
    finished: bool


def split(message: Message, *, tools_ran: bool = True) -> list[Message]:
    """Split an assistant's message into calls, their results and a last reply. One with no such block stays as it is.

    Each turn of the assistant's has its reasoning apart. The last has a finish reason if it broke off in a block.
    Without `tools_ran`, a tool's block is one that the model made up, and stays text.
    """
    text = message.content
    if message.role != "assistant" or not isinstance(text, str) or "<details" not in text:
        return [message]
    found = islice(_blocks(text), _MOST_BLOCKS)
    blocks = [block for block in found if tools_ran or block.attributes["type"] == "reasoning"]
    if not blocks:
        return [message]
    turns: list[Message] = []
    said, thoughts, position = [], [], 0
    for block in blocks:
        said.append(text[position : block.start].strip())
        position = block.end
        if block.attributes["type"] == "reasoning":
            thoughts.append(_QUOTE.sub("", block.body).strip())
        else:
            call, result = _tool_use(block)
            turns += [_with_texts(call, said, thoughts), result]
            said, thoughts = [], []
    last = _with_texts(message, [*said, text[position:]], thoughts)
    if position == len(text) and not blocks[-1].finished:
        last = replace(last, finish_reason="incomplete")
    return [*turns, last]


def _blocks(text: str) -> Iterator[_Block]:
    """Yield the blocks that begin a line or follow another block, outside code."""
    position, last_end, fenced = 0, 0, False
    while mark := _MARK.search(text, position):
        _, newline, lead = text[position : mark.start()].rpartition("\n")
        begins = not lead.strip() and (newline or position == last_end)
        fenced ^= mark[1] is None
        position = mark.end()
        attributes = {name: _unescaped(double or single) for name, double, single in _ATTRIBUTE.findall(mark[1] or "")}
        if begins and not fenced and attributes.get("type") in _TYPES:
            # Reasoning is quoted line by line, and such a line may mention the closing tag.
            closer = _CLOSER_ON_OWN_LINE.match(text, position) or _CLOSER.search(text, position)
            position = last_end = closer.end() if closer else len(text)
            body = html.unescape(text[mark.end() : position].strip().removesuffix("</details>"))
            yield _Block(mark.start(), position, attributes, body, bool(closer) and attributes.get("done") != "false")


def _with_texts(message: Message, said: list[str], thoughts: list[str]) -> Message:
    reasoning = "\n\n".join(thoughts) or message.reasoning
    # Under this name, chat templates leave it out, as Open WebUI does when it sends the chat again.
    given = {**message.given, **filled({"reasoning": reasoning})}
    return replace(message, content="\n\n".join(filter(None, said)), reasoning=reasoning, given=given)


def _tool_use(block: _Block) -> tuple[Message, Message]:
    """Return the turn with a block's call, and the one with its result."""
    given = block.attributes
    function = {"name": given.get("name"), "arguments": given.get("arguments") or "{}"}
    if given["type"] == "code_interpreter":
        function = {"name": given["type"], "arguments": json.dumps({"code": block.body.strip()})}
    call = openai.read_call({"type": "function", "id": given.get("id"), "function": function})
    result = Message("tool", given.get("result", given.get("output", "")), tool_call_id=given.get("id"))
    return Message("assistant", tool_calls=(call,)), result


def _unescaped(value: str) -> str:
    """Undo the HTML escapes of an attribute, and the JSON quotes that a string has within them."""
    text = html.unescape(value)
    with suppress(ValueError):
        return str(json.loads(text)) if text.startswith('"') else text
    return text
