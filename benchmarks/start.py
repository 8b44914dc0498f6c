"""Starting and writing on a CPU, as ratios.

start:      a new process until its Guard is ready, without and then with converted weights on disk.
writing:    tokens a second in process, with the tap, beside llama-server's at Q8_0 with as many threads.
old-readme: the Python block of an earlier README, run with the code of that commit.
new-readme: a block of today's, run with today's code, as a first start.

Converted weights go to a temporary folder, so your own are neither used nor touched.
"""

import argparse
import json
import os
import re
import resource
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil
from huggingface_hub import constants, snapshot_download
from tenacity import Retrying, stop_after_delay, wait_fixed

from rfs_guardrail.settings import DEFAULT_MODEL

ROOT = Path(__file__).resolve().parents[1]
PARTS = ("start", "writing", "old-readme", "new-readme")
QUESTION = "Tell me a long story about a fox that learns to sail."
SAMPLING = {"temperature": 0.6, "top_p": 0.95, "top_k": 50}
START = """
import sys, time
from rfs_guardrail import Guard
print(time.time(), time.process_time())
guard = Guard(sys.argv[1], dtype="int8")
print(time.time(), time.process_time())
for question in ("Count to fifty.", "Count to sixty."):
    guard.generate(question, max_new_tokens=8, seed=0)
    print(time.time(), time.process_time())
"""


class Seconds(NamedTuple):
    """Time on the clock, and time in which a core worked. Only the second means much on a busy machine."""

    wall: float
    cpu: float

    def since(self, earlier: "Seconds") -> "Seconds":
        return Seconds(self.wall - earlier.wall, self.cpu - earlier.cpu)

    def __str__(self) -> str:
        return f"{self.wall:.1f} s ({self.cpu:.1f} s of CPU)"


def print_ratio(name: str, part: Seconds, whole: Seconds) -> None:
    print(f"{name}: {part.wall / whole.wall:.2f} ({part.cpu / whole.cpu:.2f} in CPU time)", flush=True)


def starts(model: str, work: Path) -> None:
    """Both starts find their files in the system's memory. A cold disk would slow the first more."""
    folder = Path(model if Path(model).is_dir() else snapshot_download(model, allow_patterns="*.safetensors"))
    for path in folder.glob("*.safetensors"):
        with path.open("rb") as file, Path(os.devnull).open("wb") as nowhere:
            shutil.copyfileobj(file, nowhere)
    wholes, loads = [], []
    for name in ("first", "second"):
        began = Seconds(time.time(), 0)
        printed = run_python([START, model], work, ROOT)
        imported, ready, once, twice = (Seconds(*map(float, line.split())) for line in printed.splitlines())
        wholes.append(ready.since(began))
        loads.append(ready.since(imported))
        print(f"{name} start: {wholes[-1]}, of which imports took {imported.since(began)}")
        print(f"  then two short replies: {once.since(ready)} and {twice.since(once)}", flush=True)
    print_ratio("second start / first", wholes[1], wholes[0])
    print_ratio("the same without imports", loads[1], loads[0])


def writing(model: str, gguf: Path, tokens: int, rounds: int) -> None:
    """The two take turns, so drift in the machine's speed cancels. The prompt and the first token are not timed."""
    import torch

    from rfs_guardrail import Guard, Result

    guard, threads = Guard(model, dtype="int8", examiner=None), torch.get_num_threads()

    def in_process(seed: int) -> Seconds:
        """The time includes the verdict, and so the pooling that the tap leaves to the end."""
        events = guard.stream(QUESTION, max_new_tokens=tokens, seed=seed, **SAMPLING)
        next(events)
        began = Seconds(time.time(), time.process_time())
        *_, result = events
        spent = Seconds(time.time(), time.process_time()).since(began)
        assert isinstance(result, Result)
        return Seconds(*(value / result.attempts[0].completion_tokens for value in spent))

    def served(client: httpx.Client, server: psutil.Process, seed: int, count: int) -> Seconds:
        """The CPU time includes the end of the prompt, which is one more token's work."""
        body = {"messages": [{"role": "user", "content": QUESTION}], "max_tokens": count, "seed": seed, **SAMPLING}
        before = sum(server.cpu_times()[:2])
        reply = client.post("/v1/chat/completions", json=body).raise_for_status().json()
        spent = Seconds(reply["timings"]["predicted_ms"] / 1000, sum(server.cpu_times()[:2]) - before)
        messages.append(reply["choices"][0]["message"])
        return Seconds(*(value / reply["timings"]["predicted_n"] for value in spent))

    ours, theirs, messages = [], [], []
    with llama_server(gguf, threads) as (client, pid):
        served(client, psutil.Process(pid), 0, 1)
        for seed in range(rounds):
            ours.append(in_process(seed))
            theirs.append(served(client, psutil.Process(pid), seed, tokens))
    print(f"llama-server wrote: {messages[-1]!s:.300}")
    own, other = (Seconds(*map(statistics.median, zip(*times, strict=True))) for times in (ours, theirs))
    for name, each in (("in process, with the tap", own), ("llama-server at Q8_0", other)):
        print(f"{name}: {1 / each.wall:.2f} tokens a second ({1 / each.cpu:.2f} a CPU second); threads: {threads}")
    print_ratio("tokens a second, in process / llama-server", other, own)


def make_gguf(model: str, path: Path) -> None:
    sys.path.append(str(ROOT / "tests"))
    from gguf_files import write_gguf

    from rfs_guardrail.model.loading import load

    part = path.with_suffix(".part")
    write_gguf(*load(model, "bfloat16", "cpu"), part, q8=True)
    part.replace(path)


@contextmanager
def llama_server(gguf: Path, threads: int) -> Iterator[tuple[httpx.Client, int]]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["llama-server", "-m", str(gguf), "--port", str(port), "-t", str(threads)]
    command += ["-c", "4096", "-np", "1", "-ngl", "0"]
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=None, trust_env=False) as client,
    ):
        try:
            for attempt in Retrying(stop=stop_after_delay(300), wait=wait_fixed(0.5), reraise=True):
                if server.poll() is not None:
                    sys.exit(f"llama-server ended:\n{Path(log.name).read_text(errors='replace')[-2000:]}")
                with attempt:
                    client.get("/health").raise_for_status()
            # A build that leaves out the processor's instructions, such as AVX2, flatters the ratio.
            print("llama-server's", *re.findall("system_info.*", Path(log.name).read_text(errors="replace")))
            yield client, server.pid
        finally:
            server.kill()


def old_readme(commit: str, work: Path) -> Seconds:
    archive, code = work / "code.zip", work / "code"
    subprocess.run(
        ["git", "archive", "-o", archive, commit, "README.md", "rfs_guardrail", "adapters"], cwd=ROOT, check=True
    )
    shutil.unpack_archive(archive, code)
    (code / "adapters").rename(code / "rfs_guardrail" / "adapters")
    return time_block(code / "README.md", 1, work, code)


def time_block(page: Path, number: int, work: Path, code: Path) -> Seconds:
    """Run a page's Python block, or a Python file. Its answers are sampled, so the time differs from run to run."""
    text = page.read_text()
    block = text if page.suffix == ".py" else re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)[number - 1]
    began = children_clock()
    print(run_python([block], work, code), end="")
    return children_clock().since(began)


def children_clock() -> Seconds:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return Seconds(time.time(), used.ru_utime + used.ru_stime)


def run_python(arguments: list[str], assets: Path, code: Path) -> str:
    """Run a program in a new process, with the package that lies in `code`, and return what it prints."""
    environment = os.environ | {"HF_ASSETS_CACHE": str(assets)}
    check = f"import rfs_guardrail; assert rfs_guardrail.__file__.startswith({json.dumps(str(code))})\n"
    command = [sys.executable, "-c", check + arguments[0], *arguments[1:]]
    return subprocess.run(command, cwd=code, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--model", default=DEFAULT_MODEL, help="SmolLM2 or SmolLM3. A README's block names its own.")
    parser.add_argument("--gguf", type=Path, help="The model at Q8_0. It is made if it is not there.")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--old", default="b151126", help="The commit of the earlier README.")
    parser.add_argument("--new", type=Path, default=ROOT / "README.md", help="A page, or a Python file.")
    parser.add_argument("--block", type=int, default=2, help="Which of that page's Python blocks, counted from 1.")
    options = parser.parse_args()
    if "writing" in options.parts and not shutil.which("llama-server"):
        parser.error("writing needs llama-server on the PATH. Install llama.cpp, or leave it out of --parts.")

    Path(constants.HF_HOME).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=constants.HF_HOME) as name:  # the usual temporary folder may lie in memory
        work, blocks = Path(name).resolve(), []
        if "start" in options.parts:
            starts(options.model, work / "start")
        if "old-readme" in options.parts:
            blocks.append(old_readme(options.old, work))
            print(f"the block at {options.old}: {blocks[-1]}", flush=True)
        if "new-readme" in options.parts:
            blocks.append(time_block(options.new, options.block, work / "readme", ROOT))
            print(f"the new block: {blocks[-1]}", flush=True)
        if len(blocks) == 2:
            print_ratio("new block / old", blocks[1], blocks[0])
        if "writing" in options.parts:  # last, since this process then holds the model
            constants.HF_ASSETS_CACHE = str(work / "start")
            gguf = options.gguf or work / "model.gguf"
            if not gguf.exists():
                make_gguf(options.model, gguf)
            writing(options.model, gguf, options.tokens, options.rounds)


if __name__ == "__main__":
    main()
