"""Evidence for text that was written elsewhere: one forward pass, shared by several traces where that is possible."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass

import torch

from rfs_guardrail.capture.details import Details
from rfs_guardrail.capture.evidence import Evidence, measure
from rfs_guardrail.capture.plan import CapturePlan
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.capture.reliance import roles_of
from rfs_guardrail.capture.sequences import WholeCapture
from rfs_guardrail.capture.tap import Tap
from rfs_guardrail.errors import InputError, UnscorableError
from rfs_guardrail.model.devices import working_on
from rfs_guardrail.model.memory import memory_watched
from rfs_guardrail.trace.prompt import shared_length
from rfs_guardrail.trace.tokens import PromptTokens, TokenLabels, encode_prompt, encode_response
from rfs_guardrail.trace.trace import Trace

_UNLIKELY_END = 0.01
_LOGIT_ROWS = 128

Outcome = Evidence | UnscorableError


@dataclass(frozen=True)
class _Job:
    index: int
    trace: Trace
    prompt: PromptTokens
    response: list[int]
    labels: TokenLabels

    @property
    def size(self) -> int:
        return len(self.prompt.ids) + len(self.response)


def rescore(reader: Reader, traces: Sequence[Trace], plan: CapturePlan | None = None) -> Iterator[tuple[int, Outcome]]:
    """Each trace's index with its outcome, in the order in which they finish."""
    jobs = []
    for index, trace in enumerate(traces):
        try:
            jobs.append(_encode(reader, index, trace))
        except UnscorableError as error:
            yield index, error
        except InputError as error:
            yield index, UnscorableError("bad_record", str(error))
    if jobs:
        with reader.tap(plan) as tap:
            yield from _run(reader, tap, plan or reader.plan, sorted(jobs, key=lambda job: job.prompt.ids))


def _encode(reader: Reader, index: int, trace: Trace) -> _Job:
    if not trace.scorable:
        raise trace.error()
    if huge := reader.huge(trace.prompt.text + trace.response, min(reader.context, reader.settings.max_tokens)):
        raise huge
    prompt, labels = encode_prompt(reader.tokenizer, trace.prompt), reader.labels()
    job = _Job(index, trace, prompt, encode_response(reader.tokenizer, trace, prompt.ids, labels), labels)
    if excess := reader.excess(job.size, len(trace.steps)):
        raise excess
    if not job.response:
        raise trace.error()
    return job


def _run(reader: Reader, tap: Tap, plan: CapturePlan, jobs: list[_Job]) -> Iterator[tuple[int, Outcome]]:
    """A batch that runs out of memory is tried one by one. Later captures may inherit from it, so they start anew."""
    while jobs:
        done, failed, error = yield from _until_failure(reader, tap, plan, jobs)
        for job in jobs[done : done + failed]:
            yield from [(job.index, error)] if error and len(jobs) == 1 else _run(reader, tap, plan, [job])
        jobs = jobs[done + failed :]


def _until_failure(
    reader: Reader, tap: Tap, plan: CapturePlan, jobs: list[_Job]
) -> Generator[tuple[int, Outcome], None, tuple[int, int, UnscorableError | None]]:
    """Returns how many jobs are done, and how many after them failed. By then their tensors are gone."""
    done = 0
    for batch in _batches(reader, plan, jobs, packs=tap.packs):
        tokens, steps = sum(job.size for job, _ in batch), max(len(job.trace.steps) for job, _ in batch)
        need = reader.host_bytes(tokens, sum(capture.keep for _, capture in batch), steps, plan)
        try:
            with working_on(tap.device_types), memory_watched(tokens, need):
                found = _read(reader, tap, batch)
        except UnscorableError as error:
            return done, len(batch), UnscorableError(error.cause, error.detail)
        yield from ((job.index, evidence) for (job, _), evidence in zip(batch, found, strict=True))
        done += len(batch)
    return done, 0, None


def _batches(
    reader: Reader, plan: CapturePlan, jobs: list[_Job], *, packs: bool
) -> Iterator[list[tuple[_Job, WholeCapture]]]:
    """Jobs are sorted by prompt, so each shares the most with its neighbours."""
    batch: list[tuple[_Job, WholeCapture]] = []
    source, shared, size = None, 0, 0
    for job, following in zip(jobs, [*jobs[1:], None], strict=False):
        if batch and (not packs or size + job.size - shared > reader.settings.batch_tokens):
            yield batch
            batch, size = [], 0
        totals = reader.totals(job.prompt, job.labels, plan)
        prompt = job.trace.prompt
        roles = roles_of(reader.tokenizer, prompt, job.prompt, job.response) if prompt.passages else None
        capture = WholeCapture(totals, Details(plan.details, reader.card, roles), len(job.trace.steps))
        if source is not None and shared:
            capture.inherit(source, shared)
        batch.append((job, capture))
        size += job.size - shared
        # The prompt's last token is always read, since it predicts the response's first.
        shared = shared_length(job.prompt.ids[:-1], following.prompt.ids[:-1]) if packs and following else 0
        if shared > capture.position:
            source, capture.keep = capture.kept, shared
    if batch:
        yield batch


@torch.inference_mode()
def _read(reader: Reader, tap: Tap, batch: list[tuple[_Job, WholeCapture]]) -> list[Evidence]:
    finals = tap.forward([(capture, (job.prompt.ids + job.response)[capture.position :]) for job, capture in batch])
    found = []
    for (job, capture), final in zip(batch, finals, strict=True):
        predictors = final[-len(job.response) - 1 : -1].split(_LOGIT_ROWS)
        targets = torch.tensor(job.response, device=final.device).split(_LOGIT_ROWS)
        for number, (states, tokens) in enumerate(zip(predictors, targets, strict=True)):
            logits = tap.logits(states)
            capture.details.see_logits(number * _LOGIT_ROWS, logits, tap.lens)
            capture.totals.measures.append(measure(logits, tokens.to(logits.device)))
        trace = job.trace
        if not trace.end_known and job.response[-1] not in reader.end_ids:
            ending = tap.logits(final[-1:])[0].softmax(0, dtype=torch.float32)[list(reader.end_ids)].sum()
            trace = trace.model_copy(update={"flaw": "truncated"}) if ending < _UNLIKELY_END else trace
        found.append(capture.totals.evidence(trace, job.response, capture.details.found(trace, job.labels)))
    return found
