"""Runs every check on the text of one answer, and notes for each claim which of them could have caught it."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace

from rfs_guardrail.capture.evidence import Evidence
from rfs_guardrail.checks.arithmetic.review import redo_arithmetic
from rfs_guardrail.checks.claims.coverage import (
    CheckedClaim,
    compared_by_words,
    settled_by_arithmetic,
    vouched_for,
)
from rfs_guardrail.checks.claims.parts import Part
from rfs_guardrail.checks.conclusion import compare_with_reasoning
from rfs_guardrail.checks.examining.examination import Examination, examine
from rfs_guardrail.checks.examining.inquiry import Inquiry
from rfs_guardrail.checks.finding import Finding
from rfs_guardrail.checks.grounding.marking import Grounding
from rfs_guardrail.checks.grounding.nothing_found import unsupported_claims
from rfs_guardrail.checks.recall.mentions import stems_in, telling_words
from rfs_guardrail.checks.recall.quiz import Quiz
from rfs_guardrail.checks.recall.review import Recall, review_recall
from rfs_guardrail.checks.references.outcome import References
from rfs_guardrail.checks.references.review import check_references
from rfs_guardrail.checks.repetition import repetition_in
from rfs_guardrail.checks.sorting.survey import Exchange
from rfs_guardrail.records.record import Record
from rfs_guardrail.signals.rfs import Routing
from rfs_guardrail.text.words import blanked
from rfs_guardrail.verdict import Kind

_PROMPT_LOOKED_AT = 50_000  # characters
_BEYOND_WORDS = (
    "words alone cannot confirm a report of a tool's status, a script, an explanation of a query, "
    "or that a value stands in the right field. Give an examiner."
)


@dataclass(frozen=True)
class Review:
    """What the checks make of an answer. No profile has had a say in it."""

    kind: Kind = "recall"
    claims: tuple[CheckedClaim, ...] = ()
    findings: tuple[Finding, ...] = ()
    """What the exact checks found. Any of these flags the answer."""
    settled: bool = False
    """Whether there is no risk to weigh: the reply states nothing, or exact checks cover all that it states."""
    recall: Recall = field(default_factory=Recall)
    grounding: Grounding | None = None
    """For a grounded reply, unless its sources are empty."""
    examination: Examination = field(default_factory=Examination)
    unchecked: str | None = None
    """Why an exact check had to leave a claim open, and what to do about that."""
    step_cues: tuple[dict[str, float], ...] = ()
    """For each step of a worked answer, what its numbers say of it."""


def run_checks(
    record: Record,
    exchange: Exchange,
    evidence: Evidence,
    quiz: Quiz,
    *,
    own: bool,
    hint: str | None,
    grounding: Grounding | None,
    inquiry: Inquiry,
    routing: Routing | None,
) -> Review:
    """Check an answer against the question as it was before any `hint`. `own` says that the reader wrote it."""
    trace, chat, kind = evidence.trace, exchange.chat, exchange.kind
    claims = [part for part in exchange.parts if part.states]
    given = stems_in(chat.text[-_PROMPT_LOOKED_AT:])

    arithmetic = redo_arithmetic(trace, chat.question, with_cues=kind == "reasoning")
    sums = settled_by_arithmetic(claims, trace.response, arithmetic, given)
    checked: list[tuple[str, set[Part]]] = [("arithmetic", sums)]
    references = grounding.references if grounding else check_references(exchange, trace)
    findings = [
        *references.findings,
        *arithmetic.findings,
        *compare_with_reasoning(trace, chat.question),
        *repetition_in(trace, chat.question),
    ]

    if trace.flaw == "truncated":  # "4" may be the start of "42"
        findings = [one for one in findings if one.why == "repeated" or one.end < len(trace.response)]

    examination = examine(inquiry, exchange, trace, given, grounding, routing)
    examined = examination.basis is not None
    if examination.basis == "memory":  # one token cannot work out a weekday, so the calendar's word stands
        dated = _settled_by_the_calendar(claims, trace.response, references, given)
        references = replace(references, whole=references.whole | dict.fromkeys(dated, "calendar"))
        log_odds = {
            part: odds for part, odds in examination.log_odds.items() if part not in dated - {*examination.sorts}
        }
        examination = replace(examination, log_odds=log_odds)

    recall = Recall()
    if evidence.attention:  # a pass that only serves the comparison with the sources has no logits
        confirmed = arithmetic.confirmed
        recall = review_recall(
            record, exchange, evidence, quiz, given, own=own, hint=hint, confirmed=confirmed, examined=examined
        )
    answering = set(claims)

    if grounding:
        reached = compared_by_words(grounding)
        checked += [("wording", reached), ("reader", reached if grounding.detector.model else set())]
    elif kind == "grounded" and not (arithmetic.answer_confirmed or examined):
        unsupported = unsupported_claims(exchange.parts, chat, trace)
        findings += [
            one for one in unsupported if not any(part.overlaps(one.start, one.end) for part in references.whole)
        ]
    elif kind == "recall":
        checked.append(("reader", vouched_for(claims, trace.response, recall.expected_stems, given)))
        if recall.asks_a_fact and recall.main:
            main = recall.main.mention
            holders = [part for part in claims if part.overlaps(main.start, main.end)]
            remarks = [part for part in claims if part not in holders]
            answering = vouched_for(
                holders, trace.response, {word.stem for word in main.words} | recall.sure_stems, given
            )
            checked.append(("writer", vouched_for(remarks, trace.response, recall.sure_stems, given)))

    found = []
    for part in exchange.parts:
        compared = grounding.claims.get(part) if grounding else None
        checked_by = tuple(name for name, parts in checked if part in parts)
        risk, support = (compared.risk, compared.support) if compared else (None, None)
        disputed = any(part.overlaps(dispute.start, dispute.end) for dispute in recall.opinion.disputes)
        found.append(CheckedClaim(part, checked_by, part in answering, disputed, risk, support))
    settled = not claims or (arithmetic.answer_confirmed and not grounding)
    review = Review(kind, tuple(found), tuple(findings), settled, recall, grounding, examination)
    return _with_references(replace(review, step_cues=arithmetic.step_cues), references)


def _settled_by_the_calendar(
    claims: Sequence[Part], response: str, references: References, given: Container[str]
) -> set[Part]:
    """The claims that add nothing to the prompt but the right weekday of a date."""
    weekdays = [span for span, name in references.checked if name == "calendar"]
    rest = blanked(response, weekdays) if weekdays else ""
    dated = [part for part in claims if any(part.overlaps(*span) for span in weekdays)]
    numbered = [part for part in dated if all(stem in given for stem in stems_in(rest[part.start : part.end]))]
    return {part for part in numbered if _has_given_figures(response[part.start : part.end], given)}


def _has_given_figures(claim: str, given: Container[str]) -> bool:
    return all(word.stem in given for word in telling_words(claim, 0, len(claim)) if word.is_number)


def _with_references(review: Review, references: References) -> Review:
    """Credit the checks of references with the claims that they cover, and leave open what they could not decide."""
    examination, whole = review.examination, references.whole
    stating = [claim.part for claim in review.claims if claim.part.states]
    covers_all = bool(whole) and not examination.log_odds and all(part in whole for part in stating)
    claims, remedies = [], []
    for claim in review.claims:
        part, remedy = claim.part, references.remedy_for(claim.part)
        names = [name for span, name in references.checked if part.overlaps(*span)]
        if part in whole and (covers_all or not examination.basis):  # code that was asked for is then a claim
            claim = replace(claim, part=part if part.states else replace(part, role="claim"), answers=False)
        if remedy:
            claim = replace(claim, checked_by=(), answers=False)
        elif claim.checked_by or (part in whole and claim.part.states):
            claim = replace(claim, checked_by=tuple(dict.fromkeys([*claim.checked_by, *names])))
            claim = replace(claim, disputed=claim.disputed and part not in whole)
        elif review.grounding and part.states and (part.form == "field" or part not in review.grounding.claims):
            remedy = _BEYOND_WORDS
        if remedy and not examination.log_odds:
            remedies.append(remedy)
        claims.append(claim)

    kind = review.kind
    has_other_code = any(claim.part.form == "code" and claim.part not in whole for claim in review.claims)
    if covers_all and kind in ("open_ended", "no_claims") and not has_other_code:
        kind = "grounded"
    unchecked = min(remedies, key=lambda remedy: remedy == _BEYOND_WORDS, default=None)
    return replace(review, kind=kind, claims=tuple(claims), settled=review.settled or covers_all, unchecked=unchecked)
