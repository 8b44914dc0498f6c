"""A server's log-probabilities, placed on the text of a trace."""

from __future__ import annotations

import codecs
import math
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from itertools import accumulate
from typing import Any, NamedTuple

from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.records.record import Record


class TokenDoubt(NamedTuple):
    """How unsure the writer was of the token at `response[start:end]`, in nats."""

    start: int
    end: int
    surprise: float
    entropy: float


def server_doubts(record: Record, trace: Trace) -> list[TokenDoubt]:
    """Place a record's `logprobs` on its steps. Tokens that do not spell a step are left out, as are gaps in them."""
    entries = record.logprobs.get("content") if isinstance(record.logprobs, Mapping) else record.logprobs
    entries = [entry for entry in entries if _is_entry(entry)] if isinstance(entries, list) else []
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    texts = [decoder.decode(_bytes(entry)) for entry in entries]
    spelled, ends = "".join(texts), list(accumulate(map(len, texts)))
    found: list[TokenDoubt] = []
    limit = len(spelled)
    for step in reversed(trace.steps):  # from the end, since an answer may repeat words of the reasoning
        if not step.text or (place := spelled.rfind(step.text, 0, limit)) < 0:
            continue
        limit, shift = place, step.start - place
        for index in reversed(range(bisect_right(ends, place), bisect_left(ends, place + len(step.text)) + 1)):
            start = ends[index] - len(texts[index])  # a part of a character has no text, and counts for that character
            found.append(TokenDoubt(start + shift, max(ends[index], start + 1) + shift, *_doubt(entries[index])))
    return found[::-1]


def _is_entry(entry: object) -> bool:
    return isinstance(entry, Mapping) and isinstance(entry.get("token"), str) and _logprob(entry) is not None


def _logprob(entry: object) -> float | None:
    value = entry.get("logprob") if isinstance(entry, Mapping) else None
    return max(min(value, 0.0), -50.0) if isinstance(value, int | float) and not math.isnan(value) else None


def _bytes(entry: Mapping[str, Any]) -> bytes:
    """A token's bytes. Its text alone cannot hold a part of a character."""
    given = entry.get("bytes")
    if given and isinstance(given, list) and all(type(byte) is int and 0 <= byte < 256 for byte in given):
        return bytes(given)
    return str(entry["token"]).encode(errors="replace")


def _doubt(entry: Mapping[str, Any]) -> tuple[float, float]:
    """The token's surprise, and a lower bound of the entropy: no unlisted token is likelier than the last listed."""
    own, listed = _logprob(entry) or 0.0, entry.get("top_logprobs")
    top = [value for value in map(_logprob, listed if isinstance(listed, list) else ()) if value is not None] or [own]
    rest = max(1 - sum(map(math.exp, top)), 0.0)
    unlisted = max(-min(top), -math.log(rest)) * rest if rest else 0.0
    return -own, unlisted - sum(math.exp(value) * value for value in top)
