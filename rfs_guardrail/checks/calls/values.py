"""Says where each value in a call, or in a structured answer, came from. It decides only what is exact."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple

from rfs_guardrail.checks.calls.amounts import Figures
from rfs_guardrail.checks.calls.dates import Calendar, is_date, years_and_hours
from rfs_guardrail.checks.calls.reading import Path, parts_of
from rfs_guardrail.checks.calls.schemas import Tool
from rfs_guardrail.checks.calls.wording import Origin, Wording, ends_of, stands_in
from rfs_guardrail.text.answers.quantities import sole_quantity
from rfs_guardrail.text.numbers import numbers_in
from rfs_guardrail.text.units import quantities_in

__all__ = ["Given", "Origin", "Value", "values_in"]

_NAME_PART = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LARGEST = 1e15  # a float has no more digits
_LONGEST_QUANTITY = 40
_NO_TOOL = Tool("", {})


class Value(NamedTuple):
    """A text or a number in a call's arguments."""

    path: Path
    value: str | float

    @property
    def key(self) -> str:
        return next((part for part in reversed(self.path) if isinstance(part, str)), "")


def values_in(arguments: Mapping[str, Any]) -> Iterator[Value]:
    """Yield the texts and numbers in a call's arguments, at any depth."""
    for path, value in parts_of(arguments):
        if isinstance(value, str | int | float) and not isinstance(value, bool):
            yield Value(path, value)


class Given:
    """What a conversation gives to the calls of one turn, whose values are `used`. `asked` is what the user said."""

    def __init__(self, text: str, asked: str, used: list[Value]) -> None:
        self._text, self._asked, self._used = text, asked, [value for _, value in used]

    def origin(self, value: Value, tool: Tool | None = None) -> Origin:
        """Say where a value came from.

        - "stated": it stands in the conversation, in any notation.
        - "derived": it follows by one exact step, such as a conversion, a sum, or a day counted from today.
        - "chosen": it needs no source. It is the schema's default or one of its choices, or text with no exact form.
        - "open": it is not found, but no rule can say that it is wrong.
        - "suspect": it is not found, and an exact sign speaks against it, such as a given figure that nothing uses.
        - "missing": by its form it can only be copied, and nothing gave it.
        """
        tool = tool or _NO_TOOL
        if tool.offers(value.path, value.value):
            return "chosen"
        origin = self._search(value, tool)
        if origin not in ("suspect", "missing"):
            return origin
        # A description's value may be its default, or an example that was copied. What is required has no default.
        described = tool.description_at(value.path)
        if not _is_in(value.value, described):
            return origin
        is_small_number = not isinstance(value.value, str) and abs(value.value) < 100
        return "suspect" if tool.requires(value.path) and not is_small_number else "open"

    def _search(self, argument: Value, tool: Tool) -> Origin:
        path, value = argument
        key = " ".join(_NAME_PART.findall(argument.key)).lower()
        about = f"{key} {tool.description_at(path).lower()}"
        identifies = key.rpartition(" ")[2] in ("id", "ids")
        text = value.strip() if isinstance(value, str) else str(value).removesuffix(".0")
        number = _number_in(value)

        if identifies and number is not None and text.isdecimal():
            return self._of_numeric_id(text)
        if isinstance(value, str) and is_date(text) and not identifies:
            return self._calendar.origin(text)
        if self._is_cut_from_a_path(text):
            return "suspect"
        if number is None or identifies:
            return self._wording.origin(text, f"{about} {tool.description.lower()}", identifies=identifies)
        if isinstance(value, str) and self._wording.has(text) and not text.replace(".", "").isdecimal():
            return "stated"
        origin = self._of_number(number, key, f"{about} {text.lower()}", required=tool.requires(path))
        if origin in ("open", "suspect") and text.isdecimal() and len(text) > 3:  # it may have been given in groups
            if self._wording.has(text):
                return "stated"
            if isinstance(value, str) and len(text.rstrip("0")) > 4:
                return "missing"
        return origin

    def _is_cut_from_a_path(self, text: str) -> bool:
        """Say whether a path starts at the root, though the user gave it only as the end of a longer one."""
        if not text.startswith("/") or text.count("/") < 2:
            return False
        holders = [word for word in ends_of(self._asked).split() if text in word]
        return bool(holders) and all("://" not in word and word.index("/") < word.index(text) for word in holders)

    def _of_numeric_id(self, digits: str) -> Origin:
        if (
            stands_in(self._text, digits)
            or self._wording.has(digits)
            or self._figures.origin(float(digits), "") == "stated"
        ):
            return "stated"
        return "missing"

    def _of_number(self, number: float, key: str, about: str, *, required: bool) -> Origin:
        if origin := self._figures.origin(number, about):
            return origin
        if number in self._calendar.numbers(key):
            return "derived"
        for seconds in (number, number / 1000):
            if 1e9 < seconds < 4e9:  # a Unix time, of this century
                day = datetime.fromtimestamp(seconds, UTC).date()
                if self._calendar.origin(day.isoformat()) in ("stated", "derived"):
                    return "derived"
        return "suspect" if self._figures.speak_against(number, key, about, required=required) else "open"

    @cached_property
    def _wording(self) -> Wording:
        return Wording(self._text)

    @cached_property
    def _dates(self) -> list[str]:
        return [value for value in self._used if isinstance(value, str) and is_date(value.strip())]

    @cached_property
    def _calendar(self) -> Calendar:
        return Calendar(self._text, self._asked, self._dates)

    @cached_property
    def _figures(self) -> Figures:
        numbers = [number for number in map(_number_in, self._used) if number is not None]
        texts = {value for value in self._used if isinstance(value, str)}.difference(self._dates)
        quoted = [float(number.value) for number in numbers_in(ends_of(" ; ".join(sorted(texts))))]
        for value in self._dates:
            quoted += years_and_hours(value)
        return Figures(self._text, self._asked, numbers, quoted, dated=bool(self._dates))


def _is_in(value: str | float, description: str) -> bool:
    if isinstance(value, str):
        return Wording(description).has(value)
    return any(quantity.value == value for quantity in quantities_in(description))


def _number_in(value: str | float) -> float | None:
    """The number that a value is, also if it is written as text. A code such as "007" or "+4930123456" is none."""
    if isinstance(value, str):
        text = value.strip()
        is_code = text.startswith("+") or (text.startswith("0") and text[1:2].isdecimal())
        if is_code or len(text) > _LONGEST_QUANTITY or not any(map(str.isdecimal, text)):
            return None
        quantity = sole_quantity(text)
        if quantity is None:
            return None
        value = quantity.value
    return float(value) if abs(value) < _LARGEST else None
