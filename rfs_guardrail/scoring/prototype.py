"""CLAWS's Prototype strategy: a small encoder, and the class whose mean code is nearest."""

from collections.abc import Mapping
from typing import Self, get_args

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from rfs_guardrail.chat.prompt import CLAWS_SECTIONS
from rfs_guardrail.settings import ClawsClass, Frozen

CLASSES: tuple[ClawsClass, ...] = get_args(ClawsClass)
Matrix = tuple[tuple[float, ...], ...]


class Prototype(Frozen):
    layers: tuple[Matrix, ...] = Field(min_length=1, repr=False)
    """Each has a row for each input, and one more for the bias."""
    means: Matrix

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        self.distances(np.zeros((1, len(self.layers[0]) - 1)))
        return self

    def distances(self, inputs: NDArray[np.floating]) -> NDArray[np.floating]:
        codes = inputs
        for number, layer in enumerate(map(np.array, self.layers)):
            codes = (np.maximum(codes, 0) if number else codes) @ layer[:-1] + layer[-1]
        found: NDArray[np.floating] = np.linalg.norm(codes[:, None] - np.array(self.means), axis=2)
        return found

    def class_of(self, shares: Mapping[str, float]) -> ClawsClass | None:
        """None unless the prompt has the five sections: an answer is creative only against known solutions."""
        if shares.keys() != set(CLAWS_SECTIONS):
            return None
        return CLASSES[int(self.distances(100 * np.array([[shares[name] for name in CLAWS_SECTIONS]])).argmin())]
