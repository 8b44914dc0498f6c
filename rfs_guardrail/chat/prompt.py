"""Rendering chat messages, and dividing the prompt into CLAWS sections."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict

from rfs_guardrail.chat.codecs import is_message, read_messages, write_messages
from rfs_guardrail.chat.codecs.openai import tool_name
from rfs_guardrail.chat.fields import Json, check_encoding
from rfs_guardrail.chat.formats import detect_format
from rfs_guardrail.chat.message import Message
from rfs_guardrail.chat.templates import RESULT_TAG, Template
from rfs_guardrail.errors import InputError
from rfs_guardrail.settings import PromptTail, ThinkFormat

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Messages = str | Sequence[Mapping[str, Any]]
Section = tuple[int, str]
"""An offset in the prompt, and the name of the section that runs from there to the next one."""

CLAWS_SECTIONS = ("guideline", "problem", "solutions", "instruction", "response")
RENDERER_OPTIONS = frozenset({"chat_template", "continue_final_message", "return_assistant_tokens_mask"})
"""Options of transformers' renderer, and no variables of a template. Records and clients may not set them."""
_PROBE = "\ue000"
_USER_TURN = re.compile(
    r"<\|im_start\|>user(?:\n|<\|im_sep\|>)|<\uff5cUser\uff5c>|\[INST\]|<start_of_turn>user\n|<\|turn>user\n"
    r"|<\|start\|>user<\|message\|>|<\|user\|>|<\|start_header_id\|>user<\|end_header_id\|>"
)
_SPECIAL_TOKEN = re.compile(r"<[|\uff5c][^<>\s]+>|^<(?:s|bos)>|</?think>\s*$")
_MARKUP = re.compile(r"<[^<>\s]*>|\[[A-Z_/]+\]|\b(?:system|user)\b", re.IGNORECASE)


class Prompt(BaseModel):
    """The exact text that the model reads before it writes, divided into named sections."""

    model_config = ConfigDict(frozen=True)

    text: str
    sections: tuple[Section, ...]
    tools: tuple[str, ...] | None = None
    """The names of the tools on offer. None if they are not known, as in most logs."""
    parents: dict[str, str] = {}
    """For each marked section that is not one of CLAWS's, the section that it was cut out of."""
    passages: tuple[tuple[int, int], ...] = ()
    """Where the sources stand in the text. If any is marked, the reader measures how the response relies on them."""
    opening_words: str = ""
    """The start of the assistant's turn, if the messages end in one. The text ends in it, and the response goes on."""

    def tail(self, markers: ThinkFormat) -> PromptTail:
        """Where the prompt leaves the model. Opening words may leave it in the middle of reasoning."""
        _, opener, thought = self.opening_words.rpartition(markers.open)
        return "open" if opener and markers.close not in thought else markers.tail_of(self.text)

    def without_opener(self, markers: ThinkFormat) -> Prompt:
        """Return a copy that does not end in the start of reasoning."""
        opened = markers.tail_of(self.text) == "open"
        return self.model_copy(update={"text": self.text.rstrip().removesuffix(markers.open)}) if opened else self

    def without_block(self, markers: ThinkFormat) -> Prompt:
        """The same, and also without the empty block of reasoning with which a template turns thinking off."""
        before, _, after = self.text.rpartition(markers.open)
        empty = before and after.strip() == markers.close
        return self.model_copy(update={"text": before}) if empty else self.without_opener(markers)

    def offering(self, tools: Sequence[Mapping[str, Any]] | None) -> Prompt:
        """Return a copy that records which tools the model was offered."""
        return self.model_copy(update={"tools": None if tools is None else tuple(map(tool_name, tools))})

    def offers(self, name: str) -> bool:
        """Whether a call by this name is to a tool on offer."""
        return self.tools is None or name in self.tools

    def marked(self, pieces: Mapping[str, str] | None) -> Prompt:
        """Return a copy with the caller's own sections, given as names and their text.

        Other text keeps its section. If the caller reuses that section's name, the text joins the section before.
        """
        if not pieces:
            return self
        names: list[str | None] = []
        for (start, name), end in zip(self.sections, [*(s for s, _ in self.sections[1:]), len(self.text)], strict=True):
            names += [None if name in pieces else name] * (end - start)
        for name, piece in sorted(pieces.items(), key=lambda item: -len(item[1])):
            if name == "response":
                raise InputError("'response' is the completion's own section. Give this piece another name.")
            if piece := piece.strip():
                start = self.text.rfind(piece)
                if start < 0:
                    raise InputError(
                        f"Section {name!r} is not in the prompt. Give its text exactly as it stands there."
                    )
                names[start : start + len(piece)] = [name] * len(piece)
        runs = (next(run) for _, run in groupby(enumerate(names), key=lambda item: item[1]))
        sections = _tiled([(start, name) for start, name in runs if name])
        own = {name: start for start, name in reversed(sections) if name in pieces and name not in CLAWS_SECTIONS}
        around = self.marked({name: pieces[name] for name in pieces if name in CLAWS_SECTIONS}) if own else self
        parents = {name: around.section_at(start) for name, start in own.items()}
        return self.model_copy(update={"sections": sections, "parents": parents})

    def section_at(self, offset: int) -> str:
        """The name of the section that holds this character."""
        return self.sections[bisect_right(self.sections, offset, key=lambda section: section[0]) - 1][1]


def checked_messages(messages: Messages) -> list[Message]:
    """Check and read a question, or chat messages of any API. Content that is only text becomes a string."""
    given = [{"role": "user", "content": messages}] if isinstance(messages, str) else messages
    if not isinstance(given, Sequence) or not all(map(is_message, given)):
        raise InputError("Give a string, or a list of messages such as {'role': 'user', 'content': '...'}.")
    turns = [turn.plain() for turn in read_messages(given)]
    if not any(turn.text.strip() or turn.unseen for turn in turns):
        raise InputError("The question is empty. Give some text to answer.")
    check_encoding("".join(turn.text for turn in turns), "The text")
    return turns


def text_messages(messages: Messages) -> list[Message]:
    """The same for a model in this process, which reads nothing but text."""
    turns = checked_messages(messages)
    for turn in turns:
        if turn.unseen:
            raise InputError(
                f"A message holds {turn.unseen[0]!r}, and a model in this process is given only text. "
                "Leave that out, or have a server write the answer, with `upstream`."
            )
    return turns


def copied_messages(messages: Messages) -> list[Json]:
    return write_messages(checked_messages(messages))


def as_messages(messages: Messages) -> list[Json]:
    return write_messages(text_messages(messages))


def question_index(turns: Sequence[Message]) -> int | None:
    """Find the last user turn."""
    return max((index for index, turn in enumerate(turns) if turn.role == "user"), default=None)


def with_hint(messages: Messages, hint: str | None) -> list[Json]:
    """Return the messages with the hint added to the last user turn, so that the chat keeps its shape."""
    turns = checked_messages(messages)
    last = question_index(turns)
    if hint and last is not None:
        turns[last] = turns[last].surrounded(after=f"\n\n{hint}")
    return write_messages(turns)


def with_opening(messages: list[Json], words: str) -> list[Json]:
    """Return the messages with the assistant's turn begun, if there are any words for it to go on from."""
    return [*messages, {"role": "assistant", "content": words}] if words else messages


def render(tokenizer: PreTrainedTokenizerBase, messages: Messages, arguments: Mapping[str, Any]) -> Prompt:
    """Apply the chat template, and divide the result into sections.

    System text is the guideline, the last user turn the problem, and other turns are the solutions.
    """
    turns = text_messages(messages)
    if turns[-1].role == "assistant" and not turns[-1].text.strip() and not turns[-1].tool_calls:
        turns = turns[:-1]
    words = opening_words(turns)
    markers = detect_format((), "", words)
    if words.lstrip().startswith(markers.open):  # templates rewrite or drop the reasoning in a message
        asked = render(tokenizer, write_messages(turns[:-1]), arguments).without_block(markers)
        return asked.model_copy(update={"text": asked.text + words, "opening_words": words})
    template = Template(tokenizer, arguments, goes_on=bool(words))
    turns = template.fitted(turns)
    text = template.apply(turns)
    question = question_index([replace(turn, role="tool") if _is_result(turn) else turn for turn in turns])
    sections: list[Section] = []
    for index, turn in enumerate(turns):
        name = "problem" if index == question else "solutions"
        if turn.role in ("system", "developer"):
            name = "guideline"
        if not sections or name != sections[-1][1]:
            # Templates trim and rewrite content, and add text that may equal it, so a search would mislead.
            probed = [*turns[:index], _probed(turn), *turns[index + 1 :]]
            start = shared_length(text, template.apply(probed))
            if start < len(text):
                sections.append((start, name))
    return _with_preamble(text, sorted(sections)).model_copy(update={"opening_words": words})


def _is_result(turn: Message) -> bool:
    return turn.text.startswith(RESULT_TAG)


def _probed(turn: Message) -> Message:
    """Mark the start of each text in a turn. A template may refuse content beside both reasoning and a call."""
    calls = tuple(replace(call, name=_PROBE + call.name) for call in turn.tool_calls)
    marked = replace(turn, reasoning=turn.reasoning and _PROBE + turn.reasoning, tool_calls=calls)
    return marked if calls and turn.reasoning and not turn.text else marked.surrounded(before=_PROBE)


def opening_words(turns: Sequence[Message]) -> str:
    """Return the text that the model is to go on from: that of a last turn that is its own, and calls no tool."""
    last = turns[-1]
    return last.text if len(turns) > 1 and last.role == "assistant" and not last.tool_calls else ""


def from_rendered(text: str, question: str | None = None) -> Prompt:
    """Divide a prompt that was rendered elsewhere into sections, by its user-turn markers or else by the question."""
    starts = [match.end() for match in _USER_TURN.finditer(text)]
    if not starts:
        starts = [max(text.rfind(question), 0) if question else 0]
    earlier = [(starts[0], "solutions")] if len(starts) > 1 else []
    return _with_preamble(text, [*earlier, (starts[-1], "problem")])


def is_rendered(text: str) -> bool:
    """Whether a text has a chat template's markers."""
    return bool(_USER_TURN.search(text) or _SPECIAL_TOKEN.search(text))


def last_user_turn(text: str) -> int:
    """Find where the text of a rendered prompt's last user turn starts. 0 if no turn is marked."""
    start = max((match.end() for match in _USER_TURN.finditer(text)), default=0)
    return len(text) - len(text[start:].lstrip())


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    """The length of the prefix that two sequences share."""
    differences = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def _with_preamble(text: str, sections: list[Section]) -> Prompt:
    """Build the Prompt. Words before the first turn, which many templates add, count as a system prompt."""
    if sections and _MARKUP.sub("", text[: sections[0][0]]).strip(" \n:"):
        sections = [(0, "guideline"), *sections]
    return Prompt(text=text, sections=_tiled(sections))


def _tiled(sections: list[Section]) -> tuple[Section, ...]:
    """Merge neighbours with the same name, and make the first section start at 0."""
    merged = [next(run) for _, run in groupby(sections, key=lambda section: section[1])] or [(0, "problem")]
    return ((0, merged[0][1]), *merged[1:])
