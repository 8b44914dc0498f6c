"""Says which claims of an answer, and which of their words, a comparison of words can judge."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence, Set
from http import HTTPStatus
from itertools import islice
from typing import NamedTuple

from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.calls.schemas import Tool
from rfs_guardrail.checks.calls.values import Given, Value
from rfs_guardrail.checks.claims.fields import keys_and_value, value_start
from rfs_guardrail.checks.claims.parts import Part
from rfs_guardrail.checks.conversation import Conversation
from rfs_guardrail.checks.grounding.index import stems_of
from rfs_guardrail.checks.grounding.terms import terms_in
from rfs_guardrail.checks.references.outcome import References
from rfs_guardrail.checks.references.review import check_references
from rfs_guardrail.checks.sorting.survey import Exchange
from rfs_guardrail.text.sentences import Span
from rfs_guardrail.text.words import content_stems

_FAILURES = "|".join(f"{status.value}:? {status.phrase}" for status in HTTPStatus if status >= 400)
_STATUS = re.compile(
    r"\W*(?:(?:status|result)\W+)?(?:(?P<done>(?:ok|success|done|true)\b(?!\W+false))|\w{0,40}(?:error|exception)\b)"
    rf"|\W*(?:(?:status|status_code|code|http)\W+[45]\d\d\b|{_FAILURES}|(?:ok|success)\W+false)",
    re.IGNORECASE,
)
_LONGEST_STATUS = 300  # characters
_WORDS_IN_A_RECEIPT = 5
_MOST_FIELDS = 200
_LONGEST_CODE, _LONGEST_VALUE = 3, 60  # characters; a longer value is compared as prose is
_LOOKED_AT = 20_000


class Scope(NamedTuple):
    """What is compared of an answer. Offsets refer to the response."""

    claims: tuple[Part, ...]
    """Any other claim is left to other checks, or stays unchecked."""
    found: Set[Part]
    """The fields whose values the sources give. Words cannot tell whether each stands under the right key."""
    references: References
    """The detector is not shown the words on which these exact checks have spoken, such as a citation mark."""
    keys: Sequence[Span]
    """The keys of JSON fields. They tell the detector what a value is, and claim nothing."""


def scope_of(exchange: Exchange, trace: Trace) -> Scope:
    references, chat, response = check_references(exchange, trace), exchange.chat, trace.response
    claims = [part for part in exchange.parts if part.states and part not in references.whole]
    if any(name == "sql" for _, name in references.checked):  # a schema lacks the words that explain a query
        claims = [part for part in claims if part.form in ("code", "field", "row")]
    commands = [span for span, name in references.checked if name == "manual"]
    # A manual lacks the other commands of a script too.
    claims = [part for part in claims if not any(_holds_more(part, span, response) for span in commands)]
    if _has_only_statuses(chat):
        claims = list(_with_new_facts(claims, response, chat))

    fields = [part for part in exchange.parts if part.form == "field"]
    keys = [(part.start, part.start + value_start(response[part.start : part.end])) for part in fields]
    worded, found = _sorted_fields(fields, response, chat)
    claims = [part for part in claims if part.form != "field" or part in worded]
    return Scope(tuple(claims), found, references, keys)


def _holds_more(part: Part, command: Span, response: str) -> bool:
    """Say whether a command is one of several in a block of code or in a pipeline."""
    goes_on = response[command[1] : command[1] + 3].lstrip().startswith(("|", "&", ";"))
    is_piped = response[max(command[0] - 3, 0) : command[0]].rstrip().endswith(("|", "&", ";"))
    return part.overlaps(*command) and (part.form == "code" or goes_on or is_piped)


def _has_only_statuses(chat: Conversation) -> bool:
    """Say whether the sources are only results such as `{"ok": true}` or "503 Service Unavailable"."""
    if chat.context or chat.passages:
        return False
    for source in chat.sources:
        status = _STATUS.match(source) if len(source) <= _LONGEST_STATUS else None
        if status is None or (status["done"] and len(content_stems(source)) > _WORDS_IN_A_RECEIPT):
            return False
    return True


def _with_new_facts(claims: Sequence[Part], response: str, chat: Conversation) -> Iterator[Part]:
    """A true report of a status shares no more words with it than a false one. Only a new name or number tells."""
    heard = "\n".join([chat.text[-_LOOKED_AT:], *chat.calls])
    known = stems_of(terms_in(heard, 0, len(heard)))
    for part in claims:
        terms = terms_in(response, part.start, part.end)
        if any(term.sort in ("name", "number") and term.stem not in known for term in terms):
            yield part


def _sorted_fields(fields: Sequence[Part], response: str, chat: Conversation) -> tuple[set[Part], set[Part]]:
    """Return the fields whose values should be in the sources, and those among them whose values are.

    Words cannot judge a flag, a null, a zero, one of a set of choices, or a code such as "GBP".
    """
    schema, values = Tool.of_schema(chat.answer_schema or {}), {}
    for part in fields:
        keys, value = keys_and_value(response[part.start : part.end], part.path or "")
        if value and value is not True and isinstance(value, str | int | float) and not schema.offers(keys, value):
            values[part] = Value(keys, value)

    first = dict(islice(values.items(), _MOST_FIELDS))
    given = Given(chat.text, chat.request, list(first.values()))
    worded, found = set(values), set()
    for part, one in first.items():
        text, origin = str(one.value), given.origin(one, schema)
        if origin == "chosen" and len(text) <= _LONGEST_CODE and text.isascii() and text.isalpha():
            worded.remove(part)
        elif origin in ("stated", "derived") and len(text) <= _LONGEST_VALUE and len(fields) > 1:
            found.add(part)
    return worded, found
