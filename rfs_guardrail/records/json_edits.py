"""Sets keys of the objects in JSON text, and leaves all other text as it is."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from rfs_guardrail.records.columns import plain_name

_STRING_OR_BRACE = re.compile(r'"(?:[^"\\]|\\.)*+"|\{')
_BETWEEN = re.compile(r"[\s,:]*")
_DECODER = json.JSONDecoder()


def starts_of(rows: Iterable[object], text: str) -> Iterator[int]:
    """Yield where each of these objects starts in the text that they were read from. Stop at one that is not there."""
    position = 0
    for wanted in map(json.dumps, rows):  # as text, since NaN equals nothing
        while mark := _STRING_OR_BRACE.search(text, position):
            position = mark.end()
            if mark[0] == "{" and json.dumps((found := _DECODER.raw_decode(text, mark.start()))[0]) == wanted:
                yield mark.start()
                position = found[1]
                break
        else:
            return


def with_keys(text: str, starts: Sequence[int], changes: Sequence[Mapping[str, object]]) -> str:
    """Set each object's keys. One that it has, in any spelling, is changed where it stands; others go at its end."""
    pieces, position = [], 0
    for start, keys in zip(starts, changes, strict=True):
        members = list(_members(text, start)) if keys else []
        for name, begin, end in members:
            pieces += [text[position:begin], json.dumps(keys[name]) if name in keys else text[begin:end]]
            position = end
        present = {name for name, _, _ in members}
        pieces += [f", {json.dumps(key)}: {json.dumps(value)}" for key, value in keys.items() if key not in present]
    return "".join([*pieces, text[position:]])


def _members(text: str, start: int) -> Iterator[tuple[str, int, int]]:
    """Yield each key of the object at `start`, with the start and end of its value."""
    position = start + 1
    while text[position := _skipped(text, position)] != "}":
        name, position = _DECODER.raw_decode(text, position)
        begin = _skipped(text, position)
        _, position = _DECODER.raw_decode(text, begin)
        yield plain_name(name), begin, position


def _skipped(text: str, position: int) -> int:
    gap = _BETWEEN.match(text, position)
    return gap.end() if gap else position
