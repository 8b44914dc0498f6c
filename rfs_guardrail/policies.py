"""What to do about a verdict. Policies do no I/O and keep no state, so one serves every kind of call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import reduce
from typing import Literal, get_args

from rfs_guardrail.errors import BlockedError, InputError
from rfs_guardrail.verdict import Attempt, Result

Action = Literal["accept", "flag", "retry", "block"]
MOST_ATTEMPTS = 100
_SAME_AGAIN = ("tool_call", "too_long", "answer_in_reasoning", "bad_record")  # another sample would not help


class Policy:
    """Subclass it and override `decide`, `choose` or both. `first | second` asks `second` when `first` says "flag"."""

    may_reject = True
    """Whether streams must hold text back until it has been judged."""

    def choose(self, attempts: Sequence[Attempt]) -> Attempt:
        """The best so far: a tool call, else passed before flagged before unscored, then by risk."""

        def rank(attempt: Attempt) -> tuple[bool, int, float, bool]:
            verdict = attempt.verdict
            order = ("passed", "flagged", "unscored").index(verdict.status)
            return verdict.cause != "tool_call", order, verdict.risk or 0, not attempt.answer

        return min(attempts, key=rank)

    def decide(self, best: Attempt, attempts: Sequence[Attempt]) -> Action:
        """Both "accept" and "flag" deliver `best`, and neither changes its verdict."""
        return "accept" if best.verdict.status == "passed" else "flag"

    def __or__(self, other: Policy) -> Policy:
        return _Chain(self, other) if isinstance(other, Policy) else NotImplemented


@dataclass(frozen=True)
class Flag(Policy):
    """Deliver the answer with its verdict."""

    may_reject = False


@dataclass(frozen=True)
class Retry(Policy):
    """Sample again until an answer passes, and deliver the best one."""

    max_attempts: int = 3
    _: KW_ONLY
    on_unscored: Literal["retry", "flag"] = "retry"

    def __post_init__(self) -> None:
        if not isinstance(self.max_attempts, int) or not 1 <= self.max_attempts <= MOST_ATTEMPTS:
            raise InputError(f"max_attempts is {self.max_attempts!r}. Give a whole number from 1 to {MOST_ATTEMPTS}.")
        _check_choice(self.on_unscored, "retry")

    def decide(self, best: Attempt, attempts: Sequence[Attempt]) -> Action:
        if best.verdict.status == "passed":
            return "accept"
        last = attempts[-1].verdict
        leave = last.status == "unscored" and (self.on_unscored == "flag" or last.cause in _SAME_AGAIN)
        return "flag" if leave or len(attempts) >= self.max_attempts else "retry"


@dataclass(frozen=True, kw_only=True)
class Block(Policy):
    """Raise BlockedError unless the answer passed. Tool calls are not answers, and go through."""

    on_unscored: Literal["block", "flag"] = "block"

    def __post_init__(self) -> None:
        _check_choice(self.on_unscored, "block")

    def decide(self, best: Attempt, attempts: Sequence[Attempt]) -> Action:
        verdict = best.verdict
        if verdict.status == "passed":
            return "accept"
        leave = verdict.status == "unscored" and (self.on_unscored == "flag" or verdict.cause == "tool_call")
        return "flag" if leave else "block"


class _Chain(Policy):
    def __init__(self, first: Policy, second: Policy) -> None:
        self._parts = first, second
        self.may_reject = first.may_reject or second.may_reject

    def choose(self, attempts: Sequence[Attempt]) -> Attempt:
        return self._parts[0].choose(attempts)

    def decide(self, best: Attempt, attempts: Sequence[Attempt]) -> Action:
        action = self._parts[0].decide(best, attempts)
        return self._parts[1].decide(best, attempts) if action == "flag" else action

    def __repr__(self) -> str:
        return " | ".join(map(repr, self._parts))


def as_policy(policy: Policy | Sequence[Policy]) -> Policy:
    parts = list(policy) if isinstance(policy, list | tuple) else [policy]
    policies = [part for part in parts if isinstance(part, Policy)]
    if not policies or len(policies) < len(parts):
        raise InputError(f"{policy!r} is not a policy. Give one such as Flag(), Retry(3) or Retry(3) | Block().")
    return reduce(Policy.__or__, policies)


def conclude(policy: Policy, attempts: Sequence[Attempt]) -> Result | None:
    """The result, or None if the policy wants another attempt. Raises BlockedError."""
    best = policy.choose(attempts)
    if not any(best is attempt for attempt in attempts):
        raise InputError(f"{policy!r} did not choose one of the attempts. Return one of them as it is.")
    action = policy.decide(best, attempts)
    if action not in get_args(Action):
        raise InputError(f"{policy!r} decided {action!r}. Return one of {', '.join(get_args(Action))}.")
    if action == "block":
        raise BlockedError(Result.of(attempts, best))
    return None if action == "retry" and len(attempts) < MOST_ATTEMPTS else Result.of(attempts, best)


def _check_choice(on_unscored: str, own: str) -> None:
    if on_unscored not in (own, "flag"):
        raise InputError(f"on_unscored is {on_unscored!r}. Give {own!r} or 'flag'.")
