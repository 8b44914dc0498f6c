"""The `label` command, which marks answers as right or wrong."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from rfs_guardrail.errors import InputError
from rfs_guardrail.files import is_stream, revision_of
from rfs_guardrail.records.files import STANDARD_INPUT, is_logged, read_records, write_records
from rfs_guardrail.records.in_place import InPlace, is_input
from rfs_guardrail.records.labels import Label, labels_file, read_labels, save_labels
from rfs_guardrail.records.record import Record
from rfs_guardrail.research.labelling import labels
from rfs_guardrail.settings import StepMode

from . import common, options

if TYPE_CHECKING:
    from rfs_guardrail.research.labelling.judging import Panel, Request

Task = Literal["answers", "classes", "steps"]
_LABEL_KEYS = ("correct", "labelled_by", "claws_class", "step_votes", "judges")


def label(
    *,
    file: options.RecordFile,
    out: Annotated[
        Path | None,
        Option(
            "--out",
            "-o",
            help="May be FILE, which then only gains labels. The default is standard output, or FILE.labels for a log.",
        ),
    ] = None,
    by: Annotated[
        Literal["auto", "gold", "agreement"], Option(help="auto: by gold where a record has it, else by agreement.")
    ] = "auto",
    judge: Annotated[
        list[str] | None, Option(help="Have this model, URL or MODEL@URL decide instead. Repeat it for a second judge.")
    ] = None,
    task: Annotated[Task, Option(help="Also have the judges give CLAWS's classes, or vote on steps.")] = "answers",
    votes: Annotated[int, Option(min=1, help="How often each judge is asked about the steps.")] = 5,
    relabel: Annotated[bool, Option("--relabel", help="Replace the labels that records already have.")] = False,
    column: options.Columns = None,
    steps: options.Steps = "paragraphs",
    loading: options.LoadingOptions,
) -> None:
    """Set `correct` on each record. One with nothing to go by stays unlabelled."""
    keeps_to_file = out is None or is_input(out, file)
    out = None if out == Path("/dev/stdout") else out
    if out:
        common.check_writable(out)
    revision = revision_of(out) if out else None  # before FILE is read, since it may be the same file
    columns = options.column_map(column)
    given = records = read_records(file, columns)
    beside_log = keeps_to_file and task == "answers" and _is_log(file, records)
    if beside_log:  # a server may still be adding to it
        out = labels_file(file)
        common.check_writable(out)
    own_file = InPlace(out, columns or {}, _LABEL_KEYS) if out and is_input(out, file) else None
    if judge and by != "auto" and task == "answers":
        raise InputError("--judge and --by each choose how to label. Give one of them.")
    if not judge and task != "answers":
        raise InputError(f"--task {task} needs a model to ask. Give one with --judge.")
    if not judge or by != "auto":
        records = with_labels(records, by, relabel=relabel)
    if judge:
        from rfs_guardrail.research.baselines.judges import judge_of
        from rfs_guardrail.research.labelling.judging import Panel

        common.report_loading()
        judges = [
            judge_of(name, loading.dtype, loading.device, trust=loading.trust_remote_code, number=number)
            for number, name in enumerate(judge, 1)
        ]
        panel = Panel(judges, out.with_name(f"{out.name}.rulings") if out and not is_stream(out) else None)
        records = _judged_answers(panel, records, relabel) if by == "auto" else records
        records = records if task == "answers" else _judged_further(panel, records, task, votes, steps, relabel)
    if beside_log:
        _save_beside(file, given, records, relabel=relabel)
    elif own_file:
        own_file.write(list(map(_new_labels, given, records)), revision)
    else:
        write_records(out, records, over=revision)
    _summarise(records, task, judged=bool(judge))


def with_labels(records: Sequence[Record], by: str = "auto", *, relabel: bool = False) -> list[Record]:
    """Label each record by its gold answer or by agreement."""
    result, mark = list(records), labels.decimal_mark_of(records)
    voters = [
        index for index, record in enumerate(records) if by == "agreement" or (by == "auto" and record.gold is None)
    ]
    votes = dict(zip(voters, labels.by_agreement([records[index] for index in voters]), strict=True))
    for index, record in common.tracked(enumerate(records), "Labelling", len(records)):
        if relabel or record.correct is None:
            found, method = (votes[index], "agreement") if index in votes else (labels.by_gold(record, mark), "gold")
            result[index] = labels.labelled(record, found, method)
    return result


def _is_log(file: Path, records: Sequence[Record]) -> bool:
    if file == STANDARD_INPUT or not file.is_file():
        return False
    return all(is_logged(record.model_extra) and record.id is not None for record in records)


def _save_beside(log: Path, before: Sequence[Record], after: Sequence[Record], *, relabel: bool) -> None:
    """Save the labels that are new. One that a person has given in the meantime stays."""
    path = labels_file(log)
    taken = {name for name, label in read_labels(path).items() if label.correct is not None and not relabel}
    changed = [new for old, new in zip(before, after, strict=True) if _new_labels(old, new)]
    found = [Label.model_validate(record.model_dump(include={"id", "correct", "labelled_by"})) for record in changed]
    save_labels(path, [label for label in found if label.id not in taken])
    common.note(f"The labels are in {path}. Commands that read the log find them there.")


def _new_labels(before: Record, after: Record) -> dict[str, object]:
    labels = {key: getattr(after, key, None) for key in _LABEL_KEYS}
    return {key: value for key, value in labels.items() if value != getattr(before, key, None)}


def _replies(panel: Panel, requests: list[list[Request]], decisive: bool | None) -> list[list[str]]:
    """Ask the judges, and return for each record the replies to all its requests."""
    found = iter(panel.ask([request for some in requests for request in some], decisive, common.tracked))
    return [[reply for _ in some for reply in next(found)] for some in requests]


def _judged_answers(panel: Panel, records: list[Record], relabel: bool) -> list[Record]:
    from rfs_guardrail.research.labelling import judging

    requests = [judging.correctness_requests(r) if relabel or r.correct is None else [] for r in records]
    replies = _replies(panel, requests, decisive=False)
    method = f"judge {' and '.join(judge.name for judge in panel.judges)}"
    return [labels.labelled(r, judging.correctness(some), method) for r, some in zip(records, replies, strict=True)]


def _judged_further(
    panel: Panel, records: list[Record], task: Task, votes: int, mode: StepMode, relabel: bool
) -> list[Record]:
    """Have the judges give each record its CLAWS class, or vote on its steps."""
    from rfs_guardrail.research.labelling import judging

    key = "claws_class" if task == "classes" else "step_votes"
    wanted = [index for index, record in enumerate(records) if relabel or getattr(record, key) is None]
    ask = judging.novelty_requests if task == "classes" else lambda r: judging.step_requests(r, votes, mode)
    result = list(records)
    every = _replies(panel, [ask(records[index]) for index in wanted], decisive=True if task == "classes" else None)
    for index, replies in zip(wanted, every, strict=True):
        record = records[index]
        found = judging.claws_class(record, replies) if task == "classes" else judging.step_votes(record, replies, mode)
        credit = {"judges": [judge.name for judge in panel.judges]} if replies else {}
        result[index] = record.model_copy(update={key: found, **credit}) if found or getattr(record, key) else record
    return result


def _summarise(records: list[Record], task: Task, *, judged: bool) -> None:
    counts = Counter(record.correct for record in records)
    why = (
        " (cut off, or with neither a gold answer nor 3 samples that decide it)" if counts[None] and not judged else ""
    )
    common.note(f"{counts[True]} right, {counts[False]} wrong, {counts[None]} unlabelled{why}.")
    if task == "classes":
        classes = Counter(record.claws_class or "with no class" for record in records)
        common.note(", ".join(f"{count} {name}" for name, count in sorted(classes.items())) + ".")
    if task == "steps":
        shares = [share for record in records for share in record.step_votes or ()]
        wrong, right = sum(share > 0.5 for share in shares), shares.count(0)
        common.note(f"Steps of wrong answers: {wrong} wrong, {len(shares) - wrong - right} doubtful, {right} right.")
