"""The passages that a caller gives as `context`: reading them, and putting them into a prompt that lacks them."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from numbers import Number
from pathlib import PurePath
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from rfs_guardrail.chat.codecs import write_messages
from rfs_guardrail.chat.fields import Json, check_encoding, mapping_in, text_in, without_arrays, without_nulls
from rfs_guardrail.chat.message import Message
from rfs_guardrail.chat.prompt import Messages, checked_messages, last_user_turn, question_index
from rfs_guardrail.errors import InputError

Context = str | Mapping[str, Any] | Sequence[Any]
"""One passage or a list of them. A passage is text, a document, or data such as a row of a table."""

MOST_PASSAGES = 10_000
_TEXT_KEYS = ("page_content", "text", "content")
_BOOKKEEPING = {"id", "type", "metadata", "meta", "score", "embedding"}
_SOURCE_KEYS = ("source", "file_name", "filename", "file_path", "url", "title", "id")
_PLAIN_SEARCHES = 64  # about as many passes over a text as its index costs
_PIECE = 6  # characters
_COMMON = 1_000  # if a piece comes once in fewer characters, a plain search is quicker than trying its places
_HEADING = "Answer from this context."


class NamedPassage(str):
    """A passage that keeps the name of its source on its way to a record. In all else it is plain text."""

    source = ""


def named(text: str, source: str) -> str:
    if not source:
        return text
    passage = NamedPassage(text)
    passage.source = source
    return passage


def source_name(item: object) -> str:
    """Return the file, address or title in a document's metadata, or else its id. It is empty if there is none."""
    if isinstance(item, NamedPassage):
        return item.source
    if isinstance(item, Mapping):
        fields = mapping_in(item.get("kwargs") if "lc" in item else item)
    else:
        fields = {key: getattr(item, key, None) for key in ("id", "metadata", "meta")}
    metadata = {"id": fields.get("id")} | mapping_in(fields.get("metadata") or fields.get("meta"))
    names = {key: str(name) for key, name in metadata.items() if isinstance(name, str | int | PurePath)}
    return text_in(names, *_SOURCE_KEYS).encode(errors="replace").decode()


def as_context(value: object) -> list[str] | None:
    """Check a `context`, and return its passages. They are none or blank if a search found nothing."""
    if value is None:
        return None
    value = without_arrays(value)
    if not isinstance(value, list | tuple):
        passages = [] if isinstance(value, Mapping) and not value else [_passage(value, "`context`")]
    elif len(value) > MOST_PASSAGES:
        raise InputError(f"`context` has {len(value):,} passages, and the limit is {MOST_PASSAGES:,}. Give fewer.")
    else:
        passages = [_passage(item, f"`context[{index}]`") for index, item in enumerate(value)]
    check_encoding("".join(passages), "`context`")
    return passages


def _passage(item: object, place: str) -> str:
    remedy = "Give text, a document or JSON data there, or leave it out."
    if (text := document_text(item)) is not None:
        return named(text, source_name(item))
    if item is None or (isinstance(item, float) and item != item):
        raise InputError(f"{place} is null. {remedy}")
    is_row = isinstance(item, Mapping | list | tuple | Number) or is_dataclass(item) or isinstance(item, BaseModel)
    if not is_row or isinstance(item, bool):
        raise InputError(f"{place} is of the type {type(item).__name__}, which cannot be read. {remedy}")
    try:
        return json.dumps(item, ensure_ascii=False, default=_as_json)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"{place} cannot be written as JSON ({error}). {remedy}") from None


def _as_json(value: object) -> object:
    """Convert what the json module does not know, such as a date, or a document inside a row."""
    if isinstance(value, Mapping):
        return dict(value)
    return document_text(value) or to_jsonable_python(without_arrays(value))


def document_text(item: object) -> str | None:
    """Return a string, or the text of a document. A mapping that has other facts beside its text is not a document."""
    if isinstance(item, str):
        return item
    if not isinstance(item, Mapping):
        fields = {key: getattr(item, key, None) for key in _TEXT_KEYS}
    elif "lc" in item:  # as LangChain serializes a Document
        fields = mapping_in(item.get("kwargs"))
    else:
        fields = without_nulls(item)
        if "page_content" not in fields and len(fields.keys() - _BOOKKEEPING) > 1:
            return None
    return next((fields[key] for key in _TEXT_KEYS if isinstance(fields.get(key), str)), None)


def with_context(messages: Messages, passages: Sequence[str] | None) -> list[Json]:
    """Return a copy of the messages, with the passages that they lack put before the last question."""
    turns = checked_messages(messages)
    if block := context_block(passages, shown_texts(turns)):
        last = question_index(turns) or 0
        turns[last] = turns[last].surrounded(before=block)
    return write_messages(turns)


def shown_texts(turns: Iterable[Message]) -> Iterator[str]:
    """Yield the texts that may hold passages already. The model's own words do not count."""
    return (turn.text for turn in turns if turn.role != "assistant")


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
    position, searches = 0, 0
    index: dict[str, list[int]] = {}
    for passage in map(str.strip, passages):
        if searches > _PLAIN_SEARCHES and len(passage) >= 2 * _PIECE:
            index = index or _pieces_in(text)
            offset = _find_by_pieces(text, passage, position, index)
        else:
            offset = _find(text, passage, position)
        if offset < position:  # the search went to the text's end
            searches += 1
        if offset >= 0:
            position = offset + len(passage)
        yield offset


def _find(text: str, passage: str, position: int) -> int:
    """Find the first place of a passage from this position on, or else the first of all."""
    offset = text.find(passage, position)
    return offset if offset >= 0 else text.find(passage, 0, position + len(passage))


def _pieces_in(text: str) -> dict[str, list[int]]:
    """Cut a text into pieces of equal length, and list the places of each."""
    index: dict[str, list[int]] = {}
    for start in range(0, len(text), _PIECE):
        index.setdefault(text[start : start + _PIECE], []).append(start)
    return index


def _find_by_pieces(text: str, passage: str, position: int, index: Mapping[str, list[int]]) -> int:
    """As `_find`. Wherever a passage stands, it covers whole pieces of the text, so its rarest tells where to look."""
    candidates = []
    for shift in range(_PIECE):
        rarest, start = index.get(passage[shift : shift + _PIECE], []), shift
        for at in range(shift + _PIECE, len(passage) - _PIECE + 1, _PIECE):
            if len(rarest) <= 1:
                break
            places = index.get(passage[at : at + _PIECE], [])
            if len(places) < len(rarest):
                rarest, start = places, at
        if len(rarest) > len(text) // _COMMON:
            return _find(text, passage, position)
        candidates += [place - start for place in rarest if place >= start]
    candidates.sort(key=lambda offset: (offset < position, offset))
    return next((offset for offset in candidates if text.startswith(passage, offset)), -1)
