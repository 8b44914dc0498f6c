"""Judges: models that are asked short questions about another's text."""

import asyncio
import os
import re
from collections.abc import AsyncGenerator, Callable, Iterator, Sequence
from functools import partial
from itertools import starmap
from typing import NamedTuple

from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.chat.prompt import Prompt
from rfs_guardrail.decoding.batch import decode
from rfs_guardrail.decoding.completion import Completion
from rfs_guardrail.errors import GuardError, InputError, UnscorableError, UpstreamError
from rfs_guardrail.model.loading import load
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import answer_text
from rfs_guardrail.settings import RETRY_TEMPERATURE, DType, Sampling, Settings
from rfs_guardrail.text.answers.final import final_answer
from rfs_guardrail.threads import from_network, on_network
from rfs_guardrail.upstream.client import Upstream
from rfs_guardrail.upstream.reply import Reply
from rfs_guardrail.upstream.requests import chat_request, served_model

KEY_VARIABLE = "RFS_GUARD_JUDGE_KEY"
_BATCH_SIZE = 16
_CALLS_AT_ONCE = 4
# The first paragraph has the ruling.
_LOCAL_SAMPLING = Sampling(max_new_tokens=400, thinking_budget=256, stop=("\n\n",))
_RULING = re.compile(r"\W{0,9}(yes|no)[*_\"'` ]{0,4}(?:$|[.,:;!\n]| [-\u2013\u2014(])", re.IGNORECASE)
_LIST = re.compile(r"[*` ]*(?:(?:answer|steps?):?)?((?:[\d\s,*`\[\]]|and)++)\.?", re.IGNORECASE)


class Ruling(NamedTuple):
    """A judge's reply to one request, or why there is none."""

    text: str
    """The reply without its reasoning. Empty if it was cut off."""
    tokens: int = 0
    failure: GuardError | None = None


class Judge:
    """A model that answers short questions. One on a server thinks as it is wont to, and one here if it `thinks`."""

    def __init__(self, source: Reader | Upstream, *, thinks: bool = False) -> None:
        self._source, self._thinks = source, thinks
        self.name = source.card.name if isinstance(source, Reader) else on_network(served_model(source, "judge"))
        self.identity = self.name if isinstance(source, Reader) else f"{self.name}@{source.url}"

    def ask(self, requests: Sequence[str], seeds: Sequence[int | None] = ()) -> Iterator[Ruling]:
        """Yield a ruling for each request, in order. One with a seed is sampled, and any other decoded greedily.

        A failure that is not one request's own is raised, once the replies of its batch are out.
        """
        source = self._source
        base = _LOCAL_SAMPLING if isinstance(source, Reader) else Sampling()
        asked = [
            (text, base.model_copy(update={"temperature": 0.0 if seed is None else RETRY_TEMPERATURE, "seed": seed}))
            for text, seed in zip(requests, seeds or [None] * len(requests), strict=True)
        ]
        for start in range(0, len(asked), _BATCH_SIZE):
            batch = asked[start : start + _BATCH_SIZE]
            if isinstance(source, Reader):
                rulings = _local_rulings(source, batch, thinks=self._thinks)
            else:
                rulings = list(from_network(self._remote_rulings(source, batch)))
            yield from rulings
            for failure in (ruling.failure for ruling in rulings):
                if failure and not _affects_one_request(failure):
                    raise failure

    def relevant_steps(self, reasoning: Sequence[str], answer: Sequence[str]) -> tuple[list[set[int]] | None, int]:
        """Return the reasoning steps behind each answer step, or None if a reply is unreadable; and the tokens."""
        listing = "\n\n".join(f"[{number}] {text}" for number, text in enumerate(reasoning, 1))
        ask = "Which reasoning steps lead directly to this statement? Reply only with their numbers as a list, or []."
        requests = [f"Reasoning:\n{listing}\n\nStatement:\n{step}\n\n{ask}" for step in answer]
        replies = list(self.ask(requests))
        tokens = sum(reply.tokens for reply in replies)
        chosen = []
        for reply in replies:
            steps = numbers_in(reply.text, len(reasoning))
            if steps is None:
                return None, tokens
            chosen.append(steps)
        return chosen, tokens

    async def _remote_rulings(
        self, upstream: Upstream, batch: list[tuple[str, Sampling]]
    ) -> AsyncGenerator[Ruling, None]:
        slots = asyncio.Semaphore(_CALLS_AT_ONCE)

        async def call(text: str, sampling: Sampling) -> Ruling:
            reply, request = Reply(), chat_request(upstream, self.name, [{"role": "user", "content": text}], sampling)
            try:
                async with slots:
                    async for chunk in upstream.client.chunks(request):
                        reply.add(chunk)
            except UpstreamError as error:
                return Ruling("", failure=error)
            return Ruling(answer_text(Record.of(reply.record(reply.choices()[0], request))), sum(reply.usage))

        for ruling in await asyncio.gather(*starmap(call, batch)):
            yield ruling


def _local_rulings(reader: Reader, batch: list[tuple[str, Sampling]], *, thinks: bool) -> list[Ruling]:
    prompt_of: Callable[[str], Prompt] = reader.dialect.unthinking_prompt
    if thinks:
        prompt_of = partial(reader.dialect.prompt, arguments={"enable_thinking": True})
    replies = [Completion(reader, prompt_of(text), how, lean=True) for text, how in batch]
    for _ in decode(reader, replies, _BATCH_SIZE):
        pass
    return list(map(_ruling, replies))


def _ruling(reply: Completion) -> Ruling:
    assert reply.result
    trace, outcome = reply.result
    if isinstance(outcome, UnscorableError) and trace.flaw and outcome.cause in ("too_long", "out_of_memory"):
        return Ruling("", failure=outcome)
    return Ruling("" if trace.flaw else trace.text("answer"), len(reply.ids))


def _affects_one_request(failure: GuardError) -> bool:
    if isinstance(failure, UnscorableError):
        return failure.cause == "too_long"
    return isinstance(failure, UpstreamError) and failure.status in (400, 413, 422)


def judge_of(name: str, dtype: DType = "auto", device: str = "auto", *, trust: bool = False, number: int = 1) -> Judge:
    """Make a Judge from a model's name or folder, a URL, or MODEL@URL. Judge 2's key is in RFS_GUARD_JUDGE_KEY_2."""
    if remote := re.fullmatch(r"(?:(.+?)@)??(https?://.+)", name):
        key = os.environ.get(KEY_VARIABLE if number == 1 else f"{KEY_VARIABLE}_{number}")
        return Judge(Upstream(remote[2], remote[1], api_key=key))
    if "://" in name:
        raise InputError("A judge is a model's name, an http or https URL, or MODEL@URL.")
    return Judge(Reader(*load(name, dtype, device, trust_remote_code=trust), Settings()))


def yes_or_no(reply: str) -> bool | None:
    """Read a reply as yes, no or None. The word must stand alone, at the start or as the marked answer."""
    said = {ruling[1].lower() for text in (reply, final_answer(reply)[0]) if (ruling := _RULING.match(text))}
    return said.pop() == "yes" if len(said) == 1 else None


def numbers_in(reply: str, count: int) -> set[int] | None:
    """Read a reply's last line as a list of numbers from 1 to `count`. Return them as indices from 0, or None."""
    listed = _LIST.fullmatch(reply.strip().removesuffix("```").strip().rpartition("\n")[2][:2_000])
    if not listed:
        return None
    numbers = {int(number) for number in re.findall(r"\d+", listed[1])}
    if not numbers and "[]" not in "".join(listed[1].split()):
        return None
    return {number - 1 for number in numbers} if numbers <= {*range(1, count + 1)} else None
