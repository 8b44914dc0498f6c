"""The proxy's audit log, and shadow mode, in which answers are scored after they have gone out."""

import asyncio
import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from rfs_guardrail.chat.fields import Json
from rfs_guardrail.errors import GuardError, InputError, UpstreamError
from rfs_guardrail.guarding.backlog import Backlog
from rfs_guardrail.guarding.loop import AttemptLoop
from rfs_guardrail.guarding.writer import Draft, Written
from rfs_guardrail.policies import Flag
from rfs_guardrail.records.audit import AuditedAttempt, AuditLog

from .batching import Batcher
from .options import SHADOW, ServerOptions
from .telemetry import Telemetry

_log = logging.getLogger("rfs_guardrail")


class Audit:
    """Logs the attempts of all requests, and holds the answers that wait for a verdict."""

    def __init__(self, batcher: Batcher, telemetry: Telemetry, options: ServerOptions, deadline: float | None) -> None:
        self._batcher, self._telemetry, self._options, self._deadline = batcher, telemetry, options, deadline
        self.file: AuditLog | None = None
        if options.audit_log:
            self.file = AuditLog(path=options.audit_log, audit_rate=options.audit_rate, audit_text=options.audit_text)
        self._writing = ThreadPoolExecutor(1, "rfs-audit")
        self._backlog = backlog = Backlog(options.shadow_queue, options.audit_log)
        telemetry.shadow_waiting.set_function(lambda: backlog.waiting)
        telemetry.shadow_dropped.set_function(lambda: backlog.dropped)

    def draws(self) -> bool:
        """Decide whether a request is in the sample. Shadow mode does not score the others."""
        return self.file is None or self.file.draws()

    def score_later(self, name: str, record: object, draft: Draft[Any]) -> None:
        """Queue an answer for its verdict, and return at once."""

        def work() -> None:
            loop = AttemptLoop(Written(draft), self._batcher, Flag(), can_repeat=False)
            loop.run()
            self._telemetry.count_verdict(loop.result.verdict)
            audited = AuditedAttempt(record, loop.result.attempts[0], loop.scoring_seconds[0])
            self._write(name, [audited], {"policy": SHADOW})  # the backlog counts a failure as a drop

        self._backlog.put(work)

    def log(self, name: str, attempts: Sequence[AuditedAttempt], **notes: Any) -> asyncio.Future[None]:
        """Begin to log one choice's attempts. That goes on if the request is cancelled, and never fails the request."""

        def work() -> None:
            try:
                self._write(name, attempts, notes)
            except InputError as error:
                self._telemetry.audit_failures.inc()
                _log.error("The audit log lacks an attempt of %s. %s", name, error)

        return asyncio.shield(asyncio.wrap_future(self._writing.submit(work)))

    def _write(self, name: str, attempts: Sequence[AuditedAttempt], notes: Json) -> None:
        if self.file is None:
            return
        for number, attempt in enumerate(attempts):
            with self._backlog.reporting_drops() as dropped:
                own = {"retry": number, "deadline": self._deadline, "dropped": dropped}
                self.file.add(f"{name}-retry{number}" if number else name, attempt, **notes, **own)

    def close(self) -> None:
        self._writing.shutdown()
        self._backlog.close(self._options.drain)


def ending_of(error: BaseException) -> Json:
    """Say for the log how a request broke off. The error's message is left out, since it may quote the chat."""
    if isinstance(error, asyncio.CancelledError):
        return {"outcome": "abandoned", "error": "client_left"}
    if isinstance(error, UpstreamError):
        return {"outcome": "failed", "error": "upstream_error"}
    return {"outcome": "failed", "error": "refused" if isinstance(error, GuardError) else "server_error"}
