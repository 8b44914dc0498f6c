"""Checkpoints as they are published: which load, and what the others are told."""

import json
import logging
from importlib.util import find_spec

import pytest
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
