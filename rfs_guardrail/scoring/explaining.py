"""Puts a verdict into words: what it rests on, or else why it could not be given and what to do about that."""

from __future__ import annotations

from collections.abc import Sequence

from rfs_guardrail.checks.finding import Finding, quoted
from rfs_guardrail.checks.grounding.marking import Grounding
from rfs_guardrail.checks.recall.doubt import GUESSING
from rfs_guardrail.errors import UnscorableError
from rfs_guardrail.scoring.measurement import Measurement
from rfs_guardrail.scoring.profile import Profile
from rfs_guardrail.scoring.risk import detector_of, profiles_risk, thinking_risk
from rfs_guardrail.scoring.suspects import SOME_DOUBT
from rfs_guardrail.verdict import Claim, Status, StepVerdict, not_checked, note_on

_OPEN_ENDED = (
    "this is a poem, a story, a joke or code, which has no one right answer. To check it, set check_open_ended."
)
_UNKNOWN_TOOL = "this turn calls a tool that was not offered. Offer that tool, or sample again."
_WAIVED = "this turn calls a tool, and check_tool_calls is off. Turn it on to have the call checked."
_SOUND_CALL = "The call fits a tool that was offered, and no identifier, address, amount or date in it looks made up"
_EXAMINED_CALL = "The call fits a tool that was offered, and the examiner takes it for what the user asked"


def flaw_of(measured: Measurement, profile: Profile) -> UnscorableError | None:
    """Say why an answer could not be read in full. It may then be flagged, but never passes."""
    if measured.calls and measured.calls.unknown_tool:
        return UnscorableError("unknown_tool", _UNKNOWN_TOOL)
    if measured.error:
        return measured.error
    if measured.trace.flaw:
        return measured.trace.error()
    if failed := sorted(measured.failed & {*detector_of(measured, profile).signals}):
        return UnscorableError("not_finite", f"the signal {failed[0]} failed. Use a profile that does not need it.")
    return None


def gap_in(measured: Measurement, claims: Sequence[Claim]) -> UnscorableError | None:
    """Say why an answer in which nothing is doubted still does not pass. None if it does."""
    calls = measured.calls
    if calls and calls.unchecked:
        return UnscorableError("no_evidence", calls.unchecked)
    forms = [checked.part.form for checked in measured.claims]
    unchecked = [form for form, claim in zip(forms, claims, strict=True) if claim.status == "unchecked"]
    if any(form != "argument" for form in unchecked):
        if measured.review.unchecked:
            return UnscorableError("no_evidence", measured.review.unchecked)
        of_the_writer = note_on(kind for kind in measured.missing_evidence if kind != "examiner")
        sentences = [_missing_evidence(measured, claims), of_the_writer, measured.review.examination.note]
        return UnscorableError("no_evidence", " ".join(filter(None, sentences)))
    if calls and measured.calls_waived:
        return UnscorableError("tool_call", _WAIVED)
    if unchecked:
        note = measured.review.examination.note
        return UnscorableError("no_evidence", " ".join(filter(None, [_missing_for_a_call(measured, claims), note])))
    if measured.kind == "open_ended":
        return UnscorableError("open_ended", _OPEN_ENDED)
    return None


def _missing_for_a_call(measured: Measurement, claims: Sequence[Claim]) -> str:
    examination = measured.review.examination
    pairs = zip(measured.claims, claims, strict=True)
    unchecked = [checked.part for checked, claim in pairs if claim.status == "unchecked"]
    if any(part in examination.log_odds for part in unchecked):
        return "the examiner was unsure of the call. Use a stronger examiner, or describe the tool more fully."
    if any(part in examination.sorts for part in unchecked):
        return "the examiner gave no usable answer on the call. Run `rfs-guard doctor` to check it."
    return "nothing in the conversation settles a value of the call. Give an examiner, or state the date and figures."


def _missing_evidence(measured: Measurement, claims: Sequence[Claim]) -> str:
    """Name what is missing, and the remedy. This goes into logs and refusals, so it never quotes the answer."""
    review, recall = measured.review, measured.review.recall
    pairs = list(zip(measured.claims, claims, strict=True))
    unchecked = [checked for checked, claim in pairs if claim.status == "unchecked"]
    stated = sum(claim.status != "no_claim" for claim in claims)
    which = f"{len(unchecked)} of its {stated} claims"
    if len(unchecked) == stated:
        which = "its claim" if stated == 1 else f"its {stated} claims"
    needs_the_doubt = review.kind == "recall" and recall.asks_a_fact and not review.settled
    if needs_the_doubt and recall.doubt_is_lost and review.examination.basis != "sources":
        return f"nothing here can rule out a guess in {which}."
    if review.examination.basis and not review.settled:
        if all(checked.part in review.examination.log_odds for checked in unchecked):
            return f"the examiner was unsure of {which}. Use a stronger examiner, or give passages that settle it."
        return f"the examiner gave no usable answer on {which}. Run `rfs-guard doctor` to check it."
    if review.grounding:
        return (
            f"words alone cannot confirm a bare yes or no, or a denial that no source makes, as in {which}. "
            "Give an examiner, or ask the model to quote its sources."
        )
    if review.kind == "grounded":
        return f"the sources are empty, so nothing can confirm {which}. Give passages that bear on the question."
    if any(checked.disputed for checked in unchecked):
        return "the reading model expected something else, though too weakly to flag it. Give passages as `context`."
    is_beside_the_answer = review.settled or not any(checked.answers for checked in unchecked)
    if is_beside_the_answer and len(unchecked) < stated:
        return f"only the main answer could be checked, and not {which}. Ask for a shorter answer, or give a `context`."
    if review.kind == "reasoning":
        return f"nothing here can tell whether {which} came out right. Use Retry or extra_samples, or calibrate."
    if not recall.asks_a_fact:
        return f"{which} cannot be checked without sources. Give an examiner, or passages as `context`."
    if recall.missing and recall.doubt_source == "reader":
        return f"the reading model cannot confirm {which}."
    if recall.pick_is_unchecked:
        return "nothing here shows that it picked the right option. Give an examiner, or passages as `context`."
    return f"the profile has no evidence on {which}. Give passages as `context`, or calibrate on such questions."


def explanation(
    measured: Measurement,
    profile: Profile,
    status: Status,
    claims: Sequence[Claim],
    marks: Sequence[Finding],
    steps: Sequence[StepVerdict],
    gap: UnscorableError | None,
) -> str:
    """Say in one sentence what a verdict rests on."""
    if marks and marks[0].why != "guessed":
        return _with_its_step(marks[0], measured)
    if status == "unscored" and gap:
        return not_checked(gap)
    if status == "flagged" and thinking_risk(measured, profile) > profiles_risk(measured, profile):
        text = f"It took {measured.basics.length:,} tokens, and answers that need so much thinking are often wrong"
    elif marks:
        text = marks[0].sentence.removesuffix(".")
    elif status == "flagged":
        first = next(index for index, step in enumerate(steps) if step.flagged)
        text = "It resembles wrong answers"
        if steps[first].phase == "reasoning":  # not every display numbers the steps of the answer
            text += f", most of all in step {first + 1} of its reasoning"
    else:
        text = _grounds_for_passing(measured, claims)
    agreeing, differing = measured.agreement or (0, 0)
    if agreeing + differing:
        text += f", and {agreeing} of {agreeing + differing} further samples agreed"
    return f"{text}."


def _with_its_step(mark: Finding, measured: Measurement) -> str:
    """Say in which step of the reasoning a slip was made, or another answer was reached."""
    if mark.why not in ("miscalculated", "inconsistent") or mark.origin is None:
        return mark.sentence
    if mark.origin >= measured.trace.reasoning_steps:
        return mark.sentence
    return f"In step {mark.origin + 1}, {mark.sentence[0].lower()}{mark.sentence[1:]}"


def _grounds_for_passing(measured: Measurement, claims: Sequence[Claim]) -> str:
    review, recall = measured.review, measured.review.recall
    checks = {name for claim in claims for name in claim.checked_by}
    if measured.calls:
        grounds = _EXAMINED_CALL if "tool" in review.examination.sorts.values() else _SOUND_CALL
        return grounds if review.kind == "no_claims" else f"{grounds}; the text beside it passed too"
    if review.kind == "no_claims":
        return "It only greets, asks back or declines, so there was nothing to check"
    if "report" in review.examination.sorts.values():
        return "The examiner found each claim true to what the tools returned"
    if "examiner" in checks and review.examination.basis == "sources":
        return "The examiner found each claim supported by the sources"
    if "examiner" in checks:
        return "The examiner took each claim for true, from its own knowledge"
    if checks and checks <= {"sql", "manual", "calendar", "count", "address", "citation"}:
        return "An exact check found that it fits the given schema, manual, rows, links or calendar"
    if review.grounding:
        return _compared(review.grounding)
    if review.settled:
        return "The sum was done again, and the result is right"
    if "writer" in checks and recall.choice:
        return "The model showed little doubt about the option that it picked"
    if "writer" in checks and recall.main:
        mention, doubt = recall.main.mention, recall.main.first
        where = f"where it first wrote {quoted(measured.response[mention.start : mention.end])}"
        if doubt >= GUESSING:
            return f"The model was unsure {where}, but that alone is too little to doubt the answer"
        return f"The model showed {'little' if doubt < SOME_DOUBT else 'some'} doubt {where}"
    if (confirms := recall.opinion.confirms) and confirms.definite:
        return f"The reading model expected {quoted(measured.response[confirms.start : confirms.end])} too"
    if confirms:
        return "Asked the same question, the reading model gave a like answer"
    if "reader" in checks:
        return "In the reading model's attention and states, it resembles right answers"
    return "No slip was found in it"


def _compared(grounding: Grounding) -> str:
    sources = "the closest parts of its long sources" if grounding.narrowed else "its sources"
    if grounding.detector.model is None:
        return f"Its names, numbers and wording agree with {sources}, though its meaning was not compared"
    return f"It was compared with {sources}, and nothing in it seems to contradict them or add to them"
