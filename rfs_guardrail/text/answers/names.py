"""Finds a name or a phrase in an answer, in full or in a shorter form."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby, pairwise
from typing import NamedTuple

from rfs_guardrail.text.dates import month_number
from rfs_guardrail.text.numbers import ordinal, plain_digits
from rfs_guardrail.text.words import FUNCTION_WORDS, Word, is_spaceless, respelled, stem, words_in

_ROMAN = "i ii iii iv v vi vii viii ix x xi xii xiii xiv xv xvi xvii xviii xix xx xxi xxii xxiii".split()  # noqa: SIM905
_NUMERALS = frozenset(_ROMAN) - {"i", "v", "x"}
_QUALIFIERS = frozenset({"north", "south", "east", "west", "new"})
_FILLERS = frozenset({"a", "an", "the", "of", "and", "in", "s", "sir", "dr", "mr", "mrs", "inc", "ltd"})
_LINKS = frozenset({"of", "the", "de", "da", "la", "von", "van"})
_SHORT_FORMS = {"st": "saint", "mt": "mount", "none": "0"}
_LONG_WORD = 9
_WITHIN_A_NAME = ("", " ", "-", "'", "\u2019", ". ", "\u30fb")


class Phrase(NamedTuple):
    """Words that stand together, such as a person's full name."""

    words: tuple[str, ...]
    proper: bool
    """Whether it is capitalised, or in a script that has no capitals."""


@lru_cache(maxsize=4096)
def words(text: str) -> tuple[str, ...]:
    """Return an answer's folded words, with numbers in digits, and without articles and titles if it has more."""
    found = tuple(word.form for word in _written(plain_digits(text)))
    return tuple(form for form in found if form not in _FILLERS) or found


def alike(first: str, second: str) -> bool:
    """Say whether two folded words are the same, but for an ending or the way that a number is written."""
    return _key(first) == _key(second)


def among(word: str, others: Sequence[str]) -> bool:
    return _key(word) in map(_key, others)


def is_number(word: str) -> bool:
    return word[-1].isdecimal()


@lru_cache(maxsize=256)
def phrases(text: str, question: str = "") -> tuple[Phrase, ...]:
    """Split a text into phrases, and keep those that add something to the question."""
    text, asked = plain_digits(text), words(question)
    runs: list[tuple[list[str], bool]] = []
    end = None  # of the phrase that may go on
    for word in _written(text):
        proper = not word.text[0].islower()
        joins = end is not None and text[end : word.start] in _WITHIN_A_NAME
        if word.form in _LINKS and joins and runs[-1][1]:
            end = word.end
        elif word.form in FUNCTION_WORDS or (not word.text[0].isupper() and among(word.form, asked)):
            end = None
        else:
            if not joins or runs[-1][1] != proper:
                runs.append(([], proper))
            runs[-1][0].append(word.form)
            end = word.end
    return tuple(Phrase(tuple(run), proper) for run, proper in runs if not all(among(word, asked) for word in run))


def has_name(answer: str, name: str, question: str = "") -> bool:
    """Say whether an answer holds a name. Repeating the question is no answer."""
    said, wanted, asked = words(answer), words(name), words(question)
    if not said or not wanted:
        return False
    if _echoes(wanted, asked) and _count(wanted, said) <= _count(wanted, asked) and phrases(answer, question):
        return False
    if len(wanted) == 1 and wanted[0] in FUNCTION_WORDS and wanted[0].isascii():
        return said == wanted or _is_set_apart(wanted[0], answer)
    if _is_qualified(said, wanted):
        return False
    if any(map(is_spaceless, wanted)):
        is_place = len(wanted) > 2 and wanted[-1] in "市省県县都"  # its "city" or "province" may go unsaid
        return bool(_count(wanted[:-1] if is_place else wanted, said))
    return _holds(said, wanted, asked) or _shortens(answer, name, question)


def _written(text: str) -> list[Word]:
    """Split a text, and join initials such as "U.S.A."."""
    found: list[Word] = []
    for word in words_in(text):
        is_initial = len(word.text) == 1 and word.text.isupper()
        if is_initial and found and found[-1].text.isupper() and text[found[-1].end : word.start] == ".":
            last = found.pop()
            found.append(Word(last.start, word.end, last.text + word.text, last.form.lower() + word.form))
        elif word.text == "A" and word.start and not text[word.end : word.end + 2].strip().isupper():
            found.append(word._replace(form="A"))  # a letter, as in "vitamin A", and no article
        elif word.text[0].isdecimal() and text[word.start - 1 : word.start] == "-" and _is_minus(text, word.start - 1):
            found.append(word._replace(form=f"-{word.form}"))
        else:
            found.append(word)
    return found


def _is_minus(text: str, offset: int) -> bool:
    return not text[offset - 1 : offset].isalnum()


@lru_cache(maxsize=2**14)
def _key(word: str) -> str:
    word = _SHORT_FORMS.get(word, word)
    if word in _ROMAN:
        return str(_ROMAN.index(word) + 1)
    if is_number(word):
        return word.lstrip("0") or "0"
    month = month_number(word)
    if month:
        return f"month {month}"
    rank = ordinal(word)
    if rank:
        return str(rank)
    word = respelled(word)
    if len(word) >= _LONG_WORD:  # long names are often spelled with a letter doubled, as "Macchiavelli"
        word = "".join(letter for letter, _ in groupby(word[:-2])) + word[-2:]
    # A stem may also join two words of one family, as "positive" and "position". Those are different answers.
    uninflected = word.removesuffix("s").removesuffix("ed").removesuffix("ing")
    if word.isascii() and len(stem(word)) < len(uninflected) - 1:
        return word.removesuffix("s")
    return stem(word)


def _is_qualified(said: Sequence[str], wanted: Sequence[str]) -> bool:
    """Say whether each mention of a name makes it another one, as "West Virginia" and "Elizabeth II" do."""
    padded = ["", *said, ""]
    before = {padded[index] for index, word in enumerate(said) if word == wanted[0]}
    after = {padded[index + 2] for index, word in enumerate(said) if word == wanted[-1]}
    return bool(before and before <= _QUALIFIERS - {*wanted}) or bool(after and after <= _NUMERALS - {*wanted})


def _is_set_apart(form: str, answer: str) -> bool:
    """Say whether an everyday word is used as a name, as in "The Who": with a capital, or in quotes."""
    places = (word for word in words_in(answer) if word.form == form and word.start)
    return any(word.text[0].isupper() or answer[word.start - 1] in '"\u201c' for word in places)


def _echoes(wanted: Sequence[str], asked: Sequence[str]) -> bool:
    """Say whether the question holds the name, other than as one of the options that it offers."""
    offers = {"or", "between", "或", "还"} & {*asked}
    return not offers and (bool(_count(wanted, asked)) or all(word in asked for word in wanted))


def _count(wanted: Sequence[str], said: Sequence[str]) -> int:
    run, keys = list(map(_key, wanted)), list(map(_key, said))
    return sum(keys[start : start + len(run)] == run for start in range(len(keys)))


def _holds(said: Sequence[str], wanted: Sequence[str], asked: Sequence[str]) -> bool:
    """Say whether all of the name's words are there, however they are spaced and ordered."""
    joined = "".join(wanted)
    if not any(map(is_number, wanted)) and among(joined, ("".join(said), *said, *map("".join, pairwise(said)))):
        return True
    if not all(among(word, said) for word in wanted):
        return False
    if len(wanted) != 2 or any(among(word, asked) for word in wanted):
        return True
    first, second = ([index for index, other in enumerate(said) if alike(word, other)] for word in wanted)
    return any(abs(a - b) <= 2 for a in first for b in second)


def _shortens(answer: str, name: str, question: str) -> bool:
    """Say whether the answer has a shorter form: no middle names, only the surname, or a place without its region."""
    said, wanted, asked = words(answer), words(name), words(question)
    missing = [word for word in wanted if not among(word, said)]
    if any(_tells_apart(word, wanted) for word in missing):
        return False
    if len(wanted) > 2 and (wanted[0], wanted[-1]) in pairwise(said) and "," not in name:
        return not all(among(word, asked) for word in (wanted[0], wanted[-1]))
    if "," in name and not any(among(word, said) for word in words(name.partition(",")[0])):
        return False  # the region without the place
    needed = [word for word in wanted if not among(word, asked) and word not in FUNCTION_WORDS - _FILLERS]
    is_list = " and " in name.lower() or " & " in name or name.count(",") > 2
    if is_list and any(word in needed for word in missing):
        return False
    found = phrases(answer, question)
    parts = [phrase.words for phrase in found if all(among(word, wanted) for word in phrase.words)]
    if any(phrase.proper and phrase.words not in parts and phrase.words[-1] in wanted for phrase in found):
        return False  # a namesake
    return any(2 * sum(among(word, part) for word in needed) >= len(needed) > 0 for part in parts)


def _tells_apart(word: str, name: Sequence[str]) -> bool:
    """Say whether a name would be another one without this word."""
    if word in ("i", "v", "x"):  # elsewhere it is an initial
        return word == name[-1]
    if month_number(word):
        return any(map(is_number, name))
    return word in _QUALIFIERS or word == "A" or is_number(_key(word))
