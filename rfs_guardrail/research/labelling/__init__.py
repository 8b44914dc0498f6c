"""Sampling answers to questions, and labelling them as right or wrong."""
