"""Signals: pure functions of Evidence."""
