"""Fits a profile's three-class part, if the labels can support one."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rfs_guardrail.calibration.example import Example
from rfs_guardrail.calibration.features import SIGNAL, Array
from rfs_guardrail.creativity.prototype import CLASSES, Prototype
from rfs_guardrail.evaluation import metrics

FEWEST_OF_A_CLASS = 20


def class_shortfall(examples: Sequence[Example]) -> str | None:
    """Why these labels cannot support a three-class profile."""
    usable = [example for example in examples if _shares(example) is not None]
    counts = {name: len({e.group for e in usable if e.record.claws_class == name}) for name in CLASSES}
    if min(counts.values()) >= FEWEST_OF_A_CLASS:
        return None
    found = ", ".join(f"{count} with a {name} answer" for name, count in counts.items())
    return f"Three classes need {FEWEST_OF_A_CLASS} five-section questions each. There are {found}."


def fit_classes(examples: Sequence[Example], held: Sequence[Example]) -> tuple[Prototype | None, dict[str, float]]:
    """With its macro F1 on the held-out questions."""
    if class_shortfall([*examples, *held]):
        return None, {}
    (known, labels), (unknown, truth) = _class_rows(examples), _class_rows(held)
    if len(set(labels)) < len(CLASSES) or not len(truth):
        return None, {}
    prototype = Prototype.fit(known, labels, len(CLASSES))
    f1 = metrics.class_f1(truth, prototype.distances(unknown).argmin(1), len(CLASSES)).mean()
    return prototype, {"class_macro_f1": float(f1)}


def _class_rows(examples: Sequence[Example]) -> tuple[Array, metrics.Indices]:
    rows = [(s, CLASSES.index(e.record.claws_class)) for e in examples if e.record.claws_class and (s := _shares(e))]
    return 100 * np.array([shares for shares, _ in rows]), np.array([label for _, label in rows], np.intp)


def _shares(example: Example) -> list[float] | None:
    found = example.features.answer.get(f"{SIGNAL}claws")
    return np.sinh(found[0]).tolist() if found is not None and found.all() else None
