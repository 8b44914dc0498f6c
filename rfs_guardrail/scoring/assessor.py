"""Chooses the profile that suits an answer, and hands both to the judge."""

from __future__ import annotations

import hashlib
from functools import cached_property

from rfs_guardrail.capture.evidence import ModelCard
from rfs_guardrail.errors import ProfileError
from rfs_guardrail.scoring.judge import judge
from rfs_guardrail.scoring.measurement import Measurement
from rfs_guardrail.scoring.profile import Profile, is_fitted_for, shipped, shipped_grounding
from rfs_guardrail.scoring.risk import detector_of, threshold_of
from rfs_guardrail.settings import PUBLISHED, Settings
from rfs_guardrail.verdict import Verdict

_SOME_REASONING = 120  # characters; an answer with less is more like those that have none


class Assessor:
    """Holds the user's profile, or else the shipped ones that suit the reader."""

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
        self.profiles = [*([given] if given else suited), self._portable]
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
            if profile.classes or any("grounding" in detector.families for detector in detectors):
                return False
        return self.grounding.model is not None

    def verdict(self, measured: Measurement, threshold: float | None = None) -> Verdict:
        """Judge an answer by this threshold, or else by that of the settings, or else by its profile's."""
        profile = self.profile_for(measured)
        if threshold is None:
            threshold = self.settings.threshold
        if threshold is None:
            threshold = threshold_of(measured, profile, self.settings.false_alarm_rate)
        return judge(measured, profile, threshold)

    def profile_for(self, measured: Measurement) -> Profile:
        """Return the one profile that judges an answer, with the parts that it lacks taken from another."""
        profile = self._given or self._shipped_for(measured)
        has_reasoning = measured.trace.reasoning_steps > 0
        others = sorted(self.profiles, key=lambda one: (one.model is None, not one.has_seen(reasoning=has_reasoning)))
        lenders = [profile, *others] if profile.model else others
        step = next(lender.step for lender in lenders if lender.step)
        lent: dict[str, object] = {"step": step, "calls": self._calls}
        if not profile.agreement:
            lent |= {"agreement": self._portable.agreement, "worked_agreement": self._portable.worked_agreement}
        if not self._given:  # a user's own fit has had the chance to weigh their model's lengths
            lent["thinking"] = self._portable.thinking
        return profile.model_copy(update=lent)

    def _shipped_for(self, measured: Measurement) -> Profile:
        """The first profile that was fitted on answers like this one, or else the portable one."""
        kind, recall = measured.review.kind, measured.review.recall
        if not (kind == "reasoning" or (kind == "recall" and recall.pointed)):
            return self._portable
        has_reasoning = len(measured.trace.text("reasoning")) >= _SOME_REASONING
        for profile in self.profiles:
            is_alike = kind in profile.kinds and profile.doubt_source == recall.doubt_source
            would_miss_a_dispute = recall.opinion.disputes and "opinion" not in detector_of(measured, profile).families
            if is_alike and profile.has_seen(reasoning=has_reasoning) and not would_miss_a_dispute:
                return profile
        return self._portable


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
