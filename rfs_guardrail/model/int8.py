"""Linear layers with 8-bit weights, for CPUs.

Inputs and weights are both rotated by a block Hadamard matrix. That leaves their product as it was, and spreads out
the few huge activations that would otherwise take the whole 8-bit range. Weights are scaled per output channel and
inputs per token, so a token's result does not depend on what else is in the batch.
"""

import math
from functools import cache, partial
from typing import Any, Literal

import torch
from torch import Tensor, nn

from rfs_guardrail.model.packed import PackedLinear, convert, has_fbgemm

_WIDEST_BLOCK = 64
_PLAIN_ROWS = 2_048
Kernel = Literal["onednn", "fbgemm", "plain"]


def best_kernel() -> Kernel:
    """Choose this CPU's fastest int8 kernel.

    oneDNN is the fastest with VNNI, and slow without. FBGEMM's product is in an API that torch is retiring.
    """
    units = torch.cpu.get_capabilities()
    if (units.get("avx512_vnni") or units.get("avx_vnni")) and hasattr(torch.ops.onednn, "qlinear_pointwise"):
        return "onednn"
    usable = hasattr(torch, "_make_per_channel_quantized_tensor") and units.get("avx2")
    return "fbgemm" if usable and has_fbgemm("linear_with_input_q_dq_qweight_dq_output_fp32") else "plain"


class Int8Linear(PackedLinear):
    """A linear layer with 8-bit weights. The slow "plain" kernel saves memory too, by widening a slice at a time."""

    name = "int8"

    def __init__(self, linear: nn.Linear, kernel: Kernel) -> None:
        super().__init__(linear)
        self._kernel = kernel
        self._rotation = _hadamard(math.gcd(self.in_features, _WIDEST_BLOCK))
        weight = torch.empty(linear.weight.shape, dtype=torch.int8)
        self._scales = torch.empty(self.out_features)
        self._zero_points = torch.zeros(self.out_features, dtype=torch.long)
        for start in range(0, self.out_features, 256):  # slices that stay in the processor's cache
            rows = self._rotate(linear.weight.detach()[start : start + 256].float())
            scales = rows.abs().amax(1).clamp_min(1e-12) / 127
            weight[start : start + 256] = rows.div_(scales[:, None]).round_()
            self._scales[start : start + 256] = scales
        self._weight = self._pack(weight)

    def product(self, rows: Tensor) -> Tensor:
        rows = self._rotate(rows)
        peak = rows.abs().amax(-1, keepdim=True).clamp_min_(1e-12)
        return self._product(rows.div_(peak)).mul_(peak)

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
    """Convert a model of our own to int8, in place."""
    convert(model, partial(Int8Linear, kernel=best_kernel()))


@cache
def _hadamard(size: int) -> Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / math.sqrt(size)
