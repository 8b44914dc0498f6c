"""The running totals from which one trace's Evidence is made."""

from collections import Counter

import torch
from torch import Tensor

from rfs_guardrail.capture.attention import Rule
from rfs_guardrail.capture.evidence import TOKEN_MEASURES, Evidence, ModelCard
from rfs_guardrail.capture.focus import Focus
from rfs_guardrail.capture.plan import CapturePlan, all_heads_fit
from rfs_guardrail.capture.pooling import Bins, pool_fused, pool_slabs, pool_states
from rfs_guardrail.chat.tokens import PromptTokens, TokenLabels
from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.model.devices import to_host


def prefers_fused(device: torch.device) -> bool:
    """On a CPU, weights computed once for both the output and the pooling are faster than further fused calls."""
    return device.type != "cpu"


class Totals:
    """Takes the response's tokens in one or more consecutive runs. Totals stay on their layer's device."""

    def __init__(self, card: ModelCard, plan: CapturePlan, prompt: PromptTokens, labels: TokenLabels) -> None:
        self.prompt = prompt
        self.labels = labels
        self.measures: list[Tensor] = []
        self.run = range(0)
        """The response tokens that are being added."""
        self._card, self._plan = card, plan
        self._wanted = plan.states(card.depth)
        self._bins: dict[torch.device, Bins] = {}
        self._open: dict[str, dict[int, Tensor]] = {"sum": {}} | (
            {"max": {}} if "max" in plan.focused_heads(card) else {}
        )
        self._closed: dict[str, list[Tensor]] = {}
        self._focus: dict[str, Focus] = {}
        self._states: dict[str, Tensor] = {}

    def advance(self, end: int) -> None:
        self.run = range(self.run.stop, end)
        self._bins.clear()

    def add_attention(
        self, layer: int, rule: Rule, queries: Tensor, keys: Tensor, values: Tensor | None
    ) -> Tensor | None:
        """Pool the run's queries. Given values, return the layer's output for them if it comes on the way."""
        bins = self._bins_on(keys.device)
        for totals in self._open.values():
            total = totals.get(layer, torch.zeros(len(queries), 0, 0, device=keys.device))
            totals[layer] = _grown(total, (len(queries), bins.height, bins.width))
        sums, peaks = self._open["sum"][layer], self._open.get("max", {}).get(layer)
        if rule.fusable and peaks is None and prefers_fused(keys.device):
            pool_fused(rule, queries, keys, bins, sums)
            return None
        return pool_slabs(rule, queries, keys, values, bins, sums, peaks)

    def close_layer(self, layer: int, steps: int) -> None:
        """Unless all heads are kept, only the most focused matrices outlive their layer. That bounds the memory."""
        lead = len(self.prompt.names) + 2
        found = {how: totals.pop(layer) for how, totals in self._open.items()}
        found = {how: _grown(total, (len(total), steps + 1, steps + lead)) for how, total in found.items()}
        if not (self._plan.all_heads and all_heads_fit(self._card, steps)):
            for pool, focus in self._focuses(steps).items():
                focus.offer(found["max" if pool == "max" else "sum"][:, 1:, lead:])
            sums = found["sum"]
            own = torch.nn.functional.pad(sums[:, 1:, lead:].diagonal(dim1=1, dim2=2), (1, 0))[..., None]
            found = {"sum": torch.cat([sums[..., :lead], own, sums[..., lead:].sum(2, keepdim=True) - own], 2)}
        for how, total in found.items():
            self._closed.setdefault(how, []).append(total)

    def add_states(self, layer: int, states: Tensor) -> None:
        bins = self._bins_on(states.device)
        for how in self._wanted.get(layer, ()):
            key, width = f"{how}.{layer}", states.shape[-1]
            total = self._states.get(key, torch.zeros(0, width, device=states.device))
            self._states[key] = _grown(total, (bins.height, width), -torch.inf if how == "max" else 0.0)
            pool_states(how, states, bins, self._states[key])

    def add_prompt_state(self, layer: int, state: Tensor) -> None:
        if layer in self._wanted:
            self._states[f"prompt.{layer}"] = state.to(torch.float32, copy=True)

    def evidence(self, trace: Trace, ids: list[int], details: dict[str, Tensor] | None = None) -> Evidence:
        """Bring the totals and the details to the host, in one copy."""
        on_host = self._on_host(len(trace.steps), details or {})
        height, steps = len(trace.steps) + 1, torch.tensor(self.labels.steps)
        tokens = {"id": torch.tensor(ids), "step": steps, "pooled": torch.tensor(self.labels.pooled)}
        tokens["start"] = torch.tensor(self.labels.starts)
        tokens |= dict(zip(TOKEN_MEASURES, on_host["tokens"]["measures"].T.contiguous(), strict=True))
        counts = torch.bincount(steps + 1, minlength=height)[1:, None]
        states = on_host["states"]
        for key, total in states.items():
            if not key.startswith("prompt"):
                by_step = _grown(total, (height, total.shape[1]))[1:]
                states[key] = by_step / counts.clamp_min(1) if key.startswith("mean") else by_step
                states[key][counts[:, 0] == 0] = 0
        sizes = Counter(self.prompt.sections)
        sections = {name: sizes[index] for index, name in enumerate(self.prompt.names)}
        return Evidence(self._card, trace, sections, tokens, on_host["attention"], states, on_host["details"])

    def _on_host(self, steps: int, details: dict[str, Tensor]) -> dict[str, dict[str, Tensor]]:
        for layer in list(self._open["sum"]):
            self.close_layer(layer, steps)
        closed, self._closed = self._closed, {}
        attention = {how: torch.cat([t.to(totals[0].device) for t in totals]) for how, totals in closed.items()}
        del closed
        attention |= {f"focused.{pool}": focus.heads for pool, focus in self._focus.items()}
        tokens = {"measures": torch.cat(self.measures)}
        groups = {"tokens": tokens, "attention": attention, "states": self._states, "details": details}
        found = to_host({(group, key): groups[group][key] for group in groups for key in groups[group]})
        return {group: {key: found[group, key] for key in groups[group]} for group in groups}

    def _focuses(self, steps: int) -> dict[str, Focus]:
        if not self._focus:
            sizes = torch.bincount(torch.tensor(self.labels.steps)[torch.tensor(self.labels.pooled)], minlength=steps)
            self._focus = {pool: Focus(pool, n, sizes) for pool, n in self._plan.focused_heads(self._card).items()}
        return self._focus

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
