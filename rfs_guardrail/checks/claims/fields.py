"""Finds where each field of a JSON text stands."""

from __future__ import annotations

import json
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
