"""Prints what each policy delivered, from outcomes.jsonl and labels.jsonl: `python corpus/policies/tables.py`.

It runs no model. The intervals come from resampling questions.
"""

import json
import sys
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parent.parent))

from measure import heading, row

from rfs_guardrail.research.fitting.metrics import estimate

HERE = Path(__file__).parent
UNGUARDED = "`Flag()`"
COLUMNS = ("Right", "Wrong", "Declined", "Wrong, % of no guard's", "Right ones kept, %", "Tokens written, %")


def read(name: str) -> list[dict]:
    return [json.loads(line) for line in (HERE / name).read_text("utf-8").splitlines()]


def percent(part: np.ndarray, total: np.ndarray) -> str:
    found = estimate(lambda rows: 100 * part[rows].sum() / total[rows].sum(), np.arange(len(part)).astype(str))
    return f"{found.value:.0f} ({found.low:.0f} to {found.high:.0f})"


def table(name: str, runs: list[dict], labels: dict[tuple[str, str], str]) -> None:
    def labels_of(policy: str) -> np.ndarray:
        answers = [(run["id"], run["outcomes"][policy]["answer"]) for run in runs]
        return np.array(["declined" if answer is None else labels[key, answer] for key, answer in answers])

    def tokens_of(policy: str) -> np.ndarray:
        return np.array([run["outcomes"][policy]["tokens"] for run in runs])

    heading(f"{name}: {len(runs)} questions", "Policy", *COLUMNS)
    before = labels_of(UNGUARDED)
    for policy in runs[0]["outcomes"]:
        after = labels_of(policy)
        row(
            policy.replace("|", "\\|"),
            *((after == label).sum() for label in ("right", "wrong", "declined")),
            percent(after == "wrong", before == "wrong"),
            percent((after == "right") & (before == "right"), before == "right"),
            percent(tokens_of(policy), tokens_of(UNGUARDED)),
        )

    statuses = np.array([run["outcomes"][UNGUARDED]["status"] for run in runs])
    heading("The first answers' verdicts", "Answers", "Flagged", "Unscored", "Passed")
    for label in ("wrong", "right", "declined"):
        row(label, *(((before == label) & (statuses == one)).sum() for one in ("flagged", "unscored", "passed")))


def main() -> None:
    runs = read("outcomes.jsonl")
    labels = {(one["id"], one["answer"]): one["label"] for one in read("labels.jsonl")}
    everyday = {question["id"] for question in read("passages.jsonl") if question["sort"] == "everyday"}
    passages = [run for run in runs if run["set"] == "passages"]
    table("All passages", passages, labels)
    table("Everyday passages", [run for run in passages if run["id"] in everyday], labels)
    table("Hard passages", [run for run in passages if run["id"] not in everyday], labels)
    table("Facts", [run for run in runs if run["set"] == "facts"], labels)


if __name__ == "__main__":
    main()
