"""The sources as sentences that can be searched."""

from __future__ import annotations

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rfs_guardrail.checks.grounding.terms import Term, sentence_spans, terms_in
from rfs_guardrail.text.words import language_of

_MOST_VISITED = 2_000


class Piece(NamedTuple):
    """A part of the sources: `sources[source][start:end]`."""

    source: int
    start: int
    end: int


class SourceIndex:
    """Finds the sentences that share the rarest words with a text. Given `pieces`, it knows only those."""

    def __init__(self, sources: Sequence[str], pieces: Iterable[Piece] | None = None) -> None:
        self.sources = sources
        self.language = language_of(" ".join(source[:1_000] for source in sources[:4]))
        self.sentences = [
            Piece(source, start + low, start + high)
            for source, start, end in (whole(sources) if pieces is None else pieces)
            for low, high in sentence_spans(sources[source][start:end])
        ]
        self.terms = [terms_in(sources[source], start, end, self.language) for source, start, end in self.sentences]
        """For each sentence."""
        self._holders: dict[str, list[int]] = defaultdict(list)
        for number, terms in enumerate(self.terms):
            for stem in stems_of(terms):
                self._holders[stem].append(number)

    def terms_of(self, text: str, start: int = 0, end: int | None = None) -> list[Term]:
        """Read another text as the sources were read, so that its stems can meet theirs."""
        return terms_in(text, start, len(text) if end is None else end, self.language)

    def text(self, piece: Piece) -> str:
        return self.sources[piece.source][piece.start : piece.end]

    def rarity(self, stem: str) -> float:
        return math.log(1 + (len(self.sentences) + 1) / (len(self._holders.get(stem, ())) + 1))

    def closest(self, stems: Iterable[str], count: int) -> list[int]:
        """The indices of the best sentences, the best first. Each shares a stem."""
        scores: dict[int, float] = defaultdict(float)
        for stem in sorted(stems):
            rarity = self.rarity(stem)
            for number in self._holders.get(stem, [])[:_MOST_VISITED]:
                scores[number] += rarity
        return heapq.nlargest(count, scores, key=lambda number: (scores[number], -len(self.terms[number]), -number))


def whole(sources: Sequence[str]) -> list[Piece]:
    return [Piece(number, 0, len(text)) for number, text in enumerate(sources)]


def stems_of(terms: Iterable[Term]) -> set[str]:
    return {term.stem for term in terms if term.has_content}
