"""Picks out the arguments that must have a source, and looks for it: identifiers, addresses, amounts and dates."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple

from rfs_guardrail.checks.calls.amounts import Figures
from rfs_guardrail.checks.calls.dates import Calendar, is_date
from rfs_guardrail.checks.calls.names import STREET, Names
from rfs_guardrail.checks.calls.reading import Path, parts_of
from rfs_guardrail.checks.calls.schemas import Tool
from rfs_guardrail.text.answers.quantities import sole_quantity
from rfs_guardrail.text.dates import without_dates
from rfs_guardrail.text.numbers import numbers_in
from rfs_guardrail.text.words import forms

_EMAIL = re.compile(r"[\w.+'-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,5}")
_URL = re.compile(r"(?i)(?:[a-z]{2,8}://|www\.)\S+")
_PHONE = re.compile(r"\+?[\d(][\d ()./-]{6,24}")
_MONTH_OF_YEAR = re.compile(r"(?:0[1-9]|1[0-2])[-/](?:19|20)\d\d|(?:19|20)\d\d[-/](?:0[1-9]|1[0-2])")
_CODED = re.compile(r"(?=.*\d{3}|(?:.*?\d[a-zA-Z]){2})#?[^\W_]++(?:[-_.:/][^\W_]++)*+")
_SHORT_CODE = re.compile(r"#\d+|[A-Za-z]+[-_]\d+|[A-Za-z]+\d\d")
_PLACEHOLDERS = ("n/a", "none", "null", "tbd", "xxx", "xxxx", "?")
# The patterns below are matched against a parameter's name, as lower-case words.
_IDENTIFIER = re.compile(
    r"\b(?:id|uuid|guid|identifier|sku|iban|isbn|vin|ssn|pin|serial|token|password|username|user name|api key|ref"
    r"|reference|zip|zipcode|postcode|cvv|plate)s?$|^id\b|^seat$"
    r"|\b(?:order|account|invoice|ticket|booking|tracking|confirmation|reservation|card|customer|policy|case|serial"
    r"|reference|flight|passport|member|claim|routing|coupon|promo|discount|voucher|postal|zip|post|verification|room"
    r"|issue|pr|train|part|licen[sc]e) (?:number|num|no|nr|code)s?$"
)
_MAY_IDENTIFY = re.compile(r"\b(?:order|account|invoice|ticket|booking|code|number|no|key|card)s?$")
_MONEY = re.compile(
    r"\b(?:amount|price|cost|fee|budget|salary|cents|usd|eur)s?\b|\b(?:total|payment|refund|balance|tip|discount|credit)$"
)
_CHOSEN = re.compile(
    r"\b(?:limit|page|offset|top [kn]|results|timeout|retries|precision|decimals?|digits|seed|zoom|priority|index"
    r"|tokens|iterations|tolerance|lat|latitude|lon|long|lng|longitude|coord\w*|gravity|constant|port|rgb|colou?r)\b"
)
_FREE_TEXT = re.compile(
    r"\b(?:query|q|search|keywords?|text|message|body|subject|title|notes?|comment|description|reason|content|prompt"
    r"|summary|expression|formula|function|equation|format|encoding|model|version|algorithm|colou?r|resolution|file"
    r"|filename|file name|path|timezone|time zone)$"
)
_COUNT = re.compile(r"\b(?:quantity|qty|guests|passengers|tickets|seats|people|party size|adults|rooms)$")
_RELATIVE = frozenset({"this", "last", "next", "past", "current", "ago", "recent", "latest"})
_FEW = 12


class Value(NamedTuple):
    """A text or a number in a call's arguments."""

    path: Path
    value: str | float

    @property
    def key(self) -> str:
        return next(part for part in reversed(self.path) if isinstance(part, str))


def values_in(arguments: Mapping[str, Any]) -> Iterator[Value]:
    """Yield the texts and numbers in a call's arguments, at any depth."""
    for path, value in parts_of(arguments):
        if isinstance(value, str | int | float) and not isinstance(value, bool):
            yield Value(path, value)


class Search(NamedTuple):
    """The outcome of looking for a value in the conversation."""

    sort: str
    """What the value was taken for, such as "amount"."""
    found: bool


class Given:
    """What a conversation gives to the calls of one turn, whose values are `used`. `asked` is what the user said."""

    def __init__(self, text: str, asked: str, used: list[Value]) -> None:
        self._text, self._asked, self._used = text, asked, used
        self._spent = {value for _, value in used if not isinstance(value, str)}
        self._names, self._figures = Names(text), Figures(text, asked, self._spent)

    @cached_property
    def _calendar(self) -> Calendar:
        return Calendar(self._text, self._asked)

    @cached_property
    def _undated_figures(self) -> Figures:
        """For prices and quantities, to which the day of a date lends no support."""
        return Figures(without_dates(self._text), self._asked)

    @cached_property
    def _has_unused_figure(self) -> bool:
        texts = [value for _, value in self._used if isinstance(value, str)]
        inside = (float(number.value) for text in texts for number in numbers_in(text))
        numbers = (value for _, value in self._used if not isinstance(value, str) and abs(value) < 1e300)
        return self._figures.unused([*numbers, *inside])

    def search(self, argument: Value, tool: Tool) -> Search | None:
        """Look for a value's source. None if it needs none, as free text and the tool's own choices do not."""
        path, value = argument
        named = path[: max(index for index, part in enumerate(path) if isinstance(part, str)) + 1]
        schemas = [*tool.schemas_at(named), *(tool.schemas_at(path) if named != path else ())]
        described = " ".join(str(schema.get("description", "")) for schema in schemas)
        if any(_offers(schema, value) for schema in schemas) or _is_described_default(value, described):
            return None
        key = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", argument.key)).lower()
        if isinstance(value, str):
            return self._search_text(value.strip(), key, f"{described} {tool.description}", tool.requires(path))
        return self._search_number(value, key, described, tool.requires(path))

    def _search_text(self, value: str, key: str, described: str, required: bool) -> Search | None:
        names, has_digit = self._names, any(map(str.isdigit, value))
        if not value or (_FREE_TEXT.search(key) and not _IDENTIFIER.search(key)):
            return None
        if _URL.fullmatch(value) or (key.endswith(("url", "website", "domain", "host")) and "." in value.strip(".")):
            return Search("web address", names.has_url(value, described))
        if (emails := _EMAIL.findall(value)) and len(_EMAIL.sub("", value).split()) <= 4 * len(emails):
            return Search("e-mail address", all(map(names.has_email, emails)))
        if _MONTH_OF_YEAR.fullmatch(value) and not _IDENTIFIER.search(key):
            month, year = sorted(map(int, value.replace("/", "-").split("-")))
            return Search("date or time", self._calendar.gives_month(year, month))
        if is_date(value) and not _IDENTIFIER.search(key):
            ends = bool({"end", "until"} & set(key.split())) and self._calendar.is_last_time(value)
            return Search("date or time", bool(ends or self._calendar.gives(value)))
        if _PHONE.fullmatch(value) and (value[0] == "+" or key == "to" or _has(key, "phone", "mobile", "fax", "tel")):
            return Search("phone number", names.has_phone(value))
        if has_digit and (STREET.fullmatch(value) or (_has(key, "address", "street") and " " in value)):
            return Search("address", names.has_address(value))
        identifies = _IDENTIFIER.search(key) or (has_digit and _MAY_IDENTIFY.search(key))
        if not identifies and len(value) < 40 and value[0] != "0" and (quantity := sole_quantity(value)):
            return self._search_number(quantity.value, key, f"{described} {value}", required)
        if identifies and required and value.lower() in _PLACEHOLDERS:
            return Search("identifier", found=False)
        if not has_digit and (len(value) <= 4 or _is_named_in(value, described) or "/" in value):
            return None  # an airport, a ticker, or a word that the tool suggests
        is_code = len(value) < 200 and (
            _CODED.fullmatch(value) or (_SHORT_CODE.fullmatch(value) and names.has_like(value))
        )
        if identifies or is_code:
            return Search("identifier", names.has_identifier(value, described))
        return None

    def _search_number(self, value: float, key: str, described: str, required: bool) -> Search | None:
        if not abs(value) < 1e15 or _IDENTIFIER.search(key) or _has(key, "phone", "mobile"):
            digits = str(int(value) if isinstance(value, float) and value.is_integer() else value)
            listed = abs(value) < 100 and re.search(
                rf"\b{re.escape(digits)}\b(?: for| ?[=:-])|[=:(] ?{digits}\b", described
            )
            stated = abs(value) >= 1e15 and self._figures.states(value)
            return Search("identifier", bool(listed or stated or self._names.has_identifier(digits, "")))
        money, about = bool(_MONEY.search(key)), f"{key} {described.lower()}"
        figures = self._undated_figures if money or _COUNT.search(key) else self._figures
        if value == 0 or (_CHOSEN.search(key) and not money):
            return None
        if figures.gives(value, about, money=money):
            return Search("number", found=True)
        if 1e8 < value < 1e13 and _has(about, "timestamp", "epoch", "unix"):
            moment = datetime.fromtimestamp(value / 1000 if value > 1e10 else value, UTC)
            return Search("date or time", bool(self._calendar.gives(moment.date().isoformat())))
        if money:
            return Search("amount", found=False)
        last = key.rpartition(" ")[2].removesuffix("s")
        counted = last and re.search(rf"(?i)\d {last}s?\b|\b{last}s? (?:of |is |= ?)\d", self._asked)
        if (value == 1 and not counted) or (_has(key, "day", "night", "duration") and value in self._calendar.spans()):
            return None
        if "year" in key and not _RELATIVE.isdisjoint(forms(self._asked)):
            return None
        # A count may come from a list of names, and an optional number may be the model's to choose.
        if self._has_unused_figure or (required and abs(value) > _FEW):
            return Search("number", found=False)
        return None


def _offers(schema: Mapping[str, Any], value: object) -> bool:
    """Whether a schema holds the value as its default, or as one of its choices."""
    own = [schema.get(key) for key in ("default", "const", "enum")]
    return any(
        str(value) == str(one) or value == one for part in own for one in (part if isinstance(part, list) else [part])
    )


def _is_described_default(value: str | float, described: str) -> bool:
    """Whether a description calls the value its default. An example in it is no source."""
    text = f"{value:g}" if isinstance(value, float) else str(value)
    stated = re.findall(
        r"(?i)(?:default|if not|typical|usually|standard)(?:(?!e\.g\.|example|such as).){0,80}", described
    )
    return any(re.search(rf"(?<![\w.]){re.escape(text)}(?:\.0+)?(?!\w|\.\d)", part) for part in stated)


def _has(text: str, *parts: str) -> bool:
    return any(part in text for part in parts)


def _is_named_in(value: str, described: str) -> bool:
    return f" {' '.join(forms(value))} " in f" {' '.join(forms(described))} "
