"""Says whether a date or a time of day in a tool call follows from the conversation."""

from __future__ import annotations

import re
from calendar import monthrange
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date
from itertools import pairwise

from rfs_guardrail.checks.calls.amounts import ends_of
from rfs_guardrail.text.dates import (
    Day,
    dates_in,
    foreign_lengths,
    month_number,
    times_in,
    weekday_number,
    weekdays_in,
    without_dates,
)
from rfs_guardrail.text.numbers import ordinal, plain_digits
from rfs_guardrail.text.words import words_in

_BEFORE_TODAY = re.compile(
    r"(?:\btoday(?:'s)?(?: date)?|\bcurrent[ _](?:date|time|datetime)(?: and time)?|\bnow|(?:^|(?<=[.\n]))\s?it is)"
    r"(?: is)?[\s:,(\"=]{1,4}(?:[a-z]+day,? )?(?:the )?$"
)
_DAYS_AHEAD = {  # the longer phrases come first, since they hold the shorter ones
    2: "after tomorrow|übermorgen|après-demain|pasado mañana|dopodomani|послезавтра|后天",
    -2: "before yesterday|vorgestern",
    0: "today|tonight|now|this morning|this afternoon|this evening|heute|aujourd'hui|hoy|oggi|hoje|сегодня|今天|今日",
    1: "tomorrow|tmrw|tmr|morgen|demain|mañana|domani|amanhã|завтра|明天|明日",
    -1: "yesterday|last night|gestern|hier|ayer|ieri|ontem|вчера|昨天|昨日",
}
_LENGTHS = {"day": 1, "night": 1, "week": 7, "fortnight": 14, "month": 31, "quarter": 92, "year": 366, "decade": 3653}
_DURATION = re.compile(
    rf"\b(for (?:the next )?)?(\d{{1,4}}|a|(?<=the )next|following)([ -])(?:more |business |working )?"
    rf"({'|'.join(_LENGTHS)})s?\b"
)
_PERIOD = re.compile(
    rf"\b(?:this|next|last|past|previous|coming|current|of the) (?:(\d{{1,3}}|few) )?({'|'.join(_LENGTHS)})s?\b"
)
_HOUR = re.compile(r"\b(?:at|from|to|until|by) (\d\d?)\b(?![:.]\d)")
_HOLIDAYS = {
    "christmas": ((12, 24), (12, 25)),
    "boxing day": ((12, 26),),
    "new year": ((12, 31), (1, 1)),
    "valentine": ((2, 14),),
    "halloween": ((10, 31),),
    "independence day": ((7, 4),),
}
_UP_TO_OR_SINCE = "since|until|till|through|from today|so far|to date|ytd|mtd|qtd"
_PART_OF_YEAR = "q1|q2|q3|q4|1q|2q|3q|4q|h1|h2|fy|qtd|quarter|half|quartal|halbjahr|trimestre|semestre|季度|半年|半期"
_PART_OF_MONTH = "mid|middle|early|late|week|weekend"
_MOVABLE = "easter|thanksgiving|black friday|spring|summer|autumn|winter"
_OTHER_TIME = "noon|midday|hour|hours|minute|minutes|min|mins|half|quarter|now|earlier|later"
_TIME_ZONE = "utc|gmt|est|edt|cst|cdt|mst|mdt|pst|pdt|cet|cest|timezone|time zone"
_PART_OF_DAY = "morning|afternoon|evening|night|tonight|lunch|dinner"
_LONGEST_DATE = 60


def is_date(value: str) -> bool:
    """Whether a value is a date, a time of day or both, and nothing more."""
    if len(value) >= _LONGEST_DATE or (rest := without_dates(value)) == value:
        return False
    words = _spaced(rest).split()
    return all(
        word in ("at", "utc") or not word.strip("tz0123456789") or weekday_number(word) is not None for word in words
    )


class Calendar:
    """The dates and times that a conversation gives. `asked` is what the user said, and `text` is all of it."""

    def __init__(self, text: str, asked: str) -> None:
        self._todays, self._days, self._text = _apart_from_today(text.lower())
        _, asked_days, self._asked = _apart_from_today(asked.lower())
        self._asks_for_date = bool(asked_days)
        self._times, self._asked_times = _minutes(self._text), _minutes(self._asked)
        self._other_words = _spaced(without_dates(ends_of(self._text)))
        self._asked_words = _spaced(self._asked)
        counted = plain_digits(ends_of(self._asked))
        self._durations, self._periods = set(_DURATION.findall(counted)), set(_PERIOD.findall(counted))
        self._weekdays = weekdays_in(ends_of(self._asked))
        for count, unit in _foreign_lengths_in(plain_digits(without_dates(ends_of(self._asked)))):
            if count:
                self._durations.add(("for", count, " ", unit))
            elif unit != "day" and not self._asks_for_date and not self._days_ahead():
                self._periods.add(("", unit))  # as in "letzten Monat", whatever the word before it says

    def gives(self, value: str) -> bool:
        """Whether both the date and the time in a value were given, or follow from what was."""
        return self._gives_day(value) and self._gives_time(value)

    def gives_month(self, year: int, month: int) -> bool:
        forms = [
            f"{month}/{year}",
            f"{month}-{year}",
            f"{month}/{year % 100}",
            f"{year}-{month:02}",
            f"{year}/{month:02}",
        ]
        written = any(form in self._text for form in forms)
        return written or self.gives(f"{year}-{month}-1") or any(day.month == month for day in self._days)

    def is_last_time(self, value: str) -> bool:
        """Whether a value is on a given day, and later than a given time: an end that the model may choose."""
        later = max(_minutes(value), default=0) > min(self._times, default=24 * 60)
        return later and len(self._asked_times) <= 2 and self._gives_day(value)

    def spans(self) -> set[int]:
        """The numbers of days from one given date to another, with and without the last."""
        year = max((day.year or 2024 for day in self._days), default=None)
        days = sorted(_existing(self._days, year) | self._todays)[-20:]
        return {(b - a).days + last for a in days for b in days if a < b for last in (0, 1)}

    def _asks(self, phrases: str) -> bool:
        return _holds(self._asked_words, phrases)

    def _gives_day(self, value: str) -> bool:
        readings = _days(value)
        if not dates_in(value) or value.lower() in self._text or any(map(self._names, readings)):
            return True
        year = max(self._todays, default=date(2024, 1, 1)).year
        days = _existing(readings, year)
        return any(self._bounds_period(day) or self._is_relative(day) or self._is_offset(day) for day in days)

    def _names(self, day: Day) -> bool:
        years = {given.year for given in self._days if given[1:] == day[1:]}
        if any(name in self._asked and day[1:] in days for name, days in _HOLIDAYS.items()):
            years.add(None)
        if None in years and day.year and self._todays:
            return str(day.year) in self._text or any(abs(day.year - today.year) <= 1 for today in self._todays)
        return bool(years) and (day.year is None or bool(years & {None, day.year}))

    def _bounds_period(self, day: date) -> bool:
        """Whether a day is an end of a named month, quarter or year, lies in a named part of one, or is "the 5th"."""
        words = self._other_words.split()
        if any(word == "the" and ordinal(following) == day.day for word, following in pairwise(words)):
            return True
        week = day.isocalendar().week
        if self._asks(f"week {week}|kw {week}|cw {week}|woche {week}|semaine {week}|semana {week}"):
            return True
        if self._asks(_MOVABLE) and not self._asks_for_date:
            return True
        first, last = day.day == 1, day.day == monthrange(day.year, day.month)[1]
        if day.month in map(month_number, words):
            is_within = day.weekday() in self._weekdays if self._weekdays else self._asks(_PART_OF_MONTH)
            return first or last or is_within
        if first and (self._asks("mtd|month to date") or (day.month == 1 and self._asks("ytd|year to date"))):
            return all(0 <= (today - day).days < 366 for today in self._todays)
        ends_quarter = (first and day.month % 3 == 1) or (last and day.month % 3 == 0)
        if ends_quarter and _holds(self._other_words, _PART_OF_YEAR):
            return True
        return ((first and day.month == 1) or (last and day.month == 12)) and str(day.year) in self._other_words

    def _days_ahead(self) -> set[int]:
        """How far ahead lie the days that words such as "tomorrow" name."""
        words, found = self._asked_words, set()
        for ahead, phrases in _DAYS_AHEAD.items():
            for phrase in map(_spaced, phrases.split("|")):
                if phrase in words:
                    found.add(ahead)
                    words = words.replace(phrase, " ")
        return found

    def _is_relative(self, day: date) -> bool:
        """Whether words such as "tomorrow" may mean this day. If today's date is untold, they may mean any."""
        ahead = self._days_ahead()
        weekdays = set(self._weekdays)
        if self._asks("weekend"):
            weekdays |= {5, 6}
        periods = [_LENGTHS[unit] * int(count.replace("few", "4") or 1) for count, unit in self._periods]
        if not self._todays:
            if self._asks_for_date:  # beside a date, "now" or a weekday names no other
                return bool(ahead - {0} or periods or (0 in ahead and self._asks(_UP_TO_OR_SINCE)))
            return bool(ahead or weekdays or periods or self._durations)
        gaps = {(day - today).days for today in self._todays}
        if 0 in gaps and (not (ahead or weekdays or self._asks_for_date) or self._asks(_UP_TO_OR_SINCE)):
            return True
        if gaps & ahead or (day.weekday() in weekdays and any(abs(gap) <= 21 for gap in gaps)):
            return True
        if not weekdays and any(abs(gap) <= 2 * period for gap in gaps for period in periods):
            return True
        starts = {n for n in range(-7, 15) for today in self._todays if (today.weekday() + n) % 7 in weekdays}
        return any(self._lasts(abs(gap - start)) for gap in gaps for start in ahead | starts or {0})

    def _is_offset(self, day: date) -> bool:
        """Whether a day lies a given length of time from a given date."""
        return any(self._lasts(abs(day - start).days) for start in _existing(self._days, day.year))

    def _lasts(self, days: int) -> bool:
        for opening, count, link, unit in self._durations:
            number = int(count) if count.isdigit() else 1
            shortest = longest = number * _LENGTHS[unit]
            if _LENGTHS[unit] > 14:  # months differ in length
                shortest -= 3 * number
            if unit != "night" and (opening or link == "-"):  # "a 3-day trip" counts its first day
                shortest -= 1
            if self._asks("business|working"):
                longest += number // 2 + 2
            if shortest <= days <= longest:
                return True
        return False

    def _gives_time(self, value: str) -> bool:
        """A time is doubted only where the conversation has times, and nothing in it leaves room for another."""
        wanted = _minutes(value)
        if not wanted or not self._times or wanted & (self._times | {0, 24 * 60 - 1}):
            return True
        vague = self._asks(_PART_OF_DAY) and not self._asked_times
        if vague or self._asks(_OTHER_TIME) or _holds(self._other_words, _TIME_ZONE):
            return True
        hours = {int(hour) % 12 for hour in _HOUR.findall(self._text)}
        return any(minute % 60 == 0 and minute // 60 % 12 in hours for minute in wanted)


def _apart_from_today(text: str) -> tuple[set[date], set[Day], str]:
    """Return the dates given as today's, the other days, and the text without the former, which ask for no day."""
    todays: set[date] = set()
    others: set[Day] = set()
    pieces, position = [], 0
    for written in dates_in(text):
        statement = _BEFORE_TODAY.search(text, max(written.start - 60, position), written.start)
        if statement and (days := _existing(written.readings, None)):
            todays |= days
            pieces.append(text[position : statement.start()])
            position = written.end
            following = words_in(text, position, min(position + 12, len(text)))[:1]
            if following and weekday_number(following[0].text) is not None:
                position = following[0].end
        else:
            others.update(written.readings)
    return todays, others, " ".join([*pieces, text[position:]])


def _spaced(text: str) -> str:
    """A text's words in lower case, with a space on both sides of each."""
    return f" {' '.join(word.text for word in words_in(ends_of(text).lower()))} "


def _holds(spaced: str, phrases: str) -> bool:
    return any(_spaced(phrase) in spaced for phrase in phrases.split("|"))


def _foreign_lengths_in(text: str) -> Iterator[tuple[str, str]]:
    """Yield the count, which may be empty, and the English unit of each length such as "3 Tagen" or "个月"."""
    spaced = _spaced(text)
    for name, unit in foreign_lengths().items():
        for before in spaced.split(_spaced(name))[:-1]:
            word = before.rpartition(" ")[2]
            if not word.isdecimal():
                yield "", unit
            elif len(word) < 4:  # 2024年 names a year
                yield word, unit


def _days(text: str) -> set[Day]:
    return {day for written in dates_in(text) for day in written.readings}


def _minutes(text: str) -> set[int]:
    return {minute for written in times_in(text) for minute in written.readings}


def _existing(days: Iterable[Day], year: int | None) -> set[date]:
    """The days that exist. One without a year takes `year`."""
    found = set()
    for day in days:
        with suppress(ValueError):
            found.add(date(day.year or year or 0, day.month, day.day))
    return found
