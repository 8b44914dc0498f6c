"""Finds where each field of a JSON text stands."""

from __future__ import annotations

import json
from collections.abc import Sequence
from json.decoder import WHITESPACE  # type: ignore[attr-defined]
from typing import NamedTuple

_DECODER = json.JSONDecoder(strict=False)


class Field(NamedTuple):
    """A value that holds no other, with its key if it has one, at `text[start:end]`."""

    start: int
    end: int
    path: str


def json_fields(text: str) -> list[Field]:
    """List the fields of a JSON object or array. Any other text has none."""
    start = _skip_space(text, 0)
    if not text.startswith(("{", "["), start):
        return []
    fields: list[Field] = []
    try:
        _DECODER.decode(text)
        _read_value(text, start, start, "", fields)
    except (ValueError, RecursionError):
        return []
    return fields


def value_start(text: str) -> int:
    """Return where the value starts in a field's text."""
    _, end = _DECODER.raw_decode(text)
    return 0 if end == len(text) else _skip_space(text, _skip_space(text, end) + 1)


def keys_and_value(text: str, path: str) -> tuple[tuple[str | int, ...], object]:
    """Read a field from its text and its JSON Pointer. A key that is all digits is taken for an index."""
    value = _DECODER.decode(text[value_start(text) :])
    keys = [key.replace("~1", "/").replace("~0", "~") for key in path.split("/")[1:]]
    return tuple(int(key) if _is_index(key) else key for key in keys), value


def written(keys: Sequence[str | int], value: object) -> str:
    """Write a field or an argument with all its keys, as in `items.0.price: 4`."""
    text = json.dumps(value, ensure_ascii=False, default=str)
    named = f"{'.'.join(map(str, keys))}: {text}" if keys else text
    return named.encode(errors="backslashreplace").decode()


def _is_index(key: str) -> bool:
    return key.isdecimal() and len(key) < 10 and key == str(int(key))


def _read_value(text: str, key_start: int, start: int, path: str, fields: list[Field]) -> int:
    """Add the fields of the value at `start` in valid JSON, and return where that value ends."""
    position = _skip_space(text, start + 1)
    if text[start] not in "{[" or text[position] in "}]":
        _, end = _DECODER.raw_decode(text, start)
        fields.append(Field(key_start, end, path))
        return end
    index = 0
    while True:
        member_start, key = position, str(index)
        if text[start] == "{":
            key, position = _DECODER.raw_decode(text, position)
            position = _skip_space(text, _skip_space(text, position) + 1)  # past the colon
        escaped = key.replace("~", "~0").replace("/", "~1")
        position = _skip_space(text, _read_value(text, member_start, position, f"{path}/{escaped}", fields))
        if text[position] != ",":
            return position + 1
        position, index = _skip_space(text, position + 1), index + 1


def _skip_space(text: str, position: int) -> int:
    end: int = WHITESPACE.match(text, position).end()
    return end
