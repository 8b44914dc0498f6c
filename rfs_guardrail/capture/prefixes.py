"""Keeps the keys and values of recent prompts, so that text which many requests begin with is read once."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from rfs_guardrail.capture.sequences import KeyValues, bytes_of
from rfs_guardrail.chat.prompt import shared_length
from rfs_guardrail.model.devices import device_types, to_device, working_on
from rfs_guardrail.model.memory import trim_heap

SHORTEST = 64
"""Fewer tokens than this are read again. That costs little, and short questions then repeat to the last bit."""
_MOST_ENTRIES = 256
_SAMPLED = 8
_ADAPTER_SWITCHES = ("_active_adapter", "_disable_adapters")  # PEFT's


class _Prefix(NamedTuple):
    ids: list[int]
    kept: KeyValues
    size: int
    fingerprint: Tensor
    """It stays on the device, and is looked at only on a hit, so that keeping a prefix never waits for the device."""

    def covers(self, other: "_Prefix") -> bool:
        return len(self.kept) >= len(other.kept) and self.ids[: len(other.ids)] == other.ids


class PrefixCache:
    """Holds at most `limit` bytes, and drops what was used longest ago. Threads can share it.

    A token's keys and values depend only on the tokens before it, so a hit changes nothing but rounding.
    """

    def __init__(self, model: Any, limit: int, token_bytes: int, layers: int) -> None:
        self.limit = limit
        self._model, self._token_bytes, self._layers = model, token_bytes, layers
        self._entries: list[_Prefix] = []  # the most recent is last
        self._state: list[object] = []
        self._device_types = frozenset[str]()
        self._churn = 0
        self._lock = threading.Lock()

    @property
    def size(self) -> int:
        """The bytes that are held."""
        return sum(entry.size for entry in self._entries)

    def takes(self, tokens: int, beside: int = 0) -> bool:
        """Whether an entry of this many tokens is worth keeping, and fits beside that many others."""
        return tokens >= SHORTEST and (tokens + beside) * self._token_bytes <= self.limit

    def find(self, ids: list[int], layers: int | None = None) -> tuple[KeyValues, int]:
        """Return the keys and values of the longest known prefix of `ids`, and its length. They must not be changed.

        They are those of all layers, or at least of the first `layers`.
        """
        if len(ids) < SHORTEST or not self._entries:
            return {}, 0
        weights = self._current_weights()
        while hit := self._longest(ids, layers or self._layers):
            entry, length = hit
            with working_on(self._device_types):
                finite = entry.fingerprint.new_ones((), dtype=torch.bool)
                if torch.equal(entry.fingerprint, _fingerprint(weights, finite)):
                    return entry.kept, length
            with self._lock:
                self._entries = [other for other in self._entries if other is not entry]
        return {}, 0

    def put(self, ids: list[int], kept: KeyValues) -> None:
        """Keep the keys and values of these tokens. The tensors may go on past them, and are not copied."""
        if len(ids) < SHORTEST or not 0 < (size := bytes_of(kept)) <= self.limit:
            return
        weights = self._current_weights()
        with working_on(self._device_types):
            finite = kept[max(kept)][1][:, : len(ids)].isfinite().all()  # NaN can spread to earlier tokens
            new = _Prefix(ids, dict(kept), size, _fingerprint(weights, finite))
        with self._lock:
            if any(entry.covers(new) for entry in self._entries):
                return
            entries = [*(entry for entry in self._entries if not new.covers(entry)), new][-_MOST_ENTRIES:]
            while sum(entry.size for entry in entries) > self.limit:
                del entries[0]
            self._entries = entries
            self._churn += size
            if trims := self._churn > self.limit:
                self._churn = 0
        if trims:  # entries come and go on several threads, and glibc would keep what they leave
            trim_heap()

    def clear(self) -> None:
        with self._lock:
            self._entries = []

    def _longest(self, ids: list[int], layers: int) -> tuple[_Prefix, int] | None:
        """Return the entry that shares the most with `ids`, and how much. It becomes the most recent."""
        with self._lock:
            best, longest = 0, 0
            for number, entry in enumerate(self._entries):
                may_be_longer = entry.ids[longest : longest + 1] == ids[longest : longest + 1]  # most end here
                if may_be_longer and len(entry.kept) >= layers:
                    length = _shared(entry.ids, ids)
                    if length > longest:
                        best, longest = number, length
            if not longest:
                return None
            self._entries.append(self._entries.pop(best))
            return self._entries[-1], longest

    def _current_weights(self) -> list[nn.Parameter]:
        """Return the weights. Start anew if the caller has trained or moved the model, or switched its adapters."""
        weights = list(self._model.parameters())
        state: list[object] = [(id(p), p.device, p.dtype, p.is_inference() or p._version) for p in weights]
        for module in self._model.modules():
            state += [str(vars(module)[key]) for key in _ADAPTER_SWITCHES if key in vars(module)]
        with self._lock:
            if state != self._state:
                self._entries, self._state = [], state
                self._device_types = device_types(self._model)
        return weights


def _shared(first: Sequence[int], second: Sequence[int]) -> int:
    return shared_length(first, second) if first[:SHORTEST] == second[:SHORTEST] else 0


@torch.no_grad()
def _fingerprint(weights: Sequence[nn.Parameter], finite: Tensor) -> Tensor:
    """Join, as bytes, whether a prefix is finite and a few numbers of every weight.

    Fused optimizers change the weights and leave their versions as they are.
    """
    alike: dict[tuple[torch.device, torch.dtype], list[Tensor]] = defaultdict(list)
    for weight in weights:
        if type(weight) is nn.Parameter and weight.ndim and not weight.is_meta:
            place: list[int | slice] = [-1] * (weight.ndim - 1)
            place.append(slice(_SAMPLED))
            alike[weight.device, weight.dtype].append(weight[tuple(place)])
    samples = [to_device(torch.cat(parts).view(torch.uint8), finite.device) for parts in alike.values()]
    return torch.cat([finite[None].to(torch.uint8), *samples])
