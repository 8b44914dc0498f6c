"""Chooses the words to mark in an answer whose fitted risk is above the threshold. Nothing here changes a risk."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from rfs_guardrail.checks.calls.review import CallReview
from rfs_guardrail.checks.claims.fields import keys_and_value, value_start, written
from rfs_guardrail.checks.claims.parts import Part
from rfs_guardrail.checks.examining.calls import part_of
from rfs_guardrail.checks.finding import Finding, quoted
from rfs_guardrail.checks.grounding.marking import not_borne_out
from rfs_guardrail.checks.recall.doubt import GUESSING, Doubt
from rfs_guardrail.scoring.measurement import Measurement
from rfs_guardrail.scoring.weighing import WeighedClaim

_MOST_GUESSES = 3
_SURE_OF_ANOTHER = 0.4
SOME_DOUBT = 0.7  # nats


def suspects_in(
    measured: Measurement, risk: float, examined: Mapping[Part, WeighedClaim], threshold: float
) -> list[Finding]:
    """Return the words that are likeliest to be wrong, the gravest first. There may be none."""
    review = measured.review
    ranked = sorted(examined, key=lambda part: -examined[part].risk)
    doubted = [part for part in ranked if examined[part].risk > threshold]
    if any(measured.agreement or ()):  # further samples may have raised the risk
        doubted = doubted or ranked[:1]
    if doubted:
        new = [part for part in doubted if not any(part.overlaps(one.start, one.end) for one in review.findings)]
        return [mark for part in new for mark in _in_examined(measured, part, examined[part])]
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


def _in_examined(measured: Measurement, part: Part, weighed: WeighedClaim) -> list[Finding]:
    if measured.calls and part.form == "argument":
        return [_in_a_call(measured.calls, part, weighed.risk)]
    if weighed.sort == "field":
        return [_in_a_field(measured, part, weighed.risk)]
    if weighed.sort == "report" and measured.review.examination.basis != "sources":
        sentence = f"It says {quoted(measured.response[part.start : part.end])}, but no tool has done or found that."
        return [Finding(part.start, part.end, "unsupported", sentence, risk=weighed.risk)]
    if weighed.sort in ("sources", "report"):
        return _against_sources(measured, part, weighed)
    return [_from_memory(measured, part, weighed)]


def _in_a_call(review: CallReview, part: Part, risk: float) -> Finding:
    """Where a rule suspects the value too, it can say why."""
    for suspicion in review.suspicions:
        if part.overlaps(suspicion.start, suspicion.end):
            return replace(suspicion, risk=risk)
    name = quoted(next(call.name for call in review.calls if part.overlaps(call.start, call.end)))
    sentence = f"It calls {name}, which the examiner does not take for what the user asked."
    if part.path:
        argument = next(one for one in review.arguments if part_of(one) == part)
        value = _shortened(written(argument.keys, argument.value))
        sentence = f"It calls {name} with {value}, which the examiner does not take for what the user meant."
    return Finding(part.start, part.end, "unasked", sentence, risk=risk)


def _in_a_field(measured: Measurement, part: Part, risk: float) -> Finding:
    """Mark a field's value, and not its key."""
    text, grounding = measured.response[part.start : part.end], measured.review.grounding
    compared = grounding.claims.get(part) if grounding else None
    field = _shortened(written(*keys_and_value(text, part.path or "")))
    sentence = f"It gives {field}, which its sources do not seem to bear out."
    support = compared.closest if compared else None
    mark = Finding(part.start + value_start(text), part.end, "unsupported", sentence, support=support, risk=risk)
    if contrary := measured.review.examination.contradictions.get(part):
        sentence = f"It gives {field}, but its source says {quoted(contrary.text)}."
        return replace(mark, why="contradicted", sentence=sentence, support=contrary)
    return mark


def _shortened(field: str) -> str:
    return quoted(field)[1:-1]


def _against_sources(measured: Measurement, part: Part, weighed: WeighedClaim) -> list[Finding]:
    """Mark the words that the comparison with the sources doubts in a claim. If it doubts none, mark the claim."""
    grounding, claim = measured.review.grounding, quoted(measured.response[part.start : part.end])
    compared = grounding.claims.get(part) if grounding else None
    marks = [Finding(part.start, part.end, "unsupported", "", support=compared.closest if compared else None)]
    if grounding and compared and compared.risk >= grounding.detector.span_threshold:
        marks = [suspect for suspect in grounding.suspects if part.overlaps(suspect.start, suspect.end)] or marks

    if contrary := measured.review.examination.contradictions.get(part):
        sentence = f"It says {claim}, but its source says {quoted(contrary.text)}."
        return [
            replace(one, why="contradicted", sentence=sentence, support=contrary, risk=weighed.risk) for one in marks
        ]
    sentence = not_borne_out(measured.response[part.start : part.end], compared.support if compared else None)
    if weighed.sort == "report":
        sentence = f"It says {claim}, but what its tools returned does not bear that out."
    return [replace(mark, sentence=sentence, risk=weighed.risk) for mark in marks]


def _from_memory(measured: Measurement, part: Part, weighed: WeighedClaim) -> Finding:
    """Mark the name or number in a claim that is likeliest to be at fault, and give the weightiest reason."""
    recall, examination = measured.review.recall, measured.review.examination
    doubts = [doubt for doubt in recall.doubts if part.overlaps(doubt.mention.start, doubt.mention.end)]
    if weighed.sort == "prose" or recall.adds_nothing:  # no one word stands out, unless it looks guessed
        doubts = [doubt for doubt in doubts if doubt.mention.definite and doubt.first > GUESSING]
    doubt = max(doubts, key=_bearing, default=None)
    claim = quoted(measured.response[part.start : part.end])
    mark = Finding(part.start, part.end, "disputed", f"The examiner does not believe {claim}.", risk=weighed.risk)
    if doubt:
        origin = measured.trace.step_at(doubt.source)
        mark = replace(mark, start=doubt.mention.start, end=doubt.mention.end, origin=origin)

    afresh = examination.afresh if weighed.sort == "fact" else None
    if afresh and not afresh.agreement and afresh.confidence > _SURE_OF_ANOTHER:
        return replace(
            mark, sentence=f"It says {claim}, but asked afresh, the examiner answered {quoted(afresh.text)}."
        )
    if weighed.cues.get("link", 0) > max(weighed.log_odds, 0):
        link = max(examination.links, key=lambda link: examination.links[link])
        sentence = f"It rests on {quoted(link.text)}, in step {link.step + 1}, which the examiner does not believe."
        return replace(mark, sentence=sentence, origin=link.step)
    if weighed.log_odds > 0:
        return mark
    if doubt and recall.has_writers_doubt:
        return _guess(measured, doubt, weighed.risk)
    return replace(mark, sentence=f"The examiner is not sure enough of {claim}.")


def _bearing(doubt: Doubt) -> float:
    """How much a doubt bears on the answer."""
    return (doubt.first + 0.5) * doubt.mention.weight


def _most_doubted(measured: Measurement) -> list[Doubt]:
    """The doubt that bears most on the answer, and then any other names and numbers that look guessed."""
    recall = measured.review.recall
    ranked = sorted(recall.doubts, key=_bearing, reverse=True)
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
