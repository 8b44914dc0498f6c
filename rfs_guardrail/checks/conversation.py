"""What a reply answers: the text of the conversation before it, by role, and the sources that it may rest on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from rfs_guardrail.chat.context import offsets_in
from rfs_guardrail.checks.claims.fields import json_fields
from rfs_guardrail.checks.turns import turns_of
from rfs_guardrail.records.record import Record

_NO_VALUES = ("[]", "{}", "null", '""')
_NONE_COUNTED = (": 0", ":0")
_LONGEST_EMPTY = 1_000


@dataclass(frozen=True)
class Conversation:
    """What the writer was given. Its own earlier turns are no part of `text`, since they are no evidence."""

    system: str
    requests: list[str]
    """The user's turns, oldest first. There is at least one."""
    results: list[str] = field(default_factory=list)
    """What tools have returned."""
    calls: list[str] = field(default_factory=list)
    """The call that each result answers. One that is not known is empty."""
    has_results: bool = False
    """Whether a tool has answered since the last request."""
    context: list[str] | None = None
    """The passages that the caller named. An empty list says that a search found nothing."""
    passages: list[str] = field(default_factory=list)
    """The passages that were found in the messages."""
    last_reply: str = ""
    """The writer's turn before the last request. It is no evidence, and only shows what the request refers to."""
    has_tools: bool = False
    """Whether tools are known to have been on offer."""
    answer_schema: Mapping[str, Any] | None = None
    """The JSON Schema that the reply was asked to follow."""
    source_names: list[str] = field(default_factory=list)
    """For each passage of the context, the name of the document that it came from, if those are known."""

    @property
    def question(self) -> str:
        return self.requests[-1]

    @cached_property
    def sources(self) -> list[str]:
        """The context as it was given, then each tool result, then the passages that were found."""
        context = self.context if self.context and any(map(str.strip, self.context)) else []
        return [*context, *filter(str.strip, self.results), *self.passages]

    @cached_property
    def labelled_sources(self) -> list[str]:
        """The sources, with each tool result after its call. An empty result is among them.

        A passage that a retriever returned as a tool's result stands only there.
        """
        results = [labelled_result(call, result) for call, result in zip(self.calls, self.results, strict=True)]
        context = [one for one in self.context or () if one.strip() and not any(one in held for held in self.results)]
        return [*context, *results, *self.passages]

    @cached_property
    def found_nothing(self) -> bool:
        """Whether a search or a tool was meant to give sources, and there is nothing in them."""
        was_sought = self.context is not None or self.has_results
        return was_sought and all(map(_is_empty, self.sources))

    @cached_property
    def request(self) -> str:
        """The last user turn without the passages that it holds, unless it holds nothing else."""
        return _without(self.question, [*(self.context or ()), *self.passages]) or self.question

    @cached_property
    def background(self) -> str:
        """What the system prompt and the user said before the last request, without the passages."""
        return _without("\n".join([self.system, *self.requests[:-1]]), self.sources)

    @property
    def instructions(self) -> str:
        return f"{self.background}\n{self.request}"

    @cached_property
    def text(self) -> str:
        shown = "\n".join([self.system, *self.requests[:-1], *self.results, self.question])
        context = self.context or []
        offsets = zip(context, offsets_in(shown, context), strict=True)
        return "\n".join([*(passage for passage, offset in offsets if offset < 0), shown])


def conversation_of(record: Record, hint: str | None = None) -> Conversation:
    """Read a record's messages, or else its rendered prompt, or else its question. A retry's `hint` is taken out."""
    turns = turns_of(record)
    last_request = max((index for index, turn in enumerate(turns) if turn.role == "user"), default=-1)
    replies = [turn.text for turn in turns[: max(last_request, 0)] if turn.role == "assistant"]
    return Conversation(
        system="\n".join(turn.text for turn in turns if turn.role == "system"),
        requests=[_unhinted(turn.text, hint) for turn in turns if turn.role == "user"] or [""],
        results=[turn.text for turn in turns if turn.role == "tool"],
        calls=[turn.call for turn in turns if turn.role == "tool"],
        has_results=any(turn.role == "tool" for turn in turns[last_request + 1 :]),
        context=record.context,
        last_reply=replies[-1] if replies else "",
        has_tools=bool(record.tools and record.offered_tools),
        answer_schema=record.answer_schema,
        source_names=record.source_names or [],
    )


def labelled_result(call: str, result: str) -> str:
    return f"The assistant called {call or 'a tool'}, which returned:\n{result.strip() or '(nothing)'}"


def _unhinted(text: str, hint: str | None) -> str:
    before, found, after = text.rpartition(f"\n\n{hint.rstrip()}") if hint else ("", "", "")
    return before + after.rstrip() if found else text


def _is_empty(source: str) -> bool:
    """Say whether a source is blank, or JSON that holds no value, such as `[]` or `{"results": [], "count": 0}`."""
    if source.strip() in ("", "None", *_NO_VALUES):
        return True
    fields = json_fields(source) if len(source) <= _LONGEST_EMPTY else []
    values = [source[start:end] for start, end, _ in fields if not source.endswith(_NONE_COUNTED, start, end)]
    return bool(values) and all(value.endswith(_NO_VALUES) for value in values)


def _without(text: str, passages: list[str]) -> str:
    """Cut the passages out of a text."""
    places = zip(offsets_in(text, passages), (len(passage.strip()) for passage in passages), strict=True)
    pieces, position = [], 0
    for start, size in sorted(place for place in places if place[0] >= 0 and place[1]):
        pieces.append(text[position:start])
        position = max(position, start + size)
    return "\n".join(filter(None, map(str.strip, [*pieces, text[position:]]))) if pieces else text
