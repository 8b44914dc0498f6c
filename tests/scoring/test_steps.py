"""The risk of each step of a worked answer."""

import pytest
from examiners import ScriptedExaminer

from rfs_guardrail import Guard
from rfs_guardrail.checks.examining.examination import MOST_STEPS
from rfs_guardrail.checks.examining.examiner import ExaminerReply
from rfs_guardrail.scoring.submission import Submission

PROBLEM = "A box holds 12 eggs. Tom buys 4 boxes and breaks 6 eggs. How many eggs are left?"
STEPS = ["He buys 4 * 12 = 48 eggs.", "With the broken ones he has 48 + 6 = 54 eggs.", "So 54 eggs are left."]


@pytest.fixture
def score(model, tokenizer):
    def run(examiner, steps=STEPS, thinking=""):
        return Guard(model, tokenizer, examiner=examiner).score(PROBLEM, thinking + "\n\n".join(steps))

    return run


@pytest.mark.parametrize("thinking", ["", "<think>\nFirst the boxes.\n\nThen the broken eggs.\n</think>\n"])
def test_the_step_that_the_examiner_doubts_gains_risk_and_no_other_does(score, thinking):
    believed = score(ScriptedExaminer(), thinking=thinking).steps
    doubted = score(ScriptedExaminer("48 + 6"), thinking=thinking).steps
    changed = [after for before, after in zip(believed, doubted, strict=True) if after.risk != before.risk]
    assert [step.text for step in changed] == [STEPS[1]]
    assert changed[0].risk == max(step.risk for step in doubted)


def test_each_question_shows_the_working_up_to_its_step(score):
    examiner = ScriptedExaminer()
    score(examiner)
    shown = [[step for step in STEPS if step in question.text] for question in examiner.on("step")]
    assert shown == [STEPS[:1], STEPS[:2], STEPS]


def test_a_yes_on_steps_confirms_no_claim(score):
    assert not any("examiner" in claim.checked_by for claim in score(ScriptedExaminer()).claims)


def test_a_slip_is_certain_whatever_the_examiner_says(score):
    verdict = score(ScriptedExaminer(), ["He buys 4 * 12 = 46 eggs.", "That leaves 46 - 6 = 40 eggs."])
    assert verdict.steps[0].risk == 1
    assert verdict.steps[0].flagged


@pytest.mark.parametrize(
    ("examiner", "steps", "questions"),
    [
        (ScriptedExaminer(), STEPS[:1], 0),
        (ScriptedExaminer(guesses_at=["step"]), STEPS, 0),
        (ScriptedExaminer(step=lambda _: ExaminerReply(failure="It is down.")), STEPS, 1),
        (ScriptedExaminer(), [f"He counts {n} + 1 = {n + 1}." for n in range(30)], MOST_STEPS),
    ],
)
def test_no_question_is_wasted(score, examiner, steps, questions):
    score(examiner, steps)
    assert len(examiner.on("step")) == questions


def test_the_first_fraction_and_an_unused_number_of_the_problem_are_cues(model, tokenizer):
    scorer = Guard(model, tokenizer, examiner=None).scorer
    response = "He buys 4 * 12 = 48 eggs.\n\nThat leaves 48 / 5 = 9.6 eggs.\n\nSo 9.6 / 2 = 4.8 are left."
    (measured,) = scorer.measure([Submission({"question": PROBLEM, "response": response})])
    assert [cues["first_fraction"] for cues in measured.review.step_cues] == [0, 1, 0]
    assert {cues["given_unused"] for cues in measured.review.step_cues} == {1}
