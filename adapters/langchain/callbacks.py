"""A callback handler that gives a verdict on every model call that it sees."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from uuid import UUID

from rfs_guardrail.errors import BlockedError, InputError
from rfs_guardrail.files import WriteError, append_entry
from rfs_guardrail.guarding.backlog import QUEUE_SIZE, Backlog
from rfs_guardrail.guarding.loop import AttemptLoop
from rfs_guardrail.guarding.writer import Draft, Written
from rfs_guardrail.policies import Flag, Policy, as_policy
from rfs_guardrail.records.audit import AuditedAttempt, AuditLog
from rfs_guardrail.render.terminal import Reporter
from rfs_guardrail.settings import validated
from rfs_guardrail.verdict import Result, Verdict

from .calls import ModelCall
from .checker import Checker, check_checker
from .result_context import OnError, attempt_loop, result_hook
from .watcher import Watcher

_KEPT_VERDICTS = 1_000
_CANNOT_RETRY = (
    "A callback cannot retry or replace an answer. Use @guard(g), GuardedChatModel or GuardMiddleware, "
    "or give the handler policy=Flag() or policy=Block()."
)


class GuardCallbackHandler(Watcher):
    """Scores every model call that it is given to. Under Block it raises, but only after a stream has been sent.

    With `shadow`, no call waits for its verdict or is ever stopped. Up to `queue_size` answers wait to be scored.
    The `audit_log` keeps the share `audit_rate` of the calls; without `audit_text`, only their verdicts' figures.
    """

    raise_error = True

    def __init__(
        self,
        guard: Checker,
        *,
        policy: Policy | Sequence[Policy] | None = None,
        reporter: Reporter | None = None,
        on_result: Callable[[Result], object] | None = None,
        on_result_error: OnError = "log",
        audit_log: str | Path | None = None,
        audit_rate: float = 1,
        audit_text: bool = True,
        shadow: bool = False,
        queue_size: int = QUEUE_SIZE,
    ) -> None:
        super().__init__()
        check_checker(guard, "the handler")
        self._guard = guard
        self._policy = as_policy(policy or (Flag() if shadow else guard.policy))
        if shadow and (self._policy.may_reject or on_result_error == "raise"):
            raise InputError("Shadow mode never stops a call. Leave out `policy` and `on_result_error`, or `shadow`.")
        if self._policy.may_retry or self._policy.may_replace:
            raise InputError(_CANNOT_RETRY)
        self.raise_error = not shadow
        path = Path(audit_log).absolute() if audit_log else None
        self._audit_log: AuditLog | None = None
        if path:
            self._audit_log = validated(AuditLog, {"path": path, "audit_rate": audit_rate, "audit_text": audit_text})
            append_entry(path, None)
        self._backlog = Backlog(queue_size, path) if shadow else None
        self._reporter = reporter
        self._on_result = result_hook(on_result, on_result_error)
        self._lock = threading.Lock()
        self.verdicts: deque[Verdict] = deque(maxlen=_KEPT_VERDICTS)
        """The latest verdicts, in the order in which their calls ended."""

    @property
    def dropped(self) -> int:
        """How many answers shadow mode has left without a verdict."""
        return self._backlog.dropped if self._backlog else 0

    def drain(self, timeout: float | None = None) -> bool:
        """Wait for shadow mode's queue, and say whether it emptied in time. Python's exit waits for it too."""
        return self._backlog is None or self._backlog.drain(timeout)

    def finished(self, calls: list[ModelCall], run_id: UUID) -> None:
        """Score and report each answer, and only then raise if one of them was blocked."""
        blocked, log = [], self._drawn_log()
        if self._backlog and self._audit_log and not log:
            return
        for index, call in enumerate(calls):
            name = f"{run_id}-{index}" if index else str(run_id)
            loop = self._loop(call.draft(self._guard, None), name, log)
            if self._backlog:
                self._backlog.put(loop.run)
                continue
            try:
                loop.run()
            except BlockedError as error:
                blocked.append(error)
        if blocked:
            raise blocked[0]

    def failed(self, call: ModelCall, run_id: UUID, error: BaseException) -> None:
        log = self._drawn_log()
        if log is None:
            return
        notes = {"outcome": "failed", "error": "upstream_error"}
        if not isinstance(error, Exception):  # the call was cancelled, or its stream was closed
            notes = {"outcome": "abandoned", "error": "client_left"}
        submission = call.draft(self._guard, None).submission
        write = partial(self._write, log, str(run_id), AuditedAttempt(submission and submission.record), **notes)
        if self._backlog:
            self._backlog.put(write)
        else:
            with suppress(WriteError):  # it would hide the model's own error
                write()

    def _drawn_log(self) -> AuditLog | None:
        """Return the audit log, if this call is to be in its sample."""
        return self._audit_log if self._audit_log and self._audit_log.draws() else None

    def _loop(self, draft: Draft[None], name: str, log: AuditLog | None) -> AttemptLoop[None, None]:
        def report(result: Result) -> None:
            with self._lock:
                self.verdicts.append(result.verdict)
                if log and draft.submission:
                    audited = AuditedAttempt(draft.submission.record, result.attempts[0], loop.scoring_seconds[0])
                    self._write(log, name, audited, outcome=None if self._backlog else loop.outcome)
                if self._reporter:
                    self._reporter.show(result)
            if self._on_result:
                self._on_result(result)

        loop: AttemptLoop[None, None]
        if self._backlog:
            loop = AttemptLoop(Written(draft), self._guard.scorer, self._policy, can_repeat=False, on_result=report)
        else:
            loop = attempt_loop(Written(draft), self._guard, self._policy, report, can_repeat=False)
        return loop

    def _write(self, log: AuditLog, name: str, audited: AuditedAttempt, **notes: str | None) -> None:
        if self._backlog is None:
            log.add(name, audited, **notes)
            return
        with self._backlog.reporting_drops() as dropped:
            log.add(name, audited, policy="shadow", dropped=dropped, **notes)
