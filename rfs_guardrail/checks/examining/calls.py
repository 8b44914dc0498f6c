"""The examination of a turn's tool calls: is this the tool that the user asked for, and is each value right?"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from rfs_guardrail.checks.calls.reading import ParsedCall
from rfs_guardrail.checks.calls.review import CallReview, CheckedArgument
from rfs_guardrail.checks.calls.schemas import Tool
from rfs_guardrail.checks.claims.fields import written
from rfs_guardrail.checks.claims.parts import Part
from rfs_guardrail.checks.conversation import Conversation
from rfs_guardrail.checks.examining.agent_questions import ShownCall, right_argument, right_tool
from rfs_guardrail.checks.examining.examination import LONGEST_CLAIM, AgentSort, Examination, believed
from rfs_guardrail.checks.examining.examiner import Question
from rfs_guardrail.checks.examining.inquiry import Inquiry
from rfs_guardrail.checks.examining.questions import CONTROL, Statement, clipped
from rfs_guardrail.checks.examining.signs import signs_of, signs_of_a_call
from rfs_guardrail.checks.examining.statements import request_of, sources_of
from rfs_guardrail.checks.recall.weights import Cues

MOST_CALLS = 16
MOST_ARGUMENTS = 12
"""Of each call. Those that no rule has found come first, and the others keep the exact checks."""


class _Asking(NamedTuple):
    """The questions on one call, which share their opening."""

    checks: dict[Part, Question]
    control: list[Question]
    signs: dict[Part, Cues]


def with_calls(found: Examination, inquiry: Inquiry, review: CallReview, chat: Conversation) -> Examination:
    """Add the examiner's word on each call to that on the text. A call that an exact check flags needs none."""
    found = replace(found, examiner=inquiry.name, note=found.note or inquiry.note)
    if not inquiry.covers("call"):
        return found
    askings = list(_askings(review, chat))
    inquiry.expect([question for asking in askings for question in (*asking.checks.values(), *asking.control)])

    log_odds, sorts, signs, note = dict(found.log_odds), dict(found.sorts), dict(found.signs), found.note
    for asking in askings:
        answers, swayed = believed(inquiry, asking.checks, asking.control)
        log_odds |= answers
        note = note or inquiry.note or swayed
        sorts |= {part: _sort_of(part) for part in asking.checks}
        signs |= asking.signs
    return replace(found, note=note, log_odds=log_odds, sorts=sorts, signs=signs, usage=inquiry.usage)


def part_of(argument: CheckedArgument) -> Part:
    return Part(argument.start, argument.end, "argument", argument.path)


def _sort_of(part: Part) -> AgentSort:
    return "argument" if part.path else "tool"


def _askings(review: CallReview, chat: Conversation) -> Iterator[_Asking]:
    for call in review.calls[:MOST_CALLS]:
        arguments = [one for one in review.arguments if call.start <= one.start < call.end]
        is_flagged = any(call.start <= finding.start < call.end for finding in review.findings)
        was_skipped = not any(one.path or one.checked_by for one in arguments)
        if is_flagged or was_skipped:
            continue
        tool = review.tools.get(call.name, Tool("", {}))
        shown = _shown(call, tool, review, chat)
        name = Part(*call._replace(arguments={}).places(review.response)[()].key, "argument", "")
        name = name if call.arguments else part_of(arguments[0])
        checks, signs = {name: right_tool(shown)}, {name: signs_of_a_call([one.origin for one in arguments])}

        values = sorted((one for one in arguments if one.path), key=lambda one: not signs_of(one.origin)["unfound"])
        for one in values[:MOST_ARGUMENTS]:
            text = clipped(written(one.keys, one.value), LONGEST_CLAIM)
            checks[part_of(one)] = right_argument(shown, Statement(text, meaning=tool.description_at(one.keys)))
            signs[part_of(one)] = signs_of(one.origin)
        yield _Asking(checks, [right_argument(shown, Statement(CONTROL))] if chat.sources else [], signs)


def _shown(call: ParsedCall, tool: Tool, review: CallReview, chat: Conversation) -> ShownCall:
    """The assistant's last turn is shown too, since "Yes, do it" refers to it."""
    arguments = written((), call.arguments)
    sources = sources_of(chat, arguments, notes=False)
    if chat.last_reply.strip():
        sources.append(f"The assistant had said: {clipped(chat.last_reply.strip(), LONGEST_CLAIM)}")
    others = [name for name in review.tools if name != call.name]
    return ShownCall(request_of(chat), call.name, tool.description, arguments, others, sources)
