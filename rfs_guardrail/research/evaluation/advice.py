"""The report with which `calibrate` ends: what each signal is worth, and whether to use the new profile."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from rfs_guardrail.research.fitting.calibration import KINDS, Calibration
from rfs_guardrail.research.fitting.comparing import ProfileComparison, ProfileFigures
from rfs_guardrail.research.fitting.kind_fits import KindResult
from rfs_guardrail.research.fitting.targets import Target
from rfs_guardrail.scoring.profile import Profile

_TITLES = {
    "recall": "Answers from memory",
    "reasoning": "Worked answers",
    "grounded": "Answers from sources",
    "rfs": "Answers with reasoning",
}
_SIGNALS = {
    "rfs": "RFS, as published",
    "claws": "CLAWS",
    "focus": "Variants of RFS",
    "probe": "Probes of hidden states",
    "heads": "Attention heads",
    "doubt": "The writer's doubt",
    "familiarity": "The reader's doubt",
    "opinion": "The reader's second opinion",
    "uncertainty": "Entropy and surprise",
    "hedging": "Words of doubt",
    "thinking": "The length of the thinking",
    "examiner": "The examiner",
    "grounding": "The comparison with sources",
}
_SOURCES = {
    "given": "given",
    "checks": "from exact checks",
    "samples": "from further samples",
    "examiner": "from the examiner",
    "twin": "made twins",
    "traffic": "taken for right",
}


def report_on(calibration: Calibration) -> Iterator[str]:
    """Yield the lines on the data and on each kind."""
    profile = calibration.profile
    for kind, result in calibration.results.items():
        yield from _on_a_kind(kind, result)
        yield ""
    if profile.method == "rfs":
        threshold = profile.threshold()
        yield f"The threshold is {threshold:.3g}, which is an RFS of {threshold / (1 - threshold):.3g}."
        yield f"At most {profile.false_alarm_rate:.0%} of the answers that count as right are above it."
        return
    if others := [_TITLES[kind].lower() for kind in KINDS if kind not in profile.kinds]:
        yield f"It leaves alone: {', '.join(others)}, and any answer unlike those that it saw."
    yield f"Its thresholds are for a false-alarm rate of {profile.false_alarm_rate:.0%}."
    if profile.data.guessed_labels:
        yield "Some labels were guessed, so its risk ranks answers and is not the probability of being wrong."
        yield "Guesses also flatter a profile that was fitted on them. Label some answers to know its true gain."


def advice(path: str, profile: Profile, *, is_better: bool) -> str:
    if profile.method == "rfs":  # it was asked for, so there is nothing to advise
        return f"Wrote {path}. With that as --profile, RFS alone decides."
    if is_better:
        return f"Wrote {path}. Use it with --profile {path}, or Guard(profile=...)."
    return (
        f"Wrote {path}. It was not shown to be better, so keep the profile that you have. "
        "More questions, minutes or labels may change that."
    )


def on_a_comparison(title: str, comparison: ProfileComparison, old_names: Sequence[str]) -> Iterator[str]:
    yield _row(title, "AUROC", "Wrong stopped", "Right stopped")
    yield _figures("The new profile", comparison.new)
    yield _figures(" and ".join(old_names), comparison.old)
    gain = comparison.gain
    yield _row("The difference", f"{gain.value:+.2f} ({gain.low:+.2f} to {gain.high:+.2f})")


def _on_a_kind(kind: str, result: KindResult) -> Iterator[str]:
    targets = result.targets
    wrong, questions = round(sum(one.wrong for one in targets)), len({one.example.group for one in targets})
    yield f"{_TITLES[kind]}: {len(targets)} answers ({wrong} wrong) to {questions} questions."
    yield f"Labels: {_counted(targets)}."
    yield "No figure is from a fit that saw its question. Brackets hold 95% intervals."
    yield ""
    yield _row("Each signal alone", "AUROC", "Has a say")
    first = [name for name in ("rfs", "claws") if name in result.signals]
    measured = {name: found.value for name, found in result.signals.items() if found and name not in first}
    for name in [*first, *sorted(measured, key=lambda name: -measured[name])]:
        figure = str(result.signals[name] or _why_missing(name, targets))
        yield _row(_SIGNALS.get(name, name), figure, "yes" if name in result.weighed else "no")
    for title, comparison in (("As served", result.on_all), ("As served, on the given labels", result.on_given)):
        if comparison:
            yield ""
            yield from on_a_comparison(title, comparison, result.old_names)
    if not (result.on_all or result.on_given):
        yield "\nNo answer is known to be wrong, so the profiles cannot be compared."
    elif kind != "rfs":
        yield f"The new profile is {'better' if result.is_better else 'not shown to be better'} on these."


def _why_missing(name: str, targets: Sequence[Target]) -> str:
    if name == "rfs" and all(target.measured.basics.rfs is None for target in targets):
        return "no reasoning to score"
    return "too few labels"


def _counted(targets: Sequence[Target]) -> str:
    counts = Counter(target.source for target in targets)
    return ", ".join(f"{count} {_SOURCES[source]}" for source, count in counts.most_common())


def _figures(name: str, figures: ProfileFigures) -> str:
    shares = [f"{share:.0%}" for share in (figures.wrong_stopped, figures.right_stopped)]
    return _row(name, str(figures.auroc), *shares)


def _row(name: str, figure: str, third: str = "", fourth: str = "") -> str:
    return f"  {name:<30}  {figure:<22}  {third:<13}  {fourth}".rstrip()
