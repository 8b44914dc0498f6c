"""The `calibrate` command, which fits a profile for a model, with or without labels."""

import re
from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from rfs_guardrail.errors import InputError, require
from rfs_guardrail.records.files import read_records
from rfs_guardrail.records.record import Record
from rfs_guardrail.research.labelling.questions import made_up
from rfs_guardrail.settings import INSTRUCTION, Sampling, default_model

from . import common, examples, options, sampling
from .labelling import with_labels

_TOKENS, _BUDGET = 1_024, 512
_MADE_UP = 140


def calibrate(
    *,
    file: Annotated[
        Path | None,
        Argument(metavar="[FILE]", help="Questions, answers or an audit log. The default is made-up questions."),
    ] = None,
    model: options.WriterOrScorer = None,
    upstream: options.UpstreamOptions,
    examining: options.ExaminerOptions,
    out: Annotated[Path | None, Option("--out", "-o", help="The default is MODEL.profile.json.")] = None,
    minutes: Annotated[
        float, Option(min=0, help="Begin no new work after so long. The same command goes on from there.")
    ] = 60,
    profile: Annotated[
        str | None,
        Option(help="Start from this profile, such as portable, and not the shipped ones. rfs only gets a threshold."),
    ] = None,
    false_alarm_rate: options.FalseAlarms = 0.1,
    labels: Annotated[Path | None, Option(help="More labelled answers, such as the page's feedback file.")] = None,
    split: examples.Split = "all",
    questions: Annotated[
        int | None, Option(min=1, help=f"Use at most so many questions. Without FILE, {_MADE_UP} are made up.")
    ] = None,
    scenes: Annotated[
        int | None,
        Option(min=40, help="Fit a detector for answers from sources on so many made scenes, whatever FILE holds."),
    ] = None,
    samples: sampling.Samples = 3,
    instruction: Annotated[str, Option(help="Added to each of FILE's questions that has no answer.")] = "",
    max_new_tokens: options.MaxNewTokens = _TOKENS,
    thinking_budget: options.Budget = _BUDGET,
    batch_size: sampling.BatchSize = 16,
    signal: options.Signals = None,
    helper: options.HelperModels = None,
    evidence: examples.EvidenceFolder = None,
    column: options.Columns = None,
    steps: options.Steps = "paragraphs",
    loading: options.LoadingOptions,
) -> None:
    """Fit a profile to your model, and say whether it is better. It needs no labels, and uses any that there are."""
    require("calibrate", "sklearn")
    server = upstream.client()
    model = model or default_model(bool(server))
    writer = re.sub(r"[^\w.-]+", "-", upstream.upstream_model or "upstream") if server else Path(model).resolve().name
    out = out or Path(f"{writer}.profile.json")
    name = out.name.removesuffix(".json").removesuffix(".profile")
    samples_file = out.with_name(f"{name}.samples.jsonl")
    for source in (file, labels):
        common.check_writable(out, source)

    records: list[Record] = []
    if file:
        records = _read(file, options.column_map(column))
    elif not (scenes or labels):
        records, instruction = made_up(questions or _MADE_UP), instruction or INSTRUCTION
    if labels:
        records += [record for record in _read(labels, {}) if record.wrong is not None]
    records = examples.side(records, split)
    if not records and not scenes:
        raise InputError("There is nothing to fit on. Give a file with more questions, or leave out --split.")
    if server and not server.model:  # further samples must come from the model that wrote the log
        writers = Counter(record.model for record in records if record.model and record.answered)
        server.model = writers.most_common(1)[0][0] if writers else None

    classes = ["claws"] if any(record.claws_class for record in records) else []
    settings = options.settings_of([*(signal or ()), *classes], helper, steps=steps, false_alarm_rate=false_alarm_rate)
    from rfs_guardrail.research.fitting.collecting import Drawing

    from .calibration_run import CalibrationRun

    limits = _limits(max_new_tokens, thinking_budget, in_process=not server)
    run = CalibrationRun(
        records,
        file=file or labels,
        out=out,
        name=name,
        start=common.load_profile(profile, settings),
        rate=settings.false_alarm_rate or 0.1,
        drawing=Drawing(samples_file, server, limits, samples, batch_size, instruction),
        most_questions=questions,
        scenes=scenes,
    )
    examiner = None if run.is_for_rfs else common.chosen_examiner(examining, server)
    # The profile that it starts from is measured with its usual thresholds, and need not be able to keep to the rate.
    reader = common.load_reader(model, loading, settings.model_copy(update={"false_alarm_rate": None}))
    run.finish(reader, examiner, common.load_examiners(examiner, reader, loading, server), evidence, minutes)


def _read(file: Path, columns: dict[str, str]) -> list[Record]:
    """Read the records, and label those that have a `gold`."""
    records = []
    for record in read_records(file, columns, answered=False):
        if record.labelled_by == "agreement":  # it is guessed again, so that the profile knows that it was
            record = record.model_copy(update={"correct": None, "labelled_by": None})
        records.append(record)
    return with_labels(records, "gold")


def _limits(tokens: int, budget: int | None, *, in_process: bool) -> Sampling:
    """A server's thinking cannot be closed early, so the defaults give way there to room for all of it."""
    if in_process or budget != _BUDGET:
        return Sampling(max_new_tokens=tokens, thinking_budget=budget)
    return Sampling() if tokens == _TOKENS else Sampling(max_new_tokens=tokens)
