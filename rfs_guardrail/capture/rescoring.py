"""Evidence for text that was written elsewhere: one forward pass, shared by several traces where that is possible."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch

from rfs_guardrail.capture.encoded import EncodedTrace
from rfs_guardrail.capture.evidence import Evidence
from rfs_guardrail.capture.plan import CapturePlan
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.capture.sequences import KeyValues
from rfs_guardrail.capture.tap import Tap
from rfs_guardrail.capture.text import TextCapture, encode, read_together
from rfs_guardrail.chat.prompt import shared_length
from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.errors import UnscorableError
from rfs_guardrail.model.devices import working_on
from rfs_guardrail.model.memory import memory_watched

Outcome = Evidence | UnscorableError


class HeadStart(Protocol):
    """What was read of a text while it was being written."""

    goes_on: bool
    """Whether the text is still unfinished."""

    def claim(self, text: EncodedTrace, plan: CapturePlan) -> TextCapture | None:
        """Return the capture that has read the start of a text, set to read the rest; or None."""


@dataclass
class _Job:
    index: int
    text: EncodedTrace
    ahead: HeadStart | None
    caches: bool = True
    """Whether it uses the reader's cache of prefixes, and adds to it."""

    @property
    def reusable(self) -> int:
        """How many of its tokens a later prompt may begin with. Templates drop the reasoning of earlier turns."""
        only_prompt = self.text.trace.reasoning_steps or (self.ahead and self.ahead.goes_on)
        return len(self.text.prompt.ids) if only_prompt else self.text.size


def rescore(
    reader: Reader,
    traces: Sequence[Trace],
    plan: CapturePlan | None = None,
    ahead: Mapping[int, HeadStart] | None = None,
) -> Iterator[tuple[int, Outcome]]:
    """Yield each trace's index with its outcome, as they finish. `ahead` has, by index, what was read beforehand."""
    jobs = []
    for index, trace in enumerate(traces):
        try:
            if not trace.scorable or not (text := encode(reader, trace)).response:
                raise trace.error()
            jobs.append(_Job(index, text, (ahead or {}).get(index)))
        except UnscorableError as error:
            yield index, error
    if jobs:
        with reader.tap(plan) as tap:
            yield from _run(reader, tap, plan or reader.plan, sorted(jobs, key=lambda job: job.text.prompt.ids))


def _run(reader: Reader, tap: Tap, plan: CapturePlan, jobs: list[_Job]) -> Iterator[tuple[int, Outcome]]:
    """Read the jobs. A batch that runs out of memory is tried one by one, with no cache in the way.

    Later captures may inherit from such a batch, so they start anew.
    """
    while jobs:
        done, failed, error = yield from _until_failure(reader, tap, plan, jobs)
        for job in jobs[done : done + failed]:
            if error and len(jobs) == 1 and not (job.caches and reader.prefixes.limit):
                yield job.index, error
            else:
                reader.prefixes.clear()
                yield from _run(reader, tap, plan, [_Job(job.index, job.text, None, caches=False)])
        jobs = jobs[done + failed :]


def _until_failure(
    reader: Reader, tap: Tap, plan: CapturePlan, jobs: list[_Job]
) -> Generator[tuple[int, Outcome], None, tuple[int, int, UnscorableError | None]]:
    """Returns how many jobs are done, and how many after them failed. By then their tensors are gone."""
    done = 0
    for batch in _batches(reader, plan, jobs, packs=tap.packs):
        captures = [capture for _, capture in batch]
        tokens, steps = sum(job.text.size for job, _ in batch), max(len(job.text.trace.steps) for job, _ in batch)
        need = reader.host_bytes(tokens, sum(capture.keep for capture in captures), steps, plan)
        try:
            with working_on(tap.device_types), memory_watched(tokens, need), torch.inference_mode():
                read_together(tap, captures)
                found = [capture.evidence(tap) for capture in captures]
                for job, capture in batch:
                    reader.prefixes.put(job.text.ids[: capture.keep * job.caches], capture.kept)
        except UnscorableError as error:
            return done, len(batch), UnscorableError(error.cause, error.detail)
        yield from ((job.index, evidence) for (job, _), evidence in zip(batch, found, strict=True))
        done += len(batch)
    return done, 0, None


def _batches(
    reader: Reader, plan: CapturePlan, jobs: list[_Job], *, packs: bool
) -> Iterator[list[tuple[_Job, TextCapture]]]:
    """Group jobs into passes. They are sorted by prompt, so each shares the most with its neighbours."""
    batch: list[tuple[_Job, TextCapture]] = []
    source: KeyValues = {}
    shared, size, cache = 0, 0, reader.prefixes
    for job, following in zip(jobs, [*jobs[1:], None], strict=False):
        text = job.text
        if batch and (not packs or size + text.size - shared > reader.settings.batch_tokens):
            yield batch
            batch, size = [], 0
        capture = job.ahead.claim(text, plan) if job.ahead else None
        asks = job.caches and (capture is None or capture.in_prompt)
        # The prompt's last token is always read, since it predicts the response's first.
        cached, length = cache.find(text.prompt.ids[:-1], plan.layers) if asks else ({}, 0)
        source, length = (source, shared) if shared > length else (cached, length)
        if capture is None or capture.position < length:
            capture = TextCapture(reader, plan, text)
            capture.inherit(source, length)
        else:
            source = capture.kept
        if job.caches and 2 * shared < text.size:  # otherwise its neighbour's entry serves
            kept = sum(other.keep for _, other in batch)
            capture.keep = next((n for n in (job.reusable, len(text.prompt.ids)) if cache.takes(n, beside=kept)), 0)
        batch.append((job, capture))
        size += text.size - capture.position
        shared = shared_length(text.prompt.ids[:-1], following.text.prompt.ids[:-1]) if packs and following else 0
        if shared > capture.position:
            source, capture.keep = capture.kept, max(capture.keep, shared)
    if batch:
        yield batch
