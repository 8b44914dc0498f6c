"""The wait for a verdict behind a server, and how costs grow: `python benchmarks/following.py [PART ...]`."""

import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count
from random import Random

import psutil
from paced_server import PacedServer
from workload import model_of, parser

from rfs_guardrail import Guard, Settings, Upstream
from rfs_guardrail.research.fitting.pairs import made_answers, scenes
from rfs_guardrail.settings import PROXY_MODEL

ROUNDS = 5
SOUND = [next(made_answers(scene)) for scene in Random(0).sample(scenes(), 400)]
_numbers = count()


def prose(words: int, first: int = 0) -> str:
    """Sentences of about that many words, in paragraphs of three."""
    text = ""
    for number, record in enumerate(SOUND[first:], 1):
        if len(text.split()) >= words:
            break
        text += f"{record.response}{' ' if number % 3 else chr(10) * 2}"
    return text.strip()


def passages(how_many: int) -> list[str]:
    """They begin with a new number, so that no cache serves."""
    texts = [" ".join(record.context or ()) for record in SOUND[:how_many]]
    return [f"File {next(_numbers)}. {texts[0]}", *texts[1:]]


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def waits(guard: Guard, plain: Guard, server: PacedServer) -> None:
    cases = {  # the question, the number of passages, the reasoning, the answer
        "a fact of 8 words": ("Which river flows through town {}?", 0, "", "It is the Tiber, which is very long."),
        "an answer of 100 words": ("Describe the rules of shop {}.", 0, "", prose(100)),
        "an answer of 300 words": ("Describe the rules of shop {}.", 0, "", prose(300)),
        "a fact after 400 words of reasoning": ("Which river flows through town {}?", 0, prose(400), "The Tiber."),
        "100 words from 3 passages": ("What do these say? {}", 3, "", prose(100)),
        "100 words from 8 passages": ("What do these say? {}", 8, "", prose(100)),
        "the same after 400 words of reasoning": ("What do these say? {}", 8, prose(400, 50), prose(100)),
    }
    for name, (question, sources, server.reasoning, server.content) in cases.items():
        rounds = []
        for _ in range(ROUNDS):
            asked, context = question.format(next(_numbers)), passages(sources) if sources else None
            found = guard.generate(asked, context=context).verdict
            wait, start = time.perf_counter() - server.word_times[-1], time.perf_counter()
            reply = {"reasoning": server.reasoning or None, "model": "writer", "context": context}
            expected = plain.score(asked, server.content, **reply)
            rounds.append((wait, time.perf_counter() - start, abs((found.risk or 0) - (expected.risk or 0))))
        wait, afterwards, _ = map(statistics.median, zip(*rounds, strict=True))
        times = f"{wait:.2f} s against {afterwards:.2f} s afterwards, ratio {wait / afterwards:.2f}"
        print(f"{name}: {times}; risks differ by at most {max(one[2] for one in rounds):.1g}", flush=True)


def chat_seconds(guard: Guard) -> list[float]:
    chat, times = [{"role": "system", "content": f"You advise shop {next(_numbers)}."}], []
    for turn in range(10):
        chat.append({"role": "user", "content": f"Describe rule {turn} of the shop, and say what it is for."})
        answer = prose(80)
        times.append(seconds(partial(guard.score, chat, answer)))
        chat.append({"role": "assistant", "content": answer})
    return times


def turns(guard: Guard, plain: Guard, _server: PacedServer) -> None:
    for name, scorer in (("with the cache", guard), ("without", plain)):
        first, *_, last = map(statistics.median, zip(*(chat_seconds(scorer) for _ in range(ROUNDS)), strict=True))
        print(f"turn 1 and 10, {name}: {first:.2f} s, {last:.2f} s, ratio {last / first:.2f}", flush=True)


def growth(guard: Guard, _: Guard, server: PacedServer) -> None:
    def records(how_many: int) -> None:
        guard.score_batch([(f"Describe rule {next(_numbers)}.", prose(30)) for _ in range(how_many)])

    def context(how_many: int) -> None:
        guard.score("What do these say?", prose(30), context=passages(how_many))

    def history(words: int) -> None:
        guard.score([{"role": "assistant", "content": f"{next(_numbers)} {prose(words)}"}, *asked], prose(30))

    def clients(how_many: int) -> None:
        with ThreadPoolExecutor(how_many) as pool:
            list(pool.map(guard.generate, (f"Describe rule {next(_numbers)}." for _ in range(how_many))))

    asked, server.reasoning, server.content = [{"role": "user", "content": "Go on."}], "", prose(100)
    for work, size in ((records, 10), (context, 3), (context, 30), (history, 300), (clients, 3)):
        rounds = [(seconds(partial(work, size)), seconds(partial(work, 10 * size))) for _ in range(ROUNDS)]
        small, large = map(statistics.median, zip(*rounds, strict=True))
        times = f"{small:.2f} s, {large:.2f} s, ratio {large / small:.1f}"
        held = (
            f"{guard.scorer.reader.prefixes.size >> 20} MiB cached, {psutil.Process().memory_info().rss >> 20} in all"
        )
        print(f"{work.__name__}, {size} and {10 * size}: {times}; {held}", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (waits, turns, growth)}
    arguments = parser(__doc__, PROXY_MODEL)
    arguments.add_argument("parts", nargs="*", default=list(parts), metavar="PART", help=", ".join(parts))
    options, server = arguments.parse_args(), PacedServer()
    model, tokenizer = model_of(options)
    guard = Guard(model, tokenizer, upstream=Upstream(server.url, "writer"), examiner=None)
    plain = Guard(model, tokenizer, settings=Settings(cache_mb=0))
    for scorer in (guard, plain):
        scorer.score("What do these say?", prose(30), context=passages(1))
    for name in options.parts:
        parts[name](guard, plain, server)


if __name__ == "__main__":
    main()
