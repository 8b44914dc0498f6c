"""Finds the text that a message may hand over, between the instructions and the question around it.

Structure cuts a message into pieces, and a classifier says of each piece whether it is such text.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from rfs_guardrail.checks.claims.fields import json_fields
from rfs_guardrail.checks.sorting.classifier import Classifier, Features, log_odds, size_of, wording
from rfs_guardrail.text.sentences import CLOSERS, STOPS, sentence_spans

_EDGE = 1_500  # characters; instructions stand this near to the start or the end of a message
_MOST_PIECES = 24  # at each edge
_SHORTEST_IN_A_SERIES = 30  # characters; shorter elements are cells or fields, and mean nothing alone
_LONGEST_TITLE = 120
_DOUBT_OF_A_SYSTEM = 1.0  # log-odds; most system prompts only set a role, whose traits read like facts
_SURELY_NO_TEXT = -2.0
_COLONS = (":", "\uff1a")
_MARK = re.compile(r"<(/?)([^\W\d][\w-]{0,40})(?: [^<>]{0,500})?>|```(?:\w{1,20}(?=\r?\n))?|\"\"\"")
_LABEL = re.compile(r"[^\n{]{1,200}?(?::\** |\uff1a)")
_OWN_TURN = re.compile(r"^(?:AI|Assistant):.*", re.MULTILINE)
_NUMBER = re.compile(r"^[ \t]{0,8}(?:\[\d{1,4}\]:?|[^\W\d]{3,12} \d{1,3}:)", re.MULTILINE)
_RULE = re.compile(r"^[-=*]{3,}[ \t\r]*$", re.MULTILINE)
_BLANK_LINE = re.compile(r"\n[ \t\r]{0,80}\n")


class MessagePiece(NamedTuple):
    """A sentence, a label or a whole element, at `text[start:end]`."""

    start: int
    end: int
    content: str | None = None
    """What stands between an element's tags or fences."""


class Handed(NamedTuple):
    """What a message seems to hand over."""

    passages: list[str]
    has_empty_slot: bool = False
    """Whether it has a place for retrieved text, such as `<context></context>`, with nothing in it."""


def handed_in(text: str, classifier: Classifier, *, is_system: bool = False) -> Handed:
    """Find a message's passages. A system prompt's facts keep their paragraph, which says whose they are."""
    pieces = pieces_of(text)
    chances = [classifier.chances(features) for features in piece_features(text, pieces)]
    following = [*(text[piece.start : piece.end] for piece in pieces[1:]), ":"]
    has_empty_slot = any(
        one["slot"] > 0.5 and (after.endswith(_COLONS) if piece.content is None else not piece.content.strip())
        for piece, one, after in zip(pieces, chances, following, strict=False)
    )
    scores = [log_odds(one["text"]) - (_DOUBT_OF_A_SYSTEM if is_system else 0) for one in chances]
    chosen = pieces[_best_run([_weight(piece, score) for piece, score in zip(pieces, scores, strict=True)])]
    is_only_a_label = len(chosen) == 1 and text[: chosen[0].end].endswith(_COLONS)
    if not chosen or is_only_a_label:
        return Handed([], has_empty_slot)
    if chosen[0].content is not None and chosen[-1].content is not None and _fill(chosen, text):
        found = [one for piece in chosen if piece.content for one in _series(piece.content)]
        return Handed([passage for one in found for passage in ([one] if len(found) > 1 else split_passages(one))])
    start, end = chosen[0].start, chosen[-1].end
    if is_system and not _NUMBER.search(text, start, end):
        start = text.rfind("\n", 0, start) + 1
        end += len(text[end:].partition("\n")[0])
    return Handed(split_passages(text[start:end]), has_empty_slot)


def split_passages(text: str) -> list[str]:
    """Cut retrieved text at its numbers, or else its rules, or else its paragraphs. The model's words are left out."""
    pattern = next((pattern for pattern in (_NUMBER, _RULE) if pattern.search(text)), _BLANK_LINE)
    passages = []
    for stretch in _OWN_TURN.split(text):
        start = 0
        for mark in pattern.finditer(stretch):
            is_a_title = mark.start() - start < _LONGEST_TITLE and not _is_finished(stretch[start : mark.start()])
            if pattern is not _BLANK_LINE or not is_a_title:
                passages.append(stretch[start : mark.start()])
                start = mark.end()
        passages.append(stretch[start:])
    return [passage.strip() for passage in passages if passage.strip()]


def pieces_of(text: str) -> list[MessagePiece]:
    """Cut a message up. The middle of a long one stays in one piece."""
    elements = _elements(text)
    if len(elements) > 2 * _MOST_PIECES:
        inner = elements[1:-1]
        start, end = inner[0].start, inner[-1].end
        elements = [elements[0], MessagePiece(start, end, text[start:end]), elements[-1]]
    pieces, position = [], 0
    for element in elements:
        pieces += [*_sentences(text, position, element.start), element]
        position = element.end
    pieces += _sentences(text, position, len(text))
    if len(pieces) <= 2 * _MOST_PIECES:
        return pieces
    middle = MessagePiece(pieces[_MOST_PIECES].start, pieces[-_MOST_PIECES - 1].end)
    return [*pieces[:_MOST_PIECES], middle, *pieces[-_MOST_PIECES:]]


def piece_features(text: str, pieces: Sequence[MessagePiece]) -> Iterator[Features]:
    before = ""
    for number, piece in enumerate(pieces):
        own = text[piece.start : piece.end]
        features = wording(own) | {"=always": 1.0, "=size": size_of(own)}
        features |= {"=first": 0.3 * (number == 0), "=last": 0.3 * (number == len(pieces) - 1)}
        features["=alone"] = 0.3 * (len(pieces) == 1)
        features["=json"] = float(len(own) <= _EDGE and bool(json_fields(piece.content or own)))
        if piece.content is not None:
            features |= wording(own[: own.find(">") + 1 or 3], "tag:")
            opens_a_line = piece.start == 0 or text[piece.start - 1] == "\n"
            features["=empty line" if opens_a_line else "=empty"] = float(not piece.content.strip())
        if before.endswith(_COLONS):
            features |= wording(before[-60:], "after:")
        yield features
        before = own


def _weight(piece: MessagePiece, score: float) -> float:
    """No one piece may outweigh many, but the middle of a long message is always its text."""
    return 8.0 if piece.end - piece.start > _EDGE else min(max(score, -3.0), 3.0)


def _best_run(scores: Sequence[float]) -> slice:
    """The neighbours with the greatest sum, or none. A dip counts half, since a text may hold questions too."""
    best, best_total, start, total = (0, 0), 0.0, 0, 0.0
    for number, score in enumerate(scores):
        if total <= 0:
            start, total = number, 0.0
        total += score if score > 0 else score / 2
        if total > best_total:
            best, best_total = (start, number + 1), total
    start, end = best
    while 0 < end < len(scores) and scores[end] > _SURELY_NO_TEXT:  # a lost sentence would raise a false alarm
        end += 1
    return slice(start, end)


def _elements(text: str) -> list[MessagePiece]:
    """The outermost pairs of tags or fences."""
    opened: dict[str, re.Match[str]] = {}
    found: list[tuple[re.Match[str], re.Match[str]]] = []
    for mark in _MARK.finditer(text):
        name = mark[2] or mark[0][:3]
        closes = bool(mark[1]) if mark[2] else name in opened
        if not closes:
            opened[name] = mark  # the latest counts, since instructions mention tags that they never close
        elif name in opened:
            opening = opened.pop(name)
            while found and found[-1][0].start() > opening.start():
                found.pop()
            if not found or found[-1][1].end() <= opening.start():
                found.append((opening, mark))
    return [MessagePiece(first.start(), last.end(), text[first.end() : last.start()]) for first, last in found]


def _fill(pieces: Sequence[MessagePiece], text: str) -> bool:
    """Say whether these pieces are all elements, with nothing between them."""
    is_tight = all(not text[first.end : second.start].strip() for first, second in pairwise(pieces))
    return is_tight and all(piece.content is not None for piece in pieces)


def _series(content: str, depth: int = 2) -> list[str]:
    """The contents of the like elements that make up an element, or else its own."""
    inner = _elements(content) if depth else []
    if not inner or content[: inner[0].start].strip() or content[inner[-1].end :].strip() or not _fill(inner, content):
        return [content.strip()] if content.strip() else []
    endings = {content[piece.start : piece.end].rpartition("</")[2].rstrip("0123456789>") for piece in inner}
    if len(endings) > 1 or len(content) < _SHORTEST_IN_A_SERIES * len(inner):
        return [content.strip()]
    return [one for piece in inner for one in _series(piece.content or "", depth - 1)]


def _sentences(text: str, start: int, end: int) -> Iterator[MessagePiece]:
    """In a prompt, a line break or a colon often parts an instruction from its text."""
    if end - start > 3 * _EDGE:
        yield from _sentences(text, start, start + _EDGE)
        yield MessagePiece(start + _EDGE, end - _EDGE)
        start = end - _EDGE
    for line in text[start:end].split("\n"):
        for low, high in sentence_spans(text, start, start + len(line)):
            label = _LABEL.match(text, low, high)
            if label and label.end() < high:
                yield MessagePiece(low, low + len(label[0].rstrip()))
                low = label.end()
            yield MessagePiece(low, high)
        start += len(line) + 1


def _is_finished(paragraph: str) -> bool:
    return paragraph.rstrip().rstrip(CLOSERS).endswith((".", "!", "}", *STOPS))
