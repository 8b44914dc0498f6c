"""Guard and its policies. A threshold of 1 passes whatever can be checked, and one of 0 flags it."""

import asyncio
import copy
import pickle
import subprocess
import sys
import threading

import pytest
import tiny
import torch
from helpers import QUESTION, RESPONSE

import rfs_guardrail
from rfs_guardrail import (
    Attempt,
    Block,
    BlockedError,
    Chunk,
    Guard,
    InputError,
    Result,
    Retry,
    Settings,
    Verdict,
)
from rfs_guardrail.capture.tap import Tap

CUT_OFF = "<think>First take 17 times"


@pytest.fixture
def scripted(model, tokenizer, monkeypatch):
    def build(threshold, *responses, policy=None, **settings):
        tiny.script(monkeypatch, tokenizer, *responses)
        return Guard(model, tokenizer, policy=policy, settings=Settings(threshold=threshold, **settings))

    return build


def test_a_flagged_verdict_has_steps_sources_and_signals(scripted):
    verdict = scripted(0).score("How many legs have seven ants?", RESPONSE)
    assert (verdict.status, verdict.calibrated, verdict.profile) == ("flagged", False, "portable")
    assert "uncalibrated" in verdict.summary
    assert [step.phase for step in verdict.steps] == ["reasoning"] * 5 + ["answer"] * 2
    assert all(RESPONSE[step.start : step.end] == step.text and 0 < step.risk < 1 for step in verdict.steps)
    assert verdict.signals["rfs"] == max(step.rfs for step in verdict.steps[5:])
    answer = verdict.steps[-1]
    assert answer.sources
    assert all(verdict.steps[source].phase == "reasoning" for source in answer.sources)
    assert Verdict.model_validate_json(verdict.model_dump_json()) == verdict


def test_without_reasoning_the_other_signals_still_score(scripted):
    verdict = scripted(1).score(QUESTION, "<think>\n\n</think>\n\n42")
    assert (verdict.status, verdict.signals["rfs"], verdict.flagged_steps) == ("passed", None, [])
    assert verdict.signals["perplexity"] > 1


@pytest.mark.parametrize(
    ("response", "keys", "cause", "remedy"),
    [
        (CUT_OFF, {}, "truncated", "max_new_tokens"),
        ("It is about", {"finish_reason": "length"}, "truncated", "max_new_tokens"),
        ("", {}, "no_answer", "no answer"),
        (None, {"reasoning": "Oslo.", "finish_reason": "stop"}, "answer_in_reasoning", "reasoning parser"),
        ("x" * 600, {}, "too_long", "max_tokens is 500"),
        ("x" * 70_000, {}, "too_long", "the limit is 500"),
        ("x\n\n" * 11, {}, "too_long", "11 steps, and max_steps is 10"),
    ],
    ids=range(7),
)
def test_what_cannot_be_checked_never_passes(scripted, response, keys, cause, remedy):
    verdict = scripted(1, max_tokens=500, max_steps=10).score(QUESTION, response, **keys)
    assert (verdict.status, verdict.cause) == ("unscored", cause)
    assert remedy in verdict.reason


def test_a_nan_never_passes(tokenizer):
    model = tiny.model()
    model.model.layers[2].mlp.up_proj.weight.data[0, 0] = torch.nan
    guard = Guard(model, tokenizer, settings=Settings(threshold=1))
    assert guard.score(QUESTION, RESPONSE).cause == "not_finite"
    assert guard.generate(QUESTION, max_new_tokens=4, temperature=1).verdict.status == "unscored"


def test_running_out_of_memory_is_unscored_and_the_rest_goes_on(scripted, monkeypatch):
    guard, forward = scripted(1, "42"), Tap.forward

    def greedy(tap, feeds):
        if sum(len(ids) for _, ids in feeds) > 500:
            torch.empty(2**60, dtype=torch.uint8)
        return forward(tap, feeds)

    monkeypatch.setattr(Tap, "forward", greedy)
    verdicts = guard.score_batch([(QUESTION, "42"), (QUESTION, "x" * 600), (QUESTION, "43")])
    assert [verdict.cause for verdict in verdicts] == [None, "out_of_memory", None]
    assert guard.generate("x" * 600).verdict.cause == "out_of_memory"
    assert guard.generate(QUESTION).verdict.status == "passed"


def test_generating_past_a_limit_keeps_the_text(scripted):
    result = scripted(1, "a\n\nb\n\nc\n\nd", max_steps=2).generate(QUESTION)
    assert (result.answer, result.verdict.cause) == ("a\n\nb\n\nc\n\nd", "too_long")
    assert "context is 4,096" in scripted(1, "a").generate("x" * 5000).verdict.reason


def test_a_batch_keeps_its_order_and_survives_bad_records(guard):
    records = [
        {"id": "a", "question": "Z?", "response": RESPONSE},
        {"id": "b", "question": "Q"},
        7,
        ("A?", "\ud800"),
    ]
    verdicts = guard.score_batch([*records, ("Hi", "Hello!")])
    assert [(v.id, v.cause) for v in verdicts] == [
        ("a", "no_evidence"),
        ("b", "bad_record"),
        *[(None, "bad_record")] * 2,
        (None, None),
    ]
    assert "record 1" in verdicts[1].reason
    assert verdicts[0].risk == pytest.approx(guard.score("Z?", RESPONSE).risk, abs=1e-3)


def test_a_record_that_proves_bad_when_tokenized_names_its_place(guard):
    good, bad = guard.score_batch([(QUESTION, "42"), {"prompt": "<think>", "steps": ["a"]}])
    assert (good.cause, bad.cause) == (None, "bad_record")
    assert "record 1: The prompt is empty" in bad.reason


def test_generating_and_scoring_agree(scripted):
    guard = scripted(1, RESPONSE)
    messages = [{"role": "user", "content": [{"type": "text", "text": QUESTION}]}]
    before = copy.deepcopy(messages)
    result = guard.generate(messages)
    assert (result.answer, result.attempts[0].response) == ("Six sevens are 42, both ways.\n\nAnswer: 42", RESPONSE)
    assert result.verdict.signals == pytest.approx(guard.score(QUESTION, RESPONSE).signals, rel=1e-3)
    assert messages == before


def test_the_thinking_budget_closes_reasoning_at_a_sentence_end(scripted):
    result = scripted(1, "<think>It is 3.5 or so.Yes").generate(QUESTION, thinking_budget=4)
    assert result.attempts[0].response == "<think>It is 3.5 or so.\n</think>\n\nYes"


def test_an_answer_that_a_stop_string_empties_does_not_pass(scripted):
    assert scripted(1, "END of it").generate(QUESTION, stop=["END"]).verdict.cause == "no_answer"


def test_a_retry_samples_even_when_greedy_was_asked_for(model, tokenizer):
    guard = Guard(model, tokenizer, policy=Retry(3), settings=Settings(threshold=0))
    first, second = (guard.generate(QUESTION, temperature=0, max_new_tokens=12, seed=5) for _ in range(2))
    assert len({attempt.response for attempt in first.attempts}) == 3
    assert [attempt.verdict for attempt in first.attempts] == [attempt.verdict for attempt in second.attempts]
    assert first.verdict.status == "flagged"
    assert first.verdict.risk == min(attempt.verdict.risk for attempt in first.attempts)


def test_a_vote_adds_up_the_chances_of_answers_that_agree():
    def attempt(answer, risk):
        verdict = Verdict(status="flagged", risk=risk)
        return Attempt(
            answer=answer, reasoning="", response=answer, verdict=verdict, prompt_tokens=0, completion_tokens=0
        )

    attempts = [attempt("Answer: 41", 0.6), attempt("So it is 42.", 0.75), attempt("Answer: 42.0", 0.7)]
    assert Retry(choice="vote").choose(attempts) is attempts[2]
    assert Retry(choice="lowest_risk").choose(attempts) is attempts[0]
    assert Retry(choice="vote").choose([attempt("Answer: 41", 0.1), *attempts[1:]]).answer == "Answer: 41"


def text_of(events):
    return "".join(event.text for event in events if isinstance(event, Chunk))


def test_streams_are_live_under_flag_and_hold_rejected_text_back_otherwise(scripted):
    live = list(scripted(1, "<think>Hm.</think>42").stream(QUESTION))
    assert [(chunk.phase[0], chunk.text) for chunk in live[:-1]] == list(zip("rrraa", "Hm.42", strict=True))
    assert isinstance(live[-1], Result)
    assert text_of(scripted(1, CUT_OFF, "42", policy=Retry()).stream(QUESTION)) == "42"
    drafts = list(scripted(1, CUT_OFF, "42", policy=Retry()).stream(QUESTION, drafts=True))
    assert (text_of(drafts), sum(isinstance(event, Attempt) for event in drafts)) == ("First take 17 times42", 2)
    with pytest.raises(BlockedError):
        next(scripted(0, "41", policy=Block()).stream(QUESTION))


def test_async_forms_give_the_same(scripted):
    guard = scripted(1, "<think>Hm.</think>42")

    async def streamed():
        return [event async for event in guard.astream(QUESTION)]

    async def everything():
        scoring = guard.ascore(QUESTION, "42"), guard.ascore_batch([(QUESTION, "42")])
        return await asyncio.gather(guard.agenerate(QUESTION), streamed(), *scoring)

    verdict = guard.score(QUESTION, "42")
    result, events, *scored = asyncio.run(everything())
    assert result.verdict == events[-1].verdict == guard.generate(QUESTION).verdict
    assert (events[:-1], scored) == (list(guard.stream(QUESTION))[:-1], [verdict, [verdict]])


def test_cancelling_stops_the_work_even_while_text_is_held_back(scripted, monkeypatch):
    guard, forward, passes = scripted(1, "x" * 2000, policy=Block()), Tap.forward, []
    monkeypatch.setattr(Tap, "forward", lambda tap, feeds: passes.append(1) or forward(tap, feeds))

    async def cancel():
        task = asyncio.create_task(guard.agenerate(QUESTION))
        while len(passes) < 3:
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(cancel())
    for thread in threading.enumerate():
        if thread.name.startswith("rfs-guardrail"):
            thread.join()
    assert len(passes) < 10


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: g.generate(" "), "question is empty"),
        (lambda g: g.generate(["hi"]), "list of messages"),
        (lambda g: g.generate("\ud800"), "surrogate"),
        (lambda g: g.generate("Q", max_tokens=3), "max_tokens"),
        (lambda g: g.generate("Q", max_new_tokens=0), "greater than 0"),
        (lambda g: g.generate("Q", policy=Retry), "not a policy"),
        (lambda g: g.generate("Q", sections={"a": "absent"}), "not in the prompt"),
        (lambda g: g.score("Q", 5), "response"),
        (lambda g: g.score("Q", "A", resoning="x"), "Unknown argument"),
        (lambda g: g.score_batch({"question": "Q"}), "use score"),
        (lambda g: Retry(0), "from 1 to"),
        (lambda g: Block(on_unscored="pass"), "'block' or 'flag'"),
        (lambda g: Guard(tiny.model()), "needs its tokenizer"),
        (lambda g: Guard("any", device="cuda:x9z" if not torch.cuda.is_available() else "tpu"), "no device"),
    ],
)
def test_bad_input_is_named(guard, call, message):
    with pytest.raises(InputError, match=message):
        call(guard)


def test_a_real_model_answers(small):
    result = Guard(*small).generate("What is the capital of France? Answer in one sentence.", max_new_tokens=40)
    assert "Paris" in result.answer
    assert result.verdict.status != "unscored"
    assert set(result.verdict.claws) == {"guideline", "problem", "response"}


def test_public_names_exist_and_importing_them_is_light():
    assert all(getattr(rfs_guardrail, name) for name in rfs_guardrail.__all__)
    code = "import sys, rfs_guardrail.adapters.cli; sys.exit(bool({'torch', 'transformers'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_blocked_error_can_cross_processes(scripted):
    with pytest.raises(BlockedError) as caught:
        scripted(0, "A", policy=Block()).generate(QUESTION)
    assert pickle.loads(pickle.dumps(caught.value)).result == caught.value.result
