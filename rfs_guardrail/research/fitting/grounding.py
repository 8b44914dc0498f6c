"""Fits a GroundingDetector on labelled answers."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from rfs_guardrail.capture.evidence import ModelCard
from rfs_guardrail.checks.grounding.detector import GroundingDetector, packed
from rfs_guardrail.checks.grounding.head import Head, HeadInput, answer_logit
from rfs_guardrail.checks.grounding.terms import Term
from rfs_guardrail.errors import ProfileError
from rfs_guardrail.records.record import Record
from rfs_guardrail.research.fitting import metrics
from rfs_guardrail.research.fitting.split import place

_HELD_OUT = 0.12
_BATCH_TERMS, _BATCH_ANSWERS = 2_400, 32
_FEWEST_STEPS = 400
_RATE, _READING_RATE = 3e-3, 3e-4


class Lesson(NamedTuple):
    """One answer with its labels."""

    answer: HeadInput
    wrong: bool
    wrong_terms: Tensor | None
    """None for a wrong answer whose wrong words are not known."""
    contradicts: bool | None
    group: str
    weight: float = 1.0

    @classmethod
    def of(cls, record: Record, answer: HeadInput, terms: Sequence[Term], spans: Sequence[tuple[int, int]]) -> Lesson:
        """Label an answer's terms by the `spans` of its wrong words."""
        change = (record.model_extra or {}).get("change")
        inside = torch.tensor([any(term.start < end and start < term.end for start, end in spans) for term in terms])
        known, contradicts = inside.any() or not record.wrong, change != "added" if change and record.wrong else None
        return cls(answer, bool(record.wrong), inside if known else None, contradicts, record.question_key)


def is_held_out(group: str) -> bool:
    """Whether the answers from these sources set the thresholds, and are never fitted on."""
    return place(group, "threshold") < _HELD_OUT


def fit_grounding(
    lessons: Sequence[Lesson],
    card: ModelCard | None,
    by_wording: Head | None = None,
    *,
    name: str,
    description: str,
    epochs: int = 5,
    heads: int = 1,
) -> GroundingDetector:
    """Fit the head that goes by wording; or, given that and a model's card, heads that read the model."""
    fit, held = ([lesson for lesson in lessons if is_held_out(lesson.group) == side] for side in (False, True))
    if any(len({lesson.wrong for lesson in some}) < 2 for some in (fit, held)):
        raise ProfileError(
            f"Only {len(lessons)} answers could be read beside their sources, too few of them right or wrong. "
            "Use more scenes, and see with `rfs-guard score` whether this model can read a grounded answer."
        )
    if by_wording:
        with torch.no_grad():
            priors = [by_wording([lesson.answer])[0] for lesson in fit]
        fit = [one._replace(answer=one.answer._replace(prior=prior)) for one, prior in zip(fit, priors, strict=True)]
    trained = [train(fit, epochs, seed) for seed in range(heads)]
    weights = packed([by_wording, *trained] if by_wording else trained)
    detector = GroundingDetector(name=name, model=card, description=description, weights=weights)
    return calibrated(detector, held)


def train(lessons: Sequence[Lesson], epochs: int, seed: int) -> Head:
    """Train one head, and return the running average of its weights."""
    random, first = Random(seed), lessons[0].answer
    batches: list[list[Lesson]] = []
    while len(batches) < _FEWEST_STEPS or epochs > 0:
        batches, epochs = batches + _batches(lessons, random), epochs - 1
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        head = Head(0 if first.prior is None or first.reliance is None else first.reliance.shape[1])
        _prepare(head, random.sample(lessons, min(len(lessons), 300)))
        groups = [
            {"params": [weight], "lr": _READING_RATE if name == "from_reliance.weight" else _RATE}
            for name, weight in head.named_parameters()
        ]
        optimizer = torch.optim.AdamW(groups, weight_decay=0.05, fused=True)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.2, len(batches))
        average = AveragedModel(head, multi_avg_fn=get_ema_multi_avg_fn(1 - 5 / len(batches)))
        for batch in batches:
            optimizer.zero_grad()
            _loss(batch, head([lesson.answer for lesson in batch])).backward()
            torch.nn.utils.clip_grad_norm_(head.parameters(), 1)
            optimizer.step()
            schedule.step()
            average.update_parameters(head)
    head.load_state_dict(average.module.state_dict())
    return head.eval()


def calibrated(detector: GroundingDetector, held: Sequence[Lesson]) -> GroundingDetector:
    """Scale the risk to a probability, and set the threshold for words, on answers that were not fitted on."""
    logits = [detector.logits(lesson.answer) for lesson in held]
    scores, wrong = np.array([[float(answer_logit(some))] for some in logits]), np.array([one.wrong for one in held])
    line = LogisticRegression().fit(scores, wrong, [lesson.weight for lesson in held])
    risks = line.predict_proba(scores)[:, 1]
    marked = [
        (lesson.wrong_terms, some[:, 0].sigmoid() * float(risk > 0.5))
        for lesson, some, risk in zip(held, logits, risks, strict=True)
        if lesson.wrong_terms is not None
    ]
    truth, chances = (torch.cat(part).numpy() for part in zip(*marked, strict=True))
    span_threshold = max(np.arange(2, 17) / 20, key=lambda threshold: metrics.f1(truth, chances > threshold))
    quality = {
        "held_out_answers": len(held),
        "auroc": metrics.auroc(wrong, risks),
        "recall": metrics.share(risks[wrong] > 0.5),
        "false_alarms": metrics.share(risks[~wrong] > 0.5),
    }
    changes = {
        "slope": round(float(line.coef_[0, 0]), 4),
        "intercept": round(float(line.intercept_[0]), 4),
        "span_threshold": float(span_threshold),
        "right_risks": tuple(sorted((np.ceil(risks[~wrong] * 1e4) / 1e4).tolist())),
        "quality": {key: round(float(value), 4) for key, value in quality.items()},
    }
    return detector.model_copy(update=changes)


@torch.no_grad()
def _prepare(head: Head, sample: Sequence[Lesson]) -> None:
    """Start from small weights, and note the scale of what the reader measures."""
    if head.embedding is not None:
        head.embedding.weight.mul_(0.05)
    if head.from_reliance is not None:
        rows = torch.cat([lesson.answer.reliance for lesson in sample if lesson.answer.reliance is not None]).float()
        head.mean.copy_(rows.mean(0))
        head.spread.copy_(rows.std(0) + 2)
        head.from_reliance.weight.mul_(0.3)


def _batches(lessons: Sequence[Lesson], random: Random) -> list[list[Lesson]]:
    """One pass over the lessons. A batch has answers of like length, so that long ones do not outweigh short ones."""
    batches: list[list[Lesson]] = [[]]
    for lesson in sorted(lessons, key=lambda lesson: len(lesson.answer.overlap) * random.uniform(0.75, 1.25)):
        if len(batches[-1]) >= min(_BATCH_ANSWERS, _BATCH_TERMS / len(lesson.answer.overlap)):
            batches.append([])
        batches[-1].append(lesson)
    random.shuffle(batches)
    return batches


def _loss(batch: Sequence[Lesson], logits: Sequence[Tensor]) -> Tensor:
    """The errors on whole answers, on their terms, and on whether wrong terms contradict or only add."""
    weights, wrong = torch.tensor([(lesson.weight, lesson.wrong) for lesson in batch], dtype=torch.float32).T
    loss = 0.4 * cross_entropy(torch.stack([answer_logit(some) for some in logits]), wrong, weights)
    sizes, rows = torch.tensor([len(some) for some in logits]), torch.cat(list(logits))
    truth = torch.cat([torch.zeros(len(x.answer.overlap)) if x.wrong_terms is None else x.wrong_terms for x in batch])
    facts = [(x.wrong_terms is not None, x.contradicts is not None, bool(x.contradicts)) for x in batch]
    known, told, contradicts = torch.tensor(facts).float().repeat_interleave(sizes, 0).T
    loss += cross_entropy(rows[:, 0], truth.float(), known * weights.repeat_interleave(sizes) * (1 + truth))
    return loss + 0.3 * cross_entropy(rows[:, 1], contradicts, told * truth)
