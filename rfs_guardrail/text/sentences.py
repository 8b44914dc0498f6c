"""The one sentence splitter. It needs no language to be named, and takes linear time.

Lines are first joined into blocks wherever a line break only wraps prose. Each block is then cut at its stops.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import NamedTuple
from unicodedata import east_asian_width

Span = tuple[int, int]

STOPS = (
    "\u3002\uff61\uff01\uff1f\u203c\u2047\u2048\u2049"  # Chinese, Japanese
    "\u0964\u0965\u1c7e\uabeb\u0f0d"  # the scripts of India and Tibet
    "\u06d4\u061f\u0589\u037e\u1362\u1367"  # Urdu, Arabic, Armenian, Greek, Ethiopic
    "\u104b\u17d4\u17d5\u1803\u166e"  # Burmese, Khmer, Mongolian, Inuktitut
)
"""Marks that do nothing but end a sentence, and so need no space after them."""
CLOSERS = "\"')]*_`\u201d\u2019\u00bb\u300d\u300f\u300b\u3011\uff09\u200e\u200f"
"""Quotes, brackets and emphasis that close after a stop, and belong to its sentence."""
_ALL_STOPS = STOPS + ".!?\u2026\uff0e"
_OPENING_MARKS = "\"'([*_`\u201c\u2018\u201e\u00ab\u00bf\u00a1"
_COMMAS = ",;:\u3001\uff0c\uff1b\u060c"
_QUOTING = "\u3068\u3063"  # the Japanese particles that follow a quotation within a sentence

_TRAILERS = (
    rf"[{re.escape(CLOSERS)}]|[\u201c\u00ab](?!\S)| \u00bb(?!\S)",  # German and French close quotes with the last three
    r" ?[\[\u3010](?=[^\]\u3011\n]{0,30}\d)[^\[\]\u3011\n]{1,40}[\]\u3011](?:\([^\s()]{1,300}\))?",  # [1], [doc2](url)
    r" ?\(\w{1,20}: [^()\n]{1,80}(?<![.!?])\)",  # (Source: faq.md)
    "[\u00b9\u00b2\u00b3\u2070-\u2079]| ?[\u2600-\u27bf\U0001f300-\U0001faff\ufe0f\u200d]",  # footnotes and emoji
)
"""What may follow a stop, and still belong to its sentence."""
_STOP = re.compile(rf"(?P<marks>[{_ALL_STOPS}]++)(?:{'|'.join(_TRAILERS)})*+")
LIST_MARK = re.compile(r"(?:[-*+\u2022\u25e6\u25aa\u2013]|\**(?:\d{1,3}[.)]|[a-z]\)|\(\w{1,3}\)|\[\d{1,3}\])\**)\s")
_OWN_LINE = re.compile(r"#{1,6}\s|\||\$\$|\\[\[\]]|\\(?:begin|end)|[-=_*]{3,}$|\*\*[^*]+\*\*:?$|</?\w+>$|[{}\[\]],?$")
_FIELD = re.compile(r"[*\"']*[\w./()-]+(?: [\w./()-]+){0,3}[*\"']*(?::\**(?:\s|$)|\uff1a)")
_NUMBERING = re.compile(r"[#*_>\s-]*(?:(?:Step|Schritt|Paso) )?(?:\d{1,3}(?:\.\d{1,3})*|[A-Za-z]|[IVX]{1,4})")

_REACH = 60  # how many characters on either side of a stop are looked at
_NARROWEST, _USUAL_WRAP, _WIDEST = 25, 45, 160  # columns at which prose is wrapped


def _table(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Abbreviations come in three kinds, by what may follow them within a sentence.
_BEFORE_ANYTHING = _table(
    "mr mrs dr prof messrs mme mlle sra srta dra hr hrn vs v cf e.g i.e viz approx aprox ca incl excl inkl exkl zzgl "
    "bzw vgl ggf evtl sog bspw z.b d.h u.a ej p.ej डॉ प्रो ул им"
)
_BEFORE_A_NAME = _table(
    "ms st mt ft jr sr fr inc ltd co corp bros gen gov sen rep rev lt col sgt capt pres hon dept univ ave av avda blvd "
    "rd ud uds ee uu dipl ing med"
)
_BEFORE_A_NUMBER = _table(
    "no nos nr núm fig figs eq eqs sec art abs abb kap ch chap vol p pp pág para ref tel ext est max min mind avg rs "
    "jan feb mar apr jun jul aug sep sept oct okt nov dec dez mon tue tues wed thu thur thurs fri sat sun "
    "etc usw al ed esp resp misc mio mrd std str oz lb lbs hrs mins sq tsp tbsp pkg qty govt gem mwst ust stk tsd"
)
_BEFORE_A_LETTER = _table(
    "vitamin vitamina vitamine Vitamin hepatitis Hepatitis plan type grade class group appendix annex exhibit section "
    "figure table column row point size series"
)
"""A capital after one of these is a label, and no initial."""
_ALSO_ACRONYMS = _table("V CA CO MS MT AL ED EST MIN MAX SAT SUN SEC")
_OPENERS = _table(
    "The A An This That These Those There Here It Its He She His Her They Their We Our You Your I My In On At For If "
    "When While As But And So Then However Also After Before Since Because Although What Which Who Why How Is Are Do "
    "Does Did Can Please Let Now Thus Therefore Both Each All Most Many Some No Yes To With By From "
    "Der Die Das Ein Eine Er Sie Es Wir Ich Im Am Dann Danach El La Los Las Un Una En Él Ella Le Les Il Elle"
)
"""Words that have a capital only where they open a sentence."""
_BEFORE_AN_ORDINAL = _table("am im vom zum zur beim der die das den dem des ihr ihren ihrem sein seinen seinem jeden")
_AFTER_AN_ORDINAL = _table(
    "Januar Februar März April Mai Juni Juli August September Oktober November Dezember Jahrhundert Jahrhunderts"
)
_UNFINISHED = _table(
    "the a an of and or to in on at by for from with as that than is are was were be "
    "der die das den dem des und oder von mit für im zu el la los las de del y en con por le les et du"
)
"""Words after which a line must go on."""


class _Line(NamedTuple):
    start: int
    end: int
    text: str
    """Without its indentation, and the marks of a block quote."""
    width: int
    """In columns, with its indentation."""
    indented: bool


def sentence_spans(text: str, start: int = 0, end: int | None = None) -> list[Span]:
    """Return the span of each sentence in `text[start:end]`, without the whitespace around it.

    A list item, a heading, a table row, a `key: value` line, a line of working and a line of code each end one.
    """
    spans: list[Span] = []
    for is_code, lines in _paragraphs(text, start, len(text) if end is None else end):
        if is_code:
            spans += [(line.start, line.end) for line in lines]
            continue
        for block_start, block_end in _blocks(lines):
            spans += _cut_at_stops(text, block_start, block_end)
    return spans


def sentences(text: str) -> list[str]:
    """Return the text of each sentence."""
    return [text[start:end] for start, end in sentence_spans(text)]


def opens_sentence(before: str, char: str) -> bool:
    """Say whether a character opens a new sentence after the one that is being written, for text that streams.

    The rest of its word is not known yet. So a stop that may be an abbreviation's, as in "Inc. He", ends nothing.
    """
    last = before.rstrip().rstrip(CLOSERS)[-1:]
    if not last or last not in _ALL_STOPS:
        return False
    text = before + char if char in CLOSERS else f"{before}{char}x"
    return any(start == len(before) for start, _ in _cut_at_stops(text, 0, len(text)))


def _paragraphs(text: str, start: int, end: int) -> Iterator[tuple[bool, list[_Line]]]:
    """Yield each run of lines that has no blank one, and whether it is fenced code."""
    lines: list[tuple[bool | None, _Line]] = []
    fenced = False
    for written in text[start:end].split("\n"):
        trimmed = written.strip()
        first = start + len(written) - len(written.lstrip())
        line = _Line(first, first + len(trimmed), trimmed.lstrip("> ") or trimmed, _width(written), first > start)
        is_fence = trimmed.startswith(("```", "~~~")) and "```" not in trimmed.lstrip("`")
        lines.append((fenced or is_fence if trimmed else None, line))
        fenced ^= is_fence
        start += len(written) + 1
    for is_code, run in groupby(lines, key=lambda pair: pair[0]):
        if is_code is not None:
            yield is_code, [line for _, line in run]


def _width(line: str) -> int:
    line = line.rstrip()
    if line.isascii() or len(line) > _WIDEST:
        return len(line)
    return len(line) + sum(east_asian_width(char) in "WF" for char in line)


def _blocks(lines: list[_Line]) -> Iterator[Span]:
    """Join the lines of a paragraph wherever they are wrapped."""
    margin = max(line.width for line in lines)
    punctuated = lines[-1].text.endswith(":") or any(";" in line.text or _ends_in_stop(line) for line in lines)
    start = lines[0].start
    for line, following in pairwise(lines):
        if not _wraps(line, following, margin, punctuated):
            yield start, line.end
            start = following.start
    yield start, lines[-1].end


def _wraps(line: _Line, following: _Line, margin: int, punctuated: bool) -> bool:
    """Say whether a line was broken only because it was full. `margin` is its paragraph's width."""
    if _stands_alone(line) or _stands_alone(following) or LIST_MARK.match(following.text) or line.text.endswith(":"):
        return False
    if following.text.startswith("<") or (line.text[0].isdigit() and following.text[0].isdigit()):  # markup, or a log
        return False
    if _FIELD.match(line.text) and _FIELD.match(following.text):
        return False
    last_word = line.text.rsplit(maxsplit=1)[-1]
    in_lower_case = following.text.lstrip(_OPENING_MARKS)[:1].islower()
    if last_word in _UNFINISHED and (in_lower_case or line.width >= _NARROWEST):
        return True
    if line.width < _NARROWEST:
        return in_lower_case and punctuated and last_word.endswith(",")
    room = margin - line.width - len(following.text.split(maxsplit=1)[0])
    if in_lower_case:
        opens_in_capitals = line.text[0].isupper() and " " in following.text and not _FIELD.match(following.text)
        return (punctuated and room < margin / 2) or opens_in_capitals or last_word.endswith(",")
    if _FIELD.match(following.text) or (LIST_MARK.match(line.text) and not following.indented):
        return False
    if following.text.split(maxsplit=1)[0] in _OPENERS - {"I"}:
        return False
    return punctuated and _USUAL_WRAP <= line.width <= _WIDEST and room < margin / 8


def _stands_alone(line: _Line) -> bool:
    """Say whether a line is a heading, a row of a table, a piece of markup or a line of working."""
    if _OWN_LINE.match(line.text) or "\t" in line.text or line.text.count(" | ") > 1:
        return True
    if "=" not in line.text:
        return False
    result = line.text.rpartition("=")[2]
    return len(result.split()) <= 3 or sum(map(str.isalpha, line.text)) < len(line.text) / 2


def _ends_in_stop(line: _Line) -> bool:
    return any(stop.end() == len(line.text) for stop in _STOP.finditer(line.text, max(len(line.text) - _REACH, 0)))


def _cut_at_stops(text: str, start: int, end: int) -> Iterator[Span]:
    for stop in _STOP.finditer(text, start, end):
        following = stop.end()
        while following < end and text[following].isspace():
            following += 1
        if following == end:
            break
        before = text[max(start, stop.start() - _REACH) : stop.start()]
        after = text[following : min(following + _REACH, end)]
        if _is_end(before, stop, after, spaced=following > stop.end(), lower_case=text[start].islower()):
            yield start, stop.end()
            start = following
    yield start, end


def _is_end(before: str, stop: re.Match[str], after: str, *, spaced: bool, lower_case: bool) -> bool:
    """Say whether a stop ends its sentence. `lower_case` says that the sentence began without a capital."""
    marks = stop["marks"]
    closed = stop[0] != marks
    if after[0] in _COMMAS + _ALL_STOPS or (closed and after[0] in _QUOTING):
        return False
    if any(mark in STOPS for mark in marks):
        return True
    if marks == "\uff0e":
        return not (before[-1:].isdigit() and after[0].isdigit())
    if not spaced:
        return marks[-1] in "!?" and east_asian_width(after[0]) == "W"
    first = after.lstrip(_OPENING_MARKS)[:1]
    if not before.strip() or (after[0] in "=*/+\u00d7" and after[1:2] == " "):  # as in "5! = 120"
        return False
    if marks.endswith(("..", "\u2026")):
        return first.isupper()
    if first.islower() and stop[0][-1] in CLOSERS and stop[0][-1] not in "]*":  # as in: "Why?" he asked.
        return False
    if marks != ".":
        return not first.islower() or lower_case or marks[-1] == "?"
    return _point_ends(before, after, lower_case)


def _point_ends(before: str, after: str, lower_case: bool) -> bool:
    """Say whether a point ends its sentence, and not an abbreviation, an initial or an ordinal."""
    *_, earlier, word = ["", *(part.lstrip(_OPENING_MARKS) for part in before.split())]
    next_word = after.split(maxsplit=1)[0].lstrip(_OPENING_MARKS)
    is_opener = next_word.rstrip(_COMMAS).replace("\u2019", "'").partition("'")[0] in _OPENERS
    short = word.lower()
    if word in _ALSO_ACRONYMS:
        short = ""
    if _NUMBERING.fullmatch(before) or (word == "1" and earlier.endswith(":")):
        return False
    if word.isdecimal():
        if len(word) <= 3 and (earlier.lower() in _BEFORE_AN_ORDINAL and "I am" not in before):
            return is_opener
        if len(word) <= 2 and next_word.rstrip(".,") in _AFTER_AN_ORDINAL:
            return False
        return len(word) > 2 or lower_case or not (len(next_word) > 1 and next_word[0].islower())
    if short in _BEFORE_ANYTHING:
        return False
    if short in _BEFORE_A_NAME or _is_initials(word, earlier, next_word):
        return is_opener
    if short in _BEFORE_A_NUMBER:
        is_a_word = short in ("no", "sat", "sun", "art") and lower_case
        return not (next_word[:1].isdigit() or next_word[:1] in "$€£§" or (next_word[:1].islower() and not is_a_word))
    # Before a word in lower case, a short word without vowels is an abbreviation that the tables lack.
    return not (next_word[:1].islower() and word.isascii() and word.islower() and not set(word) & set("aeiouyx"))


def _is_initials(word: str, earlier: str, next_word: str) -> bool:
    """Say whether a word and its point are like "J.", "U.S.", "Ph.D." or either half of "z. B."."""
    parts = word.split(".")
    if not all(part.isalpha() and len(part) <= 2 for part in parts):
        return False
    if len(parts) > 1:
        return word.lower() != word or all(len(part) == 1 for part in parts)  # "a.py" is a file
    beside_another = any(len(other) == 2 and other[0].isalpha() and other[1] == "." for other in (earlier, next_word))
    return len(word) == 1 and (beside_another or (word.isupper() and earlier not in _BEFORE_A_LETTER))
