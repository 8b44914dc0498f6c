"""From a record's parts to a Trace. Scoring and labelling both split a record here."""

from __future__ import annotations

from rfs_guardrail.trace.formats import ThinkFormat
from rfs_guardrail.trace.prompt import Prompt
from rfs_guardrail.trace.records import Record
from rfs_guardrail.trace.segmenter import StepMode
from rfs_guardrail.trace.trace import Trace, from_answer, from_parts, from_response, from_steps


def completion_of(record: Record, prompt: Prompt) -> str:
    """Some clients echo the prompt."""
    return (record.response or "").removeprefix(prompt.text)


def split(record: Record, prompt: Prompt, markers: ThinkFormat, mode: StepMode) -> Trace:
    if record.steps is not None and record.response is None:
        return from_steps(prompt, record.steps, markers)
    response = completion_of(record, prompt)
    inline = from_response(prompt, response, markers, mode)
    reasoning = (record.reasoning or "").strip().removeprefix(markers.open).removesuffix(markers.close).strip()
    if not reasoning and not record.prompt and record.finish_reason == "stop" and inline.flaw == "truncated":
        return from_answer(prompt, response, markers, mode)
    if not reasoning or inline.text("reasoning") == reasoning:
        return inline
    if response.strip() == reasoning:  # what some servers send when the reasoning was cut off
        return from_parts(prompt, reasoning, "", markers, mode).model_copy(update={"flaw": "truncated"})
    trace = from_parts(prompt, reasoning, response, markers, mode)
    if trace.flaw and record.finish_reason == "stop":
        return trace.model_copy(update={"flaw": "answer_in_reasoning"})
    return trace


def ended(trace: Trace, record: Record) -> Trace:
    """With what the writer said about how it ended."""
    if record.cut_off:
        return trace.model_copy(update={"flaw": "truncated"})
    if record.tool_calls or record.finish_reason in ("tool_calls", "function_call"):
        return trace.model_copy(update={"flaw": "tool_call"})
    return trace.model_copy(update={"end_known": False}) if record.finish_reason == "unknown" else trace
