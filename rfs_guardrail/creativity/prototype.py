"""CLAWS's Prototype strategy: a small encoder, and the class whose mean code is nearest."""

from __future__ import annotations

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Self, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, model_validator
from torch import Tensor, nn

from rfs_guardrail.settings import ClawsClass, Frozen
from rfs_guardrail.signals.claws import SECTIONS

CLASSES: tuple[ClawsClass, ...] = get_args(ClawsClass)
Matrix = tuple[tuple[float, ...], ...]
_WIDTHS = (16, 8, 2)
_EPOCHS, _BATCH = 5, 64
_FEWEST_UPDATES = 135  # what 5 epochs come to on the paper's data; on a small set they would leave it untrained
_TRIPLET_WEIGHT = 0.1


class Prototype(Frozen):
    layers: tuple[Matrix, ...] = Field(min_length=1, repr=False)
    """Each has a row for each input, and one more for the bias."""
    means: Matrix

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        self.distances(np.zeros((1, len(self.layers[0]) - 1)))
        return self

    @classmethod
    def fit(cls, inputs: NDArray[np.floating], labels: NDArray[np.intp], classes: int) -> Prototype:
        rows, targets = torch.tensor(inputs, dtype=torch.float32), torch.tensor(labels)
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.default_generator.manual_seed(0)
            linear = [nn.Linear(*pair) for pair in pairwise((rows.shape[1], *_WIDTHS))]
            encoder = nn.Sequential(linear[0], nn.ReLU(), linear[1], nn.ReLU(), linear[2])
            head = nn.Sequential(nn.Linear(_WIDTHS[-1] + rows.shape[1], 16), nn.ReLU(), nn.Linear(16, classes))
            optimizer = torch.optim.Adam([*encoder.parameters(), *head.parameters()], lr=1e-3)
            for _ in range(max(_EPOCHS, math.ceil(_FEWEST_UPDATES / math.ceil(len(rows) / _BATCH)))):
                for batch in torch.randperm(len(rows)).split(_BATCH):
                    codes = encoder(rows[batch])
                    loss = nn.functional.cross_entropy(head(torch.cat([codes, rows[batch]], 1)), targets[batch])
                    optimizer.zero_grad()
                    (loss + _TRIPLET_WEIGHT * triplet_loss(codes, targets[batch])).backward()
                    optimizer.step()
        layers = [torch.cat([layer.weight.T, layer.bias[None]]).tolist() for layer in linear]
        means = [encoder(rows[targets == label]).mean(0).tolist() for label in range(classes)]
        return cls.model_validate({"layers": layers, "means": means})

    def distances(self, inputs: NDArray[np.floating]) -> NDArray[np.floating]:
        codes = inputs
        for number, layer in enumerate(map(np.array, self.layers)):
            codes = (np.maximum(codes, 0) if number else codes) @ layer[:-1] + layer[-1]
        found: NDArray[np.floating] = np.linalg.norm(codes[:, None] - np.array(self.means), axis=2)
        return found

    def class_of(self, shares: Mapping[str, float]) -> ClawsClass | None:
        """None unless the prompt has the five sections: an answer is creative only against known solutions."""
        if shares.keys() != set(SECTIONS):
            return None
        return CLASSES[int(self.distances(100 * np.array([[shares[name] for name in SECTIONS]])).argmin())]


def triplet_loss(codes: Tensor, labels: Tensor) -> Tensor:
    """Batch-all, with a margin of 1: the mean over the triplets that are not yet far enough apart."""
    distances = ((codes[:, None] - codes).square().sum(2) + 1e-12).sqrt()
    same = labels[:, None] == labels
    valid = (same & ~torch.eye(len(labels), dtype=torch.bool))[:, :, None] & ~same[:, None]
    losses = (distances[:, :, None] - distances[:, None] + 1).relu() * valid
    return losses.sum() / (losses > 0).sum().clamp_min(1)
