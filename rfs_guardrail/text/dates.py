"""Reads dates, times of day, and the names of months and weekdays."""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import timedelta
from functools import cache, lru_cache
from itertools import product
from typing import NamedTuple

from rfs_guardrail.text.numbers import LANGUAGES, ordinal
from rfs_guardrail.text.words import blanked

_NAMED_IN = (*LANGUAGES, "ru")
_SHORTENED_IN = ("en", "de")  # in the others, short names are everyday words: "ago", "set", "out"

_DAY = (
    r"\d\d?(?![\d:])(?:st|nd|rd|th|er|\.)?|(?:twenty[- ]|thirty[- ])?"
    r"(?:first|second|third|(?:four|fif|six|seven|eigh|nin|ten|eleven|twelf|twentie|thirtie|[a-z]{3,5}teen)th)\b"
)
_RANGE = r" ?(?:-|\u2013|to|and|until|till|through|bis|au|al) ?(?:the |zum )?"
_YEAR = r"(?:,? (?:of |de |in )?(?P<year>\d{4})\b)?"
_FORMS = (
    r"(?<!\d)(?P<year>\d{4})[-/.年년] ?(?P<month>\d\d?)[-/.月월] ?(?P<day>\d\d?)(?!\d)",
    r"(?<![\d.])(?P<day>\d\d?)(?P<mark>[-/.])(?P<either>\d\d?)(?P=mark)(?P<year>\d{4}|\d\d)(?!\d)",
    rf"(?<![\w:])(?:(?P<other>{_DAY}){_RANGE})?(?P<day>{_DAY})[ -](?:day )?(?:of |de )?(?P<month>MONTH)\b\.?{_YEAR}",
    rf"\b(?P<month>MONTH)\.? ?(?:the )?(?P<day>{_DAY})(?:{_RANGE}(?P<other>{_DAY})(?! ?[ap]m))?{_YEAR}",
    r"(?<!\d)(?P<month>\d\d?)[月월] ?(?P<day>\d\d?)",
    r"(?<![\d./])(?P<day>\d\d?)(?:/|\.(?=\d\d?\.))(?P<either>\d\d?)(?![\d/])",
)
_BRACKETS = (("(", ")"), ("\uff08", "\uff09"))  # around the first letter of a weekday, in Japanese and Korean
_LETTERS = re.compile(r"[^\W\d_]+")
_TIME = re.compile(
    r"(?<![\d:+])(?P<hour>\d\d?)(?=:\d\d|(?:[.h]\d\d)? ?[ap]\.?m\b)(?:[:.h](?P<minute>\d\d)(?::\d\d(?:\.\d+)?)?)?"
    r"(?: ?(?P<half>[ap])\.?m\b|(?<=:\d\d:\d\d)[-+]\d\d:?\d\d|z\b)?",
    re.IGNORECASE,
)


class Day(NamedTuple):
    """A date whose year may be untold. It need not exist."""

    year: int | None
    month: int
    day: int


class WrittenDate(NamedTuple):
    """A date at `text[start:end]`."""

    start: int
    end: int
    readings: tuple[Day, ...]
    """The days that it may name. 03/04/2025 has two, "3 to 7 June" has both its ends, and 2025-03-41 has none."""
    may_be_fraction: bool = False
    """As "1/2" may."""


class WrittenTime(NamedTuple):
    """A time of day at `text[start:end]`."""

    start: int
    end: int
    readings: tuple[int, ...]
    """In minutes after midnight. 7:30 has two, since it may be in the evening."""


class WrittenWeekday(NamedTuple):
    """The name of a weekday at `text[start:end]`."""

    start: int
    end: int
    number: int
    """0 for Monday."""
    is_short: bool = False
    """Whether it is shortened, and so may be another word, as "Sun" and "So" are."""


def dates_in(text: str) -> list[WrittenDate]:
    """List the dates in a text that name a day, in order."""
    found = []
    words = set(_LETTERS.findall(text.lower()))
    for form in _forms(tuple(sorted(words & _months().keys()))):
        dates = [date for date in map(_date, form.finditer(text)) if date]
        text = blanked(text, [date[:2] for date in dates])
        found += dates
    return sorted(found)


def times_in(text: str) -> list[WrittenTime]:
    """List the times of day in a text."""
    found = []
    for match in _TIME.finditer(text):
        hour, minute = int(match["hour"]), int(match["minute"] or 0)
        if match["half"]:
            hours = [hour % 12 + (12 if match["half"] in "pP" else 0)]
        elif hour < 12 and not match["hour"].startswith("0"):
            hours = [hour, hour + 12]
        else:
            hours = [hour]
        found.append(WrittenTime(*match.span(), tuple(60 * one + minute for one in hours)))
    return found


def without_dates(text: str) -> str:
    """Put spaces in place of dates and times of day. What may be a fraction stays."""
    text = blanked(text, [date[:2] for date in dates_in(text) if not date.may_be_fraction])
    return blanked(text, [time[:2] for time in times_in(text)])


def month_number(word: str) -> int | None:
    """1 for "January", "Jan" or "enero"."""
    return _months().get(word.lower())


def weekday_number(word: str) -> int | None:
    """0 for "Monday", "Mondays" or "lundi"."""
    weekdays = _weekdays()
    return weekdays.get(word.lower(), weekdays.get(word.lower().removesuffix("s")))


def weekdays_in(text: str) -> set[int]:
    """The weekdays that a text names, also in scripts without spaces."""
    named = {weekday_number(word) for word in _LETTERS.findall(text)}
    named |= {number for name, number in _spaceless_weekdays().items() if name in text}
    return {number for number in named if number is not None}


def written_weekdays(text: str) -> list[WrittenWeekday]:
    """List where a text names one day of the week, in order. "Mondays" names many."""
    found = []
    for word in _LETTERS.finditer(text):
        name, end = word[0].lower(), word.end()
        if name.endswith("\u0443"):  # the Russian accusative, which follows "on"
            name = f"{name[:-1]}\u0430"
        if text.startswith("-feira", end):
            end += len("-feira")
        if name in _weekdays() and len(name) > 4:
            found.append(WrittenWeekday(word.start(), end, _weekdays()[name]))
        elif name in _short_weekdays() and word[0][0].isupper() and (len(name) > 2 or text.startswith(".", end)):
            found.append(WrittenWeekday(word.start(), end, _short_weekdays()[name], is_short=True))
    if not text.isascii():
        names = _spaceless_weekdays()
        names = names | {
            f"{left}{name[0]}{right}": names[name]
            for name in names
            if "曜" in name or "요" in name
            for left, right in _BRACKETS
        }
        for match in re.finditer("|".join(map(re.escape, names)), text):
            found.append(WrittenWeekday(*match.span(), names[match[0]]))
    return sorted(found)


@cache
def foreign_lengths() -> dict[str, str]:
    """The words for a day, a week, a month and a year in other languages, each with the English one."""
    from babel.dates import format_timedelta

    lengths = {"day": 1, "week": 7, "month": 30, "year": 365}
    names = {}
    for language, unit, count, ahead in product((*_NAMED_IN, "zh", "ja"), lengths, (1, 2, 5), (False, True)):
        length = timedelta(days=count * lengths[unit])
        written = format_timedelta(length, threshold=1, add_direction=ahead, locale=language)
        for name in written.lower().partition(str(count))[2].split()[:1]:  # none for 5 weeks, which become a month
            if name not in ("an", unit, f"{unit}s"):
                names[name] = unit
    return names


def _date(match: re.Match[str]) -> WrittenDate | None:
    parts = match.groupdict()
    day, other = _day_number(parts["day"]), _day_number(parts.get("other") or "")
    if day is None:
        return None
    name = parts.get("month") or parts["either"]
    month = int(name) if name.isdecimal() else month_number(name) or 0
    pairs = [(month, day)]
    if other:
        pairs.append((month, other))
    if parts.get("either"):
        pairs.append((day, month))
    years: list[int | None] = [None]
    if year := parts.get("year"):
        years = [int(year)] if len(year) == 4 else [1900 + int(year), 2000 + int(year)]
    readings = [Day(year, month, day) for year in years for month, day in pairs if 1 <= month <= 12 and 1 <= day <= 31]
    return WrittenDate(*match.span(), tuple(readings), may_be_fraction="either" in parts and "year" not in parts)


def _day_number(written: str) -> int | None:
    digits = "".join(filter(str.isdecimal, written))
    return int(digits) if digits else ordinal(written)


@lru_cache(maxsize=256)
def _forms(months: tuple[str, ...]) -> list[re.Pattern[str]]:
    """The forms for a text that has these names of months. Those with a name are the slow ones."""
    forms = [form.replace("MONTH", "|".join(months)) for form in _FORMS if months or "MONTH" not in form]
    return [re.compile(form, re.IGNORECASE) for form in forms]


@cache
def _months() -> dict[str, int]:
    return dict(_names("months", _SHORTENED_IN)) | {"sept": 9}


@cache
def _weekdays() -> dict[str, int]:
    return dict(_names("days", ())) | {"tue": 1, "thu": 3, "thur": 3, "fri": 4}  # "sat" and "sun" are words


@cache
def _short_weekdays() -> dict[str, int]:
    names = {name: number for name, number in _names("days", _SHORTENED_IN) if len(name) <= 3}
    return names | {"tues": 1, "thur": 3, "thurs": 3}


@cache
def _spaceless_weekdays() -> dict[str, int]:
    from babel.dates import get_day_names

    tables = [get_day_names("abbreviated", locale="zh"), *(get_day_names(locale=one) for one in ("zh", "ja", "ko"))]
    return {name: number for table in tables for number, name in table.items()}


def _names(kind: str, shortened_in: tuple[str, ...]) -> Iterator[tuple[str, int]]:
    from babel import Locale  # its tables take a tenth of a second to load

    for language in _NAMED_IN:
        widths = ("wide", "abbreviated") if language in shortened_in else ("wide",)
        for context in ("format", "stand-alone"):
            for width in widths:
                for number, name in getattr(Locale(language), kind)[context][width].items():
                    yield name.lower().rstrip(".").removesuffix("-feira"), number
