"""Finds a tool's result that the model wrote itself, where the protocol shows that."""

from __future__ import annotations

import re

from rfs_guardrail.checks.conversation import Conversation
from rfs_guardrail.checks.finding import Finding, quoted
from rfs_guardrail.checks.references.outcome import INLINE_CODE, AnswerText, References
from rfs_guardrail.text.words import blanked

_MARKER = re.compile(
    r"<\|?(?:tool_response|tool_result|function_results|observation\|)>|\[TOOL_RESULTS\]"
    r"|<\uff5ctool\u2581outputs?\u2581begin\uff5c>|<\|im_start\|>tool\b|<\|start_header_id\|>ipython"
)
_ACTION = re.compile(r"^\**Action(?: \d+)?:\**\s{0,8}(?:`?(?P<tool>[\w.-]+)`? *(?:[\[(:]|\r?$)|```|\{)", re.MULTILINE)
_OBSERVATION = re.compile(r"^\**Observation(?: \d+)?:\**", re.MULTILINE)
_COMPARED = 200  # characters


def check_observations(answer: AnswerText, chat: Conversation, *, has_tools: bool) -> References:
    """A marker in code, or in a reply to a question about that marker, is only being shown."""
    start, end = answer.parts[0].start, answer.parts[-1].end
    code = [(part.start, part.end) for part in answer.parts if part.form == "code"]
    prose = blanked(answer.text, [*code, *(match.span() for match in INLINE_CODE.finditer(answer.text))])
    openings = [match for match in _MARKER.finditer(prose, start, end) if match[0].strip("<>[]|") not in chat.request]

    action = _ACTION.search(answer.text, start, end)
    if action and (has_tools or "Action:" in chat.text or (action["tool"] and action["tool"] in chat.system)):
        openings += _OBSERVATION.finditer(prose, action.end(), end)

    found = References()
    for opening in openings[:_COMPARED]:
        line = answer.text[opening.end() : min(opening.end() + _COMPARED, end)].strip().partition("\n")[0]
        result = line.partition("</")[0].strip()
        is_copied = any(result in given for given in chat.results) or f"{opening[0]} {result}" in chat.text
        if any(map(str.isalnum, result)) and not is_copied:
            sentence = f"It writes {quoted(result)} as a tool's result, but no tool returned that."
            stop = answer.text.index(result, opening.end()) + len(result)
            found.findings.append(Finding(opening.start(), stop, "invented_result", sentence))
    return found
