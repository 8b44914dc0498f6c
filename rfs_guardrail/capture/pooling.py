"""Sums attention and hidden states by step, on the device where they were computed (RFS eq. 1 and 11)."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from rfs_guardrail.capture.attention import Rule, attend, blank_output, slabs, weigh
from rfs_guardrail.chat.tokens import NO_STEP, PromptTokens, TokenLabels
from rfs_guardrail.model.devices import to_device

_LONG_RUN = 2**20  # pairs of a query and a key
_FUSED_OUTPUT = 2**28  # numbers; 32 heads reach this at about 18,000 tokens in 450 steps
_ALIGNMENT = 8  # fused kernels take widths that are a multiple of this


class Bins:
    """The row and column in which each of the response tokens `start:end`, and each key they see, is summed.

    Rows are: other response tokens, then each step. Columns are: the first token, each section, then the rows again.
    """

    def __init__(self, prompt: PromptTokens, labels: TokenLabels, start: int, end: int, device: torch.device) -> None:
        rows = [step + 1 if pooled else 0 for step, pooled in zip(labels.steps[:end], labels.pooled, strict=False)]
        lead = 1 + len(prompt.names)
        columns = [0, *(section + 1 for section in prompt.sections[1:]), *(lead + row for row in rows)]
        steps = labels.steps[start:end]
        last = {step: index for index, step in enumerate(steps) if step != NO_STEP}
        self.height = max(labels.steps[:end], default=NO_STEP) + 2
        self.width = lead + self.height
        self.rows = _indices(rows[start:], device)
        self.columns = _indices(columns, device)
        self.steps = _indices(steps, device) + 1
        """Each token's row as in `rows`, except that stop tokens stay with their step."""
        self.last_rows = _indices(list(last), device) + 1
        self.last_tokens = _indices(list(last.values()), device)
        self._rows = rows[start:]
        self._members: dict[tuple[int, int], tuple[Tensor, Tensor]] = {}
        self._marks: dict[tuple[int, torch.dtype], Tensor] = {}

    def members(self, queries: slice) -> tuple[Tensor, Tensor]:
        """Return the rows that these queries fall in, and a 0/1 matrix of rows by queries. Layers share them."""
        key = (queries.start, queries.stop)
        if key not in self._members:
            present = _indices(sorted(set(self._rows[queries])), self.rows.device)
            self._members[key] = present, (present[:, None] == self.rows[queries]).float()
        return self._members[key]

    def marks(self, keys: Tensor) -> Tensor:
        """Return a 0/1 matrix of keys by columns. It is no narrower than the keys, which the fastest kernel needs."""
        width = max(keys.shape[-1], math.ceil(self.width / _ALIGNMENT) * _ALIGNMENT)
        if (width, keys.dtype) not in self._marks:
            marks = self.columns[:, None] == torch.arange(width, device=keys.device)
            self._marks[width, keys.dtype] = marks.to(keys.dtype)
        return self._marks[width, keys.dtype]


def _indices(numbers: list[int], device: torch.device) -> Tensor:
    return to_device(torch.tensor(numbers, dtype=torch.long), device)


def pool_fused(rule: Rule, queries: Tensor, keys: Tensor, bins: Bins, sums: Tensor) -> None:
    """Add attention to `sums` in one fused call: summing by column is attending to a 0/1 matrix of values.

    Where its output would take gigabytes, the heads go in groups. No weight is computed twice.
    """
    marks = bins.marks(keys)
    calls = math.ceil(len(queries) * queries.shape[1] * marks.shape[1] / _FUSED_OUTPUT)
    key_heads = math.ceil(len(keys) / calls)
    heads = key_heads * len(queries) // len(keys)
    for own_queries, own_keys, own_sums in zip(
        queries.split(heads), keys.split(key_heads), sums.split(heads), strict=True
    ):
        by_column = attend(rule, own_queries, own_keys, marks.expand(len(own_keys), -1, -1))[..., : bins.width]
        own_sums += torch.zeros_like(own_sums).index_add_(1, bins.rows, by_column.float())


def pool_slabs(
    rule: Rule, queries: Tensor, keys: Tensor, values: Tensor | None, bins: Bins, sums: Tensor, peaks: Tensor | None
) -> Tensor | None:
    """Add attention to `sums` and `peaks` from explicit weights. Given values, also return the layer's output."""
    output = None if values is None else blank_output(queries, values)
    group = len(queries) // len(keys)
    # On a CPU, one large product uses the cores better than a batch of them, and its weights stay in the cache.
    apart = keys.is_cpu and queries.shape[1] * keys.shape[1] >= _LONG_RUN
    for own in (slice(head, head + 1) for head in range(len(keys))) if apart else [slice(0, len(keys))]:
        heads = slice(own.start * group, own.stop * group)
        own_rule = rule if rule.sinks is None else replace(rule, sinks=rule.sinks[heads])
        own_keys, own_values = (
            part if part is None or not apart else part[own].contiguous() for part in (keys, values)
        )
        assert own_keys is not None
        own_peaks, own_output = (None if part is None else part[heads] for part in (peaks, output))
        _pool_heads(own_rule, queries[heads], own_keys, own_values, bins, sums[heads], own_peaks, own_output)
    return output


def _pool_heads(
    rule: Rule,
    queries: Tensor,
    keys: Tensor,
    values: Tensor | None,
    bins: Bins,
    sums: Tensor,
    peaks: Tensor | None,
    output: Tensor | None,
) -> None:
    values = None if values is None else values.float()
    for rows, seen, weights in slabs(rule, queries, keys):
        present, members = bins.members(rows)
        by_row = members @ weights
        columns = bins.columns[seen]
        pooled = sums.new_zeros(*by_row.shape[:2], bins.width).scatter_add_(2, columns.expand_as(by_row), by_row)
        sums.index_add_(1, present, pooled)
        if peaks is not None:
            by_column = peaks.new_zeros(*weights.shape[:2], bins.width)
            by_column.scatter_reduce_(2, columns.expand_as(weights), weights, "amax")
            peaks.scatter_reduce_(1, bins.rows[rows, None].expand_as(by_column), by_column, "amax")
        if output is not None and values is not None:
            output[:, rows] = weigh(weights, values[:, seen])


def pool_states(how: str, states: Tensor, bins: Bins, totals: Tensor) -> None:
    """Add hidden states `[tokens, width]` to `totals`. For "mean" that is a sum, to be divided at the end."""
    if how == "mean":
        totals.index_add_(0, bins.steps, states.float())
    elif how == "last":
        totals[bins.last_rows] = states[bins.last_tokens].float()
    else:
        totals.scatter_reduce_(0, bins.steps[:, None].expand_as(states), states.float(), "amax")
