"""Recognises the few requests whose reply has no right or wrong: a poem, a story, a joke, a slogan or code.

A role to play, an opinion, ideas or a letter can all state facts, so their sentences are claims.
"""

from __future__ import annotations

import re

from rfs_guardrail.checks.guessing.cues import (
    CODE,
    COMMON_WORDS,
    CREATIVE,
    FACT,
    FOLLOW_UP,
    MAKE,
    QUESTION,
    SMALL_TALK,
    plain,
)
from rfs_guardrail.text.numbers import numbers_in
from rfs_guardrail.text.sentences import sentences
from rfs_guardrail.text.units import unit_at
from rfs_guardrail.text.words import forms, is_spaceless, words_in

_LONGEST_REQUEST = 300
_LONGEST_FOLLOW_UP = 100
_MOST_WORDS_BETWEEN = 5
_FEW = 3  # "one day" and "three miles" are how tales go
_HOW_TO = re.compile(r"\bhow (?:do|can|would|should) (?:i|you|we)\b|\bhow to\b|\b(?:fix|convert|refactor|debug)\b")
_WANTS_MORE = re.compile(r"\b(?:and (?:tell|say|state|name|include|mention|give|add)|advi[cs]e|tips?|naming|by \w+$)")
_MAY_EXIST = re.compile(r"\b(?:give|tell|any)\b.*\b(?:song|rap|ode|sonnet|motto|slogan)")


def is_follow_up(request: str) -> bool:
    """Say whether a request only asks to change or go on with the last reply."""
    text = plain(request)
    if len(text) > _LONGEST_FOLLOW_UP or not FOLLOW_UP.search(text):
        return False
    return set(forms(SMALL_TALK.remove(FOLLOW_UP.remove(text)))) <= COMMON_WORDS | {"one", "bit", "make"}


def asks_for_fiction(request: str) -> bool:
    """Say whether a request is for a poem or the like, and for nothing else."""
    text = plain(request)
    if len(text) > _LONGEST_REQUEST:
        return False
    verb, thing = MAKE.search(text), CREATIVE.search(text)
    if not verb or not thing or FACT.search(text) or _WANTS_MORE.search(text.rstrip(".")) or _MAY_EXIST.search(text):
        return False
    if not is_spaceless(verb[0]):
        between = forms(text[verb.end() : thing.start()])
        if thing.start() < verb.end() or len(between) > _MOST_WORDS_BETWEEN or "the" in between:
            return False
    first, *others = sentences(text)
    questions = QUESTION.search(text[: verb.start()]) or any("?" in one or QUESTION.search(one) for one in others)
    return not questions and CREATIVE.search(first) is not None


def asks_for_code(request: str) -> bool:
    """Say whether a request is to write or mend a program, and not for a fact that it would print."""
    head = plain(request[:_LONGEST_REQUEST])
    task = head.partition("```")[0]
    is_about_code = bool(CODE.search(task)) or "```" in head
    asks = _HOW_TO.search(task) or (MAKE.search(task) and not task.rstrip().endswith("?"))
    return is_about_code and bool(asks) and not FACT.search(task.replace("calculate", "").replace("explain", ""))


def may_state_a_fact(line: str, request: str) -> bool:
    """Say whether a piece of fiction has a new figure, or a new name where the request is about something real."""
    given = {number.value for number in numbers_in(request)}
    for number in numbers_in(line):
        is_a_figure = line[number.start].isdigit() or (number.value > _FEW and bool(unit_at(line, number.end)[0]))
        if is_a_figure and number.value not in given:
            return True
    return bool(_names(request)) and bool(_names(line) - set(forms(request)))


def _names(text: str) -> set[str]:
    """The words with a capital that open neither a line nor a sentence."""
    pieces = (piece for line in text.splitlines() for piece in sentences(line))
    words = (word for piece in pieces for word in words_in(piece)[1:])
    return {word.form for word in words if word.text[0].isupper() and len(word.text) > 1}
