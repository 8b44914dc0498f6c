"""Looks into the rows of docs/papers.md that are below chance: `python corpus/below_chance.py WORK [PART ...]`."""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from rfs_guardrail import Guard, Settings
from rfs_guardrail.capture.rescoring import rescore
from rfs_guardrail.capture.store import EvidenceStore
from rfs_guardrail.records.files import read_records
from rfs_guardrail.records.tracing import answer_steps, trace_of
from rfs_guardrail.research.baselines.checking import step_questions
from rfs_guardrail.research.evaluation.scores import cross_validated
from rfs_guardrail.research.fitting.metrics import auroc
from rfs_guardrail.settings import PUBLISHED
from rfs_guardrail.signals.rfs import routing_focus

DRAWS = 1_000


def noise(_: Path) -> None:
    """Cross-validate terms that are pure noise, on sets as large as those of the table."""
    random = np.random.default_rng(0)
    for name, terms, pairs, seen in (("rhd, A", 4, 25, 0.24), ("claws, A", 2, 25, 0.36), ("claws, C", 2, 0, 0.36)):
        wrong = np.arange(2 * (pairs or 20)) % 2 == 1
        groups = (np.arange(len(wrong)) // (2 if pairs else 1)).astype(str)
        found = np.array(
            [
                auroc(wrong, cross_validated(random.normal(size=(len(wrong), terms)), wrong, groups))
                for _ in range(DRAWS)
            ]
        )
        low, high = np.quantile(found, [0.025, 0.975])
        print(
            f"{name}: mean {found.mean():.2f}, 95% from {low:.2f} to {high:.2f}; {(found <= seen).mean():.1%} <= {seen}"
        )


def p_true(work: Path) -> None:
    """Set P(True)'s doubt about a step beside what sort of step it is."""
    tools = Guard(settings=Settings(batch_tokens=1_024)).scorer.tools
    doubts, places = defaultdict(list), []
    for record in (record for record in read_records(work / "further.jsonl") if record.step_votes):
        found, _ = tools.doubt(step_questions(record.question_text, answer_steps(record, "paragraphs")))
        wrong = [share > 0.5 for share in record.step_votes or ()]
        for index, (doubt, label) in enumerate(zip(found, wrong, strict=True)):
            doubts["right" if not label else "later wrong" if any(wrong[:index]) else "first wrong"].append(doubt)
            places.append(((index + 1) / len(wrong), doubt, label))
        print(record.id, [f"{doubt:.2f}{'*' * label}" for doubt, label in zip(found, wrong, strict=True)], flush=True)
    for name, values in doubts.items():
        against = auroc(
            np.array([False] * len(doubts["right"]) + [True] * len(values)), np.array(doubts["right"] + values)
        )
        print(f"{name}: {len(values)} steps, median doubt {np.median(values):.2f}, AUROC against right {against:.2f}")
    place, doubt, wrong = map(np.array, zip(*places, strict=True))
    for third in range(3):
        inside = (third / 3 < place) & (place <= (third + 1) / 3)
        print(f"third {third + 1}: median doubt {np.median(doubt[inside]):.2f}, {wrong[inside].mean():.0%} wrong")


def rfs(work: Path) -> None:
    """Set a step's RFS beside its place in the answer, and beside the two factors that it is made of."""
    reader, store = Guard(examiner=None).scorer.reader, EvidenceStore(work / "smollm3.evidence")
    rows = []
    for record in (record for record in read_records(work / "further.jsonl") if record.step_votes):
        trace = trace_of(record, reader.dialect)
        if not (evidence := store.get(reader.card.name, trace)):
            ((_, evidence),) = rescore(reader, [trace], reader.plan)
            store.put(evidence, reader.dtype)
        routing, wrong = routing_focus(evidence, PUBLISHED), [share > 0.5 for share in record.step_votes]
        flows, alike = routing.enhanced.sum(1).tolist(), routing.similarity.amax(1).tolist()
        for index, label in enumerate(wrong):
            place = (index + 1) / len(wrong)
            rows.append((label, any(wrong[:index]), place, routing.steps[index], flows[index], alike[index]))
    wrong, after_an_error, place, score, flow, alike = map(np.array, zip(*rows, strict=True))
    print(f"{len(rows)} steps; {(score == 0).mean():.0%} score 0, as no reasoning step is alike enough")
    for name, values in {"rfs": score, "attention to reasoning": flow, "likeness": alike, "place": place}.items():
        first = auroc(wrong[~after_an_error], values[~after_an_error])
        overall, slope = auroc(wrong, values), np.corrcoef(place, values)[0, 1]
        print(f"{name}: AUROC {overall:.2f}, on first errors {first:.2f}; correlation with place {slope:.2f}")
    for third in range(3):
        inside = (third / 3 < place) & (place <= (third + 1) / 3)
        mean, within = score[inside].mean(), auroc(wrong[inside], score[inside])
        print(f"third {third + 1}: RFS {mean:.2f}, {wrong[inside].mean():.0%} wrong, AUROC {within:.2f}")


if __name__ == "__main__":
    for part in sys.argv[2:] or ["noise", "p_true", "rfs"]:
        {"noise": noise, "p_true": p_true, "rfs": rfs}[part](Path(sys.argv[1]))
