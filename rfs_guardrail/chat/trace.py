"""The Trace class, and ways to build one from a raw completion or from its parts."""

import re
from bisect import bisect_right
from collections.abc import Sequence

from pydantic import BaseModel, ConfigDict

from rfs_guardrail.chat.formats import CALL_OPENERS
from rfs_guardrail.chat.phases import Phase
from rfs_guardrail.chat.prompt import Prompt
from rfs_guardrail.chat.segmenter import NO_LIMIT, Limit, Span, segment
from rfs_guardrail.chat.splitter import Step, StepSplitter
from rfs_guardrail.chat.tool_calls import without_calls, written_calls
from rfs_guardrail.errors import Cause, UnscorableError
from rfs_guardrail.settings import StepMode, ThinkFormat

_RECIPIENT = re.compile(r"to=functions\.[\w.-]{1,200}\Z")
_FLAWS: dict[Cause, str] = {
    "truncated": "the output was cut off before the answer was whole. Raise max_new_tokens, or set a thinking budget.",
    "no_answer": "the output has no answer text to check, and no whole call to a tool that was offered.",
    "answer_in_reasoning": "the model stopped normally, but all its text is filed as reasoning. "
    "Check that the server's reasoning parser matches the model.",
    "not_text": "the conversation holds a picture, sound, video or file, and the reader sees only text. "
    "To have it checked, give what that holds as text.",
    "unknown_tool": "this turn calls a tool that was not offered. Offer that tool, or sample again.",
    "tool_call": "this turn calls a tool. Any text beside the call is checked, but the call itself is not.",
}
_CALL_IN_REASONING = (
    "the model wrote only a tool call, and wrote it inside its reasoning, where it was not taken as a call. "
    "Check that the server's tool parser matches the model, or sample again."
)


class Trace(BaseModel):
    """One completion as text: the exact prompt, the raw response and its steps."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    prompt: Prompt
    response: str
    steps: tuple[Step, ...]
    """Reasoning steps, then answer steps."""
    flaw: Cause | None = None
    """Why this is not a whole answer, if it is not."""
    text_beside_call: bool = False
    """Whether a turn that calls a tool also says something."""
    call_in_reasoning: bool = False
    """Whether a turn that has no answer has a tool call within its reasoning."""
    end_known: bool = True
    """False if the writer did not say whether it finished or ran into a limit."""
    token_ids: tuple[int, ...] | None = None
    """The response as the scorer's own tokens, if a server told them."""

    @property
    def reasoning_steps(self) -> int:
        return sum(step.phase == "reasoning" for step in self.steps)

    @property
    def scorable(self) -> bool:
        """Whether there is answer text to score. Text that is cut off or beside a call is scored, but cannot pass."""
        return self.reasoning_steps < len(self.steps) and (self.flaw in (None, "truncated") or self.text_beside_call)

    def text(self, phase: Phase) -> str:
        steps = [step for step in self.steps if step.phase == phase]
        return self.response[steps[0].start : steps[-1].end] if steps else ""

    def step_at(self, offset: int) -> int:
        """The index of the last step that starts at or before this offset in the response."""
        return max(bisect_right(self.steps, offset, key=lambda step: step.start) - 1, 0)

    def error(self) -> UnscorableError:
        cause = self.flaw or "no_answer"
        return UnscorableError(cause, _CALL_IN_REASONING if self.call_in_reasoning else _FLAWS[cause])


def finished(prompt: Prompt, splitter: StepSplitter, markers: ThinkFormat, *, cut_off: bool) -> Trace:
    """Build the Trace from a splitter that has had its last chunk."""
    steps = splitter.steps()
    flaw = "truncated" if cut_off or splitter.scanner.thinking else _flaw(steps, markers)
    return Trace(prompt=prompt, response=splitter.text, steps=steps, flaw=flaw)


def with_tool_calls(trace: Trace, markers: ThinkFormat, parsed: Sequence[str] = ()) -> Trace:
    """Mark a turn that has a whole call: in its text, or among the names that a server `parsed`.

    Where no tool was offered, a call in the text is only text, since nothing would run it.
    """
    answer, as_text = trace.text("answer"), trace.flaw or trace.prompt.tools == ()
    written = [] if as_text else [call for call in written_calls(answer, markers.tool_calls) if call.name.strip()]
    if not (names := [name for name in (*parsed, *(call.name for call in written)) if name.strip()]):
        unanswered = trace.flaw in ("no_answer", "answer_in_reasoning")
        drafted = unanswered and any(opener in trace.response for opener in (*markers.tool_calls, *CALL_OPENERS))
        return trace.model_copy(update={"call_in_reasoning": True}) if drafted else trace
    flaw = "tool_call" if all(map(trace.prompt.offers, names)) else "unknown_tool"
    says_more = any(map(str.isalnum, without_calls(answer, written if flaw == "tool_call" else ())))
    return trace.model_copy(update={"flaw": flaw, "text_beside_call": says_more})


def _flaw(steps: Sequence[Step], markers: ThinkFormat) -> Cause | None:
    answer = "\n".join(step.text for step in steps if step.phase == "answer")
    prose = "".join(answer.split("```")[::2])
    before, opener, after = prose.rpartition(markers.open)
    quoted = before.endswith(tuple("`'\"")) or (before[-1:] != "\n" and after.startswith(tuple(" .,;:)")))
    is_call = _RECIPIENT.search(before)  # gpt-oss may make a call in its channel for reasoning
    if opener and not (quoted or is_call) and markers.close not in after:  # it began to think again, and did not finish
        return "truncated"
    return None if answer.strip() else "no_answer"


def from_response(
    prompt: Prompt,
    response: str,
    markers: ThinkFormat,
    mode: StepMode,
    *,
    cut_off: bool = False,
    limit: Limit = NO_LIMIT,
) -> Trace:
    """Build a Trace from a raw completion. It gets exactly one opening marker, whether prompt or response had it."""
    tail = prompt.tail(markers)
    splitter = StepSplitter(markers, tail, mode, limit)
    splitter.feed(response, final=True)
    if splitter.scanner.opened:
        prompt = prompt.without_block(markers)
    elif splitter.scanner.reasoning_end is not None and tail == "neither" and not prompt.opening_words:
        prompt = prompt.model_copy(update={"text": prompt.text + markers.opening})
    return finished(prompt, splitter, markers, cut_off=cut_off)


def from_parts(
    prompt: Prompt, reasoning: str, answer: str, markers: ThinkFormat, mode: StepMode, limit: Limit = NO_LIMIT
) -> Trace:
    """Build a Trace from reasoning and an answer that a server took apart. Markers inside either part stay text."""
    begun = prompt.tail(markers) == "open" and markers.tail_of(prompt.text) != "open"
    opening = reasoning[: len(reasoning) - len(reasoning.lstrip())] if begun else markers.opening
    head = opening + reasoning.strip() + markers.closing
    response = head + answer
    steps = _steps(response, "reasoning", segment(reasoning.strip(), mode, len(opening), limit))
    for marker in markers.ignore:
        answer = answer.rstrip().removesuffix(marker)
    steps += _steps(response, "answer", segment(answer, mode, len(head), limit))
    return Trace(prompt=prompt.without_block(markers), response=response, steps=steps, flaw=_flaw(steps, markers))


def from_answer(prompt: Prompt, answer: str, markers: ThinkFormat, mode: StepMode, limit: Limit = NO_LIMIT) -> Trace:
    """Build a Trace from an answer whose reasoning was dropped, for a template that would have opened reasoning."""
    return from_response(prompt.without_opener(markers), answer, markers, mode, limit=limit)


def from_steps(prompt: Prompt, texts: Sequence[str], markers: ThinkFormat, limit: Limit = NO_LIMIT) -> Trace:
    """Build a Trace from answer steps that are already split. They are kept as given."""
    if len(texts) > limit.steps:
        texts = [*texts[: limit.steps], "\n\n".join(texts[limit.steps :])]
    spans, start = [], 0
    for text in texts:
        spans.append((start, start + len(text)))
        start += len(text) + 2
    response = "\n\n".join(texts)
    flaw: Cause | None = None if response.strip() else "no_answer"
    return Trace(
        prompt=prompt.without_opener(markers), response=response, steps=_steps(response, "answer", spans), flaw=flaw
    )


def _steps(response: str, phase: Phase, spans: Sequence[Span]) -> tuple[Step, ...]:
    return tuple(Step(phase=phase, text=response[start:end], start=start, end=end) for start, end in spans)
