"""The `eval` command, which measures detection on labelled answers."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Option

from rfs_guardrail.errors import InputError, require
from rfs_guardrail.files import write_whole
from rfs_guardrail.records.files import read_records
from rfs_guardrail.render.text import inert
from rfs_guardrail.research.evaluation.display import print_report, report_page
from rfs_guardrail.research.fitting.split import paired
from rfs_guardrail.settings import DEFAULT_MODEL

from . import common, examples, options


def evaluate(
    *,
    file: options.RecordFile,
    model: options.Model = DEFAULT_MODEL,
    examining: options.ExaminerOptions,
    scoring: options.ScoringOptions,
    split: examples.Split = "all",
    pairs: Annotated[bool, Option("--pairs", help="One right and one wrong answer to each question (RFS).")] = False,
    classes: Annotated[bool, Option("--classes", help="Also compare ways to tell CLAWS's classes apart.")] = False,
    strategy: Annotated[
        list[str] | None, Option(help="For --classes, such as prototype. The default is all five.")
    ] = None,
    reference: Annotated[Path | None, Option(help="For --classes: fit on this file, not by cross-validation.")] = None,
    html: Annotated[Path | None, Option(help="Also write a report with plots to this file.")] = None,
    evidence: examples.EvidenceFolder = None,
    column: options.Columns = None,
    loading: options.LoadingOptions,
    as_json: options.AsJson = False,
) -> None:
    """Measure how well wrong answers, steps and calls are caught, beside length and other baselines."""
    require("calibrate", "sklearn", *(["matplotlib"] if html else []))
    if html:
        for source in (file, reference, Path(scoring.profile) if scoring.profile else None):
            common.check_writable(html, source)
    strategies = _strategies(strategy) if classes or strategy or reference else []
    usable, rest = examples.labelled(examples.side(read_records(file, options.column_map(column)), split), "gold")
    records = paired(usable) if pairs else usable
    if len({record.wrong for record in records}) < 2:
        need = "a question with both a right and a wrong answer" if pairs else "at least one right and one wrong answer"
        raise InputError(f"{file} needs {need}. Set `correct`, or run `rfs-guard label`.")
    known = read_records(reference, options.column_map(column)) if reference else []
    if strategies and not all(any(record.claws_class for record in some) for some in (records, known or records)):
        raise InputError("No record has a `claws_class`. Run `rfs-guard label --task classes` first.")
    from rfs_guardrail.research.creativity.comparison import SIGNALS, compare_classes
    from rfs_guardrail.research.evaluation import report

    settings = replace(scoring, signal=scoring.signal or (list(SIGNALS) if strategies else None)).settings()
    fitted = common.load_profile(scoring.profile, settings)
    scorer = common.load_scorer(model, loading, settings, fitted, common.chosen_examiner(examining))
    answers, calls = examples.calls_apart(records)
    checked = examples.measured_calls(scorer, calls)
    found = []
    if answers or not checked:
        found = examples.gathered(scorer, answers, usable + rest, file, evidence)
    for note in sorted({example.measured.review.examination.note or "" for example in found + checked} - {""}):
        common.note(inert(note))
    references = examples.gathered(scorer, known, known, reference, evidence) if reference else []
    with common.stderr_console().status("Measuring"):
        measured = report.evaluate(scorer.assessor, found + checked, len(records) - len(found) - len(checked))
        if strategies:
            measured = measured.model_copy(update={"classes": compare_classes(found, strategies, references)})
    if html:
        write_whole(html, report_page(measured).encode())
    if as_json:
        common.print_json(measured.model_dump(mode="json"))
    else:
        print_report(measured, Console())


def _strategies(asked: list[str] | None) -> list[str]:
    """Return the strategies to compare, after checking that each is known and installed."""
    from rfs_guardrail.research.creativity.strategies import STRATEGIES

    names = asked or list(STRATEGIES)
    if unknown := [name for name in names if name not in STRATEGIES]:
        raise InputError(f"Unknown strategy {unknown[0]!r}. Choose from {', '.join(STRATEGIES)}.")
    require("classes", *(name for name in names if name in ("xgboost", "tabm")))
    return names
