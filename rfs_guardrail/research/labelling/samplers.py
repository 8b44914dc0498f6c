"""Draws many answers at once: with the model in this process, or from a server."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncGenerator, Generator, Iterable, Iterator
from contextlib import aclosing
from itertools import islice
from typing import NamedTuple

from rfs_guardrail.capture.evidence import Evidence
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.capture.rescoring import Outcome
from rfs_guardrail.capture.store import EvidenceStore
from rfs_guardrail.chat.context import with_context
from rfs_guardrail.chat.prompt import as_messages
from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.decoding.batch import decode
from rfs_guardrail.decoding.completion import Completion
from rfs_guardrail.errors import InputError, UnscorableError
from rfs_guardrail.guarding.models import resampled_locally
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import prompt_of
from rfs_guardrail.settings import RETRY_TEMPERATURE, Sampling
from rfs_guardrail.threads import from_network, on_network
from rfs_guardrail.upstream.client import Upstream
from rfs_guardrail.upstream.reply import Reply
from rfs_guardrail.upstream.requests import chat_request, scoring_fields, served_model
from rfs_guardrail.upstream.wire import Json

_log = logging.getLogger("rfs_guardrail")


class Order(NamedTuple):
    """One sample to draw."""

    name: str
    question: Record
    seed: int


class LocalSampler:
    """Samples in batches, and saves each answer's evidence."""

    def __init__(self, reader: Reader, store: EvidenceStore) -> None:
        self.model = reader.card.name
        self._reader, self._store = reader, store

    def draw(self, orders: Iterable[Order], sampling: Sampling, width: int) -> Generator[tuple[str, Json], None, None]:
        """Yield each sample's name with its keys for the file, as it ends."""
        reader, names = self._reader, dict[Completion, str]()
        varied = resampled_locally(sampling, reader, 1) if sampling.temperature is None else sampling

        def start(order: Order) -> Completion:
            prompt = prompt_of(order.question, reader.dialect)
            completion = Completion(reader, prompt, varied.model_copy(update={"seed": order.seed}))
            names[completion] = order.name
            return completion

        for batch in decode(reader, map(start, orders), width):
            for completion in batch:
                if completion.result:
                    name = names.pop(completion)
                    yield name, self._stored(name, *completion.result) | {"tokens": completion.written}

    def _stored(self, name: str, trace: Trace, outcome: Outcome) -> Json:
        if isinstance(outcome, Evidence):
            self._store.put(outcome, self._reader.dtype)
        elif outcome.cause == "out_of_memory":
            raise UnscorableError(outcome.cause, "lower the batch size and run again. Finished samples are kept.")
        elif outcome.cause == "too_long":
            _log.warning("The sample %a cannot be checked: %s", name, outcome.detail)
        return {
            "prompt": trace.prompt.text,
            "response": trace.response,
            "finish_reason": "length" if trace.flaw == "truncated" else "stop",
            "evidence": self._store.folder.name,
        }


class ServerSampler:
    """Samples through an upstream, and keeps the log-probabilities that it gives."""

    def __init__(self, upstream: Upstream) -> None:
        self.model = on_network(served_model(upstream, "default"))
        self._upstream = upstream

    def draw(self, orders: Iterable[Order], sampling: Sampling, width: int) -> Generator[tuple[str, Json], None, None]:
        return from_network(self._drawn(iter(orders), sampling, width))

    async def _drawn(
        self, orders: Iterator[Order], sampling: Sampling, width: int
    ) -> AsyncGenerator[tuple[str, Json], None]:
        running: set[asyncio.Task[tuple[str, Json]]] = set()
        try:
            while running := running | {
                asyncio.create_task(self._one(o, sampling)) for o in islice(orders, width - len(running))
            }:
                done, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
                for task in sorted(done, key=lambda task: task.exception() is not None):  # keep what there is
                    yield task.result()
        finally:
            for task in running:
                task.cancel()

    async def _one(self, order: Order, sampling: Sampling) -> tuple[str, Json]:
        question = order.question
        if not (question.messages or question.question):
            raise InputError(f"{order.name} has only a rendered prompt, and a server needs a `question` or `messages`.")
        messages = as_messages(with_context(question.messages or question.question or "", question.context))
        fields = {"tools": question.offered_tools, "chat_template_kwargs": question.template_arguments}
        request = chat_request(self._upstream, self.model, messages, sampling, **fields)
        request = {"temperature": RETRY_TEMPERATURE} | request | {"seed": order.seed % 2**31}
        reply = Reply()
        async with aclosing(self._upstream.client.chunks(request, scoring_fields(request, None))) as chunks:
            async for chunk in chunks:
                reply.add(chunk)
        record = Record.of(reply.record(reply.choices()[0], request))
        written = record.model_dump(
            include={"response", "reasoning", "finish_reason", "tool_calls", "logprobs"}, exclude_none=True
        )
        return order.name, written | {"tokens": reply.usage.completion_tokens}
