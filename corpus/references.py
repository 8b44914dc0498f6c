"""Measures the exact checks of references: python corpus/references.py [--split train] [--show]

references.jsonl has model-written, model-labelled twins: a `sound` answer, and mostly a `wrong` one with one change.
No model is needed, but `--reader MODEL` gives the whole verdict instead, with no examiner. `--ragtruth FILE` counts
the findings on RAGTruth's sound answers to questions, and on copies of them in which one cited number is changed.
"""

import argparse
import json
import random
import re
from collections import Counter, defaultdict
from pathlib import Path

from rfs_guardrail.chat.formats import THINK
from rfs_guardrail.chat.prompt import from_rendered
from rfs_guardrail.chat.trace import from_response
from rfs_guardrail.checks.references.review import check_references
from rfs_guardrail.checks.sorting.survey import survey
from rfs_guardrail.records.record import Record

TWINS = Path(__file__).with_suffix(".jsonl")


def rows_of(path: Path, split: str) -> list[dict]:
    rows = map(json.loads, path.read_text("utf-8").splitlines())
    return [row for row in rows if row["split"] == split]


def record_of(row: dict, response: str) -> Record:
    given = {key: row[key] for key in ("question", "messages", "context", "source_names") if key in row}
    return Record(response=response, **given)


def findings_on(record: Record) -> list[str]:
    trace = from_response(from_rendered(""), record.response, THINK, "paragraphs")
    return [finding.sentence for finding in check_references(survey(record, trace).exchange(), trace).findings]


def measure_twins(split: str, reader: str | None, every: int, show: bool) -> None:
    guard = None
    if reader:
        from rfs_guardrail import Guard

        guard = Guard(reader, examiner=None)
    counts = defaultdict(Counter)
    for row in rows_of(TWINS, split)[::every]:
        for side in [side for side in ("wrong", "sound") if side in row]:
            record = record_of(row, row[side])
            if guard:
                (verdict,) = guard.score_batch([record])
                status, said = verdict.status, [verdict.explanation]
            else:
                said = findings_on(record)
                status = "flagged" if said else "not flagged"
            counts[row["check"], side][status] += 1
            is_right = status == "flagged" if side == "wrong" else status in ("passed", "not flagged")
            if show and not is_right:
                print(row["id"], side, status, repr(row[side]), *said, sep="\n    ")
    for (check, side), statuses in counts.items():
        print(f"{check:9}{side:6}{statuses['flagged']:4} of {statuses.total():3} flagged", dict(statuses))


def measure_ragtruth(path: Path, split: str, show: bool) -> None:
    counts = Counter()
    for row in [row for row in rows_of(path, split) if row["correct"]]:
        response, rng = row["response"], random.Random(row["id"])
        marks = list(re.finditer(r"(?<=[Pp]assage )[123]\b", response))
        said = findings_on(record_of(row, response))
        counts.update({"sound": 1, "sound that cite": bool(marks), "sound flagged": bool(said)})
        if show and said:
            print(row["id"], *said, sep="\n    ")
        if marks and not said:
            mark = rng.choice(marks)
            # Passages often overlap, so another one is not always a wrong one.
            for name, number in (("absent", "7"), ("other", rng.choice(sorted({*"123"} - {mark[0]})))):
                changed = response[: mark.start()] + number + response[mark.end() :]
                counts.update({name: 1, f"{name} flagged": bool(findings_on(record_of(row, changed)))})
    print(dict(counts))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", default="test")
    parser.add_argument("--reader")
    parser.add_argument("--every", type=int, default=1, help="take only every so many twins")
    parser.add_argument("--ragtruth", type=Path)
    parser.add_argument("--show", action="store_true")
    options = parser.parse_args()
    if options.ragtruth:
        measure_ragtruth(options.ragtruth, options.split, options.show)
    else:
        measure_twins(options.split, options.reader, options.every, options.show)
