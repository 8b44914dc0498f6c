"""CLAWS: how the response divides its attention among the sections of the prompt and itself."""

from __future__ import annotations

import torch
from torch import Tensor

from rfs_guardrail.capture.evidence import Evidence

SECTIONS = ("guideline", "problem", "solutions", "instruction", "response")


def received(evidence: Evidence, attention: Tensor) -> Tensor:
    """Turns a last dimension of Evidence's columns into one of the prompt's sections, then the response."""
    lead = len(evidence.sections) + 1
    sections = torch.cat([attention[..., 1:lead], attention[..., lead:].sum(-1, keepdim=True)], -1)
    sections[..., 0] += attention[..., 0]  # the first token is part of the first section
    return sections


def section_shares(evidence: Evidence) -> dict[str, float]:
    """The last layer's attention to each section, per token of that section, scaled to sum 1."""
    sizes = evidence.sections | {"response": len(evidence.tokens["id"])}
    last_layer = evidence.attention["sum"][-evidence.card.heads[-1] :].sum((0, 1))
    per_token = received(evidence, last_layer) / torch.tensor(list(sizes.values()))
    return dict(zip(sizes, (per_token / per_token.sum()).tolist(), strict=True))


def five_shares(evidence: Evidence) -> list[float]:
    """In the paper's order. An absent section has none."""
    shares = section_shares(evidence)
    return [shares.get(name, 0.0) for name in SECTIONS]
