"""Turns a Measurement into a Verdict."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from functools import cached_property

from rfs_guardrail.capture.evidence import ModelCard
from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.finding import Finding
from rfs_guardrail.errors import UnscorableError
from rfs_guardrail.scoring.explaining import explanation, marked
from rfs_guardrail.scoring.measurement import Measurement
from rfs_guardrail.scoring.profile import Profile, threshold_for
from rfs_guardrail.scoring.risk import (
    deciding_grounding,
    detector_of,
    fitted_kind,
    risk_of,
    weighs_checks,
    weighs_grounding,
)
from rfs_guardrail.scoring.selection import ProfileSelector
from rfs_guardrail.settings import Settings
from rfs_guardrail.verdict import Citation, Span, StepVerdict, Verdict, not_checked

_EVEN_ODDS = 0.5
_OPEN_ENDED = UnscorableError(
    "open_ended",
    "this is a poem, a translation, code, an opinion or the like, which has no one right answer. "
    "To score it all the same, set check_open_ended.",
)


class Assessor:
    """Weighs measurements with the profiles that suit them, and words the outcome."""

    def __init__(self, card: ModelCard, settings: Settings, profile: Profile | None = None) -> None:
        self.card = card
        self.settings = settings
        self._selector = ProfileSelector(card, settings, profile)
        self.profiles = self._selector.profiles
        self.grounding = self._selector.grounding

    @cached_property
    def fingerprint(self) -> str:
        """A hash that changes whenever a profile that may judge an answer does."""
        fitted = [*self.profiles, *filter(None, [self.grounding])]
        return hashlib.sha256("".join(one.model_dump_json() for one in fitted).encode()).hexdigest()[:16]

    @property
    def goes_by_grounding_alone(self) -> bool:
        """Whether every profile leaves a grounded answer to a detector that reads the model, and to the checks."""
        detectors = [
            one for p in self.profiles for one in (p.answer, *(fit.detector for fit in p.kinds.values())) if one
        ]
        plain = not any(map(weighs_grounding, detectors)) and not any(profile.classes for profile in self.profiles)
        return plain and bool(self.grounding and self.grounding.model)

    def verdict(self, measured: Measurement, threshold: float | None = None) -> Verdict:
        blend = self._selector.blend(measured)
        profile = blend[0][1]
        grounding = deciding_grounding(profile, measured)
        shared = {
            "kind": measured.review.kind,
            "profile": (grounding.detector if grounding else profile).name,
            "signals": _shown(measured),
            "claws": measured.shares,
        }
        flaw = self._flaw(measured, profile)  # an answer with a flaw may be flagged, but never passes
        if flaw and measured.review.kind == "open_ended" and self._leaves_open_ended(profile):
            return Verdict.unscored(flaw).model_copy(update=shared | {"steps": _steps(measured, None, set())})
        risk = sum(share * risk_of(part, measured) for share, part in blend)
        threshold = self._threshold(profile, measured) if threshold is None else threshold
        flagged, calibrated = risk > threshold, not flaw and self._selector.is_calibrated(profile, measured)
        findings = marked(measured, risk, flagged=flagged) if flagged or not flaw else []
        spans = tuple(_span(measured.trace, finding) for finding in sorted(findings, key=lambda finding: finding.start))
        risks = self._step_risks(measured, profile)
        suspects = _suspects(measured.trace, spans, risks) if flagged else set()
        citations = _citations(measured, spans)
        return Verdict(
            status="flagged" if flagged else "unscored" if flaw else "passed",
            explanation=not_checked(flaw)
            if flaw and not flagged
            else explanation(measured, findings, suspects, calibrated=calibrated),
            spans=spans,
            citations=citations,
            reason=str(flaw) if flaw else None,
            cause=flaw.cause if flaw else None,
            risk=risk,
            threshold=threshold,
            calibrated=calibrated,
            claws_class=profile.classes.class_of(measured.shares) if profile.classes and not flaw else None,
            steps=_steps(measured, risks, suspects, citations),
        ).model_copy(update=shared)

    def _threshold(self, profile: Profile, measured: Measurement) -> float:
        rate = self.settings.false_alarm_rate
        if self.settings.threshold is not None:
            return self.settings.threshold
        if grounding := deciding_grounding(profile, measured):
            return threshold_for(rate, grounding.detector.right_risks, grounding.detector.name) if rate else _EVEN_ODDS
        return profile.threshold(rate, fitted_kind(profile, measured))

    def _leaves_open_ended(self, profile: Profile) -> bool:
        return weighs_checks(profile) and not self.settings.check_open_ended

    def _flaw(self, measured: Measurement, profile: Profile) -> UnscorableError | None:
        """Why an answer cannot pass, whatever its risk."""
        if measured.trace.flaw:
            return measured.trace.error()
        if failed := sorted(measured.failed & {*detector_of(profile, measured).signals}):
            return UnscorableError("not_finite", f"the signal {failed[0]} failed. Use a profile that does not need it.")
        return _OPEN_ENDED if measured.review.kind == "open_ended" and self._leaves_open_ended(profile) else None

    def _step_risks(self, measured: Measurement, profile: Profile) -> list[float]:
        """The step detector's risks, raised where a check found that a mistake began."""
        trace, table = measured.trace, measured.features.steps
        risks: list[float] = self._selector.step_detector(measured, profile).risk(table).tolist() if table else []
        if grounding := measured.review.grounding:
            risks[trace.reasoning_steps :] = [0.0] * (len(trace.steps) - trace.reasoning_steps)
            for start, risk in grounding.sentence_risks:
                step = measured.trace.step_at(start)
                risks[step] = max(risks[step], risk)
        for finding in measured.review.findings if weighs_checks(profile) else ():
            step = measured.trace.step_at(finding.start) if finding.origin is None else finding.origin
            risks[step] = max(risks[step], finding.risk)
        return risks


def _shown(measured: Measurement) -> dict[str, float | None]:
    """The signals for a verdict. One with several terms has no single value until fitted, so they are numbered."""
    shown: dict[str, float | None] = measured.basics._asdict()
    for name, values in measured.signals.items():
        terms = [None] if values is None else values.tolist()
        numbered = {name: terms[0]} if len(terms) == 1 else {f"{name}.{n}": term for n, term in enumerate(terms)}
        shown |= {} if name in shown else numbered
    return shown


def _span(trace: Trace, finding: Finding) -> Span:
    start, end = finding.start, finding.end
    origin = trace.step_at(start) if finding.origin is None else finding.origin
    found = {"risk": finding.risk, "why": finding.why, "support": finding.support, "origin": origin}
    return Span.model_validate({"start": start, "end": end, "text": trace.response[start:end], **found})


def _citations(measured: Measurement, spans: Sequence[Span]) -> tuple[Citation, ...]:
    """The citations of the sentences in which no word is doubted."""
    cited = measured.review.grounding.citations if measured.review.grounding else ()
    return tuple(one for one in cited if not any(span.start < one.end and one.start < span.end for span in spans))


def _suspects(trace: Trace, spans: Sequence[Span], risks: list[float]) -> set[int]:
    """The steps that hold a doubted span or led to one. If none does, the riskiest."""
    steps = {step for span in spans for step in (trace.step_at(span.start), span.origin) if step is not None}
    return steps or {risks.index(max(risks))}


def _steps(
    measured: Measurement, risks: list[float] | None, flagged: set[int], citations: Sequence[Citation] = ()
) -> tuple[StepVerdict, ...]:
    support = {measured.trace.step_at(citation.start): citation.support for citation in reversed(citations)}
    routing, split = measured.routing, measured.trace.reasoning_steps
    return tuple(
        StepVerdict(
            **step.model_dump(),
            rfs=routing.steps[index - split] if routing and index >= split else None,
            risk=risks[index] if risks else None,
            flagged=index in flagged,
            support=None if index in flagged else support.get(index),
            sources=routing.sources[index - split] if routing and index >= split else (),
        )
        for index, step in enumerate(measured.trace.steps)
    )
