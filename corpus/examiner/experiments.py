"""Plans the examiner's experiments and sums them up: `python corpus/examiner/experiments.py DATA WORK COMMAND`.

plan     queues the trials of the wordings, and then the settled questions on training claims
compare  prints how each wording did in its trials
pack     writes what has been answered to the settled questions to states.npz
report   prints how well the token and a probe tell the labels in states.npz apart
"""

import hashlib
import json
import sys
import zlib
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import states
from claims import SETS, SOUND
from questions import SETTLED, WORDINGS
from scipy.special import logsumexp
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rfs_guardrail.research.fitting import metrics
from rfs_guardrail.research.fitting.split import folds

# A set, how many of its first cases are tried, and the wordings that share each pass.
TRIALS = [
    ("scenes", 10, ["supported", "details", "three-way"]),
    *(("sentences", 6, [wording]) for wording in WORDINGS["claim"]),
    ("twins", 8, ["proposed", "true", "error"]),
    ("long-answers", 6, ["proposed", "true", "error"]),
    ("reports", 6, ["supported", "three-way"]),
    ("fields", 2, ["supported", "three-way"]),
    ("denials", 2, ["supported", "three-way"]),
    ("yes-no", 4, ["supported", "three-way"]),
    ("ragtruth-qa", 2, ["supported", "three-way"]),
    ("reports", 6, ["answer"]),
    ("denials", 2, ["answer"]),
    ("yes-no", 4, ["answer"]),
]
# The cases that each set adds in one round. Sets take turns, so the claims are varied whenever the work is stopped.
ROUND = {
    "sentences": 4,
    "scenes": 5,
    "reports": 3,
    "fields": 1,
    "denials": 1,
    "yes-no": 1,
    "pairs": 4,
    "begin": 4,
    "summedits": 1,
    "ragtruth-qa": 2,
    "ragtruth-summary": 1,
    "ragtruth-data": 1,
    "twins": 4,
    "long-answers": 4,
    "evouna": 4,
}
ROUNDS = 14  # the states of more would not fit in 8 MB
PENALTY = 2_000  # of the ridge, on standardised states: about one for each dimension. It was not tuned.


class Answer(NamedTuple):
    """What a model answered to one prompt. `row` is what is packed: the claim's id and label, log-odds and states."""

    row: dict
    log_probs: np.ndarray
    model: str
    layers: np.ndarray


def jobs(data: Path, name: str, wordings: list[str], first: int = 0) -> Iterator[dict]:
    question, cases = SETS[name]
    for case in islice((case for case in cases(data) if case.claims), first, None):
        prompts = []
        rows = []
        for claim in case.claims:
            for wording in wordings:
                prompts.append(WORDINGS[question][wording].prompt(claim, case.sources))
                rows.append(
                    {
                        "set": name,
                        "question": question,
                        "wording": wording,
                        "group": case.group or claim.row,
                        "row": claim.row,
                        "start": claim.start,
                        "end": claim.end,
                        "checksum": zlib.crc32(claim.text.encode()),
                        "label": claim.label,
                    }
                )
        key = hashlib.sha256(json.dumps(prompts).encode()).hexdigest()[:16]
        yield {"key": key, "name": name, "prompts": prompts, "claims": rows}


def plan(data: Path, work: Path) -> None:
    trials = [job for name, count, wordings in TRIALS for job in islice(jobs(data, name, wordings), count)]
    tried = {name: count for name, count, _ in TRIALS}
    waiting = {name: jobs(data, name, [SETTLED[SETS[name][0]]], tried.get(name, 0)) for name in ROUND}
    training = [job for _ in range(ROUNDS) for name, count in ROUND.items() for job in islice(waiting[name], count)]
    (work / "queue").mkdir(parents=True, exist_ok=True)
    for name, queue in (("1-trials", trials), ("2-training", training)):
        partial = work / "partial.jsonl"  # the queue may be being read
        partial.write_text("".join(json.dumps(job) + "\n" for job in queue), "utf-8")
        partial.replace(work / "queue" / f"{name}.jsonl")
        print(name, len(queue), "jobs,", sum(len(job["prompts"]) for job in queue), "prompts")


def answered(work: Path, queues: str = "*") -> Iterator[Answer]:
    for queue in sorted((work / "queue").glob(f"{queues}.jsonl")):
        for job in map(json.loads, queue.read_text("utf-8").splitlines()):
            path = work / "answers" / f"{job['key']}.npz"
            if not path.exists():
                continue
            with np.load(path) as file:
                saved = dict(file)
            for row, log_probs, state in zip(job["claims"], saved["log_probs"], saved["states"], strict=True):
                sound = WORDINGS[row["question"]][row["wording"]].sound
                log_odds = logsumexp(log_probs[sound:]) - logsumexp(log_probs[:sound])
                yield Answer(
                    row | {"log_odds": log_odds, "states": state}, log_probs, str(saved["model"]), saved["layers"]
                )


def auroc(wrong: np.ndarray, scores: np.ndarray, groups: np.ndarray) -> str:
    return str(metrics.estimate(lambda rows: metrics.auroc(wrong[rows], scores[rows]), groups))


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|")


def compare(data: Path, work: Path) -> None:
    answers = list(answered(work, "1-trials"))
    trials = defaultdict(list)
    for answer in answers:
        trials[answer.row["set"], answer.row["wording"]].append(answer.row)
    print_row("Set", "Wording", "Claims", "Wrong", "AUROC", "Wrong ones above 0", "Sound ones above 0")
    print_row(*["---"] * 7)
    for (name, wording), rows in trials.items():
        wrong = np.array([row["label"] not in SOUND for row in rows])
        scores = np.array([row["log_odds"] for row in rows])
        figure = auroc(wrong, scores, np.array([row["group"] for row in rows]))
        print_row(name, wording, len(rows), wrong.sum(), figure, (scores[wrong] > 0).sum(), (scores[~wrong] > 0).sum())
    three_way = [answer for answer in answers if answer.row["wording"] == "three-way"]
    doubted = [answer for answer in three_way if answer.row["label"] in ("contradicted", "unstated")]
    contradicted = np.array([answer.row["label"] == "contradicted" for answer in doubted])
    scores = np.array([answer.log_probs[1] - answer.log_probs[2] for answer in doubted])
    figure = auroc(contradicted, scores, np.array([answer.row["group"] for answer in doubted]))
    print(f"False against Unknown, on {contradicted.sum()} contradicted and {(~contradicted).sum()} unstated: {figure}")


def pack(data: Path, work: Path) -> None:
    settled = [answer for answer in answered(work) if answer.row["wording"] == SETTLED[answer.row["question"]]]
    models = {answer.model for answer in settled}
    if len(models) != 1:
        sys.exit(f"{work} has answers from {len(models)} models. Run asking.py there, with one model for each folder.")
    states.save([answer.row for answer in settled], settled[0].model, settled[0].layers)
    print(f"{len(settled)} claims in {states.FILE.stat().st_size / 1e6:.1f} MB")


def probed(features: np.ndarray, wrong: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Score each claim with a probe that saw nothing of its group."""
    scores = np.zeros(len(wrong))
    for fitted, held_out in folds(groups):
        probe = make_pipeline(StandardScaler(), Ridge(PENALTY)).fit(features[fitted], wrong[fitted])
        scores[held_out] = probe.predict(features[held_out])
    return scores


def report(data: Path, work: Path) -> None:
    saved = states.load()
    probes = [f"Probe, layer {layer}" for layer in saved["layers"]]
    print_row("Question", "Set", "Claims", "Wrong", "Token", *probes)
    print_row(*["---"] * (5 + len(probes)))
    for question in WORDINGS:
        asked = saved["question"] == question
        wrong = ~np.isin(saved["label"][asked], SOUND)
        groups = saved["group"][asked]
        sets = saved["set"][asked]
        scores = [saved["log_odds"][asked]]
        scores += [probed(features, wrong, groups) for features in saved["states"][asked].swapaxes(0, 1)]
        parts = {name: sets == name for name in SETS if name in sets}
        if len(parts) > 1:
            parts["all"] = np.ones(len(sets), bool)
        for name, rows in parts.items():
            figures = [auroc(wrong[rows], score[rows], groups[rows]) for score in scores]
            print_row(question, name, rows.sum(), wrong[rows].sum(), *figures)


if __name__ == "__main__":
    commands = {"plan": plan, "compare": compare, "pack": pack, "report": report}
    if len(sys.argv) != 4 or sys.argv[3] not in commands:
        sys.exit(__doc__)
    commands[sys.argv[3]](Path(sys.argv[1]), Path(sys.argv[2]))
