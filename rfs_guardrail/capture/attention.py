"""Attention for one sequence and one layer, a few queries at a time.

Queries are `[heads, n, width]`; keys and values are `[key heads, m, width]`. Keys start at position 0, and the queries
are the last `n` of those `m` positions.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention

from rfs_guardrail.errors import UnsupportedModelError

_CPU_SLAB = 2**22  # weights held at once; these stay in the processor's cache
_DEVICE_SLAB = 2**26
_MASK_ROWS = 512
_ROWS_FOR_A_CORE = 48


@dataclass(frozen=True)
class Mask:
    """An attention mask as a function of positions. The model's own would be a token-by-token matrix."""

    function: Callable[..., Tensor] | None = None
    """Takes batch, head, query position and key position. None is plain causal attention."""
    reach: int | None = None
    """No query sees more than this many keys."""
    device: torch.device | None = None
    """Where the function runs. It may hold tensors of that device, whichever one a layer is on."""

    def __getitem__(self, index: object) -> "Mask":
        """Allow slices that keep everything. Gemma 4 takes one before the layers that share keys and values."""
        if not isinstance(index, tuple) or any(part not in (slice(None), slice(0, None)) for part in index):
            raise UnsupportedModelError("it takes its attention mask apart")
        return self

    def first_key(self, position: int) -> int:
        return max(position + 1 - self.reach, 0) if self.reach else 0

    def visible(self, start: int, first: int, end: int, device: torch.device) -> Tensor:
        """Which of the keys `first:end` each of the queries `start:end` sees."""
        home = self.device or device
        queries, keys = torch.arange(start, end, device=home)[:, None], torch.arange(first, end, device=home)[None]
        if self.function is None:
            return keys <= queries
        zero = queries.new_zeros(1, 1)
        return self.function(zero, zero, queries, keys).to(device)


@dataclass(frozen=True)
class Rule:
    """How one layer turns queries and keys into weights."""

    mask: Mask
    scale: float
    softcap: float | None = None
    sinks: Tensor | None = None

    @property
    def fusable(self) -> bool:
        """Whether torch's fused kernels compute these weights."""
        return self.softcap is None and self.sinks is None


def attend(rule: Rule, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Compute the layer's attention output, `[heads, n, value width]`."""
    if not rule.fusable:
        output = blank_output(queries, values)
        for rows, seen, weights in slabs(rule, queries, keys):
            output[:, rows] = weigh(weights, values[:, seen])
        return output
    (heads, count, width), total = queries.shape, keys.shape[1]
    past, plain = total - count, rule.mask.function is None
    if count == 1:  # the heads that share a key head become its rows, so that its keys are read once
        first = rule.mask.first_key(past)
        mask = None if plain else rule.mask.visible(past, first, total, keys.device)
        grouped = queries.reshape(len(keys), -1, width)
        if first:
            keys, values = keys[:, first:], values[:, first:]
        return _fused(rule, grouped, keys, values, mask).reshape(heads, 1, -1)
    if plain and past <= count:  # blank queries cost less than a mask, which rules out the fastest kernel
        padded = pad(queries, (0, 0, past, 0)) if past else queries
        return _fused(rule, padded, keys, values, causal=True)[:, past:]
    output = blank_output(queries, values)
    for rows, seen in _blocks(rule, count, total, _MASK_ROWS):
        mask = rule.mask.visible(past + rows.start, seen.start, seen.stop, keys.device)
        output[:, rows] = _fused(rule, queries[:, rows], keys[:, seen], values[:, seen], mask)
    return output


def blank_output(queries: Tensor, values: Tensor) -> Tensor:
    """Allocate an output to fill in place. Small parts between growing temporaries would waste gigabytes of heap."""
    return queries.new_empty(*queries.shape[:2], values.shape[-1])


def slabs(rule: Rule, queries: Tensor, keys: Tensor) -> Iterator[tuple[slice, slice, Tensor]]:
    """Yield slabs: a slice of queries, the keys that they see, and float32 weights `[heads, queries, keys]`.

    Each slab of weights is overwritten by the next.
    """
    for rows, seen, scores in _scores(rule, queries, keys):
        start = keys.shape[1] - queries.shape[1] + rows.start
        if rule.softcap:
            scores.div_(rule.softcap).tanh_().mul_(rule.softcap)
        first = start if rule.mask.function is None else seen.start
        hidden = ~rule.mask.visible(start, first, seen.stop, keys.device)
        scores[..., first - seen.start :].masked_fill_(hidden, -torch.inf)
        kept = None
        if rule.sinks is not None:  # one more logit in the softmax, whose weight goes nowhere
            kept = (scores.logsumexp(-1, keepdim=True) - rule.sinks.float().view(-1, 1, 1)).sigmoid()
        weights = torch.softmax(scores, -1, out=scores) if scores.is_cpu else scores.softmax(-1)
        yield rows, seen, weights if kept is None else weights.mul_(kept)


def _scores(rule: Rule, queries: Tensor, keys: Tensor) -> Iterator[tuple[slice, slice, Tensor]]:
    """Yield each slab's scaled products of queries and keys. They are in float32, since they overflow float16."""
    (heads, count, width), total = queries.shape, keys.shape[1]
    unseen = rule.mask.first_key(total - count)
    if _stays_narrow(keys, count):
        scores = _narrow_product(queries.reshape(len(keys), -1, width), keys[:, unseen:].mT, rule.scale)
        yield slice(0, 1), slice(unseen, total), scores.view(heads, 1, -1)
        return
    budget, most = (_CPU_SLAB, 128) if keys.is_cpu else (_DEVICE_SLAB, 1024)
    size = min(max(budget // (heads * min(total, rule.mask.reach or total)) // 16 * 16, 32), most)
    keys = keys[:, unseen:].float()
    room = keys.new_empty(heads * min(size, count) * min(total, (rule.mask.reach or total) + size))
    for rows, seen in _blocks(rule, count, total, size):
        grouped = (queries[:, rows].float() * rule.scale).reshape(len(keys), -1, width)
        scores = room[: grouped[..., 0].numel() * (seen.stop - seen.start)].view(*grouped.shape[:2], -1)
        scores = _product(grouped, keys[:, seen.start - unseen : seen.stop - unseen].mT, scores)
        yield rows, seen, scores.view(heads, rows.stop - rows.start, -1)


def _stays_narrow(cached: Tensor, queries: int) -> bool:
    """Whether to multiply 16-bit keys or values as they are. For one query, widening them would be most of the work.

    A CPU widens them all the same, since its 16-bit products can take ten times as long.
    """
    return queries == 1 and cached.element_size() == 2 and not cached.is_cpu


def _narrow_product(rows: Tensor, matrices: Tensor, scale: float) -> Tensor:
    """Multiply 16-bit matrices into float32. Kernels sum in float32, so a second product gives what rounding lost."""
    rounded = torch.baddbmm(rows.new_zeros(()), rows, matrices, beta=0, alpha=scale)
    return rounded.float() + torch.baddbmm(rounded, rows, matrices, beta=-1, alpha=scale)


def weigh(weights: Tensor, values: Tensor) -> Tensor:
    heads, count, total = weights.shape
    grouped = weights.view(len(values), -1, total)
    if _stays_narrow(values, count):
        return torch.bmm(grouped.to(values.dtype), values).view(heads, count, -1)
    return _product(grouped, values.float(), grouped.new_empty(*grouped.shape[:2], values.shape[-1])).view(
        heads, count, -1
    )


def _product(rows: Tensor, matrices: Tensor, out: Tensor) -> Tensor:
    """Multiply batches of matrices into `out`. A lone one is cut by rows, so that each core keeps its own in cache."""
    parts = math.gcd(rows.shape[1], torch.get_num_threads())
    if rows.is_cpu and len(rows) == 1 and rows.shape[1] >= _ROWS_FOR_A_CORE * parts:
        rows, out = (part.view(parts, -1, part.shape[-1]) for part in (rows, out))
        matrices = matrices.expand(parts, -1, -1)
    return torch.bmm(rows, matrices, out=out)


def _blocks(rule: Rule, count: int, total: int, size: int) -> Iterator[tuple[slice, slice]]:
    past = total - count
    for start in range(0, count, size):
        end = min(start + size, count)
        yield slice(start, end), slice(rule.mask.first_key(past + start), past + end)


def _fused(
    rule: Rule, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None, *, causal: bool = False
) -> Tensor:
    width = values.shape[-1]
    if width != keys.shape[-1] and not _takes_unequal_widths(keys):
        widest = max(width, keys.shape[-1])
        queries, keys, values = (pad(part, (0, widest - part.shape[-1])) for part in (queries, keys, values))
        return _fused(rule, queries, keys, values, mask, causal=causal)[..., :width]
    if len(queries) == len(keys):
        queries, keys, values = queries[None], keys[None], values[None]
    else:  # each key head is one item of a batch, so that its heads share its keys without a copy
        queries = queries.unflatten(0, (len(keys), -1))
        keys, values = (part[:, None].expand(-1, queries.shape[1], -1, -1) for part in (keys, values))
    output = scaled_dot_product_attention(queries, keys, values, attn_mask=mask, is_causal=causal, scale=rule.scale)
    return output.flatten(0, 1)


def _takes_unequal_widths(keys: Tensor) -> bool:
    """Whether values may be wider or narrower than keys. On MPS, torch 2.11 then gives a wrong result."""
    return keys.is_cpu or (keys.is_cuda and not torch.version.hip)
