"""Measures, for each token of an answer, how it relies on the passages in the prompt.

Tokens are compared by their attention values, not their hidden states: values outlast a prompt that was read once for
several answers, and they carry no position encoding.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import layer_norm, normalize

from rfs_guardrail.capture.attention import Rule, slabs
from rfs_guardrail.capture.evidence import ModelCard
from rfs_guardrail.chat.prompt import Prompt
from rfs_guardrail.chat.tokens import PromptTokens
from rfs_guardrail.model.devices import to_device

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_READ_DEPTH = 0.7
_STATE_DEPTHS = (0.5, 0.625)
_COMPARED_LAYERS = 8
_DIFFERENCES = slice(3, 7)  # of the compared layers; the first ones know little but the word itself
_SHARPNESS = 20.0


class PromptRoles(NamedTuple):
    """What each token is, as far as the passages go."""

    passage: Tensor
    """`[prompt]`: whether the token is in a passage."""
    request: Tensor
    """`[prompt]`: whether it is in the rest of the instructions or the question."""
    words: Tensor
    """`[prompt + answer]`: equal for tokens that differ only in case or spacing."""
    ends: Tensor
    """`[prompt]`: the offset at which the token ends."""


def roles_of(
    tokenizer: PreTrainedTokenizerBase, prompt: Prompt, tokens: PromptTokens, response: list[int]
) -> PromptRoles:
    starts, ends = torch.tensor(tokens.offsets).T
    passage = torch.zeros(len(ends), dtype=torch.bool)
    for start, end in prompt.passages:
        passage |= (ends > start) & (starts < end)
    request = ~passage & torch.tensor([tokens.names[section] != "solutions" for section in tokens.sections])
    request[0] = False
    decode = partial(tokenizer.decode, clean_up_tokenization_spaces=False)
    texts = {token: str(decode([token])).strip().casefold() for token in {*tokens.ids, *response}}
    numbers = {text: number for number, text in enumerate(texts.values())}
    return PromptRoles(passage, request, torch.tensor([numbers[texts[token]] for token in tokens.ids + response]), ends)


def attention_layers(card: ModelCard) -> int:
    """How many attention layers are measured. Later ones add little, and a fit need not run them."""
    return max(round(len(card.heads) * _READ_DEPTH), 1)


def state_layers(depth: int) -> list[int]:
    """The entries of `hidden_states` that are kept for each token."""
    return sorted({max(round(depth * share), 1) for share in _STATE_DEPTHS})


def layers_needed(card: ModelCard) -> int | None:
    """How many of a model's layers measuring reliance needs. None for all, or if some have no attention."""
    layers = max(attention_layers(card), state_layers(card.depth)[-1] + 1)
    return layers if layers < card.depth == len(card.heads) else None


def compared_layers(card: ModelCard) -> list[int]:
    """The attention layers at which tokens are compared with the passages' tokens."""
    last = attention_layers(card) - 1
    return sorted({round(last * number / (_COMPARED_LAYERS - 1)) for number in range(_COMPARED_LAYERS)})


class Reliance:
    """Collects the measurements of an answer's tokens from position `first` on. Queries start one token before."""

    def __init__(self, card: ModelCard, roles: PromptRoles, first: int) -> None:
        self._roles, self._first = roles, first
        self._layers, self._compared = attention_layers(card), compared_layers(card)
        self._state_layers = state_layers(card.depth)
        self._attention: list[Tensor] = []
        self._likeness: list[Tensor] = []
        self._vectors: list[Tensor] = []
        self._states: list[Tensor] = []
        self._cosines = torch.zeros(())
        self._kinds: Tensor | None = None

    def see_attention(self, layer: int, rule: Rule, queries: Tensor, keys: Tensor, values: Tensor) -> None:
        if layer < self._layers:
            self._attention.append(self._shares(rule, queries, keys))
        if layer in self._compared:
            self._compare(values, differences=layer in self._compared[_DIFFERENCES])

    def see_states(self, layer: int, states: Tensor) -> None:
        if layer in self._state_layers:
            self._states.append(layer_norm(states.float(), states.shape[-1:]).asinh_())

    def found(self) -> dict[str, Tensor]:
        """Return `reliance`, `[answer, features]` in 8 bits, and the offset of each token's `closest` match."""
        device = self._cosines.device
        shares = torch.cat([part.to(device) for part in self._attention + self._likeness], 1)
        vectors = torch.cat([part.to(device) for part in self._vectors + self._states], 1)
        reliance = torch.cat([shares * 127, vectors * 32], 1).round_().clamp_(-127, 127).to(torch.int8)
        ends = to_device(self._roles.ends[self._roles.passage], device)
        return {"reliance": reliance, "closest": ends[self._cosines.argmax(1)] - 1}

    def _shares(self, rule: Rule, queries: Tensor, keys: Tensor) -> Tensor:
        """`[answer, 5 * heads]`: the square roots of each head's attention to five targets.

        They are the passages, the answer, the token's own word in the passages, that word as seen from the token
        before (a head that copies looks there), and the one token of the passages that gets the most.
        """
        kinds = self._kinds = self._targets(keys.device) if self._kinds is None else self._kinds.to(keys.device)
        shares = kinds.new_zeros(queries.shape[1], len(queries), 5, dtype=torch.float32)
        for rows, seen, weights in slabs(rule, queries, keys):
            targets = kinds[rows, :, seen].float()
            shares[rows, :, :4] = torch.bmm(weights.transpose(0, 1), targets.mT)
            shares[rows, :, 4] = weights.mul_(targets[0, 0]).amax(-1).T
        shares[1:, :, 3] = shares[:-1, :, 3].clone()
        return shares[1:].flatten(1).sqrt_()

    def _targets(self, device: torch.device) -> Tensor:
        """`[1 + answer, 4, keys]`: which keys count towards each of the first four shares."""
        passage, words = to_device(self._roles.passage, device), to_device(self._roles.words, device)
        start = len(passage)
        inside = torch.cat([passage, passage.new_zeros(len(words) - start)])
        same = (words[self._first - 1 :, None] == words) & inside
        answer = torch.arange(len(words), device=device) >= start
        return torch.stack([inside.expand_as(same), answer.expand_as(same), same, same.roll(-1, 0)], 1)

    def _compare(self, values: Tensor, *, differences: bool) -> None:
        """Note each token's best cosine with the passages and the request, and how it differs from its match."""
        passage, request = (to_device(mask, values.device) for mask in self._roles[:2])
        places = to_device(self._roles.passage.nonzero()[:, 0], values.device)  # picking by a mask would wait
        vectors, start = values.transpose(0, 1).flatten(1).float(), len(passage)
        spread, mean = torch.std_mean(vectors[1:start], 0, correction=0)  # the first token is a sink, like no other
        vectors = normalize((vectors - mean) / (spread + 0.1 * spread.mean() + 1e-12), dim=1)
        cosines = vectors[self._first :] @ vectors[:start].T
        best = [cosines.masked_fill(~mask, 0).amax(1) for mask in (passage, request)]
        self._cosines = to_device(self._cosines, values.device) + cosines[:, places]
        so_far = self._cosines / (len(self._likeness) + 1)
        self._likeness.append(torch.stack([*best, so_far.amax(1)], 1))
        if differences:
            match = (so_far * _SHARPNESS).softmax(1) @ vectors[places]
            self._vectors.append(((vectors[self._first :] - match) * vectors.shape[1] ** 0.5).asinh_())
