"""What changed from one attempt's answer to the next, word by word."""

from difflib import SequenceMatcher
from itertools import pairwise
from typing import Literal, NamedTuple

from rfs_guardrail.text.words import words_in

_MOST_WORDS = 4_000  # difflib is quadratic


class Change(NamedTuple):
    kind: Literal["kept", "removed", "added"]
    text: str


def changes(before: str, after: str) -> list[Change]:
    """Compare two answers. Long ones, and those with little in common, count as replaced whole."""
    old, new = _pieces(before), _pieces(after)
    if before == after:
        return [Change("kept", after)]
    runs = [("replace", 0, len(old), 0, len(new))]
    if len(old) + len(new) <= _MOST_WORDS:
        matcher = SequenceMatcher(str.isspace, old, new)
        runs = list(matcher.get_opcodes()) if matcher.ratio() > 0.3 else runs
    found: list[Change] = []
    for tag, old_start, old_end, new_start, new_end in runs:
        was, now = "".join(old[old_start:old_end]), "".join(new[new_start:new_end])
        found += [Change("kept", now)] if tag == "equal" else [Change("removed", was), Change("added", now)]
    return [change for change in found if change.text]


def _pieces(text: str) -> list[str]:
    """Cut a text into its words, and all that lies between them."""
    cuts = [0, *(edge for word in words_in(text) for edge in (word.start, word.end)), len(text)]
    return [text[start:end] for start, end in pairwise(cuts) if start < end]
