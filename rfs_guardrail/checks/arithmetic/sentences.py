"""Picks out the sentences that may hold a sum, so that prose and code cost little."""

from __future__ import annotations

import re
from collections.abc import Iterator

from rfs_guardrail.chat.segmenter import STOPS
from rfs_guardrail.checks.arithmetic.numerals import NUMBER_WORDS
from rfs_guardrail.checks.arithmetic.vocabulary import OPERATOR_WORDS

_LONGEST = 3000
_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]{1,200}+`", re.DOTALL)
_END = re.compile(
    rf"[.?](?<!\.\.)(?=\s)|[{STOPS}]|!(?= [A-Z])"
    r"|\n(?<![-+*/=]\n)(?<![-+*/=] \n)(?![\s&]{0,20}+(?:[=+≈]|\\approx|\\times|\\\[\s{0,20}+=))"
)
_NOTE = re.compile(r"<<([^<>]{1,200}+)>>")
_DIGIT = re.compile("[0-9]")
_STATED = re.compile(r"(?:[=≈\uff1d]|\\approx)[^A-Za-z0-9]{0,30}+(?:[0-9]|(?<=\\)|[a-z]{3})")
_SIGN = re.compile(
    r"[+*/^%!²³√÷·\u00d7\u2212\u22c5加减乘除方]|[0-9] ?[-x\u2013] ?[$(0-9]| [-x] |\\(?:times|cdot|div|.?frac|sqrt)"
    r"|[0-9] per [0-9]|[0-9)}]-|[0-9)]\("
)


def without_code(text: str) -> str:
    """The text with its code blanked out, at the same offsets."""
    return _CODE.sub(lambda match: "`" + " " * (len(match[0]) - 2) + "`", text) if "`" in text else text


def sentences(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """The span of each sentence. A formula that goes on over a line break stays whole."""
    for match in _END.finditer(text, start, end):
        yield start, match.end()
        start = match.end()
    if start < end:
        yield start, end


def sentences_with_sums(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """The spans worth reading closely. A calculator's note, as in GSM8K, is a span of its own."""
    if not _has_number(text[start:end]):
        return
    for low, high in sentences(text, start, end):
        sentence = text[low:high]
        if len(sentence) <= _LONGEST and _has_number(sentence) and _has_operator(sentence):
            yield low, high
            yield from (note.span(1) for note in _NOTE.finditer(text, low, high))


def _has_number(text: str) -> bool:
    return bool(_DIGIT.search(text)) or not NUMBER_WORDS.keys().isdisjoint(_words(text))


def _has_operator(sentence: str) -> bool:
    if _SIGN.search(sentence.replace("**", "") if sentence.count("**") > 1 else sentence):
        return "=" not in sentence or bool(_STATED.search(sentence))
    return not OPERATOR_WORDS.isdisjoint(_words(sentence))


def _words(text: str) -> list[str]:
    return text.lower().replace("-", " ").replace("*", " ").split()
