"""Shows a server's stream as reasoning and answer, whether the reasoning has a field of its own or inline tags."""

from collections.abc import Iterator

from rfs_guardrail.chat.codecs import openai
from rfs_guardrail.chat.dialect import Dialect
from rfs_guardrail.chat.formats import THINK
from rfs_guardrail.chat.phases import PhaseScanner
from rfs_guardrail.chat.prompt import from_rendered
from rfs_guardrail.upstream.wire import Json
from rfs_guardrail.verdict import Chunk


class LiveText:
    """Splits another model's streamed text into Chunks. Without a dialect, it goes by <think> tags."""

    def __init__(self, dialect: Dialect | None, *, same_template: bool) -> None:
        prompt = dialect.prompt("?") if dialect else from_rendered("")
        self._markers = dialect.markers(prompt) if dialect else THINK
        # Whether the prompt has opened the reasoning is known only if the writer has our template.
        self._scanner = PhaseScanner(self._markers, self._markers.tail_of(prompt.text) if same_template else "neither")
        self._apart = self._answering = False

    def feed(self, choice: Json) -> Iterator[Chunk]:
        """Split one choice of a server's chunk."""
        delta = openai.read(choice["delta"])
        if delta.reasoning:
            self.reasoning_came_apart()
            yield Chunk(phase="reasoning", text=delta.reasoning)
        yield from self.split(delta.answer, final=bool(choice.get("finish_reason")))

    def reasoning_came_apart(self) -> None:
        """Note that the server sends reasoning in its own field. The content then starts with the answer, or a copy."""
        if not self._scanner.position and not self._apart:
            self._scanner, self._apart = PhaseScanner(self._markers, "closed"), True

    def split(self, content: str, *, final: bool = False) -> Iterator[Chunk]:
        for phase, _, text in self._scanner.feed(content, final=final):
            if phase == "answer" and not self._answering:
                text = text.lstrip()
                self._answering = bool(text)
            if text and not (phase == "reasoning" and self._apart):
                yield Chunk(phase=phase, text=text)
