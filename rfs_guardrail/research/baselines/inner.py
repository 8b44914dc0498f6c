"""Baselines from one pass's hidden states and attention: LLM-Check's Hidden and Attention Scores, UQAC and RHD."""

import math

import torch
from torch import Tensor

from rfs_guardrail.capture.evidence import Evidence
from rfs_guardrail.settings import PUBLISHED
from rfs_guardrail.signals.rfs import routing_map
from rfs_guardrail.signals.uncertainty import step_perplexities


def hidden_score(evidence: Evidence) -> float:
    """The mean log eigenvalue of the response's centred hidden states, half-way up the model."""
    return float(evidence.details["spectrum"].mean())


def attention_score(evidence: Evidence) -> float:
    """Minus the sum, over the middle layer's heads, of the mean log attention of a token to itself."""
    return float(-evidence.details["diagonal"].mean())


def step_attention_scores(evidence: Evidence) -> Tensor:
    """The Attention Score of all the text up to each step's end."""
    positions = torch.arange(len(evidence.tokens["id"]))
    running = -evidence.details["diagonal"].cumsum(0) / (positions + 1)
    return running[evidence.by_step(positions.float(), "amax").long()]


def uqac(evidence: Evidence) -> float:
    """UQAC: minus the log of the attention chain's probability. The log ranks the same and does not underflow."""
    return float(-evidence.tokens["logprob"][evidence.details["chain"]].sum())


def rhd(evidence: Evidence) -> list[float]:
    """RHD's four terms, whose weights are fitted. Abnormal steps are the lowest quarter and the top by divergence.

    The terms are the mean divergence of the logit lens from the last layer, its variation over the first half of the
    steps, the last fifth's attention to abnormal steps, and its correlation with perplexity. They follow a
    second-hand description of the paper.
    """
    depth, count = evidence.by_step(evidence.details["lens"]), evidence.steps
    early = depth[: math.ceil(count / 2)]
    abnormal = (depth <= depth.quantile(0.25)) | (depth == depth.max())
    late = routing_map(evidence, PUBLISHED)[-math.ceil(count / 5) :]
    together = torch.corrcoef(torch.stack([depth, step_perplexities(evidence)]))[0, 1] if count > 2 else torch.zeros(())
    terms = (depth.mean(), early.std(correction=0) / early.mean(), late[:, abnormal].sum(1).mean(), together)
    return [float(term.nan_to_num()) for term in terms]
