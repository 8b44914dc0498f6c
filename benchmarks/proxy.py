"""What `serve` adds to the first token, and how it stands up to load while its upstream is killed and restarted.

The upstream is a stand-in that echoes the question, so that a reply to the wrong client would show.
"""

import asyncio
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
import workload

CHAT = "/v1/chat/completions"
UPSTREAM = Path(__file__).with_name("echo_server.py")


@contextmanager
def started(*arguments: object) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """A server that names its URL on standard error."""
    with subprocess.Popen([sys.executable, *map(str, arguments)], stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, next(found[0] for line in process.stderr if (found := re.search(r"http://[\d.:]+", line)))
        finally:
            process.kill()


def request(question: str, *, stream: bool) -> dict[str, object]:
    return {"model": "echo", "messages": [{"role": "user", "content": question}], "stream": stream}


def first_token(direct: str, proxied: str, rounds: int = 200) -> None:
    waits: dict[str, list[float]] = {direct: [], proxied: []}
    with httpx.Client(timeout=60) as client:
        for url in [direct, proxied] * rounds:
            start = time.perf_counter()
            with client.stream("POST", url + CHAT, json=request("so the sum", stream=True)) as response:
                times = [time.perf_counter() for line in response.iter_lines() if "reasoning_content" in line]
            waits[url].append(1000 * (times[0] - start))
    added = [ours - theirs for ours, theirs in zip(waits[proxied], waits[direct], strict=True)]
    high = statistics.quantiles(added, n=20)[-1]
    print(f"first token: {statistics.median(added):.1f} ms added at the median, {high:.1f} ms at the 95th percentile")


async def outcome(client: httpx.AsyncClient, number: int) -> str:
    tag = " ".join(workload.WORDS[int(digit)] for digit in f"{number:04}") + f" {number}"
    try:
        async with asyncio.timeout(120):
            text = (await client.post(CHAT, json=request(tag, stream=number % 2 == 0))).text
    except (TimeoutError, httpx.HTTPError) as error:
        return f"BAD: {type(error).__name__}"
    events = [json.loads(line.removeprefix("data: ")) for line in text.split("\n") if "{" in line]
    if "error" in events[-1]:
        return "error: " + re.sub(r"http://\S+|\(.*\)", "...", events[-1]["error"]["message"])
    choices = [choice for event in events for choice in event["choices"]]
    said = "".join((choice.get("delta") or choice.get("message") or {}).get("content") or "" for choice in choices)
    verdict = events[-1].get("guard") or {}
    own = verdict.get("risk") is not None and verdict["steps"][-1]["text"] == tag == said.partition("\n")[0]
    return "verdict" if own else "BAD: crossed, or with no verdict"


async def soak(url: str, server: psutil.Process, upstream: subprocess.Popen[str], port: str, total: int) -> bool:
    numbers, outcomes, memory = iter(range(total)), Counter[str](), []

    async def one_client() -> None:
        async with httpx.AsyncClient(base_url=url, timeout=None, verify=False) as client:
            for number in numbers:
                outcomes.update([await outcome(client, number)])
                if outcomes.total() % (total // 10) == 0:
                    memory.append(round(server.memory_info().rss / 1e6))

    clients = asyncio.gather(*(one_client() for _ in range(32)))
    while outcomes.total() < total // 2:
        await asyncio.sleep(0.01)
    upstream.kill()
    await asyncio.sleep(3)
    with started(UPSTREAM, port):
        await clients
    print(*(f"{count} x {kind}" for kind, count in outcomes.most_common()), sep="\n")
    print("MB after each tenth:", *memory)
    return not any(kind.startswith("BAD") for kind in outcomes)


def main() -> None:
    parser = workload.parser(__doc__, workload.RANDOM_NARROW)
    parser.add_argument("--requests", type=int, default=1_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, started(UPSTREAM, 0) as (upstream, direct):
        command = ["serve", "--port", 0, "--upstream", direct, "--model", workload.name_of(options, folder)]
        command += ["--examiner", "none"]  # the echo server is no model
        with started("-m", "rfs_guardrail.adapters.cli", *command) as (server, url):
            first_token(direct, url)
            port = direct.rpartition(":")[2]
            sys.exit(not asyncio.run(soak(url, psutil.Process(server.pid), upstream, port, options.requests)))


if __name__ == "__main__":
    main()
