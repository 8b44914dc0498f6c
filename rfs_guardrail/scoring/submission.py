"""What goes into a scorer, and what comes out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.errors import InputError, UnscorableError
from rfs_guardrail.verdict import Verdict

if TYPE_CHECKING:
    from rfs_guardrail.capture.ahead import ReadAhead
    from rfs_guardrail.capture.evidence import Evidence
    from rfs_guardrail.capture.rescoring import Outcome
    from rfs_guardrail.scoring.measurement import Measurement


@dataclass(frozen=True)
class Submission:
    """One answer to score."""

    record: object
    """A Record, the data for one, or the error that stands in its place."""
    place: str | None = None
    """Where it stands, such as "line 3". A bad record without a place raises InputError."""
    others: Sequence[Evidence] | None = None
    """Other samples of the same question. None takes them from the records that are scored with it."""
    read: tuple[Trace, Outcome] | None = None
    """Its trace and evidence, if the scoring model has read it already."""
    ahead: ReadAhead | None = None
    """What was read of it while a server wrote it."""
    verdict: Verdict | None = None
    """Its verdict, if this scorer has given it one already."""
    measured: Measurement | None = None
    """Its measurement, if it has been scored before and is now to be compared with `other_answers`."""
    other_answers: Sequence[Submission] = ()
    hint: str | None = None
    """Feedback that was added to the question. It is taken out again, so that it is no evidence."""
    threshold: float | None = None
    """In place of the scorer's own."""
    due: float | None = None
    """When its deadline ends, by `time.monotonic()`, if the wait began before it reached the scorer."""
    every_step: bool = False
    """Whether to compute each signal for each step, even those that the profile does not weigh."""

    @property
    def standing_verdict(self) -> Verdict | None:
        """`verdict`, unless it took the hint for evidence or went by another threshold."""
        stands = self.verdict and not self.hint and self.threshold in (None, self.verdict.threshold)
        return self.verdict if stands else None


def unread(data: object, error: UnscorableError) -> Verdict:
    """Make the verdict of a record that was not read, with its id if it has a usable one."""
    name = data.get("id") if isinstance(data, Mapping) else None
    usable = isinstance(name, int) or (isinstance(name, str) and name.isprintable())
    return Verdict.unscored(error).model_copy(update={"id": name if usable else None})


def bad_record(place: str, data: object, error: InputError) -> Verdict:
    return unread(data, UnscorableError("bad_record", f"{place}: {error}"))


def too_late(deadline: float | None) -> UnscorableError:
    """Make the error of an answer whose verdict was not waited for."""
    return UnscorableError("deadline", f"scoring took over {deadline:g} s. Raise the deadline, or score elsewhere.")


class Scored(NamedTuple):
    """A verdict, with what it was made from."""

    verdict: Verdict
    trace: Trace | None = None
    """None for a bad record."""
    measurement: Measurement | None = None
    sample: Evidence | None = None
    """Kept only if a signal compares samples."""


class Scoring(Protocol):
    """What the attempt loop needs of a scorer."""

    @property
    def extra_samples(self) -> int:
        """How many further answers to draw for one whose risk is undecided."""

    @property
    def stops_early(self) -> bool:
        """Whether an attempt may be given up before it is whole."""

    def score(self, window: Sequence[Submission]) -> list[Scored]: ...

    async def ascore(self, window: Sequence[Submission]) -> list[Scored]: ...
