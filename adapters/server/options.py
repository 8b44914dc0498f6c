"""The server's settings, and what they leave to a client's choice."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from rfs_guardrail.guarding.backlog import QUEUE_SIZE
from rfs_guardrail.named_policies import KindRules, PolicyName, withholds
from rfs_guardrail.policies import OnUnscored
from rfs_guardrail.records.audit import AuditRate
from rfs_guardrail.settings import Frozen, Kind

if TYPE_CHECKING:
    from rfs_guardrail.scoring.scorer import Scorer

SHADOW = "shadow"
ServerPolicy = Literal[PolicyName, "shadow"]
LOOSENING = "Its operator can allow that by starting it with --allow-loosening."


class ServerOptions(Frozen):
    """What the operator sets when starting the server."""

    api_key: str | None = Field(default=None, repr=False)
    policy: ServerPolicy = "flag"
    fixed_policy: bool = False
    """Whether aliases and headers that ask for another policy or threshold are refused."""
    allow_loosening: bool = False
    """Whether a client may ask for a laxer policy or threshold, although `policy` withholds."""
    fallback: str | None = None
    """The text that `policy` delivers in place of an answer that does not pass."""
    kinds: dict[Kind, KindRules] = Field(default_factory=dict)
    """The kinds of answer for which `policy` is another. Their thresholds are in the Guard's settings."""
    on_unscored: OnUnscored = "block"
    lowest_threshold: float = 0
    """The strictest threshold by which the server itself judges. `for_scorer` sets it."""
    audit_log: Path | None = None
    audit_rate: AuditRate = 1
    audit_text: bool = True
    review: bool = False
    """Whether the page has a view for labelling the audit log, which anyone with the API key can then read."""
    shadow_queue: PositiveInt = QUEUE_SIZE
    max_attempts: PositiveInt = 3
    highlights: bool = True
    max_body: PositiveInt = 2**23
    max_requests: PositiveInt = 64
    feedback: Path = Path("rfs-guard-feedback.jsonl")
    keep_alive: PositiveFloat = 5
    drain: PositiveFloat = 60

    @model_validator(mode="after")
    def _can_review(self) -> Self:
        if self.review and self.audit_log is None:
            raise ValueError("--review shows the audit log. Give --audit-log too")
        if self.review and not self.audit_text:
            raise ValueError("--review shows the text that --no-audit-text leaves out. Give one of them")
        if self.review and not self.api_key:
            raise ValueError("--review shows what users asked, so it needs the server's key. Set RFS_GUARD_API_KEY")
        return self

    @property
    def has_policy_by_kind(self) -> bool:
        return any(rules.acts for rules in self.kinds.values())

    @property
    def enforces(self) -> bool:
        """Whether no client may see an answer that the server's own policy would withhold."""
        return withholds(self.policy, self.fallback, self.kinds) and not self.allow_loosening

    def allows(self, name: str) -> bool:
        """Whether a client may ask for the policy of this name."""
        if name == self.policy:
            return True
        if self.fixed_policy:
            return False
        own = [(self.policy, self.fallback), *(one.resolved(self.policy, self.fallback) for one in self.kinds.values())]
        withholds_whole = any(withholds(policy, fallback) and not policy.endswith("trim") for policy, fallback in own)
        if name.endswith("trim") and withholds_whole:  # it delivers a part of what would be withheld
            return not self.enforces
        return withholds(name) or not self.enforces

    @property
    def way_to_unguarded(self) -> str:
        """A sentence on how a client can get text that is not checked."""
        if self.fixed_policy:
            return "This server passes on no unchecked text, since it was started with --fixed-policy."
        if self.enforces:
            return f"This server passes on no unchecked text. {LOOSENING}"
        return "Or send the header `X-Guard-Policy: unguarded`."

    def for_scorer(self, scorer: Scorer) -> ServerOptions:
        """Add the lowest threshold. Without one in the settings, each profile and kind of answer may have its own."""
        settings = scorer.reader.settings
        if settings.threshold is not None:
            usual = settings.threshold
        elif settings.false_alarm_rate is not None:  # every detector then has its own, so none is sure to be stricter
            return self
        else:
            usual = scorer.assessor.lowest_threshold
        return self.model_copy(update={"lowest_threshold": min([usual, *settings.thresholds.values()])})
