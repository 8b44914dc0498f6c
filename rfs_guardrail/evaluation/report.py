"""Measures a Guard's risk, beside simple baselines, on labelled examples."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from rfs_guardrail.calibration.assessor import Assessor
from rfs_guardrail.calibration.example import Example
from rfs_guardrail.calibration.features import Array
from rfs_guardrail.evaluation import metrics
from rfs_guardrail.evaluation.metrics import Estimate, Groups, Indices, Labels, estimate
from rfs_guardrail.settings import Frozen

Measures = dict[str, Estimate]
_ANSWER_BASELINES = ("length", "perplexity", "entropy", "rfs")
_STEP_BASELINES = {
    "length": "length.step",
    "position": "position.index",
    "entropy": "uncertainty.mean_entropy",
    "rfs": "rfs.published",
}


class Section(Frozen):
    """Keys of the dictionaries are "risk", then the baselines."""

    answers: int
    wrong: int
    questions: int
    mixed_questions: int
    """Those with both a right and a wrong answer."""
    ranking: dict[str, Measures]
    decisions: Measures
    """Of the risk, at the profile's threshold."""
    reliability: list[tuple[float, float, int]]
    accuracy_by_coverage: dict[str, list[tuple[float, float]]]


class Report(Frozen):
    schema_version: Literal[1] = 1
    model: str
    profiles: list[str]
    calibrated: bool
    false_alarm_rate: float
    unscored: int
    """Records that could not be checked in full. They never pass, and are in no figure."""
    seen_in_fit: int
    """Answers to questions that a profile was fitted on. They make every figure too good."""
    overall: Section
    domains: dict[str, Section]
    labelled_steps: int
    steps: dict[str, Measures]


def evaluate(assessor: Assessor, examples: Sequence[Example], unscored: int = 0) -> Report:
    examples = sorted(examples, key=lambda example: (example.group, str(example.record.id)))
    choices = [assessor.choose(example.reasoning_steps > 0, example.record.model) for example in examples]
    pairs = list(zip(examples, choices, strict=True))
    risks = np.array([choice.answer.answer.risk(example.features.answer)[0] for example, choice in pairs])
    flagged = risks > np.array([assessor.threshold(choice.answer) for choice in choices])
    domains = np.array([example.record.domain or "" for example in examples])
    profiles = {choice.answer.name: choice.answer for choice in choices}
    seen = {key for profile in profiles.values() for key in profile.data.question_hashes}
    stepwise = [(example, choice.step.risk(example.features.steps)) for example, choice in pairs if example.step_labels]

    def section(rows: Indices) -> Section:
        return _section([examples[row] for row in rows], risks[rows], flagged[rows])

    names = sorted(set(domains)) if len(set(domains)) > 1 else []
    return Report(
        model=assessor.card.name,
        profiles=sorted(profiles),
        calibrated=all(choice.calibrated for choice in choices),
        false_alarm_rate=assessor.settings.false_alarm_rate or choices[0].answer.false_alarm_rate,
        unscored=unscored,
        seen_in_fit=sum(example.record.question_hash in seen for example in examples),
        overall=section(np.arange(len(examples))),
        domains={str(name): section(np.flatnonzero(domains == name)) for name in names if name},
        labelled_steps=sum(len(example.step_labels) for example, _ in stepwise),
        steps=_steps(stepwise) if stepwise else {},
    )


def _section(examples: list[Example], risks: Array, flagged: Labels) -> Section:
    wrong, groups = np.array([example.wrong for example in examples]), np.array([example.group for example in examples])
    scores = {"risk": risks} | {name: np.array([e.signals[name] for e in examples]) for name in _ANSWER_BASELINES}
    scores = {name: np.nan_to_num(values) for name, values in scores.items() if np.isfinite(values).any()}
    ranking = {name: _across(wrong, values, groups) | _within(wrong, values, groups) for name, values in scores.items()}
    decisions: dict[str, Callable[[Indices], float]] = {
        "recall": lambda rows: metrics.share(flagged[rows][wrong[rows]]),
        "false_alarms": lambda rows: metrics.share(flagged[rows][~wrong[rows]]),
        "f1": lambda rows: metrics.f1(wrong[rows], flagged[rows]),
        "calibration_error": lambda rows: metrics.calibration_error(wrong[rows], risks[rows]),
        "auroc_over_length": lambda rows: (
            metrics.auroc(wrong[rows], risks[rows]) - metrics.auroc(wrong[rows], scores["length"][rows])
        ),
    }
    return Section(
        answers=len(examples),
        wrong=int(wrong.sum()),
        questions=len(set(groups)),
        mixed_questions=len(list(metrics.mixed_questions(wrong, groups))),
        ranking=ranking,
        decisions=_estimates(decisions, groups),
        reliability=metrics.reliability(wrong, risks),
        accuracy_by_coverage={name: metrics.accuracy_by_coverage(wrong, values) for name, values in scores.items()},
    )


def _across(wrong: Labels, scores: Array, groups: Groups) -> Measures:
    measures: dict[str, Callable[[Indices], float]] = {
        "auroc": lambda rows: metrics.auroc(wrong[rows], scores[rows]),
        "auprc": lambda rows: metrics.auprc(wrong[rows], scores[rows]),
    }
    return _estimates(measures, groups)


def _within(wrong: Labels, scores: Array, groups: Groups) -> Measures:
    """`paired_auroc` is the RFS paper's protocol: each question gives one right and one wrong answer to one pool."""
    questions = list(metrics.mixed_questions(wrong, groups))
    ordered = np.array([metrics.ordered_pairs(wrong[rows], scores[rows]) for rows in questions])
    weights = np.zeros(len(wrong))
    for rows in questions:
        weights[rows] = np.where(wrong[rows], 1 / wrong[rows].sum(), 1 / (~wrong[rows]).sum())

    def paired(chosen: Indices) -> float:
        rows = np.concatenate([questions[index] for index in chosen])
        return metrics.auroc(wrong[rows], scores[rows], weights[rows])

    measures = {"paired_auroc": paired, "within_question_auroc": lambda chosen: metrics.share(ordered[chosen])}
    return _estimates(measures, np.array([groups[rows[0]] for rows in questions], str))


def _steps(stepwise: list[tuple[Example, Array]]) -> dict[str, Measures]:
    examples = [example for example, _ in stepwise]
    scores = {"risk": [risks for _, risks in stepwise]}
    for name, feature in _STEP_BASELINES.items():
        if all(feature in example.features.steps for example in examples):
            scores[name] = [np.nan_to_num(example.features.steps[feature][:, 0]) for example in examples]
    return {name: _step_measures(examples, values) for name, values in scores.items()}


def _step_measures(examples: list[Example], scores: list[Array]) -> Measures:
    """AUROC sets first wrong steps against all steps that are known to be right. Hits rank all of a trace's steps."""
    pairs = list(zip(examples, scores, strict=True))
    faulty = [(example, values) for example, values in pairs if any(example.step_labels)]
    found = _across_steps(pairs)
    if faulty and (within := _across_steps(faulty).get("auroc")):
        found["auroc_in_wrong_solutions"] = within
    for top in (1, 3):
        hits = np.array([metrics.hit(values, len(example.step_labels) - 1, top) for example, values in faulty])
        found |= _estimates({f"hit_at_{top}": _mean_of(hits)}, np.array([example.group for example, _ in faulty], str))
    return found


def _across_steps(pairs: list[tuple[Example, Array]]) -> Measures:
    wrong = np.concatenate([example.step_labels for example, _ in pairs])
    groups = np.array([example.group for example, _ in pairs for _ in example.step_labels])
    return _across(wrong, np.concatenate([values[: len(example.step_labels)] for example, values in pairs]), groups)


def _mean_of(values: Array) -> Callable[[Indices], float]:
    return lambda rows: metrics.share(values[rows])


def _estimates(measures: dict[str, Callable[[Indices], float]], groups: Groups) -> Measures:
    found = {name: estimate(measure, groups) for name, measure in measures.items()}
    return {name: value for name, value in found.items() if value}
