"""Turns the `examiner` that a caller gave into the way of finding one for each answer."""

from __future__ import annotations

import asyncio
import copy
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.checks.examining.admission import Examiners
from rfs_guardrail.checks.examining.chat_model import ChatModelExaminer, is_chat_model, unwrapped
from rfs_guardrail.checks.examining.examiner import Examiner, ExaminerReply, Question
from rfs_guardrail.checks.examining.local import LocalExaminer
from rfs_guardrail.checks.examining.served import ServedExaminer
from rfs_guardrail.errors import InputError
from rfs_guardrail.threads import network_loop, patience
from rfs_guardrail.upstream.client import Upstream
from rfs_guardrail.upstream.names import same_model
from rfs_guardrail.upstream.requests import model_among
from rfs_guardrail.upstream.wire import Json

Choice: TypeAlias = str | Upstream | Examiner | None
"""A string is "auto", or the name of a model to run in this process."""

_SCHEMES = ("http://", "https://")
_LISTING_WAIT = 2.0  # seconds, from when the list was asked for
_LISTING_LASTS = 2.0
_MOST_MODELS = 32


def as_examiner(given: Any, upstream: Upstream | None = None, api_key: str | None = None) -> Choice:
    """Check an `examiner`, without loading anything. `api_key` is for a server that is given as MODEL@URL."""
    given = unwrapped(given)
    if isinstance(given, Path):
        return str(given)
    if isinstance(given, str) and given.strip():
        return _from_text(given, upstream, api_key)
    if is_chat_model(given):
        guard = getattr(given, "guard", None)  # a GuardedChatModel of a Guard's own model
        if guard is None:
            return ChatModelExaminer(given)
        return guard.upstream or LocalExaminer(guard.scorer.reader)
    if given is None or isinstance(given, Upstream | Examiner):
        return given
    raise InputError("Give 'auto', None, a model's name, an Upstream or a LangChain chat model as the examiner.")


def _from_text(text: str, upstream: Upstream | None, api_key: str | None) -> Choice:
    if text == "none":
        return None
    if text.startswith(_SCHEMES):
        model, url = "", text
    elif "://" in text or ("@" in text and not Path(text).is_dir()):
        model, at, rest = text.partition("@http")
        if not at:
            raise InputError("Give an examiner on a server as MODEL@URL, such as qwen3:8b@http://localhost:11434.")
        url = f"http{rest}"
    elif ":" in text and not Path(text).is_dir():
        raise InputError(f"{text!r:.80} is no Hugging Face model or folder. For a server's model, give MODEL@URL.")
    else:
        return text

    server = Upstream(url, api_key=api_key)
    if upstream and upstream.url == server.url and not api_key:  # only its own URL may get the upstream's key
        server = copy.copy(upstream)
    server.model = model or server.model
    return server


def examiners_for(given: Choice, reader: Reader, upstream: Upstream | None, load: Callable[[str], Reader]) -> Examiners:
    """`load` makes the Reader of a model that is named, unless that is the reader's own."""
    if given is None:
        return Examiners()
    if given == "auto" and upstream:
        return Examiners(_ServersModels(upstream, reader.card.name).choose)
    examiner: Examiner
    if isinstance(given, Upstream):
        if not given.model:
            return Examiners(_ServersModels(given, reader.card.name).choose, is_named=True)
        examiner = ServedExaminer(given, given.model)
    elif isinstance(given, str):
        is_the_reader = given == "auto" or same_model(given, reader.card.name)
        examiner = LocalExaminer(reader if is_the_reader else load(given))
    else:
        examiner = given
    return Examiners(lambda _writer: examiner, is_named=True)


class _Listing(NamedTuple):
    models: Future[list[Json]]
    asked_at: float
    process: int


class _ServersModels:
    """Chooses among a server's models. The one that wrote comes first, since Ollama has that one loaded."""

    def __init__(self, upstream: Upstream, reader_name: str) -> None:
        self._upstream, self._reader_name = upstream, reader_name
        self._examiner = lru_cache(_MOST_MODELS)(partial(ServedExaminer, upstream))
        self._lock = threading.Lock()
        self._listing: _Listing | None = None
        self._names: list[str] = []

    def choose(self, writer: str | None) -> Examiner:
        named = self._upstream.model
        if named and (not writer or same_model(writer, named)):
            return self._examiner(named)
        if writer not in self._names:
            self._update_names()
        names = self._names
        if writer in names:
            return self._examiner(writer)
        namesakes = [name for name in names if writer and same_model(name, writer)]
        if namesakes or named:
            return self._examiner(namesakes[0] if namesakes else named)
        if not names:  # the request itself will say what is wrong, if anything is
            return self._examiner(writer or self._reader_name)
        model = model_among(names, self._reader_name)
        return self._examiner(model) if model else _Unnamed(self._upstream.url)

    def _update_names(self) -> None:
        """Ask for the list, unless that was done a moment ago. If none comes soon, the last one stands."""
        with self._lock:
            listing = self._listing
            is_old = listing and listing.models.done() and time.monotonic() > listing.asked_at + _LISTING_LASTS
            if listing is None or is_old or listing.process != os.getpid():
                models = asyncio.run_coroutine_threadsafe(self._upstream.client.models(), network_loop())
                listing = self._listing = _Listing(models, time.monotonic(), os.getpid())
        seconds = patience()
        wait_left = max(listing.asked_at + _LISTING_WAIT - time.monotonic(), 0)
        wait([listing.models], min(wait_left, math.inf if seconds is None else seconds))
        if listing.models.done() and not listing.models.exception():
            self._names = [model["id"] for model in listing.models.result()]


class _Unnamed:
    """Stands for the examiner of a server that has several models, when nothing says which is meant."""

    name = "unnamed"

    def __init__(self, url: str) -> None:
        self.identity = f"one of the models at {url}"

    def expect(self, questions: Sequence[Question]) -> None:
        """Do nothing, since there is nobody to ask."""

    def ask(self, questions: Sequence[Question]) -> list[ExaminerReply]:
        remedy = "Name one as the upstream's model, as the record's `model`, or with --examiner MODEL@URL."
        return [ExaminerReply(failure=f"the server has several models. {remedy}")] * len(questions)
