"""Reduces a reply in prose to what it adds to the question, so that two wordings can be compared."""

from __future__ import annotations

import re
from typing import NamedTuple

from rfs_guardrail.text.answers.clauses import claim_of
from rfs_guardrail.text.answers.names import Phrase, phrases, qualified
from rfs_guardrail.text.answers.words import MONTHS, among, is_number, words

_ASKS_WHY = re.compile(r"\b(?:why|explain|describe|how (?:do|does|did|can|to|is|are))\b", re.I)
_ASKS_WHEN = re.compile(r"^\W*when\b|\b(?:what|which) (?:year|date|day)\b", re.I)
_ASKS_NAME = re.compile(r"\b(?:who|whom|where|capital|city|country|state)\b", re.I)
_ASIDE = re.compile(
    r"\W*(?:in|on|at|as|after|during|according|based|with|for|while|(?:al)?though|\w+ed|(?:\w+ )?known as)\b", re.I
)
_FEW = 3


class Gist(NamedTuple):
    """What is new in a reply."""

    key: tuple[Phrase, ...]
    """Its names if it has any, or else all its new phrases."""
    words: tuple[str, ...]
    """All the new words around them."""
    definite: bool
    """Whether another key would be another answer. A long explanation may only be worded differently."""
    mentions: tuple[str, ...] = ()
    """The words of the whole sentence, as the answer may be in another clause."""


def gist_of(sentence: str, question: str) -> Gist:
    """Take the gist from the first main clause that says something new."""
    claim = claim_of(sentence, question)
    if _ASKS_WHEN.search(question) and (date := _date(claim.clauses, question)):
        return Gist((Phrase(date, proper=True),), date, definite=True)
    explains = bool(_ASKS_WHY.search(question))
    clauses = [claim.text] if explains else sorted(claim.clauses, key=lambda one: bool(_ASIDE.match(one)))
    news = [new for clause in clauses if (new := _new(clause, question))]
    if not news or (claim.guesses and not any(_names(new) for new in news)):
        return Gist((), (), definite=False)
    new = next((new for new in news if _names(new)), news[0]) if re.match(r"(?i)\W*who", question) else news[0]
    names = () if explains else _names(new)
    said = tuple(word for phrase in new for word in phrase.words)
    mentions = words(", ".join([*claim.clauses, *(option for guess in claim.guesses for option in guess)]))
    return Gist(names or new, said, bool(names) or (len(said) <= _FEW and not explains), mentions)


def same_gist(first: Gist, second: Gist) -> bool | None:
    """Say whether two replies give the same answer. None if their words do not tell."""
    if not first.key or not second.key:
        return None
    if _within(first, second) or _within(second, first):
        return True
    pairs = ((first, second), (second, first))
    shared = any(_found(phrase, b.mentions or b.words) for a, b in pairs for phrase in a.key)
    return False if first.definite and second.definite and not shared else None


def _new(clause: str, question: str) -> tuple[Phrase, ...]:
    """Return a clause's new phrases. "Australian" is not new to a question about Australia."""
    stems = tuple(word[:-1] for word in words(question) if len(word) > 5)
    new = [one for one in phrases(clause, question) if not all(word.startswith(stems) for word in one.words)]
    if len(new) > 1 and not new[1].proper and not _ASKS_NAME.search(question):
        opening = (*new[0].words, *new[1].words)
        if len(new[0].words) == 1 and words(clause)[: len(opening)] == opening:  # the capital only opens the sentence
            new[:2] = [Phrase(opening, proper=False)]
    return tuple(new)


def _names(new: tuple[Phrase, ...]) -> tuple[Phrase, ...]:
    return tuple(phrase for phrase in new if phrase.proper and not all(map(is_number, phrase.words)))


def _date(clauses: list[str], question: str) -> tuple[str, ...]:
    asked = words(question)
    dates = (tuple(w for w in words(one) if (is_number(w) or w in MONTHS) and w not in asked) for one in clauses)
    return next(filter(None, dates), ())


def _within(first: Gist, second: Gist) -> bool:
    return all(_found(phrase, second.words) for phrase in first.key)


def _found(phrase: Phrase, said: tuple[str, ...]) -> bool:
    return all(among(word, said) for word in phrase.words) and not qualified(said, phrase.words)
