"""Checks the reply to a question that is itself a sum."""

from __future__ import annotations

import re

from rfs_guardrail.checks.arithmetic.agreement import agrees, is_fraction, is_number
from rfs_guardrail.checks.arithmetic.equations import Equation
from rfs_guardrail.checks.arithmetic.expressions import evaluate
from rfs_guardrail.checks.arithmetic.phrasing import formulas
from rfs_guardrail.checks.arithmetic.sentences import sentences
from rfs_guardrail.checks.arithmetic.stance import asserted, redefines
from rfs_guardrail.checks.arithmetic.stated import Stated, stated_values
from rfs_guardrail.checks.arithmetic.tokens import Token, tokenise
from rfs_guardrail.text.answers.final import final_answer

_LONGEST_QUESTION = 600
_LONGEST_REPLY = 6000
_LEAD = re.compile(
    r"(?:[\s,:!¿]|(?:hi|hey|hello|ok|okay|so|please|quick|quickly|question|q|can you|could you|tell me|do you know"
    r"|what(?:['\u2019]?s| is| are| does| do you get (?:if|when) you)?|how much (?:is|are)|calculate|compute|evaluate"
    r"|work out|solve|simplify|find|the (?:value|result) of|was (?:ist|ergibt)|wie ?viel (?:ist|sind|ergibt)|berechne"
    r"|combien (?:font|fait)|calcul[ea]|cu[aá]nto (?:es|son)|quanto (?:fa|é)|die|la)\b|计算|请问)*+",
    re.IGNORECASE,
)
_TAIL = re.compile(r"(?:,? please|equals?|make|is|等于多少|是多少|等于几|[\s=?.!\uff1f。]){1,12}$")
_ASIDE = re.compile(
    r"\W*(?:(?:answer|reply|respond|just|only|show|please|think|put|explain|be|thanks|thank|hi|hello|give|end|let's)\b"
    r"[^0-9]*)?",
    re.IGNORECASE,
)
_CHANGES_IT = re.compile(r"nearest|wrong|incorrect|\blie\b|roman|digit|then|remainder|percent|estimate", re.IGNORECASE)
_OPENING = re.compile(r"(?:it['\u2019]s |it is |that['\u2019]s |that is )?[*$]*", re.IGNORECASE)
_STOP = re.compile(r"[*$]*[.!]")
_HEDGED = re.compile(r"\b(?:not|cannot|unable|or|between|remainder|left over|rest)\b|n['\u2019]t\b|\d ?r ?\d", re.I)


def asked_sum(question: str) -> list[Token] | None:
    """The calculation that a question asks for, if it asks for nothing else."""
    if len(question) > _LONGEST_QUESTION:
        return None
    spans = [span for span in sentences(question, 0, len(question)) if not _is_aside(question[slice(*span)])]
    if len(spans) != 1 or not (lead := _LEAD.match(question, *spans[0])):
        return None
    start, end = lead.end(), spans[0][1]
    if tail := _TAIL.search(question, start, end):
        end = tail.start() + (question[tail.start() : tail.start() + 2] == "!?")
    tokens = tokenise(question, start, end)
    found = list(formulas(tokens))
    if len(found) != 1 or found[0].before or tokens[-1].kind == "word":
        return None
    work = found[0].tokens
    if is_number(work) or evaluate(work) is None or redefines(question) or _is_a_name(question[start:end]):
        return None
    return work


def _is_aside(sentence: str) -> bool:
    return bool(_ASIDE.fullmatch(sentence)) and not _CHANGES_IT.search(sentence)


def _is_a_name(text: str) -> bool:
    return text in ("9/11", "24/7", "7/7", "20/20", "50/50", "7-11", "9-5", "4x4", "2x4", "80/20", "360/365")


def reply_to(work: list[Token], text: str, start: int, end: int) -> Equation | None:
    """The asked sum with the reply's value for it. None if the reply gives no one value."""
    value = evaluate(work)
    if value is None or end - start > _LONGEST_REPLY:
        return None
    found = stated_values(text, start, end)
    operands = {token.numeral.value for token in work if token.numeral} - {value}
    fitting = [stated for stated in found if agrees(work, stated.tokens, rough=stated.is_rough)]
    final, marked = _final_value(text, start, end, [one for one in found if one.is_result or one.value not in operands])
    if final is None or _HEDGED.search(text, max(final.span[0] - 40, start), min(final.span[1] + 25, end)):
        return None
    if final in fitting:
        return Equation(work, final.tokens, value, final.value, True) if asserted(text, *final.span) else None
    if (fitting and not marked) or (is_fraction(work) and final.tokens[-1].units):
        return None
    return Equation(work, final.tokens, value, final.value, False) if asserted(text, *final.span) else None


def _final_value(text: str, start: int, end: int, found: list[Stated]) -> tuple[Stated | None, bool]:
    """The value that the reply settles on, and whether it is marked as the answer."""
    answer, marked = final_answer(text[start:end])
    numbers = [match[0] for match in re.finditer(r"[0-9]+", answer.rpartition("=")[2])][:1]
    if marked and numbers:
        named = [one for one in found if re.findall("[0-9]+", text[slice(*one.span)])[:1] == numbers]
        return (named[-1] if named else None), True
    spans = [span for span in sentences(text, start, end) if any(span[0] <= one.span[0] < span[1] for one in found)]
    if not spans:
        return None, False
    numbered = text.startswith("1. ", start)
    if _OPENING.fullmatch(text, start, found[0].span[0]) and _STOP.match(text, found[0].span[1]) and not numbered:
        return found[0], False
    closing = [one for one in found if one.span[0] >= spans[-1][0]]
    results = [one for one in closing if one.is_result]
    return (results[-1] if results else closing[0] if len(closing) == 1 else None), False
