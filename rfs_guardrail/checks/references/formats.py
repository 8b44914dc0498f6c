"""Holds a JSON answer to the schema that it was asked to follow. Not every server enforces one."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence

from rfs_guardrail.checks.calls.schemas import Tool, UnusableSchemaError
from rfs_guardrail.checks.claims.fields import keys_and_value
from rfs_guardrail.checks.claims.parts import Part
from rfs_guardrail.checks.conversation import Conversation
from rfs_guardrail.checks.finding import Finding, quoted

_MOST_VIOLATIONS = 5


def schema_faults(parts: Sequence[Part], response: str, start: int, chat: Conversation) -> Iterator[Finding]:
    """Validate the first JSON of the answer that begins at `start`. A field that is missing marks the opening brace."""
    fields = [part for part in parts if part.form == "field"]
    if not fields or chat.answer_schema is None:
        return
    start = max([start, *(part.end for part in parts if part.end <= fields[0].start)])
    opening = next(place for place in range(start, fields[0].start) if response[place] in "{[")
    try:
        value, _ = json.JSONDecoder(strict=False).raw_decode(response, opening)
        violations = Tool.of_schema(chat.answer_schema).violations(value, is_closed=False)
    except (ValueError, UnusableSchemaError):
        return
    for path, _, problem in violations[:_MOST_VIOLATIONS]:
        inside = [part for part in fields if path and _keys_of(part, response)[: len(path)] == path]
        place = (inside[0].start, inside[0].end) if inside else (opening, opening + 1)
        subject = quoted(".".join(map(str, path))) if path else "the answer"
        yield Finding(*place, "invalid_field", f"By the schema that was asked for, {subject} {problem}.")


def _keys_of(field: Part, response: str) -> tuple[str | int, ...]:
    return keys_and_value(response[field.start : field.end], field.path or "")[0]
