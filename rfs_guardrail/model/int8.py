"""Linear layers with 8-bit weights, for CPUs.

Inputs and weights are both rotated by a block Hadamard matrix. That leaves their product as it was, and spreads out
the few huge activations that would otherwise take the whole 8-bit range. Weights are scaled per output channel and
inputs per token, so a token's result does not depend on what else is in the batch.
"""

import math
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Literal

import torch
from torch import Tensor, nn

from rfs_guardrail.model.packed import PackedLinear, convert
from rfs_guardrail.model.weight_cache import Tensors, WeightCache

_WIDEST_BLOCK = 64
_ROUNDED_ROWS = 256  # slices that stay in the processor's cache
_PLAIN_ROWS = 2_048
_POINTWISE = ([1, 1], [0, 0], [1, 1], 1)  # a convolution's stride, padding, dilation and groups
# The output's scale, zero point and dtype, and no activation after it.
_AS_FLOAT32: tuple[object, ...] = (1.0, 0, torch.float32, "none", [], "")
_MIDDLE_OF_7_BITS, _MIDDLE_OF_8_BITS = torch.tensor(64.5), torch.tensor(128.5)  # the half makes cutting off round
Kernel = Literal["vnni", "avx2", "plain"]


def best_kernel() -> Kernel:
    """Choose this CPU's fastest int8 kernel.

    oneDNN's matrix product is the fastest with VNNI, and slow without. There its 1x1 convolution does the same work.
    """
    units = torch.cpu.get_capabilities()
    if (units.get("avx512_vnni") or units.get("avx_vnni")) and hasattr(torch.ops.onednn, "qlinear_pointwise"):
        return "vnni"
    if units.get("avx2") and torch.backends.mkldnn.is_available() and hasattr(torch.ops.onednn, "qconv_pointwise"):
        return "avx2"
    return "plain"


def round_weights(weights: Sequence[Tensor]) -> Tensors:
    """Rotate and round some layers' weights into one matrix. Each row has a scale, and the sum of its integers."""
    height, width = sum(len(weight) for weight in weights), weights[0].shape[1]
    rounded = torch.empty(height, width, dtype=torch.int8)
    scales, sums = torch.empty(height), torch.empty(height)
    place = slice(0, 0)
    for weight in weights:
        for wide in weight.detach().split(_ROUNDED_ROWS):
            place = slice(place.stop, place.stop + len(wide))
            rows = _rotate(wide.float())
            scales[place] = rows.abs().amax(1).clamp_min(1e-12) / 127
            rounded[place] = rows.div_(scales[place, None]).round_()
            sums[place] = rows.sum(1)
    return {"weight": rounded, "scales": scales, "sums": sums}


class Int8Matrix:
    """Rounded weights, laid out for a kernel. The slow "plain" one saves memory too, by widening a slice at a time."""

    def __init__(self, rounded: Tensors, kernel: Kernel) -> None:
        self._kernel = kernel
        # What `rounded` holds may be mapped from a file, which the matrix must not depend on.
        weight, self._scales = rounded["weight"], rounded["scales"].clone()
        self._height, self._width = weight.shape
        self._zero_points = torch.zeros(self._height, dtype=torch.long)
        if kernel == "vnni":
            self._weight = torch.ops.onednn.qlinear_prepack(weight, None)
        elif kernel == "avx2":
            filters, no_scale = weight[:, :, None, None], torch.tensor(1.0)  # the scales come with each call
            self._weight = torch.ops.onednn.qconv_prepack(filters, no_scale, 1 / 63, 0, *_POINTWISE, None)
            # Given a zero point for its inputs, oneDNN would lay out the weights anew in each call. A bias undoes it.
            self._offsets = rounded["sums"] * self._scales * (-64 / 63)
        else:
            self._weight = weight.clone()

    def product(self, inputs: Tensor) -> Tensor:
        """Multiply `[..., width]` by the weights. For one token, each call to torch here costs more than its work."""
        shape = (*inputs.shape[:-1], self._height)
        if not inputs.numel():  # an expert that no token chose
            return inputs.new_empty(shape)
        rows = _rotate(inputs.detach())
        peak = rows.abs().amax(-1, keepdim=True).clamp_min_(1e-12)
        weight = (self._weight, self._scales, self._zero_points)
        outputs: Tensor
        if self._kernel == "vnni":
            narrow = torch.addcdiv(_MIDDLE_OF_8_BITS, rows, peak, value=127, out=rows).to(torch.uint8)
            outputs = torch.ops.onednn.qlinear_pointwise(narrow, 1 / 127, 128, *weight, None, *_AS_FLOAT32)
        elif self._kernel == "avx2":  # 7 bits: sums of two 8-bit products would overflow 16-bit lanes
            narrow = torch.addcdiv(_MIDDLE_OF_7_BITS, rows, peak, value=63, out=rows).to(torch.uint8)
            tokens = narrow.shape[0]  # they are the pixels of an image, whose channels come last in memory
            image = narrow.as_strided((1, self._width, 1, tokens), (narrow.numel(), 1, narrow.numel(), self._width))
            image = torch.ops.onednn.qconv_pointwise.default(
                image, 1 / 63, 0, *weight, self._offsets, *_POINTWISE, *_AS_FLOAT32
            )
            outputs = image.permute(0, 2, 3, 1)
        else:
            rows.div_(peak)
            outputs = torch.cat([rows @ part.float().T for part in self._weight.split(_PLAIN_ROWS)], -1) * self._scales
        return outputs.mul_(peak).view(shape)


class _SharedProduct(threading.local):
    """One product for several layers that are given the same input. Each thread has its own outputs that wait."""

    def __init__(self, matrix: Int8Matrix, heights: list[int]) -> None:
        self._matrix, self._heights = matrix, heights
        self._inputs: Tensor | None = None
        self._waiting: dict[int, Tensor] = {}

    def part(self, number: int, inputs: Tensor) -> Tensor:
        if inputs is not self._inputs or number not in self._waiting:
            self._inputs = inputs
            self._waiting = dict(enumerate(self._matrix.product(inputs).split_with_sizes(self._heights, -1)))
        outputs = self._waiting.pop(number)
        if not self._waiting:
            self._inputs = None
        return outputs.contiguous()


class Int8Linear(PackedLinear):
    """A linear layer with 8-bit weights."""

    name = "int8"

    def __init__(self, linear: nn.Linear, product: Callable[[Tensor], Tensor]) -> None:
        super().__init__(linear)
        self._product = product

    def product(self, inputs: Tensor) -> Tensor:
        return self._product(inputs)


def int8_layers(linears: Sequence[nn.Linear], rounded: Tensors, kernel: Kernel) -> list[PackedLinear]:
    """Make the layers whose weights were rounded together."""
    matrix = Int8Matrix(rounded, kernel)
    if len(linears) == 1:
        return [Int8Linear(linears[0], matrix.product)]
    shared = _SharedProduct(matrix, [linear.out_features for linear in linears])
    return [Int8Linear(linear, partial(shared.part, number)) for number, linear in enumerate(linears)]


def quantize(model: nn.Module, kept: WeightCache) -> None:
    """Convert a model of our own to int8, in place. Layers that were rounded before are taken from the disk."""
    kernel = best_kernel()

    def make(name: str, linears: list[nn.Linear]) -> list[PackedLinear]:
        rounded = kept.converted(name, [linear.weight for linear in linears], round_weights)
        return int8_layers(linears, rounded, kernel)

    convert(model, make)


def _rotate(inputs: Tensor) -> Tensor:
    """Rotate `[..., width]` into new `[tokens, width]`."""
    width = inputs.shape[-1]
    block = math.gcd(width, _WIDEST_BLOCK)
    return torch.mm(inputs.reshape(-1, block), _hadamard(block)).view(-1, width)


@cache
@torch.inference_mode(False)
def _hadamard(size: int) -> Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    return matrix / math.sqrt(size)
