"""Brings the data of an older profile up to today's format, as it loads."""

from __future__ import annotations

from typing import Any


def migrated(data: dict[str, Any]) -> dict[str, Any]:
    """Return a profile's data in format 4. What is not a known older format is left for validation to refuse."""
    version = data.get("schema_version")
    if version not in (1, 2, 3):
        return data
    data = data | {"schema_version": 4}
    data.pop("step_threshold", None)  # no release has read it
    if version < 3:  # one detector served every kind of answer, and no ranges were noted
        return data | {"kinds": {"recall": {}, "reasoning": {}}}
    if isinstance(data.get("kinds"), dict):
        data["kinds"] = {kind: _with_one_limit(fit) for kind, fit in data["kinds"].items()}
    return data


def _with_one_limit(fit: object) -> object:
    """Format 3 passed from one detector to another over a range of lengths. The middle of it is now the limit."""
    if not isinstance(fit, dict):
        return fit
    rest = {key: value for key, value in fit.items() if key != "yields_between"}
    match fit.get("yields_between"):
        case [int(low), int(high)]:
            return rest | {"longest_reasoning": (low + high) // 2}
    return rest
