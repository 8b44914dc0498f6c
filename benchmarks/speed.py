"""What a verdict costs beside plain generation, and beside a plain forward pass with log-probabilities."""

import statistics
import time
import timeit
from collections.abc import Iterator
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
import workload
from transformers import StoppingCriteria

from rfs_guardrail import Guard, Result, Settings
from rfs_guardrail.capture.evidence import Evidence
from rfs_guardrail.capture.rescoring import rescore
from rfs_guardrail.capture.totals import Totals
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import trace_of
from rfs_guardrail.scoring.submission import Submission


class Lockstep(StoppingCriteria):
    """After each token of plain `generate`, advances the Guard's stream and times it apart."""

    def __init__(self, events: Iterator[object]) -> None:
        self.events, self.tokens, self.seconds = events, 0, 0.0
        self.result: Result | None = None

    def __call__(self, input_ids: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
        self.tokens += 1
        input_ids[0, -1].item()  # waits for the device
        start = time.perf_counter()
        if isinstance(event := next(self.events, None), Result):
            self.result = event
        self.seconds += time.perf_counter() - start
        # The Guard also makes a pass after its last token, as the one that ends a turn does.
        done = self.result is not None and self.tokens > self.result.attempts[0].completion_tokens
        return torch.tensor([done], device=input_ids.device)


def generating(guard: Guard, model: Any, tokenizer: Any, tokens: int) -> None:
    """Both decode the same number of tokens greedily. They take turns, so drift in the machine's speed cancels."""
    turn, text = [{"role": "user", "content": workload.QUESTION}], f"{workload.QUESTION}\n\n"
    if tokenizer.chat_template:
        text = tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True)
    inputs = tokenizer(text, add_special_tokens=False, return_tensors="pt").to(model.device)
    plain = partial(model.generate, **inputs, do_sample=False, use_cache=True, eos_token_id=None)
    plain(max_new_tokens=2)
    ours = Lockstep(
        guard.stream(workload.QUESTION, max_new_tokens=tokens, thinking_budget=tokens * 4 // 5, temperature=0)
    )
    start = time.perf_counter()
    plain(max_new_tokens=2 * tokens, stopping_criteria=[ours])
    base = time.perf_counter() - start - ours.seconds
    if ours.result is None or ours.result.verdict.risk is None:
        raise SystemExit("No verdict was computed, so there is nothing to time.")
    written = ours.result.attempts[0].completion_tokens
    times = f"plain {base:.2f} s, with a verdict {ours.seconds:.2f} s, ratio {ours.seconds / base:.3f}"
    print(f"generating {written} tokens in {ours.tokens} passes: {times}", flush=True)


def rescoring(guard: Guard, model: Any, tokenizer: Any, tokens: int, rounds: int) -> None:
    steps = max(tokens // 40, 3)
    record, ids = workload.trace_of(tokenizer, tokens, steps)
    plain, guarded = partial(workload.plain_pass, model, ids), partial(workload.score, guard, record)
    workload.compare(f"re-scoring {len(ids)} tokens in {steps} steps", plain, guarded, rounds)


def after_the_pass(guard: Guard, tokenizer: Any, steps: int) -> None:
    """From the last logits to the verdict: gathering the evidence, every signal, and the profile."""
    record, _ = workload.trace_of(tokenizer, 5 * steps, steps)
    scorer, gathering, gather = guard.scorer, [], Totals.evidence

    def timed(*arguments: Any) -> Evidence:
        start = time.perf_counter()
        found = gather(*arguments)
        gathering.append(time.perf_counter() - start)
        return found

    with patch.object(Totals, "evidence", timed):
        ((_, evidence),) = rescore(scorer.reader, [trace_of(Record.of(record), scorer.reader.dialect)], scorer.plan)
    judge = partial(scorer.score, [Submission(record, read=(evidence.trace, evidence))])
    judging = statistics.median(timeit.repeat(judge, number=1, repeat=21))
    times = f"{1000 * gathering[0]:.0f} ms to gather and {1000 * judging:.0f} ms to judge"
    print(f"after the pass, {evidence.steps} steps, profile {judge()[0].verdict.profile}: {times}")


def main() -> None:
    parser = workload.parser(__doc__)
    parser.add_argument("--generate", type=int, nargs="*", default=[], metavar="TOKENS")
    parser.add_argument("--rescore", type=int, nargs="*", default=[], metavar="TOKENS")
    parser.add_argument("--rounds", type=int, default=3, help="of re-scoring; the median counts")
    parser.add_argument("--after", type=int, nargs="*", default=[], metavar="STEPS")
    options = parser.parse_args()
    if not options.generate + options.rescore + options.after:
        parser.error("give --generate, --rescore or --after with a number")
    model, tokenizer = workload.model_of(options)
    guard = Guard(model, tokenizer, examiner=None, settings=Settings(cache_mb=0))  # each round reads all the text
    for tokens in options.generate:
        generating(guard, model, tokenizer, tokens)
    for tokens in options.rescore:
        rescoring(guard, model, tokenizer, tokens, options.rounds)
    for steps in options.after:
        after_the_pass(guard, tokenizer, steps)


if __name__ == "__main__":
    main()
