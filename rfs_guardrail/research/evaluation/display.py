"""Shows an evaluation report as terminal tables, or as one HTML page with plots."""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rfs_guardrail.render.html import escape
from rfs_guardrail.render.text import inert
from rfs_guardrail.research.evaluation.plots import overview

if TYPE_CHECKING:
    from rfs_guardrail.research.evaluation.report import Report, Section
    from rfs_guardrail.research.fitting.metrics import Measures

_HEADINGS = {
    "auroc": "AUROC",
    "auprc": "AUPRC",
    "paired_auroc": "Paired AUROC",
    "within_question_auroc": "Within questions",
    "wrong_without_evidence": "Wrong answers left without evidence",
    "right_without_evidence": "Right answers left without evidence",
    "f1": "F1",
    "span_f1": "Span F1",
    "auroc_over_length": "AUROC over length",
    "auroc_in_wrong_solutions": "AUROC in wrong solutions",
    "scaled_f1": "F1 at half the range",
    "auroc_below_risk": "AUROC below the risk's",
    "weighted_f1": "Weighted F1",
    "macro_f1": "Macro F1",
    "macro_ap": "Macro AP",
    "hit_at_1": "Hit@1",
    "hit_at_3": "Hit@3",
}
_BESIDE_COSTS = ("scaled_f1", "auroc_below_risk")
_STYLE = (
    "body{font-family:sans-serif;max-width:60em;margin:2em auto;padding:0 1em}img{max-width:100%}"
    "table{border-collapse:collapse;margin:1.5em 0}caption{text-align:left;font-weight:bold;padding:.3em 0}"
    "td,th{border-bottom:1px solid #ccc;padding:.3em .8em;text-align:left}"
)


class _Grid(NamedTuple):
    """A table as plain text, for either the terminal or HTML."""

    title: str
    header: list[str]
    rows: list[list[str]]


def print_report(report: Report, console: Console) -> None:
    for line in _notes(report):
        console.print(Text(inert(line)))
    for grid in _grids(report):
        table = Table(*grid.header, box=box.SIMPLE_HEAD, pad_edge=False)
        for row in grid.rows:
            table.add_row(*(Text(inert(cell).replace(" to ", "-")) for cell in row))
        console.print(Text(f"\n{inert(grid.title)}", "bold"), table)


def report_page(report: Report) -> str:
    parts = [f"<p>{escape(line)}</p>" for line in _notes(report)]
    if report.overall:
        picture = base64.b64encode(overview(report, report.overall)).decode()
        described = "Risk against share wrong; accuracy against coverage; AUROC against seconds"
        parts.append(f'<img alt="{described}" src="data:image/png;base64,{picture}">')
    for grid in _grids(report):
        head = "".join(f"<th>{cell}</th>" for cell in grid.header)
        body = "".join("<tr>" + "".join(f"<td>{escape(cell)}</td>" for cell in row) + "</tr>" for row in grid.rows)
        parts.append(f"<table><caption>{escape(grid.title)}</caption><tr>{head}</tr>{body}</table>")
    head = f'<meta charset="utf-8"><title>rfs-guard eval</title><style>{_STYLE}</style>'
    return f'<!doctype html><html lang="en">{head}<h1>How well wrong answers are caught</h1>{"".join(parts)}</html>'


def _notes(report: Report) -> Iterator[str]:
    if report.overall:
        yield f"Read by {report.model}, with the profile {' and '.join(report.profiles)}."
        yield f"The stated false-alarm rate is {report.false_alarm_rate:.0%}."
    if report.calls and report.calls.examiners:
        yield f"The calls were examined by {' and '.join(report.calls.examiners)}."
    elif report.calls:
        yield "The calls had no examiner, and so only the exact checks."
    yield "Brackets hold 95% intervals over questions."
    if report.overall and not report.calibrated:
        yield "The risk is an uncalibrated ranking score for some or all of these answers."
    if report.unscored:
        yield f"Left out: {report.unscored} that could not be checked in full, and so never pass."
    if report.seen_in_fit:
        yield f"Warning: the profile was fitted on {report.seen_in_fit} answers' questions, so figures are too good."


def _grids(report: Report) -> Iterator[_Grid]:
    if report.overall:
        yield from _answer_grids(report, report.overall)
    if report.calls:
        rows = [[_heading(key).replace("answers", "calls"), str(one)] for key, one in report.calls.decisions.items()]
        yield _Grid(f"Tool calls: {report.calls.turns} turns, {report.calls.wrong} wrong", ["Measure", "Value"], rows)


def _answer_grids(report: Report, overall: Section) -> Iterator[_Grid]:
    for name, section in [("All", overall), *report.domains.items()]:
        counts = f"{section.answers} answers, {section.wrong} wrong, to {section.questions} questions"
        mixed = f", {section.mixed_questions} with both kinds" if section.mixed_questions else ""
        yield _comparison(f"{name}: {counts}{mixed}", section.ranking, lambda key: key not in _BESIDE_COSTS)
        decisions = [[_heading(key), str(value)] for key, value in section.decisions.items()]
        yield _Grid(f"{name}: the risk and its threshold", ["Measure", "Value"], decisions)
    points = overall.accuracy_by_coverage["risk"]
    rows = [[f"{coverage:.0%}", f"{accuracy:.0%}"] for coverage, accuracy in points[::-2]]
    yield _Grid("All: withholding the riskiest answers", ["Coverage", "Accuracy"], rows)
    costly = _comparison("All: quality and cost for one answer", overall.ranking, _BESIDE_COSTS.__contains__)
    for row in costly.rows:
        cost = report.costs.get(row[0], {"seconds": 0, "tokens": 0})
        row += [f"{cost['seconds']:.3f}", f"{cost['tokens']:,.0f}"]
    yield costly._replace(header=[*costly.header, "Seconds", "Extra tokens"])
    if report.steps:
        yield _comparison(f"Finding wrong steps: {report.labelled_steps} labelled steps", report.steps)
        tests = [[name, f"{test.u:,.0f}", f"{test.p:.2g}"] for name, test in report.step_tests.items()]
        yield _Grid("Right steps score lower than wrong ones (Mann-Whitney)", ["Score", "U", "p"], tests)
    for name, setting in report.classes.items():
        title = f"Classes, {name}: {', '.join(f'{count} {kind}' for kind, count in setting.counts.items())}"
        yield _comparison(title if setting.rows else f"{title}; too few of one to measure", setting.rows)


def _comparison(title: str, measures: dict[str, Measures], shown: Callable[[str], bool] = bool) -> _Grid:
    keys = list(filter(shown, next(iter(measures.values()), {})))
    rows = [[name, *(str(found.get(key, "")) for key in keys)] for name, found in measures.items()]
    return _Grid(title, ["Score", *map(_heading, keys)], rows)


def _heading(key: str) -> str:
    return _HEADINGS.get(key, key.replace("_", " ").capitalize())
