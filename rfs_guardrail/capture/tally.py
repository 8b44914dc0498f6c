"""The running totals from which one trace's Evidence is made."""

from __future__ import annotations

from collections import Counter

import torch
from torch import Tensor

from rfs_guardrail.capture.attention import Rule, attend
from rfs_guardrail.capture.evidence import TOKEN_MEASURES, Evidence, ModelCard
from rfs_guardrail.capture.pooling import Bins, pool_fused, pool_slabs, pool_states
from rfs_guardrail.settings import RFSSettings
from rfs_guardrail.trace.tokens import PromptTokens, TokenLabels
from rfs_guardrail.trace.trace import Trace

_PROBE_DEPTHS = (0.35, 0.5, 0.65, 0.8)


def probe_layers(depth: int) -> list[int]:
    """The entries of `hidden_states` that a profile's probes may read."""
    return sorted({max(round(depth * share), 1) for share in _PROBE_DEPTHS})


def wanted_states(depth: int, settings: RFSSettings) -> dict[int, set[str]]:
    """For each entry of `hidden_states` that is kept, how it is pooled."""
    wanted = {1: {"mean"}} | {layer: {"mean", "last"} for layer in probe_layers(depth)}
    wanted.setdefault(settings.layer % (depth + 1), set()).add(settings.embedding_pool)
    return wanted


def prefers_fused(device: torch.device) -> bool:
    """On a CPU, weights computed once for both the output and the pooling are faster than further fused calls."""
    return device.type != "cpu"


class Tally:
    """Takes the response's tokens in one or more consecutive runs. Totals stay on their layer's device."""

    def __init__(self, card: ModelCard, settings: RFSSettings, prompt: PromptTokens, labels: TokenLabels) -> None:
        self.prompt = prompt
        self.labels = labels
        self.measures: list[Tensor] = []
        self.run = range(0)
        """The response tokens that are being added."""
        self._card = card
        self._wanted = wanted_states(card.depth, settings)
        self._bins: dict[torch.device, Bins] = {}
        self._attention: dict[str, dict[int, Tensor]] = {"sum": {}} | (
            {"max": {}} if settings.step_pool == "max" else {}
        )
        self._states: dict[str, Tensor] = {}

    def advance(self, end: int) -> None:
        self.run = range(self.run.stop, end)
        self._bins.clear()

    def add_attention(
        self, layer: int, rule: Rule, queries: Tensor, keys: Tensor, values: Tensor | None
    ) -> list[Tensor]:
        """Pool the run's queries. Given values, return the layer's output for them in a list."""
        bins = self._bins_on(keys.device)
        for totals in self._attention.values():
            total = totals.get(layer, torch.zeros(len(queries), 0, 0, device=keys.device))
            totals[layer] = _grown(total, (len(queries), bins.height, bins.width))
        sums, peaks = self._attention["sum"][layer], self._attention.get("max", {}).get(layer)
        if rule.fusable and peaks is None and prefers_fused(keys.device):
            pool_fused(rule, queries, keys, bins, sums)
            return [] if values is None else [attend(rule, queries, keys, values)]
        return pool_slabs(rule, queries, keys, values, bins, sums, peaks)

    def add_states(self, layer: int, states: Tensor) -> None:
        bins = self._bins_on(states.device)
        for how in self._wanted[layer]:
            key, width = f"{how}.{layer}", states.shape[-1]
            total = self._states.get(key, torch.zeros(0, width, device=states.device))
            self._states[key] = _grown(total, (bins.height, width), -torch.inf if how == "max" else 0.0)
            pool_states(how, states, bins, self._states[key])

    def add_prompt_state(self, layer: int, state: Tensor) -> None:
        self._states[f"prompt.{layer}"] = state.to(torch.float32, copy=True)

    def evidence(self, trace: Trace, ids: list[int]) -> Evidence:
        """The only copy to the host."""
        height, steps = len(trace.steps) + 1, torch.tensor(self.labels.steps)
        tokens = {"id": torch.tensor(ids), "step": steps, "pooled": torch.tensor(self.labels.pooled)}
        tokens |= dict(zip(TOKEN_MEASURES, torch.cat(self.measures).T.contiguous().cpu(), strict=True))
        attention = {}
        for how, totals in self._attention.items():
            device, width = totals[0].device, height + len(self.prompt.names) + 1
            layers = [_grown(total, (len(total), height, width)).to(device) for total in totals.values()]
            attention[how] = torch.cat(layers).cpu()
        counts = torch.bincount(steps + 1, minlength=height)[1:, None]
        states = {key: total.cpu() for key, total in self._states.items()}
        for key, total in states.items():
            if not key.startswith("prompt"):
                by_step = _grown(total, (height, total.shape[1]))[1:]
                states[key] = (by_step / counts if key.startswith("mean") else by_step).where(counts > 0, 0.0)
        sizes = Counter(self.prompt.sections)
        sections = {name: sizes[index] for index, name in enumerate(self.prompt.names)}
        return Evidence(self._card, trace, sections, tokens, attention, states)

    def _bins_on(self, device: torch.device) -> Bins:
        if device not in self._bins:
            self._bins[device] = Bins(self.prompt, self.labels, self.run.start, self.run.stop, device)
        return self._bins[device]


def _grown(total: Tensor, shape: tuple[int, ...], fill: float = 0.0) -> Tensor:
    if total.shape == shape:
        return total
    grown = total.new_full(shape, fill)
    grown[tuple(slice(size) for size in total.shape)] = total
    return grown
