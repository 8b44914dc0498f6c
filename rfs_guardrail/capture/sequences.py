"""Captures, each of which follows one sequence through the model; and the one for text as it is decoded."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from rfs_guardrail.capture.attention import Rule, attend
from rfs_guardrail.capture.totals import Totals

if TYPE_CHECKING:
    from transformers import Cache

_POOL_EVERY = 128
_SPARE_TOKENS = 128

KeyValues = dict[int, tuple[Tensor, Tensor]]
"""Keys and values, by attention layer."""


class SequenceCapture(ABC):
    """Base class of captures. The tap hands a capture its sequence's part of each layer's forward pass."""

    def __init__(self) -> None:
        self.position = 0
        """How many tokens lie before those of the current forward pass."""
        self.kept: KeyValues = {}
        self.inherited: KeyValues = {}
        self.cache: Cache | None = None
        """The model's own cache, for models whose layers keep more than keys and values."""
        self.needs_cache = False

    def inherit(self, kept: KeyValues, length: int) -> None:
        """Start after a prefix that another capture has read, or reads earlier in the same forward pass."""
        self.inherited, self.position = kept, length

    @abstractmethod
    def attend(self, layer: int, rule: Rule, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Compute the attention output for the new tokens, given their own queries, keys and values."""

    @abstractmethod
    def observe(self, layer: int, states: Tensor) -> None:
        """See `hidden_states[layer]` of the new tokens."""

    def _after_prefix(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        if not self.position:
            return keys, values
        old_keys, old_values = (part[:, : self.position] for part in self.inherited[layer])
        return torch.cat([old_keys, keys], 1), torch.cat([old_values, values], 1)

    def growth(self, count: int) -> int:
        """Return by how many tokens the key and value buffers will grow, if `count` are read next."""
        end, room = self.position + count, self.kept[0][0].shape[1] if self.kept else 0
        return end - room + spare_tokens(end) if end >= room else 0

    def _extend(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        start, end = self.position, self.position + keys.shape[1]
        if layer not in self.kept:
            self.kept[layer] = self._after_prefix(layer, keys, values)
            start = end
        all_keys, all_values = self.kept[layer]
        if end >= all_keys.shape[1]:  # room to spare, so that most tokens are written in place
            spare = (0, 0, 0, end - all_keys.shape[1] + spare_tokens(end))
            all_keys, all_values = torch.nn.functional.pad(all_keys, spare), torch.nn.functional.pad(all_values, spare)
            self.kept[layer] = all_keys, all_values
        if start < end:
            all_keys[:, start:end], all_values[:, start:end] = keys, values
        return all_keys[:, :end], all_values[:, :end]


class LiveCapture(SequenceCapture):
    """Captures text as it is written. Queries are held until their step is known, then pooled and dropped."""

    def __init__(self, totals: Totals) -> None:
        super().__init__()
        self.needs_cache = True
        self.totals: Totals | None = totals
        """The sums so far. None once the trace is past a limit, though writing goes on."""
        self._prompt = len(totals.prompt.ids)
        self._rules: dict[int, Rule] = {}
        self._queries: dict[int, list[Tensor]] = defaultdict(list)
        self._states: dict[int, list[Tensor]] = defaultdict(list)

    def attend(self, layer: int, rule: Rule, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        keys, values = self._extend(layer, keys, values)
        if self.totals and keys.shape[1] > self._prompt:
            self._rules[layer] = rule
            self._queries[layer].append(queries[:, max(self._prompt - self.position, 0) :].clone())
        return attend(rule, queries, keys, values)

    def observe(self, layer: int, states: Tensor) -> None:
        split = max(self._prompt - self.position, 0)
        if self.totals and split:
            self.totals.add_prompt_state(layer, states[split - 1])
        if self.totals and split < len(states):
            self._states[layer].append(states[split:].clone())

    def pool(self, *, final: bool = False) -> None:
        """Pool the tokens whose step is settled, once enough wait to be worth it. Call it between forward passes."""
        if self.totals is None:
            return
        end = min(len(self.totals.labels.steps), self.position - self._prompt)
        count = end - self.totals.run.stop
        if count < (1 if final else _POOL_EVERY):
            return
        self.totals.advance(end)
        for layer, waiting in self._queries.items():
            keys = self.kept[layer][0][:, : self._prompt + end]
            self.totals.add_attention(layer, self._rules[layer], _take(waiting, count, 1), keys, None)
        for layer, waiting in self._states.items():
            self.totals.add_states(layer, _take(waiting, count, 0))


def bytes_of(kept: KeyValues) -> int:
    return sum(part.nbytes for pair in kept.values() for part in pair)


def spare_tokens(tokens: int) -> int:
    """The room that a buffer of keys or values leaves for more."""
    return max(_SPARE_TOKENS, tokens // 8)


def _take(waiting: list[Tensor], count: int, dim: int) -> Tensor:
    joined = torch.cat(waiting, dim)
    waiting[:] = [joined.narrow(dim, count, joined.shape[dim] - count).clone()]
    return joined.narrow(dim, 0, count)
