"""The attempt loop: write, score, ask the policy, and go again. Every way in runs this one."""

from __future__ import annotations

import asyncio
import inspect
import logging
import sys
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from contextlib import aclosing, closing, contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar, get_args

from pydantic_core import to_json

from rfs_guardrail.chat.context import with_context
from rfs_guardrail.errors import BlockedError, InputError
from rfs_guardrail.guarding.extra_samples import ExtraSamples, Samples
from rfs_guardrail.guarding.logs import Outcome, log_result
from rfs_guardrail.guarding.writer import Assignment, Draft, Writer
from rfs_guardrail.policies import MOST_ATTEMPTS, Action, Policy
from rfs_guardrail.records.record import Record
from rfs_guardrail.scoring.submission import Scored, Scoring, Submission
from rfs_guardrail.threads import on_network
from rfs_guardrail.verdict import Attempt, Result, Verdict, goes_through, gravity

if TYPE_CHECKING:
    from rfs_guardrail.capture.evidence import Evidence

_log = logging.getLogger("rfs_guardrail")
Piece = TypeVar("Piece")
Value = TypeVar("Value")
_DELIVERING = ("accept", "flag")
_NUMBERS_PER_LOOP = 2_000  # more than all of its attempts and extra samples


class AttemptLoop(Generic[Piece, Value]):
    """Guards one call. Run it once, by any of its four methods; they raise BlockedError if the policy blocks.

    Pieces are passed on as they are written only if `live`, which by default means that the policy rejects nothing.
    `outer` is the number of an enclosing loop's attempt, so that a retry of that one gets new samples here too.
    Without `can_repeat`, the writer is never asked for extra samples.
    """

    def __init__(
        self,
        writer: Writer[Piece, Value],
        scorer: Scoring,
        policy: Policy,
        *,
        live: bool | None = None,
        outer: int = 0,
        can_repeat: bool = True,
        on_result: Callable[[Result], object] | None = None,
    ) -> None:
        self.live = not policy.may_reject if live is None else live
        self.values: list[Value] = []
        """The value of all that was written, extra samples included."""
        self.replacement: object = None
        """What a Fallback gave in place of the chosen value."""
        self.outcome: Outcome | None = None
        """What became of the answer, once the loop has ended with a result."""
        self._fallback_text = ""
        self._messages: list[dict[str, Any]] = []
        self._writer, self._scorer, self._policy, self._on_result = writer, scorer, policy, on_result
        self._first_number = outer * _NUMBERS_PER_LOOP
        self._attempts: list[Attempt] = []
        self._drafts: list[Draft[Value]] = []
        self._given_up: list[int] = []
        self._extra_samples = scorer.extra_samples if can_repeat else 0
        self._waiting: ExtraSamples[Value] | None = None
        self._samples = Samples(scorer)
        self._evidence: list[Evidence] = []
        self._action: Action = "retry"
        self._hint: str | None = None
        self._chosen = 0
        self._started = time.monotonic()

    @property
    def value(self) -> Value:
        """The chosen attempt's value."""
        return self._drafts[self._chosen].value

    @property
    def response_format(self) -> dict[str, Any] | None:
        """The JSON that the chosen attempt was asked for, if any."""
        return self._drafts[self._chosen].response_format

    @property
    def attempt_values(self) -> tuple[Value, ...]:
        """Each attempt's value, in order."""
        return tuple(draft.value for draft in self._drafts)

    @property
    def scored(self) -> bool:
        """Whether there is a result. There is none if the writer's draft was no answer."""
        return bool(self._attempts)

    @property
    def chose_given_up(self) -> bool:
        """Whether the chosen attempt was given up early, and so must not be delivered."""
        return self._chosen in self._given_up

    @property
    def result(self) -> Result:
        best = self._attempts[self._chosen]
        fallback = self.replacement is not None
        return Result(
            answer=self._fallback_text if fallback else best.answer,
            verdict=best.verdict,
            attempts=tuple(self._attempts),
            chosen=self._chosen,
            fallback=fallback,
            messages=self._messages,
        )

    def run(self) -> Value:
        """Make all attempts, and give the chosen one's value."""
        self.live = False
        for _ in self.stream():
            pass
        return self.value

    async def arun(self) -> Value:
        self.live = False
        async for _ in self.astream():
            pass
        return self.value

    def stream(self) -> Generator[Piece | Attempt, None, None]:
        """Yield each attempt's pieces if the loop is live, and then its Attempt."""
        while self._action == "retry":
            drafts: list[Draft[Value]] = []
            with self._if_optional(), closing(self._writer.write(self._assignment())) as items:
                for item in items:
                    yield from self._sort(item, drafts)
            yield from self._advance(drafts, self._score(drafts))
        with self._ending():
            if self._action == "fallback":
                given = self._policy.replacement(self.result)
                self._replace(on_network(_awaited(given)) if inspect.isawaitable(given) else given)

    async def astream(self) -> AsyncGenerator[Piece | Attempt, None]:
        while self._action == "retry":
            drafts: list[Draft[Value]] = []
            with self._if_optional():
                async with aclosing(self._writer.awrite(self._assignment())) as items:
                    async for item in items:
                        for piece in self._sort(item, drafts):
                            yield piece
            for attempt in await self._aadvance(drafts, await self._ascore(drafts)):
                yield attempt
        with self._ending():
            if self._action == "fallback":
                given = await asyncio.to_thread(self._policy.replacement, self.result)
                self._replace(await given if inspect.isawaitable(given) else given)

    def _assignment(self) -> Assignment[Value]:
        policy, attempts = self._policy, self._attempts
        self._hint = policy.hint(attempts) if attempts else None
        number = self._first_number + len(self.values)
        if self._waiting:
            return Assignment(number, self._hint, live=False, rejected=self.values[-1], extra=True)
        return Assignment(
            number,
            self._hint,
            live=self.live,
            rejected=self._drafts[-1].value if attempts else None,
            may_resume=policy.may_resume,
            resume_at=policy.resume_at(attempts) if self._hint else 0,
            may_give_up=self._scorer.stops_early and self._rejects_flagged(),
        )

    def _rejects_flagged(self) -> bool:
        """Whether the policy would withhold the next attempt if that were flagged, however long it took."""
        verdict = Verdict(status="flagged", risk=1)
        texts = {"answer": "", "reasoning": "", "response": ""}
        worst = Attempt(**texts, verdict=verdict, prompt_tokens=0, completion_tokens=sys.maxsize, seconds=sys.maxsize)
        return self._policy.decide(worst, [*self._attempts, worst]) not in _DELIVERING

    @contextmanager
    def _if_optional(self) -> Iterator[None]:
        """If an extra sample fails, go on with those that there are, so that the answer is not lost."""
        try:
            yield
        except Exception as error:
            if not self._waiting:
                raise
            _log.warning("An extra sample failed with %s, so fewer are compared.", type(error).__name__)
            self._waiting.wanted = 0

    def _sort(self, item: Piece | Draft[Value] | None, drafts: list[Draft[Value]]) -> Iterator[Piece]:
        """Keep a draft, and yield a piece unless it must be held back."""
        if isinstance(item, Draft):
            drafts.append(item)
        elif item is not None and self.live and not self._waiting:
            yield item

    def _score(self, drafts: list[Draft[Value]]) -> list[Scored]:
        """Score each draft that is an answer. An extra sample is not scored."""
        if self._waiting:
            return []
        scores = self._known_scores(drafts)
        for threshold, window in self._windows(drafts, scores).items():
            found = self._scorer.score(list(window.values()), threshold)
            scores.update(zip(window, found, strict=True))
        return [scores[index] for index in sorted(scores)]

    async def _ascore(self, drafts: list[Draft[Value]]) -> list[Scored]:
        if self._waiting or any(draft.measurement or draft.verdict for draft in drafts):
            return await asyncio.to_thread(self._score, drafts)  # splitting a long text would hold up the event loop
        scores: dict[int, Scored] = {}
        for threshold, window in self._windows(drafts, scores).items():
            found = await self._scorer.ascore(list(window.values()), threshold)
            scores.update(zip(window, found, strict=True))
        return [scores[index] for index in sorted(scores)]

    def _known_scores(self, drafts: list[Draft[Value]]) -> dict[int, Scored]:
        """Score the drafts that need not be measured, and return the scores by their indices."""
        scores = {}
        for index, draft in enumerate(drafts):
            if draft.measurement:
                verdict = self._scorer.judge(draft.measurement, draft.threshold)
                scores[index] = Scored(verdict, draft.measurement.whole_trace, draft.measurement)
            elif draft.verdict and draft.submission:
                # An inner guard takes our hint for a part of the question, and so for evidence.
                stands = not self._hint and draft.threshold in (None, draft.verdict.threshold)
                trace = self._scorer.split(draft.submission) if stands else None
                if trace:
                    scores[index] = Scored(draft.verdict, trace)
        return scores

    def _windows(
        self, drafts: list[Draft[Value]], known: dict[int, Scored]
    ) -> dict[float | None, dict[int, Submission]]:
        """Return what is to be measured, by the threshold that judges it and by its draft's index."""
        windows: dict[float | None, dict[int, Submission]] = defaultdict(dict)
        for index, draft in enumerate(drafts):
            if draft.submission and index not in known:
                submission = replace(draft.submission, others=tuple(self._evidence), hint=self._hint)
                windows[draft.threshold][index] = submission
        return windows

    def _advance(self, drafts: list[Draft[Value]], scores: list[Scored]) -> Iterator[Attempt]:
        """Take in what was just written. Yield its attempt, unless that waits for extra samples or is no answer."""
        waiting = self._waiting
        if waiting:
            for draft in drafts[-1:]:
                self.values.append(draft.value)
                waiting.drawn.append(draft)
                self._samples.add_extra(draft)
            if waiting.complete:
                self._waiting = None
                yield self._decide(waiting.with_all_tokens(), waiting.scored)
        elif scores:
            draft, scored = max(zip(drafts, scores, strict=True), key=lambda pair: gravity(pair[1].verdict))
            self.values.append(draft.value)
            number = len(self._attempts)
            # Feedback makes an attempt depend on another. Of several drafts, agreement on one would pass them all.
            is_sample = not self._hint and len(drafts) == 1 and self._samples.add_attempt(number, draft, scored)
            if is_sample and self._extra_samples and ExtraSamples.would_help(self._samples.judged()[number]):
                self._waiting = ExtraSamples(draft, scored, self._extra_samples)
            else:
                yield self._decide(draft, scored)
        else:  # what is no answer is delivered at once, and earlier attempts are forgotten
            self._attempts = []
            self._drafts = drafts[:1]
            self._chosen = 0
            self._action = "accept"

    async def _aadvance(self, drafts: list[Draft[Value]], scores: list[Scored]) -> list[Attempt]:
        attempts = self._advance(drafts, scores)
        if self._samples:  # judging long answers again would hold up the event loop
            return await asyncio.to_thread(list, attempts)
        return list(attempts)

    def _decide(self, draft: Draft[Value], scored: Scored) -> Attempt:
        """Record an attempt, and have the policy choose the best one and the next action."""
        policy, attempts = self._policy, self._attempts
        if not attempts:
            self._messages = _conversation(draft)
        if draft.given_up:
            self._given_up.append(len(attempts))
        if scored.measurement and scored.measurement.sample:
            self._evidence.append(scored.measurement.sample)
        now = time.monotonic()
        attempts.append(draft.attempt(scored, now - self._started))
        self._drafts.append(_without_evidence(draft))
        self._started = now
        for number, compared in self._samples.judged().items():
            attempts[number] = self._drafts[number].attempt(compared, attempts[number].seconds)

        best = self._best()
        self._chosen = attempts.index(best)
        self._action = policy.decide(best, attempts)
        if self._action not in get_args(Action):
            raise InputError(f"{policy!r} decided {self._action!r}. Return one of {', '.join(get_args(Action))}.")
        if self._action == "retry" and len(attempts) >= MOST_ATTEMPTS:
            raise InputError(f"{policy!r} still retries after {MOST_ATTEMPTS} attempts. Give it a limit.")
        return attempts[-1]

    def _best(self) -> Attempt:
        """Have the policy choose a whole attempt. One that was given up still outranks one that could not be read."""
        policy, attempts = self._policy, self._attempts
        whole = [one for number, one in enumerate(attempts) if number not in self._given_up]
        best = policy.choose(whole or attempts)
        if best not in attempts:
            raise InputError(f"{policy!r} did not choose one of the attempts. Return one of them as it is.")
        if self._given_up and _could_not_be_read(best.verdict):
            lost = attempts[self._given_up[-1]]
            if policy.decide(lost, attempts) not in _DELIVERING:
                return lost
        return best

    def _replace(self, replacement: object) -> None:
        if replacement is None:
            raise InputError("The Fallback's function returned None. Return the text to deliver.")
        draft = self._drafts[self._chosen]
        text = _text_of(replacement, as_json=draft.response_format is not None)
        if _is_text(replacement) and not draft.admits(text):
            self._action = "block"  # the caller's parser could not read it
        else:
            self.replacement, self._fallback_text = replacement, text

    @contextmanager
    def _ending(self) -> Iterator[None]:
        """Report the result, and raise if it is blocked. If a fallback fails meanwhile, that counts as a block."""
        try:
            yield
        finally:
            if self.scored:
                result = self.result
                if result.fallback:
                    self.outcome = "fallback"
                elif self._action in ("block", "fallback"):
                    self.outcome = "blocked"
                else:
                    self.outcome = "delivered"
                log_result(result, self.outcome)
                if self._on_result:
                    self._on_result(result)
        if self._action == "block":
            raise BlockedError(self.result)


def _without_evidence(draft: Draft[Value]) -> Draft[Value]:
    """Drop what the reader made of a draft that has been judged, so that its tensors are freed."""
    submission = draft.submission and Submission(draft.submission.record)
    return replace(draft, submission=submission, measurement=None)


def _could_not_be_read(verdict: Verdict) -> bool:
    return verdict.status == "unscored" and verdict.cause != "no_evidence" and not goes_through(verdict)


def _conversation(draft: Draft[Any]) -> list[dict[str, Any]]:
    """The messages that a draft answers, with its context. There are none if they could not be read."""
    record = draft.submission and draft.submission.record
    with suppress(InputError):
        if isinstance(record, Record):
            return with_context(record.messages or record.question_text, record.context)
    return []


def _is_text(replacement: object) -> bool:
    """Whether a fallback gave a string, a Result or a message that calls no tool, and not data of its own shape."""
    if hasattr(replacement, "content_blocks"):
        return not getattr(replacement, "tool_calls", None)
    return isinstance(replacement, str | Result)


def _text_of(replacement: object, *, as_json: bool) -> str:
    """The text of what a fallback gave: a string, a Result, a message with `text`, or data where JSON was asked for."""
    if isinstance(replacement, Result):
        return replacement.answer
    if as_json and not isinstance(replacement, str) and not hasattr(replacement, "content_blocks"):
        return to_json(replacement, fallback=str).decode()
    text = getattr(replacement, "text", None)
    return str(text if isinstance(text, str) else replacement)


async def _awaited(given: Awaitable[object]) -> object:
    return await given
