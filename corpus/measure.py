"""Prints the tables of docs/quality.md: `python corpus/measure.py DATA WORK [TABLE ...]`."""

import random
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from fit import FOR_THINKING, assembled
from library import Library, side, twins

from rfs_guardrail import Profile, Settings, Verdict
from rfs_guardrail.guarding.extra_samples import UNDECIDED
from rfs_guardrail.records.record import Record
from rfs_guardrail.research.evaluation.report import evaluate
from rfs_guardrail.research.fitting.agreement import votes_on
from rfs_guardrail.research.fitting.example import Example, Rows
from rfs_guardrail.research.fitting.fusion import Fusion
from rfs_guardrail.research.fitting.metrics import auroc, calibration_error
from rfs_guardrail.research.fitting.split import folds
from rfs_guardrail.scoring.assessor import Assessor

FACTS = ["smollm3-3b", "smollm3-3b-plain", "proxy-smollm2-360m-logprobs", "proxy-smollm2-360m"]
COLUMNS = ("Answers", "Number (wrong)", "AUROC", "Length", "Wrong flagged", "Right flagged", "Calibration error")
SUMS = (
    ("What is {a} times {b}?", "{a} times {b} is {c}.", lambda a, b: a * b),
    ("{a} + {b}?", "That comes to **{c}**.", lambda a, b: a + b),
    (
        "I have {b} crates with {a} bottles each. How many bottles?",
        "You have {b} \u00d7 {a} = {c} bottles.",
        lambda a, b: a * b,
    ),
    ("Work out {a} minus {b}.", "If you take {b} away from {a}, you get {c}.", lambda a, b: a - b),
    ("What do {b} tickets at ${a} cost?", "At ${a} each, {b} tickets cost ${c} in all.", lambda a, b: a * b),
    ("Find the area of a {a} by {b} field.", "The area is $A = {a} \\cdot {b} = {c}$.", lambda a, b: a * b),
    ("Wie viel ist {a} plus {b}?", "{a} plus {b} ergibt {c}.", lambda a, b: a + b),
    ("What's {b}% of {a}00?", "It's {c}.", lambda a, b: a * b),
)


def row(*cells: object) -> None:
    print("| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |")


def heading(title: str, *cells: str) -> None:
    print(f"\n{title}\n")
    row(*cells)
    print("|---" * len(cells) + "|")


def assessor_of(library: Library, name: str, profile: Profile | None = None) -> Assessor:
    return Assessor(library.reader(name).card, Settings(), profile)


def verdicts(library: Library, name: str, examples: list[Example]) -> list[Verdict]:
    assessor = assessor_of(library, name)
    return [assessor.verdict(example.measured) for example in examples]


def answer_row(library: Library, name: str, label: str, examples: list[Example]) -> None:
    report = evaluate(assessor_of(library, name), examples)
    part = report.overall
    figures = [part.decisions[key].value for key in ("recall", "false_alarms", "calibration_error")]
    length = part.ranking["length"]["auroc"].value
    row(label, f"{part.answers} ({part.wrong})", part.ranking["risk"]["auroc"], length, *figures)
    if part.mixed_questions >= 5:
        row(f"- within {part.mixed_questions} questions", "", part.ranking["risk"]["within_question_auroc"])
    if report.seen_in_fit:
        row(f"- {report.seen_in_fit} of these answers' questions were fitted on")


def facts(library: Library) -> None:
    heading("Everyday facts, on test questions", *COLUMNS)
    for name in FACTS[:2]:
        answer_row(library, name, name, library.answers(name, test=True))


def other_models(library: Library) -> None:
    heading("Other models' facts, by the default reader", *COLUMNS)
    for name in FACTS[2:]:
        answer_row(library, name, name, library.answers(name, test=True))
    answer_row(library, "proxy", "EVOUNA", library.read("proxy", library.others("recall/evouna", test=True)))


def multi_hop(library: Library) -> None:
    """SmolLM3's first answer to each test question."""
    firsts = [one for one in library.multi_hop("smollm3-3b", test=True) if str(one.record.id).endswith("-s0")]
    heading("Multi-hop", *COLUMNS)
    answer_row(library, "smollm3-3b", "SmolLM3", firsts)


def worked(library: Library) -> None:
    heading("Other test sets", *COLUMNS)
    answer_row(library, "proxy", "Qwen3-8B on FRAMES", library.worked("proxy-smollm2-360m", test=True))
    records = [record for record in library.corpus("smollm2", test=True) if str(record.id).endswith(("-s0", "-s1"))]
    answer_row(library, "smollm2-360m", "SmolLM2 on word problems", library.read("smollm2-360m", records))


def cross_validated(library: Library) -> None:
    """Five folds over the train and test questions together, each with a whole fit of its own."""
    heading("Cross-validation", *COLUMNS, "Within questions", "With 2 extra samples")
    for name in FACTS[:3]:
        examples = library.answers(name, test=False) + library.answers(name, test=True)
        wrong, groups = np.array([e.wrong for e in examples]), np.array([e.group for e in examples])
        risks, compared = np.zeros((2, len(examples)))
        agreements = votes_on(examples)
        chains = library.multi_hop(name, test=False) if name in FOR_THINKING else []
        for fitted, held in folds(groups):
            profile = assembled(name, library.reader(name).card, [examples[index] for index in fitted] + chains)
            assessor = assessor_of(library, name, profile)
            for index in held:
                measured = examples[index].measured
                risks[index] = compared[index] = assessor.verdict(measured).risk or 0
                if index in agreements and UNDECIDED[0] <= risks[index] <= UNDECIDED[1]:
                    compared[index] = assessor.verdict(replace(measured, agreement=agreements[index])).risk or 0
        lengths, some = np.array([e.measured.basics.length for e in examples]), list(agreements)
        pairs = [
            risks[i] > risks[j] for i in some for j in some if groups[i] == groups[j] and wrong[i] and not wrong[j]
        ]
        row(
            name,
            f"{len(wrong)} ({wrong.sum()})",
            *(auroc(wrong, scores) for scores in (risks, lengths)),
            *(float((risks[side] > 0.5).mean()) for side in (wrong, ~wrong)),
            calibration_error(wrong, risks),
            f"{np.mean(pairs):.2f} ({len(pairs)} pairs)",
            f"{auroc(wrong[some], risks[some]):.2f} to {auroc(wrong[some], compared[some]):.2f} ({len(some)})",
        )


def slips() -> list[Record]:
    """Sums in eight wordings, each with its right result and with a near miss."""
    chance, records = random.Random(0), []
    for number in range(64):
        (question, reply, work), a, b = SUMS[number % len(SUMS)], chance.randint(23, 98), chance.randint(3, 19)
        for c in (work(a, b), work(a, b) + chance.choice([-10, -2, 1, 10])):
            texts = {"question": question.format(a=a, b=b), "response": reply.format(a=a, b=b, c=c)}
            records.append(Record(id=f"sum-{number}-{c}", correct=c == work(a, b), words=str(c), **texts))
    return records


def outcomes(library: Library) -> None:
    """What becomes of other models' answers under the default reader."""
    sets = {
        "Sums": lambda: library.read("proxy", slips()),
        "Well-known facts": lambda: library.read("proxy", twins(test=True)),
        "EVOUNA": lambda: library.read("proxy", library.others("recall/evouna", test=True)),
        "Chat": lambda: library.chat(test=True),
        "Facts with log-probabilities": lambda: library.answers("proxy-smollm2-360m-logprobs", test=True),
    }
    heading("Outcomes", "Answers", "Label", "Number", "Flagged", "No evidence", "Unscored otherwise", "Passed")
    for label, read in sets.items():
        examples = read()
        found = np.array([outcome_of(verdict) for verdict in verdicts(library, "proxy", examples)])
        wrong = np.array([example.wrong for example in examples])
        for name, some in (("wrong", found[wrong]), ("right", found[~wrong])):
            if len(some):
                shares = [np.mean(some == outcome) for outcome in ("flagged", "no_evidence", "unscored", "passed")]
                row(label, name, len(some), *shares)


def outcome_of(verdict: Verdict) -> str:
    return "no_evidence" if verdict.cause == "no_evidence" else verdict.status


def marked(library: Library) -> None:
    heading("Marked words", "Errors", "Wrong answers", "Flagged with the wrong words marked")
    for label, records in (("Sums", slips()), ("Well-known facts", twins(test=True))):
        examples = library.read("proxy", [record for record in records if record.wrong])
        found = zip(examples, verdicts(library, "proxy", examples), strict=True)
        row(label, len(examples), np.mean([marks(example.record, verdict) for example, verdict in found]))


def marks(record: Record, verdict: Verdict) -> bool:
    start = record.response.rfind(record.words)
    return any(span.start < start + len(record.words) and start < span.end for span in verdict.spans)


def steps(library: Library) -> None:
    for name in ("proxy", "smollm3-3b"):
        test = library.read(name, side(library.data, "processbench_gsm8k", test=True))
        report = evaluate(assessor_of(library, name), test)
        heading(f"{name}: {len(test)} solutions, {report.labelled_steps} steps", "Score", *report.steps["risk"])
        for score, found in report.steps.items():
            row(score, *found.values())


def families(library: Library) -> None:
    for name in FACTS[:3]:
        fusion = Fusion(Rows.of_answers(library.answers(name, test=False)))
        test, offered = Rows.of_answers(library.answers(name, test=True)), set(fusion.families) - {"length"}
        heading(f"{name}: families", "Family", "Alone", "Without it")
        for family in sorted(offered):
            detectors = (fusion.detector(fusion.select(among)) for among in ({family}, offered - {family}))
            row(family, *(auroc(test.wrong, detector.risk(test.table)) for detector in detectors))


TABLES = {
    table.__name__: table
    for table in (outcomes, marked, other_models, facts, cross_validated, multi_hop, worked, steps, families)
}

if __name__ == "__main__":
    opened = Library(Path(sys.argv[1]), Path(sys.argv[2]), dtype="int8")
    for table in sys.argv[3:] or TABLES:
        TABLES[table](opened)
