"""An evaluation report as terminal tables, or as one HTML page with plots."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rfs_guardrail.render.html import escape
from rfs_guardrail.render.text import inert

if TYPE_CHECKING:
    from rfs_guardrail.evaluation.report import Measures, Report, Section

_HEADINGS = {
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "paired_auroc": "Paired AUROC",
    "within_question_auroc": "Within questions",
    "f1": "F1",
    "auroc_over_length": "AUROC over length",
    "auroc_in_wrong_solutions": "AUROC in wrong solutions",
    "hit_at_1": "Hit@1",
    "hit_at_3": "Hit@3",
}
_STYLE = (
    "body{font-family:sans-serif;max-width:60em;margin:2em auto;padding:0 1em}img{max-width:100%}"
    "table{border-collapse:collapse;margin:1.5em 0}caption{text-align:left;font-weight:bold;padding:.3em 0}"
    "td,th{border-bottom:1px solid #ccc;padding:.3em .8em;text-align:left}"
)


class _Grid(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


def print_report(report: Report, console: Console) -> None:
    for line in _notes(report):
        console.print(Text(inert(line)))
    for grid in _grids(report):
        table = Table(*grid.header, box=box.SIMPLE_HEAD, pad_edge=False)
        for row in grid.rows:
            table.add_row(*(cell.replace(" to ", "-") for cell in row))
        console.print(Text(f"\n{inert(grid.title)}", "bold"), table)


def report_page(report: Report) -> str:
    parts = [f"<p>{escape(line)}</p>" for line in _notes(report)]
    picture = base64.b64encode(_plots(report.overall)).decode()
    parts.append(
        f'<img alt="Risk against share wrong; accuracy against coverage" src="data:image/png;base64,{picture}">'
    )
    for grid in _grids(report):
        head = "".join(f"<th>{cell}</th>" for cell in grid.header)
        body = "".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>" for row in grid.rows)
        parts.append(f"<table><caption>{escape(grid.title)}</caption><tr>{head}</tr>{body}</table>")
    head = f'<meta charset="utf-8"><title>rfs-guard eval</title><style>{_STYLE}</style>'
    return f'<!doctype html><html lang="en">{head}<h1>How well wrong answers are caught</h1>{"".join(parts)}</html>'


def _notes(report: Report) -> Iterator[str]:
    yield f"Read by {report.model}, with the profile {' and '.join(report.profiles)}."
    yield f"The stated false-alarm rate is {report.false_alarm_rate:.0%}. Brackets hold 95% intervals over questions."
    if not report.calibrated:
        yield "The risk is an uncalibrated ranking score for some or all of these answers."
    if report.unscored:
        yield f"Left out: {report.unscored} that could not be checked in full, and so never pass."
    if report.seen_in_fit:
        yield f"Warning: the profile was fitted on {report.seen_in_fit} answers' questions, so figures are too good."


def _grids(report: Report) -> Iterator[_Grid]:
    for name, section in [("All", report.overall), *report.domains.items()]:
        counts = f"{section.answers} answers, {section.wrong} wrong, to {section.questions} questions"
        mixed = f", {section.mixed_questions} with both kinds" if section.mixed_questions else ""
        yield _comparison(f"{name}: {counts}{mixed}", section.ranking)
        decisions = [[_heading(key), str(value)] for key, value in section.decisions.items()]
        yield _Grid(f"{name}: the risk and its threshold", ["Measure", "Value"], decisions)
    points = report.overall.accuracy_by_coverage["risk"]
    rows = [[f"{coverage:.0%}", f"{accuracy:.0%}"] for coverage, accuracy in points[::-2]]
    yield _Grid("All: withholding the riskiest answers", ["Coverage", "Accuracy"], rows)
    if report.steps:
        yield _comparison(f"Finding the first wrong step: {report.labelled_steps} labelled steps", report.steps)


def _comparison(title: str, measures: dict[str, Measures]) -> _Grid:
    keys = list(measures["risk"])
    rows = [[name, *(str(found.get(key, "")) for key in keys)] for name, found in measures.items()]
    return _Grid(title, ["Score", *map(_heading, keys)], rows)


def _heading(key: str) -> str:
    return _HEADINGS.get(key, key.replace("_", " ").capitalize())


def _plots(section: Section) -> bytes:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    left, right = figure.add_subplot(1, 2, 1), figure.add_subplot(1, 2, 2)
    risks, rates, counts = zip(*section.reliability, strict=True)
    left.plot([0, 1], [0, 1], color="grey", linestyle=":")
    left.scatter(risks, rates, s=[10 + 300 * count / max(counts) for count in counts])
    left.set(title="Calibration (area: answers)", xlabel="Risk", ylabel="Share wrong")
    for (name, points), marker in zip(section.accuracy_by_coverage.items(), "os^vD", strict=False):
        right.plot(*zip(*points, strict=True), label=name, marker=marker, linewidth=2.5 if name == "risk" else 1)
    right.set(title="Withholding the highest scores", xlabel="Coverage", ylabel="Accuracy")
    right.legend()
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110, metadata={"Software": None})
    return picture.getvalue()
