"""All that a verdict is made from, measured once. Serving, fitting and evaluation share it."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rfs_guardrail.capture.evidence import Evidence
from rfs_guardrail.chat.prompt import from_rendered
from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.calls.review import CallReview
from rfs_guardrail.checks.claims.coverage import CheckedClaim
from rfs_guardrail.checks.examining.calls import part_of
from rfs_guardrail.checks.finding import Finding
from rfs_guardrail.checks.review import Review
from rfs_guardrail.errors import UnscorableError
from rfs_guardrail.scoring.check_features import check_features
from rfs_guardrail.scoring.features import Array, Features, extract, with_signals
from rfs_guardrail.settings import PUBLISHED, Helpers
from rfs_guardrail.signals import uncertainty
from rfs_guardrail.signals.case import Case
from rfs_guardrail.signals.claws import section_shares
from rfs_guardrail.signals.registry import Signal
from rfs_guardrail.signals.rfs import Routing
from rfs_guardrail.verdict import Kind, Missing

NO_TEXT = Trace(prompt=from_rendered(""), response="", steps=())


class Cost(NamedTuple):
    """What one signal cost for one answer, beyond the forward pass that all share."""

    seconds: float
    """Without the time that other samples took to write."""
    tokens: float
    """Those of the other samples, and of further passes of a language model."""


class BasicSignals(NamedTuple):
    """The signals that every verdict shows."""

    rfs: float | None = None
    perplexity: float | None = None
    entropy: float | None = None
    length: int = 0


@dataclass(frozen=True)
class Measurement:
    """All that one record's verdict is made from. No profile and no threshold has had a say in it."""

    trace: Trace = NO_TEXT
    """The text for the reader: beside `calls`, only what the turn says. NO_TEXT if there is none, or no record."""
    features: Features = field(default_factory=lambda: Features({}, {}))
    basics: BasicSignals = field(default_factory=BasicSignals)
    writer: str | None = None
    """The model that wrote the text, if that is known."""
    review: Review = field(default_factory=Review)
    agreement: tuple[int, int] | None = None
    """How many other samples gave the same answer, and how many another. None if it is not compared with any."""
    routing: Routing | None = None
    shares: dict[str, float] = field(default_factory=dict)
    """CLAWS's share of attention for each section."""
    signals: dict[str, Array | None] = field(default_factory=dict)
    """The further signals that were asked for, by name. None where one does not apply or has failed."""
    failed: frozenset[str] = frozenset()
    helpers: Helpers = field(default_factory=Helpers)
    costs: dict[str, Cost] = field(default_factory=dict)
    id: str | int | None = None
    """The record's."""
    calls: CallReview | None = None
    """What the checks make of the turn's tool calls, if it has any."""
    calls_waived: bool = False
    """Whether the settings say that calls are not to be checked."""
    error: UnscorableError | None = None
    """Why the text could not be read. There are then no features, and the review has no evidence."""
    sample: Evidence | None = None
    """What a later answer to the question is compared with. It is kept only if a signal compares samples."""
    cleared: dict[tuple[int, str], float] = field(default_factory=dict)
    """The risks at which claims went out in a stream, by their offsets in the answer and their texts."""

    @property
    def kind(self) -> Kind:
        return "tool_call" if self.calls or self.trace.flaw in ("tool_call", "unknown_tool") else self.review.kind

    @property
    def response(self) -> str:
        """The text to which all offsets refer."""
        return self.calls.response if self.calls else self.trace.response

    @property
    def is_whole(self) -> bool:
        """Whether this is a finished answer that the reader has read to its end."""
        return bool(self.shares) and not self.trace.flaw and not self.calls

    @property
    def is_only_too_long(self) -> bool:
        """Whether this is a whole worked answer of which only the length and the final answer are known."""
        return bool(self.error) and self.review.kind == "reasoning"

    @property
    def is_comparable(self) -> bool:
        """Whether other samples are evidence on it: it works a problem out, or answers a pointed question from memory.

        They are none against an exact check, and none where there are sources, since a model repeats its misreading.
        """
        review = self.review
        if self.is_only_too_long:
            return True
        if self.error or self.trace.flaw or self.calls or self.findings or review.settled:
            return False
        if review.grounding or review.examination.basis == "sources":
            return False
        if sum(claim.part.form == "field" for claim in review.claims) > 1:
            return False
        return review.kind == "reasoning" or (review.kind == "recall" and review.recall.pointed)

    @property
    def missing_evidence(self) -> tuple[Missing, ...]:
        """What would have been weighed, but is not there. The writer's doubt does not count where there are sources."""
        review, usage = self.review, self.review.examination.usage
        missing: list[Missing] = []
        if review.kind in ("recall", "reasoning") and not review.settled and review.examination.basis != "sources":
            missing += sorted(review.recall.missing)
        if usage and usage.failures:
            missing.append("examiner")
        return tuple(missing)

    @cached_property
    def findings(self) -> tuple[Finding, ...]:
        """What the exact checks found, in the calls and in the text. A mere suspicion gives way to the examiner."""
        if not self.calls:
            return tuple(self.review.findings)
        examined = [part for part in self.review.examination.log_odds if part.path]
        suspicions = [
            one for one in self.calls.suspicions if not any(part.overlaps(one.start, one.end) for part in examined)
        ]
        return (*self.calls.findings, *suspicions, *self.review.findings)

    @cached_property
    def claims(self) -> list[CheckedClaim]:
        """The claims of the text and the arguments of the calls, in order. An examined call's name is one too."""
        claims = list(self.review.claims)
        arguments = {part_of(one): one.checked_by for one in self.calls.arguments} if self.calls else {}
        tools = {part: () for part, sort in self.review.examination.sorts.items() if sort == "tool"}
        claims += [CheckedClaim(part, checked_by) for part, checked_by in (tools | arguments).items()]
        return sorted(claims, key=lambda claim: claim.part.start)

    @property
    def shown_signals(self) -> dict[str, float | None]:
        """The signals for a verdict. One with several terms has no single value until fitted, so they are numbered."""
        if not self.basics.length:
            return {"rfs": None}
        shown: dict[str, float | None] = self.basics._asdict()
        for name, values in self.signals.items():
            terms = [None] if values is None else values.tolist()
            if len(terms) == 1:
                shown.setdefault(name, terms[0])
            else:
                shown |= {f"{name}.{number}": term for number, term in enumerate(terms)}
        return shown

    @property
    def whole_trace(self) -> Trace | None:
        """The turn with its calls, to which the offsets in its verdict refer. None for a bad record."""
        if self.calls:
            return self.calls.trace.model_copy(update={"response": self.calls.response})
        return None if self.trace is NO_TEXT else self.trace


def measure_case(
    case: Case, signals: Sequence[Signal], by_step: Collection[str], writer: str | None, review: Review
) -> Measurement:
    """Compute a case's features and signals. Those named in `by_step` are also computed for each step."""
    evidence, start = case.evidence, time.perf_counter()
    published = case.routing(PUBLISHED)
    costs = {"rfs": Cost(time.perf_counter() - start, 0)}
    shares = section_shares(evidence)
    parents = evidence.trace.prompt.parents  # marking retrieved text must not change the features of the question
    features = extract(evidence, published, shares | section_shares(evidence, parents) if parents else shares)
    features.answer.update(check_features(review))
    costs["risk"] = Cost(time.perf_counter() - start, 0)
    values: dict[str, Array | None] = {}
    for signal in signals:
        values[signal.name], costs[signal.name] = _timed(signal, case)
    stepwise = {signal.name: signal.measure(case, stepwise=True) for signal in signals if signal.name in by_step}
    routing = case.routing(case.tools.reader.settings.rfs)
    basics = BasicSignals(
        routing.score if routing else None,
        uncertainty.perplexity(evidence),
        uncertainty.entropy(evidence),
        uncertainty.length(evidence),
    )
    return Measurement(
        evidence.trace,
        features=with_signals(features, values, stepwise),
        basics=basics,
        writer=writer,
        review=review,
        routing=routing,
        shares=shares,
        signals=values,
        failed=frozenset(case.failed),
        helpers=case.tools.helpers,
        costs=costs,
    )


def measure_grounded(evidence: Evidence, writer: str | None, review: Review) -> Measurement:
    """The measurement of an answer of which only its reliance on the passages was read."""
    basics = BasicSignals(length=uncertainty.length(evidence))
    return Measurement(evidence.trace, basics=basics, writer=writer, review=review)


def measure_too_long(trace: Trace, tokens: int, error: UnscorableError) -> Measurement:
    """The measurement of a whole worked answer that the reader cannot take. It can still be compared with others."""
    features = Features({"length.all": np.log1p([[tokens]])}, {})
    return Measurement(trace, features, BasicSignals(length=tokens), review=Review("reasoning"), error=error)


def _timed(signal: Signal, case: Case) -> tuple[Array | None, Cost]:
    start, case.spent_tokens = time.perf_counter(), 0
    values = signal.measure(case)
    in_pass = sum(float(case.evidence.details.get(f"{need}.seconds", 0)) for need in signal.needs)
    sampled = sum(map(uncertainty.length, case.others)) if "samples" in signal.needs else 0
    return values, Cost(time.perf_counter() - start + in_pass, case.spent_tokens + sampled)
