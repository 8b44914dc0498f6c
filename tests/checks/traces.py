"""Traces made from plain text."""

from rfs_guardrail.chat.prompt import from_rendered
from rfs_guardrail.chat.trace import Trace, from_response
from rfs_guardrail.settings import ThinkFormat


def trace_of(answer: str, reasoning: str = "") -> Trace:
    response = f"<think>\n{reasoning}\n</think>\n\n{answer}" if reasoning else answer
    return from_response(from_rendered(""), response, ThinkFormat(open="<think>", close="</think>"), "paragraphs")
