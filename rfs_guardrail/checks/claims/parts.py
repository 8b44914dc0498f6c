"""Cuts an answer into sentences, list items, table rows, code blocks and JSON fields, by parsing its Markdown."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

from markdown_it import MarkdownIt
from markdown_it.token import Token

from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.claims.fields import json_fields
from rfs_guardrail.text.sentences import sentence_spans

Form = Literal["sentence", "heading", "header", "row", "code", "field", "argument"]
Role = Literal["claim", "assent", "aside", "no_claim"]
"""An assent, such as "Of course!", says yes or no. An aside is a question or an admission that may hold a claim."""

# Only blocks are parsed. Indented text, HTML and link definitions stay paragraphs, so that none of them hides a claim.
_MARKDOWN = MarkdownIt("commonmark").enable("table").disable(["code", "html_block", "reference", "inline"])


@dataclass(frozen=True)
class Part:
    """The piece of an answer at `response[start:end]`."""

    start: int
    end: int
    form: Form
    path: str | None = None
    """The JSON Pointer of a field or an argument."""
    role: Role = "claim"

    @property
    def states(self) -> bool:
        """Whether it may state something that could be wrong."""
        return self.role != "no_claim"

    def overlaps(self, start: int, end: int) -> bool:
        return self.start < end and start < self.end


def parts_of(trace: Trace) -> list[Part]:
    """Cut a trace's answer into parts, in order. Only list numbers and Markdown's own marks lie outside them."""
    steps = trace.steps[trace.reasoning_steps :]
    if not steps:
        return []
    return _parts(_answer_in_place(trace), steps[0].start, steps[-1].end)


def parts_in(answer: str) -> list[Part]:
    """Cut an answer that is only text into parts, as `parts_of` would."""
    if not answer.strip():
        return []
    return _parts(answer, *_trimmed(answer, 0, len(answer)))


def _parts(text: str, start: int, end: int) -> list[Part]:
    # The parser counts lines, and takes a lone carriage return for the end of one. Offsets stay as they are.
    text = text.replace("\r\n", " \n").replace("\r", "\n")
    parts = list(_fields(text, start, end)) or list(_blocks(text, start, end))
    worded = [part for part in parts if _says_something(text[part.start : part.end])]
    return worded or [Part(start, end, "sentence")]


def _answer_in_place(trace: Trace) -> str:
    """Return the response with only its answer's steps left. Between two of them there may have been a tool call."""
    pieces, position = [], 0
    for step in trace.steps[trace.reasoning_steps :]:
        gap = trace.response[position : step.start]
        pieces += [gap if gap.isspace() else "\n" * len(gap), step.text]
        position = step.end
    return "".join(pieces)


def _blocks(text: str, start: int, end: int) -> Iterator[Part]:
    source = text[start:end]
    lines = source.split("\n")
    offsets = list(accumulate((len(line) + 1 for line in lines), initial=start))
    tokens = _MARKDOWN.parse(source)
    read_up_to = 0
    for number, token in enumerate(tokens):
        if token.map is None or token.type not in ("paragraph_open", "heading_open", "tr_open", "fence"):
            continue
        first, last = token.map
        yield from _left_over(text, offsets[read_up_to], offsets[first])
        low, high = _trimmed(text, offsets[first], min(offsets[last], end))
        read_up_to = last
        if token.type == "tr_open":
            yield Part(low, high, "header" if tokens[number - 1].type == "thead_open" else "row")
        elif token.type == "fence":
            yield from _fenced(text, low, high, token)
        else:
            opening = tokens[number + 1].content.partition("\n")[0].strip()  # without the list's or the quote's mark
            low += max(text[low:high].partition("\n")[0].rfind(opening), 0)
            if token.type == "heading_open":
                yield Part(low, high, "heading")
            else:
                yield from _paragraph(text, low, high)
    yield from _left_over(text, offsets[read_up_to], end)


def _left_over(text: str, start: int, end: int) -> Iterator[Part]:
    """The parser skips what is nested very deeply, and takes "90." for an empty list item. The model still wrote it."""
    if text[start:end].strip():
        yield Part(*_trimmed(text, start, end), "sentence")


def _says_something(piece: str) -> bool:
    """Say whether a piece has a letter, a digit or a picture such as a tick."""
    return any(char.isalnum() or unicodedata.category(char) == "So" for char in piece)


def _fenced(text: str, start: int, end: int, fence: Token) -> Iterator[Part]:
    content = text.find("\n", start, end) + 1
    closing = text.rfind(fence.markup, content, end) if text.endswith(fence.markup, content, end) else end
    is_plain = content > 0 and len(fence.info.split()) <= 1
    fields = list(_fields(text, content, closing)) if is_plain else []
    yield from fields or [Part(start, end, "code")]


def _paragraph(text: str, start: int, end: int) -> Iterator[Part]:
    """Yield a paragraph's sentences. JSON may make up all of it, or follow a line such as "Here it is:"."""
    second_line = text.find("\n", start, end) + 1 or end
    for data in (start, second_line):
        if fields := list(_fields(text, data, end)):
            yield from _sentences(text, start, data)
            yield from fields
            return
    yield from _sentences(text, start, end)


def _sentences(text: str, start: int, end: int) -> Iterator[Part]:
    return (Part(low, high, "sentence") for low, high in sentence_spans(text, start, end))


def _fields(text: str, start: int, end: int) -> Iterator[Part]:
    return (Part(start + low, start + high, "field", path) for low, high, path in json_fields(text[start:end]))


def _trimmed(text: str, start: int, end: int) -> tuple[int, int]:
    piece = text[start:end]
    return start + len(piece) - len(piece.lstrip()), start + len(piece.rstrip())
