"""Fitting a Profile to labelled answers."""
