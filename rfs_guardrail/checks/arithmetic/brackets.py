"""Trims one side of an equation to the part whose brackets pair up."""

from __future__ import annotations

from rfs_guardrail.checks.arithmetic.tokens import Token


def closing_part(tokens: list[Token]) -> list[Token]:
    """What follows the last bracket that is left open."""
    opened = _left_open(tokens)
    tokens = tokens[opened[-1] + 1 :] if opened else tokens
    if len(tokens) > 2 and tokens[1].text == ")" and tokens[0].kind == "number":  # the number of an item in a list
        tokens = tokens[2:]
    return [token for token in tokens if token.kind != "about"]


def opening_part(tokens: list[Token]) -> list[Token]:
    """What comes before the first bracket that has no partner."""
    opened, depth = _left_open(tokens), 0
    tokens = tokens[: opened[0]] if opened else tokens
    for index, token in enumerate(tokens):
        depth += (token.kind == "(") - (token.kind == ")")
        if depth < 0:
            tokens = tokens[:index]
            break
    return [token for token in tokens if token.kind != "about"]


def _left_open(tokens: list[Token]) -> list[int]:
    opened = []
    for index, token in enumerate(tokens):
        if token.kind == "(":
            opened.append(index)
        elif token.kind == ")" and opened:
            opened.pop()
    return opened
