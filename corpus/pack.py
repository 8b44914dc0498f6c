"""The corpus holds no question text. `pack` strips it from labelled samples, and `unpack` puts it back.

python corpus/pack.py pack WORK/NAME.jsonl corpus/NAME.jsonl.gz
python corpus/pack.py unpack corpus/NAME.jsonl.gz WORK/NAME.jsonl
"""

import gzip
import json
import sys
from pathlib import Path

from rfs_guardrail.records.files import read_records, read_rows
from rfs_guardrail.research.labelling.novelty import asking_for_novelty, solutions_of
from rfs_guardrail.research.labelling.sampling import posed

KEPT = {
    "schema_version",
    "id",
    "group",
    "source",
    "domain",
    "model",
    "response",
    "finish_reason",
    "tokens",
    "correct",
    "claws_class",
    "step_votes",
    "sampling",
    "labelled_by",
    "logprobs",
    "start_temperature",
}


def pack(labelled: Path, out: Path) -> None:
    rows = sorted(
        (record.model_dump(include=KEPT, exclude_none=True) for record in read_records(labelled)),
        key=lambda row: row["id"],
    )
    for row in rows:
        if "logprobs" in row:  # each token with its own value, and then those of the likeliest five
            row["logprobs"] = [
                [e["token"], *(round(one["logprob"], 2) for one in (e, *e["top_logprobs"]))] for e in row["logprobs"]
            ]
    out.write_bytes(gzip.compress("".join(json.dumps(row) + "\n" for row in rows).encode(), mtime=0))


def unpack(packed: Path, out: Path) -> None:
    """The questions are those that choose.py wrote to the same folder."""
    questions = [record for path in out.parent.glob("*.questions") for record in read_records(path)]
    questions = [asking_for_novelty(record, 1) if solutions_of(record) else record for record in questions]
    asked = {record.id: posed(record).model_dump(exclude_none=True) for record in questions}
    rows = [asked.get(row["id"].rpartition("-s")[0], asked.get(row["group"])) | row for _, row in read_rows(packed)]
    for row in rows:
        if "logprobs" in row:
            row["logprobs"] = [
                {"token": token, "logprob": own, "top_logprobs": [{"logprob": value} for value in top]}
                for token, own, *top in row["logprobs"]
            ]
    out.write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")


if __name__ == "__main__":
    {"pack": pack, "unpack": unpack}[sys.argv[1]](*map(Path, sys.argv[2:]))
