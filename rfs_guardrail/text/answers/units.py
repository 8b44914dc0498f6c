"""Moved to text/units.py."""

from rfs_guardrail.text.units import CURRENCIES, Unit, unit_at

__all__ = ["CURRENCIES", "Unit", "unit_at"]
