"""Moved to questions.py."""

from rfs_guardrail.checks.arithmetic.questions import asked_sum

__all__ = ["asked_sum"]
