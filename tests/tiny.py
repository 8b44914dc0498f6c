"""Tiny, randomly initialised models of real architectures, and a tokenizer with one token per byte."""

import copy

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, PreTrainedTokenizerFast

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
SHAPE = {
    "vocab_size": 272,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 4096,
    "initializer_range": 0.25,
    "pad_token_id": 256,
    "bos_token_id": 257,
    "eos_token_id": 258,
}
ALTERNATING = {"sliding_window": 24, "layer_types": ["sliding_attention", "full_attention"] * 2}
SHARING = {
    "num_kv_shared_layers": 2,
    "vocab_size_per_layer_input": 264,
    "hidden_size_per_layer_input": 8,
    **ALTERNATING,
}
ROPE = {"rope_type": "default", "rope_theta": 1e4}
ARCHITECTURES = {
    "llama": {},
    "qwen2": {"use_sliding_window": True, **ALTERNATING},
    "qwen3": {"head_dim": 16},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "smollm3": {},
    "mistral": {"sliding_window": 24},
    "gemma2": {
        "attn_logit_softcapping": 1.5,
        "final_logit_softcapping": 3.0,
        "query_pre_attn_scalar": 4,
        **ALTERNATING,
    },
    "gemma3_text": {"query_pre_attn_scalar": 4, **ALTERNATING},
    "phi3": {"sliding_window": 40},
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2, **ALTERNATING},
    "qwen3_5_text": {
        "head_dim": 16,
        "layer_types": ["linear_attention", "full_attention"] * 2,
        "linear_key_head_dim": 8,
        "linear_value_head_dim": 8,
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 4,
    },
    "granite": {"logits_scaling": 4.0},
    "recurrent_gemma": {"attention_window_size": 24, "block_types": ["recurrent", "attention"], "lru_width": 32},
    "gemma4": {"global_head_dim": 16, "final_logit_softcapping": 3.0, **SHARING, "vocab_size_per_layer_input": 272},
    "gemma3n": {"laurel_rank": 4, "activation_sparsity_pattern": [0.5, 0.0, 0.0, 0.0], **SHARING},
    "llama4": {
        "attention_chunk_size": 24,
        "no_rope_layers": [1, 0, 1, 0],
        "floor_scale": 16,
        "attn_scale": 0.5,
        "num_local_experts": 2,
        "interleave_moe_layer_step": 2,
        "intermediate_size_mlp": 48,
    },
    "mistral3": {
        "model_type": "ministral3",
        "rope_parameters": {**ROPE, "llama_4_scaling_beta": 0.5, "original_max_position_embeddings": 32},
    },
    "qwen3_vl": {"rope_parameters": {**ROPE, "mrope_section": [2, 1, 1], "mrope_interleaved": True}},
    "qwen2_5_vl": {"rope_parameters": {**ROPE, "mrope_section": [2, 1, 1]}},
}
TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
QWEN_TOWER = {"hidden_size": 16, "intermediate_size": 16, "depth": 1, "num_heads": 2, "out_hidden_size": 32}
MULTIMODAL = {  # the families that are published with their text model inside a larger one
    "gemma4": {"vision_config": TOWER | {"num_key_value_heads": 2, "head_dim": 8, "position_embedding_size": 16}},
    "gemma3n": {
        "vision_config": {"hidden_size": 16, "vocab_offset": 264, "vocab_size": 4},
        "audio_config": {"hidden_size": 16, "vocab_offset": 268, "vocab_size": 4, "conf_num_hidden_layers": 1},
    },
    "llama4": {
        "vision_config": TOWER | dict.fromkeys(("vision_output_dim", "projector_input_dim", "projector_output_dim"), 16)
    },
    "mistral3": {"vision_config": TOWER | {"head_dim": 8, "image_size": 32}},
    "qwen3_vl": {"vision_config": QWEN_TOWER | {"deepstack_visual_indexes": [0]}},
    "qwen2_5_vl": {"vision_config": QWEN_TOWER},
}


def tokenizer(template=TEMPLATE, markers=("<think>", "</think>"), special=False):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    core = Tokenizer(models.BPE({char: index for index, char in enumerate(alphabet)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(["<pad>", "<s>", "<|im_end|>", "<|im_start|>"])
    (core.add_special_tokens if special else core.add_tokens)(list(markers))
    tokens = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "<|im_end|>"}
    return PreTrainedTokenizerFast(tokenizer_object=core, chat_template=template, **tokens)


def config(kind="llama", **changes):
    text = copy.deepcopy(SHAPE | ARCHITECTURES.get(kind, {}) | changes)
    if kind in MULTIMODAL:
        return AutoConfig.for_model(kind, text_config=text, **copy.deepcopy(MULTIMODAL[kind]))
    return AutoConfig.for_model(kind, **text)


def model(kind="llama", **changes):
    shape = config(kind, **changes)
    if kind == "gemma3n":  # its own vision tower needs timm and torchvision
        tower = TOWER | MULTIMODAL[kind]["vision_config"] | {"rms_norm_eps": 1e-6}
        vars(shape)["vision_config"] = AutoConfig.for_model("siglip_vision_model", **tower)
    auto = AutoModelForImageTextToText if kind in MULTIMODAL else AutoModelForCausalLM
    with torch.random.fork_rng():
        torch.manual_seed(0)
        built = auto.from_config(shape, attn_implementation="eager").eval()
        for name, weight in built.named_parameters():
            if "norm" in name or "sinks" in name or "correct_output_scale" in name:
                weight.data.add_(torch.randn_like(weight) * 0.3)
    if kind == "gemma3n":  # the last tokens stand for images and sound, and a trained model does not write them
        built.get_output_embeddings().weight.data[264:] = 0
    return built


def script(monkeypatch, tokenizer, *responses):
    """Have the model write these responses in turn. Only the choice of token is replaced."""
    waiting, scripts = list(responses), {}

    def pick(picker, logits, earlier):
        if tokenizer.decode(earlier[:6]) == "Trivia":  # the reader's own answer to a question is no part of the script
            return int(logits.argmax())
        if picker not in scripts:
            text = waiting.pop(0) if len(waiting) > 1 else waiting[0]
            scripts[picker] = iter(tokenizer.encode(text, add_special_tokens=False))
        return next(scripts[picker], tokenizer.eos_token_id)

    monkeypatch.setattr("rfs_guardrail.decoding.picker.Picker.pick", pick)
