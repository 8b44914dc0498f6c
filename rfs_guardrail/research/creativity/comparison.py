"""Repeats the CLAWS paper's comparison: every signal under every strategy, in its three settings."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from rfs_guardrail.research.creativity.strategies import STRATEGIES, suits
from rfs_guardrail.research.evaluation.report import ClassTable
from rfs_guardrail.research.evaluation.scores import signal_values
from rfs_guardrail.research.fitting import metrics
from rfs_guardrail.research.fitting.example import Example
from rfs_guardrail.research.fitting.metrics import Groups, Indices, Measures
from rfs_guardrail.research.fitting.split import folds
from rfs_guardrail.scoring.features import Array
from rfs_guardrail.scoring.prototype import CLASSES

SIGNALS = ("perplexity", "window_entropy", "logit_entropy", "hidden_score", "attention_score", "claws")
_FEWEST = 5


def compare_classes(
    examples: Sequence[Example], strategies: Sequence[str], reference: Sequence[Example] = ()
) -> dict[str, ClassTable]:
    """Measure how well each signal and strategy tells the classes apart, in each setting.

    Strategies are fitted on `reference`, as in the paper, or without one by cross-validation over questions.
    """
    every = sorted((e for e in examples if e.record.claws_class), key=lambda e: (e.group, str(e.record.id)))
    tested = len(every)
    every += sorted((e for e in reference if e.record.claws_class), key=lambda e: (e.group, str(e.record.id)))
    values, groups = signal_values(every), np.array([example.group for example in every])
    three = np.array([CLASSES.index(e.record.claws_class) for e in every if e.record.claws_class], np.intp)
    test, fit = np.arange(tested), np.arange(tested, len(every))
    settings = {
        "imbalanced": (CLASSES, three, test, fit),
        "balanced": (CLASSES, three, _balanced(three, test), _balanced(three, fit)),
        "two-class": (("hallucinated", "not hallucinated"), three.clip(max=1), test, fit),
    }
    found = {}
    for setting, (names, labels, rows, known) in settings.items():
        counts = Counter(labels[rows].tolist())
        splits = [(known, rows)] if reference else [(rows[a], rows[b]) for a, b in folds(groups[rows])]
        enough = min(counts[label] for label in range(len(names))) >= _FEWEST
        usable = enough and all(len(set(labels[part])) == len(names) for part, _ in splits)
        table = {}
        for signal, columns in values.items() if usable else ():
            for strategy in (name for name in strategies if suits(name, columns)):
                shares = np.zeros((len(labels), len(names)))
                for part, held in splits:
                    shares[held] = STRATEGIES[strategy](columns[part], labels[part], columns[held])
                table[f"{signal}, {strategy}"] = class_measures(labels[rows], shares[rows], groups[rows])
        found[setting] = ClassTable(counts={name: counts[label] for label, name in enumerate(names)}, rows=table)
    return found


def class_measures(labels: Indices, shares: Array, groups: Groups) -> Measures:
    count, chosen = shares.shape[1], shares.argmax(1)

    def macro(measure: Callable[[metrics.Labels, Array], float]) -> Callable[[Indices], float]:
        return lambda rows: float(np.mean([measure(labels[rows] == c, shares[rows, c]) for c in range(count)]))

    def f1(rows: Indices, *, weighted: bool = False) -> float:
        weights = np.bincount(labels[rows], minlength=count) if weighted else None
        return float(np.average(metrics.class_f1(labels[rows], chosen[rows], count), weights=weights))

    measures: dict[str, Callable[[Indices], float]] = {
        "weighted_f1": lambda rows: f1(rows, weighted=True),
        "macro_f1": f1,
        "macro_ap": macro(metrics.auprc),
        "auroc": macro(metrics.auroc),
    }
    return metrics.estimates(measures, groups)


def _balanced(labels: Indices, rows: Indices) -> Indices:
    members = [np.random.default_rng(0).permutation(rows[labels[rows] == label]) for label in range(len(CLASSES))]
    return np.sort(np.concatenate([part[: min(map(len, members))] for part in members]))
