"""Prints the tables of docs/quality.md: `python corpus/replay.py DATA WORK [train]`. It runs no model.

Stored samples go through the real attempt loop, policy and judge, with their defaults and the shipped weights.
Nothing reads their text, so each Measurement holds only an answer and its length.
"""

import math
import sys
from collections.abc import Callable, Generator
from pathlib import Path
from random import Random

import numpy as np
from library import Library
from measure import heading, row
from samples import Question, Sets, compared, contest, facts, problems, tokens_of, whole

from rfs_guardrail import Policy, Retry, Settings, Verdict
from rfs_guardrail.capture.evidence import ModelCard
from rfs_guardrail.checks.claims.coverage import CheckedClaim
from rfs_guardrail.checks.claims.parts import parts_of
from rfs_guardrail.checks.review import Review
from rfs_guardrail.errors import UnscorableError
from rfs_guardrail.guarding.loop import AttemptLoop
from rfs_guardrail.guarding.writer import Assignment, Draft, Writer
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import answer_text, plain_trace
from rfs_guardrail.research.fitting.metrics import auroc, estimate
from rfs_guardrail.scoring.assessor import Assessor
from rfs_guardrail.scoring.features import Features
from rfs_guardrail.scoring.measurement import BasicSignals, Measurement, measure_too_long
from rfs_guardrail.scoring.submission import Submission
from rfs_guardrail.text.answers.matching import agreeing

ATTEMPTS = 4
DRAWS = 32
SETTINGS = Settings()
ANY_MODEL = ModelCard(name="any model", parameters=1, depth=1, width=1, heads=(1,))
SMALL_READERS_CONTEXT = 8_192

Outcome = tuple[bool, int, bool]
"""Whether the delivered answer is right, the tokens that were written, and whether the answer passed."""
Strategy = Callable[[Question], Outcome]


def measurement_of(record: Record, longest: int) -> Measurement:
    """That of a worked answer in which no check found a fault. The features that are missing count as average."""
    trace, tokens = plain_trace(record), tokens_of(record)
    if not trace.scorable:
        return Measurement(trace, error=trace.error())
    if tokens > longest:
        return measure_too_long(trace, tokens, UnscorableError("too_long", "it is past the reader's limit."))
    claims = tuple(CheckedClaim(part, answers=True) for part in parts_of(trace))
    features = Features({"length.all": np.log1p([[tokens]])}, {})
    return Measurement(trace, features, BasicSignals(length=tokens), review=Review("reasoning", claims))


class Judge:
    """A scorer for answers that come with their Measurements."""

    extra_samples = SETTINGS.extra_samples
    stops_early = SETTINGS.stop_early

    def __init__(self) -> None:
        self._assessor = Assessor(ANY_MODEL, SETTINGS)

    def judge(self, measurement: Measurement, threshold: float | None = None) -> Verdict:
        return self._assessor.verdict(measurement, threshold)


class Stored(Writer[None, Record]):
    """Offers stored samples in turn."""

    def __init__(self, samples: Question, longest: int) -> None:
        self._samples, self._longest = samples, longest

    def write(self, assignment: Assignment[Record]) -> Generator[Draft[Record], None, None]:
        record = self._samples[assignment.number]
        yield Draft(record, Submission(record), measurement=measurement_of(record, self._longest))


def guarded(policy: Policy, longest: int = SETTINGS.max_tokens) -> Strategy:
    """`longest` is the most tokens that the reader takes."""
    judge = Judge()

    def strategy(samples: Question) -> Outcome:
        loop = AttemptLoop(Stored(samples, longest), judge, policy)
        delivered = loop.run()
        return delivered.correct, sum(map(tokens_of, loop.values)), loop.result.verdict.status == "passed"

    return strategy


def first(samples: Question) -> Outcome:
    return samples[0].correct, tokens_of(samples[0]), False


def vote(samples: Question) -> Outcome:
    """The commonest answer, or the first of those that tie. A sample without an answer has no vote."""
    voters = whole(samples) or samples
    camps = agreeing([answer_text(record) for record in voters], question=samples[0].question_text)
    return voters[max(camps, key=len)[0]].correct, sum(map(tokens_of, samples)), False


def replayed(questions: list[Question], strategy: Strategy) -> np.ndarray:
    """Each question's mean of: right, tokens, passed, and passed though wrong. All strategies get the same draws."""
    chance, means = Random(0), []
    for question in questions:
        ring = chance.sample(question, len(question)) * 2
        starts = range(0, len(question), math.ceil(len(question) / DRAWS))
        outcomes = [strategy(ring[start : start + ATTEMPTS]) for start in starts]
        means.append(np.mean([(right, tokens, passed, passed and not right) for right, tokens, passed in outcomes], 0))
    return np.array(means)


def percent(part: np.ndarray, total: np.ndarray, form: str = ".0f") -> str:
    """A ratio of sums over questions, with its 95% interval."""
    if not total.any():
        return ""
    with np.errstate(invalid="ignore"):  # a resample may have nothing to divide by, and is then left out
        found = estimate(lambda rows: 100 * part[rows].sum() / total[rows].sum(), np.arange(len(part)).astype(str))
    return f"{found.value:{form}} ({found.low:{form}} to {found.high:{form}})"


def strategies_table(sets: Sets, strategies: dict[str, Strategy]) -> None:
    for name, questions in sets.items():
        questions = [question for question in questions if len(question) >= ATTEMPTS]
        columns = ("Right, %", "Points above the vote", "Tokens, % of the vote's", "Passed, %", "Wrong among those, %")
        heading(f"{name}, {len(questions)} questions", "Strategy", *columns)
        voted, each = replayed(questions, vote), np.ones(len(questions))
        row("A vote of four", percent(voted[:, 0], each, ".1f"), "", 100, "", "")
        for label, strategy in strategies.items():
            right, tokens, passed, passed_wrong = replayed(questions, strategy).T
            gain = percent(right - voted[:, 0], each, "+.1f")
            shares = percent(tokens, voted[:, 1]), f"{passed.mean():.0%}", percent(passed_wrong, passed)
            row(label, percent(right, each, ".1f"), gain, *shares)


def agreement_table(sets: Sets) -> None:
    columns = ("Questions", "Wrong, %", "If the next sample agrees", "If it differs", "AUROC of length")
    heading("What one more sample says", "Answers", *columns)
    for name, questions in sets.items():
        counts = []
        for question in questions:
            records, votes = compared([question], 1)
            wrong = np.array([record.wrong for record in records])
            groups = np.column_stack([np.ones(len(records)), votes.reshape(-1, 2)])
            counts.append([wrong @ groups, groups.sum(0)])
        wrongs, totals = np.transpose(counts, (1, 2, 0))
        records = [record for question in questions for record in whole(question)]
        by_length = auroc(np.array([one.wrong for one in records]), np.array([tokens_of(one) for one in records]))
        row(name, len(questions), *map(percent, wrongs, totals), by_length)


def main(library: Library, *, test: bool) -> None:
    sizes, worked = contest(library.data, test=test), problems(library, test=test)
    usual = {"One sample": first, "`Retry(4)`": guarded(Retry(ATTEMPTS))}
    variants = {
        "with `give_up_above=1`": guarded(Retry(ATTEMPTS, give_up_above=1), sys.maxsize),
        "with a reader of 8,192 tokens": guarded(Retry(ATTEMPTS), SMALL_READERS_CONTEXT),
    }
    strategies_table(sizes, usual | variants)
    strategies_table(worked, usual)
    agreement_table(facts(library, test=test) | worked | sizes)


if __name__ == "__main__":
    main(Library(Path(sys.argv[1]), Path(sys.argv[2])), test=sys.argv[3:] != ["train"])
