"""Pairs the start and the end of each model call that LangChain reports."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from uuid import UUID

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, LLMResult

from rfs_guardrail.chat.codecs.openai import template_arguments_in
from rfs_guardrail.chat.structured import format_in

from .calls import ModelCall, tools_in
from .evidence import KEEPS_REASONING, WANTS_LOGPROBS
from .replies import add_evidence
from .retrieval import CONTEXT, RetrievalWatcher, as_sources, retrieved, shown
from .structured import structure_in

INNER = "rfs_guardrail:inner"
"""The tag of the attempts inside a GuardedChatModel, which itself reports the one that it chose."""
JUDGE = "rfs_guardrail_judge"
THRESHOLD = "guard_threshold"
"""The key in a config's `metadata` under which a caller gives the threshold of one call."""


class Watcher(RetrievalWatcher):
    """A callback handler that keeps finished model calls in `calls`, unless a subclass handles them."""

    def __init__(self, *, sees_inner: bool = False) -> None:
        super().__init__()
        self._sees_inner = sees_inner
        self.calls: list[ModelCall] = []
        self._open: dict[UUID, ModelCall] = {}

    def finished(self, calls: list[ModelCall], run_id: UUID) -> None:
        """Handle a run that has ended. It has several calls if the model was asked for several answers."""
        self.calls += reversed(calls)  # a chain goes on with the first, and in doubt the last call is judged

    def failed(self, call: ModelCall, run_id: UUID, error: BaseException) -> None:
        """Handle a run that has broken off. Its reply is what had been streamed."""

    def on_chat_model_start(
        self, serialized: dict[str, Any], messages: list[list[BaseMessage]], *, run_id: UUID, **kwargs: Any
    ) -> None:
        self._start(list(messages[0]), run_id, kwargs)

    def on_llm_start(self, serialized: dict[str, Any], prompts: list[str], *, run_id: UUID, **kwargs: Any) -> None:
        self._start(prompts[0], run_id, kwargs)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        started = self._open.pop(run_id, None)
        if started:
            calls = []
            for generation in (generation for row in response.generations for generation in row):
                reply = getattr(generation, "message", None) or AIMessage(generation.text)
                metadata = (generation.generation_info or {}) | reply.response_metadata
                calls.append(replace(started, reply=reply.model_copy(update={"response_metadata": metadata})))
            self.finished(calls, run_id)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        started = self._open.pop(run_id, None)
        if started:
            rows = getattr(kwargs.get("response"), "generations", None) or [[]]
            text = rows[0][0].text if rows[0] else ""
            reply = AIMessage(text, response_metadata={"finish_reason": "unfinished"})
            self.failed(replace(started, reply=reply), run_id, error)

    def _start(self, asked: list[BaseMessage] | str, run_id: UUID, details: dict[str, Any]) -> None:
        if INNER in (details.get("tags") or ()) and not self._sees_inner:
            return
        metadata = details.get("metadata") or {}
        parameters = details.get("invocation_params") or {}
        parent = details.get("parent_run_id")
        documents = shown(asked, self.documents_for(parent))

        # A GuardedChatModel has made the config's context and threshold into parameters of its call.
        judged_by = metadata.get(JUDGE)
        judged_context = parameters.get("context") if judged_by else None
        threshold = parameters.get("threshold") if judged_by else metadata.get(THRESHOLD)
        context = judged_context
        if context is None:
            context = metadata.get(CONTEXT)
        if context is None:
            context = as_sources(asked, documents)
        if context is None and self.found_nothing(parent):
            context = []
        if context is not judged_context:  # its verdict was made without these sources
            judged_by = None

        request = parameters | dict(parameters.get("extra_body") or {})
        form, answer_tools = structure_in(request | (details.get("options") or {}))
        self._open[run_id] = ModelCall(
            asked,
            AIMessage(""),
            client=parameters.get("_type", ""),
            keeps_reasoning=metadata.get(KEEPS_REASONING, False),
            wants_logprobs=metadata.get(WANTS_LOGPROBS, False),
            writer=metadata.get("ls_model_name") or parameters.get("model_id"),
            response_format=form or format_in(request),
            answer_tools=answer_tools,
            sections=retrieved(asked, documents),
            context=context,
            threshold=threshold,
            judged_by=judged_by,
            tools=tools_in(parameters.get("tools") or parameters.get("functions")),
            template_arguments=template_arguments_in(request),
        )


class InlineWatcher(Watcher):
    """A Watcher that only takes notes, and so need not leave an async caller's event loop."""

    run_inline = True
    streamed = ""
    """The text that the latest call has streamed so far."""

    def on_chat_model_start(self, *args: Any, **kwargs: Any) -> None:
        self.streamed = ""
        super().on_chat_model_start(*args, **kwargs)

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **kwargs: Any) -> None:
        if isinstance(token, str):
            self.streamed += token
        call = self._open.get(run_id)
        if call and isinstance(chunk, ChatGenerationChunk):
            add_evidence(call.reply, chunk.message)

    @property
    def open_call(self) -> ModelCall | None:
        """The call that is under way, if there is just one. Its reply has no text yet, only the evidence so far."""
        calls = list(self._open.values())
        return calls[0] if len(calls) == 1 else None

    def last_call(self, asked: Sequence[BaseMessage], reply: AIMessage) -> ModelCall:
        """Describe a call that we made ourselves, with the client, model and tools that LangChain reported for it."""
        return replace(self.calls[-1], asked=asked, reply=reply) if self.calls else ModelCall(asked, reply)
