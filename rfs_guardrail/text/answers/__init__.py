"""Finds the answer in a reply, and says whether two answers are the same."""
