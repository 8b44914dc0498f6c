"""The Examiner protocol: what is asked of a model, and what it gives back. Nothing here loads torch."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from rfs_guardrail.chat.fields import Json

SYSTEM = "You are a careful fact checker."
MOST_ANSWER_TOKENS = 10
"""The length of an answer that is no Yes or No."""
_LEAST_SHARE = 0.2  # of the probability, that Yes and No must have between them
_SUREST = 12.0


@dataclass(frozen=True)
class Topic:
    """One sort of question. Its examples open every prompt, so that a cache of prefixes holds them."""

    name: str
    examples: tuple[tuple[str, str], ...]
    """Earlier turns of the chat: each a user's message, and the reply to it."""
    yes_or_no: bool = True

    def messages(self, text: str) -> list[Json]:
        messages: list[Json] = [{"role": "system", "content": SYSTEM}]
        for question, answer in self.examples:
            messages += [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
        return [*messages, {"role": "user", "content": text}]


@dataclass(frozen=True)
class Question:
    topic: Topic
    text: str

    @property
    def messages(self) -> list[Json]:
        return self.topic.messages(self.text)


@dataclass(frozen=True, eq=False)
class ExaminerReply:
    """What an examiner made of one question."""

    log_odds: float | None = None
    """Of No against Yes. None if it said neither, or if its last layers were not run."""
    state: NDArray[np.float32] | None = None
    """The hidden state at the deciding token, where a probe needs it."""
    text: str = ""
    """The answer to a question that takes no Yes or No."""
    confidence: float | None = None
    """The probability of that answer's least likely token, if it is known."""
    prompt_tokens: int = 0
    completion_tokens: int = 0
    failure: str | None = None
    """Why there is no answer, such as that the server is down. It never quotes the question."""


Replies = dict[tuple[str, str], ExaminerReply]
"""Replies by their topic's name and their question's text."""


@runtime_checkable
class Examiner(Protocol):
    """A model that answers questions. Threads can share one."""

    @property
    def name(self) -> str:
        """The model's name, as verdicts show it."""

    @property
    def identity(self) -> str:
        """Tells this model from others of its name. Its entrance test is kept under this."""

    def expect(self, questions: Sequence[Question]) -> None:
        """Start on questions that will probably be asked, if that costs no waiting. It never blocks."""

    def ask(self, questions: Sequence[Question]) -> list[ExaminerReply]:
        """Answer each question. The reply to one that fails or is late has a `failure`, and nothing is raised."""


def word_of(token: str) -> str:
    """Return a token without the space, marks and capitals that do not change a Yes or a No."""
    return token.strip(" \n\t*_\"'`.,:!\u2581\u0120").lower()


def log_odds_of(tokens: Iterable[tuple[str, float]]) -> float | None:
    """Compute the log-odds of No against Yes from a model's likeliest tokens, each with its log-probability.

    A word that is not among them counts as much as the last that is.
    """
    chances = [(word_of(token), math.exp(log_probability)) for token, log_probability in tokens]
    yes = sum(chance for word, chance in chances if word == "yes")
    no = sum(chance for word, chance in chances if word == "no")
    if not yes + no >= _LEAST_SHARE:
        return None
    floor = min(1 - yes - no, *(chance for _, chance in chances))
    floor = max(floor, math.exp(-_SUREST))
    return min(max(math.log((no or floor) / (yes or floor)), -_SUREST), _SUREST)
