"""Fits a Detector. Each feature becomes one score, and a logistic regression weighs the families that help."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import StratifiedGroupKFold

from rfs_guardrail.errors import ProfileError
from rfs_guardrail.research.fitting.example import Rows
from rfs_guardrail.research.fitting.split import FOLDS
from rfs_guardrail.scoring.detector import LIMIT, Detector, Projection
from rfs_guardrail.scoring.features import Array, family

_RIDGES = np.array([0.1, 0.3, 1.0, 3.0, 10.0, 30.0])  # times the number of columns
_STRENGTHS = (0.003, 0.01, 0.03, 0.1, 0.3)
_LEAST_GAIN = 0.001  # nats per row
_FEWEST_VALUES = 20

Folds = list[tuple[NDArray[np.intp], NDArray[np.intp]]]


@dataclass(frozen=True)
class _Score:
    term: Projection
    values: Array
    """For a probe, each comes from a fit that did not see the row's question."""


class Fusion:
    """Scores every feature once, so that detectors for several sets of families come cheaply."""

    def __init__(self, rows: Rows) -> None:
        self._wrong = rows.wrong
        splitter = StratifiedGroupKFold(FOLDS, shuffle=True, random_state=0)
        folds = splitter.split(rows.wrong, rows.wrong, rows.groups)
        self._folds = [(fit, held) for fit, held in folds if len(held) and 0 < rows.wrong[fit].mean() < 1]
        self._scores: dict[str, list[_Score]] = {}
        for name, values in rows.table.items():
            if score := _score(name, values, rows.wrong, self._folds):
                self._scores.setdefault(family(name), []).append(score)

    @property
    def families(self) -> list[str]:
        return list(self._scores)

    def select(self, among: Collection[str] | None = None) -> list[str]:
        """Add the family that lowers the cross-validated log loss most, for as long as one does."""
        chosen: list[str] = []
        rest, loss = [name for name in self._scores if among is None or name in among], np.inf
        while rest:
            new_loss, name = min((self._tuned([*chosen, name])[0], name) for name in rest)
            if new_loss > loss - _LEAST_GAIN:
                break
            loss = new_loss
            chosen.append(name)
            rest.remove(name)
        return chosen

    def detector(self, families: Sequence[str]) -> Detector:
        scores = [score for name in families for score in self._scores[name]]
        fitted = LogisticRegression(C=self._tuned(families)[1]).fit(self._matrix(families), self._wrong)
        weights = zip(scores, _rounded(fitted.coef_[0]), strict=True)
        terms = tuple(score.term.model_copy(update={"weight": weight}) for score, weight in weights)
        return Detector(bias=float(fitted.intercept_[0]), terms=terms)

    def _matrix(self, families: Sequence[str]) -> Array:
        return np.stack([score.values for name in families for score in self._scores[name]], 1)

    def _tuned(self, families: Sequence[str]) -> tuple[float, float]:
        """The lowest cross-validated log loss, and the regularisation that gives it."""
        matrix, signs = self._matrix(families), np.where(self._wrong, -1.0, 1.0)

        def loss(strength: float) -> float:
            total = 0.0
            for fit, held in self._folds:
                fitted = LogisticRegression(C=strength).fit(matrix[fit], self._wrong[fit])
                total += np.logaddexp(0, signs[held] * fitted.decision_function(matrix[held])).sum()
            return total / len(matrix)

        return min((loss(strength), strength) for strength in _STRENGTHS)


def _score(name: str, values: Array, wrong: NDArray[np.bool_], folds: Folds) -> _Score | None:
    known = np.isfinite(values.sum(1))
    if known.sum() < _FEWEST_VALUES:
        return None
    mean, spread = values[known].mean(0, dtype=np.float64), values[known].std(0, dtype=np.float64)
    if spread.max() < 1e-6:
        return None
    spread += 0.1 * spread.mean() if len(mean) > 1 else 0  # a column that hardly varies is not blown up
    columns = np.where(known[:, None], (values - mean) / spread, 0.0)
    direction, scores = (np.ones(1), columns[:, 0]) if len(mean) == 1 else _probe(columns, wrong, folds)
    deviation = scores[known].std()
    if deviation < 1e-9:
        return None
    rounded = _rounded(direction / spread / deviation)
    term = Projection(feature=name, direction=rounded, offset=float(mean @ np.array(rounded)), weight=0)
    return _Score(term, (scores / deviation).clip(-LIMIT, LIMIT))


def _probe(columns: Array, wrong: NDArray[np.bool_], folds: Folds) -> tuple[Array, Array]:
    """A ridge regression's direction, and its out-of-fold scores."""
    ridges = _RIDGES * columns.shape[1]
    targets = np.tile(wrong[:, None].astype(float), len(ridges))
    fitted = [Ridge(ridges).fit(columns[fit], targets[fit]).coef_ for fit, _ in folds]
    scores = np.zeros(targets.shape)
    for directions, (_, held) in zip(fitted, folds, strict=True):
        scores[held] = columns[held] @ directions.T
    agreement = (wrong - wrong.mean()) @ scores / (scores.std(0) + 1e-12)
    best = int(agreement.argmax())
    # The folds' mean is on the scale of the scores that the weights are fitted to; a fit to all rows would not be.
    return np.mean(fitted, axis=0)[best], scores[:, best] * (agreement[best] > 0)


def _rounded(values: Array) -> tuple[float, ...]:
    return tuple(float(f"{value:.4g}") for value in values)


def fit_detector(rows: Rows) -> Detector:
    """Fit a detector on the families that help."""
    fusion = Fusion(rows)
    if not fusion.families:
        raise ProfileError("No feature varies among these answers. Give answers that differ.")
    return fusion.detector(fusion.select())
