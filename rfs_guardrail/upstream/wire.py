"""Turns the bytes of a server's reply into JSON objects: server-sent events, JSON lines, or one document."""

import codecs
import json
import re
from collections.abc import AsyncIterator, Iterable

import httpx
from httpx_sse import EventSource

from rfs_guardrail.chat.fields import Json as Json
from rfs_guardrail.errors import UpstreamError
from rfs_guardrail.records.json_text import TooDeepError, is_too_deep

LONGEST_REPLY = 2**28
_LONGEST_QUOTE = 500
_CUT = " [...]"
_KEPT_BYTES = 2**14
_EVENT_STREAM = {"content-type": "text/event-stream; charset=utf-8"}
_STRAY_LINE = re.compile(rb"^(?:error:|(?=\{))(.*)", re.MULTILINE)


async def json_events(body: AsyncIterator[bytes]) -> AsyncIterator[Json]:
    """Yield the JSON objects of a reply. Its first character tells its form, since content types are often wrong."""
    start = b""
    async for data in body:
        if len(start := (start + data).lstrip().removeprefix(codecs.BOM_UTF8).lstrip()) >= len(codecs.BOM_UTF8):
            break
    async for event in (_json_lines if start.startswith(b"{") else _server_events)(_limited(start, body)):
        yield event


async def _limited(start: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    yield start
    size = len(start)
    async for data in rest:
        if (size := size + len(data)) > LONGEST_REPLY:
            raise UpstreamError(f"The upstream's reply is over {LONGEST_REPLY >> 20} MiB. Ask for fewer tokens.")
        yield data


async def _json_lines(body: AsyncIterator[bytes]) -> AsyncIterator[Json]:
    """Parse an object on each line, or one that is spread over many. httpx's lines would also end at U+2028."""
    unread = bytearray()
    async for data in body:
        unread += data
        while b"\n" in data and (end := unread.find(b"\n") + 1):
            line = bytes(unread[:end]).strip()
            if (event := loads(line)) is not None:
                yield _checked(event, line)
            elif line:
                break
            del unread[:end]
    if rest := bytes(unread).strip():
        yield _checked(loads(rest), rest)


async def _server_events(body: AsyncIterator[bytes]) -> AsyncIterator[Json]:
    """Parse server-sent events. httpx-sse ends lines only where the standard does, so U+2028 stays in its string."""
    head, tail, count = b"", b"", 0

    async def noted() -> AsyncIterator[bytes]:
        nonlocal head, tail
        async for data in body:
            head += data[: _KEPT_BYTES - len(head)]
            tail = (tail + data)[-_KEPT_BYTES:]
            yield data
        yield b"\n\n"  # some servers leave the last event open

    async for event in EventSource(httpx.Response(200, headers=_EVENT_STREAM, content=noted())).aiter_sse():
        data = event.data.encode()
        if event.event == "error":
            raise failure(data)
        whole = loads(data)
        for line in [data] if whole is not None else data.splitlines():  # or it lacks the blank lines between events
            if line.strip() not in (b"", b"[DONE]"):
                count += 1
                yield _checked(loads(line) if whole is None else whole, line)
    # The standard has a parser skip other lines, but older llama.cpp reports its errors in one.
    if stray := _STRAY_LINE.search(tail, tail.find(b"\n") if len(tail) == _KEPT_BYTES else 0):
        raise failure(stray[1])
    if not count:
        raise nonsense(quote(head))


def loads(data: bytes) -> object:
    """None for what is not JSON. NaN and infinity become null, so that what is passed on stays JSON."""
    try:
        return json.loads(data.decode("utf-8-sig", "replace"), parse_constant=lambda _: None)
    except (ValueError, RecursionError):
        return None


def failure(body: bytes, status: int | None = None) -> UpstreamError:
    """From any server's error shape. Only a JSON error keeps its status: a page of HTML is not about the request."""
    found = loads(body)
    shaped, code = isinstance(found, dict), status
    for key in ("error", "message", "detail"):
        if isinstance(found, dict) and code is None and isinstance(found.get("code"), int):
            code = found["code"]
        if isinstance(found, dict) and found.get(key):
            found = found[key]
    message = quote(found.encode(errors="replace") if isinstance(found, str) else body) or "no message"
    what = f"answered with HTTP {status}" if status else "reported an error"
    return UpstreamError(f"The upstream {what}: {message}", code if shaped or status == 429 else None)


def quote(body: bytes) -> str:
    """Give the start of a body, for an error. `masked` goes by the mark at the end of one that is cut."""
    start = " ".join(body[:_LONGEST_QUOTE].decode(errors="replace").split())
    return start + _CUT if len(body) > _LONGEST_QUOTE else start


def masked(message: str, secrets: Iterable[str]) -> str:
    """Hide each secret in an error's message: as it is, as JSON has it, and where a quote was cut inside of it."""
    for secret in sorted(secrets, key=len, reverse=True):
        as_json = json.dumps(secret)[1:-1]
        for form in dict.fromkeys((" ".join(secret.split()) or secret, as_json, as_json.replace("/", "\\/"))):
            message = message.replace(form, "***")
            for size in range(len(form) - 1, 0, -1):
                message = message.replace(form[:size] + _CUT, "***" + _CUT)
    return message


def nonsense(text: str) -> UpstreamError:
    return UpstreamError(f"The upstream's reply is not a chat completion ({text}). Check its URL.")


def _checked(event: object, raw: bytes) -> Json:
    if not isinstance(event, dict):
        raise nonsense(str(TooDeepError()) if is_too_deep(raw) else quote(raw))
    if event.get("error") or event.get("object") == "error":
        raise failure(raw)
    return event
