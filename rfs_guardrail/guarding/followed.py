"""A server's reply as the writers collect it: put together, and read along as it comes."""

from __future__ import annotations

from dataclasses import replace
from types import TracebackType
from typing import Any

from rfs_guardrail.guarding.writer import Assignment, Draft, Value
from rfs_guardrail.records.record import Record
from rfs_guardrail.scoring.follower import Follower
from rfs_guardrail.scoring.following import Following, LostAnswer
from rfs_guardrail.scoring.submission import Submission
from rfs_guardrail.upstream.reply import Reply, reasoning_in
from rfs_guardrail.upstream.wire import Json
from rfs_guardrail.verdict import Attempt

_GIVEN_UP = (
    "truncated: it was given up early, for the words that are marked. To get whole answers, turn off stop_early."
)
_UNWRITTEN = {"message": {"content": ""}, "finish_reason": None}


class FollowedReply(Reply):
    """Collects the reply to one request. Enclose the adding of chunks in it, and hang up once it is `given_up`.

    `asked` has the arguments of `Reply.record` but for the choice. With no follower, it is a plain Reply.
    """

    def __init__(
        self,
        follower: Follower | None,
        assignment: Assignment[Any],
        threshold: float | None,
        asked: dict[str, Any],
        choices: int = 1,
    ) -> None:
        super().__init__()
        self.given_up: LostAnswer | None = None
        self._follower = follower
        self._followings: list[Following] = []
        record = self.record(_UNWRITTEN, **asked)
        if follower and not assignment.extra and isinstance(record, Record):
            submission = Submission(record, "the upstream's reply", (), hint=assignment.hint, threshold=threshold)
            may_give_up = assignment.may_give_up and choices == 1  # several choices come over one connection
            self._followings = [follower.follow(submission, may_give_up=may_give_up) for _ in range(choices)]

    def __enter__(self) -> FollowedReply:
        return self

    def __exit__(self, kind: type[BaseException] | None, _: BaseException | None, __: TracebackType | None) -> None:
        for following in self._followings:
            assert self._follower
            self._follower.leave(following, keep=kind is None and not self.given_up)

    def add(self, chunk: Json) -> None:
        super().add(chunk)
        for choice in chunk["choices"]:
            if following := self._following(choice):
                following.add(reasoning_in(choice["delta"]), choice["delta"].get("content") or "")
                self.given_up = None if choice.get("finish_reason") else following.lost

    def choices(self) -> list[Json]:
        """As in a completion that was not streamed. One that was given up ends where it was last judged."""
        found = super().choices()
        if not self.given_up:
            return found
        message = {key: value for key, value in found[0]["message"].items() if key != "tool_calls"}
        cut = message | {"content": self.given_up.content}  # its token ids and log-probabilities would go on past it
        return [{"index": found[0]["index"], "message": cut, "finish_reason": "length"}]

    def with_what_was_read(self, draft: Draft[Value], choice: Json) -> Draft[Value]:
        """Give a choice's draft what was read along, or the verdict by which it was given up."""
        if not (draft.submission and (following := self._following(choice))):
            return draft
        if not self.given_up:
            return replace(draft, submission=replace(draft.submission, ahead=following.ahead))
        verdict = self.given_up.verdict.model_copy(update={"reason": _GIVEN_UP})

        def with_verdict(attempt: Attempt) -> Attempt:
            return draft.amend(attempt).model_copy(update={"verdict": verdict})

        return replace(draft, submission=replace(draft.submission, verdict=verdict), amend=with_verdict, given_up=True)

    def _following(self, choice: Json) -> Following | None:
        index = 0 if len(self._followings) == 1 else choice["index"]  # of a single choice, any number is taken
        return self._followings[index] if 0 <= index < len(self._followings) else None
