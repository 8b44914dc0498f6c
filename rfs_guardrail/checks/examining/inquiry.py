"""The questions about one answer: asking them, scaling the replies, and counting what they cost."""

from __future__ import annotations

from collections.abc import Sequence

from rfs_guardrail.checks.examining.entrance import Entrance
from rfs_guardrail.checks.examining.examiner import Examiner, Question, Reply
from rfs_guardrail.verdict import ExaminerUsage


class Inquiry:
    """Asks an examiner that has passed the entrance test. Without one, it only has a `note` that says why.

    An examiner that is down has a name and no `examiner`. Its claims are then unchecked, whatever else looks at them.
    """

    def __init__(
        self,
        name: str | None = None,
        examiner: Examiner | None = None,
        entrance: Entrance | None = None,
        note: str | None = None,
    ) -> None:
        self.name, self.note = name, note
        self.usage = ExaminerUsage()
        self._examiner, self._entrance = examiner, entrance

    @property
    def is_open(self) -> bool:
        """Whether there is an examiner to ask."""
        return self._examiner is not None

    def covers(self, topic: str) -> bool:
        """Say whether questions on this topic are the examiner's to answer."""
        if self._entrance is None:
            return self.name is not None
        return topic in self._entrance.scales

    def expect(self, questions: Sequence[Question]) -> None:
        if self._examiner:
            self._examiner.expect(questions)

    def log_odds(self, questions: Sequence[Question]) -> list[float | None]:
        """Return for each question the log-odds that the true answer is No, or None if there was no answer."""
        replies = self.ask(questions)
        if self._entrance is None:
            return [None] * len(questions)
        scales = self._entrance.scales
        return [scales[one.topic.name].log_odds(reply) for one, reply in zip(questions, replies, strict=True)]

    def ask(self, questions: Sequence[Question]) -> list[Reply]:
        if self._examiner is None or not questions:
            return [Reply(failure=self.note)] * len(questions)
        replies = self._examiner.ask(questions)
        distinct = dict(zip(questions, replies, strict=True)).values()
        self.usage = ExaminerUsage(
            requests=self.usage.requests + len(distinct),
            prompt_tokens=self.usage.prompt_tokens + sum(reply.prompt_tokens for reply in distinct),
            completion_tokens=self.usage.completion_tokens + sum(reply.completion_tokens for reply in distinct),
        )
        failures = [reply.failure for reply in replies if reply.failure]
        if failures:
            self.note = f"The examiner did not answer: {failures[0]}"
        return replies
