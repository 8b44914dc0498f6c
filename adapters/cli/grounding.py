"""`calibrate --grounded`, which fits the detector of answers that leave their sources."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING

from rfs_guardrail.errors import GuardError, InputError
from rfs_guardrail.records.record import Record
from rfs_guardrail.render.text import inert

from . import common

if TYPE_CHECKING:
    from rfs_guardrail.capture.reader import Reader
    from rfs_guardrail.checks.grounding.detector import GroundingDetector
    from rfs_guardrail.scoring.profile import CallFit, Profile

FEWEST_SCENES = 40


def fit_detector(reader: Reader, own: Sequence[Record], scenes: int | None, out: Path, evidence: Path | None) -> None:
    """Fit on made answers and the user's `own` labelled ones. A profile that is at `out` keeps all else that it has."""
    from rfs_guardrail.capture.store import EvidenceStore
    from rfs_guardrail.research.fitting import pairs
    from rfs_guardrail.research.fitting.grounding import fit_grounding
    from rfs_guardrail.research.fitting.lessons import lessons_of
    from rfs_guardrail.scoring.profile import shipped_grounding

    name = out.name.removesuffix(".json").removesuffix(".profile")
    profile_at(out, name, reader)
    chosen = Random(0).sample(pairs.scenes(), len(pairs.scenes()))[:scenes]
    records = [*own, *(record for scene in chosen for record in pairs.made_answers(scene))]
    store = EvidenceStore(evidence) if evidence else None
    read = list(common.tracked(lessons_of(reader, records, store), "Reading", len(records)))
    if unused := read[: len(own)].count(None):
        common.note(f"Left out: {unused} of your {len(own)} answers, which have no sources or cannot be read.")
    description = f"made answers to {len(chosen)} scenes" + (f", and {len(own) - unused} labelled ones" if own else "")
    with common.stderr_console().status("Fitting"):
        by_wording = shipped_grounding()[-1].heads[0]
        detector = fit_grounding(list(filter(None, read)), reader.card, by_wording, name=name, description=description)
    # The file is read again, since another `calibrate` may have written it meanwhile.
    profile_at(out, name, reader).model_copy(update={"grounding": detector}).save(out)
    quality = ", ".join(f"{key.replace('_', ' ')} {value:.3g}" for key, value in detector.quality.items())
    print(
        inert(f"Wrote {out}. Use it with --profile, or Guard(profile=...).\nData: {description}.\nQuality: {quality}.")
    )


def profile_at(out: Path, name: str, reader: Reader) -> Profile:
    """Return the profile that gets a new part: the one at `out`, or else the portable one under this name."""
    from rfs_guardrail.scoring.profile import Profile, shipped

    profile = Profile.load(out) if out.is_file() else shipped()["portable"].model_copy(update={"name": name})
    if not profile.fits(reader.card):
        raise InputError(f"{out} is a profile for another model, and would be lost. Name another file with --out.")
    return profile


def kept_calls(out: Path) -> CallFit | None:
    """The threshold for calls that an earlier run wrote to `out`. It is the examiner's, whichever model reads."""
    from rfs_guardrail.scoring.profile import Profile

    try:
        return Profile.load(out).calls if out.is_file() else None
    except GuardError:
        return None


def kept_detector(out: Path, reader: Reader) -> GroundingDetector | None:
    """The detector that an earlier run wrote to `out` for this model. Calibrating the rest must not lose it."""
    from rfs_guardrail.scoring.profile import Profile, is_fitted_for

    try:
        detector = Profile.load(out).grounding if out.is_file() else None
    except GuardError:
        return None
    return detector if detector and is_fitted_for(detector.model, reader.card) else None
