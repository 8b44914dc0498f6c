"""A server's log-probabilities, placed on the text that it wrote, and what is missing from them."""

from __future__ import annotations

import codecs
import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from rfs_guardrail.chat.fields import list_in, mapping_in
from rfs_guardrail.verdict import Missing

ALTERNATIVES = 5
"""For each token, as many as the shipped profiles were fitted on."""
_NEGLIGIBLE = 0.05  # the probability of the tokens that a shorter list may leave out
_ROUNDING = 1e-4  # a smaller remainder of probability may be no more than that
_LONGEST_GAP = 2_000  # characters
_LEAST_LOGPROB = -50.0
_FRAGMENT = "\ufffd"
Range = tuple[int, int]


class TokenDoubt(NamedTuple):
    """How unsure the writer was of the token at `response[start:end]`, in nats."""

    start: int
    end: int
    surprise: float
    entropy: float
    missing: Missing | None = None
    """Why its doubt may have been greater than this."""


def entries_in(logprobs: object) -> list[Any] | None:
    """Return the tokens of a record's `logprobs`. None if there is no list of them, not even an empty one."""
    entries = logprobs.get("content") if isinstance(logprobs, Mapping) else logprobs
    return entries if isinstance(entries, list) else None


def server_doubts(logprobs: object, response: str, steps: Sequence[Range]) -> list[TokenDoubt]:
    """Place a record's `logprobs` on the steps of its response. Tokens that have no value are left out."""
    texts, doubts = _tokens_in(logprobs)
    spelled, ends = "".join(texts), list(accumulate(map(len, texts)))
    placed: list[tuple[int, int]] = []
    limit, unplaced_end = len(spelled), None

    def place_between(spelled_start: int, response_start: int) -> None:
        """Place what there is of the steps that the tokens do not spell."""
        if unplaced_end is not None:
            indices = range(bisect_right(ends, spelled_start), bisect_right(ends, limit))
            found = _only_places([texts[index] for index in indices], response, response_start, unplaced_end)
            placed.extend((indices[number], start) for number, start in found.items())

    for start, end in reversed([step for step in steps if step[0] < step[1]]):  # an answer may repeat the reasoning
        place = spelled.rfind(response[start:end], 0, limit)
        if place < 0:
            unplaced_end = unplaced_end or end
            continue
        place_between(place + end - start, end)
        for index in range(bisect_right(ends, place), bisect_left(ends, place + end - start) + 1):
            placed.append((index, ends[index] - len(texts[index]) + start - place))
        limit, unplaced_end = place, None
    place_between(0, steps[0][0] if steps else 0)

    places = [(index, start, start + len(texts[index])) for index, start in sorted(placed)]
    found = [(start, end, doubts[index]) for index, start, end in places]
    if steps:
        with_ends = [(-1, 0, steps[0][0]), *places, (len(texts), steps[-1][1], 0)]
        found += [(*span, _greatest(doubts[run])) for run, span in _fragments(with_ends, texts, response)]
    tokens = [doubt._replace(start=start, end=end) for start, end, doubt in found if doubt]
    return sorted(tokens, key=lambda token: token.start)


def missing_from(tokens: Sequence[TokenDoubt], response: str, parts: Iterable[Range]) -> set[Missing]:
    """Say what is missing from the writer's doubt about the letters and digits in these parts of a response."""
    by_character: dict[int, Missing | None] = {}
    for token in tokens:
        by_character |= dict.fromkeys(range(token.start, token.end), token.missing)
    uncovered: Missing = "logprob_gaps" if tokens else "logprobs"
    places = (place for start, end in parts for place in range(start, end) if response[place].isalnum())
    return {missing for place in places if (missing := by_character.get(place, uncovered))}


def _fragments(
    places: Sequence[tuple[int, int, int]], texts: Sequence[str], response: str
) -> Iterator[tuple[slice, Range]]:
    """Place the tokens that are parts of characters, of which Ollama gives no bytes, between their neighbours."""
    for (before, _, start), (after, end, _) in pairwise(places):
        run = slice(before + 1, after)
        if texts[run] and all(_FRAGMENT in text for text in texts[run]):
            written = "".join(response[start:end].split())
            if 0 < len(written) <= len(texts[run]) and not any(map(str.isascii, written)):
                yield run, (start, end)


def _only_places(texts: Sequence[str], response: str, start: int, end: int) -> dict[int, int]:
    """Place tokens with gaps between them. One counts only if its earliest and its latest place are the same."""
    earliest, cursor = {}, start
    for number, text in enumerate(texts):
        word = text.strip()
        if word and (place := response.find(word, cursor, min(cursor + _LONGEST_GAP, end))) >= 0:
            earliest[number], cursor = place, place + len(word)
    certain, cursor = {}, end
    for number in reversed(earliest):
        word = texts[number].strip()
        cursor = response.rfind(word, earliest[number], cursor)
        if cursor == earliest[number]:
            certain[number] = cursor - texts[number].index(word)
    return certain


def _tokens_in(logprobs: object) -> tuple[list[str], list[TokenDoubt | None]]:
    """Return each token's text and doubt. The tokens of one character become one, with the greatest of their doubts."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    texts: list[str] = []
    doubts: list[TokenDoubt | None] = []
    waiting: list[TokenDoubt | None] = []
    before: Mapping[str, Any] = {}
    for entry in map(mapping_in, entries_in(logprobs) or ()):
        if not isinstance(entry.get("token"), str):
            continue
        waiting.append(_doubt(entry, before))
        before = entry
        if text := decoder.decode(_bytes(entry)):
            texts.append(text)
            doubts.append(_greatest(waiting))
            waiting = []
    return texts, doubts


def _greatest(parts: Sequence[TokenDoubt | None]) -> TokenDoubt | None:
    known = [part for part in parts if part]
    if len(known) < len(parts):
        return None
    missing = next((part.missing for part in known if part.missing), None)
    return TokenDoubt(0, 0, max(part.surprise for part in known), max(part.entropy for part in known), missing)


def _logprob(entry: object) -> float | None:
    value = entry.get("logprob") if isinstance(entry, Mapping) else None
    return max(min(value, 0.0), _LEAST_LOGPROB) if isinstance(value, int | float) and not math.isnan(value) else None


def _bytes(entry: Mapping[str, Any]) -> bytes:
    """A token's bytes. Its text alone cannot hold a part of a character."""
    given = entry.get("bytes")
    if given and isinstance(given, list) and all(type(byte) is int and 0 <= byte < 256 for byte in given):
        return bytes(given)
    return str(entry["token"]).encode(errors="replace")


def _doubt(entry: Mapping[str, Any], before: Mapping[str, Any]) -> TokenDoubt | None:
    """The token's surprise, and a lower bound of the entropy: no unlisted token is likelier than the last listed."""
    own = _logprob(entry)
    listed = [value for value in map(_logprob, list_in(entry, "top_logprobs")) if value is not None]
    if own is None or not (own or listed):  # llama.cpp gives a bare 0 for a token that a draft model wrote
        return None

    missing: Missing | None = None
    if listed and own not in listed and entry["top_logprobs"] == before.get("top_logprobs"):
        listed, missing = [], "logprob_gaps"  # SGLang gives drafted tokens the list of the one before them
    top = listed or [own]
    if "temperature" in entry:
        own, *top = _before_temperature(own, top, entry["temperature"])
        missing = "raw_logprobs"
    rest = _unlisted_share(top)
    if len(top) < ALTERNATIVES and rest > _NEGLIGIBLE:
        missing = missing or "logprob_alternatives"
    unlisted = max(-min(top), -math.log(rest)) * rest if rest else 0.0
    return TokenDoubt(0, 0, -own, unlisted - sum(math.exp(value) * value for value in top), missing)


def _unlisted_share(top: Iterable[float]) -> float:
    return max(1 - sum(map(math.exp, top)), 0.0)


def _before_temperature(own: float, top: Sequence[float], temperature: object) -> list[float]:
    """Undo a temperature, as far as a short list allows. The unlisted tokens had more than this gives them."""
    if not (isinstance(temperature, int | float) and 0 < temperature < 1):
        return [own, *top]
    rest = _unlisted_share(top)
    if rest < _ROUNDING:
        rest = 0.0
    likeliest_unlisted = min(math.exp(min(top)), rest) or 1.0
    total = sum(math.exp(value * temperature) for value in top) + rest * likeliest_unlisted ** (temperature - 1)
    return [value * temperature - math.log(total) for value in (own, *top)]
