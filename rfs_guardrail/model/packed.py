"""Linear layers whose weights are laid out once for a CPU's fastest kernel, and the conversion of a model to them."""

import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor, nn

from rfs_guardrail.model.memory import trim_heap

_TRIM_EVERY = 16
Width = Literal["bfloat16", "float16"]


class PackedLinear(nn.Module):
    """Base class of our linear layers. They take and give float32."""

    name: str

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.in_features, self.out_features = linear.in_features, linear.out_features
        self.size = sum(parameter.numel() for parameter in linear.parameters())
        self._bias = None if linear.bias is None else linear.bias.detach().float()

    def product(self, rows: Tensor) -> Tensor:
        """Multiply `[tokens, in_features]` by the weights."""
        raise NotImplementedError

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self.product(inputs.float().reshape(-1, self.in_features)).view(*inputs.shape[:-1], self.out_features)
        return (outputs if self._bias is None else outputs.add_(self._bias)).to(inputs.dtype)

    @cached_property
    def weight(self) -> Tensor:
        """The weights unpacked, for the few models whose code looks at them."""
        return self.product(torch.eye(self.in_features)).T


class Float16Linear(PackedLinear):
    """Keeps weights in float16 and computes in float32. A pass over few tokens is bound by reading the weights."""

    name = "packed float16"

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__(linear)
        self._weight = torch.ops.quantized.linear_prepack_fp16(linear.weight.detach().float(), None)

    def product(self, rows: Tensor) -> Tensor:
        outputs: Tensor = torch.ops.quantized.linear_dynamic_fp16(rows, self._weight)
        return outputs


class Bfloat16Linear(PackedLinear):
    """Multiplies in bfloat16, for processors that have instructions for it."""

    name = "packed bfloat16"

    def __init__(self, linear: nn.Linear, dtype: torch.dtype = torch.bfloat16) -> None:
        super().__init__(linear)
        self._dtype = dtype
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach().to(dtype), None)

    def product(self, rows: Tensor) -> Tensor:
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise(rows.to(self._dtype), self._weight, None, "none", [], "")
        return outputs.float()


def packed_width() -> Width | None:
    """Choose this CPU's 16-bit kernel, if it has one. FBGEMM's is in an API that torch is retiring."""
    units = torch.cpu.get_capabilities()
    if not (units.get("avx2") and has_fbgemm("linear_dynamic_fp16")):
        return None
    native = units.get("avx512_bf16") and torch.backends.mkldnn.is_available()
    return "bfloat16" if native and torch.ops.mkldnn._is_mkldnn_bf16_supported() else "float16"


def has_fbgemm(operation: str) -> bool:
    return hasattr(torch.ops.quantized, operation) and torch.backends.quantized.engine in ("x86", "fbgemm")


def pack(model: Any, width: Width) -> None:
    """Give the linear layers 16-bit weights. Logits are never rounded to bfloat16, whose steps reach 0.1 there."""
    head = model.get_output_embeddings()
    convert(model, lambda linear: (Float16Linear if width == "float16" or linear is head else Bfloat16Linear)(linear))


def convert(model: nn.Module, make: Callable[[nn.Linear], PackedLinear]) -> None:
    """Replace the linear layers, and widen the rest to float32. It works in place, so only on a model of our own."""
    names = [name for name, module in model.named_modules() if type(module) is nn.Linear]

    def replace(name: str) -> None:
        linear = model.get_submodule(name)
        assert isinstance(linear, nn.Linear)
        model.set_submodule(name, make(linear))

    threads = min(torch.get_num_threads(), 4)  # packing uses one core
    with warnings.catch_warnings(), ThreadPoolExecutor(threads) as pool:
        warnings.filterwarnings("ignore", message=".*quantized tensor creation functions")
        for number, _ in enumerate(pool.map(replace, reversed(names))):
            if number % _TRIM_EVERY == 0:  # what packing leaves behind would be as large as the weights
                trim_heap()
    model.float()
    trim_heap()


def count_parameters(model: nn.Module) -> int:
    """Count a model's parameters as they were before packing or quantization, whether ours or that of bitsandbytes."""
    counted: Any = model
    tied = counted.get_output_embeddings() if getattr(counted.config, "tie_word_embeddings", False) else None
    return int(counted.num_parameters()) + sum(module.size for module in _packed(model) if module is not tied)


def dtype_name(model: Any) -> str:
    """Name the type of a model's weights, such as "bfloat16", "packed float16", "int8" or "awq with float16"."""
    if packed := _packed(model):
        return packed[0].name
    dtype = str(model.dtype).removeprefix("torch.")
    method = getattr(model, "quantization_method", None)
    return f"{getattr(method, 'value', method)} with {dtype}" if method else dtype


def _packed(model: nn.Module) -> list[PackedLinear]:
    return [module for module in model.modules() if isinstance(module, PackedLinear)]
