"""What is known of an exchange before an examiner is asked, and the Exchange that follows from it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.claims.parts import Part
from rfs_guardrail.checks.conversation import Conversation, conversation_of
from rfs_guardrail.checks.guessing.guess import Exchange, guess
from rfs_guardrail.records.record import Record

__all__ = ["Exchange", "Survey", "survey"]


@dataclass(frozen=True)
class Survey:
    """A reply's parts, with what the fitted classifiers make of them and of the prompt."""

    chat: Conversation
    """With only the sources that the caller named, or that tools returned."""
    parts: tuple[Part, ...]
    """All have the role "claim"."""
    claim_odds: dict[Part, float]
    """The log-odds that each part is a claim."""
    material_odds: float | None
    """The log-odds that the prompt holds a text that the reply must keep to. None if that is not in question."""
    guessed: Exchange

    def exchange(self, claims: Mapping[Part, float] | None = None, material: float | None = None) -> Exchange:
        """Decide. The arguments are an examiner's log-odds of the same things, where it gave any."""
        roles = {
            part: "claim" if self.claim_odds[part] + odds > -1 else "no_claim" for part, odds in (claims or {}).items()
        }
        parts = tuple(
            replace(one, role=roles.get(part, one.role))
            for part, one in zip(self.parts, self.guessed.parts, strict=True)
        )
        return replace(self.guessed, parts=parts)


def survey(record: Record, trace: Trace, *, called: Sequence[str] = (), allow_fiction: bool = True) -> Survey:
    guessed = guess(record, trace, called=called, allow_fiction=allow_fiction)
    odds = {replace(part, role="claim"): {"claim": 5.0, "no_claim": -3.0}.get(part.role, 0.0) for part in guessed.parts}
    return Survey(conversation_of(record), tuple(odds), odds, None, guessed)
