"""Slow, obvious versions of the methods, on eager attention's full matrices."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from rfs_guardrail.chat.tokens import encode_prompt

RECENCY = [0.17, 0.21, 0.33, 0.46, 0.59, 0.68, 0.74, 0.81, 0.87, 0.94]


@dataclass
class Eager:
    weights: np.ndarray  # heads of all layers, tokens, tokens
    hidden: list
    logprobs: np.ndarray  # of the whole vocabulary, for each response token
    response: list
    sections: dict
    steps: list
    pooled: list


def eager(model, tokenizer, evidence):
    prompt = encode_prompt(tokenizer, evidence.trace.prompt)
    size = len(prompt.ids)
    ids = torch.tensor([prompt.ids + evidence.tokens["id"].tolist()], device=model.device)
    with torch.no_grad():
        output = model(ids, output_attentions=True, output_hidden_states=True)
    places = list(
        enumerate(zip(evidence.tokens["step"].tolist(), evidence.tokens["pooled"].tolist(), strict=True), size)
    )
    return Eager(
        weights=torch.cat([layer[0] for layer in output.attentions if layer is not None]).cpu().double().numpy(),
        # Gemma 3n stacks four streams, and attention reads the first.
        hidden=[layer.flatten(0, -3)[0].cpu().double().numpy() for layer in output.hidden_states],
        logprobs=output.logits[0, size - 1 : -1].cpu().double().log_softmax(-1).numpy(),
        response=list(range(size, ids.shape[1])),
        sections={name: [t for t in range(size) if prompt.sections[t] == i] for i, name in enumerate(prompt.names)},
        steps=[[t for t, (step, _) in places if step == i] for i in range(evidence.steps)],
        pooled=[[t for t, (step, kept) in places if step == i and kept] for i in range(evidence.steps)],
    )


def between_steps(full, pool):
    blocks = [[getattr(np, pool)(full.weights[:, a][:, :, b], axis=(1, 2)) for b in full.pooled] for a in full.pooled]
    return np.array(blocks).transpose(2, 0, 1)


def embeddings(full, layer, pool):
    operator = {"mean": lambda x: x.mean(0), "max": lambda x: x.max(0), "last": lambda x: x[-1]}[pool]
    return np.array([operator(full.hidden[layer][tokens]) for tokens in full.steps])


def claws(full, heads):
    received = full.weights[-heads:].mean(0)[full.response].sum(0)
    shares = {name: received[tokens].mean() for name, tokens in (full.sections | {"response": full.response}).items()}
    return {name: share / sum(shares.values()) for name, share in shares.items()}


def rfs(full, reasoning, step_pool="mean", heads=8, head_pool="mean", recency=RECENCY, links=3, kept=5, min_weight=0.1,
        rounds=16, flow_weight=1.0, layer=1, embedding_pool="mean", similarity=0.9):  # fmt: skip
    pooled = between_steps(full, step_pool)
    entropies = [-sum(w * math.log(w) for w in head.ravel() if w > 0) for head in pooled]
    w = getattr(np, head_pool)(pooled[np.argsort(entropies)[:heads]], axis=0)
    count = len(w)
    for i in range(count):
        w[i, i] = 0
        for back, factor in enumerate(recency[:i], 1):
            w[i, i - back] *= factor
        if i:
            w[i] /= w[i].sum()
    vectors, scores = embeddings(full, layer, embedding_pool), []
    for i in range(reasoning, count):
        row, sources = w[i].copy(), [i]
        for _ in range(rounds):
            edges = [(j, k) for j in sources for k in sorted(range(j), key=lambda k: -w[j, k])[:links] if w[j, k] > 0]
            totals = {k: sum(w[j, other] for j, other in edges if other == k) for _, k in edges}
            sources = [k for k in sorted(totals, key=totals.get, reverse=True) if totals[k] > min_weight][:kept]
            for j, k in edges:
                if k in sources:
                    row[k] += flow_weight * w[i, j] * w[j, k]
        cosines = vectors @ vectors[i] / np.linalg.norm(vectors, axis=1) / np.linalg.norm(vectors[i])
        scores.append(sum(row[j] for j in range(reasoning) if cosines[j] > similarity))
    return scores
