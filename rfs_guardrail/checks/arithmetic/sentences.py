"""Picks out the sentences that may hold a sum, so that prose and code cost little."""

from __future__ import annotations

import re
from collections.abc import Iterator

from rfs_guardrail.chat.segmenter import STOPS

_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]{1,200}+`", re.DOTALL)
_END = re.compile(
    rf"[.?](?<!\.\.)(?=\s)|[{STOPS}]|!(?= [A-Z])"
    r"|\n(?<![-+*/=]\n)(?<![-+*/=] \n)(?![\s&]{0,20}+(?:[=+≈]|\\approx|\\times|\\\[\s{0,20}+=))"
)


def without_code(text: str) -> str:
    """The text with its code blanked out, at the same offsets."""
    return _CODE.sub(lambda match: "`" + " " * (len(match[0]) - 2) + "`", text) if "`" in text else text


def sentences(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """The span of each sentence. A formula that goes on over a line break stays whole."""
    for match in _END.finditer(text, start, end):
        yield start, match.end()
        start = match.end()
    if start < end:
        yield start, end
