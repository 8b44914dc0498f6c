"""Plans which attention and hidden states are kept from a forward pass."""

from dataclasses import dataclass
from typing import Literal

from rfs_guardrail.capture.evidence import Evidence, ModelCard
from rfs_guardrail.settings import PUBLISHED, RFSSettings

Detail = Literal["diagonal", "spectrum", "chain", "lens", "alternatives"]
_PROBE_DEPTHS = (0.35, 0.5, 0.65, 0.8)
_ALL_HEADS_BYTES = 2**30


def probe_layers(depth: int) -> list[int]:
    """The entries of `hidden_states` that a profile's probes may read."""
    return sorted({max(round(depth * share), 1) for share in _PROBE_DEPTHS})


def middle_layer(depth: int) -> int:
    return max(round(depth / 2), 1)


def all_heads_fit(card: ModelCard, steps: int) -> bool:
    """Whether every head's step-by-step matrix may be held at once."""
    return 4 * sum(card.heads) * steps**2 <= _ALL_HEADS_BYTES


@dataclass(frozen=True)
class CapturePlan:
    """What a capture must keep, so that its evidence serves the settings and signals in use."""

    rfs: frozenset[RFSSettings] = frozenset({PUBLISHED})
    """The settings that the evidence must serve."""
    details: frozenset[str] = frozenset()
    all_heads: bool = True
    """Keep every head's step-by-step matrix where that fits, so that saved evidence serves other settings too."""
    layers: int | None = None
    """If given, only this many layers run, and only the reliance on passages is measured."""

    def states(self, depth: int) -> dict[int, set[str]]:
        """For each entry of `hidden_states` that is kept, how it is pooled."""
        wanted = {layer: {"mean", "last"} for layer in (1, *probe_layers(depth))}
        for settings in self.rfs:
            wanted.setdefault(settings.layer % (depth + 1), set()).add(settings.embedding_pool)
        return wanted

    def focused_heads(self, card: ModelCard) -> dict[str, int]:
        """For each way of pooling, how many of the most focused heads are read."""
        pools = {settings.step_pool for settings in self.rfs}
        return {pool: max(card.kept_heads(s) for s in self.rfs if s.step_pool == pool) for pool in sorted(pools)}

    def met_by(self, evidence: Evidence) -> bool:
        states = {f"{settings.embedding_pool}.{settings.layer % (evidence.card.depth + 1)}" for settings in self.rfs}
        heads = all(evidence.has_heads(pool, count) for pool, count in self.focused_heads(evidence.card).items())
        return heads and states <= evidence.states.keys() and self.details <= evidence.details.keys()
