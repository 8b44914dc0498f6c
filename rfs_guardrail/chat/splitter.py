"""The streaming splitter: chunks of a completion in, steps with exact spans out."""

from pydantic import BaseModel, ConfigDict

from rfs_guardrail.chat.phases import Phase, PhaseScanner, Stretch
from rfs_guardrail.chat.segmenter import NO_LIMIT, Limit, Segmenter, Span
from rfs_guardrail.settings import PromptTail, StepMode, ThinkFormat


class Step(BaseModel):
    """One step of the reasoning or the answer. `response[start:end] == text`."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    phase: Phase
    text: str
    start: int
    end: int


class StepSplitter:
    """Splits a streamed completion into steps, which are the same however the text is cut into chunks."""

    def __init__(
        self, markers: ThinkFormat, tail: PromptTail = "neither", mode: StepMode = "paragraphs", limit: Limit = NO_LIMIT
    ) -> None:
        self.scanner = PhaseScanner(markers, tail)
        self.spans: list[Span] = []
        self._mode, self._limit = mode, limit
        self._chunks: list[str] = []
        self._segmenter = Segmenter(self.spans, mode, 0, limit)

    @property
    def text(self) -> str:
        return "".join(self._chunks)

    @property
    def settled(self) -> int:
        """The offset before which no character will move to another step."""
        return self._segmenter.settled

    def feed(self, chunk: str, *, final: bool = False) -> list[Stretch]:
        """Take a chunk, and return the text that can be shown by now."""
        self._chunks.append(chunk)
        pieces = list(self.scanner.feed(chunk, final=final))
        for piece in pieces:
            self._skip_to(piece.start)
            self._segmenter.feed(piece.text)
        self._skip_to(self.scanner.position)
        if final:
            self._segmenter.close()
        return pieces

    def steps(self) -> tuple[Step, ...]:
        text = self.text
        boundary = len(text) if self.scanner.thinking else self.scanner.reasoning_end or 0
        return tuple(
            Step(phase="reasoning" if start < boundary else "answer", text=text[start:end], start=start, end=end)
            for start, end in self.spans
        )

    def _skip_to(self, position: int) -> None:
        """Jump over a marker, if there was one. It ends the step, and any code or maths left open in it."""
        if position != self._segmenter.position:
            self._segmenter.close()
            self._segmenter = Segmenter(self.spans, self._mode, position, self._limit)
