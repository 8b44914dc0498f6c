"""Measures, for each term of an answer, what the sources' wording has of it. No model is needed."""

from __future__ import annotations

import math
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rfs_guardrail.checks.grounding.clauses import Attribution
from rfs_guardrail.checks.grounding.figures import Derivation, Figure, currencies, derivation, figure_at, named_figures
from rfs_guardrail.checks.grounding.index import SourceIndex, stems_of
from rfs_guardrail.checks.grounding.terms import Term, sentence_spans

FEATURES = 54
"""Stored detectors were fitted on these: to change one is to change their format."""
OPENS_SENTENCE = 16
"""The feature that is 1 for the first term of a sentence."""
VOCABULARY = 4_096
_SORTS = ("word", "name", "number", "negation", "filler", "sign")
_RUNS = (2, 3, 4, 6)
_NEIGHBOURS = 4
_MOST_PLACES = 40
_LONGEST_QUESTION = 40  # terms
_NEGATION_REACH = 5
_CLAUSE_ENDS = (",", ";", "but", "{", "}")


class Overlap(NamedTuple):
    """An answer's terms, each with its row of features and its entry in a hashed vocabulary."""

    terms: list[Term]
    features: NDArray[np.float32]
    entries: NDArray[np.int64]


class _Place(NamedTuple):
    """A content word among its neighbours."""

    term: Term
    around: dict[str, float]
    """The nearer a neighbour, the more it weighs."""
    negated: bool


class SourceWording:
    """The words of the sources and of the request, ready to be compared with answers."""

    def __init__(self, index: SourceIndex, instructions: str, question: str) -> None:
        self.index = index
        self._attribution = Attribution(index, stems_of(index.terms_of(question)[-_LONGEST_QUESTION:]))
        asked = index.terms_of(instructions)
        self._asked_forms, self._asked_stems = {term.form for term in asked}, {term.stem for term in asked}
        self._asked_figures = _figures(instructions, asked)[-4:]
        terms = [term for sentence in index.terms for term in sentence if term.sort != "sign"]
        self._forms, self._stems = {term.form for term in terms}, {term.stem for term in terms}
        self._values = {term.value for term in terms} - {None}
        self._runs = {run for size in _RUNS for run in _runs([term.stem for term in terms], size)}
        texts = (index.sources[piece.source] for piece in index.sentences)
        self._figures = list(map(_figures, texts, index.terms))
        money = currencies(terms)
        self._all_figures = [
            named
            for figures, clauses in zip(self._figures, self._attribution.clauses, strict=True)
            for named in (*figures, *(one for clause in clauses for one in named_figures(clause.terms, figures, money)))
        ]
        self._places = [list(_places(sentence)) for sentence in index.terms]
        self._by_stem: dict[str, list[_Place]] = defaultdict(list)
        for place in (place for places in self._places for place in places):
            self._by_stem[place.term.stem].append(place)
        signs = sum(term.form in '{}":' for sentence in index.terms for term in sentence)
        self._whole = [math.log1p(len(terms)) / 5, signs / (len(terms) + 1)]

    @property
    def negated_stems(self) -> set[str]:
        """The stems of the words that the sources negate somewhere."""
        return {place.term.stem for places in self._places for place in places if place.negated}

    def compare(self, answer: str) -> Overlap:
        terms: list[Term] = []
        rows: list[list[float]] = []
        for start, end in sentence_spans(answer):
            sentence = self.index.terms_of(answer, start, end)
            rows += self._rows(answer, sentence, {term.stem for term in terms[-400:]})
            terms += sentence
        overall = [*self._whole, math.log1p(len(terms)) / 5]
        features = [[*row, *overall, math.log1p(number) / 5] for number, row in enumerate(rows)]
        entries = [zlib.crc32(_entry(term).encode(errors="replace")) % VOCABULARY for term in terms]
        return Overlap(terms, np.array(features, np.float32), np.array(entries, np.int64))

    def _rows(self, answer: str, terms: list[Term], earlier: set[str]) -> Iterator[list[float]]:
        """One row for each term of a sentence."""
        index, stems = self.index, stems_of(terms)
        closest = index.closest(stems, 3)
        best, near = (stems_of(term for number in closest[:n] for term in index.terms[number]) for n in (1, 3))
        total = sum(map(index.rarity, stems)) + 0.1
        shares = [sum(map(index.rarity, stems & some)) / total for some in (best, near, self._stems, self._asked_stems)]
        negations = [
            any(t.sort == "negation" for t in some) for some in (terms, index.terms[closest[0]] if closest else ())
        ]
        sentence = [*shares, *negations, negations[0] != negations[1], answer[terms[-1].start] == "?"] if terms else []
        figures = [*self._asked_figures, *(figure for number in closest for figure in self._figures[number])]
        rivals = [place for number in closest for place in self._places[number]]
        places, copied = {place.term: place for place in _places(terms)}, self._copied(terms)
        for term, attribution in zip(terms, self._attribution.rows(terms), strict=True):
            stem, figure = term.stem, figure_at(answer, term)
            given = term.form in self._forms or term.value in self._values
            follows = derivation(figure, self._all_figures, figures) if figure else Derivation()
            known = given or stem in self._stems or stem in self._asked_stems
            yield [
                *(term.sort == sort for sort in _SORTS),
                *(not known and term.sort == sort for sort in _SORTS[:3]),
                *(stem in some for some in (self._stems, best, near, self._asked_stems, earlier)),
                given,
                term.form in self._asked_forms,
                term is terms[0],
                *copied.get(term, [False] * len(_RUNS)),
                *follows,
                *self._binding(places.get(term), rivals),
                *attribution,
                *sentence,
            ]

    def _copied(self, terms: list[Term]) -> dict[Term, list[bool]]:
        """For each length, whether a term lies in a run of so many that the sources have too."""
        words = [term for term in terms if term.sort != "sign"]
        found = {term: [False] * len(_RUNS) for term in words}
        for column, size in enumerate(_RUNS):
            for start, run in enumerate(_runs([term.stem for term in words], size)):
                for term in words[start : start + size] if run in self._runs else ():
                    found[term][column] = True
        return found

    def _binding(self, place: _Place | None, rivals: list[_Place]) -> list[float]:
        """Whether a word keeps its neighbours and its negation, or another word of the sources fits there better."""
        if place is None:
            return [0.0] * 6
        term = place.term
        own = max(self._by_stem.get(term.stem, [])[:_MOST_PLACES], key=lambda p: self._fit(place, p), default=None)
        taken = {term.stem, *place.around}
        alike = (p for p in rivals if p.term.sort == term.sort and not taken.isdisjoint(p.around))
        others = (p for p in alike if p.term.stem not in taken)
        fit, rival = self._fit(place, own) if own else 0, max((self._fit(place, p) for p in others), default=0)
        negated = own is not None and own.negated
        return [fit, rival, max(rival - fit, 0), place.negated, negated, own is not None and negated != place.negated]

    def _fit(self, first: _Place, second: _Place) -> float:
        shared = sorted(first.around.keys() & second.around.keys())
        return math.tanh(sum(first.around[s] * second.around[s] * self.index.rarity(s) for s in shared) / 3)


def _places(terms: Sequence[Term]) -> Iterator[_Place]:
    content = [number for number, term in enumerate(terms) if term.has_content]
    for rank, number in enumerate(content):
        ranks = range(max(rank - _NEIGHBOURS, 0), min(rank + _NEIGHBOURS + 1, len(content)))
        far_first = sorted((other for other in ranks if other != rank), key=lambda other: -abs(other - rank))
        around = {terms[content[other]].stem: abs(other - rank) ** -0.5 for other in far_first}
        yield _Place(terms[number], around, _is_negated(terms, number))


def _is_negated(terms: Sequence[Term], number: int) -> bool:
    """Whether a negation stands near a word in its clause, or is the value of its key."""
    sides = (reversed(terms[max(number - _NEGATION_REACH, 0) : number]), terms[number : number + _NEGATION_REACH + 1])
    clause = (term for side in sides for term in takewhile(lambda term: term.form not in _CLAUSE_ENDS, side))
    return any(term.sort == "negation" for term in clause)


def _figures(text: str, terms: Sequence[Term]) -> list[Figure]:
    return [figure for term in terms if (figure := figure_at(text, term))]


def _runs(stems: Sequence[str], size: int) -> Iterator[tuple[str, ...]]:
    return zip(*(stems[offset:] for offset in range(size)), strict=False)


def _entry(term: Term) -> str:
    """Return a term's key in the vocabulary. Stored detectors were fitted on these keys, so they are no stems.

    Names and numbers are not told apart, since which one is right depends on the sources alone.
    """
    if term.sort in ("name", "number"):
        return term.sort
    if len(term.form) < 4:
        return term.form
    return term.form.removesuffix("s")[:5].removesuffix("e")
