"""Says whether an identifier or an address in a tool call was given, however it was spaced or punctuated."""

from __future__ import annotations

import re
import unicodedata
from functools import cached_property
from urllib.parse import unquote

from rfs_guardrail.checks.calls.amounts import ends_of
from rfs_guardrail.text.numbers import plain_digits

_RUN = re.compile(r"[^\W\d_]+|\d+")
_WITHOUT_ACCENTS = dict.fromkeys(range(0x300, 0x370))
_ESCAPE = re.compile(r"\\u([0-9a-fA-F]{4})|\\[nrt/]")
_PHONE = re.compile(r"\d(?:[ ()./-]{0,3}\d){5,20}")
_STREET_KINDS = (
    "street st road rd avenue ave av boulevard blvd lane ln drive dr way court ct place pl square sq terrace parkway "
    "pkwy highway hwy"
)
STREET = re.compile(rf"(?i)\d+[a-z]?,? (?:[\w.']+ ){{1,4}}(?:{_STREET_KINDS.replace(' ', '|')})\b\.?(?:,.*)?")
_ADDRESS_WORDS = {*_STREET_KINDS.split(), *"apartment apt suite ste unit floor flat north south east west".split()}  # noqa: SIM905


def folded(text: str) -> str:
    """Return text in lower case, without accents or JSON's escapes."""
    return unicodedata.normalize("NFKD", _ESCAPE.sub(_unescaped, text).casefold()).translate(_WITHOUT_ACCENTS)


def _unescaped(escape: re.Match[str]) -> str:
    if escape[1]:
        return chr(int(escape[1], 16))
    return "/" if escape[0] == "\\/" else " "


def _digits(text: str) -> str:
    """The digits of a phone number, without the zeros that a country's code replaces."""
    return "".join(filter(str.isdecimal, text)).lstrip("0")


class Names:
    """The identifiers and addresses that a text gives."""

    def __init__(self, text: str) -> None:
        self._text = folded(text)

    @cached_property
    def _runs(self) -> set[str]:
        return set(_RUN.findall(self._text))

    @cached_property
    def _spoken(self) -> str:
        """The text with "four four one" as digits, and "at" and "dot" as signs."""
        text = plain_digits(ends_of(self._text))
        for word, sign in (("dot", "."), ("at", "@")):
            text = text.replace(f" {word} ", sign).replace(f" ({word}) ", sign).replace(f" [{word}] ", sign)
        return text

    def has_identifier(self, value: str, described: str) -> bool:
        """Whether an identifier is given whole, or is a given number with a prefix or zeros that the tool asks for."""
        runs = _RUN.findall(folded(value))
        if not runs or self._has_spaced("".join(runs)):
            return True
        known = set(_RUN.findall(folded(described)))
        numbers = [run.lstrip("0") or "0" for run in runs if run.isdigit()]
        if not numbers:
            return all(run in self._runs for run in runs)
        alone = len(numbers) == 1 and re.search(rf"(?<![a-z\d])(?<![a-z\d]-)0*{numbers[0]}(?!-?[a-z\d])", self._text)
        words = [run for run in runs if not run.isdigit()]
        return bool(alone) and all(len(word) <= 3 or word in known | self._runs for word in words)

    def has_like(self, value: str) -> bool:
        """Whether the text has a code of the same letters and marks, whatever its digits: T-42 for T-43."""
        shape = "".join(r"\d" if char.isdecimal() else re.escape(char) for char in folded(value))
        return bool(re.search(rf"(?<!\w){shape}(?!\w)", self._text))

    def has_email(self, value: str) -> bool:
        whole = re.compile(rf"(?<![a-z\d_.+-]){re.escape(folded(value))}(?![a-z\d_-]|\.[a-z\d])")
        return bool(whole.search(self._text) or whole.search(self._spoken))

    def has_phone(self, value: str) -> bool:
        """Whether a number is given, with or without its country's code."""
        digits = _digits(value.replace("(0)", ""))
        given = map(_digits, _PHONE.findall(self._text.replace("(0)", "")))
        pairs = (sorted((digits, other), key=len) for other in given)
        return self._has_spaced(digits) or any(b.endswith(a) and len(b) - len(a) <= 3 and len(a) > 6 for a, b in pairs)

    def has_url(self, value: str, described: str) -> bool:
        """Whether an address is given, or is built of given words on a site that the text or the tool names."""
        host, _, path = folded(unquote(value)).split("://", 1)[-1].removeprefix("www.").partition("/")
        text = f"{unquote(self._text)} {folded(described)}"
        if not re.search(rf"(?:(?<![a-z\d.-])|(?<=www\.)){re.escape(host)}(?![a-z\d-]|\.[a-z\d])", text):
            site = host.split(".")[-2:][0]
            if not re.search(rf"(?<![\w./@-]){re.escape(site)}(?![\w-]|\.\w)", self._text) or host.count(".") > 2:
                return False
        return set(_RUN.findall(re.sub(r"[?&]\w+=", " ", path))) <= set(_RUN.findall(text))

    def has_address(self, value: str) -> bool:
        """Whether an address's numbers and its street are given. Its town, state and country may be filled in."""
        street = _RUN.findall(folded(value.split(",")[0]))
        words = [run for run in street if len(run) > 2 and not run.isdigit() and run not in _ADDRESS_WORDS][:2]
        numbered = all(run in self._runs or self._has_spaced(run) for run in _RUN.findall(value) if run.isdigit())
        return numbered and all(word[:-3] in self._text if len(word) > 8 else word in self._text for word in words)

    def _has_spaced(self, characters: str) -> bool:
        """Whether these letters and digits stand in the text, with any marks between them and no more around them."""
        if len(characters) > 200:
            return characters in "".join(_RUN.findall(self._text))
        before = r"(?<!\d)" if characters[:1].isdigit() else r"(?<![a-z])"
        after = r"(?!\d)" if characters.isdigit() else r"(?!-?\d)" if characters[-1:].isdigit() else r"(?![a-z])"
        pattern = re.compile(before + r"[\W_]{0,2}".join(map(re.escape, characters)) + after)
        return bool(pattern.search(self._text) or pattern.search(self._spoken))
