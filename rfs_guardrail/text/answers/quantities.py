"""Reads the quantities in a short answer, which may be written in TeX."""

from __future__ import annotations

import re
import unicodedata
from functools import lru_cache

from rfs_guardrail.text.units import Quantity, quantities_in

_TEX = (
    ("[\u207b\u2070\u00b9\u00b2\u00b3\u2074-\u2079]+", lambda match: "^" + unicodedata.normalize("NFKC", match[0])),
    (r"(?<!\\)\$((?:\\\$|[^$]){1,200}?)(?<!\\)\$(?!\d)", r"\1"),
    (r"\\(?:text\w*|mathrm|mbox) ?\{([^{}]*)\}", r" \1"),
    (r"\^ ?\{?\\circ\}?|\u00ba", "°"),
    (r"(?<=\d)\\[, ](?=\d)|(?<=\d)(?=\\[dt]?frac)", " "),
    (r"\\[dt]?frac\{(\d+)\}\{(\d+)\}", r"\1/\2"),
    (r"\\(?=[$%])|\\[,;! ]|[{}~]|\*\*", ""),
)
_APPROXIMATELY = re.compile(r"[ +~≈约約]*(?:(?:about|approx\w*\.?|around|roughly|US) ?)?", re.I)
_TAIL = re.compile(r"(?: of [a-z ]+| old| long| tall| high|[人个個年岁歳명원])?[ .]*")


@lru_cache(maxsize=1024)
def spelled_plainly(text: str) -> str:
    """Drop the TeX around a text's numbers and units."""
    for pattern, plain in _TEX:
        text = re.sub(pattern, plain, text)
    return " ".join(text.replace("\u2212", "-").replace("℃", "°C").split())


def quantities(text: str) -> list[Quantity]:
    """List the quantities in an answer. Their offsets are in the text that `spelled_plainly` gives."""
    return quantities_in(spelled_plainly(text))


def sole_quantity(text: str) -> Quantity | None:
    """Return the quantity that a text consists of, or None if it says more."""
    found, plain = quantities(text), spelled_plainly(text)
    if len(found) != 1 or not _APPROXIMATELY.fullmatch(plain[: found[0].start]):
        return None
    return found[0] if _TAIL.fullmatch(plain[found[0].end :]) else None
