"""Evidence that is kept lean gives the same verdicts."""

import pytest
import tiny
from helpers import QUESTION, RESPONSE, read

from rfs_guardrail import Guard, Helpers, InputError, RFSSettings, Settings
from rfs_guardrail.capture.evidence import Evidence
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.signals.case import Case
from rfs_guardrail.signals.rfs import routing_focus
from rfs_guardrail.signals.toolbox import Toolbox


def numbers(verdict):
    return [verdict.risk, *verdict.signals.values(), *verdict.claws.values(), *(step.risk for step in verdict.steps)]


@pytest.mark.parametrize("rfs", [RFSSettings(similarity=0), RFSSettings(step_pool="max", heads=3, similarity=0)])
def test_a_verdict_is_that_of_all_heads(model, tokenizer, rfs):
    guard = Guard(model, tokenizer, settings=Settings(rfs=rfs))
    (whole,) = read(guard._reader)
    expected = guard._scorer.assessor.verdict(Case(whole, Toolbox(guard._reader, Helpers())))
    assert not whole.lean
    assert numbers(guard.score(QUESTION, RESPONSE)) == pytest.approx(numbers(expected), abs=1e-5)


def test_past_the_budget_writing_is_followed_by_a_second_pass(guard, tokenizer, monkeypatch):
    tiny.script(monkeypatch, tokenizer, RESPONSE)
    expected = guard.generate(QUESTION).verdict
    monkeypatch.setattr("rfs_guardrail.capture.wants._ALL_HEADS_BYTES", 500)
    assert numbers(guard.generate(QUESTION).verdict) == pytest.approx(numbers(expected), rel=1e-3)


def test_saved_lean_evidence_refuses_settings_that_it_cannot_serve(model, tokenizer, tmp_path, monkeypatch):
    monkeypatch.setattr("rfs_guardrail.capture.wants._ALL_HEADS_BYTES", 500)
    read(Reader(model, tokenizer, Settings()))[0].save(tmp_path / "lean")
    lean = Evidence.load(tmp_path / "lean")
    assert routing_focus(lean, RFSSettings(heads=2)).score >= 0
    with pytest.raises(InputError, match="Read the trace again"):
        routing_focus(lean, RFSSettings(heads=12))


def test_two_thousand_steps_are_scored_and_more_are_refused(tokenizer):
    guard = Guard(tiny.model(max_position_embeddings=9_000, num_hidden_layers=2), tokenizer)
    scored, refused = (guard.score(QUESTION, "<think>" + "x\n\n" * count + "</think>y") for count in (1_999, 2_100))
    assert (len(scored.steps), scored.cause, scored.signals["rfs"] >= 0) == (2_000, None, True)
    assert "2,101 steps, and max_steps is 2,048" in refused.reason
