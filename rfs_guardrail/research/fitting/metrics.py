"""Measures of a risk score. A wrong answer is the positive class; a measure that is undefined is NaN."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rfs_guardrail.scoring.features import Array
from rfs_guardrail.settings import Frozen

Labels = NDArray[np.bool_]
Groups = NDArray[np.str_]
Indices = NDArray[np.intp]
RESAMPLES = 400
_BINS = 10


class Estimate(Frozen):
    """A measured value with its 95% interval, from resampling whole questions."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.2f} ({self.low:.2f} to {self.high:.2f})"


Measures = dict[str, Estimate]


def auroc(wrong: Labels, scores: Array, weights: Array | None = None) -> float:
    if not _has_both_labels(wrong):
        return np.nan
    caught, raised = _at_each_score(wrong, scores, weights)
    return float(raised @ (caught.cumsum() - caught / 2) / caught.sum() / raised.sum())


def auprc(wrong: Labels, scores: Array) -> float:
    """The area under the precision-recall curve, as average precision."""
    if not _has_both_labels(wrong):
        return np.nan
    caught, raised = _at_each_score(wrong, scores)
    return float(caught @ (caught.cumsum() / (caught + raised).cumsum()) / caught.sum())


def _at_each_score(wrong: Labels, scores: Array, weights: Array | None = None) -> tuple[Any, Any]:
    """Count wrong and right answers at each score, highest first. scikit-learn's checks would slow a bootstrap."""
    levels, weight = np.unique(-scores, return_inverse=True)[1], 1.0 if weights is None else weights
    return np.bincount(levels, wrong * weight), np.bincount(levels, ~wrong * weight)


def scaled_f1(wrong: Labels, scores: Array) -> float:
    """F1 when the upper half of the scores' range is flagged, as in the RFS paper."""
    return f1(wrong, scores >= (scores.min() + scores.max()) / 2)


def class_f1(labels: Indices, chosen: Indices, count: int) -> Array:
    both = np.bincount(labels, minlength=count) + np.bincount(chosen, minlength=count)
    scores: Array = 2 * np.bincount(labels[labels == chosen], minlength=count) / np.maximum(both, 1)
    return scores


def share(flags: NDArray[np.bool_] | Array) -> float:
    return float(flags.mean()) if len(flags) else np.nan


def f1(wrong: Labels, flagged: Labels) -> float:
    return float(2 * (wrong & flagged).sum() / (wrong.sum() + flagged.sum())) if wrong.any() else np.nan


def reliability(wrong: Labels, risks: Array) -> list[tuple[float, float, int]]:
    """For each tenth of the range of risks that has answers: their mean risk, share wrong, and number."""
    bins = np.minimum((risks * _BINS).astype(int), _BINS - 1)
    members = (bins == index for index in np.unique(bins))
    return [(share(risks[inside]), share(wrong[inside]), int(inside.sum())) for inside in members]


def calibration_error(wrong: Labels, risks: Array) -> float:
    return sum(abs(risk - rate) * count for risk, rate, count in reliability(wrong, risks)) / len(wrong)


def accuracy_by_coverage(wrong: Labels, scores: Array) -> list[tuple[float, float]]:
    """Accuracy among the answers that are kept when the riskiest are withheld, at each tenth of coverage."""
    cuts = np.quantile(scores, np.arange(1, 11) / 10, method="inverted_cdf")
    return [(share(scores <= cut), share(~wrong[scores <= cut])) for cut in np.unique(cuts)]


def mixed_questions(wrong: Labels, groups: Groups) -> Iterator[Indices]:
    """The rows of each question that has both a right and a wrong answer."""
    return (rows for rows in _rows_by_question(groups) if _has_both_labels(wrong[rows]))


def ordered_pairs(wrong: Labels, scores: Array) -> float:
    """The share of wrong and right pairs in which the wrong one scores higher. A tie counts half."""
    return float(np.sign(scores[wrong, None] - scores[~wrong]).mean() + 1) / 2


def hit(scores: Array, targets: int | list[int], top: int) -> float:
    """The chance that one of `targets` is among the `top` highest scores when ties are broken at random."""
    best = np.max(scores[targets])
    tied, wanted = int((scores == best).sum()), int(np.sum(scores[targets] == best))
    places = int(np.clip(top - (scores > best).sum(), 0, tied))
    return 1 - math.comb(tied - wanted, places) / math.comb(tied, places)


def across(wrong: Labels, scores: Array, groups: Groups) -> Measures:
    """Estimate AUROC and AUPRC over all answers, across questions."""
    measures: dict[str, Callable[[Indices], float]] = {
        "auroc": lambda rows: auroc(wrong[rows], scores[rows]),
        "auprc": lambda rows: auprc(wrong[rows], scores[rows]),
    }
    return estimates(measures, groups)


def mean_of(values: Array) -> Callable[[Indices], float]:
    return lambda rows: share(values[rows])


def estimates(measures: dict[str, Callable[[Indices], float]], groups: Groups) -> Measures:
    found = {name: estimate(measure, groups) for name, measure in measures.items()}
    return {name: value for name, value in found.items() if value}


def estimate(measure: Callable[[Indices], float], groups: Groups) -> Estimate | None:
    """Compute a measure with its bootstrap interval, or None if it is undefined. `measure` takes row indices."""
    value = measure(np.arange(len(groups))) if len(groups) else np.nan
    if np.isnan(value):
        return None
    members = _rows_by_question(groups)
    draws = np.random.default_rng(0).integers(len(members), size=(RESAMPLES, len(members)))
    values = [value, *(measure(np.concatenate([members[index] for index in draw])) for draw in draws)]
    low, high = np.nanquantile(values, [0.025, 0.975])
    return Estimate(value=round(value, 4), low=round(low, 4), high=round(high, 4))


def _rows_by_question(groups: Groups) -> list[Indices]:
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.unique(groups[order], return_index=True)[1][1:])


def _has_both_labels(wrong: Labels) -> bool:
    return bool(wrong.any() and not wrong.all())
