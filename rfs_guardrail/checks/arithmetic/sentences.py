"""Moved to code.py."""

from rfs_guardrail.checks.arithmetic.code import without_code

__all__ = ["without_code"]
