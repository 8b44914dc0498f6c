"""Measures how well scores find wrong steps."""

from collections.abc import Sequence

import numpy as np
from scipy.stats import mannwhitneyu

from rfs_guardrail.research.fitting import metrics
from rfs_guardrail.research.fitting.example import Example
from rfs_guardrail.research.fitting.metrics import Groups, Labels, Measures
from rfs_guardrail.scoring.features import Array
from rfs_guardrail.settings import Frozen

StepScores = Sequence[tuple[Example, Array]]


class RankTest(Frozen):
    """A one-sided Mann-Whitney test that right steps score lower than wrong ones. It takes steps as independent."""

    u: float
    p: float


def step_measures(pairs: StepScores) -> Measures:
    """Measure how well scores find wrong steps.

    AUROC sets wrong steps against those known to be right. Hits rank all the steps that the labels are about.
    """
    faulty = [(example, values) for example, values in pairs if any(example.step_labels.values())]
    found = metrics.across(*_labelled(pairs))
    if faulty and (within := metrics.across(*_labelled(faulty)).get("auroc")):
        found["auroc_in_wrong_solutions"] = within
    for top in (1, 3):
        hits = np.array([_hit(example, values, top) for example, values in faulty])
        groups = np.array([example.group for example, _ in faulty], str)
        found |= metrics.estimates({f"hit_at_{top}": metrics.mean_of(hits)}, groups)
    return found


def rank_test(pairs: StepScores) -> RankTest | None:
    wrong, scores, _ = _labelled(pairs)
    if wrong.all() or not wrong.any() or scores.min() == scores.max():
        return None
    result = mannwhitneyu(scores[~wrong], scores[wrong], alternative="less")
    return RankTest(u=result.statistic, p=result.pvalue)


def _labelled(pairs: StepScores) -> tuple[Labels, Array, Groups]:
    wrong = np.array([label for example, _ in pairs for label in example.step_labels.values()])
    groups = np.array([example.group for example, _ in pairs for _ in example.step_labels])
    return wrong, np.concatenate([values[list(example.step_labels)] for example, values in pairs]), groups


def _hit(example: Example, values: Array, top: int) -> float:
    first = 0 if example.record.first_error is not None else example.reasoning_steps
    return metrics.hit(values[first:], [step - first for step, wrong in example.step_labels.items() if wrong], top)
