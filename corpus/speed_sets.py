"""Writes the test answers that the benchmarks of dtypes and of stopping early read.

python corpus/speed_sets.py DATA WORK
"""

import json
import sys
from pathlib import Path

from library import side, twins

from rfs_guardrail.records.record import Record

HERE = Path(__file__).parent


def pairs() -> list[Record]:
    rows = map(json.loads, (HERE / "grounded-pairs.jsonl").read_text("utf-8").splitlines())
    return [
        Record(messages=row["messages"], context=row["context"], response=row[which])
        for row in rows
        if row["split"] == "test" and row.get("context")
        for which in ("right", "wrong")
    ]


def main(data: Path, work: Path) -> None:
    work.mkdir(parents=True, exist_ok=True)
    sums, passages = side(data, "processbench_gsm8k", test=True), side(data, "grounded/ragtruth_qa", test=True)
    sets = {"mixed": [*pairs()[:40], *twins(test=True)[:40], *sums[:10], *passages[:10]]}
    for name, records in (("sums", sums), ("passages", passages)):
        sets[name] = [record for wrong in (False, True) for record in [r for r in records if r.wrong == wrong][:25]]
    for name, records in sets.items():
        (work / f"{name}.jsonl").write_text("".join(one.model_dump_json(exclude_none=True) + "\n" for one in records))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
