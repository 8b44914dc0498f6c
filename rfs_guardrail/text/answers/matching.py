"""Says whether two answers are the same: as choices, numbers, formulas, dates or names.

`gives_answer` compares a statement with a reference. `same_answer` tries two replies as each other's reference.
"""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Sequence
from functools import cache
from string import ascii_uppercase
from typing import NamedTuple

from rfs_guardrail.errors import MissingExtraError
from rfs_guardrail.text.answers.final import final_answer
from rfs_guardrail.text.answers.names import Phrase, among, has_name, is_number, phrases, words
from rfs_guardrail.text.answers.quantities import quantities, sole_quantity, spelled_plainly
from rfs_guardrail.text.answers.statements import (
    LONGEST,
    answering,
    assertion_of,
    closing,
    is_guarded,
    is_worked,
    results,
)
from rfs_guardrail.text.dates import dates_in, month_number, times_in, without_dates
from rfs_guardrail.text.units import Quantity, same_quantity
from rfs_guardrail.text.words import forms, script_of, words_in

Comparison = Callable[[int, int], bool | None]
"""Whether the samples at two indices give the same answer. None if that cannot be told."""

_NOTATION = re.compile(r"\\[a-z]|[\^=]|^(?!\d{3}0s$|\d{4} ?- ?\d{4}$)(?=\D*\d)[-\d\s.,()\[\]+*/a-z]*$")
_EXACT_FORM = re.compile(r"\\(?:[dt]?frac|sqrt|pi)|[\u221a\u03c0]|(?<!10)(?<=\d)\s*\^\s*\{?\d|\di\b")
_TYPESETTING = re.compile(r"\\left|\\right|\\text\w*|(?<=\\)[dt](?=frac)|\\[()!,]|[${}]")
_LETTER = re.compile(
    r"^\W*([A-Z])(?:\W*$|[):,*]|\.(?! ?[A-Z]\.)| [-(\u2013])|(?:\(|\b(?:[Oo]ption|[Cc]hoice|is) )([A-Z])\b(?! [a-z])"
)
_ASKS_AMOUNT = re.compile(
    r"\bhow (?:many|much|long|far|old|tall|high|fast|big|deep|heavy)\b|多少|\b(?:what is|what's) [-\d]|\bwhat "
    r"(?:is |was )?(?:the )?(?:\w+ )?(?:number|temperature|percentage|population|height|speed|distance|point|root)\b",
    re.I,
)
_ASKS_WHY = re.compile(r"\b(?:why|explain|describe|how (?:do|does|did|can|to|is|are))\b", re.I)
_OPENS_AN_ASIDE = ("in", "on", "at", "as", "after", "during", "according", "based", "with", "for", "while", "although")
_FEW = 3  # words


class _Compared(NamedTuple):
    """What a reply answers."""

    clause: str = ""
    """The words that state it."""
    keys: tuple[str, ...] = ()
    """The answer alone: the names in that clause if it has any, or else all that it adds to the question."""
    definite: bool = False
    """Whether other keys would be another answer. An explanation may only be worded differently."""
    sentence: str = ""
    """The whole sentence, since the answer may be in another clause after all."""
    quantity: Quantity | None = None

    @classmethod
    def bare(cls, text: str) -> _Compared:
        return cls(text, (text,), definite=True)


def same_answer(
    first: str, second: str, question: str = "", *, choices: Sequence[str] | None = None, algebra: bool = False
) -> bool | None:
    """Say whether two replies give the same answer. None if their words do not tell.

    With `algebra`, formulas may be written differently. That is slow, and needs the `calibrate` extra.
    """
    return comparison([first, second], choices, algebra=algebra, question=question)(0, 1)


def comparison(
    texts: Sequence[str], choices: Sequence[str] | None = None, *, algebra: bool = False, question: str = ""
) -> Comparison:
    """Return `same_answer` for any two of many replies. Each is read once."""
    answers = [_answer_of(text, choices, question[-LONGEST:]) for text in texts]
    same = cache(lambda first, second: _same(first, second, algebra))
    return lambda first, second: same(answers[max(first, second)], answers[min(first, second)])


def has_one_answer(reply: str, choices: Sequence[str] | None = None, question: str = "") -> bool:
    """Say whether a reply comes to a name, a number or the like, from which another reply could differ."""
    answer = _answer_of(reply, choices, question[-LONGEST:])
    return answer.definite or answer.quantity is not None


def agreeing(
    texts: Sequence[str], choices: Sequence[str] | None = None, *, algebra: bool = False, question: str = ""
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


def gives_answer(
    statement: str,
    reference: str,
    question: str = "",
    *,
    first: bool = True,
    tolerance: float = 0.0,
    algebra: bool = False,
) -> bool:
    """Say whether a statement gives a short answer. Its `first` number counts, or else its last."""
    statement, reference = statement[:LONGEST].strip(), reference[:LONGEST].strip()
    if not statement or statement == reference:
        return bool(statement)
    if is_date(reference):
        return _gives_date(statement, reference, question)
    wanted = sole_quantity(reference)
    if wanted and not _EXACT_FORM.search(reference):
        if _EXACT_FORM.search(statement) and _same_formula(statement, spelled_plainly(reference).strip("$%"), algebra):
            return True
        given = results(statement, question, first=first, year=None if statement[0].isdigit() else wanted.is_year)
        return any(same_quantity(quantity, wanted, tolerance) for quantity in given)
    if is_formula(reference):
        return _same_formula(statement, reference, algebra)
    if words(reference) in (("yes",), ("no",)):
        return words(statement)[:1] == words(reference)
    if not is_guarded(reference):
        statement = assertion_of(statement, question).text
    return has_name(_TYPESETTING.sub("", statement), _TYPESETTING.sub("", reference), question)


def is_date(text: str) -> bool:
    """Say whether a text is a date, with or without a time, and nothing else."""
    dates = [date for date in dates_in(text) if date.readings and not date.may_be_fraction]
    return len(dates) == 1 and forms(without_dates(text)) in ([], ["t"])


def is_formula(text: str) -> bool:
    """Say whether a text is mathematical notation with no words in it."""
    if "\\begin" in text:
        return True
    text = text.replace("\\text{", "\\")
    names = (word for word in words_in(text) if text[word.start - 1 : word.start] != "\\")
    wordy = any(len(word.text) > 2 and word.text.isascii() and word.text.isalpha() for word in names)
    return bool(_NOTATION.search(text)) and not wordy and not is_date(text)


def ruling_of(text: str) -> str | None:
    """Return the "yes" or "no" with which a text opens. "No one" and "yes/no" are neither."""
    for word in words_in(text, 0, 20)[:1]:
        if word.form in ("yes", "no") and not text[word.end :].lstrip(" /")[:1].isalnum():
            return word.form
    return None


def letter_in(answer: str, count: int) -> str | None:
    """Return the letter by which an answer names one of so many choices."""
    for match in _LETTER.finditer(_TYPESETTING.sub("", answer).strip()):
        letter = match[1] or match[2]
        if letter in ascii_uppercase[:count]:
            return letter
    return None


def chosen_letter(answer: str, choices: Sequence[str]) -> str | None:
    """Return the choice that an answer names, by its letter or by its text."""
    by_letter = letter_in(answer, len(choices))
    if by_letter:
        return by_letter
    said = f" {' '.join(words(_TYPESETTING.sub('', answer[-2 * LONGEST :])))} "
    named = [
        (len(choice), letter)
        for letter, choice in zip(ascii_uppercase, choices, strict=False)
        if f" {' '.join(words(choice))} " in said
    ]
    return max(named)[1] if named else None


def _gives_date(statement: str, reference: str, question: str) -> bool:
    """A time counts if both have one. Spreadsheets put midnight after a date that has none."""
    given, wanted = (
        {minute for time in times_in(text) for minute in time.readings} - {0, 12 * 60}
        for text in (statement, reference)
    )
    if wanted and given.isdisjoint(wanted):
        return False
    asserted = statement if is_date(statement) or not is_guarded(statement) else assertion_of(statement, question).text
    days = {day for date in dates_in(asserted) for day in date.readings}
    for day in dates_in(reference)[0].readings:
        if day.year is None and any(other._replace(year=None) == day for other in days):
            return True
        if day in days or (day._replace(year=None) in days and str(day.year) in f"{statement} {question}"):
            return True
    return False


def _same_formula(answer: str, reference: str, algebra: bool) -> bool:
    if not algebra:
        return "".join(_TYPESETTING.sub("", answer).split()) == "".join(_TYPESETTING.sub("", reference).split())
    try:
        from math_verify import parse, verify
    except ImportError as error:
        raise MissingExtraError("math-verify", "calibrate") from error

    limit = 5 if threading.current_thread() is threading.main_thread() else None  # its time limit uses signals
    answer = re.sub(r"\u221a\(?(\d+)\)?", r"\\sqrt{\1}", answer).replace("\u03c0", "\\pi ").rstrip(".")
    spellings = [answer, f"${answer}$"] if "$" in answer or "\\(" in answer else [f"${answer}$"]
    wanted = parse(f"${reference.strip('$')}$", parsing_timeout=limit)
    return any(verify(wanted, parse(one, parsing_timeout=limit), timeout_seconds=limit) for one in spellings)


def _answer_of(reply: str, choices: Sequence[str] | None, question: str) -> _Compared:
    text, marked = final_answer(reply)
    letter = chosen_letter(text, choices) if choices else None
    picked = letter or ruling_of(text if marked else reply)
    if picked:
        return _Compared.bare(picked)
    worked = not marked and is_worked(reply, question)
    if worked:
        text = closing(reply)
    elif not marked:
        text = next(iter(answering(reply, question)), "")
    text = text[:LONGEST].rstrip(".")
    if is_date(text) or (is_formula(text) and not sole_quantity(text) and not worked):
        return _Compared.bare(text)
    is_bare = marked and len(text.split()) <= _FEW + 1 and not is_guarded(text)
    answer = _Compared.bare(text) if is_bare else _gist_of(text, question)
    if worked or sole_quantity(text) or _is_about_a_number(text, answer, question):
        given = results(text, question, first=marked or (not worked and bool(question)), year=False)
        answer = answer._replace(quantity=given[0] if given else None)
    return answer._replace(sentence=text)


def _gist_of(sentence: str, question: str) -> _Compared:
    """Take the answer from the first main clause that says something new."""
    assertion, asked = assertion_of(sentence, question), forms(question)
    if asked[:1] == ["when"] or {"year", "date"} & {*asked[:4]}:
        for clause in assertion.clauses:
            dates = [clause[date.start : date.end] for date in dates_in(clause)]
            years = [word for word in words(clause) if is_number(word) and word not in asked]
            if dates or years:
                return _Compared(clause, tuple(dates[:1] or years), definite=True)
    explains = bool(_ASKS_WHY.search(question))
    clauses = [assertion.text] if explains else sorted(assertion.clauses, key=_is_aside)
    news = [(clause, new) for clause in clauses if (new := _new_phrases(clause, question))]
    named = [(clause, new) for clause, new in news if _names(new)]
    if not news or (assertion.guesses and not named):
        return _Compared()
    clause, new = named[0] if named and asked[:1] == ["who"] else news[0]
    names = [] if explains else _names(new)
    is_short = sum(len(phrase.words) for phrase in new) <= _FEW and not explains
    return _Compared(clause, tuple(" ".join(phrase.words) for phrase in names or new), bool(names) or is_short)


def _is_aside(clause: str) -> bool:
    """Say whether a clause opens like "In 1600" or "Founded by monks"."""
    return any(word in _OPENS_AN_ASIDE or word.endswith("ed") for word in forms(clause)[:1])


def _new_phrases(clause: str, question: str) -> list[Phrase]:
    """Return what a clause adds to the question. "Australian" adds nothing to one about Australia."""
    beginnings = tuple(word for word in words(question) if len(word) > 5)
    new = [one for one in phrases(clause, question) if not all(word.startswith(beginnings) for word in one.words)]
    asks_for_a_name = {"who", "whom", "where", "capital", "city", "country", "state"} & {*words(question)}
    if len(new) > 1 and len(new[0].words) == 1 and not new[1].proper and not asks_for_a_name:
        opening = (*new[0].words, *new[1].words)
        if words(clause)[: len(opening)] == opening:  # the capital only opens the sentence
            new[:2] = [Phrase(opening, proper=False)]
    return new


def _names(new: list[Phrase]) -> list[Phrase]:
    return [phrase for phrase in new if phrase.proper and not all(map(is_number, phrase.words))]


def _is_about_a_number(sentence: str, answer: _Compared, question: str) -> bool:
    """Say whether a sentence's point is a number: one was asked for, or it has one number and no name."""
    if _ASKS_AMOUNT.search(question):
        return True
    if any(map(month_number, words(sentence))):
        return False
    if not question:
        return any(not quantity.is_year for quantity in results(sentence, first=False))
    if any(phrase.proper and not is_number(phrase.words[0]) for phrase in phrases(answer.clause, question)):
        return False
    is_new = any(is_number(word) and word not in words(question) for word in words(answer.clause))
    return (is_new and len(quantities(sentence)) == 1) or is_worked("", question)


def _same(first: _Compared, second: _Compared, algebra: bool) -> bool | None:
    if first.sentence and first.sentence == second.sentence:
        return True
    if first.quantity and second.quantity:
        return same_quantity(first.quantity, second.quantity) or same_quantity(second.quantity, first.quantity)
    if first.keys and first.keys == second.keys:
        return True
    if (first.quantity or second.quantity) and not all(_has_a_figure(one) for one in (first, second)):
        return False
    rulings = [one.keys in (("yes",), ("no",)) for one in (first, second)]
    if not first.keys or not second.keys or rulings[0] != rulings[1]:
        return None
    pairs = ((first, second), (second, first))
    if any(all(_has_key(one.clause, key, algebra) for key in other.keys) for one, other in pairs):
        return True
    if any(_has_key(one.sentence, key, algebra) for one, other in pairs for key in other.keys):
        return None
    scripts = [{script_of(char) for key in one.keys for char in key if char.isalpha()} for one in (first, second)]
    if all(scripts) and scripts[0].isdisjoint(scripts[1]):  # it may be the same name
        return None
    return False if first.definite and second.definite else None


def _has_a_figure(answer: _Compared) -> bool:
    return bool(quantities(answer.sentence)) or is_date(answer.clause)


def _has_key(text: str, key: str, algebra: bool) -> bool:
    """A name needs its last word, so that "carbon dioxide" is no short form of "carbon monoxide"."""
    is_name = not (is_date(key) or is_formula(key) or sole_quantity(key))
    if is_name and not any(among(last, words(text)) or last in "".join(words(text)) for last in words(key)[-1:]):
        return False
    return gives_answer(text, key, algebra=algebra)
