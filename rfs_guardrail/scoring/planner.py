"""Decides what the reader has to read of an answer, and through how many layers."""

from dataclasses import replace

from rfs_guardrail.capture.plan import CapturePlan
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.capture.reliance import layers_needed
from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.grounding.comparison import Comparison, always_narrowed, comparison_of
from rfs_guardrail.checks.grounding.detector import GroundingDetector
from rfs_guardrail.checks.sorting.survey import Exchange, survey
from rfs_guardrail.errors import UnscorableError
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import trace_of
from rfs_guardrail.scoring.readings import Reading
from rfs_guardrail.scoring.submission import Submission


class Planner:
    """Plans the readings of one scorer, whose signals and profiles need `needed`.

    With `shallow`, a grounded verdict rests on the detector and the checks alone, so late layers can be left out.
    """

    def __init__(self, reader: Reader, needed: CapturePlan, detector: GroundingDetector, *, shallow: bool) -> None:
        self.reader, self.needed, self.detector = reader, needed, detector
        self.full = replace(needed, details=needed.details | {"alternatives"})
        """For text that was written elsewhere. A second opinion needs the tokens that the reader expected."""
        layers = layers_needed(reader.card) if shallow else None
        self._shallow = CapturePlan(all_heads=False, layers=layers) if layers else self.full

    def comparison(self, exchange: Exchange, trace: Trace) -> Comparison | None:
        """Set a grounded answer beside its sources. None for any other. Raises UnscorableError past the limits."""
        if exchange.kind != "grounded" or exchange.chat.found_nothing or not trace.scorable:
            return None
        return comparison_of(exchange, trace, self.reader)

    def reading(
        self, record: Record, trace: Trace, exchange: Exchange, submission: Submission
    ) -> tuple[Reading, CapturePlan]:
        """Return what is to be read of a whole answer, and how."""
        known = submission.read[1] if submission.read else None
        try:
            comparison = self.comparison(exchange, trace)
        except UnscorableError as error:
            return Reading(trace, error), self.full
        reading = Reading(trace, known, comparison, submission.ahead)
        return reading, self._plan(record, reading)

    def anticipate(self, record: Record) -> tuple[list[Trace], CapturePlan] | None:
        """Return what will have to be read of an unfinished record, and how. None if it is too early to tell."""
        trace = trace_of(record, self.reader.dialect)
        if trace.flaw == "not_text":
            raise trace.error()
        exchange = survey(record, trace).exchange()
        if not trace.scorable:
            return None if always_narrowed(exchange.chat.sources) else ([trace], self.full)
        reading = Reading(trace, None, self.comparison(exchange, trace))
        if reading.comparison and reading.comparison.narrowed:  # the parts that are read depend on the whole answer
            return None
        return reading.traces(self.detector), self._plan(record, reading)

    def _plan(self, record: Record, reading: Reading) -> CapturePlan:
        """Leave out layers only for a caller who gave a `context`: others may count on signals such as perplexity."""
        trace, comparison = reading.trace, reading.comparison
        only_the_view = comparison is not None and comparison.view.response == trace.response and trace.end_known
        return self._shallow if only_the_view and record.context and reading.known is None else self.full
