"""Fuzzes the splitter, the stream parsers and the record readers; then checks that their time grows linearly.

`pip install atheris`, then `python benchmarks/fuzz.py -max_total_time=300`, or `python benchmarks/fuzz.py growth`.
"""

import asyncio
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path

from rfs_guardrail.chat.formats import HARMONY, THINK
from rfs_guardrail.chat.splitter import StepSplitter
from rfs_guardrail.errors import InputError, UpstreamError
from rfs_guardrail.records.files import read_rows
from rfs_guardrail.records.record import Record
from rfs_guardrail.upstream.protocols import Ollama, OpenAI
from rfs_guardrail.upstream.reply import Reply
from rfs_guardrail.upstream.wire import json_events

FOLDER = tempfile.TemporaryDirectory()
WORDS = [
    *"<think> </think> <|end|> <|channel|>final<|message|> ``` $$ \\[ \\] \\begin{a}".split(),  # noqa: SIM905
    *"`'\".{}[],:;1",
    "null",
    *(f'"{key}":' for key in "choices delta message content tool_calls function index done error".split()),  # noqa: SIM905
    *(f'"{key}":' for key in "question messages response role from value conversations request answer".split()),  # noqa: SIM905
    *("\n", "\n\n", "\r", " ", "\t", "A", "data: ", "question,response\n", '"assistant"', "true"),
    *('data: {"choices":[{"delta":{', "}}]}\n\n", '{"done":true,"message":{', '{"messages":[{"role":"user",', "}]}"),
]


def splitter(data: bytes, mode: int) -> None:
    text, found = data.decode(errors="replace"), []
    for size in (len(text) or 1, 1 + mode % 7):
        markers, steps = (THINK, HARMONY)[mode % 2], ("paragraphs", "sentences")[mode // 2 % 2]
        parts = StepSplitter(markers, ("open", "closed", "neither")[mode % 3], steps)
        for start in range(0, len(text), size):
            parts.feed(text[start : start + size])
        parts.feed("", final=True)
        found.append(parts.steps())
    assert found[0] == found[1]
    assert all(text[step.start : step.end] == step.text == step.text.strip() != "" for step in found[0])


def stream(data: bytes, mode: int) -> None:
    async def parts(size: int) -> AsyncIterator[bytes]:
        for start in range(0, len(data), size):
            yield data[start : start + size]

    async def parsed(size: int) -> object:
        protocol, reply = (OpenAI, Ollama)[mode // 2 % 2](), Reply()
        with suppress(UpstreamError):
            for event in (events := [event async for event in json_events(parts(size))]):
                reply.add(protocol.chunk(event))
            return events, len(reply.choices())
        return None

    assert asyncio.run(parsed(len(data) or 1)) == asyncio.run(parsed(1 + mode % 7))


def records(data: bytes, mode: int) -> None:
    path = Path(FOLDER.name) / ("a.jsonl", "a.csv", "a.txt")[mode % 3]
    path.write_bytes(data)
    with suppress(InputError):
        for _, row in read_rows(path):
            with suppress(InputError):
                Record.of(row)


def one_input(data: bytes) -> None:
    """The first byte picks the target. High bytes stand for the words of these formats."""
    mode, words = (data or b"\0")[0], [word.encode() for word in WORDS]
    text = b"".join(words[byte - 128] if 128 <= byte < 128 + len(words) else bytes([byte]) for byte in data[1:])
    (splitter, stream, records)[mode % 3](text, mode // 3)


def growth() -> None:
    """Each word, and each with a letter after it, is repeated to two lengths. Linear time gives a ratio of about 8."""
    worst = 0.0
    for target, head in ((splitter, ""), (stream, "data: "), (records, "["), (records, "question\n")):
        for unit in [*WORDS, *(f"{word}a" for word in WORDS[:14])]:
            seconds = []
            for size in (5_000, 40_000):
                start = time.process_time()
                target((head + unit * (size // len(unit))).encode(), 2 if target is not stream else 0)
                seconds.append(max(time.process_time() - start, 0.004))
            if (ratio := seconds[1] / seconds[0]) > 24:
                print(f"{target.__name__} on {unit!r}: {ratio:.0f} times as long")
            worst = max(worst, ratio)
    print(f"At 8 times the length, the worst input takes {worst:.0f} times as long.")
    sys.exit(worst > 24)


if __name__ == "__main__":
    if sys.argv[1:] == ["growth"]:
        growth()
    import atheris

    for name, module in list(sys.modules.items()):
        if name.startswith(("rfs_guardrail.chat.", "rfs_guardrail.records.", "rfs_guardrail.upstream.")):
            for owner in (module, *(kind for kind in vars(module).values() if isinstance(kind, type))):
                for function in vars(owner).values():
                    if getattr(function, "__module__", None) == name and hasattr(function, "__code__"):
                        atheris.instrument_func(function)
    atheris.Setup([*sys.argv, "-timeout=5", f"-artifact_prefix={tempfile.gettempdir()}/"], one_input)
    atheris.Fuzz()
