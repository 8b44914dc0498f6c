"""Finds the examiner for an answer, and has it take the entrance test once."""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakSet

from rfs_guardrail.checks.examining.entrance import Entrance, ExaminerDownError, entrance_of, shipped_entrances
from rfs_guardrail.checks.examining.examiner import Examiner
from rfs_guardrail.checks.examining.inquiry import Inquiry, no_answer
from rfs_guardrail.checks.examining.local import Depth, LocalExaminer
from rfs_guardrail.threads import patience

_TRY_AGAIN = 2.0  # seconds after a test that could not be taken
_REST = 10  # times as long as the test took, before a model that may be broken takes it again
_LONGEST_REST = 600.0  # seconds
_MOST_EXAMINERS = 32
_STILL_TESTED = "The examiner is still taking the entrance test. Run `rfs-guard doctor` to have it taken beforehand."
_RAMBLES = "it said neither Yes nor No in the entrance test. See its log, or name another examiner."


class _TestOutcome(NamedTuple):
    entrance: Entrance | None
    failure: str = ""
    stale_at: float = math.inf


def admitted(examiner: Examiner, *, again: bool = False) -> Entrance:
    """Return the shipped result for a model in this process, with its probes; or else that of its own test."""
    if isinstance(examiner, LocalExaminer):
        for shipped in shipped_entrances():
            if shipped.model and shipped.model.describes(examiner.reader.card):
                examiner.depths = {topic: Depth(one.layer, bool(one.token)) for topic, one in shipped.scales.items()}
                return shipped
    return entrance_of(examiner, again=again)


class Examiners:
    """A scorer's examiners. `choose` gives the one for the model that wrote, or is None if nobody is to be asked.

    `admit` gives an examiner's result in the entrance test. `is_named` says that the user chose the examiner.
    """

    def __init__(
        self,
        choose: Callable[[str | None], Examiner] | None = None,
        admit: Callable[[Examiner], Entrance] = admitted,
        *,
        is_named: bool = False,
    ) -> None:
        self.choose, self._admit, self._is_named = choose, admit, is_named
        self._lock = threading.Lock()
        self._tests = lru_cache(_MOST_EXAMINERS)(lambda _process, _identity: list[Future[_TestOutcome]]())
        self._overdue = WeakSet[Future[_TestOutcome]]()
        """The tests that have outlasted a deadline. Each further answer would lose its own to them too."""

    def inquiry(self, writer: str | None, *, waits: bool = True) -> Inquiry:
        """Open the inquiry into one answer. The test goes on in the background if this does not wait for its end."""
        if self.choose is None:
            return Inquiry()
        examiner = self.choose(writer)
        test = self._test_of(examiner)
        seconds = patience()
        if waits and (seconds is None or test not in self._overdue) and wait([test], seconds).not_done:
            self._overdue.add(test)
        if not test.done():
            return Inquiry(examiner.name, note=_STILL_TESTED)
        entrance, failure, _ = test.result()
        if entrance is None:
            return Inquiry(examiner.name, note=no_answer(failure))
        if not entrance.passed and entrance.may_be_broken and self._is_named:  # weaker checks must not stand in
            return Inquiry(examiner.name, note=no_answer(_RAMBLES))
        if not entrance.passed:
            return Inquiry(note=f"The model {examiner.name} {entrance.describe()}, so it does not examine.")
        return Inquiry(examiner.name, examiner, entrance)

    def _test_of(self, examiner: Examiner) -> Future[_TestOutcome]:
        with self._lock:
            tests = self._tests(os.getpid(), examiner.identity)  # a fork loses the thread
            if not tests or _is_stale(tests[0]):
                tests[:] = [Future()]
                is_remote = not isinstance(examiner, LocalExaminer)  # an exit need not wait for it; torch must finish
                threading.Thread(target=self._take, args=(examiner, tests[0]), daemon=is_remote).start()
            return tests[0]

    def _take(self, examiner: Examiner, test: Future[_TestOutcome]) -> None:
        start = time.monotonic()
        try:
            entrance, now = self._admit(examiner), time.monotonic()
            rest = min(max(_REST * (now - start), _TRY_AGAIN), _LONGEST_REST) if entrance.may_be_broken else math.inf
            test.set_result(_TestOutcome(entrance, stale_at=now + rest))
        except ExaminerDownError as error:
            test.set_result(_TestOutcome(None, str(error), time.monotonic() + _TRY_AGAIN))
        except Exception as error:  # noqa: BLE001  whoever waits for the test raises it
            test.set_exception(error)


def _is_stale(test: Future[_TestOutcome]) -> bool:
    if not test.done():
        return False
    if test.exception():
        return True
    return time.monotonic() > test.result().stale_at
