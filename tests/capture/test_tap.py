"""The tap against eager attention."""

import copy
import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import reference
import tiny
import torch
from accelerate import dispatch_model
from devices import REAL_DEVICES
from helpers import QUESTION, RESPONSE, assert_same_evidence, read, write
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM, AutoModelForImageTextToText

from rfs_guardrail import RFSSettings, Settings
from rfs_guardrail.capture.attention import Mask, Rule, attend, slabs
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.capture.tap import Tap
from rfs_guardrail.errors import UnsupportedModelError
from rfs_guardrail.signals.claws import section_shares

CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": QUESTION}]


def assert_like_eager(model, tokenizer, evidence):
    full = reference.eager(model, tokenizer, evidence)
    close = {"atol": 2e-3, "rtol": 2e-3}
    np.testing.assert_allclose(evidence.between_steps("sum"), reference.between_steps(full, "sum"), **close)
    chosen = full.logprobs[np.arange(len(full.response)), evidence.tokens["id"]]
    np.testing.assert_allclose(evidence.tokens["logprob"], chosen, **close)
    np.testing.assert_allclose(evidence.tokens["entropy"], -(np.exp(full.logprobs) * full.logprobs).sum(1), **close)
    for layer, pool in ((1, "mean"), (2, "last"), (3, "mean")):
        np.testing.assert_allclose(evidence.embeddings(layer, pool), reference.embeddings(full, layer, pool), **close)
    assert section_shares(evidence) == pytest.approx(reference.claws(full, 4), abs=1e-4)


@pytest.mark.parametrize("device", REAL_DEVICES)
@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("kind", tiny.ARCHITECTURES)
def test_batched_rescoring_equals_eager_attention(kind, fused, device, tokenizer, monkeypatch):
    monkeypatch.setattr("rfs_guardrail.capture.totals.prefers_fused", lambda _: fused)
    model = tiny.model(kind).to(device)
    records = [(CHAT, RESPONSE), (CHAT, "Short.\n\nVery."), (QUESTION * 9, "42"), ("Why?", RESPONSE)]
    for evidence in read(Reader(model, tokenizer, Settings()), *records):
        assert_like_eager(model, tokenizer, evidence)


@pytest.mark.parametrize("kind", ["llama", "gemma2", "gpt_oss"])
def test_a_long_run_is_pooled_one_key_head_at_a_time(kind, tokenizer, monkeypatch):
    model, settings = tiny.model(kind), Settings(rfs=RFSSettings(step_pool="max"))
    (together,) = read(Reader(model, tokenizer, settings))
    monkeypatch.setattr("rfs_guardrail.capture.pooling._LONG_RUN", 0)
    (apart,) = read(Reader(model, tokenizer, settings))
    assert_like_eager(model, tokenizer, apart)
    assert_same_evidence(apart, together)


@pytest.mark.parametrize("device", REAL_DEVICES)
@pytest.mark.parametrize("kind", tiny.ARCHITECTURES)
def test_evidence_gathered_while_decoding_equals_rescored_evidence(kind, device, tokenizer, monkeypatch):
    monkeypatch.setattr("rfs_guardrail.capture.sequences._POOL_EVERY", 16)
    monkeypatch.setattr("rfs_guardrail.capture.sequences._SPARE_TOKENS", 5)
    responses = ["<think>Six by 7 \u00d7 1.\n\n, .\n\n$$ 4\n\n2 $$</think>It is 42.\n\nAnswer: 42", "No.\n\nNot 41."]
    tiny.script(monkeypatch, tokenizer, *responses)
    settings = Settings(rfs=RFSSettings(step_pool="max" if kind == "llama" else "mean"))
    reader = Reader(tiny.model(kind).to(device), tokenizer, settings)
    questions = [CHAT, [CHAT[0], {"role": "user", "content": "What is 41?"}]]
    rescored = read(reader, *zip(questions, responses, strict=True))
    for completion, expected in zip(write(reader, *questions, width=2), rescored, strict=True):
        assert_same_evidence(completion.result[1], expected)


@pytest.mark.parametrize("kind", tiny.ARCHITECTURES)
def test_greedy_decoding_writes_what_generate_writes(kind, tokenizer):
    model = tiny.model(kind)
    (completion,) = write(Reader(model, tokenizer, Settings()), QUESTION, max_new_tokens=12, repetition_penalty=1.3)
    prompt = torch.tensor([completion.ids[: completion.prompt_size]])
    expected = model.generate(prompt, max_new_tokens=12, do_sample=False, repetition_penalty=1.3)[0].tolist()
    assert completion.written
    assert completion.ids in (expected, expected[:-1] if expected[-1] == tokenizer.eos_token_id else None)


def test_long_context_rope_switches_as_in_a_whole_pass(tokenizer, monkeypatch):
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    model = tiny.model("phi3", original_max_position_embeddings=64, rope_parameters=rope)
    before = copy.deepcopy(dict(model.named_buffers()))
    tiny.script(monkeypatch, tokenizer, "It is 42.\n\nSix sevens make that, and no more.")
    evidence = write(Reader(model, tokenizer, Settings()), QUESTION)[0].result[1]
    torch.testing.assert_close(dict(model.named_buffers()), before)
    expected = reference.between_steps(reference.eager(model, tokenizer, evidence), "sum")
    np.testing.assert_allclose(evidence.between_steps("sum"), expected, atol=2e-3)


def test_the_text_model_inside_a_multimodal_one_is_read(tokenizer):
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = tiny.SHAPE | tiny.ARCHITECTURES["gemma3_text"]
    config = AutoConfig.for_model("gemma3", text_config=text, vision_config=vision)
    model = AutoModelForImageTextToText.from_config(config, attn_implementation="eager").eval()
    assert_like_eager(model, tokenizer, read(Reader(model, tokenizer, Settings()))[0])


def test_a_real_model_equals_eager_attention(small):
    model = copy.deepcopy(small[0])
    model.set_attn_implementation("eager")
    (evidence,) = read(Reader(*small, Settings()))
    full = reference.eager(model, small[1], evidence)
    np.testing.assert_allclose(evidence.between_steps("sum"), reference.between_steps(full, "sum"), atol=1e-3)


def test_earlier_steps_do_not_see_the_last_token(reader):
    first, second = read(reader, (QUESTION, RESPONSE), (QUESTION, RESPONSE[:-1] + "3"))
    torch.testing.assert_close(first.between_steps("sum")[:, :-1], second.between_steps("sum")[:, :-1])
    assert not torch.allclose(first.between_steps("sum")[:, -1], second.between_steps("sum")[:, -1])
    assert first.between_steps("sum").triu(1).max() == 0


def test_the_last_hidden_state_is_normed_once(model, tokenizer):
    (evidence,) = read(Reader(model, tokenizer, Settings(rfs=RFSSettings(layer=-1))))
    expected = reference.embeddings(reference.eager(model, tokenizer, evidence), -1, "mean")
    np.testing.assert_allclose(evidence.embeddings(-1), expected, atol=1e-3)


@pytest.mark.parametrize("device", REAL_DEVICES)
def test_float16_products_do_not_overflow(device):
    huge = torch.full((2, 5, 64), 40.0, dtype=torch.float16, device=device)
    rule = Rule(Mask(), 0.125)
    ((_, _, weights),) = slabs(rule, huge, huge)
    torch.testing.assert_close(weights[0, -1].cpu(), torch.full((5,), 0.2))
    torch.testing.assert_close(attend(rule, huge, huge, huge), huge)


@pytest.mark.parametrize("kind", ["llama", "gemma2"])
def test_no_token_by_token_matrix_and_no_whole_logits(kind, tokenizer):
    shapes = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            shapes.append(getattr(result, "shape", ()))
            return result

    reader = Reader(tiny.model(kind), tokenizer, Settings())
    with Watch():
        (evidence,) = read(reader, (QUESTION, "A step of some length.\n\n" * 50))
    assert len(evidence.tokens["id"]) == 1200
    assert not [shape for shape in shapes if sum(size > 600 for size in shape) > 1]
    assert not [shape for shape in shapes if 272 in shape[-1:] and max(shape) > 600]


def test_a_shared_prompt_prefix_is_read_once(model, tokenizer):
    fed = []
    hook = model.get_input_embeddings().register_forward_pre_hook(lambda _, args: fed.append(args[0].numel()))
    reader = Reader(model, tokenizer, Settings(batch_tokens=700))
    records = [("Context. " * 60 + question, "Yes.\n\nSo.") for question in ("A?", "B?", "B!", "C?") * 3]
    fed.clear()
    together = read(reader, *records)
    hook.remove()
    assert len(fed) == 2
    assert sum(fed) < 800
    for record, evidence in zip(records[:4], together, strict=False):
        assert_same_evidence(evidence, read(reader, record)[0])


def test_threads_share_a_model_and_leave_it_unchanged(tokenizer):
    model = tiny.model("qwen3", attention_dropout=0.5).train()
    model.set_attn_implementation("sdpa")

    def state():
        return [{k: copy.copy(v) if isinstance(v, dict) else v for k, v in vars(m).items()} for m in model.modules()]

    before, config, randomness = state(), copy.deepcopy(vars(model.config)), torch.get_rng_state()
    reader = Reader(model, tokenizer, Settings())
    jobs = [
        lambda: read(reader)[0],
        lambda: read(reader, ("Why?", RESPONSE[:-9]))[0],
        lambda: write(reader, QUESTION, max_new_tokens=20, temperature=1, seed=1)[0].result[1],
    ]
    serial = [job() for job in jobs]
    with ThreadPoolExecutor(3) as pool:
        for found, expected in zip(pool.map(lambda job: job(), jobs * 3), serial * 3, strict=True):
            assert_same_evidence(found, expected, 1e-5)
    assert state() == before
    assert vars(model.config) == config
    assert torch.equal(torch.get_rng_state(), randomness)


def test_a_model_spread_over_devices_by_accelerate(model_folder, reader, tokenizer, tmp_path):
    places = dict.fromkeys(("model.embed_tokens", "model.norm", "model.rotary_emb", "lm_head"), "cpu")
    places |= {f"model.layers.{index}": "disk" if index % 2 else "cpu" for index in range(4)}
    offloaded = dispatch_model(tiny.model(), places, offload_dir=tmp_path, main_device="cpu")
    automatic = AutoModelForCausalLM.from_pretrained(model_folder, device_map="auto")
    for model in (offloaded, automatic, torch.compile(tiny.model())):
        assert_same_evidence(read(Reader(model, tokenizer, Settings()))[0], read(reader)[0])
    assert offloaded.model.layers[1].mlp.up_proj.weight.is_meta


def test_keys_and_values_are_freed_without_a_collection(reader, monkeypatch):
    readings, forward = [], Tap.forward

    def watched(tap, feeds):
        readings.append(weakref.ref(feeds[0][0]))
        return forward(tap, feeds)

    monkeypatch.setattr(Tap, "forward", watched)
    gc.disable()
    try:
        write(reader, QUESTION, max_new_tokens=3)
        assert readings[0]() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("kind", ["mamba", "bloom", "headless"])
def test_an_unsupported_model_is_named_with_a_remedy(kind, tokenizer):
    if kind == "headless":
        model = AutoModel.from_config(tiny.model().config)
    else:
        model = AutoModelForCausalLM.from_config(
            AutoConfig.for_model(kind, vocab_size=272, hidden_size=16, num_hidden_layers=2)
        )
    with pytest.raises(UnsupportedModelError, match=f"{type(model).__name__} cannot be read.*Use a causal"):
        Reader(model, tokenizer, Settings())
