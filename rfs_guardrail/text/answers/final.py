"""Finds the final answer in what a model wrote."""

from __future__ import annotations

import re

from rfs_guardrail.text.sentences import sentences

_HEADING = re.compile(r"\banswer[*_ ]{0,4}:[*_\s]*|^#{4} (?=[-\d$])|^#+ [*]*(?:final )?answer[*]*\n+", re.I | re.M)
_PHRASE = re.compile(r"\banswer is[:*\s]+", re.IGNORECASE)
_PLACEHOLDER = re.compile(
    r"\b(?:the )?(?:final )?answer(?: is)?[*_ ]{0,4}:[*_ ]{0,4}"
    r"(?:\.{3}|\u2026|[<\[](?:your |final |the ){0,2}answer(?: here)?[>\]])"
    r"(?=[*_. ]{0,4}(?:['\"`\u2019\u201d]|\r?$))",
    re.I | re.M,
)
_TAIL = 8_000  # characters in which the last sentence is looked for
_OPENERS = ("$$", "\\[")


def final_answer(text: str) -> tuple[str, bool]:
    """Return the answer, and whether the model marked it as such. If it did not, the last sentence stands in."""
    text = without_placeholders(text)
    marked = _after_last(_HEADING, text)
    if boxed := last_box(marked or text):
        return boxed, True
    if marked := marked or _after_last(_PHRASE, text):
        return marked, True
    found = [sentence for sentence in sentences(_HEADING.sub("", text)[-_TAIL:]) if any(map(str.isalnum, sentence))]
    return found[-1] if found else "", False


def without_placeholders(text: str) -> str:
    """Remove each literal "Answer: ...". Small models copy it from the instruction."""
    return _PLACEHOLDER.sub("", text)


def _after_last(pattern: re.Pattern[str], text: str) -> str:
    rests = (text[match.end() :].strip() for match in reversed(list(pattern.finditer(text))[-3:]))
    rest = next((rest for rest in rests if any(map(str.isalnum, rest))), "")
    line = rest.partition("\n")[0].strip()
    if line in _OPENERS or line.endswith(":"):
        line = " ".join(rest.partition("\n\n")[0].split())
    return line.replace("**", "").strip(" *_")


def last_box(text: str) -> str:
    """Return what the last LaTeX box holds, or an empty string."""
    start = text.rfind("\\boxed{")
    if start < 0:
        return ""
    start, depth = start + len("\\boxed{"), 1
    for index in range(start, len(text)):
        depth += (text[index] == "{") - (text[index] == "}")
        if not depth:
            return text[start:index].strip()
    return ""
