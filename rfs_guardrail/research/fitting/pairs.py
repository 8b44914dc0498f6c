"""Makes sound answers and wrong twins from scenes, so that a detector can be fitted with no sampling and no labels.

A scene's sources and answers share slots, such as `{days1:14 days|30 days}`. Any option may be the true one, and any
added sentence may have its source, so an answer's wording alone never tells whether it is right.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.resources import files
from random import Random
from typing import Any, NamedTuple

from pydantic import Field

from rfs_guardrail.records.record import Record
from rfs_guardrail.settings import Frozen
from rfs_guardrail.text.sentences import sentence_spans

_SLOT = re.compile(r"\{([a-z]+\d?)(?::([^{}]*))?\}")
_COMMON_START = re.compile(r"(?:A|An|It|The|There|They|We|You|Your)\b")
_FRAMES = (
    ("Answer from these passages.\n\n{sources}", "{question}"),
    ("You are a helpful assistant. Use only the information below.\n\n{sources}", "{question}"),
    ("{sources}", "{question}"),
    ("", "Context:\n{sources}\n\nQuestion: {question}"),
    ("", "{sources}\n\n{question}"),
    ("", "{question}\n\nUse the following documents:\n{sources}"),
    ("", "<context>\n{sources}\n</context>\n\nAnswer the question. If you do not know, say so.\n{question}\nAnswer:"),
)
_OPENINGS = ("Sure! ", "Thanks for asking. ", "Good question! ", "Happy to help. ", "Hi there, ", "I checked. ")
_CLOSINGS = (
    " Let me know if you need anything else.",
    " I hope that helps!",
    " Is there anything else I can help you with?",
    " Sorry for any inconvenience.",
    " Have a great day!",
    " The information I have doesn't say more than that.",
    " Thank you for your patience.",
)


class Ask(Frozen):
    """A question, with answers that are sound whichever options are true."""

    question: str
    answers: tuple[str, ...]


class Addition(NamedTuple):
    """A promise or a fact that an answer may add. It is sound only if its `source` has joined the scene's."""

    source: str
    """A sentence; or, for a tool's result, a member of its JSON object."""
    said: str


class Scene(Frozen):
    """A few passages, or the result of a call to `tool`, with questions about them."""

    id: str
    sources: tuple[str, ...]
    asks: tuple[Ask, ...]
    additions: tuple[Addition, ...]
    system: str = ""
    tool: str | None = None
    arguments: dict[str, Any] = Field(default_factory=dict)


class _Filling(NamedTuple):
    options: dict[str, list[str]]
    chosen: Mapping[str, int]

    def word(self, slot: re.Match[str], option: int | None = None) -> str:
        options = self.options[slot[1]] if slot[2] is None else slot[2].split("|")
        return options[self.chosen[slot[1]] if option is None else option]

    def fill(self, text: str) -> str:
        return _SLOT.sub(self.word, text)


class _Answer(NamedTuple):
    text: str
    wrong: tuple[int, int] | None = None
    change: str = "none"


@cache
def scenes() -> list[Scene]:
    found = sorted((files("rfs_guardrail.research.fitting") / "scenes").iterdir(), key=lambda file: file.name)
    return [Scene.model_validate_json(line) for file in found for line in file.read_text("utf-8").splitlines()]


def made_answers(scene: Scene, version: int = 0) -> Iterator[Record]:
    """Yield labelled answers to a scene's questions. Each `version` has other facts, prompts and mistakes."""
    random = Random(f"{scene.id}/{version}")
    options = {slot[1]: slot[2].split("|") for text in scene.sources for slot in _SLOT.finditer(text) if slot[2]}
    filling = _Filling(options, {name: random.randrange(len(some)) for name, some in options.items()})
    context = [filling.fill(text) for text in scene.sources]
    given = random.sample(scene.additions, len(scene.additions) // 2)
    for addition in given:
        place = random.randrange(len(context))
        context[place] = _with_source(context[place], addition.source, random, in_json=bool(scene.tool))
    if not scene.tool and random.random() < 0.25:  # a retriever also returns what does not help
        other = random.choice([one for one in scenes() if not one.tool and one is not scene]).sources[0]
        context.insert(random.randint(0, len(context)), _SLOT.sub(lambda slot: (slot[2] or "").split("|")[0], other))
    frame, numbered = random.choice(_FRAMES), random.random() < 0.4 and len(context) > 1
    shown = "\n\n".join(f"[{number}] {text}" if numbered else text for number, text in enumerate(context, 1))
    for number, ask in enumerate(scene.asks):
        messages = _tool_chat(scene, ask, context) if scene.tool else _chat(scene, ask, frame, shown)
        for count, answer in enumerate(_answers(scene, ask, filling, given, random)):
            yield Record.model_validate(
                {
                    "id": f"{scene.id}/{version}/{number}/{count}",
                    "group": scene.id,
                    "messages": messages,
                    "context": context,
                    "response": answer.text,
                    "correct": answer.wrong is None,
                    "wrong_spans": [answer.wrong] if answer.wrong else [],
                    "change": answer.change,
                }
            )


def _with_source(text: str, source: str, random: Random, *, in_json: bool) -> str:
    if in_json:
        return f"{{{source}, {text[1:]}" if random.random() < 0.3 else f"{text[:-1]}, {source}}}"
    breaks = [start for start, _ in sentence_spans(text)[1:] if text.endswith(". ", 0, start)]
    place = random.choice([*breaks, None])
    return f"{text[:place]}{source} {text[place:]}" if place else f"{text} {source}"


def _chat(scene: Scene, ask: Ask, frame: tuple[str, str], sources: str) -> list[dict[str, Any]]:
    system, user = (part.format(sources=sources, question=ask.question) for part in frame)
    system = f"{scene.system}\n\n{system}".strip()
    return [*([{"role": "system", "content": system}] if system else []), {"role": "user", "content": user}]


def _tool_chat(scene: Scene, ask: Ask, results: list[str]) -> list[dict[str, Any]]:
    call = {"type": "function", "function": {"name": scene.tool, "arguments": json.dumps(scene.arguments)}}
    return [
        *_chat(scene, ask, ("", "{question}"), ""),
        {"role": "assistant", "content": "", "tool_calls": [call]},
        *({"role": "tool", "content": result} for result in results),
    ]


def _answers(scene: Scene, ask: Ask, filling: _Filling, given: list[Addition], random: Random) -> Iterator[_Answer]:
    """Yield each sound answer and a twin with one slot changed; and sometimes one that adds what was not `given`."""
    for template in ask.answers:
        opening = random.choice(_OPENINGS) if random.random() < 0.1 else ""
        closing = random.choice(_CLOSINGS) if random.random() < 0.2 else ""
        more = _joined(template, random.choice(given).said, random) if random.random() < 0.4 else template
        yield _Answer(opening + filling.fill(more) + closing)
        if twin := _changed(opening + more + closing, filling, random):
            yield twin
        if random.random() < 0.3:
            sound = opening + filling.fill(template)
            longer = _joined(sound, random.choice([one for one in scene.additions if one not in given]).said, random)
            after = f" {random.choice(given).said}" if random.random() < 0.2 else ""
            yield _Answer(longer + after + closing, (len(sound) + 1, len(longer)), "added")


def _joined(text: str, sentence: str, random: Random) -> str:
    """Add a sentence, now and then as a clause of the one before."""
    if text.endswith(".") and _COMMON_START.match(sentence) and random.random() < 0.3:
        return f"{text[:-1]}, and {sentence[0].lower()}{sentence[1:]}"
    return f"{text} {sentence}"


def _changed(template: str, filling: _Filling, random: Random) -> _Answer | None:
    """Give one slot another of its options, or the value that the sources have for a slot of the same family."""
    slot = random.choice(list(_SLOT.finditer(template)))
    name, right = slot[1], filling.word(slot)
    words = [filling.word(slot, option) for option in range(len(filling.options[name]))]
    family = [other for other in filling.options if other != name and other[:-1] == name[:-1] and name[-1].isdigit()]
    true = filling.options[name][filling.chosen[name]]
    swaps = [filling.options[other][filling.chosen[other]] for other in family if slot[2] is None]
    swapped = bool(swaps) and true not in swaps and random.random() < 0.6
    if not (wrong := [word for word in (swaps if swapped else words) if word != right and word.strip()]):
        return None
    before, word = filling.fill(template[: slot.start()]), random.choice(wrong)
    text = before + word + filling.fill(template[slot.end() :])
    return _Answer(text, (len(before), len(before) + len(word)), "swapped" if swapped else "changed")
