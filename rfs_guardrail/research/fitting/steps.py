"""Fits the detector that ranks the steps of a trace."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rfs_guardrail.research.fitting.example import Example, Rows
from rfs_guardrail.research.fitting.fusion import fit_detector
from rfs_guardrail.research.fitting.split import place
from rfs_guardrail.scoring.detector import Detector

_PORTABLE_STEP_FAMILIES = ("length", "position", "uncertainty", "hedging", "rfs")
_FEWEST_WRONG_STEPS = 30
_MOST_GUESSED = 120  # enough to show their style; many more drown out the labelled steps


def fit_steps(examples: Sequence[Example], *, portable: bool) -> Detector | None:
    """Fit on labelled steps. Then add the answers that are labelled only as a whole, and fit again."""
    families = _PORTABLE_STEP_FAMILIES if portable else None
    known = [example for example in examples if example.step_labels]
    if len({example.group for example in known if any(example.step_labels.values())}) < _FEWEST_WRONG_STEPS:
        return None
    parts = [(example.features.steps, example.step_labels, example.group) for example in known]
    rows = Rows.of(parts, families)
    if len(set(rows.groups[~rows.wrong])) < _FEWEST_WRONG_STEPS:
        return None
    detector = fit_detector(rows)
    rest = [example for example in examples if not example.step_labels]
    if rest := sorted(rest, key=lambda example: place(str(example.record.id), "guess"))[:_MOST_GUESSED]:
        rows = Rows.of(
            parts + [(example.features.steps, _guessed(example, detector), example.group) for example in rest], families
        )
        detector = fit_detector(rows)
    return detector


def _guessed(example: Example, detector: Detector) -> dict[int, bool]:
    """Guess step labels. A wrong answer has a wrong step, its riskiest; a right answer's steps are right."""
    if example.wrong:
        return {int(detector.risk(example.features.steps).argmax()): True}
    return dict.fromkeys(
        range(0, example.steps, math.ceil(example.steps / 4)), False
    )  # a few, or they would swamp the rest
