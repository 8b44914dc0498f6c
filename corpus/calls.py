"""Measures the check of tool calls. No model is needed: python corpus/calls.py FOLDER [--split train] [--show]

FOLDER holds bfcl.jsonl and when2call.jsonl: records with `tools`, `correct` and `split`.
"""

import argparse
import json
import random
import re
import time
from collections import defaultdict
from pathlib import Path

from rfs_guardrail.chat.formats import THINK
from rfs_guardrail.chat.prompt import from_rendered
from rfs_guardrail.chat.trace import from_response
from rfs_guardrail.checks.calls.review import review_calls
from rfs_guardrail.checks.claims.beside_calls import beside_calls
from rfs_guardrail.checks.review import Review
from rfs_guardrail.records.record import Record
from rfs_guardrail.scoring.judge import judge
from rfs_guardrail.scoring.measurement import Measurement
from rfs_guardrail.scoring.profile import shipped
from rfs_guardrail.verdict import Verdict

PROFILE = shipped()["portable"]


def verdict_on(record: Record) -> Verdict | None:
    """Judge a record's calls as a Guard does, without any text beside them. None if it has no call."""
    prompt = from_rendered(record.question_text).offering(record.offered_tools)
    review = review_calls(record, from_response(prompt, record.response or "", THINK, "paragraphs"), THINK.tool_calls)
    if review is None:
        return None
    return judge(Measurement(beside_calls(review), review=Review("no_claims", settled=True), calls=review), PROFILE)


def with_slip(row: dict) -> dict | None:
    """Change one digit of a number that the calls copied from the question. None if they copied none."""
    key, rng = "calls" if "calls" in row else "response", random.Random(row["id"])
    text = json.dumps(row[key]) if key == "calls" else row[key]
    given = set(re.findall(r"\d+", row["question"]))
    copied = [match for match in re.finditer(r"\b\d+\b", text) if match[0] in given]
    if not copied:
        return None
    at = rng.randrange(*rng.choice(copied).span())
    text = text[:at] + rng.choice([digit for digit in "123456789" if digit != text[at]]) + text[at + 1 :]
    return row | {key: json.loads(text) if key == "calls" else text}


def measure(path: Path, split: str, *, show: bool) -> None:
    """Print how many calls are flagged: of the right ones, of the wrong ones, and of each type of error."""
    statuses: dict[str, list[str]] = defaultdict(list)
    rows = [row for row in map(json.loads, path.read_text("utf-8").splitlines()) if row["split"] == split]
    start = time.process_time()
    for row in rows:
        if not (verdict := verdict_on(Record.of(row))):
            statuses["(no call)"].append("none")
            continue
        for name in ["right"] if row["correct"] else ["wrong", f"wrong: {row.get('error_type') or row['should_be']}"]:
            statuses[name].append(verdict.status)
        if row["correct"] and verdict.status == "passed" and (slipped := with_slip(row)):
            statuses["right, then one digit changed"].append(verdict_on(Record.of(slipped)).status)
        if show and row["correct"] and verdict.status != "passed":
            print(f"{row['id']}: {row['question'][:300]!r}\n    {verdict.explanation}")
    print(f"\n{path.stem}, {split}: {1000 * (time.process_time() - start) / len(rows):.1f} ms a record")
    for name, found in sorted(statuses.items()):
        flagged, unscored = found.count("flagged"), found.count("unscored")
        print(f"{name:66} {flagged:4} of {len(found):4} flagged ({flagged / len(found):6.1%}), {unscored} unscored")


def measure_pairs(split: str, *, show: bool) -> None:
    """Print how many of the right and the wrong calls in the minimal pairs are flagged."""
    rows = map(json.loads, Path(__file__).with_name("grounded-pairs.jsonl").read_text("utf-8").splitlines())
    pairs = [row for row in rows if row["form"] == "tool_call" and (row["split"] == "test") == (split == "test")]
    for side in ("right", "wrong"):
        verdicts = [verdict_on(Record.of(pair | {"tool_calls": [pair[side]]})) for pair in pairs]
        print(f"minimal pairs, {side}: {sum(v.status == 'flagged' for v in verdicts)} of {len(pairs)} flagged")
        for pair, verdict in zip(pairs, verdicts, strict=True):
            if show and (verdict.status == "flagged") == (side == "right"):
                print(f"{pair['id']}: {pair['messages']} {pair[side]}\n    {verdict.explanation}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--show", action="store_true", help="list the false alarms, and the pairs that were missed")
    arguments = parser.parse_args()
    measure_pairs(arguments.split, show=arguments.show)
    for name in ("bfcl", "when2call"):
        measure(arguments.folder / f"{name}.jsonl", arguments.split, show=arguments.show)
