"""Says whether a date or a time of day in a tool call follows from the conversation."""

from __future__ import annotations

import re
from calendar import monthrange
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from typing import NamedTuple

from rfs_guardrail.text.answers.words import ORDINALS

_MONTH_NAMES = (
    "jan january januar janvier enero gennaio janeiro januari января",
    "feb february februar février febrero febbraio fevereiro februari февраля",
    "mar march märz mars marzo março maart марта",
    "apr april avril abril aprile апреля",
    "may mai mayo maggio maio mei мая",
    "jun june juni juin junio giugno junho июня",
    "jul july juli juillet julio luglio julho июля",
    "aug august août agosto augustus августа",
    "sep sept september septembre septiembre settembre setembro сентября",
    "oct october oktober octobre octubre ottobre outubro октября",
    "nov november novembre noviembre novembro ноября",
    "dec december dezember décembre diciembre dicembre dezembro декабря",
)
_MONTHS = {name: number for number, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
_MONTH = rf"\b(?P<month>{'|'.join(_MONTHS)})\b\.?"
_NTH = r"(?:st|nd|rd|th|er|\.)?"
_TO = r" ?(?:-|\u2013|to|and|until|till|through|bis|au|al) ?(?:the |zum )?"
_YEAR = r"(?:,? (?:of |de |in )?(?P<year>\d{4})\b)?"
_FORMS = [
    re.compile(form)
    for form in (
        r"(?<!\d)(?P<year>\d{4})[-/.年년] ?(?P<month>\d\d?)[-/.月월] ?(?P<day>\d\d?)(?!\d)",
        r"(?<![\d.])(?P<day>\d\d?)(?P<mark>[-/.])(?P<either>\d\d?)(?P=mark)(?P<year>\d{4}|\d\d)(?!\d)",
        rf"(?<![\d:])(?:(?P<other>\d\d?){_NTH}{_TO})?(?P<day>\d\d?){_NTH}[ -](?:day )?(?:of |de )?{_MONTH}{_YEAR}",
        rf"{_MONTH} ?(?:the )?(?P<day>\d\d?)(?![\d:]){_NTH}(?:{_TO}(?P<other>\d\d?)(?![\d:]| ?[ap]m){_NTH})?{_YEAR}",
        r"(?<!\d)(?P<month>\d\d?)[月월] ?(?P<day>\d\d?)",
        r"(?<![\d./])(?P<day>\d\d?)(?:/|\.(?=\d\d?\.))(?P<either>\d\d?)(?![\d/])",
    )
]
_CLOCK = re.compile(r"(?<![\d:+])(\d\d?)(?:[:.h](\d\d)(?::\d\d)?)? ?([ap])\.?m\b|(?<![\d:+])(\d\d?):(\d\d)(?::\d\d)?")
_NOW = re.compile(
    r"(?:\btoday(?:'s)?(?: date)?|\bcurrent[ _](?:date|time|datetime)(?: and time)?|\bnow|(?:^|(?<=[.\n]))\s?it is)"
    r"(?: is)?[\s:,(\"=]{1,4}(?:[a-z]+day,? )?(?:the )?"
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|(?:\w{1,9},? ){2,3}\d{4})(?:\W{1,2}[a-z]+day\b)?"
)
_DAYS_AHEAD = {
    0: "today|tonight|now|this (?:morning|afternoon|evening)|heute|aujourd'hui|hoy|oggi|hoje|сегодня|今天|今日",
    1: "(?<!after )tomorrow|morgen|(?<!-)demain|mañana|domani|amanhã|завтра|明天|明日",
    2: "after tomorrow|übermorgen|après-demain|pasado mañana|dopodomani|послезавтра|后天",
    -1: "(?<!before )yesterday|last night|gestern|hier|ayer|ieri|ontem|вчера|昨天|昨日",
    -2: "before yesterday|vorgestern",
}
_WEEKDAYS = (
    "mondays?|montag|lundi|lunes",
    "tuesdays?|tues?|dienstag|mardi|martes",
    "wednesdays?|mittwoch|mercredi|miércoles",
    "thursdays?|thurs?|donnerstag|jeudi|jueves",
    "fridays?|fri|freitag|vendredi|viernes",
    "saturdays?|weekend|samstag|samedi|sábado",
    "sundays?|weekend|sonntag|dimanche|domingo",
)
_LENGTHS = {"day": 1, "night": 1, "week": 7, "fortnight": 14, "month": 31, "quarter": 92, "year": 366, "decade": 3653}
_DURATION = re.compile(
    rf"\b(\d{{1,4}}|a|(?<=the )next|following)[ -](?:more |business |working )?({'|'.join(_LENGTHS)})s?\b"
)
_UP_TO_OR_SINCE = r"\b(?:since|until|till|through|from today|so far|to date)\b"
_PERIOD = re.compile(
    rf"\b(?:this|next|last|past|previous|coming|current|of the) (?:(\d{{1,3}}|few) )?({'|'.join(_LENGTHS)})s?\b"
)
_HOLIDAYS = {"christmas": ((12, 24), (12, 25)), "new year": ((12, 31), (1, 1)), "valentine": ((2, 14),)}
_HOLIDAYS |= {"halloween": ((10, 31),), "independence day": ((7, 4),)}
_MOVABLE = re.compile(r"\b(?:easter|thanksgiving|black friday|spring|summer|autumn|winter)\b")
_OTHER_TIME = re.compile(r"\b(?:noon|midday|hours?|minutes?|mins?|half|quarter|now|earlier|later)\b")
_TIME_ZONE = re.compile(r"\b(?:utc|gmt|[ecmp][sd]t|cest?|cet|time ?zone)\b")
_PART_OF_DAY = re.compile(r"\b(?:morning|afternoon|evening|night|tonight|lunch|dinner)\b")
_LATER_ORDINALS = "thirteenth fourteenth fifteenth sixteenth seventeenth eighteenth nineteenth twentieth"
_ORDINALS = {word: number for number, word in enumerate([*ORDINALS, *_LATER_ORDINALS.split()], 1)} | {"thirtieth": 30}
_ORDINAL = re.compile(rf"\b(?:(twenty|thirty)[- ])?({'|'.join(_ORDINALS)})\b(?= of|[.,?]|$| at| \d)", re.MULTILINE)


class Day(NamedTuple):
    """A date whose year may be untold."""

    year: int | None
    month: int
    day: int


def days_in(text: str) -> Iterator[Day]:
    """Yield each reading of each date in a lower-case text. 03/04/2025 has two."""
    for form in _FORMS:
        for match in form.finditer(text):
            parts = match.groupdict()
            year = int(parts["year"]) if parts.get("year") else None
            years = [year] if year is None or year > 99 else [1900 + year, 2000 + year]
            month = parts.get("month") or parts["either"]
            pairs = [(_MONTHS.get(month) or int(month), int(day)) for day in (parts["day"], parts.get("other")) if day]
            pairs += [pairs[0][::-1]] if parts.get("either") else []
            yield from (Day(y, m, d) for y in years for m, d in pairs if 1 <= m <= 12 and 1 <= d <= 31)
        text = form.sub(" ", text)


def without_dates(text: str) -> str:
    """Blank out dates and times of day. A fraction such as 1/2 is left."""
    for form in (*_FORMS[:-1], _CLOCK):
        text = re.sub(form.pattern, " ", text, flags=re.IGNORECASE)
    return text


def is_date(value: str) -> bool:
    """Whether a value is a date, a time of day or both, and nothing more."""
    rest = re.sub(r"(?i)\b(?:[a-z]+day|at|utc|t|z|t\d\d?z?)\b|[\W_]|\b\d{2,6}z?\b", "", without_dates(value))
    return len(value) < 60 and without_dates(value) != value and rest.lower() in ("", "t", "z", "tz")


class Calendar:
    """The dates and times that a conversation gives. `asked` is what the user said, and `text` is all of it."""

    def __init__(self, text: str, asked: str) -> None:
        text = _ORDINAL.sub(_nth, text.lower())
        self._todays = _dates({day for stated in _NOW.findall(text) for day in days_in(stated)}, None)
        self._text, self._asked = (_NOW.sub(_unless_dated, part) for part in (text, asked.lower()))
        self.days = set(days_in(self._text))

    def gives(self, value: str) -> bool:
        """Whether both the date and the time in a value were given, or follow from what was."""
        readings = set(days_in(value.lower()))
        year = max(self._todays, default=date(2024, 1, 1)).year
        undated = not any(form.search(value.lower()) for form in _FORMS)
        dated = undated or value.lower() in self._text or any(self._names(day) for day in readings)
        return (dated or any(map(self._implies, _dates(readings, year)))) and self._gives_time(value.lower())

    def gives_month(self, year: int, month: int) -> bool:
        written = re.search(rf"\b(?:0?{month}[-/](?:{year}|{year % 100})|{year}[-/]0?{month})\b", self._text)
        return bool(written) or self.gives(f"{year}-{month}-1") or any(day.month == month for day in self.days)

    def spans(self) -> set[int]:
        """The numbers of days from one given date to another, with and without the last."""
        year = max((day.year or 2024 for day in self.days), default=None)
        days = sorted(_dates(self.days, year) | self._todays)[-20:]
        return {(b - a).days + last for a in days for b in days if a < b for last in (0, 1)}

    def _names(self, day: Day) -> bool:
        holidays = (pair for name, pairs in _HOLIDAYS.items() if name in self._asked for pair in pairs)
        years = {given.year for given in self.days if given[1:] == day[1:]} | {None for h in holidays if h == day[1:]}
        if None in years and day.year and self._todays:
            return str(day.year) in self._text or any(abs(day.year - today.year) <= 1 for today in self._todays)
        return bool(years) and (day.year is None or bool(years & {None, day.year}))

    def _implies(self, day: date) -> bool:
        return self._bounds_period(day) or self._is_relative(day) or self._is_offset(day)

    def _bounds_period(self, day: date) -> bool:
        """Whether a day is the first or last of a month, quarter or year that was named, or is "the 5th"."""
        rest = without_dates(self._text)
        if re.search(rf"\bthe {day.day}(?:st|nd|rd|th)\b", rest) or _MOVABLE.search(self._asked):
            return True
        first, last = day.day == 1, day.day == monthrange(day.year, day.month)[1]
        if any(_MONTHS[match["month"]] == day.month for match in re.finditer(_MONTH, rest)):
            return first or last
        ends = (first and day.month % 3 == 1) or (last and day.month % 3 == 0)
        if ends and re.search(r"\b(?:q[1-4]|quarter|half)\b", rest):
            return True
        return ((first and day.month == 1) or (last and day.month == 12)) and str(day.year) in rest

    def _is_relative(self, day: date) -> bool:
        """Whether words such as "tomorrow" may mean this day. If today's date is untold, they may mean any."""
        asked = self._asked
        ahead = {n for n, words in _DAYS_AHEAD.items() if re.search(rf"(?<![a-zü])(?:{words})(?![a-z])", asked)}
        weekdays = {n for n, words in enumerate(_WEEKDAYS) if re.search(rf"\b(?:{words})\b", asked)}
        periods = [_LENGTHS[unit] * (int(n) if n.isdigit() else 4 if n else 1) for n, unit in _PERIOD.findall(asked)]
        if not self._todays:
            if any(days_in(asked)):  # beside a date, "now" or a weekday names no other
                return bool(ahead - {0} or periods or (0 in ahead and re.search(_UP_TO_OR_SINCE, asked)))
            return bool(ahead or weekdays or periods or _DURATION.search(asked))
        gaps = {(day - today).days for today in self._todays}
        if 0 in gaps and (not (ahead or weekdays or any(days_in(asked))) or re.search(_UP_TO_OR_SINCE, asked)):
            return True
        if gaps & ahead or (day.weekday() in weekdays and any(abs(gap) <= 21 for gap in gaps)):
            return True
        if not weekdays and any(abs(gap) <= 2 * period for gap in gaps for period in periods):
            return True
        starts = {n for n in range(-7, 15) for today in self._todays if (today.weekday() + n) % 7 in weekdays}
        return any(self._lasts(abs(gap - start)) for gap in gaps for start in ahead | starts or {0})

    def _is_offset(self, day: date) -> bool:
        """Whether a day lies a given length of time from a given date."""
        return any(self._lasts(abs(day - start).days) for start in _dates(self.days, day.year))

    def _lasts(self, days: int) -> bool:
        for count, unit in _DURATION.findall(self._asked):
            number = int(count) if count.isdigit() else 1
            length, slack = number * _LENGTHS[unit], 3 * number if _LENGTHS[unit] > 14 else 0
            inclusive = unit != "night" and re.search(rf"\bfor (?:the next )?{count}\b|{count}-{unit}", self._asked)
            working = number // 2 + 2 if re.search("business|working", self._asked) else 0
            if length - slack - bool(inclusive) <= days <= length + working:
                return True
        return False

    def _gives_time(self, value: str) -> bool:
        """A time is doubted only where the conversation has times, and nothing in it leaves room for another."""
        wanted, given = (
            _minutes(re.sub(r"(?<=\d\d:\d\d)(?::\d\d)?(?:\.\d+)?[-+]\d\d:?\d\d$", "", value)),
            _minutes(self._text),
        )
        if not wanted or not given or wanted & (given | {0, 24 * 60 - 1}):
            return True
        vague = _PART_OF_DAY.search(self._asked) and not _minutes(self._asked)
        if vague or _OTHER_TIME.search(self._asked) or _TIME_ZONE.search(self._text):
            return True
        hours = {int(hour) for hour in re.findall(r"\b(?:at|from|to|until|by) (\d\d?)\b(?![:.]\d)", self._text)}
        return any(minute % 60 == 0 and minute // 60 % 12 in {hour % 12 for hour in hours} for minute in wanted)

    def is_last_time(self, value: str) -> bool:
        """Whether a value is on a given day, and later than a given time: an end that the model may choose."""
        later = max(_minutes(value.lower()), default=0) > min(_minutes(self._text), default=24 * 60)
        return later and len(_minutes(self._asked)) <= 2 and self.gives(_CLOCK.sub("", value.lower()))


def _nth(match: re.Match[str]) -> str:
    return f"{_ORDINALS[match[2]] + {'twenty': 20, 'thirty': 30}.get(match[1], 0)}th"


def _unless_dated(statement: re.Match[str]) -> str:
    """Blank out a statement of today's date, which asks for no day."""
    return " " if any(days_in(statement[1])) else statement[0]


def _minutes(text: str) -> set[int]:
    """The times of day in a text, in minutes. 7:30 may be in the evening."""
    found = set()
    for hour, minute, half, plain_hour, plain_minute in _CLOCK.findall(text):
        if half:
            found.add((int(hour) % 12 + 12 * (half == "p")) * 60 + int(minute or 0))
        else:
            time = int(plain_hour) * 60 + int(plain_minute)
            found |= {time, time + 720} if time < 720 and not plain_hour.startswith("0") else {time}
    return found


def _dates(days: set[Day], year: int | None) -> set[date]:
    """The days that exist. One without a year takes `year`."""
    found = set()
    for day in days:
        with suppress(ValueError):
            found.add(date(day.year or year or 0, day.month, day.day))
    return found
