"""Labelled turns that call tools. No detector reads a call, so all that can be fitted on them is a threshold."""

from collections.abc import Iterator, Sequence

from rfs_guardrail.chat.formats import CALL_OPENERS
from rfs_guardrail.checks.calls.review import review_calls
from rfs_guardrail.errors import InputError, ProfileError
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import plain_trace
from rfs_guardrail.research.fitting.example import Example
from rfs_guardrail.scoring.assessor import Assessor
from rfs_guardrail.scoring.profile import CallFit, right_answers_needed
from rfs_guardrail.scoring.risk import fitted_risk
from rfs_guardrail.scoring.scorer import Scorer, windows


def calls_tool(record: Record) -> bool:
    """Whether a record's reply calls a tool, as far as that shows without a model."""
    if record.parsed_calls:
        return True
    try:
        return review_calls(record, plain_trace(record), CALL_OPENERS) is not None
    except InputError:
        return False


def measure_calls(scorer: Scorer, records: Sequence[Record]) -> Iterator[Example | None]:
    """Measure each turn as it is when served. There is None for one whose calls cannot be read."""
    for window in windows((f"record {record.id or record.question_key}", record) for record in records):
        for submission, measured in zip(window, scorer.measure(window), strict=True):
            yield Example(Record.of(submission.record), measured) if measured.calls else None


def fit_calls(assessor: Assessor, examples: Sequence[Example], false_alarm_rate: float) -> CallFit:
    """Keep the examiner's risks for the right calls. Nothing was fitted on them, so none has to be held out."""
    examined = [example for example in examples if example.measured.review.examination.log_odds]
    examiners = {str(example.measured.review.examination.examiner) for example in examined}
    if not examiners:
        raise ProfileError(
            "No examiner answered about the calls, and the exact checks have no threshold to set. "
            "Give --examiner a model that passes the entrance test. `rfs-guard eval` measures the checks alone."
        )
    if len(examiners) > 1:
        raise ProfileError(f"The calls had several examiners: {', '.join(sorted(examiners))}. Name one by --examiner.")
    # An exact finding flags a call at any threshold, so such a call says nothing about where to put it.
    right = [example.measured for example in examined if not example.wrong and not example.measured.findings]
    needed = max(right_answers_needed(false_alarm_rate), 1)
    if len(right) < needed:
        raise ProfileError(
            f"A false-alarm rate of {false_alarm_rate:g} needs {needed} right calls that pass the exact checks, and "
            f"there are {len(right)}. Add calls with `correct` set to true; 100 are advisable."
        )
    risks = sorted(fitted_risk(measured, assessor.profile_for(measured)) for measured in right)
    return CallFit(examiner=examiners.pop(), false_alarm_rate=false_alarm_rate, right_risks=tuple(risks))
