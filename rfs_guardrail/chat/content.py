"""Reads and extends a message's content, which is a string or a list of parts in any chat API's shape."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple, TypeVar, cast

from rfs_guardrail.errors import InputError

Content = TypeVar("Content", bound=str | list[Any])
_REASONING = ("think", "thought", "reasoning", "summary_text")
_ASIDES = re.compile("tool|call$|^mcp_|^function|^cache_?point$", re.IGNORECASE)
_MEDIA = ("image", "audio", "video", "document", "inlinedata", "filedata")
"""The keys of the parts that have no `type`, as Gemini's and Bedrock's."""
_CONTAINERS = ("tool_result", "search_result", "content")
_GOES_ON = re.compile(r"\s|[.,;:!?%)\]}…”]++(?![\w\[])|[、。」\uff01\uff09\uff0c\uff1a\uff1b\uff1f]")
"""Space, or punctuation that ends a phrase and begins no word or number."""
_FENCES = ("```", "~~~")


class ContentPart(NamedTuple):
    """One part of a message. An "unseen" one, such as a picture, has its type as `text`."""

    kind: Literal["text", "reasoning", "aside", "unseen"]
    text: str
    given: Mapping[str, Any]


def parts_of(content: object) -> Iterator[ContentPart]:
    """Yield the parts of a message's content in order, with those of a tool's result or a document in its place."""
    if isinstance(content, str) or content is None:
        content = [content] if content else []
    if not isinstance(content, list | tuple) or not all(isinstance(part, str | Mapping) for part in content):
        raise InputError("Give each message's content as a string, or as parts such as {'type': 'text', 'text': ''}.")
    for part in content:
        yield from [ContentPart("text", part, {})] if isinstance(part, str) else _read(part)


def _read(part: Mapping[str, Any]) -> Iterator[ContentPart]:
    name, source = str(part.get("type") or next(iter(part), "empty")), part.get("source")
    is_reasoning = "type" in part and any(word in name for word in _REASONING)
    if is_reasoning or name == "reasoningContent" or part.get("thought") is True:
        held = next(filter(None, map(part.get, ("thinking", "reasoning", "text", "content", "summary"))), None)
        yield ContentPart("reasoning", "\n\n".join(inner.text for inner in parts_of(held)), part)
    elif isinstance(text := part.get("text", part.get("refusal")), str):
        yield ContentPart("text", text, part)
    elif name in _CONTAINERS:
        yield from parts_of(part.get("content"))
    elif name == "document" and isinstance(source, Mapping) and source.get("type") in ("text", "content"):
        yield from parts_of(source.get("data") or source.get("content"))
    elif name in ("text", "input_text", "output_text"):
        raise InputError(f"A part of the type {name!r} has no text. Give it a string as 'text'.")
    elif _ASIDES.search(name) and "image" not in name:
        yield ContentPart("aside", name, part)
    elif "type" in part or any(str(key).lower().replace("_", "") in _MEDIA for key in part):
        yield ContentPart("unseen", name, part)
    else:  # data, as a tool may return it
        yield ContentPart("text", json.dumps(dict(part), ensure_ascii=False, default=str), part)


def content_text(content: object) -> str:
    """Return the text of a message. Its text parts are joined with a line break, as model servers join them."""
    return "\n".join(part.text for part in parts_of(content) if part.kind == "text" and part.text)


def reply_text(content: object) -> str:
    """Return the text of a model's reply. Fragments of one run of text are joined as they are, and others by lines."""
    pieces: list[str] = []
    before = None
    for part in parts_of(content):
        if part.kind == "text" and part.text:
            pieces += [part.text] if before is None or _runs_on(before, part) else ["\n", part.text]
            before = part
    return "".join(pieces)


def _runs_on(first: ContentPart, second: ContentPart) -> bool:
    """Whether two parts are one run of text: streamed under one index, cut at a citation, or cut between words."""
    if first.given.get("index") is not None and first.given["index"] == second.given.get("index"):
        return True
    before, after = first.text.rstrip(" \t"), second.text.lstrip(" \t")
    if before.endswith(_FENCES) or after.startswith(_FENCES):  # a fence needs a line of its own
        return before.endswith("\n") or after.startswith(("\n", "\r"))
    cited = first.given.get("citations") or second.given.get("citations")
    return bool(cited or first.text[-1].isspace() or _GOES_ON.match(second.text))


def reasoning_text(content: object) -> str:
    """Return the text of the parts that hold a model's reasoning."""
    return "\n\n".join(part.text for part in parts_of(content) if part.kind == "reasoning" and part.text)


def unseen_types(content: object) -> list[str]:
    """Name the parts that are pictures, sound, video or files."""
    parts = [part for part in content if isinstance(part, Mapping)] if isinstance(content, list | tuple) else []
    return [part.text for part in parts_of(parts) if part.kind == "unseen"]


def surrounded(content: Content, before: str = "", after: str = "") -> Content:
    """Return a copy of the content with text added at its start and its end. Parts that are no text stay."""
    if isinstance(content, str):
        return cast(Content, before + content + after)
    parts = list(content)
    if before:
        parts[:1] = _extended(parts[:1], before, "") or [{"type": "text", "text": before}, *parts[:1]]
    if after:
        parts[-1:] = _extended(parts[-1:], "", after) or [*parts[-1:], {"type": "text", "text": after}]
    return cast(Content, parts)


def _extended(parts: list[Any], before: str, after: str) -> list[Any]:
    """Add text to each text part, and leave out the others. A new part would bring a line break of its own."""
    texts = [part for part in parts if isinstance(part, str) or isinstance(part.get("text"), str)]
    return [before + p + after if isinstance(p, str) else {**p, "text": before + p["text"] + after} for p in texts]
