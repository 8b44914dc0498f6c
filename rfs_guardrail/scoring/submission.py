"""What goes into a scorer, and what the attempt loop gets from one. Nothing here loads torch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.errors import InputError, UnscorableError
from rfs_guardrail.verdict import Verdict

if TYPE_CHECKING:
    from rfs_guardrail.capture.evidence import Evidence
    from rfs_guardrail.capture.rescoring import Outcome
    from rfs_guardrail.checks.examining.examiner import Replies
    from rfs_guardrail.scoring.measurement import Measurement
    from rfs_guardrail.scoring.reading_along.partial_reading import PartialReading


@dataclass
class Notes:
    """What is kept from one scoring of a growing answer to the next, so that no work is done twice."""

    replies: Replies = field(default_factory=dict)
    risks: dict[tuple[int, str], float] = field(default_factory=dict)
    """The risks at which claims were cleared, by their offsets in the answer and their texts. These risks stand."""
    reading: PartialReading | None = None


@dataclass(frozen=True)
class Submission:
    """A record to measure, with what has been read of it already."""

    record: object
    """A Record, the data for one, or the error that stands in its place."""
    place: str | None = None
    """Where it stands, such as "line 3". A bad record without a place raises InputError."""
    others: Sequence[Evidence] | None = None
    """What was read of other samples of the question. None takes them from the records that are measured with it."""
    read: tuple[Trace, Outcome] | None = None
    """Its trace and evidence, if the reader has read all of it."""
    ahead: PartialReading | None = None
    """What was read of it while a server wrote it."""
    hint: str | None = None
    """Feedback that was added to the question. It is taken out again, so that it is no evidence."""
    notes: Notes | None = None
    unfinished: bool = False
    """Whether it has only the first sentences of an answer that goes on."""


class Scored(NamedTuple):
    """A verdict, with the text that it is about."""

    verdict: Verdict
    trace: Trace | None = None
    """None for a bad record."""
    measurement: Measurement | None = None
    """None if the verdict was made elsewhere."""


class Scoring(Protocol):
    """What the attempt loop needs of a scorer, whether it is in this process or not."""

    @property
    def extra_samples(self) -> int:
        """How many further answers to draw for one whose risk is undecided."""

    @property
    def stops_early(self) -> bool:
        """Whether an attempt may be given up before it is whole."""

    @property
    def keeps_notes(self) -> bool:
        """Whether it heeds a submission's notes, and so can score an answer again and again as that grows."""

    def score(self, window: Sequence[Submission], threshold: float | None = None) -> list[Scored]:
        """Measure and judge a few records."""

    async def ascore(self, window: Sequence[Submission], threshold: float | None = None) -> list[Scored]: ...

    def judge(self, measurement: Measurement, threshold: float | None = None) -> Verdict:
        """Give the verdict of a Measurement that this scorer has made."""

    def split(self, submission: Submission) -> Trace | None:
        """Split a record's response into steps, without reading it. None for a bad record."""


def id_in(data: object) -> str | int | None:
    """Return the id in the data of a record that could not be read, if it has a usable one."""
    name = data.get("id") if isinstance(data, Mapping) else None
    if isinstance(name, int) or (isinstance(name, str) and name.isprintable()):
        return name
    return None


def bad_record(place: str, error: InputError) -> UnscorableError:
    return UnscorableError("bad_record", f"{place}: {error}")


def too_late(deadline: float | None) -> UnscorableError:
    """Make the error of an answer whose verdict was not waited for."""
    return UnscorableError("deadline", f"scoring took over {deadline:g} s. Raise the deadline, or score elsewhere.")
