"""One reply while a server writes it: what there is to read of it."""

from __future__ import annotations

import time
from collections.abc import Callable

from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.sorting.survey import survey
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import prompt_of
from rfs_guardrail.scoring.measurer import Measurer
from rfs_guardrail.scoring.reading_along.partial_reading import PartialReading
from rfs_guardrail.scoring.submission import Submission
from rfs_guardrail.upstream.names import same_model

_GRACE, _BURST = 0.1, 0.05  # seconds after the request, and after its first text
_LEAST_NEWS = 40  # characters; a pass over a few tokens costs nearly as much as one over ten


class UnfinishedAnswer:
    """One reply under way. Its writer adds the text, and the rest happens on the Follower's thread."""

    def __init__(self, wake: Callable[[], None], asked: Submission, ahead: PartialReading) -> None:
        self.ahead = ahead
        """For the finished reply's Submission."""
        self.ripe_at = time.monotonic() + _GRACE
        """When reading may begin. A reply that is whole by then is cheaper to read in one pass."""
        self._wake, self._asked = wake, asked
        self._pieces: list[tuple[str, str]] = []
        # These two count characters. The prompt is news before any text is, so that it is read first.
        self._written = 0
        self._seen = -_LEAST_NEWS
        self._prepared = False

    def add(self, reasoning: str, content: str) -> None:
        if not self._written and (reasoning or content):
            self.ripe_at = max(self.ripe_at, time.monotonic() + _BURST)
        self._pieces.append((reasoning, content))
        self._written += len(reasoning) + len(content)
        if self._has_news:
            self._wake()

    @property
    def due(self) -> bool:
        return self._has_news or self.ahead.unread > 0

    @property
    def _has_news(self) -> bool:
        return self._written - self._seen >= _LEAST_NEWS

    def catch_up(self, measurer: Measurer) -> None:
        """Take in the new text, and plan what to read."""
        if not self._has_news:
            return
        asked = Record.of(self._asked.record).without_hint(self._asked.hint)
        own = asked.model and same_model(asked.model, measurer.reader.card.name)
        if not self._prepared:
            self._prepared = True
            if (
                not own
                and not asked.holds_more_than_text
                and not measurer.examiners.inquiry(asked.model, waits=False).name
            ):
                unwritten = Trace(prompt=prompt_of(asked, measurer.reader.dialect), response="", steps=())
                measurer.quiz.prepare(survey(asked, unwritten).exchange().chat)
        pieces = self._pieces[:]  # the writer's thread goes on adding to it
        reasoning = "".join(thought for thought, _ in pieces)
        content = "".join(said for _, said in pieces)
        self._seen = len(reasoning) + len(content)
        update = {"reasoning": reasoning or None, "response": content}
        if not own:  # another model's plain text is its answer, even if our template would have opened reasoning
            update["finish_reason"] = "stop"
        record = asked.model_copy(update=update)
        measurer.ask_early(record)
        if expected := measurer.planner.anticipate(record):
            self.ahead.expect(*expected)
