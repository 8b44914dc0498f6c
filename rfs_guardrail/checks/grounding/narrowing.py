"""Chooses the parts of long sources that bear on an answer."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest

from rfs_guardrail.checks.grounding.index import Piece, SourceIndex, stems_of
from rfs_guardrail.checks.grounding.terms import sentence_spans

_SHORT_SOURCE = 600  # characters
_RANKS = 3
_CANDIDATES = 50
_COMMON_NUMBERS = 100  # long sources have every number up to this somewhere


def chosen_pieces(index: SourceIndex, answer: str, request: str, budget: int) -> list[Piece]:
    """Return the pieces that are closest to each sentence of the answer, in order, within `budget` bytes.

    Every sentence gets its best piece before any gets a second. One piece for the request comes first, since a wrong
    answer may share no word with the passage that it should have used.
    """
    asked = stems_of(index.terms_of(request))
    said = [stems_of(index.terms_of(answer, start, end)) for start, end in sentence_spans(answer)]
    queries = [asked.union(*said[:3]), asked, *(stems if len(stems) > 3 else stems | asked for stems in said)]
    ranked = [number for rank in zip_longest(*(_best(index, query) for query in queries)) for number in rank]
    wanted = [number for number in ranked if number is not None] or [0]
    chosen: dict[int, None] = {}
    for number in [*wanted, *(near for best in wanted for near in _around(index, best))]:
        size = len(index.text(index.sentences[number]).encode(errors="replace")) + 8
        if number not in chosen and (size <= budget or not chosen):
            chosen[number], budget = None, budget - size
    pieces: list[Piece] = []
    for number in sorted(chosen):
        piece = index.sentences[number]
        if number - 1 in chosen and pieces[-1].source == piece.source:
            piece = piece._replace(start=pieces.pop().start)
        pieces.append(piece)
    return pieces


def _best(index: SourceIndex, query: set[str]) -> list[int]:
    """The closest sentences. One that shares only a small number is a last resort: it would vouch for a wrong one."""
    found = index.closest(query, _CANDIDATES)
    telling = [
        number
        for number in found
        if query & stems_of(term for term in index.terms[number] if term.value is None or term.value > _COMMON_NUMBERS)
    ]
    return (telling or found)[:_RANKS]


def _around(index: SourceIndex, number: int) -> Iterator[int]:
    """The sentences that may say what this one is about: all of a short passage, or else the neighbours."""
    source = index.sentences[number].source
    reach = 12 if len(index.sources[source]) <= _SHORT_SOURCE else 1
    near = range(max(number - reach, 0), min(number + reach + 1, len(index.sentences)))
    return (other for other in near if index.sentences[other].source == source)
