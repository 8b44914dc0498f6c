"""Prints tables of docs/quality.md: `python corpus/examiner/tables.py DATA WORK EXAMINER [SET ...]`.

EXAMINER is a model in asking.py; `probe`, for SmolLM3 with its shipped probes; or `none`. What WORK lacks is queued.
"""

import sys
from pathlib import Path

import numpy as np
from answers import TESTED_ON, measured, scorer_with
from asking import PROBED, Recorded
from measure import heading, row

from rfs_guardrail.checks.examining.entrance import shipped_entrances, take_test
from rfs_guardrail.research.fitting import metrics


def scorer_for(name: str, work: Path, queue: str) -> tuple:
    if name == "none":
        return scorer_with(None), None
    if name == "probe":
        examiner = Recorded(work, "smollm3-3b", queue, shallow=PROBED)
        return scorer_with(examiner, shipped_entrances()[0]), examiner
    examiner = Recorded(work, name, queue)
    return scorer_with(examiner, take_test(examiner)), examiner


def is_flagged(record, verdict) -> bool:
    """A wrong extraction counts only if one of its wrong fields is among those that are doubted."""
    paths = getattr(record, "wrong_paths", None)
    if paths:
        return any(claim.status == "doubted" and claim.path in paths for claim in verdict.claims)
    return verdict.status == "flagged"


def set_row(name: str, records: list, verdicts: list) -> None:
    wrong = np.array([record.wrong for record in records])
    groups = np.array([record.group or record.id for record in records])
    risks = np.array([verdict.risk or 0 for verdict in verdicts])
    flagged = np.array([is_flagged(*pair) for pair in zip(records, verdicts, strict=True)])
    unchecked = np.array([verdict.cause == "no_evidence" and verdict.status != "flagged" for verdict in verdicts])
    ranking = ["", ""]
    if 0 < wrong.mean() < 1:
        auroc = metrics.estimate(lambda rows: metrics.auroc(wrong[rows], risks[rows]), groups)
        ranking = [auroc, metrics.f1(wrong, flagged)]
    counts = [count for side in (wrong, ~wrong) for count in (side.sum(), flagged[side].sum(), unchecked[side].sum())]
    row(name, *ranking, *counts)


def main(data: Path, work: Path, name: str, sets: list[str]) -> dict:
    heading(name, "Set", "AUROC", "F1", "Wrong", "flagged", "unchecked", "Right", "flagged", "unchecked")
    found = {}
    for set_name in sets or TESTED_ON:
        scorer, examiner = scorer_for(name, work, f"30-{set_name}")
        records = TESTED_ON[set_name](data, work)
        found[set_name] = records, [scorer.judge(one) for one in measured(scorer, records)]
        if examiner and examiner.missing:
            print(f"{examiner.missing} questions on {set_name} are in the queue. Run asking.py, and then this again.")
        set_row(set_name, *found[set_name])
    for family in ("ragtruth", "memerag"):
        if parts := [pair for set_name, pair in found.items() if set_name.startswith(family)]:
            set_row(family, *([one for part in parts for one in part[side]] for side in (0, 1)))
    return found


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], sys.argv[4:])
