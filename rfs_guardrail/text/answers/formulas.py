"""Recognises and compares formulas."""

from __future__ import annotations

import re
import threading

from rfs_guardrail.errors import MissingExtraError

_NOTATION = re.compile(r"\\[a-z]|[\^=]|^(?!\d{3}0s$)(?=\D*\d)[-\d\s.,()\[\]+*/a-z]*$")


def is_formula(text: str) -> bool:
    """Say whether a text is mathematical notation with no words in it."""
    wordy = re.search(r"(?<![\\a-z])[a-z]{3}", text.replace("\\text{", "\\").lower())
    return "\\begin" in text or bool(_NOTATION.search(text) and not wordy)


def same_formula(answer: str, gold: str) -> bool:
    """Say whether two formulas are equal, by algebra."""
    try:
        from math_verify import parse, verify
    except ImportError as error:
        raise MissingExtraError("math-verify", "calibrate") from error

    limit = 5 if threading.current_thread() is threading.main_thread() else None  # its time limit uses signals
    answer = re.sub(r"\u221a\(?(\d+)\)?", r"\\sqrt{\1}", answer).replace("\u03c0", "\\pi ").rstrip(".")
    forms = [answer, f"${answer}$"] if "$" in answer or "\\(" in answer else [f"${answer}$"]
    reference = parse(f"${gold.strip('$')}$", parsing_timeout=limit)
    return any(verify(reference, parse(form, parsing_timeout=limit), timeout_seconds=limit) for form in forms)


def written_alike(answer: str, gold: str) -> bool:
    """Say whether two formulas differ only in their typesetting."""
    first, second = (
        re.sub(r"\\left|\\right|(?<=\\)[dt](?=frac)|\\[()!,]|[\s${}]", "", text) for text in (answer, gold)
    )
    return first == second
