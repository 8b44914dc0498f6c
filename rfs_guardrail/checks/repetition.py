"""Finds an answer that has broken down into one sign, word or sentence over and over."""

from __future__ import annotations

import re

from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.finding import Finding, quoted
from rfs_guardrail.text.numbers import numbers_in

_REPEATED = re.compile(r"(.{1,200}?)\1{7,}", re.DOTALL)
_LOOKED_AT = 4_000  # characters; a model that loops does so to the end
_LONG_LOOP = 200
_LONGEST_NUMBER = 40


def repetition_in(trace: Trace, question: str) -> list[Finding]:
    """Find something that stands eight times in a row, if it is the whole answer or a long run of words."""
    answer = trace.text("answer")
    end = trace.steps[-1].end if answer else 0
    counts = {number.value for number in numbers_in(question[-_LOOKED_AT:])}
    for match in _REPEATED.finditer(trace.response, end - min(len(answer), _LOOKED_AT), end):
        unit, length = match[1].strip(), len(match[0])
        repeats = length // len(match[1])
        is_asked_for = not counts.isdisjoint({repeats, repeats + 1})  # the last one may lack its separator
        is_a_figure = unit.isdecimal() and length < _LONGEST_NUMBER
        is_a_rule = not unit.strip("-=_") and length < _LONG_LOOP
        if is_asked_for or is_a_figure or is_a_rule:
            continue
        is_all = len(answer.rstrip(".\u2026")) - length < len(match[1])
        if is_all or (length >= _LONG_LOOP and any(map(str.isalpha, unit))):
            return [
                Finding(match.start(), match.end(), "repeated", f"It repeats {quoted(unit)} {repeats} times in a row.")
            ]
    return []
