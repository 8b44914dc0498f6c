"""One labelled trace, as fitting and evaluation see it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rfs_guardrail.records.record import Record
from rfs_guardrail.scoring.features import Features, Table, family
from rfs_guardrail.scoring.measurement import Measurement


@dataclass(frozen=True)
class Example:
    """A labelled record, with the scorer's measurement of it."""

    record: Record
    measured: Measurement

    @property
    def features(self) -> Features:
        return self.measured.features

    @property
    def steps(self) -> int:
        return len(self.measured.trace.steps)

    @property
    def reasoning_steps(self) -> int:
        return self.measured.trace.reasoning_steps

    @property
    def group(self) -> str:
        return self.record.question_key

    @property
    def wrong(self) -> bool | None:
        return self.record.wrong

    @property
    def step_labels(self) -> dict[int, bool]:
        """True for a wrong step. Those after a first error have no label, nor those that only some votes went to."""
        first = self.record.first_error
        if first is None:
            votes = enumerate(self.record.step_votes or (), self.reasoning_steps)
            return {step: share > 0.5 for step, share in votes if not 0 < share <= 0.5}
        return {step: step == first for step in range(self.steps if first < 0 else first + 1)}


@dataclass(frozen=True)
class Rows:
    """What a detector is fitted on."""

    table: Table
    wrong: NDArray[np.bool_]
    groups: NDArray[np.str_]

    @classmethod
    def of(cls, parts: Sequence[tuple[Table, dict[int, bool], str]], families: Collection[str] | None = None) -> Rows:
        """From tables, each with the labels of the rows to take, and its group."""
        widths = {name: values.shape[1] for table, _, _ in parts for name, values in table.items()}
        widths = {name: width for name, width in widths.items() if families is None or family(name) in families}
        table: Table = {
            name: np.concatenate(
                [
                    part[name][list(labels)] if name in part else np.full((len(labels), width), np.nan, np.float32)
                    for part, labels, _ in parts
                ]
            )
            for name, width in widths.items()
        }
        wrong = np.array([label for _, labels, _ in parts for label in labels.values()])
        return cls(table, wrong, np.array([group for _, labels, group in parts for _ in labels]))

    @classmethod
    def of_answers(cls, examples: Sequence[Example], families: Collection[str] | None = None) -> Rows:
        parts = [(example.features.answer, {0: bool(example.wrong)}, example.group) for example in examples]
        return cls.of(parts, families)
