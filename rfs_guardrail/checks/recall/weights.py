"""The fitted weights of the cues behind salience and the second opinion. `corpus/fit.py` makes their file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from importlib.resources import files
from typing import Literal

from rfs_guardrail.settings import Frozen

Cues = Mapping[str, float]
"""The values of cues, by name."""


class CueWeights(Frozen):
    """Each cue's weight, by name. They shape the features `doubt` and `opinion`, on which users' profiles depend."""

    schema_version: Literal[1] = 1
    description: str
    """What they were fitted on."""
    salience: dict[str, float]
    """For which mention answers the question."""
    main: dict[str, float]
    """For whether that mention is wrong."""
    detail: dict[str, float]
    """For whether any other name or number is wrong."""


_in_use: ContextVar[CueWeights | None] = ContextVar("cue_weights", default=None)


def cue_weights() -> CueWeights:
    return _in_use.get() or _shipped()


@contextmanager
def using(weights: CueWeights) -> Iterator[None]:
    """Have the checks use these weights, so that profiles can be fitted on them before they are shipped."""
    token = _in_use.set(weights)
    try:
        yield
    finally:
        _in_use.reset(token)


def weighted_sum(weights: Mapping[str, float], cues: Cues) -> float:
    return sum(weight * cues[name] for name, weight in weights.items())


@cache
def _shipped() -> CueWeights:
    file = files("rfs_guardrail") / "scoring" / "profiles" / "recall" / "weights.json"
    return CueWeights.model_validate_json(file.read_bytes())
