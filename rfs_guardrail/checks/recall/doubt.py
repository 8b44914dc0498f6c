"""Doubt at first mention: how unsure the writer was where each claim first appeared. Later mentions are copies."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Container, Sequence
from itertools import takewhile
from typing import NamedTuple

from rfs_guardrail.checks.recall.mentions import Claim, Word
from rfs_guardrail.records.logprobs import TokenDoubt

_AS_BEFORE = 2.5  # nats


class Doubt(NamedTuple):
    """The writer's doubt about one claim, in nats."""

    claim: Claim
    first: float
    """Where its words were first written."""
    final: float
    """Where the answer states it."""
    source: int
    """The offset of the most doubted of those first mentions."""


def doubts_about(claims: Sequence[Claim], tokens: Sequence[TokenDoubt]) -> list[Doubt]:
    """Measure the claims whose words the writer's tokens cover."""
    ends = [token.end for token in tokens]

    def peak(word: Word) -> float | None:
        rest = (tokens[index] for index in range(bisect_right(ends, word.start), len(tokens)))
        inside = takewhile(lambda token: token.start < word.end, rest)
        return max((max(token.entropy, token.surprise) for token in inside), default=None)

    found = []
    for claim in claims:
        # A server may give nothing for the reasoning. The answer's copy of a claim then says nothing about it.
        if firsts := [(nats, word.start) for word in claim.firsts if (nats := peak(word)) is not None]:
            final = max(peak(word) or 0.0 for word in claim.words)
            found.append(Doubt(claim, max(firsts)[0], final, max(firsts)[1]))
    return found


def still_doubted(doubts: Sequence[Doubt], quoted: Container[str]) -> list[Doubt]:
    """Keep the doubt about claims that feedback quoted from a flagged attempt. Copying them takes no guess."""
    return [
        doubt._replace(first=max(doubt.first, _AS_BEFORE))
        if all(word.form in quoted for word in doubt.claim.words)
        else doubt
        for doubt in doubts
    ]
