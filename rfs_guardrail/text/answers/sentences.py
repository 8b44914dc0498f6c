"""Picks the sentences that answer the question, in a reply that marks no answer."""

from __future__ import annotations

import re

from rfs_guardrail.chat.segmenter import STOPS
from rfs_guardrail.text.answers.clauses import claim_of
from rfs_guardrail.text.answers.final import without_placeholders
from rfs_guardrail.text.answers.names import phrases
from rfs_guardrail.text.answers.quantities import quantities
from rfs_guardrail.text.answers.words import FUNCTION_WORDS, among, folded, words, written_words

LONGEST = 500
"""How many characters of an answer or a sentence are compared."""
_NEAR = 6
"""How many sentences from either end of a reply are looked at."""
_ABBREVIATIONS = "".join(rf"(?<!\b{short}\.)" for short in ("[A-Z]", "[MDJS]r", "Mrs", "[SM]t", "No", "vs", "Bros"))
_GAP = re.compile(rf"(?<=[.!?]){_ABBREVIATIONS}[\"'\u201d)*]{{0,2}} +(?![a-z\s])|(?<=[{STOPS}])|\n")
_ITEM = re.compile(r"^[ \t]*(?:\d{1,2}[.)]|[-*•]) +(?=\S)", re.M)
_CALCULATION = re.compile(r"= ?[-\\$(]{0,3}\d|\d [+*\u00d7÷] \$?\d|\bStep \d|\\frac")
_CONCLUSION = re.compile(
    r"\W*(?:(?:so|therefore|thus|hence|in conclusion|in total|altogether|(?:but |no, )?(?:actually|wait)|"
    r"(?:this|that) (?:means|leaves|gives|makes))\b|所以|因此|したがって)",
    re.I,
)
_GUESS = re.compile(r"\b(?:maybe|perhaps|possibly|(?:could|might|may)(?: also| well)? be)\b|^Or\b", re.I)
_PREAMBLE = re.compile(r"\W*(?:let(?:'s| me| us)|to (?:find|answer|determine)|i'd be|i'm happy|thanks?)\b", re.I)


def sentences(text: str) -> list[str]:
    """Split a reply into sentences. One that ends in a colon takes in the next."""
    text = re.sub(r":[*]{0,2}\n\s*", ": ", _ITEM.sub("", without_placeholders(text)))
    parts = _GAP.split(text)
    return [part.strip()[: 2 * LONGEST] for part in parts if any(map(str.isalnum, part))]


def is_worked(text: str, question: str) -> bool:
    """Say whether a reply works towards a result, so that its end counts and not its start."""
    given = [quantity for quantity in quantities(question[: 2 * LONGEST]) if not quantity.is_year]
    word_problem = len(given) > 1 and re.search(
        r"(?i)\bhow (?:many|much|long|far|old)|calculate|[\d ][+*=]|\. \w", question
    )
    return bool(word_problem or _CALCULATION.search(text))


def closing(text: str) -> str:
    """Return the last sentence that has a number, or else the last. A courtesy may follow the result."""
    last = sentences(text)[-3:] or [""]
    return next((sentence for sentence in reversed(last) if quantities(sentence)), last[-1])


def answering(text: str, question: str) -> list[str]:
    """Return the sentences that give the answer: the conclusion if there is one, or else the opening.

    A later sentence is added if it takes up a part of the question that is still open. Several guesses give nothing.
    """
    found = sentences(text)
    if not found:
        return []
    if conclusions := [sentence for sentence in found[1:][-2:] if _CONCLUSION.match(sentence)]:
        return conclusions[-1:]
    found = found if len(found) <= 2 * _NEAR else found[:_NEAR] + found[-_NEAR:]
    telling = [one for one in found if _tells(one, question)]
    if _several_guesses(telling):
        return []
    if " or " in question and (choices := [one for one in (found[0], found[-1]) if _chooses(one, question)]):
        return choices[:1]
    return _covering(telling, question) if telling else found[:1]


def _tells(sentence: str, question: str) -> bool:
    if _PREAMBLE.match(sentence) or sentence.endswith("?"):
        return False
    claim = claim_of(sentence, question)
    return bool(claim.guesses or phrases(claim.text, question))


def _chooses(sentence: str, question: str) -> bool:
    """Say whether a sentence answers in the question's own words, as it does when it picks one of its options."""
    claim = claim_of(sentence, question)
    return bool(claim.clauses) and not claim.guesses and not phrases(claim.text, question)


def _several_guesses(telling: list[str]) -> bool:
    counts = [len(_GUESS.findall(sentence)) for sentence in telling[:3]]
    second_thought = any(sentence.startswith("Or ") for sentence in telling[1:2])
    return second_thought or (sum(counts) > 1 and counts[0] > 0)


def _covering(telling: list[str], question: str) -> list[str]:
    topics = {folded(word) for word in written_words(question) if word[0].islower()} - FUNCTION_WORDS
    chosen = telling[:1]
    if len(words(chosen[0])) <= 3:
        return chosen
    topics = {topic for topic in topics if not among(topic, words(chosen[0]))}
    for sentence in telling[1:]:
        if taken := {topic for topic in topics if among(topic, words(sentence))}:
            chosen.append(sentence)
            topics -= taken
    return chosen
