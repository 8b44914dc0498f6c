"""Loads a model by name, in the dtype that this machine is fast at and has the memory for."""

import logging
from typing import Any, get_args

import torch

from rfs_guardrail.errors import InputError
from rfs_guardrail.model import int8
from rfs_guardrail.model.checkpoint import Checkpoint
from rfs_guardrail.model.devices import working_on
from rfs_guardrail.model.failures import loading_errors
from rfs_guardrail.model.memory import free_memory
from rfs_guardrail.model.packed import pack, packed_width
from rfs_guardrail.model.weight_cache import WeightCache
from rfs_guardrail.settings import DType

_log = logging.getLogger(__name__)
_LARGE = 1_000_000_000
_WORTH_PACKING = 100_000_000
_CONVERTED = ("packed", "int8")


def load(name: str, dtype: DType = "auto", device: str = "auto", *, trust_remote_code: bool = False) -> tuple[Any, Any]:
    """Load a model and its tokenizer from the hub or a folder."""
    if dtype not in get_args(DType):
        raise InputError(f"Unknown dtype {dtype!r}. Choose one of {', '.join(get_args(DType))}.")
    kind = _device_type(device, dtype)
    if dtype in _CONVERTED and kind != "cpu":
        raise InputError(f"{dtype} runs on the CPU only. Choose another dtype, or load a quantized model yourself.")
    if dtype == "packed" and packed_width() is None:
        raise InputError("This processor has no kernel for packed weights. Choose float32, or leave out the dtype.")
    checkpoint = Checkpoint(name, trust_remote_code=trust_remote_code)
    if dtype in _CONVERTED and checkpoint.quantization:
        raise InputError(f"{name} is quantized already, with {checkpoint.quantization}. Leave out the dtype.")
    tokenizer = checkpoint.tokenizer()
    if dtype == "auto":
        dtype = _auto_dtype(checkpoint, kind)
    _log.info("Loading %s in %s on %s.", name, dtype, kind)
    if kind == "mps" and not checkpoint.quantization:  # transformers would copy the weights there on several threads
        model = checkpoint.model(dtype, "cpu")
        with loading_errors(name), working_on([kind]):
            return model.to(kind), tokenizer
    if dtype == "int8":
        kept = WeightCache(name)  # first, so that a change to the checkpoint while it is read counts as one
        model = checkpoint.model("auto", kind)
        int8.quantize(model, kept)
        return model, tokenizer
    with working_on({kind} & {"mps"}):
        model = checkpoint.model(
            "auto" if dtype == "packed" else dtype, device if device != "auto" or kind == "cuda" else kind
        )
    if dtype == "packed" and (width := packed_width()):
        pack(model, width)
    return model, tokenizer


def cpu_dtype(parameters: int, free_bytes: int, *, fast_int8: bool, fast_bfloat16: bool, packs: bool = False) -> DType:
    """Choose a dtype for the CPU. Small models stay nearly exact; large ones go narrow, as memory bounds them."""
    fits = [dtype for dtype, size in (("float32", 4), ("bfloat16", 2)) if parameters * size * 1.25 < free_bytes]
    if parameters < _LARGE and "float32" in fits:
        return "packed" if packs and parameters >= _WORTH_PACKING else "float32"
    if fast_int8 or not fits:
        return "int8"
    return "bfloat16" if fast_bfloat16 or "float32" not in fits else "float32"


def _auto_dtype(checkpoint: Checkpoint, kind: str) -> DType:
    if kind == "cuda":
        return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
    if kind != "cpu" or checkpoint.quantization:
        return "bfloat16"
    skeleton = checkpoint.skeleton
    parameters = skeleton.num_parameters()
    linear = sum(module.weight.numel() for module in skeleton.modules() if type(module) is torch.nn.Linear)
    units = torch.cpu.get_capabilities()
    fast_bfloat16 = any(units.get(unit) for unit in ("amx_bf16", "avx512_bf16", "bf16"))
    if linear < parameters / 2 and parameters >= _LARGE:  # experts are not linear layers, and int8 would widen them
        return "bfloat16"
    fast_int8, packs = int8.best_kernel() != "plain", packed_width() is not None
    return cpu_dtype(parameters, free_memory(), fast_int8=fast_int8, fast_bfloat16=fast_bfloat16, packs=packs)


def _device_type(device: str, dtype: DType) -> str:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if device == "auto":
        return accelerator.type if accelerator and dtype not in _CONVERTED else "cpu"
    kind = device.partition(":")[0]
    if kind != "cpu" and (accelerator is None or kind != accelerator.type):
        choices = f"auto, cpu or {accelerator.type}" if accelerator else "auto or cpu"
        raise InputError(f"This machine has no device {device!r}. Choose {choices}.")
    return kind
