"""A verdict's steps and spans: where in the turn the marked words stand, and where they came from."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping, Sequence

from rfs_guardrail.chat.splitter import Step
from rfs_guardrail.checks.claims.parts import Part
from rfs_guardrail.checks.finding import Finding
from rfs_guardrail.scoring.measurement import Measurement
from rfs_guardrail.scoring.profile import Profile
from rfs_guardrail.scoring.step_weights import step_weights
from rfs_guardrail.scoring.weighing import WeighedClaim, logistic
from rfs_guardrail.signals.rfs import Routing
from rfs_guardrail.verdict import Citation, Span, StepVerdict


def steps_of(
    measured: Measurement,
    profile: Profile,
    marks: Sequence[Finding],
    citations: Sequence[Citation],
    examined: Mapping[Part, WeighedClaim],
    *,
    flagged: bool,
) -> tuple[StepVerdict, ...]:
    """Return the steps of the text, and one for each call. Those that hold a mark or led to one are flagged."""
    trace, routing = measured.trace, measured.routing
    steps = _in_order(measured)
    risks = dict(zip(trace.steps, _text_risks(measured, profile, examined), strict=False))
    for finding in measured.findings:
        risks[steps[_origin(measured, finding, steps)]] = finding.risk

    suspects = {number for mark in marks for number in (_step_at(steps, mark.start), _origin(measured, mark, steps))}
    if flagged and not suspects:
        suspects = {max(range(len(steps)), key=lambda number: risks.get(steps[number], 0))}
    support = {_step_at(steps, citation.start): citation.support for citation in reversed(citations)}
    answer_steps = trace.steps[trace.reasoning_steps :]
    rfs = dict(zip(answer_steps, routing.steps, strict=True)) if routing else {}
    sources = dict(zip(answer_steps, _strongest_first(routing), strict=True)) if routing else {}
    return tuple(
        StepVerdict(
            **step.model_dump(),
            rfs=rfs.get(step),
            risk=risks.get(step),
            flagged=number in suspects,
            support=None if number in suspects else support.get(number),
            sources=sources.get(step, ()),
        )
        for number, step in enumerate(steps)
    )


def spans_of(measured: Measurement, marks: Sequence[Finding], steps: Sequence[Step]) -> tuple[Span, ...]:
    return tuple(
        Span(
            start=mark.start,
            end=mark.end,
            text=measured.response[mark.start : mark.end],
            risk=mark.risk,
            why=mark.why,
            support=mark.support,
            origin=_origin(measured, mark, steps),
        )
        for mark in sorted(marks, key=lambda mark: mark.start)
    )


def _strongest_first(routing: Routing) -> list[tuple[int, ...]]:
    """Order each answer step's sources by their share of its reason flow, since displays name only a few."""
    return [
        tuple(sorted(sources, key=shares.__getitem__, reverse=True))
        for sources, shares in zip(routing.sources, routing.enhanced.tolist(), strict=True)
    ]


def _in_order(measured: Measurement) -> list[Step]:
    places = dict.fromkeys((call.start, call.end) for call in measured.calls.calls) if measured.calls else {}
    calls = [Step(phase="answer", text=measured.response[start:end], start=start, end=end) for start, end in places]
    return sorted([*measured.trace.steps, *calls], key=lambda step: step.start)


def _text_risks(measured: Measurement, profile: Profile, examined: Mapping[Part, WeighedClaim]) -> list[float]:
    """The step detector's risks, with all other evidence on a working.

    In a grounded answer, a step has that of its worst claim instead.
    """
    trace, table, grounding = measured.trace, measured.features.steps, measured.review.grounding
    log_odds: list[float] = profile.step.log_odds(table).tolist() if table and profile.step else []
    if cues := measured.review.step_cues:
        by_examiner = measured.review.examination.steps
        log_odds = [step_weights().log_odds(one, cues[n], by_examiner.get(n)) for n, one in enumerate(log_odds)]
    risks = [logistic(one) for one in log_odds]
    if grounding:
        risks[trace.reasoning_steps :] = [0.0] * (len(trace.steps) - trace.reasoning_steps)
        for part, compared in grounding.claims.items():
            step = trace.step_at(part.start)
            risks[step] = max(risks[step], examined[part].risk if part in examined else compared.risk)
    return risks


def _origin(measured: Measurement, mark: Finding, steps: Sequence[Step]) -> int:
    """The number of the step that the marked words go back to. A check counts the steps of the text alone."""
    offset = mark.start if mark.origin is None else measured.trace.steps[mark.origin].start
    return _step_at(steps, offset)


def _step_at(steps: Sequence[Step], offset: int) -> int:
    return max(bisect_right(steps, offset, key=lambda step: step.start) - 1, 0)
