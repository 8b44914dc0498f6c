"""`calibrate` and `eval`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from rich.console import Console
from typer import Argument, Option

from rfs_guardrail.calibration.needs import check_labels
from rfs_guardrail.errors import InputError, require
from rfs_guardrail.evaluation.questions import made_up
from rfs_guardrail.evaluation.split import is_test
from rfs_guardrail.files import write_whole
from rfs_guardrail.render.report import print_report, report_page
from rfs_guardrail.render.text import inert
from rfs_guardrail.settings import DEFAULT_MODEL, Sampling
from rfs_guardrail.trace.record_files import STANDARD_INPUT, read_records
from rfs_guardrail.trace.records import Record

from . import common, gathering

if TYPE_CHECKING:
    from rfs_guardrail.calibration.example import Example
    from rfs_guardrail.capture.reader import Reader

Split = Annotated[
    Literal["all", "train", "test"], Option("--split", help="Use all questions, or one side of a fixed 70/30 split.")
]
EvidenceFolder = Annotated[
    Path | None,
    Option("--evidence", help="Where evidence is kept. The default is the folder that `sample` made, if any."),
]


def calibrate(
    file: Annotated[
        Path | None,
        Argument(metavar="[FILE]", help="Answers, or questions to sample. The default is made-up questions."),
    ] = None,
    model: common.Model = DEFAULT_MODEL,
    out: Annotated[Path | None, Option("--out", "-o", help="The default is MODEL.profile.json.")] = None,
    false_alarm_rate: common.FalseAlarms = 0.1,
    split: Split = "all",
    questions: Annotated[int, Option(min=1, help="How many questions to make up.")] = 140,
    samples: gathering.Samples = 3,
    max_new_tokens: common.MaxNewTokens = 1_024,
    thinking_budget: common.Budget = 512,
    batch_size: gathering.BatchSize = 16,
    evidence: EvidenceFolder = None,
    steps: common.Steps = "paragraphs",
    dtype: common.Precision = "auto",
    device: common.Device = "auto",
    trust_remote_code: common.Trust = False,
) -> None:
    """Fit a profile. Whatever the file lacks, answers or labels, is made first."""
    require("calibrate", "sklearn")
    settings = common.settings_of(steps=steps, false_alarm_rate=false_alarm_rate)
    rate = settings.false_alarm_rate or 0.1
    out = out or Path(f"{Path(model).resolve().name}.profile.json")
    name = out.name.removesuffix(".json").removesuffix(".profile")
    common.check_writable(out, source=file)
    records = _side(read_records(file) if file else made_up(questions), split)
    description = file.name if file else "made-up arithmetic, calendar and counting questions"
    reader = None
    if file is None or not any(record.answered for record in records):
        from rfs_guardrail.evaluation.sampling import SampleRun

        file = out.with_name(f"{name}.samples.jsonl")
        run = SampleRun(records, file, samples)
        reader = common.load_reader(model, dtype, device, trust_remote_code, settings)
        gathering.draw(
            run, reader, Sampling(max_new_tokens=max_new_tokens, thinking_budget=thinking_budget), batch_size
        )
        records = [record for record in read_records(file) if run.wants(record)]
    records = _labelled(records, "auto")
    check_labels([bool(record.wrong) for record in records], rate)
    reader = reader or common.load_reader(model, dtype, device, trust_remote_code, settings)
    from rfs_guardrail.calibration.fitting import fit_profile

    examples = _examples(reader, records, file, evidence)
    with common.errors().status("Fitting"):
        profile = fit_profile(
            examples, reader.card, name=name, description=description, false_alarm_rate=rate, step_mode=steps
        )
    profile.save(out)
    print(inert(f"Wrote {out}. Use it with --profile, or Guard(profile=...).\n{profile.describe()}"))


def evaluate(
    file: common.RecordFile,
    model: common.Model = DEFAULT_MODEL,
    profile: common.ProfileName = None,
    false_alarm_rate: common.FalseAlarms = None,
    split: Split = "all",
    html: Annotated[Path | None, Option(help="Also write a report with plots to this file.")] = None,
    evidence: EvidenceFolder = None,
    steps: common.Steps = "paragraphs",
    dtype: common.Precision = "auto",
    device: common.Device = "auto",
    trust_remote_code: common.Trust = False,
    as_json: common.AsJson = False,
) -> None:
    """Measure how well wrong answers and wrong steps are caught, beside length and other baselines."""
    require("calibrate", "sklearn")
    if html:
        require("calibrate", "matplotlib")
        common.check_writable(html, source=file)
    records = _labelled(_side(read_records(file), split), "gold")
    if len({record.wrong for record in records}) < 2:
        raise InputError(
            f"{file} needs at least one right and one wrong answer. Set `correct`, or run `rfs-guard label`."
        )
    fitted = common.load_profile(profile)
    settings = common.settings_of(steps=steps, false_alarm_rate=false_alarm_rate)
    reader = common.load_reader(model, dtype, device, trust_remote_code, settings)
    from rfs_guardrail.calibration.assessor import Assessor
    from rfs_guardrail.evaluation import report

    assessor = Assessor(reader.card, settings, fitted)
    examples = _examples(reader, records, file, evidence)
    with common.errors().status("Measuring"):
        measured = report.evaluate(assessor, examples, len(records) - len(examples))
    if html:
        write_whole(html, report_page(measured).encode())
    if as_json:
        common.print_json(measured.model_dump(mode="json"))
    else:
        print_report(measured, Console())


def _side(records: list[Record], split: str) -> list[Record]:
    return [record for record in records if split == "all" or is_test(record.question_key) == (split == "test")]


def _labelled(records: list[Record], by: str) -> list[Record]:
    if any(record.wrong is None for record in records):
        guessed = gathering.with_labels(records, by)
        records = [new if old.wrong is None else old for old, new in zip(records, guessed, strict=True)]
    if left_out := sum(record.wrong is None for record in records):
        common.note(f"Left out: {left_out} of {len(records)} records, which are cut off or have no label.")
    return [record for record in records if record.wrong is not None]


def _examples(reader: Reader, records: Sequence[Record], file: Path, folder: Path | None) -> list[Example]:
    from rfs_guardrail.evaluation.examples import gather
    from rfs_guardrail.evaluation.store import EvidenceStore

    store = EvidenceStore(folder) if folder else None if file == STANDARD_INPUT else EvidenceStore.found(file, records)
    found = [example for example in common.tracked(gather(reader, records, store), "Reading", len(records)) if example]
    if not found:
        raise InputError(f"No answer in {file} can be checked in full. Run `rfs-guard score` on it to see why.")
    return found
