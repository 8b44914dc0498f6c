"""Chooses the profile that suits an answer, and hands both to the judge."""

from __future__ import annotations

import hashlib
from dataclasses import replace
from functools import cached_property

from rfs_guardrail.capture.evidence import ModelCard
from rfs_guardrail.errors import ProfileError
from rfs_guardrail.scoring.judge import judge
from rfs_guardrail.scoring.likeness import has_some_reasoning, type_of
from rfs_guardrail.scoring.measurement import Measurement
from rfs_guardrail.scoring.profile import Profile, is_fitted_for, nearest_threshold, shipped, shipped_grounding
from rfs_guardrail.scoring.published import judge_by_rfs
from rfs_guardrail.scoring.risk import EVEN_ODDS, detector_of, threshold_of
from rfs_guardrail.settings import PUBLISHED, Settings
from rfs_guardrail.verdict import Kind, Verdict

_RFS_KINDS: tuple[Kind, ...] = ("recall", "reasoning", "grounded")
"""The method says nothing about a call, or about a reply that states nothing."""


class Assessor:
    """Holds the user's profile, and the shipped ones that suit the reader for the answers that it leaves to them."""

    def __init__(self, card: ModelCard, settings: Settings, given: Profile | None = None) -> None:
        self.card = card
        self.settings = settings
        own_grounding = given.grounding if given else None
        if given:
            _check_that_it_fits(given, card, settings)
        self.grounding = own_grounding or next(one for one in shipped_grounding() if is_fitted_for(one.model, card))
        """The detector for grounded answers."""
        self._calls = given.calls if given else None
        if self._calls:
            self._calls.threshold(settings.false_alarm_rate)  # refuses a rate that it cannot promise
        if given and (own_grounding or self._calls) and given.model is None:  # it brings only those
            given = None
        self._given = given
        self._portable = shipped()["portable"]
        suited = [one for one in shipped().values() if one.model and one.fits(card) and _reads_like(one, settings)]
        if given and given.scope is None:
            suited = []
        self._shipped = [*suited, self._portable]
        self.profiles = [given, *self._shipped] if given else self._shipped
        """All that may judge an answer or its steps."""
        for profile in [given] if given else self.profiles:
            profile.threshold(settings.false_alarm_rate)  # refuses a rate that the profile cannot promise

    @cached_property
    def fingerprint(self) -> str:
        """A hash that changes whenever a profile that may judge an answer does."""
        fitted = [*self.profiles, self.grounding, *filter(None, [self._calls])]
        return hashlib.sha256("".join(one.model_dump_json() for one in fitted).encode()).hexdigest()[:16]

    @property
    def goes_by_grounding_alone(self) -> bool:
        """Whether every profile leaves a grounded answer to a detector that reads the model, and to the checks."""
        for profile in self.profiles:
            detectors = [profile.answer, *(fit.detector for fit in profile.kinds.values() if fit.detector)]
            weighs_more = any("grounding" in detector.families for detector in detectors)
            if profile.classes or profile.method == "rfs" or weighs_more:
                return False
        return self.grounding.model is not None

    @property
    def left_to_rfs(self) -> tuple[Kind, ...]:
        """The kinds of answer that the published score judges, whatever an examiner thinks of their claims."""
        return _RFS_KINDS if self._given and self._given.method == "rfs" else ()

    @property
    def lowest_threshold(self) -> float:
        """The lowest threshold that any answer gets if the settings give neither a threshold nor a rate."""
        thresholds = [EVEN_ODDS]
        if self._calls:
            thresholds.append(self._calls.threshold())
        for profile in self.profiles:
            thresholds += [profile.threshold(None, kind) for kind in (None, *profile.kinds)]
            fits = [fit.examined for fit in profile.kinds.values() if fit.examined]
            thresholds += [nearest_threshold(profile.false_alarm_rate, fit.right_risks) for fit in fits]
        return min(thresholds)

    def verdict(self, measured: Measurement, threshold: float | None = None) -> Verdict:
        """Judge an answer by this threshold, or else by that of the settings, or else by its profile's."""
        profile = self.profile_for(measured)
        if threshold is None:
            threshold = self.settings.thresholds.get(measured.kind, self.settings.threshold)
        if profile.method == "rfs":
            own = profile.threshold(self.settings.false_alarm_rate)
            return judge_by_rfs(measured, profile, own if threshold is None else threshold)
        if threshold is None:
            threshold = threshold_of(measured, profile, self._rate_for(profile))
        return judge(self._as_fitted(measured), profile, threshold)

    def profile_for(self, measured: Measurement) -> Profile:
        """Return the one profile that judges an answer, with the parts that it lacks taken from another."""
        own = self._given if self._given and _judges(self._given, measured) else None
        profile = own or self._shipped_for(measured)
        has_reasoning = measured.trace.reasoning_steps > 0
        others = sorted(self._shipped, key=lambda one: (one.model is None, not one.has_seen(reasoning=has_reasoning)))
        lenders = [profile, *others] if own or profile.model else others
        step = next(lender.step for lender in lenders if lender.step)
        lent: dict[str, object] = {"step": step, "calls": self._calls}
        if self._given:  # the classes have no bearing on the risk
            lent["classes"] = self._given.classes
        if not profile.agreement:
            lent |= {"agreement": self._portable.agreement, "worked_agreement": self._portable.worked_agreement}
        if not own:  # a user's own fit has had the chance to weigh their model's lengths
            lent["thinking"] = self._portable.thinking
        return profile.model_copy(update=lent)

    def _as_fitted(self, measured: Measurement) -> Measurement:
        """A user's profile that was fitted without the writer's doubt loses nothing where a server gives none."""
        given, review = self._given, measured.review
        if not (given and review.recall.doubt_is_lost and _judges(given, measured)):
            return measured
        if not given.doubt_source == review.recall.doubt_source == "reader":
            return measured
        return replace(measured, review=replace(review, recall=replace(review.recall, doubt_is_lost=False)))

    def _rate_for(self, profile: Profile) -> float | None:
        """A shipped profile that stands in for the user's may have seen too few answers for the rate that was asked."""
        rate = self.settings.false_alarm_rate
        return rate and max(rate, 1 / (len(profile.right_risks) + 1))

    def _shipped_for(self, measured: Measurement) -> Profile:
        """The first profile that was fitted on answers like this one, or else the portable one."""
        kind, recall = measured.review.kind, measured.review.recall
        if not (kind == "reasoning" or (kind == "recall" and recall.pointed)):
            return self._portable
        has_reasoning = has_some_reasoning(measured)
        for profile in self._shipped:
            is_alike = kind in profile.kinds and profile.doubt_source == recall.doubt_source
            would_miss_a_dispute = recall.opinion.disputes and "opinion" not in detector_of(measured, profile).families
            if is_alike and profile.has_seen(reasoning=has_reasoning) and not would_miss_a_dispute:
                return profile
        return self._portable


def _judges(profile: Profile, measured: Measurement) -> bool:
    if profile.method == "rfs":
        return measured.kind in _RFS_KINDS
    return profile.scope is None or type_of(measured) in profile.scope


def _check_that_it_fits(profile: Profile, card: ModelCard, settings: Settings) -> None:
    fitted = profile.model or (profile.grounding.model if profile.grounding else None)
    if fitted and not is_fitted_for(fitted, card):
        raise ProfileError(
            f"The profile {profile.name} was fitted for {fitted.name}, and this model is {card.name}. "
            f"Use that model, or run `rfs-guard calibrate --model {card.name}`."
        )
    if profile.model and not _reads_like(profile, settings):
        raise ProfileError(
            f"The profile {profile.name} was fitted on {profile.data.step_mode} with the default stop words. "
            "Use those settings, or calibrate with yours."
        )


def _reads_like(profile: Profile, settings: Settings) -> bool:
    return profile.data.step_mode == settings.steps and settings.rfs.stop_words == PUBLISHED.stop_words
