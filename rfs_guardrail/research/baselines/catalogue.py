"""The published baselines as signals. The registry imports this only when one of them is named."""

from rfs_guardrail.research.baselines import checking, consistency, inner
from rfs_guardrail.signals.registry import Signal, of_evidence

_SIGNALS = (
    Signal("hidden_score", of_evidence(inner.hidden_score), needs=["spectrum"]),
    Signal(
        "attention_score",
        of_evidence(inner.attention_score),
        needs=["diagonal"],
        steps=of_evidence(inner.step_attention_scores),
    ),
    Signal("uqac", of_evidence(inner.uqac), needs=["chain"]),
    Signal("rhd", of_evidence(inner.rhd), needs=["lens"]),
    Signal("p_true", checking.p_true, steps=checking.step_p_true),
    Signal("ccp", checking.ccp, needs=["alternatives", "nli"], steps=checking.step_ccp),
    Signal("lnpe", consistency.lnpe, needs=["samples"]),
    Signal("eigenscore", consistency.eigenscore, needs=["samples"], steps=consistency.step_eigenscores),
    Signal("sindex", consistency.sindex, needs=["samples", "embedder"]),
    Signal(
        "selfcheck",
        consistency.selfcheck,
        needs=["samples", "nli"],
        steps=lambda case: case.once(consistency.step_selfcheck),
    ),
    Signal("race", consistency.race, needs=["samples", "embedder", "nli", "ner"]),
)
BASELINES = {signal.name: signal for signal in _SIGNALS}
