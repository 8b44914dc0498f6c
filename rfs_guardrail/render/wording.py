"""The words in which every display states a verdict."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from rfs_guardrail.verdict import Verdict, why_trimmed

State = Literal[
    "checked",
    "unsure",
    "doubted",
    "nothing",
    "no_evidence",
    "some_evidence",
    "unchecked",
    "withheld",
    "held_back",
    "trimmed",
]
_LABELS: dict[State, tuple[str, str]] = {
    "checked": ("\u2713", "Checked"),
    "unsure": ("~", "Checked, with some doubt"),
    "doubted": ("\u2717", "Doubted"),
    "nothing": ("\u25cb", "Nothing to check"),
    "no_evidence": ("\u2013", "Not checked"),
    "some_evidence": ("\u2013", "Not fully checked"),
    "unchecked": ("?", "Could not check"),
    "trimmed": ("\u2702", "Trimmed"),
    "withheld": ("\u2298", "Withheld"),
    "held_back": ("\u2298", "Withheld"),  # only for lack of evidence, so it has no colour of an error
}
_REASONS = {
    "guessed": "looks guessed",
    "disputed": "is not what the reading model expected",
    "miscalculated": "is miscalculated",
    "inconsistent": "differs from what the reasoning concluded",
    "unsupported": "is not supported by the sources",
    "contradicted": "contradicts the sources",
    "invalid_call": "makes the tool call invalid",
    "invalid_field": "breaks the schema that was asked for",
    "unasked": "does not seem to be what the user asked for",
    "miscited": "cites a passage that does not exist or does not say so",
    "wrong_address": "differs from the link, address or path that was given",
    "wrong_weekday": "is not the weekday of its date",
    "miscounted": "is not the number of rows that the tool returned",
    "not_in_schema": "is not in the given SQL schema",
    "unknown_option": "is not an option in the given manual",
    "invented_result": "is a tool's result that the model wrote itself",
}
_SOME_DOUBT = 0.25  # an answer that passes with this risk should not look like one that is nearly certain


@dataclass(frozen=True)
class Headline:
    """What a display says first: a state in words, with a symbol of its own, and one sentence of why."""

    state: State
    symbol: str
    label: str
    sentence: str
    figures: str = ""
    """The status as programs see it, with the one number that is called risk."""
    remedy: str = ""
    """How the operator can have the unchecked claims checked. It is of no use to a person who only chats."""
    examiner: str = ""
    """Who was asked about the claims, and why anything was left unanswered."""

    @classmethod
    def of(cls, state: State, sentence: str, figures: str = "", remedy: str = "") -> Headline:
        return cls(state, *_LABELS[state], sentence, figures, remedy)


def headline(verdict: Verdict) -> Headline:
    if lacks_evidence(verdict):
        remedy = _capitalised((verdict.reason or "").removeprefix("no evidence: "))
        head = Headline.of(_state(verdict), _unchecked_count(verdict), _figures(verdict), remedy)
    else:
        sentence = (verdict.explanation or verdict.reason or "").removeprefix("Not checked: ")
        head = Headline.of(_state(verdict), _capitalised(sentence), _figures(verdict))
    return replace(head, examiner=examiner_line(verdict))


def examiner_line(verdict: Verdict) -> str:
    """Name the examiner, and give its note. Neither quotes the answer."""
    named = f"Examiner: {verdict.examiner}." if verdict.examiner else ""
    return f"{named} {verdict.examiner_note or ''}".strip()


def withheld_headline(verdict: Verdict) -> Headline:
    """Say why an answer was withheld, without any of its words."""
    if lacks_evidence(verdict):
        return Headline.of("held_back", _unchecked_count(verdict), _figures(verdict))
    if verdict.status == "unscored":
        sentence = f"It could not be checked ({verdict.detail.rstrip('.')})."
    elif reasons := sorted({reason_for(span.why) for span in verdict.spans}):
        sentence = f"Something in it {', and something '.join(reasons)}."
    else:
        sentence = "It resembles wrong answers." if verdict.status == "flagged" else "The policy refused it."
    return Headline.of("withheld", sentence, _figures(verdict))


def trimmed_headline(verdict: Verdict) -> Headline:
    return replace(Headline.of("trimmed", why_trimmed(verdict)), examiner=examiner_line(verdict))


def reason_for(why: str) -> str:
    """Word a span's `why`, as the rest of a sentence that begins with the doubted words."""
    return _REASONS.get(why, f"is doubted ({why.replace('_', ' ')})")


def lacks_evidence(verdict: Verdict) -> bool:
    """Whether nothing is doubted, but a claim was not checked. That is neither a pass nor a failure."""
    return verdict.status == "unscored" and verdict.cause == "no_evidence"


def shows_risk(verdict: Verdict) -> bool:
    """Whether the risk tells a person anything. A low one would reassure about claims that nothing has checked."""
    return verdict.status != "unscored" and not verdict.is_exact and not _claims_nothing(verdict)


def _claims_nothing(verdict: Verdict) -> bool:
    if verdict.status != "passed":
        return False
    statuses = {claim.status for claim in verdict.claims}
    return verdict.kind == "no_claims" or (statuses == {"no_claim"} and verdict.kind != "tool_call")


def _state(verdict: Verdict) -> State:
    if verdict.status == "flagged":
        return "doubted"
    if lacks_evidence(verdict):
        return "some_evidence" if any(claim.status == "supported" for claim in verdict.claims) else "no_evidence"
    if verdict.status == "unscored":
        return "unchecked"
    if _claims_nothing(verdict):
        return "nothing"
    return "unsure" if verdict.spans or (verdict.risk or 0) >= _SOME_DOUBT else "checked"


def _unchecked_count(verdict: Verdict) -> str:
    statuses = [claim.status for claim in verdict.claims if claim.status != "no_claim"]
    unchecked, total = statuses.count("unchecked"), len(statuses)
    if not unchecked:
        return "There was no evidence to check all of it against."
    if total == 1:
        return "There was no evidence to check its one claim against."
    verb = "was" if unchecked == 1 else "were"
    return f"{unchecked:,} of {total:,} claims {verb} not checked, for lack of evidence."


def _capitalised(sentence: str) -> str:
    return sentence[:1].upper() + sentence[1:]


def _figures(verdict: Verdict) -> str:
    if verdict.status == "unscored":  # its sentence has the reason
        return f"unscored, {verdict.cause.replace('_', ' ')}" if verdict.cause else ""
    if verdict.is_exact:
        return "flagged by an exact check"
    return verdict.summary if verdict.detail and shows_risk(verdict) else verdict.status
