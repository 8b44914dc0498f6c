"""What `calibrate` fits on: answers, each with a label that was given or a guess that stands in for one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from rfs_guardrail.records.record import Record
from rfs_guardrail.research.fitting.example import Example
from rfs_guardrail.scoring.features import Array
from rfs_guardrail.scoring.measurement import Measurement
from rfs_guardrail.scoring.profile import right_answers_needed

Source = Literal["given", "checks", "samples", "examiner", "twin", "traffic"]
"""Where a label is from. An answer that is only known to be "traffic" is taken for right, since most are."""

_ENOUGH_GIVEN = 30  # right answers; with so many, a threshold does without stand-ins


@dataclass(frozen=True)
class Target:
    """An answer with its label."""

    example: Example
    wrong: float
    """1 or 0; or the share of the question's other samples that give another answer."""
    source: Source
    measured_before: Measurement | None = None
    """How it is measured without the new profile, if that brings a detector for grounded answers of its own."""

    @property
    def measured(self) -> Measurement:
        return self.example.measured

    @property
    def is_natural(self) -> bool:
        """Whether the label says something about text as the writer wrote it. A probe would only see a twin's edit."""
        return self.source not in ("twin", "traffic")


def stratum_of(record: Record) -> str:
    """The group of logged answers within which people label at random. They label more of the flagged ones."""
    verdict = (record.model_extra or {}).get("verdict")
    if not isinstance(verdict, Mapping):
        return ""
    return f"{verdict.get('kind')}/{verdict.get('status')}"


def shares_of(targets: Sequence[Target], strata: Mapping[str, int]) -> Array:
    """Weights with a mean of 1, under which each stratum counts as much as in the whole log. `strata` has the sizes."""
    names = [stratum_of(target.example.record) for target in targets]
    counts = Counter(names)
    weights = np.array([strata[name] / counts[name] if name and name in strata else 1.0 for name in names])
    shares: Array = weights / weights.mean()
    return shares


def right_risks(targets: Sequence[Target], risks: Array, strata: Mapping[str, int], rate: float) -> tuple[float, ...]:
    """The risks from which a threshold follows: those of answers that are labelled right, or else of stand-ins too.

    A stand-in counts by the share of the other samples that agree with it. Many a right answer has one that differs,
    so the unanimous ones alone would give too low a threshold.
    """
    rows = [row for row, target in enumerate(targets) if target.source == "given"]
    if sum(not targets[row].wrong for row in rows) < max(_ENOUGH_GIVEN, right_answers_needed(rate)):
        rows = [row for row, target in enumerate(targets) if target.source != "twin"]
    used = [targets[row] for row in rows]
    right = np.array([1 - target.wrong for target in used])
    count = int(right.sum() + 1e-9)
    if not count:
        return ()
    levels = (np.arange(count) + 0.5) / count
    spread = np.quantile(risks[rows], levels, weights=right * shares_of(used, strata), method="inverted_cdf")
    return tuple((np.ceil(spread * 1e6) / 1e6).clip(0, 1).tolist())
