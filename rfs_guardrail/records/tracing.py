"""From a record's parts to a Trace. Scoring and labelling both split a record here."""

from collections.abc import Mapping

from rfs_guardrail.chat.context import rendered_with_context, with_context
from rfs_guardrail.chat.dialect import Dialect
from rfs_guardrail.chat.formats import detect_format
from rfs_guardrail.chat.prompt import RENDERER_OPTIONS, Prompt, from_rendered
from rfs_guardrail.chat.segmenter import NO_LIMIT, Limit
from rfs_guardrail.chat.tokens import TokenLabels, spell
from rfs_guardrail.chat.trace import Trace, from_answer, from_parts, from_response, from_steps, with_tool_calls
from rfs_guardrail.errors import InputError
from rfs_guardrail.records.record import Record
from rfs_guardrail.settings import Settings, StepMode, ThinkFormat

_USUAL_LIMIT = Limit.of(Settings())
_ANY_QUESTION = {"question": "?", "messages": None, "context": None, "sections": None}


def prompt_of(record: Record, dialect: Dialect) -> Prompt:
    """The prompt that the record's writer saw: as it was stored, or rendered from the messages."""
    if record.prompt:
        return _stored_prompt(record, record.prompt)
    given = record.template_arguments if isinstance(record.template_arguments, Mapping) else {}
    arguments = {key: value for key, value in given.items() if key not in RENDERER_OPTIONS}
    messages = with_context(record.messages or record.question or "", record.context)
    return dialect.prompt(messages, record.offered_tools, arguments).marked(record.sections)


def _stored_prompt(record: Record, text: str) -> Prompt:
    text = rendered_with_context(text, record.context)
    return from_rendered(text, record.question).offering(record.offered_tools).marked(record.sections)


def trace_of(record: Record, dialect: Dialect) -> Trace:
    """Render and split a record in the scoring model's dialect."""
    if not record.answered:
        raise InputError("there is nothing to check: give a 'response' or 'steps', or name one with --column")
    unseen = record.holds_more_than_text
    # What cannot be read is still split, since the caller gets its answer apart from its reasoning.
    prompt = prompt_of(record.model_copy(update=_ANY_QUESTION) if unseen else record, dialect)
    markers = dialect.markers(prompt, _completion_of(record, prompt))
    trace = _split(record, prompt, markers, dialect.settings.steps, Limit.of(dialect.settings))
    if unseen:
        return trace.model_copy(update={"flaw": "not_text"})
    if record.token_ids and trace.scorable and len(record.token_ids) <= dialect.settings.max_tokens:
        trace = _as_written(record, trace, dialect) or trace
    return _ended(trace, record, markers)


def _as_written(record: Record, parsed: Trace, dialect: Dialect) -> Trace | None:
    """None unless the ids spell the same reasoning and answer: they may be another tokenizer's."""
    ids, before = list(record.token_ids or ()), record.prompt_token_ids or []
    if not all(0 <= token < len(dialect.tokenizer) for token in (min(ids + before), max(ids + before))):
        return None
    while ids and ids[-1] in dialect.end_ids:
        ids.pop()
    prompt = parsed.prompt
    if before and not record.prompt and (text := dialect.decode(before)) != prompt.text:
        prompt = _stored_prompt(record, text)
    response = spell(dialect.tokenizer, before or dialect.tokenizer.encode(prompt.text), ids, TokenLabels(None))
    trace = from_response(prompt, response, dialect.markers(prompt, response), dialect.settings.steps)
    same = [(step.phase, step.text) for step in trace.steps] == [(step.phase, step.text) for step in parsed.steps]
    return trace.model_copy(update={"token_ids": tuple(ids)}) if same else None


def _completion_of(record: Record, prompt: Prompt) -> str:
    """Some clients echo the prompt."""
    return (record.response or "").removeprefix(record.prompt or prompt.text)


def _split(record: Record, prompt: Prompt, markers: ThinkFormat, mode: StepMode, limit: Limit) -> Trace:
    if record.steps is not None and record.response is None:
        return from_steps(prompt, record.steps, markers, limit)
    response = _completion_of(record, prompt)
    inline = _inline(record, prompt, response, markers, mode, limit)
    reasoning = (record.reasoning or "").strip().removeprefix(markers.open).removesuffix(markers.close).strip()
    finished = record.finish_reason == "stop" or record.called_tools
    if not reasoning and not record.prompt and finished and inline.flaw == "truncated":
        return from_answer(prompt, response, markers, mode, limit)
    if not reasoning or inline.text("reasoning") == reasoning:
        return inline
    if response.strip() == reasoning:  # what some servers send when the reasoning was cut off
        return from_parts(prompt, reasoning, "", markers, mode, limit).model_copy(update={"flaw": "truncated"})
    spaced = " " if (record.reasoning or "").startswith(" ") else ""  # it may go on from opening words
    trace = from_parts(prompt, spaced + reasoning, response, markers, mode, limit)
    if trace.flaw and record.finish_reason == "stop":
        return trace.model_copy(update={"flaw": "answer_in_reasoning"})
    return trace


def _inline(record: Record, prompt: Prompt, response: str, markers: ThinkFormat, mode: StepMode, limit: Limit) -> Trace:
    """Split a raw completion. If it closes reasoning, the writer's template did not turn thinking off, as ours may."""
    bare = prompt.without_block(markers)
    if not record.prompt and prompt.tail(markers) == "closed" and markers.close in response:
        trace = from_response(bare, response, markers, mode, limit=limit)
        if trace.prompt.tail(markers) == "open":
            return trace
    return from_response(prompt, response, markers, mode, limit=limit)


def _ended(trace: Trace, record: Record, markers: ThinkFormat) -> Trace:
    """Add how the turn ended: cut off, in a tool call, or in an unknown way."""
    if record.cut_off:
        return trace.model_copy(update={"flaw": "truncated"})
    trace = with_tool_calls(trace, markers, record.called_tools)
    return trace.model_copy(update={"end_known": False}) if record.finish_reason == "unknown" else trace


def answer_text(record: Record) -> str:
    """The response without its reasoning. Empty unless it is a whole answer."""
    trace = _whole(record, "paragraphs")
    return trace.text("answer") if trace else ""


def answer_steps(record: Record, mode: StepMode) -> list[str]:
    trace = _whole(record, mode)
    return [step.text for step in trace.steps if step.phase == "answer"] if trace else []


def plain_trace(record: Record, mode: StepMode = "paragraphs", limit: Limit = _USUAL_LIMIT) -> Trace:
    """Split a record with no tokenizer at hand."""
    prompt = from_rendered(record.prompt or "").offering(record.offered_tools)
    markers = detect_format((), prompt.text, _completion_of(record, prompt))
    return _ended(_split(record, prompt, markers, mode, limit), record, markers)


def _whole(record: Record, mode: StepMode) -> Trace | None:
    trace = plain_trace(record, mode, NO_LIMIT)
    return None if trace.flaw else trace
