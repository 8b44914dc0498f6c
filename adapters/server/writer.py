"""The proxy's Writer. Each choice of a request has its own attempt loop, and their first attempts share a request."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import replace
from typing import Any, NamedTuple, cast

from rfs_guardrail.chat.codecs import openai
from rfs_guardrail.decoding.completion import Completion
from rfs_guardrail.errors import InputError, UnscorableError
from rfs_guardrail.guarding.resampling import resampled
from rfs_guardrail.guarding.writer import Assignment, Draft, Output, Unfinished, Writer
from rfs_guardrail.records.record import Record
from rfs_guardrail.scoring.reading_along.collector import ReplyCollector
from rfs_guardrail.scoring.submission import Submission
from rfs_guardrail.upstream.reply import Reply, Usage
from rfs_guardrail.upstream.wire import Json
from rfs_guardrail.verdict import Attempt, Verdict, goes_through

from .envelope import Envelope
from .requests import ChatRequest
from .sources import LocalSource, UpstreamSource
from .telemetry import Telemetry
from .withholding import checked_choice

_HARMLESS = ("id", "created", "model", "system_fingerprint", "service_tier", "timings")
_UNWRITTEN = {"message": {"role": "assistant", "content": ""}}
_CALL_AS_TEXT = UnscorableError("no_answer", "it holds a tool call as text. Check the server's tool parser.")


class Answer(NamedTuple):
    """One attempt, as the server's choice and as a record."""

    choice: Json
    record: Record | InputError
    """Without any feedback."""
    name: str = ""
    """Its id in the audit log: the reply's, and past the first choice its index."""
    completion: Completion | None = None
    """If it was written in process, for a repair to resume from."""
    usage: Json | None = None
    """That of its reply. A server reports none for an attempt that was given up."""


class ServedRequest:
    """All the requests that are sent for one client's request, one at a time."""

    def __init__(
        self, asked: ChatRequest, source: LocalSource | UpstreamSource, envelope: Envelope, telemetry: Telemetry
    ) -> None:
        self.head: Json = {}
        """What stood beside the choices in the last reply."""
        self.usage: Json = {}
        self._asked, self._source, self._envelope, self._telemetry = asked, source, envelope, telemetry
        self._untried = set(range(asked.choices))
        self._drafts: dict[int, Draft[Answer]] = {}
        self._begun: Counter[int] = Counter()
        self._latest: dict[int, tuple[Reply, int]] = {}
        """For each choice, the reply that holds its latest attempt, and its place there."""
        self._lock = asyncio.Lock()
        self._sent = 0

    async def attempt(self, index: int, assignment: Assignment[Answer]) -> AsyncGenerator[Json | Output[Answer], None]:
        """Write a choice, unless another's request has. A server that ignores `n` is thus asked again for the rest."""
        if not assignment.extra:
            self._begun[index] += 1
            if assignment.number:
                del self._latest[index]
        async with self._lock:
            if index not in self._drafts:
                batch = [index] if assignment.number else [index, *sorted(self._untried - {index})]
                with self._telemetry.span("write"):
                    async with aclosing(self._send(batch, assignment)) as chunks:
                        async for chunk in chunks:
                            yield chunk
        yield self._drafts.pop(index)

    def unfinished(self, index: int, judged: int) -> Answer | None:
        """Return what there is of an attempt that was begun after the `judged` ones, if there is one."""
        is_queued = self._asked.shadow and index not in self._untried
        if is_queued or self._begun[index] <= judged:
            return None
        reply, place = self._latest.get(index, (Reply(), 0))
        written = reply.choices()[place:] or [_UNWRITTEN]
        choice = written[0] | {"finish_reason": "unfinished"}
        record: Record | InputError
        try:
            record = reply.record(choice, self._asked.body, context=self._asked.context)
        except InputError as error:
            record = error
        return Answer(choice, record, self._name(index, reply))

    def _name(self, index: int, reply: Reply) -> str:
        name = self._envelope.id_of(reply.head)
        return f"{name}-{index}" if index else name

    async def _send(
        self, batch: list[int], assignment: Assignment[Answer]
    ) -> AsyncGenerator[Json | Unfinished[Answer], None]:
        body = self._asked.body | resampled(self._asked.body, self._sent, allow_greedy=True)
        if body.get("n"):
            body["n"] = len(batch)
        self._sent += 1
        context = self._asked.context
        request = await self._source.request(body, assignment, context)
        asked: dict[str, Any] = {"request": request | {"messages": body["messages"]}, "context": context}
        passed_on = replace(
            cast(Assignment[Any], assignment), rejected=assignment.rejected and assignment.rejected.completion
        )
        guarded = bool(self._asked.policy)
        follower = self._source.follower if guarded and not self._asked.shadow else None
        own: Draft[Any] | None = None
        places: dict[int, int] = {}
        reply = ReplyCollector(None if assignment.extra else follower, asked, hint=assignment.hint, choices=len(batch))
        if not assignment.extra:
            self._latest |= {index: (reply, place) for place, index in enumerate(batch)}
        text = self._source.live_text(request) if assignment.watched and self._asked.is_plain else None

        def answer_of(index: int, choice: Json) -> Answer:
            record = reply.record(choice, **asked)
            if isinstance(record, Record):
                record = record.without_hint(assignment.hint)
            return Answer(choice, record, self._name(index, reply), own.value if own else None, reply.head.get("usage"))

        def redraft(message: Json, finish_reason: str) -> Draft[Answer]:
            choice = {"index": 0, "message": message, "finish_reason": finish_reason}
            return self._draft(answer_of(0, choice), reply.usage, None)

        with reply:
            reply.head["model"] = request.get("model")
            async with aclosing(
                self._source.write(request, passed_on, guarded=guarded, stream=bool(follower or text))
            ) as items:
                async for item in items:
                    if isinstance(item, Draft):
                        own = item
                        continue
                    reply.add(item)
                    if text and item["choices"]:
                        yield Unfinished(list(text.feed(item["choices"][0])), redraft)
                    elif assignment.live:
                        for chunk in self._relayed(item, batch, places):
                            yield chunk
        self._note(reply.head)
        usage = reply.usage if len(batch) == 1 else Usage()  # a server counts all choices together
        choices = reply.choices()
        if self._asked.withholds:  # the record then holds only what can be delivered
            choices = [checked_choice(choice) for choice in choices]
        for index, choice in zip(batch, choices, strict=False):
            answer = answer_of(index, choice)
            draft = replace(self._draft(answer, usage, own), redraft=redraft if self._asked.is_plain else None)
            if self._asked.shadow:
                if self._asked.audit:
                    self._asked.audit.score_later(answer.name, answer.record, draft)
                self._drafts[index] = Draft(draft.value, None)
            else:
                self._drafts[index] = draft.with_what_was_read(reply, choice)
            self._untried.discard(index)

    def _relayed(self, chunk: Json, batch: list[int], places: dict[int, int]) -> Iterator[Json]:
        """Turn a server's chunk into those for the client, with the numbers of the client's choices."""
        for part in chunk["choices"]:
            # Of a single choice, any number is taken.
            place = places.setdefault(part["index"], part["index"] if len(batch) > 1 else len(places))
            if 0 <= place < len(batch):
                yield from self._envelope.chunks(chunk, part | {"index": batch[place]})

    def _draft(self, answer: Answer, usage: Usage, own: Draft[Any] | None) -> Draft[Answer]:
        """`own` is the draft of the model in this process, which needs no second pass."""
        if not self._asked.policy:
            return Draft(answer, None)
        threshold = self._asked.threshold
        # Any fallback is taken, since one that the client could not parse goes out as a refusal.
        if own and own.submission:
            return Draft(answer, own.submission, usage=own.usage, amend=own.amend, threshold=threshold, takes_text=True)

        message = openai.read(answer.choice["message"])

        def refuse_unparsed_call(attempt: Attempt) -> Attempt:
            verdict = attempt.verdict
            only_as_text = verdict.kind == "tool_call" and not message.tool_calls
            deliverable = verdict.status == "passed" or verdict.cause == "no_evidence" or goes_through(verdict)
            if only_as_text and deliverable:
                return attempt.model_copy(update={"verdict": Verdict.unscored(_CALL_AS_TEXT, verdict.steps)})
            return attempt

        submission = Submission(answer.record, "the upstream's reply")
        return Draft(answer, submission, message.answer, usage, refuse_unparsed_call, threshold, takes_text=True)

    def _note(self, head: Json) -> None:
        """Keep a reply's head and add up its usage. A server's own field may repeat a rejected answer, so it goes."""
        if self._asked.policy and self._asked.policy.may_reject:
            self.head = {key: value for key, value in head.items() if key in _HARMLESS}
        else:
            self.head = {key: value for key, value in head.items() if key != "guard"}
        self.usage = _summed(self.usage, head.get("usage") or {})


class ChoiceWriter(Writer[Json, Answer]):
    """Writes one choice. The pieces of a first attempt may belong to other choices too."""

    def __init__(self, exchange: ServedRequest, index: int) -> None:
        self._exchange, self._index = exchange, index

    def awrite(self, assignment: Assignment[Answer]) -> AsyncGenerator[Json | Output[Answer], None]:
        return self._exchange.attempt(self._index, assignment)


def _summed(first: Json, second: Json) -> Json:
    total = first | second
    for key in first.keys() & second.keys():
        if isinstance(first[key], dict) and isinstance(second[key], dict):
            total[key] = _summed(first[key], second[key])
        elif isinstance(first[key], int) and isinstance(second[key], int):
            total[key] = first[key] + second[key]
    return total
