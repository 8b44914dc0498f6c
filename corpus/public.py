"""The public traces and solutions that the shipped profiles are fitted and tested on."""

from pathlib import Path

from rfs_guardrail.evaluation.split import is_test, place
from rfs_guardrail.trace.record_files import read_records
from rfs_guardrail.trace.records import Record

# How many records of the train side are fitted on. Reading them all would take hours on a CPU.
TRACES = {
    "frames_qwen3-8b": 999,
    "frames_qwen3-14b": 999,
    "frames_r1-distill-qwen-14b": 120,
    "frames_r1-distill-qwen-7b": 60,
    "gsm8k_r1-distill-qwen-32b": 60,
}
STEPS = {"processbench_gsm8k": 999, "mr_gsm8k": 600, "processbench_math": 150, "bigbench_arithmetic": 50}
STEPS_FOR_SMOLLM3 = {"processbench_gsm8k": 70, "mr_gsm8k": 70}


def side(data: Path, name: str, *, test: bool) -> list[Record]:
    path = data / ("traces" if name in TRACES else "steps") / f"{name}.jsonl"
    records = [record for record in read_records(path) if is_test(record.question_key) == test]
    records.sort(key=lambda record: place(str(record.id), "order"))
    return [record.model_copy(update={"domain": name}) for record in records]


def train(data: Path, sizes: dict[str, int]) -> list[Record]:
    return [record for name, size in sizes.items() for record in side(data, name, test=False)[:size]]
