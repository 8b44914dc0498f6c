"""Weighs the evidence on one step of a worked answer: the reader's, the exact checks' and the examiner's."""

from __future__ import annotations

from functools import cache
from importlib.resources import files
from typing import Literal

from rfs_guardrail.checks.recall.weights import Cues, weighted_sum
from rfs_guardrail.settings import Frozen


class StepWeights(Frozen):
    """`corpus/steps.py` makes their file. They serve every profile and every examiner."""

    schema_version: Literal[1] = 1
    description: str
    exact: dict[str, float]
    """For the cues from a step's numbers. Over the labelled steps, their sum is 0 on average."""
    examined: dict[str, float]
    """For the examiner's log-odds, and for those of all `others`."""

    def log_odds(self, reader: float, cues: Cues, examiner: float | None) -> float:
        """`reader` has the log-odds from a profile's detector for steps."""
        others = reader + weighted_sum(self.exact, {"bias": 1.0, **cues})
        if examiner is None:
            return others
        return weighted_sum(self.examined, {"bias": 1.0, "others": others, "examiner": examiner})


@cache
def step_weights() -> StepWeights:
    file = files("rfs_guardrail.scoring") / "profiles" / "examined" / "steps.json"
    return StepWeights.model_validate_json(file.read_bytes())
