"""Writes the files for trying `calibrate` on a model as if it were new: `python corpus/unseen.py DATA WORK`.

unlabelled.jsonl has 400 train questions with no gold answers. test.jsonl has SmolLM3's labelled answers to 150 test
questions. For a model that has no switch for thinking, the files that end in -other have the questions of both.
"""

import json
import sys
from itertools import cycle, islice
from pathlib import Path

import choose
from policies.sampling import FROM_MEMORY, asking, fact_questions

from rfs_guardrail.records.files import read_rows
from rfs_guardrail.research.fitting.split import is_test

QUESTIONS = 400
TESTED_SAMPLES = ("-s0", "-s1")


def unlabelled(data: Path) -> list[dict]:
    def is_usable(row: dict) -> bool:
        return not is_test(row["id"]) and not choose.DATED.search(row["question"])

    pools = {source: filter(is_usable, choose.read(data, source)) for source in choose.FACTS_ROUND}
    records = [asking(next(pools[source]), FROM_MEMORY) for source in islice(cycle(choose.FACTS_ROUND), QUESTIONS)]
    return [record.model_dump(include={"id", "messages"}) for record in records]


def without_the_switch(rows: list[dict]) -> list[dict]:
    system = {"role": "system", "content": FROM_MEMORY.removesuffix(" /no_think")}
    return [row | {"messages": [system, row["messages"][1]]} for row in rows]


def main(data: Path, work: Path) -> None:
    tested = {record.id: record.model_dump(exclude_none=True) for record in fact_questions(data)}
    samples = [row for _, row in read_rows(Path(__file__).parent / "policies" / "samples.jsonl.gz")]
    samples = [row for row in samples if row["id"].endswith(TESTED_SAMPLES)]
    files = {
        "unlabelled": unlabelled(data),
        "test": [tested[row["group"]] | row for row in samples if row["group"] in tested],
        "unlabelled-other": without_the_switch(unlabelled(data)),
        "test-other": without_the_switch(list(tested.values())),
    }
    for name, rows in files.items():
        (work / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
