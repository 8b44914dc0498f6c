"""CLAWS: how the response divides its attention among the sections of the prompt and itself."""

from collections import Counter, defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor

from rfs_guardrail.capture.evidence import Evidence
from rfs_guardrail.chat.prompt import CLAWS_SECTIONS


def received(evidence: Evidence, attention: Tensor) -> Tensor:
    """Regroup attention's last dimension from Evidence's columns into the prompt's sections, then the response."""
    lead = len(evidence.sections) + 1
    sections = torch.cat([attention[..., 1:lead], attention[..., lead:].sum(-1, keepdim=True)], -1)
    sections[..., 0] += attention[..., 0]  # the first token is part of the first section
    return sections


def section_shares(evidence: Evidence, parents: Mapping[str, str] | None = None) -> dict[str, float]:
    """The last layer's attention to each section, per token of that section, scaled to sum 1.

    A section in `parents` counts as a part of the one named there.
    """
    last_layer = evidence.attention["sum"][-evidence.card.heads[-1] :].sum((0, 1))
    every = evidence.sections | {"response": len(evidence.tokens["id"])}
    totals, sizes = defaultdict[str, float](float), Counter[str]()
    for (name, size), total in zip(every.items(), received(evidence, last_layer).tolist(), strict=True):
        name = (parents or {}).get(name, name)
        totals[name] += total
        sizes[name] += size
    per_token = torch.tensor([totals[name] / sizes[name] for name in totals])
    return dict(zip(totals, (per_token / per_token.sum()).tolist(), strict=True))


def five_shares(evidence: Evidence) -> list[float]:
    """Return the attention shares of CLAWS's five sections, in the paper's order. An absent section gets 0."""
    shares = section_shares(evidence)
    return [shares.get(name, 0.0) for name in CLAWS_SECTIONS]
