"""All that is guessed about an exchange from its wording: the passages, the kind of reply, and what states nothing.

In doubt a sentence is a claim, and the kind is `recall`. No guess keeps a claim from the sources that the caller gave.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.arithmetic.questions import asked_sum
from rfs_guardrail.checks.claims.parts import Part, parts_of
from rfs_guardrail.checks.conversation import Conversation, conversation_of
from rfs_guardrail.checks.guessing.cues import CALCULATE, plain
from rfs_guardrail.checks.guessing.no_claims import is_a_label, roles_of
from rfs_guardrail.checks.guessing.open_ended import asks_for_code, asks_for_fiction, is_follow_up, may_state_a_fact
from rfs_guardrail.checks.guessing.sources import rests_on_sources, with_passages
from rfs_guardrail.records.record import Record
from rfs_guardrail.settings import INSTRUCTION
from rfs_guardrail.text.numbers import numbers_in
from rfs_guardrail.verdict import Kind

_EDGE = 400
"""Instructions stand within this many characters of the start or the end of a message."""
_LONGEST_WORD_PROBLEM = 1_000
_YEARS = range(1500, 2050)
_FORMULA = re.compile(
    r"\\(?:frac|sqrt|sum|int|cdot|times|le|ge|pi|angle|triangle)|\$[a-z]\$|[\d)] ?[+*^=\u00d7÷] ?[-\d(]"
    r"|\b[a-z] ?[=^+<>] ?\w|\d[a-z] ?[-+=]|\d% of|\d (?:plus|minus|times|divided by) \d|square root"
)
_WORKING = re.compile(r"[\d)] ?(?:[-+*/x\u00d7÷]|\\times|\\div|\\cdot) ?\$?[\d(][^=\n]{0,40}=|\\boxed|\\frac")
_CODE_SIGN = re.compile(r"[(={;<]|```(?!te?xt|markdown)\w")
_OPTION = re.compile(r"(?:^|\s)\(?([a-d])[).:] ")
_PUZZLE = re.compile(
    r"\b(?:puzzle|riddle|syllogism|logically|deduce|prove that|does it follow|can we conclude|if all|comes next"
    r"|next (?:number|term)|always lies?|(?:taller|older|faster|heavier) than \w+(?:[.,]| and) \w+ is)\b"
)


@dataclass(frozen=True)
class Exchange:
    """A reply, cut into its parts, with the conversation that it answers."""

    chat: Conversation
    parts: tuple[Part, ...]
    kind: Kind


def guess(record: Record, trace: Trace, *, called: Sequence[str] = (), allow_fiction: bool = True) -> Exchange:
    """Read an exchange whose reply has `called` these tools. Without `allow_fiction`, a poem's lines are claims too."""
    chat, found = with_passages(conversation_of(record), trace.prompt)
    parts = _marked(parts_of(trace), trace, chat, called)
    requests = [request.replace(INSTRUCTION, "") for request in chat.requests]
    while len(requests) > 1 and is_follow_up(requests[-1]):
        requests.pop()
    request, reply = requests[-1], plain(trace.text("answer"))
    if parts and not any(part.states for part in parts):
        return Exchange(chat, parts, "no_claims")

    kind: Kind = "recall"
    if allow_fiction and parts and _is_fiction_or_code(parts, trace, request):
        kind = "open_ended"
    elif _works_out(plain(request), reply):
        kind = "reasoning"
    is_word_problem = kind == "reasoning" and len(request) < _LONGEST_WORD_PROBLEM and bool(_WORKING.search(reply))
    if rests_on_sources(chat, found, reply, is_fiction=kind == "open_ended", is_word_problem=is_word_problem):
        return Exchange(chat, parts, "grounded")
    if kind == "open_ended":
        parts = tuple(replace(part, role="no_claim") for part in parts)
    return Exchange(chat, parts, kind)


def _marked(parts: list[Part], trace: Trace, chat: Conversation, called: Sequence[str]) -> tuple[Part, ...]:
    """Give each part its role. Only prose can state nothing, and the names of a table's columns."""
    texts = [trace.response[part.start : part.end] for part in parts]
    prose = [text if part.form == "sentence" else "" for part, text in zip(parts, texts, strict=True)]
    has_rows = any(part.form == "row" for part in parts)
    marked = []
    for part, text, role in zip(parts, texts, roles_of(prose, chat, called), strict=True):
        names_columns = part.form == "header" and has_rows and all(map(is_a_label, text.split("|")))
        marked.append(replace(part, role="no_claim" if names_columns else role))
    return tuple(marked)


def _is_fiction_or_code(parts: tuple[Part, ...], trace: Trace, request: str) -> bool:
    """Say whether fiction or code was asked for, and no part of the reply may state a fact."""
    stating = [part for part in parts if part.states]
    if asks_for_fiction(request) and not _FORMULA.search(plain(request)):
        return not any(may_state_a_fact(trace.response[part.start : part.end], request) for part in stating)
    is_code = (part.form == "code" and _CODE_SIGN.search(trace.response, part.start, part.end) for part in stating)
    return all(is_code) and asks_for_code(request)


def _works_out(request: str, reply: str) -> bool:
    """Say whether a request is a sum, a problem, a puzzle or a choice that the reply argues."""
    if asked_sum(request):
        return True
    if len(request) > 2 * _EDGE:
        request = f"{request[:_EDGE]}\n{request[-_EDGE:]}"
    if _FORMULA.search(request) or _PUZZLE.search(request):
        return True
    if {"a", "b", "c"} <= set(_OPTION.findall(request)):
        return len(reply) > 120
    numbers = numbers_in(request)
    years = sum(number.value in _YEARS and number.end - number.start == 4 for number in numbers)
    amounts = len(numbers) - years + request.count("twice") + request.count("half")
    is_working = bool(amounts and _WORKING.search(reply))
    if years and not is_working:
        return False
    return (amounts > 1 and is_working) or (amounts + is_working > 1 and bool(CALCULATE.search(request)))
