"""Reads the English number words that numbers.py leaves out: "half", "twice", and the "an" of "an hour"."""

from __future__ import annotations

import math
import re

from rfs_guardrail.text.words import forms

_FACTORS = {"half": 1 / 2, "halve": 1 / 2, "halfte": 1 / 2, "moitie": 1 / 2, "mitad": 1 / 2, "third": 1 / 3}
_FACTORS |= {"thirds": 2 / 3, "quarter": 1 / 4, "quarters": 3 / 4, "fifth": 1 / 5, "tenth": 1 / 10}
_FACTORS |= {"double": 2, "twice": 2, "both": 2, "pair": 2, "couple": 2, "triple": 3, "thrice": 3, "dozen": 12}
_FACTORS |= {"pi": math.pi, "π": math.pi}
_FIGURES = (
    (r"\b(?:an?|one) (\w+) and a half", r"1.5 \1"),
    (r"\bhalf an? (?=hour|day|week|month|year|mile|kilo|lit|pound|cup)", "0.5 "),
    (r"\b(?:a )?quarter of an? ", "0.25 "),
    (r"\ban? (?=(?:minute|hour|day|week|fortnight|month|year|decade)\b)", "1 "),
    (r"\b(\d) ?(?:ft|feet|foot|') ?(\d\d?)(?: ?in\b|\"| ?inches)?", r"\1 ft \2 inches"),
)


def factors_in(text: str) -> set[float]:
    """The fractions and multiples that a text names: 0.5 for "half", and 2 for "twice"."""
    return {_FACTORS[form] for form in forms(text) if form in _FACTORS}


def in_figures(text: str) -> str:
    """Rewrite measures such as "an hour and a half" and 5'10", so that `quantities_in` reads them."""
    for written, figure in _FIGURES:
        text = re.sub(written, figure, text, flags=re.IGNORECASE)
    return text
