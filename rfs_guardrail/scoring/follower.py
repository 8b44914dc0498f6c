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

from rfs_guardrail.capture.ahead import ReadAhead, read_pieces
from rfs_guardrail.capture.text import TextCapture
from rfs_guardrail.checks.recall.quiz import Quiz
from rfs_guardrail.errors import GuardError
from rfs_guardrail.scoring.following import Following, Judging
from rfs_guardrail.scoring.planner import Planner
from rfs_guardrail.scoring.submission import Submission

_log = logging.getLogger("rfs_guardrail")
_PASS_TOKENS = 192  # a verdict that is due may have to wait for one such pass
_LEAST_PIECE = 16


class Follower:
    """Reads along for all of one scorer's replies. They share passes, and give way to verdicts that are due."""

    def __init__(self, planner: Planner, quiz: Quiz, judge: Judging) -> None:
        self._reader, self._planner, self._quiz, self._judge = planner.reader, planner, quiz, judge
        self._changed = threading.Condition()
        self._open: list[Following] = []
        self._busy: list[ReadAhead] = []
        self._holding: WeakSet[ReadAhead] = WeakSet()
        self._waiting_verdicts = 0
        self._awake = False
        self._thread = cache(lambda _process: ThreadPoolExecutor(1, "rfs-following"))  # a fork loses the thread

    @property
    def size(self) -> int:
        """The bytes that unfinished and unscored replies hold."""
        with self._changed:
            return sum(ahead.size for ahead in self._holding)

    def follow(self, asked: Submission, *, may_give_up: bool = False) -> Following:
        """Start on a reply. The submission's record has all but the reply itself."""
        ahead = ReadAhead(self._reader)
        following = Following(self._wake, asked, ahead, may_give_up=may_give_up)
        if self._reader.prefixes.limit:
            with self._changed:
                self._open.append(following)
                self._holding.add(ahead)
            self._wake()
        return following

    def leave(self, following: Following, *, keep: bool) -> None:
        """Stop following a reply. What was read is dropped, unless it is to be kept for the verdict."""
        with self._changed:
            self._open = [other for other in self._open if other is not following]
            if not keep:
                self.release([following.ahead])
            self._changed.notify_all()

    def release(self, unwanted: list[ReadAhead]) -> None:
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
    def giving_way(self, finished: list[ReadAhead]) -> Iterator[None]:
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
                    for following in due:
                        if not following.ahead.wanted:
                            following.ahead.clear()
                    self._busy = []
                    self._changed.notify_all()

    def _take_due(self) -> list[Following]:
        """Wait for the replies' turn, and return those with something to read. If none has, go to sleep."""
        with self._changed:
            while due := [following for following in self._open if following.due]:
                now = time.monotonic()
                ripe = [following for following in due if now >= following.ripe_at]
                if ripe and not self._waiting_verdicts:
                    ripe = ripe[: _PASS_TOKENS // _LEAST_PIECE]
                    self._open = [*(other for other in self._open if other not in ripe), *ripe]  # they take turns
                    self._busy = [following.ahead for following in ripe]
                    return ripe
                self._changed.wait(None if ripe else min(one.ripe_at for one in due) - now)
            self._awake = False
            return []

    def _advance(self, due: list[Following]) -> None:
        reader, captures = self._reader, list[TextCapture]()
        for following in due:
            with self._or_left_for_later([following]):
                following.catch_up(self._planner, self._quiz, self._judge)
                if self.size > reader.prefixes.limit:
                    self.leave(following, keep=False)
                    following.ahead.clear()  # at once, to make room for the others
                elif following in self._open and following.lost is None:
                    captures += following.ahead.behind()
        if captures:
            with self._or_left_for_later(due):
                read_pieces(reader, captures, _PASS_TOKENS)

    @contextmanager
    def _or_left_for_later(self, followings: list[Following]) -> Iterator[None]:
        """Stop following after a failure. Scoring the whole reply meets it again, if it matters, and reports it."""
        try:
            yield
        except Exception as error:  # noqa: BLE001
            level = logging.DEBUG if isinstance(error, GuardError) else logging.WARNING
            _log.log(level, "Reading along failed with %s, so a reply is read afterwards.", type(error).__name__)
            for following in followings:
                self.leave(following, keep=False)
