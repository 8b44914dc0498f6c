"""Measuring how well wrong answers are caught."""
