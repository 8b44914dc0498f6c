"""Makes a Profile from labelled examples alone, as the shipped ones are made. `calibrate` starts from those."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from rfs_guardrail.capture.evidence import ModelCard
from rfs_guardrail.errors import ProfileError
from rfs_guardrail.research.fitting import metrics
from rfs_guardrail.research.fitting.agreement import fit_agreement
from rfs_guardrail.research.fitting.classes import fit_classes
from rfs_guardrail.research.fitting.example import Example, Rows
from rfs_guardrail.research.fitting.fusion import fit_detector
from rfs_guardrail.research.fitting.label_counts import FEWEST_TO_FIT, check_labels
from rfs_guardrail.research.fitting.split import place
from rfs_guardrail.research.fitting.steps import fit_steps
from rfs_guardrail.scoring.features import family
from rfs_guardrail.scoring.likeness import styles_of
from rfs_guardrail.scoring.profile import KindFit, Profile, Provenance, Range, right_answers_needed
from rfs_guardrail.scoring.risk import fitted_risk
from rfs_guardrail.settings import Helpers, StepMode
from rfs_guardrail.verdict import Kind

PORTABLE_FAMILIES = ("doubt", "opinion")
"""Those that mean the same whichever model reads the trace, and whoever wrote it."""
_HELD_OUT = 0.25
_COMMON = 0.1  # of the answers
_FEWEST_OF_A_KIND = 15
_FEWEST_FOR_A_DETECTOR = 25


def fit_profile(
    examples: Sequence[Example],
    card: ModelCard | None,
    *,
    name: str,
    description: str,
    false_alarm_rate: float = 0.1,
    step_mode: StepMode = "paragraphs",
    helpers: Helpers | None = None,
    families: Collection[str] | None = None,
) -> Profile:
    """Fit a profile, or with no card a portable one."""
    examples = sorted((example for example in examples if example.wrong is not None), key=_order)
    check_labels([bool(example.wrong) for example in examples], false_alarm_rate)
    fit, held = hold_out(examples, false_alarm_rate)
    families = families or (_answer_families(examples) if card else PORTABLE_FAMILIES)
    answer = fit_detector(Rows.of_answers(fit, families))
    sources = Counter(example.measured.review.recall.doubt_source for example in examples)
    classes, class_quality = fit_classes(fit, held)
    fitted = Profile(
        name=name,
        model=card,
        proxy=card is not None and 2 * sources["writer"] < len(examples),
        data=provenance_of(examples, description, step_mode),
        quality=class_quality,
        false_alarm_rate=false_alarm_rate,
        right_risks=(),
        answer=answer,
        step=fit_steps(examples, portable=card is None),
        agreement=fit_agreement(examples),
        kinds=_fit_kinds(fit, families if card else None),
        helpers=helpers,
        classes=classes,
    )
    return _with_thresholds(fitted, held)


def provenance_of(examples: Sequence[Example], description: str, step_mode: StepMode) -> Provenance:
    styles = Counter(style for example in examples for style in styles_of(example.measured))
    return Provenance(
        description=description,
        writers=tuple(sorted({example.record.model or "unknown" for example in examples})),
        questions=len({example.group for example in examples}),
        answers=len(examples),
        wrong=sum(bool(example.wrong) for example in examples),
        with_reasoning=sum(example.reasoning_steps > 0 for example in examples),
        with_logprobs=sum(example.measured.review.recall.doubt_source == "server" for example in examples),
        labelled_steps=sum(len(example.step_labels) for example in examples),
        step_mode=step_mode,
        question_hashes=tuple(sorted({example.record.question_hash for example in examples})),
        styles=tuple(sorted(style for style, count in styles.items() if count >= _COMMON * len(examples))),
    )


def _with_thresholds(profile: Profile, held: Sequence[Example]) -> Profile:
    """Add the risks that the profile gives to held-out right answers, and its quality on all held-out ones."""
    risks = np.array([1.0 if one.measured.findings else fitted_risk(one.measured, profile) for one in held])
    wrong = np.array([example.wrong for example in held])
    quality = {"held_out_answers": float(len(held)), "calibration_error": metrics.calibration_error(wrong, risks)}
    if wrong.any():
        lengths = np.array([example.measured.basics.length for example in held])
        quality |= {"auroc": metrics.auroc(wrong, risks), "length_auroc": metrics.auroc(wrong, lengths)}
    rounded = {key: round(value, 4) for key, value in (quality | profile.quality).items()}
    rounded_up, of_kind = np.ceil(risks * 1e6) / 1e6, np.array([example.measured.review.kind for example in held])
    kinds = {
        kind: fit.model_copy(update={"right_risks": tuple(sorted(rounded_up[~wrong & (of_kind == kind)].tolist()))})
        for kind, fit in profile.kinds.items()
    }
    changes = {"quality": rounded, "right_risks": tuple(sorted(rounded_up[~wrong].tolist())), "kinds": kinds}
    return profile.model_copy(update=changes)


def _answer_families(examples: Sequence[Example]) -> set[str]:
    """All but length, since a sound answer must not be riskier for being long."""
    return {family(name) for example in examples for name in example.features.answer} - {"length", "thinking"}


def _fit_kinds(examples: Sequence[Example], families: Collection[str] | None) -> dict[Kind, KindFit]:
    """Note what is typical of each common kind. Given `families`, a large one among others gets its own detector."""
    fits = {}
    for kind, count in Counter(example.measured.review.kind for example in examples).items():
        some = [example for example in examples if example.measured.review.kind == kind]
        rarer = min(len({e.group for e in some if e.wrong}), len({e.group for e in some if not e.wrong}))
        apart = families and rarer >= _FEWEST_FOR_A_DETECTOR and count < 0.9 * len(examples)
        if count >= _FEWEST_OF_A_KIND:
            fits[kind] = KindFit(
                detector=fit_detector(Rows.of_answers(some, families)) if apart else None,
                typical=typical_of(some) if families else (),
            )
    return fits


def typical_of(examples: Sequence[Example]) -> tuple[Range, ...]:
    """The widened ranges of these answers' lengths and entropy, and of their states' likeness to the mean."""
    table = examples[0].features.answer
    states = [name for name in table if name.startswith("probe.answer.")][1:2]
    ranges = []
    for name in (name for name in ("length.all", "length.prompt", "uncertainty.all_entropy", *states) if name in table):
        rows = np.concatenate([example.features.answer[name] for example in examples])
        direction = np.round(rows.mean(0, dtype=np.float64), 4) if name in states else np.ones(1)
        low, high = np.min(rows @ direction), np.max(rows @ direction)
        margin = 0.1 * (high - low) + (0 if name in states else 0.2)
        ranges.append(Range(feature=name, low=low - margin, high=high + margin, direction=tuple(direction.tolist())))
    return tuple(ranges)


def hold_out(examples: Sequence[Example], false_alarm_rate: float) -> tuple[list[Example], list[Example]]:
    """Examples to fit on, and whole questions that set the threshold and are never fitted on."""
    by_group: dict[str, list[Example]] = defaultdict(list)
    for example in examples:
        by_group[example.group].append(example)
    fit: list[Example] = []
    held: list[Example] = []
    missing = right_answers_needed(false_alarm_rate)
    for index, group in enumerate(sorted(by_group, key=lambda group: place(group, "threshold"))):
        if index < _HELD_OUT * len(by_group) or missing > 0:
            held += by_group[group]
            missing -= sum(not example.wrong for example in by_group[group])
        else:
            fit += by_group[group]
    for kind, label in (("wrong", True), ("right", False)):
        if (count := len({example.group for example in fit if example.wrong == label})) < FEWEST_TO_FIT:
            raise ProfileError(
                f"Once a share is set aside for the threshold, {count} questions with a {kind} answer are left to fit "
                f"on, and {FEWEST_TO_FIT} are needed. Add answers to more questions."
            )
    return fit, held


def _order(example: Example) -> tuple[str, str, float]:
    return example.group, str(example.record.id), example.measured.basics.perplexity or 0
