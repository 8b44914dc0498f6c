"""Fits one kind of answer for `calibrate`, and measures the result on questions that each fold held out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rfs_guardrail.research.fitting.adapting import Adaptation, Adapter, stacked
from rfs_guardrail.research.fitting.comparing import Outcomes, ProfileComparison, compare, ranking
from rfs_guardrail.research.fitting.example import Rows
from rfs_guardrail.research.fitting.label_counts import FEWEST_TO_FIT
from rfs_guardrail.research.fitting.metrics import Estimate, Indices
from rfs_guardrail.research.fitting.profiles import typical_of
from rfs_guardrail.research.fitting.split import folds
from rfs_guardrail.research.fitting.targets import Target, right_risks, shares_of
from rfs_guardrail.scoring.assessor import Assessor
from rfs_guardrail.scoring.check_features import GROUNDING
from rfs_guardrail.scoring.detector import Detector, Projection
from rfs_guardrail.scoring.features import Array
from rfs_guardrail.scoring.measurement import Measurement
from rfs_guardrail.scoring.profile import ExaminerFit, KindFit, Profile, right_answers_needed
from rfs_guardrail.scoring.risk import detector_of, examined_claims, fitted_risk, profiles_risk, thinking_risk
from rfs_guardrail.scoring.weighing import logit
from rfs_guardrail.verdict import Kind, Verdict

_GIVEN_WEIGHT = 3.0  # a label that was given counts as much as so many guessed ones
_ENOUGH_TO_DECIDE = 25  # given labels of each sort, with which the guessed ones have no say in the advice
_EXAMINERS_PULL = 3.0
_STARTS_SHARE = 0.5  # of the log-odds, if all labels are guessed
_BY_COMPARISON = Detector(bias=0, terms=(Projection(feature=GROUNDING, direction=(0.25,), offset=0, weight=4),))
"""Gives the risk of the comparison with the sources as it is."""


@dataclass(frozen=True)
class KindResult:
    """One kind's fit, and what it is worth."""

    fit: KindFit
    targets: Sequence[Target]
    signals: dict[str, Estimate | None]
    """Each signal's AUROC by itself. None where it has no value, or the labels cannot tell."""
    weighed: set[str]
    """The signals that have a say."""
    old_names: list[str]
    """The profiles that would judge these answers otherwise."""
    on_all: ProfileComparison | None
    on_given: ProfileComparison | None
    """Only where there are guessed labels too."""

    @property
    def is_better(self) -> bool:
        """Given labels decide if there are enough. A few can only overrule the guessed ones by showing a loss."""
        given = Counter(target.wrong for target in self.targets if target.source == "given")
        if self.on_given and min(given[0], given[1]) >= _ENOUGH_TO_DECIDE:
            return self.on_given.is_better
        if self.on_given and self.on_given.gain.high < 0:
            return False
        return bool(self.on_all and self.on_all.is_better)


class KindFitter:
    """`frame` is the new profile without its kinds, and `old` judges as things would be without it."""

    def __init__(
        self, kind: Kind, targets: Sequence[Target], frame: Profile, old: Assessor, strata: Mapping[str, int]
    ) -> None:
        self._kind, self._targets, self._frame, self._old, self._strata = kind, targets, frame, old, strata
        self._wrong = np.array([target.wrong for target in targets])
        self._groups = np.array([target.example.group for target in targets])
        self._shares = shares_of(targets, strata)
        is_given = np.array([target.source == "given" for target in targets])
        self._given = np.flatnonzero(is_given)
        self._weights = self._shares if is_given.all() else self._shares * np.where(is_given, _GIVEN_WEIGHT, 1)
        self._natural = np.flatnonzero([target.is_natural for target in targets])
        self._folds = list(folds(self._groups))

    def result(self) -> KindResult | None:
        """None if there are too few right answers for a threshold."""
        rate = self._frame.false_alarm_rate
        if len(self._right_risks(np.arange(len(self._wrong)), self._wrong)) < max(right_answers_needed(rate), 1):
            return None
        detector, detectors, scores, weighed = self._detectors()
        natural = [self._targets[row].example for row in self._natural.tolist()]
        fit = KindFit(detector=detector, typical=typical_of(natural) if natural and detector else ())
        by_fold = [fit.model_copy(update={"detector": one}) for one in detectors]

        # Each fold's profile judges the questions that it has not seen: first without the examiner, and then with it.
        own, examined = np.zeros(len(self._wrong)), np.full(len(self._wrong), np.nan)
        alone = own.copy()
        for one, (_, held) in zip(by_fold, self._folds, strict=True):
            profile = self._profile_with(one)
            for row in held:
                own[row], alone[row], examined[row] = _risks(self._targets[row].measured, profile)
        thresholds = {"right_risks": self._right_risks(np.arange(len(alone)), alone)}
        examiner, examiners = self._examiner_fits(own, examined, by_fold)
        fit = fit.model_copy(update=thresholds | {"examined": examiner})
        by_fold = [
            one.model_copy(update=thresholds | {"examined": its}) for one, its in zip(by_fold, examiners, strict=True)
        ]

        new = self._outcomes(by_fold)
        verdicts = [self._old.verdict(target.measured_before or target.measured) for target in self._targets]
        old = Outcomes.of(verdicts)
        on_given = None
        if 0 < len(self._given) < len(self._wrong) and self._has_both(self._given, FEWEST_TO_FIT):
            on_given = self._comparison(self._given, new, old)
        return KindResult(
            fit=fit,
            targets=self._targets,
            signals=self._signals(scores),
            weighed=weighed | ({"examiner"} if np.isfinite(examined).any() else set()),
            old_names=sorted({verdict.profile for verdict in verdicts if verdict.profile}),
            on_all=self._comparison(np.arange(len(self._wrong)), new, old),
            on_given=on_given,
        )

    def _detectors(self) -> tuple[Detector | None, list[Detector | None], dict[str, Array], set[str]]:
        """The detector, that of each fold, each family's held-out scores by itself, and the families with a say.

        A detector of None leaves a grounded answer to the comparison with its sources, which needs fewer layers.
        """
        start, natural = self._start(), self._natural
        unchanged = None if start is _BY_COMPARISON else start
        if not self._has_both(natural, 2 * FEWEST_TO_FIT):
            return unchanged, [unchanged] * len(self._folds), {}, start.families
        table = Rows.of_answers([self._targets[row].example for row in natural.tolist()]).table
        adapter = Adapter(start, table, self._wrong[natural], self._weights[natural], self._groups[natural])
        scores = {name: np.full(len(self._wrong), np.nan) for name in adapter.families}
        # The start was fitted on right and wrong, and so knows something that no guessed label can show.
        guessed = 1 - self._weights[self._given].sum() / self._weights[natural].sum()
        fits = []
        for _, held in self._folds:
            is_held = np.isin(natural, held)
            fit, alone = adapter.fit(np.flatnonzero(~is_held))
            fits.append(fit.held_back(_STARTS_SHARE * guessed))
            for name, coefficients in alone.items():
                scores[name][natural[is_held]] = adapter.families[name].columns[is_held] @ coefficients
        if unchanged is None and not any(fit.coefficients for fit in fits):
            return None, [None] * len(fits), scores, start.families
        # The folds' mean is on the scale of the held-out risks that set the threshold. A new fit might not be.
        detector = adapter.detector(Adaptation.mean_of(fits))
        return detector, [adapter.detector(fit) for fit in fits], scores, detector.families

    def _start(self) -> Detector:
        """The detector that would judge most of these answers otherwise."""
        served = [detector_of(one.measured, self._old.profile_for(one.measured)) for one in self._targets]
        commonest = Counter(map(id, served)).most_common(1)[0][0]
        start = next(detector for detector in served if id(detector) == commonest)
        if self._kind == "grounded" and "grounding" not in start.families:
            return _BY_COMPARISON
        return start

    def _examiner_fits(
        self, own: Array, examined: Array, by_fold: Sequence[KindFit]
    ) -> tuple[ExaminerFit | None, list[ExaminerFit | None]]:
        """The correction of the commonest examiner, and that of each fold. `examined` has its worst claims' risks."""
        names = np.array([target.measured.review.examination.examiner or "" for target in self._targets])
        name = str(max(sorted(set(names)), key=lambda one: np.isfinite(examined[names == one]).sum()))
        rows = np.flatnonzero((names == name) & np.isfinite(examined))
        if len(self._right_risks(rows, self._wrong)) < max(right_answers_needed(self._frame.false_alarm_rate), 1):
            return None, [None] * len(by_fold)
        scores = np.array([[logit(risk) for risk in pair] for pair in np.stack([examined, own], 1)])

        def fitted(some: Indices) -> ExaminerFit:
            bias, scale, weight = 0.0, 1.0, 0.0
            if self._has_both(some, FEWEST_TO_FIT):
                bias, scale, weight = stacked(scores[some], self._wrong[some], self._weights[some], _EXAMINERS_PULL)
            return ExaminerFit(examiner=name, scale=scale, profile_weight=weight, bias=bias)

        fits = [fitted(np.intersect1d(rows, fit)) for fit, _ in self._folds]
        risks = np.zeros(len(self._wrong))
        for one, its, (_, held) in zip(by_fold, fits, self._folds, strict=True):
            profile = self._profile_with(one.model_copy(update={"examined": its}))
            for row in np.intersect1d(rows, held):
                measured = self._targets[row].measured
                risks[row] = 1.0 if measured.findings else fitted_risk(measured, profile)
        thresholds = {"right_risks": self._right_risks(rows, risks)}
        return fitted(rows).model_copy(update=thresholds), [one.model_copy(update=thresholds) for one in fits]

    def _outcomes(self, by_fold: Sequence[KindFit]) -> Outcomes:
        verdicts: dict[int, Verdict] = {}
        for fit, (_, held) in zip(by_fold, self._folds, strict=True):
            assessor = Assessor(self._old.card, self._old.settings, self._profile_with(fit))
            verdicts |= {row: assessor.verdict(self._targets[row].measured) for row in held}
        return Outcomes.of([verdicts[row] for row in sorted(verdicts)])

    def _signals(self, fitted: Mapping[str, Array]) -> dict[str, Estimate | None]:
        """RFS and the examiner go as they are, since their direction is known. A twin has no reasoning for RFS."""
        measured = [target.measured for target in self._targets]
        rfs = np.full(len(measured), np.nan)
        rfs[self._natural] = np.array([measured[row].basics.rfs for row in self._natural], float)
        scores = {"rfs": rfs, "claws": np.full(len(measured), np.nan)}
        scores |= {name: values for name, values in fitted.items() if name != "rfs"}
        if any(one.review.examination.log_odds for one in measured):
            worst = [max(one.review.examination.log_odds.values(), default=np.nan) for one in measured]
            scores["examiner"] = np.array(worst)
        if self._kind == "grounded":
            scores["grounding"] = np.array([one.review.grounding.risk for one in measured if one.review.grounding])
        return {name: ranking(self._wrong, self._groups, self._shares, values) for name, values in scores.items()}

    def _comparison(self, rows: Indices, new: Outcomes, old: Outcomes) -> ProfileComparison | None:
        shares = shares_of([self._targets[row] for row in rows], self._strata)
        return compare(self._wrong[rows], self._groups[rows], shares, new.at(rows), old.at(rows))

    def _right_risks(self, rows: Indices, risks: Array) -> tuple[float, ...]:
        some = [self._targets[row] for row in rows]
        return right_risks(some, risks[rows], self._strata, self._frame.false_alarm_rate)

    def _has_both(self, rows: Indices, questions: int) -> bool:
        """Whether so many questions have an answer that looks wrong, and as many one that looks right."""
        groups, looks_wrong = self._groups[rows], self._wrong[rows] > 0.5
        return min(len(set(groups[looks_wrong])), len(set(groups[~looks_wrong]))) >= questions

    def _profile_with(self, fit: KindFit) -> Profile:
        return self._frame.model_copy(update={"kinds": {self._kind: fit}, "right_risks": fit.right_risks})


def _risks(measured: Measurement, profile: Profile) -> tuple[float, float, float]:
    """The detector's own risk; the verdict's without an examiner; and that of the worst examined claim, or NaN."""
    own = profiles_risk(measured, profile)
    alone = 1.0 if measured.findings else max(own, thinking_risk(measured, profile))
    return own, alone, max((claim.risk for claim in examined_claims(measured, profile).values()), default=np.nan)
