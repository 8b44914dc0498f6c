"""Has SmolLM3-3B answer each question four times: `python corpus/policies/sampling.py DATA WORK facts|passages`.

The samples and their evidence are kept in WORK, so the script can be stopped, and goes on where it was.
"""

import json
import sys
from itertools import cycle, islice
from pathlib import Path

import torch

sys.path.append(str(Path(__file__).parent.parent))

import choose

from rfs_guardrail import Guard, Sampling
from rfs_guardrail.records.record import Record
from rfs_guardrail.research.fitting.split import is_test
from rfs_guardrail.research.labelling.sampling import SampleRun

HERE = Path(__file__).parent
SAMPLES = 4
FACTS = 150
WIDTH = 40
SAMPLING = Sampling(max_new_tokens=96, seed=0)
FROM_PASSAGES = "Answer from the passages, in one or two short sentences. If they do not tell, say so. /no_think"
FROM_MEMORY = "Answer in one or two short sentences. /no_think"


def fact_questions(data: Path) -> list[Record]:
    """Test questions that no other file of the corpus has."""
    taken = {row["id"] for rows in choose.fact_questions(data).values() for row in rows}

    def is_fresh(row: dict) -> bool:
        return is_test(row["id"]) and row["id"] not in taken and not choose.DATED.search(row["question"])

    pools = {source: filter(is_fresh, choose.read(data, source)) for source in choose.FACTS_ROUND}
    return [asking(next(pools[source]), FROM_MEMORY) for source in islice(cycle(choose.FACTS_ROUND), FACTS)]


def passage_questions() -> list[Record]:
    lines = (HERE / "passages.jsonl").read_text("utf-8").splitlines()
    return [asking(json.loads(line), FROM_PASSAGES) for line in lines]


def asking(row: dict, system: str) -> Record:
    messages = [{"role": "system", "content": system}, {"role": "user", "content": row["question"]}]
    return Record(id=row["id"], messages=messages, context=row.get("context"), gold=row["gold"])


def questions_of(data: Path, name: str) -> list[Record]:
    return fact_questions(data) if name == "facts" else passage_questions()


def main(data: Path, work: Path, name: str) -> None:
    torch.set_num_threads(1)
    reader = Guard(dtype="int8", examiner=None).scorer.reader
    for sample in SampleRun(questions_of(data, name), work / f"{name}.jsonl", SAMPLES).run(reader, SAMPLING, WIDTH):
        print(sample, flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
