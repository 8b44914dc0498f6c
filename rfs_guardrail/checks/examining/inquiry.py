"""The questions about one answer: asking them, scaling the replies, and counting what they cost."""

from __future__ import annotations

from collections.abc import Sequence

from rfs_guardrail.checks.examining.entrance import Entrance
from rfs_guardrail.checks.examining.examiner import Examiner, ExaminerReply, Question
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

    def ask(self, questions: Sequence[Question]) -> list[ExaminerReply]:
        if self._examiner is None or not questions:
            self._count(failures=len(questions))
            return [ExaminerReply(failure=self.note)] * len(questions)
        replies = self._examiner.ask(questions)
        for reply in dict(zip(questions, replies, strict=True)).values():
            self._count(requests=1, prompt_tokens=reply.prompt_tokens, completion_tokens=reply.completion_tokens)
            if reply.failure:
                self._count(failures=1)
                self.note = no_answer(reply.failure)
        return replies

    def _count(self, **more: int) -> None:
        self.usage = ExaminerUsage(**{name: count + more.get(name, 0) for name, count in self.usage})


def no_answer(failure: str) -> str:
    return f"The examiner did not answer: {failure}"
