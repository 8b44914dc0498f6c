"""Finds what a reply in prose states as its answer: in which sentence, which clause and which number.

These rules are for labels and votes, which must work without a model. They never decide what is checked.
"""

from __future__ import annotations

import re
from typing import NamedTuple

from rfs_guardrail.text.answers.final import without_placeholders
from rfs_guardrail.text.answers.names import among, phrases, words
from rfs_guardrail.text.answers.quantities import quantities, spelled_plainly
from rfs_guardrail.text.dates import dates_in
from rfs_guardrail.text.sentences import LIST_MARK, sentences
from rfs_guardrail.text.units import Quantity
from rfs_guardrail.text.words import FUNCTION_WORDS, forms, words_in

LONGEST = 1_000
"""How many characters of an answer, a sentence or a question are compared."""
_NEAR, _READ = 6, 4_000
"""How many sentences and characters from either end of a reply are looked at."""

_WORKING = re.compile(r"= ?[-\\$(]{0,3}\d|\d [+*\u00d7÷] \$?\d|\bStep \d|\\frac")
CONCLUDES = re.compile(
    r"^\W*(?:(?:so|therefore|thus|hence|in conclusion|in total|altogether|(?:but |no, )?(?:actually|wait)|"
    r"(?:this|that) (?:means|leaves|gives|makes))\b|所以|因此|したがって)",
    re.I,
)
_GUESS = re.compile(r"\b(?:maybe|perhaps|possibly|(?:could|might|may)(?: also| well)? be)\b", re.I)
_CLAUSE_BREAK = re.compile(
    r"(?<!\d),(?! ?or\b)|,(?! ?\d| ?or\b)|\((?!or (?:maybe|perhaps|possibly))"
    r"|[;)\uff0c\uff1b、\u2014]| [-\u2013] |(?<=ではなく)|(?=而)"
    r"|\b(?=(?:but|although|though|while|whereas|because|since|which|who|that|and (?:not|has|is|was|it))\b)"
)
_DENIAL = re.compile(
    r"\b(?:is|are|was|were|did|does|do|has|have|can|could) ?(?:not(?! only)|never|no longer)\b|n['\u2019]t\b"
    r"|\bis (?:wrong|incorrect)\b|\b(?:many|some|people|often|might) (?:think|thought|assumed?|believed?)|\bmistake"
    r"|で[はも](?:な[いく]|ありません)|じゃな|नहीं|아니|아닙",
    re.I,
)
"""Denies its whole clause."""
_CONTRAST = re.compile(
    r"\b(?:not(?! only)|never|neither|nor|than(?! \d| any)|instead of|unlike|as opposed to|nicht|pas|\u043d\u0435)\b"
    r"(?! \d+ ?%)|不是|并非|^\W*between\b(?! \d)",
    re.I,
)
"""Denies the rest of its clause."""
_OR = re.compile(r",? ?\b(?:or(?! (?:so|more|less)\b)|oder|ou|или)\b|或者?|还是|または")
_FRAME = re.compile(r"\b(?:is|are|was|were|be|to|on|in|at|by|for|from|with|as|when|called|used|can)\b|:")
"""A word that stands around alternatives, and is no part of them."""


class Assertion(NamedTuple):
    """A sentence without what it denies."""

    clauses: list[str]
    """What it asserts."""
    guesses: list[list[str]]
    """Each group of alternatives that it joins with "or"."""

    @property
    def text(self) -> str:
        return ", ".join(self.clauses)


def statements(reply: str) -> list[str]:
    """Split a reply into sentences, without the marks of a list. One that ends in a colon takes in the next."""
    if len(reply) > 2 * _READ:
        reply = f"{reply[:_READ]}\n\n{reply[-_READ:]}"
    found: list[str] = []
    for sentence in sentences(without_placeholders(reply)):
        mark = LIST_MARK.match(sentence)
        if mark and not any(date.start == 0 for date in dates_in(sentence[:20])):  # "8. Mai" is no item
            sentence = sentence[mark.end() :]
        sentence = sentence[:LONGEST]
        if found and found[-1].rstrip("*").endswith(":"):
            found[-1] = f"{found[-1]} {sentence}"[:LONGEST]
        elif any(map(str.isalnum, sentence)):
            found.append(sentence)
    return found


def is_worked(reply: str, question: str) -> bool:
    """Say whether a reply works towards a result, so that its end counts and not its start."""
    given = [quantity for quantity in quantities(question) if not quantity.is_year]
    is_problem = "how" in forms(question) or len(sentences(question)) > 1 or not {*"+*="}.isdisjoint(question)
    return (len(given) > 1 and is_problem) or bool(_WORKING.search(reply))


def closing(reply: str) -> str:
    """Return the last sentence that has a number, or else the last. A courtesy may follow the result."""
    last = statements(reply)[-3:] or [""]
    return next((sentence for sentence in reversed(last) if quantities(sentence)), last[-1])


def answering(reply: str, question: str) -> list[str]:
    """Return the sentences that give the answer: the conclusion if there is one, or else the opening.

    A later sentence is added if it takes up a part of the question that is still open. Several guesses give nothing.
    """
    found = statements(reply)
    conclusions = [sentence for sentence in found[1:][-2:] if CONCLUDES.match(sentence)]
    if conclusions or not found:
        return conclusions[-1:]
    if len(found) > 2 * _NEAR:
        found = found[:_NEAR] + found[-_NEAR:]
    telling = [sentence for sentence in found if _tells(sentence, question)]
    guesses = [len(_GUESS.findall(sentence)) for sentence in telling[:3]]
    if (sum(guesses) > 1 and guesses[0]) or any(sentence.startswith("Or ") for sentence in telling[1:2]):
        return []
    for sentence in (found[0], found[-1]):
        if " or " in question and sentence not in telling and assertion_of(sentence, question).clauses:
            return [sentence]  # it picks an option in the question's own words
    return _covering(telling, question) if telling else found[:1]


def assertion_of(sentence: str, question: str = "") -> Assertion:
    """Sort a sentence's clauses. Those before a "so" are only reasons."""
    assertion = Assertion([], [])
    for part in _CLAUSE_BREAK.split(sentence):
        if part.startswith("or ") and "(" + part in sentence:  # another name for the same thing
            continue
        if part.startswith((" so ", " therefore ", " thus ")):
            assertion = Assertion([], [])
        clause = _asserted(part, question).strip()
        options = [option.strip() for option in _OR.split(clause) if option.strip()]
        if len(options) > 1:
            _add_guesses(assertion, options)
        elif any(map(str.isalnum, clause)):
            assertion.clauses.append(clause)
    return assertion


def is_guarded(text: str) -> bool:
    """Say whether a text has a denial or an "or". In a reference, such as a title, these are just words."""
    return bool(_DENIAL.search(text) or _CONTRAST.search(text) or _OR.search(text))


def results(sentence: str, question: str = "", *, first: bool, year: bool | None = None) -> list[Quantity]:
    """Return the first or the last quantity, with its restatement in another unit. Nothing if it is one of two guesses.

    Numbers that the question gave count only if there are no others. So do those that are, or are not, a `year`.
    """
    left, _, right = sentence.rpartition("=")
    if left and quantities(right):
        sentence, first, question, year = right, True, "", None
    if any(sign in sentence.partition("approx")[0] for sign in ("\\sqrt", "\\pi", "\u221a", "\u03c0")):
        return []
    plain = spelled_plainly(sentence)
    days = [(date.start, date.end) for date in dates_in(plain) if not date.may_be_fraction]
    found = [one for one in quantities(sentence) if _is_amount(one, plain, days)]
    if not found:
        return []
    given = {one.value for one in quantities(question)}
    fitting = [one for one in found if year in (None, one.is_year)] or found
    fitting = [one for one in fitting if one.value not in given or not one.start] or fitting
    return _with_neighbours(found, found.index(fitting[0 if first else -1]), plain)


def _tells(sentence: str, question: str) -> bool:
    is_preamble = sentence.lower().startswith(("let's", "let me", "to find", "to answer", "to determine", "thank"))
    if is_preamble or sentence.endswith("?"):
        return False
    assertion = assertion_of(sentence, question)
    return bool(assertion.guesses or phrases(assertion.text, question))


def _covering(telling: list[str], question: str) -> list[str]:
    chosen = telling[:1]
    if len(words(chosen[0])) <= 3:
        return chosen
    topics = {word.form for word in words_in(question) if word.text[0].islower()} - FUNCTION_WORDS
    topics = {topic for topic in topics if not among(topic, words(chosen[0]))}
    for sentence in telling[1:]:
        taken = {topic for topic in topics if among(topic, words(sentence))}
        if taken:
            chosen.append(sentence)
            topics -= taken
    return chosen


def _asserted(clause: str, question: str) -> str:
    """Cut off what a clause denies. A denial that the question has too is kept: it only restates what was asked."""
    if _DENIAL.search(clause):
        return clause if _DENIAL.search(question) or {"not", "never"} & {*forms(question)} else ""
    contrast = _CONTRAST.search(clause)
    if not contrast:
        return clause
    denied = " ".join(clause[contrast.start() :].split()[:3])
    is_restated = " " in denied and denied in question and " or " not in question
    return clause if is_restated else clause[: contrast.start()]


def _add_guesses(assertion: Assertion, options: list[str]) -> None:
    """Add the alternatives on both sides of "or", with those listed before them. The words around them are asserted."""
    while assertion.clauses and not _FRAME.search(options[0]) and len(options[0].split()) <= 3:
        options.insert(0, assertion.clauses.pop())
    first, last = options[0], options[-1]
    start = max((frame.end() for frame in _FRAME.finditer(first) if frame.end() < len(first)), default=0)
    lead = next((word.start for word in words_in(last) if word.form not in FUNCTION_WORDS), 0)
    end = next((frame.start() for frame in _FRAME.finditer(last) if frame.start() > lead), len(last))
    assertion.clauses.extend(filter(None, (first[:start], last[end:])))
    assertion.guesses.append([first[start:], *options[1:-1], last[:end]])


def _is_amount(quantity: Quantity, text: str, days: list[tuple[int, int]]) -> bool:
    """Say whether a number is asserted, and is neither the day of a date nor the pronoun "one"."""
    before = text[: quantity.start].rstrip().lower().removesuffix(" be")
    if before.endswith(("n't", "rather than", "instead of", "不是")) or before.split()[-1:] == ["not"]:
        return False
    if text[quantity.start : quantity.end].lower() == "one":
        return not (text.startswith(" of", quantity.end) or before.endswith(("the", "no", "this")))
    return quantity.is_year or not any(start <= quantity.start < end for start, end in days)


def _with_neighbours(found: list[Quantity], index: int, text: str) -> list[Quantity]:
    chosen = found[index]
    same = [chosen]
    for other in found[max(index - 1, 0) : index] + found[index + 1 : index + 2]:
        gap = text[min(chosen.end, other.end) : max(chosen.start, other.start)]
        if chosen.units and other.units and chosen.units != other.units and gap.strip(" ,") in ("(", "or"):
            same.append(other)
        elif _OR.search(gap) and len(forms(gap)) <= 3 and other.value != chosen.value:
            return []
    return same
