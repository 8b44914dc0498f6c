"""One completion while it is written: its tokens, its text, its steps and its evidence."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import deque
from dataclasses import replace

from torch import Tensor

from rfs_guardrail.capture.evidence import Evidence
from rfs_guardrail.capture.plan import all_heads_fit
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.capture.rescoring import Outcome, rescore
from rfs_guardrail.capture.sequences import KeyValues, LiveCapture
from rfs_guardrail.capture.tap import can_pack
from rfs_guardrail.chat.prompt import Prompt, shared_length
from rfs_guardrail.chat.splitter import StepSplitter
from rfs_guardrail.chat.tokens import Detokenizer, PromptTokens, encode_prompt
from rfs_guardrail.chat.trace import Trace, finished, with_tool_calls
from rfs_guardrail.decoding.picker import Picker
from rfs_guardrail.errors import UnscorableError
from rfs_guardrail.settings import Sampling
from rfs_guardrail.verdict import Chunk

_BUDGET_GRACE = 48  # tokens that the model gets to finish its sentence


class Completion:
    """One sequence that is being decoded. With `lean`, its evidence keeps only what a verdict needs.

    If its prompt holds feedback, `original` is the prompt without: the finished text is then read after that one.
    With `keep_cache`, its keys and values outlast it, for another to `resume` from. With `reuse`, it goes through
    the reader's cache of prefixes, which changes the rounding, and so may change what a seed gives.
    """

    def __init__(
        self,
        reader: Reader,
        prompt: Prompt,
        sampling: Sampling,
        *,
        lean: bool = False,
        original: Prompt | None = None,
        keep_cache: bool = False,
        reuse: bool = False,
    ) -> None:
        self._reuse = reuse
        self._original, self._keep_cache = original, keep_cache and can_pack(reader.model)
        self._cache: KeyValues = {}
        self.resumed = 0
        """How many of the tokens written were taken over from an earlier completion."""
        self._plan = replace(reader.plan, all_heads=not lean)
        self._reader = reader
        self._prompt = prompt
        huge = reader.huge(prompt.text, reader.context)
        self._prompt_tokens = PromptTokens([], (), [], []) if huge else encode_prompt(reader.tokenizer, prompt)
        self._markers = reader.dialect.markers(prompt)
        self._splitter = StepSplitter(self._markers, prompt.tail(self._markers), reader.settings.steps)
        self._labels = reader.labels()
        self._detokenizer = Detokenizer(reader.tokenizer, self._prompt_tokens.ids, self._labels)
        self._picker = Picker(sampling, reader.model.generation_config)
        self._budget = sampling.thinking_budget
        self._stops = sampling.stop
        self._unsent = ""  # the end of the answer so far, where a stop string may have begun
        self._stopped = self._answering = False
        self._forced: deque[int] = deque()
        self._last_text = ""
        self._chunks: list[Chunk] = []
        self._measures: list[Tensor] = []
        self.prompt_size = len(self._prompt_tokens.ids)
        self.ids = list(self._prompt_tokens.ids)
        """The prompt's token ids, then those written."""
        self._limit = min(self.prompt_size + sampling.max_new_tokens, reader.context)
        self.capture = self._new_capture()
        self.result: tuple[Trace, Outcome] | None = None
        if huge or self.prompt_size >= reader.context:
            self.finish(cut_off=True, error=huge or reader.excess(self.prompt_size + 1, 0))
        elif reuse:
            self.capture.inherit(*reader.prefixes.find(self.ids[:-1]))

    @property
    def written(self) -> int:
        return len(self.ids) - self.prompt_size

    @property
    def last_logprob(self) -> float:
        """The log-probability of the last token that was written."""
        return float(self._measures[-1][0, 0])

    def resume(self, earlier: Completion, offset: int) -> None:
        """Begin with an earlier response's text before `offset`, and take over the cache of the prompt that both share.

        That text follows other words than before, so it is read again, in the one pass that reads the feedback.
        """
        ids, cache = earlier.hand_over(offset)
        if self.result:
            return
        if cache:
            self.capture.inherit(cache, shared_length(self.ids[:-1], earlier.ids[: earlier.prompt_size]))
        for token in ids[: max(self._limit - self.prompt_size - 1, 0)]:
            self._append(token)
        self.resumed = self.written

    def hand_over(self, offset: int) -> tuple[list[int], KeyValues]:
        """Return the tokens of the whole characters before `offset` in the response, and let go of the cache."""
        starts, cache, self._cache = self._labels.starts, self._cache, {}
        if self.result is None:  # it was given up, so its keys and values are still in use
            cache = self.capture.kept if self._keep_cache else {}
            self.capture = self._new_capture()
        count = bisect_left(starts, starts[bisect_right(starts, offset) - 1]) if starts else 0
        return self.ids[self.prompt_size : self.prompt_size + count], cache

    def unread(self) -> list[int]:
        """Return the ids that the model has yet to read."""
        if self.capture.position == self._reader.rope_switch:  # as `generate` does, read everything anew
            self.capture = self._new_capture()
        return self.ids[self.capture.position :]

    def take_chunks(self) -> list[Chunk]:
        """Return the text that has become certain since the last call."""
        chunks, self._chunks = self._chunks, []
        return chunks

    def choose(self, logits: Tensor) -> int | Tensor:
        if self._over_budget():
            self._budget = None
            closing = self._markers.closing
            closing = closing.removeprefix("\n") if self._last_text.endswith("\n") else closing
            self._forced += self._reader.tokenizer.encode(closing, add_special_tokens=False)
        return self._forced.popleft() if self._forced else self._picker.pick(logits, self.ids)

    def accept(self, token: int, measures: Tensor) -> None:
        """Add the chosen token, or finish. It follows a forward pass, so the last token has been read by the end."""
        ended = token in self._reader.end_ids or self._stopped
        if ended or len(self.ids) >= self._limit:
            full = not ended and len(self.ids) >= self._reader.context
            self.finish(cut_off=not ended, error=self._reader.excess(len(self.ids) + 1, 0) if full else None)
            return
        self._measures.append(measures)
        self._append(token)
        if self.capture.totals and (self._excess() or not all_heads_fit(self._reader.card, len(self._splitter.spans))):
            self.capture.totals = None
        self.capture.pool()

    def finish(self, *, cut_off: bool, error: UnscorableError | None = None) -> None:
        self._feed(self._detokenizer.flush(), final=True)
        self._labels.settle(self._splitter.spans)
        prompt = self._original or self._prompt
        trace = with_tool_calls(finished(prompt, self._splitter, self._markers, cut_off=cut_off), self._markers)
        if not trace.flaw and not self.before_stop(trace.text("answer")).strip():
            trace = trace.model_copy(update={"flaw": "no_answer"})
        error = error or self._excess()
        capture, self.capture = self.capture, self._new_capture()  # frees the keys and values
        self._cache = capture.kept if self._keep_cache and not error else {}
        if self._reuse and not error:
            self._reader.prefixes.put(self.ids[: capture.position], capture.kept)
        written = self.ids[self.prompt_size :]
        if error or not trace.scorable:
            self.result = trace, error or trace.error()
        elif capture.totals:
            capture.pool(final=True)
            capture.totals.measures = self._measures
            self.result = trace, capture.totals.evidence(trace, written)
        else:  # a second pass: without the feedback, or to pool very many steps a layer at a time
            del capture
            ((_, outcome),) = rescore(
                self._reader, [trace.model_copy(update={"token_ids": tuple(written)})], self._plan
            )
            self.result = trace, replace(outcome, trace=trace) if isinstance(outcome, Evidence) else outcome

    def before_stop(self, answer: str) -> str:
        return answer[: min((answer.index(stop) for stop in self._stops if stop in answer), default=None)]

    def _append(self, token: int) -> None:
        self.ids.append(token)
        self._last_text = self._detokenizer.push(token)
        self._feed(self._last_text)
        self._labels.settle(self._splitter.spans, self._splitter.settled)

    def _feed(self, text: str, *, final: bool = False) -> None:
        for piece in self._splitter.feed(text, final=final):
            if piece.phase == "reasoning":
                self._chunks.append(Chunk(phase="reasoning", text=piece.text))
            elif not self._stopped:
                self._unsent += piece.text if self._answering else piece.text.lstrip()
                self._answering = self._answering or bool(self._unsent)
        ready = self.before_stop(self._unsent)
        self._stopped |= ready != self._unsent
        held = 0 if final or self._stopped else max(map(len, self._stops), default=1) - 1
        if sent := ready[: max(len(ready) - held, 0)]:
            self._chunks.append(Chunk(phase="answer", text=sent))
        self._unsent = ready[len(sent) :]

    def _new_capture(self) -> LiveCapture:
        capture = LiveCapture(self._reader.totals(self._prompt_tokens, self._labels, self._plan))
        capture.totals = None if self._original else capture.totals
        return capture

    def _excess(self) -> UnscorableError | None:
        return self._reader.excess(len(self.ids), len(self._splitter.spans))

    def _over_budget(self) -> bool:
        if self._budget is None or self.written < self._budget or not self._splitter.scanner.thinking:
            return False
        text = self._last_text
        if self._splitter.scanner.holding:  # it may be closing the reasoning by itself
            return False
        in_number = text.endswith(".") and self._splitter.text[-2:-1].isdigit()
        at_end = text.endswith(("\n", ".", "?", "!")) and not in_number
        return at_end or self.written >= self._budget + _BUDGET_GRACE
