"""Finds an answer's claims: the names, dates, numbers and other words that it adds to the prompt."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from rfs_guardrail.chat.segmenter import STOPS
from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.arithmetic.numerals import NUMBER_WORDS
from rfs_guardrail.checks.arithmetic.sentences import without_code
from rfs_guardrail.checks.recall.salience import Candidate, saliences
from rfs_guardrail.settings import STOP_WORDS
from rfs_guardrail.text.answers.words import FUNCTION_WORDS, MONTHS, WORD, folded, is_spaceless

MOST_CLAIMS = 200
_LONGEST_CLAIM = 6  # words
_SENTENCE_START = re.compile(rf"(?:^|[.!?:\n{STOPS}])[^\w\n]{{0,8}}\Z")
_EXCLAIMED = re.compile(r"\D{1,16}?! +\w")  # "Easy! ...", "How exciting! ..."
_WITHIN_A_NAME = re.compile(r" (?:(?:of|de|da|van|von|the) )?|(?<=\b\w)\. ")
_LIST_NUMBER = re.compile(
    r"^[ \t#*]*(?:step )?\d{1,2}(?=[.):]\W)|\\[a-z]+|\"\w+\"(?=\s*:)", re.MULTILINE | re.IGNORECASE
)
EMPTY_WORDS = (
    STOP_WORDS
    | FUNCTION_WORDS
    | {"one", "hi", "hello", "yeah", "oh", "absolutely", "t", "thing", "please", "json", "yep", "not", "must", "may"}
) - {"no"}


class Word(NamedTuple):
    """A word at `response[start:end]`. `form` is without case, accents and plural, and has a number in digits."""

    start: int
    end: int
    form: str
    definite: bool
    """Whether it is plainly a name or a number. Other words are claims too, since a name need have no capital."""

    @property
    def is_number(self) -> bool:
        return self.form[-1].isdecimal()


@dataclass(frozen=True)
class Claim:
    """A run of new words in the answer, such as a full name or a date."""

    words: tuple[Word, ...]
    firsts: tuple[Word, ...]
    """Where each of those words was first written, in the reasoning or the answer."""
    weight: float
    """From 0 to 1: how likely this is what answers the question, and no side remark."""

    @property
    def start(self) -> int:
        return self.words[0].start

    @property
    def end(self) -> int:
        return self.words[-1].end

    @property
    def definite(self) -> bool:
        return self.words[0].definite


def forms_in(text: str) -> set[str]:
    """The words of a text, without case, accents and a plural's ending."""
    return {word.form for word in words_in(text, 0, len(text))}


def claims_in(trace: Trace, given: Container[str], question: str) -> list[Claim]:
    """Find the answer's claims, in order. `given` holds the forms of the words that the prompt has."""
    text = _LIST_NUMBER.sub(
        lambda match: " " * len(match[0]), without_code(trace.response) if _has_prose(trace) else trace.response
    )
    answer_start = trace.steps[trace.reasoning_steps].start
    words = [word for step in trace.steps for word in words_in(text, step.start, step.end)]
    firsts = {word.form: word for word in reversed(words)}
    new = [word for word in words if word.start >= answer_start and word.form not in given]
    runs = list(islice(_runs(text, new), MOST_CLAIMS))
    reasoned = {word.form for word in words if word.start < answer_start}
    candidates = [
        Candidate(
            run[0].start,
            run[-1].end,
            run[0].definite,
            any(word.is_number for word in run),
            all(word.form in reasoned for word in run),
        )
        for run in runs
    ]
    weights = saliences(text, answer_start, candidates, question)
    best: dict[tuple[str, ...], Claim] = {}
    for run, weight in zip(runs, weights, strict=True):
        forms = tuple(word.form for word in run)
        known = best.get(forms) or Claim(tuple(run), tuple(firsts[form] for form in forms), weight)
        best[forms] = replace(known, weight=max(known.weight, weight))
    return list(best.values())


def _has_prose(trace: Trace) -> bool:
    """Whether the answer is more than one code block. If not, that block is all there is to check."""
    return len(without_code(trace.text("answer")).replace("`", "").split()) > 12


def words_in(text: str, start: int, end: int) -> Iterator[Word]:
    """Yield the words that could carry a claim."""
    for match in WORD.finditer(text, start, end):
        form = folded(match)
        opens = _SENTENCE_START.search(text, max(match.start() - 9, 0), match.start())
        if form in EMPTY_WORDS and not (match[0].isupper() and len(form) > 1):
            continue
        if opens and _EXCLAIMED.match(text, match.start()):
            continue
        named = match[0][0].isupper() and (not opens or _is_followed_by_name(text, match.end()))
        form = str(NUMBER_WORDS.get(form, form.removesuffix("s") if len(form) > 3 else form))
        yield Word(match.start(), match.end(), form, named or form[-1].isdecimal())


def _is_followed_by_name(text: str, end: int) -> bool:
    gap = _WITHIN_A_NAME.match(text, end)
    return gap is not None and text[gap.end() : gap.end() + 1].isupper()


def _runs(text: str, words: list[Word]) -> Iterator[list[Word]]:
    """Join neighbours of one sort: "Leonardo da Vinci", "July 20, 1969", "carbon dioxide"."""
    run: list[Word] = []
    for word in words:
        if run and not _continues(text, run, word):
            yield run
            run = []
        run.append(word)
    yield from [run] if run else []


def _continues(text: str, run: list[Word], word: Word) -> bool:
    gap, last = text[run[-1].end : word.start], run[-1]
    if not gap and not is_spaceless(word.form):  # H2O
        return True
    if last.definite != word.definite or len(run) >= _LONGEST_CLAIM * (2 if is_spaceless(word.form) else 1):
        return False
    if word.is_number and (last.is_number or last.form in MONTHS):
        return gap in (" ", ", ", ",", ":", "/", "-")
    joined = word.definite and _WITHIN_A_NAME.fullmatch(text, last.end, word.start)
    return gap in ("", " ", "-", "'", "\u2019") or bool(joined)
