"""Moves a detector towards what the labels show, and only as far as cross-validation bears out.

Each family of features becomes one score by ridge regression. A logistic regression then adds those scores to the
log-odds of the detector that it starts from, under a penalty that pulls it back to that detector.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.utils.extmath import randomized_svd

from rfs_guardrail.research.fitting.metrics import Groups, Indices
from rfs_guardrail.research.fitting.split import folds
from rfs_guardrail.scoring.detector import LIMIT, Detector, Projection
from rfs_guardrail.scoring.features import Array, Table, family

_COMPONENTS = 256  # of a wide family; the ridge would all but silence the rest
_RIDGES = np.array([0.1, 0.3, 1.0, 3.0, 10.0, 30.0])
_PENALTIES = (300.0, 100.0, 30.0, 10.0, 3.0, 1.0)
_LEAST_GAIN = 0.002  # nats per row, over the detector that it starts from
_LEAST_SCALE = 0.05  # the start keeps a say, so that the checks which it credits still hold
_FEWEST_VALUES = 20


class _Feature(NamedTuple):
    name: str
    mean: Array
    spread: Array


class Family:
    """One family's features as a few columns. No label has a say in them, so all folds share them."""

    def __init__(self, features: Sequence[_Feature], table: Table) -> None:
        self._features = features
        width = sum(len(feature.mean) for feature in features)
        self._shrink = width**-0.5
        standard = np.concatenate([_standardised(feature, table) for feature in features], 1) * self._shrink
        self._axes: Array = np.eye(min(width, _COMPONENTS))
        if width > _COMPONENTS:
            self._axes = randomized_svd(standard, min(_COMPONENTS, len(standard)), n_iter=1, random_state=0)[2]
        self._standard = standard
        self.columns: Array = (standard @ self._axes.T).astype(np.float64)

    def terms(self, coefficients: Array) -> list[Projection]:
        """The terms whose sum is `columns @ coefficients`."""
        directions = (coefficients @ self._axes).astype(np.float32)
        terms, start = [], 0
        for name, mean, spread in self._features:
            place = slice(start, start + len(mean))
            start = place.stop
            deviation = float((self._standard[:, place] @ directions[place]).std())
            if len(mean) == 1:  # its standard score is what was clipped, also where some rows lack it
                deviation = abs(float(directions[place][0])) * self._shrink
            if deviation > 1e-6:
                direction = _rounded(directions[place] * self._shrink / spread / deviation)
                offset = float(mean @ np.array(direction))
                terms.append(Projection(feature=name, direction=direction, offset=offset, weight=round(deviation, 5)))
        return terms


@dataclass(frozen=True)
class Adaptation:
    """The log-odds are `bias + scale * those of the start`, plus each family's columns times its coefficients."""

    bias: float
    scale: float
    coefficients: dict[str, Array]
    """Only for the families that got a say."""

    def held_back(self, share: float) -> Adaptation:
        """The weighted mean of these log-odds and the start's, which get this share."""
        rest = 1 - share
        coefficients = {name: rest * values for name, values in self.coefficients.items()}
        return Adaptation(rest * self.bias, rest * self.scale + share, coefficients)

    @classmethod
    def mean_of(cls, fits: Sequence[Adaptation]) -> Adaptation:
        sums: dict[str, Array] = {}
        for fit in fits:
            for name, coefficients in fit.coefficients.items():
                sums[name] = sums.get(name, 0) + coefficients / len(fits)
        return cls(float(np.mean([fit.bias for fit in fits])), float(np.mean([fit.scale for fit in fits])), sums)


class Adapter:
    """Fits on any part of some rows. `wrong` may be a share, and `weights` says how much each row counts."""

    def __init__(self, start: Detector, table: Table, wrong: Array, weights: Array, groups: Groups) -> None:
        self._start, self._wrong, self._weights, self._groups = start, wrong, weights, groups
        self._log_odds = start.log_odds(table)
        features = defaultdict(list)
        for name, values in table.items():
            # A sound answer must not be riskier for being long, and the start has the comparison with the sources.
            if family(name) not in ("length", "grounding") and (feature := _feature(name, values)):
                features[family(name)].append(feature)
        self.families = {name: Family(members, table) for name, members in features.items()}

    def fit(self, rows: Indices) -> tuple[Adaptation, dict[str, Array]]:
        """Return the fit on these rows, and the coefficients that each family has by itself."""
        wrong, weights = self._wrong[rows], self._weights[rows]
        inner = [(fit, held) for fit, held in folds(self._groups[rows]) if len(fit)]
        alone: dict[str, Array] = {}
        scores = [self._log_odds[rows]]
        for name, members in self.families.items():
            alone[name], held_out = _probe(members.columns[rows], wrong, weights, inner)
            scores.append(held_out)
        matrix = np.stack(scores, 1)

        def loss(width: int, penalty: float) -> float:
            total = 0.0
            for fit, held in inner:
                found = stacked(matrix[fit, :width], wrong[fit], weights[fit], penalty)
                total += _loss(found[0] + matrix[held, :width] @ found[1:], wrong[held], weights[held])
            return float(total / weights.sum())

        least, penalty = min((loss(len(scores), penalty), penalty) for penalty in _PENALTIES)
        width = len(scores) if least < loss(1, 1) - _LEAST_GAIN else 1
        bias, scale, *says = stacked(matrix[:, :width], wrong, weights, penalty)
        chosen = {name: say * alone[name] for name, say in zip(alone, says, strict=False) if say > 0}
        return Adaptation(float(bias), float(scale), chosen), alone

    def detector(self, fit: Adaptation) -> Detector:
        terms = [term.model_copy(update={"weight": round(term.weight * fit.scale, 5)}) for term in self._start.terms]
        for name, coefficients in fit.coefficients.items():
            terms += self.families[name].terms(coefficients)
        return Detector(bias=fit.bias + fit.scale * self._start.bias, terms=tuple(terms))


def stacked(scores: Array, wrong: Array, weights: Array, penalty: float) -> Array:
    """Fit a bias and a factor for each column. The first is pulled towards 1, and the others towards 0."""
    matrix = np.column_stack([np.ones(len(scores)), scores])
    others = scores.shape[1] - 1
    prior, pulls = np.array([0.0, 1.0, *[0.0] * others]), np.array([0.1, 1.0, *[penalty] * others])

    def loss(factors: Array) -> tuple[float, Array]:
        log_odds, moved = matrix @ factors, factors - prior
        gradient = matrix.T @ (weights * (expit(log_odds) - wrong)) + pulls * moved
        return _loss(log_odds, wrong, weights) + float(pulls @ moved**2) / 2, gradient

    bounds = [(None, None), (_LEAST_SCALE, None), *[(0, None)] * others]
    found: Array = minimize(loss, prior, jac=True, bounds=bounds, method="L-BFGS-B").x
    return found


def _loss(log_odds: Array, wrong: Array, weights: Array) -> float:
    return float(weights @ (np.logaddexp(0, log_odds) - wrong * log_odds))


def _probe(
    columns: Array, wrong: Array, weights: Array, inner: Sequence[tuple[Indices, Indices]]
) -> tuple[Array, Array]:
    """A ridge regression's coefficients, and its out-of-fold scores. Those have a deviation of 1."""
    fits = [_ridges(columns[fit], wrong[fit], weights[fit]) for fit, _ in inner]
    scores = np.zeros((len(wrong), len(_RIDGES)))
    for coefficients, (_, held) in zip(fits, inner, strict=True):
        scores[held] = columns[held] @ coefficients
    deviations = scores.std(0) + 1e-12
    best = int(((weights * (wrong - np.average(wrong, weights=weights))) @ scores / deviations).argmax())
    if deviations[best] < 1e-9:
        return np.zeros(columns.shape[1]), np.zeros(len(wrong))
    return np.mean(fits, 0)[:, best] / deviations[best], scores[:, best] / deviations[best]


def _ridges(columns: Array, wrong: Array, weights: Array) -> Array:
    """`[columns, ridges]`: the coefficients under each ridge."""
    centred = columns - np.average(columns, 0, weights)
    values, vectors = np.linalg.eigh(centred.T @ (centred * weights[:, None]))
    along = vectors.T @ (centred.T @ (weights * wrong))
    coefficients: Array = vectors @ (along[:, None] / (values[:, None] + _RIDGES))
    return coefficients


def _feature(name: str, values: Array) -> _Feature | None:
    known = values[np.isfinite(values.sum(1))]
    if len(known) < _FEWEST_VALUES:
        return None
    mean, spread = known.mean(0, dtype=np.float64), known.std(0, dtype=np.float64)
    if spread.max() < 1e-6:
        return None
    if len(mean) > 1:  # a column that hardly varies is not blown up
        spread += 0.1 * spread.mean()
    return _Feature(name, mean, spread)


def _standardised(feature: _Feature, table: Table) -> Array:
    columns: Array = np.nan_to_num((table[feature.name] - feature.mean) / feature.spread).astype(np.float32)
    return columns.clip(-LIMIT, LIMIT) if len(feature.mean) == 1 else columns


def _rounded(values: Array) -> tuple[float, ...]:
    return tuple(float(f"{value:.4g}") for value in values.tolist())
