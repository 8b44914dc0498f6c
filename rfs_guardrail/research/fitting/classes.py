"""Fits a profile's three-class part, if the labels can support one."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from rfs_guardrail.research.fitting import metrics
from rfs_guardrail.research.fitting.example import Example
from rfs_guardrail.scoring.features import SIGNAL, Array
from rfs_guardrail.scoring.prototype import CLASSES, Prototype

FEWEST_OF_A_CLASS = 20
_WIDTHS = (16, 8, 2)
_FEWEST_UPDATES = 135  # what 5 epochs come to on the paper's data; on a small set they would leave it untrained
_TRIPLET_WEIGHT = 0.1
_EPOCHS, _BATCH = 5, 64


def class_shortfall(examples: Sequence[Example]) -> str | None:
    """Say why these labels cannot support a three-class profile, or return None if they can."""
    usable = [example for example in examples if _shares(example) is not None]
    counts = {name: len({e.group for e in usable if e.record.claws_class == name}) for name in CLASSES}
    if min(counts.values()) >= FEWEST_OF_A_CLASS:
        return None
    found = ", ".join(f"{count} with a {name} answer" for name, count in counts.items())
    return f"Three classes need {FEWEST_OF_A_CLASS} five-section questions each. There are {found}."


def fit_classes(examples: Sequence[Example], held: Sequence[Example]) -> tuple[Prototype | None, dict[str, float]]:
    """Fit the three-class model if the labels allow, and measure its macro F1 on the held-out questions."""
    if class_shortfall([*examples, *held]):
        return None, {}
    (known, labels), (unknown, truth) = _class_rows(examples), _class_rows(held)
    if len(set(labels)) < len(CLASSES) or not len(truth):
        return None, {}
    prototype = train_prototype(known, labels, len(CLASSES))
    f1 = metrics.class_f1(truth, prototype.distances(unknown).argmin(1), len(CLASSES)).mean()
    return prototype, {"class_macro_f1": float(f1)}


def _class_rows(examples: Sequence[Example]) -> tuple[Array, metrics.Indices]:
    rows = [(s, CLASSES.index(e.record.claws_class)) for e in examples if e.record.claws_class and (s := _shares(e))]
    return 100 * np.array([shares for shares, _ in rows]), np.array([label for _, label in rows], np.intp)


def _shares(example: Example) -> list[float] | None:
    found = example.features.answer.get(f"{SIGNAL}claws")
    return np.sinh(found[0]).tolist() if found is not None and found.all() else None


def train_prototype(inputs: NDArray[np.floating], labels: NDArray[np.intp], classes: int) -> Prototype:
    """Train the encoder, and take each class's mean code."""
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
    return Prototype.model_validate({"layers": layers, "means": means})


def triplet_loss(codes: Tensor, labels: Tensor) -> Tensor:
    """Batch-all triplet loss with a margin of 1: the mean over the triplets that are not yet far enough apart."""
    distances = ((codes[:, None] - codes).square().sum(2) + 1e-12).sqrt()
    same = labels[:, None] == labels
    valid = (same & ~torch.eye(len(labels), dtype=torch.bool))[:, :, None] & ~same[:, None]
    losses = (distances[:, :, None] - distances[:, None] + 1).relu() * valid
    return losses.sum() / (losses > 0).sum().clamp_min(1)
