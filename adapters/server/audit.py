"""The proxy's audit log, and shadow mode, in which answers are scored after they have gone out."""

import logging
from collections.abc import Sequence
from typing import Any

from rfs_guardrail.errors import InputError
from rfs_guardrail.guarding.backlog import Backlog
from rfs_guardrail.guarding.loop import AttemptLoop
from rfs_guardrail.guarding.writer import Draft, Written
from rfs_guardrail.policies import Flag
from rfs_guardrail.records.audit import log_attempt
from rfs_guardrail.verdict import Attempt

from .batching import Batcher
from .options import ServerOptions
from .telemetry import Telemetry

_log = logging.getLogger("rfs_guardrail")


class Audit:
    """Logs the attempts of all requests, and holds the answers that wait for a verdict."""

    def __init__(self, batcher: Batcher, telemetry: Telemetry, options: ServerOptions) -> None:
        self._batcher, self._telemetry, self._options = batcher, telemetry, options
        self._backlog = backlog = Backlog(options.shadow_queue)
        telemetry.shadow_waiting.set_function(lambda: backlog.waiting)
        telemetry.shadow_dropped.set_function(lambda: backlog.dropped)

    def score_later(self, name: str, record: object, draft: Draft[Any]) -> None:
        """Queue an answer for its verdict, and return at once."""

        def work() -> None:
            loop = AttemptLoop(Written(draft), self._batcher, Flag(), can_repeat=False)
            loop.run()
            self._telemetry.count_verdict(loop.result.verdict)
            self._write(name, [record], loop.result.attempts, None)  # the backlog counts a failure as a drop

        self._backlog.put(work)

    def log(
        self, name: str, records: Sequence[object], attempts: Sequence[Attempt], outcome: str | None = None
    ) -> None:
        """Log one choice's attempts. A log that cannot be written does not fail the request."""
        try:
            self._write(name, records, attempts, outcome)
        except InputError as error:
            _log.error("The audit log lacks an attempt of %s. %s", name, error)

    def _write(self, name: str, records: Sequence[object], attempts: Sequence[Attempt], outcome: str | None) -> None:
        if (path := self._options.audit_log) is None:
            return
        for number, (record, attempt) in enumerate(zip(records, attempts, strict=True)):
            with self._backlog.reporting_drops() as dropped:
                notes = {"retry": number, "outcome": outcome, "dropped": dropped}
                log_attempt(path, f"{name}-retry{number}" if number else name, record, attempt, **notes)

    def close(self) -> None:
        self._backlog.close(self._options.drain)
