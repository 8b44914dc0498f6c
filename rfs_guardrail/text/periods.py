"""Reads the calendar words that name days without a date: "tomorrow", "Friday", "in 3 weeks", "March", "Q3"."""

from __future__ import annotations

import re
from calendar import monthrange
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from datetime import date, timedelta
from itertools import pairwise, product
from typing import NamedTuple

from rfs_guardrail.text.dates import Day, dates_in, foreign_lengths, month_number, weekdays_in, without_dates
from rfs_guardrail.text.multiples import in_figures
from rfs_guardrail.text.numbers import ordinal, plain_digits
from rfs_guardrail.text.words import words_in

_BEFORE_TODAY = re.compile(
    r"(?i)(?:\btoday(?:'s)?(?: date)?|\bcurrent[ _](?:date|time|datetime)(?: and time)?|\bnow|\bheute|\bhoy"
    r"|(?:^|(?<=[.\n]))\s?it is)(?: is| ist| es)?[\s:,(\"=]{1,4}(?:[a-z]+(?:day|tag),? )?(?:the |der )?$"
)
_AFTER_TODAY = re.compile(r"(?i)(?:[ ,(]{1,3}[a-z]+day\b\)?)?(?:(?:[T ,]{1,2}| at )\d\d?:\d\d[\d:.]*(?: ?[ap]m\b)?)?")
_DAYS_AHEAD = {  # the longer phrases come first, since they hold the shorter ones
    2: "after tomorrow|übermorgen|après-demain|pasado mañana|dopodomani|послезавтра|后天",
    -2: "before yesterday|vorgestern",
    0: "today|tonight|this morning|this afternoon|this evening|heute|aujourd'hui|hoy|oggi|hoje|сегодня|今天|今日",
    1: "tomorrow|tmrw|morgen|demain|mañana|domani|amanhã|завтра|明天|明日",
    -1: "yesterday|last night|gestern|hier|ayer|ieri|ontem|вчера|昨天|昨日",
}
_DAYS_IN = {"day": 1, "night": 1, "week": 7, "fortnight": 14}
_MONTHS_IN = {"month": 1, "quarter": 3, "year": 12}
_STEPS = {"last": [-1], "previous": [-1], "this": [0], "current": [0], "next": [1]}
_TO_DATE = {"ytd": "year", "year to date": "year", "qtd": "quarter", "mtd": "month", "month to date": "month"}
_QUARTER = re.compile(r" (?:[qh] [1-4]|[1-4] q|fy) ")
_WEEK = re.compile(r" (?:week|kw|cw|woche|semaine|semana) (\d\d?) ")
_MOST_COUNTED = 20


class Period(NamedTuple):
    """The days that some words may mean."""

    exact: set[date]
    """Those that follow by counting, such as the first and the last day of "March"."""
    possible: Collection[date] = ()
    """Those that do not contradict the words, such as the other days of March."""

    def allows(self, day: date) -> bool:
        return day in self.exact or day in self.possible


def apart_from_today(text: str) -> tuple[set[date], str]:
    """Return the dates that a text gives as today's, and the text without them and their weekdays and times."""
    todays: set[date] = set()
    pieces, position = [], 0
    for written in dates_in(text):
        label = _BEFORE_TODAY.search(text, max(written.start - 60, position), written.start)
        days = existing(written.readings, ())
        if label and days:
            todays |= days
            pieces.append(text[position : label.start()])
            position = written.end
            if tail := _AFTER_TODAY.match(text, position):
                position = tail.end()
    return todays, " ".join([*pieces, text[position:]])


def existing(days: Iterable[Day], years: Collection[int]) -> set[date]:
    """The days that exist. One without a year is taken in each of `years`."""
    found = set()
    for day in days:
        for year in [day.year] if day.year else years:
            with suppress(ValueError):
                found.add(date(year, day.month, day.day))
    return found


def periods_in(text: str, todays: set[date], dates: set[date], years: Collection[int]) -> list[Period]:
    """List what a text's calendar words may mean. Lengths of time are counted from today, and from `dates`.

    Words that need today's date are left out if `todays` is empty.
    """
    words = _spaced(plain_digits(in_figures(without_dates(text))))
    written_years = [year for year in years if f" {year} " in words]
    named = []
    for word, following in set(pairwise([*words.split(), ""])):
        month = month_number(word)
        if month and (word != "may" or " May" in text):
            own_year = [year for year in written_years if str(year) == following]
            named += [_months(year, month, 1) for year in own_year or years]
    weekdays = weekdays_in(text)
    near = [Period(_shifted(todays, [ahead])) for ahead in _days_ahead(words)]
    days = {day for month in named for day in month.possible} or _shifted(todays, range(-14, 15))
    for weekday in weekdays:
        near.append(Period({day for day in days if day.weekday() == weekday}))
    if " weekend " in words:  # it may begin on Friday, and end on Monday
        weekends = {day for day in days if day.weekday() > 4}
        near.append(Period(weekends, _shifted(weekends, (-1, 1))))

    starts = dates.union(todays, *(period.exact for period in near))
    periods = [*near]
    for before, unit in _lengths(words):
        if before.isdecimal() and len(before) < 4:
            periods.append(_counted(int(before), unit, starts))
        elif not weekdays:  # in "Friday next week", the weekday says more
            periods += [_around(today, unit, _STEPS.get(before, [-1, 0, 1])) for today in todays]
    if not weekdays:
        periods.append(_joined(named))
    for week in _WEEK.findall(words)[:_MOST_COUNTED]:
        days = {day for year in years for day in _months(year, 1, 12).possible if day.isocalendar().week == int(week)}
        periods.append(Period(days))
    if _QUARTER.search(words):  # fiscal years differ, so any quarter's ends will do
        firsts = product(written_years or years, (-1, 0), (1, 4, 7, 10))
        quarters = (_months(year + shift, month, 3) for year, shift, month in firsts)
        periods.append(Period(_joined(quarters).exact))
    for number in {ordinal(word) for word in words.split() if word[0].isdecimal()} - {None}:
        periods.append(Period({day for day in _shifted(todays, range(-31, 62)) if day.day == number}))
    if not any(period.exact for period in periods):
        periods.append(_joined(_months(year, 1, 12) for year in written_years))
    return [period for period in periods if period.exact]


def _spaced(text: str) -> str:
    """A text's words in lower case, with a space on both sides of each."""
    return f" {' '.join(word.text for word in words_in(text.lower()))} "


def _days_ahead(words: str) -> Iterator[int]:
    for ahead, phrases in _DAYS_AHEAD.items():
        for phrase in map(_spaced, phrases.split("|")):
            if phrase in words:
                yield ahead
                words = words.replace(phrase, " ")


def _lengths(words: str) -> list[tuple[str, str]]:
    """List each length of time, in English, after the word before it: ("3", "week") or ("last", "month")."""
    for name, unit in foreign_lengths().items():
        words = words.replace(_spaced(name), f" {unit} ")
    for name, unit in _TO_DATE.items():
        words = words.replace(f" {name} ", f" this {unit} ")
    pairs = dict.fromkeys((before, word.removesuffix("s")) for before, word in pairwise(["", *words.split()]))
    return [(before, unit) for before, unit in pairs if unit in _DAYS_IN or unit in _MONTHS_IN][-_MOST_COUNTED:]


def _around(today: date, unit: str, steps: list[int]) -> Period:
    """The weeks, months, quarters or years that lie some steps from today's. "The last month" may also end today."""
    periods = []
    for step in steps:
        if unit in _MONTHS_IN:
            size = _MONTHS_IN[unit]
            periods.append(_months(today.year, today.month - (today.month - 1) % size + step * size, size))
        elif unit == "week":  # it may begin on Sunday, and end on Friday
            monday = _shifted([today], [7 * step - today.weekday()])
            periods.append(Period(_shifted(monday, (-1, 0, 4, 5, 6)), _shifted(monday, range(7))))
    if periods and steps != [0]:
        periods.append(_counted(1, unit, {today})._replace(possible=()))
    return _joined(periods)


def _counted(count: int, unit: str, starts: set[date]) -> Period:
    """The days that lie a length of time before or after a start. It may count its first day."""
    if unit in _DAYS_IN:
        days = count * _DAYS_IN[unit]
        exact = _shifted(starts, (days, -days))
        if unit == "night":
            return Period(exact)
        return Period(exact, _shifted(starts, (days - 1, 1 - days)))
    exact = set()
    for start, sign in product(starts, (1, -1)):
        years, month = divmod(start.month - 1 + sign * count * _MONTHS_IN[unit], 12)
        exact |= existing([Day(None, month + 1, start.day)], [start.year + years])
    return Period(exact, _shifted(exact, range(-31, 32)))


def _months(year: int, month: int, count: int) -> Period:
    """The days of some months in a row. A `month` under 1 or over 12 lies in another year."""
    days: set[date] = set()
    for index in range(month - 1, month - 1 + count):
        years, number = divmod(index, 12)
        length = monthrange(year + years, number + 1)[1]
        days |= existing((Day(None, number + 1, day + 1) for day in range(length)), [year + years])
    if not days:
        return Period(days)
    return Period({min(days), max(days)}, days)


def _joined(periods: Iterable[Period]) -> Period:
    exact: set[date] = set()
    possible: set[date] = set()
    for period in periods:
        exact.update(period.exact)
        possible.update(period.possible)
    return Period(exact, possible)


def _shifted(starts: Iterable[date], gaps: Iterable[int]) -> set[date]:
    found = set()
    for start, gap in product(starts, gaps):
        with suppress(OverflowError):
            found.add(start + timedelta(gap))
    return found
