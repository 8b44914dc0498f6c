"""What exact rules can say of a field's or an argument's value, as cues to weigh beside the examiner's word."""

from __future__ import annotations

from collections.abc import Sequence, Set
from fractions import Fraction

from rfs_guardrail.checks.calls.schemas import Tool
from rfs_guardrail.checks.calls.values import Given, Origin, Value
from rfs_guardrail.checks.calls.wording import ends_of
from rfs_guardrail.checks.claims.fields import keys_and_value
from rfs_guardrail.checks.claims.parts import Part
from rfs_guardrail.checks.conversation import Conversation
from rfs_guardrail.checks.recall.weights import Cues
from rfs_guardrail.text.numbers import numbers_in

_FEWEST_DIGITS = 3
_LARGEST = 10**15


def signs_of(origin: Origin) -> Cues:
    return {
        "derived": float(origin == "derived"),
        "unfound": float(origin in ("open", "suspect", "missing")),
        "suspect": float(origin in ("suspect", "missing")),
    }


def signs_of_a_call(origins: Sequence[Origin]) -> Cues:
    """A value that was worked out looks wrong to one token, and that rubs off on the whole call."""
    return signs_of("derived" if "derived" in origins else "chosen")


def signs_of_fields(parts: Sequence[Part], response: str, chat: Conversation) -> dict[Part, Cues]:
    values = {}
    for part in parts:
        keys, value = keys_and_value(response[part.start : part.end], part.path or "")
        if isinstance(value, str | int | float) and not isinstance(value, bool):
            values[part] = Value(keys, value)
    signs = {part: signs_of("chosen") for part in parts}
    if not values:
        return signs

    given = Given(chat.text, chat.request, list(values.values()))
    # A document holds many figures that no field takes, so it is no sign against a value that its field is required.
    schema = Tool.of_schema({key: one for key, one in (chat.answer_schema or {}).items() if key != "required"})
    figures = {_digits(number.value) for number in numbers_in(ends_of(chat.text))}
    for part, one in values.items():
        origin = given.origin(one, schema)
        if origin == "open" and not isinstance(one.value, str) and _is_miscopied(_digits(one.value), figures):
            origin = "suspect"
        signs[part] = signs_of(origin)
    return signs


def _digits(number: float | Fraction) -> str:
    if not -_LARGEST < number < _LARGEST:
        return ""
    return f"{abs(float(number)):.6f}".rstrip("0").replace(".", "")


def _is_miscopied(digits: str, figures: Set[str]) -> bool:
    """Say whether a number is a given one with a digit changed, or with two neighbouring digits swapped."""
    for figure in figures:
        if len(figure) == len(digits) >= _FEWEST_DIGITS:
            places = [place for place, digit in enumerate(digits) if digit != figure[place]]
            is_swapped = len(places) == 2 and places[1] == places[0] + 1 and sorted(digits) == sorted(figure)
            if len(places) == 1 or is_swapped:
                return True
    return False
