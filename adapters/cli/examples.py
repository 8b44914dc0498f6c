"""Turn a file's records into labelled examples, for `calibrate` and `eval`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from rfs_guardrail.errors import InputError
from rfs_guardrail.records.files import STANDARD_INPUT
from rfs_guardrail.records.record import Record
from rfs_guardrail.research.fitting.split import is_test

from . import common
from .labelling import with_labels

if TYPE_CHECKING:
    from rfs_guardrail.research.fitting.example import Example
    from rfs_guardrail.scoring.scorer import Scorer

Split = Annotated[
    Literal["all", "train", "test"], Option("--split", help="Use all questions, or one side of a fixed 70/30 split.")
]
EvidenceFolder = Annotated[
    Path | None,
    Option("--evidence", help="Where evidence is kept. The default is the folder that `sample` made, if any."),
]


def side(records: list[Record], split: str) -> list[Record]:
    """Keep the records on one side of the train/test split, or all of them."""
    return [record for record in records if split == "all" or is_test(record.question_key) == (split == "test")]


def labelled(records: list[Record], by: str) -> tuple[list[Record], list[Record]]:
    """Split records into those that have a label or can be given one, and the rest."""
    if any(record.wrong is None for record in records):
        guessed = with_labels(records, by)
        records = [new if old.wrong is None else old for old, new in zip(records, guessed, strict=True)]
    if rest := [record for record in records if record.wrong is None]:
        common.note(f"Left out: {len(rest)} of {len(records)} records, which are cut off or have no label.")
    return [record for record in records if record.wrong is not None], rest


def calls_apart(records: list[Record]) -> tuple[list[Record], list[Record]]:
    """Split records into the answers, and the turns that call tools."""
    from rfs_guardrail.research.fitting.calls import calls_tool

    answers: list[Record] = []
    calls: list[Record] = []
    for record in records:
        (calls if calls_tool(record) else answers).append(record)
    return answers, calls


def measured_calls(scorer: Scorer, records: Sequence[Record]) -> list[Example]:
    from rfs_guardrail.research.fitting.calls import measure_calls

    found = list(filter(None, common.tracked(measure_calls(scorer, records), "Checking calls", len(records))))
    if unread := len(records) - len(found):
        common.note(f"Left out: {unread} turns whose calls cannot be read. `rfs-guard score` says why.")
    return found


def gathered(
    scorer: Scorer, records: Sequence[Record], every: Sequence[Record], file: Path, folder: Path | None
) -> list[Example]:
    """Compute an example for each of `records`. The rest of `every` serves as other samples of their questions."""
    from rfs_guardrail.capture.store import EvidenceStore
    from rfs_guardrail.research.fitting.gathering import gather

    store = EvidenceStore(folder) if folder else None if file == STANDARD_INPUT else EvidenceStore.found(file, records)
    chosen = set(map(id, records))
    spare = [record for record in every if id(record) not in chosen and record.answered]
    read = gather(scorer.measurer, records, store, spare)
    found = list(filter(None, common.tracked(read, "Reading", len(records))))
    if not found:
        raise InputError(f"No answer in {file} can be checked in full. Run `rfs-guard score` on it to see why.")
    if unchecked := len(records) - len(found):
        common.note(f"Left out: {unchecked} answers that cannot be checked in full. `rfs-guard score` says why.")
    for signal in scorer.signals:
        if missing := sum(f"signal.{signal.name}" not in example.features.answer for example in found):
            why = "no other sample in their `group`" if "samples" in signal.needs else "it failed, or does not apply"
            common.note(f"{signal.name}: no value for {missing} of {len(found)} answers: {why}.")
    return found
