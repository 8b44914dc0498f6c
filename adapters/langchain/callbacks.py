"""A callback handler that gives a verdict on every model call that it sees."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from uuid import UUID

from rfs_guardrail.errors import BlockedError, InputError
from rfs_guardrail.files import append_entry
from rfs_guardrail.guarding.backlog import QUEUE_SIZE, Backlog
from rfs_guardrail.guarding.loop import AttemptLoop
from rfs_guardrail.guarding.writer import Draft, Written
from rfs_guardrail.policies import Flag, Policy, as_policy
from rfs_guardrail.records.audit import log_attempt
from rfs_guardrail.render.terminal import Reporter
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
        self._backlog = Backlog(queue_size) if shadow else None
        self._reporter = reporter
        self._on_result = result_hook(on_result, on_result_error)
        self._audit_log = Path(audit_log).absolute() if audit_log else None
        self._lock = threading.Lock()
        self.verdicts: deque[Verdict] = deque(maxlen=_KEPT_VERDICTS)
        """The latest verdicts, in the order in which their calls ended."""
        if self._audit_log:
            append_entry(self._audit_log, None)

    @property
    def dropped(self) -> int:
        """How many answers shadow mode has left without a verdict."""
        return self._backlog.dropped if self._backlog else 0

    def drain(self, timeout: float | None = None) -> bool:
        """Wait for shadow mode's queue, and say whether it emptied in time. Python's exit waits for it too."""
        return self._backlog is None or self._backlog.drain(timeout)

    def finished(self, calls: list[ModelCall], run_id: UUID) -> None:
        """Score and report each answer, and only then raise if one of them was blocked."""
        blocked = []
        for draft in (call.draft(self._guard, None) for call in calls):
            writer, report = Written(draft), partial(self._report, draft, run_id)
            if self._backlog:
                loop = AttemptLoop(writer, self._guard.scorer, self._policy, can_repeat=False, on_result=report)
                self._backlog.put(loop.run)
                continue
            try:
                attempt_loop(writer, self._guard, self._policy, report, can_repeat=False).run()
            except BlockedError as error:
                blocked.append(error)
        if blocked:
            raise blocked[0]

    def _report(self, draft: Draft[None], run_id: UUID, result: Result) -> None:
        with self._lock:
            self.verdicts.append(result.verdict)
            if self._audit_log and draft.submission:
                with self._backlog.reporting_drops() if self._backlog else nullcontext(0) as dropped:
                    record = draft.submission.record
                    log_attempt(self._audit_log, str(run_id), record, result.attempts[0], dropped=dropped)
            if self._reporter:
                self._reporter.show(result)
        if self._on_result:
            self._on_result(result)
