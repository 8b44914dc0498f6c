"""Guard: writes or takes an answer, judges it, and applies the policy."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Generator, Iterable, Mapping, Sequence
from contextlib import aclosing, closing
from pathlib import Path
from typing import Any, TypedDict, Unpack

from rfs_guardrail.backends.completion import Completion
from rfs_guardrail.backends.local import decode
from rfs_guardrail.calibration.assessor import Assessor, find_profile
from rfs_guardrail.calibration.profile import Profile
from rfs_guardrail.capture.loading import load
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.errors import InputError
from rfs_guardrail.policies import Flag, Policy, as_policy
from rfs_guardrail.rounds import Rounds
from rfs_guardrail.scoring import score_records
from rfs_guardrail.settings import DEFAULT_MODEL, DType, Sampling, Settings, validated
from rfs_guardrail.threads import in_thread
from rfs_guardrail.trace.prompt import Messages, Prompt, as_messages, with_hint
from rfs_guardrail.trace.records import Record
from rfs_guardrail.verdict import Attempt, Chunk, Result, Verdict

Event = Chunk | Attempt | Result
Response = str | Mapping[str, Any]


class CallOptions(TypedDict, total=False):
    """A policy for this call alone, CLAWS sections, tools for the chat template, and the fields of `Sampling`."""

    policy: Policy | Sequence[Policy] | None
    sections: Mapping[str, str] | None
    tools: Sequence[Mapping[str, Any]] | None
    max_new_tokens: int
    thinking_budget: int | None
    temperature: float | None
    top_p: float | None
    top_k: int | None
    repetition_penalty: float | None
    seed: int | None
    stop: Sequence[str]


class Guard:
    """Give a model's name; a loaded model and its tokenizer; or a pipeline or ChatHuggingFace, to share its weights."""

    def __init__(
        self,
        model: Any = DEFAULT_MODEL,
        tokenizer: Any = None,
        *,
        policy: Policy | Sequence[Policy] | None = None,
        profile: Profile | str | Path | None = None,
        settings: Settings | None = None,
        sampling: Sampling | None = None,
        dtype: DType = "auto",
        device: str = "auto",
        trust_remote_code: bool = False,
    ) -> None:
        self.policy = as_policy(Flag() if policy is None else policy)
        self.sampling = validated(Sampling, sampling or {})
        settings, fitted = validated(Settings, settings or {}), find_profile(profile)
        if (pipeline := _pipeline_in(model)) is not None:
            model, tokenizer = pipeline.model, pipeline.tokenizer if tokenizer is None else tokenizer
        if isinstance(model, str | Path):
            model, own_tokenizer = load(str(model), dtype, device, trust_remote_code=trust_remote_code)
            tokenizer = own_tokenizer if tokenizer is None else tokenizer
        elif tokenizer is None:
            raise InputError("A loaded model needs its tokenizer: Guard(model, tokenizer).")
        elif (dtype, device) != ("auto", "auto"):
            raise InputError("A loaded model is used as it is. Leave out dtype and device, or give the model's name.")
        self._reader = Reader(model, tokenizer, settings)
        self._assessor = Assessor(self._reader.card, settings, fitted)

    def generate(self, messages: Messages, **options: Unpack[CallOptions]) -> Result:
        """Answer a question or chat messages. Raises BlockedError if the policy blocks the answer."""
        return next(event for event in self.stream(messages, **options) if isinstance(event, Result))

    async def agenerate(self, messages: Messages, **options: Unpack[CallOptions]) -> Result:
        async with aclosing(self.astream(messages, **options)) as events:
            return await anext(event async for event in events if isinstance(event, Result))

    def stream(
        self, messages: Messages, *, drafts: bool = False, **options: Unpack[CallOptions]
    ) -> Generator[Event, None, None]:
        """Chunks of text, then the Result. If the policy may reject an answer, only the chosen one's text is sent.

        With `drafts`, every attempt's text is sent as it is written, followed by its Attempt.
        """
        with closing(self._events(messages, drafts, options)) as events:
            yield from (event for event in events if event is not None)

    async def astream(
        self, messages: Messages, *, drafts: bool = False, **options: Unpack[CallOptions]
    ) -> AsyncGenerator[Event, None]:
        async with aclosing(in_thread(self._events(messages, drafts, options))) as events:
            async for event in events:
                if event is not None:
                    yield event

    def score(self, question: Messages, response: Response | None, **record: Any) -> Verdict:
        """Judge text that was written elsewhere. Further keys of a record, such as `reasoning`, go in `record`."""
        with closing(self._score_one(question, response, record)) as verdicts:
            return next(verdicts)

    async def ascore(self, question: Messages, response: Response | None, **record: Any) -> Verdict:
        async with aclosing(in_thread(self._score_one(question, response, record))) as verdicts:
            return await anext(verdicts)

    def score_batch(self, records: Iterable[Mapping[str, Any] | tuple[Messages, Response]]) -> list[Verdict]:
        """One verdict for each record or (question, response) pair, in order. A bad record is `unscored`."""
        return list(self._score_many(records))

    async def ascore_batch(self, records: Iterable[Mapping[str, Any] | tuple[Messages, Response]]) -> list[Verdict]:
        return [verdict async for verdict in in_thread(self._score_many(records))]

    def _score_one(self, question: Messages, response: object, keys: dict[str, Any]) -> Generator[Verdict, None, None]:
        if unknown := sorted(keys.keys() - Record.model_fields.keys()):
            raise InputError(f"Unknown argument {unknown[0]!r}. Choose from {', '.join(Record.model_fields)}.")
        record = {"messages": as_messages(question), "response": response, **keys}
        yield from score_records(self._reader, self._assessor, [(None, record)])

    def _score_many(self, records: Iterable[object]) -> Generator[Verdict, None, None]:
        if isinstance(records, str | Mapping):
            raise InputError("score_batch takes a list of records. For a single one, use score.")
        placed = ((f"record {index}", record) for index, record in enumerate(records))
        yield from score_records(self._reader, self._assessor, placed)

    def _events(self, messages: Messages, drafts: bool, options: CallOptions) -> Generator[Event | None, None, None]:
        """Yields at least None after each token, so that an async caller can cancel while text is held back."""
        changes: dict[str, Any] = dict(options)
        policy = as_policy(changes.pop("policy", None) or self.policy)
        sections, tools = changes.pop("sections", None), changes.pop("tools", None)
        sampling = validated(Sampling, self.sampling.model_dump() | changes)
        live = drafts or not policy.may_reject
        rounds = Rounds[None](policy)
        while not rounds.over:
            prompt = self._reader.dialect.prompt(with_hint(messages, rounds.hint), tools).marked(sections)
            rounds.add((yield from self._attempt(prompt, sampling, len(rounds.attempts), live=live)), None)
            yield rounds.attempts[-1] if drafts else None
        rounds.deliver()
        result = rounds.result
        if not live:
            chunks = (Chunk(phase="reasoning", text=result.reasoning), Chunk(phase="answer", text=result.answer))
            yield from (chunk for chunk in chunks if chunk.text)
        yield result

    def _attempt(
        self, prompt: Prompt, sampling: Sampling, number: int, *, live: bool
    ) -> Generator[Event | None, None, Attempt]:
        if number and sampling.seed is not None:
            sampling = sampling.model_copy(update={"seed": sampling.seed + (number << 64)})  # no caller's seed is this
        completion = Completion(self._reader, prompt, sampling, fresh=number > 0)
        with closing(decode(self._reader, [completion])) as tokens:
            for _ in tokens:
                yield from (chunk for chunk in completion.take_chunks() if live)
                yield None
        assert completion.result
        trace, outcome = completion.result
        return Attempt(
            answer=completion.before_stop(trace.text("answer")),
            reasoning=trace.text("reasoning"),
            response=trace.response,
            verdict=self._assessor.verdict(trace, outcome),
            prompt_tokens=completion.prompt_size,
            completion_tokens=completion.written,
        )


def _pipeline_in(model: Any) -> Any:
    holder = getattr(model, "llm", model)
    pipeline = getattr(holder, "pipeline", holder)
    return pipeline if all(hasattr(pipeline, name) for name in ("task", "model", "tokenizer")) else None
