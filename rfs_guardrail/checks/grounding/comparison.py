"""Sets an answer beside its sources: the text that the reader is to read, and what the detector takes from it."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import torch

from rfs_guardrail.capture.evidence import Evidence
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.chat.context import offsets_in, with_context
from rfs_guardrail.chat.trace import Trace, from_answer
from rfs_guardrail.checks.grounding.head import HeadInput, linked
from rfs_guardrail.checks.grounding.index import Piece, SourceIndex, stems_of, whole
from rfs_guardrail.checks.grounding.narrowing import chosen_pieces
from rfs_guardrail.checks.grounding.overlap import Overlap, SourceWording
from rfs_guardrail.checks.grounding.scope import Scope, scope_of
from rfs_guardrail.checks.sorting.survey import Exchange
from rfs_guardrail.errors import UnscorableError
from rfs_guardrail.text.words import blanked

MOST_CHARACTERS = 2_000_000
_READ_WHOLE = 12_000  # bytes; the detector was fitted on sources up to this size
_LEAST_READ = 2_500
_FOR_EACH_CHARACTER = 120
_MANY_SOURCES = 12
_LONGEST_REQUEST = 2_000
_TEMPLATE_TOKENS = 400


@dataclass(frozen=True)
class Comparison:
    """An answer and the pieces of its sources that it is compared with."""

    answer: str
    offset: int
    """Where the answer starts in the response."""
    exchange: Exchange
    trace: Trace
    request: str
    instructions: str
    """All that the system prompt and the user said, without the passages."""
    sources: tuple[str, ...]
    pieces: tuple[Piece, ...]
    narrowed: bool
    """Whether the pieces are only a choice from the sources."""
    view: Trace
    """What the reader reads: the answer right after a prompt in which the pieces are marked.

    Reasoning is left out. An answer that repeats a mistake of its reasoning would seem to have a source for it.
    """

    @cached_property
    def wording(self) -> SourceWording:
        return SourceWording(SourceIndex(self.sources, self.pieces), self.instructions, self.request)

    @cached_property
    def scope(self) -> Scope:
        return scope_of(self.exchange, self.trace)

    @cached_property
    def overlap(self) -> Overlap:
        settled = [(max(start - self.offset, 0), end - self.offset) for start, end in self.scope.references.spans]
        shown = blanked(self.answer, settled)
        return self.wording.compare(shown if shown.strip() else self.answer)  # a detector needs a term

    @cached_property
    def asked(self) -> set[str]:
        """The stems of the request."""
        return stems_of(self.wording.index.terms_of(self.request))

    @cached_property
    def said(self) -> set[str]:
        """The stems of the answer."""
        return stems_of(self.overlap.terms)

    def is_read_in(self, trace: Trace) -> bool:
        """Whether reading this trace reads the view."""
        return (trace.prompt, trace.response) == (self.view.prompt, self.view.response)

    def head_input(self, evidence: Evidence | None) -> HeadInput:
        """What a Head takes. Without the view's evidence, that serves only the one that goes by wording."""
        terms, features, entries = self.overlap
        plain = HeadInput(torch.from_numpy(features), torch.from_numpy(entries))
        if evidence is None:
            return plain
        starts = evidence.tokens["start"] - self.view.steps[0].start
        return plain._replace(reliance=evidence.details["reliance"], links=linked(terms, starts.tolist()))

    def in_sources(self, offset: int) -> tuple[int, int]:
        """Turn an offset in the view's prompt into a source, and an offset in that."""
        places = sorted(zip(self.view.prompt.passages, self.pieces, strict=True))
        (start, _), piece = places[max(bisect_right(places, offset, key=lambda place: place[0][0]) - 1, 0)]
        return piece.source, piece.start + offset - start


def comparison_of(exchange: Exchange, trace: Trace, reader: Reader) -> Comparison:
    """Prepare to compare a grounded answer. Its own prompt serves if that shows all sources, and they are short."""
    chat = exchange.chat
    answer, offset, sources = trace.text("answer"), trace.steps[trace.reasoning_steps].start, tuple(chat.sources)
    if (size := sum(map(len, sources))) > MOST_CHARACTERS:
        detail = f"the sources have {size:,} characters; the limit is {MOST_CHARACTERS:,}. Give fewer passages."
        raise UnscorableError("too_long", detail)
    window = min(reader.context, reader.settings.max_tokens)
    if huge := reader.huge(trace.response, window):
        raise huge
    request, pieces, prompt = _clipped(chat.request), _trimmed(sources), trace.prompt
    budget = min(_READ_WHOLE, _LEAST_READ + _FOR_EACH_CHARACTER * len(answer))
    narrowed = always_narrowed(sources) or sum(len(source.encode()) for source in sources) > budget
    if narrowed := narrowed or _exceeds(reader, prompt.text + trace.response, window):
        room = window - _TEMPLATE_TOKENS - len(reader.tokenizer.encode(request + trace.response, verbose=False))
        pieces = chosen_pieces(index_of(sources), answer, request, min(budget, room))  # a token has at least a byte
    texts = [sources[source][start:end] for source, start, end in pieces]
    if narrowed or -1 in offsets_in(prompt.text, texts):  # a template may escape or drop a tool's result
        prompt = reader.dialect.prompt(with_context(request or "Go on.", texts))
    starts = [max(start, 0) for start in offsets_in(prompt.text, texts)]
    marks = tuple((start, start + len(text)) for start, text in zip(starts, texts, strict=True))
    prompt = prompt.model_copy(update={"passages": marks})
    view = trace.model_copy(update={"prompt": prompt})
    if trace.response[:offset].strip():
        view = from_answer(prompt, answer, reader.dialect.markers(prompt), reader.settings.steps)
    instructions = chat.instructions[-10 * _LONGEST_REQUEST :]
    return Comparison(answer, offset, exchange, trace, request, instructions, sources, tuple(pieces), narrowed, view)


def always_narrowed(sources: Sequence[str]) -> bool:
    """Whether the sources are so long or so many that only parts of them are read, whatever the answer."""
    size, count = sum(len(source.encode()) for source in sources), sum(bool(source.strip()) for source in sources)
    return size > _READ_WHOLE or (count > _MANY_SOURCES and size > _LEAST_READ)


@lru_cache(maxsize=1)  # retries and neighbouring records have the same sources
def index_of(sources: tuple[str, ...]) -> SourceIndex:
    return SourceIndex(sources)


def _exceeds(reader: Reader, text: str, window: int) -> bool:
    return len(text.encode()) > window and reader.exceeds(text, window - 8)


def _trimmed(sources: tuple[str, ...]) -> list[Piece]:
    """Each source that is not blank, without the space around it."""
    texts = zip(whole(sources), sources, strict=True)
    return [Piece(at.source, at.end - len(text.lstrip()), len(text.rstrip())) for at, text in texts if text.strip()]


def _clipped(request: str) -> str:
    half = _LONGEST_REQUEST // 2
    return request if len(request) <= _LONGEST_REQUEST else f"{request[:half]}\n{request[-half:]}"
