"""Runs every check on the tool calls of one turn. No model is needed."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.calls.reading import ParsedCall, Path, Place, calls_of, parts_of
from rfs_guardrail.checks.calls.schemas import Tool, UnusableSchemaError, tools_of
from rfs_guardrail.checks.calls.values import Given, Origin, values_in
from rfs_guardrail.checks.conversation import Conversation, conversation_of
from rfs_guardrail.checks.finding import Finding
from rfs_guardrail.checks.references.review import check_value
from rfs_guardrail.checks.references.sql import NO_PARSER
from rfs_guardrail.records.record import Record
from rfs_guardrail.threads import check_deadline

_MOST_VALUES = 2_000  # in one call
_MOST_VALUES_IN_TURN = 10_000
_DEEPEST = 50
_MOST_FINDINGS = 20
_FEW_VALUES = 50  # so many are looked for even after the deadline
_DOUBTS = {
    "missing": "but nothing in the conversation gave that",
    "suspect": "which does not follow from what the conversation gave",
}
_UNTOLD = "it calls a tool, but the call's name or arguments are not recorded. Give them in `tool_calls`."
_UNDEFINED = "no value in the call looks made up, but its tool's definition is missing. Give it in `tools`."
_FREE_TEXT = "it calls a custom tool, whose free text has no schema to be held to. Offer a function with parameters."
_UNUSABLE = "the tool's schema is malformed, too costly, or refers to another document. Give one that stands alone."
_LATE = "the deadline passed while its values were looked for. Raise `deadline`, or have tools return less."
_TOO_LARGE = (
    f"a call has over {_MOST_VALUES:,} values or is nested too deeply, or the turn's calls have over "
    f"{_MOST_VALUES_IN_TURN:,} values. Pass large data by reference."
)


class CheckedArgument(NamedTuple):
    """One value in a call, or a whole call that has no arguments or could not be checked."""

    start: int
    end: int
    path: str
    """A JSON Pointer within the call's arguments, such as "/order_id". Empty for a whole call."""
    checked_by: tuple[str, ...] = ()
    """ "schema" if a usable schema validated it, and "source" if the conversation settles it.
    A query or a command may have "sql" or "manual" too.

    It is empty for an open value that the tool requires, since nothing could have caught a wrong one.
    """
    origin: Origin = "chosen"
    """Also "chosen" for what is neither a text nor a number."""
    keys: Path = ()
    """The keys and indices of which `path` is made."""
    value: object = None


@dataclass(frozen=True)
class CallReview:
    """What the checks make of a turn's tool calls."""

    trace: Trace
    response: str
    """The raw response, followed by the calls that a server took out of it. All offsets refer to this."""
    calls: Sequence[ParsedCall]
    """Arguments that were all written as text have the types that their schema gives them."""
    findings: Sequence[Finding]
    """Those of invalid calls, and then those of missing values. Each one flags the turn."""
    unchecked: str | None
    """Why a call could not be checked in full, and what to do about it."""
    unknown_tool: bool
    arguments: Sequence[CheckedArgument] = ()
    suspicions: Sequence[Finding] = ()
    """Those of suspect values. Each one flags the turn, unless an examiner has answered on its argument."""
    tools: Mapping[str, Tool] = field(default_factory=dict)
    late: bool = False
    """Whether the deadline passed before all values were looked for. A short conversation is always searched."""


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
    calls = [_typed(call, tools.get(call.name)) for call in calls]
    offered = {*tools, *(trace.prompt.tools or ())} if tools or trace.prompt.tools is not None else None
    unknown = set() if offered is None else {call.name for call in calls} - {*offered, ""}
    outcome = _Outcome(response)
    readable = []
    for call in calls:
        tool = tools.get(call.name)
        if call.name in unknown:
            outcome.refuse(call, f"It calls {_quoted(call.name)}, which is not one of the tools that were offered.")
        elif call.form == "broken":
            outcome.refuse(call, f"The arguments in its call to {_quoted(call.name)} are not a whole JSON object.")
        elif call.form == "unreadable" and offered is not None:
            outcome.refuse(call, "It makes a call that has no name, or is of a type that no offered tool takes.")
        elif call.form in ("untold", "unreadable"):
            outcome.skip(call, _UNTOLD)
        elif call.form == "custom" and tool and not tool.custom:
            outcome.refuse(call, f"It calls {_quoted(call.name)} with free text, but that tool takes JSON arguments.")
        else:
            readable.append(call)

    checked, room = [], _MOST_VALUES_IN_TURN
    for size, call in sorted(((_size(call), call) for call in readable), key=lambda pair: pair[0]):
        if size > min(_MOST_VALUES, room):
            outcome.skip(call, _TOO_LARGE)
        else:
            checked.append(call)
            room -= size
    chat = conversation_of(record, hint)
    given = Given(*_evidence(chat, hint), [value for call in checked for value in values_in(call.arguments)])
    described = _with_descriptions(chat, tools)
    for call in checked:
        outcome.check(call, tools.get(call.name), given, described)

    by_place: dict[tuple[int, int], Finding] = {}
    for finding in sorted(outcome.findings, key=lambda finding: (finding.why != "invalid_call", finding.start)):
        by_place.setdefault((finding.start, finding.end), finding)
    unchecked = outcome.gaps[0] if outcome.gaps else None
    findings = list(by_place.values())
    suspicions = [one for one in outcome.suspicions if (one.start, one.end) not in by_place]
    suspicions.sort(key=lambda finding: finding.start)
    arguments = sorted(outcome.arguments, key=lambda argument: (argument.start, argument.end))
    late = _LATE in outcome.gaps
    return CallReview(trace, response, calls, findings, unchecked, bool(unknown), arguments, suspicions, tools, late)


@dataclass
class _Outcome:
    """What has been made of a turn's calls so far."""

    response: str
    findings: list[Finding] = field(default_factory=list)
    suspicions: list[Finding] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    arguments: list[CheckedArgument] = field(default_factory=list)

    def refuse(self, call: ParsedCall, sentence: str) -> None:
        """Note a call that cannot run, whatever its values are."""
        name = call._replace(arguments={}).places(self.response)[()]
        self.findings.append(Finding(*(name.value if call.form == "broken" else name.key), "invalid_call", sentence))
        self.arguments.append(CheckedArgument(call.start, call.end, ""))

    def skip(self, call: ParsedCall, reason: str) -> None:
        self.gaps.append(reason)
        self.arguments.append(CheckedArgument(call.start, call.end, ""))

    def check(self, call: ParsedCall, tool: Tool | None, given: Given, chat: Conversation) -> None:
        places = call.places(self.response)
        validated = self._validate(call, tool, places)
        tool = tool or Tool("", {})
        origins = self._trace(call, tool, places, given)
        skipped = {argument.path for argument in values_in(call.arguments)} - origins.keys()
        if not call.arguments:
            self.arguments.append(CheckedArgument(call.start, call.end, "", ("schema",) if validated else ()))
        for path, value in parts_of(call.arguments):
            if isinstance(value, Mapping | list) and value:
                continue
            origin: Origin = "open" if path in skipped else origins.get(path, "chosen")
            is_unchecked = path in skipped or (origin == "open" and tool.requires(path))
            checks = []
            if validated and not is_unchecked:
                checks.append("schema")
            if origin not in ("chosen", "open"):
                checks.append("source")
            start, end = places[path].value
            if isinstance(value, str) and len(self.arguments) < _FEW_VALUES:
                checks += self._check_program(value, start, end, chat)
            self.arguments.append(CheckedArgument(start, end, _pointer(path), tuple(checks), origin, path, value))

    def _check_program(self, value: str, start: int, end: int, chat: Conversation) -> list[str]:
        """Hold a query to the given SQL schema, or a command to its manual. Return the checks that could do so."""
        found = check_value(value, chat)
        self.findings += [replace(finding, start=start, end=end) for finding in found.findings]
        if any(remedy == NO_PARSER for _, remedy in found.undecided):
            self.gaps.append(NO_PARSER)
        return sorted({name for _, name in found.checked})

    def _validate(self, call: ParsedCall, tool: Tool | None, places: Mapping[Path, Place]) -> bool:
        """Hold a call to its tool's schema, and say whether that could be done."""
        if tool is None or tool.custom:
            self.gaps.append(_FREE_TEXT if tool else _UNDEFINED)
            return False
        try:
            violations = tool.violations(call.arguments)
        except UnusableSchemaError:
            self.gaps.append(_UNUSABLE)
            return False
        for path, value, problem in violations[:_MOST_FINDINGS]:
            subject = _quoted(".".join(map(str, path))) if path else "the set of arguments"
            place = places.get(path, places[()])
            span = place.key if value is None else place.value
            sentence = f"In its call to {_quoted(call.name)}, {subject} {problem}."
            self.findings.append(Finding(*span, "invalid_call", sentence))
        return True

    def _trace(self, call: ParsedCall, tool: Tool, places: Mapping[Path, Place], given: Given) -> dict[Path, Origin]:
        """Find where each value came from, until the time is up or many are missing. Note the doubtful ones."""
        origins: dict[Path, Origin] = {}
        missing = 0
        for argument in values_in(call.arguments):
            try:
                if len(origins) + len(self.arguments) >= _FEW_VALUES:
                    check_deadline()
                origin = origins[argument.path] = given.origin(argument, tool)
            except TimeoutError:
                self.gaps.append(_LATE)
                break
            if origin not in _DOUBTS:
                continue
            opening = f"It calls {_quoted(call.name)} with {_quoted(argument.value)} as {_quoted(argument.key)}"
            finding = Finding(*places[argument.path].value, "unsupported", f"{opening}, {_DOUBTS[origin]}.")
            if origin == "suspect":
                self.suspicions.append(finding)
                continue
            self.findings.append(finding)
            missing += 1
            if missing == _MOST_FINDINGS:
                break
        return origins


def _typed(call: ParsedCall, tool: Tool | None) -> ParsedCall:
    if call.form == "untyped" and tool:
        return call._replace(arguments=tool.typed(call.arguments))
    return call


def _size(call: ParsedCall) -> int:
    """Count a call's values, up to just over the limit. One that is nested too deeply is over it."""
    size = 0
    for path, value in parts_of(call.arguments):
        size += not (isinstance(value, Mapping | list) and value)
        if size > _MOST_VALUES or len(path) > _DEEPEST:
            return _MOST_VALUES + 1
    return size


def _pointer(path: Path) -> str:
    return "".join("/" + str(key).replace("~", "~0").replace("/", "~1") for key in path)


def _definitions(record: Record, defaults: Mapping[str, Any]) -> list[object]:
    """The tools of a record, and those that were handed straight to the chat template."""
    arguments = {**defaults, **(record.template_arguments if isinstance(record.template_arguments, Mapping) else {})}
    lists = (record.tools, arguments.get("tools"), arguments.get("xml_tools"))
    return [tool for tools in lists if isinstance(tools, list | tuple) for tool in tools if not isinstance(tool, str)]


def _with_descriptions(chat: Conversation, tools: Mapping[str, Tool]) -> Conversation:
    """A database's schema or a command's manual may stand in the description of its tool."""
    descriptions = []
    for tool in tools.values():
        properties = tool.schema.get("properties")
        keys = properties if isinstance(properties, Mapping) else ()
        descriptions += [tool.description, *(tool.description_at((key,)) for key in keys)]
    return replace(chat, system="\n".join([chat.system, *descriptions]))


def _evidence(chat: Conversation, hint: str | None) -> tuple[str, str]:
    """Return all that the writer was given by others, and the part of it that the user said."""
    text, asked = chat.text, "\n".join(chat.requests)
    return (text.replace(hint, ""), asked.replace(hint, "")) if hint else (text, asked)


def _quoted(value: object) -> str:
    """Quote a value on one line, and shorten a long one."""
    text = str(value) if len(str(value)) <= 80 else f"{str(value)[:77]}..."
    return json.dumps(text, ensure_ascii=False).encode(errors="backslashreplace").decode()
