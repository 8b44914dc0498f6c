"""Gathers what SmolLM3 made of the training claims: `python corpus/examiner/states.py DATA WORK`.

It queues what WORK lacks, and writes the rest to states.npz, so that the probes can be fitted without the model.
"""

import sys
from itertools import islice
from pathlib import Path

import numpy as np
from answers import measured, scorer_with
from asking import Recorded
from claims import SETS, Case

from rfs_guardrail.checks.examining import questions
from rfs_guardrail.records.record import Record
from rfs_guardrail.scoring.weighing import bounded_logit

VERSION = 2
FILE = Path(__file__).with_name("states.npz")


def save(rows: list[dict], path: Path = FILE) -> None:
    """Store each state as 8-bit steps from the mean, in a unit for each dimension, since a few dimensions are huge."""
    columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    states = columns.pop("state")  # [claims, width]
    centre = states.mean(0)
    unit = np.abs(states - centre).max(0).clip(1e-6) / 127
    steps = np.round((states - centre) / unit).astype(np.int8)
    np.savez_compressed(path, version=VERSION, steps=steps, centre=centre, unit=unit, **columns)


def load(path: Path = FILE) -> dict[str, np.ndarray]:
    with np.load(path) as file:
        columns = dict(file)
    if (version := columns.pop("version")) != VERSION:
        raise ValueError(f"{path} has version {version}, and this code reads {VERSION}. Run states.py again.")
    columns["state"] = columns.pop("steps") * columns.pop("unit") + columns.pop("centre")
    return columns


def questions_on(topic: str, case: Case) -> list:
    if topic == "claim":
        return [questions.states_something(claim.statement) for claim in case.claims]
    return [questions.supported(case.sources, claim.statement) for claim in case.claims]


def by_words(case: Case) -> list[float]:
    """The log-odds that the default reader's comparison of words gives each claim, as the end of an answer."""
    records = [
        Record(
            question=claim.question or "Go on.",
            context=list(case.sources),
            response=f"{claim.before}\n\n{claim.text}".strip(),
        )
        for claim in case.claims
    ]
    found = []
    for claim, one in zip(case.claims, measured(scorer_with(None), records), strict=True):
        start = len(one.response) - len(claim.text.strip())
        compared = one.review.grounding.claims if one.review.grounding else {}
        risks = [value.risk for part, value in compared.items() if part.end > start]
        found.append(bounded_logit(max(risks)) if risks else np.nan)
    return found


def main(data: Path, work: Path) -> None:
    examiner = Recorded(work, "smollm3-3b", "20-training", shallow=("sources", "claim"), attention=True)
    rows = []
    for name, (topic, cases, count) in SETS.items():
        for case in islice((case for case in cases(data) if case.claims), count):
            replies = examiner.ask(questions_on(topic, case))
            if any(reply.failure for reply in replies):
                continue
            words = by_words(case) if topic == "sources" else [np.nan] * len(replies)
            for claim, reply, word_odds in zip(case.claims, replies, words, strict=True):
                names = {
                    "topic": topic,
                    "set": name,
                    "group": case.group or claim.row,
                    "row": claim.row,
                    "among": claim.among,
                }
                token = np.nan if reply.log_odds is None else reply.log_odds
                rows.append(names | {"label": claim.label, "token": token, "words": word_odds, "state": reply.state})
    print(f"{len(rows)} claims are answered, and {examiner.missing} are in the queue.")
    if rows:
        save(rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
