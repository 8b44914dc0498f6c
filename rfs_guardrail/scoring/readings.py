"""Reads what a few answers still need, in shared passes: each one's trace, and its view beside its sources."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rfs_guardrail.capture.evidence import Evidence
from rfs_guardrail.capture.plan import CapturePlan
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.capture.rescoring import HeadStart, Outcome, rescore
from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.grounding.comparison import Comparison
from rfs_guardrail.checks.grounding.detector import GroundingDetector
from rfs_guardrail.checks.grounding.marking import Grounding, compare_with_sources
from rfs_guardrail.errors import UnscorableError


class Reading(NamedTuple):
    """One answer to read."""

    trace: Trace
    known: Outcome | None = None
    """What reading or writing it gave before."""
    comparison: Comparison | None = None
    ahead: HeadStart | None = None

    def main_trace(self, detector: GroundingDetector) -> Trace:
        """The trace to read. It is the view too where that can be, and has the view's prompt if its own is long."""
        trace, comparison = self.trace, self.comparison
        if isinstance(self.known, Evidence):
            return trace.model_copy(update={"token_ids": tuple(self.known.tokens["id"].tolist())})
        if comparison is None:
            return trace
        prompt = comparison.view.prompt
        if comparison.view.response != trace.response or not detector.model:
            prompt = prompt.model_copy(update={"passages": ()})
        same = prompt.text == trace.prompt.text
        return trace.model_copy(update={"prompt": prompt}) if same or comparison.narrowed else trace

    def traces(self, detector: GroundingDetector) -> list[Trace]:
        """All that has to be read if nothing is known."""
        main, comparison = self.main_trace(detector), self.comparison
        apart = comparison and detector.model and not comparison.is_read_in(main)
        return [main, comparison.view] if comparison and apart else [main]


def read_all(
    reader: Reader,
    readings: Sequence[Reading],
    needed: CapturePlan,
    plan: CapturePlan,
    detector: GroundingDetector,
) -> Iterator[tuple[int, Outcome, Grounding | None]]:
    """Yield each reading's index and outcomes as it is done. What is known is read again only if it lacks something."""
    traces: list[Trace] = []
    parts: list[tuple[int, list[str]]] = []
    found: list[dict[str, Outcome | None]] = []
    for number, reading in enumerate(readings):
        known, comparison = reading.known, reading.comparison
        serves = isinstance(known, UnscorableError) or (known is not None and needed.met_by(known))
        found.append({"main": known if serves else None})
        if not serves:
            traces.append(reading.main_trace(detector))
            parts.append((number, ["main"]))
        if comparison and detector.model and not isinstance(known, UnscorableError):
            found[-1]["view"] = known if known and comparison.is_read_in(known.trace) else None
            if not serves and comparison.is_read_in(traces[-1]):
                parts[-1][1].append("view")
            elif found[-1]["view"] is None:
                traces.append(comparison.view)
                parts.append((number, ["view"]))
        if all(found[-1].values()):
            yield number, *_compared(reading, found[-1], detector)
    ahead = {index: read for index, (number, _) in enumerate(parts) if (read := readings[number].ahead)}
    for index, outcome in rescore(reader, traces, plan, ahead):
        number, names = parts[index]
        found[number] |= dict.fromkeys(names, outcome)
        if all(found[number].values()):
            yield number, *_compared(readings[number], found[number], detector)
            found[number] = {}


def _compared(
    reading: Reading, found: dict[str, Outcome | None], detector: GroundingDetector
) -> tuple[Outcome, Grounding | None]:
    main, view = found["main"], found.get("view")
    assert main is not None
    if isinstance(view, UnscorableError):
        return view, None
    if view is not None and not view.finite:
        return view, None  # which is then refused, like any evidence that is not finite
    if isinstance(main, UnscorableError) or not reading.comparison:
        return main, None
    return main, compare_with_sources(reading.comparison, detector, view, reading.trace)
