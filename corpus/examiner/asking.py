"""Puts the questions in a queue to a model: `python corpus/examiner/asking.py WORK MODEL`.

The other scripts ask a `Recorded` examiner, which answers from WORK and queues what is missing there. Each answer is
saved as it comes, so the work can be stopped at any time. Several of these can serve one queue.
"""

import hashlib
import json
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock, Timeout

from rfs_guardrail.capture.attention import slabs
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.checks.examining.examiner import ExaminerReply, Question, Topic
from rfs_guardrail.checks.examining.local import Branch, Depth, LocalExaminer
from rfs_guardrail.model.loading import load
from rfs_guardrail.settings import Settings

MODELS = {
    "smollm3-3b": "HuggingFaceTB/SmolLM3-3B",
    "smollm2-1.7b": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "smollm2-360m": "HuggingFaceTB/SmolLM2-360M-Instruct",
    "smollm2-135m": "HuggingFaceTB/SmolLM2-135M-Instruct",
}
DEPTH = 0.6  # of the state that is kept
PROBED = ("sources", "claim", "report", "field", "call")  # the topics whose token is not needed


def key_of(question: Question) -> str:
    return hashlib.sha256(json.dumps(question.messages).encode()).hexdigest()[:20]


class Recorded:
    """An examiner that gives a model's saved answers. `shallow` names the topics whose token is not needed."""

    def __init__(self, work: Path, model: str, queue: str, shallow=(), *, attention: bool = False) -> None:
        self.name = self.identity = MODELS[model]
        self.folder = work / model
        self.queue = self.folder / "queue" / f"{queue}.jsonl"
        self.queue.parent.mkdir(parents=True, exist_ok=True)
        self.shallow, self.attention = set(shallow), attention
        self.queued = set(self.queue.read_text().splitlines()) if self.queue.exists() else set()
        self.missing = 0

    def expect(self, questions) -> None:
        """Nothing can be started early here."""

    def ask(self, questions) -> list[ExaminerReply]:
        replies = [self.saved(question) for question in questions]
        missing = defaultdict(list)
        for question, reply in zip(questions, replies, strict=True):
            if reply is None:
                missing[question.topic].append(question.text)
                self.missing += 1
        for topic, texts in missing.items():
            job = {"topic": vars(topic), "texts": texts, "token": topic.name not in self.shallow}
            line = json.dumps(job | {"attention": self.attention})
            if line not in self.queued:
                self.queued.add(line)
                with self.queue.open("a") as file:
                    file.write(line + "\n")
        return [reply or ExaminerReply(failure="it is still in the queue") for reply in replies]

    def saved(self, question: Question) -> ExaminerReply | None:
        return saved_reply(self.folder, question, token=question.topic.name not in self.shallow)


def saved_reply(folder: Path, question: Question, *, token: bool) -> ExaminerReply | None:
    path = folder / f"{key_of(question)}.npz"
    if not path.exists():
        return None
    with np.load(path) as file:
        if token and not file["token"]:
            return None
        return ExaminerReply(state=file["state"] if file["state"].size else None, **json.loads(str(file["reply"])))


class Watched(Branch):
    """Also keeps where the deciding token looks, as [layers, heads, tokens]."""

    def __init__(self) -> None:
        super().__init__(keeps=False)
        self.looks = []

    def attend(self, layer, rule, queries, keys, values):
        [(_, _, weights)] = slabs(rule, queries[:, -1:], self._after_prefix(layer, keys, values)[0])
        self.looks.append(weights[:, 0].half().numpy())
        return super().attend(layer, rule, queries, keys, values)


class Watching(LocalExaminer):
    def new_branch(self) -> Branch:
        self.branches.append(Watched())
        return self.branches[-1]


def answer(examiner: Watching, folder: Path, job: dict) -> int:
    """Save the answers to what is missing of a job, and return the tokens that it took."""
    topic = Topic(**job["topic"] | {"examples": tuple(map(tuple, job["topic"]["examples"]))})
    questions = [Question(topic, text) for text in dict.fromkeys(job["texts"])]
    questions = [question for question in questions if not saved_reply(folder, question, token=job["token"])]
    layer = round(DEPTH * examiner.reader.card.depth)
    examiner.depths, examiner.branches = {topic.name: Depth(layer, job["token"])}, []
    replies = examiner.ask(questions)
    for number, (question, reply) in enumerate(zip(questions, replies, strict=True)):
        fields = {name: value for name, value in vars(reply).items() if name != "state"}
        arrays = {"state": () if reply.state is None else reply.state, "reply": json.dumps(fields)}
        if job["attention"]:
            arrays["attention"] = np.stack(examiner.branches[number].looks[:layer])
        partial = folder / f"{key_of(question)}.partial.npz"
        np.savez(partial, token=job["token"], **arrays)
        partial.replace(folder / f"{key_of(question)}.npz")
    return sum(reply.prompt_tokens for reply in replies)


def serve_one(examiner: Watching, folder: Path, done: set[str]) -> bool:
    """Answer the first job that nobody else is at. Queues are served in the order of their names."""
    for queue in sorted((folder / "queue").glob("*.jsonl")):
        for line in queue.read_text().splitlines(keepends=True):
            if line in done or not line.endswith("\n"):
                continue
            try:
                with FileLock(folder / "locks" / hashlib.sha256(line.encode()).hexdigest(), timeout=0):
                    start, tokens = time.monotonic(), answer(examiner, folder, json.loads(line))
            except Timeout:
                continue
            done.add(line)
            if tokens:
                print(
                    time.strftime("%X"), queue.stem, f"{tokens} tokens in {time.monotonic() - start:.0f} s", flush=True
                )
                return True
    return False


def main(work: Path, model: str, *, waits: bool) -> None:
    torch.set_num_threads(1)
    examiner, done = Watching(Reader(*load(MODELS[model], "int8"), Settings())), set()
    while True:
        if not serve_one(examiner, work / model, done):
            if not waits:
                return
            time.sleep(2)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], waits="--wait" in sys.argv[3:])
