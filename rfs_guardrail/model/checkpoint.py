"""A checkpoint before its weights are fetched: which class runs its text, and whether that can be read at all."""

import json
import logging
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
)
from transformers.quantizers.auto import AUTO_QUANTIZER_MAPPING
from transformers.utils.hub import cached_file

from rfs_guardrail.errors import ModelLoadError
from rfs_guardrail.model.anatomy import text_decoder, unsupported
from rfs_guardrail.model.devices import placement
from rfs_guardrail.model.failures import loading_errors

_TEXT_ALONE = {"gemma3n"}  # its vision tower would need timm and torchvision


class Checkpoint:
    """Opens a model's name or folder, and refuses what its config already rules out."""

    def __init__(self, name: str, *, trust_remote_code: bool) -> None:
        self.name, self._trust = name, {"trust_remote_code": trust_remote_code}
        with loading_errors(name):
            self._config = AutoConfig.from_pretrained(name, **self._trust)
        self.quantization = self._quantization()
        """The method with which its weights were quantized, if they were."""
        self._auto = self._auto_class()
        self._options = dict[str, Any](self._trust)
        if self._config.model_type in _TEXT_ALONE and not self.quantization:
            self._options["config"] = self._config.get_text_config()
        with loading_errors(name), torch.device("meta"):
            self.skeleton = self._auto.from_config(deepcopy(self._options.get("config", self._config)), **self._trust)
            """The model without its weights."""
        if not _may_call_interface(text_decoder(self.skeleton)):
            raise unsupported(name, "it has no attention that runs through transformers' attention interface")

    def tokenizer(self) -> Any:
        with loading_errors(self.name):
            # Mistral's own tokenizer, chosen wherever mistral-common is installed, gives no character offsets.
            tokenizer = AutoTokenizer.from_pretrained(self.name, mistral_format=False, **self._trust)
            if tokenizer.chat_template is None and self._config.sub_configs:  # it may lie with the image processor
                file = cached_file(self.name, "chat_template.json", _raise_exceptions_for_missing_entries=False)
                tokenizer.chat_template = json.loads(Path(file).read_bytes()).get("chat_template") if file else None
        return tokenizer

    def model(self, dtype: str, device: str) -> Any:
        """Load the weights. For the choices of `device`, see `placement`."""
        where = placement(device, self.skeleton.num_parameters() * (4 if dtype == "float32" else 2))
        text_alone = bool(self._config.sub_configs) and type(self.skeleton.config) is not type(self._config)
        with loading_errors(self.name, self.quantization), _unused_weights_unlisted() if text_alone else nullcontext():
            model, found = self._auto.from_pretrained(
                self.name, dtype=dtype, output_loading_info=True, **where, **self._options
            )
        if not self.quantization and (missing := _text_weights(model, found["missing_keys"])):
            raise ModelLoadError(
                f"Cannot load {self.name!r}: it lacks {len(missing)} of a language model's weights, such as "
                f"{missing[0]}. Choose a whole checkpoint that writes text, not an embedder, classifier or encoder."
            )
        return model

    def _quantization(self) -> str | None:
        configs = (self._config, self._config.get_text_config(decoder=True))
        found = next(filter(None, (getattr(config, "quantization_config", None) for config in configs)), None)
        if found is None:
            return None
        method = "bitsandbytes" if found.get("load_in_4bit") or found.get("load_in_8bit") else found.get("quant_method")
        if method != "bitsandbytes" and method not in AUTO_QUANTIZER_MAPPING:  # it would be loaded as if it were not
            raise ModelLoadError(
                f"Cannot load {self.name!r}: transformers cannot run its quantization ({method or 'MLX or the like'}). "
                "Serve it with its own program and give that as the upstream, or name the original checkpoint."
            )
        return str(method)

    def _auto_class(self) -> Any:
        config, own_code = self._config, getattr(self._config, "auto_map", None) or {}
        if config.is_encoder_decoder:
            raise unsupported(self.name, "it is an encoder-decoder")
        if type(config) in MODEL_FOR_CAUSAL_LM_MAPPING or "AutoModelForCausalLM" in own_code:
            return AutoModelForCausalLM
        if type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING or "AutoModelForImageTextToText" in own_code:
            return AutoModelForImageTextToText
        raise unsupported(self.name, f"a {config.model_type} model does not write text")


@contextmanager
def _unused_weights_unlisted() -> Iterator[None]:
    """Hide transformers' table of the image and sound weights that were left out, unless it also shows a fault."""

    def wanted(record: logging.LogRecord) -> bool:
        text = record.getMessage()
        return "LOAD REPORT" not in text or any(word in text for word in ("MISSING", "MISMATCH", "CONVERSION"))

    log = logging.getLogger("transformers.modeling_utils")
    log.addFilter(wanted)
    try:
        yield
    finally:
        log.removeFilter(wanted)


def _may_call_interface(decoder: Any) -> bool:
    """Whether a decoder's source knows the attention interface. A repository's own code is left to a trial run."""
    sources = {type(module).__module__ for module in decoder.modules()}
    return any(
        not source.startswith(("transformers.", "torch.")) or "ALL_ATTENTION_FUNCTIONS" in vars(sys.modules[source])
        for source in sources
    )


def _text_weights(model: Any, names: Collection[str]) -> list[str]:
    """Return those of the named weights that text passes through. transformers would fill them with random numbers."""
    parts = (text_decoder(model), model.get_output_embeddings())
    prefixes = tuple(f"{name}." for name, module in model.named_modules() if module in parts)
    return sorted(name for name in names if name.startswith(prefixes))
