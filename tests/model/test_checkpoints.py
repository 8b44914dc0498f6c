"""Checkpoints as they are published: which load, and what the others are told."""

import json
import logging
from importlib.util import find_spec

import pytest
import reference
import tiny
import torch
from helpers import QUESTION, RESPONSE, assert_same_evidence, read, write
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

from rfs_guardrail import Guard, InputError, Settings
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.errors import ModelLoadError, UnsupportedModelError
from rfs_guardrail.model.loading import load


def published(kind, folder, **changes):
    """Save a tiny model, and return it. `changes` go into its config.json."""
    model = tiny.model(kind)
    model.save_pretrained(folder, save_original_format=True)
    tiny.tokenizer().save_pretrained(folder)
    config = json.loads((folder / "config.json").read_text()) | changes
    if kind == "gemma3n":
        config["vision_config"] = tiny.config(kind).vision_config.to_dict()
    (folder / "config.json").write_text(json.dumps(config))
    return model


@pytest.mark.parametrize(
    ("kind", "prefix"),
    [
        ("gemma4", "model.language_model"),
        ("gemma3n", "model.language_model"),
        ("llama4", "language_model.model"),
        ("mistral3", "language_model.model"),
        ("qwen3_vl", "model.language_model"),
        ("qwen2_5_vl", "model"),
    ],
)
def test_a_multimodal_checkpoint_loads_by_name_as_the_model_that_was_saved(kind, prefix, tokenizer, tmp_path):
    saved = Reader(published(kind, tmp_path), tokenizer, Settings())
    assert "text_config" in json.loads((tmp_path / "config.json").read_text())
    assert f"{prefix}.embed_tokens.weight" in load_file(tmp_path / "model.safetensors")
    guard = Guard(tmp_path, device="cpu")
    loaded = guard.scorer.reader
    assert loaded.card.name == str(tmp_path)
    assert_same_evidence(read(loaded)[0], read(saved)[0], 1e-4)
    assert write(loaded, QUESTION, max_new_tokens=9)[0].ids == write(saved, QUESTION, max_new_tokens=9)[0].ids
    assert guard.score(QUESTION, RESPONSE).risk is not None
    assert guard.score(QUESTION, "It is 42.", context=["Six times seven is 42."]).risk is not None


@pytest.mark.parametrize("kind", tiny.MULTIMODAL)
def test_a_multimodal_checkpoint_loads_in_int8(kind, tokenizer, tmp_path):
    exact = read(Reader(published(kind, tmp_path), tokenizer, Settings()))[0]
    narrow = read(Reader(*load(str(tmp_path), "int8"), Settings()))[0]
    assert torch.stack([exact.tokens["logprob"], narrow.tokens["logprob"]]).corrcoef()[0, 1] > 0.8


def test_a_chat_template_that_lies_with_the_image_processor_is_found(tmp_path):
    published("mistral3", tmp_path)
    (tmp_path / "chat_template.jinja").unlink()
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": tiny.TEMPLATE}))
    assert load(str(tmp_path))[1].chat_template == tiny.TEMPLATE


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("t5", "an encoder-decoder"),
        ("bart", "an encoder-decoder"),
        ("mamba", "no attention"),
        ("rwkv", "no attention"),
        ("bloom", "no attention"),
        ("mpt", "no attention"),
        ("vit", "does not write text"),
    ],
)
def test_what_cannot_be_read_is_refused_before_any_weights_are_fetched(kind, cause, tmp_path):
    AutoConfig.for_model(kind).save_pretrained(tmp_path)
    with pytest.raises(UnsupportedModelError, match=f"cannot be read: .*{cause}.*Use a causal"):
        load(str(tmp_path))


def test_a_checkpoint_without_a_head_is_not_given_a_random_one(model, tokenizer, tmp_path):
    AutoModel.from_config(model.config).save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    with pytest.raises(ModelLoadError, match=r"such as lm_head\.weight\. Choose a whole checkpoint"):
        load(str(tmp_path))


def test_weights_that_do_not_fit_their_config_are_refused(tmp_path):
    published("llama", tmp_path, intermediate_size=64)
    with pytest.raises(ModelLoadError, match="other shapes"):
        load(str(tmp_path))


@pytest.mark.parametrize("kind", ["gemma3n", "llama4"])
def test_the_image_weights_that_are_left_out_are_not_listed(kind, tmp_path, caplog, monkeypatch):
    published(kind, tmp_path)
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    load(str(tmp_path))
    assert "UNEXPECTED" not in caplog.text
    AutoModelForCausalLM.from_pretrained(tmp_path, config=tiny.config(kind).text_config)
    assert "UNEXPECTED" in caplog.text


def test_models_of_llama_cpp_and_ollama_are_sent_to_an_upstream(tmp_path):
    (tmp_path / "model-Q4_K_M.gguf").write_bytes(b"GGUF")
    for name in (tmp_path, tmp_path / "model-Q4_K_M.gguf", "qwen3:8b"):
        with pytest.raises(ModelLoadError, match=r"Ollama.*as the upstream"):
            load(str(name))


@pytest.mark.parametrize(
    ("quantization", "module", "packages"),
    [
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "bitsandbytes", "bitsandbytes"),
        ({"load_in_8bit": True}, "bitsandbytes", "bitsandbytes"),
        ({"quant_method": "awq", "bits": 4}, "gptqmodel", "gptqmodel"),
        ({"quant_method": "gptq", "bits": 4}, "optimum", "optimum gptqmodel"),
        ({"quant_method": "compressed-tensors"}, "compressed_tensors", "compressed-tensors"),
        ({"quant_method": "hqq"}, "hqq", "hqq"),
        ({"quant_method": "quanto"}, "optimum", "optimum-quanto"),
        ({"quant_method": "quark"}, "quark", "amd-quark"),
        ({"quant_method": "torchao", "quant_type": {"default": {}}}, "torchao", "torchao"),
        ({"quant_method": "vptq"}, "vptq", "vptq"),
    ],
)
def test_a_quantized_checkpoint_names_the_library_that_it_lacks(quantization, module, packages, tmp_path):
    if find_spec(module):
        pytest.skip(f"{module} is installed")
    published("llama", tmp_path, quantization_config=quantization)
    with pytest.raises(ModelLoadError, match=f"quantized with .*Run: pip install -U {packages}$"):
        load(str(tmp_path), device="cpu")


@pytest.mark.parametrize("quantization", [{"quant_method": "exl2"}, {"group_size": 64, "bits": 4}])
def test_a_quantization_that_transformers_cannot_run_is_refused(quantization, tmp_path):
    published("llama", tmp_path, quantization_config=quantization)
    with pytest.raises(ModelLoadError, match=r"cannot run its quantization.*as the upstream"):
        load(str(tmp_path))


def test_quantized_weights_are_not_quantized_again(tmp_path):
    published("llama", tmp_path, quantization_config={"quant_method": "awq"})
    with pytest.raises(InputError, match="quantized already"):
        load(str(tmp_path), "int8")


@pytest.mark.parametrize("scheme", ["W4A16", "W8A8", "FP8_DYNAMIC"])
def test_a_compressed_tensors_checkpoint_is_read_and_writes_as_transformers_runs_it(scheme, tokenizer, tmp_path):
    quantization = pytest.importorskip("compressed_tensors.quantization")
    compressors = pytest.importorskip("compressed_tensors.compressors")
    model = tiny.model(hidden_size=128, intermediate_size=128, head_dim=32, num_hidden_layers=2, initializer_range=0.1)
    config = quantization.QuantizationConfig(config_groups={scheme: ["Linear"]}, ignore=["lm_head"])
    quantization.apply_quantization_config(model, config)
    for module in model.modules():
        if hasattr(module, "weight_scale"):
            module.weight_scale.data.fill_(module.weight.abs().max().item() / (7 if scheme == "W4A16" else 127))
    compressor = compressors.ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path)
    compressor.update_config(tmp_path)
    assert "model.layers.0.mlp.up_proj.weight_scale" in load_file(tmp_path / "model.safetensors")

    def as_transformers_loads_it():
        return AutoModelForCausalLM.from_pretrained(tmp_path, dtype="float32", attn_implementation="eager")

    plain, guard = as_transformers_loads_it(), Guard(tmp_path, dtype="float32", device="cpu", examiner=None)
    for reader in (guard.scorer.reader, Reader(as_transformers_loads_it(), tokenizer, Settings())):
        (evidence,) = read(reader)
        logprobs = torch.tensor(reference.eager(plain, tokenizer, evidence).logprobs)
        expected = logprobs.gather(1, evidence.tokens["id"][:, None])[:, 0]
        assert (evidence.tokens["logprob"] - expected).abs().mean() < 0.02  # rounded activations can tip over
    assert Guard(tmp_path, device="cpu", examiner=None).score(QUESTION, RESPONSE).risk is not None
    assert guard.generate(QUESTION, max_new_tokens=4).attempts[0].completion_tokens == 4


@pytest.fixture
def cards(monkeypatch, tmp_path):
    """Load a checkpoint beside made-up cards with these free bytes. Gives where it was sent, and the cards asked."""
    model, asked, sent = published("llama", tmp_path), [], {}

    def from_pretrained(_, **options):
        sent.update({key: options[key] for key in ("device_map", "max_memory") if key in options})
        return model, {"missing_keys": []}

    def load_beside(free, device="auto"):
        def memory(card):
            asked.append(card)
            if not free[card]:
                raise RuntimeError("CUDA error: out of memory")
            return free[card], 10**9

        made_up = {"device_count": lambda: len(free), "current_device": lambda: 0, "mem_get_info": memory}
        for name, function in (made_up | dict.fromkeys(("memory_reserved", "memory_allocated"), lambda _: 0)).items():
            monkeypatch.setattr(torch.cuda, name, function)
        monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
        monkeypatch.setattr(AutoModelForCausalLM, "from_pretrained", from_pretrained)
        load(str(tmp_path), "bfloat16", device)
        return sent, asked

    return load_beside


@pytest.mark.parametrize(
    ("free", "card", "asked"),
    [([10**6, 10**9], 0, [0]), ([0, 100, 10**6, 10**9], 2, [0, 1, 2]), ([100, 900, 500], 1, [0, 1, 2])],
)
def test_a_model_goes_on_the_first_card_that_has_room(free, card, asked, cards):
    assert cards(free) == ({"device_map": f"cuda:{card}"}, asked)


@pytest.mark.parametrize("device", ["cuda:0,2", "cuda:0, cuda:2"])
def test_a_model_is_spread_only_over_the_cards_that_are_named(device, cards):
    sent, _ = cards([100, 200, 300], device)
    assert sent == {"device_map": "auto", "max_memory": {0: 100, 2: 300}}


@pytest.mark.parametrize("device", ["cuda:2", "cuda:0,", "cuda:x"])
def test_a_card_that_is_not_there_is_refused(device, cards):
    with pytest.raises(InputError, match=r"no device .* Choose among cuda:0, cuda:1\."):
        cards([100, 200], device)
