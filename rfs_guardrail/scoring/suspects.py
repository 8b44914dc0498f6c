"""Chooses the words to mark in an answer whose fitted risk is above the threshold. Nothing here changes a risk."""

from __future__ import annotations

from dataclasses import replace

from rfs_guardrail.checks.finding import Finding, quoted
from rfs_guardrail.checks.recall.doubt import GUESSING, Doubt
from rfs_guardrail.scoring.measurement import Measurement

_MOST_GUESSES = 3
SOME_DOUBT = 0.7  # nats


def suspects_in(measured: Measurement, risk: float) -> list[Finding]:
    """Return the words that are likeliest to be wrong, the gravest first. There may be none."""
    review = measured.review
    if review.grounding:
        scale = risk / max(review.grounding.risk, 1e-9)
        return [
            replace(suspect, risk=min(suspect.risk * scale, risk))
            for suspect in review.grounding.suspects
            if not any(suspect.start < found.end and found.start < suspect.end for found in review.findings)
        ]
    if review.findings:
        return []
    if disputes := sorted(review.recall.opinion.disputes, key=lambda dispute: -dispute.risk):
        return [replace(dispute, risk=risk) for dispute in disputes]
    return [_guess(measured, doubt, risk) for doubt in _most_doubted(measured)]


def _most_doubted(measured: Measurement) -> list[Doubt]:
    """The doubt that bears most on the answer, and then any other names and numbers that look guessed."""
    recall = measured.review.recall
    ranked = sorted(recall.doubts, key=lambda doubt: -(doubt.first + 0.5) * doubt.mention.weight)
    if not recall.has_writers_doubt:
        return [] if measured.review.kind == "reasoning" else ranked[:1]
    if measured.review.kind == "reasoning" and ranked[0].first < SOME_DOUBT:
        return []
    others = [doubt for doubt in ranked[1:] if doubt.mention.definite and doubt.first > GUESSING]
    return [ranked[0], *others][:_MOST_GUESSES]


def _guess(measured: Measurement, doubt: Doubt, risk: float) -> Finding:
    trace, mention = measured.trace, doubt.mention
    origin = trace.step_at(doubt.source)
    words = quoted(trace.response[mention.start : mention.end])
    where = f", in step {origin + 1}" if origin < trace.reasoning_steps else ""
    if measured.review.recall.has_writers_doubt and doubt.first >= SOME_DOUBT:
        sentence = f"The model was unsure when it first wrote {words}{where}, so that looks like a guess."
    else:
        sentence = f"The way in which the model came to {words}{where} resembles its wrong answers."
    return Finding(mention.start, mention.end, "guessed", sentence, origin, risk=risk)
