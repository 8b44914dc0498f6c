"""Prepares a reply for the chat page: each attempt's state, marked text, findings and scores, as JSON."""

from dataclasses import asdict, replace
from itertools import pairwise

from pydantic import BaseModel, ValidationError

from rfs_guardrail.errors import InputError, explain
from rfs_guardrail.render.changes import changes
from rfs_guardrail.render.findings import cited, doubts, unchecked_claims
from rfs_guardrail.render.marks import Marked
from rfs_guardrail.render.scores import scores
from rfs_guardrail.render.text import inert
from rfs_guardrail.render.wording import Headline, headline, shows_risk, withheld_headline
from rfs_guardrail.upstream.wire import Json
from rfs_guardrail.verdict import Status, Verdict

from .prose import prose

MOST_PARTS = 20_000
_FARED = {"passed": "passed", "flagged": "doubted", "unscored": "not checked"}


class _Brief(BaseModel):
    status: Status


class _Guard(Verdict):
    """A reply's `guard` field, with details."""

    blocked: bool = False
    fallback: bool = False
    trimmed: bool = False
    attempts: tuple[_Brief, ...] = ()
    other_attempts: tuple[Verdict, ...] = ()
    chosen: int = 0


class _Reply(BaseModel):
    """What the page received."""

    guard: _Guard | None = None
    answer: str = ""
    """The text that was delivered, which is shown if the verdict has no steps."""


def view_of(body: object) -> Json:
    """Return the attempts in order, with the index of the one that was delivered."""
    try:
        reply = _Reply.model_validate(body)
    except ValidationError as error:
        raise InputError(f"Send a reply's `guard` and its `answer`: {explain(error)}.") from None
    guard = reply.guard or _Guard(status="unscored", explanation="No verdict came with this answer.")
    if guard.blocked or guard.fallback:
        return {"attempts": [_withheld(guard, reply.answer if guard.fallback else "")], "chosen": 0}
    if guard.trimmed:
        head = Headline.of("trimmed", guard.explanation)
        return {"attempts": [_attempt(guard, reply.answer) | {"headline": asdict(head), "meter": None}], "chosen": 0}
    chosen = min(max(guard.chosen, 0), len(guard.other_attempts))
    verdicts = [*guard.other_attempts[:chosen], guard, *guard.other_attempts[chosen:]]
    if sum(len(one.steps) + len(one.spans) + len(one.citations) for one in verdicts) > MOST_PARTS:
        raise InputError(f"The reply has over {MOST_PARTS:,} steps and marks, which is more than the page shows.")
    attempts = [_attempt(verdict, reply.answer if verdict is guard else "") for verdict in verdicts]
    for before, after in pairwise(attempts):
        after["changes"] = [(kind, inert(text)) for kind, text in changes(before["text"], after["text"])]
    if len(guard.attempts) > len(attempts):
        attempts[chosen]["withheld"] = _history(guard)
    return {"attempts": attempts, "chosen": chosen}


def _attempt(verdict: Verdict, delivered: str) -> Json:
    steps = [step for step in verdict.steps if step.phase == "answer"]
    answer = Marked.of(steps, verdict) if steps else Marked(delivered)
    measured = verdict.calibrated and shows_risk(verdict)
    return {
        "headline": asdict(headline(verdict)),
        "meter": {"risk": verdict.risk, "threshold": verdict.threshold} if measured else None,
        "text": answer.text,
        "answer": prose(answer),
        "reasoning": [
            {"number": number, "doubted": step.flagged, "prose": prose(Marked.of([step], verdict))}
            for number, step in enumerate(verdict.steps, 1)
            if step.phase == "reasoning"
        ],
        "doubts": [asdict(doubt) | {"trail": doubt.trail} for doubt in doubts(verdict)],
        "unchecked": [prose(Marked(claim)) for claim in unchecked_claims(verdict)],
        "citations": [asdict(one) for one in cited(verdict)],
        "scores": [asdict(score) for score in scores(verdict)],
    }


def _withheld(guard: _Guard, stand_in: str) -> Json:
    head = replace(withheld_headline(guard), sentence=guard.explanation)
    return _attempt(guard, stand_in) | {"headline": asdict(head), "withheld": _history(guard)}


def _history(guard: _Guard) -> list[str]:
    """Say how each attempt fared, where their texts may not be shown."""
    return [f"Attempt {number}: {_FARED[attempt.status]}" for number, attempt in enumerate(guard.attempts, 1)]
