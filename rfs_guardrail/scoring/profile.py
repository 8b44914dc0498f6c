"""A Profile: the fitted, versioned file that turns one scoring model's features into a risk and a threshold."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveInt, ValidationError, model_validator

from rfs_guardrail.capture.evidence import ModelCard
from rfs_guardrail.checks.grounding.detector import GroundingDetector
from rfs_guardrail.checks.recall.review import DoubtSource
from rfs_guardrail.errors import ProfileError, explain
from rfs_guardrail.files import check_version, write_whole
from rfs_guardrail.records import json_text
from rfs_guardrail.scoring.detector import Detector
from rfs_guardrail.scoring.features import Table, family
from rfs_guardrail.scoring.migration import migrated
from rfs_guardrail.scoring.prototype import Prototype
from rfs_guardrail.settings import Frozen, Helpers, StepMode
from rfs_guardrail.verdict import Kind

FORMAT_VERSION = 4
_FEWEST_ALIKE = 0.05
_LARGEST_FILE = 2**25
Share = Annotated[float, Field(ge=0, le=1)]


class Provenance(Frozen):
    """What a profile was fitted on."""

    description: str
    writers: tuple[str, ...]
    """The models that wrote the answers."""
    questions: int
    answers: int
    wrong: int
    with_reasoning: int
    with_logprobs: int = 0
    """Those of another model that came with its log-probabilities."""
    labelled_steps: int
    step_mode: StepMode
    question_hashes: tuple[str, ...] = Field(repr=False)
    """Lets an evaluation notice questions that were fitted on."""
    guessed_labels: int = 0
    """The labels that come from disagreement among samples, the examiner or twins. With any, no risk is calibrated."""
    styles: tuple[str, ...] = ("english",)
    """The languages that were common, and "json" if such answers were. No other is ever calibrated."""


class AnswerType(Frozen):
    """What two answers must have in common for a fit on the one to serve the other."""

    kind: Kind
    doubt_source: DoubtSource | None = None
    has_reasoning: bool = False
    pointed: bool = False


class Range(Frozen):
    """The values that a feature had in the fit. Of a vector, those of its product with `direction`."""

    feature: str
    low: float
    high: float
    direction: tuple[float, ...] = Field(default=(1.0,), repr=False)

    def holds(self, table: Table) -> bool:
        return (
            self.feature in table and self.low <= float(table[self.feature][0] @ np.array(self.direction)) <= self.high
        )


class ExaminerFit(Frozen):
    """Corrects the log-odds of each claim that one examiner is asked about."""

    examiner: str
    scale: Annotated[float, Field(gt=0)]
    profile_weight: float
    """The factor on the log-odds of the profile's own risk, which are added."""
    bias: float
    right_risks: tuple[Share, ...] = Field(default=(), repr=False)
    """The risks of the held-out right answers that it examined."""

    def corrected(self, log_odds: float, profiles_log_odds: float) -> float:
        return self.scale * log_odds + self.profile_weight * profiles_log_odds + self.bias


class KindFit(Frozen):
    """What a profile knows of one kind of reply."""

    detector: Detector | None = None
    """None if the profile's general one serves."""
    right_risks: tuple[Share, ...] = ()
    """The risks of the held-out right answers of this kind."""
    typical: tuple[Range, ...] = Field(default=(), repr=False)
    """A risk is a probability only within these ranges. Without any, it never is."""
    longest_reasoning: int | None = None
    """In characters. Past it, the fit for `reasoning` serves, since only that one has seen such long traces."""
    examined: ExaminerFit | None = None


class Agreement(Frozen):
    """What one further sample adds to the log-odds that an answer is wrong."""

    agrees: float
    differs: float


class Thinking(Frozen):
    """How likely a worked answer is wrong, going only by how long its model thought."""

    even_odds: PositiveInt
    """The tokens, the answer's included, at which half of the answers were wrong."""
    weight: float

    def log_odds(self, tokens: int) -> float:
        return self.weight * math.log(tokens / self.even_odds)


class CallFit(Frozen):
    """Sets the threshold for the tool calls that one examiner is asked about."""

    examiner: str
    false_alarm_rate: Annotated[float, Field(gt=0, lt=1)]
    right_risks: tuple[Share, ...]
    """The risks of the right calls in which no exact check found a fault."""

    def threshold(self, false_alarm_rate: float | None = None) -> float:
        return threshold_for(false_alarm_rate or self.false_alarm_rate, self.right_risks, "the fit for calls")


class Profile(Frozen):
    """Turns one scoring model's features into a risk and a threshold. `rfs-guard calibrate` makes one."""

    schema_version: Literal[4] = 4
    name: str
    model: ModelCard | None
    """The scoring model. None for a portable profile, whose risk is only a ranking score."""
    proxy: bool
    """Whether the scoring model read answers that other models wrote."""
    any_writer: bool = False
    """Whether the risk counts as a probability for other writers than those in `data` too."""
    data: Provenance
    quality: dict[str, float]
    """Measured on the questions that were held out of the fit."""
    false_alarm_rate: Annotated[float, Field(gt=0, lt=1)]
    right_risks: tuple[Share, ...]
    """The risks of the held-out right answers. The threshold for any false-alarm rate follows from them."""
    answer: Detector
    step: Detector | None
    agreement: Agreement | None = None
    """None takes the portable profile's, as a missing `step` does."""
    worked_agreement: Agreement | None = None
    """For worked answers, where wrong ones agree less often. None leaves them to `agreement`."""
    thinking: Thinking | None = None
    """None gives long thinking no risk of its own. The shipped profiles share the portable one's."""
    kinds: dict[Kind, KindFit] = Field(default_factory=dict)
    default_threshold: Share | None = None
    """Serves unless the user gives a threshold or a rate. None takes the one for `false_alarm_rate`."""
    helpers: Helpers | None = None
    """The models behind its further signals."""
    classes: Prototype | None = None
    """Tells CLAWS's three classes apart."""
    grounding: GroundingDetector | None = None
    """Compares answers with their sources. None takes the shipped one that suits the scoring model."""
    calls: CallFit | None = None
    """None leaves calls to the threshold for whatever else is examined."""
    scope: tuple[AnswerType, ...] | None = None
    """The answers that it judges, or None for all. Any other is judged as if no profile had been given."""
    method: Literal["fitted", "rfs"] = "fitted"
    """With "rfs", the published score is the risk and no detector counts."""

    @model_validator(mode="before")
    @classmethod
    def _of_any_version(cls, data: object) -> object:
        return migrated(data) if isinstance(data, dict) else data

    @property
    def doubt_source(self) -> DoubtSource:
        """Where the doubt came from in the fit: the tapped writer, its server, or only the reader."""
        if not self.proxy:
            return "writer"
        return "server" if 2 * self.data.with_logprobs > self.data.answers else "reader"

    def has_seen(self, *, reasoning: bool) -> bool:
        """Say whether the fit had answers with reasoning, or answers without."""
        share = self.data.with_reasoning / self.data.answers
        return (share if reasoning else 1 - share) >= _FEWEST_ALIKE

    @property
    def signals(self) -> list[str]:
        """The further signals that it weighs."""
        detectors = [self.answer, *(fit.detector for fit in self.kinds.values()), self.step]
        return [name for detector in detectors if detector for name in detector.signals]

    def threshold(self, false_alarm_rate: float | None = None, kind: Kind | None = None) -> float:
        """The risk above which answers are flagged.

        For a rate, that is split conformal: at most this share of right answers like the held-out ones is above it. A
        kind has a threshold of its own if enough of those were of that kind.
        """
        if false_alarm_rate is None and self.default_threshold is not None:
            return self.default_threshold
        if self.method == "rfs" and not self.right_risks:
            raise ProfileError(
                "The profile rfs knows none of your answers, so it cannot keep to a false-alarm rate. "
                "Give a threshold, or run `rfs-guard calibrate FILE --profile rfs`."
            )
        rate = false_alarm_rate or self.false_alarm_rate
        of_kind = self.kinds[kind].right_risks if kind and kind in self.kinds else ()
        risks = of_kind if len(of_kind) >= max(right_answers_needed(rate), 1) else self.right_risks
        return threshold_for(rate, risks, self.name)

    def fits(self, card: ModelCard) -> bool:
        return is_fitted_for(self.model, card)

    def describe(self) -> str:
        data, families = self.data, dict.fromkeys(family(term.feature) for term in self.answer.terms)
        quality = ", ".join(f"{name.replace('_', ' ')} {value:.3g}" for name, value in self.quality.items())
        return (
            f"Data: {data.answers} answers ({data.wrong} wrong) to {data.questions} questions.\n"
            f"Signals that helped: {', '.join(families)}.\n"
            f"Quality: {quality}.\n"
            f"Threshold: {self.threshold(self.false_alarm_rate):.2f}, "
            f"for a false-alarm rate of {self.false_alarm_rate:g}."
        )

    def save(self, path: str | Path) -> None:
        fields = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in self.model_dump(mode="json").items()]
        write_whole(Path(path), ("{\n" + ",\n".join(fields) + "\n}\n").encode(), private=False)  # it holds no text

    @classmethod
    def load(cls, path: str | Path) -> Profile:
        remedy = "Give a file that `rfs-guard calibrate` wrote."
        try:
            if Path(path).stat().st_size > _LARGEST_FILE:
                raise ValueError("it is over 32 MiB")
            data = json_text.loads(Path(path).read_bytes())
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise ProfileError(f"Cannot read the profile {path}: {cause}. {remedy}") from error
        check_version(path, "profile", data.get("schema_version") if isinstance(data, dict) else None, FORMAT_VERSION)
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise ProfileError(f"{path} is not a profile ({explain(error)}). {remedy}") from None


def find_profile(profile: Profile | str | Path | None) -> Profile | None:
    """Open a profile that is given as itself, as a file, by the name of a shipped one, or as "rfs"."""
    if profile is None or isinstance(profile, Profile):
        return profile
    if not Path(profile).is_file() and str(profile) in shipped():
        return shipped()[str(profile)]
    if not Path(profile).is_file() and str(profile) == "rfs":
        changes = {"name": "rfs", "method": "rfs", "right_risks": (), "kinds": {}, "quality": {}}
        unfitted = shipped()["portable"].data.model_copy(update={"question_hashes": ()})
        return shipped()["portable"].model_copy(update=changes | {"data": unfitted})
    return Profile.load(profile)


@cache
def shipped() -> dict[str, Profile]:
    folder = files("rfs_guardrail.scoring") / "profiles"
    profiles = (Profile.load(str(file)) for file in folder.iterdir() if file.name.endswith(".json"))
    return {profile.name: profile for profile in profiles}


@cache
def shipped_grounding() -> list[GroundingDetector]:
    """The shipped detectors for grounded answers. The last serves any model."""
    folder = files("rfs_guardrail.scoring") / "profiles" / "grounding"
    detectors = [GroundingDetector.model_validate_json(file.read_bytes()) for file in folder.iterdir()]
    return sorted(detectors, key=lambda detector: detector.model is None)


def right_answers_needed(false_alarm_rate: float) -> int:
    """The fewest held-out right answers with which a threshold can promise this rate."""
    return math.ceil(1 / false_alarm_rate - 1e-9) - 1


def threshold_for(rate: float, right_risks: Sequence[float], name: str) -> float:
    """The risk that at most this share of right answers is above, if they are like the held-out ones."""
    rank = math.ceil((len(right_risks) + 1) * (1 - rate) - 1e-9)
    if rank > len(right_risks):
        raise ProfileError(
            f"A false-alarm rate of {rate:g} needs {right_answers_needed(rate)} held-out right answers, and "
            f"{name} has {len(right_risks)}. Choose a rate of at least 1/{len(right_risks) + 1}, "
            "or calibrate on more answers."
        )
    return sorted(right_risks)[max(rank, 1) - 1]


def nearest_threshold(rate: float, right_risks: Sequence[float]) -> float:
    """The threshold for this rate, or else for the lowest one that so few answers can promise."""
    return threshold_for(max(rate, 1 / (len(right_risks) + 1)), right_risks, "the examiner")


def is_fitted_for(fitted: ModelCard | None, card: ModelCard) -> bool:
    """Whether what was fitted for one model, or for none, serves this one."""
    return fitted is None or fitted.describes(card)
