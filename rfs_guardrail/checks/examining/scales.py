"""Turns one model's replies into log-odds that mean the same for every model."""

from __future__ import annotations

import numpy as np
from pydantic import Field

from rfs_guardrail.checks.examining.examiner import ExaminerReply
from rfs_guardrail.settings import Frozen

_SUREST = 6.0
_TOSS_UP = 0.25


class Scale(Frozen):
    """The log-odds that the true answer is No: `bias + token * the token's log-odds + probe @ state`."""

    bias: float
    token: float
    """0 where the probe is as good alone. The layers after it then need not run."""
    layer: int | None = None
    """The entry of `hidden_states` that the probe reads."""
    probe: tuple[float, ...] = Field(default=(), repr=False)

    def log_odds(self, reply: ExaminerReply) -> float | None:
        """None if the reply lacks something that is needed, or is a toss-up both as it came and on this scale."""
        total = self.bias
        if self.token:
            if reply.log_odds is None:
                return None
            total += self.token * reply.log_odds
            if max(abs(reply.log_odds), abs(total)) < _TOSS_UP:
                return None
        if self.probe:
            if reply.state is None:
                return None
            total += float(reply.state @ np.array(self.probe))
        return min(max(total, -_SUREST), _SUREST) if np.isfinite(total) else None
