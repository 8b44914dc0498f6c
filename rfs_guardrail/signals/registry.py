"""Looks up signals by name: the baselines, RFS with other settings, and the user's own."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, get_args

import numpy as np

from rfs_guardrail.capture.evidence import Evidence
from rfs_guardrail.capture.plan import CapturePlan, Detail
from rfs_guardrail.errors import InputError, require
from rfs_guardrail.settings import PUBLISHED, RFSSettings, Settings, validated
from rfs_guardrail.signals import claws, uncertainty
from rfs_guardrail.signals.case import Case

Tool = Literal["nli", "embedder", "ner", "judge"]
Need = Detail | Tool | Literal["samples"]
_NEEDS = {*get_args(Detail), *get_args(Tool), "samples"}
_RESERVED = ("risk", "rfs", "entropy", "position", "baselines", "ablations")


@dataclass(frozen=True)
class Signal:
    """A named measure of how likely an answer is wrong.

    `score` gives a number that rises with the risk; or several, whose weights are then fitted; or None.
    """

    name: str
    score: Callable[[Case], float | Sequence[float] | None]
    _: KW_ONLY
    needs: Collection[Need] = ()
    steps: Callable[[Case], Any] | None = None
    """Gives a number for each step, with NaN for those that it does not judge."""
    rfs: RFSSettings = PUBLISHED
    """The settings that the evidence must serve."""

    def measure(self, case: Case, *, stepwise: bool = False) -> np.ndarray | None:
        """Compute the signal's values. Return None if it does not apply, or if it failed, which `case` records."""
        function = self.steps if stepwise else self.score
        if function is None or ("samples" in self.needs and not case.others):
            return None
        found = function(case)
        if found is None:
            return None
        values = np.atleast_1d(np.asarray(found, np.float64))
        if values.ndim > 1 or not len(values) or (stepwise and len(values) != case.evidence.steps):
            raise InputError(f"The signal {self.name} gave shape {values.shape}. Give a number, or one for each step.")
        if stepwise or np.isfinite(values).all():
            return values
        case.failed.add(self.name)
        return None


def of_evidence(function: Callable[[Evidence], Any]) -> Callable[[Case], Any]:
    """Turn a function of an answer's evidence into one of its Case."""
    return lambda case: function(case.evidence)


_BUILT_IN = {
    signal.name: signal
    for signal in (
        Signal("length", of_evidence(uncertainty.length), steps=of_evidence(Evidence.step_tokens)),
        Signal("perplexity", of_evidence(uncertainty.perplexity), steps=of_evidence(uncertainty.step_perplexities)),
        Signal("logit_entropy", of_evidence(uncertainty.logit_entropy)),
        Signal("window_entropy", of_evidence(uncertainty.window_entropy)),
        Signal("claws", of_evidence(claws.five_shares)),
    )
}
# Only the names are here, so that nobody imports research/ who does not ask for one of them.
_IN_RESEARCH = (
    "hidden_score",
    "attention_score",
    "uqac",
    "rhd",
    "p_true",
    "ccp",
    "lnpe",
    "eigenscore",
    "sindex",
    "selfcheck",
    "race",
)
_ABLATIONS: dict[str, list[object]] = {
    "rounds": [0],
    "step_pool": ["max", "sum"],
    "embedding_pool": ["last"],
    "semantic_map": ["embedder"],
    "heads": [4, 16, 32, 64],
    "links": [1, 5],
    "kept": [3, 7, 9],
    "layer": [0, -2],
    "similarity": [0.8, 0.95],
}
_SETS = {
    "baselines": [*_BUILT_IN, *_IN_RESEARCH],
    "ablations": [f"rfs:{key}={value}" for key, values in _ABLATIONS.items() for value in values],
}
_registered: dict[str, Signal] = {}


def register_signal(signal: Signal) -> None:
    """Make a signal's name known to `Settings.signals`, profiles and `--signal`. Registering again replaces it."""
    name = signal.name
    is_word = name.isascii() and name.isidentifier() and name[0].islower()
    if not is_word or name in _RESERVED or name in _SETS["baselines"]:
        raise InputError(f"{name!r} is taken, or not a lower-case word. Give the signal another name.")
    unknown = set(signal.needs) - _NEEDS
    if unknown:
        raise InputError(f"Unknown need {unknown.pop()!r}. Choose from {', '.join(sorted(_NEEDS))}.")
    _registered[name] = signal


def is_registered_by_user(signal: Signal) -> bool:
    return signal.name in _registered


def resolve(names: Iterable[str]) -> list[Signal]:
    """Look up signals by name. Also takes "baselines", "ablations", and RFS variants as in "rfs:heads=16,links=1".

    Raises MissingExtraError if one of them needs a library that is not installed.
    """
    expanded = dict.fromkeys(one for name in names for one in _SETS.get(name, [name]))
    signals = [_named(name) for name in expanded if name not in ("rfs", "entropy")]  # every verdict has these two
    if "embedder" in tools_of(signals):
        require("baselines", "sentence_transformers")
    return signals


def check_signals(settings: Settings, fused: Iterable[str] = ()) -> None:
    """Raise before any model loads if a signal of the settings, or one that a profile has `fused`, cannot be had."""
    resolve([*settings.signals, *fused])
    if settings.rfs.semantic_map == "embedder":
        require("baselines", "sentence_transformers")


def _named(name: str) -> Signal:
    if name in _BUILT_IN:
        return _BUILT_IN[name]
    if name in _registered:
        return _registered[name]
    if name in _IN_RESEARCH:
        from rfs_guardrail.research.baselines.catalogue import BASELINES

        return BASELINES[name]
    if name.startswith("rfs:"):
        return _variant(name)
    choices = ", ".join([*_SETS, *_SETS["baselines"], *_registered, "rfs:SETTING=VALUE"])
    raise InputError(f"Unknown signal {name!r}. Register it first (--plugin), or choose from {choices}.")


def plan_for(signals: Iterable[Signal], base: CapturePlan, depth: int) -> CapturePlan:
    """Extend a capture plan so that its evidence serves these signals."""
    for signal in signals:
        if not -depth - 1 <= signal.rfs.layer <= depth:
            raise InputError(f"The signal {signal.name} reads layer {signal.rfs.layer}. Choose one from 0 to {depth}.")
        details = {*signal.needs} & {*get_args(Detail)}
        base = replace(base, rfs=base.rfs | {signal.rfs}, details=base.details | details)
    return base


def tools_of(signals: Iterable[Signal]) -> list[str]:
    return sorted({need for signal in signals for need in signal.needs} & {*get_args(Tool)})


def _variant(name: str) -> Signal:
    changes = dict(part.partition("=")[::2] for part in name.removeprefix("rfs:").split(","))
    if "stop_words" in changes:
        raise InputError("Stop words change how a trace is read. Set them in RFSSettings, not in a signal's name.")
    settings = validated(RFSSettings, changes)

    def score(case: Case) -> float | None:
        routing = case.routing(settings)
        if routing:
            return routing.score
        return math.nan if case.evidence.trace.reasoning_steps else None  # with reasoning, it applies but has failed

    def steps(case: Case) -> list[float] | None:
        routing = case.routing(settings)
        return [math.nan] * case.evidence.trace.reasoning_steps + routing.steps if routing else None

    needs: list[Need] = [] if settings.semantic_map == "hidden" else [settings.semantic_map]
    return Signal(name, score, needs=needs, steps=steps, rfs=settings)
