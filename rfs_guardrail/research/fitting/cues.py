"""Fits the weights of the cues behind salience and the second opinion."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from rfs_guardrail.checks.conversation import conversation_of
from rfs_guardrail.checks.recall.mentions import runs_in, stems_in
from rfs_guardrail.checks.recall.weights import Cues
from rfs_guardrail.errors import ProfileError
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import plain_trace
from rfs_guardrail.research.fitting.example import Example
from rfs_guardrail.scoring.features import Array

_RIDGE = 0.1  # only enough to keep the weight of a rare cue finite


class GoldReply(NamedTuple):
    """A right reply's mentions, of which some give the gold answer and some do not."""

    cues: list[Cues]
    is_gold: list[bool]


def gold_replies_in(records: Iterable[Record]) -> list[GoldReply]:
    """Find where the gold answer stands in right replies. No model is run."""
    replies = []
    for record in records:
        trace = plain_trace(record)
        if not record.correct or not record.gold or trace.flaw:
            continue
        chat = conversation_of(record)
        golds = record.gold if isinstance(record.gold, list) else [record.gold]
        gold_stems = stems_in("\n".join(map(str, golds)))
        runs = runs_in(trace, stems_in(chat.text), chat.question)
        is_gold = [any(word.stem in gold_stems for word in run.words) for run in runs]
        if any(is_gold) and not all(is_gold):
            replies.append(GoldReply([run.cues for run in runs], is_gold))
    return replies


def fit_salience(replies: Sequence[GoldReply]) -> dict[str, float]:
    """Find the weights under which a softmax over each reply's mentions is likeliest to pick a gold one."""
    names, matrix, owners = _stacked([reply.cues for reply in replies], "a gold answer among other mentions")
    is_gold = np.concatenate([reply.is_gold for reply in replies])

    def loss(weights: Array) -> float:
        odds = np.exp(matrix @ weights)
        return float(np.log(np.bincount(owners, odds) / np.bincount(owners, odds * is_gold)).sum())

    return dict(zip(names, _minimum(loss, len(names)), strict=True))


def fit_opinion(examples: Sequence[Example]) -> tuple[dict[str, float], dict[str, float]]:
    """Fit the weights for the main mention and those for the others.

    Only whole answers have labels, so an answer is taken to be right if each of its mentions is.
    """
    examples = [example for example in examples if _has_cues(example)]
    opinions = [example.measured.review.recall.opinion for example in examples]
    wrong = np.array([bool(example.wrong) for example in examples])
    main_cues = [[opinion.main_cues] if opinion.main_cues else [] for opinion in opinions]
    main_names, main, main_answers = _stacked(main_cues, "a main mention")
    detail_cues = [opinion.detail_cues for opinion in opinions]
    detail_names, details, detail_answers = _stacked(detail_cues, "a further name or number")
    answers, split = np.concatenate([main_answers, detail_answers]), len(main_names)

    def loss(weights: Array) -> float:
        log_odds = np.concatenate([main @ weights[:split], details @ weights[split:]])
        log_right = -np.bincount(answers, np.logaddexp(0, log_odds))
        return -float(log_right[~wrong].sum() + np.log(-np.expm1(log_right[wrong])).sum())

    weights = _minimum(loss, split + len(detail_names))
    return dict(zip(main_names, weights[:split], strict=True)), dict(zip(detail_names, weights[split:], strict=True))


def _has_cues(example: Example) -> bool:
    opinion = example.measured.review.recall.opinion
    return bool(opinion.main_cues or opinion.detail_cues)


def _stacked(by_answer: Sequence[Sequence[Cues]], wanted: str) -> tuple[list[str], Array, NDArray[np.intp]]:
    """The cues' names, their values as `[mentions, cues]`, and the index of each mention's answer."""
    rows = [cues for some in by_answer for cues in some]
    if not rows:
        raise ProfileError(f"No answer has {wanted}, so the cues' weights cannot be fitted. Use more answers.")
    names = list(rows[0])
    matrix = np.array([[cues[name] for name in names] for cues in rows], float)
    return names, matrix, np.repeat(np.arange(len(by_answer)), [len(some) for some in by_answer])


def _minimum(loss: Callable[[Array], float], count: int) -> list[float]:
    found = minimize(lambda weights: loss(weights) + _RIDGE * weights @ weights, np.zeros(count))
    return [round(float(weight), 2) for weight in found.x]
