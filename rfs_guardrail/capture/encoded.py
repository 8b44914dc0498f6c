"""A trace as the reader's tokens, whole or as far as it has been written."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from rfs_guardrail.chat.tokens import PromptTokens, TokenLabels
from rfs_guardrail.chat.trace import Trace


@dataclass(frozen=True)
class EncodedTrace:
    """A trace with the token ids of its prompt and response, and the step of each response token."""

    trace: Trace
    prompt: PromptTokens
    response: list[int]
    labels: TokenLabels

    @cached_property
    def ids(self) -> list[int]:
        return self.prompt.ids + self.response

    @property
    def size(self) -> int:
        return len(self.prompt.ids) + len(self.response)

    def continues(self, earlier: EncodedTrace, length: int) -> bool:
        """Whether reading this gives the same sums over its first `length` tokens as reading `earlier` did."""
        if (self.prompt, self.trace.prompt.passages) != (earlier.prompt, earlier.trace.prompt.passages):
            return False
        count = max(length - len(self.prompt.ids), 0)
        mine, theirs = ((t.response[:count], t.labels.steps[:count], t.labels.pooled[:count]) for t in (self, earlier))
        return length < self.size and mine == theirs
