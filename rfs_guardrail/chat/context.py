"""The passages that a caller gives as `context`: reading them, and putting them into a prompt that lacks them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from rfs_guardrail.chat.content import content_text, surrounded
from rfs_guardrail.chat.prompt import Messages, copied_messages, last_user_turn
from rfs_guardrail.errors import InputError

Context = str | Sequence[Any]
"""One passage or a list of them. A passage is text, or a document with `page_content`, `text` or `content`."""

MOST_PASSAGES = 10_000
_TEXT_NAMES = ("page_content", "text", "content")
_HEADING = "Answer from this context."


def passages_of(value: object) -> list[str] | None:
    """Return the text of each passage, or None if the value is something else, such as token ids or a chat."""
    texts = [document_text(item) for item in (value if isinstance(value, list | tuple) else [value])]
    return None if None in texts else [text or "" for text in texts]


def as_context(value: object) -> list[str] | None:
    """Check the `context` option of a call, and return its passages."""
    if value is None:
        return None
    if (passages := passages_of(value)) is None:
        raise InputError(
            "`context` must be a string, or a list of strings or of documents with `page_content`, `text` or "
            "`content`. Give other data as text, such as json.dumps(data)."
        )
    if len(passages) > MOST_PASSAGES:
        raise InputError(f"`context` has {len(passages):,} passages, and the limit is {MOST_PASSAGES:,}. Give fewer.")
    try:
        "".join(passages).encode()
    except UnicodeEncodeError:
        raise InputError("`context` holds half of a surrogate pair. Repair its encoding.") from None
    return passages


def with_context(messages: Messages, passages: Sequence[str] | None) -> list[dict[str, Any]]:
    """Return a copy of the messages, with the passages that they lack put before the last question."""
    turns = copied_messages(messages)
    shown = (content_text(turn["content"]) for turn in turns if turn["role"] != "assistant")
    if block := context_block(passages, shown):
        last = next((turn for turn in reversed(turns) if turn["role"] == "user"), turns[0])
        last["content"] = surrounded(last["content"], before=block)
    return turns


def rendered_with_context(prompt: str, passages: Sequence[str] | None) -> str:
    """Return a rendered prompt, with the passages that it lacks put before its last question."""
    block = context_block(passages, [prompt])
    start = last_user_turn(prompt) if block else 0
    return prompt[:start] + block + prompt[start:]


def context_block(passages: Sequence[str] | None, shown: Iterable[str]) -> str:
    """Write out the passages that none of the `shown` texts holds, numbered as in the caller's list from 1."""
    if not passages:
        return ""
    places = zip(passages, offsets_in("\0".join(shown), passages), strict=True)
    missing = [(number, passage) for number, (passage, offset) in enumerate(places, 1) if offset < 0]
    lines = [f"[{number}] {passage}" if len(passages) > 1 else passage for number, passage in missing]
    return "\n\n".join([_HEADING, *lines, ""]) if lines else ""


def offsets_in(text: str, passages: Iterable[str]) -> Iterator[int]:
    """Yield where each passage, less the space around it, starts in a text, or -1. Those in order take one pass."""
    position = 0
    for passage in map(str.strip, passages):
        offset = text.find(passage, position)
        if offset < 0:
            offset = text.find(passage, 0, position + len(passage))
        position = offset + len(passage) if offset >= 0 else position
        yield offset


def document_text(item: object) -> str | None:
    if isinstance(item, str):
        return item
    fields: Mapping[str, Any]
    fields = item if isinstance(item, Mapping) else {name: getattr(item, name, None) for name in _TEXT_NAMES}
    if "role" in fields:
        return None
    if isinstance(fields.get("kwargs"), Mapping) and "lc" in fields:  # as LangChain serializes a Document
        fields = fields["kwargs"]
    return next((fields[name] for name in _TEXT_NAMES if isinstance(fields.get(name), str)), None)
