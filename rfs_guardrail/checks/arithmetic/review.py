"""Does the arithmetic of a reply again, and follows each slip to the answer."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cached_property

from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.arithmetic.code import without_programs
from rfs_guardrail.checks.arithmetic.equations import Equation, equations, mentions, stated_values
from rfs_guardrail.checks.arithmetic.evaluation import Token, is_number
from rfs_guardrail.checks.arithmetic.questions import (
    Problem,
    asked_problem,
    asked_sum,
    asks_nothing_else,
    is_near_miss,
    is_only_answer,
    reply_to,
    solutions_in,
)
from rfs_guardrail.checks.arithmetic.step_cues import step_cues
from rfs_guardrail.checks.finding import Finding
from rfs_guardrail.text.numbers import MOST_DIGITS

_CORRECTED_WITHIN = 160  # characters
_QUESTION_READ = 2000  # its last characters, in which a modulus or a base is looked for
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
    """The question is itself a sum or a linear equation, and the reply's one answer to it is right."""
    step_cues: tuple[dict[str, float], ...] = ()


def redo_arithmetic(trace: Trace, question: str, *, with_cues: bool = False) -> Arithmetic:
    """Work out every sum in the reasoning and the answer again, and the question too if it is one."""
    text, context = without_programs(trace.response), question[-_QUESTION_READ:]
    found = [
        (index, equation)
        for index, step in enumerate(trace.steps)
        for equation in equations(text, step.start, step.end, context)
    ]
    answer = trace.steps[trace.reasoning_steps :]
    start, end = (answer[0].start, answer[-1].end) if answer else (len(text), len(text))
    reply = Arithmetic()
    if work := asked_sum(question):
        answered = reply_to(work, question, text, start, end)
        if answered and (asks_nothing_else(question, work) or is_near_miss(answered)):
            reply = _of_sum(answered, question, text, found)
    elif problem := asked_problem(question):
        reply = _of_problem(problem, question, text, start, end)
    slips = _Working(text, question, found, start).findings(settled=reply.answer_confirmed)
    findings = {(finding.start, finding.end): finding for finding in slips}
    for finding in reply.findings:
        if not any(low < finding.end and finding.start < high for low, high in findings):
            findings[finding.start, finding.end] = finding
    confirmed = {*reply.confirmed, *(equation.span for _, equation in found if equation.right)}
    if findings:
        confirmed -= _built_on_slips(found)
    return Arithmetic(
        tuple(findings[span] for span in sorted(findings)),
        tuple(sorted(confirmed - findings.keys())),
        reply.answer_confirmed and not findings,
        step_cues(trace, context, found) if with_cues else (),
    )


def _built_on_slips(found: list[tuple[int, Equation]]) -> set[tuple[int, int]]:
    """The results that were worked out from a wrong value. Their own sums may be right, but that confirms nothing."""
    wrong: set[Fraction] = set()
    spans = set()
    for _, equation in found:
        if not equation.right or not wrong.isdisjoint(_operands(equation)):
            wrong.add(abs(equation.stated))
            spans.add(equation.span)
    return spans


def _of_sum(reply: Equation, question: str, text: str, found: list[tuple[int, Equation]]) -> Arithmetic:
    if reply.right:
        return Arithmetic(confirmed=(reply.span,), answer_confirmed=True)
    origin = next((index for index, equation in found if equation.stated == reply.stated), None)
    return Arithmetic((Finding(*reply.span, "miscalculated", _told(reply, question, text), origin),))


def _of_problem(problem: Problem, question: str, text: str, start: int, end: int) -> Arithmetic:
    findings, confirmed = [], []
    for answer, right in solutions_in(problem, text, start, end):
        span = answer[0].start, answer[-1].end
        if right:
            confirmed.append(span)
        else:
            equation = _quoted([*problem.left, *problem.right], question)
            sentence = f"It says that {problem.unknown} is {_quoted(answer, text)}, but that does not solve {equation}."
            findings.append(Finding(*span, "miscalculated", sentence))
    is_settled = bool(confirmed) and not findings and is_only_answer(problem, confirmed[-1], text, end)
    return Arithmetic(tuple(findings), tuple(confirmed), is_settled)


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
        """The findings for the slips that stand. Those of the reasoning do not count if the answer is `settled`."""
        slips: dict[tuple[Fraction, Fraction], list[tuple[int, Equation]]] = {}
        for index, one in self.found:
            if not one.right:
                slips.setdefault((one.value, one.stated), []).append((index, one))
        for repeats in list(slips.values())[-_MOST_SLIPS:]:
            origin, first = repeats[0]
            if self._is_corrected(repeats[-1][1]):
                continue
            if said := next((one for _, one in repeats if one.span[0] >= self.answer_start), None):
                yield self._finding(said, said.span, origin)
            elif not settled:
                yield from self._followed(first, origin)

    def _finding(self, slip: Equation, span: tuple[int, int], origin: int) -> Finding:
        return Finding(*span, "miscalculated", _told(slip, self.text, self.text), origin)

    def _later(self, value: Fraction, offset: int) -> list[tuple[int, int]]:
        return [span for span in self._mentions.get(abs(value), ()) if span[0] >= offset]

    def _after(self, slip: Equation) -> list[Equation]:
        end = slip.span[1]
        return [one for _, one in self.found if one.work[0].start >= end]

    def _is_corrected(self, slip: Equation) -> bool:
        """Whether the right value is given for the same sum afterwards, or anywhere in the answer."""
        before = [one for _, one in self.found if self.answer_start <= one.span[0] < slip.work[0].start]
        others = [*before, *self._after(slip)]
        if any(one.right and one.value == slip.value and _operands(one) == _operands(slip) for one in others):
            return True
        right, wrong = self._later(slip.value, slip.span[1]), self._later(slip.stated, slip.span[1])
        if not right or slip.value == -slip.stated:
            return False
        if wrong and wrong[-1] > right[-1]:
            return False
        if slip.span[0] < self.answer_start and slip.value not in self._given:
            return True
        following = stated_values(self.text, slip.span[1], min(slip.span[1] + _CORRECTED_WITHIN, len(self.text)))
        return (
            bool(following)
            and following[0].value == slip.value
            and (following[0].is_result or slip.stated in self._given)  # the wrong value may be the user's
            and not following[0].is_worked
        )

    def _followed(self, slip: Equation, origin: int) -> list[Finding]:
        """Mark what a slip in the reasoning leads to in the answer. Unless that is its own value, mark the slip too."""
        later = self._after(slip)
        tainted, sound = {abs(slip.stated): None}, set(self._given)
        for one in later:
            if not tainted.keys().isdisjoint(_operands(one)):
                tainted[abs(one.stated)] = None
            elif one.right:
                sound.add(abs(one.stated))
        for value in tainted:
            if value not in sound and (spans := self._later(value, self.answer_start)):
                marked = [spans[-1]] if value == abs(slip.stated) else [slip.span, spans[-1]]
                return [self._finding(slip, span, origin) for span in marked]
        unused = not self._later(slip.stated, slip.span[1])
        if unused and later:
            return []
        return [self._finding(slip, slip.span, origin)]


def _operands(equation: Equation) -> set[Fraction]:
    return {token.numeral.value for token in equation.work if token.numeral}


def _told(slip: Equation, source: str, response: str) -> str:
    """The sentence for a slip whose work is written in `source`."""
    right = _written(slip.value)
    if any(token.kind == "remainder" for token in slip.result):
        dividend, divisor = (token.numeral.value * token.scale for token in slip.work if token.numeral)
        right = f"{dividend // divisor} remainder {_written(dividend % divisor)}"
    elif slip.result[-1].kind == "%" and is_number(slip.result) and abs(slip.value) <= abs(slip.stated) * 10:
        right = f"{_written(slip.value * 100)}%"
    return f"It says that {_quoted(slip.work, source)} is {_quoted(slip.result, response)}, but that is {right}."


def _written(value: Fraction) -> str:
    """A value as a person would write it, with "about" if it had to be rounded."""
    if value.denominator == 1 and abs(value) < 10**MOST_DIGITS:
        return f"{value.numerator:,}" if abs(value) >= 10_000 else str(value)
    decimal = Decimal(value.numerator) / Decimal(value.denominator)
    if not 1e-6 < abs(decimal) < 1e15:
        return f"about {decimal:.4g}"
    text = f"{decimal:.{max(4, 3 - decimal.adjusted())}f}".rstrip("0").rstrip(".")
    return text if Fraction(text) == value else f"about {text}"


def _quoted(tokens: list[Token], source: str) -> str:
    start, end = tokens[0].start, max(token.end for token in tokens)
    text = source[start:end][:300].lower().replace("$", "")
    for pattern, plain in _PLAIN:
        text = re.sub(pattern, plain, text)
    return text.strip()
