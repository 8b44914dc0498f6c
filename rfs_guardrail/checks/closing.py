"""Finds the words that a reply ends on: its final answer, and the conclusion of its reasoning or working."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Literal

from rfs_guardrail.checks.arithmetic.sentences import sentences
from rfs_guardrail.text.answers.final import final_answer

SHORT = 200
_TAIL = 700
_CONCLUDES = re.compile(r"^\W*(?:so|therefore|thus|hence|that means|in total|altogether|in conclusion)\b|, so ", re.I)
_NAMES_ANSWER = re.compile(
    r"\banswer(?: is| (?:should|would|must)(?: still)? be|\**:)[:*\s]+(?:(?:definitely|indeed) )?|\bI'll go with "
    r"|^\W*(?:so|therefore|thus|hence),? (?:it(?:'s| is| must be) |that's |(?=(?:yes|no)[,.]))",
    re.IGNORECASE,
)
_UNSETTLED = re.compile(
    r"\?|\b(?:wait|but|however|maybe|perhaps|might|could|if|unless|either|or|not sure|let me|let's|need to|next|then"
    r"|now|first,|check|verify|alternatively|actually|hmm)(?!\w)|\bI'll (?!go)|\bI will\b",
    re.IGNORECASE,
)
_ANSWER_LINE = re.compile(r"\b(?:final )?answer(?:\**:| is\b)|#### ", re.IGNORECASE)


@dataclass(frozen=True)
class Words:
    """A stretch of the response."""

    response: str
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.response[self.start : self.end]

    def part(self, start: int, end: int | None = None) -> Words:
        return Words(self.response, self.start + start, self.end if end is None else self.start + end)


@dataclass(frozen=True)
class Conclusion:
    words: Words
    force: Literal["named", "drawn", "last"]
    """Called the answer; drawn with "so" or "therefore"; or merely the last sentence with a number."""


def final_words(answer: Words) -> Words | None:
    """Where the final answer stands. An answer that is not marked counts only if the whole reply is short."""
    tail = answer.part(max(answer.end - answer.start - _TAIL, 0))
    said, marked = final_answer(tail.text)
    if not marked or not said.rstrip(".!"):
        return answer if answer.end - answer.start <= SHORT else None
    found = list(re.finditer(r"[*\s]*".join(map(re.escape, said[:SHORT].rstrip(".!").split())), tail.text))
    return tail.part(*found[-1].span()) if found else None


def working_before(final: Words, answer: Words) -> Words:
    """The part of an answer that comes before the sentence which gives its final answer."""
    *_, (start, _) = (final.start, 0), *sentences(answer.response, max(answer.start, final.start - SHORT), final.start)
    heading = _ANSWER_LINE.search(answer.response, max(answer.start, final.start - 40), final.start)
    return Words(answer.response, answer.start, heading.start() if heading else start)


def conclusion_of(working: Words) -> Conclusion | None:
    """The closing words of a text, unless it ends in doubt or announces a further step."""
    spans = sentences(working.response, max(working.start, working.end - _TAIL), working.end)
    said = [words for span in spans if len(re.findall(r"\w+", (words := Words(working.response, *span)).text)) > 2]
    for last in reversed(said[-2:]):
        if _UNSETTLED.search(working.response, last.start, working.end):
            return None
        if named := _NAMES_ANSWER.search(last.text):
            return Conclusion(last.part(named.end()), "named")
        if _CONCLUDES.search(last.text):
            return Conclusion(last, "drawn")
        if any(map(str.isdigit, last.text)):
            return Conclusion(last, "last")
    return None
