"""Reads what a Fallback's function gave, which may be text, a message, a Result or data."""

from pydantic_core import to_json

from rfs_guardrail.verdict import Result


def is_text(replacement: object) -> bool:
    """Whether a fallback gave a string, a Result or a message that calls no tool, and not data of its own shape."""
    if hasattr(replacement, "content_blocks"):
        return not getattr(replacement, "tool_calls", None)
    return isinstance(replacement, str | Result)


def text_of(replacement: object, *, as_json: bool) -> str:
    """The text of what a fallback gave: a string, a Result, a message with `text`, or data where JSON was asked for."""
    if isinstance(replacement, Result):
        return replacement.answer
    if as_json and not isinstance(replacement, str) and not hasattr(replacement, "content_blocks"):
        return to_json(replacement, fallback=str).decode()
    text = getattr(replacement, "text", None)
    return str(text if isinstance(text, str) else replacement)
