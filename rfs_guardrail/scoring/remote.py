"""A scorer on another machine. Nothing here loads torch."""

import asyncio
import json
from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError

from rfs_guardrail.chat.context import document_text
from rfs_guardrail.chat.prompt import Messages, from_rendered
from rfs_guardrail.chat.splitter import Step
from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.errors import Cause, InputError, UnscorableError, UpstreamError
from rfs_guardrail.policies import Flag, Policy, as_policy
from rfs_guardrail.records.record import Given, Record, Response, check_many, single_record, with_source_names
from rfs_guardrail.records.tracing import plain_trace
from rfs_guardrail.scoring.submission import Scored, Submission, bad_record, id_in, too_late
from rfs_guardrail.settings import Settings, as_threshold, validated
from rfs_guardrail.threads import afrom_network, from_network
from rfs_guardrail.upstream.http import Endpoint, parse_url
from rfs_guardrail.upstream.wire import quote
from rfs_guardrail.verdict import Verdict

if TYPE_CHECKING:
    from rfs_guardrail.scoring.measurement import Measurement

BATCH = 32
THRESHOLD_HEADER = "x-guard-threshold"
T = TypeVar("T")
_VERDICTS = TypeAdapter[list[Verdict] | Verdict](list[Verdict] | Verdict)


class RemoteScorer:
    """Scores on the `rfs-guard serve` at `url`, with a Guard's four scoring methods, which raise UpstreamError.

    The decorator, the handler, the chat model and the middleware take it in a Guard's place, and then use its `policy`.
    For them, a server that fails makes the answer `unscored`. So does one that takes over `deadline` seconds, for all.
    """

    def __init__(
        self,
        url: str,
        *,
        api_key: str | None = None,
        timeout: float = 600,
        deadline: float | None = None,
        policy: Policy | Sequence[Policy] | None = None,
    ) -> None:
        address = parse_url(url)
        path = address.path.rstrip("/").removesuffix("/score").removesuffix("/v1") + "/v1/score"
        self.policy = as_policy(Flag() if policy is None else policy)
        deadline = validated(Settings, {"deadline": deadline}).deadline
        self.scorer = RemoteScoring(Endpoint(address, path, api_key, timeout), deadline)
        """For the adapters. It is not part of the public surface."""

    def score(
        self, question: Messages, response: Response | None, *, threshold: float | None = None, **record: Any
    ) -> Verdict:
        (verdict,) = from_network(self._post(single_record(question, response, record), threshold))
        return verdict

    async def ascore(
        self, question: Messages, response: Response | None, *, threshold: float | None = None, **record: Any
    ) -> Verdict:
        posted = self._post(single_record(question, response, record), threshold)
        (verdict,) = [one async for one in afrom_network(posted)]
        return verdict

    def score_batch(self, records: Iterable[Given], *, threshold: float | None = None) -> list[Verdict]:
        posts = (self._post(batch, threshold, first) for first, batch in _batches(records))
        return [verdict for posted in posts for verdict in from_network(posted)]

    async def ascore_batch(self, records: Iterable[Given], *, threshold: float | None = None) -> list[Verdict]:
        posts = (self._post(batch, threshold, first) for first, batch in _batches(records))
        return [verdict for posted in posts async for verdict in afrom_network(posted)]

    async def _post(self, body: object, threshold: object, first: int = 0) -> AsyncGenerator[Verdict, None]:
        """Send a record or a list of them. `first` is the index, in the caller's list, of the first record in it."""
        records, given = body if isinstance(body, list) else [body], as_threshold(threshold)
        headers = {} if given is None else {THRESHOLD_HEADER: repr(given)}
        try:
            found = await self.scorer.post("", body, len(records), _VERDICTS, headers)
        except UnscorableError as error:
            found = [_unread(record, error) for record in records]
        except UpstreamError as error:
            raise (InputError(str(error)) if error.status == 400 else error) from None
        for index, verdict in enumerate(found if isinstance(found, list) else [found]):
            reason = verdict.reason and verdict.reason.replace(f"record {index}:", f"record {first + index}:", 1)
            yield verdict.model_copy(update={"reason": reason})


class AttemptSent(BaseModel):
    """The body of POST /v1/score/attempt: an answer in an attempt loop elsewhere."""

    record: Any
    hint: str | None = None


class AttemptScored(BaseModel):
    """The reply to that: a verdict, with the response as it was scored and split."""

    verdict: Verdict
    response: str | None = None
    steps: tuple[Step, ...] = ()


_ATTEMPT = TypeAdapter(AttemptScored)


class RemoteScoring:
    """The requests of a RemoteScorer, and its scorer for the attempt loop. That has no reader in this process."""

    extra_samples = 0
    stops_early = False
    keeps_notes = False
    reader = None

    def __init__(self, endpoint: Endpoint, deadline: float | None) -> None:
        self.url, self.deadline = endpoint.url, deadline
        self._endpoint = endpoint

    def score(self, window: Sequence[Submission], threshold: float | None = None) -> list[Scored]:
        return list(from_network(self._score_all(window, threshold)))

    async def ascore(self, window: Sequence[Submission], threshold: float | None = None) -> list[Scored]:
        return [scored async for scored in afrom_network(self._score_all(window, threshold))]

    def judge(self, measurement: "Measurement", threshold: float | None = None) -> Verdict:
        raise InputError("A RemoteScorer's server keeps its measurements, so none can be judged here. Use a Guard.")

    def split(self, submission: Submission) -> Trace | None:
        try:
            return plain_trace(Record.of(submission.record))
        except InputError:
            return None

    async def post(self, path: str, body: object, count: int, kind: TypeAdapter[T], headers: Mapping[str, str]) -> T:
        """Send `count` records in one request. Raises UpstreamError, or UnscorableError past the deadline."""
        try:
            async with (
                asyncio.timeout(self.deadline and count * self.deadline),
                self._endpoint.reply(path, _json(body), headers=headers) as response,
            ):
                try:
                    return kind.validate_json(await response.aread())
                except ValidationError:  # raised in here, so that the endpoint hides its key in the quote
                    quoted = quote(response.content)
                    raise UpstreamError(f"The reply is not a verdict ({quoted}). Check the URL.") from None
        except TimeoutError:
            raise too_late(self.deadline) from None

    async def _score_all(self, window: Sequence[Submission], threshold: float | None) -> AsyncGenerator[Scored, None]:
        for scored in await asyncio.gather(*(self._score(submission, threshold) for submission in window)):
            yield scored

    async def _score(self, submission: Submission, threshold: float | None) -> Scored:
        if isinstance(submission.record, UnscorableError):
            return Scored(Verdict.unscored(submission.record))
        try:
            record = Record.of(submission.record)
            trace = plain_trace(record)
            sent = {"record": record.model_dump(exclude_none=True), "hint": submission.hint}
            headers = {} if threshold is None else {THRESHOLD_HEADER: repr(threshold)}
            found = await self.post("/attempt", sent, 1, _ATTEMPT, headers)
        except InputError as error:
            return Scored(_unread(submission.record, bad_record(submission.place or "the record", error)))
        except UnscorableError as error:
            return Scored(Verdict.unscored(error, trace.steps), trace)
        except UpstreamError as error:
            cause: Cause = "too_long" if error.status == 413 else "scorer_down"
            return Scored(Verdict.unscored(UnscorableError(cause, str(error)), trace.steps), trace)
        if found.response is None:
            return Scored(found.verdict)
        return Scored(found.verdict, Trace(prompt=from_rendered(""), response=found.response, steps=found.steps))


def _unread(data: object, error: UnscorableError) -> Verdict:
    return Verdict.unscored(error).model_copy(update={"id": id_in(data)})


def _batches(records: Iterable[Given]) -> Iterator[tuple[int, list[object]]]:
    """Yield each batch, with the index of its first record."""
    check_many(records)
    rest, first = iter(records), 0
    while batch := list(islice(rest, BATCH)):
        yield first, list(map(_with_names, batch))
        first += len(batch)


def _with_names(record: object) -> object:
    """Documents are sent as their text alone, so their names go beside them."""
    keys = Record.keys_of(record)
    return with_source_names(dict(keys)) if isinstance(keys, Mapping) else keys


def _json(body: object) -> str:
    return json.dumps(body, default=_plain)


def _plain(value: object) -> object:
    if isinstance(value, Mapping | Record):
        return dict(value)
    text = document_text(value)  # a document in a `context`
    if text is not None:
        return text
    raise InputError(f"A record holds a {type(value).__name__}. Give text, lists and dictionaries.")
