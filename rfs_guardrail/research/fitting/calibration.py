"""Makes the profile that `calibrate` writes, from the one that would be served otherwise and the user's answers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from rfs_guardrail.checks.grounding.detector import GroundingDetector
from rfs_guardrail.errors import ProfileError
from rfs_guardrail.research.fitting.agreement import fit_agreement
from rfs_guardrail.research.fitting.classes import fit_classes
from rfs_guardrail.research.fitting.comparing import Outcomes, compare, ranking
from rfs_guardrail.research.fitting.kind_fits import KindFitter, KindResult
from rfs_guardrail.research.fitting.profiles import hold_out, provenance_of
from rfs_guardrail.research.fitting.steps import fit_steps
from rfs_guardrail.research.fitting.targets import Target, right_risks, shares_of
from rfs_guardrail.scoring.assessor import Assessor
from rfs_guardrail.scoring.likeness import type_of
from rfs_guardrail.scoring.profile import KindFit, Profile, right_answers_needed, shipped
from rfs_guardrail.scoring.published import risk_of
from rfs_guardrail.verdict import Kind

KINDS: tuple[Kind, ...] = ("recall", "reasoning", "grounded")
_FEWEST_OF_A_TYPE = 15


@dataclass(frozen=True)
class Calibration:
    """A new profile, and what is known of each of its parts."""

    profile: Profile
    results: dict[str, KindResult] = field(default_factory=dict)
    """By kind, also for those that the profile leaves out since it was no better on them."""


@dataclass(frozen=True)
class Calibrator:
    """`old` judges as things would be without the new profile. `strata` has the sizes of a log's strata."""

    old: Assessor
    name: str
    description: str
    false_alarm_rate: float = 0.1
    strata: Mapping[str, int] = field(default_factory=dict)

    def fit(self, targets: Sequence[Target], grounding: GroundingDetector | None = None) -> Calibration:
        """Fit each kind that has enough answers. Grounded ones were measured with `grounding`, if that is given."""
        seen = len(targets)
        given = [target.example for target in targets if target.source == "given"]
        targets = _of_common_types(targets)
        if not targets:
            raise self._too_few(seen)
        frame = self._frame(targets)
        results: dict[Kind, KindResult] = {}
        for kind in KINDS:
            some = [target for target in targets if target.measured.kind == kind]
            if some and (result := KindFitter(kind, some, frame, self.old, self.strata).result()):
                results[kind] = result
        if not results:
            raise self._too_few(seen)

        # Steps, classes and agreement have no stand-in for their labels.
        step, classes, quality = fit_steps(given, portable=False), None, dict[str, float]()
        with suppress(ProfileError):
            classes, quality = fit_classes(*hold_out(given, self.false_alarm_rate))
        kept = {kind: result for kind, result in results.items() if result.is_better}
        if not kept or step:
            kept = results
        largest = max(kept.values(), key=lambda result: len(result.targets))
        if largest.on_all:
            quality |= {"held_out_answers": largest.on_all.answers, "auroc": largest.on_all.new.auroc.value}

        changes = {
            "kinds": {kind: result.fit for kind, result in kept.items()},
            "right_risks": tuple(sorted(risk for result in kept.values() for risk in result.fit.right_risks)),
            "quality": quality,
            "step": step,
            "classes": classes,
            "agreement": fit_agreement(given),
            "grounding": grounding if "grounded" in kept else None,
        }
        profile = self._frame([target for result in kept.values() for target in result.targets])
        return Calibration(profile.model_copy(update=changes), {str(kind): one for kind, one in results.items()})

    def fit_rfs(self, targets: Sequence[Target]) -> Calibration:
        """Set the threshold of the published score, by the right answers if enough are labelled, or else by all."""
        targets = [one for one in targets if one.measured.basics.rfs is not None and one.measured.kind in KINDS]
        risks = np.array([risk_of(target.measured.basics.rfs or 0) for target in targets])
        right = right_risks(targets, risks, self.strata, self.false_alarm_rate)
        needed = max(right_answers_needed(self.false_alarm_rate), 1)
        if len(right) < needed:
            raise ProfileError(
                f"A false-alarm rate of {self.false_alarm_rate:g} needs {needed} answers with reasoning that are not "
                f"labelled wrong, and there are {len(right)}. Turn thinking on, or give more questions."
            )
        changes = {"method": "rfs", "right_risks": right, "scope": None}
        profile = self._frame(targets).model_copy(update=changes)

        rows = [row for row, target in enumerate(targets) if target.source == "given"]
        given, signal, on_given = [targets[row] for row in rows], None, None
        verdicts = [self.old.verdict(target.measured) for target in given]
        if given:
            wrong, groups = np.array([one.wrong for one in given]), np.array([one.example.group for one in given])
            shares, new = shares_of(given, self.strata), Assessor(self.old.card, self.old.settings, profile)
            outcomes = Outcomes.of([new.verdict(target.measured) for target in given])
            signal = ranking(wrong, groups, shares, risks[rows])
            on_given = compare(wrong, groups, shares, outcomes, Outcomes.of(verdicts))
        names = sorted({verdict.profile for verdict in verdicts if verdict.profile})
        result = KindResult(KindFit(right_risks=right), targets, {"rfs": signal}, {"rfs"}, names, None, on_given)
        return Calibration(profile, {"rfs": result})

    def _frame(self, targets: Sequence[Target]) -> Profile:
        """The profile for these answers, as yet without a fit."""
        portable, settings = shipped()["portable"], self.old.settings
        examples = [target.example for target in targets]
        counts = {
            "wrong": round(sum(target.wrong for target in targets)),
            "guessed_labels": sum(target.source != "given" for target in targets),
        }
        thinking = portable.thinking
        if thinking and max(example.measured.basics.length for example in examples) > thinking.even_odds / 2:
            thinking = None  # the fit has seen what long thinking means for this model
        return Profile(
            name=self.name,
            model=self.old.card,
            proxy=2 * sum(one.measured.review.recall.doubt_source == "writer" for one in examples) < len(examples),
            data=provenance_of(examples, self.description, settings.steps).model_copy(update=counts),
            quality={},
            false_alarm_rate=self.false_alarm_rate,
            right_risks=(),
            answer=portable.answer,
            step=None,
            thinking=thinking,
            helpers=settings.helpers,
            scope=tuple(dict.fromkeys(type_of(example.measured) for example in examples)),
        )

    def _too_few(self, count: int) -> ProfileError:
        needed = max(right_answers_needed(self.false_alarm_rate), _FEWEST_OF_A_TYPE)
        return ProfileError(
            f"Only {count} answers got a label, and a fit needs {needed} of one kind that look right; a few hundred "
            "are advisable. Give more questions or more --minutes. What is done is kept, and the next run goes on."
        )


def _of_common_types(targets: Sequence[Target]) -> list[Target]:
    """Leave out the answers of which too few are alike, and those whose sources are empty."""
    counts = Counter(type_of(target.measured) for target in targets)
    common = [one for one in targets if counts[type_of(one.measured)] >= _FEWEST_OF_A_TYPE]
    common = [one for one in common if one.measured.kind != "grounded" or one.measured.review.grounding]
    common = [one for one in common if one.measured.kind in KINDS]
    return sorted(common, key=lambda one: (one.example.group, str(one.example.record.id), one.measured.response))
