"""Linear layers with 8-bit weights, for CPUs.

Inputs and weights are both rotated by a block Hadamard matrix. That leaves their product as it was, and spreads out
the few huge activations that would otherwise take the whole 8-bit range. Weights are scaled per output channel and
inputs per token, so a token's result does not depend on what else is in the batch.
"""

from __future__ import annotations

import math
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch
from torch import Tensor, nn

_WIDEST_BLOCK = 64
_FALLBACK_ROWS = 2_048


def has_fast_kernel() -> bool:
    """Whether torch has FBGEMM's integer product. It belongs to an API that torch is retiring."""
    return (
        hasattr(torch, "_make_per_channel_quantized_tensor")
        and hasattr(torch.ops.quantized, "linear_with_input_q_dq_qweight_dq_output_fp32")
        and torch.backends.quantized.engine in ("x86", "fbgemm")
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
    )


class Int8Linear(nn.Module):
    """Without the fast kernel it still saves the memory: weights are widened a slice at a time."""

    def __init__(self, linear: nn.Linear, *, fast: bool) -> None:
        super().__init__()
        self.in_features, self.out_features = linear.in_features, linear.out_features
        self._rotation = _hadamard(math.gcd(self.in_features, _WIDEST_BLOCK))
        self._bias = None if linear.bias is None else linear.bias.detach().float()
        weight = torch.empty(linear.weight.shape, dtype=torch.int8)
        self._scales = torch.empty(self.out_features)
        for start in range(0, self.out_features, 256):  # slices that stay in the processor's cache
            rows = self._rotate(linear.weight.detach()[start : start + 256].float())
            scales = rows.abs().amax(1).clamp_min(1e-12) / 127
            weight[start : start + 256] = rows.div_(scales[:, None]).round_()
            self._scales[start : start + 256] = scales
        self._packed = _pack(weight, self._scales) if fast else None
        self._weight = None if fast else weight

    def forward(self, inputs: Tensor) -> Tensor:
        rotated = self._rotate(inputs.float())
        if self._weight is None:
            peak = rotated.abs().amax(-1, keepdim=True).clamp_min_(1e-12)
            # Inputs get 7 bits: without VNNI, sums of two 8-bit products overflow the processor's 16-bit lanes.
            product = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32
            outputs: Tensor = product(rotated.div_(peak), 1 / 63, 64, self._packed).mul_(peak)
        else:
            slices = [rotated @ rows.float().T for rows in self._weight.split(_FALLBACK_ROWS)]
            outputs = torch.cat(slices, -1).mul_(self._scales)
        return (outputs if self._bias is None else outputs.add_(self._bias)).to(inputs.dtype)

    def _rotate(self, rows: Tensor) -> Tensor:
        return (rows.reshape(-1, len(self._rotation)) @ self._rotation).view(rows.shape)


def quantize(model: nn.Module) -> None:
    """Convert a model that we loaded ourselves, in place. What is not a linear layer becomes float32."""
    fast = has_fast_kernel()
    names = [name for name, module in model.named_modules() if type(module) is nn.Linear]

    def convert(name: str) -> None:
        linear = model.get_submodule(name)
        assert isinstance(linear, nn.Linear)
        model.set_submodule(name, Int8Linear(linear, fast=fast))

    with warnings.catch_warnings(), ThreadPoolExecutor(min(torch.get_num_threads(), 4)) as pool:  # packing uses one core
        warnings.filterwarnings("ignore", message=".*quantized tensor creation functions")
        list(pool.map(convert, reversed(names)))
    model.float()


def _pack(weight: Tensor, scales: Tensor) -> object:
    zero_points = torch.zeros(len(scales), dtype=torch.long)
    quantized = torch._make_per_channel_quantized_tensor(weight, scales.double(), zero_points, 0)
    return torch.ops.quantized.linear_prepack(quantized, None)


@cache
def _hadamard(size: int) -> Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / math.sqrt(size)
