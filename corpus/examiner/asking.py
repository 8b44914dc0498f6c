"""Puts the questions in a queue to a model: `python corpus/examiner/asking.py WORK [MODEL]`.

A job is a few prompts that start alike. They are read in one pass, in which every shared token appears once. Each
job's answers are saved as it ends, so the work can be stopped at any time, and the queue can change meanwhile.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import torch
from transformers import DynamicCache

from rfs_guardrail.model.loading import load

MODEL = "HuggingFaceTB/SmolLM3-3B"
DEPTHS = (0.6, 0.8)


def shared_start(sequences: list[list[int]]) -> list[int]:
    start = []
    for tokens in zip(*sequences, strict=False):
        if len(set(tokens)) > 1:
            break
        start.append(tokens[0])
    return start


class Tree:
    """Token sequences with their shared starts merged. A node attends to its ancestors and to itself."""

    def __init__(self, sequences: list[list[int]]) -> None:
        self.tokens: list[int] = []
        self.paths: list[list[int]] = []
        nodes: dict[tuple[int, int], int] = {}
        for sequence in sequences:
            path: list[int] = []
            parent = -1
            for token in sequence:
                if (parent, token) not in nodes:
                    nodes[parent, token] = len(self.tokens)
                    self.tokens.append(token)
                parent = nodes[parent, token]
                path.append(parent)
            self.paths.append(path)

    def layout(self, cached: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The nodes' positions and their additive mask, when `cached` tokens come before them all."""
        size = len(self.tokens)
        positions = torch.zeros(size, dtype=torch.long)
        mask = torch.full((size, cached + size), -torch.inf)
        mask[:, :cached] = 0
        for path in self.paths:
            columns = torch.tensor(path) + cached
            for depth, node in enumerate(path):
                positions[node] = cached + depth
                mask[node, columns[: depth + 1]] = 0
        return positions[None], mask[None, None]


class Asker:
    """Asks a model. It keeps the opening of the last job, since the next one often starts in the same way."""

    def __init__(self, model, tokenizer) -> None:
        self.model = model
        self.tokenizer = tokenizer
        self.layers = [round(depth * model.config.num_hidden_layers) for depth in DEPTHS]
        self.cache = DynamicCache()
        self.opening: list[int] = []

    def encode(self, prompt: dict) -> list[int]:
        system = prompt["system"]
        if "/system_override" in self.tokenizer.chat_template:  # SmolLM3 would add today's date and its own header
            system += " /system_override"
        messages = [{"role": "system", "content": system}]
        for user, reply in prompt.get("turns", ()):
            messages += [{"role": "user", "content": user}, {"role": "assistant", "content": reply}]
        messages.append({"role": "user", "content": prompt["user"]})
        text = self.tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
        return self.tokenizer.encode(text, add_special_tokens=False)

    @torch.inference_mode()
    def ask(self, prompts: list[dict]) -> dict[str, np.ndarray]:
        """Return the log-probability of each prompt's words, and the states at its deciding token."""
        sequences = [self.encode(prompt) for prompt in prompts]
        opening = shared_start([sequence[:-1] for sequence in sequences])
        cached = len(shared_start([opening, self.opening]))
        surplus = self.cache.get_seq_length() - cached
        if surplus:
            self.cache.crop(-surplus)
        tree = Tree([sequence[cached:] for sequence in sequences])
        positions, mask = tree.layout(cached)
        deciding = torch.tensor([path[-1] for path in tree.paths])
        output = self.model(
            input_ids=torch.tensor([tree.tokens]),
            position_ids=positions,
            attention_mask=mask,
            past_key_values=self.cache,
            logits_to_keep=deciding,
            output_hidden_states=True,
        )
        self.opening = opening
        log_probs = output.logits[0].float().log_softmax(-1)
        chosen = np.full((len(prompts), max(len(prompt["words"]) for prompt in prompts)), -np.inf, np.float32)
        for row, prompt in enumerate(prompts):
            for column, word in enumerate(prompt["words"]):
                chosen[row, column] = log_probs[row, self.tokenizer.encode(word, add_special_tokens=False)[0]]
        states = torch.stack([output.hidden_states[layer][0, deciding] for layer in self.layers], 1)
        return {
            "log_probs": chosen,  # [prompts, words]
            "states": states.float().numpy(),  # [prompts, depths, width]
            "layers": np.array(self.layers),
            "tokens": np.array(len(tree.tokens)),
        }


def next_job(work: Path) -> dict | None:
    for queue in sorted((work / "queue").glob("*.jsonl")):
        for line in queue.read_text("utf-8").splitlines():
            job = json.loads(line)
            if not (work / "answers" / f"{job['key']}.npz").exists():
                return job
    return None


def main(work: Path, name: str) -> None:
    torch.set_num_threads(1)
    (work / "answers").mkdir(exist_ok=True)
    asker = Asker(*load(name, "int8"))
    while job := next_job(work):
        start = time.monotonic()
        answers = asker.ask(job["prompts"])
        partial = work / "partial.npz"
        np.savez(partial, model=name, **answers)
        partial.replace(work / "answers" / f"{job['key']}.npz")
        seconds = time.monotonic() - start
        print(time.strftime("%X"), job["name"], f"{answers['tokens']} tokens in {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2] if len(sys.argv) > 2 else MODEL)
