"""Moved to equations.py."""

from rfs_guardrail.checks.arithmetic.equations import Stated, mentions, stated_values

__all__ = ["Stated", "mentions", "stated_values"]
