"""The file of answers that users have labelled."""

import logging
import uuid
from pathlib import Path

from rfs_guardrail.errors import InputError
from rfs_guardrail.files import ROW_PATIENCE, HeldFile, append_entry, held, log_line
from rfs_guardrail.records.record import Record
from rfs_guardrail.upstream.wire import loads

from .failures import Refusal

_log = logging.getLogger("rfs_guardrail")


def save_label(path: Path, record: Record) -> str:
    """Append a labelled record, and return its new id. If it `replaces` an earlier id, that row is taken out."""
    if record.correct is None or not record.answered:
        raise InputError("Give a record with its `response`, and with `correct` as true or false.")
    entry, name = record.model_dump(exclude_none=True), uuid.uuid4().hex
    replaced = entry.pop("replaces", None)
    entry |= {"id": name, "labelled_by": "user"}
    try:
        if replaced and path.is_file():
            with held(path, ROW_PATIENCE) as file:
                _swap(file, str(replaced), log_line(entry))
        else:
            append_entry(path, entry)
    except InputError as error:
        _log.error("A label was not saved. %s", error)
        raise Refusal(500, f"The label was not saved. {error}") from error
    return name


def _swap(file: HeldFile, name: str, new: bytes) -> None:
    """Take out the row with this id and add the new one in a single step, so that a failure changes neither."""

    def is_replaced(line: bytes) -> bool:
        return name.encode() in line and isinstance(row := loads(line), dict) and row.get("id") == name

    file.append(b"")  # ends the last line
    file.replace(b"".join(line for line in file.content().splitlines(keepends=True) if not is_replaced(line)) + new)
