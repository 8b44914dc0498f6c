"""The markers with which model families set their reasoning apart."""

from __future__ import annotations

from collections.abc import Container
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, StringConstraints, model_validator

Marker = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
PromptTail = Literal["open", "closed", "neither"]


class ThinkFormat(BaseModel):
    """For example `ThinkFormat(open="<reason>", close="</reason>")`."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    open: Marker
    close: Marker
    answer: Marker | None = None
    """Starts the answer, in formats that mark it."""
    ignore: tuple[Marker, ...] = ()
    """Other markers that belong to no step, such as the end of a turn."""
    tool_calls: tuple[Marker, ...] = ("<tool_call>",)
    """Any of these, at the start of a line of the answer, makes the turn a tool call."""

    @model_validator(mode="after")
    def _distinct(self) -> Self:
        if self.open == self.close:
            raise ValueError("the opening and closing markers must differ")
        return self

    def tail_of(self, prompt: str) -> PromptTail:
        """Where the prompt leaves the model. Only its end counts: system prompts often mention both markers."""
        tail = prompt.rstrip()
        if tail.endswith(self.open):
            return "open"
        return "closed" if tail.endswith((self.close, self.answer or self.close)) else "neither"

    @property
    def opening(self) -> str:
        """The opening marker as a model writes it."""
        return self.open if self.answer else f"{self.open}\n"

    @property
    def closing(self) -> str:
        """All that a model writes between reasoning and answer. After a bare marker, it may start a new turn."""
        if self.answer:
            return self.close + (_HARMONY_TURN if _HARMONY_TURN in self.ignore else "") + self.answer
        return f"\n{self.close}\n\n"


_HARMONY_TURN = "<|start|>assistant"

THINK = ThinkFormat(open="<think>", close="</think>")
MAGISTRAL = ThinkFormat(open="[THINK]", close="[/THINK]", tool_calls=("[TOOL_CALLS]",))
GEMMA = ThinkFormat(open="<|channel>thought", close="<channel|>", ignore=("<turn|>",), tool_calls=("<|tool_call>",))
HARMONY = ThinkFormat(
    open="<|channel|>analysis<|message|>",
    close="<|end|>",
    answer="<|channel|>final<|message|>",
    ignore=(_HARMONY_TURN, "<|return|>"),
    tool_calls=("<|channel|>commentary to=", "<|channel|>analysis to=", "to=functions."),
)
_BY_TOKEN = {"<|channel|>": HARMONY, "<|channel>": GEMMA, "[THINK]": MAGISTRAL, "<think>": THINK}


def detect_format(added_tokens: Container[str], prompt: str, response: str = "") -> ThinkFormat:
    """The text decides before the tokenizer does, since another model may have written it."""
    start = response.lstrip()
    for known in _BY_TOKEN.values():
        if start.startswith((known.open, known.answer or known.open)) or known.tail_of(prompt) == "open":
            return known
    return next((known for token, known in _BY_TOKEN.items() if token in added_tokens), THINK)
