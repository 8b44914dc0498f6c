"""Cuts one run of text into steps. It reads a character at a time, so chunk boundaries cannot matter."""

import re
import sys
from typing import NamedTuple

from rfs_guardrail.settings import Settings, StepMode
from rfs_guardrail.text.sentences import opens_sentence

Span = tuple[int, int]

# Display maths that is not closed within this many characters was not maths: "$$" may be a price.
_MATHS_REACH = 2_000
_FENCE = re.compile(r"(?:[-*+]|\d+[.)])?(`{3,}+(?!.*`)|~{3,})")
_ENVIRONMENT = re.compile(r"\\begin(\{[A-Za-z]+\*?\})$")
_SENTENCE_KEPT = 80  # characters
_LONG_TOKEN = 16  # characters


class Limit(NamedTuple):
    """The size past which a response cannot be scored. Text beyond it stays in one step, which takes no time."""

    steps: int = sys.maxsize
    characters: int = sys.maxsize

    @classmethod
    def of(cls, settings: Settings) -> "Limit":
        """Make the limit for these settings. Steps a little past `max_steps` are counted, for the error to give."""
        return cls(2 * settings.max_steps, _LONG_TOKEN * settings.max_tokens)


NO_LIMIT = Limit()


class Segmenter:
    """Finds the spans of steps in text, without their outer whitespace.

    It appends to `spans`, whose last entry grows until the next step starts.
    """

    def __init__(self, spans: list[Span], mode: StepMode, start: int, limit: Limit = NO_LIMIT) -> None:
        self._spans = spans
        self._limit = limit
        self._mode = mode
        self._started = False
        self._newlines = 0
        self._word = ""
        self._sentence = ""  # its first character and its last ones, with single spaces
        self._line: list[str] = []  # without its spaces
        self._fence = ""
        self._maths_closer = ""
        self._maths_start = 0
        self._gaps_in_maths: list[Span] = []  # gaps inside maths that is still open: cuts if it never closes
        self.position = start

    @property
    def settled(self) -> int:
        """The offset before which no character will move to another step."""
        return self._gaps_in_maths[0][0] if self._gaps_in_maths else self.position

    def feed(self, text: str) -> None:
        most_steps, most_characters = self._limit
        for index, char in enumerate(text):
            if self._started and (len(self._spans) > most_steps or self.position > most_characters):
                self._take_uncut(text[index:])
                return
            if not char.isspace():
                self._take_non_space(char)
            elif char == "\n":
                self._end_line()
            self.position += 1

    def close(self) -> None:
        """End the text. Maths that is still open was not maths, so it is cut into steps after all."""
        for gap_start, gap_end in self._gaps_in_maths:
            start, end = self._spans.pop()
            self._spans += [(start, gap_start), (gap_end, end)]
        self._gaps_in_maths.clear()
        self._maths_closer = ""

    def _take_uncut(self, text: str) -> None:
        if size := len(text.rstrip()):
            self._spans[-1] = (self._spans[-1][0], self.position + size)
        self.position += len(text)

    def _take_non_space(self, char: str) -> None:
        if self._maths_closer and self.position - self._maths_start > _MATHS_REACH:
            self.close()
        start, end = self._spans[-1] if self._started else (self.position, self.position)
        spaced = end < self.position
        cut = self._started and not self._fence and self._is_boundary(char, spaced)
        if self._mode == "sentences":
            before = "" if cut else self._sentence + " " * spaced
            self._sentence = before[:1] + before[1:][-_SENTENCE_KEPT:] + char
        if cut and self._maths_closer:
            self._gaps_in_maths.append((end, self.position))
        if not self._started or (cut and not self._maths_closer):
            self._spans.append((self.position, self.position + 1))
        else:
            self._spans[-1] = (start, self.position + 1)
        self._started, self._newlines = True, 0
        self._word = char if spaced else self._word[-40:] + char
        self._line.append(char)
        if char in "$[]}" and not self._fence:
            self._track_maths()

    def _is_boundary(self, char: str, spaced: bool) -> bool:
        if self._mode == "paragraphs":
            return self._newlines >= 2
        return bool(self._newlines) or opens_sentence(self._sentence + " " * spaced, char)

    def _track_maths(self) -> None:
        word = self._word
        if self._maths_closer:
            if word.endswith(self._maths_closer):
                self._maths_closer, self._word = "", " "
                self._gaps_in_maths.clear()
            return
        if word.endswith("$$"):
            self._maths_closer, self._word = "$$", " "
        elif word.endswith("\\[") and not word.endswith("\\\\["):
            self._maths_closer = "\\]"
        elif environment := _ENVIRONMENT.search(word):
            self._maths_closer = f"\\end{environment[1]}"
        self._maths_start = self.position

    def _end_line(self) -> None:
        self._newlines += 1
        line = "".join(self._line)
        self._line.clear()
        if self._fence:
            if line.startswith(self._fence) and not line.strip(self._fence[0]):
                self._fence = ""
        elif ("```" in line[:16] or "~~~" in line[:16]) and (fence := _FENCE.match(line)):
            self.close()
            self._fence = fence[1]


def segment(text: str, mode: StepMode, start: int = 0, limit: Limit = NO_LIMIT) -> list[Span]:
    spans: list[Span] = []
    segmenter = Segmenter(spans, mode, start, limit)
    segmenter.feed(text)
    segmenter.close()
    return spans
