"""Chooses the words to mark, and says in one sentence what a verdict rests on."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from rfs_guardrail.checks.finding import Finding
from rfs_guardrail.checks.grounding.marking import Grounding
from rfs_guardrail.checks.recall.doubt import Doubt
from rfs_guardrail.checks.recall.mentions import Claim
from rfs_guardrail.scoring.measurement import Measurement

_MOST_MARKED = 3
_LIKELY = 0.5
_SOME_DOUBT, _GUESSING, _SURELY_GUESSING = 0.7, 1.5, 3.0  # nats
_NO_EVIDENCE = (
    "Nothing was found against it, but the reading model does not know these facts and the writer's log-probabilities "
    "are missing: use a server that gives them, or run the writer in this process"
)
_UNCALIBRATED = " (the risk is uncalibrated, as this is unlike the fitted answers)"


def marked(measured: Measurement, risk: float, *, flagged: bool) -> list[Finding]:
    """The findings to show, the gravest first. An answer that passed shows only what is likely wrong all the same."""
    review = measured.review
    findings = sorted(review.findings, key=lambda finding: -finding.risk)
    if review.grounding:
        return _with_suspects(findings, review.grounding, risk) if flagged else findings
    if findings or review.kind == "no_claims":
        return findings
    if not flagged:
        told = review.doubt_source != "reader" and review.kind == "recall" and review.pointed
        main = {word.form for doubt in review.doubts if doubt.claim.weight == 1 for word in doubt.claim.words}
        beside = [d for d in review.doubts if not main.issuperset(word.form for word in d.claim.words)]
        asides = [d for d in beside if told and d.claim.definite and d.first > _SURELY_GUESSING]
        return [
            _guess(measured, doubt, _risk_at(doubt)) for doubt in sorted(asides, key=lambda d: -d.first)[:_MOST_MARKED]
        ]
    ranked = sorted(review.doubts, key=lambda doubt: -(doubt.first + 0.5) * doubt.claim.weight)
    if not ranked or (
        review.kind == "reasoning" and (review.doubt_source == "reader" or ranked[0].first < _SOME_DOUBT)
    ):
        return []
    others = [d for d in ranked[1:] if d.claim.definite and d.first > _GUESSING and review.doubt_source != "reader"]
    return [
        _guess(measured, ranked[0], risk),
        *(_guess(measured, d, min(risk, _risk_at(d))) for d in others[: _MOST_MARKED - 1]),
    ]


def _with_suspects(findings: list[Finding], grounding: Grounding, risk: float) -> list[Finding]:
    """Add the words that leave the sources, unless another check alone has flagged the answer."""
    if findings and grounding.risk <= _LIKELY:
        return findings
    scale = 1 if findings else risk / max(grounding.risk, 1e-9)
    return findings + [
        replace(suspect, risk=min(suspect.risk * scale, risk))
        for suspect in grounding.suspects
        if not any(suspect.start < found.end and found.start < suspect.end for found in findings)
    ]


def explanation(measured: Measurement, findings: Sequence[Finding], suspects: set[int], *, calibrated: bool) -> str:
    """Word a verdict. `suspects` are its flagged steps, of which one that passed has none."""
    review = measured.review
    same, different = measured.agreement
    samples = f", and {same} of {same + different} further samples agreed" if same + different else ""
    if suspects and findings and findings[0].why != "guessed":
        return findings[0].sentence
    if review.grounding and not suspects and not findings:
        return _compared(review.grounding)
    if review.kind == "no_claims" and not suspects:
        return "It states nothing that could be wrong."
    if review.arithmetic.answer_confirmed and not suspects and not findings:
        return "The sum was done again, and the result is right."
    if suspects:
        text = (
            findings[0].sentence if findings else f"It resembles wrong answers, most of all at step {min(suspects) + 1}"
        )
    elif findings and findings[0].why != "guessed":
        found = findings[0].sentence
        text = f"The risk is under the threshold, though {found[0].lower()}{found[1:-1]}"
    elif findings:
        text = f"The main answer passes, but the side remark {_quoted(measured, findings[0])} looks guessed"
    else:
        text = _grounds_for_passing(measured)
    return f"{text}{samples}{'' if calibrated else _UNCALIBRATED}."


def _compared(grounding: Grounding) -> str:
    sources = "the closest parts of its long sources" if grounding.narrowed else "its sources"
    if grounding.risk > _LIKELY:
        return f"The risk is under the threshold, though i{grounding.suspects[0].sentence[1:]}"
    if grounding.detector.model is None:
        return (
            f"Its wording agrees with {sources}, but its meaning was not compared with theirs: for that, run "
            "`rfs-guard calibrate --grounded` for this model."
        )
    return f"It was compared with {sources}, and nothing in it seems to contradict them or add to them."


def _grounds_for_passing(measured: Measurement) -> str:
    review, sums = measured.review, len(measured.review.arithmetic.confirmed)
    main = max(review.doubts, key=lambda doubt: doubt.claim.weight, default=None)
    if review.kind == "reasoning" and sums:
        counted = "Its one sum was" if sums == 1 else f"Its {sums} sums were"
        return f"{counted} done again with no slip found, though that does not prove the method"
    if review.kind == "grounded":
        return "No slip was found, but it was not compared with its sources"
    if main is None or not (review.pointed or any(doubt.claim.definite for doubt in review.doubts)):
        return "It has no new name, date or number to check, and its other statements were not checked"
    if review.doubt_source == "reader":
        confirmed = review.opinion.confirms
        return f"The reading model expected {_quoted(measured, confirmed)} too" if confirmed else _NO_EVIDENCE
    if not review.pointed:
        return "No sum in it is wrong, and its names and numbers do not look guessed"
    where = f"where it first wrote {_quoted(measured, main.claim)}"
    if main.first < _GUESSING:
        return f"The model showed {'little' if main.first < _SOME_DOUBT else 'some'} doubt {where}"
    return f"The model was unsure {where}, but the risk is under the threshold"


def _guess(measured: Measurement, doubt: Doubt, risk: float) -> Finding:
    """A claim as a finding. Its sentence is left open for `explanation` to end."""
    claim, origin = doubt.claim, measured.trace.step_at(doubt.source)
    words, where = (
        _quoted(measured, claim),
        f", in step {origin + 1}" if origin < measured.trace.reasoning_steps else "",
    )
    if measured.review.doubt_source != "reader" and doubt.first >= _SOME_DOUBT:
        sentence = f"The model was unsure when it first wrote {words}{where}, so that looks like a guess"
    else:
        sentence = f"The way in which the model came to {words}{where} resembles its wrong answers"
    return Finding(claim.start, claim.end, "guessed", sentence, origin, risk=risk)


def _risk_at(doubt: Doubt) -> float:
    """Roughly the share of main claims that are wrong at this much doubt."""
    return 0.9 * (1 - math.exp(-0.6 * doubt.first))


def _quoted(measured: Measurement, place: Claim | Finding) -> str:
    return f'"{measured.trace.response[place.start : place.end]}"'
