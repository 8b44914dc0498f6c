"""The judge: from a Measurement and a Profile to a Verdict. It is pure; docs/judging.md has examples."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace

from rfs_guardrail.checks.claims.coverage import CheckedClaim
from rfs_guardrail.checks.claims.parts import Part
from rfs_guardrail.checks.finding import Finding
from rfs_guardrail.scoring import explaining
from rfs_guardrail.scoring.measurement import Measurement
from rfs_guardrail.scoring.profile import Profile
from rfs_guardrail.scoring.risk import (
    at_worst,
    checks_of_the_answer,
    examined_claims,
    fitted_risk,
    is_calibrated,
    threshold_of,
    weighed_by,
)
from rfs_guardrail.scoring.steps import spans_of, steps_of
from rfs_guardrail.scoring.suspects import suspects_in
from rfs_guardrail.scoring.weighing import WeighedClaim
from rfs_guardrail.verdict import Citation, Claim, ClaimStatus, Status, Verdict, note_on


def judge(measured: Measurement, profile: Profile, threshold: float | None = None) -> Verdict:
    """Give the verdict. `threshold` takes the place of the profile's own."""
    if threshold is None:
        threshold = threshold_of(measured, profile)
    if measured.error and not measured.calls:
        known: dict[str, object] = {"id": measured.id}
        if measured.is_only_too_long and any(measured.agreement or ()):  # the risk only ranks it among attempts
            known |= {"risk": fitted_risk(measured, profile), "threshold": threshold}
        return Verdict.unscored(measured.error, measured.trace.steps).model_copy(update=known)

    # 1. The risk is the fitted one, unless an exact check has found a fault.
    fitted, examined = fitted_risk(measured, profile), examined_claims(measured, profile)
    risk = 1.0 if measured.findings else fitted

    # 2. The answer is flagged for a fault, or for a risk above the threshold. Only then are words marked.
    too_risky = fitted > threshold
    marks = [*measured.findings, *(suspects_in(measured, fitted, examined, threshold) if too_risky else ())]
    flagged = too_risky or bool(marks)

    # 3. Each claim is doubted if it is marked, and supported only if a check could have caught it.
    weighed = _weighed(measured, checks_of_the_answer(measured, profile), fitted, examined, threshold)
    doubted = _doubted(weighed, marks) if flagged else set()
    claims = [_claim(measured, one, marks, fitted, doubted=one in doubted) for one in weighed]

    # 4. An answer that is not flagged passes only if all of it was read, and no claim is left unchecked.
    gap = explaining.flaw_of(measured, profile)
    if not flagged:
        gap = gap or explaining.gap_in(measured, claims)
    status: Status = "flagged" if flagged else "unscored" if gap else "passed"

    has_risk = not (status == "unscored" and measured.review.settled and not any(one.checked_by for one in claims))
    calibrated = not measured.findings and not measured.trace.flaw and is_calibrated(measured, profile)
    citations = _citations(measured, claims)
    steps = steps_of(measured, profile, marks, citations, examined, flagged=flagged)
    examination = measured.review.examination
    return Verdict(
        id=measured.id,
        status=status,
        kind=measured.kind,
        explanation=explaining.explanation(measured, profile, status, claims, marks, steps, gap),
        claims=tuple(claims),
        spans=spans_of(measured, marks, steps),
        citations=citations,
        reason=str(gap) if gap else None,
        cause=gap.cause if gap else None,
        risk=risk if has_risk else None,
        threshold=threshold if has_risk else None,
        passes_from=_passes_from(measured, profile, fitted, examined),
        calibrated=calibrated,
        profile=weighed_by(measured, profile),
        examiner=examination.examiner,
        examiner_note=examination.note,
        examiner_usage=examination.usage,
        missing_evidence=measured.missing_evidence,
        missing_evidence_note=note_on(measured.missing_evidence) or None,
        signals=measured.shown_signals,
        claws=measured.shares,
        claws_class=profile.classes.class_of(measured.shares) if profile.classes and measured.is_whole else None,
        steps=steps,
    )


def _passes_from(
    measured: Measurement, profile: Profile, fitted: float, examined: Mapping[Part, WeighedClaim]
) -> float | None:
    """The lowest threshold, in hundredths, at which no policy would stop the answer. None if there is none."""
    if measured.findings or explaining.flaw_of(measured, profile):
        return None
    checks = checks_of_the_answer(measured, profile)

    def passes(hundredths: int) -> bool:
        threshold = hundredths / 100
        weighed = _weighed(measured, checks, fitted, examined, threshold)
        gap = explaining.gap_in(measured, [_claim(measured, one, (), fitted, doubted=False) for one in weighed])
        return gap is None or gap.cause != "no_evidence"

    least = bisect_left(range(101), True, key=lambda hundredths: fitted <= hundredths / 100)
    if least <= 100 and passes(least):  # as most answers do
        return least / 100
    if least >= 100 or not passes(100):
        return None
    return bisect_left(range(101), True, least + 1, key=passes) / 100


def _weighed(
    measured: Measurement,
    answer_checks: tuple[str, ...],
    fitted: float,
    examined: Mapping[Part, WeighedClaim],
    threshold: float,
) -> list[CheckedClaim]:
    """Add to each claim what the profile and the examiner make of it. Where there is an examiner, it must confirm."""
    review, claims = measured.review, []
    text_is_examined = review.examination.basis and not review.settled
    for claim in measured.claims:
        if claim.answers and answer_checks:
            risk = fitted if claim.risk is None else claim.risk
            claim = replace(claim, checked_by=tuple(dict.fromkeys([*claim.checked_by, *answer_checks])), risk=risk)
        elif claim.answers and claim.checked_by and claim.risk is None and not review.settled:
            claim = replace(claim, risk=fitted)
        if claim.part in examined:
            found = examined[claim.part]
            is_open = not at_worst(found, measured).is_confirmed(threshold)
            claim = replace(claim, checked_by=("examiner", *claim.checked_by), risk=found.risk, disputed=is_open)
        elif claim.part in review.examination.sorts or (text_is_examined and claim.part.form != "argument"):
            claim = replace(claim, disputed=True)
        claims.append(claim)
    return claims


def _doubted(claims: Sequence[CheckedClaim], marks: Sequence[Finding]) -> set[CheckedClaim]:
    """The claims that hold a mark. If none does, those that give the answer, or else all."""
    marked = {claim for claim in claims if any(claim.part.overlaps(mark.start, mark.end) for mark in marks)}
    return marked or {claim for claim in claims if claim.answers} or set(claims)


def _claim(
    measured: Measurement, checked: CheckedClaim, marks: Sequence[Finding], fitted: float, *, doubted: bool
) -> Claim:
    part, checked_by, risk = checked.part, checked.checked_by, checked.risk
    status: ClaimStatus
    if doubted:
        status = "doubted"
        own_marks = [mark for mark in marks if part.overlaps(mark.start, mark.end)]
        risk = max((mark.risk for mark in own_marks or marks), default=fitted)
        checked_by = tuple(
            dict.fromkeys([*checked_by, *(mark.check for mark in own_marks if mark in measured.findings)])
        )
    elif not part.states:
        status = "no_claim"
    elif checked_by and not checked.disputed:
        status = "supported"
    else:
        status, risk, checked_by = "unchecked", None, ()
    text = measured.response[part.start : part.end]
    return Claim(
        start=part.start,
        end=part.end,
        text=text,
        status=status,
        risk=risk,
        checked_by=checked_by,
        path=part.path,
        answers=_gives_the_answer(measured, part),
    )


def _gives_the_answer(measured: Measurement, part: Part) -> bool:
    """A worked answer rests on each of its claims. One from memory is given by the name or number that was asked."""
    recall = measured.review.recall
    if measured.kind == "recall" and recall.asks_a_fact and recall.main:
        return part.overlaps(recall.main.mention.start, recall.main.mention.end)
    return measured.kind == "reasoning" and part.states


def _citations(measured: Measurement, claims: Sequence[Claim]) -> tuple[Citation, ...]:
    """Only a supported claim is cited."""
    return tuple(
        Citation(start=claim.start, end=claim.end, support=checked.support)
        for checked, claim in zip(measured.claims, claims, strict=True)
        if checked.support and claim.status == "supported"
    )
