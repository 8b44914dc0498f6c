"""What the reader expected in the place of each mention, as it read another model's text."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Sequence
from typing import NamedTuple

from rfs_guardrail.checks.recall.mentions import EMPTY_WORDS, Mention, TellingWord, in_digits
from rfs_guardrail.text.words import stem

_LONGEST_TOKEN = 24  # characters


class ReadToken(NamedTuple):
    """A token as the reader met it, with the likeliest tokens in its place and their log-probabilities."""

    text: str
    logprob: float
    likeliest: list[tuple[str, float]]


class Opinion(NamedTuple):
    """What the reader makes of one mention."""

    mention: Mention
    gap: float
    """By how many nats it preferred a rival to what was written."""
    certainty: float
    """The rival's share among the tokens that would have said something."""
    support: float
    """The written token's share among those."""
    source: int
    """The offset of the word that this is about."""


def opinions_on(
    mentions: Sequence[Mention], tokens_of: Callable[[TellingWord], list[ReadToken]], known: Collection[str]
) -> list[Opinion]:
    """For each mention, the reader's opinion where it is most against it. `known` has the stems of prompt and reply."""
    prefixes = {form[:length] for form in known for length in range(3, min(len(form), _LONGEST_TOKEN) + 1)} | {*known}
    found = []
    for mention in mentions:
        opinions = [
            Opinion(mention, *_weigh(token, word, place, prefixes), word.start)
            for word in dict.fromkeys((*mention.firsts, *mention.words))
            for place, token in enumerate(tokens_of(word))
        ]
        if opinions:
            worst = max(opinions, key=lambda opinion: opinion.gap * opinion.certainty)
            found.append(worst._replace(support=min(opinion.support for opinion in opinions)))
    return found


def _weigh(token: ReadToken, word: TellingWord, place: int, known: Container[str]) -> tuple[float, float, float]:
    """The gap, certainty and support at one token. Tokens that would only put it differently are set aside."""
    own, rivals, harmless = math.exp(token.logprob), defaultdict[str, float](float), 0.0
    for text, logprob in token.likeliest:
        if text == token.text:
            continue
        if _says_the_same(text, token.text, word):
            own += math.exp(logprob)
        elif _is_rival(text, token.text, place, known):
            rivals[text.strip().casefold()] += math.exp(logprob)
        else:
            harmless += math.exp(logprob)
    rival, room = max(rivals.values(), default=0.0), max(1 - harmless, 1e-3)
    gap = max(math.log(rival / max(own, 1e-9)), 0.0) if rival else 0.0
    return gap, min(rival / room, 1.0), min(own / room, 1.0)


def _says_the_same(other: str, written: str, word: TellingWord) -> bool:
    """Whether a token begins the same word in another case or in digits, or cuts it differently."""
    first, second = (text.strip().casefold() for text in (other, written))
    if in_digits(first) != first or in_digits(second) != second:
        first = in_digits(first)
        return bool(first) and (first.startswith(word.form) or word.form.startswith(first[:1]))
    overlap = first.startswith(second) or word.form.startswith(first)
    return first == second or (first.isalpha() and overlap and min(len(first), len(second)) > 2)


def _is_rival(other: str, written: str, place: int, known: Container[str]) -> bool:
    """Whether a token would have made another mention of the same sort: a number for a number, a name for a name."""
    plain, own = other.strip(), written.strip()
    form = plain.casefold()
    if not plain.isalnum() or not own:
        return False
    if in_digits(own.casefold()).isdecimal():
        return in_digits(form).isdecimal()
    if place:
        return other == plain and plain.isalpha()
    same_sort = (
        plain.isalpha() and plain[0].isupper() == own[0].isupper() and other.startswith(" ") == written.startswith(" ")
    )
    return same_sort and form not in EMPTY_WORDS and form not in known and stem(form) not in known
