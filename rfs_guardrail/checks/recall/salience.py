"""Guesses which mention answers the question, and which are side remarks."""

from __future__ import annotations

import math
import re
from bisect import bisect_right
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from rfs_guardrail.checks.recall.weights import Cues, cue_weights, weighted_sum
from rfs_guardrail.text.sentences import sentence_spans

_EMPHASIS = re.compile(r"\*\*[^*\n]{1,100}?(?<!:)\*\*(?!:)|\\boxed\{[^\n]{1,100}")
_QUOTED = re.compile(r"[\"\u201c\u00ab][^\"\u201d\u00bb\n]{1,60}[\"\u201d\u00bb]")
_BRACKETED = re.compile(r"\([^()\n]{1,100}\)")
_MARKED = re.compile(r"\banswer(?: is\b|[*_ ]{0,4}:)[*\s]*[^\n]{0,80}", re.IGNORECASE)
_LINKED = re.compile(r"(?:\b(?:is|was|are|were|by|as|called|ist|est|es)|[\u662f\u306f]) ?(?:an? |the )?[*\"']{0,3}\Z")
_WANTS_A_NUMBER = re.compile(
    r"\b(?:when|how (?:many|much|old|long|far|tall|high)|(?:what|which) (?:year|date|age|number))\b", re.I
)


class Candidate(NamedTuple):
    """A mention at `text[start:end]`, as far as its salience goes."""

    start: int
    end: int
    definite: bool
    numeric: bool
    reasoned: bool
    """Whether the reasoning has its words too."""


def saliences(by_mention: Sequence[Cues]) -> list[float]:
    """Weigh an answer's mentions from 0 to 1. The likeliest to be the answer gets 1."""
    weights = cue_weights().salience
    scores = [weighted_sum(weights, cues) for cues in by_mention]
    highest = max(scores, default=0.0)
    return [math.exp(score - highest) for score in scores]


def salience_cues(text: str, answer_start: int, candidates: Sequence[Candidate], question: str) -> list[Cues]:
    """For each mention, given in order, what bears on whether it is the answer."""
    ends = [end for _, end in sentence_spans(text, answer_start)]
    marks = {
        name: [match.span() for match in islice(pattern.finditer(text, answer_start), 400)]
        for name, pattern in (("emphasised", _EMPHASIS), ("quoted", _QUOTED), ("bracketed", _BRACKETED))
    }
    marks["marked"] = [match.span() for match in _MARKED.finditer(text, answer_start)][-1:]
    opening = bisect_right(ends, candidates[0].start) if candidates else 0
    wants_a_number = bool(_WANTS_A_NUMBER.search(question[-500:]))

    found: list[Cues] = []
    names_before = 0
    for start, end, definite, numeric, reasoned in candidates:
        inside = {name: any(low <= start < high for low, high in spans) for name, spans in marks.items()}
        found.append(
            {
                "definite": definite,
                **inside,
                "ends_clause": text[end : end + 4].lstrip('*"\u201d')[:1] in ("", ".", ",", "\n", "!", "\u3002"),
                "linked": bool(_LINKED.search(text, max(start - 16, 0), start)),
                "wanted_number": numeric and wants_a_number,
                "unwanted_number": numeric and not wants_a_number,
                "reasoned": reasoned,
                "several_words": " " in text[start:end],
                "sentences_before": math.log1p(bisect_right(ends, start) - opening),
                "names_before": math.log1p(names_before),
            }
        )
        names_before += definite
    return found
