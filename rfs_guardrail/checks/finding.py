"""What a check finds."""

from __future__ import annotations

from dataclasses import dataclass

from rfs_guardrail.verdict import Support

_LONGEST_QUOTE = 120
_CHECKS = {
    "miscalculated": "arithmetic",
    "inconsistent": "conclusion",
    "repeated": "repetition",
    "invalid_call": "schema",
    "invalid_field": "schema",
    "unsupported": "source",
    "miscited": "citation",
    "wrong_address": "address",
    "wrong_weekday": "calendar",
    "miscounted": "count",
    "not_in_schema": "sql",
    "unknown_option": "manual",
    "invented_result": "protocol",
}


@dataclass(frozen=True)
class Finding:
    """A few words of the response, at `start:end`, that a check takes to be wrong."""

    start: int
    end: int
    why: str
    sentence: str
    """For the verdict's explanation: 'It says that 17 times 24 is 398, but that is 408.'"""
    origin: int | None = None
    """The index of the step where the claim first appeared."""
    support: Support | None = None
    risk: float = 1.0
    """An exact check leaves this as it is. Only what a fitted detector marks has a lower one."""

    @property
    def check(self) -> str:
        """The name of the exact check that found it, as a claim's `checked_by` has it."""
        return _CHECKS[self.why]


def quoted(text: str) -> str:
    """Quote a piece of text on one line for a finding's sentence, and shorten a long one."""
    text = " ".join(text.split()).rstrip(".,")
    if len(text) > _LONGEST_QUOTE:
        text = f"{text[:_LONGEST_QUOTE].rpartition(' ')[0] or text[:60]}…"
    return f'"{text}"'
