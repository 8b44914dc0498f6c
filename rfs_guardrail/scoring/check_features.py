"""The features that come from the checks. They mean the same whichever model reads the text."""

from __future__ import annotations

import math
from statistics import fmean

import numpy as np

from rfs_guardrail.checks.review import Review
from rfs_guardrail.scoring.features import Table

GROUNDING = "grounding.odds"
_UNSEEN_NAMES = 2  # a few names show little, so their mean doubt is drawn towards none


def check_features(review: Review) -> Table:
    """The writer's doubt or else the reader's, and the second opinion. None of them grows with an answer's length."""
    recall = review.recall
    doubts, told = recall.doubts, recall.doubt_source != "reader"
    names = sorted(doubt.first for doubt in doubts if doubt.mention.definite)
    nats = {"names": sum(names) / (len(names) + _UNSEEN_NAMES)}
    if recall.pointed and doubts:
        weights = [doubt.mention.weight for doubt in doubts]
        nats["first"] = fmean([doubt.first for doubt in doubts], weights)
        nats["wide"] = fmean([doubt.first for doubt in doubts], [weight**0.5 for weight in weights])
        nats["final"] = fmean([doubt.final for doubt in doubts], weights)
    else:  # with no main mention, a free choice of examples would look like a guess
        nats = dict.fromkeys(("names", "first", "wide", "final"), nats["names"] / 2)
    found = {f"{'doubt' if told else 'familiarity'}.{name}": math.log(value + 0.3) for name, value in nats.items()}
    if recall.doubt_source != "writer":
        found["opinion.against"] = recall.opinion.against
    if not told:
        found["opinion.alone"] = recall.opinion.against
    if review.grounding:
        risk = min(max(review.grounding.risk, 1e-4), 1 - 1e-4)
        found[GROUNDING] = math.log(risk / (1 - risk))
    found["opinion.without_doubt"] = float(not told)
    return {name: np.array([[value]], np.float32) for name, value in found.items()}
