"""`sample` and `label`."""

from __future__ import annotations

import gzip
import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from rfs_guardrail.creativity.prompt import asking_for_novelty
from rfs_guardrail.errors import InputError
from rfs_guardrail.evaluation import labelling
from rfs_guardrail.files import write_whole
from rfs_guardrail.settings import DEFAULT_MODEL, INSTRUCTION, MAX_NEW_TOKENS, Sampling, validated
from rfs_guardrail.trace.record_files import read_records
from rfs_guardrail.trace.records import Record

from . import common

if TYPE_CHECKING:
    from rfs_guardrail.capture.reader import Reader
    from rfs_guardrail.evaluation.sampling import SampleRun

Samples = Annotated[int, Option("--samples", "-n", min=1, help="Answers to each question.")]
BatchSize = Annotated[int, Option("--batch-size", min=1, help="Answers that are written at once.")]


def sample(
    file: common.RecordFile,
    out: Annotated[Path, Option("--out", "-o", help="The samples. If the file exists, sampling goes on from there.")],
    model: common.Model = DEFAULT_MODEL,
    samples: Samples = 1,
    instruction: Annotated[str, Option(help="Added to each question; '' adds nothing.")] = INSTRUCTION,
    solutions: Annotated[
        int | None, Option(min=1, help="Show this many of each record's `solutions`, and ask for a new one (CLAWS).")
    ] = None,
    max_new_tokens: common.MaxNewTokens = MAX_NEW_TOKENS,
    thinking_budget: common.Budget = None,
    temperature: common.Temperature = None,
    seed: common.Seed = None,
    batch_size: BatchSize = 16,
    steps: common.Steps = "paragraphs",
    dtype: common.Precision = "auto",
    device: common.Device = "auto",
    trust_remote_code: common.Trust = False,
) -> None:
    """Draw answers to a file of questions, and save their evidence beside them."""
    questions = read_records(file)
    if solutions:
        questions = [asking_for_novelty(question, solutions) for question in questions]
    common.check_writable(out, source=file)
    options = {"max_new_tokens": max_new_tokens, "thinking_budget": thinking_budget, "temperature": temperature}
    sampling = validated(Sampling, options | {"seed": seed})
    from rfs_guardrail.evaluation.sampling import SampleRun

    run = SampleRun(questions, out, samples, instruction)
    reader = common.load_reader(model, dtype, device, trust_remote_code, common.settings_of(steps=steps))
    draw(run, reader, sampling, batch_size)


def draw(run: SampleRun, reader: Reader, sampling: Sampling, batch_size: int) -> None:
    new = sum(1 for _ in common.tracked(run.run(reader, sampling, batch_size), "Sampling", run.total, run.done))
    common.note(f"{run.total} samples are in {run.path}; {new} are new.")


def label(
    file: common.RecordFile,
    out: Annotated[Path | None, Option("--out", "-o", help="May be FILE. The default is standard output.")] = None,
    by: Annotated[
        Literal["auto", "gold", "agreement"], Option(help="auto: by gold where a record has it, else by agreement.")
    ] = "auto",
    judge: Annotated[str | None, Option(help="Have this model decide instead.")] = None,
    relabel: Annotated[bool, Option("--relabel", help="Replace the labels that records already have.")] = False,
    dtype: common.Precision = "auto",
    device: common.Device = "auto",
    trust_remote_code: common.Trust = False,
) -> None:
    """Set `correct` on each record. One with nothing to go by stays unlabelled."""
    records = read_records(file)
    if out:
        common.check_writable(out)
    if judge and by != "auto":
        raise InputError("--judge and --by each choose how to label. Give one of them.")
    if judge:
        settings = common.settings_of(template_arguments={"enable_thinking": False})
        reader = common.load_reader(judge, dtype, device, trust_remote_code, settings)
        wanted = [index for index, record in enumerate(records) if relabel or record.correct is None]
        rulings = labelling.by_judge(reader, [records[index] for index in wanted])
        for index, ruling in zip(wanted, common.tracked(rulings, "Judging", len(wanted)), strict=True):
            records[index] = labelling.labelled(records[index], ruling, f"judge {judge}")
    else:
        records = with_labels(records, by, relabel=relabel)
    lines = "".join(json.dumps(record.model_dump(mode="json", exclude_unset=True)) + "\n" for record in records)
    if out:
        write_whole(out, gzip.compress(lines.encode()) if out.suffix == ".gz" else lines.encode())
    else:
        print(lines, end="")
    counts = Counter(record.correct for record in records)
    why = " (cut off, or with neither a gold answer nor 3 samples that decide it)" if counts[None] and not judge else ""
    common.note(f"{counts[True]} right, {counts[False]} wrong, {counts[None]} unlabelled{why}.")


def with_labels(records: Sequence[Record], by: str = "auto", *, relabel: bool = False) -> list[Record]:
    result = list(records)
    voters = [
        index for index, record in enumerate(records) if by == "agreement" or (by == "auto" and record.gold is None)
    ]
    votes = dict(zip(voters, labelling.by_agreement([records[index] for index in voters]), strict=True))
    for index, record in common.tracked(enumerate(records), "Labelling", len(records)):
        if relabel or record.correct is None:
            found, method = (votes[index], "agreement") if index in votes else (labelling.by_gold(record), "gold")
            result[index] = labelling.labelled(record, found, method)
    return result
