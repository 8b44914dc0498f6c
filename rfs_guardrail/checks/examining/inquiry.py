"""The questions about one answer: asking them, scaling the replies, and counting what they cost."""

from __future__ import annotations

import copy
from collections.abc import Sequence

from rfs_guardrail.checks.examining.entrance import Entrance
from rfs_guardrail.checks.examining.examiner import Examiner, ExaminerReply, Question, Replies
from rfs_guardrail.checks.examining.questions import CONTROL
from rfs_guardrail.verdict import ExaminerUsage

_SORTING = ("claim", "material")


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
        self.replies: Replies | None = None
        """The replies so far, if the answer is scored again as it grows. Their questions are not asked again."""
        self._examiner, self._entrance = examiner, entrance
        self.only_sorts = False

    @property
    def is_open(self) -> bool:
        """Whether there is an examiner to ask."""
        return self._examiner is not None

    def covers(self, topic: str) -> bool:
        """Say whether questions on this topic are the examiner's to answer."""
        if self.only_sorts and topic not in _SORTING:
            return False
        if self._entrance is None:
            return self.name is not None
        return topic in self._entrance.scales

    def only_sorting(self) -> Inquiry:
        """Return a copy that asks what the claims and the sources are, but not whether a claim is right."""
        narrowed = copy.copy(self)
        narrowed.only_sorts = True
        return narrowed

    def expect(self, questions: Sequence[Question]) -> None:
        if self._examiner:
            self._examiner.expect(self._new(questions))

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
        new = self._new(questions)
        found = dict(zip(new, self._examiner.ask(new), strict=True))
        known = {} if self.replies is None else self.replies
        known |= {_key(question): reply for question, reply in found.items() if not reply.failure}
        replies = [found.get(question) or known[_key(question)] for question in questions]
        for reply in dict(zip(questions, replies, strict=True)).values():
            self._count(requests=1, prompt_tokens=reply.prompt_tokens, completion_tokens=reply.completion_tokens)
            if reply.failure:
                self._count(failures=1)
                self.note = no_answer(reply.failure)
        if len(replies) > 1 and all(map(_is_rubbish, questions, replies)):
            self._count(failures=len(replies))
            self.note = no_answer("it said neither Yes nor No to any question. See its log.")
        return replies

    def _new(self, questions: Sequence[Question]) -> list[Question]:
        return [question for question in questions if not self.replies or _key(question) not in self.replies]

    def _count(self, **more: int) -> None:
        self.usage = ExaminerUsage(**{name: count + more.get(name, 0) for name, count in self.usage})


def _is_rubbish(question: Question, reply: ExaminerReply) -> bool:
    return question.topic.yes_or_no and not reply.failure and reply.log_odds is None and reply.state is None


def _key(question: Question) -> tuple[str, str]:
    """Which parts of long sources are shown changes as the answer grows. Only the control is asked again for that."""
    if CONTROL in question.text:
        return question.topic.name, question.text
    return question.topic.name, question.text.rpartition("</sources>")[2]


def no_answer(failure: str) -> str:
    return f"The examiner did not answer: {failure}"
