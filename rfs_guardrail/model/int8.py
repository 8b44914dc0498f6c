"""Linear layers with 8-bit weights, for CPUs.

Inputs and weights are both rotated by a block Hadamard matrix. That leaves their product as it was, and spreads out
the few huge activations that would otherwise take the whole 8-bit range. Weights are scaled per output channel and
inputs per token, so a token's result does not depend on what else is in the batch.
"""

import math
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, Literal

import torch
from torch import Tensor, nn

from rfs_guardrail.model.memory import trim_heap

_WIDEST_BLOCK = 64
_PLAIN_ROWS = 2_048
_TRIM_EVERY = 16
Kernel = Literal["onednn", "fbgemm", "plain"]


def best_kernel() -> Kernel:
    """Choose this CPU's fastest int8 kernel.

    oneDNN is the fastest with VNNI, and slow without. FBGEMM's product is in an API that torch is retiring.
    """
    units = torch.cpu.get_capabilities()
    if (units.get("avx512_vnni") or units.get("avx_vnni")) and hasattr(torch.ops.onednn, "qlinear_pointwise"):
        return "onednn"
    has_fbgemm = (
        hasattr(torch, "_make_per_channel_quantized_tensor")
        and hasattr(torch.ops.quantized, "linear_with_input_q_dq_qweight_dq_output_fp32")
        and torch.backends.quantized.engine in ("x86", "fbgemm")
    )
    return "fbgemm" if has_fbgemm and units.get("avx2") else "plain"


class Int8Linear(nn.Module):
    """A linear layer with 8-bit weights. The slow "plain" kernel saves memory too, by widening a slice at a time."""

    def __init__(self, linear: nn.Linear, kernel: Kernel) -> None:
        super().__init__()
        self.in_features, self.out_features = linear.in_features, linear.out_features
        self._kernel = kernel
        self._rotation = _hadamard(math.gcd(self.in_features, _WIDEST_BLOCK))
        self._bias = None if linear.bias is None else linear.bias.detach().float()
        weight = torch.empty(linear.weight.shape, dtype=torch.int8)
        self._scales = torch.empty(self.out_features)
        self._zero_points = torch.zeros(self.out_features, dtype=torch.long)
        for start in range(0, self.out_features, 256):  # slices that stay in the processor's cache
            rows = self._rotate(linear.weight.detach()[start : start + 256].float())
            scales = rows.abs().amax(1).clamp_min(1e-12) / 127
            weight[start : start + 256] = rows.div_(scales[:, None]).round_()
            self._scales[start : start + 256] = scales
        self._weight = self._pack(weight)

    def forward(self, inputs: Tensor) -> Tensor:
        rows = self._rotate(inputs.float()).view(-1, self.in_features)
        peak = rows.abs().amax(-1, keepdim=True).clamp_min_(1e-12)
        outputs = self._product(rows.div_(peak)).mul_(peak).view(*inputs.shape[:-1], -1)
        return (outputs if self._bias is None else outputs.add_(self._bias)).to(inputs.dtype)

    def _product(self, rows: Tensor) -> Tensor:
        """Multiply inputs, scaled to lie from -1 to 1, by the weights."""
        outputs: Tensor
        if self._kernel == "onednn":
            narrow, weight = rows.mul_(127).add_(128.5).to(torch.uint8), (self._weight, self._scales, self._zero_points)
            outputs = torch.ops.onednn.qlinear_pointwise(
                narrow, 1 / 127, 128, *weight, None, 1.0, 0, torch.float32, "none", [], ""
            )
        elif self._kernel == "fbgemm":  # 7 bits: without VNNI, sums of two 8-bit products overflow 16-bit lanes
            outputs = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32(rows, 1 / 63, 64, self._weight)
        else:
            outputs = torch.cat([rows @ part.float().T for part in self._weight.split(_PLAIN_ROWS)], -1) * self._scales
        return outputs

    def _pack(self, weight: Tensor) -> Any:
        if self._kernel == "onednn":
            return torch.ops.onednn.qlinear_prepack(weight, None)
        if self._kernel == "fbgemm":
            quantized = torch._make_per_channel_quantized_tensor(weight, self._scales.double(), self._zero_points, 0)
            return torch.ops.quantized.linear_prepack(quantized, None)
        return weight

    def _rotate(self, rows: Tensor) -> Tensor:
        return (rows.reshape(-1, len(self._rotation)) @ self._rotation).view(rows.shape)


def quantize(model: nn.Module) -> None:
    """Convert the linear layers to int8 and the rest to float32. It works in place, so only on a model of our own."""
    kernel = best_kernel()
    names = [name for name, module in model.named_modules() if type(module) is nn.Linear]

    def convert(name: str) -> None:
        linear = model.get_submodule(name)
        assert isinstance(linear, nn.Linear)
        model.set_submodule(name, Int8Linear(linear, kernel))

    threads = min(torch.get_num_threads(), 4)  # packing uses one core
    with warnings.catch_warnings(), ThreadPoolExecutor(threads) as pool:
        warnings.filterwarnings("ignore", message=".*quantized tensor creation functions")
        for number, _ in enumerate(pool.map(convert, reversed(names))):
            if number % _TRIM_EVERY == 0:  # what packing leaves behind would be as large as the weights
                trim_heap()
    model.float()
    trim_heap()


def count_parameters(model: nn.Module) -> int:
    """Count a model's parameters as they were before quantization, whether ours or that of bitsandbytes."""
    counted: Any = model
    packed = [module for module in model.modules() if isinstance(module, Int8Linear)]
    tied = counted.get_output_embeddings() if getattr(counted.config, "tie_word_embeddings", False) else None
    return int(counted.num_parameters()) + sum(m.in_features * m.out_features for m in packed if m is not tied)


def dtype_name(model: Any) -> str:
    """Name the type of a model's weights, such as "bfloat16", "int8" for ours, or "awq with float16"."""
    if any(isinstance(module, Int8Linear) for module in model.modules()):
        return "int8"
    dtype = str(model.dtype).removeprefix("torch.")
    method = getattr(model, "quantization_method", None)
    return f"{getattr(method, 'value', method)} with {dtype}" if method else dtype


@cache
def _hadamard(size: int) -> Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / math.sqrt(size)
