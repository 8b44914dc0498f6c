"""Attempts as evidence for each other, through a real server and a tiny reader whose detector gives a set risk."""

import numpy as np
import pytest

from rfs_guardrail import Block, InputError, Repair, Retry

PROBLEM = "Six boxes hold some pens, and seven pens are lost. Solve for the number of pens that are left."
WHO = "Who built the old mill?"


def worked(value):
    return f"I count the pens in each box.\n\nThe answer is \\boxed{{{value}}}."


@pytest.fixture
def ask(behind, server, monkeypatch):
    def generate(question, replies, *, risk=0.3, policy=None, extra_samples=0, max_tokens=32_768, **options):
        def fixed(_, table):
            return np.full(len(next(iter(table.values()))), risk)

        monkeypatch.setattr("rfs_guardrail.scoring.detector.Detector.risk", fixed)
        server.script += [{"content": reply} for reply in replies]
        guard = behind(threshold=0.5, examiner=None, extra_samples=extra_samples, max_tokens=max_tokens)
        return guard.generate(question, policy=policy or Retry(4), **options)

    return generate


def agreements(result):
    return [attempt.agreement for attempt in result.attempts]


def test_a_worked_answer_is_retried_until_two_agree_and_then_passes(ask):
    result = ask(PROBLEM, map(worked, [41, 42, 42, 41]), policy=Retry(4) | Block())
    assert agreements(result) == [(0, 2), (1, 1), (1, 1)]
    assert result.answer == worked(42)
    assert result.verdict.status == "passed"
    assert "samples" in result.verdict.claims[-1].checked_by
    assert result.attempts[0].verdict.risk > 0.3


def test_worked_answers_that_are_too_long_to_read_still_vote_but_do_not_pass(ask):
    result = ask(PROBLEM, map(worked, [41, 42, 42, 41]), max_tokens=20)
    assert agreements(result) == [(0, 2), (1, 1), (1, 1)]
    assert result.answer == worked(42)
    assert result.verdict.status == "unscored"
    assert result.verdict.cause == "too_long"
    assert result.verdict.risk < result.attempts[0].verdict.risk


def test_a_fact_that_is_too_long_to_read_is_not_retried(ask):
    result = ask(WHO, ["It was Harlow."], max_tokens=20)
    assert agreements(result) == [None]
    assert result.verdict.risk is None


def test_a_worked_answer_is_not_retried_if_unscored_ones_are_to_be_delivered(ask):
    result = ask(PROBLEM, [worked(42)], policy=Retry(4, on_unscored="flag"))
    assert [attempt.verdict.cause for attempt in result.attempts] == ["no_evidence"]


def test_two_agreeing_guesses_end_the_retries_and_stay_flagged(ask):
    result = ask(WHO, ["It was Harlow.", "Harlow built it."], risk=0.8)
    assert agreements(result) == [(1, 0), (1, 0)]
    assert result.verdict.status == "flagged"
    assert result.verdict.risk < 0.8


@pytest.mark.parametrize(("limit", "attempts"), [(0.8, 2), (1, 4)])
def test_retry_gives_up_when_risky_answers_differ(ask, limit, attempts):
    result = ask(PROBLEM, map(worked, [41, 42, 43, 44]), risk=0.8, policy=Retry(4, give_up_above=limit))
    assert len(result.attempts) == attempts


def test_the_limit_for_giving_up_must_be_a_risk():
    with pytest.raises(InputError, match="from 0 to 1"):
        Retry(give_up_above=80)


def test_an_attempt_with_feedback_is_no_sample(ask):
    result = ask(PROBLEM, [worked(42)] * 2, risk=0.6, policy=Repair(2))
    assert agreements(result) == [(0, 0), None]
    assert result.verdict.status == "flagged"


@pytest.mark.parametrize(
    ("question", "reply", "options"),
    [
        pytest.param("What is 17 times 24?", "17 times 24 is 398.", {}, id="exact finding"),
        pytest.param(
            "How long is the warranty?", "It lasts 5 years.", {"context": ["It lasts 2 years."]}, id="sources"
        ),
        pytest.param("Explain how the mill came to be built.", "It was built by Harlow.", {}, id="no one answer"),
    ],
)
def test_repeating_these_is_no_evidence(ask, question, reply, options):
    result = ask(question, [reply] * 3, risk=0.6, policy=Retry(3), **options)
    assert agreements(result) == [None] * 3
    assert result.verdict.status == "flagged"


def test_a_refusal_is_not_compared(ask):
    result = ask(WHO, ["It was Harlow.", "I could not find anything about that."], risk=0.6)
    assert agreements(result) == [(0, 0), None]


def test_a_long_response_that_comes_twice_is_a_copy_and_confirms_nothing(ask):
    steps = [
        f"Next I look at the {colour} box, and count the pens in it." for colour in ("red", "blue", "green", "tan")
    ]
    more = "Then I take away those that were lost on the way, and make sure that none of them was counted twice."
    last = "What remains after that is the number that the question asks for, so nothing else is needed."
    result = ask(PROBLEM, ["\n\n".join([*steps, more, last, worked(42)])] * 2)
    assert agreements(result) == [(0, 0), None]
    assert result.verdict.cause == "no_evidence"


def test_extra_samples_count_for_later_attempts_too(ask):
    result = ask(PROBLEM, map(worked, [41, 42, 42]), risk=0.2, extra_samples=1)
    assert agreements(result) == [(0, 2), (1, 1)]
    assert result.answer == worked(42)
