"""The corpus, public traces and solutions that the shipped profiles are fitted and tested on."""

import re
from pathlib import Path

from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.capture.store import EvidenceStore
from rfs_guardrail.model.loading import load
from rfs_guardrail.records.files import read_records, read_rows
from rfs_guardrail.records.record import Record
from rfs_guardrail.research.fitting.example import Example
from rfs_guardrail.research.fitting.gathering import gather
from rfs_guardrail.research.fitting.split import is_test, place
from rfs_guardrail.scoring.scorer import Scorer
from rfs_guardrail.settings import Settings

MODELS = {"smollm3": "HuggingFaceTB/SmolLM3-3B", "smollm2": "HuggingFaceTB/SmolLM2-360M-Instruct"}
# How many records of the train side are fitted on. Reading them all would take hours on a CPU.
TRACES = {
    "frames_qwen3-8b": 999,
    "frames_qwen3-14b": 999,
    "frames_r1-distill-qwen-14b": 70,
    "frames_r1-distill-qwen-7b": 30,
    "gsm8k_r1-distill-qwen-32b": 40,
}
STEPS = {"processbench_gsm8k": 999, "mr_gsm8k": 600, "processbench_math": 60, "bigbench_arithmetic": 50}
FACTS = ("facts", "facts-brief", "facts-plain")
HARD = ("hard-maths", "hard-science")
# How many records of the train side, and of the test side.
OTHERS = {"recall/evouna": (500, 300), "chat/halueval_general": (220, 150)}
STEPS_FOR_SMOLLM3 = {"processbench_gsm8k": 40, "mr_gsm8k": 70}


def side(data: Path, name: str, *, test: bool) -> list[Record]:
    path = data / ("" if "/" in name else "traces" if name in TRACES else "steps") / f"{name}.jsonl"
    records = [record for record in read_records(path) if is_test(record.question_key) == test]
    records.sort(key=lambda record: place(str(record.id), "order"))
    return [record.model_copy(update={"domain": name}) for record in records]


def train(data: Path, sizes: dict[str, int]) -> list[Record]:
    """ProcessBench and MR-GSM8K share questions, spelled a little differently, so those are found by their hash."""
    tested = {record.question_hash for record in side(data, "processbench_gsm8k", test=True)}
    records = (record for name, size in sizes.items() for record in side(data, name, test=False)[:size])
    return [record for record in records if record.question_hash not in tested]


def twins(*, test: bool) -> list[Record]:
    """Well-known facts, each with a right reply and a wrong one."""
    rows = [row for _, row in read_rows(Path(__file__).with_name("twins.jsonl"), answered=False, quiet=True)]
    return [
        Record(
            id=f"{row['id']}-{which}",
            group=row["id"],
            question=row["question"],
            response=row[which],
            correct=which == "right",
            domain="twins",
            words=row["words"],
        )
        for row in rows
        if is_test(row["id"]) == test
        for which in ("right", "wrong")
    ]


class Library:
    """The examples of each shipped profile. Each is read by its model once."""

    def __init__(self, data: Path, work: Path) -> None:
        self.data, self.work = data, work
        self._scorers: dict[str, Scorer] = {}
        self._examples: dict[tuple[object, ...], Example | None] = {}

    def scorer(self, name: str) -> Scorer:
        stem = _stem(name)
        if stem not in self._scorers:
            self._scorers[stem] = Scorer(Reader(*load(MODELS[stem]), Settings()))
        return self._scorers[stem]

    def corpus(self, *files: str, test: bool) -> list[Record]:
        """One side of the labelled answers in these files."""
        records = (record for file in files for record in read_records(self.work / f"{file}.jsonl"))
        return [record for record in records if is_test(record.question_key) == test and record.correct is not None]

    def answers(self, name: str, *, test: bool) -> list[Example]:
        """What a profile's main detector is fitted or tested on."""
        if name == "portable":
            parts = ("smollm3-3b", "smollm3-3b-plain", "proxy-smollm2-360m-plain")
            return [e for part in parts for e in self.answers(part, test=test)] + self.chat(test=test)
        if name == "smollm2-360m":
            return self.worked(name, test=test)
        if name == "proxy-smollm2-360m-plain":
            return self.read(name, twins(test=test) + self.others("recall/evouna", test=test))
        records = self.corpus(*FACTS, *HARD * (name == "smollm3-3b-plain"), test=test)
        if name.startswith("proxy"):  # as a server's reply, which has no prompt in the reader's template
            dropped = {"prompt": None} | ({} if name.endswith("logprobs") else {"logprobs": None})
            records = [record.model_copy(update=dropped) for record in records]
        if not name.endswith("logprobs"):
            records = [record for record in records if _thinks(record) != name.endswith("plain")]
        return self.read(name, records)

    def worked(self, name: str, *, test: bool) -> list[Example]:
        """What the detector for worked answers is fitted or tested on: maths, science and multi-hop questions."""
        if name.startswith("proxy"):
            return self.read(name, side(self.data, "frames_qwen3-8b", test=True) if test else train(self.data, TRACES))
        return self.read(name, self.corpus(_stem(name), test=test))

    def others(self, file: str, *, test: bool) -> list[Record]:
        return side(self.data, file, test=test)[: OTHERS[file][test]]

    def chat(self, *, test: bool) -> list[Example]:
        """Ordinary requests, with answers that people found sound."""
        return self.read(
            "proxy", [record for record in self.others("chat/halueval_general", test=test) if record.correct]
        )

    def steps(self, name: str) -> list[Example]:
        return self.read(name, train(self.data, STEPS_FOR_SMOLLM3 if _stem(name) == "smollm3" else STEPS))

    def read(self, name: str, records: list[Record]) -> list[Example]:
        stem = _stem(name)

        def key(record: Record) -> tuple[object, ...]:
            return stem, record.id, bool(record.logprobs)

        if new := [record for record in records if key(record) not in self._examples]:
            found = gather(self.scorer(name), new, EvidenceStore(self.work / f"{stem}.evidence"))
            self._examples |= dict.fromkeys(map(key, new))
            self._examples |= {key(example.record): example for example in found if example}
        return [example for record in records if (example := self._examples[key(record)])]


def _thinks(record: Record) -> bool:
    return bool(re.match(r"<think>\s*[^<\s]", record.response or ""))


def _stem(name: str) -> str:
    return "smollm3" if "smollm3" in name else "smollm2"
