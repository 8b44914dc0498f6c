"""Tells a question with one short answer from a request to explain, list or advise."""

from __future__ import annotations

import re
from collections.abc import Sequence

from rfs_guardrail.checks.recall.mentions import Mention
from rfs_guardrail.settings import INSTRUCTION
from rfs_guardrail.text.sentences import sentences

_BROAD = re.compile(
    r"\b(?:explain|describe|discuss|compare|contrast|summari[sz]e|outline|analy[sz]e|suggest|recommend|advise|brainstorm"
    r"|generate|create|design|develop|provide|list|why|tell me (?:\w+ ){0,2}about|teach me|help me|walk me|tips|advice"
    r"|examples?|ideas|ways to|steps to|pros and cons|differences? between"
    r"|what (?:are )?some|what should|should (?:i|we)"
    r"|(?:name|give(?: me)?) (?:an?|some|several|two|three|four|five|ten|\d+)"
    r"|how (?:do|does|did|can|could|would|should|to|is|are)"
    r"|erkl\u00e4r\w*|beschreib\w*|warum|expliqu\w*|d\u00e9cri\w*|pourquoi"
    r"|explic\w*|por qu\u00e9|spiega\w*|perch\u00e9"
    r"|\u043e\u0431\u044a\u044f\u0441\u043d\w*|\u043f\u043e\u0447\u0435\u043c\u0443)\b"
    r"|\u89e3\u91ca|\u4e3a\u4ec0\u4e48|\u4ecb\u7ecd|\u5982\u4f55|\u8aac\u660e|\u306a\u305c",
    re.IGNORECASE,
)
_WANTS_ONE = re.compile(
    r"\b(?:who|whom|whose|which|when|where|what (?!are|should)|how (?:many|much|old|long|far))", re.I
)
_PERSONAL = re.compile(r"\b(?:i|me|my|we|our|your?)\b", re.IGNORECASE)
_POLITE = re.compile(
    r"(?:(?:can|could) you )?(?:tell|remind) me|do you (?:know|call)|(?:would|do) you find", re.IGNORECASE
)
_YES_OR_NO = re.compile(r"\W*(?:is|are|was|were|do|does|did|has|have|can|could|will|would|may)\b(?!.* or )", re.I)
_ASKS_FOR_ONE = re.compile(r"[?\uff1f]|\bwhat\b|^\W*(?:name|state)\b", re.IGNORECASE)
_SETS_A_TASK = re.compile(r"\b(?:pretend|role-?play|act as|imagine|translate)\b", re.IGNORECASE)
_BARE_ANSWER = 4  # words
_SHORT_ANSWER = 400  # characters
_LOOKED_AT = 2_000


def pointed_question(asked: str, answer: str, mentions: Sequence[Mention]) -> str | None:
    """The sentence that asks for one short answer, if there is one. In other replies, most words are a free choice."""
    asked = asked.replace(INSTRUCTION, "").strip()[-_LOOKED_AT:]
    parts = sentences(asked) or [asked]
    question = next((part for part in parts if part.endswith(("?", "\uff1f"))), parts[0])
    broad, narrow = _BROAD.search(question), _WANTS_ONE.search(question)
    if broad and not (narrow and narrow.start() < broad.start() - 12):  # "Which Greek letter is used to describe ..."
        return None
    has_subject = any(mention.definite and mention.weight == 1 for mention in mentions)
    asks = bool(narrow) or question.endswith(("?", "\uff1f")) or len(answer.split()) <= _BARE_ANSWER
    impersonal = asks and not _PERSONAL.search(_POLITE.sub("", question))
    return question if has_subject or (impersonal and len(answer) <= _SHORT_ANSWER) else None


def is_question_of_fact(question: str, request: str, answer: str) -> bool:
    """Say whether a pointed question plainly asks for a name, a number or the like. In doubt it does not.

    A writer can be sure of bad advice, of a role's lines, and of the words that follow a wrong "Yes".
    """
    question = _POLITE.sub("", question)
    if _PERSONAL.search(question) or _SETS_A_TASK.search(request[:_LOOKED_AT]) or _YES_OR_NO.match(question):
        return False
    is_a_lookup = len(answer.split()) <= _BARE_ANSWER and ":" not in question  # as in "capital of Peru"
    return is_a_lookup or bool(_WANTS_ONE.search(question) or _ASKS_FOR_ONE.search(question))
