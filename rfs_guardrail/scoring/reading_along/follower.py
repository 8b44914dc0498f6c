"""Reads the new text of all replies under way, on one background thread."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from weakref import WeakSet

from rfs_guardrail.capture.text import TextCapture
from rfs_guardrail.errors import GuardError
from rfs_guardrail.scoring.measurer import Measurer
from rfs_guardrail.scoring.reading_along.partial_reading import PartialReading, read_pieces
from rfs_guardrail.scoring.reading_along.unfinished_answer import UnfinishedAnswer
from rfs_guardrail.scoring.submission import Submission

_log = logging.getLogger("rfs_guardrail")
_PASS_TOKENS = 192  # a verdict that is due may have to wait for one such pass
_LEAST_PIECE = 16


class Follower:
    """Reads along for all of one scorer's replies. They share passes, and give way to verdicts that are due."""

    def __init__(self, measurer: Measurer) -> None:
        self._reader, self._measurer = measurer.reader, measurer
        self._changed = threading.Condition()
        self._open: list[UnfinishedAnswer] = []
        self._busy: list[PartialReading] = []
        self._holding: WeakSet[PartialReading] = WeakSet()
        self._waiting_verdicts = 0
        self._awake = False
        self._thread = cache(lambda _process: ThreadPoolExecutor(1, "rfs-following"))  # a fork loses the thread

    @property
    def size(self) -> int:
        """The bytes that unfinished and unscored replies hold."""
        with self._changed:
            return sum(ahead.size for ahead in self._holding)

    def follow(self, asked: Submission) -> UnfinishedAnswer:
        """Start on a reply. The submission's record has all but the reply itself."""
        ahead = PartialReading(self._reader)
        answer = UnfinishedAnswer(self._wake, asked, ahead)
        if self._reader.prefixes.limit:
            with self._changed:
                self._open.append(answer)
                self._holding.add(ahead)
            self._wake()
        return answer

    def leave(self, answer: UnfinishedAnswer, *, keep: bool) -> None:
        """Stop following a reply. What was read is dropped, unless it is to be kept for the verdict."""
        with self._changed:
            self._open = [other for other in self._open if other is not answer]
            if not keep:
                self.release([answer.ahead])
            self._changed.notify_all()

    def release(self, unwanted: list[PartialReading]) -> None:
        """Drop what was read of replies: at once, or after the pass that is reading them."""
        with self._changed:
            for ahead in unwanted:
                ahead.wanted = False
                if ahead not in self._busy:
                    ahead.clear()

    def _wake(self) -> None:
        with self._changed:
            if not self._awake and self._open:
                with suppress(RuntimeError):  # no thread starts once the main one has ended
                    self._thread(os.getpid()).submit(self._work)
                    self._awake = True

    @contextmanager
    def giving_way(self, finished: list[PartialReading]) -> Iterator[None]:
        """Enclose the scoring of whole replies. It waits for a pass that is reading them, and no other begins."""
        with self._changed:
            self._waiting_verdicts += 1
        try:
            with self._changed:
                self._changed.wait_for(lambda: not any(ahead in self._busy for ahead in finished))
            yield
        finally:
            with self._changed:
                self._waiting_verdicts -= 1
                self.release(finished)
                self._changed.notify_all()

    def _work(self) -> None:
        while due := self._take_due():
            try:
                self._advance(due)
            finally:
                with self._changed:
                    for answer in due:
                        if not answer.ahead.wanted:
                            answer.ahead.clear()
                    self._busy = []
                    self._changed.notify_all()

    def _take_due(self) -> list[UnfinishedAnswer]:
        """Wait for the replies' turn, and return those with something to read. If none has, go to sleep."""
        with self._changed:
            while due := [answer for answer in self._open if answer.due]:
                now = time.monotonic()
                ripe = [answer for answer in due if now >= answer.ripe_at]
                if ripe and not self._waiting_verdicts:
                    ripe = ripe[: _PASS_TOKENS // _LEAST_PIECE]
                    self._open = [*(other for other in self._open if other not in ripe), *ripe]  # they take turns
                    self._busy = [answer.ahead for answer in ripe]
                    return ripe
                self._changed.wait(None if ripe else min(one.ripe_at for one in due) - now)
            self._awake = False
            return []

    def _advance(self, due: list[UnfinishedAnswer]) -> None:
        reader, captures = self._reader, list[TextCapture]()
        for answer in due:
            with self._or_left_for_later([answer]):
                answer.catch_up(self._measurer)
                if self.size > reader.prefixes.limit:
                    self.leave(answer, keep=False)
                    answer.ahead.clear()  # at once, to make room for the others
                elif answer in self._open:
                    captures += answer.ahead.behind()
        if captures:
            with self._or_left_for_later(due):
                read_pieces(reader, captures, _PASS_TOKENS)

    @contextmanager
    def _or_left_for_later(self, answers: list[UnfinishedAnswer]) -> Iterator[None]:
        """Stop following after a failure. Scoring the whole reply meets it again, if it matters, and reports it."""
        try:
            yield
        except Exception as error:  # noqa: BLE001
            level = logging.DEBUG if isinstance(error, GuardError) else logging.WARNING
            _log.log(level, "Reading along failed with %s, so a reply is read afterwards.", type(error).__name__)
            for answer in answers:
                self.leave(answer, keep=False)
