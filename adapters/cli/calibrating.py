"""The `calibrate` command, which fits a profile for a model."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from rfs_guardrail.errors import ProfileError, require
from rfs_guardrail.records.files import read_records
from rfs_guardrail.records.record import Record
from rfs_guardrail.render.text import inert
from rfs_guardrail.research.labelling.questions import made_up
from rfs_guardrail.settings import Sampling, Settings, default_model

from . import common, examples, grounding, options, sampling

if TYPE_CHECKING:
    from rfs_guardrail.research.fitting.example import Example
    from rfs_guardrail.scoring.profile import CallFit
    from rfs_guardrail.scoring.scorer import Scorer

_TOKENS, _BUDGET = 1_024, 512


def calibrate(
    *,
    file: Annotated[
        Path | None,
        Argument(metavar="[FILE]", help="Answers, or questions to sample. The default is made-up questions."),
    ] = None,
    model: options.WriterOrScorer = None,
    upstream: options.UpstreamOptions,
    examining: options.ExaminerOptions,
    out: Annotated[Path | None, Option("--out", "-o", help="The default is MODEL.profile.json.")] = None,
    false_alarm_rate: options.FalseAlarms = 0.1,
    split: examples.Split = "all",
    grounded: Annotated[
        bool, Option("--grounded", help="Fit the detector of answers that leave their sources, by reading alone.")
    ] = False,
    scenes: Annotated[
        int | None, Option(min=grounding.FEWEST_SCENES, help="For --grounded: use only so many of the made scenes.")
    ] = None,
    questions: Annotated[int, Option(min=1, help="How many questions to make up.")] = 140,
    samples: sampling.Samples = 3,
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
    """Fit a profile. Whatever the file lacks, answers or labels, is made first. Only calls are examined."""
    require("calibrate", "sklearn")
    server = upstream.client()
    model = model or default_model(bool(server))
    writer = re.sub(r"[^\w.-]+", "-", upstream.upstream_model or "upstream") if server else Path(model).resolve().name
    out = out or Path(f"{writer}.profile.json")
    name = out.name.removesuffix(".json").removesuffix(".profile")
    common.check_writable(out, source=file)
    if grounded:
        own = examples.side(read_records(file, options.column_map(column)), split) if file else []
        own = examples.labelled(own, "gold")[0]
        grounding.fit_detector(common.load_reader(model, loading, Settings(steps=steps)), own, scenes, out, evidence)
        return
    records = read_records(file, options.column_map(column), answered=False) if file else made_up(questions)
    records = examples.side(records, split)
    classes = ["claws"] if any(record.claws_class for record in records) else []
    settings = options.settings_of([*(signal or ()), *classes], helper, steps=steps, false_alarm_rate=false_alarm_rate)
    rate = settings.false_alarm_rate or 0.1
    description = file.name if file else "made-up arithmetic, calendar and counting questions"
    reader = None
    if file is None or not any(record.answered for record in records):
        from rfs_guardrail.research.labelling.sampling import SampleRun

        file = out.with_name(f"{name}.samples.jsonl")
        common.check_writable(file)
        run = SampleRun(records, file, samples)
        source = server or (reader := common.load_reader(model, loading, settings))
        sampling.draw(run, source, _limits(max_new_tokens, thinking_budget, in_process=not server), batch_size)
        records = [record for record in read_records(file) if run.includes(record)]
    records, rest = examples.labelled(records, "auto")
    records, calls = examples.calls_apart(records)
    from rfs_guardrail.research.fitting.label_counts import check_labels

    try:
        check_labels([bool(record.wrong) for record in records], rate)
    except ProfileError as error:
        if not calls:
            raise
        if records:
            common.note(f"Only the calls are used. {error}")
        records = []
    examiner = common.chosen_examiner(examining, server) if calls else None
    reader = reader or common.load_reader(model, loading, settings)
    from rfs_guardrail.research.fitting.classes import class_shortfall
    from rfs_guardrail.research.fitting.profiles import fit_profile
    from rfs_guardrail.scoring.profile import shipped
    from rfs_guardrail.scoring.scorer import Scorer

    for_calls = None
    if calls:
        examined = Scorer(reader, None, common.load_examiners(examiner, reader, loading, server))
        if not records:
            profile = grounding.profile_at(out, name, reader)
            profile.model_copy(update={"calls": _fit_calls(examined, calls, rate)}).save(out)
            print(inert(f"Wrote {out}. Use it with --profile, or Guard(profile=...)."))
            return
        try:
            for_calls = _fit_calls(examined, calls, rate)
        except ProfileError as error:
            common.note(inert(f"Only the answers are used. {error}"))

    detector = grounding.kept_detector(out, reader)
    scorer = Scorer(reader, shipped()["portable"].model_copy(update={"grounding": detector}) if detector else None)
    found = examples.gathered(scorer, records, records + rest, file, evidence)
    if classes and (shortfall := class_shortfall(found)):
        common.note(f"The profile will tell only right from wrong. {shortfall}")
    with common.stderr_console().status("Fitting"):
        profile = fit_profile(
            found,
            reader.card,
            name=name,
            description=description,
            false_alarm_rate=rate,
            step_mode=steps,
            helpers=settings.helpers,
        )
    detector = grounding.kept_detector(out, reader) or detector  # a `--grounded` run may have ended meanwhile
    profile.model_copy(update={"grounding": detector, "calls": for_calls or grounding.kept_calls(out)}).save(out)
    print(inert(f"Wrote {out}. Use it with --profile, or Guard(profile=...).\n{profile.describe()}"))


def _fit_calls(scorer: "Scorer", records: Sequence[Record], rate: float) -> "CallFit":
    """Set the examiner's threshold for calls, and print what it and the exact checks flag among these."""
    from rfs_guardrail.research.fitting.calls import fit_calls

    found = examples.measured_calls(scorer, records)
    print(f"The exact checks flag {_counted([one for one in found if one.measured.findings], found)}.")
    fit = fit_calls(scorer.assessor, found, rate)
    threshold = fit.threshold()
    flagged = [one for one in found if scorer.judge(one.measured, threshold).status == "flagged"]
    print(inert(f"Threshold for calls, with {fit.examiner}: {threshold:.3g}, for a false-alarm rate of {rate:g}."))
    print(f"Together they flag {_counted(flagged, found)}.")
    return fit


def _counted(flagged: "Sequence[Example]", calls: "Sequence[Example]") -> str:
    caught, wrong = (sum(bool(example.wrong) for example in some) for some in (flagged, calls))
    return f"{caught} of {wrong} wrong calls, and {len(flagged) - caught} of {len(calls) - wrong} right ones"


def _limits(tokens: int, budget: int | None, *, in_process: bool) -> Sampling:
    """A server's thinking cannot be closed early, so the defaults give way there to room for all of it."""
    if in_process or budget != _BUDGET:
        return Sampling(max_new_tokens=tokens, thinking_budget=budget)
    return Sampling() if tokens == _TOKENS else Sampling(max_new_tokens=tokens)
