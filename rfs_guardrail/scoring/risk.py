"""What a profile makes of one answer: its risk, its threshold, and how far that risk can be relied on."""

from __future__ import annotations

import math

from rfs_guardrail.checks.claims.parts import Part
from rfs_guardrail.checks.grounding.marking import Grounding
from rfs_guardrail.scoring.check_features import GROUNDING
from rfs_guardrail.scoring.detector import Detector
from rfs_guardrail.scoring.likeness import styles_of
from rfs_guardrail.scoring.measurement import Measurement
from rfs_guardrail.scoring.profile import ExaminerFit, Profile, nearest_threshold, threshold_for
from rfs_guardrail.scoring.weighing import WeighedClaim, examined_weights, logistic, logit, weighed_claims
from rfs_guardrail.settings import Helpers
from rfs_guardrail.upstream.names import same_model
from rfs_guardrail.verdict import Kind

EVEN_ODDS = 0.5
_EXAMINED = "examined"
_RISK_OF_A_GUESS = 0.9


def profiles_risk(measured: Measurement, profile: Profile) -> float:
    """How likely the answer is wrong by the one detector that suits it, without the examiner."""
    if measured.review.settled:
        return 0.0
    if grounding := _deciding_grounding(measured, profile):
        return grounding.risk
    return float(detector_of(measured, profile).risk(measured.features.answer)[0])


def thinking_risk(measured: Measurement, profile: Profile) -> float:
    """How likely a worked answer is wrong by its length alone.

    This can only raise a risk. Short thinking proves nothing, since a budget or a terse model gives it too.
    """
    review, tokens = measured.review, measured.basics.length
    has_thought = measured.trace.reasoning_steps > 0 and tokens > 0
    if not (profile.thinking and has_thought) or review.kind != "reasoning" or review.settled or measured.calls:
        return 0.0
    return 0.5 + 0.5 * math.tanh(profile.thinking.log_odds(tokens) / 2)


def examined_claims(measured: Measurement, profile: Profile) -> dict[Part, WeighedClaim]:
    if not measured.review.examination.log_odds:
        return {}
    own_risk = profiles_risk(measured, profile)
    weighed = weighed_claims(measured.review, own_risk)
    if fit := _examiner_fit(measured, profile):
        weighed = {part: _corrected(claim, fit, logit(own_risk)) for part, claim in weighed.items()}
    if measured.cleared:  # what has gone out was weighed on the text up to there, and is not weighed again
        answer_start = measured.trace.steps[measured.trace.reasoning_steps].start
        for part, claim in weighed.items():
            key = part.start - answer_start, measured.response[part.start : part.end]
            weighed[part] = claim._replace(risk=measured.cleared.get(key, claim.risk))
    return weighed


def at_worst(claim: WeighedClaim, measured: Measurement) -> WeighedClaim:
    """Where the server's doubt about a fact is lost, weigh that fact as if the writer had guessed it."""
    if claim.sort != "fact" or not measured.review.recall.doubt_is_lost or _most_samples_agree(measured):
        return claim
    hidden = max(logit(_RISK_OF_A_GUESS) - claim.cues["profile"], 0)
    weight = examined_weights().fact.weights["profile"]
    return claim._replace(risk=logistic(logit(claim.risk) + weight * hidden))


def _examiner_fit(measured: Measurement, profile: Profile) -> ExaminerFit | None:
    fit = profile.kinds.get(measured.kind)
    if fit and fit.examined and fit.examined.examiner == measured.review.examination.examiner:
        return fit.examined
    return None


def _corrected(claim: WeighedClaim, fit: ExaminerFit, profiles_log_odds: float) -> WeighedClaim:
    risk = logistic(fit.corrected(logit(claim.risk), profiles_log_odds))
    cues = dict(claim.cues)
    if "link" in cues:  # it is set beside the claim's own log-odds, and so needs their scale
        cues["link"] = fit.corrected(cues["link"], profiles_log_odds)
    return claim._replace(log_odds=fit.corrected(claim.log_odds, profiles_log_odds), cues=cues, risk=risk)


def fitted_risk(measured: Measurement, profile: Profile) -> float:
    """How likely the answer is wrong: by its worst examined claim or else by the profile, and by further samples."""
    examined = examined_claims(measured, profile)
    risks = [claim.risk for claim in examined.values()]
    if not examined or any(claim.part.states and claim.part not in examined for claim in measured.review.claims):
        risks.append(profiles_risk(measured, profile))
    risk = max(*risks, thinking_risk(measured, profile))
    weights = profile.agreement
    if measured.review.kind == "reasoning":
        weights = profile.worked_agreement or weights
    if not weights or not measured.agreement:
        return risk
    agreeing, differing = measured.agreement
    odds = math.exp(agreeing * weights.agrees + differing * weights.differs)
    return risk * odds / (risk * odds + 1 - risk)


def threshold_of(measured: Measurement, profile: Profile, false_alarm_rate: float | None = None) -> float:
    """The threshold of the detector that suits the answer: its default, or the one for this rate."""
    if measured.calls and profile.calls and profile.calls.examiner == measured.review.examination.examiner:
        return profile.calls.threshold(false_alarm_rate)
    sorts = {claim.sort for claim in examined_claims(measured, profile).values()}
    if sorts and (fit := _examiner_fit(measured, profile)):
        return nearest_threshold(false_alarm_rate or profile.false_alarm_rate, fit.right_risks)
    if sorts and false_alarm_rate is None:
        return EVEN_ODDS
    if sorts and false_alarm_rate:
        weighing = examined_weights().of("fact" if "fact" in sorts else max(sorts))
        return nearest_threshold(false_alarm_rate, weighing.right_risks)
    grounding = _deciding_grounding(measured, profile)
    if grounding is None or profile.scope:  # a profile with a scope only judges what it has a threshold for
        return profile.threshold(false_alarm_rate, _fitted_kind(measured, profile))
    if false_alarm_rate is None:
        return EVEN_ODDS
    return threshold_for(false_alarm_rate, grounding.detector.right_risks, grounding.detector.name)


def weighed_by(measured: Measurement, profile: Profile) -> str | None:
    """The name of what gave the risk. None if no text was read."""
    if examined_claims(measured, profile):
        return _EXAMINED
    if grounding := _deciding_grounding(measured, profile):
        return grounding.detector.name
    return profile.name if measured.features.answer else None


def detector_of(measured: Measurement, profile: Profile) -> Detector:
    fit = profile.kinds.get(_fitted_kind(measured, profile))
    return fit.detector if fit and fit.detector else profile.answer


def checks_of_the_answer(measured: Measurement, profile: Profile) -> tuple[str, ...]:
    """Name the evidence by which the profile could have caught the claims that give the answer."""
    review, recall = measured.review, measured.review.recall
    if review.settled or review.kind not in ("recall", "reasoning"):
        return ()
    families = detector_of(measured, profile).families
    has_one_answer = review.kind == "reasoning" or recall.asks_a_fact
    checks = []

    # Doubt shows a guess, but not a slip in working something out.
    weighs_doubt = "doubt" in families or ("uncertainty" in families and recall.doubt_source == "writer")
    if review.kind == "recall" and recall.asks_a_fact and recall.has_writers_doubt and weighs_doubt:
        checks.append("writer")

    # Probes and attention tell something only about the sort of answer that they were fitted on.
    fit = profile.kinds.get(_fitted_kind(measured, profile))
    if fit and profile.model and families - {"opinion", "doubt"} and profile.proxy == (recall.doubt_source != "writer"):
        keeps_to_its_ranges = profile.proxy and bool(fit.typical)  # another model's text can be of any sort
        if _is_typical(measured, profile) or (has_one_answer and not keeps_to_its_ranges):
            checks.append("reader")

    # Both go by a risk that the missing doubt could have raised. Further samples show a guess by themselves.
    if review.kind == "recall" and (recall.doubt_is_lost or recall.pick_is_unchecked):
        checks = []

    if has_one_answer and _most_samples_agree(measured):
        checks.append("samples")
    return tuple(checks)


def _most_samples_agree(measured: Measurement) -> bool:
    """With the answer itself, a tie among the further samples is a majority."""
    agreeing, differing = measured.agreement or (0, 0)
    return agreeing > 0 and agreeing >= differing


def is_calibrated(measured: Measurement, profile: Profile) -> bool:
    """Say whether the risk is a probability, because the answer is like those that were fitted on."""
    if measured.review.settled or measured.calls or measured.review.examination.log_odds:
        return False
    if any(measured.agreement or ()) or thinking_risk(measured, profile) > profiles_risk(measured, profile):
        return False  # those weights were fitted on other models' answers, and apart from the detector
    if grounding := _deciding_grounding(measured, profile):
        is_of_known_size = 0 < grounding.terms <= grounding.detector.calibrated_terms and not grounding.narrowed
        return is_of_known_size and grounding.risk > 0 and styles_of(measured) <= {"english"}
    if measured.review.recall.doubt_is_lost and measured.review.recall.has_writers_doubt:
        return False
    if profile.data.guessed_labels or not styles_of(measured) <= set(profile.data.styles):
        return False
    if profile.model is None or not profile.has_seen(reasoning=measured.trace.reasoning_steps > 0):
        return False
    signals = detector_of(measured, profile).signals
    if any(measured.signals.get(name) is None for name in signals):
        return False
    if signals and measured.helpers != (profile.helpers or Helpers()):
        return False
    is_known_writer = any(same_model(measured.writer or "unknown", writer) for writer in profile.data.writers)
    if profile.proxy and not profile.any_writer and not is_known_writer:
        return False
    return profile.doubt_source == measured.review.recall.doubt_source and _is_typical(measured, profile)


def _is_typical(measured: Measurement, profile: Profile) -> bool:
    fit = profile.kinds.get(measured.review.kind)
    if fit is None or not fit.typical:
        return False
    return all(one.holds(measured.features.answer) for one in fit.typical)


def _fitted_kind(measured: Measurement, profile: Profile) -> Kind:
    """The kind whose fit serves. One that the profile has not seen is scored like recall."""
    kind = measured.review.kind
    if kind not in profile.kinds and kind != "reasoning":
        kind = "recall"
    longest = profile.kinds[kind].longest_reasoning if kind in profile.kinds else None
    if longest is not None and len(measured.trace.text("reasoning")) > longest:
        return "reasoning"
    return kind


def _deciding_grounding(measured: Measurement, profile: Profile) -> Grounding | None:
    """The comparison with the sources, if its risk stands as it is. A profile may have been fitted to weigh it."""
    is_weighed = any(term.feature == GROUNDING for term in detector_of(measured, profile).terms)
    return None if is_weighed else measured.review.grounding
