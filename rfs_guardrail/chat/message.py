"""Message and ToolCall, which the codecs make of every API's shapes."""

from __future__ import annotations

import json
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from rfs_guardrail.chat.content import content_text, reasoning_text, reply_text, surrounded, unseen_types
from rfs_guardrail.chat.fields import Json

_ATTACHMENTS = ("images", "audio", "audios", "videos")


@dataclass(frozen=True)
class ToolCall:
    """One call of a tool. A "custom" tool takes free text. An "unknown" call cannot be read, and so is never sound."""

    name: str = ""
    input: object = None
    """As it was written: an object, JSON text that may be broken, or a custom tool's text. None if it was left out."""
    id: str | None = None
    kind: Literal["function", "custom", "unknown"] = "function"
    given: object = None
    """The JSON that it was read from, where that has to be passed on as it came."""

    @property
    def arguments(self) -> Json | None:
        """A function's arguments. None if they are left out or are no JSON object, and for any other kind of call."""
        value = self.input
        if isinstance(value, str):
            try:
                value = json.loads(value or "{}")
            except (ValueError, RecursionError):
                return None
        return dict(value) if self.kind == "function" and isinstance(value, Mapping) else None

    @property
    def input_text(self) -> str:
        if isinstance(self.input, str):
            return self.input
        return json.dumps(self.input or {}, ensure_ascii=False, default=str)

    def as_function(self, *, as_text: bool = False) -> ToolCall:
        """Return the call as chat templates and Ollama take it, with its arguments as an object or as JSON text."""
        call = self
        if call.kind == "custom":
            call = ToolCall(call.name, {"input": call.input}, call.id)
        if call.arguments is None:
            return call
        return replace(call, input=call.input_text if as_text else call.arguments)


@dataclass(frozen=True)
class Message:
    """One turn of a chat, or a piece of one that is being streamed."""

    role: str
    content: Any = None
    """A string, a list of parts, or None."""
    reasoning: str = ""
    """Reasoning that came beside the content."""
    refusal: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    finish_reason: str | None = None
    given: Mapping[str, Any] = field(default_factory=dict)
    """The JSON that it was read from, whose other keys a chat template or a server may need."""

    @property
    def text(self) -> str:
        """The content as a model reads it."""
        return content_text(self.content)

    @property
    def answer(self) -> str:
        """All the text that a model wrote for its reader: the content, and then any refusal."""
        text = reply_text(self.content)
        if text and self.refusal:
            return f"{text}\n\n{self.refusal}"
        return text or self.refusal

    @property
    def all_reasoning(self) -> str:
        """The reasoning, whether it came beside the content or among its parts."""
        return self.reasoning or reasoning_text(self.content)

    @property
    def unseen(self) -> list[str]:
        """The types of what a writer perceives and a reader of text does not: pictures, sound, video and files."""
        return [*unseen_types(self.content), *(key for key in _ATTACHMENTS if self.given.get(key))]

    def plain(self) -> Message:
        """Return a copy whose content is one string, unless it has a part that is no text."""
        return self if unseen_types(self.content) else replace(self, content=self.text)

    def with_function_calls(self, *, as_text: bool = False) -> Message:
        """Return a copy with each call as `ToolCall.as_function` gives it."""
        return replace(self, tool_calls=tuple(call.as_function(as_text=as_text) for call in self.tool_calls))

    def surrounded(self, before: str = "", after: str = "") -> Message:
        """Return a copy with text added at the start and at the end of its content."""
        return replace(self, content=surrounded(self.content or "", before, after))


def new_call_id() -> str:
    return f"call_{uuid.uuid4().hex[:12]}"
