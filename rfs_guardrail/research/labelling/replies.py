"""Judges a whole reply by its gold answers."""

from __future__ import annotations

from collections.abc import Sequence

from rfs_guardrail.text.answers.final import final_answer
from rfs_guardrail.text.answers.matching import gives_answer, is_formula
from rfs_guardrail.text.answers.names import among, words
from rfs_guardrail.text.answers.quantities import quantities, sole_quantity
from rfs_guardrail.text.answers.statements import (
    CONCLUDES,
    LONGEST,
    answering,
    assertion_of,
    closing,
    is_worked,
    statements,
)
from rfs_guardrail.text.words import FUNCTION_WORDS, forms

_LONGEST_LIST = 8
_NO_SUBSCRIPTS = dict.fromkeys(range(0x2080, 0x208A))


def gives(reply: str, golds: Sequence[str], question: str = "", tolerance: float = 0.0) -> bool:
    """Say whether a reply gives one of the gold answers: where it marks its answer, or else where it states it."""
    question, golds = question[-LONGEST:], [gold[:LONGEST] for gold in golds]
    answer, marked = final_answer(reply)
    stating = [answer[:LONGEST]] if marked else answering(reply, question)
    worked = not marked and is_worked(reply, question)
    for gold in golds:
        places = [(answer, True)] if marked else _places(reply, stating, gold, question, worked)
        for text, first in places:
            if _gives_in_base(text, gold):
                return True
            if gives_answer(text, gold, question, first=first, tolerance=tolerance, algebra=True):
                return True
    return any(_only_synonyms(sentence, golds, question) for sentence in stating)


def names_both_options(reply: str, golds: Sequence[str], question: str) -> bool:
    """Say whether the question offers a gold answer and another one, and the reply's answer has both.

    Then words do not tell which it picks: "A came out in 1974, and B in 1992" fits either.
    """
    before, offers, after = question[-LONGEST:].rpartition(" or ")
    if not offers:
        return False
    answer, marked = final_answer(reply)
    stating = [answer[:LONGEST]] if marked else answering(reply, question)
    said = words(" ".join(assertion_of(sentence, question).text for sentence in stating))
    sides = words(before)[::-1], words(after)  # each from the "or" outwards
    for gold in map(words, golds):
        for own, other in (sides, sides[::-1]):
            rival = next((word for word in other if word not in FUNCTION_WORDS and not among(word, gold)), None)
            is_offered = bool(gold) and all(among(word, own[: len(gold) + 1]) for word in gold)
            if is_offered and rival and among(rival, said):
                return True
    return False


def _gives_in_base(answer: str, gold: str) -> bool:
    """Say whether an answer is a number in another base, such as "1011_2". The base may go unsaid."""
    wanted = forms(gold)
    given = [form for form in forms(answer.translate(_NO_SUBSCRIPTS)) if form.isdecimal()]
    return "_" in gold and len(wanted) == 2 and wanted[1].isdecimal() and given in (wanted[:1], wanted)


def _places(reply: str, stating: list[str], gold: str, question: str, worked: bool) -> list[tuple[str, bool]]:
    """Return the sentences in which to look for this gold, each with whether its first number counts or its last."""
    if sole_quantity(gold):
        if worked or not _opens_with_answer(stating, question):
            return [(closing(reply), False)] if stating else []
        return [(next((sentence for sentence in stating if quantities(sentence)), stating[0]), True)]
    if is_formula(gold):
        return [(final_answer(reply)[0], False), *((sentence, False) for sentence in stating[:1] if not worked)]
    if words(gold) in (("yes",), ("no",)):
        found = statements(reply)
        return [(CONCLUDES.sub("", one, count=1), True) for one in found[:1] + found[-1:]]
    items = statements(reply)[:_LONGEST_LIST] if "," in gold or " and " in gold else []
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
        all(any(gives_answer(option, gold, question) for gold in named) for option in options[-2:])
        for options in assertion_of(sentence, question).guesses
    )
