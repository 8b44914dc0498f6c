"""What exact rules can say of a field's or an argument's value, as cues to weigh beside the examiner's word."""

from __future__ import annotations

from collections.abc import Sequence

from rfs_guardrail.checks.calls.schemas import Tool
from rfs_guardrail.checks.calls.values import Given, Origin, Value
from rfs_guardrail.checks.claims.fields import keys_and_value
from rfs_guardrail.checks.claims.parts import Part
from rfs_guardrail.checks.conversation import Conversation
from rfs_guardrail.checks.recall.weights import Cues


def signs_of(origin: Origin) -> Cues:
    return {
        "derived": float(origin == "derived"),
        "unfound": float(origin in ("open", "suspect", "missing")),
        "suspect": float(origin in ("suspect", "missing")),
    }


def signs_of_fields(parts: Sequence[Part], response: str, chat: Conversation) -> dict[Part, Cues]:
    values = {}
    for part in parts:
        keys, value = keys_and_value(response[part.start : part.end], part.path or "")
        if isinstance(value, str | int | float) and not isinstance(value, bool):
            values[part] = Value(keys, value)
    given = Given(chat.text, chat.request, list(values.values()))
    # A document holds many figures that no field takes, so it is no sign against a value that its field is required.
    schema = Tool.of_schema({key: one for key, one in (chat.answer_schema or {}).items() if key != "required"})
    return {part: signs_of(given.origin(values[part], schema) if part in values else "chosen") for part in parts}
