"""Does the arithmetic of a reply again, and follows each slip to the answer."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.arithmetic.agreement import is_number
from rfs_guardrail.checks.arithmetic.asked import asked_sum, reply_to
from rfs_guardrail.checks.arithmetic.equations import Equation, equations
from rfs_guardrail.checks.arithmetic.numerals import written
from rfs_guardrail.checks.arithmetic.sentences import without_code
from rfs_guardrail.checks.arithmetic.stance import redefines, taken_back
from rfs_guardrail.checks.arithmetic.stated import mentions
from rfs_guardrail.checks.arithmetic.tokens import Token
from rfs_guardrail.checks.finding import Finding

_IN_ANSWER = 0.97
_UNTRACED = 0.6
_MOST_SLIPS = 20
_PLAIN = (
    (r"\\text\w*\{([^{}]*)\}|\{(,)\}", r"\1\2"),
    (r"\^\{(\w+)\}", r"^\1"),
    (r"\^\{([^{}]+)\}", r"^(\1)"),
    (r"\\sqrt\{([^{}]+)\}", r"√(\1)"),
    (r"\\[dt]?frac\{([\w.,]+)\}\{([\w.,]+)\}", r"\1/\2"),
    *[(r"\\[dt]?frac\{([^{}]+)\}\{([^{}]+)\}", r"(\1)/(\2)")] * 2,
    (r"\\times|\\cdot", "\u00d7"),
    (r"\\div", "÷"),
    (r"<<[^<>]*>>|\\(?:left|right|text\w*|math\w+|boxed|[()!,;])|(?<![0-9)])\*\*|[\\{}&]", ""),
    (r"\s+", " "),
    (r"^(add|subtract|multiply|divid)e? ", r"\1ing "),
    (r"^(?=(?:sum|product|quotient|difference|average|mean|square|cube|factorial) (?:root )?(?:of|between))", "the "),
)


@dataclass(frozen=True)
class Arithmetic:
    findings: tuple[Finding, ...] = ()
    confirmed: tuple[tuple[int, int], ...] = ()
    """The spans of the results that were worked out again and are right."""
    answer_confirmed: bool = False
    """The question is itself a sum, and the reply gives its right value."""


def redo_arithmetic(trace: Trace, question: str) -> Arithmetic:
    """Work out every sum in the reasoning and the answer again, and the question too if it is one."""
    text = without_code(trace.response)
    found = [(index, one) for index, step in enumerate(trace.steps) for one in equations(text, step.start, step.end)]
    answer = trace.steps[trace.reasoning_steps :]
    work = asked_sum(question) if answer else None
    reply = reply_to(work, text, answer[0].start, answer[-1].end) if work else None
    settled = bool(reply and reply.right)
    working = _Working(text, question, found, answer[0].start if answer else len(text))
    findings = {(finding.start, finding.end): finding for finding in working.findings(settled=settled)}
    if reply and not reply.right and not any(low < reply.span[1] and reply.span[0] < high for low, high in findings):
        origin = next((index for index, one in found if one.stated == reply.stated), None)
        findings[reply.span] = Finding(*reply.span, "miscalculated", _told(reply, question, text), origin)
    confirmed = {one.span for one in (*(one for _, one in found), reply) if one and one.right}
    return Arithmetic(tuple(findings[span] for span in sorted(findings)), tuple(sorted(confirmed)), settled)


@dataclass
class _Working:
    """The equations of a response, each with the index of its step."""

    text: str
    question: str
    found: list[tuple[int, Equation]]
    answer_start: int

    @cached_property
    def _mentions(self) -> dict[Fraction, list[tuple[int, int]]]:
        return mentions(self.text)

    @cached_property
    def _given(self) -> set[Fraction]:
        return set(mentions(self.question))

    def findings(self, *, settled: bool) -> Iterator[Finding]:
        """One finding for each slip that stands. Those of the reasoning do not count if the answer is `settled`."""
        slips: dict[tuple[Fraction, Fraction], list[tuple[int, Equation]]] = {}
        for index, one in self.found:
            if not one.right:
                slips.setdefault((one.value, one.stated), []).append((index, one))
        if not slips or redefines(self.question):
            return
        for repeats in list(slips.values())[-_MOST_SLIPS:]:
            origin, first = repeats[0]
            if self._is_corrected(repeats[-1][1]):
                continue
            if said := next((one for _, one in repeats if one.span[0] >= self.answer_start), None):
                yield self._finding(said, said.span, _UNTRACED if settled else _IN_ANSWER, origin)
            elif not settled and (finding := self._followed(first, origin)):
                yield finding

    def _finding(self, slip: Equation, span: tuple[int, int], risk: float, origin: int) -> Finding:
        return Finding(*span, "miscalculated", _told(slip, self.text, self.text), origin, risk=risk)

    def _later(self, value: Fraction, offset: int) -> list[tuple[int, int]]:
        return [span for span in self._mentions.get(abs(value), ()) if span[0] >= offset]

    def _after(self, slip: Equation) -> list[Equation]:
        end = slip.span[1]
        return [one for _, one in self.found if one.work[0].start >= end]

    def _is_corrected(self, slip: Equation) -> bool:
        if any(
            one.right and one.value == slip.value and _operands(one) == _operands(slip) for one in self._after(slip)
        ):
            return True
        right, wrong = self._later(slip.value, slip.span[1]), self._later(slip.stated, slip.span[1])
        if not right or slip.value == -slip.stated:
            return False
        if taken_back(self.text, slip.span[1]):
            return not wrong or wrong[-1] < right[-1]
        return (
            slip.span[0] < self.answer_start and slip.value not in self._given and (not wrong or wrong[-1] < right[-1])
        )

    def _followed(self, slip: Equation, origin: int) -> Finding | None:
        """The finding for a slip in the reasoning: on the value that it leads to in the answer, if there is one."""
        later = self._after(slip)
        tainted, sound = {abs(slip.stated): None}, set(self._given)
        for one in later:
            if not tainted.keys().isdisjoint(_operands(one)):
                tainted[abs(one.stated)] = None
            elif one.right:
                sound.add(abs(one.stated))
        for value in tainted:
            if value not in sound and (spans := self._later(value, self.answer_start)):
                return self._finding(slip, spans[-1], _IN_ANSWER, origin)
        unused = not self._later(slip.stated, slip.span[1])
        if taken_back(self.text, slip.span[1]) or (unused and later):
            return None
        return self._finding(slip, slip.span, _UNTRACED, origin)


def _operands(equation: Equation) -> set[Fraction]:
    return {token.numeral.value for token in equation.work if token.numeral}


def _told(slip: Equation, source: str, response: str) -> str:
    """The sentence for a slip whose work is written in `source`."""
    right = written(slip.value)
    if any(token.kind == "remainder" for token in slip.result):
        dividend, divisor = (token.numeral.value * token.scale for token in slip.work if token.numeral)
        right = f"{dividend // divisor} remainder {written(dividend % divisor)}"
    elif slip.result[-1].kind == "%" and is_number(slip.result) and abs(slip.value) <= abs(slip.stated) * 10:
        right = f"{written(slip.value * 100)}%"
    return f"It says that {_quoted(slip.work, source)} is {_quoted(slip.result, response)}, but that is {right}."


def _quoted(tokens: list[Token], source: str) -> str:
    start, end = tokens[0].start, max(token.end for token in tokens)
    text = source[start:end][:300].lower().replace("$", "")
    for pattern, plain in _PLAIN:
        text = re.sub(pattern, plain, text)
    return text.strip()
