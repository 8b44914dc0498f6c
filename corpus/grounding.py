"""Measures a shipped detector for grounded answers: `python corpus/grounding.py DATA NAME`."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from library import HERE, MODELS, RAGTRUTH, grounded
from measure import heading, row

from rfs_guardrail import Guard
from rfs_guardrail.records.record import Record
from rfs_guardrail.research.evaluation.spans import character_counts, span_measures
from rfs_guardrail.research.fitting import metrics
from rfs_guardrail.research.fitting.example import Example
from rfs_guardrail.scoring.profile import shipped, shipped_grounding
from rfs_guardrail.scoring.submission import Submission

TESTED = dict(zip(RAGTRUTH, (30, 40, 12), strict=True)) | {"quintd": 12}


def pairs(form: str, split: str = "test") -> Iterator[Record]:
    for pair in map(json.loads, (HERE / "grounded-pairs.jsonl").read_text("utf-8").splitlines()):
        if (pair["form"], pair["split"]) == (form, split):
            shared = {"group": pair["id"], "messages": pair["messages"], "context": pair.get("context")}
            for which in ("right", "wrong"):
                yield Record(id=f"{pair['id']}/{which}", response=pair[which], correct=which == "right", **shared)


def scored(guard: Guard, records: list[Record]) -> tuple[list[Example], list]:
    """Answers that are not compared with their sources count too, with the verdict that they get."""
    found = [one for start in range(0, len(records), 32) for one in _scored(guard, records[start : start + 32])]
    return [Example(record, one.measurement) for record, one in found], [one.verdict for _, one in found]


def _scored(guard: Guard, records: list[Record]) -> Iterator[tuple]:
    return zip(records, guard.scorer.score([Submission(record) for record in records]), strict=True)


def set_row(label: str, examples: list[Example], verdicts: list) -> None:
    wrong, groups = np.array([one.wrong for one in examples]), np.array([one.record.group for one in examples])
    risks, flagged = np.array([v.risk or 0 for v in verdicts]), np.array([v.status == "flagged" for v in verdicts])
    novelty = [found.novelty if (found := one.measured.review.grounding) else 0 for one in examples]
    row(
        label,
        f"{len(wrong)} ({wrong.sum()})",
        str(metrics.estimate(lambda rows: metrics.auroc(wrong[rows], risks[rows]), groups)),
        metrics.auroc(wrong, np.array([len(one.record.response) for one in examples])),
        metrics.auroc(wrong, np.array(novelty)),
        *(metrics.share(flagged[wrong]), metrics.share(flagged[~wrong]), metrics.f1(wrong, flagged)),
        span_measures(character_counts(examples, verdicts))["span_f1"](np.arange(len(wrong))),
    )


def measure(guard: Guard, data: Path, sizes: dict[str, int]) -> None:
    heading("Minimal pairs", "Sources", "Wrong flagged", "Right flagged", "AUROC")
    for form in ("passages", "tool_result"):
        examples, verdicts = scored(guard, list(pairs(form)))
        wrong, flagged = np.array([one.wrong for one in examples]), np.array([v.status == "flagged" for v in verdicts])
        counts = (f"{flagged[side].sum()} of {side.sum()}" for side in (wrong, ~wrong))
        row(form, *counts, metrics.auroc(wrong, np.array([verdict.risk or 0 for verdict in verdicts])))
    columns = ("Number (wrong)", "AUROC", "Length", "Overlap", "Wrong flagged", "Right flagged", "F1", "Span F1")
    heading("Labelled answers", "Set", *columns)
    found = {name: scored(guard, grounded(data, name, "test", size)) for name, size in sizes.items()}
    if tasks := [found[name] for name in RAGTRUTH if name in found]:
        set_row("ragtruth", *([one for task in tasks for one in task[part]] for part in (0, 1)))
    for name, (examples, verdicts) in found.items():
        set_row(name, examples, verdicts)


def main(data: Path, name: str) -> None:
    if name == "smollm3-3b":  # reading the labelled sets would take it hours
        measure(Guard(MODELS["smollm3"]), data, {})
    elif name == "smollm2-360m":
        measure(Guard(MODELS["smollm2"]), data, TESTED)
    elif name == "portable":
        by_wording = shipped()["portable"].model_copy(update={"grounding": shipped_grounding()[-1]})
        measure(Guard(MODELS["smollm2"], profile=by_wording), data, TESTED)
    else:
        sys.exit(f"No detector is named {name}. Choose portable, smollm2-360m or smollm3-3b.")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
