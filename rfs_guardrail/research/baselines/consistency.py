"""Baselines that compare an answer with other samples: LNPE, EigenScore, SINdex, SelfCheckGPT and RACE."""

import math
from statistics import fmean

import torch
from torch import Tensor

from rfs_guardrail.capture.details import spectrum
from rfs_guardrail.capture.plan import middle_layer
from rfs_guardrail.settings import PUBLISHED
from rfs_guardrail.signals.case import Case
from rfs_guardrail.signals.rfs import routing_map
from rfs_guardrail.signals.uncertainty import surprise
from rfs_guardrail.text.answers.final import final_answer

_SAME_MEANING = 0.9
_CONDENSED_STEPS = 3
_PREMISE_CHARACTERS = 1_200  # with a step, about what an NLI model can read


def lnpe(case: Case) -> float:
    """The samples' mean negative log-probability per token."""
    return fmean(map(surprise, [case.evidence, *case.others]))


def eigenscore(case: Case) -> float:
    """The mean log eigenvalue of the samples' centred last states, half-way up the model."""
    return float(spectrum(torch.stack([states[-1] for states in _step_ends(case)])).mean())


def step_eigenscores(case: Case) -> list[float]:
    """EigenScore for each step. Each other sample gives its most similar step, in place of a newly sampled one."""
    own, *others = _step_ends(case)
    nearest = [other[(own @ torch.nn.functional.normalize(other).T).argmax(1)] for other in others]
    return [float(spectrum(rows).mean()) for rows in torch.stack([own, *nearest], 1)]


def _step_ends(case: Case) -> list[Tensor]:
    layer = middle_layer(case.evidence.card.depth)
    return [sample.embeddings(layer, "last") for sample in (case.evidence, *case.others)]


def sindex(case: Case) -> float:
    answers = [sample.trace.text("answer") for sample in (case.evidence, *case.others)]
    unit = case.tools.embed([final_answer(answer)[0] or answer for answer in answers])
    return cluster_entropy(unit @ unit.T)


def cluster_entropy(cosines: Tensor) -> float:
    """Cluster answers by average linkage, and return the entropy of the clusters' shares.

    Each share is weighted by its members' mean cosine with one another.
    """
    clusters = [[index] for index in range(len(cosines))]
    totals = cosines.double().clone()  # summed over each pair of clusters
    while len(clusters) > 1:
        sizes = torch.tensor([len(cluster) for cluster in clusters])
        means = (totals / (sizes[:, None] * sizes)).fill_diagonal_(-1)
        first, second = sorted(divmod(int(means.argmax()), len(clusters)))
        if means[first, second] <= _SAME_MEANING:
            break
        totals[first] += totals[second]
        totals[:, first] += totals[:, second]
        kept = [index for index in range(len(clusters)) if index != second]
        totals = totals[kept][:, kept]
        clusters[first] += clusters.pop(second)
    inner = [(float(cosines[c][:, c].sum()) - len(c)) / (len(c) ** 2 - len(c)) if len(c) > 1 else 1 for c in clusters]
    shares = torch.tensor([len(cluster) * weight for cluster, weight in zip(clusters, inner, strict=True)]).float()
    return float(torch.special.entr(shares / shares.sum()).sum())


def selfcheck(case: Case) -> float:
    """SelfCheckGPT: the mean probability that the other answers contradict each step of this one."""
    return fmean(case.once(step_selfcheck)[case.evidence.trace.reasoning_steps :])


def step_selfcheck(case: Case) -> list[float]:
    trace = case.evidence.trace
    steps = [step.text for step in trace.steps[trace.reasoning_steps :]]
    against = _contradiction(case, steps, [other.trace.text("answer") for other in case.others])
    return [math.nan] * trace.reasoning_steps + against.tolist()


def race(case: Case) -> float:
    """RACE: how much the answer and a condensed trace disagree with other samples.

    The condensed trace is the steps that the answer attends to most, where the paper has an 8B model extract it.
    With no reasoning, the last step is the answer.
    """
    evidence = case.evidence
    split, texts = evidence.trace.reasoning_steps or evidence.steps - 1, [step.text for step in evidence.trace.steps]
    answering = evidence.tokens["entropy"][evidence.tokens["step"] >= split]
    total = sindex(case) + float(answering.mean().nan_to_num())
    if not split:
        return total
    top = routing_map(evidence, PUBLISHED)[split:, :split].mean(0).topk(min(_CONDENSED_STEPS, split))
    condensed = top.indices.tolist()
    thoughts = [other.trace.text("reasoning") or other.trace.text("answer") for other in case.others]
    against = _contradiction(case, [texts[index] for index in condensed], thoughts)
    names = case.tools.entities(texts[:split])
    every, kept = set[str]().union(*names), set[str]().union(*(names[index] for index in condensed))
    return (
        total + float(against @ top.values / top.values.sum().clamp_min(1e-37)) + len(every - kept) / max(len(every), 1)
    )


def _contradiction(case: Case, steps: list[str], samples: list[str]) -> Tensor:
    """Return how likely the samples contradict each step, on average. The NLI model's neutral class is left out."""
    shares = case.tools.entailment([(sample[-_PREMISE_CHARACTERS:], step) for step in steps for sample in samples])
    return (shares[:, 2] / (shares[:, 0] + shares[:, 2])).view(len(steps), -1).mean(1)
