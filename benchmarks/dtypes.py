"""How far narrow weights move the scores: the same records, read in a wide dtype and then in each narrow one."""

import argparse
import gc
from itertools import islice
from pathlib import Path

import numpy as np

from rfs_guardrail import Guard, Verdict
from rfs_guardrail.model.loading import load
from rfs_guardrail.model.packed import dtype_name
from rfs_guardrail.records.files import read_rows
from rfs_guardrail.settings import DEFAULT_MODEL


def verdicts(name: str, dtype: str, records: list[object]) -> tuple[str, list[Verdict]]:
    model, tokenizer = load(name, dtype, "cpu")
    return dtype_name(model), Guard(model, tokenizer).score_batch(records)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--records", type=int)
    parser.add_argument("--against", default="float32", choices=["float32", "bfloat16"])
    parser.add_argument("--dtypes", nargs="+", default=["int8"], choices=["packed", "int8"])
    options = parser.parse_args()
    records = [record for _, record in islice(read_rows(options.file), options.records)]
    _, wide = verdicts(options.model, options.against, records)
    for dtype in options.dtypes:
        gc.collect()
        name, narrow = verdicts(options.model, dtype, records)
        pairs = [pair for pair in zip(wide, narrow, strict=True) if pair[0].risk is not None]
        print(f"{name}: {len(pairs)} records; the status changed for {sum(a.status != b.status for a, b in pairs)}")
        for key in ("risk", "rfs", "perplexity", "entropy"):
            values = np.array([[(one.signals | {"risk": one.risk})[key] for one in pair] for pair in pairs], float)
            if len(moved := np.abs(np.diff(values[np.isfinite(values).all(1)]))):
                print(f"  {key}: moved {moved.mean():.4f}, at most {moved.max():.4f}; {(moved >= 0.02).sum()} by 0.02")


if __name__ == "__main__":
    main()
