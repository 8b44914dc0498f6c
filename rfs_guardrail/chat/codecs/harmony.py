"""gpt-oss text whose markers a decoder erased, so that the channels' names run into the words.

An example is "analysisThe user asks.assistantfinalParis". Text with its markers is split by `chat.phases`.
"""

import re
from dataclasses import replace

from rfs_guardrail.chat.message import Message, ToolCall
from rfs_guardrail.settings import STOP_WORDS

_OPENINGS = ("analysis", "commentary", "assistant", "to=functions.")
_HEADER = re.compile(r"assistant(?: to=([\w.-]{1,200}))?(analysis|commentary|final)(?: to=([\w.-]+))?")
_GLUED_WORD = re.compile(r"analysis([^\sa-z.,:;=(_-][a-z]*)(.?)")
_BARE_HEADER = re.compile(r"(?<! )(?:final(?![\sa-z.,:;=()_-]|$)|commentary to=)")
_FIRST_WORDS = STOP_WORDS | {"i", "we", "user", "need"}


def with_channels_apart(message: Message) -> Message:
    """Split a whole reply into reasoning, answer and calls. One that is not such text is returned as it is."""
    text = _with_first_header(message.content, message.finish_reason) if isinstance(message.content, str) else None
    if text is None:
        return message
    thoughts, said, calls = [message.reasoning], [], []
    headers = list(_HEADER.finditer(text))
    ends = [*(header.start() for header in headers[1:]), len(text)]
    for header, end in zip(headers, ends, strict=True):
        body, recipient = text[header.end() : end].strip(), header[1] or header[3]
        if recipient:
            calls.append(_call(recipient, body))
        elif header[2] != "analysis":  # commentary with no recipient is for the user too
            said.append(body)
        elif body != message.reasoning.strip():
            thoughts.append(body)
    finish_reason = message.finish_reason
    if calls and finish_reason == "stop":
        finish_reason = "tool_calls"
    if not (calls or said or finish_reason):
        finish_reason = "incomplete"
    return replace(
        message,
        content="\n\n".join(said),
        reasoning="\n\n".join(filter(None, thoughts)),
        tool_calls=(*message.tool_calls, *calls),
        finish_reason=finish_reason,
    )


def _with_first_header(text: str, finish_reason: str | None) -> str | None:
    """Restore the start of the first header, which was in the prompt. None if the text shows no erased markers."""
    text = text.lstrip()
    if _HEADER.match(text):
        return text
    restored = f"assistant {text}" if text.startswith("to=") else f"assistant{text}"
    first = _HEADER.match(restored) if text.startswith(_OPENINGS) else None
    if later := _HEADER.search(text):
        is_glued = first and text[len(first[2]) :][:1].isalnum()
        if is_glued or not _is_mentioned(text[: later.start()], text[later.end() : later.end() + 1]):
            return restored if first else f"assistantanalysis{text}"
    if first and (first[1] or first[3]):
        return restored
    # Reasoning that never ended has to be told from an identifier such as analysisResult.
    if glued := _GLUED_WORD.match(text):
        bare = _BARE_HEADER.search(text)  # some decoders erase the role too
        is_code = text[glued.end(1) :].lstrip().startswith(tuple(".([="))
        if bare and not is_code and text.count("`", 0, bare.start()) % 2 == 0:
            return f"assistant{text[: bare.start()]}assistant{text[bare.start() :]}"
        is_prose = glued[1].lower() in _FIRST_WORDS and glued[2] in (" ", "'", ":")
        if is_prose or finish_reason == "length":
            return restored
    return None


def _is_mentioned(before: str, after: str) -> bool:
    """Whether a header stands in quotes or in code, or as a word of its own within a sentence."""
    if before.count("`") % 2 or before.count('"') % 2 or before.endswith(("'", "\u201c")):
        return True
    return before.endswith(" ") and not before.rstrip().endswith((".", "?", "!")) and not after.isalnum()


def _call(recipient: str, body: str) -> ToolCall:
    name = recipient.removeprefix("functions.")
    if body.startswith("{") and not name.endswith("_json"):  # the name of the format may have run into the tool's
        name = name.removesuffix("json")
    return ToolCall(name or recipient, body.removeprefix("json").removeprefix("code").strip())


class ChannelStream:
    """Holds back a streamed reply that starts as such text does, until it is whole and can be split."""

    def __init__(self) -> None:
        self._held: list[str] = []
        self._start = ""
        self._is_ordinary = False

    def feed(self, delta: Message) -> Message:
        """Return what can be passed on by now. The last delta is the one with a finish reason."""
        if self._is_ordinary or not (delta.content or self._held):
            return delta
        self._held.append(delta.content or "")
        self._start = (self._start + self._held[-1]).lstrip()[:20]
        may_be_erased = any(self._start.startswith(word) or word.startswith(self._start) for word in _OPENINGS)
        if may_be_erased and not delta.finish_reason:
            return replace(delta, content="")
        self._is_ordinary = True
        released = replace(delta, content="".join(self._held))
        return with_channels_apart(released) if delta.finish_reason else released
