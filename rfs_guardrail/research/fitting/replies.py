"""Keeps the examiner's replies about each answer, so that a run which goes on does not ask again."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict
from pathlib import Path

import numpy as np

from rfs_guardrail.capture.store import EvidenceStore
from rfs_guardrail.checks.examining.admission import Examiners
from rfs_guardrail.checks.examining.examiner import ExaminerReply, Replies
from rfs_guardrail.files import write_whole
from rfs_guardrail.records.record import Record

_READ = {"question", "messages", "prompt", "context", "tools", "response", "reasoning", "steps"}


class ReplyStore:
    """A file for each answer and examiner, among the evidence."""

    def __init__(self, store: EvidenceStore, examiners: Examiners) -> None:
        self._store, self._examiners = store, examiners

    def get(self, record: Record) -> Replies:
        """A file that is missing or damaged has none, so its questions are asked again."""
        replies: Replies = {}
        try:
            for topic, text, fields in json.loads(self._path(record).read_bytes()):
                state = fields.pop("state")
                replies[topic, text] = ExaminerReply(**fields, state=state and np.array(state, np.float32))
        except (OSError, ValueError, TypeError, KeyError, AttributeError):
            return {}
        return replies

    def put(self, record: Record, replies: Replies) -> None:
        rows = [[topic, text, asdict(reply)] for (topic, text), reply in replies.items()]
        self._store.create()
        write_whole(self._path(record), json.dumps(rows, default=np.ndarray.tolist).encode())
        self._store.writes += 1

    def _path(self, record: Record) -> Path:
        examiner = self._examiners.choose(record.model).identity if self._examiners.choose else None
        key = json.dumps([examiner, record.model_dump(include=_READ)], sort_keys=True, default=str)
        return self._store.folder / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.replies.json"
