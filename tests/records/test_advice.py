"""The advised threshold and deadline, against made-up traffic whose true rates are known."""

import math
import random
from statistics import mean

import pytest

from rfs_guardrail.records import advice
from rfs_guardrail.records.advice import Kept, Observation, Rate, Tradeoff, decide
from rfs_guardrail.records.entries import Entry, by_usefulness


@pytest.fixture(autouse=True)
def few_draws(monkeypatch):
    monkeypatch.setattr(advice, "_DRAWS", 80)


def observed(name, risk, correct, seconds=1.0, scale="ranking score", is_late=False):
    group = "grounded", "flagged" if risk > 50 else "passed"
    return Observation(name, group, correct, scale, risk, risk, 0.5, seconds, is_late, None)


def traffic(chance, count, separation=1.2):
    answers = []
    for _ in range(count):
        is_wrong = chance.random() < 0.25
        risk = math.ceil(100 / (1 + math.exp(-chance.gauss(separation * is_wrong - 1.2, 1))))
        answers.append(observed(str(chance.random()), risk, not is_wrong))
    return answers


def partly_labelled(answers, count):
    chosen = {one.id for one in by_usefulness([one._replace(correct=None) for one in answers])[:count]}
    return [one if one.id in chosen else one._replace(correct=None) for one in answers]


def test_promises_are_kept_on_average_though_few_labels_chose_the_threshold_and_were_picked_by_usefulness():
    chance = random.Random(0)
    truth, errors = Tradeoff(traffic(chance, 20_000), "block"), []
    for _ in range(80):
        advised = decide(partly_labelled(traffic(chance, 200), 60), 0.2, None, None).kinds["grounded"]
        threshold, promise = round(advised.threshold * 100), advised.promise
        gain = promise.wrong_caught.value - promise.right_stopped.value
        errors.append(gain - (truth.caught[threshold] - truth.stopped[threshold]))
    assert abs(mean(errors)) < 0.035


def test_a_guard_that_is_no_better_than_chance_is_seldom_advised():
    chance = random.Random(1)
    decisions = [decide(traffic(chance, 100, separation=0), 0.1, None, None) for _ in range(20)]
    assert sum(bool(decision.blocked_kinds) for decision in decisions) <= 2


def test_labels_on_flagged_answers_alone_are_too_few():
    answers = [observed(f"a{n}", 60 + n % 30, n % 2 == 0) for n in range(60)]
    answers += [observed(f"b{n}", 5, None) for n in range(60)]
    advised = decide(answers, 0.1, None, None).kinds["grounded"]
    assert advised.threshold is None
    assert "Too few labels on the passed answers" in advised.why


def test_a_threshold_is_chosen_on_one_scale_and_lies_in_the_middle_of_a_gap():
    answers = [observed(f"a{n}", 80 if n < 10 else 20, n >= 10) for n in range(60)]
    answers += [observed(f"b{n}", 70, True, scale="probability") for n in range(20)]
    advised = decide(answers, 0.1, None, None).kinds["grounded"]
    assert advised.threshold == 0.49
    assert advised.promise.withheld.value == 30 / 80


@pytest.mark.parametrize(
    ("verdict", "with_block", "with_flag"),
    [
        ({"status": "passed", "risk": 0.07, "passes_from": 0.31}, 31, 7),
        ({"status": "unscored", "cause": "no_evidence", "risk": 0.45, "passes_from": 0.62}, 62, 45),
        ({"status": "unscored", "cause": "no_evidence", "risk": 0.2, "passes_from": None}, 101, 20),
        ({"status": "flagged", "risk": 0.701, "passes_from": None}, 101, 71),
        ({"status": "flagged", "risk": 0.7}, 70, 70),
        ({"status": "flagged", "risk": 1.0}, 101, 101),
        ({"status": "unscored", "cause": "truncated"}, 101, 0),
        ({"status": "unscored", "cause": "tool_call", "passes_from": None}, 0, 0),
    ],
)
def test_the_threshold_from_which_block_delivers_an_answer(verdict, with_block, with_flag):
    one = Observation.of(Entry(id="a", verdict=verdict, row={"verdict": verdict}))
    assert one.delivered_from("block") == with_block
    assert one.delivered_from("flag") == with_flag


def test_answers_that_no_threshold_lets_pass_are_delivered_or_else_blocking_is_not_advised():
    answers = [observed(f"a{n}", 80 if n < 10 else 20, n >= 10) for n in range(60)]
    answers += [observed(f"b{n}", 20, True)._replace(passes_from=101) for n in range(20)]
    assert decide(answers, 0.1, None, None).on_unscored == "flag"
    assert "Every threshold stops over 10%" in decide(answers, 0.1, None, "block").kinds["grounded"].why


def test_the_share_of_all_answers_counts_unreadable_ones_and_not_those_of_a_kind_that_is_only_flagged():
    answers = [observed(f"a{n}", 80 if n < 10 else 20, n >= 10) for n in range(60)]
    answers += [observed(f"b{n}", 90, None)._replace(group=("recall", "flagged")) for n in range(35)]
    answers += [observed(f"c{n}", 0, None)._replace(group=("unknown", "unscored"), passes_from=101) for n in range(5)]
    assert decide(answers, 0.1, None, "block").withheld.value == 0.15
    assert decide(answers, 0.1, None, "flag").withheld.value == 0.1


def test_the_deadline_leaves_the_examiner_its_share_and_needs_times_that_no_deadline_cut_short():
    answers = [observed(f"a{n}", 5, None, seconds=n / 10) for n in range(1, 100)]
    decision = decide(answers, 0.1, None, None)
    assert decision.deadline == 12.4
    assert decision.late.value == 0.01
    assert decide(answers[:19], 0.1, None, None).deadline is None
    assert decide([*answers, observed("late", 5, None, is_late=True)], 0.1, None, None).deadline is None


def test_shares_agree_if_chance_explains_their_difference():
    assert Rate.of(15, 100).agrees_with(Rate.of(24, 100))
    assert not Rate.of(15, 100).agrees_with(Rate.of(30, 100))


@pytest.mark.parametrize(
    ("measure", "count", "broken"),
    [
        ("wrong_caught", 70, False),
        ("wrong_caught", 10, True),
        ("right_stopped", 70, True),
        ("late", 10, False),
        ("withheld", 10, True),
        ("withheld", 70, True),
    ],
)
def test_a_share_that_is_better_than_promised_breaks_no_promise(measure, count, broken):
    kept = Kept(kind=None, measure=measure, promised=Rate.of(40, 100), measured=Rate.of(count, 100), agrees=False)
    assert kept.is_broken is broken
