"""Makes a LangChain model give a new sample: no cache, no greedy decoding, and no repeated seed."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any

from langchain_core.globals import get_llm_cache
from langchain_core.language_models import BaseChatModel, BaseLanguageModel, BaseLLM
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableBinding, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase

from rfs_guardrail.guarding.resampling import SAMPLED, resampled
from rfs_guardrail.upstream.client import Upstream

from .checker import Checker
from .evidence import EvidenceCall, is_client_of
from .messages import hinted

GUARDED = "rfs-guardrail"
PIPELINES = ("huggingface-chat-wrapper", "huggingface_pipeline")


def copied(model: Any, change: Callable[[Any], Any]) -> Any:
    """Apply `change` to the language model inside any bindings, on copies of them."""
    if isinstance(model, RunnableBindingBase):
        return model.model_copy(update={"bound": copied(model.bound, change)})
    return change(model) if isinstance(model, BaseLanguageModel) else model


def innermost(model: Any) -> Any:
    return innermost(model.bound) if isinstance(model, RunnableBindingBase) else model


def for_attempt(model: Any, arguments: Mapping[str, Any], number: int) -> tuple[Any, dict[str, Any]]:
    """Prepare a model and its call's arguments for attempt `number`, counted from 0. What must change is copied."""
    if not number:
        return model, dict(arguments)
    if isinstance(model, RunnableBindingBase):
        bound, merged = for_attempt(model.bound, {**model.kwargs, **arguments}, number)
        return model.model_copy(update={"bound": bound}), merged
    if isinstance(model, RunnableWithFallbacks):
        first, *others = (
            RunnableBinding(bound=one, kwargs=own)
            for one, own in (for_attempt(one, {}, number) for one in model.runnables)
        )
        model = model.model_copy(update={"runnable": first, "fallbacks": others})
    changed = {**arguments, **resampled(arguments, number)}
    if not isinstance(model, BaseChatModel | BaseLLM):
        return model, changed
    cached = model.cache is not False and (model.cache is not None or get_llm_cache() is not None)
    update = resampled(vars(model), number) | ({"cache": False} if cached else {})
    twin = model.model_copy(update=update) if update else model
    if model._llm_type == GUARDED:
        changed["retry_number"] = number
    elif hasattr(getattr(model, "llm", model), "pipeline") and model._llm_type in PIPELINES:
        changed["pipeline_kwargs"] = {**arguments.get("pipeline_kwargs", {}), **SAMPLED, "do_sample": True}
    return twin, changed


@dataclass(frozen=True)
class Rerun:
    """What the models inside decorated code need to know about a retry of that code."""

    number: int
    question: Sequence[BaseMessage] | str
    """The input of the call that gave the rejected answer, without any hint."""
    hint: str | None

    def with_hint(self, asked: Any) -> Any:
        """Add the hint, if these messages are the question. Other calls in the code are left alone."""
        return hinted(asked, self.hint) if _same(asked, self.question) else asked

    def without_hint(self, asked: Sequence[BaseMessage] | str) -> Sequence[BaseMessage] | str:
        """Undo `with_hint`."""
        return self.question if _same(asked, self.with_hint(self.question)) else asked


def _same(first: Sequence[BaseMessage] | str, second: Sequence[BaseMessage] | str) -> bool:
    if isinstance(first, str) or isinstance(second, str):  # a rendered prompt has no place for a hint
        return False
    return [message.content for message in first] == [message.content for message in second]


current_rerun: ContextVar[Rerun | None] = ContextVar("rfs_guardrail_rerun", default=None)
_upstream: ContextVar[Upstream | None] = ContextVar("rfs_guardrail_upstream", default=None)
_installing = threading.Lock()


@contextmanager
def asking_for_evidence(guard: Checker) -> Iterator[None]:
    """Have the calls that begin meanwhile ask for what a verdict needs, if they go to the guard's own upstream."""
    upstream = getattr(guard, "upstream", None)
    if upstream:
        reach_hidden_models()
    token = _upstream.set(upstream or _upstream.get())
    try:
        yield
    finally:
        _upstream.reset(token)


def reach_hidden_models() -> None:
    """Wrap the entry points of LangChain's two base classes, so that the calls of guarded code can be changed.

    A decorated function's models are out of our hands, and callbacks cannot change a call. The wrappers do nothing
    unless `current_rerun` or `_upstream` is set in the caller's context.
    """
    with _installing:
        for base in (BaseChatModel, BaseLLM):
            for name in ("generate", "agenerate", "stream", "astream"):
                if not hasattr(method := getattr(base, name), "rfs_guardrail"):
                    setattr(base, name, _rerun_aware(_evidence_aware(method, name), streams=name.endswith("stream")))


def _evidence_aware(method: Callable[..., Any], name: str) -> Callable[..., Any]:
    @wraps(method)
    def wrapper(model: Any, /, *args: Any, **kwargs: Any) -> Any:
        upstream = _upstream.get()
        if upstream is None or not is_client_of(upstream, model, kwargs):
            return method(model, *args, **kwargs)
        return getattr(EvidenceCall(upstream, model, kwargs), name)(lambda twin: method(twin, *args, **kwargs))

    return wrapper


def _rerun_aware(method: Callable[..., Any], *, streams: bool) -> Callable[..., Any]:
    @wraps(method)
    def wrapper(model: Any, /, *args: Any, **kwargs: Any) -> Any:
        if (retry := current_rerun.get()) is None:
            return method(model, *args, **kwargs)
        if args and retry.hint and isinstance(model, BaseChatModel):
            asked = args[0]
            asked = (
                retry.with_hint(model._convert_input(asked).to_messages())
                if streams
                else list(map(retry.with_hint, asked))
            )
            args = (asked, *args[1:])
        model, kwargs = for_attempt(model, kwargs, retry.number)
        return method(model, *args, **kwargs)

    vars(wrapper)["rfs_guardrail"] = True
    return wrapper
