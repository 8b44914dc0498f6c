"""Measures how well the doubted words match the wrong ones, by character."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from rfs_guardrail.research.fitting.example import Example
from rfs_guardrail.research.fitting.metrics import Indices
from rfs_guardrail.scoring.features import Array
from rfs_guardrail.verdict import Verdict


def character_counts(examples: Sequence[Example], verdicts: Sequence[Verdict]) -> Array:
    """`[answers, 3]`: the characters that are doubted and wrong, doubted, and wrong.

    A wrong answer without `wrong_spans` counts for nothing, since its wrong words are not known.
    """
    counts = np.zeros((len(examples), 3))
    for row, (example, verdict) in enumerate(zip(examples, verdicts, strict=True)):
        trace = example.measured.trace
        if example.record.wrong_spans or not example.wrong:
            answer, offset = trace.text("answer"), trace.steps[trace.reasoning_steps].start
            wrong = _covered(example.record.wrong_in(answer), len(answer))
            doubted = _covered(((span.start - offset, span.end - offset) for span in verdict.spans), len(answer))
            counts[row] = len(wrong & doubted), len(doubted), len(wrong)
    return counts


def span_measures(counts: Array) -> dict[str, Callable[[Indices], float]]:
    """Precision, recall and F1 over all characters. There are none if no record says which words are wrong."""

    def over(doubted: float, wrong: float) -> Callable[[Indices], float]:
        return lambda rows: float(counts[rows, 0].sum() / max((counts[rows, 1:] @ (doubted, wrong)).sum(), 1))

    measures = {"span_precision": over(1, 0), "span_recall": over(0, 1), "span_f1": over(0.5, 0.5)}
    return measures if counts[:, 2].any() else {}


def _covered(spans: Iterable[tuple[int, int]], length: int) -> set[int]:
    return {offset for start, end in spans for offset in range(max(start, 0), min(end, length))}
