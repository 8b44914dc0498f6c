"""What a verdict costs beside plain generation, and beside a plain forward pass with log-probabilities."""

from typing import Any

import torch
import workload

from rfs_guardrail import Guard


def generating(guard: Guard, model: Any, tokenizer: Any, tokens: int, rounds: int) -> None:
    """Both decode greedily, and the same number of tokens."""
    options: dict[str, Any] = {"max_new_tokens": tokens, "thinking_budget": tokens * 3 // 4, "temperature": 0}
    attempt = guard.generate(workload.QUESTION, **options).attempts[0]
    if attempt.verdict.risk is None:
        raise SystemExit(f"No verdict was computed, so there is nothing to time: {attempt.verdict.summary}")
    turn = [{"role": "user", "content": workload.QUESTION}]
    text = f"{workload.QUESTION}\n\n"
    if tokenizer.chat_template:
        text = tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True)
    inputs = tokenizer(text, add_special_tokens=False, return_tensors="pt").to(model.device)
    length = dict.fromkeys(("min_new_tokens", "max_new_tokens"), attempt.completion_tokens + 1)  # with the end of turn
    model.generate(**inputs, max_new_tokens=4, do_sample=False, use_cache=True)
    workload.compare(
        f"generating {attempt.completion_tokens} tokens",
        lambda: model.generate(**inputs, **length, do_sample=False, use_cache=True),
        lambda: guard.generate(workload.QUESTION, **options),
        rounds,
    )


def rescoring(guard: Guard, model: Any, tokenizer: Any, tokens: int, rounds: int) -> None:
    steps = max(tokens // 40, 3)
    record, ids = workload.trace_of(tokenizer, tokens, steps)
    inputs = torch.tensor([ids], device=model.device)

    @torch.inference_mode()
    def plain() -> None:
        logprobs = model(inputs, use_cache=False).logits[0, :-1].log_softmax(-1, dtype=torch.float32)
        logprobs.gather(1, inputs[0, 1:, None]).cpu()

    def guarded() -> None:
        (verdict,) = guard.score_batch([record])
        if verdict.risk is None:
            raise SystemExit(verdict.summary)

    plain()
    workload.compare(f"re-scoring {len(ids)} tokens in {steps} steps", plain, guarded, rounds)


def main() -> None:
    parser = workload.parser(__doc__)
    parser.add_argument("--generate", type=int, nargs="*", default=[], metavar="TOKENS")
    parser.add_argument("--rescore", type=int, nargs="*", default=[], metavar="TOKENS")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if not options.generate and not options.rescore:
        parser.error("give --generate or --rescore with a number of tokens")
    model, tokenizer = workload.model_of(options)
    guard = Guard(model, tokenizer)
    for tokens in options.generate:
        generating(guard, model, tokenizer, tokens, options.rounds)
    for tokens in options.rescore:
        rescoring(guard, model, tokenizer, tokens, options.rounds)


if __name__ == "__main__":
    main()
