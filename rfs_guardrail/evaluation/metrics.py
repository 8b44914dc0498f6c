"""Measures of a risk score. A wrong answer is the positive class; a measure that is undefined is NaN."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import average_precision_score, roc_auc_score

from rfs_guardrail.calibration.features import Array
from rfs_guardrail.settings import Frozen

Labels = NDArray[np.bool_]
Groups = NDArray[np.str_]
Indices = NDArray[np.intp]
RESAMPLES = 400
_BINS = 10


class Estimate(Frozen):
    """With a 95% interval, from resampling whole questions."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.2f} ({self.low:.2f} to {self.high:.2f})"


def auroc(wrong: Labels, scores: Array, weights: Array | None = None) -> float:
    return float(roc_auc_score(wrong, scores, sample_weight=weights)) if _mixed(wrong) else np.nan


def auprc(wrong: Labels, scores: Array) -> float:
    return float(average_precision_score(wrong, scores)) if _mixed(wrong) else np.nan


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
    return (rows for rows in _members(groups) if _mixed(wrong[rows]))


def ordered_pairs(wrong: Labels, scores: Array) -> float:
    """The share of wrong and right pairs in which the wrong one scores higher. A tie counts half."""
    return float(np.sign(scores[wrong, None] - scores[~wrong]).mean() + 1) / 2


def hit(scores: Array, target: int, top: int) -> float:
    """The chance that `target` is among the `top` highest scores when ties are broken at random."""
    above, tied = (scores > scores[target]).sum(), (scores == scores[target]).sum()
    return float(np.clip((top - above) / tied, 0, 1))


def estimate(measure: Callable[[Indices], float], groups: Groups) -> Estimate | None:
    """`measure` takes the indices of the rows to use."""
    value = measure(np.arange(len(groups))) if len(groups) else np.nan
    if np.isnan(value):
        return None
    members = _members(groups)
    draws = np.random.default_rng(0).integers(len(members), size=(RESAMPLES, len(members)))
    values = [value, *(measure(np.concatenate([members[index] for index in draw])) for draw in draws)]
    low, high = np.nanquantile(values, [0.025, 0.975])
    return Estimate(value=round(value, 4), low=round(low, 4), high=round(high, 4))


def _members(groups: Groups) -> list[Indices]:
    order = np.argsort(groups, kind="stable")
    return np.split(order, np.unique(groups[order], return_index=True)[1][1:])


def _mixed(wrong: Labels) -> bool:
    return bool(wrong.any() and not wrong.all())
