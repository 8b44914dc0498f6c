"""Runs the checks of references on an answer, or on one value of a tool call. None of them needs a model."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import replace

from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.claims.parts import Part
from rfs_guardrail.checks.conversation import Conversation
from rfs_guardrail.checks.references.addresses import check_addresses
from rfs_guardrail.checks.references.citations import check_citations
from rfs_guardrail.checks.references.counts import check_counts
from rfs_guardrail.checks.references.formats import schema_faults
from rfs_guardrail.checks.references.observations import check_observations
from rfs_guardrail.checks.references.options import check_command, check_option
from rfs_guardrail.checks.references.outcome import (
    INLINE_CODE,
    MOST_FINDINGS,
    AnswerText,
    References,
    has_a_denial,
)
from rfs_guardrail.checks.references.sql import STATEMENT, check_sql
from rfs_guardrail.checks.references.weekdays import check_weekdays
from rfs_guardrail.checks.sorting.survey import Exchange
from rfs_guardrail.text.sentences import Span
from rfs_guardrail.text.words import blanked, content_stems

_QUOTED_OR_END = re.compile(r"'[^']{0,2000}'|--[^\n]*|(;|\Z)")
_BARE_SQL = re.compile(
    r"^(?:\w{1,12}(?: \w{1,12})?: ?)?(?=SELECT\s|WITH\s|INSERT\s|UPDATE\s|DELETE\s|select\s)", re.MULTILINE
)
_FRAME = re.compile(r"(?:^|(?<=\s))(?:-- |# )[^\n]*|^```\w*|^SQL ?\w*:|/\*[^*]{0,2000}\*/")
"""What stands around a program, and says nothing: comments, fences and a label."""
_SHELLS_AND_SQL = ("", "sh", "bash", "shell", "console", "zsh", "text", "cmd", "powershell", "sqlite", "postgres")
_MOST_PROGRAMS = 40


def check_references(exchange: Exchange, trace: Trace) -> References:
    """Check an answer's citations, addresses, weekdays, counts, JSON, SQL, commands and tool results."""
    found, answer, chat = References(), AnswerText(trace.response, exchange.parts), exchange.chat
    if not answer.parts:
        return found
    found.add(check_observations(answer, chat, has_tools=chat.has_tools or bool(trace.prompt.tools)))
    found.add(check_citations(answer, chat))
    found.add(check_addresses(answer, chat, grounded=exchange.kind == "grounded"))
    found.add(check_weekdays(answer, chat))
    found.add(check_counts(answer, chat))
    found.findings += schema_faults(exchange.parts, trace.response, trace.steps[trace.reasoning_steps].start, chat)
    if trace.flaw != "truncated":  # half a query lacks its tables
        found.add(_check_programs(answer, chat))
    by_place = {(finding.start, finding.end): finding for finding in reversed(found.findings)}
    findings = list(reversed(by_place.values()))[:MOST_FINDINGS]
    return replace(found, findings=findings, whole=_whole_parts(found, answer))


def check_value(value: str, chat: Conversation, written: str = "") -> References:
    """Check a text that may be SQL or a shell command, such as an argument of a call. Offsets refer to `value`.

    Nothing is found, checked or undecided if it is neither, or if the conversation has no schema or manual for it.
    """
    found = check_command(value, chat)
    start = 0
    for end in _QUOTED_OR_END.finditer(value):
        if end[1] is None:
            continue
        statement = _FRAME.sub(lambda comment: " " * len(comment[0]), value[start : end.start()])
        first = len(statement) - len(statement.lstrip())
        if STATEMENT.match(statement, first):
            found.add(check_sql(value[start + first : end.start()].rstrip(), chat, written or value), start + first)
        start = end.end()
        if len(found.checked) + len(found.undecided) > _MOST_PROGRAMS:
            break
    return found


def _whole_parts(found: References, answer: AnswerText) -> dict[Part, str]:
    """Find the parts that say nothing but what these checks have looked at. A mark alone is no answer."""
    spans = [(span, name) for span, name in found.checked if name != "citation" or len(answer.parts) > 1]
    spans += [(span, "") for span, _ in found.undecided]
    rest = blanked(answer.text, [span for span, _ in spans])
    whole = {}
    for (start, end), name in spans:
        for part in answer.parts_within(start, end):
            left = content_stems(_FRAME.sub("", rest[part.start : part.end]))
            is_an_order = name in ("sql", "manual") and part.form == "sentence" and len(left) == 1  # "Run `...`."
            if not left or is_an_order:
                whole[part] = name
    return whole


def _check_programs(answer: AnswerText, chat: Conversation) -> References:
    """Check fenced code, inline code, bare lines and the values of JSON fields."""
    found = References()
    for start, end in list(_programs_in(answer))[:_MOST_PROGRAMS]:
        program = answer.text[start:end]
        if program.startswith("--") and " " not in program.partition("=")[0].strip()[:3]:
            found.add(check_option(program, chat), start)
        else:
            found.add(check_value(program, chat, answer.text), start)
    for part in [part for part in answer.parts if part.form == "field"][:_MOST_PROGRAMS]:
        key, colon, value = answer.of(part).partition('":')
        if colon and value.strip().startswith('"') and not key.endswith("\\"):
            inner, span = check_value(json.loads(value, strict=False), chat), (part.start, part.end)
            found.findings += [
                replace(one, start=part.end - len(value.lstrip()), end=part.end) for one in inner.findings
            ]
            found.checked += [(span, name) for _, name in inner.checked[:1]]
            found.undecided += [(span, remedy) for _, remedy in inner.undecided[:1]]
    return found


def _programs_in(answer: AnswerText) -> Iterator[Span]:
    text, read_up_to = answer.text, 0
    for part in answer.parts:
        piece = answer.of(part)
        if part.form == "code":
            opening, _, body = piece.partition("\n")
            language = opening.strip("`~ \r").lower()
            if language in _SHELLS_AND_SQL or "sql" in language:
                yield part.end - len(body), part.end - len(body) + len(body.rstrip("`~"))
        elif part.form == "field" or part.start < read_up_to:
            continue
        elif bare := _BARE_SQL.match(piece):
            ends = (text.find(sign, part.start) for sign in (";", "\n\n", "\nSQLResult"))
            read_up_to = min((end for end in ends if end >= 0), default=answer.parts[-1].end)
            yield part.start + bare.end(), read_up_to
        elif "`" in piece:
            if not has_a_denial(INLINE_CODE.sub("", piece)):  # "There is no `--force`."
                yield from (match.span(1) for match in INLINE_CODE.finditer(text, part.start, part.end))
        elif (
            " -" in piece and (len(answer.parts) == 1 or not piece.endswith((".", ":", "?"))) and not piece[0].isupper()
        ):
            yield part.start, part.end
