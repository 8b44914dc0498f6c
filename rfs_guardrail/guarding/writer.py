"""The Writer protocol: how a way in makes one attempt for the attempt loop."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Generator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

from rfs_guardrail.errors import InputError
from rfs_guardrail.guarding.json_answers import fits_format, held_to_json
from rfs_guardrail.records.record import Record
from rfs_guardrail.scoring.submission import Scored, Submission
from rfs_guardrail.threads import from_network, in_thread
from rfs_guardrail.upstream.reply import Usage
from rfs_guardrail.upstream.wire import Json
from rfs_guardrail.verdict import Attempt, Chunk, ExaminerUsage, Verdict

if TYPE_CHECKING:  # these load torch, which a RemoteScorer's user need not have
    from rfs_guardrail.scoring.measurement import Measurement
    from rfs_guardrail.scoring.reading_along.collector import ReplyCollector

_GIVEN_UP = "truncated: it was given up early, for the words that are marked."
Piece_co = TypeVar("Piece_co", covariant=True)
Value = TypeVar("Value")


@dataclass(frozen=True)
class Assignment(Generic[Value]):
    """What the loop asks of the next attempt."""

    number: int
    """0 for a first try. Any other asks for a new sample: see `resampled`."""
    hint: str | None
    """Text to add to the question."""
    live: bool
    """Whether pieces will be passed on as they come."""
    rejected: Value | None
    """The value of the attempt before."""
    may_resume: bool = False
    """Whether the policy may have one attempt go on from another, so that caches are worth keeping."""
    resume_at: int = 0
    """How many characters of the rejected response to keep, if the writer can."""
    kept: str = ""
    """The cleared start of the answer, which the model is to go on from. The loop joins the two."""
    watched: bool = False
    """Whether the loop wants the text as `Unfinished` items, to judge its sentences. It may hang up at any of them."""
    extra: bool = False
    """Whether it is only a further sample to compare with, which nobody reads."""


@dataclass(frozen=True)
class Draft(Generic[Value]):
    """What one attempt wrote."""

    value: Value
    """What the way in delivers if this attempt is chosen."""
    submission: Submission | None
    """None if this is no answer. It is then delivered at once, with no verdict."""
    text: str = ""
    """Stands in for the answer if the record is bad."""
    usage: Usage = field(default_factory=Usage)
    amend: Callable[[Attempt], Attempt] = lambda attempt: attempt
    """Adds to the scored attempt what only the writer knows."""
    threshold: float | None = None
    """In place of the scorer's own."""
    measurement: Measurement | None = None
    """If it has been measured already. It is then only judged."""
    verdict: Verdict | None = None
    """If an inner guard with the same scorer has judged it. Only a verdict outlives LangChain's messages and cache."""
    given_up: bool = False
    """Whether it was broken off, and so must not be delivered."""
    takes_text: bool | None = None
    """Whether a fallback's text can stand in for the value. By default, only if it fits the format that was asked."""
    redraft: Redraft[Value] | None = None
    """Makes the draft of another text. Only an answer that has this can be gone on from."""

    @property
    def response_format(self) -> Json | None:
        record = self.submission and self.submission.record
        return record.response_format if isinstance(record, Record) else None

    def admits(self, fallback: str) -> bool:
        """Whether this text can be delivered in the draft's place."""
        if self.takes_text is not None:
            return self.takes_text
        return self.response_format is None or fits_format(fallback, self.response_format)

    def with_what_was_read(self, reply: ReplyCollector, choice: Json) -> Draft[Value]:
        """Add what was read of a server's choice as it was written."""
        if self.submission is None:
            return self
        return replace(self, submission=replace(self.submission, ahead=reply.read_of(choice)))

    def attempt(self, scored: Scored, seconds: float) -> Attempt:
        """Join the draft with its verdict."""
        verdict, trace = scored.verdict, scored.trace
        if self.given_up:
            verdict = verdict.model_copy(update={"cause": "truncated", "reason": _GIVEN_UP})
        response = trace.response if trace else self.text
        answer = trace.text("answer") if trace else self.text
        if self.response_format:
            verdict = held_to_json(verdict, answer)
        examined = verdict.examiner_usage or ExaminerUsage()
        written = self.usage.completion_tokens or int(verdict.signals.get("length") or len(response) // 4)
        attempt = Attempt(
            answer=answer,
            reasoning=trace.text("reasoning") if trace else "",
            response=response,
            verdict=verdict,
            prompt_tokens=self.usage.prompt_tokens + examined.prompt_tokens,
            completion_tokens=written + examined.completion_tokens,
            seconds=seconds,
            agreement=scored.measurement.agreement if scored.measurement else None,
        )
        return self.amend(attempt)


class Redraft(Protocol[Value]):
    """Makes a draft, as if the writer had written this message of OpenAI's API. It is for replies in plain text."""

    def __call__(self, message: Json, finish_reason: str, /) -> Draft[Value]: ...


@dataclass(frozen=True)
class Unfinished(Generic[Value]):
    """The latest text of an attempt that is watched."""

    chunks: Sequence[Chunk]
    redraft: Redraft[Value]


Output = Draft[Value] | Unfinished[Value] | None
"""What a writer yields beside its pieces."""


def is_plain_chat(messages: Sequence[Json], tools: object, response_format: object) -> bool:
    """Whether the reply will be text for a person, and begins its turn. Only such a one is cleared by sentence."""
    return not (tools or response_format) and messages[-1].get("role") != "assistant"


class Writer(Protocol[Piece_co, Value]):
    """Makes one attempt: it yields pieces as they are written, and then a Draft. Of several drafts, the worst counts.

    A writer defines one of the two methods, or both. It may yield None, to let a caller cancel between pieces.
    """

    def write(self, assignment: Assignment[Value]) -> Generator[Piece_co | Output[Value], None, None]:
        return from_network(self.awrite(assignment))

    def awrite(self, assignment: Assignment[Value]) -> AsyncGenerator[Piece_co | Output[Value], None]:
        return in_thread(self.write(assignment))


class Written(Writer[None, Value]):
    """A Writer that hands over an answer that has been written already, and can make no other."""

    def __init__(self, draft: Draft[Value]) -> None:
        self._draft = draft

    def write(self, assignment: Assignment[Value]) -> Generator[Draft[Value], None, None]:
        if assignment.number:
            raise InputError("A callback cannot retry. Use @guard(g), GuardedChatModel or GuardMiddleware.")
        yield self._draft
