"""Fits the weights for steps and SmolLM3's probe for them, and prints five folds: `python corpus/steps.py DATA WORK`.

SmolLM2-360M reads every solution in steps/, which takes about two and a half hours of one core, and is kept in WORK.
The examiner's states come from examiner/step-states.npz.
"""

import json
import math
import sys
from dataclasses import dataclass
from pathlib import Path

sys.path.append(str(Path(__file__).parent / "examiner"))

import numpy as np
import states
from library import SHIPPED, STEPS, Library
from measure import heading, row
from sklearn.linear_model import LogisticRegression
from step_states import FILE, LAYER
from weights import fit_probe, rounded, ship

from rfs_guardrail.checks.arithmetic.review import redo_arithmetic
from rfs_guardrail.records.files import read_records
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import trace_of
from rfs_guardrail.research.fitting import metrics
from rfs_guardrail.research.fitting.example import Example
from rfs_guardrail.research.fitting.split import FOLDS, place
from rfs_guardrail.research.fitting.steps import fit_steps
from rfs_guardrail.scoring.step_weights import StepWeights

FOUND = 30.0  # log-odds for a step in which an exact check has found a slip


@dataclass
class Steps:
    """A row for each labelled step of every set. Steps after a first error have no label."""

    source: np.ndarray
    key: list[tuple[str, int]]
    question: np.ndarray
    fold: np.ndarray
    wrong: np.ndarray
    found: np.ndarray
    cues: dict[str, np.ndarray]
    shape: np.ndarray
    """Length and position, which the reader's detector weighs already."""


def fold_of(record: Record) -> int:
    """The sets share questions that are spelled a little differently, so the fold goes by the question's hash."""
    return int(place(record.question_hash, "fold") * FOLDS)


def labelled_steps(sets: dict[str, list[Record]], library: Library) -> Steps:
    rows, dialect = [], library.reader("proxy").dialect
    for source, records in sets.items():
        for record in records:
            trace = trace_of(record, dialect)
            arithmetic, count = redo_arithmetic(trace, record.question_text, with_cues=True), len(trace.steps)
            slips = {trace.step_at(one.start) if one.origin is None else one.origin for one in arithmetic.findings}
            for n in range(count if record.first_error < 0 else record.first_error + 1):
                shape = [math.log(len(trace.steps[n].text) + 1), math.log1p(n), (n + 1) / count, n == count - 1]
                names = source, (record.id, n), record.question_hash, fold_of(record)
                rows.append((*names, n == record.first_error, n in slips, arithmetic.step_cues[n], shape))
    source, key, question, fold, wrong, found, cues, shape = zip(*rows, strict=True)
    columns = {name: np.array([one[name] for one in cues]) for name in cues[0]}
    arrays = map(np.array, (question, fold, wrong, found))
    return Steps(np.array(source), list(key), *arrays, columns, np.array(shape))


def fit_exact(steps: Steps, rows: np.ndarray) -> dict[str, float]:
    """Each set counts the same, and has a bias of its own."""
    rows = rows & ~steps.found
    in_set = steps.source[:, None] == np.array(list(STEPS))
    cues = np.stack(list(steps.cues.values()), 1)
    shares = in_set @ (len(in_set) / in_set.sum(0) / len(STEPS))
    fit = LogisticRegression(max_iter=500).fit(np.c_[cues, steps.shape, in_set][rows], steps.wrong[rows], shares[rows])
    weights = fit.coef_[0][: cues.shape[1]]
    return dict(zip(["bias", *steps.cues], rounded([-(cues[rows] @ weights).mean(), *weights]), strict=True))


def by_exact(steps: Steps, weights: dict[str, float]) -> np.ndarray:
    return weights["bias"] + sum(weights[name] * values for name, values in steps.cues.items())


def by_reader(examples: list[Example]) -> dict[tuple[str, int], float]:
    """Each step's log-odds, from a detector that saw nothing of its fold."""
    found = {}
    for fold in range(FOLDS):
        detector = fit_steps([one for one in examples if fold_of(one.record) != fold], portable=False)
        for one in examples:
            if fold_of(one.record) == fold:
                found |= {(one.record.id, n): odds for n, odds in enumerate(detector.log_odds(one.features.steps))}
    return found


def fit_examined(both: np.ndarray, wrong: np.ndarray, folds: np.ndarray) -> tuple[dict[str, float], np.ndarray]:
    scores = np.zeros(len(wrong))
    for fold in range(FOLDS):
        fit = LogisticRegression().fit(both[folds != fold], wrong[folds != fold])
        scores[folds == fold] = fit.decision_function(both[folds == fold])
    fit = LogisticRegression().fit(both, wrong)
    return dict(zip(["bias", "others", "examiner"], rounded([*fit.intercept_, *fit.coef_[0]]), strict=True)), scores


def report(name: str, scores: np.ndarray, steps: Steps, rows: np.ndarray) -> None:
    wrong, folds = steps.wrong[rows], steps.fold[rows]
    each = [metrics.auroc(wrong[folds == fold], scores[folds == fold]) for fold in range(FOLDS)]
    whole = metrics.estimate(lambda some: metrics.auroc(wrong[some], scores[some]), steps.question[rows])
    row(name, f"{len(wrong)} ({wrong.sum()})", whole, *each)


def main(data: Path, work: Path) -> None:
    library = Library(data, work, dtype="int8")
    sets = {name: list(read_records(data / "steps" / f"{name}.jsonl")) for name in STEPS}
    steps = labelled_steps(sets, library)
    reader = by_reader(library.read("proxy", [record for records in sets.values() for record in records]))
    by_step = np.array([reader[key] for key in steps.key])
    exact = np.zeros(len(steps.wrong))
    for fold in range(FOLDS):
        exact[steps.fold == fold] = by_exact(steps, fit_exact(steps, steps.fold != fold))[steps.fold == fold]

    heading("Steps, in five folds", "Score", "Steps (wrong)", "AUROC", *(f"Fold {n + 1}" for n in range(FOLDS)))
    for source in STEPS:
        rows = steps.source == source
        report(f"{source}: exact checks alone", (exact + FOUND * steps.found)[rows], steps, rows)
        report(f"{source}: with the reader", (by_step + exact + FOUND * steps.found)[rows], steps, rows)

    saved = states.load(FILE)
    asked = {key: n for n, key in enumerate(zip(saved["row"].tolist(), saved["step"].tolist(), strict=True))}
    rows = np.array([key in asked for key in steps.key])
    keys = [key for key, taken in zip(steps.key, rows, strict=True) if taken]
    wrong, folds, found = steps.wrong[rows], steps.fold[rows], FOUND * steps.found[rows]
    read, order = by_step[rows], [asked[key] for key in keys]
    splits = [(folds != fold, folds == fold) for fold in range(FOLDS)]
    scale, probed = fit_probe(saved["state"][order].astype(float), wrong, splits, LAYER, penalty=10_000)
    examined, together = fit_examined(np.c_[read + exact[rows], probed], wrong, folds)
    report("length", steps.shape[rows, 0], steps, rows)
    report("the reader", read, steps, rows)
    report("the reader and exact checks", read + exact[rows] + found, steps, rows)
    report("the examiner's probe", probed, steps, rows)
    report("all three", together + found, steps, rows)
    tokens, with_token = saved["token"][order], rows.copy()
    with_token[rows] = np.isfinite(tokens)
    report("the examiner's token", tokens[np.isfinite(tokens)], steps, with_token)

    weights = StepWeights(
        description=f"{len(steps.wrong):,} steps of ProcessBench, MR-GSM8K and BIG-Bench Mistake; {len(keys)} examined",
        exact=fit_exact(steps, steps.fold >= 0),
        examined=examined,
    )
    (SHIPPED / "examined" / "steps.json").write_text(json.dumps(weights.model_dump(), indent=1) + "\n")
    ship({"step": scale}, {})


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
