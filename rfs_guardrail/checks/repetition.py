"""Finds an answer that has broken down into one sign, word or sentence over and over."""

from __future__ import annotations

import re

from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.finding import Finding, quoted
from rfs_guardrail.text.numbers import numbers_in

_MOST_REPEATS = 7
_REPEATED = re.compile(rf"(.{{1,200}}?)\1{{{_MOST_REPEATS},}}", re.DOTALL)
_LOOKED_AT = 4_000  # characters; a model that loops does so to the end
_LONG_LOOP = 200
_LONGEST_NUMBER = 40


def repetition_in(trace: Trace, question: str) -> list[Finding]:
    """Find something that stands eight times in a row, and fills half of the answer or is long. It may be asked for."""
    answer, asked = trace.text("answer"), question[-_LONG_LOOP:].casefold()
    end = trace.steps[-1].end if answer else 0
    start = end - min(len(answer), _LOOKED_AT)
    for match in _REPEATED.finditer(trace.response, start, end):
        unit, length = match[1].strip(), len(match[0])
        is_figure = not unit.strip("0123456789,. ") and (length < max(_LONGEST_NUMBER, len(answer)) or "," in unit)
        is_asked_for = unit.strip(",.").casefold() in asked and any(
            one.value > _MOST_REPEATS for one in numbers_in(asked)
        )
        if not unit or is_figure or is_asked_for:
            continue
        is_layout = not unit.strip("-=_|: ") and length < _LONG_LOOP  # a rule, as under a table's header
        if (2 * length >= end - start and not is_layout) or (length >= _LONG_LOOP and any(map(str.isalpha, unit))):
            sentence = f"It repeats {quoted(unit)} {length // len(match[1])} times in a row."
            return [Finding(match.start(), match.end(), "repeated", sentence)]
    return []
