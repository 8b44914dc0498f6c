"""What a Guard gives back."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any, Literal

from pydantic import Field

from rfs_guardrail.chat.phases import Phase
from rfs_guardrail.chat.splitter import Step
from rfs_guardrail.errors import Cause, UnscorableError
from rfs_guardrail.settings import ClawsClass, Frozen
from rfs_guardrail.settings import Kind as Kind

Status = Literal["passed", "flagged", "unscored"]
ClaimStatus = Literal["supported", "doubted", "unchecked", "no_claim"]
Missing = Literal["logprobs", "logprob_gaps", "logprob_alternatives", "raw_logprobs", "examiner"]
_WHAT_IS_MISSING: dict[Missing, str] = {
    "logprobs": (
        "The writer's log-probabilities are missing. "
        "Use a server that gives them (some give none while a tool is on offer), or run the writer in this process. "
        "A LangChain client asks for them with logprobs=True and top_logprobs=5."
    ),
    "logprob_gaps": (
        "The writer's log-probabilities have gaps. Turn off the server's draft model or other speculative decoding, "
        "or use a server that gives them for every token."
    ),
    "logprob_alternatives": "The writer's log-probabilities list too few alternatives. Ask for top_logprobs of 5.",
    "raw_logprobs": (
        "The writer's log-probabilities were sharpened by the temperature. "
        "Start SGLang with SGLANG_RETURN_ORIGINAL_LOGPROB=1, or use a temperature of 0 or 1."
    ),
    "examiner": "The examiner left questions unanswered. Run `rfs-guard doctor` to check it.",
}
_MOST_UNSCORED_STEPS, _MOST_UNSCORED_CHARACTERS = 1_000, 100_000


class Support(Frozen):
    """The piece of context that is closest to a claim: `context[source][start:end] == text`."""

    source: int
    start: int
    end: int
    text: str


class Citation(Frozen):
    """A sound sentence, at `response[start:end]`, with the piece of context that it rests on."""

    start: int
    end: int
    support: Support


class Span(Frozen, extra="ignore"):
    """A few doubted words: `response[start:end] == text`."""

    start: int
    end: int
    text: str
    risk: float
    why: str
    """Such as "guessed", "disputed", "miscalculated", "miscited", "unsupported" or "invalid_call". Allow for others."""
    support: Support | None = None
    origin: int | None = None
    """The index of the step where the claim first appeared."""


class Claim(Frozen, extra="ignore"):
    """A sentence, a list item, a table row, a JSON field or an argument of a call: `response[start:end] == text`."""

    start: int
    end: int
    text: str
    status: ClaimStatus
    """It is "supported" only if a check that could have caught it looked at it, and found nothing."""
    risk: float | None = None
    """None if no check has weighed it."""
    checked_by: tuple[str, ...] = ()
    """Such as "examiner", "arithmetic", "wording", "reader", "citation", "sql" or "schema". Allow for others."""
    path: str | None = None
    """For a JSON field or an argument, its JSON Pointer, such as "/total"."""
    answers: bool = False
    """Whether it is known to give the answer: it holds the fact that was asked for, or is a part of the working."""


class ExaminerUsage(Frozen, extra="ignore"):
    """What the examiner's questions about one answer took."""

    requests: int = 0
    failures: int = 0
    """The questions that got no reply, since the examiner was down or late."""
    prompt_tokens: int = 0
    """In this process, those that were read. A server also counts those that its cache held."""
    completion_tokens: int = 0


class StepVerdict(Step):
    """One step of the reasoning or the answer, with its scores."""

    rfs: float | None = None
    """For answer steps that follow reasoning."""
    risk: float | None = None
    """Ranks the steps of one trace by how likely each is where it went wrong. Not a probability."""
    flagged: bool = False
    sources: tuple[int, ...] = ()
    """The indices of the reasoning steps that this step's reason flow leads back to."""
    support: Support | None = None


class Verdict(Frozen, extra="ignore"):
    """How likely an answer is wrong, which of its words are doubted, and why."""

    schema_version: Literal[1] = 1
    id: str | int | None = None
    status: Status
    kind: Kind | None = None
    """What sort of reply it is. None if it could not be read."""
    explanation: str = ""
    """One plain sentence on what was found."""
    claims: tuple[Claim, ...] = ()
    """The parts of the answer, in order, each with what became of it."""
    spans: tuple[Span, ...] = ()
    """The doubted words, in order. Only a flagged verdict has any."""
    citations: tuple[Citation, ...] = ()
    """For a grounded reply, where its supported claims come from."""
    reason: str | None = None
    """Why the answer could not be checked in full, and what to do about it."""
    cause: Cause | str | None = None
    """The same, for programs. Allow for causes that a later release adds."""
    risk: float | None = None
    """The probability that the answer is wrong if `calibrated`; otherwise only a ranking score from 0 to 1."""
    threshold: float | None = None
    passes_from: float | None = None
    """The lowest threshold, in hundredths, at which no policy would stop the answer. None if there is none."""
    calibrated: bool = False
    profile: str | None = None
    examiner: str | None = None
    """The model that was asked about the claims. None if there is none, or if it failed the entrance test."""
    examiner_note: str | None = None
    """Why a model did not examine, or why the examiner left claims unanswered."""
    examiner_usage: ExaminerUsage | None = None
    missing_evidence: tuple[Missing | str, ...] = ()
    """What would have been weighed, but did not come or came in part. Allow for kinds that a later release adds."""
    missing_evidence_note: str | None = None
    """The same in words, with the remedy."""
    signals: dict[str, int | float | None] = Field(default_factory=dict)
    claws: dict[str, float] = Field(default_factory=dict)
    claws_class: ClawsClass | None = None
    """From a three-class profile, for a prompt with CLAWS's five sections."""
    steps: tuple[StepVerdict, ...] = ()
    """Reasoning steps, then answer steps."""

    @classmethod
    def unscored(cls, error: UnscorableError, steps: Iterable[Step] = ()) -> Verdict:
        """Make the verdict of an answer that could not be read. It lists no steps of a very long one."""
        steps = list(steps)
        if len(steps) > _MOST_UNSCORED_STEPS or sum(len(step.text) for step in steps) > _MOST_UNSCORED_CHARACTERS:
            steps = []
        plain = tuple(StepVerdict(**step.model_dump(include={*Step.model_fields})) for step in steps)
        return cls(
            status="unscored",
            kind="tool_call" if error.cause == "tool_call" else None,
            explanation=not_checked(error),
            reason=str(error),
            cause=error.cause,
            signals={"rfs": None},
            steps=plain,
        )

    @property
    def flagged_steps(self) -> list[StepVerdict]:
        return [step for step in self.steps if step.flagged]

    @property
    def is_exact(self) -> bool:
        """Whether an exact check has flagged it, so that no score had a say."""
        return self.status == "flagged" and self.risk == 1 and not self.calibrated

    @property
    def detail(self) -> str:
        """The numbers or the cause that the status rests on. Unlike `explanation`, it never quotes the answer."""
        kind = f"; looks {self.claws_class}" if self.claws_class else ""
        if self.reason and kind:
            return f"{self.reason.removesuffix('.')}{kind}"
        if self.reason or self.risk is None or self.threshold is None:
            return self.reason or ""
        if self.is_exact:
            return f"found by an exact check{kind}"
        if self.calibrated:
            return f"{self.risk:.0%} risk of being wrong (threshold {self.threshold:.0%}){kind}"
        return f"uncalibrated ranking score {self.risk:.2f} (threshold {self.threshold:.2f}), not a probability{kind}"

    @property
    def summary(self) -> str:
        return f"{self.status}, {self.detail}"

    def to_markdown(self) -> str:
        from rfs_guardrail.render.markdown import to_markdown

        return to_markdown(self)

    def to_html(self) -> str:
        """Render an HTML fragment, with inline styles and no scripts."""
        from rfs_guardrail.render.html import to_html

        return to_html(self)

    def _repr_html_(self) -> str:
        return self.to_html()


def not_checked(error: UnscorableError) -> str:
    """Say in one sentence why an answer was not checked, and what to do."""
    detail = re.sub(r"\. ([A-Z])(?=[a-z])", lambda match: f"; {match[1].lower()}", error.detail.rstrip("."))
    return f"Not checked: {detail}."


def note_on(missing: Iterable[Missing]) -> str:
    """Say what evidence is missing, and how to get it."""
    return " ".join(_WHAT_IS_MISSING[kind] for kind in missing)


def why_trimmed(verdict: Verdict) -> str:
    """Say that something was left out, without any of its words."""
    why = "was doubted" if verdict.status == "flagged" else "could not be checked"
    return f"A part of the answer was left out, since it {why}."


def goes_through(verdict: Verdict) -> bool:
    """Whether this is fiction, code or a call whose check is turned off, with no fault found. Policies let it be."""
    return verdict.status == "unscored" and verdict.cause in ("tool_call", "open_ended")


def gravity(verdict: Verdict) -> tuple[int, bool, bool, float]:
    """Order verdicts from best to worst, as a policy would: what it may let through is the lesser evil."""
    rank = ("passed", "unscored", "flagged").index(verdict.status)
    return rank, not goes_through(verdict), verdict.cause != "no_evidence", verdict.risk or 0


class Chunk(Frozen):
    """A piece of a streamed answer or of its reasoning, without the markers."""

    phase: Phase
    text: str


class Progress(Frozen):
    """Word of the text that a guarded stream does not send: it waits for its verdict, or has been struck out."""

    state: Literal["held", "struck"]
    words: int
    """About how many. The words themselves are never told."""


class Attempt(Frozen):
    """One answer that was written, with its verdict and what it cost."""

    answer: str
    reasoning: str
    response: str
    """The raw completion, to which the steps' spans refer."""
    verdict: Verdict
    prompt_tokens: int
    completion_tokens: int
    seconds: float = 0
    agreement: tuple[int, int] | None = None
    """How many other samples gave the same answer, and how many another. None where that would be no evidence."""


class Result(Frozen):
    """The answer that a policy chose, with its verdict and all attempts."""

    answer: str
    verdict: Verdict
    attempts: tuple[Attempt, ...]
    """All of them, in order."""
    chosen: int
    """The index of the attempt that `answer` and `verdict` are from."""
    fallback: bool = False
    """Whether `answer` is a Fallback's, which is not checked. `verdict` is then that of the replaced attempt."""
    trimmed: bool = False
    """Whether claims were left out of `answer`. `verdict` is that of the whole attempt, and so did not pass."""
    messages: list[dict[str, Any]] = Field(default_factory=list, repr=False)
    """The conversation that was answered, with its context and without any feedback."""

    @property
    def reasoning(self) -> str:
        return "" if self.fallback or self.trimmed else self.attempts[self.chosen].reasoning

    def brief(self) -> dict[str, Any]:
        """The verdict as JSON, with each attempt's status. No text of a rejected attempt is in it."""
        attempts = [attempt.verdict.model_dump(include={"status", "risk", "reason"}) for attempt in self.attempts]
        brief = self.verdict.model_dump(mode="json") | {"attempts": attempts}
        withheld: dict[str, Any] = {"steps": [], "claims": [], "spans": [], "citations": []}
        if self.trimmed:
            return brief | withheld | {"explanation": why_trimmed(self.verdict), "trimmed": True}
        if not self.fallback:
            return brief
        why = f"A fallback stands in for an answer that was {self.verdict.summary.rstrip('., ')}."
        return brief | withheld | {"explanation": why, "fallback": True}

    def _repr_html_(self) -> str:
        from rfs_guardrail.render.html import escape

        stand_in = f"<p>Delivered in place of the answer below: <q>{escape(self.answer)}</q></p>"
        return stand_in * (self.fallback or self.trimmed) + self.verdict.to_html()
