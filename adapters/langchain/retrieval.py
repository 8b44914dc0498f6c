"""Notes the documents that retrievers return, and works out which of them a model call was shown."""

import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from rfs_guardrail.chat.context import offsets_in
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
_SHORTEST_DOCUMENT = 12
_SHORTEST_REST = 80


class RetrievalWatcher(BaseCallbackHandler):
    """A callback handler that keeps the retrieved documents of each outermost run apart, while that run lasts.

    Those of the last few finished runs are kept too, since code may retrieve first and call a model afterwards.
    """

    def __init__(self) -> None:
        self._runs: dict[UUID | None, list[str]] = {}
        """The documents of each open run. All runs inside an outermost one share its list."""
        self._recent: deque[list[str]] = deque(maxlen=_RECENT_RUNS)
        self._runs_lock = threading.Lock()

    def documents_for(self, parent_run_id: UUID | None) -> list[str]:
        """The texts that a model call inside this run may have been given, the run's own first."""
        with self._runs_lock:
            return [text for texts in (self._runs.get(parent_run_id, []), *reversed(self._recent)) for text in texts]

    def found_nothing(self, parent_run_id: UUID | None) -> bool:
        """Whether a search came before a model call inside this run, and returned no text."""
        with self._runs_lock:
            texts = self._runs.get(parent_run_id)
            if not texts and self._recent and self._recent[-1] == _NOTHING:
                texts = self._recent.pop()  # a search on its own counts for the next call only
            return texts is not None and bool(texts) and not any(map(str.strip, texts))

    def on_chain_start(self, *_: Any, run_id: UUID, parent_run_id: UUID | None = None, **kwargs: Any) -> None:
        with self._runs_lock:
            self._runs[run_id] = self._runs.get(parent_run_id, [])

    def on_chain_end(self, *_: Any, run_id: UUID, parent_run_id: UUID | None = None, **kwargs: Any) -> None:
        with self._runs_lock:
            texts = self._runs.pop(run_id, [])
            if any(texts) and parent_run_id not in self._runs:
                self._recent.append(texts)

    on_tool_start = on_retriever_start = on_chain_start
    on_tool_end = on_tool_error = on_chain_error = on_retriever_error = on_chain_end

    def on_retriever_end(self, documents: Sequence[Document], *, run_id: UUID, **kwargs: Any) -> None:
        with self._runs_lock:
            texts = self._runs.setdefault(run_id, [])
            texts += [document.page_content for document in documents] or _NOTHING
            if not any(texts) and kwargs.get("parent_run_id") not in self._runs:
                self._recent.append(_NOTHING)
        self.on_chain_end(run_id=run_id, **kwargs)


def shown(asked: Asked, documents: Sequence[str]) -> list[str]:
    """The documents that a call's prompt holds, in its order. One that is only a part of another is left out."""
    usable = [text for text in dict.fromkeys(documents) if len(text.strip()) >= _SHORTEST_DOCUMENT]
    places = zip(offsets_in("\0".join(_texts(asked)), usable), usable, strict=True) if usable else ()
    found, reached = [], 0
    for start, _, text in sorted((start, -len(text.strip()), text) for start, text in places if start >= 0):
        if start + len(text.strip()) > reached:
            found.append(text)
            reached = start + len(text.strip())
    return found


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
