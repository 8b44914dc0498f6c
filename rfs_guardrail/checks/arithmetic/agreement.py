"""Moved to evaluation.py."""

from rfs_guardrail.checks.arithmetic.evaluation import agrees

__all__ = ["agrees"]
