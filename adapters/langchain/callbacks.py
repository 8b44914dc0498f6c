"""A verdict for every model call that a callback handler sees."""

from __future__ import annotations

import json
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import UUID

from rfs_guardrail.errors import InputError
from rfs_guardrail.policies import Policy, as_policy
from rfs_guardrail.render.terminal import Reporter
from rfs_guardrail.rounds import Rounds
from rfs_guardrail.verdict import Result, Verdict

from .calls import Call, judge
from .watcher import Watcher

if TYPE_CHECKING:
    from rfs_guardrail.core import Guard

AUDIT_VERSION = 1
_KEPT_VERDICTS = 1_000
_CANNOT_RETRY = (
    "A callback cannot retry. Use @guard(g), GuardedChatModel or GuardMiddleware, "
    "or give the handler policy=Flag() or policy=Block()."
)


class GuardCallbackHandler(Watcher):
    """Under Block it raises BlockedError, though only after a stream's tokens have been delivered."""

    raise_error = True

    def __init__(
        self,
        guard: Guard,
        *,
        policy: Policy | Sequence[Policy] | None = None,
        reporter: Reporter | None = None,
        on_result: Callable[[Result], object] | None = None,
        audit_log: str | Path | None = None,
    ) -> None:
        super().__init__()
        self._guard = guard
        self._policy = as_policy(policy or guard.policy)
        if self._policy.may_retry:
            raise InputError(_CANNOT_RETRY)
        self._reporter = reporter
        self._on_result = on_result
        self._audit_log = Path(audit_log).absolute() if audit_log else None
        self._lock = threading.Lock()
        self.verdicts: deque[Verdict] = deque(maxlen=_KEPT_VERDICTS)
        """The latest, in the order in which their calls ended."""
        self._append(b"")

    def finished(self, calls: list[Call], run_id: UUID) -> None:
        judged = [Rounds[Call](self._policy) for _ in calls]
        for call, rounds in zip(calls, judged, strict=True):
            rounds.add(judge(self._guard, call), call)
            with self._lock:
                self.verdicts.append(rounds.result.verdict)
                if self._audit_log:
                    self._append(json.dumps(_entry(call, rounds.result, run_id), default=str).encode() + b"\n")
                if self._reporter:
                    self._reporter.show(rounds.result)
            if self._on_result:
                self._on_result(rounds.result)
        for rounds in judged:
            if not rounds.over:
                raise InputError(_CANNOT_RETRY)
            rounds.deliver()

    def _append(self, line: bytes) -> None:
        if self._audit_log is None:
            return
        try:
            with self._audit_log.open("a+b", buffering=0) as file:
                if line and file.tell():
                    file.seek(-1, 1)
                    line = line if file.read(1) == b"\n" else b"\n" + line  # a kill left part of a line
                file.write(line)
        except OSError as error:
            raise InputError(f"Cannot write {self._audit_log}: {error.strerror}. Choose another audit_log.") from error


def _entry(call: Call, result: Result, run_id: UUID) -> dict[str, Any]:
    """A record that `score`, `label` and `calibrate` can read, with its verdict."""
    record: dict[str, Any] = {"response": call.text}
    with suppress(InputError):
        record = call.record().model_dump(exclude_none=True)
    stamp = {
        "schema_version": AUDIT_VERSION,
        "id": str(run_id),
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
    }
    return stamp | record | {"verdict": result.verdict.model_dump(mode="json")}
