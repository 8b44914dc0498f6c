"""The Trace class, and ways to build one from a raw completion or from its parts."""

from bisect import bisect_right
from collections.abc import Sequence

from pydantic import BaseModel, ConfigDict

from rfs_guardrail.errors import Cause, UnscorableError
from rfs_guardrail.settings import StepMode, ThinkFormat
from rfs_guardrail.trace.phases import Phase
from rfs_guardrail.trace.prompt import Prompt
from rfs_guardrail.trace.segmenter import Span, segment
from rfs_guardrail.trace.splitter import Step, StepSplitter
from rfs_guardrail.trace.tool_calls import without_calls, written_calls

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
        return UnscorableError(cause, _FLAWS[cause])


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
        return trace
    flaw = "tool_call" if all(map(trace.prompt.offers, names)) else "unknown_tool"
    says_more = any(map(str.isalnum, without_calls(answer, written if flaw == "tool_call" else ())))
    return trace.model_copy(update={"flaw": flaw, "text_beside_call": says_more})


def _flaw(steps: Sequence[Step], markers: ThinkFormat) -> Cause | None:
    answer = "\n".join(step.text for step in steps if step.phase == "answer")
    prose = "".join(answer.split("```")[::2])
    before, opener, after = prose.rpartition(markers.open)
    quoted = before.endswith(tuple("`'\"")) or (before[-1:] != "\n" and after.startswith(tuple(" .,;:)")))
    if opener and not quoted and markers.close not in after:  # it began to think again, and did not finish
        return "truncated"
    return None if answer.strip() else "no_answer"


def from_response(
    prompt: Prompt, response: str, markers: ThinkFormat, mode: StepMode, *, cut_off: bool = False
) -> Trace:
    """Build a Trace from a raw completion. It gets exactly one opening marker, whether prompt or response had it."""
    tail = markers.tail_of(prompt.text)
    splitter = StepSplitter(markers, tail, mode)
    splitter.feed(response, final=True)
    if splitter.scanner.opened:
        prompt = _without_opener(prompt, markers)
    elif splitter.scanner.reasoning_end is not None and tail == "neither":
        prompt = prompt.model_copy(update={"text": prompt.text + markers.opening})
    return finished(prompt, splitter, markers, cut_off=cut_off)


def from_parts(prompt: Prompt, reasoning: str, answer: str, markers: ThinkFormat, mode: StepMode) -> Trace:
    """Build a Trace from reasoning and an answer that a server took apart. Markers inside either part stay text."""
    thought = markers.opening + reasoning.strip()
    head = thought + markers.closing
    response = head + answer
    steps = _steps(response, "reasoning", segment(reasoning.strip(), mode, len(markers.opening)))
    for marker in markers.ignore:
        answer = answer.rstrip().removesuffix(marker)
    steps += _steps(response, "answer", segment(answer, mode, len(head)))
    return Trace(prompt=_without_opener(prompt, markers), response=response, steps=steps, flaw=_flaw(steps, markers))


def from_answer(prompt: Prompt, answer: str, markers: ThinkFormat, mode: StepMode) -> Trace:
    """Build a Trace from an answer whose reasoning was dropped, for a template that would have opened reasoning."""
    return from_response(_without_opener(prompt, markers), answer, markers, mode)


def from_steps(prompt: Prompt, texts: Sequence[str], markers: ThinkFormat) -> Trace:
    """Build a Trace from answer steps that are already split. They are kept as given."""
    spans, start = [], 0
    for text in texts:
        spans.append((start, start + len(text)))
        start += len(text) + 2
    response = "\n\n".join(texts)
    flaw: Cause | None = None if response.strip() else "no_answer"
    return Trace(
        prompt=_without_opener(prompt, markers), response=response, steps=_steps(response, "answer", spans), flaw=flaw
    )


def _steps(response: str, phase: Phase, spans: Sequence[Span]) -> tuple[Step, ...]:
    return tuple(Step(phase=phase, text=response[start:end], start=start, end=end) for start, end in spans)


def _without_opener(prompt: Prompt, markers: ThinkFormat) -> Prompt:
    if markers.tail_of(prompt.text) != "open":
        return prompt
    return prompt.model_copy(update={"text": prompt.text.rstrip().removesuffix(markers.open)})
