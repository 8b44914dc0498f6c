"""Weighs the examiner's word on each claim together with the other evidence on that claim."""

from __future__ import annotations

import math
from collections import Counter
from functools import cache
from importlib.resources import files
from typing import Literal, NamedTuple

from pydantic import Field

from rfs_guardrail.checks.claims.parts import Part
from rfs_guardrail.checks.examining.examination import AgentSort
from rfs_guardrail.checks.recall.weights import Cues, weighted_sum
from rfs_guardrail.checks.review import Review
from rfs_guardrail.settings import Frozen

Sort = Literal["sources", "fact", "prose"] | AgentSort
"""The first three rest on sources, give the answer to a pointed question, or are any other claim from memory."""

_SUREST = 1e-6
_FARTHEST = 4.0  # log-odds; no other check counts for more
_MARGIN = 0.2  # log-odds under the threshold, within which a claim is undecided
_LONG_ANSWER = 8  # claims
_ANSWERING = 0.5  # of the main mention's weight


class Weighing(Frozen):
    """The weights for one sort of claim."""

    allowance: float
    """Times the logarithm of the number of claims, this is taken off the examiner's log-odds: length is no risk."""
    weights: dict[str, float]
    right_risks: tuple[float, ...] = Field(default=(), repr=False)
    """The risks of right answers. The threshold for a false-alarm rate follows from them."""


class ExaminedWeights(Frozen):
    """`corpus/examiner/weights.py` makes their file. They serve every examiner, whose scales make them alike."""

    schema_version: Literal[1] = 1
    description: str
    sources: Weighing
    fact: Weighing
    prose: Weighing
    report: Weighing
    field: Weighing
    tool: Weighing
    argument: Weighing

    def of(self, sort: Sort) -> Weighing:
        weighing: Weighing = getattr(self, sort)
        return weighing


class WeighedClaim(NamedTuple):
    sort: Sort
    log_odds: float
    """The examiner's own, with no allowance. For a field or an argument, its value's origin counts too."""
    cues: Cues
    risk: float

    def is_confirmed(self, threshold: float) -> bool:
        """Say whether the examiner by itself, and all the evidence, put the claim clearly under the threshold."""
        return logistic(max(self.log_odds, bounded_logit(self.risk)) + _MARGIN) < threshold


@cache
def examined_weights() -> ExaminedWeights:
    file = files("rfs_guardrail.scoring") / "profiles" / "examined" / "weights.json"
    return ExaminedWeights.model_validate_json(file.read_bytes())


def weighed_claims(review: Review, profiles_risk: float) -> dict[Part, WeighedClaim]:
    """Give a risk to each claim on which the examiner gave an answer. `profiles_risk` is that of the whole answer."""
    examination, answering = review.examination, _answering(review)
    log_odds = examination.log_odds
    if review.settled:  # a right sum settles neither a deed nor a call
        log_odds = {part: odds for part, odds in log_odds.items() if part in examination.sorts}
    counts = Counter(part.form == "argument" for part in log_odds)
    weighed = {}
    for part, odds in log_odds.items():
        sort: Sort = "prose"
        cues, count = {"bias": 1.0}, counts[part.form == "argument"]
        if part in examination.sorts:
            sort = examination.sorts[part]
            cues |= examination.signs.get(part, {})
        elif examination.basis == "sources":
            sort = "sources"
            if review.grounding and part in review.grounding.claims:
                cues["words"] = bounded_logit(review.grounding.claims[part].risk)
                cues["words_at_length"] = cues["words"] * length_of(count)
        elif part in answering:
            sort = "fact"
            cues |= _of_a_fact(review, odds, profiles_risk)
        weighing = examined_weights().of(sort)
        cues["examiner"] = odds - weighing.allowance * math.log(count)
        has_all_cues = weighing.weights.keys() <= cues.keys()  # empty sources have no words to compare
        total = weighted_sum(weighing.weights, cues) if has_all_cues else cues["examiner"]
        # An exact step, such as from dollars to cents, confirms what one token cannot.
        weighed[part] = WeighedClaim(sort, total if part in examination.signs else odds, cues, logistic(total))
    return weighed


def length_of(claims: int) -> float:
    """From 0 for one claim to 1 for a long answer. Long answers mostly err by adding things, which words do show."""
    return min(math.log(claims) / math.log(_LONG_ANSWER), 1)


def _answering(review: Review) -> set[Part]:
    """The claims that hold the answer to a pointed question, or a name that may well be it."""
    recall, parts = review.recall, [part for part in review.examination.log_odds if part.form != "argument"]
    if not recall.pointed:
        return set()
    least = _ANSWERING * recall.main.mention.weight if recall.main else 0
    mentions = [doubt.mention for doubt in recall.doubts if doubt.mention.weight >= least]
    return {part for part in parts if any(part.overlaps(one.start, one.end) for one in mentions)} or set(parts[:1])


def _of_a_fact(review: Review, odds: float, profiles_risk: float) -> dict[str, float]:
    """An answer without a chain of facts is its own weakest link."""
    afresh, links = review.examination.afresh, review.examination.links
    return {
        "profile": bounded_logit(profiles_risk) if review.recall.has_writers_doubt else 0.0,
        "afresh": afresh.agreement * afresh.confidence if afresh else 0.0,
        "link": max(links.values(), default=odds),
    }


def logistic(log_odds: float) -> float:
    return 0.5 + 0.5 * math.tanh(log_odds / 2)  # without overflow


def logit(risk: float) -> float:
    risk = min(max(risk, _SUREST), 1 - _SUREST)
    return math.log(risk / (1 - risk))


def bounded_logit(risk: float) -> float:
    return min(max(logit(risk), -_FARTHEST), _FARTHEST)
