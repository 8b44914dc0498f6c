"""Chooses the heads whose attention between steps is most focused (RFS eq. 1 and 2)."""

import torch
from torch import Tensor

from rfs_guardrail.model.devices import to_device

_ENTRIES_AT_ONCE = 2**18  # these stay in the processor's cache


def pooled(totals: Tensor, sizes: Tensor, pool: str) -> Tensor:
    """Compute step-to-step attention (eq. 1) from `[heads, steps, steps]` sums or maxima and steps' token counts."""
    return totals / (sizes[:, None] * sizes).clamp_min(1) if pool == "mean" else totals


class Focus:
    """Keeps the most focused heads so far, as each layer's heads are offered to it."""

    def __init__(self, pool: str, count: int, sizes: Tensor) -> None:
        self._pool, self._count, self._sizes = pool, count, sizes.float()
        self._entropies = torch.zeros(0)
        self.heads = torch.zeros(0, len(sizes), len(sizes))
        """The kept heads' totals, from the lowest entropy up. Of equals, the earlier head comes first."""

    def offer(self, totals: Tensor) -> None:
        self._sizes, device = to_device(self._sizes, totals.device), totals.device
        at_once = max(_ENTRIES_AT_ONCE // totals[0].numel(), 1) if totals.is_cpu else len(totals)
        found = [_entropy(pooled(part, self._sizes, self._pool)) for part in totals.split(at_once)]
        entropies, held = torch.cat([to_device(self._entropies, device), *found]), len(self.heads)
        best = entropies.argsort(stable=True)[: self._count]
        self._entropies = entropies[best]
        if not totals.is_cpu:  # looking at the indices would wait for the device
            self.heads = torch.cat([to_device(self.heads, device), totals])[best]
        elif int(best.max()) >= held:
            self.heads = torch.stack([self.heads[i] if i < held else totals[i - held] for i in best.tolist()])


def _entropy(heads: Tensor) -> Tensor:
    return -heads.clamp_min(1e-37).log_().mul_(heads).sum((1, 2))
