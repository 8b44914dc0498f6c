"""A chat model whose answers carry a verdict."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing
from typing import Any, cast

from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable, RunnableBinding, RunnableConfig, ensure_config
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import Field

from rfs_guardrail.chat.context import as_context
from rfs_guardrail.chat.fields import filled, without_nulls
from rfs_guardrail.decoding.instructions import check_tools_fit
from rfs_guardrail.errors import InputError
from rfs_guardrail.guarding.loop import AttemptLoop
from rfs_guardrail.policies import as_policy
from rfs_guardrail.scoring.remote import RemoteScorer
from rfs_guardrail.settings import as_threshold
from rfs_guardrail.verdict import Attempt, Chunk, Progress

from .calls import name_of, tools_in
from .checker import Checker, check_checker
from .fallback import fallback_message, for_parsers
from .in_process import message_of, own_writer
from .messages import examiners_share, metadata_of, with_verdict
from .replies import as_chunks, separated, text_chunk
from .resampling import GUARDED, copied, innermost
from .result_context import ReportsLastResult, attempt_loop
from .retrieval import CONTEXT, sources_in_run, watch_every_run
from .structured import ANSWER_TOOLS, answer_tools_among, structure_in, structured
from .tracing import under
from .watcher import JUDGE, THRESHOLD
from .wrapped import WrappedWriter

_Loop = AttemptLoop[Chunk | AIMessageChunk, Any]


class GuardedChatModel(ReportsLastResult):
    """A chat model that guards another one, or without one the Guard's own model, which needs no second pass.

    The verdict is in `response_metadata["guard"]`. If the policy may reject an answer, a stream waits for the verdict.
    Under Trim and Repair, each sentence goes out once it is cleared.
    """

    guard: Any = Field(exclude=True)
    model: Any = Field(default=None, exclude=True)
    policy: Any = Field(default=None, exclude=True)
    """A policy to use in place of the Guard's."""
    temperature: float | None = None
    max_tokens: int | None = None
    stop: list[str] | None = None

    def __init__(
        self, guard: Checker, model: Runnable[LanguageModelInput, AIMessage] | None = None, **fields: Any
    ) -> None:
        check_checker(guard, "GuardedChatModel")
        if not isinstance(model, Runnable) and (model is not None or isinstance(guard, RemoteScorer)):
            raise InputError("Give a chat model to guard: GuardedChatModel(guard, model). Only a Guard has its own.")
        fields |= {"guard": guard, "model": model, "policy": as_policy(fields.get("policy") or guard.policy)}
        watch_every_run()
        super().__init__(**{"profile": getattr(model, "profile", None), **fields})

    @property
    def _llm_type(self) -> str:
        return GUARDED

    @property
    def _identifying_params(self) -> dict[str, Any]:
        """Every setting that LangChain's cache must tell apart."""
        reader, inner = self.guard.scorer.reader, innermost(self.model)
        settings: tuple[object, ...] = (self.policy,)
        if reader:
            settings = (
                reader.settings.model_dump_json(exclude_defaults=True),
                self.guard.sampling,
                self.policy,
                self.guard.scorer.assessor.fingerprint,
                self.guard.upstream and (self.guard.upstream, self.guard.upstream.options),
                getattr(self.guard.examiner, "identity", self.guard.examiner),
            )
        wrapped = (
            inner._get_llm_string(**getattr(self.model, "kwargs", {})) if isinstance(inner, BaseChatModel) else None
        )
        own = self.model_dump(include={"temperature", "max_tokens", "stop"})
        return {
            "model_name": self._name,
            "scorer": reader.card.name if reader else self.guard.scorer.url,
            "settings": repr(settings),
            "wraps": wrapped,
            **own,
        }

    @property
    def _name(self) -> str:
        own = self.model is None
        return str(self.guard.scorer.reader.card.name if own else name_of(self.model) or self.model.get_name())

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        params: Any = super()._get_ls_params(stop or self.stop, **kwargs)
        own = {"ls_provider": "rfs_guardrail", JUDGE: id(self.guard)}
        return cast(LangSmithParams, {"ls_model_name": self._name} | params | own)

    def bind_tools(
        self, tools: Sequence[Any], *, tool_choice: Any = None, **kwargs: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        choice = {} if tool_choice is None else {"tool_choice": tool_choice}
        own = filled({ANSWER_TOOLS: answer_tools_among(tools)})
        if self.model is None:
            if tools:  # an agent that only has a `response_format` binds none
                check_tools_fit(self.guard.scorer.reader.tokenizer.chat_template)
            return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], **own, **choice, **kwargs)
        bound = self.model.bind_tools(tools, **choice, **kwargs)
        if isinstance(bound, RunnableBinding) and innermost(bound) is innermost(self.model):
            return self.bind(**{**bound.kwargs, **own})
        twin = self.model_copy(update={"model": bound})
        return twin.bind(**own) if own else twin

    def with_structured_output(
        self, schema: dict[str, Any] | type, *, include_raw: bool = False, **kwargs: Any
    ) -> Runnable[LanguageModelInput, Any]:
        return structured(self, self.model, schema, include_raw, kwargs)

    def invoke(self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any) -> AIMessage:
        return super().invoke(input, config, **self._with_config(input, config, kwargs))

    async def ainvoke(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AIMessage:
        return await super().ainvoke(input, config, **self._with_config(input, config, kwargs))

    def stream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> Iterator[AIMessageChunk]:
        return super().stream(input, config, **self._with_config(input, config, kwargs))

    def astream(
        self, input: LanguageModelInput, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[AIMessageChunk]:
        return super().astream(input, config, **self._with_config(input, config, kwargs))

    def _with_config(
        self, input: LanguageModelInput, config: RunnableConfig | None, kwargs: dict[str, Any]
    ) -> dict[str, Any]:
        """Make the run's context and threshold arguments, so that a stream gets them and a cache tells them apart."""
        metadata = ensure_config(config)["metadata"]
        context = as_context(kwargs.get("context", metadata.get(CONTEXT)))
        if context is None:
            context = sources_in_run(self._convert_input(input).to_messages(), config)
        threshold = as_threshold(kwargs.get("threshold", metadata.get(THRESHOLD)))
        return kwargs | without_nulls({"context": context, "threshold": threshold})

    def _generate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        loop = self._loop(messages, stop, kwargs, run_manager)
        loop.run()
        return ChatResult(generations=[ChatGeneration(message=self._message(loop, kwargs))])

    async def _agenerate(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        loop = self._loop(messages, stop, kwargs, run_manager)
        await loop.arun()
        return ChatResult(generations=[ChatGeneration(message=self._message(loop, kwargs))])

    def _stream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> Iterator[ChatGenerationChunk]:
        loop = self._loop(messages, stop, kwargs, run_manager)
        yield from (_generation(event) for event in loop.stream() if not isinstance(event, Attempt | Progress))
        yield from map(_generation, self._ending(loop, kwargs))

    async def _astream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, run_manager: Any = None, **kwargs: Any
    ) -> AsyncIterator[ChatGenerationChunk]:
        loop = self._loop(messages, stop, kwargs, run_manager)
        async with aclosing(loop.astream()) as events:
            async for event in events:
                if not isinstance(event, Attempt | Progress):
                    yield _generation(event)
        for chunk in self._ending(loop, kwargs):
            yield _generation(chunk)

    def _loop(
        self, messages: list[BaseMessage], stop: list[str] | None, kwargs: dict[str, Any], run_manager: Any
    ) -> _Loop:
        own = self.model_dump(include={"temperature", "max_tokens"}, exclude_none=True)
        options = kwargs | ({"stop": stop or self.stop} if stop or self.stop else {})
        outer, config = options.pop("retry_number", 0), under(run_manager)
        if self.model is None:
            live = False if _has_tools(kwargs) else None  # a tool call is parsed once it is whole
            return attempt_loop(
                own_writer(self.guard, messages, own | options),
                self.guard,
                self.policy,
                config=config,
                live=live,
                outer=outer,
            )
        own |= {"num_predict": own["max_tokens"]} if "max_tokens" in own else {}  # ChatOllama's name for it

        def configured(inner: Any) -> Any:
            return inner.model_copy(update={key: value for key, value in own.items() if key in vars(inner)})

        writer = WrappedWriter(self.guard, copied(self.model, configured) if own else self.model, messages, options)
        return attempt_loop(writer, self.guard, self.policy, config=config, outer=outer)

    def _message(self, loop: _Loop, kwargs: dict[str, Any]) -> AIMessage:
        result = loop.result
        if self.model is None:
            reply = message_of(result, self._name, has_tools=_has_tools(kwargs))
        elif result.fallback or result.trimmed:
            reply = with_verdict(fallback_message(loop), result, loop.values)
        else:
            reply = with_verdict(separated(loop.value, result.attempts[result.chosen]), result, loop.values)
        if result.fallback and loop.response_format:
            return for_parsers(reply, loop.response_format, tools_in(kwargs.get("tools")), structure_in(kwargs)[1])
        return reply

    def _ending(self, loop: _Loop, kwargs: dict[str, Any]) -> list[AIMessageChunk]:
        """Return a stream's last chunks, once its loop is over: all that was held back, or else only the verdict."""
        if loop.live and self.model is not None:  # the writer's usage has been streamed too
            last = AIMessageChunk(content="", response_metadata=metadata_of(loop.result), chunk_position="last")
            usage = examiners_share(loop.result, loop.values)
            if usage["total_tokens"] and loop.value.usage_metadata:
                last.usage_metadata = usage
            return [last]
        message = self._message(loop, kwargs)
        if loop.sent:
            message = message.model_copy(update={"content": loop.unsent})
        return list(as_chunks(message))[-1 if loop.live else 0 :]


def _has_tools(kwargs: dict[str, Any]) -> bool:
    return bool(kwargs.get("tools")) and kwargs.get("tool_choice") != "none"


def _generation(piece: Chunk | AIMessageChunk) -> ChatGenerationChunk:
    return ChatGenerationChunk(message=text_chunk(piece.phase, piece.text) if isinstance(piece, Chunk) else piece)
