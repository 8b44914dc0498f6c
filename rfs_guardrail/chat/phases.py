"""Tells reasoning from answer in text that arrives in chunks of any size."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from rfs_guardrail.settings import HARMONY_TURN, PromptTail, ThinkFormat

Phase = Literal["reasoning", "answer"]
_State = Literal["reasoning", "undecided", "between", "answer"]
"""A format with channels is "between" from the end of a message until its final one starts."""
_QUOTES = "`'\""
_FENCE = "```"
_CHANNEL, _MESSAGE = "<|channel|>", "<|message|>"
_HEADER = r"<\|channel\|>(?:final|commentary)(?: ?\w{0,20} ?)(?:<\|constrain\|> ?\w{0,20} ?)?<\|message\|>"
"""Starts gpt-oss's answer, perhaps with the name of a format, or its words before a call. A call's own is text."""
_LONGEST_HEADER = 90


class Stretch(NamedTuple):
    """A run of text with no marker in it. `start` is its offset in the whole response."""

    phase: Phase
    start: int
    text: str


class PhaseScanner:
    """Drops markers and labels the rest, holding back only what may be the start of a marker.

    Text that comes with no opening marker is reported as answer. If a closing marker follows, the opening one was in
    a prompt that we did not see; `reasoning_end` then says that this text was reasoning after all.
    """

    def __init__(self, markers: ThinkFormat, tail: PromptTail) -> None:
        self._format = markers
        self._tail = tail
        self._markers = {markers.open, markers.close, markers.answer or markers.close, _FENCE, *markers.ignore}
        self._has_channels = HARMONY_TURN in markers.ignore
        patterns = list(map(re.escape, sorted(self._markers, key=len, reverse=True)))
        self._pattern = re.compile("|".join([*patterns, _HEADER] if self._has_channels else patterns))
        self._prefixes = {marker[:size] for marker in self._markers for size in range(1, len(marker))}
        self._longest = max(map(len, self._markers))
        self._state: _State = "reasoning" if tail == "open" else "undecided"
        self._in_message = False
        self._buffer = ""
        self._previous = "\n"
        self._has_text = False
        self._in_fence = False
        self.position = 0
        """The offset up to which text has been reported."""
        self.opened = False
        """Whether the response has an opening marker of its own."""
        self.reasoning_end: int | None = None

    @property
    def thinking(self) -> bool:
        return self._state == "reasoning"

    @property
    def holding(self) -> bool:
        """Whether the text ends in what may be the start of a marker."""
        return bool(self._buffer.strip("`"))

    def feed(self, chunk: str, *, final: bool = False) -> Iterator[Stretch]:
        buffer = self._buffer + chunk
        done = scanned = 0
        limit = len(buffer) if final else self._partial_marker(buffer, 0)
        while (match := self._pattern.search(buffer, scanned)) and match.start() < limit:
            before = buffer[match.start() - 1] if match.start() else self._previous
            after = buffer[match.end() : match.end() + 1]
            if not after and not final and before in _QUOTES + " ":
                limit = match.start()  # the next character decides whether it is quoted
                break
            yield from self._report(buffer[done : match.start()])
            done, scanned = match.start(), match.end()
            if self._follow_marker(match[0], before, after):
                self.position += len(match[0])
                done = scanned
            if scanned > limit:
                limit = self._partial_marker(buffer, scanned)
        yield from self._report(buffer[done:limit])
        self._previous = buffer[limit - 1] if limit else self._previous
        self._buffer = buffer[limit:]

    def _partial_marker(self, buffer: str, start: int) -> int:
        if self._has_channels:
            earliest = max(start, len(buffer) - _LONGEST_HEADER, buffer.rfind(_MESSAGE))
            if (header := buffer.find(_CHANNEL, earliest)) >= 0:
                return header
        candidates = range(max(start, len(buffer) - self._longest), len(buffer))
        return next((index for index in candidates if buffer[index:] in self._prefixes), len(buffer))

    def _report(self, text: str) -> Iterator[Stretch]:
        if not text:
            return
        self._in_message = self._in_message or not text.isspace()
        if not self._has_text and not text.isspace():
            self._has_text = True
            if self._state == "undecided" and self._tail == "closed":
                self._state = "answer"
        piece = Stretch("reasoning" if self.thinking else "answer", self.position, text)
        self.position += len(text)
        yield piece

    def _follow_marker(self, marker: str, before: str, after: str) -> bool:
        """Update the state for a marker and return True, or return False if the marker is just text here."""
        if marker == _FENCE:
            self._in_fence = not self._in_fence
            return False
        if before in _QUOTES and after == before:
            return False
        in_channels = self._state in ("reasoning", "between") or (self._state == "undecided" and not self._has_text)
        if self._has_channels and in_channels and marker not in self._format.ignore:
            return self._follow_channel(marker)
        if marker == self._format.open:
            return self._follow_opener(before)
        if self._has_channels and marker not in self._markers:
            return False
        if marker not in (self._format.close, self._format.answer):
            return True
        if self._state == "answer":
            return self._format.answer is not None  # formats that mark the answer close it like the reasoning
        if self._state == "undecided" and (self._in_fence or (before == " " and after != "\n" and not after.isalnum())):
            return False
        if self.thinking or marker == self._format.close:
            self.reasoning_end = self.position
        self._state = "answer"
        return True

    def _follow_channel(self, marker: str) -> bool:
        """Follow the start or the end of a message. All that comes before the final one is reasoning in the end."""
        is_final = marker.startswith(f"{_CHANNEL}final")
        if self._in_message and not (self.thinking or is_final or marker == self._format.close):
            return False  # the rest of a call's header
        if marker == self._format.open:
            self.opened = self.opened or not (self._has_text or self.reasoning_end is not None)
            self._state = "reasoning"
        else:
            if self.thinking or (is_final and self._has_text):
                self.reasoning_end = self.position
            self._state = "answer" if is_final else "between"
        self._in_message = False
        return True

    def _follow_opener(self, before: str) -> bool:
        first = not self._has_text and self._state != "answer"
        if first or (self._state == "undecided" and before == "\n" and not self._in_fence):
            self._state, self.opened = "reasoning", True
            return True
        if self._state == "undecided":
            self._state = "answer"  # the text talks about the markers, so its closing one is text too
        return False
