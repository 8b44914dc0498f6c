"""Peak memory of a verdict beside a plain forward pass that keeps no logits, each in a process of its own."""

import argparse
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch
import workload

from rfs_guardrail import Guard


def peak(options: argparse.Namespace, guarded: bool) -> float:
    """In GB: of the GPU if the model is on one, else of the process."""
    model, tokenizer = workload.model_of(options)
    record, ids = workload.trace_of(tokenizer, options.tokens, options.steps)
    if guarded:
        (verdict,) = Guard(model, tokenizer).score_batch([record])
        if verdict.risk is None:
            raise RuntimeError(verdict.summary)
    else:
        with torch.inference_mode():
            model(torch.tensor([ids], device=model.device), use_cache=False, logits_to_keep=1)
    if model.device.type == "cuda":
        return torch.cuda.max_memory_allocated() / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def main() -> None:
    parser = workload.parser(__doc__)
    parser.add_argument("--tokens", type=int, default=8_000)
    parser.add_argument("--steps", type=int, default=200)
    options = parser.parse_args()
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        plain, guarded = pool.map(peak, [options] * 2, [False, True])
    size = f"{options.tokens} tokens in {options.steps} steps"
    print(f"{size}: plain {plain:.2f} GB, with a verdict {guarded - plain:+.2f} GB, ratio {guarded / plain:.2f}")


if __name__ == "__main__":
    main()
