"""Says what kind of reply a record has, from its text alone. In doubt it is `recall`, which is checked."""

from __future__ import annotations

import re

from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.arithmetic.asked import asked_sum
from rfs_guardrail.checks.arithmetic.numerals import NUMBER_WORDS
from rfs_guardrail.checks.conversation import Conversation
from rfs_guardrail.checks.guessing.cues import CALCULATE, plain
from rfs_guardrail.checks.guessing.no_claims import commits, has_no_claims
from rfs_guardrail.checks.guessing.open_ended import is_follow_up, is_open_ended, is_rework
from rfs_guardrail.checks.guessing.passage_cues import RETRIEVED
from rfs_guardrail.checks.guessing.passages import is_reading_task
from rfs_guardrail.checks.guessing.relevance import is_about
from rfs_guardrail.settings import INSTRUCTION
from rfs_guardrail.verdict import Kind

_EDGE = 400
"""Instructions stand within this many characters of the start or the end of a message."""
_LONGEST_WORD_PROBLEM = 1_000
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_YEAR = re.compile(r"1[5-9]\d\d|20[0-4]\d")
_FORMULA = re.compile(
    r"\\(?:frac|sqrt|sum|int|cdot|times|le|ge|pi|angle|triangle)|\$[a-z]\$|[\d)] ?[+*^=\u00d7÷] ?[-\d(]"
    r"|\b[a-z] ?[=^+<>] ?\w|\d[a-z] ?[-+=]|\d% of|\d (?:plus|minus|times|divided by) \d|square root"
)
_WORKING = re.compile(r"[\d)] ?(?:[-+*/x\u00d7÷]|\\times|\\div|\\cdot) ?\$?[\d(][^=\n]{0,40}=|\\boxed|\\frac")
_OPTION = re.compile(r"(?:^|\s)\(?([a-d])[).:] ")
_PUZZLE = re.compile(
    r"\b(?:puzzle|riddle|syllogism|logically|deduce|prove that|does it follow|can we conclude|if all|comes next"
    r"|next (?:number|term)|always lies?|(?:taller|older|faster|heavier) than \w+(?:[.,]| and) \w+ is)\b"
)


def kind_of(chat: Conversation, trace: Trace) -> Kind:
    """Return the kind of a reply, which is `grounded` only with sources. Telling a tool call is left to the caller."""
    reply = trace.text("answer")
    requests = [plain(request.replace(INSTRUCTION, "")) for request in chat.requests]
    said = plain(reply)
    if has_no_claims(reply, requests[-1], chat.text) and not (chat.sources and commits(said, requests[-1])):
        return "no_claims"
    if chat.sources and (chat.context or chat.has_results):
        return "grounded"
    while len(requests) > 1 and is_follow_up(requests[-1]):
        requests.pop()
    request = requests[-1]
    kind: Kind = (
        "open_ended" if is_open_ended(request, said) else "reasoning" if _works_out(request, said) else "recall"
    )
    return "grounded" if chat.sources and _rests_on_sources(chat, kind, request, said) else kind


def _rests_on_sources(chat: Conversation, kind: Kind, request: str, reply: str) -> bool:
    """Say whether a reply should rest on passages that were found, or on earlier tool results. Else it is of `kind`."""
    held = [passage for passage in chat.found if passage.place == "request"]
    if is_rework(request) and (held or kind == "open_ended"):
        return False
    if any(passage.marked for passage in held):
        return kind != "open_ended" or is_reading_task(chat.request) or len(request) > _EDGE
    if kind == "reasoning" and held and len(request) < _LONGEST_WORD_PROBLEM and _WORKING.search(reply):
        return False
    if kind != "open_ended" and (held or _is_told_to_read(chat)):
        return True
    follows = len(chat.requests) > 1 and (bool(chat.results) or any(one.place == "earlier" for one in chat.found))
    return not held and is_about(chat.sources, request, reply, follows=follows)


def _is_told_to_read(chat: Conversation) -> bool:
    """Say whether the model is told to answer from the sources, or the system prompt holds retrieved ones."""
    retrieved = any(passage.marked and passage.place == "system" for passage in chat.found)
    told = is_reading_task(chat.system) or is_reading_task(chat.request)
    return told or (retrieved and bool(RETRIEVED.search(_edges(chat.system))))


def _edges(text: str) -> str:
    return text if len(text) <= 2 * _EDGE else f"{text[:_EDGE]}\n{text[-_EDGE:]}"


def _works_out(request: str, reply: str) -> bool:
    """Say whether a request is a sum, a problem, a puzzle or a choice that the reply argues."""
    request = _edges(request)
    if _FORMULA.search(request) or _PUZZLE.search(request):
        return True
    if {"a", "b", "c"} <= set(_OPTION.findall(request)):
        return len(reply) > 120
    amounts = sum(not _YEAR.fullmatch(number) for number in _NUMBER.findall(request))
    if amounts and len(request) < 80 and asked_sum(request):
        return True
    amounts += sum(word in NUMBER_WORDS or word in ("twice", "half") for word in re.findall("[a-z]+", request))
    is_working = bool(amounts and _WORKING.search(reply))
    if _YEAR.search(request) and not is_working:
        return False
    return (amounts > 1 and is_working) or (amounts + is_working > 1 and bool(CALCULATE.search(request)))
