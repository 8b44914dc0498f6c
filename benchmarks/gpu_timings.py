"""The timings that gpu.py prints. Each sets our work beside plain transformers on the same weights."""

import statistics
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import transformers
import workload

from rfs_guardrail import Evidence, Guard, Sampling, Settings
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.capture.rescoring import rescore
from rfs_guardrail.checks.examining.examiner import Question, Topic
from rfs_guardrail.checks.examining.local import LocalExaminer
from rfs_guardrail.decoding.batch import decode
from rfs_guardrail.decoding.completion import Completion
from rfs_guardrail.model.devices import working_on
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import trace_of

RESCORING_AIM = 1.10
WRITING_AIM = 1.05
TOKENS_IN_A_STEP = 40
CLAIMS = 8
SAMPLING = {"temperature": 1.0, "top_k": 50}
ROW = "{:<34}{:>8}{:>10}{:>10}{:>8}{:>14}{:>10}{:>9}"


class Setup(NamedTuple):
    shape: dict[str, int]
    dtype: str
    device: str
    lengths: tuple[int, ...]
    written: int
    """The tokens that are written, at the end of each length."""
    most_rounds: int
    seconds_for_a_row: float
    """After this, no further round starts."""


QWEN3_8B = {
    "vocab_size": 151_936,
    "hidden_size": 4_096,
    "intermediate_size": 12_288,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 40_960,
}
FULL = Setup(QWEN3_8B, "bfloat16", "cuda", (1_000, 8_000, 32_000), written=200, most_rounds=7, seconds_for_a_row=15)
TINY = Setup(workload.NARROW, "float32", "cpu", (200,), written=8, most_rounds=1, seconds_for_a_row=0)


class Comparison(NamedTuple):
    name: str
    plain: Callable[[], object]
    ours: Callable[[], object]
    aim: float | None = None


def rescoring(guard: Guard, setup: Setup, tokens: int) -> Iterator[Comparison]:
    """Set a verdict, and then the reader's part of it, beside a forward pass with log-probabilities."""
    reader, steps = guard.scorer.reader, max(tokens // TOKENS_IN_A_STEP, 3)
    record, ids = workload.trace_of(reader.tokenizer, tokens, steps)
    trace = trace_of(Record.of(record), reader.dialect)

    def plain() -> None:
        workload.plain_pass(reader.model, ids)

    def read() -> None:
        ((_, outcome),) = rescore(reader, [trace], guard.scorer.planner.full)
        _expect_evidence(outcome)

    yield Comparison(f"re-scoring {steps} steps", plain, lambda: workload.score(guard, record), RESCORING_AIM)
    yield Comparison("  the reader's pass alone", plain, read)


def writing(guard: Guard, setup: Setup, tokens: int) -> Iterator[Comparison]:
    """Both read a prompt and sample as many tokens. The tap also gathers its evidence."""
    reader, written = guard.scorer.reader, min(setup.written, tokens // 2)
    prompt = reader.dialect.prompt(workload.words(tokens - written))
    sampling = Sampling(max_new_tokens=written, seed=0, **SAMPLING)
    inputs = _row(reader, reader.tokenizer.encode(prompt.text, add_special_tokens=False))

    def plain() -> None:
        reader.model.generate(inputs, max_new_tokens=written, do_sample=True, eos_token_id=None, **SAMPLING)

    def tapped() -> None:
        completion = Completion(reader, prompt, sampling, lean=True)
        for _ in decode(reader, [completion]):
            pass
        _expect_evidence(completion.result[1])
        if completion.written != written:
            raise RuntimeError(f"The tap wrote {completion.written} tokens in place of {written}.")

    yield Comparison(f"writing the last {written} with the tap", plain, tapped, WRITING_AIM)


def examining(guard: Guard, setup: Setup, tokens: int) -> Iterator[Comparison]:
    """Set questions on several claims beside one pass over as many tokens as their sources and the claims have."""
    reader, topic, sources = guard.scorer.reader, Topic("sources", ()), workload.words(tokens)
    questions = [Question(topic, f"{sources} w{100 + number} {workload.words(15)}") for number in range(CLAIMS)]
    examiner = LocalExaminer(reader)

    def ask() -> int:
        replies = examiner.ask(questions)
        if failures := [reply.failure for reply in replies if reply.failure]:
            raise RuntimeError(failures[0])
        return sum(reply.prompt_tokens for reply in replies)

    inputs = _row(reader, [0] * ask())

    @torch.inference_mode()
    def plain() -> None:
        reader.model(inputs, use_cache=False, logits_to_keep=1).logits.cpu()

    yield Comparison(f"examining {CLAIMS} claims", plain, ask)


def run(setup: Setup, lengths: list[int] | None, end: float) -> bool:
    """Print a row for each comparison, and return whether all were made. None starts after `end`."""
    model, tokenizer = workload.random_model(setup.shape, setup.dtype, setup.device)
    guard = Guard(model, tokenizer, examiner=None, settings=Settings(cache_mb=0))  # each round reads all of the text
    machine = torch.cuda.get_device_name() if setup.device == "cuda" else "The CPU, so the figures mean nothing"
    print(f"{machine}; torch {torch.__version__}; transformers {transformers.__version__}; {setup.dtype}")
    print("Times are medians. Both sides run with cuDNN's attention off. The peak is ours, with the weights.")
    print(ROW.format("", "tokens", "plain ms", "ours ms", "ratio", "aim", "peak GB", "rounds"), flush=True)
    complete = True
    for tokens in lengths or setup.lengths:
        for kind in (rescoring, writing, examining):
            try:
                _time_kind(kind(guard, setup, tokens), setup, tokens, end)
            except TimeoutError:
                print(f"{kind.__name__} at {tokens:,} tokens: left out, to keep the deadline", flush=True)
                complete = False
            except Exception:  # noqa: BLE001  the other rows and the tests still tell something
                print(f"{kind.__name__} at {tokens:,} tokens: FAILED\n{traceback.format_exc()}", flush=True)
                complete = False
    return complete


def _time_kind(comparisons: Iterator[Comparison], setup: Setup, tokens: int, end: float) -> None:
    if time.monotonic() > end:
        raise TimeoutError
    with working_on([setup.device]):
        for comparison in comparisons:
            print(_timed_row(comparison, setup, tokens, end), flush=True)


def _timed_row(comparison: Comparison, setup: Setup, tokens: int, end: float) -> str:
    on_card = setup.device == "cuda"
    comparison.plain()  # the first run of each loads kernels and takes memory from the driver
    if on_card:
        torch.cuda.reset_peak_memory_stats()
    comparison.ours()
    peak = f"{torch.cuda.max_memory_allocated() / 1e9:.1f}" if on_card else "-"

    end = min(end, time.monotonic() + setup.seconds_for_a_row)
    plain, ours = workload.in_turns(comparison.plain, comparison.ours, setup.most_rounds, end)
    plain_ms, our_ms = (1000 * statistics.median(seconds) for seconds in (plain, ours))
    ratio, aim = our_ms / plain_ms, "-"
    if comparison.aim:
        aim = f"{comparison.aim:.2f} {'met' if ratio <= comparison.aim else 'missed'}"
    times = (f"{plain_ms:,.0f}", f"{our_ms:,.0f}", f"{ratio:.3f}")
    return ROW.format(comparison.name, f"{tokens:,}", *times, aim, peak, len(ours))


def _row(reader: Reader, ids: list[int]) -> torch.Tensor:
    return torch.tensor([ids], device=reader.model.device)


def _expect_evidence(outcome: Any) -> None:
    if not isinstance(outcome, Evidence):
        raise outcome
    outcome.check_finite()
