"""Turns a detector's output into doubted words, each with the closest passage, and citations for the rest."""

from __future__ import annotations

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from rfs_guardrail.capture.evidence import Evidence
from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.finding import Finding
from rfs_guardrail.checks.grounding.comparison import Comparison
from rfs_guardrail.checks.grounding.detector import GroundingDetector
from rfs_guardrail.checks.grounding.index import stems_of
from rfs_guardrail.checks.grounding.terms import Term, sentence_spans, terms_in
from rfs_guardrail.checks.guessing.no_claims import moves_of
from rfs_guardrail.verdict import Citation, Support

_NEAR_THE_PEAK = 0.7
_WIDEST_GAP = 3  # terms
_LEAST_SHARED = 0.25
_LONGEST_QUOTE = 120


@dataclass(frozen=True)
class Grounding:
    """What comparing an answer with its sources gave."""

    detector: GroundingDetector
    risk: float
    suspects: tuple[Finding, ...]
    """The words that are likeliest to be wrong, the gravest first. They are shown if the answer is flagged."""
    citations: tuple[Citation, ...]
    """For each sentence that a piece of the sources is close to, whether or not it has a suspect."""
    sentence_risks: tuple[tuple[int, float], ...]
    """For each sentence, its offset and the risk of its worst word."""
    novelty: float
    """The share of the answer's content words that the sources lack: the plainest baseline."""
    terms: int
    narrowed: bool


class _Word(NamedTuple):
    term: Term
    risk: float
    contradicts: float
    closest: int | None
    """The sentence of the sources that holds what the reader found most like it."""


def compare_with_sources(
    comparison: Comparison, detector: GroundingDetector, evidence: Evidence | None, trace: Trace
) -> Grounding:
    """Run the detector along an answer. `evidence` is that of the comparison's view, if the detector reads a model."""
    answer, terms = comparison.head_input(evidence), comparison.overlap.terms
    logits = detector.logits(answer)
    risk, index = detector.risk(logits), comparison.wording.index
    closest: dict[int, int] = {}
    if evidence is not None and answer.links is not None:
        offsets = evidence.details["closest"].tolist()
        for term, token in answer.links.T.tolist():
            place = (*comparison.in_sources(offsets[token]), float("inf"))
            closest.setdefault(term, max(bisect_right(index.sentences, place) - 1, 0))
    chances = logits.sigmoid().tolist()
    words = [_Word(term, chances[n][0], chances[n][1], closest.get(n)) for n, term in enumerate(terms)]
    peak = max(word.risk for word in words if word.term.sort != "sign" or len(words) == 1 or not comparison.said)
    threshold = min(detector.span_threshold, _NEAR_THE_PEAK * peak)
    starts = [start for start, _ in sentence_spans(comparison.answer)]
    suspects, citations, risks = [], [], []
    for _, group in groupby(words, lambda word: bisect_right(starts, word.term.start)):
        sentence = list(group)
        start, end = sentence[0].term.start, sentence[-1].term.end
        support, shared = _support(comparison, sentence)
        for run in _runs(sentence, threshold):
            weight = max(word.risk for word in run) / peak
            suspects.append(_finding(comparison, trace, run, support, risk * min(weight, 1)))
        if support and shared >= _LEAST_SHARED and not _says_nothing(comparison, comparison.answer[start:end], shared):
            citations.append(Citation(start=comparison.offset + start, end=comparison.offset + end, support=support))
        risks.append((comparison.offset + start, max(word.risk for word in sentence)))
    stems, known = comparison.said, stems_of(term for sentence in index.terms for term in sentence)
    suspects.sort(key=lambda finding: -finding.risk)
    novelty = len(stems - known) / max(len(stems), 1)
    return Grounding(
        detector, risk, tuple(suspects), tuple(citations), tuple(risks), novelty, len(terms), comparison.narrowed
    )


def _runs(sentence: Sequence[_Word], threshold: float) -> Iterator[Sequence[_Word]]:
    """Yield the runs of words at or above the threshold. A short gap does not part two runs."""
    runs: list[list[int]] = []
    for number, word in enumerate(sentence):
        if word.risk >= threshold and (word.term.sort != "sign" or word.term.form in "$€£%"):
            if runs and number - runs[-1][1] <= _WIDEST_GAP + 1:
                runs[-1][1] = number
            else:
                runs.append([number, number])
    for first, last in runs:
        yield sentence[_word_edge(sentence, first, -1) : _word_edge(sentence, last, 1) + 1]


def _word_edge(sentence: Sequence[_Word], number: int, step: int) -> int:
    """Go on to the end of what is written as one word, such as "$4.50", "A-17", "14:30" or "isn't"."""
    edge = at = number
    while 0 <= at + step < len(sentence) and abs(at - number) < 8:
        left, right = sorted((sentence[at].term, sentence[at + step].term))
        term = sentence[at := at + step].term
        if left.end < right.start or not (term.form.isascii() or term.sort == "sign") or term.form in '*"(),;[]':
            break
        edge = at if term.sort != "sign" or term.form in "$€£%" else edge
    return edge


def _support(comparison: Comparison, sentence: Sequence[_Word]) -> tuple[Support | None, float]:
    """Find the piece that is closest to a sentence, by words and by the reader, and the share of it that is there."""
    index, asked = comparison.wording.index, comparison.asked
    content = [word for word in sentence if word.term.has_content]
    stems = stems_of(word.term for word in content)
    weights = {word.term.stem: index.rarity(word.term.stem) * (1 - 0.9 * word.risk) for word in content}
    votes = Counter(word.closest for word in content or sentence if word.closest is not None)
    candidates = [*index.closest(stems, 4), *index.closest(asked, 2), *votes]

    def share(number: int) -> float:
        held = stems_of(index.terms[number])
        in_words = sum(weights[stem] for stem in sorted(stems & held)) / (sum(weights.values()) or 1)
        return (in_words + votes[number] / votes.total()) / 2 if votes else in_words

    def relevance(number: int) -> float:
        return share(number) + len(asked & stems_of(index.terms[number])) / (len(asked) + 1) / (len(content) + 1)

    if not candidates:
        return None, 0
    piece = index.sentences[best := max(candidates, key=relevance)]
    return Support(**piece._asdict(), text=index.text(piece)), share(best)


def _says_nothing(comparison: Comparison, sentence: str, shared: float) -> bool:
    """Whether a sentence is only politeness, a question or an admission, and so needs no citation."""
    moves = moves_of(sentence, comparison.instructions) if shared < 0.75 else None
    return moves is not None and "refers" not in moves


def _finding(comparison: Comparison, trace: Trace, run: Sequence[_Word], near: Support | None, risk: float) -> Finding:
    start, end = run[0].term.start, run[-1].term.end
    text = comparison.answer[start:end]
    earlier = trace.response.find(text, 0, comparison.offset) if any(word.term.has_content for word in run) else -1
    if near and sum(word.contradicts - 0.5 for word in run) > 0 and _has_same_topic(comparison, near):
        why, sentence = "contradicted", f"It says {_quoted(text)}, but its source says {_quoted(near.text)}."
    else:
        why, sentence = "unsupported", f"It says {_quoted(text)}, which was not found in its sources."
    origin = trace.step_at(earlier) if earlier >= 0 and trace.reasoning_steps else None
    return Finding(comparison.offset + start, comparison.offset + end, why, sentence, origin, near, risk)


def _has_same_topic(comparison: Comparison, near: Support) -> bool:
    """Whether a piece shares a word with the answer or the request. One that does not cannot be said to contradict."""
    piece = stems_of(terms_in(near.text, 0, len(near.text)))
    return bool(piece & comparison.asked or piece & comparison.said)


def _quoted(text: str) -> str:
    text = " ".join(text.split()).rstrip(".,")
    return f'"{text}"' if len(text) <= _LONGEST_QUOTE else f'"{text[:_LONGEST_QUOTE].rpartition(" ")[0] or text[:60]}…"'
