"""Sets a new profile beside the one that would be served otherwise, on questions that were held out of its fit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rfs_guardrail.research.fitting import metrics
from rfs_guardrail.research.fitting.metrics import Estimate, Groups, Indices, Labels
from rfs_guardrail.scoring.features import Array
from rfs_guardrail.verdict import Verdict


class Outcomes(NamedTuple):
    """What one profile made of each answer."""

    risks: Array
    stopped: Labels
    """Flagged, or left without evidence."""

    @classmethod
    def of(cls, verdicts: Sequence[Verdict]) -> Outcomes:
        risks = np.array([verdict.risk or 0.0 for verdict in verdicts])
        return cls(risks, np.array([verdict.status != "passed" for verdict in verdicts]))

    def at(self, rows: Indices) -> Outcomes:
        return Outcomes(self.risks[rows], self.stopped[rows])


class ProfileFigures(NamedTuple):
    auroc: Estimate
    wrong_stopped: float
    right_stopped: float


@dataclass(frozen=True)
class ProfileComparison:
    """Two profiles on the same answers."""

    answers: int
    new: ProfileFigures
    old: ProfileFigures
    gain: Estimate
    """In AUROC."""

    @property
    def is_better(self) -> bool:
        """Whether chance explains neither its lead, nor that it ranks at all."""
        return self.gain.low > 0 and self.new.auroc.low > 0.5


def compare(wrong: Array, groups: Groups, shares: Array, new: Outcomes, old: Outcomes) -> ProfileComparison | None:
    """None unless there are both right and wrong answers. `shares` weighs each answer as in the traffic."""
    aurocs = [ranking(wrong, groups, shares, outcomes.risks) for outcomes in (new, old)]
    gain = metrics.estimate(
        lambda rows: _auroc(wrong, shares, new.risks, rows) - _auroc(wrong, shares, old.risks, rows), groups
    )
    if not (gain and aurocs[0] and aurocs[1]):
        return None

    def figures(auroc: Estimate, outcomes: Outcomes) -> ProfileFigures:
        stopped = [_share(outcomes.stopped, shares * side) for side in (wrong, 1 - wrong)]
        return ProfileFigures(auroc, *stopped)

    return ProfileComparison(len(wrong), figures(aurocs[0], new), figures(aurocs[1], old), gain)


def ranking(wrong: Array, groups: Groups, shares: Array, scores: Array) -> Estimate | None:
    """The AUROC of the scores that are not NaN."""
    known = np.flatnonzero(~np.isnan(scores))
    return metrics.estimate(lambda rows: _auroc(wrong, shares, scores, known[rows]), groups[known])


def _auroc(wrong: Array, shares: Array, scores: Array, rows: Indices) -> float:
    """An answer from which a share of the other samples differ counts as wrong by that share, and right by the rest."""
    weights = np.concatenate([wrong[rows], 1 - wrong[rows]]) * np.tile(shares[rows], 2)
    labels, counted = np.repeat([True, False], len(rows)), weights > 0
    return metrics.auroc(labels[counted], np.tile(scores[rows], 2)[counted], weights[counted])


def _share(flags: Labels, weights: Array) -> float:
    return float(np.average(flags, weights=weights))
