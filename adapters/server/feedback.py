"""Saves what people say of answers: whole in the feedback file, or by id beside the audit log."""

import logging
from collections.abc import Sequence
from pathlib import Path

from rfs_guardrail.errors import InputError
from rfs_guardrail.records.labels import Label, label_of, labels_file, save_labels
from rfs_guardrail.records.record import Record

from .failures import Refusal

_log = logging.getLogger("rfs_guardrail")


def save_label(path: Path, record: Record) -> str:
    """Add a labelled record, and return its id. An earlier row of that answer goes, as does one that it `replaces`."""
    label = label_of(record)
    replaced = getattr(record, "replaces", None)
    _save(path, label, [str(replaced)] if replaced else [])
    return label.id


def label_in_log(log: Path, label: Label) -> None:
    _save(labels_file(log), label, [])


def _save(path: Path, label: Label, replacing: Sequence[str]) -> None:
    try:
        save_labels(path, [label], replacing=replacing)
    except InputError as error:
        _log.error("A label was not saved. %s", error)
        raise Refusal(500, f"The label was not saved. {error}") from error
