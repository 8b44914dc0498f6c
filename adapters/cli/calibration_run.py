"""The stages of `calibrate`, with their progress and their report. Importing this loads torch."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.capture.store import EvidenceStore
from rfs_guardrail.checks.conversation import conversation_of
from rfs_guardrail.checks.examining.admission import Examiners
from rfs_guardrail.checks.examining.local import LocalExaminer
from rfs_guardrail.checks.grounding.detector import GroundingDetector
from rfs_guardrail.errors import GuardError, InputError, ProfileError
from rfs_guardrail.guarding.examiners import Choice
from rfs_guardrail.records.files import STANDARD_INPUT
from rfs_guardrail.records.record import Record
from rfs_guardrail.render.text import inert
from rfs_guardrail.research.baselines.judges import Judge
from rfs_guardrail.research.evaluation.advice import advice, on_a_comparison, report_on
from rfs_guardrail.research.fitting.calibration import Calibration, Calibrator
from rfs_guardrail.research.fitting.calls import fit_calls
from rfs_guardrail.research.fitting.classes import class_shortfall
from rfs_guardrail.research.fitting.collecting import Budget, Collector, Drawing, questions_in
from rfs_guardrail.research.fitting.example import Example
from rfs_guardrail.research.fitting.label_counts import check_labels
from rfs_guardrail.research.fitting.sources import FEWEST_SCENES, SourcesFit
from rfs_guardrail.research.fitting.targets import Target, stratum_of
from rfs_guardrail.scoring.profile import CallFit, Profile, is_fitted_for, shipped
from rfs_guardrail.scoring.scorer import Scorer
from rfs_guardrail.upstream.client import Upstream

from . import common, examples

T = TypeVar("T")
_USUAL_SCENES = 200
_FEWEST_GROUNDED = 15  # questions, for which a detector of the model's own is worth fitting
_QUIET_SECONDS = 60


class CalibrationRun:
    """One run of the command. Whatever can be refused without a model is refused as it is made."""

    def __init__(
        self,
        records: list[Record],
        *,
        file: Path | None,
        out: Path,
        name: str,
        start: Profile | None,
        rate: float,
        drawing: Drawing,
        most_questions: int | None,
        scenes: int | None,
    ) -> None:
        self._file, self._out, self._name, self._rate = file, out, name, rate
        self._drawing, self._scenes = drawing, scenes
        self.is_for_rfs = bool(start and start.method == "rfs")
        self._start = None if self.is_for_rfs else start
        answers, calls = examples.calls_apart(records)
        self._calls = [record for record in calls if record.wrong is not None and not self.is_for_rfs]
        self._strata = Counter(map(stratum_of, answers))
        self._questions = questions_in(answers)[:most_questions]
        self._with_sources = sum(bool(conversation_of(one.asked).sources) for one in self._questions)
        if not (self._questions or self._calls or scenes):
            raise InputError(
                f"{file} has only answers that are cut off, and calls without a label. Give other records."
            )
        if any(not one.has_samples and all(answer.wrong is None for answer in one.answers) for one in self._questions):
            common.check_writable(drawing.path, file)
        is_labelled = bool(answers) and all(record.wrong is not None for record in answers)
        if is_labelled and not (self._calls or self._with_sources or scenes or self.is_for_rfs):
            check_labels([bool(record.wrong) for record in answers], rate)

    def finish(
        self, reader: Reader, choice: Choice, examiners: Examiners, evidence: Path | None, minutes: float
    ) -> None:
        """Collect, fit, save and report."""
        self._profile_at_out(reader, strict=not self._questions)
        scorer, store = Scorer(reader, self._start, examiners), self._store(evidence)
        budget = Budget(minutes, store)
        wants_detector = scorer.assessor.grounding.model is None and not self.is_for_rfs
        sources = SourcesFit(reader, store, budget) if self._scenes or wants_detector else None

        thinker = self._thinker(choice, examiners)
        collector = Collector(scorer, store, budget, self._drawing, thinker, guesses=not self.is_for_rfs)
        # The scenes come last, and get half of the time.
        needs_scenes = self._scenes or (wants_detector and self._with_sources >= _FEWEST_GROUNDED)
        targets = self._collected(collector, sources, share=0.5 if needs_scenes else 1.0)
        grounded = len({target.example.group for target in targets if target.measured.review.grounding})
        detector = None
        if sources and (self._scenes or grounded >= _FEWEST_GROUNDED):
            detector = self._detector(sources)
        if sources and detector:
            targets = sources.remeasured(targets, detector)

        calls = self._fit_calls(scorer, is_all=not targets) if self._calls else None
        calibration = self._calibration(scorer, targets, detector, is_all=not (calls or detector))
        lines = list(report_on(calibration)) if calibration else []
        profile = calibration.profile if calibration else self._profile_at_out(reader, strict=True)
        is_better = bool(calls)
        if calibration:
            is_better |= any(result.is_better for result in calibration.results.values())
        if sources and detector and not (calibration and "grounded" in calibration.results):
            comparison = sources.on_made_answers(detector, scorer.assessor.grounding)
            lines += ["", f"Answers from sources: {detector.description}."]
            if comparison:
                lines += on_a_comparison("On made answers", comparison, [scorer.assessor.grounding.name])
            has_gained = bool(comparison and comparison.is_better)
            if has_gained or not is_better:
                profile = _with_detector(profile, detector)
            is_better |= has_gained

        # The file is read only now, since another run may have written it meanwhile.
        earlier = self._profile_at_out(reader, strict=False)
        if not (detector or "grounded" in profile.kinds or self.is_for_rfs):
            profile = profile.model_copy(update={"grounding": earlier.grounding})
        profile.model_copy(update={"calls": calls or earlier.calls}).save(self._out)
        for line in [*lines, "", advice(str(self._out), profile, is_better=is_better)]:
            print(inert(line))

    def _store(self, folder: Path | None) -> EvidenceStore:
        if folder:
            return EvidenceStore(folder)
        answers = [answer for question in self._questions for answer in question.answers]
        found = EvidenceStore.found(self._file, answers) if self._file and self._file != STANDARD_INPUT else None
        return found or EvidenceStore.beside(self._drawing.path)

    def _thinker(self, choice: Choice, examiners: Examiners) -> Judge | None:
        """The examiner as a judge that may think, if it passes the entrance test."""
        if not (examiners.choose and self._questions):
            return None
        writer = self._questions[0].asked.model
        inquiry = examiners.inquiry(writer)
        if not inquiry.is_open:
            common.note(inert(inquiry.note or ""))
            return None
        examiner = examiners.choose(writer)
        if isinstance(examiner, LocalExaminer):
            return Judge(examiner.reader, thinks=True)
        server = choice if isinstance(choice, Upstream) else self._drawing.server
        return Judge(server) if server else None

    def _collected(self, collector: Collector, sources: SourcesFit | None, share: float) -> list[Target]:
        targets, done, total = list[Target](), 0, len(self._questions)
        for some in _shown(collector.collect(self._questions, share), "Questions", total):
            done += 1
            targets += some
            if sources:
                sources.read_own(some)
        if done < total:
            common.note(f"The time was up after {done} of {total} questions. The same command goes on from there.")
        if collector.unread:
            common.note(f"Left out: {collector.unread} answers that cannot be checked in full, or are cut off.")
        if collector.unlabelled:
            common.note(
                f"Left out: {collector.unlabelled} answers that got no label. Further samples need a short final "
                "answer and the model that wrote it, as --model or --upstream. Other answers need an --examiner."
            )
        return targets

    def _detector(self, sources: SourcesFit) -> GroundingDetector | None:
        count = self._scenes or _USUAL_SCENES
        for _ in _shown(sources.read_scenes(count), "Scenes", count):
            pass
        with common.stderr_console().status("Fitting"):
            detector = sources.fit(self._name)
        if detector is None:
            common.note(
                f"The time was up after {sources.scenes} made scenes, and a detector for answers from sources needs "
                f"{FEWEST_SCENES}. The same command goes on from there."
            )
        return detector

    def _calibration(
        self, scorer: Scorer, targets: Sequence[Target], detector: GroundingDetector | None, *, is_all: bool
    ) -> Calibration | None:
        """None if the answers are too few, and are not all that there is to fit."""
        if not (targets or is_all):
            return None
        given = [target.example for target in targets if target.example.record.claws_class]
        if given and (shortfall := class_shortfall(given)):
            common.note(f"The profile will tell only right from wrong. {shortfall}")
        description = self._file.name if self._file else "made-up arithmetic, calendar and counting questions"
        calibrator = Calibrator(scorer.assessor, self._name, description, self._rate, self._strata)
        if self._start and not detector:
            detector = self._start.grounding
        try:
            with common.stderr_console().status("Fitting"):
                return calibrator.fit_rfs(targets) if self.is_for_rfs else calibrator.fit(targets, detector)
        except ProfileError as error:
            if is_all:
                raise
            common.note(f"The answers are not used. {error}")
            return None

    def _fit_calls(self, scorer: Scorer, *, is_all: bool) -> CallFit | None:
        """Set the examiner's threshold for calls, and print what it and the exact checks flag among these."""
        found = examples.measured_calls(scorer, self._calls)
        print(f"The exact checks flag {_counted([one for one in found if one.measured.findings], found)}.")
        try:
            fit = fit_calls(scorer.assessor, found, self._rate)
        except ProfileError as error:
            if is_all:
                raise
            common.note(inert(f"The calls are not used. {error}"))
            return None
        threshold, rate = fit.threshold(), self._rate
        flagged = [one for one in found if scorer.judge(one.measured, threshold).status == "flagged"]
        print(inert(f"Threshold for calls, with {fit.examiner}: {threshold:.3g}, for a false-alarm rate of {rate:g}."))
        print(f"Together they flag {_counted(flagged, found)}.")
        return fit

    def _profile_at_out(self, reader: Reader, *, strict: bool) -> Profile:
        """The profile that an earlier run wrote for this model, or else one that leaves all to the shipped ones.

        With `strict`, it is to gain a part and keep the rest, so any other file is refused.
        """
        empty = shipped()["portable"].model_copy(update={"name": self._name})
        try:
            profile = Profile.load(self._out) if self._out.is_file() else empty
        except GuardError:
            if strict:
                raise
            return empty
        detectors_model = profile.grounding.model if profile.grounding else None
        if profile.fits(reader.card) and is_fitted_for(detectors_model, reader.card):
            return profile
        if strict:
            raise InputError(f"{self._out} is a profile for another model, and would be lost. Name another --out.")
        return empty.model_copy(update={"calls": profile.calls})  # that is the examiner's, whichever model reads


def _with_detector(profile: Profile, detector: GroundingDetector) -> Profile:
    """A threshold for grounded answers that was set for another detector does not hold for this one."""
    changes: dict[str, object] = {"grounding": detector}
    if profile.scope:
        changes["scope"] = tuple(one for one in profile.scope if one.kind != "grounded")
        changes["kinds"] = {kind: fit for kind, fit in profile.kinds.items() if kind != "grounded"}
    return profile.model_copy(update=changes)


def _shown(items: Iterable[T], what: str, total: int) -> Iterator[T]:
    """Yield the items under a progress bar. Where that cannot be drawn, write a line each minute."""
    last, has_bar = time.monotonic(), common.stderr_console().is_interactive
    for done, item in enumerate(common.tracked(items, what, total), 1):
        if not has_bar and time.monotonic() > last + _QUIET_SECONDS:
            last = time.monotonic()
            common.note(f"{what}: {done} of {total}.")
        yield item


def _counted(flagged: Sequence[Example], calls: Sequence[Example]) -> str:
    caught, wrong = (sum(bool(example.wrong) for example in some) for some in (flagged, calls))
    return f"{caught} of {wrong} wrong calls, and {len(flagged) - caught} of {len(calls) - wrong} right ones"
