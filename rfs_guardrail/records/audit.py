"""The audit log: each line is a record that `score`, `label` and `calibrate` can read, with its verdict."""

import random
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from rfs_guardrail.chat.fields import Json
from rfs_guardrail.files import append_entry
from rfs_guardrail.records.record import Record
from rfs_guardrail.settings import Frozen
from rfs_guardrail.verdict import Attempt, Verdict

AuditRate = Annotated[float, Field(gt=0, le=1)]
# Only what is known to hold no text is named, so that a field which is added later stays out.
_TEXTLESS: dict[str, Any] = {
    **dict.fromkeys(("schema_version", "status", "kind", "cause", "risk", "threshold", "calibrated"), True),
    **dict.fromkeys(("passes_from", "profile", "examiner", "examiner_usage", "signals"), True),
    **dict.fromkeys(("missing_evidence", "missing_evidence_note"), True),
    "claims": {"__all__": {"start", "end", "status", "risk", "checked_by", "answers"}},
    "spans": {"__all__": {"start", "end", "risk", "why"}},
}


class AuditedAttempt(NamedTuple):
    """One attempt, for its row."""

    record: object
    attempt: Attempt | None = None
    """None if its request ended before it had a verdict."""
    scoring_seconds: float | None = None


class AuditLog(Frozen):
    """A log's file, and how much goes into it."""

    path: Path
    audit_rate: AuditRate = 1
    audit_text: bool = True

    def draws(self) -> bool:
        """Decide by chance whether a request is logged. An application's seed must have no say in that."""
        return random.SystemRandom().random() < self.audit_rate

    def add(self, name: str, audited: AuditedAttempt, **notes: Any) -> None:
        """Append an attempt under the id `name`. Empty notes are left out."""
        record, attempt, seconds = audited
        row: Json = {}
        if not self.audit_text:
            row["redacted"] = True
        elif isinstance(record, Record):
            row = record.model_dump(exclude_none=True)
        elif attempt:
            row["response"] = attempt.response

        row |= {key: value for key, value in notes.items() if value}
        if self.audit_rate < 1:
            row["sample_rate"] = self.audit_rate
        if seconds is not None:
            row["scoring_seconds"] = round(seconds, 3)

        if attempt is None:
            row["unfinished"] = True
        elif self.audit_text:
            row["verdict"] = attempt.verdict.model_dump(mode="json")
        else:
            row["verdict"] = _without_text(attempt.verdict)
        append_entry(self.path, {"id": name} | row)


def _without_text(verdict: Verdict) -> Json:
    kept = verdict.model_dump(mode="json", include=_TEXTLESS)
    for part in (*kept["claims"], *kept["spans"]):
        part["text"] = ""
    return kept
