"""Saves and finds Evidence on disk, so that no trace is read by the model twice."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rfs_guardrail.capture.evidence import Evidence
from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.files import write_errors
from rfs_guardrail.records.record import Record


class EvidenceStore:
    """A folder of Evidence. Files are named by text and model, so an edited record never finds stale evidence."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._whole = self
        self.writes = 0
        """Grows whenever something new is stored, here or in a folder within."""

    @classmethod
    def beside(cls, records: Path) -> EvidenceStore:
        return cls(records.with_name(f"{records.name.partition('.')[0]}.evidence"))

    @classmethod
    def found(cls, file: Path, records: Sequence[Record]) -> EvidenceStore | None:
        """Find the store that these records name, if it lies beside their file; else the file's own, if any."""
        names = {str((record.model_extra or {}).get("evidence")) for record in records}
        folders = [folder for folder in sorted(file.parent.glob("*.evidence")) if folder.name in names]
        return next((cls(folder) for folder in [*folders, cls.beside(file).folder] if folder.is_dir()), None)

    def within(self, name: str) -> EvidenceStore:
        """Return the store in a folder of this one."""
        store = EvidenceStore(self.folder / name)
        store._whole = self
        return store

    def create(self) -> Path:
        with write_errors(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
        return self.folder

    def put(self, evidence: Evidence, dtype: str) -> None:
        self.create()
        replace(evidence, dtype=dtype).save(self._path(evidence.card.name, evidence.trace))
        self._whole.writes += 1

    def get(self, model: str, trace: Trace, dtype: str | None = None) -> Evidence | None:
        """Return a trace's evidence, unless it is known to have been read in another dtype than this."""
        path = self._path(model, trace)
        if not path.exists():
            return None
        evidence = Evidence.load(path)
        if dtype and evidence.dtype and dtype != evidence.dtype:
            return None
        return evidence

    def _path(self, model: str, trace: Trace) -> Path:
        spans = [(step.phase, step.start, step.end) for step in trace.steps]
        key = json.dumps([model, trace.prompt.text, trace.prompt.sections, trace.response, spans])
        return self.folder / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.safetensors"
