"""Finds an answer's mentions: the names, dates, numbers and other runs of words that it adds to the prompt."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import NamedTuple

from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.arithmetic.code import without_code
from rfs_guardrail.checks.recall.salience import Candidate, salience_cues, saliences
from rfs_guardrail.checks.recall.weights import Cues
from rfs_guardrail.text.dates import month_number
from rfs_guardrail.text.numbers import decimal_form, number_at
from rfs_guardrail.text.sentences import LIST_MARK, sentence_spans
from rfs_guardrail.text.words import FUNCTION_WORDS, is_spaceless, stem, words_in

_MOST_MENTIONS = 200
_LONGEST_MENTION = 6  # words
_EXCLAIMED = re.compile(r"\D{1,16}?! +\w")  # "Easy! ...", "How exciting! ..."
_WITHIN_A_NAME = re.compile(r" (?:(?:of|de|da|van|von|the) )?|(?<=\b\w)\. ")
_LIST_NUMBER = re.compile(
    r"^[ \t#*]*(?:step )?\d{1,2}(?=[.):]\W)|\\[a-z]+|\"\w+\"(?=\s*:)", re.MULTILINE | re.IGNORECASE
)
EMPTY_WORDS = (
    FUNCTION_WORDS
    | {"one", "hi", "hello", "yeah", "oh", "absolutely", "t", "thing", "please", "json", "yep", "not", "must", "may"}
) - {"no"}


class TellingWord(NamedTuple):
    """A word at `response[start:end]`. `form` is without case and accents, and has a number in digits."""

    start: int
    end: int
    form: str
    definite: bool
    """Whether it is plainly a name or a number. Other words are mentions too, since a name need have no capital."""
    leads: bool
    """Whether its sentence or line begins with it, or with "The" and then it."""

    @property
    def stem(self) -> str:
        return stem(self.form)

    @property
    def is_number(self) -> bool:
        return self.form[-1].isdecimal()


@dataclass(frozen=True)
class Mention:
    """A run of new words in the answer, such as a full name or a date."""

    words: tuple[TellingWord, ...]
    firsts: tuple[TellingWord, ...]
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


class Run(NamedTuple):
    """One place where the answer makes a mention, before it is weighed."""

    words: tuple[TellingWord, ...]
    firsts: tuple[TellingWord, ...]
    cues: Cues


def stems_in(text: str) -> set[str]:
    """The stems of the words of a text that could be part of a mention."""
    return {word.stem for word in telling_words(text, 0, len(text))}


def mentions_in(trace: Trace, given: Container[str], question: str) -> list[Mention]:
    """Find the answer's mentions, in order. `given` holds the stems of the words that the prompt has."""
    runs = runs_in(trace, given, question)
    best: dict[tuple[str, ...], Mention] = {}
    for run, weight in zip(runs, saliences([run.cues for run in runs]), strict=True):
        stems = tuple(word.stem for word in run.words)
        known = best.get(stems) or Mention(run.words, run.firsts, weight)
        best[stems] = replace(known, weight=max(known.weight, weight))
    return list(best.values())


def runs_in(trace: Trace, given: Container[str], question: str) -> list[Run]:
    """Find every run of new words in the answer, in order, with the cues for its salience."""
    text = _LIST_NUMBER.sub(
        lambda match: " " * len(match[0]), without_code(trace.response) if _has_prose(trace) else trace.response
    )
    answer_start = trace.steps[trace.reasoning_steps].start
    words = [word for step in trace.steps for word in telling_words(text, step.start, step.end)]
    firsts = {word.stem: word for word in reversed(words)}
    new = [word for word in words if word.start >= answer_start and word.stem not in given]
    runs = list(islice(_runs(text, new), _MOST_MENTIONS))
    reasoned = {word.stem for word in words if word.start < answer_start}
    candidates = [
        Candidate(
            run[0].start,
            run[-1].end,
            run[0].definite,
            any(word.is_number for word in run),
            all(word.stem in reasoned for word in run),
        )
        for run in runs
    ]
    return [
        Run(tuple(run), tuple(firsts[word.stem] for word in run), cues)
        for run, cues in zip(runs, salience_cues(text, answer_start, candidates, question), strict=True)
    ]


def _has_prose(trace: Trace) -> bool:
    """Whether the answer is more than one code block. If not, that block is all there is to check."""
    return len(without_code(trace.text("answer")).replace("`", "").split()) > 12


def telling_words(text: str, start: int, end: int) -> Iterator[TellingWord]:
    """Yield the words that could carry a mention."""
    for clause_start, clause_end in _clauses(text, start, end):
        words = words_in(text, clause_start, clause_end)
        for place, word in enumerate(words):
            if word.form in EMPTY_WORDS and not (word.text.isupper() and len(word.form) > 1):
                continue
            if place == 0 and _EXCLAIMED.match(text, word.start):
                continue
            named = word.text[0].isupper() and (place > 0 or _is_followed_by_name(text, word.end))
            leads = place == 0 or (place == 1 and words[0].form == "the")
            form = in_digits(word.form)
            yield TellingWord(word.start, word.end, form, named or form[-1].isdecimal(), leads)


def _clauses(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Cut text wherever any word could follow with a capital: at sentences, lines, colons and the marks of lists."""
    for low, high in sentence_spans(text, start, end):
        cuts = [offset + 1 for offset in range(low, high) if text[offset] in ":\n"]
        mark = LIST_MARK.match(text, low, high)
        if mark:
            cuts.append(mark.end())
        yield from pairwise([low, *sorted(cuts), high])


def in_digits(form: str) -> str:
    """Write a number word as digits, and leave any other word as it is."""
    number = number_at(form, 0) if form.isalpha() and not is_spaceless(form) else None
    return decimal_form(number.value) if number else form


def _is_followed_by_name(text: str, end: int) -> bool:
    gap = _WITHIN_A_NAME.match(text, end)
    return gap is not None and text[gap.end() : gap.end() + 1].isupper()


def _runs(text: str, words: list[TellingWord]) -> Iterator[list[TellingWord]]:
    """Join neighbours of one sort: "Leonardo da Vinci", "July 20, 1969", "carbon dioxide"."""
    run: list[TellingWord] = []
    for word in words:
        if run and not _continues(text, run, word):
            yield run
            run = []
        run.append(word)
    yield from [run] if run else []


def _continues(text: str, run: list[TellingWord], word: TellingWord) -> bool:
    gap, last = text[run[-1].end : word.start], run[-1]
    if not gap and not is_spaceless(word.form):  # H2O
        return True
    if last.definite != word.definite or len(run) >= _LONGEST_MENTION * (2 if is_spaceless(word.form) else 1):
        return False
    if word.is_number and (last.is_number or month_number(last.form)):
        return gap in (" ", ", ", ",", ":", "/", "-")
    joined = word.definite and _WITHIN_A_NAME.fullmatch(text, last.end, word.start)
    return gap in ("", " ", "-", "'", "\u2019") or bool(joined)
