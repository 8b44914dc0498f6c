"""Keeps the keys and values of recent prompts, so that text which many requests begin with is read once."""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import nn

from rfs_guardrail.capture.sequences import KeyValues, bytes_of
from rfs_guardrail.chat.prompt import shared_length
from rfs_guardrail.model.devices import device_types, working_on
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
        self._weights: object = None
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
        self._forget_other_weights()
        with self._lock:
            lengths = [
                _shared(entry.ids, ids) * (len(entry.kept) >= (layers or self._layers)) for entry in self._entries
            ]
            if not any(lengths):
                return {}, 0
            self._entries.append(self._entries.pop(lengths.index(max(lengths))))
            return self._entries[-1].kept, max(lengths)

    def put(self, ids: list[int], kept: KeyValues) -> None:
        """Keep the keys and values of these tokens. The tensors may go on past them, and are not copied."""
        if len(ids) < SHORTEST or not 0 < (size := bytes_of(kept)) <= self.limit:
            return
        if not kept[max(kept)][1][:, : len(ids)].isfinite().all():  # it can spread to earlier tokens, and so to others
            return
        self._forget_other_weights()
        with self._lock:
            new = _Prefix(ids, dict(kept), size)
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

    def _forget_other_weights(self) -> None:
        """Start anew if the caller has trained or moved the model, or switched its adapters."""
        weights = _state_of(self._model)
        with self._lock:
            if weights != self._weights:
                self._entries, self._weights = [], weights


def _shared(first: Sequence[int], second: Sequence[int]) -> int:
    return shared_length(first, second) if first[:SHORTEST] == second[:SHORTEST] else 0


def _state_of(model: Any) -> list[object]:
    tensors = [(id(p), p.device, p.dtype, p.is_inference() or p._version) for p in model.parameters()]
    switches = [
        str(vars(module)[key]) for module in model.modules() for key in _ADAPTER_SWITCHES if key in vars(module)
    ]
    plain = (p for p in model.parameters() if type(p) is nn.Parameter and p.ndim and not p.is_meta)
    with working_on(device_types(model)):  # fused optimizers leave the versions as they are
        samples = [p.detach()[(-1,) * (p.ndim - 1)][:_SAMPLED].tolist() for p in plain]
    return [*tensors, *switches, *samples]
