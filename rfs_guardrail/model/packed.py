"""Linear layers whose weights are laid out once for a CPU's fastest kernel, and the conversion of a model to them."""

from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any, Literal

import torch
from torch import Tensor, nn

from rfs_guardrail.model.memory import trim_heap

_TRIM_EVERY = 16
_SAME_INPUT_AS = {"k_proj": "q_proj", "v_proj": "q_proj", "up_proj": "gate_proj"}
Width = Literal["bfloat16", "float16"]


class PackedLinear(nn.Module):
    """Base class of our linear layers. They take and give float32."""

    name: str

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.in_features, self.out_features = linear.in_features, linear.out_features
        self.size = sum(parameter.numel() for parameter in linear.parameters())
        self._bias = None if linear.bias is None else linear.bias.detach().float()

    def product(self, inputs: Tensor) -> Tensor:
        """Multiply `[..., in_features]` by the weights."""
        raise NotImplementedError

    def forward(self, inputs: Tensor) -> Tensor:
        if inputs.dtype != torch.float32:
            return self.forward(inputs.float()).to(inputs.dtype)
        outputs = self.product(inputs)
        return outputs if self._bias is None else outputs + self._bias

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

    def product(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = torch.ops.quantized.linear_dynamic_fp16(inputs.reshape(-1, self.in_features), self._weight)
        return outputs.view(*inputs.shape[:-1], self.out_features)


class Bfloat16Linear(PackedLinear):
    """Multiplies in bfloat16, for processors that have instructions for it."""

    name = "packed bfloat16"

    def __init__(self, linear: nn.Linear, dtype: torch.dtype = torch.bfloat16) -> None:
        super().__init__(linear)
        self._dtype = dtype
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach().to(dtype), None)

    def product(self, inputs: Tensor) -> Tensor:
        rows = inputs.reshape(-1, self.in_features).to(self._dtype)
        outputs: Tensor = torch.ops.mkldnn._linear_pointwise(rows, self._weight, None, "none", [], "")
        return outputs.float().view(*inputs.shape[:-1], self.out_features)


class NarrowEmbedding(nn.Module):
    """Keeps a table in the checkpoint's dtype, and widens only the rows that are looked up."""

    def __init__(self, embedding: nn.Embedding) -> None:
        super().__init__()
        self.size = embedding.weight.numel()
        self.weight = embedding.weight.detach().clone()
        """It is no parameter, so that the model's dtype is that of its states. The copy lets go of the file."""

    def forward(self, ids: Tensor) -> Tensor:
        return nn.functional.embedding(ids, self.weight).float()


def packed_width() -> Width | None:
    """Choose this CPU's 16-bit kernel, if it has one. FBGEMM's is in an API that torch is retiring."""
    units = torch.cpu.get_capabilities()
    has_fbgemm = torch.backends.quantized.engine in ("x86", "fbgemm")
    if not (units.get("avx2") and has_fbgemm and hasattr(torch.ops.quantized, "linear_dynamic_fp16")):
        return None
    native = units.get("avx512_bf16") and torch.backends.mkldnn.is_available()
    return "bfloat16" if native and torch.ops.mkldnn._is_mkldnn_bf16_supported() else "float16"


def pack(model: Any, width: Width) -> None:
    """Give the linear layers 16-bit weights. Logits are never rounded to bfloat16, whose steps reach 0.1 there."""
    head = model.get_output_embeddings()

    def make(_name: str, linears: list[nn.Linear]) -> list[PackedLinear]:
        return [Float16Linear(one) if width == "float16" or one is head else Bfloat16Linear(one) for one in linears]

    convert(model, make)


def convert(model: Any, make: Callable[[str, list[nn.Linear]], list[PackedLinear]]) -> None:
    """Replace the linear layers, and widen the rest to float32. It works in place, so only on a model of our own.

    `make` is given the layers that share an input together, with the name of the first.
    """

    def replace(names: list[str]) -> None:
        layers = make(names[0], [model.get_submodule(name) for name in names])
        for name, layer in zip(names, layers, strict=True):
            model.set_submodule(name, layer)

    threads = min(torch.get_num_threads(), 4)  # packing uses one core
    with ThreadPoolExecutor(threads) as pool:
        for number, _ in enumerate(pool.map(replace, reversed(_linear_groups(model)))):
            if number % _TRIM_EVERY == 0:  # what packing leaves behind would be as large as the weights
                trim_heap()
    embedding = model.get_input_embeddings()
    if type(embedding) is nn.Embedding:
        model.set_input_embeddings(NarrowEmbedding(embedding))
    model.float()
    trim_heap()


def _linear_groups(model: nn.Module) -> list[list[str]]:
    """Name the linear layers, with those that share an input in one list."""
    groups: dict[object, list[str]] = defaultdict(list)
    for name, module in model.named_modules():
        if type(module) is nn.Linear:
            parent, _, own_name = name.rpartition(".")
            groups[parent, _SAME_INPUT_AS.get(own_name, own_name), module.in_features].append(name)
    return list(groups.values())


def count_parameters(model: nn.Module) -> int:
    """Count a model's parameters as they were before packing or quantization, whether ours or that of bitsandbytes."""
    counted: Any = model
    tied = counted.get_output_embeddings() if getattr(counted.config, "tie_word_embeddings", False) else None
    converted = [module for module in model.modules() if isinstance(module, PackedLinear | NarrowEmbedding)]
    return int(counted.num_parameters()) + sum(module.size for module in converted if module is not tied)


def dtype_name(model: Any) -> str:
    """Name the type of a model's weights, such as "bfloat16", "packed float16", "int8" or "awq with float16"."""
    for module in model.modules():
        if isinstance(module, PackedLinear):
            return module.name
    dtype = str(model.dtype).removeprefix("torch.")
    method = getattr(model, "quantization_method", None)
    return f"{getattr(method, 'value', method)} with {dtype}" if method else dtype
