"""Picks out the arguments that must have a source, and looks for it: identifiers, addresses, amounts and dates."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, NamedTuple

from rfs_guardrail.checks.calls.amounts import Figures
from rfs_guardrail.checks.calls.dates import Calendar, is_date, without_dates
from rfs_guardrail.checks.calls.names import STREET, Names
from rfs_guardrail.checks.calls.reading import Path
from rfs_guardrail.checks.calls.schemas import Tool
from rfs_guardrail.text.answers.numerals import plain_digits
from rfs_guardrail.text.answers.quantities import sole_quantity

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
_FEW = 12


class Value(NamedTuple):
    """A text or a number in a call's arguments."""

    path: Path
    value: str | float

    @property
    def key(self) -> str:
        return next(part for part in reversed(self.path) if isinstance(part, str))


def values_in(holder: object, path: Path = ()) -> Iterator[Value]:
    """Yield the texts and numbers in a call's arguments, at any depth."""
    if isinstance(holder, Mapping | list):
        for key, inner in holder.items() if isinstance(holder, Mapping) else enumerate(holder):
            yield from values_in(inner, (*path, key))
    elif isinstance(holder, str | int | float) and not isinstance(holder, bool):
        yield Value(path, holder)


class Given:
    """What a conversation gives to the calls of one turn, whose values are `used`. `asked` is what the user said."""

    def __init__(self, text: str, asked: str, used: list[Value]) -> None:
        self._text, self._asked, self._used = text, asked, used
        self._spent = {value for _, value in used if not isinstance(value, str)}
        self._names, self._figures = Names(text), Figures(text, asked, self._spent)

    @cached_property
    def _calendar(self) -> Calendar:
        # Numbers in words are read, but the digits of a date must stay as they are.
        def spelled(text: str) -> str:
            return re.sub(r"[A-Za-z][A-Za-z -]{1,200}+", lambda words: _in_digits(words[0]), text)

        return Calendar(self._text, spelled(self._asked))

    @cached_property
    def _undated_figures(self) -> Figures:
        """For prices and quantities, to which the day of a date lends no support."""
        return Figures(without_dates(self._text), self._asked)

    @cached_property
    def _has_unused_figure(self) -> bool:
        texts = [value for _, value in self._used if isinstance(value, str)]
        inside = (float(number) for text in texts for number in re.findall(r"\d{1,15}(?:\.\d+)?", text))
        numbers = (value for _, value in self._used if not isinstance(value, str) and abs(value) < 1e300)
        return self._figures.unused([*numbers, *inside])

    def lacks(self, argument: Value, tool: Tool) -> str | None:
        """Name the sort of a value, such as "amount", if it needs a source and has none."""
        path, value = argument
        named = path[: max(index for index, part in enumerate(path) if isinstance(part, str)) + 1]
        schemas = [*tool.schemas_at(named), *(tool.schemas_at(path) if named != path else ())]
        described = " ".join(str(schema.get("description", "")) for schema in schemas)
        if any(_offers(schema, value) for schema in schemas) or _is_described_default(value, described):
            return None
        key = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", argument.key)).lower()
        if isinstance(value, str):
            return self._lacks_text(value.strip(), key, f"{described} {tool.description}", tool.requires(path))
        return self._lacks_number(value, key, described, tool.requires(path))

    def _lacks_text(self, value: str, key: str, described: str, required: bool) -> str | None:
        names, has_digit = self._names, any(map(str.isdigit, value))
        if not value or (_FREE_TEXT.search(key) and not _IDENTIFIER.search(key)):
            return None
        if _URL.fullmatch(value) or (re.search(r"\b(?:url|website|domain|host)$", key) and re.search(r"\w\.\w", value)):
            return None if names.has_url(value, described) else "web address"
        if (emails := _EMAIL.findall(value)) and len(_EMAIL.sub("", value).split()) <= 4 * len(emails):
            return None if all(map(names.has_email, emails)) else "e-mail address"
        if _MONTH_OF_YEAR.fullmatch(value) and not _IDENTIFIER.search(key):
            month, year = sorted(map(int, re.split("[-/]", value)))
            return None if self._calendar.gives_month(year, month) else "date or time"
        if is_date(value) and not _IDENTIFIER.search(key):
            ends = bool(re.search(r"\b(?:end|until)\b", key)) and self._calendar.is_last_time(value)
            return None if ends or self._calendar.gives(value) else "date or time"
        if _PHONE.fullmatch(value) and (value[0] == "+" or re.search("phone|mobile|fax|^tel|^to$", key)):
            return None if names.has_phone(value) else "phone number"
        if has_digit and (STREET.fullmatch(value) or (re.search(r"address|street", key) and " " in value)):
            return None if names.has_address(value) else "address"
        identifies = _IDENTIFIER.search(key) or (has_digit and _MAY_IDENTIFY.search(key))
        if not identifies and len(value) < 40 and value[0] != "0" and (quantity := sole_quantity(value)):
            return self._lacks_number(quantity.value, key, f"{described} {value}", required)
        if identifies and required and value.lower() in _PLACEHOLDERS:
            return "identifier"
        if not has_digit and (len(value) <= 4 or re.search(rf"(?i)\b{re.escape(value)}\b", described) or "/" in value):
            return None  # an airport, a ticker, or a word that the tool suggests
        is_code = len(value) < 200 and (
            _CODED.fullmatch(value) or (_SHORT_CODE.fullmatch(value) and names.has_like(value))
        )
        if identifies or is_code:
            return None if names.has_identifier(value, described) else "identifier"
        return None

    def _lacks_number(self, value: float, key: str, described: str, required: bool) -> str | None:
        if not abs(value) < 1e15 or _IDENTIFIER.search(key) or re.search("phone|mobile", key):
            digits = str(int(value) if isinstance(value, float) and value.is_integer() else value)
            listed = abs(value) < 100 and re.search(
                rf"\b{re.escape(digits)}\b(?: for| ?[=:-])|[=:(] ?{digits}\b", described
            )
            stated = abs(value) >= 1e15 and self._figures.states(value)
            return None if listed or stated or self._names.has_identifier(digits, "") else "identifier"
        money, about = bool(_MONEY.search(key)), f"{key} {described.lower()}"
        figures = self._undated_figures if money or _COUNT.search(key) else self._figures
        if value == 0 or (_CHOSEN.search(key) and not money) or figures.gives(value, about, money=money):
            return None
        if 1e8 < value < 1e13 and re.search("timestamp|epoch|unix", about):
            moment = datetime.fromtimestamp(value / 1000 if value > 1e10 else value, UTC)
            return None if self._calendar.gives(moment.date().isoformat()) else "date or time"
        if money:
            return "amount"
        last = key.rpartition(" ")[2].removesuffix("s")
        counted = last and re.search(rf"(?i)\d {last}s?\b|\b{last}s? (?:of |is |= ?)\d", self._asked)
        if (value == 1 and not counted) or (re.search("day|night|duration", key) and value in self._calendar.spans()):
            return None
        if "year" in key and re.search(r"(?i)\b(?:this|last|next|past|current|ago|recent|latest)\b", self._asked):
            return None
        # A count may come from a list of names, and an optional number may be the model's to choose.
        return "number" if self._has_unused_figure or (required and abs(value) > _FEW) else None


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


def _in_digits(words: str) -> str:
    return plain_digits(words) + " " * words.endswith(" ")
