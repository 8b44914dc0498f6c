"""Prepares an audit log's answers for the page's review view: those whose label would tell most come first."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from rfs_guardrail.chat.message import Message
from rfs_guardrail.records.entries import Entry, Group, by_usefulness, read_entries
from rfs_guardrail.records.record import Record
from rfs_guardrail.render.marks import Marked
from rfs_guardrail.render.text import inert
from rfs_guardrail.upstream.wire import Json
from rfs_guardrail.verdict import Support, Verdict

from .views import MOST_PARTS, attempt_view, parts_in

BATCH = 20
_NO_PARTS = {"steps": (), "claims": (), "spans": (), "citations": ()}
_ROLES = {
    "system": "Instructions",
    "developer": "Instructions",
    "user": "The user said",
    "assistant": "The model said",
    "tool": "A tool returned",
}


class _Listed(NamedTuple):
    """As much of an entry as its place in the order needs."""

    id: str
    group: Group
    correct: bool | None


def next_answers(log: Path, skipped: Collection[str]) -> Json:
    """Count the log's answers, and prepare the next few that have no label.

    The log is read twice, so that only those few are held whole. With log-probabilities, a row can take a megabyte.
    """
    readable, without_text = [], 0
    for entry in read_entries(log):
        if entry is None or entry.retry or entry.unfinished:
            continue
        if entry.record is None:
            without_text += 1
        else:
            readable.append(_Listed(entry.id, entry.group, entry.correct))
    waiting = dict.fromkeys(entry.id for entry in by_usefulness(readable) if entry.id not in skipped)
    return {
        "total": len(readable),
        "labelled": sum(entry.correct is not None for entry in readable),
        "without_text": without_text,
        "answers": _prepared(log, list(waiting)[:BATCH]),
    }


def _prepared(log: Path, ids: list[str]) -> list[Json]:
    found: dict[str, Json] = {}
    for entry in read_entries(log):
        if len(found) == len(ids):
            break
        if entry and not entry.unfinished and entry.id in ids and (record := entry.record):
            found[entry.id] = _answer_view(entry, record)
    return [found[name] for name in ids if name in found]  # the log may have been rotated in between


def _answer_view(entry: Entry, record: Record) -> Json:
    verdict = entry.verdict
    if parts_in(verdict) > MOST_PARTS:
        verdict = verdict.model_copy(update=_NO_PARTS)
    written = record.response or json.dumps(record.tool_calls or "", ensure_ascii=False)
    return {
        "id": entry.id,
        "time": entry.time,
        "question": inert(record.question_text),
        "attempt": attempt_view(verdict, written),
        "sources": _sources(record, verdict),
    }


def _sources(record: Record, verdict: Verdict) -> list[Json]:
    """List all that the writer was given beside the question: the passages, and then the other turns."""
    texts = []
    names = record.source_names or []
    for index, passage in enumerate(record.context or ()):
        name = f": {names[index]}" if names and names[index] else ""
        texts.append((f"Passage {index + 1}{name}", passage))
    if record.context == []:
        texts.append(("Passages", "The search found none."))

    turns = record.turns
    question = max((index for index, turn in enumerate(turns) if turn.role == "user"), default=None)
    for index, turn in enumerate(turns):
        if index != question or turn.text != record.question_text:
            texts.append((_ROLES.get(turn.role, turn.role), _said(turn)))

    supports = [span.support for span in verdict.spans if span.support]
    supports += [citation.support for citation in verdict.citations]
    return [{"title": inert(title), "pieces": _pieces(text, supports)} for title, text in texts if text]


def _said(turn: Message) -> str:
    lines = [turn.text, *(f"{call.name}({call.input_text})" for call in turn.tool_calls)]
    if turn.unseen:
        lines.append("(A picture, a sound or a file, which is not shown.)")
    return "\n".join(filter(None, lines))


def _pieces(text: str, supports: list[Support]) -> list[tuple[str, bool]]:
    """Cut a source into pieces, each with whether the verdict quotes it. A turn may hold several passages."""
    marked = Marked(text)
    for key, quote in enumerate({support.text for support in supports}):
        start = text.find(quote)
        if start >= 0:
            marked.doubts.append((key, start, start + len(quote)))
    return [(inert(piece.text), piece.doubt is not None) for piece in marked.pieces()]
