"""Tells what a sentence asserts from what it denies, or offers as one of several guesses."""

from __future__ import annotations

import re
from typing import NamedTuple

_BREAK = re.compile(
    r"((?<!\d),|,(?! ?\d)|[;()\uff0c\uff1b、\u2014]| [-\u2013] "
    r"|\b(?=(?:but|although|though|while|whereas|because|since|which|who|that|and (?:not|has|is|was|it))\b)|(?=而))"
)
_CONTRAST = re.compile(
    r"\b(?:not(?! only)|never|neither|nor|than|instead of|unlike|as opposed to|nicht|pas|\u043d\u0435)\b(?! \d+ ?%)"
    r"|不是|并非|^\W*between\b(?! \d)",
    re.I,
)
_DENIAL = re.compile(
    r"\b(?:is|are|was|were|did|does|do|has|have|can|could) ?(?:not(?! only)|never|no longer)\b|n['\u2019]t\b"
    r"|\bis (?:wrong|incorrect)\b|で[はも](?:な[いく]|ありません)|じゃな|नहीं|아니|아닙",
    re.I,
)
_BELIEF = re.compile(r"\b(?:(?:many|some|people|often|might) (?:think|thought|assumed?|believed?)|mistake\w*)\b", re.I)
_OR = re.compile(r"\b(?:or(?! (?:so|more|less)\b)|oder|ou|или)\b|或者?|还是|または")
_FRAME = re.compile(r"\b(?:is|are|was|were|be|to|on|in|at|by|for|from|with|as|when|called|used|can)\b|:")
_LEAD_IN = re.compile(r"^(?:(?:it|is|was|could|might|may|be|maybe|perhaps|possibly|to|on|in|at|by|from) )*")
_SHORT = 3


class Assertion(NamedTuple):
    """A sentence without what it denies."""

    clauses: list[str]
    """What it asserts."""
    guesses: list[list[str]]
    """Each group of alternatives that it joins with "or"."""

    @property
    def text(self) -> str:
        return ", ".join(self.clauses)


def claim_of(sentence: str, question: str = "") -> Assertion:
    """Sort a sentence's clauses. A denial that the question has too is kept: it only restates what was asked."""
    sentence = re.split(r", (?:so|therefore|thus)\b(?=.{4})", sentence)[-1]
    sentence = re.sub(r"\(or (?!maybe|perhaps|possibly)[^()]{0,80}\)", "", sentence)
    sentence = re.sub(r"(?:, ?|\()(?=or\b)", " ", re.sub("(?<=ではなく)", ";", sentence))
    claim = Assertion([], [])
    for part in _BREAK.split(sentence)[::2]:
        clause = _asserted(part, question).strip()
        options = [option.strip() for option in _OR.split(clause) if option.strip()]
        if len(options) > 1:
            _add_guesses(claim, options)
        elif any(map(str.isalnum, clause)):
            claim.clauses.append(clause)
    return claim


def _add_guesses(claim: Assertion, options: list[str]) -> None:
    """Add the alternatives on both sides of "or", with those listed before them. The words around them are asserted."""
    while claim.clauses and not _FRAME.search(options[0]) and len(options[0].split()) <= _SHORT:
        options.insert(0, claim.clauses.pop())
    start = max((match.end() for match in _FRAME.finditer(options[0]) if match.end() < len(options[0])), default=0)
    lead = len(_LEAD_IN.findall(options[-1])[0])
    end = next((match.start() for match in _FRAME.finditer(options[-1]) if match.start() > lead), None)
    claim.clauses.extend(filter(None, (options[0][:start], options[-1][end:] if end else "")))
    claim.guesses.append([options[0][start:], *options[1:-1], options[-1][:end]])


def _asserted(clause: str, question: str) -> str:
    if _BELIEF.search(clause):
        return ""
    if _DENIAL.search(clause):
        return clause if _DENIAL.search(question) or re.search(r"\b(?:not|never)\b", question) else ""
    contrast = _CONTRAST.search(clause)
    if not contrast or re.match(r"(?i)than (?:\d|any)", clause[contrast.start() :]):
        return clause
    restated = " ".join(clause[contrast.start() :].split()[:3])
    return clause if " or " not in question and " " in restated and restated in question else clause[: contrast.start()]


def is_guarded(text: str) -> bool:
    """Say whether a text has a denial or an "or". In a gold answer, such as a title, these are just words."""
    return bool(_DENIAL.search(text) or _CONTRAST.search(text) or _OR.search(text))
