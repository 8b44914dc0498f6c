"""Splits by question. They follow from the question's id alone, so no score can influence them."""

from __future__ import annotations

import hashlib

TEST_SHARE = 0.3


def place(group: str, purpose: str) -> float:
    """A fixed, evenly spread number from 0 to 1."""
    return int.from_bytes(hashlib.sha256(f"{purpose}/{group}".encode()).digest()[:6]) / 2**48


def is_test(group: str) -> bool:
    return place(group, "test") < TEST_SHARE
