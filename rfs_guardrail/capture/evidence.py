"""Evidence: all that is kept of the model's insides for one trace."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from pydantic import BaseModel, ConfigDict, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from rfs_guardrail.capture.focus import Focus, pooled
from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.errors import InputError, UnscorableError, explain
from rfs_guardrail.files import check_version, write_whole
from rfs_guardrail.settings import RFSSettings
from rfs_guardrail.upstream.names import same_model

FORMAT_VERSION = 2
_LARGE_MODEL = 13e9
_CPU_LOGITS = 2**19  # measured at once; these stay in the processor's cache
TOKEN_MEASURES = ("logprob", "entropy", "top_entropy", "top_logprob")
"""The token's log-probability; the entropy of all choices, and of the likeliest 50; the likeliest's log-probability."""


class ModelCard(BaseModel):
    """The model that read the trace."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    name: str
    parameters: int
    depth: int
    width: int
    heads: tuple[int, ...]
    """For each layer with softmax attention, its number of heads."""

    def describes(self, other: ModelCard) -> bool:
        """Say whether this is the other model, so that what was fitted for one serves both."""
        is_shaped_alike = (self.depth, self.width, self.heads) == (other.depth, other.width, other.heads)
        return is_shaped_alike and same_model(self.name, other.name)

    def kept_heads(self, settings: RFSSettings) -> int:
        """RFS's k1."""
        return min(settings.heads or (16 if self.parameters >= _LARGE_MODEL else 8), sum(self.heads))


class _Header(BaseModel):
    card: ModelCard
    trace: Trace
    sections: dict[str, int]
    dtype: str | None = None


@dataclass(frozen=True, eq=False)
class Evidence:
    """Float32 tensors on the CPU. None of them grows with the square of the tokens.

    After a plan that leaves layers out, there is only each token's `id` and `start`, and the details on reliance.
    """

    card: ModelCard
    trace: Trace
    sections: dict[str, int]
    """The prompt's sections in the order of their columns, each with its number of tokens."""
    tokens: dict[str, Tensor]
    """For each response token: its `id`, its `step` (-1 for none), whether it is `pooled`, and TOKEN_MEASURES.

    Its `start` in the response is there too, except in older files.
    """
    attention: dict[str, Tensor]
    """The "sum" of the weights, and their "max" if asked for, as `[heads of all layers, rows, columns]`.

    Rows are the response tokens that are not pooled, then each step's pooled tokens. Columns are the prompt's first
    token, the rest of each section, then the rows again.

    Lean evidence has two columns in place of the steps: a row's own step, and all earlier ones. Under "focused.mean"
    (or another step_pool) it has only the most focused heads' totals, as `[heads, steps, steps]`.
    """
    states: dict[str, Tensor]
    """Under "mean.18", "last.18" or "max.18", `hidden_states[18]` pooled by step. "prompt.18" is the prompt's end."""
    details: dict[str, Tensor] = field(default_factory=dict)
    """What signals asked for, with a row for each response token: see `capture/details.py`."""
    dtype: str | None = None
    """That of the model's weights, which is noted when the evidence is stored. Older files do not say."""

    @property
    def steps(self) -> int:
        return len(self.trace.steps)

    @property
    def lean(self) -> bool:
        return any(key.startswith("focused") for key in self.attention)

    @property
    def finite(self) -> bool:
        tensors = (*self.tokens.values(), *self.attention.values(), *self.states.values())
        perplexity = (-self.tokens.get("logprob", torch.zeros(1)).double().mean()).exp()
        return all(tensor.sum().isfinite() for tensor in (*tensors, perplexity))

    def check_finite(self) -> None:
        if not self.finite:
            raise UnscorableError("not_finite", "the model gave NaN or infinity. Try bfloat16 or float32.")

    def as_sample(self) -> Evidence | None:
        """What signals that compare samples read of another one. None unless it is a whole answer."""
        return replace(self, attention={}, details={}) if self.finite and not self.trace.flaw else None

    def by_step(self, values: Tensor, how: str = "mean") -> Tensor:
        """One value for each response token, reduced to one for each step."""
        steps = self.tokens["step"]
        inside = steps >= 0
        return torch.zeros(self.steps).scatter_reduce(0, steps[inside], values[inside], how, include_self=False)

    def step_tokens(self, *, pooled: bool = False) -> Tensor:
        """How many tokens each step has. A step can have none, if one token spans a whole step."""
        steps = self.tokens["step"]
        return torch.bincount(steps[self.tokens["pooled"] if pooled else steps >= 0], minlength=self.steps)

    def between_steps(self, pool: str) -> Tensor:
        """`[heads, steps, steps]`."""
        if self.lean or pool not in self.attention:
            raise InputError(f"This evidence has no {pool} of attention. Read the trace again with that step_pool.")
        return self.attention[pool][:, 1:, len(self.sections) + 2 :]

    def own_and_earlier(self) -> tuple[Tensor, Tensor]:
        """`[heads, steps]` each: the attention from a step to itself, and to the steps before it."""
        between = self.attention["sum"][:, 1:, len(self.sections) + 2 :]
        own = between[..., 0] if self.lean else between.diagonal(dim1=1, dim2=2)
        return own, between[..., 1] if self.lean else between.sum(2) - own

    def has_heads(self, pool: str, count: int) -> bool:
        if self.lean:
            return len(self.attention.get(f"focused.{pool}", ())) >= count
        return pool != "max" or pool in self.attention

    def focused_heads(self, settings: RFSSettings) -> Tensor:
        """`[k1, steps, steps]`: RFS's eq. 1 for the heads that its eq. 2 keeps."""
        pool, count, sizes = settings.step_pool, self.card.kept_heads(settings), self.step_tokens(pooled=True)
        if self.lean and self.has_heads(pool, count):
            return pooled(self.attention[f"focused.{pool}"][:count], sizes, pool)
        focus = Focus(pool, count, sizes)
        focus.offer(self.between_steps("max" if pool == "max" else "sum"))
        return pooled(focus.heads, sizes, pool)

    def embeddings(self, layer: int, pool: str = "mean") -> Tensor:
        """`[steps, width]`."""
        key = f"{pool}.{layer + self.card.depth + 1 if layer < 0 else layer}"
        if key not in self.states:
            raise InputError(f"This evidence has no {pool} of layer {layer}. Read the trace again with that setting.")
        return self.states[key]

    def save(self, path: str | Path) -> None:
        groups = {"tokens": self.tokens, "attention": self.attention, "states": self.states, "details": self.details}
        tensors = {f"{group}/{key}": value.contiguous() for group in groups for key, value in groups[group].items()}
        header = _Header(card=self.card, trace=self.trace, sections=self.sections, dtype=self.dtype).model_dump_json()
        write_whole(Path(path), save(tensors, {"version": str(FORMAT_VERSION), "evidence": header}))

    @classmethod
    def load(cls, path: str | Path) -> Evidence:
        groups: dict[str, dict[str, Tensor]] = {"tokens": {}, "attention": {}, "states": {}, "details": {}}
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
                check_version(path, "evidence", metadata.get("version"), FORMAT_VERSION)
                header = _Header.model_validate_json(metadata["evidence"])
                for name in file.keys():  # noqa: SIM118
                    group, _, key = name.partition("/")
                    groups[group][key] = file.get_tensor(name)
        except (OSError, SafetensorError, KeyError, ValidationError) as error:
            cause = explain(error) if isinstance(error, ValidationError) else error
            raise InputError(f"{path} is not readable evidence ({cause}). Delete it to have it made again.") from error
        return cls(header.card, header.trace, header.sections, dtype=header.dtype, **groups)


def measure(logits: Tensor, tokens: Tensor) -> Tensor:
    """TOKEN_MEASURES as `[tokens, 4]`, from the logits that predicted each token."""
    rows = max(_CPU_LOGITS // logits.shape[1], 1) if logits.device.type == "cpu" else len(logits)
    return torch.cat([_measure(*part) for part in zip(logits.split(rows), tokens.split(rows), strict=True)])


def _measure(logits: Tensor, tokens: Tensor) -> Tensor:
    logprobs = logits.log_softmax(-1, dtype=torch.float32)
    top = logprobs.topk(min(50, logprobs.shape[-1])).values
    chosen = logprobs.gather(1, tokens[:, None])[:, 0]
    return torch.stack([chosen, _entropy(logprobs), _entropy(top.log_softmax(-1)), top[:, 0]], 1)


def _entropy(logprobs: Tensor) -> Tensor:
    logprobs = logprobs.clamp_min_(-60)  # keeps out minus infinity, and the slow subnormal numbers
    return -logprobs.softmax(-1).mul_(logprobs).sum(-1)
