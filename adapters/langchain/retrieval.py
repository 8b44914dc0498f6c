"""Notes the documents that retrievers return, and works out which of them a model call was shown."""

from __future__ import annotations

import json
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tracers.context import register_configure_hook

from rfs_guardrail.chat.context import document_text, named, offsets_in, source_name
from rfs_guardrail.checks.conversation import conversation_of
from rfs_guardrail.checks.sorting.survey import with_passages
from rfs_guardrail.errors import InputError
from rfs_guardrail.records.record import Record

from .messages import as_turns

CONTEXT = "guard_context"
"""The key in a config's `metadata` under which a caller gives the passages."""
Asked = Sequence[BaseMessage] | str
_NOTHING = [""]
_RECENT_RUNS = 64
_MOST_OPEN_RUNS = 50_000  # LangChain reports no end for a tool or a retriever that is cancelled
_SHORTEST_DOCUMENT = 12
_SHORTEST_REST = 80


@dataclass
class _Run:
    """A chain, a tool or a retriever that has begun."""

    parent: _Run | None
    documents: list[str] = field(default_factory=list)
    """What the searches inside it have returned. One that found nothing leaves an empty text."""

    def outwards(self) -> Iterator[_Run]:
        run: _Run | None = self
        while run:
            yield run
            run = run.parent


class RetrievalWatcher(BaseCallbackHandler):
    """A callback handler that keeps the documents that were retrieved in each run, while that run lasts.

    Those of the last `recent` finished runs are kept too, since code may retrieve first and call a model afterwards.
    """

    def __init__(self, recent: int = _RECENT_RUNS) -> None:
        self._runs: dict[UUID | None, _Run] = {}
        self._recent: deque[list[str]] = deque(maxlen=recent)
        self._runs_lock = threading.Lock()

    def documents_for(self, parent_run_id: UUID | None) -> list[str]:
        """The texts that a model call inside this run may have been given, those of the nearest searches first."""
        with self._runs_lock:
            return [text for texts in (*self._searches(parent_run_id), *reversed(self._recent)) for text in texts]

    def found_nothing(self, parent_run_id: UUID | None) -> bool:
        """Whether the searches nearest to a model call inside this run returned no text."""
        with self._runs_lock:
            texts = next(iter(self._searches(parent_run_id)), [])
            if not texts and self._recent and self._recent[-1] == _NOTHING:
                texts = self._recent.pop()  # a search on its own counts for the next call only
            return bool(texts) and not any(map(str.strip, texts))

    def _searches(self, run_id: UUID | None) -> list[list[str]]:
        """The documents of a run and of each run around it. Branches that run side by side so find their own first."""
        run = self._runs.get(run_id)
        return [one.documents for one in run.outwards() if one.documents] if run else []

    def on_chain_start(self, *_: Any, run_id: UUID, parent_run_id: UUID | None = None, **kwargs: Any) -> None:
        with self._runs_lock:
            self._runs[run_id] = _Run(self._runs.get(parent_run_id))
            if len(self._runs) > _MOST_OPEN_RUNS:
                del self._runs[next(iter(self._runs))]

    def on_chain_end(self, *_: Any, run_id: UUID, **kwargs: Any) -> None:
        with self._runs_lock:
            run = self._runs.pop(run_id, None)
            if run and run.parent is None and any(run.documents):
                self._recent.append(run.documents)

    on_tool_start = on_retriever_start = on_chain_start
    on_tool_end = on_tool_error = on_chain_error = on_retriever_error = on_chain_end

    def on_retriever_end(self, documents: Sequence[Document], *, run_id: UUID, **kwargs: Any) -> None:
        texts = [named(document_text(one) or "", source_name(one)) for one in documents] or _NOTHING
        with self._runs_lock:
            run = self._runs.setdefault(run_id, _Run(None))
            for one in run.outwards():
                one.documents += texts
            if not any(texts) and run.parent is None:
                self._recent.append(_NOTHING)
        self.on_chain_end(run_id=run_id)


class _EveryRun(RetrievalWatcher):
    """Watches all runs in the process. It keeps nothing of a finished one, which may have been another user's."""

    run_inline = True
    ignore_llm = ignore_chat_model = ignore_custom_event = True

    def __init__(self) -> None:
        super().__init__(recent=0)


_every_run = _EveryRun()


@cache
def watch_every_run() -> None:
    """Note retrieved documents from now on. A retriever runs before the model, whose callbacks come too late."""
    # LangGraph makes its nodes' runs without asking the hooks, so they must inherit the handler.
    register_configure_hook(ContextVar("rfs_guardrail_retrieval", default=_every_run), inheritable=True)


def sources_in_run(asked: Sequence[BaseMessage], config: RunnableConfig | None = None) -> list[str] | None:
    """The context of a model call, from the searches in the run that encloses it. None if there were none."""
    run_id = getattr(ensure_config(config).get("callbacks"), "parent_run_id", None)
    sources = as_sources(asked, shown(asked, _every_run.documents_for(run_id)))
    if sources is None:
        return [] if _every_run.found_nothing(run_id) else None
    # A passage that spans two messages would be taken for missing, and be put into the prompt again.
    offsets = offsets_in("\0".join(_texts(asked)), sources)
    return [source for source, offset in zip(sources, offsets, strict=True) if offset >= 0]


def shown(asked: Asked, documents: Sequence[str]) -> list[str]:
    """The documents that a call's prompt holds, in its order. One that is only a part of another is left out."""
    spelled = (spelling for text in dict.fromkeys(documents) for spelling in _spellings(text))
    usable = [text for text in dict.fromkeys(spelled) if len(text.strip()) >= _SHORTEST_DOCUMENT]
    places = zip(offsets_in("\0".join(_texts(asked)), usable), usable, strict=True) if usable else ()
    found, reached = [], 0
    for start, _, text in sorted((start, -len(text.strip()), text) for start, text in places if start >= 0):
        if start + len(text.strip()) > reached:
            found.append(text)
            reached = start + len(text.strip())
    return found


def _spellings(text: str) -> list[str]:
    """A text as it is, and as it reads where a prompt has a whole list of Documents, or JSON, in its place."""
    escaped = (repr(text), json.dumps(text, ensure_ascii=False))
    return [text, *(named(literal[1:-1], source_name(text)) for literal in escaped)]


def as_sources(asked: Asked, documents: list[str]) -> list[str] | None:
    """The documents that were shown, and then any other passages in the prompt, such as a system prompt's facts."""
    others = []
    with suppress(InputError):
        if documents:
            record = Record.of({"prompt": asked} if isinstance(asked, str) else {"messages": as_turns(asked)})
            for passage in with_passages(conversation_of(record)).passages:
                offsets = zip(documents, offsets_in(passage, documents), strict=True)
                covered = sum(len(text) for text, offset in offsets if offset >= 0)
                is_new = len(passage) - covered > _SHORTEST_REST if covered else passage not in "".join(documents)
                others += [passage] if is_new else []
    return [*documents, *others] or None


def retrieved(asked: Asked, documents: Sequence[str]) -> dict[str, str] | None:
    """A CLAWS section from the first to the last of these documents, in the message that holds most of them."""
    pieces = [""]
    for text in _texts(asked):
        places = zip(offsets_in(text, documents), documents, strict=True)
        if spans := [(start, start + len(found.strip())) for start, found in places if start >= 0]:
            pieces.append(text[min(spans)[0] : max(end for _, end in spans)])
    return {"retrieved": piece} if (piece := max(pieces, key=len)) else None


def _texts(asked: Asked) -> list[str]:
    """The texts that may hold this call's documents: not the model's own, nor the tool results of earlier turns."""
    if isinstance(asked, str):
        return [asked]
    last = max((index for index, message in enumerate(asked) if isinstance(message, HumanMessage)), default=0)
    return [
        str(message.text)
        for index, message in enumerate(asked)
        if not (isinstance(message, AIMessage) or (isinstance(message, ToolMessage) and index < last))
    ]
