"""Collects the baseline and signal scores that an evaluation compares with the risk."""

from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rfs_guardrail.research.fitting.example import Example
from rfs_guardrail.research.fitting.metrics import Groups, Labels
from rfs_guardrail.research.fitting.split import folds
from rfs_guardrail.scoring.features import SIGNAL, Array, family

_ALWAYS = ("length", "perplexity", "entropy", "rfs")
_ALWAYS_BY_STEP = {
    "length": "length.step",
    "position": "position.index",
    "entropy": "uncertainty.mean_entropy",
    "rfs": "rfs.published",
}


def signal_values(examples: Sequence[Example]) -> dict[str, Array]:
    """Return `[examples, terms]` for each further signal. Gaps are filled with its median, or with 0 for RFS."""
    widths = {key: v.shape[1] for e in examples for key, v in e.features.answer.items() if key.startswith(SIGNAL)}
    found = {}
    for key, width in widths.items():
        values = np.concatenate([e.features.answer.get(key, np.full((1, width), np.nan)) for e in examples])
        filler = 0 if family(key).startswith("rfs:") else np.nanmedian(values, 0)
        found[family(key)] = np.sinh(np.where(np.isnan(values), filler, values))
    return found


def answer_scores(examples: Sequence[Example], wrong: Labels, groups: Groups) -> dict[str, Array]:
    always = {
        name: np.array([getattr(example.measured.basics, name) for example in examples], float) for name in _ALWAYS
    }
    found: dict[str, Array] = {name: np.nan_to_num(v) for name, v in always.items() if np.isfinite(v).any()}
    if any(groundings := [example.measured.review.grounding for example in examples]):
        found["overlap"] = np.array([grounding.novelty if grounding else 0 for grounding in groundings])
    for name, values in signal_values(examples).items():
        found.setdefault(name, values[:, 0] if values.shape[1] == 1 else cross_validated(values, wrong, groups))
    return found


def step_scores(examples: Sequence[Example]) -> dict[str, list[Array]]:
    """Collect each baseline's and signal's step scores. A step that a signal does not judge gets its lowest score."""
    further = {family(key): key for e in examples for key in e.features.steps if key.startswith(SIGNAL)}
    found = {}
    for name, key in (_ALWAYS_BY_STEP | further).items():
        if any(key in example.features.steps for example in examples):
            columns = [e.features.steps.get(key, np.full((e.steps, 1), np.nan))[:, 0] for e in examples]
            lowest = min(np.min(column, initial=0, where=np.isfinite(column)) for column in columns)
            found[name] = [np.nan_to_num(column, nan=float(lowest)) for column in columns]
    return found


def cross_validated(values: Array, wrong: Labels, groups: Groups) -> Array:
    """Combine a signal's terms by logistic regression. Each score comes from a fit that did not see its question."""
    scores = np.zeros(len(wrong))
    for fit, held in folds(groups):
        if 0 < wrong[fit].sum() < len(fit):
            model = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced"))
            scores[held] = model.fit(values[fit], wrong[fit]).decision_function(values[held])
    return scores
