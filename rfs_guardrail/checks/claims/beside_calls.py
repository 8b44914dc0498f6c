"""Sets what a turn says apart from the tool calls that it makes."""

from __future__ import annotations

from collections.abc import Iterator

from rfs_guardrail.chat.splitter import Step
from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.calls.review import CallReview


def beside_calls(review: CallReview) -> Trace:
    """Return the turn without its calls, as an ordinary answer. It may have no steps left."""
    steps = tuple(_outside_the_calls(review))
    trace = review.trace.model_copy(update={"flaw": None, "text_beside_call": False, "end_known": True})
    if steps == trace.steps:
        return trace
    response = trace.response[: steps[-1].end] if steps else ""
    return trace.model_copy(update={"steps": steps, "response": response, "token_ids": None})


def _outside_the_calls(review: CallReview) -> Iterator[Step]:
    """Yield the steps with the calls cut out, and without answer steps that then have no words."""
    trace = review.trace
    for step in trace.steps:
        inside = [call for call in review.calls if call.start < step.end and step.start < call.end]
        starts, ends = [step.start, *(call.end for call in inside)], [*(call.start for call in inside), step.end]
        for start, end in zip(starts, ends, strict=True):
            piece = trace.response[start:end]
            if step.phase == "reasoning" or any(map(str.isalnum, piece)):
                first = start + len(piece) - len(piece.lstrip())
                yield Step(phase=step.phase, text=piece.strip(), start=first, end=first + len(piece.strip()))
