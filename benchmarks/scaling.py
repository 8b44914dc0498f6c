"""What ten times the claims, the sources or the clients cost, with the examiner on. The limit is twelve times.

The examiner is behind a stand-in server, or is a tiny random model in this process. That model also reads. Each run
has new text, so only the examiner's examples are cached. Tokens are those that the examiner had to read anew.
"""

import argparse
import asyncio
import gc
import itertools
import json
import random
import statistics
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import httpx
import torch
from caching_server import CachingServer
from rfs_guardrail.adapters.server import running
from rfs_guardrail.adapters.server.app import create_app
from rfs_guardrail.adapters.server.options import ServerOptions
from tokenizers import ByteLevelBPETokenizer
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast

from rfs_guardrail import Guard, Settings, Trim, Upstream, Verdict
from rfs_guardrail.checks.examining.admission import Examiners
from rfs_guardrail.checks.examining.entrance import Entrance, exercises
from rfs_guardrail.checks.examining.examiner import ExaminerReply, Question
from rfs_guardrail.checks.examining.local import LocalExaminer
from rfs_guardrail.checks.examining.questions import CONTROL
from rfs_guardrail.checks.examining.scales import Scale
from rfs_guardrail.checks.examining.served import ServedExaminer
from rfs_guardrail.scoring.scorer import Scorer

LIMIT = 12
EXAMINERS = ("served", "local")
_GOODS = ("lamps", "chairs", "kettles", "blankets", "ladders", "mirrors")
_SYLLABLES = ("bar", "den", "fil", "gor", "hal", "kin", "lom", "mer", "nor", "pel", "ros", "tam", "vik", "wen")
_TEMPLATE = (
    "{% for m in messages %}<{{ m.role }}>\n{{ m.content }}\n{% endfor %}"
    "{% if add_generation_prompt %}<assistant>\n{% endif %}"
)
_seeds = itertools.count()


class Stock(NamedTuple):
    town: str
    goods: str
    units: int

    @property
    def sentence(self) -> str:
        return f"The warehouse in {self.town} has {self.units} {self.goods} in stock."


class Report:
    """A question, passages that no earlier report had, and the facts that an answer can state."""

    def __init__(self, passages: int) -> None:
        seed = next(_seeds)
        chance = random.Random(seed)
        towns = ["".join(parts).title() for parts in chance.sample(list(itertools.product(_SYLLABLES, repeat=3)), 50)]
        stocks = [[Stock(town, goods, chance.randrange(101, 999)) for goods in _GOODS] for town in towns[:passages]]
        self.question = f"What is in stock, according to report {1000 + seed}?"
        self.passages = [" ".join(stock.sentence for stock in some) for some in stocks]
        self.facts = chance.sample(list(itertools.chain(*stocks)), passages * len(_GOODS))

    def answer(self, claims: int) -> str:
        return " ".join(stock.sentence for stock in self.facts[:claims])


class CountedExaminer(LocalExaminer):
    """Runs the model for each question. Since its weights are random, the answer is that of the stand-in server."""

    counts: Counter[str]

    def ask(self, questions: Sequence[Question]) -> list[ExaminerReply]:
        replies = super().ask(questions)
        self.counts.update(requests=len(replies), tokens=sum(reply.prompt_tokens for reply in replies))
        pairs = zip(questions, replies, strict=True)
        return [replace(reply, log_odds=2 if CONTROL in question.text else -2) for question, reply in pairs]


class Bench:
    """A guard with one of the two examiners. Each scenario takes a size, and returns the verdicts."""

    def __init__(self, server: CachingServer, examiner: str) -> None:
        self.server, upstream = server, Upstream(server.url, "writer")
        self.guard = Guard(*_tiny_model(), upstream=upstream, settings=Settings(threshold=0.99))
        reader = self.guard.scorer.reader
        local, served = CountedExaminer(reader), ServedExaminer(upstream, "writer")
        local.counts = server.counts
        entrance = Entrance(marks={}, scales=dict.fromkeys(exercises(), Scale(bias=0, token=3)))
        examiners = Examiners(lambda _writer: local if examiner == "local" else served, lambda _: entrance)
        self.guard.scorer = Scorer(reader, None, examiners)
        self.proxy_url = ""

    def claims(self, size: int) -> list[Verdict]:
        report = Report(10)
        return [self.guard.score(report.question, report.answer(size), context=report.passages)]

    def fields(self, size: int) -> list[Verdict]:
        report = Report(10)
        answer = json.dumps({f"{stock.goods} in {stock.town}": stock.units for stock in report.facts[:size]})
        return [self.guard.score(report.question, answer, context=report.passages)]

    def rows(self, size: int) -> list[Verdict]:
        report = Report(10)
        rows = [f"| {stock.town} | {stock.goods} | {stock.units} |" for stock in report.facts[:size]]
        answer = "\n".join(["| Town | Goods | Units |", "|---|---|---|", *rows])
        return [self.guard.score(report.question, answer, context=report.passages)]

    def passages(self, size: int) -> list[Verdict]:
        report = Report(size)
        return [self.guard.score(report.question, report.answer(10), context=report.passages)]

    def tool_results(self, size: int) -> list[Verdict]:
        report = Report(size)
        messages: list[dict[str, Any]] = [{"role": "user", "content": report.question}]
        for number, passage in enumerate(report.passages):
            function = {"name": "look_up", "arguments": json.dumps({"page": number})}
            messages.append({"role": "assistant", "tool_calls": [{"id": str(number), "function": function}]})
            messages.append({"role": "tool", "tool_call_id": str(number), "content": passage})
        return [self.guard.score(messages, report.answer(10))]

    def streamed_claims(self, size: int) -> list[Verdict]:
        return self._stream(size, passages=10)

    def streamed_claims_on_long_sources(self, size: int) -> list[Verdict]:
        return self._stream(size, passages=50)

    def streamed_passages(self, size: int) -> list[Verdict]:
        return self._stream(10, passages=size)

    def clients(self, size: int) -> list[Verdict]:
        return asyncio.run(self._clients(size, stream=False))

    def streaming_clients(self, size: int) -> list[Verdict]:
        return asyncio.run(self._clients(size, stream=True))

    def _stream(self, claims: int, passages: int) -> list[Verdict]:
        report = Report(passages)
        self.server.answers[report.question] = report.answer(claims)
        *_, result = self.guard.stream(report.question, context=report.passages, policy=Trim())
        return [result.verdict]

    async def _clients(self, count: int, *, stream: bool) -> list[Verdict]:
        async def chat(client: httpx.AsyncClient) -> Verdict:
            report = Report(3)
            self.server.answers[report.question] = report.answer(3)
            body = {"messages": [{"role": "user", "content": report.question}], "context": report.passages}
            reply = await client.post("/v1/chat/completions", json=body | {"model": "writer", "stream": stream})
            last = [line for line in reply.raise_for_status().text.splitlines() if "{" in line][-1]
            return Verdict.model_validate(json.loads(last.removeprefix("data: "))["guard"])

        async with httpx.AsyncClient(base_url=self.proxy_url, timeout=120, verify=False, trust_env=False) as client:
            return await asyncio.gather(*(chat(client) for _ in range(count)))

    @contextmanager
    def serving(self) -> Iterator[None]:
        options = ServerOptions(policy="trim")
        with running.bound("127.0.0.1", 0, options) as listener:
            listener.listen()
            self.proxy_url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            proxy = running.server_for(create_app(self.guard, options), options)
            thread = threading.Thread(target=proxy.run, args=[[listener]], daemon=True)
            thread.start()
            try:
                yield
            finally:
                proxy.should_exit = True
                thread.join()


Scenario = Callable[[Bench, int], list[Verdict]]
# The examiner is asked about 64 claims at most, so more would make the ratios look better than they are.
SMALL_SIZES: dict[Scenario, int] = {
    Bench.claims: 6,
    Bench.fields: 6,
    Bench.rows: 6,
    Bench.passages: 5,
    Bench.tool_results: 5,
    Bench.streamed_claims: 6,
    Bench.streamed_claims_on_long_sources: 6,
    Bench.streamed_passages: 5,
    Bench.clients: 5,
    Bench.streaming_clients: 5,
}


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    requests: int
    tokens: int


def cost_of(bench: Bench, scenario: Scenario, size: int) -> Cost:
    """Run a scenario, and make sure that the examiner has confirmed each claim."""
    counts = bench.server.counts
    counts.clear()
    start, cpu_start = time.perf_counter(), time.process_time()
    verdicts = scenario(bench, size)
    cost = Cost(time.perf_counter() - start, time.process_time() - cpu_start, counts["requests"], counts["tokens"])
    for verdict in verdicts:
        assert verdict.status == "passed", verdict.explanation
        assert all("examiner" in claim.checked_by for claim in verdict.claims if claim.status != "no_claim")
    return cost


def _median_cost(bench: Bench, scenario: Scenario, size: int, rounds: int) -> Cost:
    costs = [cost_of(bench, scenario, size) for _ in range(rounds)]
    return Cost._make(map(statistics.median, zip(*costs, strict=True)))


def _tiny_model() -> tuple[Any, Any]:
    """Its tokenizer is trained on the questions, so that they have about as many tokens as for a real model."""
    questions = [pairs[0][0] for pairs in exercises().values()]
    texts = [message["content"] for question in questions for message in question.messages]
    core = ByteLevelBPETokenizer()
    core.train_from_iterator([*texts, *Report(50).passages], vocab_size=2_000, min_frequency=1, show_progress=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core._tokenizer, chat_template=_TEMPLATE)  # noqa: SLF001
    shape = {"hidden_size": 64, "intermediate_size": 256, "num_hidden_layers": 2, "num_attention_heads": 2}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=2_000, max_position_embeddings=32_768, **shape))
    return model.eval(), tokenizer


def main() -> None:
    by_name = {scenario.__name__: scenario for scenario in SMALL_SIZES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examiner", nargs="+", choices=EXAMINERS, default=EXAMINERS)
    parser.add_argument("--scenario", nargs="+", choices=by_name, default=list(by_name))
    parser.add_argument("--rounds", type=int, default=1, help="the median counts; a small size runs twice more")
    options = parser.parse_args()
    worst = 0.0
    print(f"{'':50}", *(f"{name:>24}" for name in Cost._fields))
    for examiner in options.examiner:
        bench = Bench(CachingServer(), examiner)
        with bench.serving():
            for name in options.scenario:
                scenario = by_name[name]
                size = SMALL_SIZES[scenario]
                gc.freeze()  # a full collection of the libraries' objects would fall on one run or another by chance
                small = _median_cost(bench, scenario, size, options.rounds + 2)
                large = _median_cost(bench, scenario, 10 * size, options.rounds)
                cells = []
                for low, high in zip(small, large, strict=True):
                    cells.append(f"{round(low, 2):>7} {round(high, 2):>7} {high / low:>7.1f}x")
                    worst = max(worst, high / low)
                print(f"{f'{examiner}: {size} to {10 * size} {name}':50}", *cells, flush=True)
    sys.exit(worst > LIMIT)


if __name__ == "__main__":
    main()
