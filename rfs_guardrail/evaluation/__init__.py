"""Sampling, labelling and measuring."""
