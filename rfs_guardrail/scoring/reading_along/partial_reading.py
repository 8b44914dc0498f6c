"""Reads a reply while it is being written, so that little is left once it is whole.

What was read is only a guess at the final trace. `claim` hands it over if the guess held, token for token and step for
step. Otherwise the trace is read as if nothing had been, so a wrong guess costs time and nothing else.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence

from rfs_guardrail.capture.encoded import EncodedTrace
from rfs_guardrail.capture.plan import CapturePlan
from rfs_guardrail.capture.prefixes import SHORTEST
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.capture.sequences import spare_tokens
from rfs_guardrail.capture.text import TextCapture, encode, read_together
from rfs_guardrail.chat.prompt import shared_length
from rfs_guardrail.chat.segmenter import Segmenter
from rfs_guardrail.chat.tokens import NO_STEP, is_stop_token
from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.model.devices import working_on
from rfs_guardrail.model.memory import memory_watched

_IN_PIECES = frozenset({"alternatives"})  # the other details need the whole response in one pass
_LONGEST_WORD = 24  # characters
_HELD_TOKENS = 2
_OPEN_MATHS = 2_000  # characters


class PartialReading:
    """The captures of one unfinished reply. One thread uses it at a time."""

    def __init__(self, reader: Reader, *, goes_on: bool = False) -> None:
        self.goes_on = goes_on
        """Whether a claim is only for a look at the text so far, and so gets a copy."""
        self.wanted = True
        """False once nobody will claim it."""
        self._reader = reader
        self._captures: list[TextCapture] = []
        self._goals: list[int] = []

    @property
    def unread(self) -> int:
        """How many tokens are known and safe to read."""
        return sum(goal - capture.position for capture, goal in zip(self._captures, self._goals, strict=False))

    @property
    def size(self) -> int:
        """The most bytes that it holds, once it has read what it expects."""
        card, steps = self._reader.card, max((len(one.text.trace.steps) for one in self._captures), default=0)
        kept = sum(self._reader.cache_bytes(goal + spare_tokens(goal)) for goal in self._goals)
        return kept + 4 * len(self._captures) * sum(card.heads) * steps**2

    def expect(self, traces: Sequence[Trace], plan: CapturePlan) -> None:
        """Say which traces the reply seems to be heading for. Raises UnscorableError if one is past a limit."""
        captures, goals = [], []
        for text in (encode(self._reader, trace) for trace in traces):
            capture = self._continued_by(text, plan) or self._past_cache(TextCapture(self._reader, plan, text))
            capture.read_on(text, capture.position)
            captures.append(capture)
            end = self._safe_end(text, plan)
            alone = end < min(len(text.prompt.ids), SHORTEST)  # a short prompt waits for the first piece of the reply
            goals.append(capture.position if alone else max(end, capture.position))
        self._captures, self._goals = captures, goals

    def claim(self, text: EncodedTrace, plan: CapturePlan) -> TextCapture | None:
        """Return the capture that has read the start of a finished text, set to read the rest; or None."""
        capture = self._continued_by(text, plan)
        if capture is None:
            return None
        if self.goes_on:
            capture = capture.fork()
        else:
            del self._goals[self._captures.index(capture)]
            self._captures.remove(capture)
        capture.read_on(text, text.size)
        return capture

    def clear(self) -> None:
        self._captures, self._goals = [], []

    def behind(self) -> list[TextCapture]:
        """Return the captures that have something to read, each set to end where it is safe to."""
        self._captures = [self._past_cache(capture) for capture in self._captures]
        self._goals = [max(goal, one.position) for one, goal in zip(self._captures, self._goals, strict=True)]
        for capture, goal in zip(self._captures, self._goals, strict=True):
            capture.read_on(capture.text, goal)
        return [capture for capture in self._captures if capture.end > capture.position]

    def _past_cache(self, capture: TextCapture) -> TextCapture:
        """Start anew further on, if other requests have read more of the prompt."""
        if capture.in_prompt:
            kept, length = self._reader.prefixes.find(capture.text.prompt.ids[:-1], capture.plan.layers)
            if length > capture.position:
                capture = TextCapture(self._reader, capture.plan, capture.text)
                capture.inherit(kept, length)
        return capture

    def _continued_by(self, text: EncodedTrace, plan: CapturePlan) -> TextCapture | None:
        return next(
            (one for one in self._captures if one.plan == plan and text.continues(one.text, one.position)), None
        )

    def _safe_end(self, text: EncodedTrace, plan: CapturePlan) -> int:
        """Count the tokens whose ids and steps more text is unlikely to change."""
        trace, labels, start = text.trace, text.labels, len(text.prompt.ids)
        if not trace.steps or not takes_pieces(plan):
            return start - 1
        last = trace.steps[-1]
        settled = min(_before_last_word(trace.response, last.end), self._settled(trace))
        count = max(min(bisect_right(labels.starts, settled) - 1, len(text.response) - _HELD_TOKENS), 0)
        # A step's stop tokens are pooled only as long as it has no others.
        step = next((step for step in reversed(labels.steps[:count]) if step != NO_STEP), NO_STEP)
        stop_words = self._reader.settings.rfs.stop_words
        if stop_words is not None and step != NO_STEP:
            first, ends = labels.steps.index(step), labels.starts[1:]
            texts = (trace.response[labels.starts[index] : ends[index]] for index in range(first, count))
            if all(is_stop_token(piece, stop_words) for piece in texts):
                count = first
        return start + count if count else start - 1

    def _settled(self, trace: Trace) -> int:
        """The offset up to which steps stand. Those in a formula that is still open become one when it closes."""
        end = trace.steps[-1].end
        first = trace.steps[trace.step_at(end - _OPEN_MATHS)].start
        segmenter = Segmenter([], self._reader.settings.steps, first)
        segmenter.feed(trace.response[first:end])
        return segmenter.settled


def _before_last_word(text: str, end: int) -> int:
    """Return where the space before the last word of `text[:end]` begins. That word's tokens may change as it grows."""
    start = max(end - _LONGEST_WORD, 0)
    words = text[start:end].rsplit(maxsplit=1)
    return start + len(words[0]) if len(words) == 2 else start


def takes_pieces(plan: CapturePlan) -> bool:
    """Whether a response can be read in several passes."""
    return plan.details <= _IN_PIECES


def read_pieces(reader: Reader, captures: Sequence[TextCapture], most: int) -> None:
    """Read about `most` tokens, shared among the captures, in one pass for each plan.

    What was read of prompts is cached at once, so of those that have the same text ahead of them, only one reads it.
    """
    reading: list[TextCapture] = []
    for capture in captures:
        if not any(_reads_for(other, capture) for other in reading):
            reading.append(capture)
    for capture in reading:
        end = min(capture.end, capture.position + max(most // len(reading), 1))
        capture.end = end + 1 if end == len(capture.text.prompt.ids) else end
    for plan in dict.fromkeys(capture.plan for capture in reading):
        _read_pieces(reader, plan, [capture for capture in reading if capture.plan == plan])


def _reads_for(first: TextCapture, second: TextCapture) -> bool:
    if first.plan != second.plan or not (first.in_prompt and second.in_prompt):
        return False
    shared = shared_length(first.text.prompt.ids[:-1], second.text.prompt.ids[:-1])
    return shared >= max(SHORTEST, first.position + 1, second.position + 1)


def _read_pieces(reader: Reader, plan: CapturePlan, captures: Sequence[TextCapture]) -> None:
    tokens = sum(capture.end - capture.position for capture in captures)
    need = reader.host_bytes(tokens, sum(capture.growth(capture.end - capture.position) for capture in captures))
    in_prompt = [capture for capture in captures if capture.in_prompt]
    with reader.tap(plan) as tap, working_on(tap.device_types), memory_watched(tokens, need):
        read_together(tap, captures)
        for capture in in_prompt:
            reader.prefixes.put(capture.text.prompt.ids[: capture.position], capture.kept)
