"""Replays the test questions that have several samples through the policies: `python corpus/replay.py DATA WORK PLOT`.

Each question's samples are offered in many orders, as if they were drawn one after another.
"""

import random
import sys
from collections import defaultdict
from collections.abc import Callable, Generator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from library import Library
from matplotlib.figure import Figure
from measure import heading

from rfs_guardrail import Block, BlockedError, Policy, Retry, Verdict
from rfs_guardrail.guarding.loop import AttemptLoop
from rfs_guardrail.guarding.writer import Assignment, Draft, Writer
from rfs_guardrail.records.files import read_records
from rfs_guardrail.records.tracing import answer_text
from rfs_guardrail.research.fitting.metrics import estimate
from rfs_guardrail.research.fitting.split import is_test
from rfs_guardrail.scoring.profile import Profile, shipped
from rfs_guardrail.scoring.risk import fitted_risk
from rfs_guardrail.scoring.submission import Scored, Submission
from rfs_guardrail.text.answers.matching import agreeing

MOST = 4
ORDERS = 24
RATES = (0.1, 0.3, 0.5, 0.7)


@dataclass(frozen=True)
class Sample:
    answer: str
    right: bool
    tokens: int
    risk: float | None
    """None if it was cut off."""


Outcome = tuple[float, float, float]
"""Whether a right answer was delivered, whether any was, and the tokens written."""
Strategy = Callable[[list[Sample]], Outcome]


def worked_profile(name: str) -> Profile:
    """A shipped profile's detector for worked answers alone, without the checks."""
    profile = shipped()[name]
    fit = profile.kinds["reasoning"]
    own = {"answer": fit.detector, "right_risks": fit.right_risks} if fit.detector else {}
    return profile.model_copy(update=own | {"kinds": {}, "default_threshold": None})


def questions_of(library: Library, name: str) -> list[list[Sample]]:
    risks = {e.record.id: fitted_risk(e.measured, worked_profile(name)) for e in library.worked(name, test=True)}
    groups = defaultdict(list)
    for record in read_records(library.work / f"{name.partition('-')[0]}.jsonl"):
        if is_test(record.question_key):
            tokens = record.model_dump()["tokens"]
            groups[record.group].append(Sample(answer_text(record), bool(record.correct), tokens, risks.get(record.id)))
    return [samples for samples in groups.values() if len(samples) >= MOST]


def majority(count: int) -> Strategy:
    def strategy(samples: list[Sample]) -> Outcome:
        whole = [sample for sample in samples[:count] if sample.answer]
        camps = agreeing([sample.answer for sample in whole], algebra=False)
        return bool(camps) and whole[max(camps, key=len)[0]].right, 1, sum(sample.tokens for sample in samples[:count])

    return strategy


def blind(rate: float, most: int) -> Strategy:
    """Retries with this probability whatever the answer, and keeps the last. In expectation, without drawing."""

    def strategy(samples: list[Sample]) -> Outcome:
        reached = rate ** np.arange(most)
        last = reached - np.append(reached[1:], 0)
        return (
            last @ [sample.right for sample in samples[:most]],
            1,
            reached @ [sample.tokens for sample in samples[:most]],
        )

    return strategy


class Replay(Writer[None, Sample]):
    """Stands in for both the writer and the scorer: it offers stored samples in turn, with their stored risks."""

    extra_samples = 0
    stops_early = False

    def __init__(self, samples: list[Sample], threshold: float) -> None:
        self._samples, self._threshold = samples, threshold

    def write(self, assignment: Assignment[Sample]) -> Generator[Draft[Sample], None, None]:
        sample = self._samples[assignment.number]
        yield Draft(sample, Submission(sample), sample.answer)

    def score(self, window: list[Submission], threshold: float | None = None) -> list[Scored]:
        return [Scored(self._verdict(submission.record)) for submission in window]

    def _verdict(self, sample: Sample) -> Verdict:
        if sample.risk is None:
            return Verdict(status="unscored", cause="truncated")
        return Verdict(status="flagged" if sample.risk > self._threshold else "passed", risk=sample.risk)


def guarded(policy: Policy, threshold: float) -> Strategy:
    def strategy(samples: list[Sample]) -> Outcome:
        replay = Replay(samples, threshold)
        loop = AttemptLoop(replay, replay, policy)
        try:
            delivered = loop.run().right, 1
        except BlockedError:
            delivered = 0, 0
        return *delivered, sum(sample.tokens for sample in loop.values)

    return strategy


def replay(questions: list[list[Sample]], strategy: Strategy) -> np.ndarray:
    """Each question's mean Outcome. Every order is followed by its rotations, so each sample comes first as often."""
    chance, means = random.Random(0), []
    for samples in questions:
        shuffled = [chance.sample(samples, len(samples)) for _ in range(ORDERS // len(samples))]
        means.append(
            np.mean([strategy(order[i:] + order[:i]) for order in shuffled for i in range(len(order))], axis=0)
        )
    return np.array(means)


def strategies(
    questions: list[list[Sample]], threshold_of: Callable[[float], float]
) -> dict[tuple[str, str], Strategy]:
    found = {
        ("one sample", ""): majority(1),
        ("majority vote", "of 3"): majority(3),
        ("majority vote", "of 4"): majority(4),
    }
    for rate in RATES:
        threshold, setting = threshold_of(rate), f"{rate:.0%} false alarms"
        retried = np.mean(
            [sample.risk is None or sample.risk > threshold for samples in questions for sample in samples]
        )
        found["blind retry", setting] = blind(float(retried), MOST)
        for choice in ("lowest_risk", "vote"):
            found[f"retry, {choice}", setting] = guarded(Retry(MOST, choice=choice), threshold)
        found["retry, then block", setting] = guarded(Retry(MOST) | Block(), threshold)
    return found


def report(questions: list[list[Sample]], threshold_of: Callable[[float], float]) -> dict[str, list[tuple[float, ...]]]:
    base, names, curves = replay(questions, majority(4)), np.arange(len(questions)).astype(str), defaultdict(list)
    heading(f"{len(questions)} questions", "Strategy", "Accuracy", "Beside majority of 4", "Tokens", "Coverage")
    for (name, setting), strategy in strategies(questions, threshold_of).items():
        found = replay(questions, strategy)
        right, coverage, tokens = found.mean(0)
        gap = estimate(
            lambda rows, f=found: f[rows, 0].sum() / max(f[rows, 1].sum(), 1e-9) - base[rows, 0].mean(), names
        )
        share = tokens / base[:, 2].mean()
        print(f"| {name} {setting} | {right / coverage:.3f} | {gap} | {share:.0%} | {coverage:.0%} |")
        curves[name].append((share, right / coverage, coverage))
    return curves


def main(library: Library, plot: Path) -> None:
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    for axes, name in zip(figure.subplots(1, 2), ("smollm3-3b", "smollm2-360m"), strict=True):
        print(f"\n{name}")
        curves = report(questions_of(library, name), worked_profile(name).threshold)
        for (label, points), marker in zip(curves.items(), "*sx^oD", strict=True):
            axes.plot([point[0] for point in points], [point[1] for point in points], marker=marker, label=label)
        for tokens, accuracy, coverage in curves["retry, then block"]:
            axes.annotate(f"answers {coverage:.0%}", (tokens, accuracy), (6, -10), textcoords="offset points", size=8)
        axes.set(title=name, xlabel="Tokens, as a share of majority of 4", ylabel="Accuracy of delivered answers")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
    figure.savefig(plot, dpi=100)


if __name__ == "__main__":
    main(Library(Path(sys.argv[1]), Path(sys.argv[2])), Path(sys.argv[3]))
