"""Fits what a further sample says about an answer when it gives the same one, and when it gives another."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from rfs_guardrail.records.record import Record
from rfs_guardrail.research.fitting.example import Example
from rfs_guardrail.research.fitting.metrics import Labels
from rfs_guardrail.scoring.features import Array
from rfs_guardrail.scoring.profile import Agreement, Thinking
from rfs_guardrail.text.answers.matching import comparison

_OTHERS = 2  # samples that an answer is compared with; with many, each would seem to tell less than the first few do
_FEWEST_QUESTIONS = 30


def votes_among(answers: Sequence[str], asked: Record, others: int = _OTHERS) -> list[tuple[int, int]]:
    """For each answer to one question: how many of the next few agree with it, and how many differ."""
    same = comparison(answers, asked.choices, question=asked.question_text)
    steps = range(1, min(others + 1, len(answers)))
    votes = []
    for place in range(len(answers)):
        found = [same(place, (place + step) % len(answers)) for step in steps]
        votes.append((found.count(True), found.count(False)))
    return votes


def votes_on(examples: Sequence[Example]) -> dict[int, tuple[int, int]]:
    """By an answer's index: how many of the next samples agree with it, and how many differ.

    Samples are one named model's answers to one question. Other models' answers and made twins are not.
    """
    samples = defaultdict(list)
    for index, example in enumerate(examples):
        if example.record.model:
            samples[example.group, example.record.model].append(index)

    votes: dict[int, tuple[int, int]] = {}
    for indices in samples.values():
        if len(indices) > 1:
            answers = [examples[index].measured.trace.text("answer") for index in indices]
            votes.update(zip(indices, votes_among(answers, examples[indices[0]].record), strict=True))
    return votes


def fit_agreement(examples: Sequence[Example]) -> Agreement | None:
    """Fit on labelled examples. None if too few questions have several samples, or if those show nothing."""
    votes = votes_on(examples)
    if len({examples[index].group for index in votes}) < _FEWEST_QUESTIONS:
        return None
    wrong = np.array([bool(examples[index].wrong) for index in votes])
    return agreement_from(np.array(list(votes.values()), float), wrong, usual_log_odds(wrong))


def agreement_from(votes: Array, wrong: Labels, known: Array) -> Agreement | None:
    """The judge adds the weights to a risk that it already has, so they are fitted on top of `known` log-odds."""
    agrees, differs = _logistic_weights(votes, wrong, known)
    if not agrees < 0 < differs:
        return None
    return Agreement(agrees=agrees, differs=differs)


def usual_log_odds(wrong: Labels) -> Array:
    """For each answer, the log-odds of being wrong if nothing is known but the share of wrong ones."""
    return np.full(len(wrong), np.log((wrong.sum() + 1) / ((~wrong).sum() + 1)))


def fit_thinking(tokens: Array, wrong: Labels) -> Thinking:
    """Fit on the lengths of answers whose thinking no budget has cut."""
    lengths = np.log(tokens)
    columns = np.column_stack([np.ones(len(tokens)), lengths - lengths.mean()])
    bias, weight = _logistic_weights(columns, wrong, np.zeros(len(tokens)))
    return Thinking(even_odds=round(float(np.exp(lengths.mean() - bias / weight))), weight=weight)


def _logistic_weights(columns: Array, wrong: Labels, known: Array) -> list[float]:
    signs = np.where(wrong, -1, 1)

    def loss(weights: Array) -> float:
        return float(np.logaddexp(0, signs * (known + columns @ weights)).sum() + weights @ weights / 2)

    found: list[float] = minimize(loss, np.zeros(columns.shape[1])).x.round(3).tolist()
    return found
