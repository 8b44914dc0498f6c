"""The verdict on a turn that calls tools: that of its calls, joined with that of any text beside them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rfs_guardrail.chat.splitter import Step
from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.calls.announcing import only_announces
from rfs_guardrail.checks.calls.reading import ParsedCall
from rfs_guardrail.checks.calls.review import CallReview
from rfs_guardrail.errors import UnscorableError
from rfs_guardrail.scoring.submission import Scored
from rfs_guardrail.verdict import Span, StepVerdict, Verdict, gravity, not_checked

_THRESHOLD = 0.5  # no profile is fitted on calls, so none has a threshold for them
_SOUND = "The call fits a tool that was offered, and no identifier, address, amount or date in it looks made up."
_UNKNOWN = UnscorableError(
    "unknown_tool", "this turn calls a tool that was not offered. Offer that tool, or sample again."
)


def beside_calls(review: CallReview) -> Trace | None:
    """Return what a turn says beside its calls, as an ordinary answer. None if it claims nothing."""
    trace = review.trace
    steps = tuple(_outside(trace, review.calls))
    if only_announces("\n".join(step.text for step in steps if step.phase == "answer"), trace.prompt.text):
        return None
    plain = {"flaw": None, "text_beside_call": False, "end_known": True}
    if steps == trace.steps:
        return trace.model_copy(update=plain)
    return trace.model_copy(
        update=plain | {"steps": steps, "response": trace.response[: steps[-1].end], "token_ids": None}
    )


def judge_calls(review: CallReview, text: Verdict | None, threshold: float | None) -> Scored:
    """Give the turn the worse of its calls' verdict and that of the `text` beside them. Each call is one step."""
    trace = review.trace
    own = _of_calls(review, _THRESHOLD if threshold is None else threshold)
    said = text.steps if text else [StepVerdict(**step.model_dump()) for step in _outside(trace, review.calls)]
    steps = sorted([*said, *own.steps], key=lambda step: step.start)
    index = {step.start: number for number, step in enumerate(steps)}
    spans = [
        span.model_copy(update={"origin": index[step.start]})
        for step in own.steps
        for span in own.spans
        if step.start <= span.start < step.end
    ]
    worst = own
    if text:
        spans += [
            span if span.origin is None else span.model_copy(update={"origin": index[said[span.origin].start]})
            for span in text.spans
        ]
        worst = max(own, text, key=gravity).model_copy(update=text.model_dump(include={"signals", "claws", "profile"}))
        if worst.status == "passed" and not text.spans:
            worst = worst.model_copy(update={"explanation": f"{_SOUND[:-1]}; the text beside it passed too."})
    whole = {"kind": "tool_call", "calibrated": False, "steps": tuple(steps)}
    verdict = worst.model_copy(update=whole | {"spans": tuple(sorted(spans, key=lambda span: span.start))})
    return Scored(verdict, trace.model_copy(update={"response": review.response}))


def _of_calls(review: CallReview, threshold: float) -> Verdict:
    """A call that could not run is flagged at any threshold. One that was not checked in full never passes."""
    found = [finding for finding in review.findings if finding.risk > threshold or finding.why == "invalid_call"]
    risk = max((finding.risk for finding in review.findings), default=0.0)
    gap = UnscorableError("tool_call", review.unchecked) if review.unchecked and not found else None
    flaw = _UNKNOWN if review.unknown_tool else gap
    if found:
        explanation = found[0].sentence
    elif gap:
        explanation = not_checked(gap)
    else:
        explanation = f"The risk is under the threshold, though i{review.findings[0].sentence[1:]}" if risk else _SOUND
    steps = []
    for start, end in dict.fromkeys((call.start, call.end) for call in review.calls):
        worst = max((finding.risk for finding in found if start <= finding.start < end), default=None)
        place = Step(phase="answer", text=review.response[start:end], start=start, end=end)
        steps.append(StepVerdict(**place.model_dump(), risk=worst, flagged=worst is not None))
    return Verdict(
        status="flagged" if found else "unscored" if gap else "passed",
        explanation=explanation,
        spans=tuple(
            Span(start=f.start, end=f.end, text=review.response[f.start : f.end], risk=f.risk, why=f.why) for f in found
        ),
        reason=str(flaw) if flaw else None,
        cause=flaw.cause if flaw else None,
        risk=None if gap else risk,
        threshold=None if gap else threshold,
        signals={"rfs": None},
        steps=tuple(steps),
    )


def _outside(trace: Trace, calls: Sequence[ParsedCall]) -> Iterator[Step]:
    """Yield the trace's steps with the calls cut out, and without answer steps that then have no words."""
    for step in trace.steps:
        inside = [call for call in calls if call.start < step.end and step.start < call.end]
        starts, ends = [step.start, *(call.end for call in inside)], [*(call.start for call in inside), step.end]
        for start, end in zip(starts, ends, strict=True):
            piece = trace.response[start:end]
            if step.phase == "reasoning" or any(map(str.isalnum, piece)):
                first = start + len(piece) - len(piece.lstrip())
                yield Step(phase=step.phase, text=piece.strip(), start=first, end=first + len(piece.strip()))
