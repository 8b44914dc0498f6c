"""A short trial of the tap on the model at hand: how far it is from eager attention, and how fast."""

import time
from collections.abc import Callable
from contextlib import closing
from statistics import median
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rfs_guardrail.capture.evidence import Evidence
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.capture.rescoring import rescore
from rfs_guardrail.chat.tokens import encode_prompt
from rfs_guardrail.chat.trace import Trace, from_steps
from rfs_guardrail.decoding.batch import decode
from rfs_guardrail.decoding.completion import Completion
from rfs_guardrail.errors import UnscorableError
from rfs_guardrail.model.anatomy import input_device
from rfs_guardrail.model.devices import device_types, working_on
from rfs_guardrail.model.memory import memory_watched
from rfs_guardrail.model.shadow import shadow
from rfs_guardrail.settings import Sampling

_QUESTION = "A baker makes 12 trays of 8 rolls, and sells 70 rolls. How many are left? Explain each step."
_STEPS = (
    "Each tray holds 8 rolls, and there are 12 trays, so the baker starts the day with 12 times 8 rolls.",
    "Ten trays make 80 rolls and two more make 16, which is 96 rolls in all.",
    "Of those, 70 are sold. Taking 70 from 96 leaves 26.",
    "As a check, 26 and 70 add up to 96 again.",
    "The baker has 26 rolls left.",
)
_WRITTEN = 8
_TIMING_SECONDS = 2.0
_MOST_TIMINGS = 5


class Differences(NamedTuple):
    """The largest differences from eager attention. Both are between shares, so they lie from 0 to 1."""

    attention: float
    """In the share of its attention that any head gives from one step to another."""
    probability: float
    """In the probability of any token that was read or written."""


class Speeds(NamedTuple):
    """Tokens a second, on a text of `tokens`."""

    tokens: int
    reading: float
    plain: float
    """For a forward pass without the tap."""
    writing: float | None
    """None if the model stopped too soon to tell."""


class Trial:
    """Has a reader read and write a fixed example. Raises UnscorableError if it cannot."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._prompt = reader.dialect.unthinking_prompt(_QUESTION)
        markers = reader.dialect.markers(self._prompt)
        self._traces = [from_steps(self._prompt, steps, markers) for steps in (_STEPS, _STEPS[-2:])]
        self._evidence = self._read(self._traces)  # together, so that they share a pass and their prompt
        self._written, self._logprobs, self._seconds = self._write()

    def differences(self) -> Differences | None:
        """Compare with the same weights under eager attention. None if it gives no weights, or overflows."""
        eager, attention, probability = self._shadow("eager"), [], []
        for evidence in self._evidence:
            tokens = evidence.tokens
            logprobs, weights = _plain_pass(eager, self._ids(evidence), len(tokens["id"]), attention=True)
            if len(weights) != sum(evidence.card.heads):  # a model's own code may not hand them out
                return None
            members = ((tokens["step"] == torch.arange(evidence.steps)[:, None]) & tokens["pooled"]).float()
            apart = evidence.between_steps("sum") - members @ weights @ members.T
            attention.append((apart / members.sum(1, keepdim=True).clamp_min(1)).flatten())
            probability.append(tokens["logprob"].exp() - logprobs.exp())
        if self._logprobs:
            logprobs, _ = _plain_pass(eager, self._written, len(self._logprobs))
            probability.append(torch.tensor(self._logprobs).exp() - logprobs.exp())
        largest = torch.stack([torch.cat(parts).abs().max() for parts in (attention, probability)])
        return Differences(*largest.tolist()) if largest.isfinite().all() else None

    def speeds(self) -> Speeds:
        config, evidence = self._reader.model.config.get_text_config(), self._evidence[0]
        plain = self._shadow(getattr(config, "_attn_implementation", None) or "sdpa")
        ids, count = self._ids(evidence), len(evidence.tokens["id"])
        tapped = _least_seconds(lambda: self._read(self._traces[:1]))
        untapped = _least_seconds(lambda: _plain_pass(plain, ids, count))
        writing = 1 / median(self._seconds[1:]) if len(self._seconds) > 1 else None  # the first step reads the prompt
        return Speeds(len(ids), len(ids) / tapped, len(ids) / untapped, writing)

    def _shadow(self, attention: str) -> Any:
        with working_on(device_types(self._reader.model)):
            return shadow(self._reader.model, attention)

    def _ids(self, evidence: Evidence) -> list[int]:
        return [*encode_prompt(self._reader.tokenizer, evidence.trace.prompt).ids, *evidence.tokens["id"].tolist()]

    def _read(self, traces: list[Trace]) -> list[Evidence]:
        self._reader.prefixes.clear()  # so that all of the text is read, and timed
        found = []
        for _, outcome in sorted(rescore(self._reader, traces), key=lambda item: item[0]):
            if isinstance(outcome, UnscorableError):
                raise outcome
            outcome.check_finite()
            found.append(outcome)
        return found

    def _write(self) -> tuple[list[int], list[float], list[float]]:
        """Return the ids with the prompt's, each written token's log-probability, and each one's seconds."""
        completion = Completion(self._reader, self._prompt, Sampling(temperature=0, max_new_tokens=_WRITTEN + 1))
        logprobs, seconds, start = list[float](), list[float](), time.perf_counter()
        with closing(decode(self._reader, [completion])) as steps:
            for _ in steps:
                if completion.written > len(logprobs):
                    logprobs.append(completion.last_logprob)
                    seconds.append(time.perf_counter() - start)
                if len(logprobs) == _WRITTEN:
                    break
                start = time.perf_counter()
        error = completion.result[1] if completion.result else None
        if isinstance(error, UnscorableError) and error.cause in ("not_finite", "out_of_memory"):
            raise error
        return completion.ids, logprobs, seconds


@torch.inference_mode()
def _plain_pass(model: Any, ids: list[int], count: int, *, attention: bool = False) -> tuple[Tensor, Tensor]:
    """Return the log-probabilities of the last `count` tokens and, if asked, `[heads, count, count]` among them."""
    with working_on(device_types(model)), memory_watched(len(ids)):
        row = torch.tensor([ids], device=input_device(model))
        output = model(input_ids=row, use_cache=False, output_attentions=attention, logits_to_keep=count + 1)
        logprobs = output.logits[0, -count - 1 : -1].log_softmax(-1, dtype=torch.float32)
        chosen = logprobs.gather(1, row[0, -count:, None].to(logprobs.device))[:, 0].cpu()
        layers = [layer for layer in output.attentions or () if layer is not None] if attention else []
        weights = [layer[0, :, -count:, len(ids) - count : len(ids)].float().cpu() for layer in layers]
    return chosen, torch.cat(weights) if weights else torch.zeros(0, count, count)


def _least_seconds(work: Callable[[], object]) -> float:
    times = list[float]()
    while sum(times) < _TIMING_SECONDS and len(times) < _MOST_TIMINGS:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)
