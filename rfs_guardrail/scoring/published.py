"""The verdict under `profile="rfs"`, where the published Routing Focus Score takes the place of all that is fitted."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Sequence

from rfs_guardrail.errors import UnscorableError
from rfs_guardrail.scoring.explaining import flaw_of
from rfs_guardrail.scoring.judge import judge
from rfs_guardrail.scoring.measurement import Measurement
from rfs_guardrail.scoring.profile import Profile
from rfs_guardrail.verdict import Claim, Status, StepVerdict, Verdict, not_checked

_NO_REASONING = (
    "RFS needs reasoning before the answer, and this one has none. Turn thinking on, or use another profile."
)


def risk_of(rfs: float) -> float:
    """Bring a score into the range of a risk. The order stays, also among scores above 1."""
    return rfs / (1 + rfs)


def judge_by_rfs(measured: Measurement, profile: Profile, threshold: float) -> Verdict:
    """Flag each answer step whose score is above the threshold. An exact check's finding still overrules that."""
    exact = judge(measured, profile, threshold=1)  # nothing that is fitted can flag at this threshold
    if measured.error:
        return exact
    steps = [_step(step, threshold) for step in exact.steps]
    claims = [_claim(claim, steps, threshold) for claim in exact.claims]
    risk = None if measured.basics.rfs is None else risk_of(measured.basics.rfs)
    gap = flaw_of(measured, profile)

    status: Status
    if measured.findings:
        status, risk, explanation = "flagged", 1.0, exact.explanation
    elif risk is not None and risk > threshold:
        worst = max(range(len(steps)), key=lambda number: steps[number].risk or 0)
        status = "flagged"
        explanation = f"Step {worst + 1} draws heavily on reasoning that only resembles it, by its RFS."
    elif gap or risk is None:
        gap = gap or UnscorableError("no_evidence", _NO_REASONING)
        status, explanation = "unscored", not_checked(gap)
    else:
        status, explanation = "passed", "Its RFS is under the threshold, and no exact check found a fault."

    can_pass = risk is not None and not measured.findings and not gap
    changes = {
        "status": status,
        "explanation": explanation,
        "claims": tuple(claims),
        "steps": tuple(steps),
        "citations": (),
        "reason": str(gap) if gap else None,
        "cause": gap.cause if gap else None,
        "risk": risk,
        "threshold": None if risk is None else threshold,
        "passes_from": math.ceil(100 * (risk or 0)) / 100 if can_pass else None,
        "calibrated": False,
        "profile": profile.name,
    }
    return exact.model_copy(update=changes)


def _step(step: StepVerdict, threshold: float) -> StepVerdict:
    """The method scores only the steps of the answer. One that an exact check has flagged stays as it is."""
    if step.flagged:
        return step
    risk = None if step.rfs is None else risk_of(step.rfs)
    return step.model_copy(update={"risk": risk, "flagged": risk is not None and risk > threshold, "support": None})


def _claim(claim: Claim, steps: Sequence[StepVerdict], threshold: float) -> Claim:
    """A claim shares the fate of the step in which it starts, unless an exact check has doubted it."""
    if claim.status in ("doubted", "no_claim"):
        return claim
    step = steps[max(bisect_right(steps, claim.start, key=lambda one: one.start) - 1, 0)]
    if step.rfs is None:
        return claim.model_copy(update={"status": "unchecked", "risk": None, "checked_by": ()})
    risk = risk_of(step.rfs)
    status = "doubted" if risk > threshold else "supported"
    return claim.model_copy(update={"status": status, "risk": risk, "checked_by": ("rfs",)})
