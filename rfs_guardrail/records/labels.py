"""Right and Wrong labels, as JSON lines that each have an `id` and `correct`. The last word on an id counts.

The labels of an audit log lie beside it, so that the log can go on growing. A feedback file has the same rows, and
each holds its whole record too.
"""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ValidationError

from rfs_guardrail.errors import InputError, explain
from rfs_guardrail.files import LOG_VERSION, ROW_PATIENCE, check_version, held, is_torn, log_line
from rfs_guardrail.records.record import Record, as_label

PERSON = "user"
"""The `labelled_by` of a label that a person gave."""


class Label(BaseModel, frozen=True, extra="allow", coerce_numbers_to_str=True):
    """Whether the answer with this id is right. Other keys are kept."""

    id: str
    correct: Annotated[bool | None, BeforeValidator(as_label)]
    """None takes an earlier label back."""
    labelled_by: str = PERSON


def labels_file(log: Path) -> Path:
    return log.with_name(f"{log.name}.labels")


def label_of(record: Record) -> Label:
    """Make a feedback file's row. Its id comes from what was asked and answered, so a second opinion replaces it."""
    if record.correct is None or not record.answered:
        raise InputError("Give a record with its `response`, and with `correct` as true or false.")
    answer = [record.messages, record.question, record.prompt, record.context]
    answer += [record.response, record.steps, record.tool_calls]
    name = hashlib.sha256(json.dumps(answer, sort_keys=True, default=str).encode()).hexdigest()[:32]
    fields = record.model_dump(exclude_none=True, exclude={"replaces"})
    return Label.model_validate(fields | {"id": name, "labelled_by": PERSON})


def save_labels(path: Path, labels: Sequence[Label], *, replacing: Collection[str] = ()) -> None:
    """Add labels to a file, and take out its earlier rows with their ids or those in `replacing`.

    That is a single step, so a failure changes nothing.
    """
    outdated = {*replacing, *(label.id for label in labels)}
    added = b"".join(log_line(label.model_dump()) for label in labels)
    with held(path, ROW_PATIENCE) as file:
        file.append(b"")  # ends the last line
        lines = file.content().splitlines(keepends=True) if path.is_file() else []
        kept = [line for line in lines if _id_in(line) not in outdated]
        if len(kept) == len(lines):
            file.append(added)
        else:
            file.replace(b"".join(kept) + added)


def read_labels(path: Path) -> dict[str, Label]:
    """Return the last label of each id. A file that is not there has none."""
    if not path.is_file():
        return {}
    try:
        lines = path.read_bytes().splitlines(keepends=True)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    labels = {}
    for number, line in enumerate(lines, 1):
        if not line.strip() or (is_torn(line) and line.startswith((b'{"schema_version"', b"\0"))):
            continue
        try:
            label = Label.model_validate_json(line.decode("utf-8-sig", "replace"))
        except ValidationError as error:
            example = '{"id": "chatcmpl-1", "correct": false}'
            raise InputError(f"{path}, line {number}: {explain(error)}. Write each label as {example}.") from None
        check_version(path, "label", getattr(label, "schema_version", LOG_VERSION), LOG_VERSION)
        labels[label.id] = label
    return labels


def with_label(row: object, labels: Mapping[str, Label]) -> object:
    """Return a row with its label, which overrules any that the row has itself."""
    if not isinstance(row, dict) or str(row.get("id")) not in labels:
        return row
    label = labels[str(row["id"])]
    unlabelled: dict[str, Any] = {key: value for key, value in row.items() if key not in ("correct", "labelled_by")}
    if label.correct is None:
        return unlabelled
    return unlabelled | {"correct": label.correct, "labelled_by": label.labelled_by}


def _id_in(line: bytes) -> str | None:
    try:
        return Label.model_validate_json(line).id
    except ValidationError:
        return None
