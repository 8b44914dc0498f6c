"""Sets a weekday against the date that it stands beside."""

from __future__ import annotations

import calendar
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from functools import cached_property

from rfs_guardrail.checks.conversation import Conversation
from rfs_guardrail.checks.finding import Finding, quoted
from rfs_guardrail.checks.references.outcome import AnswerText, References, blanked
from rfs_guardrail.text.dates import Day, WrittenDate, WrittenWeekday, dates_in, times_in, written_weekdays
from rfs_guardrail.text.words import content_stems, forms

_BEFORE_A_DATE = frozenset("the den der dem le el il dia de op morning afternoon evening night at".split())  # noqa: SIM905
_AFTER_A_DATE = frozenset(
    """
    is was s will would be a on falls fall fell lands which that it actually indeed
    ist war ein einem einen an auf fallt fiel est etait sera tombe un es fue era cae cayo en e foi cai uma um numa num
    cade di een valt op это был была 是 为 は 日 号 일 года
    """.split()  # noqa: SIM905
)
"""The words that may join a weekday and its date. With any other between them, they are taken for two days."""
_WIDEST_GAP = 40  # characters
_GREGORIAN = 1753  # before this year, English dates are of another calendar
_BEHIND, _AHEAD = 60, 180  # days from a given date, within which a date without a year is taken to lie
_LOOKED_AT = 20_000  # characters
_YEAR = re.compile(r"\b(?:1[789]|20)\d\d\b")


def check_weekdays(answer: AnswerText, chat: Conversation) -> References:
    found, known = References(), _Calendar(answer.text, chat)
    for part in answer.prose:
        text = answer.of(part)
        weekdays = written_weekdays(text)
        if not weekdays:
            continue
        paired = dict(_pairs(text, weekdays))
        for weekday in weekdays:
            span = (part.start + weekday.start, part.start + weekday.end)
            dates = paired.get(weekday, [])
            possible = {number for written in dates for number in known.weekdays_of(written)}
            if weekday.number in possible:
                is_all = possible == {weekday.number} and _only_tells_the_weekday(text, weekday, dates[0], chat)
                found.checked.append(((part.start, part.end) if is_all else span, "calendar"))
            elif possible and not known.excuses(weekday, dates[0], possible):
                day = quoted(text[dates[0].start : dates[0].end])
                right = " or a ".join(calendar.day_name[number] for number in sorted(possible))
                sentence = f"It says that {day} is a {calendar.day_name[weekday.number]}, but that is a {right}."
                found.findings.append(Finding(*span, "wrong_weekday", sentence))
            elif not dates and content_stems(blanked(text, [weekday[:2]])) and known.only_weekday == weekday.number:
                found.checked.append((span, "calendar"))
    return found


def _only_tells_the_weekday(text: str, weekday: WrittenWeekday, written: WrittenDate, chat: Conversation) -> bool:
    """Say whether a claim answers "What day is 14 March 2025?". With sources, the date itself may be in question."""
    rest = blanked(text, [(min(weekday.start, written.start), max(weekday.end, written.end))])
    if chat.sources or content_stems(rest):
        return False
    return [one.readings for one in dates_in(chat.request[-_LOOKED_AT:])] == [written.readings]


def _pairs(text: str, weekdays: Sequence[WrittenWeekday]) -> Iterator[tuple[WrittenWeekday, list[WrittenDate]]]:
    """Yield each weekday with the dates that it may belong to: the one after it, and the one before it."""
    dates = [one for one in dates_in(text) if one.readings]
    plain = blanked(text, [(time.start, time.end) for time in times_in(text)])
    for number, weekday in enumerate(weekdays):
        place = bisect_left(dates, weekday.start, key=lambda one: one.start)
        earlier = dates[place - 1] if place else None
        neighbours = [*weekdays[max(number - 1, 0) : number], *weekdays[number + 1 : number + 2]]
        if any(_are_a_range(text, weekday, other) for other in neighbours):
            continue
        beside = []
        if place < len(dates) and _joins(plain[weekday.end : dates[place].start], _BEFORE_A_DATE):
            beside.append(dates[place])
        if earlier and _joins(gap := plain[earlier.end : weekday.start], _AFTER_A_DATE):
            goes_on = text[weekday.end :][:2].lstrip(" ")[:1].isalpha() and text[weekday.start].isascii()
            is_a_statement = bool(set(forms(gap)) - {"on", "op", "en"})
            if is_a_statement or not (goes_on or forms(gap)):  # "From 3 March, Monday deliveries stop."
                beside.append(earlier)
        if beside:
            yield weekday, beside


def _are_a_range(text: str, one: WrittenWeekday, other: WrittenWeekday) -> bool:
    """As "Monday to Friday" and "Saturday and Sunday" are. It is not clear which date goes with which."""
    low, high = min(one.end, other.end), max(one.start, other.start)
    gap = text[low:high] if high - low < 12 else "0"
    return not any(map(str.isdigit, gap)) and len(forms(gap)) <= 1 and "not" not in gap


def _joins(gap: str, words: frozenset[str]) -> bool:
    return len(gap) <= _WIDEST_GAP and ";" not in gap and "\n" not in gap and set(forms(gap)) <= words


class _Calendar:
    """What the conversation and the answer tell about dates that have no year."""

    def __init__(self, response: str, chat: Conversation) -> None:
        self._response, self._chat = response, chat

    def weekdays_of(self, written: WrittenDate) -> set[int]:
        """The weekdays that a date may be. There are none if its year cannot be told."""
        found = set()
        for day in written.readings:
            if day.year is not None:
                found |= {one.weekday() for one in _existing(day, [day.year])}
            elif same := [one for one in self._dated if (one.month, one.day) == day[1:]]:
                found |= {one.weekday() for one in same}
            elif day in self._named:
                found |= self._named[day]
            elif not written.may_be_fraction:
                found |= {one.weekday() for one in self._likely(day)}
        return found

    def excuses(self, weekday: WrittenWeekday, written: WrittenDate, right: set[int]) -> bool:
        """Say whether the slip is a source's own, or the user's, which the answer puts right."""
        if not any(weekday.number in self._named.get(day._replace(year=None), ()) for day in written.readings):
            return False
        if not any(one.number == weekday.number for one in written_weekdays(self._chat.request[-_LOOKED_AT:])):
            return True
        return any(one.number in right for one in written_weekdays(self._response[-_LOOKED_AT:]))

    @cached_property
    def only_weekday(self) -> int | None:
        """The weekday of the one day that the sources speak of."""
        sources = "\n".join(self._chat.sources)[: _LOOKED_AT + 1]
        days = {day for one in dates_in(sources) for day in one.readings} if len(sources) <= _LOOKED_AT else set()
        dates = [one for day in days if day.year for one in _existing(day, [day.year])]
        return dates[0].weekday() if len(days) == len(dates) == 1 and not written_weekdays(sources) else None

    @cached_property
    def _heard(self) -> str:
        text = self._chat.text
        return text if len(text) <= 2 * _LOOKED_AT else f"{text[:_LOOKED_AT]}\n{text[-_LOOKED_AT:]}"

    @cached_property
    def _dated(self) -> set[date]:
        written = dates_in(f"{self._heard}\n{self._response[-_LOOKED_AT:]}")
        days = {day for one in written for day in one.readings}
        return {one for day in days if day.year for one in _existing(day, [day.year])}

    @cached_property
    def _named(self) -> dict[Day, set[int]]:
        """The weekdays that the conversation gives its days."""
        found: dict[Day, set[int]] = {}
        for weekday, dates in _pairs(self._heard, written_weekdays(self._heard)):
            for day in (day for one in dates for day in one.readings):
                found.setdefault(day._replace(year=None), set()).add(weekday.number)
        return found

    @cached_property
    def _years(self) -> set[int]:
        return set(map(int, _YEAR.findall(f"{self._chat.request[-_LOOKED_AT:]}\n{self._response[-_LOOKED_AT:]}")))

    def _likely(self, day: Day) -> list[date]:
        """A day without a year lies near a date that was given, or else in a year that the exchange names."""
        if len(self._chat.text) > 2 * _LOOKED_AT:  # its year may stand in what was not looked at
            return []
        near = [
            one
            for given in self._dated
            for one in _existing(day, range(given.year - 1, given.year + 2))
            if -_BEHIND <= (one - given).days <= _AHEAD
        ]
        return [*near, *_existing(day, sorted(self._years - {one.year for one in self._dated}))] if near else []


def _existing(day: Day, years: Sequence[int]) -> list[date]:
    found = []
    for year in years:
        with suppress(ValueError):
            found.append(date(year, day.month, day.day))
    return [one for one in found if one.year >= _GREGORIAN]
