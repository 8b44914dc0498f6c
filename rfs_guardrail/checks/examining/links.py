"""Chooses the links of a chain of facts: the sentences of the reasoning that brought in what the answer rests on."""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.recall.mentions import stems_in, telling_words
from rfs_guardrail.signals.rfs import Routing
from rfs_guardrail.text.sentences import sentence_spans

MOST_LINKS = 3
_LONGEST_LINK = 300  # characters
_MOST_SENTENCES = 400


class Link(NamedTuple):
    """A sentence of the reasoning."""

    step: int
    text: str


def links_in(trace: Trace, routing: Routing | None, given: Container[str]) -> list[Link]:
    """Return the first statements of new names and numbers, in the steps that the reason flow leads back to.

    Those whose names reach the answer come first, and then those that the reasoning goes on to use.
    """
    flow = {step for sources in routing.sources for step in sources} if routing else set()
    steps = sorted(flow) or range(trace.reasoning_steps)
    sentences = [
        Link(number, trace.steps[number].text[start:end])
        for number in steps
        for start, end in sentence_spans(trace.steps[number].text)
    ][:_MOST_SENTENCES]
    names = [_new_names(link.text, given) for link in sentences]
    answered = stems_in(trace.text("answer"))

    seen: set[str] = set()
    reach_the_answer, used_later = [], []
    for number, link in enumerate(sentences):
        if link.text.endswith(("?", "\uff1f")) or len(link.text) > _LONGEST_LINK:
            continue
        new = names[number] - seen
        seen |= new
        if new & answered:
            reach_the_answer.append(link)
        elif any(new & later for later in names[number + 1 :]):
            used_later.append(link)
    return [*reach_the_answer, *used_later][:MOST_LINKS]


def _new_names(text: str, given: Container[str]) -> set[str]:
    return {word.stem for word in telling_words(text, 0, len(text)) if word.definite and word.stem not in given}
