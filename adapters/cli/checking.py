"""The `ask` and `score` commands, which print verdicts for new answers and for existing ones."""

import os
import re
from collections import Counter
from itertools import chain, islice
from pathlib import Path
from typing import Annotated

from rich.console import Console
from typer import Argument, Exit, Option

from rfs_guardrail.chat.context import as_context
from rfs_guardrail.chat.prompt import as_messages
from rfs_guardrail.errors import BlockedError, InputError, require
from rfs_guardrail.named_policies import Kinds, named_policy, thresholds_in, withholds
from rfs_guardrail.records.files import STANDARD_INPUT, no_records, read_rows, read_text
from rfs_guardrail.records.json_text import CutShortError, Rows
from rfs_guardrail.records.tables import line_of
from rfs_guardrail.render.terminal import Reporter, status_line, watch, withheld_lines
from rfs_guardrail.render.text import inert
from rfs_guardrail.settings import DEFAULT_MODEL
from rfs_guardrail.verdict import Result, Verdict

from . import common, options, stdout

FailOnFlag = Annotated[bool, Option("--fail-on-flag", help="Exit with 1 if anything is flagged or unscored.")]
Full = Annotated[bool, Option("--full", help="Show every step whole, and the raw scores.")]


def ask(
    *,
    question: Annotated[str, Argument(metavar="QUESTION")],
    model: options.WriterOrScorer = None,
    upstream: options.UpstreamOptions,
    examining: options.ExaminerOptions,
    policy: options.PolicyChoice = "flag",
    max_attempts: options.MaxAttempts = 3,
    fallback: options.FallbackText = None,
    on_unscored: options.OnUnscoredChoice = "block",
    threshold: options.Threshold = None,
    kinds: Kinds,
    deadline: options.Deadline = None,
    extra_samples: options.ExtraSamples = 0,
    stop_early: options.StopEarly = False,
    system: Annotated[str | None, Option(help="A system message.")] = None,
    context: Annotated[
        list[str] | None,
        Option(
            metavar="FILE_OR_TEXT", help="A passage to answer from, or a text file that holds one. Repeat it for more."
        ),
    ] = None,
    writing: options.SamplingOptions,
    scoring: options.ScoringOptions,
    loading: options.LoadingOptions,
    full: Full = False,
    as_json: options.AsJson = False,
    fail_on_flag: FailOnFlag = False,
) -> None:
    """Have the model answer a question, and score every step."""
    messages = ([{"role": "system", "content": system}] if system else []) + as_messages(question)
    passages = as_context([_passage(given) for given in context]) if context else None
    chosen, server = named_policy(policy, max_attempts, fallback, on_unscored, kinds), upstream.client()
    sampling = writing.sampling()
    settings = scoring.settings(
        extra_samples=extra_samples,
        stop_early=stop_early,
        threshold=threshold,
        thresholds=thresholds_in(kinds),
        deadline=deadline,
    )
    guard = common.load_guard(
        model, loading, scoring.profile, server, examining, policy=chosen, settings=settings, sampling=sampling
    )
    drafts = not (withholds(policy, fallback, kinds) or chosen.may_stream)
    events = guard.stream(messages, context=passages, drafts=drafts, progress=True)
    try:
        result, blocked = watch(events, common.stderr_console()), False
    except BlockedError as error:
        result, blocked = error.result, True
    _print_result(result, blocked=blocked, as_json=as_json, full=full)
    if (blocked or result.fallback) and result.verdict.cause == "no_evidence":
        common.note("Nothing in it was doubted. To get such answers, add --on-unscored flag.")
    raise Exit(int(fail_on_flag and result.verdict.status != "passed"))


def _passage(given: str) -> str:
    """Read the file that a --context names. Any other value is the passage, unless it looks like a file's name."""
    if not (os.path.exists(given) or given == "-" or re.fullmatch(r"\S+\.[A-Za-z]\w{0,4}", given)):  # noqa: PTH110
        return given
    return read_text(Path(given))


def _print_result(result: Result, *, blocked: bool, as_json: bool, full: bool) -> None:
    if as_json:
        printed = result.model_dump(mode="json", include={"answer", "verdict", "attempts"})
        printed |= {"fallback": True} if result.fallback else {}
        printed |= {"trimmed": True} if result.trimmed else {}
        common.print_json(printed | {"answer": None} if blocked else printed)
    elif blocked or result.fallback:
        console = Console(soft_wrap=True)
        for line in withheld_lines(result):
            console.print(line)
        if result.fallback:
            print(f"\n{inert(result.answer)}")
    else:
        Reporter(full=full).show(result)


def score(
    *,
    file: options.RecordFile,
    model: options.Model = DEFAULT_MODEL,
    examining: options.ExaminerOptions,
    scoring: options.ScoringOptions,
    loading: options.LoadingOptions,
    threshold: options.Threshold = None,
    kinds: Kinds,
    deadline: options.Deadline = None,
    column: options.Columns = None,
    ray: Annotated[bool, Option("--ray", help="Score on the Ray cluster in RAY_ADDRESS, or on a local one.")] = False,
    workers: Annotated[
        int | None, Option(min=1, help="With --ray. The default is one per GPU, or per machine.")
    ] = None,
    full: Full = False,
    as_json: options.AsJson = False,
    as_csv: Annotated[bool, Option("--csv", help="Print a table for a spreadsheet.")] = False,
    fail_on_flag: FailOnFlag = False,
) -> None:
    """Score answers that were written elsewhere: one verdict for each record, in order."""
    if as_csv and as_json:
        raise InputError("--csv and --json each choose what is printed. Give one of them.")
    stdout.check_is_not(file)
    columns = options.column_map(column)
    total = sum(1 for _ in read_rows(file, columns, quiet=True)) if file != STANDARD_INPUT and file.is_file() else None
    unread: list[str] = []
    lines = _noting_cuts(read_rows(file, columns), unread)
    if not (first := list(islice(lines, 1))):
        raise no_records(file)
    settings = scoring.settings(threshold=threshold, thresholds=thresholds_in(kinds), deadline=deadline)
    fitted = common.load_profile(scoring.profile, settings)
    examiner = common.chosen_examiner(examining)
    if ray or workers:
        require("ray", "ray", "pyarrow")
        from ..ray import Recipe, score_on_ray

        if isinstance(examiner, str) and examiner != "auto":
            examiner = _absolute(examiner)
        source = _absolute(model)
        recipe = Recipe(source, loading.dtype, loading.device, loading.trust_remote_code, settings, fitted, examiner)
        verdicts = score_on_ray(chain(first, lines), recipe, workers)
    else:
        verdicts = common.load_scorer(model, loading, settings, fitted, examiner).verdicts(chain(first, lines))
    counts, without_evidence, notes = Counter[str](), 0, set[str]()
    for number, verdict in enumerate(common.tracked(verdicts, "Scoring", total), 1):
        counts[verdict.status] += 1
        without_evidence += verdict.cause == "no_evidence"
        for note in (verdict.examiner_note, verdict.missing_evidence_note):
            if note and note not in notes and total != 1:
                notes.add(note)
                common.note(inert(note))  # a verdict's one line has no room for it
        if as_json:
            common.print_json(verdict.model_dump(mode="json"))
        elif as_csv:
            _print_row(verdict, header=number == 1)
        else:
            _print_verdict(verdict, number, whole=full or total == 1, full=full)
    totals = ", ".join(f"{counts[status]} {status}" for status in ("passed", "flagged", "unscored"))
    common.note(f"{totals} ({without_evidence} for lack of evidence)" if without_evidence else totals)
    if unread:
        raise InputError(f"{file}, {unread[0]}.")
    raise Exit(int(fail_on_flag and counts["passed"] < counts.total()))


def _absolute(model: str) -> str:
    """Ray's workers run in another folder."""
    return str(Path(model).resolve()) if Path(model).is_dir() else model


def _noting_cuts(rows: Rows, notes: list[str]) -> Rows:
    """Pass the rows on, and add to `notes` each place where the file was cut short."""
    for place, value in rows:
        if isinstance(value, CutShortError):
            notes.append(f"{place}: {value}")
        yield place, value


def _print_verdict(verdict: Verdict, number: int, *, whole: bool, full: bool) -> None:
    console = Console()
    if whole or verdict.status == "flagged":
        console.print(f"\n{inert(str(verdict.id or f'Record {number}'))}", style="bold", markup=False, emoji=False)
        Reporter(console, full=full).show(verdict)
        console.print()
    else:
        console.print(status_line(verdict, None if verdict.id else f"Record {number}: "), soft_wrap=True)


def _print_row(verdict: Verdict, *, header: bool) -> None:
    row = {key: getattr(verdict, key) for key in ("id", "status", "risk", "threshold", "calibrated", "reason")}
    row["flagged_steps"] = "\n\n".join(step.text for step in verdict.flagged_steps)
    row |= {"kind": verdict.kind, "explanation": verdict.explanation, "spans": "\n".join(s.text for s in verdict.spans)}
    cells = [inert(cell) if isinstance(cell, str) else cell for cell in row.values()]
    print(("\ufeff" + line_of(list(row)) if header else "") + line_of(cells), end="", flush=True)
