"""Turns a detector's output into doubted words, each with the closest passage, and citations for the rest."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rfs_guardrail.capture.evidence import Evidence
from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.claims.parts import Part
from rfs_guardrail.checks.finding import Finding, quoted
from rfs_guardrail.checks.grounding.comparison import Comparison
from rfs_guardrail.checks.grounding.detector import GroundingDetector
from rfs_guardrail.checks.grounding.index import stems_of
from rfs_guardrail.checks.grounding.terms import Term
from rfs_guardrail.checks.references.outcome import References
from rfs_guardrail.text.words import whole_words
from rfs_guardrail.verdict import Support

_NEAR_THE_PEAK = 0.7
_WIDEST_GAP = 3  # terms
_LEAST_SHARED = 0.25
_DENIAL_REACH = 8  # terms
Reach = Literal["whole", "with_others", "none"]


class ComparedClaim(NamedTuple):
    """What comparing one claim with the sources gave."""

    risk: float
    """That of its worst word."""
    support: Support | None
    """The piece of the sources that it is close to, if there is one."""
    closest: Support | None
    """The closest piece, however little they share."""
    reach: Reach
    """Whether the comparison could have caught it. A bare "Yes." is caught only "with_others" that say more."""


@dataclass(frozen=True)
class Grounding:
    """What comparing an answer with its sources gave."""

    detector: GroundingDetector
    risk: float
    suspects: tuple[Finding, ...]
    """The words that are likeliest to be wrong, the gravest first. They are shown if the answer is flagged."""
    claims: dict[Part, ComparedClaim]
    novelty: float
    """The share of the answer's content words that the sources lack: the plainest baseline."""
    terms: int
    narrowed: bool
    references: References
    """What the exact checks of references made of the answer, which the comparison had to know first."""


class _Word(NamedTuple):
    term: Term
    risk: float
    closest: int | None
    """The sentence of the sources that holds what the reader found most like it."""


def compare_with_sources(
    comparison: Comparison, detector: GroundingDetector, evidence: Evidence | None, trace: Trace
) -> Grounding:
    """Run the detector along an answer. `evidence` is that of the comparison's view, if the detector reads a model."""
    answer, terms = comparison.head_input(evidence), comparison.overlap.terms
    logits, index = detector.logits(answer), comparison.wording.index
    closest: dict[int, int] = {}
    if evidence is not None and answer.links is not None:
        offsets = evidence.details["closest"].tolist()
        for term, token in answer.links.T.tolist():
            source_place = (*comparison.in_sources(offsets[token]), float("inf"))
            closest.setdefault(term, max(bisect_right(index.sentences, source_place) - 1, 0))
    chances = logits.sigmoid().tolist()
    words = [_Word(term, chances[n][0], closest.get(n)) for n, term in enumerate(terms)]

    starts, scope = [comparison.offset + term.start for term in terms], comparison.scope
    keys = {
        number for start, end in scope.keys for number in range(bisect_left(starts, start), bisect_left(starts, end))
    }
    places = {}
    for part in scope.claims:
        inside = range(bisect_left(starts, part.start), bisect_left(starts, part.end))
        is_a_field = part.form == "field"
        places[part] = [n for n in inside if n not in keys and not (is_a_field and terms[n].sort == "sign")]
    # The detector takes a question back for an addition to the sources. So an aside that it doubts is left unchecked.
    excused = {*scope.found, *(part for part in places if part.role == "aside")}
    counted = [number for part, place in places.items() if part not in excused for number in place]
    risk = detector.risk(logits[counted]) if counted else 0.0
    worded = [number for number in counted if terms[number].sort != "sign"] or counted
    peak = max((words[number].risk for number in worded), default=1.0)
    threshold = min(detector.span_threshold, _NEAR_THE_PEAK * peak)

    negated, suspects, claims = comparison.wording.negated_stems, [], {}
    for part, place in places.items():
        sentence = [words[number] for number in place]
        if not sentence:
            continue
        near, shared = _support(comparison, sentence)
        worst, reach = max(word.risk for word in sentence), _reach(part, [word.term for word in sentence], negated)
        if part in scope.found or (part in excused and worst >= detector.span_threshold):
            reach = "none"
        for run in _runs(sentence, threshold) if part not in excused else ():
            weight = max(word.risk for word in run) / peak
            suspects.append(_finding(comparison, trace, run, near, risk * min(weight, 1)))
        claims[part] = ComparedClaim(worst, near if shared >= _LEAST_SHARED else None, near, reach)
    suspects.sort(key=lambda finding: -finding.risk)
    stems, known = comparison.said, stems_of(term for sentence in index.terms for term in sentence)
    novelty = len(stems - known) / max(len(stems), 1)
    return Grounding(
        detector, risk, tuple(suspects), claims, novelty, len(terms), comparison.narrowed, scope.references
    )


def _reach(part: Part, terms: Sequence[Term], denied_in_sources: set[str]) -> Reach:
    """Say how much a comparison of words can tell about a claim."""
    if part.role == "assent" or not any(term.has_content for term in terms):
        return "with_others"
    # That something is absent or untrue cannot be seen from words, unless the sources deny the same thing.
    return "none" if any(denied.isdisjoint(denied_in_sources) for denied in denials_in(terms)) else "whole"


def denials_in(terms: Sequence[Term]) -> Iterator[set[str]]:
    """Yield for each negation the stems of the next few words, or else of those before it. "No, ..." denies none."""
    for number, term in enumerate(terms):
        if term.sort == "negation" and not (number == 0 and len(terms) > 1 and terms[1].form == ","):
            following = terms[number + 1 : number + 1 + _DENIAL_REACH]
            yield stems_of(following) or stems_of(terms[max(number - _DENIAL_REACH, 0) : number])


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


def _finding(comparison: Comparison, trace: Trace, run: Sequence[_Word], near: Support | None, risk: float) -> Finding:
    start, end = whole_words(comparison.answer, run[0].term.start, run[-1].term.end)
    text = comparison.answer[start:end]
    earlier = trace.response.find(text, 0, comparison.offset) if any(word.term.has_content for word in run) else -1
    sentence = not_borne_out(text, near)
    origin = trace.step_at(earlier) if earlier >= 0 and trace.reasoning_steps else None
    return Finding(comparison.offset + start, comparison.offset + end, "unsupported", sentence, origin, near, risk)


def not_borne_out(text: str, closest: Support | None) -> str:
    """Word a doubt without saying that a source contradicts the text. Only an examiner can tell that."""
    sentence = f"It says {quoted(text)}, which its sources do not seem to bear out"
    return f"{sentence}; the closest they come is {quoted(closest.text)}." if closest else f"{sentence}."
