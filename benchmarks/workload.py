"""Models, traces and timing that the benchmarks share."""

import argparse
import math
import random
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast, Qwen3Config

from rfs_guardrail import Guard
from rfs_guardrail.model.loading import load
from rfs_guardrail.settings import DEFAULT_MODEL

RANDOM_NARROW = "random-narrow"
QUESTION = "Who was the maternal grandfather of the king who founded Eton College, and where was he born?"
# As many heads in a layer as Qwen3-8B, since they decide what pooling holds; but a CPU can read 32,000 tokens.
NARROW = {
    "vocab_size": 1_024,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 16,
    "max_position_embeddings": 40_960,
}
WORDS = "so the sum of both parts is then twice that number and we check it again with another value".split()  # noqa: SIM905


def parser(description: str | None, model: str = DEFAULT_MODEL) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description)
    made.add_argument("--model", default=model, help=f"a model's name; or {RANDOM_NARROW} (no download)")
    made.add_argument("--dtype", default="auto")
    made.add_argument("--device", default="auto")
    made.add_argument("--layers", type=int, help="of a random model; fewer make a quick check")
    return made


def model_of(options: argparse.Namespace) -> tuple[Any, Any]:
    if options.model != RANDOM_NARROW:
        return load(options.model, options.dtype, options.device)
    shape = NARROW | ({"num_hidden_layers": options.layers} if options.layers else {})
    dtype = "float32" if options.dtype == "auto" else options.dtype
    return random_model(shape, dtype, "cpu" if options.device == "auto" else options.device)


def random_model(shape: dict[str, int], dtype: str, device: str) -> tuple[Any, Any]:
    """Make a Qwen3 with random weights right on a device, and a tokenizer for it."""
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(Qwen3Config(**shape), dtype=dtype)
    return model.eval(), _word_tokenizer(shape["vocab_size"])


def name_of(options: argparse.Namespace, folder: str) -> str:
    """For another process to load. A random model is saved in the folder."""
    if options.model != RANDOM_NARROW:
        return str(options.model)
    for part in model_of(options):
        part.save_pretrained(folder)
    return folder


def _word_tokenizer(size: int) -> Any:
    """Every tenth id is a blank line, so that random text has steps."""
    known = ["<think>", "</think>", "\n", ".", " ", *(f" {word}" for word in dict.fromkeys(WORDS))]
    tokens = known + [f" w{index}" + "\n\n" * (index % 10 == 0) for index in range(len(known), size)]
    core = Tokenizer(models.WordLevel({token: index for index, token in enumerate(tokens)}, unk_token=" so"))
    core.pre_tokenizer = pre_tokenizers.Split(Regex(r"</?think>| ?\w+|\s|."), "isolated")
    core.decoder = decoders.Fuse()
    return PreTrainedTokenizerFast(tokenizer_object=core)


def trace_of(tokenizer: Any, tokens: int, steps: int) -> tuple[dict[str, str], list[int]]:
    """A record of about that size, nearly all of it response, and its ids."""
    prompt = f"{QUESTION}\n"
    chosen = random.Random(0).choices(WORDS, k=tokens)

    def record(count: int) -> str:
        parts = [" ".join(chosen[i * count // steps : (i + 1) * count // steps]) + "." for i in range(steps)]
        return "<think>\n" + "\n\n".join(parts[:-2]) + "\n</think>\n\n" + "\n\n".join(parts[-2:])

    excess = len(tokenizer.encode(prompt + record(tokens), add_special_tokens=False, verbose=False)) - tokens
    response = record(tokens - excess)
    return {"prompt": prompt, "response": response}, tokenizer.encode(prompt + response, add_special_tokens=False)


def words(count: int) -> str:
    """Random words, each of which is one token of a random model."""
    return " ".join(random.Random(0).choices(WORDS, k=count))


@torch.inference_mode()
def plain_pass(model: Any, ids: list[int]) -> None:
    """Run a forward pass that gives each token's log-probability."""
    inputs = torch.tensor([ids], device=model.device)
    logprobs = model(inputs, use_cache=False).logits[0, :-1].log_softmax(-1, dtype=torch.float32)
    logprobs.gather(1, inputs[0, 1:, None]).cpu()


def score(guard: Guard, record: dict[str, str]) -> None:
    (verdict,) = guard.score_batch([record])
    if verdict.risk is None:
        raise RuntimeError(verdict.summary)


def in_turns(
    plain: Callable[[], object], guarded: Callable[[], object], rounds: int, end: float = math.inf
) -> tuple[list[float], list[float]]:
    """Return the seconds of each. They take turns to go first, so that drift in the machine's speed falls on both.

    No further round starts once `time.monotonic()` is past `end`.
    """
    seconds: dict[Callable[[], object], list[float]] = {plain: [], guarded: []}
    for number in range(rounds):
        for work in (plain, guarded)[:: -1 if number % 2 else 1]:
            start = time.perf_counter()
            work()
            if torch.accelerator.is_available():
                torch.accelerator.synchronize()
            seconds[work].append(time.perf_counter() - start)
        if time.monotonic() > end:
            break
    return seconds[plain], seconds[guarded]


def compare(name: str, plain: Callable[[], object], guarded: Callable[[], object], rounds: int) -> None:
    plain_seconds, our_seconds = in_turns(plain, guarded, rounds)
    base, ours = statistics.median(plain_seconds), statistics.median(our_seconds)
    ratios = ", ".join(f"{mine / theirs:.3f}" for mine, theirs in zip(our_seconds, plain_seconds, strict=True))
    print(f"{name}: plain {base:.2f} s, with a verdict {ours:.2f} s, ratio {ours / base:.3f} (rounds: {ratios})")
