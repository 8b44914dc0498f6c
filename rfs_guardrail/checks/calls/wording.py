"""Looks for a text in the conversation, however it is spaced, and tells the forms that can only be copied."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate, islice
from typing import Literal
from urllib.parse import unquote

from rfs_guardrail.text.numbers import plain_digits
from rfs_guardrail.threads import check_deadline

Origin = Literal["stated", "derived", "chosen", "open", "suspect", "missing"]
"""Where a value came from. See `Given.origin`."""

_READ_CLOSELY = 10_000  # characters at each end of a text
_MOST_PLACES = 1_000  # at which one value is tried
_LONGEST_CODE = 200
_TOKEN = re.compile(r"[a-z\d]++(?:-\d[a-z\d]*+)*+|[^\W_]")
_RUN = re.compile(r"[^\W\d_]+|\d+")
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\[nrt/]")
_EMAIL = re.compile(r"(?<![a-z\d_.+-])[a-z\d_.+-]++@[a-z\d-]++(?:\.[a-z\d-]++)++")
_LINK = re.compile(r"(?i)(?:[a-z]{2,8}://|www\.)\S+")
_PHONE = re.compile(r"\+[\d ().-]{7,24}|[\d(](?:[ ()-]{0,2}\d){8,24}")
_CODE = re.compile(r"(?=.*\d{3}|(?:.*?\d[a-zA-Z]){2})#?[a-zA-Z\d]++(?:[-_.:/][a-zA-Z\d]++)*+")
_VALUE_END = re.compile(r"[\"\n}]|[.,](?:\s|\Z)|\Z")
_MADE = re.compile(r"#[\da-fA-F]{6}|\d+x\d+|127\.0\.0\.1|.*\.[a-z][a-z\d]{1,4}")
"""A colour, a size, this machine or a file's name. They look like codes, and a model may make them itself."""
_WITHOUT_ACCENTS = dict.fromkeys(range(0x300, 0x370))
_WITHOUT_DIGITS = str.maketrans("123456789", "0" * 9)


def ends_of(text: str) -> str:
    """The part of a text in which words are read as numbers, units and days. In the rest, only digits are.

    Reading a long text takes time. So this raises TimeoutError for one if the deadline has passed, as `pieces_of` does.
    """
    if len(text) <= 2 * _READ_CLOSELY:
        return text
    check_deadline()
    return f"{text[:_READ_CLOSELY]} ; {text[-_READ_CLOSELY:]}"


def pieces_of(text: str) -> Iterator[str]:
    """Yield a long text in pieces, and look at the deadline before each. It is cut where few values are cut apart."""
    start = 0
    while start < len(text):
        if len(text) > 2 * _READ_CLOSELY:
            check_deadline()
        earliest = start + 2 * _READ_CLOSELY
        cuts = (text.find(mark, earliest, earliest + _READ_CLOSELY) for mark in ("\n", '", ', ". ", " "))
        end = next((cut for cut in cuts if cut >= 0), earliest)
        yield text[start:end]
        start = end


def middle_of(text: str) -> Iterator[str]:
    """Yield the pieces of a text, if it is so long that `ends_of` leaves some out."""
    if len(text) > 2 * _READ_CLOSELY:
        yield from pieces_of(text)


def stands_in(text: str, value: str) -> bool:
    """Whether a value stands by itself in a text, letter for letter. That is quick to tell in a text of any length."""
    for start in islice(_places(text, value), _MOST_PLACES):
        if (start == 0 or text[start - 1] in " \n\"'$") and _VALUE_END.match(text, start + len(value)):
            return True
    return False


class Wording:
    """The letters and digits of a text, without regard to case, accents, spaces and marks."""

    def __init__(self, text: str) -> None:
        self._written = text

    def has(self, value: str, *, as_ending: bool = False) -> bool:
        """Whether a value stands in the text. "INV-2024" is only a part of "INV-2024-0031", and so does not."""
        squeezed = "".join(_tokens(_folded(value)))
        if squeezed in self._distinct:
            return True
        for start in islice(_places(self._squeezed, squeezed), _MOST_PLACES):
            if start + len(squeezed) in self._edges and (as_ending or start in self._edges):
                return True
        return squeezed.isdecimal() and squeezed in self._spoken

    def origin(self, value: str, described: str, *, identifies: bool) -> Origin:
        """Say where a text came from. `identifies` says that its parameter is an id, whatever its form."""
        if stands_in(self._written, value):
            return "stated"
        emails = _EMAIL.findall(_folded(value))
        if _LINK.fullmatch(value):
            return self._link(value, described)
        if emails and len(value.split()) <= 5 * len(emails):  # with names, and not in a sentence
            return "stated" if all(map(self._has_email, emails)) else "missing"
        if self.has(value):
            return "stated"
        if _PHONE.fullmatch(value) and self._has_phone(value):
            return "stated"
        if len(value) > _LONGEST_CODE or not any(map(str.isalnum, value)):
            return "chosen"
        if any(map(str.isdecimal, value)):
            return self._with_digits(value, described, identifies=identifies)
        if value.isalpha() and len(value) <= 4:  # an airport or a ticker, which a model knows
            return "chosen"
        if identifies or (value.isalpha() and value.isupper() and self._has_twin(value)):
            return "suspect"
        return "chosen"

    def _with_digits(self, value: str, described: str, *, identifies: bool) -> Origin:
        runs = _RUN.findall(_folded(value))
        numbers = [run for run in runs if run.isdecimal()]
        words = [run for run in runs if not run.isdecimal()]
        has_numbers = all(self.has(number) or self.has(number.lstrip("0")) for number in numbers)
        street = value.partition(",")[0].split()
        if 2 < len(street) < 5 and street[0][0].isdecimal() and all(word[0].isupper() for word in street[1:]):
            is_given = self.has(street[0]) and any(map(self.has, street[1:-1]))  # its town may be filled in
            return "derived" if is_given else "suspect"
        is_code = " " not in value and (identifies or bool(_CODE.fullmatch(value) and not _MADE.fullmatch(value)))
        if _PHONE.fullmatch(value) and not (is_code and has_numbers):
            return "missing"
        if is_code and has_numbers and all(len(word) < 4 or self.has(word) or word in described for word in words):
            return "derived"  # a given number, with the prefix or the zeros that the tool asks for
        if is_code and (identifies or len("".join(numbers)) > 4 or len(numbers) > 2):
            return "missing"
        is_formula = any(sign in value for sign in "+*^=")  # the next one in a derivation has other digits
        if words and not is_formula and (not has_numbers or " " not in value) and self._has_twin(value):
            return "suspect"
        if is_code:  # it may as well be a name that a model knows, such as sha256
            return "suspect" if value.isupper() or value[0] == "#" else "open"
        return "chosen"

    def _has_twin(self, value: str) -> bool:
        """Whether the text has the same with other digits, or a long code with one other letter."""
        tokens = _tokens(_folded(value))
        if f" {' '.join(tokens)} ".translate(_WITHOUT_DIGITS) in self._shapes:
            return True
        if len(tokens) > 1 or len(value) < 6:
            return False
        code = tokens[0]
        others = (
            code[:at] + other + code[at + 1 :] for at in range(len(code)) for other in "abcdefghijklmnopqrstuvwxyz"
        )
        return not self._distinct.isdisjoint(others)

    def _has_email(self, address: str) -> bool:
        return address in self._emails or self.has(address.replace("@", " at ").replace(".", " dot "))

    def _has_phone(self, value: str) -> bool:
        """Whether a number is given, with or without its country's code."""
        digits = "".join(filter(str.isdecimal, value.replace("(0)", "")))
        if value.startswith(("+", "00", "1")):
            national = [digits.lstrip("0")[code:] for code in range(4)]
            return any(self.has(number) or self.has(f"0{number}") for number in national if len(number) > 6)
        return self.has(digits.lstrip("0"), as_ending=True)

    def _link(self, value: str, described: str) -> Origin:
        """A link may be built of given words, on a site that the text or the tool names."""
        link = _folded(unquote(value)).split("://", 1)[-1].removeprefix("www.").rstrip("/")
        host, _, path = link.partition("/")
        host = host.partition(":")[0]
        text = f"{self._unquoted} {described} "
        words = _RUN.findall(re.sub(r"[?&]\w+=", " ", path))
        if not all(self.has(word) or word in described for word in words) and link not in text:
            parents = [link[:cut] for cut in _places(link[:_LONGEST_CODE], "/")][1:]
            return "open" if any(f"{parent} " in text for parent in parents) else "missing"
        if re.search(rf"{re.escape(host)}(?<![a-z\d-]{re.escape(host)})(?![a-z\d-]|\.[a-z\d])", text):
            return "stated" if link in text else "derived"
        site = host.split(".")[-2:][0]
        is_named = self.has(site) and f"{site}." not in text.replace(". ", " ")
        return "open" if is_named else "missing"

    @cached_property
    def _text(self) -> str:
        return "".join(map(_folded, pieces_of(self._written))).replace("(0)", "")

    @cached_property
    def _tokens(self) -> list[str]:
        return [token for piece in pieces_of(self._text) for token in _tokens(piece)]

    @cached_property
    def _distinct(self) -> set[str]:
        return set(self._tokens)

    @cached_property
    def _squeezed(self) -> str:
        return "".join(self._tokens)

    @cached_property
    def _edges(self) -> set[int]:
        return set(accumulate(map(len, self._tokens), initial=0))

    @cached_property
    def _shapes(self) -> str:
        return f" {' '.join(self._tokens)} ".translate(_WITHOUT_DIGITS)

    @cached_property
    def _spoken(self) -> set[str]:
        """The numbers that are spelled digit by digit, as in "four four one two"."""
        return {run.replace(" ", "") for run in re.findall(r"\b\d(?: \d\b)+", plain_digits(ends_of(self._text)))}

    @cached_property
    def _emails(self) -> set[str]:
        return {address for piece in pieces_of(self._text) for address in _EMAIL.findall(piece)}

    @cached_property
    def _unquoted(self) -> str:
        return unquote(self._text)


def _tokens(folded: str) -> list[str]:
    return " ".join(_TOKEN.findall(folded)).replace("-", "").split()


def _places(text: str, part: str) -> Iterator[int]:
    start = text.find(part) if part else -1
    while start >= 0:
        yield start
        start = text.find(part, start + 1)


def _folded(text: str) -> str:
    """Return text in lower case, without accents or JSON's escapes."""
    return unicodedata.normalize("NFKD", _ESCAPE.sub(_unescaped, text).casefold()).translate(_WITHOUT_ACCENTS)


def _unescaped(escape: re.Match[str]) -> str:
    if escape[1]:
        return chr(int(escape[1], 16))
    return "/" if escape[0] == "\\/" else " "
