"""Guesses which mention answers the question, and which are side remarks."""

from __future__ import annotations

import math
import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from rfs_guardrail.text.sentences import sentence_spans

_EMPHASIS = re.compile(r"\*\*[^*\n]{1,100}?(?<!:)\*\*(?!:)|\\boxed\{[^\n]{1,100}")
_QUOTED = re.compile(r"[\"\u201c\u00ab][^\"\u201d\u00bb\n]{1,60}[\"\u201d\u00bb]")
_BRACKETED = re.compile(r"\([^()\n]{1,100}\)")
_MARKED = re.compile(r"\banswer(?: is\b|[*_ ]{0,4}:)[*\s]*[^\n]{0,80}", re.IGNORECASE)
_LINKED = re.compile(r"(?:\b(?:is|was|are|were|by|as|called|ist|est|es)|[\u662f\u306f]) ?(?:an? |the )?[*\"']{0,3}\Z")
_WANTS_A_NUMBER = re.compile(
    r"\b(?:when|how (?:many|much|old|long|far|tall|high)|(?:what|which) (?:year|date|age|number))\b", re.I
)
# One for each cue below, chosen by where the gold answer stands in right replies to the train side of the trivia.
_WEIGHTS = (1.8, 1.5, 1.2, -0.5, 2.5, 0.8, 0.8, 1.3, -1.2, 1.2, 0.3, -1.5, -0.8)


class Candidate(NamedTuple):
    """A mention at `text[start:end]`, as far as its salience goes."""

    start: int
    end: int
    definite: bool
    numeric: bool
    reasoned: bool
    """Whether the reasoning has its words too."""


def saliences(text: str, answer_start: int, candidates: Sequence[Candidate], question: str) -> list[float]:
    """Weigh the mentions, given in order, from 0 to 1. The likeliest to be the answer gets 1."""
    ends = [end for _, end in sentence_spans(text, answer_start)]
    marks = [
        [match.span() for match in islice(pattern.finditer(text, answer_start), 400)]
        for pattern in (_EMPHASIS, _QUOTED, _BRACKETED)
    ]
    marks.append([match.span() for match in _MARKED.finditer(text, answer_start)][-1:])
    opening = bisect_right(ends, candidates[0].start) if candidates else 0
    wants_a_number = bool(_WANTS_A_NUMBER.search(question[-500:]))
    scores, names_before = [], 0
    for start, end, definite, numeric, reasoned in candidates:
        cues = (
            definite,
            *(any(low <= start < high for low, high in spans) for spans in marks),
            text[end : end + 4].lstrip('*"\u201d')[:1] in ("", ".", ",", "\n", "!", "\u3002"),
            bool(_LINKED.search(text, max(start - 16, 0), start)),
            numeric and wants_a_number,
            numeric and not wants_a_number,
            reasoned,
            " " in text[start:end],
            math.log1p(bisect_right(ends, start) - opening),
            math.log1p(names_before),
        )
        scores.append(sum(weight * cue for weight, cue in zip(_WEIGHTS, cues, strict=True)))
        names_before += definite
    return [math.exp(score - max(scores)) for score in scores]
