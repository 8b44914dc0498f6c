"""Follows replies while a server writes them, and reads their new text on one background thread."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakSet

from rfs_guardrail.capture.ahead import ReadAhead, read_pieces
from rfs_guardrail.capture.text import TextCapture
from rfs_guardrail.checks.conversation import conversation_of
from rfs_guardrail.checks.quiz import Quiz
from rfs_guardrail.checks.sentences import sentences
from rfs_guardrail.errors import GuardError
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import prompt_of
from rfs_guardrail.scoring.planner import Planner
from rfs_guardrail.scoring.submission import Submission
from rfs_guardrail.upstream.names import same_model
from rfs_guardrail.verdict import Verdict

_log = logging.getLogger("rfs_guardrail")
_GRACE = 0.2  # seconds; a reply that is whole by then is cheaper to read in one pass
_LEAST_NEWS = 40  # characters; a pass over a few tokens costs nearly as much as one over ten
_PASS_TOKENS = 192  # a verdict that is due may have to wait for one such pass
_LEAST_PIECE = 16
_CERTAIN = 0.9
# A wrong sum or fact may be quoted, or corrected, in what follows. Other doubts depend on the whole answer.
_SENTENCES_TO_WAIT = {"contradicted": 0, "unsupported": 0, "miscalculated": 2, "disputed": 2}

Judging = Callable[[Submission], Verdict]


class LostAnswer(NamedTuple):
    """The content up to a sentence by which an answer is all but sure to be flagged, and its verdict so far."""

    content: str
    verdict: Verdict


class Following:
    """One reply under way. Its writer adds the text, and ends it; the rest happens on the follower's thread."""

    def __init__(self, follower: Follower, asked: Submission, ahead: ReadAhead, *, may_give_up: bool) -> None:
        self.ahead = ahead
        """For the finished reply's Submission."""
        self.lost: LostAnswer | None = None
        """Set once there is no use in going on."""
        self.began = time.monotonic()
        self._follower, self._asked, self._may_give_up = follower, asked, may_give_up
        self._pieces: list[tuple[str, str]] = []
        self._written, self._seen, self._judged = 0, -_LEAST_NEWS, 0
        self._prepared = False

    def add(self, reasoning: str, content: str) -> None:
        self._pieces.append((reasoning, content))
        self._written += len(reasoning) + len(content)
        if self._has_news:
            self._follower.wake()

    def end(self, *, whole: bool) -> None:
        """Stop following. Unless the reply is whole, what was read is dropped."""
        self._follower.leave(self, keep=whole)

    @property
    def due(self) -> bool:
        return self.lost is None and (self._has_news or self.ahead.unread > 0)

    @property
    def _has_news(self) -> bool:
        return self._written - self._seen >= _LEAST_NEWS

    def catch_up(self, planner: Planner, quiz: Quiz, judge: Judging) -> None:
        """Take in the new text: judge its whole sentences if they may end the attempt, and plan what to read."""
        if not self._has_news:
            return
        asked = Record.of(self._asked.record).without_hint(self._asked.hint)
        own = asked.model and same_model(asked.model, planner.reader.card.name)
        if not self._prepared:
            self._prepared = True
            if not own and not asked.holds_more_than_text:
                quiz.prepare(conversation_of(asked, prompt_of(asked, planner.reader.dialect), None))
        pieces = self._pieces[:]
        reasoning, content = ("".join(piece[part] for piece in pieces) for part in (0, 1))
        self._seen = len(reasoning) + len(content)
        record = asked.model_copy(update={"reasoning": reasoning or None, "response": content})
        if self._may_give_up and self._is_lost(judge, record, content):
            return
        # Another model's plain text is its answer, even if our template would have opened reasoning.
        if expected := planner.anticipate(record if own else record.model_copy(update={"finish_reason": "stop"})):
            self.ahead.expect(*expected)

    def _is_lost(self, judge: Judging, record: Record, content: str) -> bool:
        end = max((start for start, _ in sentences(content, 0, len(content.rstrip()))), default=0)  # the last may go on
        if not content[self._judged : end].strip():
            return False
        self._judged, text = end, content[:end]
        so_far = record.model_copy(update={"response": text, "finish_reason": "length"})
        with self.ahead.looked_at():
            verdict = judge(replace(self._asked, record=so_far, ahead=self.ahead))
        self.lost = LostAnswer(text, verdict) if _is_certain(verdict) else None
        return self.lost is not None


def _is_certain(verdict: Verdict) -> bool:
    """Whether an unfinished answer is flagged for words that more text will hardly excuse."""
    bar = max(_CERTAIN, verdict.threshold or 0)
    grave = (span for span in verdict.spans if span.why in _SENTENCES_TO_WAIT and span.risk >= bar)
    return verdict.status == "flagged" and any(
        _sentences_after(verdict, s.end) >= _SENTENCES_TO_WAIT[s.why] for s in grave
    )


def _sentences_after(verdict: Verdict, offset: int) -> int:
    places = ((step, start, end) for step in verdict.steps for start, end in sentences(step.text, 0, len(step.text)))
    return sum(step.start + start >= offset and bool(step.text[start:end].strip()) for step, start, end in places)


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
        self._thread = ThreadPoolExecutor(1, "rfs-following")

    @property
    def size(self) -> int:
        """The bytes that unfinished and unscored replies hold."""
        with self._changed:
            return sum(ahead.size for ahead in self._holding)

    def follow(self, asked: Submission, *, may_give_up: bool = False) -> Following:
        """Start on a reply. The submission's record has all but the reply itself."""
        ahead = ReadAhead(self._reader)
        following = Following(self, asked, ahead, may_give_up=may_give_up)
        if self._reader.prefixes.limit:
            with self._changed:
                self._open.append(following)
                self._holding.add(ahead)
            self.wake()
        return following

    def leave(self, following: Following, *, keep: bool) -> None:
        with self._changed:
            self._open = [other for other in self._open if other is not following]
            following.ahead.wanted &= keep
            if not following.ahead.wanted and following.ahead not in self._busy:
                following.ahead.clear()
            self._changed.notify_all()

    def wake(self) -> None:
        with self._changed:
            if not self._awake and self._open:
                with suppress(RuntimeError):  # no thread starts once the main one has ended
                    self._thread.submit(self._work)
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
                ripe = [following for following in due if now >= following.began + _GRACE]
                if ripe and not self._waiting_verdicts:
                    ripe = ripe[: _PASS_TOKENS // _LEAST_PIECE]
                    self._open = [*(other for other in self._open if other not in ripe), *ripe]  # they take turns
                    self._busy = [following.ahead for following in ripe]
                    return ripe
                self._changed.wait(None if ripe else min(one.began for one in due) + _GRACE - now)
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
                    captures += following.ahead.next_pieces(_PASS_TOKENS // len(due))
        if captures:
            with self._or_left_for_later(due):
                read_pieces(reader, captures)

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
