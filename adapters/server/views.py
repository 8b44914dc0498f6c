"""Prepares a reply for the chat page: each attempt's state, marked text, claims, findings and scores, as JSON."""

from dataclasses import asdict, replace
from itertools import pairwise
from typing import Literal

from pydantic import BaseModel, ValidationError

from rfs_guardrail.errors import InputError, explain
from rfs_guardrail.render.changes import changes
from rfs_guardrail.render.claims import claim_lines
from rfs_guardrail.render.findings import cited, doubts
from rfs_guardrail.render.marks import Marked
from rfs_guardrail.render.scores import scores
from rfs_guardrail.render.text import inert
from rfs_guardrail.render.wording import Headline, headline, operator_lines, withheld_headline
from rfs_guardrail.upstream.wire import Json
from rfs_guardrail.verdict import Status, Verdict

from .prose import prose

MOST_PARTS = 20_000
_FARED = {"passed": "passed", "flagged": "doubted", "unscored": "not checked"}
_AFTERWARDS = "This answer went out as it was written. Its check comes afterwards, and is not shown here."
_WITHOUT_A_VERDICT = {
    "missing": Headline.of("unchecked", "No verdict came with this answer."),
    "unguarded": Headline.of("no_evidence", "No check was asked for."),
    "logged": Headline.of("logged", _AFTERWARDS),
    "later": Headline.of("later", _AFTERWARDS),
}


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
    reasoning: str = ""
    """Shown if there is no verdict."""
    why_no_verdict: Literal["missing", "unguarded", "logged", "later"] = "missing"


def view_of(body: object) -> Json:
    """Return the attempts in order, with the index of the one that was delivered."""
    try:
        reply = _Reply.model_validate(body)
    except ValidationError as error:
        raise InputError(f"Send a reply's `guard` and its `answer`: {explain(error)}.") from None
    guard = reply.guard
    if guard is None:
        return {"attempts": [_without_a_verdict(reply)], "chosen": 0}
    chosen = min(max(guard.chosen, 0), len(guard.other_attempts))
    verdicts = [*guard.other_attempts[:chosen], guard, *guard.other_attempts[chosen:]]
    if sum(map(parts_in, verdicts)) > MOST_PARTS:
        raise InputError(f"The reply has over {MOST_PARTS:,} steps and marks, which is more than the page shows.")
    if guard.blocked or guard.fallback or guard.trimmed:
        return {"attempts": [_withheld(guard, reply.answer)], "chosen": 0}

    attempts = [attempt_view(verdict, reply.answer if verdict is guard else "") for verdict in verdicts]
    for before, after in pairwise(attempts):
        after["changes"] = [(kind, inert(text)) for kind, text in changes(before["text"], after["text"])]
    if len(guard.attempts) > len(attempts):
        attempts[chosen]["history"] = _history(guard)
    return {"attempts": attempts, "chosen": chosen}


def parts_in(verdict: Verdict) -> int:
    return len(verdict.steps) + len(verdict.claims) + len(verdict.spans) + len(verdict.citations)


def attempt_view(verdict: Verdict, delivered: str, head: Headline | None = None) -> Json:
    """Prepare one attempt. `delivered` is shown if the verdict has no steps, and `head` in place of its headline."""
    head = head or headline(verdict)
    steps = [step for step in verdict.steps if step.phase == "answer"]
    answer = Marked.of(steps, verdict) if steps else Marked(delivered)
    has_meter = head.measure and verdict.calibrated
    return {
        "headline": {key: getattr(head, key) for key in ("state", "symbol", "label", "sentence", "measure")},
        "meter": {"risk": verdict.risk, "threshold": verdict.threshold} if has_meter else None,
        "text": answer.text,
        "answer": prose(answer),
        "reasoning": [
            {"number": number, "doubted": step.flagged, "prose": prose(Marked.of([step], verdict))}
            for number, step in enumerate(verdict.steps, 1)
            if step.phase == "reasoning"
        ],
        "claims": [asdict(claim) | {"text": prose(Marked(claim.text))} for claim in claim_lines(verdict)],
        "doubts": [asdict(doubt) | {"trail": doubt.trail, "steps": doubt.steps} for doubt in doubts(verdict)],
        "citations": [asdict(one) for one in cited(verdict)],
        "scores": [asdict(score) for score in scores(verdict)],
        "operator": operator_lines(verdict),
        "too_long": verdict.cause == "too_long",
    }


def _without_a_verdict(reply: _Reply) -> Json:
    attempt = attempt_view(Verdict(status="unscored"), reply.answer, _WITHOUT_A_VERDICT[reply.why_no_verdict])
    if reply.reasoning:
        attempt["reasoning"] = [{"number": None, "doubted": False, "prose": prose(Marked(reply.reasoning))}]
    return attempt


def _withheld(guard: _Guard, delivered: str) -> Json:
    """Prepare a reply of which a part or all was kept back. Its spans are gone, so only its explanation says why."""
    if guard.trimmed:
        head = Headline.of("trimmed", guard.explanation)
    else:
        head = replace(withheld_headline(guard), sentence=guard.explanation)
    attempt = attempt_view(guard, "" if guard.blocked else delivered, head)
    return attempt | {"history": _history(guard), "scores": []}  # they would be taken for those of what is shown


def _history(guard: _Guard) -> list[str]:
    """Say how each attempt fared, where their texts may not be shown."""
    return [f"Attempt {number}: {_FARED[attempt.status]}" for number, attempt in enumerate(guard.attempts, 1)]
