"""Logs the outcome of each guarded call. Its text goes only to a logger of its own, which is off by default."""

import logging
from typing import Any, Literal

from rfs_guardrail.errors import OUTAGES
from rfs_guardrail.verdict import Result

Outcome = Literal["delivered", "trimmed", "fallback", "blocked"]
VERDICTS = logging.getLogger("rfs_guardrail.verdicts")
_TEXT = logging.getLogger("rfs_guardrail.text")
_TEXT.setLevel(_TEXT.level or logging.WARNING)  # so that a root logger at INFO or DEBUG does not turn it on


def summary_of(result: Result, outcome: Outcome) -> dict[str, Any]:
    """Sum a call up for logs and traces, without any of its text."""
    verdict = result.verdict.model_dump(include={"status", "kind", "cause", "risk", "threshold"})
    verdict["missing_evidence"] = ",".join(result.verdict.missing_evidence) or None
    seconds = round(sum(attempt.seconds for attempt in result.attempts), 3)
    return {"outcome": outcome, **verdict, "attempts": len(result.attempts), "seconds": seconds}


def log_result(result: Result, outcome: Outcome) -> None:
    """Log one line: a warning if the scorer failed, and otherwise information."""
    summary = summary_of(result, outcome)
    shown = {key: f"{value:.3f}" if isinstance(value, float) else value for key, value in summary.items()}
    level = logging.WARNING if result.verdict.cause in (*OUTAGES, "out_of_memory") else logging.INFO
    line = " ".join(f"{key}={value}" for key, value in shown.items() if value is not None)
    VERDICTS.log(level, "%s", line, extra={"guard": summary})
    _TEXT.info("messages=%r answer=%r explanation=%r", result.messages, result.answer, result.verdict.explanation)
