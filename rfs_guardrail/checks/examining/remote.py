"""What the examiners that send requests have in common: when each request goes out, and how its reply is read."""

from __future__ import annotations

import asyncio
import hashlib
import math
import os
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from typing import Literal, NamedTuple

from rfs_guardrail.chat.fields import Json, list_in, mapping_in, without
from rfs_guardrail.chat.formats import GEMMA, HARMONY, MAGISTRAL, THINK
from rfs_guardrail.checks.examining.examiner import (
    MOST_ANSWER_TOKENS,
    ExaminerReply,
    Question,
    Topic,
    log_odds_of,
    word_of,
)
from rfs_guardrail.checks.examining.health import GRACE, Health
from rfs_guardrail.errors import UpstreamError
from rfs_guardrail.threads import network_loop, on_network, patience
from rfs_guardrail.upstream.client import refused_fields
from rfs_guardrail.upstream.reply import Usage

AT_ONCE = 16
MOST_THINKING_TOKENS = 512
OPENING_WORDS = "Answer:"
"""Chat templates put the start of an assistant's turn after its thinking, so a model that goes on from it does none."""
_MOST_KEPT = 8_192  # replies; those for 64 long answers that wait for their verdicts
_MOST_OPENINGS = 256
_LONG_OPENING = 1_500  # characters; to read a shorter one twice costs less than to wait for it
_TOKEN = 4  # characters, roughly
_WRITTEN_ODDS = {"yes": -2.0, "no": 2.0}
_ENDS_OF_THINKING = [markers.answer or markers.close for markers in (THINK, MAGISTRAL, GEMMA, HARMONY)]
_OUTAGES = (None, 408, 429, 502, 503, 504)
_LATE = "it was not done before the deadline. Raise that, or use a faster examiner."
_STALLED = "it has been silent for {:.0f} s. See its log, or set a deadline to say how long to wait."
_TRIAL = Question(
    Topic("trial", (("Answer Yes or No. Is snow cold?", "Yes"), ("Is ten less than two?", "No"))),
    "Is a week longer than a day?",
)

Manner = Literal["directly", "after opening words", "after thinking"]
"""How a model is brought to answer, from the cheapest way to the dearest."""

# In the order in which they are given up, if a server refuses a request and does not say why.
_OPTIONAL: Json = {
    "reasoning_effort": "none",
    "repetition_penalty": 1,  # the examples hold both Yes and No, so a model's own penalties would tilt it
    "repeat_penalty": 1,
    "presence_penalty": 0,
    "chat_template_kwargs": {"enable_thinking": False},
    "top_logprobs": 10,
    "logprobs": True,
    "temperature": 0,  # SGLang's log-probabilities are raw only if it is greedy, or at 1
}
_OPTIONAL_FOR: dict[Manner, Json] = {
    "directly": _OPTIONAL,
    "after opening words": _OPTIONAL | {"continue_final_message": True, "add_generation_prompt": False},
    "after thinking": _OPTIONAL | {"reasoning_effort": "low"},
}


class Output(NamedTuple):
    """What a model wrote for one request."""

    content: str
    reasoning: str
    tokens: list[Json]
    """With their log-probabilities, in OpenAI's shape, if any came."""
    is_cut_off: bool
    usage: Usage


@dataclass
class _Sent:
    task: asyncio.Task[ExaminerReply]
    topic: Topic
    waiters: int = 0

    @property
    def has_failed(self) -> bool:
        """A reply that is neither Yes nor No may come from a broken server, so it is not kept either."""
        if not self.task.done():
            return False
        reply = self.task.result()
        return reply.failure is not None or (self.topic.yes_or_no and reply.log_odds is None)


@dataclass
class _LongOpening:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    is_cached: bool = False


_Key = tuple[Topic, bytes]


def _key(question: Question) -> _Key:
    """Each question holds all of its sources, which would take too much memory to keep."""
    return question.topic, hashlib.sha256(question.text.encode(errors="surrogatepass")).digest()


class _Traffic:
    """One process's requests to one examiner. Only the network loop touches this, so it needs no lock for threads."""

    def __init__(self, at_once: int) -> None:
        self.requests: dict[_Key, _Sent] = {}
        self.slots = asyncio.Semaphore(at_once)
        self.learning = asyncio.Lock()
        self.opening = lru_cache(_MOST_OPENINGS)(lambda _hash: _LongOpening())
        self.health = Health()

    def cancel_unwanted(self) -> None:
        for key, request in list(self.requests.items()):
            if not request.waiters and request.task.cancel():
                del self.requests[key]

    def make_room(self) -> bool:
        """Forget the oldest reply if there are too many. Say whether there is room for a further question."""
        while len(self.requests) >= _MOST_KEPT:
            oldest = next((key for key, request in self.requests.items() if request.task.done()), None)
            if oldest is None:
                return False
            del self.requests[oldest]
        return True


class RemoteExaminer(ABC):
    """An Examiner that sends one request for each question. A subclass says how."""

    def __init__(self, name: str, identity: str, timeout: float, at_once: int = AT_ONCE) -> None:
        self.name, self.identity = name, identity
        self._timeout = timeout
        """The most seconds for one request, however its reply trickles in."""
        self.manner: Manner | None = None
        """None until the model has answered for the first time."""
        self._has_no_working_manner = False
        self.gives_log_probabilities = False
        self._shares_its_cache = True
        """Whether requests that run side by side can use one cached opening."""
        self._optional = dict(_OPTIONAL_FOR)
        self._traffic_of = cache(lambda _process: _Traffic(at_once))  # a fork loses the network loop

    @abstractmethod
    async def send(self, messages: list[Json], most_tokens: int, optional: Json) -> Output:
        """Make one request, with the `optional` fields of OpenAI's API. Raises UpstreamError."""

    @abstractmethod
    def may_be_writing(self) -> bool:
        """Say whether its server may be busy with answers, behind which a question has to wait."""

    def expect(self, questions: Sequence[Question]) -> None:
        network_loop().call_soon_threadsafe(self._expect, list(questions))

    def ask(self, questions: Sequence[Question]) -> list[ExaminerReply]:
        return on_network(self._ask(questions, patience())) if questions else []

    @property
    def _traffic(self) -> _Traffic:
        return self._traffic_of(os.getpid())

    def _expect(self, questions: Sequence[Question]) -> None:
        """A question that has failed is sent again only when it is asked, since it is expected again and again."""
        for question in questions:
            if _key(question) not in self._traffic.requests and self._traffic.make_room():
                self._start(question)

    async def _ask(self, questions: Sequence[Question], seconds: float | None) -> list[ExaminerReply]:
        traffic, health, start = self._traffic, self._traffic.health, time.monotonic()
        await health.probe(partial(self._probe, questions[0]), seconds)
        requests = [self._request_for(question) for question in questions]
        for request in requests:
            request.waiters += 1
        tasks = {request.task for request in requests}
        if seconds is None:
            silence = await self._wait_unless_silent(tasks)
            failure = _STALLED.format(silence)
        else:
            await asyncio.wait(tasks, timeout=max(start + seconds - time.monotonic(), 0))
            failure = _LATE
        for request in requests:
            request.waiters -= 1
        replies = [one.task.result() if one.task.done() else ExaminerReply(failure=failure) for one in requests]
        if not all(task.done() for task in tasks):
            traffic.cancel_unwanted()
            if health.last_reply < start or health.is_unusually_silent(start):
                health.note_outage(failure, start)
        traffic.make_room()
        return replies

    async def _wait_unless_silent(self, tasks: set[asyncio.Task[ExaminerReply]]) -> float:
        """Wait for as long as the examiner answers anybody's questions. Return how long it has been silent."""
        health, idle_since = self._traffic.health, time.monotonic()
        while tasks and health.silence_since(idle_since) <= health.allowed_silence:
            _, tasks = await asyncio.wait(tasks, timeout=GRACE)
            if self.may_be_writing():
                idle_since = time.monotonic()
        return health.silence_since(idle_since)

    def _request_for(self, question: Question) -> _Sent:
        request = self._traffic.requests.get(_key(question))
        if request and not request.has_failed:
            return request
        if self._has_no_working_manner:  # the server may have been mended since
            self.manner, self._has_no_working_manner = None, False
        return self._start(question)

    def _start(self, question: Question) -> _Sent:
        # The caller's context holds LangChain's callbacks, which must not see this request.
        task = asyncio.create_task(self._reply(question), context=Context())
        request = self._traffic.requests[_key(question)] = _Sent(task, question.topic)
        return request

    async def _probe(self, question: Question) -> None:
        """Ask out of turn. Only the examiner's health takes note of what comes of it."""
        with suppress(Exception):
            await self._exchange(question if self.manner else _TRIAL, self.manner or "directly")

    async def _reply(self, question: Question) -> ExaminerReply:
        try:
            return await self._in_its_turn(question, await self._learn_manner())
        except Exception as error:  # noqa: BLE001
            return ExaminerReply(failure=_failure(error))

    async def _in_its_turn(self, question: Question, manner: Manner) -> ExaminerReply:
        """Have the first question with a long opening go alone, so that the others find that in the server's cache.

        Where each slot has a cache of its own, all questions with one opening take turns, and so keep to one slot.
        A topic's examples are such an opening too.
        """
        shared = question.text.rpartition("\n\n")[0]
        is_long = len(shared) >= _LONG_OPENING
        if is_long or not self._shares_its_cache:
            opening = self._traffic.opening(hash(shared if is_long else question.topic))
            async with opening.lock:
                if not opening.is_cached:
                    written = await self._write(question, manner)
                    opening.is_cached = self._shares_its_cache
                    return _read(written, question.topic, manner)
        return _read(await self._write(question, manner), question.topic, manner)

    async def _learn_manner(self) -> Manner:
        """Find the cheapest way to a Yes or No. A fixed question decides, so that no user's text has a say in it."""
        async with self._traffic.learning:
            if self.manner is None:
                self.manner = await self._first_that_works()
            return self.manner

    async def _first_that_works(self) -> Manner:
        for manner in _OPTIONAL_FOR:
            try:
                written = await self._write(_TRIAL, manner)
            except UpstreamError as error:
                if manner == "directly" or error.status in _OUTAGES:
                    raise
                continue
            self.gives_log_probabilities = any(map(_alternatives, written.tokens))
            if _read(written, _TRIAL.topic, manner).log_odds is not None:
                return manner
        self._has_no_working_manner = True
        return "directly"  # the entrance test will turn it away

    async def _write(self, question: Question, manner: Manner) -> Output:
        health = self._traffic.health
        if not health.is_down:
            async with self._traffic.slots:
                if not health.is_down:
                    return await self._exchange(question, manner)
        raise _WordedError(health.failure)

    async def _exchange(self, question: Question, manner: Manner) -> Output:
        messages, most_tokens = question.messages, 1 if question.topic.yes_or_no else MOST_ANSWER_TOKENS
        if manner == "after opening words":
            messages.append({"role": "assistant", "content": OPENING_WORDS})
        elif manner == "after thinking":
            most_tokens += MOST_THINKING_TOKENS

        health, start = self._traffic.health, time.monotonic()
        health.note_request(most_tokens + sum(len(message["content"]) for message in messages) // _TOKEN)
        try:
            async with asyncio.timeout(self._timeout):
                written = await self._negotiated(messages, most_tokens, manner)
        except TimeoutError:
            health.note_outage(f"it gave no whole reply within its timeout of {self._timeout:g} s. See its log.", start)
            raise _WordedError(health.failure) from None
        except UpstreamError as error:
            if error.status in _OUTAGES or health.is_unusually_silent(start):
                health.note_outage(_failure(error), start)
            raise
        health.note_reply(start)
        return written

    async def _negotiated(self, messages: list[Json], most_tokens: int, manner: Manner) -> Output:
        """Do without the fields that the server refuses. That is remembered only if it has helped."""
        optional = self._optional[manner]
        while True:
            try:
                written = await self.send(messages, most_tokens, optional)
            except UpstreamError as error:
                refused = refused_fields(set(optional), error)
                if not refused or self.manner:  # from then on, an error is about the question
                    raise
                if refused == set(optional):
                    refused = {next(iter(optional))}
                optional = without(optional, *refused)
            else:
                self._optional[manner] = optional
                return written


class _WordedError(UpstreamError):
    """Its message is our own, and so can be shown as it is."""


def _failure(error: Exception) -> str:
    """Word an error anew, since a server's own message may quote the question."""
    message = str(error)
    if isinstance(error, _WordedError):
        return message
    if not isinstance(error, UpstreamError):
        return f"its reply could not be read ({type(error).__name__}). Run `rfs-guard doctor` to check it."
    if error.status is None and message.startswith("Cannot reach "):  # no server has spoken
        return message
    if error.status is None:
        return "it could not be reached, was silent for too long, or sent no chat completion. See its log."
    if error.status in (401, 403):
        return f"it refused the request with HTTP {error.status}. Check its API key."
    if error.status == 404:
        return "it answered with HTTP 404. Check its URL and the model's name."
    if "context" in message.lower():
        return "a question did not fit into its context. Give it room for 4,096 tokens or more."
    return f"it answered with HTTP {error.status}. Its log has the cause."


def _read(written: Output, topic: Topic, manner: Manner) -> ExaminerReply:
    answer = _answer_in(written, manner)
    tokens = _tokens_of(answer, written.tokens)
    counts = ExaminerReply(prompt_tokens=written.usage.prompt_tokens, completion_tokens=written.usage.completion_tokens)
    if not topic.yes_or_no:
        line = answer.partition("\n")[0]
        return replace(counts, text=" ".join(line.split()[:MOST_ANSWER_TOKENS]), confidence=_least_chance(tokens))

    deciding = next((token for token in tokens if word_of(token["token"])), None)
    if manner != "after thinking" and len(written.tokens) == 1 and not answer and not written.reasoning:
        deciding = written.tokens[0]  # a blank may be the likeliest token, with Yes and No close behind
    if deciding and _alternatives(deciding):
        return replace(counts, log_odds=log_odds_of(_alternatives(deciding)))
    first_word = next(filter(None, map(word_of, answer.split())), "")
    return replace(counts, log_odds=_WRITTEN_ODDS.get(first_word))


def _answer_in(written: Output, manner: Manner) -> str:
    """Return the text that follows any thinking."""
    text = written.content
    if manner == "after opening words":  # some servers repeat those, and some take what follows for thinking
        return (text.strip().removeprefix(OPENING_WORDS) or written.reasoning.removeprefix(OPENING_WORDS)).strip()
    for marker in _ENDS_OF_THINKING:
        if marker in text:
            return text.rpartition(marker)[2].strip()
    is_still_thinking = manner == "after thinking" and written.is_cut_off and not written.reasoning
    return "" if is_still_thinking else text.strip()


def _tokens_of(answer: str, tokens: list[Json]) -> list[Json]:
    """Return the tokens of the answer's first line. Those of the thinking may come before them."""
    start = "".join(token["token"] for token in tokens).rfind(answer) if answer else -1
    if start < 0:
        return []
    found, end = [], 0
    for token in tokens:
        end += len(token["token"])
        if end > start and end - len(token["token"]) < start + len(answer.partition("\n")[0]):
            found.append(token)
    return found


def tokens_in(entries: Sequence[object]) -> list[Json]:
    """Keep those of a server's entries that have a token and its log-probability."""
    tokens = [mapping_in(entry) for entry in entries]
    return [one for one in tokens if isinstance(one.get("token"), str) and isinstance(one.get("logprob"), int | float)]


def _alternatives(token: Json) -> list[tuple[str, float]]:
    return [(one["token"], min(one["logprob"], 0)) for one in tokens_in(list_in(token, "top_logprobs"))]


def _least_chance(tokens: list[Json]) -> float | None:
    """With a draft model, llama.cpp gives 0 and no alternatives in place of a log-probability."""
    known = [min(token["logprob"], 0) for token in tokens if token["logprob"] or _alternatives(token)]
    return math.exp(min(known)) if known else None
