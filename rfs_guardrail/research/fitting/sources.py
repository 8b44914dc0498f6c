"""Fits, for `calibrate`, a detector of answers that leave their sources which reads the user's model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random

import numpy as np

from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.capture.store import EvidenceStore
from rfs_guardrail.checks.grounding.detector import GroundingDetector
from rfs_guardrail.research.fitting import pairs
from rfs_guardrail.research.fitting.collecting import Budget
from rfs_guardrail.research.fitting.comparing import Outcomes, ProfileComparison, compare
from rfs_guardrail.research.fitting.grounding import Lesson, fit_grounding, is_held_out
from rfs_guardrail.research.fitting.lessons import groundings_of, lessons_of
from rfs_guardrail.research.fitting.split import place
from rfs_guardrail.research.fitting.targets import Target
from rfs_guardrail.scoring.check_features import check_features
from rfs_guardrail.scoring.profile import shipped_grounding
from rfs_guardrail.scoring.risk import EVEN_ODDS

FEWEST_SCENES = 40
_TAUGHT = 0.5  # of the user's questions; the others set the threshold, and show whether the detector is better


class SourcesFit:
    """Gathers lessons from the user's grounded answers, their twins and the made scenes, and fits on them."""

    def __init__(self, reader: Reader, store: EvidenceStore, budget: Budget) -> None:
        self._reader, self._budget = reader, budget
        self._store = store.within("views")  # a view can have the same text as a trace, but other evidence
        self._own: list[Lesson] = []
        self._made: list[Lesson] = []
        self.scenes = 0

    def read_own(self, targets: Sequence[Target]) -> None:
        """Read one question's grounded answers. Those that are not taught are stored for `remeasured`."""
        grounded = [target for target in targets if target.measured.review.grounding]
        records = [one.example.record.model_copy(update={"correct": not one.wrong}) for one in grounded]
        with self._budget.spending():
            lessons = filter(None, lessons_of(self._reader, records, self._store))
            self._own += [lesson for lesson in lessons if _is_taught(lesson.group)]

    def read_scenes(self, count: int) -> Iterator[None]:
        """Yield after each scene. They come in one order, so a later run goes on from the last."""
        for scene in Random(0).sample(pairs.scenes(), len(pairs.scenes()))[:count]:
            if self._budget.is_spent():
                return
            with self._budget.spending():
                self._made += filter(None, lessons_of(self._reader, list(pairs.made_answers(scene)), self._store))
            self.scenes += 1
            yield

    def fit(self, name: str) -> GroundingDetector | None:
        """None if there was time for too few scenes."""
        if self.scenes < min(FEWEST_SCENES, len(pairs.scenes())):
            return None
        description = f"made answers to {self.scenes} scenes"
        if self._own:
            description += f", and {len(self._own)} of the user's answers and their twins"
        by_wording = shipped_grounding()[-1].heads[0]
        return fit_grounding(self._own + self._made, self._reader.card, by_wording, name=name, description=description)

    def remeasured(self, targets: Sequence[Target], detector: GroundingDetector) -> list[Target]:
        """Return the targets as the new detector measures them, without those that it was fitted on."""
        others = [target for target in targets if not target.measured.review.grounding]
        held = [one for one in targets if one.measured.review.grounding and not _is_taught(one.example.group)]
        groundings = groundings_of(self._reader, [target.example.record for target in held], self._store, detector)
        for target, grounding in zip(held, groundings, strict=True):
            if grounding:
                before = target.measured
                review = replace(before.review, grounding=grounding)
                features = replace(before.features, answer=before.features.answer | check_features(review))
                example = replace(target.example, measured=replace(before, review=review, features=features))
                others.append(replace(target, example=example, measured_before=before))
        return others

    def on_made_answers(self, new: GroundingDetector, old: GroundingDetector) -> ProfileComparison | None:
        """Compare two detectors on the made answers that were held out, for lack of the user's own."""
        held = [lesson for lesson in self._made if is_held_out(lesson.group)]

        def outcomes(detector: GroundingDetector) -> Outcomes:
            risks = np.array([detector.risk(detector.logits(lesson.answer)) for lesson in held])
            return Outcomes(risks, risks > EVEN_ODDS)

        wrong, groups = np.array([lesson.wrong for lesson in held], float), np.array([one.group for one in held])
        return compare(wrong, groups, np.ones(len(held)), outcomes(new), outcomes(old))


def _is_taught(group: str) -> bool:
    return place(group, "taught") < _TAUGHT
