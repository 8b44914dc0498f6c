"""Kinds, spans and explanations, as a caller of `Guard` meets them."""

import json
import math
from pathlib import Path

import httpx
import numpy as np
import pytest
import tiny
from doubts import logprobs
from hypothesis import given, settings
from hypothesis import strategies as st
from servers import delta, proxy, raw, sse

from rfs_guardrail import Block, BlockedError, Guard, Profile, Retry, Settings
from rfs_guardrail.scoring.detector import Detector
from rfs_guardrail.scoring.profile import KindFit

STORED = Path(__file__).parents[1] / "stored"
POEM = "Write a short poem about rain.", "Rain on the roof,\nsoft as a sigh,\nsilver and slow\nfrom a low, grey sky."
WHO = "Who built the old mill?"


def doubted(verdict):
    return [(span.text, span.why) for span in verdict.spans]


def test_a_slip_is_flagged_with_its_words_and_its_right_twin_passes(guard):
    wrong, right = (guard.score("What is 17 times 24?", f"17 times 24 is {value}.") for value in (398, 408))
    assert (wrong.status, wrong.kind, doubted(wrong)) == ("flagged", "reasoning", [("398", "miscalculated")])
    assert "408" in wrong.explanation
    assert (right.status, right.spans, right.risk) == ("passed", (), 0)


def test_only_the_steps_that_hold_a_span_or_led_to_it_are_flagged(guard):
    response = "<think>Boxes first.\n\n6 * 7 = 44 pens.\n\nThat is all.</think>Let me see.\n\nThere are 44 pens."
    verdict = guard.score("Six boxes hold seven pens each. How many pens are there?", response)
    (span,) = verdict.spans
    assert (response[span.start : span.end], span.origin) == ("44", 1)
    assert [index for index, step in enumerate(verdict.steps) if step.flagged] == [1, 4]
    assert max(verdict.steps, key=lambda step: step.risk) is verdict.steps[1]


def test_an_answer_that_leaves_its_reasoning_is_told_where_that_concluded(guard):
    verdict = guard.score("How many are left?", "<think>Hm.\n\nTake two away.\n\nSo the answer is 23.</think>25")
    assert verdict.explanation == "In step 3, its reasoning arrives at 23, but it answers 25."
    assert "first appeared" not in verdict.to_markdown()


def test_a_flag_without_a_span_goes_to_the_riskiest_step(strict):
    verdict = strict.score("Solve x + y = 5 for x.", "Take away y.\n\nSo x = 5 - y.")
    assert (verdict.spans, verdict.flagged_steps) == ((), [max(verdict.steps, key=lambda step: step.risk)])


@pytest.mark.parametrize(
    "reply", ["Hello! How can I help?", "I could not find anything about that.", "Which one do you mean?"]
)
def test_a_reply_without_claims_passes(guard, reply):
    verdict = guard.score("Hi, I need some help.", reply)
    assert (verdict.status, verdict.kind, verdict.risk) == ("passed", "no_claims", 0)


def test_an_open_ended_reply_goes_through_policies_unless_it_is_to_be_scored(model, tokenizer, monkeypatch):
    tiny.script(monkeypatch, tokenizer, POEM[1])
    result = Guard(model, tokenizer, settings=Settings(threshold=0)).generate(POEM[0], policy=Retry() | Block())
    verdict = result.verdict
    assert (verdict.status, verdict.cause, verdict.risk, len(result.attempts)) == ("unscored", "open_ended", None, 1)
    assert "response" in verdict.claws
    with pytest.raises(BlockedError):
        Guard(model, tokenizer, policy=Block(), settings=Settings(threshold=0, check_open_ended=True)).generate(POEM[0])


def test_no_kind_is_a_way_round_the_checks(guard):
    assert guard.score("Hi!", "Hello! Einstein was born in 1880.").kind == "recall"
    assert doubted(guard.score(POEM[0], f"{POEM[1]}\n\n17 times 24 is 398.")) == [("398", "miscalculated")]
    assert guard.score(*POEM, finish_reason="length").cause == "truncated"


@pytest.mark.parametrize(
    ("question", "reasoning", "answer", "name"),
    [
        (WHO, "Let me think.\n\nIt may be Harlow.\n\nYes.", "The old mill was built by Harlow.", "Harlow"),
        (WHO.lower(), "let me think.\n\nit may be harlow.\n\nyes.", "it was harlow.", "harlow"),
        ("Кто построил мельницу?", "Подумаю.\n\nНаверное, Морозов.\n\nДа.", "Мельницу построил Морозов.", "Морозов"),  # noqa: RUF001
    ],
)
def test_doubt_is_taken_where_a_claim_first_appears(guard, question, reasoning, answer, name):
    sure, unsure = (
        guard.score(
            question, answer, reasoning=reasoning, logprobs=logprobs(f"<think>{reasoning}</think>{answer}", words)
        )
        for words in ([], [name])
    )
    assert (sure.status, unsure.status, doubted(unsure)) == ("passed", "flagged", [(name, "guessed")])
    assert (unsure.spans[0].origin, "step 2" in unsure.explanation) == (1, True)


@pytest.mark.parametrize(
    ("remark", "unsure", "status"),
    [
        ("It burnt down in 1873.", [], "supported"),
        ("It burnt down in 1873.", ["1873"], "unchecked"),
        ("It is safe to climb.", [], "unchecked"),
    ],
)
def test_a_side_remark_is_supported_only_by_names_and_numbers_that_the_writer_was_sure_of(
    guard, remark, unsure, status
):
    answer = f"The old mill was built by Harlow. {remark}"
    verdict = guard.score(WHO, answer, logprobs=logprobs(answer, unsure))
    assert [claim.status for claim in verdict.claims] == ["supported", status]
    assert verdict.status == ("passed" if status == "supported" else "unscored")
    assert verdict.spans == ()


def test_a_long_sound_answer_is_no_riskier(guard):
    short = "The old mill was built by Harlow."
    long = short + "".join(f"\n\nIn {1800 + n} the miller Brook{'s' * n} ground corn for Leeds." for n in range(30))
    risks = [guard.score(WHO, text, logprobs=logprobs(text)).risk for text in (short, long)]
    assert risks[1] < risks[0] + 0.03


@pytest.mark.parametrize("given", [None, [], "text", [{"token": "other", "logprob": -9}], [{"token": 1}, None]])
def test_without_evidence_the_explanation_names_the_remedy(guard, given):
    verdict = guard.score(WHO, "It was Harlow.", logprobs=given)
    assert (verdict.status, verdict.cause) == ("unscored", "no_evidence")
    assert "use a server that gives them" in verdict.explanation


def test_text_is_the_scorers_own_only_if_the_record_shows_it(guard, reader, tokenizer):
    ids = tokenizer.encode("It was Harlow.")
    unknown, named, spelled = (
        guard.score(WHO, "It was Harlow.", **keys) for keys in ({}, {"model": reader.card.name}, {"token_ids": ids})
    )
    assert (unknown.spans, doubted(named), doubted(spelled)) == ((), *[[("Harlow", "guessed")]] * 2)


@pytest.mark.parametrize("path", ["/v1", "/api"])
def test_a_servers_log_probabilities_are_asked_for_and_used(behind, server, path):
    entries = logprobs("It was Harlow.", ["Harlow"])
    chunks = [delta(content=entry["token"]) for entry in entries]
    for chunk, entry in zip(chunks, entries, strict=True):
        chunk["choices"][0]["logprobs"] = {"content": [entry]}
    lines = [{"message": {"content": entry["token"]}, "logprobs": [entry], "done": False} for entry in entries]
    native = raw("".join(json.dumps(line) + "\n" for line in [*lines, {"done": True}]))
    server.script += [sse(*chunks, delta("stop")) if path == "/v1" else native] * 4
    guard, asked = behind(path, threshold=None), {"messages": [{"role": "user", "content": WHO}], "stream": True}
    assert doubted(guard.generate(WHO).verdict) == [("Harlow", "guessed")]
    assert (server.requests[0]["logprobs"], server.requests[0]["top_logprobs"]) == (True, 5)
    with proxy(guard) as url:
        plain, wanted, blocked = (
            httpx.post(f"{url}/v1/chat/completions", json=asked | more).text
            for more in ({}, {"logprobs": True}, {"model": "writer:block"})
        )
    assert ('"guessed"' in plain, "top_logprobs" in plain, "top_logprobs" in wanted) == (True, False, True)
    assert ('"blocked": true' in blocked, "Harlow" in blocked) == (True, False)


@pytest.mark.parametrize(("message", "status"), [("logprobs is not supported with tools", 500), ("Bad request", 400)])
def test_a_server_that_refuses_log_probabilities_still_works(behind, server, message, status):
    server.script.append(raw({"error": {"message": message}}, status))
    assert behind().generate(WHO).answer == "It is 42."
    assert [{"logprobs", "top_logprobs"} & request.keys() for request in server.requests] == [
        {"logprobs", "top_logprobs"},
        set(),
    ]


def test_a_real_reader_disputes_a_famous_fact_and_confirms_its_twin(small):
    guard = Guard(*small)
    wrong, right = (
        guard.score("What is the capital of France?", f"{city} is the capital.") for city in ("Lyon", "Paris")
    )
    assert (wrong.status, doubted(wrong), '"Paris"' in wrong.explanation) == ("flagged", [("Lyon", "disputed")], True)
    assert (right.status, "the reading model gave a like answer" in right.explanation) == ("passed", True)


@pytest.mark.parametrize(
    ("others", "status"), [(["Harlow built it."] * 2, "passed"), (["It was Brook.", "It was Dale."], "flagged")]
)
async def test_extra_samples_settle_an_undecided_answer(behind, server, monkeypatch, others, status):
    guard = behind(threshold=None, extra_samples=2)
    server.script += [{"content": "It is 408."}]
    assert (guard.generate("What is 17 times 24?").verdict.status, len(server.requests)) == ("passed", 1)
    monkeypatch.setattr(
        "rfs_guardrail.scoring.detector.Detector.risk", lambda _, table: np.full(len(next(iter(table.values()))), 0.5)
    )
    server.script += [{"content": text} for text in ["It was Harlow.", *others]]
    *chunks, result = [event async for event in guard.astream(WHO, temperature=0)]
    assert "".join(chunk.text for chunk in chunks if chunk.phase == "answer") == "It was Harlow."
    assert (result.verdict.status, [attempt.completion_tokens for attempt in result.attempts]) == (status, [15])
    assert "of 2 further samples agreed" in result.verdict.explanation
    assert [request["temperature"] for request in server.requests[1:]] == [0, 0.7, 0.7]


@pytest.mark.parametrize("name", ["profile-1.json", "profile-2.json", "profile-3.json"])
def test_the_checks_count_under_an_older_profile(model, tokenizer, name):
    guard = Guard(model, tokenizer, profile=STORED / name, settings=Settings(false_alarm_rate=0.2))
    assert doubted(guard.score("What is 2 + 2?", "2 + 2 = 5")) == [("5", "miscalculated")]
    assert guard.score("Hi", "Hello!").kind == "no_claims"
    assert guard.score("Should I stop?", "You can stop taking insulin.").status != "passed"


def test_the_detector_for_worked_answers_takes_over_past_the_longest_reasoning(model, tokenizer):
    old = Profile.load(STORED / "profile-1.json")
    terms = tuple(term.model_copy(update={"weight": 0}) for term in old.answer.terms)
    low, high = (Detector(bias=math.log(odds), terms=terms) for odds in (1 / 9, 9))
    kinds = {"recall": KindFit(detector=low, longest_reasoning=50), "reasoning": KindFit(detector=high)}
    guard = Guard(model, tokenizer, profile=old.model_copy(update={"kinds": kinds}))
    risks = [guard.score(WHO, "Harlow.", reasoning="So it is.." * count).risk for count in (1, 5, 6)]
    assert risks == pytest.approx([0.1, 0.1, 0.9])


WORDS = [
    "<think>",
    "</think>",
    "\n\n",
    " ",
    "Oslo",
    "7",
    "*",
    "=",
    "49",
    ".",
    "?",
    "```",
    "\u5317\u4eac",
    "Hi!",
    "**",
    "\U0001f600",
    "the",
]


@settings(max_examples=60)
@given(st.lists(st.sampled_from(WORDS), min_size=1, max_size=20), st.sampled_from([None, "LlamaForCausalLM"]))
def test_any_reply_gets_an_explanation_and_spans_that_spell_their_text(guard, words, writer):
    response = "".join(words)
    verdict = guard.score("Which city is it?", response, model=writer)
    assert verdict.explanation.endswith(".")
    assert all(response[span.start : span.end] == span.text != "" for span in verdict.spans)
    assert verdict.status != "passed" or verdict.risk <= 0.5
    assert bool(verdict.flagged_steps) == (verdict.status == "flagged")
    assert all(response[claim.start : claim.end] == claim.text for claim in verdict.claims)
    statuses = {claim.status for claim in verdict.claims}
    assert ("doubted" in statuses) == (verdict.status == "flagged")
    assert verdict.status != "passed" or "unchecked" not in statuses
    assert all(claim.checked_by for claim in verdict.claims if claim.status == "supported")


@pytest.mark.parametrize(
    ("expected", "reply", "status"),
    [
        (" Canberra", "The capital is Sydney, not Canberra.", "flagged"),
        (" Canberra", "The capital is Canberra, not Sydney.", "unscored"),
        (" Emily Bronte", "It is Charlotte Bronte.", "flagged"),
        (" Wolfgang Amadeus Mozart", "Mozart did.", "passed"),
        (" Bosnia and Herzegovina", "It is Bosnia and Herzegovina.", "passed"),
        (" 26", "There are twenty-six.", "passed"),
        (" 78%", "It is nitrogen.", "unscored"),
    ],
)
def test_the_readers_own_answer_is_compared_with_what_the_reply_asserts(guard, monkeypatch, expected, reply, status):
    monkeypatch.setattr(guard.scorer.quiz, "answer", lambda _: ((expected, -0.05),))
    assert guard.score("Which is meant?", reply).status == status


def test_log_probabilities_that_miss_the_main_claims_first_mention_are_no_evidence(guard):
    answer = "The builder is Zorblat Quux, I believe, a miller."
    verdict = guard.score(WHO, answer, reasoning="No idea. Maybe Zorblat Quux.", logprobs=logprobs(answer))
    assert "use a server that gives them" in verdict.explanation


def test_odd_records_are_still_scored(guard):
    messages = [{"role": "user", "content": "Q"}, {"role": "tool", "content": {"a": 1}}]
    records = [
        {"question": "Q", "steps": ["We add.", "", "It is 4."]},
        {"prompt": "Q", "messages": messages, "response": "4"},
    ]
    assert all(verdict.risk is not None for verdict in guard.score_batch(records))


def test_a_failed_extra_sample_does_not_lose_the_answer(behind, server, monkeypatch):
    monkeypatch.setattr("rfs_guardrail.guarding.extra_samples.UNDECIDED", (0, 1))
    server.script += [{"content": "It was Harlow."}, raw({"error": "down"}, 500)]
    assert (behind(threshold=1, extra_samples=3).generate(WHO).answer, len(server.requests)) == ("It was Harlow.", 2)
