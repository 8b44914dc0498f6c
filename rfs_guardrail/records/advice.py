"""Replays a policy on logged answers, advises thresholds and a deadline, and says what to expect of them.

Thresholds are counted in hundredths here. docs/production.md explains the method to users.
"""

import math
import random
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import accumulate
from statistics import median_low
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel

from rfs_guardrail.policies import OnUnscored
from rfs_guardrail.records.entries import ADVISED_KINDS, Entry, Group, lot_of
from rfs_guardrail.verdict import Verdict, goes_through

Scale = Literal["probability", "ranking score"]

FALSE_ALARM_RATE = 0.1
FEWEST_RIGHT, FEWEST_WRONG, FEWEST_TIMES = 20, 5, 20
_FEWEST_IN_A_GROUP, _LARGE_GROUP = 3, 0.1
_LATE_RATE = 0.01
_EXAMINERS_SHARE = 0.8  # of the deadline: an examiner on a server is not waited for any longer
_NEVER = 101
_FOLDS = 10
_DRAWS = 4_000
_WITHHELD = ("blocked", "fallback", "trimmed")


class Observation(NamedTuple):
    """As much of a logged answer as the advice needs."""

    id: str
    group: Group
    correct: bool | None
    scale: Scale | None
    """None if no score had a say."""
    unflagged_from: int
    """The lowest threshold at which it is not flagged."""
    passes_from: int
    """The lowest threshold at which it is neither flagged nor left unscored."""
    threshold: float | None
    seconds: float | None
    is_late: bool
    was_withheld: bool | None
    """None unless a policy decided on it."""

    @classmethod
    def of(cls, entry: Entry) -> Self:
        verdict = entry.verdict
        unflagged_from = _unflagged_from(verdict)
        examiner_failed = bool(verdict.examiner_usage and verdict.examiner_usage.failures)
        was_withheld = None
        if entry.outcome in (*_WITHHELD, "delivered"):
            was_withheld = entry.outcome in _WITHHELD
        return cls(
            id=entry.id,
            group=entry.group,
            correct=entry.correct,
            scale=scale_of(verdict),
            unflagged_from=unflagged_from,
            passes_from=max(unflagged_from, _scored_from(entry)),
            threshold=verdict.threshold,
            seconds=entry.scoring_seconds,
            is_late=verdict.cause == "deadline" or (examiner_failed and entry.deadline is not None),
            was_withheld=was_withheld,
        )

    def delivered_from(self, on_unscored: OnUnscored) -> int:
        """The lowest threshold at which the policy `block` delivers it."""
        return self.passes_from if on_unscored == "block" else self.unflagged_from


class Rate(BaseModel):
    """A share of answers, with its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, count: int, total: int) -> Self:
        """Use Wilson's interval."""
        centre = (count + 1.92) / (total + 3.84)
        half = 1.96 * math.sqrt(count * (total - count) / total + 0.96) / (total + 3.84)
        return cls(value=count / total, low=max(centre - half, 0), high=min(centre + half, 1))

    def agrees_with(self, other: Self) -> bool:
        """Whether chance can explain the difference, by Newcombe's interval."""
        lower, upper = sorted((self, other), key=lambda rate: rate.value)
        return upper.value - lower.value <= math.hypot(upper.value - upper.low, lower.high - lower.value)


class Rates(BaseModel):
    """What a policy does to the answers of one kind. The last two need enough labels."""

    withheld: Rate
    wrong_caught: Rate | None = None
    right_stopped: Rate | None = None


class KindAdvice(BaseModel):
    """The policy and the threshold for one kind."""

    policy: Literal["block", "flag"] = "flag"
    threshold: float | None = None
    scale: Scale | None = None
    promise: Rates | None = None
    """What `block` would do at the threshold, also where it is not advised."""
    why: str


class Decision(BaseModel):
    """The settings that are advised, and what they promise."""

    false_alarm_rate: float
    on_unscored: OnUnscored
    kinds: dict[str, KindAdvice]
    withheld: Rate | None = None
    """The share of all answers that are scored in time. None if no kind is blocked."""
    deadline: float | None = None
    late: Rate | None = None

    @property
    def blocked_kinds(self) -> dict[str, KindAdvice]:
        return {kind: advice for kind, advice in self.kinds.items() if advice.policy == "block"}

    def withholds(self, answer: Observation) -> bool:
        """Say whether a server with these settings would. It treats an answer of no known kind as a blocked one."""
        kind, threshold = answer.group[0], answer.threshold
        if kind in self.blocked_kinds:
            threshold = self.kinds[kind].threshold
        elif kind != "unknown":
            return False
        return answer.delivered_from(self.on_unscored) > round(100 * (threshold or 0))

    @property
    def config(self) -> str:
        """The text of a file for `--config`."""
        lines = ['policy = "flag"', f'on_unscored = "{self.on_unscored}"']
        if self.deadline is not None:
            lines.append(f"deadline = {self.deadline:g}")
        for kind, advice in self.blocked_kinds.items():
            lines += ["", f"[kinds.{kind}]", 'policy = "block"', f"threshold = {advice.threshold:g}"]
        return "\n".join(lines) + "\n"


class Kept(BaseModel):
    """One promise, beside what an enforcing server did."""

    kind: str | None
    measure: str
    promised: Rate
    measured: Rate | None
    """None if the log has too few answers or labels to tell."""
    agrees: bool | None

    @property
    def is_broken(self) -> bool:
        """Whether the share differs, and not for the better. The share withheld has no better side."""
        if self.measured is None or self.agrees:
            return False
        is_higher = self.measured.value > self.promised.value
        if self.measure == "wrong_caught":
            return not is_higher
        return is_higher or self.measure == "withheld"


def scale_of(verdict: Verdict) -> Scale | None:
    if verdict.risk is None or verdict.is_exact:
        return None
    return "probability" if verdict.calibrated else "ranking score"


def by_scale(answers: Sequence[Observation]) -> dict[Scale, list[Observation]]:
    """Part one kind's answers by their scale. The commonest comes first, and also gets those that have none."""
    scales = [scale for scale, _ in Counter(one.scale for one in answers).most_common() if scale]
    return {scale: [one for one in answers if (one.scale or scales[0]) == scale] for scale in scales}


def of_kind(answers: Iterable[Observation], kind: str) -> list[Observation]:
    """Return the answers of a kind that were scored in time. Late ones have a promise of their own."""
    return [one for one in answers if one.group[0] == kind and not one.is_late]


class Tradeoff:
    """For each threshold, the shares of the wrong and of the right answers that `block` stops.

    A label stands for as many answers as its group has for each label. That undoes the order of labelling.
    """

    def __init__(self, answers: Sequence[Observation], on_unscored: OnUnscored) -> None:
        labelled = [one for one in answers if one.correct is not None]
        sizes, labels = Counter(one.group for one in answers), Counter(one.group for one in labelled)
        delivered = {False: [0.0] * (_NEVER + 1), True: [0.0] * (_NEVER + 1)}
        for one in labelled:
            delivered[bool(one.correct)][one.delivered_from(on_unscored)] += sizes[one.group] / labels[one.group]
        self.caught, self.stopped = _shares_above(delivered[False]), _shares_above(delivered[True])

    def best(self, false_alarm_rate: float) -> int:
        """Of the thresholds within the rate, return the one that most sets wrong answers apart from right ones."""
        allowed = max(false_alarm_rate, self.stopped[99])
        gains = {n: round(self.caught[n] - self.stopped[n], 9) for n in range(1, 100) if self.stopped[n] <= allowed}
        most = max(gains.values())
        return median_low(n for n, gain in gains.items() if gain == most)  # the farthest from any labelled answer


def decide(
    answers: Sequence[Observation], false_alarm_rate: float, threshold: float | None, on_unscored: OnUnscored | None
) -> Decision:
    """Advise on each kind and on the deadline. A `threshold` or `on_unscored` that is given is taken as it is."""
    kinds = {kind: found for kind in ADVISED_KINDS if (found := of_kind(answers, kind))}
    if on_unscored is None:
        ready = [one for found in kinds.values() if threshold is not None or not _lack(found) for one in found]
        # This uses no label, so it adds no optimism.
        unscorable = sum(one.unflagged_from < one.passes_from == _NEVER for one in ready)
        on_unscored = "flag" if unscorable > len(ready) * false_alarm_rate / 2 else "block"
    advice = {}
    for kind, found in kinds.items():
        if threshold is None:
            advice[kind] = _chosen(found, false_alarm_rate, on_unscored)
        else:
            advice[kind] = _given(found, round(threshold * 100), on_unscored)
    deadline, late = _deadline(answers)
    decision = Decision(
        false_alarm_rate=false_alarm_rate, on_unscored=on_unscored, kinds=advice, deadline=deadline, late=late
    )
    if decision.blocked_kinds:
        in_time = [one for one in answers if not one.is_late]
        decision.withheld = Rate.of(sum(map(decision.withholds, in_time)), len(in_time))
    return decision


def compare(decision: Decision, answers: Sequence[Observation]) -> list[Kept]:
    """Hold what an enforcing server did to these answers against what a decision promised."""
    pairs: list[tuple[str | None, str, Rate | None, Rate | None]] = []
    for kind, advice in decision.blocked_kinds.items():
        found = of_kind(answers, kind)
        measured = dict(_rates(found, [bool(one.was_withheld) for one in found])) if found else {}
        pairs += [(kind, measure, promised, measured.get(measure)) for measure, promised in advice.promise or ()]
    if in_time := [bool(one.was_withheld) for one in answers if not one.is_late]:
        pairs.append((None, "withheld", decision.withheld, Rate.of(sum(in_time), len(in_time))))
    pairs.append((None, "late", decision.late, Rate.of(sum(one.is_late for one in answers), len(answers))))
    return [
        Kept(kind=kind, measure=name, promised=before, measured=now, agrees=now.agrees_with(before) if now else None)
        for kind, name, before, now in pairs
        if before
    ]


def _unflagged_from(verdict: Verdict) -> int:
    if verdict.is_exact or (verdict.status == "flagged" and verdict.risk is None):
        return _NEVER
    return bisect_left(range(_NEVER), verdict.risk or 0, key=lambda hundredths: hundredths / 100)


def _scored_from(entry: Entry) -> int:
    """The lowest threshold at which the answer is not unscored. An examiner confirms more claims at a higher one."""
    verdict, logged = entry.verdict, entry.row["verdict"]
    if isinstance(logged.get("passes_from"), int | float):
        return min(round(float(logged["passes_from"]) * 100), _NEVER)
    if verdict.status == "passed" or goes_through(verdict):
        return 0
    is_unknown = verdict.status == "flagged" and "passes_from" not in logged
    return 0 if is_unknown else _NEVER


def _shares_above(weights: list[float]) -> list[float]:
    """For each index, the share of all weight that lies at higher ones."""
    from_here = list(accumulate(reversed(weights)))[::-1]
    return [weight / (from_here[0] or 1) for weight in from_here[1:]]


def _lack(answers: Sequence[Observation]) -> str:
    """Say why these labels are too few to choose a threshold by. Empty if they are enough."""
    labels = Counter(one.correct for one in answers)
    if labels[True] < FEWEST_RIGHT or labels[False] < FEWEST_WRONG:
        can_suffice = labels[None] >= max(FEWEST_RIGHT - labels[True], 0) + max(FEWEST_WRONG - labels[False], 0)
        remedy = "Label more." if can_suffice else "Log more answers and label them, or give a --threshold."
        return (
            f"Too few labels to advise a threshold: {labels[True]:,} right and {labels[False]:,} wrong, "
            f"where {FEWEST_RIGHT} and {FEWEST_WRONG} are needed. {remedy}"
        )
    if status := _passed_over(answers):
        return f"Too few labels on the {status} answers to advise a threshold. Label {_FEWEST_IN_A_GROUP} or more."
    return ""


def _passed_over(answers: Sequence[Observation]) -> str | None:
    """Name a status that many of the answers have, and next to none of the labelled ones."""
    labels = Counter(one.group for one in answers if one.correct is not None)
    for group, size in Counter(one.group for one in answers).items():
        if size >= _LARGE_GROUP * len(answers) and labels[group] < min(size, _FEWEST_IN_A_GROUP):
            return group[1]
    return None


def _given(answers: Sequence[Observation], threshold: int, on_unscored: OnUnscored) -> KindAdvice:
    promise = _rates(answers, [one.delivered_from(on_unscored) > threshold for one in answers])
    scale = next(iter(by_scale(answers)), None)
    why = "The threshold is the one that you gave."
    return KindAdvice(policy="block", threshold=threshold / 100, scale=scale, promise=promise, why=why)


def _chosen(answers: Sequence[Observation], false_alarm_rate: float, on_unscored: OnUnscored) -> KindAdvice:
    scales = by_scale(answers)
    if not scales:
        return KindAdvice(why="None of these answers has a risk, so there is no threshold to choose.")
    scale, alike = next(iter(scales.items()))
    if lack := _lack(alike):
        return KindAdvice(why=lack)

    # A threshold flatters the labels that it was chosen on. So each answer is judged by one that was chosen without it.
    folds = {one.id: lot_of(one.id) % _FOLDS for one in answers}
    unseen = [
        Tradeoff([one for one in alike if folds[one.id] != fold], on_unscored).best(false_alarm_rate)
        for fold in range(_FOLDS)
    ]
    promise = _rates(answers, [one.delivered_from(on_unscored) > unseen[folds[one.id]] for one in answers])
    tradeoff = Tradeoff(alike, on_unscored)
    threshold = tradeoff.best(false_alarm_rate)
    # Every answer counts towards this share, labelled or not, so the choice hardly flatters it.
    promise.withheld = Rate.of(sum(one.delivered_from(on_unscored) > threshold for one in answers), len(answers))

    caught, stopped = promise.wrong_caught, promise.right_stopped
    policy: Literal["block", "flag"] = "flag"
    if tradeoff.stopped[threshold] > false_alarm_rate:
        why = (
            f"Every threshold stops over {false_alarm_rate:.0%} of the right answers, for exact findings or lack of "
            "evidence. Try --on-unscored flag, or a higher --false-alarm-rate."
        )
    elif not (caught and stopped and caught.low > stopped.value):
        why = "These labels do not show that blocking beats chance. Label more, or use a stronger examiner."
    else:
        policy = "block"
        why = f"This threshold does best among those that stop at most {false_alarm_rate:.0%} of the right answers."
    if len(alike) < len(answers):
        why += f" It was chosen without the {len(answers) - len(alike):,} answers whose risk is no {scale}."
        why += " A server holds those to the same number, so the promise counts them."
    return KindAdvice(policy=policy, threshold=threshold / 100, scale=scale, promise=promise, why=why)


def _rates(answers: Sequence[Observation], stops: Sequence[bool]) -> Rates:
    """Estimate what becomes of further answers, if these are stopped.

    The answers fall into cells, by their group and by whether they are stopped. All of them tell a cell's size, and
    the labelled ones how much of it is wrong. Both are drawn from their posteriors under Jeffreys' prior.
    """
    rates = Rates(withheld=Rate.of(sum(stops), len(stops)))
    if _passed_over(answers):
        return rates
    cells: dict[tuple[Group, bool], Counter[bool | None]] = {}
    for one, is_stopped in zip(answers, stops, strict=True):
        cells.setdefault((one.group, is_stopped), Counter())[one.correct] += 1

    chance = random.Random(0)
    draws: dict[bool, list[float]] = {False: [], True: []}
    for _ in range(_DRAWS):
        # The prior's own weight keeps an interval open where no answer at all, or every one, is stopped.
        weight = {(right, stop): chance.gammavariate(0.25, 1) for right in draws for stop in (False, True)}
        for (_, is_stopped), labels in cells.items():
            size = chance.gammavariate(labels.total(), 1)
            wrong_share = chance.betavariate(labels[False] + 0.5, labels[True] + 0.5)
            weight[False, is_stopped] += size * wrong_share
            weight[True, is_stopped] += size * (1 - wrong_share)
        for right, shares in draws.items():
            shares.append(weight[right, True] / (weight[right, True] + weight[right, False]))

    labels = Counter(one.correct for one in answers)
    if labels[False] >= FEWEST_WRONG:
        rates.wrong_caught = _middle(draws[False])
    if labels[True] >= FEWEST_RIGHT:
        rates.right_stopped = _middle(draws[True])
    return rates


def _middle(draws: list[float]) -> Rate:
    low, value, high = (sorted(draws)[int(share * len(draws))] for share in (0.025, 0.5, 0.975))
    return Rate(value=value, low=low, high=high)


def _deadline(answers: Sequence[Observation]) -> tuple[float | None, Rate | None]:
    """Return a deadline that about 1 in 100 would miss, with that share. A late answer's time is unknown."""
    times = sorted(math.inf if one.is_late else one.seconds for one in answers if one.seconds is not None)
    if len(times) < FEWEST_TIMES:
        return None, None
    # A further answer is slower than all but k of n with the chance (k + 1) / (n + 1), whatever their distribution.
    slower = max(int(_LATE_RATE * (len(times) + 1)) - 1, 0)
    seconds = times[-slower - 1] / _EXAMINERS_SHARE
    if math.isinf(seconds):
        return None, None
    late = Rate.of(slower + 1, len(times) + 1)
    late.low = 0  # the deadline has room to spare
    return math.ceil(max(seconds, 0.1) * 10) / 10, late
