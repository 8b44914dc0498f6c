"""What a reply answers: the text of the conversation before it, by role, and the sources that it may rest on."""

from __future__ import annotations

from dataclasses import dataclass, field

from rfs_guardrail.chat.context import offsets_in
from rfs_guardrail.chat.prompt import Prompt
from rfs_guardrail.checks.guessing.passages import Passage, Place, is_reading_task, passages_in, split_passages
from rfs_guardrail.checks.turns import Turn, turns_of
from rfs_guardrail.records.record import Record


@dataclass(frozen=True)
class Conversation:
    """The text that the writer was given. Its own earlier turns are left out, since they are no evidence."""

    system: str
    requests: list[str]
    """The user's turns, oldest first. There is at least one."""
    results: str = ""
    """What tools have returned."""
    has_results: bool = False
    """Whether a tool has answered since the last request."""
    sources: list[str] = field(default_factory=list)
    """The record's `context` as it was given, then each tool result, then without a context the passages found."""
    request: str = ""
    """The last user turn without the passages that it holds."""
    context: list[str] = field(default_factory=list)
    """The passages that the caller named, as `context` or as the section "retrieved"."""
    found: list[Passage] = field(default_factory=list)
    """The passages that were found in the messages."""

    @property
    def question(self) -> str:
        return self.requests[-1]

    @property
    def instructions(self) -> str:
        """What the system prompt and the user said, without the passages."""
        earlier = "\n".join([self.system, *self.requests[:-1]])
        return f"{_without(earlier, self.sources)}\n{self.request}"

    @property
    def text(self) -> str:
        shown = "\n".join([self.system, *self.requests[:-1], self.results, self.question])
        offsets = zip(self.context, offsets_in(shown, self.context), strict=True)
        return "\n".join([*(passage for passage, offset in offsets if offset < 0), shown])


def conversation_of(record: Record, prompt: Prompt, hint: str | None = None) -> Conversation:
    """Read a record's messages, or else its rendered prompt, or else its question. A retry's `hint` is taken out."""
    turns = [
        turn._replace(text=_unhinted(turn.text, hint)) if turn.role == "user" else turn for turn in turns_of(record)
    ]
    system, requests, results = (
        [turn.text for turn in turns if turn.role == role] for role in ("system", "user", "tool")
    )
    question = requests[-1] if requests else ""
    last = max((index for index, turn in enumerate(turns) if turn.role == "user"), default=-1)
    has_results = any(turn.role == "tool" for turn in turns[last + 1 :])
    returned = [result for result in results if result.strip()]
    given = record.context if record.context and any(map(str.strip, record.context)) else []
    context = given or _retrieved(prompt, returned)
    found = [] if context else _found(turns, last)
    held = context or [passage.text for passage in found if passage.place == "request"]
    return Conversation(
        "\n".join(system),
        requests or [""],
        "\n".join(results),
        has_results,
        sources=[*given, *returned, *([] if given else context), *(passage.text for passage in found)],
        request=_without(question, held),
        context=context,
        found=found,
    )


def _unhinted(text: str, hint: str | None) -> str:
    before, found, after = text.rpartition(f"\n\n{hint.rstrip()}") if hint else ("", "", "")
    return before + after.rstrip() if found else text


def _retrieved(prompt: Prompt, results: list[str]) -> list[str]:
    """The passages in the prompt's section "retrieved", unless a tool returned them."""
    ends = [*(start for start, _ in prompt.sections[1:]), len(prompt.text)]
    places = zip(prompt.sections, ends, strict=True)
    pieces = [prompt.text[start:end] for (start, name), end in places if name == "retrieved"]
    return [part for piece in pieces if not any(piece in one for one in results) for part in split_passages(piece)]


def _found(turns: list[Turn], last: int) -> list[Passage]:
    """Find the passages in every system and user turn. `last` is the index of the last user turn."""
    announced = any(is_reading_task(turn.text) for turn in turns if turn.role == "system")
    found: list[Passage] = []
    for index, (role, text) in enumerate(turns):
        if role in ("system", "user"):
            place: Place = "system" if role == "system" else "request" if index == last else "earlier"
            found += passages_in(text, place, announced=announced)
    return found


def _without(text: str, passages: list[str]) -> str:
    """Cut the passages out of a text."""
    places = zip(offsets_in(text, passages), (len(passage.strip()) for passage in passages), strict=True)
    pieces, position = [], 0
    for start, size in sorted(place for place in places if place[0] >= 0 and place[1]):
        pieces.append(text[position:start])
        position = max(position, start + size)
    return "\n".join(filter(None, map(str.strip, [*pieces, text[position:]]))) if pieces else text
