"""Builds policies from their names, as a command, a config file or a request gives them."""

from collections.abc import Mapping
from typing import Literal

from rfs_guardrail.policies import Block, ByKind, Fallback, Flag, OnUnscored, Policy, Repair, Retry, Trim, as_policy
from rfs_guardrail.settings import Frozen, Kind, Threshold

PolicyName = Literal[
    "flag",
    "retry",
    "repair",
    "trim",
    "block",
    "retry-then-trim",
    "repair-then-trim",
    "retry-then-block",
    "repair-then-block",
]


class KindRules(Frozen, strict=True):
    """What a config file sets for one kind of answer. None leaves it as it is for the other kinds."""

    policy: PolicyName | None = None
    threshold: Threshold | None = None
    fallback: str | None = None

    @property
    def acts(self) -> bool:
        """Whether the kind has a policy of its own."""
        return self.policy is not None or self.fallback is not None

    def resolved(self, name: str, fallback: str | None) -> tuple[str, str | None]:
        """Return the kind's policy and fallback, given the other kinds'. One that asks for flag wants its answers."""
        if self.fallback is not None or self.policy == "flag":
            return self.policy or name, self.fallback
        return self.policy or name, fallback


Kinds = Mapping[Kind, KindRules]


def thresholds_in(kinds: Kinds) -> dict[Kind, float]:
    return {kind: rules.threshold for kind, rules in kinds.items() if rules.threshold is not None}


def named_policy(
    name: str,
    max_attempts: int,
    fallback: str | None = None,
    on_unscored: OnUnscored = "block",
    kinds: Kinds | None = None,
) -> Policy:
    """Build the policy of a command or a request. A `fallback` text replaces any answer that does not pass."""
    own: dict[Kind, Policy] = {}
    for kind, rules in (kinds or {}).items():
        if rules.acts:
            own_name, own_fallback = rules.resolved(name, fallback)
            own[kind] = named_policy(own_name, max_attempts, own_fallback, on_unscored)
    if own:
        return ByKind(own, named_policy(name, max_attempts, fallback, on_unscored))

    block = Block(on_unscored=on_unscored)
    trim = Trim(on_unscored="flag" if on_unscored == "flag" else "trim")
    known = {"flag": Flag(), "retry": Retry(max_attempts), "repair": Repair(max_attempts), "trim": trim, "block": block}
    parts = [known[part] for part in name.split("-then-")]
    if fallback is None:
        return as_policy(parts)
    replacing = Fallback(fallback, on_unscored="flag" if on_unscored == "flag" else "fallback")
    return as_policy([*(part for part in parts if part.may_retry or part.may_trim), replacing])


def withholds(name: str, fallback: str | None = None, kinds: Kinds | None = None) -> bool:
    """Whether a named policy keeps back every claim that is doubted, in some kind of answer at least."""
    if fallback is not None or name.endswith(("block", "trim")):
        return True
    return any(withholds(*rules.resolved(name, fallback)) for rules in (kinds or {}).values())
