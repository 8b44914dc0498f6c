"""One reply while a server writes it: what there is to read of it, and whether it is lost already."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.sorting.survey import survey
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import prompt_of
from rfs_guardrail.scoring.measurement import Measurement
from rfs_guardrail.scoring.measurer import Job, Measurer
from rfs_guardrail.scoring.reading_along.partial_reading import PartialReading, takes_pieces
from rfs_guardrail.scoring.submission import Submission
from rfs_guardrail.text.sentences import sentence_spans
from rfs_guardrail.upstream.names import same_model
from rfs_guardrail.verdict import Verdict

_GRACE, _BURST = 0.1, 0.05  # seconds after the request, and after its first text
_LEAST_NEWS = 40  # characters; a pass over a few tokens costs nearly as much as one over ten
_NEARLY_READ = 32  # tokens; judging waits for that, since what it reads is read again
_CERTAIN = 0.9
# A wrong sum or fact may be quoted, or corrected, in what follows. Other doubts depend on the whole answer.
_SENTENCES_TO_WAIT = {"contradicted": 0, "unsupported": 0, "miscalculated": 2, "disputed": 2}

Judge = Callable[[Measurement, float | None], Verdict]


class LostAnswer(NamedTuple):
    """The content up to a sentence by which an answer is all but sure to be flagged, and its Measurement."""

    content: str
    measurement: Measurement


class UnfinishedAnswer:
    """One reply under way. Its writer adds the text, and the rest happens on the Follower's thread."""

    def __init__(
        self,
        wake: Callable[[], None],
        asked: Submission,
        threshold: float | None,
        ahead: PartialReading,
        *,
        may_give_up: bool,
    ) -> None:
        self.ahead = ahead
        """For the finished reply's Submission."""
        self.lost: LostAnswer | None = None
        """Set once there is no use in going on."""
        self.ripe_at = time.monotonic() + _GRACE
        """When reading may begin. A reply that is whole by then is cheaper to read in one pass."""
        self._wake, self._asked = wake, asked
        self._threshold, self._may_give_up = threshold, may_give_up
        self._pieces: list[tuple[str, str]] = []
        # These three count characters. The prompt is news before any text is, so that it is read first.
        self._written = 0
        self._seen = -_LEAST_NEWS
        self._judged = 0
        self._prepared = False
        self._judgement_due = False

    def add(self, reasoning: str, content: str) -> None:
        if not self._written and (reasoning or content):
            self.ripe_at = max(self.ripe_at, time.monotonic() + _BURST)
        self._pieces.append((reasoning, content))
        self._written += len(reasoning) + len(content)
        if self._has_news:
            self._wake()

    @property
    def due(self) -> bool:
        return self.lost is None and (self._has_news or self._judgement_due or self.ahead.unread > 0)

    @property
    def _has_news(self) -> bool:
        return self._written - self._seen >= _LEAST_NEWS

    def catch_up(self, measurer: Measurer, judge: Judge) -> None:
        """Take in the new text: judge its whole sentences if they may end the attempt, and plan what to read."""
        if not (self._has_news or self._judgement_due):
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
        record = asked.model_copy(update={"reasoning": reasoning or None})

        def up_to(text: str) -> Record:
            update = {"response": text}
            if not own:  # another model's plain text is its answer, even if our template would have opened reasoning
                update["finish_reason"] = "stop"
            return record.model_copy(update=update)

        def expect(text: str) -> bool:
            """Plan to read that far, and say whether the response is read along."""
            expected = measurer.planner.anticipate(up_to(text))
            if expected is None:
                return False
            traces, plan = expected
            self.ahead.expect(traces, plan)
            return takes_pieces(plan)

        measurer.ask_early(up_to(content))
        whole = self._unjudged(content)
        self._judgement_due = bool(whole) and expect(whole)
        if self._judgement_due and self.ahead.unread <= _NEARLY_READ:
            self.lost = self._judged_lost(measurer, judge, record, whole)
            self._judgement_due = False
        if not (self._judgement_due or self.lost):
            expect(content)

    def _unjudged(self, content: str) -> str:
        """Return the content before its last sentence, which may go on. It is empty if nothing new is to be judged."""
        if not self._may_give_up:
            return ""
        end = max((start for start, _ in sentence_spans(content)), default=0)
        return content[:end] if content[self._judged : end].strip() else ""

    def _judged_lost(self, measurer: Measurer, judge: Judge, record: Record, text: str) -> LostAnswer | None:
        self._judged = len(text)
        so_far = record.model_copy(update={"response": text, "finish_reason": "length"})
        with self.ahead.looked_at():
            measurement = measurer.prepare(replace(self._asked, record=so_far, ahead=self.ahead))
            if isinstance(measurement, Job):
                ((_, measurement),) = measurer.run({0: measurement})
        if _is_certain(judge(measurement, self._threshold)):
            return LostAnswer(text, replace(measurement, sample=None))  # half an answer is no sample
        return None


def _is_certain(verdict: Verdict) -> bool:
    """Whether an unfinished answer is flagged for words that more text will hardly excuse.

    One that is only unscored, as for lack of evidence, is never given up: nothing is known to be wrong with it.
    """
    if verdict.status != "flagged":
        return False
    bar = max(_CERTAIN, verdict.threshold or 0)
    grave = [span for span in verdict.spans if span.why in _SENTENCES_TO_WAIT and span.risk >= bar]
    return any(_sentences_after(verdict, span.end) >= _SENTENCES_TO_WAIT[span.why] for span in grave)


def _sentences_after(verdict: Verdict, offset: int) -> int:
    starts = [step.start + start for step in verdict.steps for start, _ in sentence_spans(step.text)]
    return sum(start >= offset for start in starts)
