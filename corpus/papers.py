"""Prints the tables of docs/papers.md from `eval --json` reports, and draws its plot.

python corpus/papers.py WORK docs/costs.png
"""

import sys
from pathlib import Path

from matplotlib.figure import Figure
from measure import heading, row

from rfs_guardrail.research.evaluation.plots import quality_against_cost
from rfs_guardrail.research.evaluation.report import Report


def cell(measures: dict[str, object] | None, key: str = "auroc") -> str:
    return str((measures or {}).get(key, "")).replace(" to ", "-")


def answers(name: str, report: Report) -> None:
    part = report.overall
    keys = ["auroc", "auprc", "scaled_f1", "auroc_below_risk", "paired_auroc", "within_question_auroc"]
    title = f"{name}: {part.answers} answers, {part.wrong} wrong, {part.mixed_questions} mixed questions"
    heading(title, "Score", *keys, *report.domains, "seconds", "tokens")
    for score, found in part.ranking.items():
        domains = (cell(section.ranking.get(score)) for section in report.domains.values())
        cost = report.costs.get(score, {"seconds": 0, "tokens": 0})
        row(score, *(cell(found, key) for key in keys), *domains, f"{cost['seconds']:.3f}", f"{cost['tokens']:.0f}")


def steps(name: str, report: Report) -> None:
    keys = ["auroc", "auprc", "hit_at_1", "hit_at_3"]
    heading(f"{name}: {report.labelled_steps} labelled steps", "Score", *keys, "p")
    for score, found in report.steps.items():
        test = report.step_tests.get(score)
        row(score, *(cell(found, key) for key in keys), f"{test.p:.1g}" if test else "")


def classes(report: Report) -> None:
    keys = ["weighted_f1", "macro_f1", "macro_ap", "auroc"]
    for name, setting in report.classes.items():
        heading(f"{name}: {setting.counts}", "Signal, strategy", *keys)
        for score, found in setting.rows.items():
            row(score, *(cell(found, key) for key in keys))


def main(work: Path, plot: Path) -> None:
    reports = {path.stem: Report.model_validate_json(path.read_bytes()) for path in sorted(work.glob("*.report"))}
    for name, report in reports.items():
        answers(name, report)
        if report.steps:
            steps(name, report)
        classes(report)
    figure = Figure(figsize=(9, 5), layout="constrained")
    quality_against_cost(figure.add_subplot(), reports["further-pairs"])
    figure.savefig(plot, dpi=100, metadata={"Software": None})


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
