"""Compares an answer with a reference or with other samples: as a choice, a number, a formula, a date or a name."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import cache
from string import ascii_uppercase
from typing import NamedTuple

from rfs_guardrail.text.answers.clauses import claim_of, is_guarded
from rfs_guardrail.text.answers.final import final_answer
from rfs_guardrail.text.answers.formulas import is_formula, same_formula, written_alike
from rfs_guardrail.text.answers.gists import Gist, gist_of, same_gist
from rfs_guardrail.text.answers.names import names
from rfs_guardrail.text.answers.numerals import plain_digits
from rfs_guardrail.text.answers.quantities import Quantity, quantities, same_quantity, sole_quantity, spelled_plainly
from rfs_guardrail.text.answers.results import results
from rfs_guardrail.text.answers.sentences import LONGEST, answering, closing, is_worked
from rfs_guardrail.text.answers.words import ISO_DATE, MONTHS, is_number, words

Comparison = Callable[[int, int], bool | None]
"""Whether the samples at two indices give the same answer. None if that cannot be told."""

_EXACT_FORM = re.compile(r"\\(?:[dt]?frac|sqrt|pi)|[\u221a\u03c0]|\d\s*\^\s*\{?\d|\di\b")
_ASKS_AMOUNT = re.compile(
    r"\bhow (?:many|much|long|far|old|tall|high|fast|big|deep|heavy)\b|多少|\b(?:what is|what's) [-\d]|\bwhat "
    r"(?:is |was )?(?:the )?(?:\w+ )?(?:number|temperature|percentage|population|height|speed|distance|point|root)\b",
    re.I,
)


def matches(
    answer: str, gold: str, *, marked: bool = True, tolerance: float = 0.0, algebra: bool = True, question: str = ""
) -> bool:
    """Say whether an answer gives the gold one.

    `marked` is False for a closing sentence, whose last number counts and not its first. Without `algebra`, formulas
    match only if they are written alike. That is quick, and needs no extra.
    """
    equal = same_formula if algebra else written_alike
    answer, gold, question = answer[: 2 * LONGEST].strip(), gold[:LONGEST].strip(), question[-2 * LONGEST :]
    if based := re.fullmatch(r"(\d+)_\{?(\d+)\}?", gold):  # a number in another base, which may go unsaid
        return re.findall(r"\d+", re.sub("[\u2080-\u2089]+", "", answer)) in ([based[1]], [*based.groups()])
    if not answer or answer == gold:
        return bool(answer)
    if (wanted := sole_quantity(gold)) and not _EXACT_FORM.search(plain_digits(gold)):
        if _EXACT_FORM.search(plain_digits(answer)) and equal(answer, spelled_plainly(gold).strip("$%")):
            return True
        given = results(answer, question, first=marked, year=None if answer[0].isdigit() else wanted.is_year)
        return any(same_quantity(quantity, wanted, tolerance) for quantity in given)
    if is_formula(gold) and not ISO_DATE.fullmatch(gold):
        return equal(answer, gold)
    literal = is_guarded(gold) or words(gold) in (("yes",), ("no",))
    return names(answer if literal else claim_of(answer, question).text, gold, question)


def chosen_letter(answer: str, choices: Sequence[str]) -> str | None:
    """Return the choice that an answer names, by its letter or by its text."""
    letters = ascii_uppercase[: len(choices)]
    answer = re.sub(r"\\text\w*|[{}$]", "", answer).strip()
    by_letter = re.match(rf"\W*([{letters}])(?:\W*$|[.):,]| [-(\u2013])", answer)
    by_letter = by_letter or re.search(rf"(?:\(|\b(?:[Oo]ption|[Cc]hoice|is) )([{letters}])\b(?! [a-z])", answer)
    if by_letter:
        return by_letter[1]
    said = f" {' '.join(words(answer[-4 * LONGEST :]))} "
    named = [
        (len(choice), letter)
        for letter, choice in zip(letters, choices, strict=False)
        if f" {' '.join(words(choice))} " in said
    ]
    return max(named)[1] if named else None


def agreeing(
    texts: Sequence[str], choices: Sequence[str] | None = None, *, algebra: bool = True, question: str = ""
) -> list[list[int]]:
    """Group the indices of the texts by their answer. The question's words tell what is new in each text."""
    return camps_of(len(texts), comparison(texts, choices, algebra=algebra, question=question))


def camps_of(count: int, same: Comparison) -> list[list[int]]:
    """Group samples. Each joins the first camp in which it agrees with a member and differs from none."""
    camps: list[list[int]] = []
    for index in range(count):
        for camp in camps:
            if all(same(index, other) is not False for other in camp) and any(same(index, other) for other in camp):
                camp.append(index)
                break
        else:
            camps.append([index])
    return camps


def comparison(
    texts: Sequence[str], choices: Sequence[str] | None = None, *, algebra: bool = True, question: str = ""
) -> Comparison:
    """Return a function that compares two of the texts. Each text is read once."""
    question = question[-2 * LONGEST :]
    stated = [_stated(text, choices, question) for text in texts]
    same = cache(lambda first, second: _same(first, second, algebra))
    return lambda first, second: same(stated[max(first, second)], stated[min(first, second)])


class _SampleAnswer(NamedTuple):
    """A sample's answer."""

    text: str
    exact: bool = False
    """Whether the text is the answer alone, and no sentence around it."""
    quantity: Quantity | None = None
    gist: Gist = Gist((), (), definite=False)


def _stated(text: str, choices: Sequence[str] | None, question: str) -> _SampleAnswer:
    answer, marked = final_answer(text)
    if choices and (letter := chosen_letter(answer, choices)):
        return _SampleAnswer(letter, exact=True)
    if ruling := re.match(r"(?i)\W*(yes|no)\s*(?:[,.!;\u2014]|$)", answer if marked else text):
        return _SampleAnswer(ruling[1].lower(), exact=True)
    worked = not marked and is_worked(text, question)
    if not marked:
        answer = closing(text) if worked else next(iter(answering(text, question)), "")
    answer = answer[:LONGEST].rstrip(".")
    if is_formula(answer) and not sole_quantity(answer) and (marked or not worked):
        return _SampleAnswer(answer, exact=True)
    gist = gist_of(answer, question)
    numeric = worked or sole_quantity(answer) or _about_a_number(answer, gist, question)
    given = results(answer, question, first=marked or (not worked and bool(question)), year=False) if numeric else []
    return _SampleAnswer(answer, marked and len(answer.split()) <= 4, given[0] if given else None, gist)


def _about_a_number(answer: str, gist: Gist, question: str) -> bool:
    """Say whether a sentence's point is a number: one was asked for, or it has one number and no name."""
    nameless = not any(phrase.proper and not is_number(phrase.words[0]) for phrase in gist.key)
    numbers = quantities(answer) if any(map(is_number, gist.words)) else []
    if not question:
        return any(not quantity.is_year for quantity in results(answer, first=False)) and not {*MONTHS} & {
            *words(answer)
        }
    lone = len(numbers) == 1 and not {*MONTHS} & {*gist.words}
    return bool(_ASKS_AMOUNT.search(question)) or (nameless and (lone or is_worked("", question)))


def _same(first: _SampleAnswer, second: _SampleAnswer, algebra: bool) -> bool | None:
    if first.text and first.text == second.text:
        return True
    if first.quantity and second.quantity:
        return same_quantity(first.quantity, second.quantity) or same_quantity(second.quantity, first.quantity)
    if (first.quantity or second.quantity) and not all(one.exact or quantities(one.text) for one in (first, second)):
        return False
    pairs = [(a.text, b.text) for a, b in ((first, second), (second, first)) if b.exact and a.text]
    if (first.exact and second.exact) or not (first.gist.key and second.gist.key):
        if any(matches(answer, gold, algebra=algebra) for answer, gold in pairs):
            return True
        return False if all(one.exact or one.quantity for one in (first, second)) else None
    return same_gist(first.gist, second.gist)
