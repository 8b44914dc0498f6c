"""gpt-oss text, which is a run of messages, each in a channel: analysis, commentary or final.

A decoder may have erased the markers, so that the channels' names run into the words, as in
"analysisThe user asks.assistantfinalParis". Text that has its markers is left to `chat.phases` where possible.
"""

import re
from dataclasses import replace
from typing import NamedTuple

from rfs_guardrail.chat.message import Message, ToolCall
from rfs_guardrail.settings import STOP_WORDS

_OPENINGS = ("analysis", "commentary", "assistant", "to=functions.")
_HEADER = re.compile(r"assistant(?: to=([\w.-]{1,200}))?(analysis|commentary|final)(?: to=([\w.-]+))?")
_GLUED_WORD = re.compile(r"analysis([^\sa-z.,:;=(_-][a-z]*)(.?)")
_BARE_HEADER = re.compile(r"(?<! )(?:final(?![\sa-z.,:;=()_-]|$)|commentary to=)")
_FIRST_WORDS = STOP_WORDS | {"i", "we", "user", "need"}
_ERASED_FORMAT = re.compile(r"\A(?:json|JSON)(?=[{\[])")
_MARKED_HEADER = re.compile(
    r"(?:\A\s*|(?:<\|(?:end|call)\|>\s{0,9})?<\|start\|>assistant|<\|end\|>)(?: ?to=(?P<before>[\w.-]{1,200}) ?)?"
    r"<\|channel\|>(?P<channel>analysis|commentary|final)(?: to=(?P<after>[\w.-]{1,200}))?"
    r"[^<]{0,40}(?:<\|constrain\|>[^<]{0,40})?<\|message\|>"
)
_MARKED_END = re.compile(r"<\|(?:end|call|return)\|>(?:<\|start\|>assistant)?\Z")


class _Piece(NamedTuple):
    """One message of a reply. It is a call if it has a recipient."""

    channel: str
    recipient: str | None
    body: str


def with_channels_apart(message: Message) -> Message:
    """Split a whole reply into reasoning, answer and calls. One that needs no splitting is returned as it is.

    Text with markers needs it only if it is more than one run of reasoning and then one of answer.
    """
    if marked := _marked_pieces(message.content):
        is_reasoning = [piece.channel == "analysis" for piece in marked if not piece.recipient]
        return message if len(is_reasoning) < 2 or is_reasoning == [True, False] else _assembled(message, marked)
    text = _with_first_header(message.content, message.finish_reason) if isinstance(message.content, str) else None
    if text is None:
        return message
    headers = list(_HEADER.finditer(text))
    ends = [*(header.start() for header in headers[1:]), len(text)]
    pieces = []
    for header, end in zip(headers, ends, strict=True):
        body, recipient = text[header.end() : end].strip(), header[1] or header[3]
        if recipient:
            recipient, body = _without_format(recipient, body)
        pieces.append(_Piece(header[2], recipient, _ERASED_FORMAT.sub("", body)))
    return _assembled(message, pieces)


def with_markers_read(message: Message) -> Message:
    """Split any reply that has gpt-oss's markers in its content."""
    pieces = _marked_pieces(message.content)
    return _assembled(message, pieces) if pieces else message


def _marked_pieces(text: object) -> list[_Piece]:
    """Cut text that starts with a header into its messages. A header that an answer shows as code is text."""
    if not isinstance(text, str) or not (header := _MARKED_HEADER.match(text)):
        return []
    headers, backticks, position = [header], 0, header.end()
    for header in _MARKED_HEADER.finditer(text, position):
        backticks += text.count("`", position, header.start())
        position = header.end()
        if headers[-1]["channel"] != "final" or backticks % 2 == 0:
            headers.append(header)
            backticks = 0
    ends = [*(header.start() for header in headers[1:]), len(text)]
    pieces = []
    for header, end in zip(headers, ends, strict=True):
        body = _MARKED_END.sub("", text[header.end() : end].rstrip()).strip()
        pieces.append(_Piece(header["channel"], header["before"] or header["after"], body))
    return pieces


def _assembled(message: Message, pieces: list[_Piece]) -> Message:
    thoughts, said, calls = [message.reasoning], [], []
    for channel, recipient, body in pieces:
        if recipient:
            calls.append(ToolCall(recipient.removeprefix("functions.") or recipient, body))
        elif channel != "analysis":  # commentary with no recipient is for the user too
            said.append(body)
        elif body != message.reasoning.strip():
            thoughts.append(body)
    finish_reason = message.finish_reason
    if calls and finish_reason == "stop":
        finish_reason = "tool_calls"
    if pieces[-1].channel == "analysis" and not (calls or finish_reason):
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


def _without_format(recipient: str, body: str) -> tuple[str, str]:
    """Remove the name of a call's format, which has run into its arguments or into the tool's name."""
    if body.startswith("{") and not recipient.endswith(("_json", ".json")):
        recipient = recipient.removesuffix("json")
    return recipient, body.removeprefix("json").removeprefix("code").strip()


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
