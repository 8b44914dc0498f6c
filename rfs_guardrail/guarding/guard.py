"""Guard: writes or takes an answer, judges it, and applies the policy."""

import os
from collections.abc import AsyncGenerator, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing, closing
from pathlib import Path
from typing import Any, Self, Unpack

from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.chat.prompt import Messages
from rfs_guardrail.errors import InputError
from rfs_guardrail.guarding.examiners import as_examiner, examiners_for
from rfs_guardrail.guarding.loop import AttemptLoop
from rfs_guardrail.guarding.models import Call, CallOptions, LocalWriter, ServerWriter
from rfs_guardrail.guarding.writer import Writer
from rfs_guardrail.model.loading import load
from rfs_guardrail.policies import Flag, Policy, as_policy
from rfs_guardrail.records.record import Given, Response, check_many, single_record
from rfs_guardrail.scoring.measurement import Measurement
from rfs_guardrail.scoring.profile import Profile, find_profile
from rfs_guardrail.scoring.scorer import Scorer
from rfs_guardrail.scoring.submission import Submission
from rfs_guardrail.settings import DType, Sampling, Settings, as_threshold, default_model, validated
from rfs_guardrail.signals.registry import check_signals
from rfs_guardrail.threads import in_thread
from rfs_guardrail.upstream.client import Upstream
from rfs_guardrail.verdict import Attempt, Chunk, Progress, Result, Verdict

Event = Chunk | Progress | Attempt | Result


class Guard:
    """Answers questions or scores answers with one model, and applies a policy to the verdicts.

    Give a model's name; a loaded model and its tokenizer; or a pipeline or ChatHuggingFace, to share its weights. With
    an `upstream`, that server writes and the model only reads. The default is SmolLM3-3B, or SmolLM2-360M to read.

    The `examiner` is asked about each claim. "auto" is the upstream's model, or else the one in this process. Or give
    a model's name, "MODEL@URL", an Upstream, a LangChain chat model, or None to ask nobody.
    """

    def __init__(
        self,
        model: Any = None,
        tokenizer: Any = None,
        *,
        upstream: Upstream | str | None = None,
        examiner: Any = "auto",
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
        check_signals(settings, fitted.signals if fitted else ())
        if upstream is not None and not isinstance(upstream, Upstream):
            upstream = Upstream(upstream)
        self.upstream = upstream
        self.examiner = as_examiner(examiner, upstream)

        if model is None:
            model = default_model(upstream is not None)
        pipeline = _pipeline_in(model)
        if pipeline is not None:
            model = pipeline.model
            if tokenizer is None:
                tokenizer = pipeline.tokenizer
        if isinstance(model, str | Path):
            model, own_tokenizer = load(str(model), dtype, device, trust_remote_code=trust_remote_code)
            if tokenizer is None:
                tokenizer = own_tokenizer
        elif tokenizer is None:
            raise InputError("A loaded model needs its tokenizer: Guard(model, tokenizer).")
        elif (dtype, device) != ("auto", "auto"):
            raise InputError("A loaded model is used as it is. Leave out dtype and device, or give the model's name.")

        def load_reader(name: str) -> Reader:
            return Reader(*load(name, dtype, device, trust_remote_code=trust_remote_code), settings)

        reader = Reader(model, tokenizer, settings)
        self.scorer = Scorer(reader, fitted, examiners_for(self.examiner, reader, upstream, load_reader))
        """For the adapters. It is not part of the public surface."""

    @classmethod
    def from_config(cls, path: str | Path, **arguments: Any) -> Self:
        """Build a Guard from the TOML file that the commands take as --config. Guard's `arguments` win over it."""
        from rfs_guardrail.config import Config  # pydantic-settings is slow to import

        config = Config.load(path)
        found = config.only("profile")
        found |= {"upstream": config.upstream_client(), "policy": config.guard_policy()}
        if isinstance(arguments.get("model", ""), str | Path):  # a loaded model is used as it is
            found |= config.only("model", "dtype", "device", "trust_remote_code")
        if config.examiner and "examiner" not in arguments:
            key = os.environ.get("RFS_GUARD_EXAMINER_KEY") or config.examiner_key
            found["examiner"] = as_examiner(config.examiner, found["upstream"], key)
        found |= arguments
        found["settings"] = config.settings(arguments.get("settings"))
        found["sampling"] = config.sampling(arguments.get("sampling"))
        return cls(**found)

    def generate(self, messages: Messages, **options: Unpack[CallOptions]) -> Result:
        """Answer a question or chat messages. Raises BlockedError if the policy blocks the answer."""
        loop = self._loop(messages, options)
        loop.run()
        return loop.result

    async def agenerate(self, messages: Messages, **options: Unpack[CallOptions]) -> Result:
        loop = self._loop(messages, options)
        await loop.arun()
        return loop.result

    def stream(
        self, messages: Messages, *, drafts: bool = False, progress: bool = False, **options: Unpack[CallOptions]
    ) -> Generator[Event, None, None]:
        """Yield Chunks of text, then the Result. If the policy may reject an answer, only the chosen text is sent.

        Under Trim and Repair, each sentence is sent once it is cleared, and `progress` adds word of the others.
        With `drafts`, every attempt's text is sent as it is written, followed by its Attempt.
        """
        loop = self._loop(messages, options, drafts)
        with closing(loop.stream()) as events:
            yield from (event for event in events if _is_wanted(event, drafts, progress))
        yield from _ending(loop)

    async def astream(
        self, messages: Messages, *, drafts: bool = False, progress: bool = False, **options: Unpack[CallOptions]
    ) -> AsyncGenerator[Event, None]:
        loop = self._loop(messages, options, drafts)
        async with aclosing(loop.astream()) as events:
            async for event in events:
                if _is_wanted(event, drafts, progress):
                    yield event
        for last in _ending(loop):
            yield last

    def score(
        self, question: Messages, response: Response | None, *, threshold: float | None = None, **record: Any
    ) -> Verdict:
        """Judge text that was written elsewhere. Further keys of a record, such as `reasoning`, go in `record`."""
        with closing(self._score_one(question, response, record, threshold)) as verdicts:
            return next(verdicts)

    async def ascore(
        self, question: Messages, response: Response | None, *, threshold: float | None = None, **record: Any
    ) -> Verdict:
        async with aclosing(in_thread(self._score_one(question, response, record, threshold))) as verdicts:
            return await anext(verdicts)

    def measure(self, question: Messages, response: Response | None, **record: Any) -> Measurement:
        """Gather the evidence on an answer, as `score` does, and leave the verdict to `judge`."""
        return self.scorer.measure([Submission(single_record(question, response, record))])[0]

    def judge(self, measurement: Measurement, *, threshold: float | None = None) -> Verdict:
        """Give the verdict on what `measure` found. No model runs, so trying several thresholds costs nothing."""
        return self.scorer.judge(measurement, as_threshold(threshold))

    def score_batch(self, records: Iterable[Given], *, threshold: float | None = None) -> list[Verdict]:
        """One verdict for each record or (question, response) pair, in order. A bad record is `unscored`."""
        return list(self._score_many(records, threshold))

    async def ascore_batch(self, records: Iterable[Given], *, threshold: float | None = None) -> list[Verdict]:
        return [verdict async for verdict in in_thread(self._score_many(records, threshold))]

    def _loop(self, messages: Messages, options: CallOptions, drafts: bool = False) -> AttemptLoop[Chunk, Any]:
        policy = as_policy(options.get("policy") or self.policy)
        return AttemptLoop(writer_of(self, messages, options), self.scorer, policy, live=drafts or None)

    def _score_one(
        self, question: Messages, response: object, keys: dict[str, Any], threshold: object
    ) -> Generator[Verdict, None, None]:
        yield from self.scorer.verdicts([(None, single_record(question, response, keys))], as_threshold(threshold))

    def _score_many(self, records: Iterable[object], threshold: object) -> Generator[Verdict, None, None]:
        check_many(records)
        placed = ((f"record {index}", record) for index, record in enumerate(records))
        yield from self.scorer.verdicts(placed, as_threshold(threshold))


def writer_of(guard: Guard, messages: Messages, options: Mapping[str, Any]) -> Writer[Chunk, Any]:
    """The Writer for one call of a Guard: its upstream if it has one, else its own model."""
    reader = guard.scorer.reader
    call = Call.of(messages, options, guard.sampling, reader.settings)
    return ServerWriter(guard.scorer, guard.upstream, call) if guard.upstream else LocalWriter(reader, call)


def _is_wanted(event: Event, drafts: bool, progress: bool) -> bool:
    return drafts or isinstance(event, Chunk) or (progress and isinstance(event, Progress))


def _ending(loop: AttemptLoop[Chunk, Any]) -> Iterator[Event]:
    """Yield the chosen text if it was held back, and then the Result."""
    result = loop.result
    if not loop.live:
        if result.reasoning:
            yield Chunk(phase="reasoning", text=result.reasoning)
        if loop.unsent:
            yield Chunk(phase="answer", text=loop.unsent)
    yield result


def _pipeline_in(model: Any) -> Any:
    holder = getattr(model, "llm", model)
    pipeline = getattr(holder, "pipeline", holder)
    return pipeline if all(hasattr(pipeline, name) for name in ("task", "model", "tokenizer")) else None
