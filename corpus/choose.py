"""Chooses the corpus's questions from the public sets: `python corpus/choose.py DATA WORK`.

The order interleaves the sources, so a run that is stopped early is still balanced.
"""

import json
import sys
from itertools import cycle
from pathlib import Path
from typing import Any

from rfs_guardrail.evaluation.split import is_test, place

DOMAINS = {
    "hotpotqa": "multi-hop",
    "2wiki": "multi-hop",
    "math500": "maths",
    "arc_challenge": "science",
    "minerva": "science",
    "svamp": "svamp",
    "gsm8k": "gsm8k",
}
ROUND = ["hotpotqa", "math500", "arc_challenge", "2wiki", "math500", "hotpotqa", "arc_challenge", "minerva", "hotpotqa"]
Row = dict[str, Any]


def read(data: Path, source: str) -> list[Row]:
    rows = map(json.loads, (data / "questions" / f"{source}.jsonl").read_text("utf-8").split("\n")[:-1])
    usable = [row for row in rows if len(row["question"]) < 600 and row.get("level", 3) >= 3]
    if source == "minerva":  # its other answers are formulas in free notation, which cannot be matched reliably
        usable = [{**row, "tolerance": 0.05} for row in usable if is_number(row["gold"])]
    usable.sort(key=lambda row: place(row["id"], "order"))
    return [{**row, "source": source, "domain": DOMAINS[source]} for row in usable]


def is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def thinking_questions(data: Path) -> list[Row]:
    """81 questions with 4 samples, half of them test questions, then questions with one."""
    pools = {source: read(data, source) for source in set(ROUND)}
    chosen = []
    for index, source in zip(range(81 + 720), cycle(ROUND), strict=False):
        repeated = index < 81
        row = next((row for row in pools[source] if not repeated or is_test(row["id"]) == (index % 2 == 0)), None)
        if row:
            pools[source].remove(row)
            chosen.append({**row, "samples": 4 if repeated else 1})
    return chosen


def main(data: Path, out: Path) -> None:
    pairs = zip(read(data, "svamp")[:130], read(data, "gsm8k"), strict=False)
    thinking = thinking_questions(data)
    files = {
        "repeated": [row for row in thinking if row["samples"] > 1],
        "single": [row for row in thinking if row["samples"] == 1],
        "word-problems": [row for pair in pairs for row in pair],
    }
    for name, rows in files.items():
        (out / f"{name}.questions").write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
