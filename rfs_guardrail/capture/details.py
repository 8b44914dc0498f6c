"""Extra measurements that only some signals and checks read. None is computed unless it is asked for."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from rfs_guardrail.capture.attention import Rule, slabs
from rfs_guardrail.capture.chain import Layer, walk_back
from rfs_guardrail.capture.evidence import ModelCard
from rfs_guardrail.capture.plan import middle_layer, probe_layers
from rfs_guardrail.capture.reliance import PromptRoles, Reliance
from rfs_guardrail.chat.tokens import TokenLabels
from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.text.answers.final import final_answer

RIDGE = 0.001
_ALTERNATIVES = 10
_LEAST_LOG = -60.0  # smaller shares add nothing, and subnormal ones are slow


class Details:
    """Collects the extra measurements of one trace. Only reliance and alternatives can be taken in several passes.

    Queries start at the token before a pass's response tokens, which predicts the first of them.
    """

    def __init__(self, wanted: frozenset[str], card: ModelCard) -> None:
        self._wanted, self._card = wanted, card
        self._reliance: Reliance | None = None
        self._parts: dict[str, list[Tensor]] = defaultdict(list)
        self._seconds: dict[str, float] = defaultdict(float)
        self._layers: list[Layer] = []
        self._late: list[Tensor] = []

    def begin_reliance(self, roles: PromptRoles, first: int) -> None:
        """Measure how the next pass's tokens, from position `first` on, rely on the passages."""
        self._reliance = Reliance(self._card, roles, first)

    def end_reliance(self) -> None:
        for name, part in self._reliance.found().items() if self._reliance else ():
            self._parts[name].append(part)
        self._reliance = None

    def see_attention(self, layer: int, rule: Rule, queries: Tensor, keys: Tensor, values: Tensor) -> None:
        if self._reliance:
            self._reliance.see_attention(layer, rule, queries, keys, values)
        if "chain" in self._wanted:
            self._layers.append(Layer(rule, queries.clone(), keys.clone()))
        if "diagonal" in self._wanted and layer == len(self._card.heads) // 2:
            past = keys.shape[1] - queries.shape[1] + 1
            with self._timed("diagonal"):
                for rows, seen, weights in slabs(rule, queries[:, 1:], keys):
                    own = weights.diagonal(past + rows.start - seen.start, 1, 2)
                    self._parts["diagonal"].append(own.clamp_min(1e-37).log().sum(0))

    def see_states(self, layer: int, prompt_end: Tensor | None, states: Tensor) -> None:
        """Measure the states of a pass's response tokens. The first pass also has that of the prompt's last token."""
        if self._reliance:
            self._reliance.see_states(layer, states)
        if "lens" in self._wanted and layer in probe_layers(self._card.depth)[-2:] and layer < self._card.depth:
            assert prompt_end is not None
            self._late.append(torch.cat([prompt_end[None], states]))
        if "spectrum" in self._wanted and layer == middle_layer(self._card.depth):
            with self._timed("spectrum"):
                self._parts["spectrum"].append(spectrum(states.cpu()))

    def see_logits(self, start: int, logits: Tensor, lens: Callable[[Tensor], Tensor]) -> None:
        """Measure a slice of logits, which predict the response's tokens from `start` on."""
        if "alternatives" in self._wanted:
            with self._timed("alternatives"):
                top = logits.log_softmax(-1, dtype=torch.float32).topk(min(_ALTERNATIVES, logits.shape[-1]))
                self._parts["alternatives"].append(top.indices)
                self._parts["alternatives.logprob"].append(top.values)
        if "lens" in self._wanted:
            with self._timed("lens"):
                early = (lens(states[start : start + len(logits)]) for states in self._late)
                total = sum((divergence(other, logits) for other in early), logits.new_zeros(len(logits)).float())
                self._parts["lens"].append(total / max(len(self._late), 1))

    def found(self, trace: Trace, labels: TokenLabels) -> dict[str, Tensor]:
        """Return the measurements, each on the device where it was taken."""
        if "chain" in self._wanted:
            with self._timed("chain"):
                self._parts["chain"].append(walk_back(self._layers, _answer_tokens(trace, labels), labels.pooled))
        self._layers, self._late = [], []
        seconds = {f"{name}.seconds": torch.tensor([value]) for name, value in self._seconds.items()}
        return {name: torch.cat(parts) for name, parts in self._parts.items()} | seconds

    @contextmanager
    def _timed(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._seconds[name] += time.perf_counter() - start


def spectrum(vectors: Tensor) -> Tensor:
    """The logs of the eigenvalues of `X Xᵀ + RIDGE I`, where each row of X is centred on its own mean."""
    centred = vectors.double() - vectors.double().mean(1, keepdim=True)
    gram = centred @ centred.T if len(centred) <= centred.shape[1] else centred.T @ centred  # the smaller will do
    if not gram.isfinite().all():
        return torch.full([len(vectors)], math.nan)
    values = torch.linalg.eigvalsh(gram).clamp_min(0)
    return (torch.cat([values.new_zeros(len(vectors) - len(values)), values]) + RIDGE).log().float()


def divergence(first: Tensor, second: Tensor) -> Tensor:
    """The Jensen-Shannon divergence, in nats, between the distributions of two sets of logits."""
    p, q = (logits.log_softmax(-1, dtype=torch.float32).clamp_min_(_LEAST_LOG) for logits in (first, second))
    shares = p.exp(), q.exp()
    middle = torch.lerp(*shares, 0.5).log_()
    return (shares[0] * (p - middle) + shares[1] * (q - middle)).sum(-1) / 2


def _answer_tokens(trace: Trace, labels: TokenLabels) -> list[int]:
    """Find the final answer's tokens, or the last step's if the answer is not spelled out in one piece."""
    answer, last = final_answer(trace.text("answer"))[0], trace.steps[-1]
    start = trace.response.rfind(answer) if answer else -1
    span = (start, start + len(answer)) if start >= 0 else (last.start, last.end)
    ends = [*labels.starts[1:], len(trace.response)]
    return [index for index, (a, b) in enumerate(zip(labels.starts, ends, strict=True)) if a < span[1] and b > span[0]]
