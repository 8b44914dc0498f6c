"""What the checks of references have in common: the answer that they read, and what they make of it."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from rfs_guardrail.checks.claims.parts import Part
from rfs_guardrail.checks.conversation import Conversation
from rfs_guardrail.checks.finding import Finding
from rfs_guardrail.checks.grounding.terms import terms_in
from rfs_guardrail.text.sentences import Span
from rfs_guardrail.verdict import Support

MOST_FINDINGS = 20
INLINE_CODE = re.compile(r"(?<!`)`([^`\n]{1,1000})`(?!`)")


@dataclass(frozen=True)
class AnswerText:
    """A response, with the parts of its answer in order."""

    text: str
    parts: Sequence[Part]

    @cached_property
    def prose(self) -> list[Part]:
        return [part for part in self.parts if part.form != "code"]

    def of(self, part: Part) -> str:
        return self.text[part.start : part.end]

    def part_at(self, offset: int) -> Part:
        return self.parts[self._index_at(offset)]

    def parts_within(self, start: int, end: int) -> Sequence[Part]:
        return self.parts[self._index_at(start) : self._index_at(end - 1) + 1]

    def _index_at(self, offset: int) -> int:
        return max(bisect_right(self.parts, offset, key=lambda part: part.start) - 1, 0)


@dataclass
class References:
    """What one check, or all of them, made of an answer."""

    findings: list[Finding] = field(default_factory=list)
    checked: list[tuple[Span, str]] = field(default_factory=list)
    """The words that were found right, each with the name of the check. No other check need doubt them."""
    undecided: list[tuple[Span, str]] = field(default_factory=list)
    """The words that neither this check nor a comparison of words can decide, each with the remedy."""
    whole: dict[Part, str] = field(default_factory=dict)
    """The parts that consist of such words, each with the name of the check."""

    @property
    def spans(self) -> list[Span]:
        """All that these checks have spoken on."""
        spans = [span for span, _ in (*self.checked, *self.undecided)]
        spans += [(finding.start, finding.end) for finding in self.findings]
        return spans + [(part.start, part.end) for part in self.whole]

    def remedy_for(self, part: Part) -> str | None:
        """Say why a part is undecided, and what to do about that. None if it is not."""
        return next((remedy for span, remedy in self.undecided if part.overlaps(*span)), None)

    def add(self, other: References, offset: int = 0) -> None:
        """Take in what was made of a piece of the text that starts at `offset`."""
        for one in other.findings:
            self.findings.append(
                Finding(one.start + offset, one.end + offset, one.why, one.sentence, None, one.support)
            )
        self.checked += [((start + offset, end + offset), name) for (start, end), name in other.checked]
        self.undecided += [((start + offset, end + offset), why) for (start, end), why in other.undecided]


def has_a_denial(text: str) -> bool:
    return any(term.sort == "negation" for term in terms_in(text, 0, len(text)))


def support_for(piece: str, chat: Conversation) -> Support | None:
    """Find a piece of the conversation in the sources. It may begin with a label that its source lacks."""
    for number, source in enumerate(chat.sources):
        start = source.find(piece)
        if start >= 0:
            return Support(source=number, start=start, end=start + len(piece), text=piece)
    for number, source in enumerate(chat.sources):
        opening = source.strip()[:20]
        rest = piece[piece.find(opening) :] if opening and opening in piece else ""
        shared = rest[: len(source.strip())]
        if shared and shared in source:
            start = source.find(shared)
            return Support(source=number, start=start, end=start + len(shared), text=shared)
    return None
