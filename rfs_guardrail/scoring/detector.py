"""A detector: features in, risk out."""

import numpy as np
from pydantic import Field

from rfs_guardrail.errors import InputError
from rfs_guardrail.scoring.features import SIGNAL, Array, Table, family
from rfs_guardrail.settings import Frozen

LIMIT = 3.0
"""No feature counts for more than this many standard deviations, so one unusual input cannot decide the risk."""


class Projection(Frozen):
    """`features @ direction - offset` had mean 0 and deviation 1 in the data that it was fitted on."""

    feature: str
    direction: tuple[float, ...] = Field(repr=False)
    offset: float
    weight: float

    def standardised(self, table: Table) -> Array:
        """A feature that is absent counts as average."""
        values = table.get(self.feature)
        if values is None:
            return np.zeros(len(next(iter(table.values()))))
        if values.shape[1] != len(self.direction):
            raise InputError(f"The profile's {self.feature} does not fit this model. Run `rfs-guard calibrate` again.")
        scores: Array = values @ np.array(self.direction) - self.offset
        return np.nan_to_num(scores).clip(-LIMIT, LIMIT)


class Detector(Frozen):
    bias: float
    terms: tuple[Projection, ...] = Field(min_length=1)

    @property
    def signals(self) -> list[str]:
        """The further signals that it weighs."""
        return [family(term.feature) for term in self.terms if term.feature.startswith(SIGNAL)]

    @property
    def families(self) -> set[str]:
        return {family(term.feature) for term in self.terms}

    def log_odds(self, table: Table) -> Array:
        total: Array = self.bias + np.sum([term.weight * term.standardised(table) for term in self.terms], axis=0)
        return total

    def risk(self, table: Table) -> Array:
        risk: Array = 0.5 + 0.5 * np.tanh(self.log_odds(table) / 2)  # the logistic function, without overflow
        return risk
