"""Judges a whole reply by its gold answers."""

from __future__ import annotations

import re
from collections.abc import Sequence

from rfs_guardrail.text.answers.clauses import claim_of
from rfs_guardrail.text.answers.final import final_answer
from rfs_guardrail.text.answers.formulas import is_formula
from rfs_guardrail.text.answers.matching import matches
from rfs_guardrail.text.answers.quantities import quantities, sole_quantity
from rfs_guardrail.text.answers.sentences import LONGEST, answering, closing, is_worked, sentences
from rfs_guardrail.text.answers.words import FUNCTION_WORDS, ISO_DATE, words

_LONGEST_LIST = 8


def gives(reply: str, golds: Sequence[str], question: str = "", tolerance: float = 0.0) -> bool:
    """Say whether a reply gives one of the gold answers: where it marks its answer, or else where it states it."""
    question, golds = question[-2 * LONGEST :], [gold[:LONGEST] for gold in golds]
    answer, marked = final_answer(reply)
    stating = [answer[: 2 * LONGEST]] if marked else answering(reply, question)
    worked = not marked and is_worked(reply, question)
    for gold in golds:
        places = [(answer, True)] if marked else _places(reply, stating, gold, question, worked)
        if any(matches(text, gold, marked=first, tolerance=tolerance, question=question) for text, first in places):
            return True
    return any(_only_synonyms(sentence, golds, question) for sentence in stating)


def _places(reply: str, stating: list[str], gold: str, question: str, worked: bool) -> list[tuple[str, bool]]:
    """Return the sentences in which to look for this gold, each with whether its first number counts or its last."""
    if sole_quantity(gold):
        if worked or not _opens_with_answer(stating, question):
            return [(closing(reply), False)] if stating else []
        return [(next((sentence for sentence in stating if quantities(sentence)), stating[0]), True)]
    if is_formula(gold) and not ISO_DATE.fullmatch(gold):
        return [(final_answer(reply)[0], False), *((sentence, False) for sentence in stating[:1] if not worked)]
    if words(gold) in (("yes",), ("no",)):
        found = sentences(reply)
        return [(re.sub(r"^(?:So|Therefore|Thus)\b", "", one), True) for one in found[:1] + found[-1:]]
    items = sentences(reply)[:_LONGEST_LIST] if re.search(",| and ", gold) else []
    listing = [", ".join(items)] if items and all(len(words(item)) <= 3 for item in items[1:]) else []
    return [(sentence, True) for sentence in stating + listing]


def _opens_with_answer(stating: list[str], question: str) -> bool:
    """Say whether the opening is the answer and no step on the way: it is bare, or takes up the question."""
    if stating and len(words(question)) > 2 and not quantities(question):
        return True
    said = words(stating[0]) if stating else ()
    return bool(said) and (
        len(said) <= 2 or len({*said} - FUNCTION_WORDS) <= 1 or bool({*said} & {*words(question)} - FUNCTION_WORDS)
    )


def _only_synonyms(sentence: str, golds: Sequence[str], question: str) -> bool:
    """Say whether the sentence has alternatives that are all right, as in "the orca or killer whale"."""
    named = [gold for gold in golds if not is_formula(gold)]
    return any(
        all(any(matches(option, gold, question=question) for gold in named) for option in options[-2:])
        for options in claim_of(sentence, question).guesses
    )
