"""Says how likely a local reasoning model's answer is wrong, and at which step."""

from importlib import import_module
from typing import TYPE_CHECKING

from rfs_guardrail.errors import (
    BlockedError,
    GuardError,
    InputError,
    MissingExtraError,
    ModelLoadError,
    ProfileError,
    UnsupportedModelError,
    UpstreamError,
)
from rfs_guardrail.policies import Block, ByKind, Fallback, Flag, Policy, Repair, Retry, Trim
from rfs_guardrail.settings import Helpers, RFSSettings, Sampling, Settings, ThinkFormat
from rfs_guardrail.verdict import Attempt, Chunk, Claim, Progress, Result, Span, StepVerdict, Verdict

if TYPE_CHECKING:
    from rfs_guardrail.adapters.langchain import guard, last_result
    from rfs_guardrail.capture.evidence import Evidence
    from rfs_guardrail.guarding.guard import Guard
    from rfs_guardrail.render.terminal import Reporter
    from rfs_guardrail.scoring.profile import Profile
    from rfs_guardrail.scoring.remote import RemoteScorer
    from rfs_guardrail.signals.case import Case
    from rfs_guardrail.signals.registry import Signal, register_signal
    from rfs_guardrail.upstream.client import Upstream

__all__ = [
    "Attempt",
    "Block",
    "BlockedError",
    "ByKind",
    "Case",
    "Chunk",
    "Claim",
    "Evidence",
    "Fallback",
    "Flag",
    "Guard",
    "GuardError",
    "Helpers",
    "InputError",
    "MissingExtraError",
    "ModelLoadError",
    "Policy",
    "Profile",
    "ProfileError",
    "Progress",
    "RFSSettings",
    "RemoteScorer",
    "Repair",
    "Reporter",
    "Result",
    "Retry",
    "Sampling",
    "Settings",
    "Signal",
    "Span",
    "StepVerdict",
    "ThinkFormat",
    "Trim",
    "UnsupportedModelError",
    "Upstream",
    "UpstreamError",
    "Verdict",
    "guard",
    "last_result",
    "register_signal",
]
_SLOW_TO_IMPORT = {
    "Case": "rfs_guardrail.signals.case",
    "Evidence": "rfs_guardrail.capture.evidence",
    "Profile": "rfs_guardrail.scoring.profile",
    "Guard": "rfs_guardrail.guarding.guard",
    "RemoteScorer": "rfs_guardrail.scoring.remote",
    "Reporter": "rfs_guardrail.render.terminal",
    "Signal": "rfs_guardrail.signals.registry",
    "register_signal": "rfs_guardrail.signals.registry",
    "Upstream": "rfs_guardrail.upstream.client",
    "guard": "rfs_guardrail.adapters.langchain",
    "last_result": "rfs_guardrail.adapters.langchain",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _SLOW_TO_IMPORT:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_SLOW_TO_IMPORT[name]), name)
