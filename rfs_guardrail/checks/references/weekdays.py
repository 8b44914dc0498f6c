"""Sets a weekday against the date that it stands beside."""

from __future__ import annotations

import calendar
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from functools import cached_property

from rfs_guardrail.checks.claims.parts import Part
from rfs_guardrail.checks.conversation import Conversation
from rfs_guardrail.checks.finding import Finding, quoted
from rfs_guardrail.checks.references.outcome import AnswerText, References
from rfs_guardrail.text.dates import Day, WrittenDate, WrittenWeekday, dates_in, times_in, written_weekdays
from rfs_guardrail.text.words import blanked, content_stems, forms

_BEFORE_A_DATE = frozenset(
    "the den der dem le el il dia de op morning afternoon evening night at which is was s will be ist est es".split()  # noqa: SIM905
)
_AFTER_A_DATE = frozenset(
    """
    is was s will would be a on falls fall fell lands which that it actually indeed
    ist war ein einem einen an auf fallt fiel est etait sera tombe un es fue era cae cayo en e foi cai uma um numa num
    cade di een valt op это был была 是 为 は 日 号 일 года
    """.split()  # noqa: SIM905
)
"""The words that may join a weekday and its date. With any other between them, they are taken for two days."""
_LABELS = frozenset("date day weekday of week".split())  # noqa: SIM905
_IN_A_QUESTION = (
    _BEFORE_A_DATE | _AFTER_A_DATE | _LABELS | {"what", "does", "did", "welcher", "wochentag", "quel", "jour"}
)
_WIDEST_GAP = 40  # characters
_MOST_WEEKDAYS = 200
_GREGORIAN = 1753  # before this year, English dates are of another calendar
_BEHIND, _AHEAD = 60, 180  # days from a given date, within which a date without a year is taken to lie
_LOOKED_AT = 20_000  # characters
_YEAR = re.compile(r"\b(?:1[789]|20)\d\d\b")


def check_weekdays(answer: AnswerText, chat: Conversation) -> References:
    code = [(part.start, part.end) for part in answer.parts if part.form == "code"]
    text = blanked(answer.text, [(0, answer.parts[0].start), *code])
    found, weekdays = References(), written_weekdays(text)[:_MOST_WEEKDAYS]
    if not weekdays:
        return found
    known, paired = _Calendar(text, chat), dict(_pairs(text, weekdays, answer))
    for weekday in weekdays:
        part, dates, place = answer.part_at(weekday.start), paired.get(weekday, []), text
        if len(weekdays) == 1 and not dates and not weekday.is_short and not dates_in(text):
            dates, place = _asked_about(chat.request), chat.request
        possible = {number for written in dates for number in known.weekdays_of(written)}
        span, says_more = (weekday.start, weekday.end), bool(content_stems(_without(text, part, weekday, paired)))
        if weekday.number in possible:
            # With sources, the date itself may be in question.
            is_asked = [one.readings for one in _asked_about(chat.request)] == [dates[0].readings]
            is_all = is_asked and len(possible) == 1 and not says_more and not chat.sources
            found.checked.append(((part.start, part.end) if is_all else span, "calendar"))
        elif possible and not known.excuses(weekday, dates[0], possible):
            day, said = quoted(place[dates[0].start : dates[0].end]), calendar.day_name[weekday.number]
            right = " or a ".join(calendar.day_name[number] for number in sorted(possible))
            found.findings.append(
                Finding(*span, "wrong_weekday", f"It says that {day} is a {said}, but that is a {right}.")
            )
        elif not dates and says_more and not weekday.is_short and known.only_weekday == weekday.number:
            found.checked.append((span, "calendar"))
    return found


def _asked_about(request: str) -> list[WrittenDate]:
    """The date in a request that only asks for its weekday, as "What day is 14 March 2025?" does."""
    dates = dates_in(request) if len(request) <= 2 * _WIDEST_GAP else []
    rest = set(forms(blanked(request, [(one.start, one.end) for one in dates]))) if len(dates) == 1 else set()
    return dates if rest and rest <= _IN_A_QUESTION else []


def _without(text: str, part: Part, weekday: WrittenWeekday, paired: dict[WrittenWeekday, list[WrittenDate]]) -> str:
    """What a claim says beside a weekday, its date and the words that join them."""
    start, end = weekday.start, weekday.end
    for written in paired.get(weekday, [])[:1]:
        start, end = min(start, written.start), max(end, written.end)
    return f"{text[part.start : start]} {text[end : part.end]}"


def _pairs(
    text: str, weekdays: Sequence[WrittenWeekday], answer: AnswerText | None = None
) -> Iterator[tuple[WrittenWeekday, list[WrittenDate]]]:
    """Yield each weekday with the dates that it may belong to: the one after it, and the one before it."""
    dates = [one for one in dates_in(text) if one.readings] if weekdays else []
    plain = blanked(text, [(time.start, time.end) for time in times_in(text)]) if dates else text

    def joins(start: int, end: int, words: frozenset[str], *, is_labelled: bool) -> bool:
        gap = plain[start:end] if end - start <= _WIDEST_GAP else ";"
        is_parted = "\n" in gap or (answer is not None and answer.part_at(start - 1) != answer.part_at(end))
        if is_labelled:  # "Date: 14 March" and "Day: Friday"
            return ":" in gap and set(forms(gap)) <= _LABELS
        return not is_parted and ";" not in gap and set(forms(gap)) <= words

    for number, weekday in enumerate(weekdays):
        neighbours = [*weekdays[max(number - 1, 0) : number], *weekdays[number + 1 : number + 2]]
        if any(_are_a_range(text, weekday, other) for other in neighbours):
            continue
        place = bisect_left(dates, weekday.start, key=lambda one: one.start)
        label = text[max(weekday.start - _WIDEST_GAP, 0) : weekday.start].rstrip('*" ')
        is_labelled = label.endswith(":") and forms(label)[-1:] in (["day"], ["weekday"], ["week"])
        beside = []
        if place < len(dates):
            later = (weekday.end, dates[place].start)
            if joins(*later, _BEFORE_A_DATE, is_labelled=False) or (
                is_labelled and joins(*later, _LABELS, is_labelled=True)
            ):
                beside.append(dates[place])
        if place and joins(dates[place - 1].end, weekday.start, _AFTER_A_DATE, is_labelled=is_labelled):
            words = set(forms(plain[dates[place - 1].end : weekday.start]))
            goes_on = text[weekday.end : weekday.end + 2].lstrip(" ")[:1].isalpha() and text[weekday.start].isascii()
            if words - {"on", "op", "en"} or not (goes_on or words):  # "From 3 March, Monday deliveries stop."
                beside.append(dates[place - 1])
        if beside:
            yield weekday, beside


def _are_a_range(text: str, one: WrittenWeekday, other: WrittenWeekday) -> bool:
    """As "Monday to Friday" and "Saturday and Sunday" are. It is not clear which date goes with which."""
    low, high = min(one.end, other.end), max(one.start, other.start)
    gap = text[low:high] if high - low < 12 else "0"
    return not any(map(str.isdigit, gap)) and len(forms(gap)) <= 1 and "not" not in gap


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
