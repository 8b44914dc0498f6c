"""What a profile can weigh. A name starts with its family; names and meanings are part of the profile format."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from rfs_guardrail.capture.evidence import Evidence
from rfs_guardrail.capture.plan import probe_layers
from rfs_guardrail.signals.hedging import hedges
from rfs_guardrail.signals.rfs import Routing

Array = NDArray[np.floating]
Table = dict[str, Array]
"""For each feature `[rows, width]`: one row for an answer, or one for each step. NaN means that it does not apply."""
SIGNAL = "signal."
_Columns = dict[str, Tensor]


@dataclass(frozen=True)
class Features:
    answer: Table
    steps: Table


def family(name: str) -> str:
    """Each further signal is a family of its own."""
    return name.removeprefix(SIGNAL) if name.startswith(SIGNAL) else name.partition(".")[0]


def with_signals(features: Features, answer: Mapping[str, Array | None], steps: Mapping[str, Array | None]) -> Features:
    """Values are squeezed, since a baseline's may span orders of magnitude."""
    return Features(
        features.answer
        | {SIGNAL + name: np.arcsinh(values)[None] for name, values in answer.items() if values is not None},
        features.steps
        | {SIGNAL + name: np.arcsinh(values)[:, None] for name, values in steps.items() if values is not None},
    )


def extract(evidence: Evidence, routing: Routing | None, shares: Mapping[str, float]) -> Features:
    """`routing` is that of the default RFS settings."""
    looks = _looks(evidence)
    answer = _answer_scalars(evidence, routing) | _answer_vectors(evidence, looks)
    answer |= {f"claws.{name}": _log(torch.tensor(share)) for name, share in shares.items()}
    steps = _step_scalars(evidence, routing) | _step_vectors(evidence, looks)
    return Features(_table(answer, 1), _table(steps, evidence.steps))


def _table(columns: _Columns, rows: int) -> Table:
    return {name: column.float().reshape(rows, -1).numpy() for name, column in columns.items()}


def _answer_scalars(evidence: Evidence, routing: Routing | None) -> _Columns:
    tokens, trace = evidence.tokens, evidence.trace
    step, split = tokens["step"], trace.reasoning_steps
    parts = {"all": step >= 0, "answer": step >= split, "last": step == step.max()}
    found = {f"length.{part}": parts[part].sum().log1p() for part in ("all", "answer")}
    found["length.prompt"] = torch.tensor(sum(evidence.sections.values())).log1p()
    for part, chosen in parts.items():
        if chosen.any():
            entropy, surprise = tokens["entropy"][chosen], -tokens["logprob"][chosen]
            found[f"uncertainty.{part}_entropy"] = _log(entropy.mean())
            found[f"uncertainty.{part}_surprise"] = _log(surprise.mean())
            found[f"uncertainty.{part}_peak"] = _log(entropy.topk(min(3, len(entropy))).values.mean())
    found["uncertainty.content_entropy"] = _log(tokens["entropy"][tokens["pooled"]].mean())
    found |= {f"hedging.{kind}": _log1p(rate) for kind, rate in hedges(trace.response).items()}
    if split:
        found["thinking.tokens"] = (parts["all"] & ~parts["answer"]).sum().log1p()
    if routing:
        found["rfs.published"] = torch.tensor(routing.score)
        found["focus.all_reasoning"] = routing.enhanced.sum(1).max()
        found["focus.without_flow"] = (routing.direct * (routing.similarity > 0.9)).sum(1).max()
        found["focus.similarity"] = routing.similarity.amax(1).mean()
        found["focus.spread"] = torch.special.entr(normalize(routing.direct, p=1)).sum(1).mean()
    return found


def _answer_vectors(evidence: Evidence, looks: _Columns) -> _Columns:
    sizes, split = evidence.step_tokens().float(), evidence.trace.reasoning_steps
    found = {f"heads.{target}": _log(sizes @ shares / sizes.sum()) for target, shares in looks.items()}
    found |= {f"heads.last_{target}": _log(shares[-1]) for target, shares in looks.items()}
    for layer in probe_layers(evidence.card.depth):
        means = evidence.embeddings(layer)
        vectors = {
            "all": sizes @ means,
            "answer": sizes[split:] @ means[split:],
            "last_step": means[-1],
            "last_token": evidence.embeddings(layer, "last")[-1],
            "prompt": evidence.states[f"prompt.{layer}"],
        }
        found |= {f"probe.{name}.{layer}": normalize(vector, dim=0) for name, vector in vectors.items()}
    return found


def _step_scalars(evidence: Evidence, routing: Routing | None) -> _Columns:
    tokens, sizes, index = evidence.tokens, evidence.step_tokens(), torch.arange(evidence.steps)
    found = {"length.step": sizes.log1p(), "position.index": index.log1p(), "position.share": (index + 1) / len(index)}
    found["position.last"] = index == len(index) - 1
    for name, values in (("entropy", tokens["entropy"]), ("surprise", -tokens["logprob"])):
        found |= {f"uncertainty.{how}_{name}": _log(evidence.by_step(values, how)) for how in ("mean", "amax")}
    rates = [hedges(step.text) for step in evidence.trace.steps]
    found |= {f"hedging.{kind}": _log1p([rate[kind] for rate in rates]) for kind in rates[0]}
    if routing:
        found["rfs.published"] = torch.tensor([torch.nan] * evidence.trace.reasoning_steps + routing.steps)
    return found


def _step_vectors(evidence: Evidence, looks: _Columns) -> _Columns:
    found = {f"heads.{target}": _log(shares) for target, shares in looks.items()}
    for layer in probe_layers(evidence.card.depth):
        for pool in ("mean", "last"):
            found[f"probe.{pool}.{layer}"] = normalize(evidence.embeddings(layer, pool), dim=1)
    return found


def _looks(evidence: Evidence) -> _Columns:
    """`[steps, heads]`: the share of each head's attention that goes from a step to each target."""
    rows, (own, earlier) = evidence.attention["sum"][:, 1:], evidence.own_and_earlier()
    looks = {"first_token": rows[..., 0], "own_step": own, "earlier_steps": earlier}
    parents = evidence.trace.prompt.parents
    if columns := [n for n, name in enumerate(evidence.sections, 1) if parents.get(name, name) == "problem"]:
        looks["problem"] = rows[..., columns].sum(-1)
    sizes = evidence.step_tokens(pooled=True).clamp_min(1)
    return {target: (total / sizes).T for target, total in looks.items()}


def _log(values: Tensor) -> Tensor:
    return (values.clamp_min(0) + 0.01).log()


def _log1p(values: float | list[float]) -> Tensor:
    return torch.tensor(values).log1p()
