"""Bounded memory changes no verdict, and what does not fit is refused."""

import sys
import weakref

import pytest
import tiny
import torch
from helpers import QUESTION, RESPONSE, assert_same_evidence, read

from rfs_guardrail import Guard, InputError, Retry, RFSSettings, Settings
from rfs_guardrail.capture.evidence import Evidence
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.capture.tap import Tap
from rfs_guardrail.model import memory
from rfs_guardrail.scoring.submission import Submission
from rfs_guardrail.signals.rfs import routing_focus


def numbers(verdict):
    return [verdict.risk, *verdict.signals.values(), *verdict.claws.values(), *(step.risk for step in verdict.steps)]


@pytest.mark.parametrize("rfs", [RFSSettings(similarity=0), RFSSettings(step_pool="max", heads=3, similarity=0)])
def test_a_verdict_is_that_of_all_heads(model, tokenizer, rfs):
    guard = Guard(model, tokenizer, settings=Settings(rfs=rfs))
    (whole,) = read(guard.scorer.reader)
    expected = guard.scorer.score([Submission((QUESTION, RESPONSE), read=(whole.trace, whole))])[0].verdict
    assert not whole.lean
    assert numbers(guard.score(QUESTION, RESPONSE)) == pytest.approx(numbers(expected), abs=1e-5)


def test_past_the_budget_writing_is_followed_by_a_second_pass(guard, tokenizer, monkeypatch):
    tiny.script(monkeypatch, tokenizer, RESPONSE)
    expected = guard.generate(QUESTION).verdict
    monkeypatch.setattr("rfs_guardrail.capture.plan._ALL_HEADS_BYTES", 500)
    assert numbers(guard.generate(QUESTION).verdict) == pytest.approx(numbers(expected), rel=1e-3)


def test_saved_lean_evidence_refuses_settings_that_it_cannot_serve(model, tokenizer, tmp_path, monkeypatch):
    two_heads = RFSSettings(heads=2, similarity=0)
    expected = routing_focus(read(Reader(model, tokenizer, Settings()))[0], two_heads).steps
    monkeypatch.setattr("rfs_guardrail.capture.plan._ALL_HEADS_BYTES", 500)
    read(Reader(model, tokenizer, Settings()))[0].save(tmp_path / "lean")
    lean = Evidence.load(tmp_path / "lean")
    assert routing_focus(lean, two_heads).steps == pytest.approx(expected, abs=1e-5)
    assert min(expected) > 0
    with pytest.raises(InputError, match="Read the trace again"):
        routing_focus(lean, RFSSettings(heads=12))


def test_two_thousand_steps_are_scored_and_more_are_refused(tokenizer):
    guard = Guard(tiny.model(max_position_embeddings=9_000, num_hidden_layers=2), tokenizer)
    scored, refused = (guard.score(QUESTION, "<think>" + "x\n\n" * count + "</think>y") for count in (1_999, 2_100))
    assert (len(scored.steps), scored.cause, scored.steps[-1].phase) == (2_000, "no_evidence", "answer")
    assert 0 < max(scored.steps[-1].sources) < 1_999
    assert "2,101 steps, and max_steps is 2,048" in refused.reason


@pytest.mark.parametrize("kind", tiny.ARCHITECTURES)
def test_feed_forward_layers_give_the_same_in_slices(kind, tokenizer, monkeypatch):
    reader = Reader(tiny.model(kind), tokenizer, Settings())
    (whole,) = read(reader)
    monkeypatch.setattr("rfs_guardrail.capture.tap._CPU_ROWS", 37)
    assert_same_evidence(read(reader)[0], whole)


@pytest.fixture
def container(tmp_path, monkeypatch):
    """Puts the process in a control group whose parent has this much room, half of it in cached files."""

    def limit(room, version=2):
        controller = "" if version == 2 else "memory"
        parent = tmp_path / controller / "service"
        (parent / "worker").mkdir(parents=True)
        names = ("max", "current") if version == 2 else ("limit_in_bytes", "usage_in_bytes")
        for folder, most in ((parent, 2**30), (parent / "worker", "max")):
            for name, value in zip(names, (most, 2**30 - room // 2), strict=True):
                (folder / f"memory.{name}").write_text(f"{value}\n")
            (folder / "memory.stat").write_text(f"anon 7\n{'total_' * (version == 1)}inactive_file {room // 2}\n")
        (tmp_path / "own").write_text(f"3:cpu:/other\n{4 * (version == 1)}:{controller}:/service/worker\n")
        monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
        monkeypatch.setattr(memory, "_GROUPS", tmp_path)

    return limit


@pytest.mark.parametrize("version", [1, 2])
def test_free_memory_keeps_within_a_containers_limit(container, version):
    container(4_000, version)
    assert memory.free_memory() == 4_000


@pytest.mark.skipif(sys.platform != "linux", reason="other systems swap or refuse an allocation")
def test_a_pass_that_would_get_the_process_killed_is_not_started(guard, container, monkeypatch):
    container(1_000_000)
    monkeypatch.setattr(memory, "_NOT_WORTH_ASKING", 0)
    verdicts = guard.score_batch([(QUESTION, "42"), (QUESTION, "x" * 2_000), (QUESTION, "43")])
    assert [verdict.cause for verdict in verdicts] == [None, "out_of_memory", None]
    assert "tokens need about 3 MB, and 1 MB is free" in verdicts[1].reason
    assert guard.generate("x" * 2_000).verdict.cause == "out_of_memory"
    assert guard.generate(QUESTION, max_new_tokens=3).verdict.cause == "truncated"


def test_what_a_failed_pass_held_is_freed_before_the_next(guard, monkeypatch):
    forward, held = Tap.forward, []

    def once_too_much(tap, feeds):
        if not held or any(reference() is not None for reference in held):
            large = torch.zeros(1)
            held.extend([weakref.ref(large), weakref.ref(feeds[0][0])])
            raise torch.OutOfMemoryError
        return forward(tap, feeds)

    monkeypatch.setattr(Tap, "forward", once_too_much)
    assert [verdict.cause for verdict in guard.score_batch([(QUESTION, f"{n}") for n in range(4)])] == [None] * 4


def test_writing_into_the_end_of_the_context_is_named_and_not_retried(tokenizer, monkeypatch):
    tiny.script(monkeypatch, tokenizer, "x" * 200)
    guard = Guard(tiny.model(max_position_embeddings=100), tokenizer, policy=Retry(3))
    (attempt,) = guard.generate(QUESTION).attempts
    assert "101 tokens, and the model's context is 100" in attempt.verdict.reason
    assert attempt.answer.startswith("xxx")


def test_a_huge_prompt_is_refused_without_being_tokenized_whole(guard, monkeypatch):
    monkeypatch.setattr("rfs_guardrail.decoding.completion.encode_prompt", None)
    assert "characters; the limit is 4,096 tokens" in guard.generate("x" * 3_000_000).verdict.reason
