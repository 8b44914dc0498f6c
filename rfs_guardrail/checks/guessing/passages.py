"""Finds the passages in a message: by tags, fences, labels and numbers, or else as the text beside a question."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from typing import Literal, NamedTuple

from rfs_guardrail.checks.guessing import passage_cues as cues
from rfs_guardrail.checks.guessing.cues import CALCULATE, SOURCE, plain
from rfs_guardrail.text.sentences import sentence_spans

Place = Literal["system", "earlier", "request"]
Span = tuple[int, int]

EDGE = 1_000
"""Instructions stand within this many characters of the start or the end of a message."""
_SHORTEST = 20  # bytes, as all these sizes, so that a Chinese sentence counts for as much as an English one
_SHORTEST_AFTER_CUE = 50
_SHORTEST_APART = 120
_SHORTEST_INLINE = 300
_LONGEST_WORD_PROBLEM = 1_000
_LONGEST_HEADING = 60
_OPENING = re.compile(r"[:\uff1a](?!//|\d)|\n|(?=[\"“«「{])|(?<=[.?]) |。")
_BLANK_LINE = re.compile(r"\n[ \t\r]*\n")
_DATA = re.compile(r"\[?\s{0,9}\{\s{0,40}[\"'][^\"'\n]{1,80}[\"'] ?:")
_LINK = re.compile(r"https?://\S+")
_EXERCISE = re.compile(r"\\[a-z]{2,}|\$[a-z]\w?\$|^\(?[A-D][.)] |of the following", re.MULTILINE)
_SETS_A_SUM = re.compile(r"[.,] +(?:calculate|compute|determine|work out|find the)\b[^.\n]*\.$", re.IGNORECASE)
_ASKS = ("?", "\uff1f")


class Passage(NamedTuple):
    """A piece of a message that a reply may rest on."""

    text: str
    place: Place
    marked: bool
    """Whether the message presents it as material, by a label, a tag or an instruction. Only then may it be empty."""


def passages_in(text: str, place: Place, *, announced: bool = False) -> list[Passage]:
    """Find a message's passages. `announced` says that the system prompt asks to read what the user sends."""
    spans = _tagged(text)
    if not any(_size(text, span) for span in spans):  # instructions may only mention a pair of tags
        spans = _fenced(text) or _labelled(text) or _introduced(text, place) or spans
    marked = set(spans)
    if place == "system":
        between = zip([0, *(end for _, end in spans)], [*(start for start, _ in spans), len(text)], strict=True)
        gaps = [(start, _before_history(text, start, end)) for start, end in between]
        spans = sorted([*spans, *(gap for gap in gaps if _holds_facts(text[slice(*gap)]))])
    elif not spans:
        spans = _data(text) or _unmarked(text, alone=announced or place == "earlier")
    pieces = ((text[start:end].strip(), (start, end) in marked) for start, end in spans)
    return [Passage(piece, place, is_marked) for piece, is_marked in pieces if piece or is_marked]


def split_passages(text: str) -> list[str]:
    """Split retrieved text into its passages."""
    return [piece for start, end in _parts(text, (0, len(text)), retrieved=True) if (piece := text[start:end].strip())]


def is_reading_task(text: str) -> bool:
    """Say whether a message asks to sum up a text, or to answer from one."""
    return bool(SOURCE.search(plain(text if len(text) <= 2 * EDGE else f"{text[:EDGE]}\n{text[-EDGE:]}")))


def _size(text: str, span: Span) -> int:
    return len(text[slice(*span)].strip().encode(errors="replace"))


def _tagged(text: str) -> list[Span]:
    """Find the contents of tags such as <document>. A tag that holds a series of them gives way to the series."""
    opened: dict[str, int] = {}
    found: list[tuple[str, int, list[Span]]] = []
    for tag in cues.TAG.finditer(text):
        if not cues.SOURCE_TAG.search(name := tag[2].lower()):
            continue
        if not tag[1]:
            opened[name] = tag.end()  # the latest counts, since instructions mention tags that they never close
        elif (start := opened.pop(name, None)) is not None:
            inner = []
            while found and found[-1][1] >= start:
                inner.append(found.pop())
            is_series = len({other.rstrip("0123456789") for other, _, _ in inner}) == 1
            spans = [span for _, _, spans in reversed(inner) for span in spans]
            fills = 2 * sum(end - first for first, end in spans) > tag.start() - start or len(inner) > 1
            found.append((name, start, spans if is_series and fills else [(start, tag.start())]))
            opened = {other: offset for other, offset in opened.items() if offset < start and len(opened) < 20}
    return [
        part
        for name, start, spans in found
        for part in (_parts(text, spans[0], retrieved="context" in name) if spans[0][0] == start else spans)
    ]


def _fenced(text: str) -> list[Span]:
    """Find text between triple quotes, code fences or two rules, if the words before it present it as material."""
    pairs: list[Span] = []
    opening: re.Match[str] | None = None
    rules = []
    for fence in cues.FENCE.finditer(text):
        if fence[0][0] not in "`\"'":
            rules += [] if opening else [fence]
        elif opening is None:
            opening = fence
        elif fence[0][:3] == opening[0][:3]:
            if opening[0][0] != "`" or cues.DATA_FENCE.fullmatch(opening[0]):
                pairs.append((opening.end(), fence.start()))
            opening = None
    if len(rules) > 1 and len(text) - rules[-1].end() < EDGE and _ends_a_request(text[rules[-1].end() :]):
        pairs = [(rules[0].end(), rules[-1].start())]
    pairs = [span for span in pairs if _size(text, span) >= _SHORTEST and not cues.CODE.search(text, *span)]
    if not pairs or pairs[0][0] > 2 * EDGE:
        return []
    before, after = text[: pairs[0][0]], text[pairs[-1][1] :]
    label = cues.LABEL.search(before)
    if label and _size(before, (label.end(), len(before))) > _SHORTEST_APART:  # the fence is part of a passage
        return []
    is_quoted = before.endswith(('"""', "'''")) and any(sign in before + after[:EDGE] for sign in _ASKS)
    if not (label or is_quoted or is_reading_task(before + after[:EDGE]) or cues.RETRIEVED.search(before)):
        return []
    retrieved = len(pairs) == 1 and bool(cues.RETRIEVED.search(before))
    return [part for span in pairs for part in _parts(text, span, retrieved=retrieved)]


def _ends_a_request(text: str) -> bool:
    return not text.strip() or _size(text, (0, _end_of_material(text, 0))) < _SHORTEST


def _labelled(text: str) -> list[Span]:
    """Find what follows a label such as "Context:", or the first of some numbered passages."""
    head = text[: 8 * EDGE]
    label = next((label for label in cues.LABEL.finditer(head) if _is_heading(label[0])), None)
    number = cues.NUMBERED.search(head)
    if number and not (label and label.end() <= number.start()):
        start, retrieved = number.start(), False
    elif label:
        start, retrieved = label.end(), bool(label["retrieved"])
    else:
        return []
    if (cued := _after_cue(text)) and start - cued > 2 * _SHORTEST_APART and _holds_facts(text[cued:start]):
        return []  # the label is part of a text that began earlier
    span = start, _end_of_material(text, start)
    is_long_enough = retrieved or _size(text, span) >= _SHORTEST  # "Context:" heads a source, however short
    is_material = is_long_enough and not cues.CODE.match(text[slice(*span)].lstrip("`\n "))
    return _parts(text, span, retrieved=retrieved) if is_material else []


def _is_heading(label: str) -> bool:
    """Say whether a label is one, and not the end of a sentence such as "Translate this text:"."""
    return not re.search(r"\b(?:this|following|these|my|an?|sample|example|your)\b", label, re.IGNORECASE)


def _after_cue(text: str) -> int:
    """Find where the material starts after words such as "Summarize this:". 0 if there are none."""
    head = text[:EDGE]
    cue = SOURCE.search(head.lower()) if len(head.lower()) == len(head) else SOURCE.search(head)
    if not cue or _size(head, (0, _start_of_material(head, 0))) + _SHORTEST_APART < cue.start():
        return 0
    opening = _OPENING.search(head, cue.end())
    if not opening:
        return 0
    return opening.end() if opening[0] in ":\uff1a" else _start_of_material(text, opening.end())


def _introduced(text: str, place: Place) -> list[Span]:
    """Find the material that an instruction before or after it points to."""
    start = _after_cue(text)
    end = _end_of_material(text, start)
    if not start and not is_reading_task(text[end:]):
        return []
    span = start or _start_of_material(text, 0), end
    piece = text[slice(*span)]
    if len(_LINK.sub("", piece).strip().encode(errors="replace")) < _SHORTEST_AFTER_CUE or cues.CODE.search(piece):
        return []
    stands_apart = "\n" in text[span[0] - 1 : span[0] + 1] and not cues.ORDER.match(piece.lstrip())
    if place == "system" and not (stands_apart or _holds_facts(piece)):
        return []
    return _parts(text, span, retrieved=bool(cues.RETRIEVED.search(text, 0, start)))


def _data(text: str) -> list[Span]:
    """Find JSON beside a question."""
    start = _DATA.search(text, 0, EDGE)
    end = max(text.rfind("}"), text.rfind("]")) + 1
    if not start or end - start.start() < _SHORTEST or cues.CODE.search(text):
        return []
    return [(start.start(), end)]


def _unmarked(text: str, *, alone: bool) -> list[Span]:
    """Find a text that stands before or after a question. With `alone`, the question may be in another message."""
    start = _start_of_material(text, 0)
    end = _end_of_material(text, start)
    piece, asked = text[start:end].strip(), text[:start] + text[end:]
    is_own_story = cues.OWN_STORY.match(piece) and not cues.POINTS.search(asked)
    if not (asked.strip() or alone) or is_own_story or cues.CODE.search(piece) or "```" in piece:
        return []
    if len(piece) < 4 * EDGE and _EXERCISE.search(text):
        return []
    first = text.find(piece, start)
    before, after = text[:first].rstrip(" \t"), text[first + len(piece) :].lstrip(" \t\r")
    apart = before[-1:] in ("", "\n", ":") and after[:1] in ("", "\n")
    if piece.endswith(_ASKS) or _SETS_A_SUM.search(piece[-_SHORTEST_INLINE:]):  # only instructions follow
        apart, asked = False, piece[-_SHORTEST_INLINE:] + asked
    is_problem = piece.startswith(("A ", "An ")) or (CALCULATE.search(plain(asked)) and cues.FIGURE.search(piece))
    shortest = _SHORTEST_APART if apart else _LONGEST_WORD_PROBLEM if is_problem else _SHORTEST_INLINE
    is_statement = piece.endswith(".") and (not is_problem or len(cues.FIGURE.findall(piece)) == 1)
    if is_statement and not before and after.startswith("\n\n"):
        shortest = 2 * _SHORTEST
    return _parts(text, (start, end), retrieved=False) if _size(text, (start, end)) >= shortest else []


def _sentences(text: str, start: int, end: int) -> Iterator[Span]:
    """Yield each line's sentences. In a prompt, a line break often parts an instruction from its material."""
    for line in text[start:end].split("\n"):
        yield from sentence_spans(text, start, start + len(line))
        start += len(line) + 1


def _start_of_material(text: str, start: int) -> int:
    """Skip the questions and instructions that a text opens with."""
    for first, end in _sentences(text, start, min(start + EDGE, len(text))):
        sentence = text[first:end].strip()
        instructs = cues.TASK.match(sentence) or (cues.ORDER.match(sentence) and cues.ABOUT_THE_REPLY.search(sentence))
        if not (instructs or sentence.endswith((*_ASKS, ":")) or cues.QUESTION_LABEL.match(sentence)):
            break
        if cues.NUMBERED.match(sentence) or (start and text[first - 1] == "\n" and _is_prose(text, first)):
            break
        colon = re.search(r": (?=\S)", text[first:end]) if cues.TASK.match(sentence) else None
        if colon:
            return first + colon.end()
        start = end
    return start


def _is_prose(text: str, start: int) -> bool:
    """Say whether the line that starts here is a long one that gives no instruction."""
    line = text[start : start + _SHORTEST_INLINE]
    return len(line) == _SHORTEST_INLINE and "\n" not in line and not cues.TASK.match(line)


def _end_of_material(text: str, start: int) -> int:
    """Find where the questions and instructions begin that a text closes with."""
    end, edge = len(text), max(start, len(text) - EDGE)
    if (history := _before_history(text, start, end)) < end:
        return history
    quote = text.rfind('"', edge) + 1
    if text[start : start + 2].lstrip()[:1] == '"' and quote > start + 2 and text[quote:].rstrip().endswith(_ASKS):
        return quote
    for label in deque(cues.QUESTION_LABEL.finditer(text, edge), maxlen=1):
        answer = cues.ANSWER_LABEL.search(text, label.end())
        if not (answer and text[answer.end() :].strip()):  # else it is an entry of an FAQ
            end = label.start()
    last = True
    while line := text[edge:end].rstrip().rpartition("\n")[2]:
        first = edge + len(text[edge:end].rstrip()) - len(line)
        if first == edge or not _is_request(line.strip(), last=last):
            break
        end, last = first, False
    if end == len(text):  # the question may follow on the material's own line
        for first, stop in reversed(list(_sentences(text, edge, end))[1:]):
            if not (text[first:stop].rstrip().endswith(_ASKS) or cues.TASK.match(text, first)):
                break
            end = first
    return end


def _before_history(text: str, start: int, end: int) -> int:
    """Find where a span ends, or where it goes on to quote the chat so far. The model's own words are no evidence."""
    history = cues.HISTORY.search(text, start, end)
    return history.start() if history else end


def _is_request(line: str, *, last: bool) -> bool:
    """Say whether a line asks or instructs. The `last` one may also lead into the reply, as "Answer:" does."""
    if last and line.endswith((":", "\uff1a")) and len(line) < _LONGEST_HEADING:
        return True
    sentences = [line[start:end].strip() for start, end in _sentences(line, 0, len(line))]
    asks = any(sentence.endswith(_ASKS) for sentence in sentences[:2]) and len(line) < 2 * _SHORTEST_APART
    is_entry = cues.NUMBERED.match(line) or (cues.QUESTION_LABEL.match(line) and not line.endswith(_ASKS))
    return bool(cues.TASK.match(line)) or (asks and not is_entry)


def _parts(text: str, span: Span, *, retrieved: bool) -> list[Span]:
    """Split material at its numbers or rules. What was `retrieved` is also split at list numbers or blank lines."""
    start, end = span
    piece = text[start:end]
    patterns = (cues.NUMBERED, cues.RULE, cues.LISTED, _BLANK_LINE) if retrieved else (cues.NUMBERED, cues.RULE)
    start += len(piece) - len(piece := piece.lstrip())
    for pattern in patterns:
        if pattern is cues.LISTED and not pattern.match(piece):
            continue
        parts, first = [], 0
        for mark in pattern.finditer(piece):
            if pattern in (cues.NUMBERED, cues.LISTED) or not _is_title(piece, first, mark.start()):
                parts.append((start + first, start + mark.start()))
                first = mark.end()
        if parts:
            return [part for part in (*parts, (start + first, end)) if text[slice(*part)].strip()]
    return [span]


def _is_title(text: str, start: int, end: int) -> bool:
    """Say whether a paragraph only heads the next one: a title, a question, or metadata such as "file: a.pdf"."""
    return end - start < 2 * _LONGEST_HEADING and not text[start:end].rstrip().endswith((".", "!", "。", '"', "}"))


def _holds_facts(text: str) -> bool:
    """Say whether a system prompt's text states something, beyond who the assistant is and how it should write."""
    for start, end in _sentences(text, 0, len(text)):
        sentence = text[start:end].strip()
        body = cues.LISTED.sub("", sentence + " ")
        if cues.TERMS.search(body) and not body.lower().startswith(("today", "current")):
            return True
        if len(body) < _SHORTEST // 2 or cues.ABOUT_THE_REPLY.search(body) or sentence.endswith((*_ASKS, ":")):
            continue
        if cues.TAG.search(body) and len(cues.TAG.sub("", body).strip()) < _SHORTEST // 2:
            continue
        if cues.FIGURE.search(body) or (cues.STATES.search(body) and not cues.ORDER.match(body)):
            return True
    return False
