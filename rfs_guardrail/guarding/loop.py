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

from rfs_guardrail.chat.context import with_context
from rfs_guardrail.chat.fields import Json
from rfs_guardrail.errors import BlockedError, InputError
from rfs_guardrail.feedback import going_on_from
from rfs_guardrail.guarding.clearing import Clearing, has_lost_claim
from rfs_guardrail.guarding.extra_samples import ExtraSamples, Samples
from rfs_guardrail.guarding.fallbacks import is_text, text_of
from rfs_guardrail.guarding.logs import Outcome, log_result
from rfs_guardrail.guarding.writer import Assignment, Draft, Output, Redraft, Unfinished, Writer
from rfs_guardrail.policies import MOST_ATTEMPTS, Action, Policy, trimmed_answer
from rfs_guardrail.records.record import Record
from rfs_guardrail.scoring.submission import Scored, Scoring, Submission
from rfs_guardrail.threads import on_network
from rfs_guardrail.verdict import Attempt, Chunk, ExaminerUsage, Progress, Result, Verdict, goes_through, gravity

if TYPE_CHECKING:
    from rfs_guardrail.capture.evidence import Evidence

_log = logging.getLogger("rfs_guardrail")
Piece = TypeVar("Piece")
Value = TypeVar("Value")
LoopEvent = Attempt | Chunk | Progress
"""What the loop yields beside a writer's pieces."""
_DELIVERING = ("accept", "flag")
_NUMBERS_PER_LOOP = 2_000  # more than all of its attempts and extra samples
_FLAGGED = Attempt(
    answer="",
    reasoning="",
    response="",
    verdict=Verdict(status="flagged", risk=1),
    prompt_tokens=0,
    completion_tokens=0,
)


class AttemptLoop(Generic[Piece, Value]):
    """Guards one call. Run it once, by any of its four methods; they raise BlockedError if the policy blocks.

    Pieces are passed on as they are written only if `live`, which by default means that the policy rejects nothing.
    If `live` is left open and the policy may stream, each sentence is passed on as a Chunk once it is cleared.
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
        self._sends = live is None and policy.may_stream and scorer.keeps_notes
        self._clearing = Clearing(policy)
        self._last_to_send = 0
        self.values: list[Value] = []
        """The value of all that was written, extra samples included."""
        self.replacement: object = None
        """What a Fallback gave in place of the chosen value, or the text that Trim left of it."""
        self.outcome: Outcome | None = None
        """What became of the answer, once the loop has ended with a result."""
        self.scoring_seconds: dict[int, float] = defaultdict(float)
        """By an attempt's number, how long its verdict was waited for once it was written."""
        self._replacing_text = ""
        self._messages: list[dict[str, Any]] = []
        self._writer, self._scorer, self._policy, self._on_result = writer, scorer, policy, on_result
        self._first_number = outer * _NUMBERS_PER_LOOP
        self._attempts: list[Attempt] = []
        self._drafts: list[Draft[Value]] = []
        self._bare: Draft[Value] | None = None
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
        return (self._bare or self._drafts[self._chosen]).value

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
        is_replaced, is_trimmed = self.replacement is not None, self._action == "trim"
        return Result(
            answer=self._replacing_text if is_replaced else self._after_sent(best.answer),
            verdict=best.verdict,
            attempts=tuple(self._attempts),
            chosen=self._chosen,
            fallback=is_replaced and not is_trimmed,
            trimmed=is_replaced and is_trimmed,
            messages=self._messages,
        )

    @property
    def sent(self) -> str:
        """The start of the result's answer that has been yielded as cleared sentences."""
        return self._clearing.sent

    @property
    def unsent(self) -> str:
        return self.result.answer[len(self.sent) :]

    def run(self) -> Value:
        """Make all attempts, and give the chosen one's value."""
        self.live = self._sends = False
        for _ in self.stream():
            pass
        return self.value

    async def arun(self) -> Value:
        self.live = self._sends = False
        async for _ in self.astream():
            pass
        return self.value

    def stream(self) -> Generator[Piece | LoopEvent, None, None]:
        """Yield each attempt's pieces if the loop is live, or else its cleared sentences, and then its Attempt."""
        while self._action == "retry":
            drafts: list[Draft[Value]] = []
            with self._if_optional(), closing(self._writer.write(self._assignment())) as items:
                for item in items:
                    yield from self._sort(item, drafts)
                    if look := self._due_look(item):
                        yield from self._look(*look, drafts)
                        if drafts:  # it is given up
                            break
            with self._timed():
                scores = self._score(drafts)
            yield from self._advance(drafts, scores)
            yield from self._struck()
        with self._ending():
            if self._action == "fallback":
                given = self._policy.replacement(self.result)
                self._replace(on_network(_awaited(given)) if inspect.isawaitable(given) else given)

    async def astream(self) -> AsyncGenerator[Piece | LoopEvent, None]:
        while self._action == "retry":
            drafts: list[Draft[Value]] = []
            with self._if_optional():
                async with aclosing(self._writer.awrite(self._assignment())) as items:
                    async for item in items:
                        for piece in self._sort(item, drafts):
                            yield piece
                        if look := self._due_look(item):
                            for event in await asyncio.to_thread(self._look, *look, drafts):
                                yield event
                            if drafts:
                                break
            with self._timed():
                scores = await self._ascore(drafts)
            for attempt in await self._aadvance(drafts, scores):
                yield attempt
            for struck in self._struck():
                yield struck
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
        goes_on = self.sent or (self._hint and policy.may_resume and self._drafts[-1].redraft)
        self._clearing.begin(attempts[-1] if goes_on else None)
        kept = self._clearing.kept
        if kept:
            self._hint = "\n".join(filter(None, [self._hint, going_on_from(kept)]))
        may_give_up = self._scorer.stops_early and self._action_on(_FLAGGED, policy) not in _DELIVERING
        return Assignment(
            number,
            self._hint,
            live=self.live,
            rejected=self._drafts[-1].value if attempts else None,
            may_resume=policy.may_resume,
            resume_at=policy.resume_at(attempts) if self._hint and not kept else 0,
            kept=kept,
            watched=self._sends or may_give_up,
        )

    def _action_on(self, attempt: Attempt, policy: Policy, *, spent: int = sys.maxsize) -> Action:
        """What a policy would do if this were the next attempt, and had taken so many tokens and seconds."""
        attempt = attempt.model_copy(update={"completion_tokens": spent, "seconds": spent})
        return policy.decide(attempt, [*self._attempts, attempt])

    def _due_look(self, item: object) -> tuple[Redraft[Value], Json] | None:
        """Take in a watched attempt's text. If it has a new whole sentence, return what `_look` needs."""
        if isinstance(item, Unfinished) and (message := self._clearing.add(item.chunks)):
            return item.redraft, message
        return None

    def _look(self, redraft: Redraft[Value], message: Json, drafts: list[Draft[Value]]) -> list[Chunk | Progress]:
        """Score the whole sentences so far, and return what is to be sent. To give the attempt up, add its draft."""
        clearing, draft = self._clearing, redraft(message, "stop")
        assert draft.submission
        submission = replace(draft.submission, others=(), hint=self._hint, notes=clearing.notes, unfinished=True)
        (scored,) = self._scorer.score([submission], draft.threshold)
        look = clearing.with_rulings(draft.attempt(scored, 0))
        verdict, policy = look.verdict, self._policy.for_kind(look.verdict.kind)
        action, sends = self._action_on(look, policy), self._sends and policy.may_stream

        has_failed = verdict.cause not in (None, "no_evidence") or (verdict.examiner_usage or ExaminerUsage()).failures
        if has_failed or not (verdict.examiner or self._policy.may_retry or self._scorer.stops_early):
            clearing.is_looking = False
            return []
        if not (sends or self._scorer.stops_early):  # this kind waits whole, but more text may be of another
            return []

        # Under Trim, later sentences may yet give an answer that is worth delivering.
        is_withheld = action not in _DELIVERING and self._scorer.stops_early and not policy.may_trim
        if scored.measurement and has_lost_claim(verdict) and (action == "retry" or is_withheld):
            measurement = replace(scored.measurement, sample=None)  # half an answer is no sample
            drafts.append(replace(redraft(message, "length"), measurement=measurement, given_up=True, redraft=redraft))
        if not sends:
            return []

        # A repair goes on from what was sent, so nothing is struck out while one may follow.
        may_repair = self._action_on(_FLAGGED, policy, spent=0) == "retry"
        may_strike = policy.may_trim and action in ("trim", "flag") and not may_repair
        events = clearing.rule(look, may_strike=may_strike and verdict.examiner is not None)
        if any(isinstance(event, Chunk) for event in events):
            self._last_to_send = len(self._attempts)
        return events

    def _struck(self) -> list[Progress]:
        return [self._clearing.struck_rest()] if self._sends and self._action == "retry" else []

    def _with_kept(self, draft: Draft[Value]) -> Draft[Value]:
        """Make one answer of the text that was kept and that which goes on from it. Their reasoning is dropped."""
        trace = self._scorer.split(draft.submission) if draft.submission else None
        if not (draft.redraft and trace) or draft.given_up:
            return draft
        message = {"role": "assistant", "content": self._clearing.joined(trace.text("answer"))}
        whole = draft.redraft(message, "length" if trace.flaw == "truncated" else "stop")
        return replace(draft, value=whole.value, submission=whole.submission, text=whole.text, verdict=None)

    @contextmanager
    def _timed(self) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.scoring_seconds[len(self._attempts)] += time.monotonic() - start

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

    def _sort(self, item: Piece | Output[Value], drafts: list[Draft[Value]]) -> Iterator[Piece | Chunk | Progress]:
        """Keep a draft, and yield a piece unless it must be held back."""
        if isinstance(item, Draft):
            drafts.append(item)
        elif isinstance(item, Unfinished):
            if self.live:
                yield from item.chunks
            elif self._sends:
                yield from self._clearing.held(item.chunks)
        elif item is not None and self.live and not self._waiting:
            yield item

    def _score(self, drafts: list[Draft[Value]]) -> list[Scored]:
        """Score each draft that is an answer. An extra sample is not scored."""
        if self._waiting:
            return []
        if self._clearing.kept:
            drafts[:] = map(self._with_kept, drafts)
        scores = self._known_scores(drafts)
        for threshold, window in self._windows(drafts, scores).items():
            found = self._scorer.score(list(window.values()), threshold)
            scores.update(zip(window, found, strict=True))
        return [scores[index] for index in sorted(scores)]

    async def _ascore(self, drafts: list[Draft[Value]]) -> list[Scored]:
        if self._waiting or self._clearing.kept or any(draft.measurement or draft.verdict for draft in drafts):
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
        notes = self._clearing.notes if len(drafts) == 1 else None
        for index, draft in enumerate(drafts):
            if draft.submission and index not in known:
                submission = replace(draft.submission, others=tuple(self._evidence), hint=self._hint, notes=notes)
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
            stands_alone = not self._hint and len(drafts) == 1 and not self.sent
            is_sample = stands_alone and self._samples.add_attempt(number, draft, scored)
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
        attempts.append(self._clearing.with_rulings(draft.attempt(scored, now - self._started)))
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
        first = self._last_to_send  # earlier attempts lack some of the text that has gone out
        whole = [one for number, one in enumerate(attempts[first:], first) if number not in self._given_up]
        best = policy.choose(whole or attempts[first:])
        if best not in attempts:
            raise InputError(f"{policy!r} did not choose one of the attempts. Return one of them as it is.")
        if self._given_up and self._given_up[-1] >= first and _could_not_be_read(best.verdict):
            lost = attempts[self._given_up[-1]]
            if policy.decide(lost, attempts) not in _DELIVERING:
                return lost
        return best

    def _replace(self, replacement: object) -> None:
        if replacement is None:
            raise InputError("The Fallback's function returned None. Return the text to deliver.")
        draft = self._drafts[self._chosen]
        text = text_of(replacement, as_json=draft.response_format is not None)
        if is_text(replacement) and not draft.admits(text):
            self._action = "block"  # the caller's parser could not read it
        elif self.sent:
            self._deliver(f"{self.sent}\n\n{text}")
        else:
            self.replacement, self._replacing_text = replacement, text

    def _trim(self) -> None:
        draft = self._drafts[self._chosen]
        text = trimmed_answer(self._policy, self._attempts[self._chosen])
        if text and text.startswith(self.sent) and draft.response_format is None and draft.admits(text):
            self._deliver(text)
        else:
            self._action = "block"

    def _keep_only_the_answer(self) -> None:
        """Deliver the chosen attempt without its reasoning and its tokens, which may repeat the feedback's quotes."""
        draft, attempt = self._drafts[self._chosen], self._attempts[self._chosen]
        if draft.redraft is None:
            return
        finish = "length" if attempt.verdict.cause == "truncated" else "stop"
        self._bare = draft.redraft({"role": "assistant", "content": attempt.answer}, finish)
        steps = [step.model_copy(update={"sources": ()}) for step in attempt.verdict.steps if step.phase == "answer"]
        verdict = attempt.verdict.model_copy(update={"steps": tuple(steps)})
        self._attempts[self._chosen] = attempt.model_copy(update={"reasoning": "", "verdict": verdict})

    def _deliver(self, text: str) -> None:
        """Deliver a text in the answer's place, unless it would pass off as cleared what has since been doubted."""
        if self._clearing.is_overruled(self._attempts[self._chosen]):
            self._action = "block"
        else:
            self.replacement = self._replacing_text = text

    def _after_sent(self, text: str) -> str:
        """What has gone out cannot be taken back, even if it turns out to have been reasoning."""
        return text if text.startswith(self.sent) else f"{self.sent}\n\n{text}"

    @contextmanager
    def _ending(self) -> Iterator[None]:
        """Report the result, and raise if it is blocked. If a fallback fails meanwhile, that counts as a block."""
        try:
            if self._action == "trim":
                self._trim()
            elif self._action in _DELIVERING and self._policy.may_trim and self._chosen and self._hint:
                self._keep_only_the_answer()
            yield
        finally:
            if self.scored:
                result = self.result
                if result.fallback:
                    self.outcome = "fallback"
                elif result.trimmed:
                    self.outcome = "trimmed"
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


async def _awaited(given: Awaitable[object]) -> object:
    return await given
