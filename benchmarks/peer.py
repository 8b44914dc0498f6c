"""Times one method for peers.py, in float32 on a Linux CPU. It imports only what that method's environment has."""

import json
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

Run = Callable[[dict[str, str], list[int]], object]


def plain(model: Any, _: Any, **options: bool) -> Run:
    @torch.inference_mode()
    def run(_: dict[str, str], ids: list[int]) -> object:
        inputs = torch.tensor([ids])
        output = model(inputs, use_cache=False, **options)
        return output.logits[0, :-1].log_softmax(-1).gather(1, inputs[0, 1:, None])

    return run


def attentions(model: Any, tokenizer: Any) -> Run:
    model.set_attn_implementation("eager")
    return plain(model, tokenizer, output_attentions=True)


def verdict(model: Any, tokenizer: Any) -> Run:
    from rfs_guardrail import Guard, Settings

    guard = Guard(model, tokenizer, settings=Settings(cache_mb=0))
    return lambda record, _: float(guard.score_batch([record])[0].risk)


def polygraph(model: Any, tokenizer: Any) -> Run:
    """Its one attention-based estimator that reads given text. The others need its own generation."""
    from lm_polygraph import WhiteboxModel
    from lm_polygraph.estimators import AttentionScore
    from lm_polygraph.stat_calculators.attention_forward_pass import AttentionForwardPassCalculator

    model.set_attn_implementation("eager")
    tokenizer.chat_template = None  # the prompt is rendered already
    whitebox = WhiteboxModel(model, tokenizer)

    def run(record: dict[str, str], ids: list[int]) -> object:
        stats = {"greedy_tokens": [ids[len(tokenizer.encode(record["prompt"])) :]], "model": whitebox}
        return AttentionScore()(stats | AttentionForwardPassCalculator()(stats, [record["prompt"]], whitebox))

    return run


def gigabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9


def main(method: str, name: str, file: str, rounds: str) -> None:
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32),
        AutoTokenizer.from_pretrained(name),
    )
    run = {f.__name__: f for f in (plain, attentions, verdict, polygraph)}[method](model, tokenizer)
    run({"prompt": "Warm", "response": " up."}, tokenizer.encode("Warm up."))
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak of loading
    weights = gigabytes("VmRSS")
    for trace in json.loads(Path(file).read_text()):  # from short to long, so each peak is its own
        seconds = []
        for _ in range(int(rounds)):
            start = time.perf_counter()
            run(trace["record"], trace["ids"])
            seconds.append(time.perf_counter() - start)
        above = gigabytes("VmHWM") - weights
        print(
            f"{method}, {len(trace['ids'])} tokens: {min(seconds):.2f} s, {above:.2f} GB above the weights", flush=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
