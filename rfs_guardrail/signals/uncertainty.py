"""Length, and how unsure the model was of its tokens."""

from __future__ import annotations

from rfs_guardrail.capture.evidence import Evidence


def length(evidence: Evidence) -> int:
    return len(evidence.tokens["id"])


def perplexity(evidence: Evidence) -> float:
    return float((-evidence.tokens["logprob"].double().mean()).exp())


def entropy(evidence: Evidence) -> float:
    """The mean over the response, in nats."""
    return float(evidence.tokens["entropy"].mean())
