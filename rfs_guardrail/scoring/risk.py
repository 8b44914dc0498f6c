"""The risk that one profile gives to one answer: its detector's, with the last word for the checks."""

from __future__ import annotations

import math

import numpy as np

from rfs_guardrail.checks.grounding.marking import Grounding
from rfs_guardrail.scoring.claim_features import GROUNDING
from rfs_guardrail.scoring.detector import Detector
from rfs_guardrail.scoring.measurement import Measurement
from rfs_guardrail.scoring.profile import Profile
from rfs_guardrail.verdict import Kind

_NOTHING_CLAIMED = 0.01
_SUM_HOLDS = 0.02
_AGREES, _DIFFERS = -0.9, 0.9  # what an extra sample adds to the log-odds


def weighs_checks(profile: Profile) -> bool:
    """Whether a profile knows kinds and findings. An older one goes on giving the risks that it gave."""
    return profile.schema_version >= 3


def fitted_kind(profile: Profile, measured: Measurement) -> Kind:
    """The kind whose calibration serves. One that the profile has not seen is scored like recall."""
    kind = measured.review.kind
    return kind if kind in profile.kinds or kind == "reasoning" else "recall"


def detector_of(profile: Profile, measured: Measurement) -> Detector:
    fit = profile.kinds.get(fitted_kind(profile, measured))
    return (fit and fit.detector) or profile.answer


def weighs_grounding(detector: Detector) -> bool:
    return any(term.feature == GROUNDING for term in detector.terms)


def deciding_grounding(profile: Profile, measured: Measurement) -> Grounding | None:
    """The comparison with the sources, if its risk stands as it is. A profile may have been fitted to weigh it."""
    return (
        None
        if weighs_grounding(detector_of(profile, measured)) or not weighs_checks(profile)
        else measured.review.grounding
    )


def _detected(profile: Profile, measured: Measurement) -> float:
    """The detector's risk. One that saw only short traces gives way gradually to the one that saw long ones."""
    if grounding := deciding_grounding(profile, measured):
        return grounding.risk
    table, fit = measured.features.answer, profile.kinds.get(fitted_kind(profile, measured))
    risk, worked = float(detector_of(profile, measured).risk(table)[0]), profile.kinds.get("reasoning")
    if not (fit and fit.yields_between and worked and worked.detector):
        return risk
    share = float(np.interp(len(measured.trace.text("reasoning")), fit.yields_between, (0, 1)))
    return (1 - share) * risk + share * float(worked.detector.risk(table)[0])


def risk_of(profile: Profile, measured: Measurement) -> float:
    """How likely an answer is wrong."""
    review, risk = measured.review, _detected(profile, measured)
    if any(measured.agreement):
        odds = math.exp(_AGREES * measured.agreement[0] + _DIFFERS * measured.agreement[1])
        risk = risk * odds / (risk * odds + 1 - risk)
    if not weighs_checks(profile):
        return risk
    if review.kind == "no_claims" or (review.arithmetic.answer_confirmed and not review.grounding):
        risk = min(risk, _NOTHING_CLAIMED if review.kind == "no_claims" else _SUM_HOLDS)
    return max([risk, *(finding.risk for finding in review.findings)])
