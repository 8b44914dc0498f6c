"""Policies, which decide what to do about a verdict. They do no I/O and keep no state, so one serves any call."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import reduce
from itertools import takewhile
from typing import Literal, get_args

from rfs_guardrail.errors import OUTAGES, InputError
from rfs_guardrail.feedback import feedback_on, retry_hint
from rfs_guardrail.settings import Kind
from rfs_guardrail.text.answers.final import final_answer
from rfs_guardrail.text.answers.matching import agreeing
from rfs_guardrail.text.sentences import opens_sentence
from rfs_guardrail.text.trimming import Portion, opening_statement, trimmed
from rfs_guardrail.verdict import Attempt, Claim, Result, Verdict, goes_through

Action = Literal["accept", "flag", "retry", "trim", "block", "fallback"]
OnUnscored = Literal["block", "flag"]
MOST_ATTEMPTS = 100
_UNREAD = 5  # the worst standing
_STRICTEST_FIRST: tuple[Action, ...] = ("retry", "fallback", "block", "trim", "flag", "accept")
# Causes for which another sample would not help.
_NOT_WORTH_RETRYING = (
    "no_evidence",
    "tool_call",
    "open_ended",
    "too_long",
    "answer_in_reasoning",
    "bad_record",
    "no_model_call",
    "not_text",
    *OUTAGES,
)


class Policy:
    """Base class of policies, which decide whether an answer is delivered, written again, replaced or blocked.

    Subclasses override `decide`, `choose` or `hint`. `first | second` asks `second` when `first` says "flag".
    """

    may_reject = True
    """Whether streams must hold text back until it has been judged."""

    may_retry = False
    may_resume = False
    may_replace = False
    may_trim = False

    may_stream = False
    """Whether a stream may send each sentence once it is cleared, though the answer may yet be rejected."""

    def choose(self, attempts: Sequence[Attempt]) -> Attempt:
        """Pick the best attempt: passed, else without evidence, else flagged, else unreadable; then the least risk."""

        def rank(attempt: Attempt) -> tuple[int, float, bool]:
            standing, risk = _standing(attempt.verdict), attempt.verdict.risk
            if risk is None:
                risk = 1 if standing == _UNREAD else 0
            return standing, risk, not attempt.answer

        return min(attempts, key=rank)

    def decide(self, best: Attempt, attempts: Sequence[Attempt]) -> Action:
        """Say what to do next. Both "accept" and "flag" deliver `best`, and neither changes its verdict."""
        return "accept" if best.verdict.status == "passed" else "flag"

    def hint(self, attempts: Sequence[Attempt]) -> str | None:
        """Return text to add to the question for the next attempt, if any."""
        return None

    def resume_at(self, attempts: Sequence[Attempt]) -> int:
        """Return how much of the last response a model in process keeps, in characters, when it is given a hint."""
        return 0

    def leaves_out(self, claim: Claim, verdict: Verdict) -> bool:
        """Say whether a claim is taken out of the answer, after deciding "trim"."""
        return claim.status == "doubted"

    def replacement(self, result: Result) -> object:
        """Return what is delivered in the answer's place, or an awaitable of it, after deciding "fallback"."""
        raise InputError(f"{self!r} decided 'fallback', but has nothing to deliver. Put a Fallback after it.")

    def for_kind(self, kind: Kind | None) -> Policy:
        """Return the policy that holds for one kind of answer. A stream asks it whether sentences may go out."""
        return self

    def __or__(self, other: Policy) -> Policy:
        return _Chain(self, other) if isinstance(other, Policy) else NotImplemented


@dataclass(frozen=True)
class Flag(Policy):
    """Deliver the answer with its verdict."""

    may_reject = False


@dataclass(frozen=True)
class Retry(Policy):
    """Sample again until an answer passes or two agree, and deliver the best. A flagged tool call is blocked."""

    max_attempts: int = 3
    _: KW_ONLY
    on_unscored: Literal["retry", "flag"] = "retry"
    choice: Literal["lowest_risk", "vote"] = "lowest_risk"
    """How to pick if none passes. With "vote", attempts with the same answer add up their chances of being right."""
    feedback: bool = False
    """Quote the flagged step, or name the doubted fields or arguments. Otherwise each attempt is independent."""
    max_tokens: int | None = None
    """Start no attempt once the earlier ones have written this many tokens."""
    max_seconds: float | None = None
    """Start no attempt once the earlier ones have taken this long."""
    give_up_above: float = 0.8
    """Start no attempt once the answers differ and even the best is flagged with a higher risk. 1 never gives up."""
    spare_creative: bool = False
    """Deliver an answer that a three-class profile calls creative. Its verdict stays what it is."""

    may_retry = True

    def __post_init__(self) -> None:
        if not isinstance(self.max_attempts, int) or not 1 <= self.max_attempts <= MOST_ATTEMPTS:
            raise InputError(f"max_attempts is {self.max_attempts!r}. Give a whole number from 1 to {MOST_ATTEMPTS}.")
        _check_choice("on_unscored", self.on_unscored, "retry", "flag")
        _check_choice("choice", self.choice, "vote", "lowest_risk")
        if any(limit is not None and not limit > 0 for limit in (self.max_tokens, self.max_seconds)):
            raise InputError("max_tokens and max_seconds must be above 0. Leave one out to set no limit.")
        if not 0 <= self.give_up_above <= 1:
            raise InputError(f"give_up_above is {self.give_up_above!r}. Give a risk from 0 to 1.")

    def choose(self, attempts: Sequence[Attempt]) -> Attempt:
        best = super().choose(attempts)
        if best.verdict.status != "passed" and self._spares(attempts[-1]):
            return attempts[-1]
        whole = [attempt for attempt in attempts if attempt.verdict.cause is None]
        if self.choice == "lowest_risk" or len(whole) < 3 or best.verdict.status != "flagged":
            return best
        camps = [[whole[index] for index in camp] for camp in agreeing([one.answer for one in whole], algebra=False)]
        return super().choose(max(camps, key=lambda camp: sum(1 - (one.verdict.risk or 0) for one in camp)))

    def hint(self, attempts: Sequence[Attempt]) -> str | None:
        return retry_hint(attempts[-1].verdict) if self.feedback else None

    def decide(self, best: Attempt, attempts: Sequence[Attempt]) -> Action:
        if best.verdict.status == "passed" or self._spares(best):
            return "accept"
        spent = (
            len(attempts) >= self.max_attempts
            or sum(attempt.completion_tokens for attempt in attempts) >= (self.max_tokens or math.inf)
            or sum(attempt.seconds for attempt in attempts) >= (self.max_seconds or math.inf)
        )
        if not spent and self._could_gain(best, attempts):
            return "retry"
        # A person can weigh a flagged answer, but a call that is delivered is run.
        return "block" if _is_flagged_call(best.verdict) else "flag"

    def _could_gain(self, best: Attempt, attempts: Sequence[Attempt]) -> bool:
        """Whether one more attempt could bring a better answer, or evidence on one that there is."""
        two_agree = any(attempt.agreement and attempt.agreement[0] for attempt in attempts)
        is_disputed = _is_over_threshold(best.verdict) and best.agreement and best.agreement[1]
        is_hopeless = is_disputed and (best.verdict.risk or 0) > self.give_up_above
        if (two_agree or is_hopeless) and not self.hint(attempts):  # with feedback, the next is no mere sample
            return False
        last = attempts[-1]
        if last.verdict.status != "unscored":
            return True
        if self.on_unscored == "flag":
            return False
        if last.agreement is not None and (last.verdict.kind == "reasoning" or last.verdict.cause == "too_long"):
            return True  # a second sample is the evidence that it lacks
        return last.verdict.cause not in _NOT_WORTH_RETRYING

    def _spares(self, attempt: Attempt) -> bool:
        verdict = attempt.verdict
        return self.spare_creative and verdict.claws_class == "creative" and not _is_flagged_call(verdict)


@dataclass(frozen=True)
class Repair(Retry):
    """Show the model its doubted words, with the reason and the closest passage, and have it write on."""

    max_attempts: int = 2
    """The first answer counts."""
    feedback: bool = field(default=True, init=False, repr=False)
    resume: bool = field(default=True, kw_only=True)
    """Keep the sentences before the doubted one, and go on from them. Otherwise the answer is written anew."""

    @property
    def may_resume(self) -> bool:  # type: ignore[override]
        return self.resume

    @property
    def may_stream(self) -> bool:  # type: ignore[override]
        return self.resume

    def hint(self, attempts: Sequence[Attempt]) -> str | None:
        flagged = [attempt.verdict for attempt in attempts if attempt.verdict.status == "flagged"]
        return feedback_on(flagged[-1]) if flagged else None

    def resume_at(self, attempts: Sequence[Attempt]) -> int:
        verdict = attempts[-1].verdict
        traced = self.resume and verdict.spans and verdict.kind != "tool_call"
        return verdict.flagged_steps[0].start if traced and verdict.flagged_steps else 0


@dataclass(frozen=True, kw_only=True)
class Trim(Policy):
    """Deliver the answer without its doubted claims. JSON and tool calls are never trimmed.

    If the claim that answers the question would go, the next policy decides. Without one, the answer is blocked.
    """

    on_unscored: Literal["trim", "flag"] = "trim"
    """What becomes of claims that nothing could check. They go in either case if the examiner failed to answer."""

    may_replace = may_trim = may_stream = True

    def __post_init__(self) -> None:
        _check_choice("on_unscored", self.on_unscored, "trim", "flag")

    def decide(self, best: Attempt, attempts: Sequence[Attempt]) -> Action:
        verdict = best.verdict
        if verdict.status == "passed":
            return "accept"
        if goes_through(verdict):
            return "flag"
        if not verdict.claims or verdict.cause not in (None, "no_evidence", "truncated"):
            return "block"

        is_data = verdict.kind == "tool_call" or any(claim.path is not None for claim in verdict.claims)
        if any(self.leaves_out(claim, verdict) for claim in verdict.claims):
            return "trim" if not is_data and _still_answers(self, best) else "block"
        is_sound = verdict.status == "unscored" and (self.on_unscored == "flag" or not is_data)
        return "flag" if is_sound else "block"

    def leaves_out(self, claim: Claim, verdict: Verdict) -> bool:
        if claim.status == "doubted":
            return True
        is_last = verdict.cause == "truncated" and claim.text == verdict.claims[-1].text
        is_cut_off = is_last and not opens_sentence(f"{claim.text} ", "X")
        examiner_failed = bool(verdict.examiner_usage and verdict.examiner_usage.failures)
        return (claim.status == "unchecked" or is_cut_off) and (self.on_unscored == "trim" or examiner_failed)


def claims_in(attempt: Attempt) -> list[Claim]:
    """Return an attempt's claims, with their offsets in its answer and not in its response."""
    start = next((step.start for step in attempt.verdict.steps if step.phase == "answer"), 0)
    size = len(attempt.answer)  # a stop string may have ended it before its last claim did
    return [
        claim.model_copy(update={"start": claim.start - start, "end": min(claim.end - start, size)})
        for claim in attempt.verdict.claims
        if claim.start - start < size
    ]


def portions_of(claims: Sequence[Claim], policy: Policy, verdict: Verdict) -> list[Portion]:
    """Mark the claims that a policy keeps."""
    return [
        Portion(claim.start, claim.end, claim.status != "no_claim", not policy.leaves_out(claim, verdict))
        for claim in claims
    ]


def trimmed_answer(policy: Policy, attempt: Attempt) -> str:
    return trimmed(attempt.answer, portions_of(claims_in(attempt), policy, attempt.verdict))


def _still_answers(policy: Policy, attempt: Attempt) -> bool:
    """Whether trimming leaves the claims that give the answer, the opening statement, and any marked final answer."""
    claims, remains = claims_in(attempt), trimmed_answer(policy, attempt)
    if not remains or any(claim.answers and policy.leaves_out(claim, attempt.verdict) for claim in claims):
        return False
    opening = opening_statement(attempt.answer, portions_of(claims, policy, attempt.verdict))
    if opening and not opening.kept:
        return False
    final, is_marked = final_answer(attempt.answer)
    return not is_marked or final_answer(remains) == (final, True)


@dataclass(frozen=True)
class Fallback(Policy):
    """Deliver something else unless the answer passed. Open-ended replies, and calls with the check off, go through."""

    answer: str | Callable[[Result], object]
    """A text, or a function that takes the Result and returns a text, a message or a Result. It may be async.

    Where JSON was asked for, a text that does not fit the format is not delivered, and the answer is blocked instead.
    """
    _: KW_ONLY
    on_unscored: Literal["fallback", "flag"] = "fallback"

    may_replace = True

    def __post_init__(self) -> None:
        if not (callable(self.answer) or (isinstance(self.answer, str) and self.answer.strip())):
            raise InputError("Give Fallback a text that is not empty, or a function that takes the Result.")
        _check_choice("on_unscored", self.on_unscored, "fallback", "flag")

    def decide(self, best: Attempt, attempts: Sequence[Attempt]) -> Action:
        return _unless_passed(best.verdict, "fallback", self.on_unscored)

    def replacement(self, result: Result) -> object:
        return self.answer(result) if callable(self.answer) else self.answer


@dataclass(frozen=True, kw_only=True)
class Block(Policy):
    """Raise BlockedError unless the answer passed. Open-ended replies, and calls with the check off, go through."""

    on_unscored: OnUnscored = "block"

    def __post_init__(self) -> None:
        _check_choice("on_unscored", self.on_unscored, "block", "flag")

    def decide(self, best: Attempt, attempts: Sequence[Attempt]) -> Action:
        return _unless_passed(best.verdict, "block", self.on_unscored)


def _unless_passed(verdict: Verdict, action: Action, on_unscored: Action) -> Action:
    if verdict.status == "passed":
        return "accept"
    if goes_through(verdict):
        return "flag"
    return on_unscored if verdict.status == "unscored" else action


def _is_flagged_call(verdict: Verdict) -> bool:
    return verdict.status == "flagged" and verdict.kind == "tool_call"


def _is_over_threshold(verdict: Verdict) -> bool:
    return verdict.risk is not None and verdict.threshold is not None and verdict.risk > verdict.threshold


def _standing(verdict: Verdict) -> int:
    """Rank a verdict among those of other attempts. Lower is better."""
    if verdict.status == "passed":
        return 0
    if goes_through(verdict):
        return 1
    is_backed_by_others = verdict.cause == "too_long" and verdict.risk is not None and not _is_over_threshold(verdict)
    if verdict.cause == "no_evidence" or is_backed_by_others:
        return 2
    if verdict.status == "flagged":
        return 4 if verdict.cause else 3  # one with a cause is also cut off, or broken in another way
    return _UNREAD  # it could not be read, and may well repeat a flagged attempt's mistake


class _Chain(Policy):
    """Policies in a row. Each decides only if those before it say "flag"."""

    def __init__(self, *policies: Policy) -> None:
        self.parts: list[Policy] = [part for p in policies for part in (p.parts if isinstance(p, _Chain) else [p])]
        self.may_reject = any(part.may_reject for part in self.parts)
        self.may_retry = any(part.may_retry for part in self.parts)
        self.may_resume = any(part.may_resume for part in self.parts)
        self.may_replace = any(part.may_replace for part in self.parts)
        self.may_trim = any(part.may_trim for part in self.parts)
        # Before Trim has had its say, a part that takes or leaves whole answers needs all of the text held back.
        before_trim = takewhile(lambda part: not part.may_trim, self.parts)
        holds_all = any(part.may_reject and not part.may_stream for part in before_trim)
        self.may_stream = any(part.may_stream for part in self.parts) and not holds_all

    def choose(self, attempts: Sequence[Attempt]) -> Attempt:
        return self.parts[0].choose(attempts)

    def decide(self, best: Attempt, attempts: Sequence[Attempt]) -> Action:
        return self._decision(best, attempts)[1]

    def hint(self, attempts: Sequence[Attempt]) -> str | None:
        """Return the first hint that a part gives. Of the parts that retry, only the one whose turn it is counts."""
        retrying = self._retrying(attempts)
        hints = (part.hint(attempts) for part in self.parts if part is retrying or not part.may_retry)
        return next(filter(None, hints), None)

    def resume_at(self, attempts: Sequence[Attempt]) -> int:
        retrying = self._retrying(attempts)
        return retrying.resume_at(attempts) if retrying else 0

    def leaves_out(self, claim: Claim, verdict: Verdict) -> bool:
        return any(part.leaves_out(claim, verdict) for part in self.parts)

    def replacement(self, result: Result) -> object:
        part, _ = self._decision(result.attempts[result.chosen], result.attempts)
        return part.replacement(result)

    def for_kind(self, kind: Kind | None) -> Policy:
        return _Chain(*(part.for_kind(kind) for part in self.parts))

    def _decision(self, best: Attempt, attempts: Sequence[Attempt]) -> tuple[Policy, Action]:
        """Find the part that decides, and its action. A Retry's or Trim's block stands only if no later part acts."""
        last_resort: tuple[Policy, Action] = (self.parts[-1], "flag")
        for part in _Chain(*(part.for_kind(best.verdict.kind) for part in self.parts)).parts:
            action = part.decide(best, attempts)
            gives_way = isinstance(part, Trim) or (isinstance(part, Retry) and _is_flagged_call(best.verdict))
            if action == "block" and gives_way:
                last_resort = (part, action)
            elif action != "flag":
                return part, action
        return last_resort

    def _retrying(self, attempts: Sequence[Attempt]) -> Policy | None:
        best = self.choose(attempts)
        return next((part for part in self.parts if part.may_retry and part.decide(best, attempts) == "retry"), None)

    def __repr__(self) -> str:
        return " | ".join(map(repr, self.parts))


class ByKind(Policy):
    """Give each kind of answer its own policy, as in `ByKind({"tool_call": Block(), "grounded": Trim()})`.

    An answer whose kind is not known, as when its scoring failed, gets the strictest decision of all the policies.
    """

    def __init__(self, policies: Mapping[Kind, Policy], otherwise: Policy | None = None) -> None:
        for kind in policies:
            _check_choice("A kind", kind, *get_args(Kind))
        self._policies = {kind: as_policy(policy) for kind, policy in policies.items()}
        self._otherwise = as_policy(Flag() if otherwise is None else otherwise)
        self._all = [*self._policies.values(), self._otherwise]
        for ability in ("may_reject", "may_retry", "may_resume", "may_replace", "may_trim", "may_stream"):
            setattr(self, ability, any(getattr(policy, ability) for policy in self._all))

    def for_kind(self, kind: Kind | None) -> Policy:
        return self if kind is None else self._policies.get(kind, self._otherwise).for_kind(kind)

    def choose(self, attempts: Sequence[Attempt]) -> Attempt:
        return self._policy_for(attempts[0], attempts).choose(attempts)

    def decide(self, best: Attempt, attempts: Sequence[Attempt]) -> Action:
        return self._policy_for(best, attempts).decide(best, attempts)

    def hint(self, attempts: Sequence[Attempt]) -> str | None:
        return self._policy_for(self.choose(attempts), attempts).hint(attempts)

    def resume_at(self, attempts: Sequence[Attempt]) -> int:
        return self._policy_for(self.choose(attempts), attempts).resume_at(attempts)

    def leaves_out(self, claim: Claim, verdict: Verdict) -> bool:
        policies = self._all if verdict.kind is None else [self.for_kind(verdict.kind)]
        return any(policy.leaves_out(claim, verdict) for policy in policies)

    def replacement(self, result: Result) -> object:
        return self._policy_for(result.attempts[result.chosen], result.attempts).replacement(result)

    def _policy_for(self, attempt: Attempt, attempts: Sequence[Attempt]) -> Policy:
        if attempt.verdict.kind is not None:
            return self.for_kind(attempt.verdict.kind)
        return min(self._all, key=lambda policy: _STRICTEST_FIRST.index(policy.decide(attempt, attempts)))

    def __repr__(self) -> str:
        return f"ByKind({self._policies!r}, otherwise={self._otherwise!r})"


def as_policy(policy: Policy | Sequence[Policy]) -> Policy:
    """Check a policy, or join a list of them into one as `|` does."""
    parts = list(policy) if isinstance(policy, list | tuple) else [policy]
    policies = [part for part in parts if isinstance(part, Policy)]
    if not policies or len(policies) < len(parts):
        raise InputError(f"{policy!r} is not a policy. Give one such as Flag(), Retry(3) or Retry(3) | Block().")
    return reduce(Policy.__or__, policies)


def _check_choice(name: str, value: str, *choices: str) -> None:
    if value not in choices:
        raise InputError(f"{name} is {value!r}. Give {' or '.join(map(repr, choices))}.")
