"""Fits and measures the detectors for grounded answers: `python corpus/grounding.py DATA WORK fit|measure NAME`."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from random import Random

import numpy as np
from library import MODELS
from measure import heading, row

from rfs_guardrail import Guard
from rfs_guardrail.capture.evidence import ModelCard
from rfs_guardrail.capture.store import EvidenceStore
from rfs_guardrail.records.files import read_records
from rfs_guardrail.records.record import Record
from rfs_guardrail.research.evaluation.spans import character_counts, span_measures
from rfs_guardrail.research.fitting import metrics
from rfs_guardrail.research.fitting.example import Example
from rfs_guardrail.research.fitting.grounding import Lesson, fit_grounding, is_held_out
from rfs_guardrail.research.fitting.lessons import lessons_of
from rfs_guardrail.research.fitting.pairs import made_answers, scenes
from rfs_guardrail.research.fitting.split import place
from rfs_guardrail.scoring.profile import shipped, shipped_grounding
from rfs_guardrail.scoring.submission import Submission

HERE = Path(__file__).parent
SHIPPED = HERE.parent / "rfs_guardrail/scoring/profiles/grounding"
RAGTRUTH = ("ragtruth_qa", "ragtruth_summary", "ragtruth_data")
# How many sources of each set are fitted on, each with all of its answers; and how many scenes in which version.
FITTED = {
    "portable": (dict(zip(RAGTRUTH, (839, 793, 69), strict=True)) | {"begin": 400}, {1: 783, 2: 783, 3: 783}),
    "smollm2-360m": (dict(zip(RAGTRUTH, (130, 30, 30), strict=True)) | {"begin": 50}, {0: 783}),
    "smollm3-3b": ({}, {0: 100}),
}
TESTED = dict(zip(RAGTRUTH, (30, 40, 12), strict=True)) | {"quintd": 12}
TWIN_WEIGHT = 0.7  # of a wrong made answer, for heads that read a model: false alarms on short answers cost the most
LEFT_OUT = "gsmarena"  # the one domain of quintd that is tested. None of quintd is fitted on.


def answers(data: Path, name: str, split: str, sources: int) -> list[Record]:
    groups = defaultdict(list)
    for record in read_records(data / f"grounded/{name}.jsonl"):
        if record.model_extra["split"] == split and (name != "quintd" or LEFT_OUT in str(record.id)):
            groups[record.group].append(record)
    return [record for key in sorted(groups, key=lambda key: place(key, "order"))[:sources] for record in groups[key]]


def pairs(form: str, split: str = "test") -> Iterator[Record]:
    for pair in map(json.loads, (HERE / "grounded-pairs.jsonl").read_text("utf-8").splitlines()):
        if (pair["form"], pair["split"]) == (form, split):
            shared = {"group": pair["id"], "messages": pair["messages"], "context": pair.get("context")}
            for which in ("right", "wrong"):
                yield Record(id=f"{pair['id']}/{which}", response=pair[which], correct=which == "right", **shared)


def fit(name: str, labelled: list[Lesson], made: list[Lesson], card: ModelCard | None) -> None:
    by_wording = shipped_grounding()[-1].heads[0] if card else None
    made = [one._replace(weight=TWIN_WEIGHT) if card and one.wrong else one for one in made]
    description = f"{len(made):,} made answers"
    description += f", and {len(labelled):,} from RAGTruth and BEGIN with their annotators' labels" * bool(labelled)
    detector = fit_grounding(
        labelled + made, card, by_wording, name=f"grounded-{name}", description=description, heads=2 if card else 1
    )
    lengths = [len(lesson.answer.overlap) for lesson in labelled if card and is_held_out(lesson.group)]
    detector = detector.model_copy(update={"calibrated_terms": max(lengths, default=0)})
    (SHIPPED / f"{name}.json").write_text(detector.model_dump_json(indent=1) + "\n")
    print(name, detector.quality)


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
    found = {name: scored(guard, answers(data, name, "test", size)) for name, size in sizes.items()}
    if tasks := [found[name] for name in RAGTRUTH if name in found]:
        set_row("ragtruth", *([one for task in tasks for one in task[part]] for part in (0, 1)))
    for name, (examples, verdicts) in found.items():
        set_row(name, examples, verdicts)


def main(data: Path, work: Path, command: str, name: str) -> None:
    stem, reads = "smollm3" if "smollm3" in name else "smollm2", name != "portable"
    if command == "measure":
        profile = None if reads else shipped()["portable"].model_copy(update={"grounding": shipped_grounding()[-1]})
        return measure(Guard(MODELS[stem], profile=profile), data, {} if stem == "smollm3" else TESTED)
    reader, store = Guard(MODELS[stem]).scorer.reader, EvidenceStore(work / f"{stem}.evidence")
    (sizes, versions), shuffled = FITTED[name], Random(0).sample(scenes(), len(scenes()))
    labelled = [record for part, size in sizes.items() for record in answers(data, part, "train", size)]
    made = [one for n, size in versions.items() for scene in shuffled[:size] for one in made_answers(scene, n)]
    lessons = (list(filter(None, lessons_of(reader, records, store, read=reads))) for records in (labelled, made))
    return fit(name, *lessons, reader.card if reads else None)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
