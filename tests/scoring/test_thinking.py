"""The length of a worked answer's thinking in its risk, and the weights by which the replay stands."""

import importlib
from dataclasses import replace
from pathlib import Path

import pytest

from rfs_guardrail import Profile, Retry, Settings
from rfs_guardrail.records.record import Record
from rfs_guardrail.scoring.assessor import Assessor
from rfs_guardrail.scoring.profile import shipped
from rfs_guardrail.scoring.risk import fitted_risk, profiles_risk

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def replay(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "corpus")
    return importlib.import_module("replay")


def sample(tokens, answer=42, thinking="<think>Let me see.</think>"):
    response = f"{thinking}The answer is \\boxed{{{answer}}}."
    return Record(question="Solve the problem.", response=response, tokens=tokens, correct=answer == 42)


def measured(replay, tokens, **options):
    return replay.measurement_of(sample(tokens, **options), longest=tokens)


def test_very_long_thinking_is_flagged_and_named_as_the_reason(replay):
    verdict = replay.Judge().judge(measured(replay, 30_000))
    assert verdict.status == "flagged"
    assert "30,000 tokens" in verdict.explanation
    assert not verdict.calibrated


def test_short_thinking_neither_lowers_the_risk_nor_lets_an_answer_pass(replay):
    short = measured(replay, 300)
    verdict = replay.Judge().judge(short)
    assert verdict.risk == profiles_risk(short, shipped()["portable"])
    assert verdict.cause == "no_evidence"


def test_length_does_not_count_for_facts_or_without_thinking(replay):
    portable, long = shipped()["portable"], measured(replay, 30_000)
    fact = replace(long, review=replace(long.review, kind="recall"))
    for other in (fact, measured(replay, 30_000, thinking="")):
        assert fitted_risk(other, portable) == profiles_risk(other, portable)


def test_only_shipped_profiles_borrow_the_weight_of_thinking(replay, reader):
    long, stored = measured(replay, 30_000), Profile.load(STORED / "profile-3.json")
    own = Assessor(reader.card, Settings(false_alarm_rate=0.2), stored)
    assert own.profile_for(long).thinking is None

    fitted = shipped()["smollm3-3b"]
    borrowing = Assessor(fitted.model, Settings()).profile_for(
        measured(replay, 30_000, thinking=f"<think>{'So. ' * 40}</think>")
    )
    assert borrowing.thinking == shipped()["portable"].thinking


@pytest.mark.parametrize(
    ("samples", "outcome"),
    [
        pytest.param([(3_000, 42), (4_000, 42)], (True, 7_000, True), id="two agree"),
        pytest.param([(3_000, 41), (4_000, 42), (5_000, 42)], (True, 12_000, True), id="the third decides"),
        pytest.param([(30_000, 41), (25_000, 42)], (True, 55_000, False), id="hopeless, so the shorter one"),
    ],
)
def test_retry_with_the_shipped_weights(replay, samples, outcome):
    assert replay.guarded(Retry(4))([sample(*one) for one in samples]) == outcome
