"""Leaves pieces out of a Markdown text, so that what remains is well formed.

No later text changes how earlier text is written. So the trimmed start of a text is the start of the trimmed text.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rfs_guardrail.text.sentences import LIST_MARK, STOPS

_NUMBERED = re.compile(r"(?P<before>[>\s#*]*)(?P<number>\d{1,3})(?=[.)]\**\s)")
_FENCES = ("```", "~~~")
_FORMULAS = {"$$": "$$", "\\[": "\\]"}
_BOLD_LINE = 7  # as a heading, it ranks below the six levels


class Portion(NamedTuple):
    """A sentence, a heading, a table's row or a block of code, at `text[start:end]`."""

    start: int
    end: int
    states: bool = True
    """False for a greeting or a label, which is worth nothing by itself."""
    kept: bool = True


@dataclass(eq=False)
class _TextLine:
    """The pieces that follow one another without a line break."""

    gap: str
    """What parts it from the line before."""
    head: str
    """The marks of lists, quotes and headings before its first piece."""
    pieces: list[Portion]
    text: str = ""
    """With its head."""
    tail: str = ""
    """The rule under a table's header."""
    children: list[_TextLine] = field(default_factory=list)
    """The lines that make no sense without it."""

    @property
    def bare(self) -> str:
        return self.text.lstrip("> \t")

    @property
    def indent(self) -> int:
        return len(self.text) - len(self.bare)

    @property
    def is_item(self) -> bool:
        return bool(LIST_MARK.match(self.bare))

    @property
    def is_header(self) -> bool:
        return bool(self.tail)

    @property
    def is_row(self) -> bool:
        return "|" in self.text and self.gap.count("\n") == 1

    @property
    def level(self) -> int:
        """A heading's level, or 0."""
        bare = self.bare
        if bare.startswith("#"):
            return len(bare) - len(bare.lstrip("#"))
        underline = set(bare.rpartition("\n")[2].strip())
        if underline in ({"="}, {"-"}):
            return 1 if "=" in underline else 2
        is_bold = bare.startswith("**") and bare.removesuffix(":").endswith("**") and bare.count("**") == 2
        return _BOLD_LINE if is_bold and not self.indent and bare.rstrip("*")[-1:] not in f".!{STOPS}" else 0

    @property
    def leads_in(self) -> bool:
        return self.text.rstrip("*_ ").endswith((":", "\uff1a"))

    @property
    def introduces(self) -> bool:
        return bool(self.level) or self.is_header or self.leads_in

    def holds(self, line: _TextLine) -> bool:
        """Say whether the next line still stands under this one."""
        if self.level:
            return not 0 < line.level <= self.level
        if self.is_header:
            return line.is_row
        if self.is_item:
            return line.indent > self.indent
        if not self.leads_in or 0 < line.level < _BOLD_LINE:
            return False
        if not self.children:
            return True
        return line.is_item and self.children[0].is_item and line.indent >= self.indent


def trimmed(text: str, pieces: Sequence[Portion], *, goes_on: bool = False) -> str:
    """Return a text with only its kept pieces, or an empty one if none of them states anything.

    A heading, a lead-in, a header or a list item takes what stands under it along, and goes if all of that has gone.
    If the text `goes_on`, it ends in its last statement, since what follows that may yet be left without a purpose.
    """
    lines = _lines(text, pieces)
    kept = {line: [piece for piece in line.pieces if piece.kept] for line in lines}
    for line in lines:
        has_lost_its_lead = line.leads_in and not line.pieces[-1].kept
        if has_lost_its_lead or not kept[line]:
            kept |= {child: [] for child in line.children}
    for line in reversed(lines):
        dangles = line.children and not any(kept[child] for child in line.children)
        if dangles and line.leads_in and not line.level:
            kept[line] = [piece for piece in kept[line] if piece != line.pieces[-1]]
        elif dangles and (line.introduces or not any(piece.states for piece in kept[line])):
            kept[line] = []

    statements = [piece for line in lines for piece in kept[line] if _is_statement(piece, line, goes_on=goes_on)]
    if goes_on and statements and _leaves_a_mark_open(text[statements[-1].start : statements[-1].end]):
        statements.pop()
    if not statements:
        return ""
    if goes_on:
        kept = {line: [piece for piece in kept[line] if piece.end <= statements[-1].end] for line in lines}
    written = "".join(_written(text, lines, kept))
    if not goes_on and kept[lines[-1]]:
        written += text[lines[-1].pieces[-1].end + len(lines[-1].tail) :]
    return written.strip()


def opening_statement(text: str, pieces: Sequence[Portion]) -> Portion | None:
    """Return the first statement of a text. None if that is only one item of a list, or one row of a table."""
    under_others: set[_TextLine] = set()
    for line in _lines(text, pieces):
        for piece in line.pieces:
            if _is_statement(piece, line, goes_on=False):
                return None if line.is_item or line in under_others else piece
        if line.is_item or line.is_header:
            under_others.update(line.children)
    return None


def _is_statement(piece: Portion, line: _TextLine, *, goes_on: bool) -> bool:
    introduces = bool(line.level) or line.is_header or (line.leads_in and piece == line.pieces[-1])
    if goes_on and line.pieces[-1] == piece and "|" in line.text and not line.is_row:  # its rule may be yet to come
        return False
    return piece.states and not (introduces and (goes_on or line.children))


def _lines(text: str, pieces: Sequence[Portion]) -> list[_TextLine]:
    lines: list[_TextLine] = []
    position = 0
    for piece in _with_closed_marks(text, pieces):
        between, position = text[position : piece.start], piece.end
        if lines and "\n" not in between:
            lines[-1].pieces.append(piece)
            lines[-1].text += between + text[piece.start : piece.end]
            continue
        above, line_break, head = between.rpartition("\n")
        rest, _, rule = above.partition("\n")
        rule = rule.partition("\n")[0]
        if lines and set("|-") <= set(rule) <= set("|-:> \r"):
            lines[-1].tail = f"{rest}\n{rule}"
            above = above[len(lines[-1].tail) :]
        lines.append(_TextLine(above + line_break, head, [piece], head + text[piece.start : piece.end]))

    parents: list[_TextLine] = []
    for line in lines:
        while parents and not parents[-1].holds(line):
            parents.pop()
        if parents:
            parents[-1].children.append(line)
        parents.append(line)
    return lines


def _with_closed_marks(text: str, pieces: Sequence[Portion]) -> list[Portion]:
    """Join the pieces that share bold type, a span of code or a formula. They stay or go together."""
    joined: list[Portion] = []
    is_open, position = False, 0
    for piece in pieces:
        start, end = piece.start, piece.end
        for opener, closer in _FORMULAS.items():
            before, after = text[position:start].rstrip(), text[end : end + 16]
            if before.endswith(opener):
                start = position + len(before) - len(opener)
            if (is_open or start < piece.start) and after.lstrip().startswith(closer):
                end += after.index(closer) + len(closer)
        if is_open and "\n\n" not in text[position:start]:
            last = joined.pop()
            joined.append(Portion(last.start, end, last.states or piece.states, last.kept and piece.kept))
        else:
            joined.append(piece._replace(start=start, end=end))
        is_open, position = _leaves_a_mark_open(text[joined[-1].start : end]), end
    return joined


def _leaves_a_mark_open(piece: str) -> bool:
    """Say whether bold type, a span of code or a formula begins in a piece, and does not end in it."""
    if piece.lstrip("> ").startswith(_FENCES):
        return False
    prose = "".join(piece.split("`")[::2])
    unclosed = piece.count("`") % 2 or prose.count("**") % 2 or prose.count("$$") % 2
    return bool(unclosed) or prose.count("\\[") > prose.count("\\]")


def _written(text: str, lines: Sequence[_TextLine], kept: dict[_TextLine, list[Portion]]) -> Iterator[str]:
    """Yield each line that has kept pieces, after the widest of the gaps before it, and with its new number."""
    gaps: list[str] = []
    counts: dict[str, tuple[int, int]] = {}  # by what precedes a number: the last one, and how many lines have gone
    is_first = True
    for line in lines:
        gaps.append(line.gap)
        words = line.head
        for piece in kept[line]:
            if piece != kept[line][0]:
                earlier = line.pieces[line.pieces.index(piece) - 1]
                words += text[earlier.end : piece.start]
            words += text[piece.start : piece.end]

        if numbered := _NUMBERED.match(line.text):
            before, number = numbered["before"], int(numbered["number"])
            last, gone = counts.get(before, (0, 0))
            if number != last + 1:  # another list, or one that leaves the counting to its renderer
                gone = 0
            counts[before] = number, gone + (not kept[line])
            if gone and words.startswith(numbered[0]):
                words = f"{before}{number - gone}{words[numbered.end() :]}"
        if kept[line]:
            gap = max(reversed(gaps), key=lambda one: one.count("\n"))
            yield words + line.tail if is_first and len(gaps) > 1 else gap + words + line.tail
            gaps, is_first = [], False
