"""Checks the reply to a question that is itself a sum, or an equation in one unknown."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain, islice

from rfs_guardrail.checks.arithmetic.code import without_programs
from rfs_guardrail.checks.arithmetic.equations import (
    Equation,
    Stated,
    formula_spans,
    holds_otherwise,
    is_numbering,
    is_withheld,
    mentions,
    stated_values,
)
from rfs_guardrail.checks.arithmetic.evaluation import (
    Token,
    agrees,
    changes_system,
    evaluate,
    is_exactly,
    is_fraction,
    is_number,
    readings,
)
from rfs_guardrail.checks.arithmetic.formulas import Formula, formulas, opening_part, tokenise
from rfs_guardrail.checks.arithmetic.vocabulary import CONNECTIVES, words
from rfs_guardrail.text.answers.final import final_answer
from rfs_guardrail.text.numbers import Number, numbers_in
from rfs_guardrail.text.sentences import sentence_spans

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
_NAMES = ("9/11", "24/7", "7/7", "20/20", "50/50", "7-11", "9-5", "4x4", "2x4", "80/20", "360/365")
_NO_MATHS = words("word stop , line is about bullet unknown ( )")
_PLAIN_WORDS = words(
    "solve find for the value of equation following what is if given that when löse nach auf resuelve résous 解方程 "
    "please thanks thank you there help me in advance quick quickly hurry urgent asap bitte danke gracias merci "
    "answer reply respond give tell write return output put end use with it a an and as your this be keep now final "
    "just only no nothing else without short brief briefly concise simple plain number numeric digits result line "
    "sentence word words text explain explanation show work working steps step by think reason json format boxed "
    "homework"
)
"""A request in these words asks for the value itself. Any other word may ask for another form of it, or for a hint."""
_ABOUT_THE_ASKER = ("i'm ", "i am ", "my ", "it's for ", "this is for ")
_CLAUSE_END = re.compile(r"[.,;:!?\n\uff1f。]")
_READ_IN_PART = ("±", "\\pm", "+/-", "\\overline", "\\bar", "\\dot{", "\u0305")
_NEAR = Fraction(1, 5)
_BRIEF_REPLY = 32  # characters
_MARKUP = " \t*_$\"'\\([{"
_NEGATION = re.compile(r"(?:\bnot|n['\u2019]t|\bnever|\bnicht|不是)(?P<between>[^.,;:!?\n]{0,40})$", re.IGNORECASE)
_FLOAT_ERROR = Fraction(1, 10**9)


def asked_sum(question: str) -> list[Token] | None:
    """The calculation that a question asks for, if it asks for no other."""
    if len(question) > _LONGEST_QUESTION:
        return None
    question = without_programs(question)
    spans = formula_spans(question, 0, len(question))
    with_maths = list(islice((span for span in spans if _has_maths(tokenise(question, *span))), 2))
    if len(with_maths) != 1:
        return None
    start, end = with_maths[0]
    if any(low >= end and question.endswith("?", low, high) for low, high in spans):
        return None  # the sum is only a step towards what is asked
    tokens = tokenise(question, start, end)
    for token in tokens:  # a clause may come first: "I'm on the clock, what is 17 times 24?"
        if _has_maths([token]):
            break
        if token.text in (",", ":"):
            start = token.end
    lead = _LEAD.match(question, start, end)
    start = lead.end() if lead else start
    if tail := _TAIL.search(question, start, end):
        end = tail.start() + question.startswith("!?", tail.start())
    tokens = tokenise(question, start, end)
    found = list(formulas(tokens))
    if len(found) != 1 or found[0].before or tokens[-1].kind == "word" or question[start:end] in _NAMES:
        return None
    work = found[0].tokens
    if {token.text for token in work[1::2]} in ({"-"}, {"/"}) and len(work) > 3 and " " not in question[start:end]:
        return None  # a date, a telephone number or a formation
    return None if is_number(work) or evaluate(work) is None else work


def asks_nothing_else(question: str, maths: list[Token]) -> bool:
    """Whether the sentence with the maths, and those after it, leave it certain what the answer is to be."""
    start = max((low for low, _ in sentence_spans(question) if low <= maths[0].start), default=0)
    rest = f"{question[start : maths[0].start]}.{question[max(token.end for token in maths) :]}"
    allowed = _PLAIN_WORDS | {token.text for token in maths if token.kind == "unknown"}
    for clause in _CLAUSE_END.split(rest.lower().replace("\u2019", "'")):
        request = _TAIL.sub("", _LEAD.sub("", clause, count=1))
        said = "".join(char if char.isalpha() else " " for char in request).split()
        if not (allowed.issuperset(said) or request.startswith(_ABOUT_THE_ASKER)):
            return False
    return True


def is_near_miss(reply: Equation) -> bool:
    """Whether a wrong value is too close to the right one to be another form of it, and is no rounding of it either."""
    is_round = reply.stated.denominator == 1 and reply.stated % 10 == 0
    return not reply.right and not is_round and abs(reply.stated - reply.value) <= abs(reply.value) * _NEAR


def _has_maths(tokens: list[Token]) -> bool:
    """Whether tokens hold digits or an operator. "One" and the hyphen are too often part of plain prose."""
    for token in tokens:
        is_hyphen = token.kind == "-" == token.text
        is_spelled = token.kind == "number" and token.text[0].isascii() and token.text[0].isalpha()
        if not (token.kind in _NO_MATHS or is_hyphen or is_spelled):
            return True
    return False


def reply_to(work: list[Token], question: str, text: str, start: int, end: int) -> Equation | None:
    """The asked sum with the reply's value for it. None if that is neither surely right nor surely wrong."""
    value = evaluate(work)
    if value is None or end - start > _LONGEST_REPLY:
        return None
    operands = {abs(evaluate([token]) or 0) for token in work if token.numeral} - {abs(value)}
    found = [one for one in _claimed_values(text, start, end) if one.is_result or abs(one.value) not in operands]
    fitting = [one for one in found if agrees(work, one.tokens, rough=one.is_rough)]
    final, is_marked = _final_value(text, start, end, found)
    if final and not (fitting or is_marked or _is_presented(text, final) or end - start <= _BRIEF_REPLY):
        final = None  # a number in passing: "Run this with Python 3"
    if final is None and not fitting:  # several fields or cells, none of which is right
        presented = [one for one in found if _is_presented(text, one)]
        final = min(presented, key=lambda one: abs(one.value - value), default=None)
    if final is None:
        return None
    if final.is_worked and final not in fitting:  # the working may come after the result
        nearest = min((one for one in found if one.is_result), key=lambda one: abs(one.value - value))
        if abs(nearest.value) not in mentions(text[nearest.span[1] : end]):
            final = nearest
    equation = Equation(work, final.tokens, value, final.value, right=final in fitting)
    if equation.right:
        others = [one for one in found if one not in fitting and abs(one.value) not in operands]
        return equation if is_exactly(value, final.tokens) and _stands_firm(text, final.span, others) else None
    if fitting and not is_marked:
        return None  # the right value is given, and the other number may be an aside
    if (is_fraction(work) and final.tokens[-1].units) or changes_system(work, final.tokens):
        return None  # a date, or another measure
    if _gives_remainder(work, found) or holds_otherwise(equation, f"{question}\n{text[start:end]}"):
        return None
    return equation


def _claimed_values(text: str, start: int, end: int) -> list[Stated]:
    """The stated values, without list numbers, steps such as "take away 3", and those asked about or denied."""
    claimed = []
    for one in stated_values(text, start, end):
        negation = _NEGATION.search(text, max(one.span[0] - 12, 0), one.span[0])
        is_denied = negation and not negation["between"].strip(_MARKUP)
        is_item = (
            is_numbering(text, *one.span)
            and one.value < 10
            and len(text[one.span[1] : end].strip()) > 1
            and "\n" in text[start:end]
        )
        is_pronoun = one.tokens[0].text == "one" and not one.is_result
        sign = one.tokens[0]
        is_a_step = sign.kind in "+-" and sign.text[0].isalpha() and sign.text not in ("minus", "negative")
        if not (is_denied or is_item or is_pronoun or is_a_step or is_withheld(text, one.span[1])):
            claimed.append(one)
    return claimed


def _is_presented(text: str, value: Stated) -> bool:
    """Whether a value is a result, or opens a line, a field or a cell."""
    before = text[max(value.span[0] - 12, 0) : value.span[0]].rstrip(_MARKUP)
    return value.is_result or before[-1:] in ("", "\n", ":", "|", ">")


def _final_value(text: str, start: int, end: int, found: list[Stated]) -> tuple[Stated | None, bool]:
    """The value that the reply settles on, and whether it is marked as the answer."""
    answer, is_marked = final_answer(text[start:end].replace('"', " "))
    numbers = numbers_in(answer.rpartition("=")[2])
    if is_marked and numbers:
        named = [
            one for one in found if [number.value for number in numbers_in(text, *one.span)][:1] == [numbers[0].value]
        ]
        if named:
            return named[-1], True
    if not found:
        return None, False
    first = found[0]
    opening = text[start : first.span[0]].strip(_MARKUP + "\n").lower().replace("\u2019", "'")
    closed = text[first.span[1] : first.span[1] + 4].lstrip(_MARKUP).startswith((".", "!", ","))
    if closed and opening in ("", "it's", "it is", "that's", "that is"):
        return first, True
    low = max(low for low, _ in formula_spans(text, start, end) if low <= found[-1].span[0])
    closing = [one for one in found if one.span[0] >= low]
    results = [one for one in closing if one.is_result]
    if results:
        return results[-1], False
    return (closing[0] if len(closing) == 1 else None), False


def _stands_firm(text: str, span: tuple[int, int], others: list[Stated]) -> bool:
    """Whether a right value is the reply's only answer. Any doubt about that keeps it from being confirmed."""
    start, end = span
    if _NEGATION.search(text, max(start - 50, 0), start) or text[end : end + 8].lstrip(_MARKUP).startswith(
        ("is", "was", "would")
    ):
        return False
    line = text.rfind("\n", 0, start)
    return all(one.is_worked or (one.span[0] < line and not _is_presented(text, one)) for one in others)


def _gives_remainder(work: list[Token], found: list[Stated]) -> bool:
    """Whether the work is a division, and the reply has both its whole quotient and what is left over."""
    numbers = [value for token in work if token.numeral and (value := evaluate([token]))]
    if len(numbers) != 2 or evaluate(work) != numbers[0] / numbers[1]:
        return False
    return set(divmod(numbers[0], numbers[1])) <= {one.value for one in found}


@dataclass(frozen=True)
class Problem:
    """An equation in one unknown, whose solution is all that a question asks for."""

    left: list[Token]
    right: list[Token]
    unknown: str

    @property
    def numbers(self) -> set[Fraction]:
        return {token.numeral.value for token in (*self.left, *self.right) if token.numeral}

    def sides_at(self, value: Fraction) -> tuple[list[Fraction], list[Fraction]]:
        """Every reading of each side, with a value put in. A side that has no value there has none."""
        return readings(self._with(self.left, value)), readings(self._with(self.right, value))

    def is_solved_by(self, answer: list[Token]) -> bool | None:
        """Whether an answer is a solution, to its last decimal. None if it is a rougher one, or cannot be put in."""
        value = evaluate(answer)
        if value is None:
            return None
        left, right = self.sides_at(value)
        if not left or not right:
            return None
        if any(abs(a - b) <= _FLOAT_ERROR for a in left for b in right):
            return True
        if [token.kind for token in answer] == ["number", "(", "number", ")"]:
            return None  # a repeating decimal
        if not is_number(answer):
            return self._has_root_near(value, abs(value) * _FLOAT_ERROR)
        step = min(token.numeral.precision for token in answer if token.numeral)
        if step < 1:
            return self._has_root_near(value, step)
        return None if self._has_root_near(value, step / 2) else False

    def _has_root_near(self, value: Fraction, distance: Fraction) -> bool:
        below, above = self._gap(value - distance), self._gap(value + distance)
        return below is not None and above is not None and below * above < 0

    def is_linear(self) -> bool:
        """Whether it has just one solution."""
        gaps = [gap for value in (11, 12, 13, 14) if (gap := self._gap(Fraction(value))) is not None]
        return len(gaps) == 4 and gaps[1] - gaps[0] == gaps[2] - gaps[1] == gaps[3] - gaps[2] != 0

    def _gap(self, value: Fraction) -> Fraction | None:
        left, right = self.sides_at(value)
        return left[0] - right[0] if left and right else None

    def _with(self, side: list[Token], value: Fraction) -> list[Token]:
        tokens = []
        for token in side:
            if token.kind == "unknown":
                number = replace(token, kind="number", numeral=Number(token.start, token.end, value, Fraction(0)))
                tokens += [replace(token, kind="("), number, replace(token, kind=")")]
            else:
                tokens.append(token)
        return tokens


def asked_problem(question: str) -> Problem | None:
    """The equation in one unknown that a question gives, if it asks only to solve it."""
    if len(question) > _LONGEST_QUESTION or "=" not in question:
        return None
    question = without_programs(question)
    tokens = tokenise(question, 0, len(question))
    found = [formula for formula in formulas(tokens) if _has_maths(formula.tokens)]
    if len(found) != 1 or len(found[0].sides()) != 2:
        return None
    if any(token.units[0] not in ("for", "nach", "dollar") for token in found[0].tokens if token.units):
        return None  # a word stands inside it. TeX's sign reads as a dollar.
    (_, left), (relation, right) = found[0].sides()
    for index, token in enumerate(right):
        if {"for", "nach"} & {*token.units}:  # "= 5 for x" ends at the 5
            right = right[: index + 1]
            break
    unknowns = {token.text for token in (*left, *right) if token.kind == "unknown"}
    if len(unknowns) != 1 or not (left and right and relation and relation.kind == "="):
        return None
    unknown = unknowns.pop()
    if len(unknown) != 1 or not unknown.isalpha() or len(left) == 1 == len(right):
        return None
    problem = Problem(left, right, unknown)
    return problem if asks_nothing_else(question, [*left, *right]) and all(problem.sides_at(Fraction(11))) else None


def solutions_in(problem: Problem, text: str, start: int, end: int) -> list[tuple[list[Token], bool]]:
    """The values that a reply finally gives for the unknown, if they all solve the equation or surely none does."""
    if end - start > _LONGEST_REPLY or any(sign in text[start:end] for sign in _READ_IN_PART):
        return []
    spans = formula_spans(text, start, end)
    sentences = [
        [answer for formula in formulas(tokenise(text, *span)) for answer in _assigned(problem.unknown, formula, text)]
        for span in spans
    ]
    answers = next((answers for answers in reversed(sentences) if answers), [])
    found = _claimed_values(text, start, end)
    final, is_marked = _final_value(text, start, end, found)
    if final:
        is_whole_reply = not (text[start : final.span[0]] + text[final.span[1] : end]).strip(_MARKUP + ")]}.\n")
        if is_whole_reply or (is_marked and problem.is_linear()):
            answers = [final.tokens]
    if not answers or any(text.startswith(("i", "j"), answer[-1].end) for answer in answers):
        return []
    if all(problem.is_solved_by(answer) for answer in answers):
        return [(answer, True) for answer in answers]
    others = [one.tokens for one in found if _is_presented(text, one) or abs(one.value) not in problem.numbers]
    offered = [*answers, *chain(*sentences), *others]
    if any(problem.is_solved_by(answer) is not False for answer in offered):
        return []
    closing = {token.text for token in tokenise(text, *spans[-1]) if token.kind == "word"}
    if not problem.is_linear() and not (answers[-1][0].start >= spans[-1][0] and closing <= CONNECTIVES):
        return []  # it may try a value, or rule one out
    return [(answer, False) for answer in answers]


def is_only_answer(problem: Problem, span: tuple[int, int], text: str, end: int) -> bool:
    """Whether the solution at a span is all that was asked for, and no other value is offered after it."""
    later = [one for one in _claimed_values(text, span[1], end) if not one.is_worked]
    others = [one for one in later if abs(one.value) not in problem.numbers and not problem.is_solved_by(one.tokens)]
    return problem.is_linear() and _stands_firm(text, span, others)


def _assigned(unknown: str, formula: Formula, text: str) -> Iterator[list[Token]]:
    """The value in "x = 2", and the last one in "x = 5 - 3 = 2"."""
    (_, first), *rest = formula.sides()
    if [token.text for token in first if token.kind != "("] != [unknown] or not rest:
        return
    if [token.text for token in formula.before[-1:]] == ["of"] and "value" not in (one.text for one in formula.before):
        return  # "the coefficient of x is 3"
    sides = [rest[0][1], *(side for relation, side in rest[1:] if relation and relation.kind != "is")]
    answer = opening_part(sides[-1])
    if evaluate(answer) is not None and not is_withheld(text, answer[-1].end):
        yield answer
