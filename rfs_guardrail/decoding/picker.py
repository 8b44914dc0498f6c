"""Chooses the next token."""

import random
from typing import Any

import torch
from torch import Tensor

from rfs_guardrail.model.devices import to_device
from rfs_guardrail.settings import Sampling

_DEFAULTS = {"temperature": 1.0, "top_p": 1.0, "top_k": 50, "repetition_penalty": 1.0}  # those of `generate`


def effective_sampling(sampling: Sampling, config: Any) -> dict[str, Any]:
    """Resolve the four sampling settings: the caller's, else the generation config's, else the defaults."""

    def setting(name: str) -> Any:
        choices = (getattr(sampling, name), getattr(config, name, None), _DEFAULTS[name])
        return next(value for value in choices if value is not None)

    asked = any(value is not None for value in (sampling.temperature, sampling.top_p, sampling.top_k))
    greedy = {} if asked or getattr(config, "do_sample", False) else {"temperature": 0}
    return {name: setting(name) for name in _DEFAULTS} | greedy


class Picker:
    """Samples tokens with its own random numbers: a seed means the same in any batch, and torch's are left alone."""

    def __init__(self, sampling: Sampling, config: Any) -> None:
        self._temperature, self._top_p, self._top_k, self._penalty = effective_sampling(sampling, config).values()
        self._random = random.Random(sampling.seed)

    def pick(self, logits: Tensor, earlier: list[int]) -> Tensor:
        """Return the token's id on the logits' device, so that a whole batch's can be fetched at once."""
        logits = logits.float()
        if self._penalty != 1:
            seen = to_device(torch.tensor(earlier), logits.device)
            old = logits[seen]
            logits = logits.scatter(0, seen, torch.where(old < 0, old * self._penalty, old / self._penalty))
        if self._temperature < 1e-5:
            return logits.argmax()
        top = logits.topk(min(self._top_k or len(logits), len(logits)))
        shares = (top.values / self._temperature).softmax(0)
        cumulative = shares.where(shares.cumsum(0) - shares < self._top_p, 0.0).cumsum(0)
        place = (cumulative < self._random.random() * cumulative[-1]).sum(0, keepdim=True)
        return top.indices[place][0]  # a bare number as the index would wait for the device
