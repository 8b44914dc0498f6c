"""Fits what a further sample says about an answer when it gives the same one, and when it gives another."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize

from rfs_guardrail.research.fitting.example import Example
from rfs_guardrail.scoring.features import Array
from rfs_guardrail.scoring.profile import Agreement
from rfs_guardrail.text.answers.matching import comparison

_OTHERS = 2  # samples that an answer is compared with; with many, each would seem to tell less than the first few do
_FEWEST_QUESTIONS = 30


def votes_on(examples: Sequence[Example]) -> dict[int, tuple[int, int]]:
    """By an answer's index: how many of the next samples agree with it, and how many differ.

    Samples are one named model's answers to one question. Other models' answers and made twins are not.
    """
    samples = defaultdict(list)
    for index, example in enumerate(examples):
        if example.record.model:
            samples[example.group, example.record.model].append(index)

    votes = {}
    for indices in samples.values():
        if len(indices) < 2:
            continue
        record = examples[indices[0]].record
        texts = [examples[index].measured.trace.text("answer") for index in indices]
        same = comparison(texts, record.choices, algebra=False, question=record.question_text)
        others = range(1, min(_OTHERS + 1, len(indices)))
        for place, index in enumerate(indices):
            found = [same(place, (place + step) % len(indices)) for step in others]
            votes[index] = found.count(True), found.count(False)
    return votes


def fit_agreement(examples: Sequence[Example]) -> Agreement | None:
    """Fit on labelled examples. None if too few questions have several samples, or if those show nothing."""
    votes = votes_on(examples)
    if len({examples[index].group for index in votes}) < _FEWEST_QUESTIONS:
        return None
    counts = np.array(list(votes.values()), float)
    wrong = np.array([bool(examples[index].wrong) for index in votes])

    # The judge adds the weights to a risk that it already has, so the intercept is held at the share of wrong answers.
    prior = np.log((wrong.sum() + 1) / ((~wrong).sum() + 1))
    signs = np.where(wrong, -1, 1)

    def loss(weights: Array) -> float:
        return float(np.logaddexp(0, signs * (prior + counts @ weights)).sum() + weights @ weights / 2)

    agrees, differs = minimize(loss, np.zeros(2)).x.round(3).tolist()
    if not agrees < 0 < differs:
        return None
    return Agreement(agrees=agrees, differs=differs)
