"""The `sample` command, which draws answers to a file of questions."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from rfs_guardrail.records.files import read_records
from rfs_guardrail.research.labelling.novelty import asking_for_novelty
from rfs_guardrail.settings import DEFAULT_MODEL, INSTRUCTION, Sampling
from rfs_guardrail.upstream.client import Upstream

from . import common, options

if TYPE_CHECKING:
    from rfs_guardrail.capture.reader import Reader
    from rfs_guardrail.research.labelling.sampling import SampleRun

Samples = Annotated[int, Option("--samples", "-n", min=1, help="Answers to each question.")]
BatchSize = Annotated[int, Option("--batch-size", min=1, help="Answers that are written at once.")]


def sample(
    *,
    file: options.RecordFile,
    out: Annotated[Path, Option("--out", "-o", help="The samples. If the file exists, sampling goes on from there.")],
    model: options.Model = DEFAULT_MODEL,
    upstream: options.UpstreamOptions,
    samples: Samples = 1,
    instruction: Annotated[str, Option(help="Added to each question; '' adds nothing.")] = INSTRUCTION,
    solutions: Annotated[
        int | None, Option(min=1, help="Show this many of each record's `solutions`, and ask for a new one (CLAWS).")
    ] = None,
    writing: options.SamplingOptions,
    batch_size: BatchSize = 16,
    column: options.Columns = None,
    steps: options.Steps = "paragraphs",
    loading: options.LoadingOptions,
) -> None:
    """Draw answers to a file of questions, and save their evidence. With --upstream, no model is loaded."""
    questions = read_records(file, options.column_map(column), answered=False)
    if solutions:
        questions = [asking_for_novelty(question, solutions) for question in questions]
    common.check_writable(out, source=file)
    sampling = writing.sampling()
    from rfs_guardrail.research.labelling.sampling import SampleRun

    run = SampleRun(questions, out, samples, instruction)
    source = upstream.client() or common.load_reader(model, loading, options.settings_of(steps=steps))
    draw(run, source, sampling, batch_size)


def draw(run: SampleRun, source: Reader | Upstream, sampling: Sampling, batch_size: int) -> None:
    """Draw the samples that the run still lacks, under a progress bar."""
    new = sum(1 for _ in common.tracked(run.run(source, sampling, batch_size), "Sampling", run.total, run.done))
    common.note(f"{run.total} samples are in {run.path}; {new} are new.")
