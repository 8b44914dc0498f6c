"""Runs every check on one answer."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from rfs_guardrail.capture.evidence import Evidence
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.arithmetic.asked import asked_sum
from rfs_guardrail.checks.arithmetic.review import Arithmetic, redo_arithmetic
from rfs_guardrail.checks.conclusion import compare_with_reasoning
from rfs_guardrail.checks.conversation import Conversation, conversation_of
from rfs_guardrail.checks.finding import Finding
from rfs_guardrail.checks.grounding.marking import Grounding
from rfs_guardrail.checks.guessing.kind import kind_of
from rfs_guardrail.checks.recall.doubt import Doubt, doubts_about, still_doubted
from rfs_guardrail.checks.recall.expectations import opinions_on
from rfs_guardrail.checks.recall.focus import pointed_question
from rfs_guardrail.checks.recall.mentions import Claim, claims_in, forms_in
from rfs_guardrail.checks.recall.quiz import Quiz
from rfs_guardrail.checks.recall.second_opinion import QuizOutcome, SecondOpinion, compare, second_opinion
from rfs_guardrail.checks.recall.tokens_read import PlacedTokens
from rfs_guardrail.records.logprobs import TokenDoubt, server_doubts
from rfs_guardrail.records.record import Record
from rfs_guardrail.verdict import Kind

_PROMPT_LOOKED_AT = 50_000  # characters
DoubtSource = Literal["writer", "server", "reader"]


@dataclass(frozen=True)
class Review:
    """What the checks make of an answer. No profile has had a say in it."""

    kind: Kind = "recall"
    pointed: bool = True
    """Whether one short answer was asked for, and not an explanation, a list or advice."""
    findings: tuple[Finding, ...] = ()
    doubts: tuple[Doubt, ...] = ()
    doubt_source: DoubtSource = "reader"
    """Whose doubt that is: the writer's own, as tapped or as its server told it; or only that of a model that read."""
    opinion: SecondOpinion = field(default_factory=SecondOpinion)
    arithmetic: Arithmetic = field(default_factory=Arithmetic)
    grounding: Grounding | None = None
    """For a grounded reply, unless the profile is from before there was such a check."""


def run_checks(
    record: Record,
    evidence: Evidence,
    reader: Reader,
    quiz: Quiz,
    *,
    own: bool,
    hint: str | None = None,
    grounding: Grounding | None = None,
) -> Review:
    """Check an answer against the question as it was before any `hint`. `own` says that the reader wrote it."""
    trace, tokens = evidence.trace, PlacedTokens(evidence, reader.tokenizer)
    chat = conversation_of(record, trace.prompt, hint)
    arithmetic, findings = _slips(trace, chat)
    kind = "grounded" if grounding else _kind(chat, trace, arithmetic)
    given = forms_in(chat.text[-_PROMPT_LOOKED_AT:])
    claims = [claim for claim in claims_in(trace, given, chat.question) if not _overlaps(claim, arithmetic.confirmed)]
    asked = pointed_question(chat.question, trace.text("answer"), claims)

    opinion = SecondOpinion()
    if not own and kind in ("recall", "tool_call") and "alternatives" in evidence.details:
        outcome = QuizOutcome() if asked else None
        if asked and claims and kind == "recall" and quiz.suits(asked, chat):
            outcome = compare(quiz.answer(asked), trace.response, claims, given)
        opinion = second_opinion(trace, opinions_on(claims, tokens.of_word, given | forms_in(trace.response)), outcome)
        marked = [(finding.start, finding.end) for finding in findings]
        findings += [finding for finding in opinion.findings if not _overlaps(finding, marked)]

    if asked and not claims and not arithmetic.confirmed:  # it picks among the question's words: "The Nile."
        claims = claims_in(trace, (), chat.question)
    source, doubts = _doubts(claims, tokens, None if own else server_doubts(record, trace))
    if source == "server":  # it wrote with the hint before it, whereas the reader reads without
        doubts = still_doubted(doubts, forms_in(hint or "") - given)
    return Review(kind, asked is not None, tuple(findings), tuple(doubts), source, opinion, arithmetic, grounding)


def check_grounded(record: Record, trace: Trace, hint: str | None, grounding: Grounding) -> Review:
    """Run the checks that can decide about a grounded answer. They need nothing more of the reader."""
    arithmetic, findings = _slips(trace, conversation_of(record, trace.prompt, hint))
    return Review("grounded", findings=tuple(findings), arithmetic=arithmetic, grounding=grounding)


def _slips(trace: Trace, chat: Conversation) -> tuple[Arithmetic, list[Finding]]:
    arithmetic = redo_arithmetic(trace, chat.question)
    return arithmetic, [*arithmetic.findings, *compare_with_reasoning(trace, chat.question)]


def _kind(chat: Conversation, trace: Trace, arithmetic: Arithmetic) -> Kind:
    """The kind of reply. A slip in a sum makes any reply one that is checked."""
    if trace.flaw in ("tool_call", "unknown_tool"):
        return "tool_call"
    kind = kind_of(chat, trace)
    slipped = kind in ("no_claims", "open_ended") and bool(arithmetic.findings)
    return "reasoning" if slipped or (kind == "recall" and asked_sum(chat.question)) else kind


def _doubts(
    claims: list[Claim], tokens: PlacedTokens, told: list[TokenDoubt] | None
) -> tuple[DoubtSource, list[Doubt]]:
    """Take the best doubt that there is. What a server `told` counts only if it covers the main claim."""
    if told is None:
        return "writer", doubts_about(claims, tokens.doubts())
    doubts, main = doubts_about(claims, told), max((claim.weight for claim in claims), default=1)
    if any(doubt.claim.weight == main for doubt in doubts):
        return "server", doubts
    return "reader", doubts_about(claims, tokens.doubts())


def _overlaps(place: Claim | Finding, spans: Sequence[tuple[int, int]]) -> bool:
    return any(place.start < end and start < place.end for start, end in spans)
