"""The Case class, which is the input of every signal."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor

from rfs_guardrail.capture.evidence import Evidence
from rfs_guardrail.settings import RFSSettings
from rfs_guardrail.signals.rfs import Routing, routing_focus
from rfs_guardrail.signals.toolbox import Toolbox

T = TypeVar("T")


@dataclass
class Case:
    """What a signal is computed from: one answer's evidence, other samples, and the helper models."""

    evidence: Evidence
    tools: Toolbox
    others: Sequence[Evidence] = ()
    """Other samples of the same question, without their attention."""
    question: str = ""
    spent_tokens: int = 0
    """The tokens that further passes of a language model have read and written for this case."""
    failed: set[str] = field(default_factory=set)
    """The signals that apply, but gave no finite value."""
    _kept: dict[object, Any] = field(default_factory=dict)

    def once(self, compute: Callable[..., T], *arguments: object) -> T:
        """Call `compute(case, *arguments)`, and cache the result for the next signal that asks."""
        if (key := (compute, *arguments)) not in self._kept:
            self._kept[key] = compute(self, *arguments)
        found: T = self._kept[key]
        return found

    def routing(self, settings: RFSSettings) -> Routing | None:
        return self.once(Case._routing, settings)

    def _routing(self, settings: RFSSettings) -> Routing | None:
        split = self.evidence.trace.reasoning_steps
        similarity = self._semantic_map(settings.semantic_map) if 0 < split < self.evidence.steps else None
        unmapped = settings.semantic_map != "hidden" and similarity is None
        return None if unmapped else routing_focus(self.evidence, settings, similarity)

    def _semantic_map(self, source: str) -> Tensor | None:
        texts, split = [step.text for step in self.evidence.trace.steps], self.evidence.trace.reasoning_steps
        if source == "embedder":
            unit = self.tools.embed(texts)
            return unit[split:] @ unit[:split].T
        if source == "judge":
            chosen, tokens = self.tools.relevant_steps(texts[:split], texts[split:])
            self.spent_tokens += tokens
            return None if chosen is None else torch.tensor([[float(j in row) for j in range(split)] for row in chosen])
        return None
