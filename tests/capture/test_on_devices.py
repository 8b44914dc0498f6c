"""The kernels of real accelerators, against float32 on the CPU. `benchmarks/gpu.py` runs these on CUDA."""

import warnings

import pytest
import tiny
import torch
from devices import MOST_SYNCS, NEEDS_CUDA, REAL_DEVICES
from helpers import QUESTION, RESPONSE, assert_same_reliance, read, read_beside_passages

from rfs_guardrail import Guard, Settings
from rfs_guardrail.capture.attention import Mask, Rule, attend, slabs
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.checks.examining.examiner import Question, Topic
from rfs_guardrail.checks.examining.local import Depth, LocalExaminer

PASSAGES = ["Six times seven is 42.", "Seven is prime."]


@pytest.mark.parametrize("device", REAL_DEVICES)
@pytest.mark.parametrize("steps", [20, 150])  # fewer than a head is wide, and more
@pytest.mark.parametrize("kind", ["qwen3", "mistral"])
def test_fused_sums_in_sixteen_bits_are_those_of_float32(kind, steps, device, tokenizer, monkeypatch):
    model = tiny.model(kind, head_dim=128, num_hidden_layers=2, initializer_range=0.05).bfloat16().float()
    record = (QUESTION, "x y\n\n" * steps + "42")
    (expected,) = read(Reader(model, tokenizer, Settings()), record)
    monkeypatch.setattr("rfs_guardrail.capture.totals.prefers_fused", lambda _: True)
    (found,) = read(Reader(model.to(device, torch.bfloat16), tokenizer, Settings()), record)
    torch.testing.assert_close(found.attention, expected.attention, atol=0.01, rtol=0.15)
    torch.testing.assert_close(found.attention["sum"].sum(2), expected.attention["sum"].sum(2), atol=0, rtol=0.01)


@pytest.mark.parametrize("device", REAL_DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_one_query_beside_sinks_keeps_its_precision(dtype, device):
    random = torch.Generator().manual_seed(0)
    parts = [(3 * torch.randn(heads, n, 64, generator=random)).to(dtype) for heads, n in ((8, 1), (2, 501), (2, 501))]
    sinks = torch.arange(8.0) * 4
    rule, wide = Rule(Mask(), 0.11, sinks=sinks), [part.float() for part in parts]
    rule_there, there = Rule(Mask(), 0.11, sinks=sinks.to(device)), [part.to(device) for part in parts]
    ((_, _, expected),) = slabs(rule, *wide[:2])
    ((_, _, found),) = slabs(rule_there, *there[:2])
    torch.testing.assert_close(found.cpu(), expected, atol=1e-3, rtol=0)
    torch.testing.assert_close(attend(rule_there, *there).float().cpu(), attend(rule, *wide), atol=0.06, rtol=0)


@pytest.mark.parametrize("device", REAL_DEVICES[1:])
def test_verdicts_and_the_examiners_states_are_those_of_the_cpu(device, tokenizer):
    def measured(model):
        guard = Guard(model, tokenizer, examiner=None)
        risks = [guard.score(QUESTION, RESPONSE).risk, guard.score(QUESTION, "It is 42.", context=PASSAGES).risk]
        questions = [Question(Topic("sources", ()), f"{PASSAGES} {claim}") for claim in ("It is 42.", "No, 41.")]
        replies = LocalExaminer(guard.scorer.reader, {"sources": Depth(2)}).ask(questions)
        return torch.tensor(risks), [reply.state for reply in replies]

    torch.testing.assert_close(measured(tiny.model().to(device)), measured(tiny.model()), atol=5e-3, rtol=5e-3)


@pytest.mark.parametrize("device", REAL_DEVICES[1:])
def test_reliance_on_passages_is_that_of_the_cpu(device, tokenizer):
    readers = [Reader(tiny.model().to(place), tokenizer, Settings()) for place in (device, "cpu")]
    assert_same_reliance(*(read_beside_passages(reader, "It is 42, as the text says.") for reader in readers))


@NEEDS_CUDA
@pytest.mark.parametrize("context", [None, PASSAGES])
def test_cuda_itself_counts_few_syncs_for_a_scored_answer(context, tokenizer):
    guard = Guard(tiny.model("qwen3", num_hidden_layers=36).to("cuda"), tokenizer, examiner=None)
    guard.score(QUESTION * 4, RESPONSE)  # so that the cache of prefixes is asked
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            verdict = guard.score(QUESTION * 5, RESPONSE, context=context)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    syncs = [f"{one.filename}:{one.lineno}" for one in caught if "called a synchronizing" in str(one.message)]
    assert verdict.risk is not None
    assert 0 < len(syncs) <= MOST_SYNCS, syncs
