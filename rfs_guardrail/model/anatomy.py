"""Finds the parts of a language model, also where it lies inside a multimodal one."""

from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel

from rfs_guardrail.errors import UnsupportedModelError


def text_decoder(model: Any) -> Any:
    """Return the stack of text layers, without the language-model head."""
    decoder = model.get_decoder()
    if isinstance(decoder, PreTrainedModel) and decoder.can_generate():  # Llama 4 answers with the head still on
        return next((child for child in decoder.children() if isinstance(child, PreTrainedModel)), decoder)
    return decoder


def decoder_blocks(decoder: nn.Module, depth: int) -> nn.ModuleList:
    for module in decoder.modules():
        if isinstance(module, nn.ModuleList) and len(module) == depth:
            return module
    raise UnsupportedModelError("it has no list of decoder blocks")


def input_device(model: Any) -> torch.device:
    """Return the device on which a model takes its token ids."""
    device: torch.device = model.get_input_embeddings().weight.device
    return torch.device("cpu") if device.type == "meta" else device  # accelerate's hooks move the input from there


def residual_stream(states: Any, config: Any) -> Any:
    """Return the first row of a block's input as `[tokens, width]`. Of Gemma 3n's streams, attention reads one."""
    return (states[getattr(config, "altup_active_idx", 0)] if states.ndim == 4 else states)[0]


def unsupported(name: str, cause: object) -> UnsupportedModelError:
    """Build the error for a model that cannot be read, with the remedy."""
    return UnsupportedModelError(
        f"{name} cannot be read: {cause}. Use a causal language model of a family such as Llama, "
        "Qwen, Mistral, Gemma, Phi-3 or gpt-oss, or have one of those score this model's text."
    )
