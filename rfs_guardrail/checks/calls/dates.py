"""Says whether a date or a time of day was given, or can be counted from what was."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import date
from functools import cached_property
from itertools import combinations

from rfs_guardrail.checks.calls.wording import Origin, ends_of, middle_of, stands_in
from rfs_guardrail.text.dates import Day, dates_in, month_number, times_in, weekday_number, without_dates
from rfs_guardrail.text.multiples import in_figures
from rfs_guardrail.text.periods import Period, apart_from_today, existing, periods_in
from rfs_guardrail.text.units import quantities_in
from rfs_guardrail.text.words import forms

_MONTH = re.compile(r"(?:0[1-9]|1[0-2])[-/](?:19|20)\d\d|(?:19|20)\d\d[-/](?:0[1-9]|1[0-2])")
_TIME_ZONE = re.compile(r"\b(?:UTC|GMT|[A-Z]{1,2}[SDE]T|[ECMP]T)\b|[a-z]/[A-Z][a-z]|(?i:time ?zone|[ap]m \w+ time)")
_BEST_FIRST: tuple[Origin, ...] = ("stated", "derived", "open", "suspect")
_LONGEST_DATE = 60
_MOST_DATES = 20
_MINUTES_IN_A_DAY = 24 * 60
_NOON = 12 * 60
_LEAP_YEAR = 2024


def is_date(value: str) -> bool:
    """Whether a value is a month, a date, a time of day or both, and nothing more."""
    if len(value) >= _LONGEST_DATE or not any(map(str.isdecimal, value)):
        return False
    rest = without_dates(value)
    if rest == value:
        return bool(_MONTH.fullmatch(value))
    return all(
        word in ("at", "utc") or not word.strip("tz0123456789") or weekday_number(word) is not None
        for word in forms(rest)
    )


def years_and_hours(value: str) -> list[int]:
    """The parts of a date that a user may have given as bare figures, as in "March 2024" and "at 7"."""
    hours = [minute // 60 for minute in _minutes(value)]
    return [*(day.year for day in _days(value) if day.year), *hours, *(hour % 12 for hour in hours)]


class Calendar:
    """The dates and times that a conversation gives. `asked` is what the user said, and `used` has the values."""

    def __init__(self, text: str, asked: str, used: Sequence[str]) -> None:
        self._whole_text = text
        self._todays, self._text = apart_from_today(ends_of(text))
        self._days = _days(self._text)
        self._asked = apart_from_today(ends_of(asked))[1]
        self._used_days = {day for value in used for day in _days(value)}
        self._used_times = {minute for value in used for minute in _minutes(value)}

    def origin(self, value: str) -> Origin:
        """Say where a value came from. If it has a date and a time, the more doubtful one decides."""
        if self._todays.isdisjoint(existing(_days(value), ())) and stands_in(self._whole_text, value):
            return "stated"
        origins: list[Origin] = []
        if _MONTH.fullmatch(value):
            (first,) = _days(value)
            is_given = any(day.month == first.month and day.year in (None, first.year) for day in self._days)
            return "stated" if is_given or value in self._whole_text else self._of_day({first})
        if dates_in(value):
            origins.append(self._of_day(_days(value)))
        if minutes := _minutes(value):
            origins.append(self._of_time(minutes))
        return max(origins, key=_BEST_FIRST.index)

    def numbers(self, key: str) -> set[int]:
        """The numbers that dates give: a month's number, an hour of the 24, and the days or minutes between two."""
        if "month" in key:
            return {month_number(word) or 0 for word in forms(self._asked)} - {0}
        if "hour" in key:
            return {minute // 60 for minute in _minutes(self._asked)}
        days = sorted(existing(self._days, [max(self._years)]) | self._todays)[-_MOST_DATES:]
        spans = {(last - first).days + extra for first, last in combinations(days, 2) for extra in (0, 1)}
        years = {today.year + step for today in self._todays for step in (-1, 0, 1)}
        times = sorted(self._used_times | _minutes(self._asked))[-_MOST_DATES:]
        return spans | years | {last - first for first, last in combinations(times, 2)}

    def _of_day(self, readings: set[Day]) -> Origin:
        days = existing(readings, self._years)
        if not days:
            return "suspect"
        if not days.isdisjoint(self._dates):
            return "stated"
        if any(not days.isdisjoint(period.exact) for period in self._periods):
            return "derived"
        if not days & self._todays and not days.isdisjoint(self._far_dates):
            return "stated"
        if any(period.allows(day) for period in self._periods for day in days):
            return "derived" if days & self._todays else "open"
        if any(not self._is_background(period, days) for period in self._unused_periods):
            return "suspect"
        if days & self._todays:
            return "derived"
        unused = self._dates - self._used_dates
        is_slip = any(day.day == other.day and day.year == other.year for day in days for other in unused)
        return "suspect" if is_slip and len(unused) < 4 else "open"

    def _is_background(self, period: Period, days: set[date]) -> bool:
        """Whether a period is past and the days are not, as with "I ordered yesterday" and a date of delivery."""
        return any(max(period.exact) < today < min(days) for today in self._todays)

    def _of_time(self, minutes: set[int]) -> Origin:
        if minutes & self._times:
            return "stated"
        if minutes & self._counted_times:
            return "derived"
        unused = [time for time in times_in(self._asked) if self._used_times.isdisjoint(time.readings)]
        if minutes & {0, _MINUTES_IN_A_DAY - 1} and not unused:  # the ends of a whole day
            return "derived"
        if minutes & self._far_times:
            return "stated"
        return "suspect" if unused and not _TIME_ZONE.search(self._text) else "open"

    @cached_property
    def _dates(self) -> set[date]:
        return existing(self._days, self._years)

    @cached_property
    def _far_dates(self) -> set[date]:
        return existing({day for piece in middle_of(self._whole_text) for day in _days(piece)}, self._years)

    @cached_property
    def _used_dates(self) -> set[date]:
        return existing(self._used_days, self._years)

    @cached_property
    def _unused_periods(self) -> list[Period]:
        return [period for period in self._periods if not any(map(period.allows, self._used_dates))]

    @cached_property
    def _times(self) -> set[int]:
        return _minutes(self._text)

    @cached_property
    def _far_times(self) -> set[int]:
        return {minute for piece in middle_of(self._whole_text) for minute in _minutes(piece)}

    @cached_property
    def _counted_times(self) -> set[float]:
        """The times that bare hours name, as in "at 7", and those that lie a given length of time from another."""
        figures = quantities_in(in_figures(without_dates(self._asked)))[-_MOST_DATES:]
        hours = {60 * one.value + half for one in figures if not one.units for half in (0, _NOON)}
        if "noon" in forms(self._asked):
            hours.add(_NOON)
        lengths = {one.value * unit.factor / 60 for one in figures for unit in one.units if unit.dimension == "time"}
        starts = hours | _minutes(ends_of(self._whole_text))  # with the time that it is now
        return hours | {start + sign * length for start in starts for length in lengths for sign in (1, -1)}

    @cached_property
    def _years(self) -> set[int]:
        """The years in which a date may lie that has none."""
        words = forms(self._asked)
        years = {int(word) for word in words if len(word) == 4 and word.isdecimal() and word[:2] in ("19", "20")}
        years |= {today.year + step for today in self._todays for step in (-1, 0, 1)}
        if not self._todays:
            years |= {day.year for day in self._used_days if day.year}
        return set(sorted(years)[-_MOST_DATES:]) or {_LEAP_YEAR}

    @cached_property
    def _periods(self) -> list[Period]:
        """The days that each of the user's dates and calendar words may mean."""
        written = [one for one in dates_in(self._asked) if not one.may_be_fraction][-_MOST_DATES:]
        dates = [existing(one.readings, self._years) for one in written]
        starts = set(sorted(self._dates)[-_MOST_DATES:])
        periods = periods_in(self._asked, self._todays, starts, self._years)
        for one, days in zip(written, dates, strict=True):
            is_range = len({day.month for day in days}) == 1 and len(one.readings) == 2
            if is_range:  # each end of "3 to 7 June" is to be used
                periods += [Period(existing([day], self._years)) for day in one.readings]
            else:
                periods.append(Period(days))
        return [period for period in periods if period.exact]


def _days(text: str) -> set[Day]:
    if _MONTH.fullmatch(text):
        month, year = sorted(map(int, text.replace("/", "-").split("-")))
        return {Day(year, month, 1)}
    return {day for written in dates_in(text) for day in written.readings}


def _minutes(text: str) -> set[int]:
    return {minute for written in times_in(text) for minute in written.readings}
