"""A server's reply as the writers collect it: put together, and read along as it comes."""

from __future__ import annotations

from types import TracebackType
from typing import Any

from rfs_guardrail.chat.codecs import openai
from rfs_guardrail.records.record import Record
from rfs_guardrail.scoring.reading_along.follower import Follower
from rfs_guardrail.scoring.reading_along.partial_reading import PartialReading
from rfs_guardrail.scoring.reading_along.unfinished_answer import UnfinishedAnswer
from rfs_guardrail.scoring.submission import Submission
from rfs_guardrail.upstream.reply import Reply
from rfs_guardrail.upstream.wire import Json

_UNWRITTEN = {"message": {"content": ""}, "finish_reason": None}


class ReplyCollector(Reply):
    """Collects the reply to one request. Enclose the adding of chunks in it.

    `asked` has the arguments of `Reply.record` but for the choice. With no follower, it is a plain Reply.
    """

    def __init__(self, follower: Follower | None, asked: dict[str, Any], *, hint: str | None, choices: int = 1) -> None:
        super().__init__()
        self._follower = follower
        self._answers: list[UnfinishedAnswer] = []
        record = self.record(_UNWRITTEN, **asked)
        if follower and isinstance(record, Record):
            submission = Submission(record, "the upstream's reply", others=(), hint=hint)
            self._answers = [follower.follow(submission) for _ in range(choices)]

    def __enter__(self) -> ReplyCollector:
        return self

    def __exit__(self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None) -> None:
        for answer in self._answers:
            assert self._follower
            self._follower.leave(answer, keep=kind is None)

    def add(self, chunk: Json) -> None:
        super().add(chunk)
        for choice in chunk["choices"]:
            answer = self._answer(choice)
            if answer:
                delta = openai.read(choice["delta"])
                answer.add(delta.reasoning, delta.answer)

    def read_of(self, choice: Json) -> PartialReading | None:
        """Return what has been read of a choice."""
        answer = self._answer(choice)
        return answer.ahead if answer else None

    def _answer(self, choice: Json) -> UnfinishedAnswer | None:
        index = 0 if len(self._answers) == 1 else choice["index"]  # of a single choice, any number is taken
        return self._answers[index] if 0 <= index < len(self._answers) else None
