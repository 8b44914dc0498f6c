"""The markers with which model families set their reasoning apart."""

import re
from collections.abc import Container

from rfs_guardrail.settings import HARMONY_TURN, ThinkFormat

THINK = ThinkFormat(open="<think>", close="</think>")
MAGISTRAL = ThinkFormat(open="[THINK]", close="[/THINK]", tool_calls=("[TOOL_CALLS]",))
GEMMA = ThinkFormat(open="<|channel>thought", close="<channel|>", ignore=("<turn|>",), tool_calls=("<|tool_call>",))
HARMONY = ThinkFormat(
    open="<|channel|>analysis<|message|>",
    close="<|end|>",
    answer="<|channel|>final<|message|>",
    ignore=(HARMONY_TURN, "<|return|>"),
    tool_calls=("<|channel|>commentary to=", "<|channel|>analysis to=", "to=functions."),
)
_HARMONY_START = re.compile(r"(?:<\|start\|>assistant ?)?(?:to=[\w.-]+ ?)?<\|channel\|>")
_BY_TOKEN = {"<|channel|>": HARMONY, "<|channel>": GEMMA, "[THINK]": MAGISTRAL, "<think>": THINK}
CALL_OPENERS = ("<function=", *(opener for known in _BY_TOKEN.values() for opener in known.tool_calls))
"""What a tool call starts with in any family. The writer's may not be the reader's."""


def detect_format(added_tokens: Container[str], prompt: str, response: str = "") -> ThinkFormat:
    """Work out which think markers are in use. The text outranks the tokenizer: another model may have written it."""
    start = response.lstrip()
    if _HARMONY_START.match(start):
        return HARMONY
    for known in _BY_TOKEN.values():
        if start.startswith((known.open, known.answer or known.open)) or known.tail_of(prompt) == "open":
            return known
    return next((known for token, known in _BY_TOKEN.items() if token in added_tokens), THINK)
