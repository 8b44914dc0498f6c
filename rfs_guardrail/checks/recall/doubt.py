"""Doubt at first mention: how unsure the writer was where each mention first appeared. Later mentions are copies."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Container, Sequence
from itertools import takewhile
from typing import NamedTuple

from rfs_guardrail.checks.recall.mentions import Mention, TellingWord
from rfs_guardrail.records.logprobs import TokenDoubt

GUESSING = 1.5
"""From this many nats of doubt on, a name or a number looks guessed."""
_AS_BEFORE = 2.5  # nats


class Doubt(NamedTuple):
    """The writer's doubt about one mention, in nats."""

    mention: Mention
    first: float
    """Where its words were first written."""
    final: float
    """Where the answer states it."""
    source: int
    """The offset of the most doubted of those first mentions."""


def doubts_about(mentions: Sequence[Mention], tokens: Sequence[TokenDoubt]) -> list[Doubt]:
    """Measure the mentions whose words the writer's tokens cover."""
    ends = [token.end for token in tokens]

    def peak(word: TellingWord) -> float | None:
        rest = (tokens[index] for index in range(bisect_right(ends, word.start), len(tokens)))
        inside = takewhile(lambda token: token.start < word.end, rest)
        return max((max(token.entropy, token.surprise) for token in inside), default=None)

    found = []
    for mention in mentions:
        # A server may give nothing for the reasoning. The answer's copy of a mention then says nothing about it.
        if firsts := [(nats, word.start) for word in mention.firsts if (nats := peak(word)) is not None]:
            final = max(peak(word) or 0.0 for word in mention.words)
            found.append(Doubt(mention, max(firsts)[0], final, max(firsts)[1]))
    return found


def still_doubted(doubts: Sequence[Doubt], quoted: Container[str]) -> list[Doubt]:
    """Keep the doubt about mentions that feedback quoted from a flagged attempt. Copying them takes no guess."""
    return [
        doubt._replace(first=max(doubt.first, _AS_BEFORE))
        if all(word.stem in quoted for word in doubt.mention.words)
        else doubt
        for doubt in doubts
    ]
