"""Runs every check on the tool calls of one turn. No model is needed."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.calls.reading import ParsedCall, calls_of
from rfs_guardrail.checks.calls.schemas import Tool, UnusableSchemaError, tools_of
from rfs_guardrail.checks.calls.values import Given, values_in
from rfs_guardrail.checks.conversation import conversation_of
from rfs_guardrail.checks.finding import Finding
from rfs_guardrail.records.record import Record

_INVALID, _UNSUPPORTED, _UNSUPPORTED_NUMBER = 1.0, 0.9, 0.75
_MOST_VALUES, _MOST_FINDINGS = 2_000, 20
_UNTOLD = "it calls a tool, but the call's arguments are not recorded. Give them in `tool_calls`."
_UNDEFINED = "no value in the call looks made up, but its tool's definition is missing. Give it in `tools`."
_UNUSABLE = "the tool's schema is malformed, too costly, or refers to another document. Give one that stands alone."
_TOO_LARGE = f"the calls have over {_MOST_VALUES:,} values, or are nested too deeply. Pass large data by reference."


@dataclass(frozen=True)
class CallReview:
    """What the checks make of a turn's tool calls."""

    trace: Trace
    response: str
    """The raw response, followed by the calls that a server took out of it. All offsets refer to this."""
    calls: Sequence[ParsedCall]
    findings: Sequence[Finding]
    """The gravest first."""
    unchecked: str | None
    """Why a call could not be checked in full, and what to do about it."""
    unknown_tool: bool


def review_calls(
    record: Record, trace: Trace, openers: Sequence[str], hint: str | None = None, defaults: Mapping[str, Any] = {}
) -> CallReview | None:
    """Check a turn's calls, if it has any. `hint` is no evidence. `defaults` are the template's usual arguments."""
    if trace.flaw in ("truncated", "not_text"):
        return None
    definitions = _definitions(record, defaults)
    response, calls = calls_of(record, trace, openers, offered=bool(definitions or trace.prompt.tools))
    if not calls:
        return None
    tools = tools_of(definitions)
    offered = {*tools, *(trace.prompt.tools or ())} if tools or trace.prompt.tools is not None else None
    findings, gaps, whole, unknown = [], [], [], False
    for call in calls:
        if offered is not None and call.name not in offered and call.name != "?":
            sentence = f"It calls {_quoted(call.name)}, which is not one of the tools that were offered."
            findings.append(Finding(*call.place(response, (), call.name), "invalid_call", sentence))
            unknown = True
        elif call.form == "broken":
            sentence = f"The arguments in its call to {_quoted(call.name)} are not a whole JSON object."
            findings.append(Finding(call.start, call.end, "invalid_call", sentence))
        elif call.form == "untold":
            gaps.append(_UNTOLD)
        else:
            gaps += [] if call.name in tools else [_UNDEFINED]
            tool = tools.get(call.name) or Tool("", {})
            whole.append(
                (call._replace(arguments=tool.typed(call.arguments)) if call.form == "untyped" else call, tool)
            )
    try:
        used = [value for call, _ in whole for value in values_in(call.arguments)]
    except RecursionError:
        used, whole, gaps = [], [], [_TOO_LARGE]
    if len(used) > _MOST_VALUES:
        whole, gaps = [], [_TOO_LARGE]
    given = Given(*_evidence(record, trace, hint), used)
    for call, tool in whole:
        try:
            findings += islice(_invalid(call, tool, response), _MOST_FINDINGS)
        except UnusableSchemaError:
            gaps.append(_UNUSABLE)
        findings += islice(_unsupported(call, tool, response, given), _MOST_FINDINGS)
    by_place: dict[tuple[int, int], Finding] = {}
    for finding in sorted(findings, key=lambda finding: -finding.risk):
        by_place.setdefault((finding.start, finding.end), finding)
    return CallReview(trace, response, calls, list(by_place.values())[:_MOST_FINDINGS], next(iter(gaps), None), unknown)


def _definitions(record: Record, defaults: Mapping[str, Any]) -> list[object]:
    """The tools of a record, and those that were handed straight to the chat template."""
    arguments = {**defaults, **(record.template_arguments if isinstance(record.template_arguments, Mapping) else {})}
    lists = (record.tools, arguments.get("tools"), arguments.get("xml_tools"))
    return [tool for tools in lists if isinstance(tools, list | tuple) for tool in tools if not isinstance(tool, str)]


def _evidence(record: Record, trace: Trace, hint: str | None) -> tuple[str, str]:
    """Return all that the writer was given by others, and the part of it that the user said."""
    chat = conversation_of(record, trace.prompt, hint)
    text, asked = chat.text, "\n".join(chat.requests)
    return (text.replace(hint, ""), asked.replace(hint, "")) if hint else (text, asked)


def _invalid(call: ParsedCall, tool: Tool, response: str) -> Iterator[Finding]:
    for path, value, problem in tool.violations(call.arguments):
        subject = _quoted(".".join(map(str, path))) if path else "the set of arguments"
        place = call.place(response, (), call.name) if problem == "is missing" else call.place(response, path, value)
        yield Finding(*place, "invalid_call", f"In its call to {_quoted(call.name)}, {subject} {problem}.")


def _unsupported(call: ParsedCall, tool: Tool, response: str, given: Given) -> Iterator[Finding]:
    for argument in values_in(call.arguments):
        if sort := given.lacks(argument, tool):
            sentence = (
                f"It calls {_quoted(call.name)} with {_quoted(argument.value)} as {_quoted(argument.key)}, "
                f"but nothing in the conversation gave that {sort}."
            )
            risk = _UNSUPPORTED_NUMBER if sort == "number" else _UNSUPPORTED
            yield Finding(*call.place(response, *argument), "unsupported", sentence, risk=risk)


def _quoted(value: object) -> str:
    """Quote a value on one line, and shorten a long one."""
    text = str(value) if len(str(value)) <= 80 else f"{str(value)[:77]}..."
    return json.dumps(text, ensure_ascii=False).encode(errors="backslashreplace").decode()
