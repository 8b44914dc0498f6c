"""The corpus, public traces and solutions that the shipped profiles are fitted and tested on."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import choose
from pack import unpack

from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.capture.store import EvidenceStore
from rfs_guardrail.checks.grounding.detector import GroundingDetector
from rfs_guardrail.checks.recall.quiz import Quiz
from rfs_guardrail.checks.recall.weights import CueWeights, using
from rfs_guardrail.errors import ProfileError
from rfs_guardrail.model.loading import load
from rfs_guardrail.records.files import read_records, read_rows
from rfs_guardrail.records.record import Record
from rfs_guardrail.research.fitting.example import Example
from rfs_guardrail.research.fitting.gathering import gather
from rfs_guardrail.research.fitting.split import is_test, place
from rfs_guardrail.scoring.measurer import Measurer
from rfs_guardrail.scoring.planner import Planner
from rfs_guardrail.settings import DType, Helpers, Settings
from rfs_guardrail.signals.toolbox import Toolbox

HERE = Path(__file__).parent
SHIPPED = HERE.parent / "rfs_guardrail" / "scoring" / "profiles"
MODELS = {"smollm3": "HuggingFaceTB/SmolLM3-3B", "smollm2": "HuggingFaceTB/SmolLM2-360M-Instruct"}
# How many records of the train side are fitted on. Reading them all would take hours on a CPU.
TRACES = {
    "frames_qwen3-8b": 999,
    "frames_qwen3-14b": 999,
    "frames_r1-distill-qwen-14b": 70,
    "frames_r1-distill-qwen-7b": 30,
    "gsm8k_r1-distill-qwen-32b": 40,
}
STEPS = dict.fromkeys(["processbench_gsm8k", "mr_gsm8k", "processbench_math", "bigbench_arithmetic"])  # all of each
FACTS = ("facts", "facts-brief", "facts-plain")
HARD = ("hard-maths", "hard-science")
# How many records of the train side, and of the test side.
OTHERS = {"recall/evouna": (500, 300), "chat/halueval_general": (220, 150)}
STEPS_FOR_SMOLLM3 = {"processbench_gsm8k": 40, "mr_gsm8k": 70}
RAGTRUTH = ("ragtruth_qa", "ragtruth_summary", "ragtruth_data")
LEFT_OUT = "gsmarena"  # the one domain of quintd that is tested. None of quintd is fitted on.


def side(data: Path, name: str, *, test: bool) -> list[Record]:
    path = data / ("" if "/" in name else "traces" if name in TRACES else "steps") / f"{name}.jsonl"
    records = [record for record in read_records(path) if is_test(record.question_key) == test]
    records.sort(key=lambda record: place(str(record.id), "order"))
    return [record.model_copy(update={"domain": name}) for record in records]


def train(data: Path, sizes: Mapping[str, int | None]) -> list[Record]:
    """ProcessBench and MR-GSM8K share questions, spelled a little differently, so those are found by their hash."""
    tested = {record.question_hash for record in side(data, "processbench_gsm8k", test=True)}
    records = (record for name, size in sizes.items() for record in side(data, name, test=False)[:size])
    return [record for record in records if record.question_hash not in tested]


def twins(*, test: bool) -> list[Record]:
    """Well-known facts, each with a right reply and a wrong one."""
    rows = [row for _, row in read_rows(HERE / "twins.jsonl", answered=False, quiet=True)]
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


def grounded(data: Path, name: str, split: str, sources: int) -> list[Record]:
    """All the answers to so many sources of a set in `grounded/`."""
    groups = defaultdict(list)
    for record in read_records(data / f"grounded/{name}.jsonl"):
        if record.model_extra["split"] == split and (name != "quintd" or LEFT_OUT in str(record.id)):
            groups[record.group].append(record)
    return [record for key in sorted(groups, key=lambda key: place(key, "order"))[:sources] for record in groups[key]]


def path_of(name: str, folder: Path) -> Path:
    """Where the fitted file of this name lies in a folder of profiles."""
    if name == "recall":
        return folder / "recall" / "weights.json"
    if name.startswith("grounded-"):
        return folder / "grounding" / f"{name.removeprefix('grounded-')}.json"
    return folder / f"{name}.json"


class Library:
    """The examples of each shipped profile. Each is read by its model once, and no profile is needed for that.

    `fitted` is the folder with the grounding detectors and the cues' weights that the checks are to use. For a trial
    run, `stand_in` takes the place of both readers, and `limit` keeps so many right and so many wrong answers of a set.
    """

    def __init__(
        self,
        data: Path,
        work: Path,
        fitted: Path = SHIPPED,
        *,
        dtype: DType = "auto",
        stand_in: str | None = None,
        limit: int | None = None,
    ) -> None:
        self.data, self.work, self.fitted = data, work, fitted
        self.dtype, self.stand_in, self.limit = dtype, stand_in, limit
        self._weights: CueWeights | None = None
        self._readers: dict[str, Reader] = {}
        self._measurers: dict[str, Measurer] = {}
        self._examples: dict[tuple[object, ...], Example | None] = {}
        self._files: dict[str, list[Record]] = {}

    def reader(self, name: str) -> Reader:
        model = self.stand_in or MODELS[_stem(name)]
        if model not in self._readers:
            self._readers[model] = Reader(*load(model, self.dtype), Settings())
        return self._readers[model]

    def store(self, name: str) -> EvidenceStore:
        return EvidenceStore(self.work / f"{_stem(name)}.evidence")

    def detector(self, name: str) -> GroundingDetector:
        return GroundingDetector.model_validate_json(self._fitted_file(name))

    def use(self, weights: CueWeights) -> None:
        """Check answers with these weights from now on."""
        self._weights = weights
        self._examples.clear()

    def corpus(self, *files: str, test: bool) -> list[Record]:
        """One side of the labelled answers in these files."""
        records = (record for file in files for record in self.unpacked(file))
        return [record for record in records if is_test(record.question_key) == test and record.correct is not None]

    def unpacked(self, file: str) -> list[Record]:
        """All answers in one of the corpus's files, with their questions."""
        path = self.work / f"{file}.jsonl"
        if not path.exists():
            choose.main(self.data, self.work)
            for packed in HERE.glob("*.jsonl.gz"):
                if not (self.work / packed.stem).exists():
                    unpack(packed, self.work / packed.stem)
        if file not in self._files:
            self._files[file] = list(read_records(path))
        return self._files[file]

    def answers(self, name: str, *, test: bool) -> list[Example]:
        """The everyday answers that a profile's main detector is fitted or tested on."""
        if name == "portable":
            parts = ("smollm3-3b", "smollm3-3b-plain", "proxy-smollm2-360m-plain")
            return [e for part in parts for e in self.answers(part, test=test)] + self.chat(test=test)
        if name == "smollm2-360m":
            return self.worked(name, test=test)
        if name == "proxy-smollm2-360m-plain":
            return self.read(name, twins(test=test)) + self.read(name, self.others("recall/evouna", test=test))
        records = self.corpus(*FACTS, test=test)
        if name == "smollm3-3b-plain":
            records += self.corpus(*HARD, test=test)
        if not name.endswith("logprobs"):
            records = [record for record in records if _thinks(record) != name.endswith("plain")]
        return self._read_corpus(name, records)

    def multi_hop(self, name: str, *, test: bool) -> list[Example]:
        """SmolLM3's answers to questions that rest on a chain of facts."""
        records = self.corpus("smollm3", "further", test=test)
        return self._read_corpus(name, [record for record in records if record.domain == "multi-hop"])

    def worked(self, name: str, *, test: bool) -> list[Example]:
        """What the detector for worked answers is fitted or tested on: maths, science and multi-hop questions."""
        if name.startswith("proxy"):
            return self.read(name, side(self.data, "frames_qwen3-8b", test=True) if test else train(self.data, TRACES))
        return self._read_corpus(name, self.corpus(_stem(name), test=test))

    def others(self, file: str, *, test: bool) -> list[Record]:
        return side(self.data, file, test=test)[: OTHERS[file][test]]

    def chat(self, *, test: bool) -> list[Example]:
        """Ordinary requests, with answers that people found sound."""
        records = self.others("chat/halueval_general", test=test)
        return self.read("proxy", [record for record in records if record.correct])

    def steps(self, name: str) -> list[Example]:
        return self.read(name, train(self.data, STEPS_FOR_SMOLLM3 if _stem(name) == "smollm3" else STEPS))

    def read(self, name: str, records: list[Record]) -> list[Example]:
        """Measure records with a profile's reader. Those that cannot be checked in full are left out."""
        records = self.limited(records)

        def key(record: Record) -> tuple[object, ...]:
            return _stem(name), record.id, bool(record.logprobs)

        new = [record for record in records if key(record) not in self._examples]
        if new:
            weights = self._weights or CueWeights.model_validate_json(self._fitted_file("recall"))
            with using(weights):
                found = list(gather(self._measurer(name), new, self.store(name)))
            self._examples |= dict.fromkeys(map(key, new))
            self._examples |= {key(example.record): example for example in found if example}
        return [example for record in records if (example := self._examples[key(record)])]

    def limited(self, records: list[Record]) -> list[Record]:
        """In a trial run, keep only the shortest right answers and the shortest wrong ones."""
        if self.limit is None:
            return records
        by_length = sorted(records, key=lambda record: len(record.response or "".join(record.steps or ())))
        right = [record for record in by_length if not record.wrong]
        wrong = [record for record in by_length if record.wrong]
        return right[: self.limit] + wrong[: self.limit]

    def _read_corpus(self, name: str, records: list[Record]) -> list[Example]:
        """Read the corpus's answers as the reader's own; or, for a proxy profile, as a server would send them."""
        changes: dict[str, object] = {}
        if not name.endswith("logprobs"):
            changes["logprobs"] = None
        if name.startswith("proxy"):
            changes["prompt"] = None
        else:
            changes["model"] = self.reader(name).card.name
        return self.read(name, [record.model_copy(update=changes) for record in records])

    def _measurer(self, name: str) -> Measurer:
        stem = _stem(name)
        if stem not in self._measurers:
            reader = self.reader(name)
            detector = self.detector("grounded-smollm3-3b" if stem == "smollm3" else "grounded-smollm2-360m")
            planner = Planner(reader, replace(reader.plan, all_heads=False), detector, shallow=False)
            self._measurers[stem] = Measurer(reader, planner, Quiz(reader), Toolbox(reader, Helpers()), (), ())
        return self._measurers[stem]

    def _fitted_file(self, name: str) -> bytes:
        path = path_of(name, self.fitted)
        if not path.exists():
            raise ProfileError(f"{path} is needed, and is not there. Fit {name} too, or give no names.")
        return path.read_bytes()


def _thinks(record: Record) -> bool:
    return bool(re.match(r"<think>\s*[^<\s]", record.response or ""))


def _stem(name: str) -> str:
    return "smollm3" if "smollm3" in name else "smollm2"
