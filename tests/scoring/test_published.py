"""`profile="rfs"`, under which the published score decides."""

from dataclasses import replace

import pytest
from examiners import ScriptedExaminer

from rfs_guardrail import Guard, ProfileError, RFSSettings, Settings

ASKED = "Who wrote Emma?"
THOUGHT = "Emma is a novel.\n\nIt is one of Austen's novels.\n\nSo Jane Austen wrote it."
SAID = "Jane Austen wrote it.\n\nThe novel is set in Highbury.\n\nIt is about a young matchmaker."


@pytest.fixture(scope="module")
def by_rfs(model, tokenizer):
    settings = Settings(rfs=RFSSettings(similarity=0))  # a random model finds few steps alike
    return Guard(model, tokenizer, profile="rfs", examiner=None, settings=settings)


@pytest.fixture(scope="module")
def measured(by_rfs):
    return by_rfs.measure(ASKED, SAID, reasoning=THOUGHT)


def test_the_risk_is_the_score_and_no_probability(by_rfs, measured):
    verdict = by_rfs.judge(measured)
    rfs = verdict.signals["rfs"]
    assert rfs > 0
    assert verdict.risk == pytest.approx(rfs / (1 + rfs))
    assert verdict.profile == "rfs"
    assert not verdict.calibrated


def test_just_the_answer_steps_above_the_threshold_are_flagged(by_rfs, measured):
    risks = sorted(step.risk for step in by_rfs.judge(measured).steps if step.phase == "answer")
    for number, threshold in enumerate(risks, 1):
        verdict = by_rfs.judge(measured, threshold=threshold + 1e-6)
        assert sorted(step.risk for step in verdict.flagged_steps) == risks[number:]
        assert sum(claim.status == "doubted" for claim in verdict.claims) == len(risks) - number
        assert verdict.status == ("flagged" if risks[number:] else "passed")


def test_further_samples_have_no_say(by_rfs, measured):
    assert by_rfs.judge(replace(measured, agreement=(0, 5))).risk == by_rfs.judge(measured).risk


def test_sources_do_not_take_the_scores_place(by_rfs):
    verdict = by_rfs.score(ASKED, SAID, reasoning=THOUGHT, context="Emma was written by Jane Austen.")
    assert verdict.kind == "grounded"
    assert verdict.risk == pytest.approx(verdict.signals["rfs"] / (1 + verdict.signals["rfs"]))


def test_an_answer_without_reasoning_does_not_pass(by_rfs):
    verdict = by_rfs.score(ASKED, "Jane Austen.")
    assert verdict.status == "unscored"
    assert verdict.risk is None
    assert "Turn thinking on" in verdict.reason


def test_an_exact_slip_still_flags(by_rfs):
    assert by_rfs.score("What is 17 times 24?", "17 * 24 = 398", reasoning="Multiply.", threshold=1).is_exact


def test_a_rate_needs_the_users_own_answers(model, tokenizer):
    with pytest.raises(ProfileError, match="calibrate FILE --profile rfs"):
        Guard(model, tokenizer, profile="rfs", settings=Settings(false_alarm_rate=0.1))


@pytest.mark.parametrize("context", [None, "Emma was written by Jane Austen."])
def test_the_examiner_only_sorts_an_answer_that_the_score_judges(model, tokenizer, context):
    examiner = ScriptedExaminer("Highbury")
    guard = Guard(model, tokenizer, profile="rfs", examiner=examiner)
    verdict = guard.score(ASKED, f"Good question!\n\n{SAID}", reasoning=THOUGHT, context=context)
    assert {question.topic.name for question in examiner.asked + examiner.expected} - {"material"} == {"claim"}
    assert verdict.examiner_usage.requests == len(examiner.asked)
    assert [claim.status for claim in verdict.claims] == ["no_claim", "supported", "supported", "supported"]


def test_calls_and_the_text_beside_them_are_still_examined(model, tokenizer):
    examiner = ScriptedExaminer("Highbury")
    guard = Guard(model, tokenizer, profile="rfs", examiner=examiner)
    tools = [{"name": "find", "parameters": {"type": "object", "properties": {"title": {"type": "string"}}}}]
    verdict = guard.score(ASKED, SAID, tools=tools, tool_calls=[{"name": "find", "arguments": {"title": "Emma"}}])
    assert examiner.on("call")
    assert [claim.text for claim in verdict.claims if claim.status == "doubted"] == ["The novel is set in Highbury."]
