"""Says which claims of an answer, and which of their words, a comparison of words can judge."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from http import HTTPStatus
from typing import NamedTuple

from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.calls.schemas import Tool
from rfs_guardrail.checks.claims.fields import keys_and_value, value_start
from rfs_guardrail.checks.claims.parts import Part
from rfs_guardrail.checks.conversation import Conversation
from rfs_guardrail.checks.grounding.index import stems_of
from rfs_guardrail.checks.grounding.terms import terms_in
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
_LOOKED_AT = 20_000


class Scope(NamedTuple):
    """What is compared of an answer. Offsets refer to the response."""

    claims: tuple[Part, ...]
    """Any other claim is left to other checks, or stays unchecked."""
    settled: Sequence[Span]
    """The words on which an exact check has spoken, such as a citation mark. The detector is not shown them."""
    keys: Sequence[Span]
    """The keys of JSON fields. They tell the detector what a value is, and claim nothing."""


def scope_of(exchange: Exchange, trace: Trace) -> Scope:
    references, chat, response = check_references(exchange, trace), exchange.chat, trace.response
    claims = [part for part in exchange.parts if part.states and part not in references.whole]
    if "sql" in references.whole.values():  # a schema does not have the words that explain a query
        claims = [part for part in claims if part.form == "code"]
    if _has_only_statuses(chat):
        claims = list(_with_new_facts(claims, response, chat))

    schema = Tool.of_schema(chat.answer_schema or {})
    claims = [part for part in claims if part.form != "field" or _has_words(part, response, schema)]
    fields = [part for part in exchange.parts if part.form == "field"]
    keys = [(part.start, part.start + value_start(response[part.start : part.end])) for part in fields]
    return Scope(tuple(claims), references.spans, keys)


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


def _has_words(field: Part, response: str, schema: Tool) -> bool:
    """Say whether a field's value should be found in the sources. A flag, a null or one of a set of choices is not."""
    keys, value = keys_and_value(response[field.start : field.end], field.path or "")
    if isinstance(value, bool) or value in (None, "", [], {}):
        return False
    return not any("enum" in one or "const" in one for one in schema.schemas_at(keys))
