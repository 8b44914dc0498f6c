"""Grounded verdicts as a caller meets them. The default reader's shipped detector judges real text."""

import json
from pathlib import Path

import pytest
from helpers import assert_same_verdict

from rfs_guardrail import Guard, Profile, Settings
from rfs_guardrail.settings import PROXY_MODEL

RETURNS = "Goods can be sent back within 14 days of delivery."
PASSAGES = ["Our shop in Leeds opens at 9:00.", f"We want you to be happy. {RETURNS} Sale items cannot be returned."]
ASKED = "How long do I have to return something?"
SOUND = "You have two weeks after delivery to send it back."
OTHERS = [f"Branch {n} on {street} Road closes at {n % 5 + 4} pm." for n in range(25) for street in ("Mill", "Oak")] * 2


@pytest.fixture(scope="module")
def real():
    return Guard(PROXY_MODEL, device="cpu", examiner=None)  # it would fail the entrance test, which takes long


def test_a_contradiction_is_marked_with_its_passage(real):
    verdict = real.score(ASKED, "You can send it back within 30 days of delivery.", context=PASSAGES)
    (span,) = verdict.spans
    assert (verdict.status, verdict.kind, span.why, verdict.calibrated) == ("flagged", "grounded", "unsupported", True)
    assert span.text in ("30", "30 days")
    assert PASSAGES[span.support.source][span.support.start : span.support.end] == span.support.text == RETURNS
    assert "which its sources do not seem to bear out" in verdict.explanation
    assert not verdict.citations


def test_a_sound_answer_passes_with_a_citation(real):
    answer = f"Thanks for asking! {SOUND}"
    verdict = real.score(ASKED, answer, context=PASSAGES)
    assert (verdict.status, verdict.spans) == ("passed", ())
    assert [(answer[one.start : one.end], one.support.text) for one in verdict.citations] == [(SOUND, RETURNS)]
    assert verdict.steps[0].support.text == RETURNS


def test_an_added_promise_is_unsupported(real):
    verdict = real.score(ASKED, f"{SOUND} We will also give you a free voucher.", context=PASSAGES)
    assert [(span.why, "voucher" in span.text, span.start > len(SOUND)) for span in verdict.spans] == [
        ("unsupported", True, True)
    ]


def test_a_passage_on_another_topic_is_not_said_to_contradict(real):
    hours = ["The gym is open from 6:00 to 22:00 on weekdays and from 8:00 to 18:00 at weekends."]
    verdict = real.score("Is there a sauna?", "Yes, there is a sauna on the second floor.", context=hours)
    assert {span.why for span in verdict.spans} == {"unsupported"}


def test_a_misquoted_tool_result_is_caught_though_reasoning_and_an_earlier_turn_said_it(real):
    messages = [
        {"role": "user", "content": "Who ships my order?"},
        {"role": "assistant", "content": "I think that it is FedEx."},
        {"role": "tool", "content": json.dumps({"status": "shipped", "carrier": "DHL"})},
    ]
    verdict = real.score(messages, "It was shipped with FedEx.", reasoning="Let me look.\n\nThe carrier is FedEx.")
    assert [(span.text, span.origin) for span in verdict.spans] == [("FedEx", 1)]
    assert real.score(messages, "It was shipped with DHL.").status == "passed"


def test_a_hundred_passages_change_neither_verdict(real):
    context = [*OTHERS[:70], PASSAGES[1], *OTHERS[70:]]
    sound, wrong = (real.score(ASKED, text, context=context) for text in (SOUND, SOUND.replace("two", "six")))
    assert (sound.status, wrong.status) == ("passed", "flagged")
    assert sound.citations[0].support.source == wrong.spans[0].support.source == 70
    assert "closest parts" in sound.explanation


def test_a_context_far_past_the_window_is_checked(guard):
    context = " ".join([*OTHERS * 10, RETURNS, *OTHERS])
    verdict = guard.score(ASKED, "Goods can be sent back within 90 days.", context=context)
    assert [(span.support.start, span.support.text) for span in verdict.spans] == [(context.index(RETURNS), RETURNS)]


def test_sources_past_the_limit_are_refused(guard):
    verdict = guard.score(ASKED, SOUND, context="Goods go back. " * 140_000)
    assert (verdict.status, verdict.cause) == ("unscored", "too_long")
    assert "Give fewer passages" in verdict.reason


def test_a_model_without_a_detector_says_what_was_not_compared(guard):
    verdict = guard.score(ASKED, RETURNS, context=PASSAGES)
    assert (verdict.status, verdict.profile, verdict.calibrated) == ("passed", "grounded-portable", False)
    assert "its meaning was not compared" in verdict.explanation
    assert "rfs-guard calibrate" in verdict.to_markdown().partition("For the operator")[2]


def test_a_false_alarm_rate_sets_the_threshold(model, tokenizer):
    guards = [Guard(model, tokenizer, settings=Settings(false_alarm_rate=rate)) for rate in (0.02, 0.4)]
    strict, loose = (one.score(ASKED, SOUND, context=PASSAGES).threshold for one in guards)
    assert strict > 0.5 > loose


def test_answers_are_compared_with_their_sources_under_the_first_profiles_too(model, tokenizer):
    profile = Profile.load(Path(__file__).parent.parent / "stored/profile-1.json")
    verdict = Guard(model, tokenizer, profile=profile).score(ASKED, RETURNS, context=PASSAGES)
    assert (verdict.profile, len(verdict.citations)) == ("grounded-portable", 1)


def test_a_denial_is_compared_with_the_sources_and_flagged(real):
    assert real.score("Has it nuts?", "I don't see any nuts in the ingredients.", context=["Contains nuts."]).spans
    invoices = json.dumps([{"id": "INV-7", "status": "unpaid", "total": 120}])
    messages = [{"role": "user", "content": "Do I have any unpaid invoices?"}, {"role": "tool", "content": invoices}]
    assert real.score(messages, "I found no unpaid invoices.").status == "flagged"


def test_a_citation_mark_and_a_question_back_raise_no_risk(real):
    verdict = real.score(ASKED, f"{SOUND[:-1]} [2]. What is your order number?", context=PASSAGES)
    assert [claim.status for claim in verdict.claims] == ["supported", "no_claim"]


def test_leaving_out_the_late_layers_changes_only_the_raw_signals(real):
    reader, ran = real.scorer.reader, []
    deep = Guard(reader.model, reader.tokenizer, examiner=None, settings=Settings(signals=("perplexity",)))
    records = [{"question": ASKED, "response": text, "context": PASSAGES} for text in (SOUND, "In 7 * 2 = 30 days.")]
    hook = reader.model.model.layers[-1].register_forward_hook(lambda *_: ran.append(True))
    try:
        found = real.score_batch(records)
    finally:
        hook.remove()
    assert (ran, found[0].signals["perplexity"]) == ([], None)
    for verdict, expected in zip(found, deep.score_batch(records), strict=True):
        assert expected.signals["perplexity"] > 1
        assert_same_verdict(
            verdict.model_copy(update={"signals": expected.signals, "claws": expected.claws}), expected, 0.02
        )
