import itertools
import random

import pytest
from examiners import ScriptedExaminer

from rfs_guardrail import Guard
from rfs_guardrail.checks.examining.admission import admitted
from rfs_guardrail.checks.examining.entrance import (
    ExaminerDownError,
    entrance_of,
    exercises,
    shipped_entrances,
    take_test,
)
from rfs_guardrail.checks.examining.examiner import ExaminerReply
from rfs_guardrail.checks.examining.local import Depth, LocalExaminer
from rfs_guardrail.scoring.profile import shipped


class Candidate(ScriptedExaminer):
    def __init__(self, reply):
        super().__init__()
        self._reply = lambda question: reply(self.known[question])


def test_smollm2_135m_is_turned_away_and_the_verdict_says_so(small):
    verdict = Guard(*small).score("Why is the sea salty?", "Rivers carry salt into it, and it stays there.")
    assert verdict.examiner is None
    assert "failed the entrance test" in verdict.examiner_note
    assert "failed the entrance test" in verdict.reason


def test_guessing_hardly_ever_passes():
    chance = random.Random(0)
    assert sum(take_test(Candidate(lambda _: ExaminerReply(chance.gauss(0, 1)))).passed for _ in range(200)) <= 3


@pytest.mark.parametrize(
    "reply", [lambda _: ExaminerReply(-5.0), lambda _: ExaminerReply(), lambda is_yes: ExaminerReply(2.0 * is_yes)]
)
def test_a_model_that_always_agrees_or_rambles_or_has_it_backwards_fails(reply):
    assert not take_test(Candidate(reply)).passed


@pytest.mark.parametrize(("bias", "width"), [(0, 1), (7, 1), (-4, 0.1), (3, 20)])
def test_the_scale_undoes_a_models_bias_and_width(bias, width):
    scale = take_test(Candidate(lambda is_yes: ExaminerReply(bias + (-width if is_yes else width)))).scales["sources"]
    assert scale.log_odds(ExaminerReply(bias - width)) == pytest.approx(-6)
    assert scale.log_odds(ExaminerReply(bias + width)) == pytest.approx(6)


def test_a_usual_yes_counts_for_enough_even_from_a_model_that_often_errs():
    slips = itertools.cycle([False] * 8 + [True])
    scale = take_test(Candidate(lambda is_yes: ExaminerReply(-2.0 if is_yes != next(slips) else 2.0))).scales["sources"]
    assert scale.log_odds(ExaminerReply(-2.0)) <= -4


def test_a_model_is_used_only_for_the_topics_that_it_passed(model, tokenizer):
    examiner = ScriptedExaminer(guesses_at=["memory"])
    guard = Guard(model, tokenizer, examiner=examiner)
    assert guard.score("How do I sleep better?", "Drink strong coffee before bed.").cause == "no_evidence"
    assert not examiner.on("memory")
    assert guard.score("When?", "It opens at nine.", context="It opens at nine.").claims[0].checked_by[0] == "examiner"


def test_the_result_is_kept_on_disk_for_each_model():
    first, other = ScriptedExaminer(), ScriptedExaminer()
    assert entrance_of(first) == entrance_of(first) == entrance_of(other)
    assert first.tested == other.tested == sum(map(len, exercises().values()))
    entrance_of(first, again=True)
    assert first.tested == 2 * other.tested


def test_an_outage_is_not_kept_as_a_failed_test():
    replies = {"now": lambda _: ExaminerReply(failure="it is down")}
    examiner = Candidate(lambda is_yes: replies["now"](is_yes))
    with pytest.raises(ExaminerDownError, match="it is down"):
        entrance_of(examiner)
    replies["now"] = lambda is_yes: ExaminerReply(-3.0 if is_yes else 3.0)
    assert entrance_of(examiner).passed


def test_smollm3_has_a_shipped_result_whose_probes_fit_it(reader, monkeypatch):
    card = shipped()["smollm3-3b"].model
    monkeypatch.setattr(reader, "card", card)
    examiner = LocalExaminer(reader)
    entrance = admitted(examiner)
    assert entrance in shipped_entrances()
    assert entrance.scales.keys() == exercises().keys()
    assert len(entrance.scales["sources"].probe) == card.width
    assert examiner.depths["sources"] == Depth(22, token=False)
