"""Measures a Guard's risk, beside simple baselines, on labelled examples."""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from rfs_guardrail.errors import InputError
from rfs_guardrail.research.evaluation.scores import answer_scores, step_scores
from rfs_guardrail.research.evaluation.spans import character_counts, span_measures
from rfs_guardrail.research.evaluation.step_report import RankTest, rank_test, step_measures
from rfs_guardrail.research.fitting import metrics
from rfs_guardrail.research.fitting.example import Example
from rfs_guardrail.research.fitting.metrics import Groups, Indices, Labels, Measures
from rfs_guardrail.scoring.assessor import Assessor
from rfs_guardrail.scoring.features import Array
from rfs_guardrail.settings import Frozen


class Section(Frozen):
    """The figures for all answers or for one domain. Dictionaries are keyed by "risk", then the baselines."""

    answers: int
    wrong: int
    questions: int
    mixed_questions: int
    """How many questions have both a right and a wrong answer."""
    ranking: dict[str, Measures]
    decisions: Measures
    """Measures at the profile's threshold. An answer without evidence is not flagged, and does not pass either."""
    reliability: list[tuple[float, float, int]]
    accuracy_by_coverage: dict[str, list[tuple[float, float]]]


class CallSection(Frozen):
    """The figures for the turns that call tools. The baselines read an answer's text, so calls have none."""

    turns: int
    wrong: int
    examiners: list[str]
    """Empty if only the exact checks had a say."""
    decisions: Measures


class ClassTable(Frozen):
    """How well each signal and strategy tells CLAWS's classes apart, in one of the paper's settings."""

    counts: dict[str, int]
    rows: dict[str, Measures]
    """Measures keyed by "signal, strategy". Empty if a class has too few answers."""


class Report(Frozen):
    """All that an evaluation measured, as `rfs-guard eval --json` prints it."""

    schema_version: Literal[1] = 1
    model: str
    profiles: list[str]
    calibrated: bool
    false_alarm_rate: float
    unscored: int
    """Records that could not be checked in full. They never pass, and are in no figure."""
    seen_in_fit: int
    """Answers to questions that a profile was fitted on. They make every figure too good."""
    overall: Section | None
    """For the answers. None if there are only calls."""
    calls: CallSection | None = None
    domains: dict[str, Section] = Field(default_factory=dict)
    labelled_steps: int = 0
    steps: dict[str, Measures] = Field(default_factory=dict)
    step_tests: dict[str, RankTest] = Field(default_factory=dict)
    costs: dict[str, dict[str, float]] = Field(default_factory=dict)
    """The mean `seconds` and `tokens` for one answer, beyond the forward pass."""
    classes: dict[str, ClassTable] = Field(default_factory=dict)


def evaluate(assessor: Assessor, examples: Sequence[Example], unscored: int = 0) -> Report:
    """Measure the answers and the calls among the examples, each by themselves."""
    calls = [example for example in examples if example.measured.calls]
    answers = [example for example in examples if not example.measured.calls]
    if answers or not calls:
        report = _of_answers(assessor, answers, unscored)
    else:
        report = Report(
            model=assessor.card.name,
            profiles=[],
            calibrated=False,
            false_alarm_rate=assessor.settings.false_alarm_rate or assessor.profiles[0].false_alarm_rate,
            unscored=unscored,
            seen_in_fit=0,
            overall=None,
        )
    return report.model_copy(update={"calls": _of_calls(assessor, calls)}) if calls else report


def _of_calls(assessor: Assessor, examples: Sequence[Example]) -> CallSection:
    verdicts = [assessor.verdict(example.measured) for example in examples]
    wrong, groups = np.array([example.wrong for example in examples]), np.array([example.group for example in examples])
    flagged = np.array([verdict.status == "flagged" for verdict in verdicts])
    unchecked = np.array([verdict.status == "unscored" for verdict in verdicts])
    exact = np.array([bool(example.measured.findings) for example in examples])
    risks = np.array([verdict.risk or 0 for verdict in verdicts])
    further: dict[str, Callable[[Indices], float]] = {
        "recall_of_exact_checks": lambda rows: metrics.share(exact[rows][wrong[rows]]),
        "false_alarms_of_exact_checks": lambda rows: metrics.share(exact[rows][~wrong[rows]]),
        "auroc": lambda rows: metrics.auroc(wrong[rows], risks[rows]),
    }
    return CallSection(
        turns=len(examples),
        wrong=int(wrong.sum()),
        examiners=sorted({verdict.examiner for verdict in verdicts if verdict.examiner}),
        decisions=metrics.estimates(_decisions(wrong, flagged, unchecked) | further, groups),
    )


def _decisions(wrong: Labels, flagged: Labels, unchecked: Labels) -> dict[str, Callable[[Indices], float]]:
    return {
        "recall": lambda rows: metrics.share(flagged[rows][wrong[rows]]),
        "false_alarms": lambda rows: metrics.share(flagged[rows][~wrong[rows]]),
        "wrong_without_evidence": lambda rows: metrics.share(unchecked[rows][wrong[rows]]),
        "right_without_evidence": lambda rows: metrics.share(unchecked[rows][~wrong[rows]]),
        "f1": lambda rows: metrics.f1(wrong[rows], flagged[rows]),
    }


def _of_answers(assessor: Assessor, examples: Sequence[Example], unscored: int) -> Report:
    examples = sorted(examples, key=lambda example: (example.group, str(example.record.id)))
    judged = [(example, assessor.verdict(example.measured)) for example in examples]
    examples = [example for example, verdict in judged if verdict.risk is not None]  # an open-ended reply has none
    verdicts = [verdict for _, verdict in judged if verdict.risk is not None]
    if not verdicts:
        raise InputError(
            "No answer has a risk. Open-ended ones need --check-open-ended, and the profile rfs needs reasoning."
        )
    risks = np.array([verdict.risk for verdict in verdicts])
    flagged = np.array([verdict.status == "flagged" for verdict in verdicts])
    unchecked = np.array([verdict.cause == "no_evidence" for verdict in verdicts])
    domains = np.array([example.record.domain or "" for example in examples])
    used = {verdict.profile for verdict in verdicts}
    profiles = {profile.name: profile for profile in reversed(assessor.profiles) if profile.name in used}
    seen = {key for profile in profiles.values() for key in profile.data.question_hashes}
    pairs = zip(examples, verdicts, strict=True)
    stepwise = [(e, np.array([step.risk or 0 for step in verdict.steps])) for e, verdict in pairs if e.step_labels]
    wrong, groups = np.array([example.wrong for example in examples]), np.array([example.group for example in examples])
    scores = {"risk": risks} | answer_scores(examples, wrong, groups)
    labelled = [example for example, _ in stepwise]
    by_step = {"risk": [values for _, values in stepwise]} | step_scores(labelled) if stepwise else {}
    scored = {name: list(zip(labelled, values, strict=True)) for name, values in by_step.items()}

    characters, first = character_counts(examples, verdicts), profiles.get(str(verdicts[0].profile))

    def section(rows: Indices) -> Section:
        some = {name: values[rows] for name, values in scores.items()}
        return _section(wrong[rows], groups[rows], some, flagged[rows], unchecked[rows], characters[rows])

    names = sorted(set(domains)) if len(set(domains)) > 1 else []
    return Report(
        model=assessor.card.name,
        profiles=sorted(map(str, used)),
        calibrated=all(verdict.calibrated for verdict in verdicts),
        false_alarm_rate=assessor.settings.false_alarm_rate or (first or assessor.profiles[0]).false_alarm_rate,
        unscored=unscored + len(judged) - len(verdicts),
        seen_in_fit=sum(example.record.question_hash in seen for example in examples),
        overall=section(np.arange(len(examples))),
        domains={str(name): section(np.flatnonzero(domains == name)) for name in names if name},
        labelled_steps=sum(len(example.step_labels) for example, _ in stepwise),
        steps={name: step_measures(some) for name, some in scored.items()},
        step_tests={name: test for name, some in scored.items() if (test := rank_test(some))},
        costs=_costs(examples, {name for profile in profiles.values() for name in profile.signals}),
    )


def _costs(examples: Sequence[Example], fused: set[str]) -> dict[str, dict[str, float]]:
    means = {
        name: np.mean([example.measured.costs[name] for example in examples], 0) for name in examples[0].measured.costs
    }
    if fused & means.keys():
        means["risk"] = means["risk"] + sum(means[name] for name in fused & means.keys())
    return {name: {"seconds": float(f"{s:.3g}"), "tokens": round(tokens)} for name, (s, tokens) in means.items()}


def _section(
    wrong: Labels, groups: Groups, scores: dict[str, Array], flagged: Labels, unchecked: Labels, characters: Array
) -> Section:
    risks = scores["risk"]
    ranking = {name: _ranking(wrong, values, risks, groups) for name, values in scores.items()}
    further: dict[str, Callable[[Indices], float]] = {
        "calibration_error": lambda rows: metrics.calibration_error(wrong[rows], risks[rows]),
        "auroc_over_length": lambda rows: (
            metrics.auroc(wrong[rows], risks[rows]) - metrics.auroc(wrong[rows], scores["length"][rows])
        ),
    }
    return Section(
        answers=len(wrong),
        wrong=int(wrong.sum()),
        questions=len(set(groups)),
        mixed_questions=len(list(metrics.mixed_questions(wrong, groups))),
        ranking=ranking,
        decisions=metrics.estimates(
            _decisions(wrong, flagged, unchecked) | further | span_measures(characters), groups
        ),
        reliability=metrics.reliability(wrong, risks),
        accuracy_by_coverage={name: metrics.accuracy_by_coverage(wrong, values) for name, values in scores.items()},
    )


def _ranking(wrong: Labels, scores: Array, risks: Array, groups: Groups) -> Measures:
    further: dict[str, Callable[[Indices], float]] = {
        "scaled_f1": lambda rows: metrics.scaled_f1(wrong[rows], scores[rows]),
        "auroc_below_risk": lambda rows: (
            metrics.auroc(wrong[rows], risks[rows]) - metrics.auroc(wrong[rows], scores[rows])
        ),
    }
    return (
        metrics.across(wrong, scores, groups)
        | _within_questions(wrong, scores, groups)
        | metrics.estimates(further, groups)
    )


def _within_questions(wrong: Labels, scores: Array, groups: Groups) -> Measures:
    """Measure ranking on the questions that have both a right and a wrong answer.

    `paired_auroc` is the RFS paper's protocol: each question gives one right and one wrong answer to one pool.
    """
    questions = list(metrics.mixed_questions(wrong, groups))
    ordered = np.array([metrics.ordered_pairs(wrong[rows], scores[rows]) for rows in questions])
    weights = np.zeros(len(wrong))
    for rows in questions:
        weights[rows] = np.where(wrong[rows], 1 / wrong[rows].sum(), 1 / (~wrong[rows]).sum())

    def paired(chosen: Indices) -> float:
        rows = np.concatenate([questions[index] for index in chosen])
        return metrics.auroc(wrong[rows], scores[rows], weights[rows])

    measures = {"paired_auroc": paired, "within_question_auroc": metrics.mean_of(ordered)}
    return metrics.estimates(measures, np.array([groups[rows[0]] for rows in questions], str))
