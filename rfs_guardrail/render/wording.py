"""The words in which every display states a verdict: some for the person who chats, and some for the operator."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

from rfs_guardrail.verdict import Span, Verdict, why_trimmed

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
    "logged",
    "later",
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
    "logged": ("\u2026", "Logged, checked later"),
    "later": ("\u2026", "Checked later"),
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
    "repeated": "only repeats itself",
}
# A verdict's own `reason` names settings and commands, which a person who only chats cannot use.
_CAUSES: dict[str, str] = {
    "truncated": "the answer was cut off before its end",
    "no_answer": "the model gave no usable answer",
    "answer_in_reasoning": "the model never left its reasoning to give an answer",
    "tool_call": "it calls a tool, and calls are not checked here",
    "too_long": "there is too much text to check",
    "out_of_memory": "the check ran out of memory",
    "bad_record": "the question or the answer could not be read",
    "no_model_call": "no model was seen to write it",
    "open_ended": "it is a poem, a story, a joke or code, which has no one right answer",
    "unknown_tool": "it calls a tool that was not offered",
    "deadline": "the check took too long",
    "scorer_down": "the service that checks answers did not reply",
    "not_text": "there is a picture, a sound or a file in it, and only text can be checked",
}
_OTHER_CAUSE = "the check failed"
_BY_WORDS_ALONE = "grounded-portable"  # the profile for a reader that has no detector of its own
_CLOSER = "For a closer comparison with the sources, run `rfs-guard calibrate` on a log of such answers."
FOR_THE_OPERATOR = "For the operator"
_SOME_DOUBT = 0.25  # an answer that passes with this risk should not look like one that is nearly certain


@dataclass(frozen=True)
class Headline:
    """What a display says first: a state in words, with a symbol of its own, and one sentence of why."""

    state: State
    symbol: str
    label: str
    sentence: str
    measure: str = ""
    """The risk if it is a probability, or that the fault is certain. A score that only ranks would mislead."""
    figures: str = ""
    """For the operator: the status as programs see it, with the score and the threshold."""
    remedy: str = ""
    """For the operator: how to have checked what was not, and how to get evidence that was missing."""
    examiner: str = ""
    """For the operator: who was asked about the claims, and why anything was left unanswered."""

    @classmethod
    def of(cls, state: State, sentence: str) -> Headline:
        return cls(state, *_LABELS[state], sentence)


def headline(verdict: Verdict) -> Headline:
    if lacks_evidence(verdict):
        sentence = _unchecked_count(verdict)
    elif verdict.status == "unscored" and verdict.cause:
        sentence = f"{_CAUSES.get(verdict.cause, _OTHER_CAUSE)}."
    else:
        sentence = (verdict.explanation or verdict.reason or "").removeprefix("Not checked: ")
    return _with_figures(Headline.of(_state(verdict), _capitalised(sentence)), verdict)


def operator_lines(verdict: Verdict) -> list[str]:
    """List what a display puts one level down, since a person who only chats can do nothing with it."""
    head = headline(verdict)
    figures = head.figures
    if head.measure:  # it is not said twice
        figures = "" if verdict.is_exact else f"{verdict.status}, at a threshold of {verdict.threshold:.0%}"
    status = f"Status: {figures.removesuffix('.')}." if figures else ""
    return [line for line in (head.remedy, status, head.examiner) if line]


def examiner_line(verdict: Verdict) -> str:
    """Name the examiner, and give its note. Neither quotes the answer."""
    named = f"Examiner: {verdict.examiner}." if verdict.examiner else ""
    return f"{named} {verdict.examiner_note or ''}".strip()


def withheld_headline(verdict: Verdict) -> Headline:
    """Say why an answer was withheld, without any of its words."""
    if lacks_evidence(verdict):
        return _with_figures(Headline.of("held_back", _unchecked_count(verdict)), verdict)
    if verdict.status == "unscored":
        sentence = f"It could not be checked, since {_CAUSES.get(verdict.cause or '', _OTHER_CAUSE)}."
    elif reasons := sorted({reason_for(span, verdict) for span in verdict.spans}):
        sentence = f"Something in it {', and something '.join(reasons)}."
    else:
        sentence = "It resembles wrong answers." if verdict.status == "flagged" else "The policy refused it."
    return _with_figures(Headline.of("withheld", sentence), verdict)


def trimmed_headline(verdict: Verdict) -> Headline:
    return replace(Headline.of("trimmed", why_trimmed(verdict)), examiner=examiner_line(verdict))


def reason_for(span: Span, verdict: Verdict) -> str:
    """Word a span's `why`, as the rest of a sentence that begins with the doubted words."""
    if span.why == "disputed":
        holders = (claim for claim in verdict.claims if claim.start < span.end and span.start < claim.end)
        if any("examiner" in claim.checked_by for claim in holders):
            return "is doubted by the examiner"
    return _REASONS.get(span.why, f"is doubted ({span.why.replace('_', ' ')})")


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


def _with_figures(head: Headline, verdict: Verdict) -> Headline:
    return replace(
        head,
        measure=_measure(verdict),
        figures=_figures(verdict),
        remedy=_remedy(verdict),
        examiner=examiner_line(verdict),
    )


def _measure(verdict: Verdict) -> str:
    if verdict.is_exact:
        return _figures(verdict)
    if verdict.calibrated and shows_risk(verdict) and None not in (verdict.risk, verdict.threshold):
        return f"{verdict.risk:.0%} risk of being wrong"
    return ""


def _remedy(verdict: Verdict) -> str:
    remedy, note = _remedy_for_the_status(verdict), verdict.missing_evidence_note or ""
    return remedy if note in remedy else f"{remedy} {note}".strip()


def _remedy_for_the_status(verdict: Verdict) -> str:
    if verdict.status == "unscored" and verdict.cause:
        return _capitalised((verdict.reason or "").removeprefix(f"{verdict.cause.replace('_', ' ')}: "))
    if verdict.status == "passed" and verdict.profile == _BY_WORDS_ALONE:
        return _CLOSER
    return ""


def _figures(verdict: Verdict) -> str:
    if verdict.status == "unscored":  # its remedy has the reason
        return f"unscored, {verdict.cause.replace('_', ' ')}" if verdict.cause else ""
    if verdict.is_exact:
        return "flagged by an exact check"
    return verdict.summary if verdict.detail and shows_risk(verdict) else verdict.status
