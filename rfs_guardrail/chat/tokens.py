"""Tokenizes a trace, and finds the step or the section that each token belongs to."""

from __future__ import annotations

from bisect import bisect_right
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rfs_guardrail.chat.prompt import Prompt
from rfs_guardrail.chat.segmenter import Span
from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.errors import InputError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

NO_STEP = -1
_OPERATORS = frozenset("=+-*/<>%$^")


@dataclass(frozen=True)
class PromptTokens:
    """A prompt's token ids, with the section of each."""

    ids: list[int]
    names: tuple[str, ...]
    """The sections that hold a token, in order of appearance."""
    sections: list[int]
    """For each token, an index into `names`."""
    offsets: list[Span]


class TokenLabels:
    """Assigns response tokens to steps, in order, as soon as later text can no longer change the outcome."""

    def __init__(self, stop_words: frozenset[str] | None) -> None:
        self.steps: list[int] = []
        """For each settled token, the step that holds its first non-space character, or NO_STEP."""
        self.pooled: list[bool] = []
        """For each settled token, whether it counts in step-to-step attention."""
        self.starts: list[int] = []
        """Each token's offset in the response."""
        self._stop_words = stop_words
        self._waiting: deque[tuple[int | None, bool]] = deque()
        self._stop_run: list[int] = []  # placed tokens, held while their step has shown only stop tokens
        self._step_with_content = NO_STEP

    def add(self, start: int, text: str) -> None:
        self.starts.append(start)
        visible = text.lstrip()
        stop = self._stop_words is not None and is_stop_token(text, self._stop_words)
        self._waiting.append((start + len(text) - len(visible) if visible else None, stop))

    def settle(self, spans: Sequence[Span], upto: int | None = None) -> None:
        """Label the tokens that start before `upto`; with None, the text is complete."""
        while self._waiting:
            first, stop = self._waiting[0]
            if upto is not None and first is not None and first >= upto:
                return
            self._waiting.popleft()
            self._place(NO_STEP if first is None else _step_at(spans, first), stop)
        if upto is None:
            self._release(pooled=True)

    def _place(self, step: int, stop: bool) -> None:
        if self._stop_run and step not in (NO_STEP, self._stop_run[0]):
            self._release(pooled=True)  # a step of nothing but stop tokens keeps them all
        if step != NO_STEP and not stop:
            self._step_with_content = step
            self._release(pooled=False)
        if self._stop_run or step not in (NO_STEP, self._step_with_content):
            self._stop_run.append(step)
        else:
            self.steps.append(step)
            self.pooled.append(step != NO_STEP and not stop)

    def _release(self, *, pooled: bool) -> None:
        self.steps += self._stop_run
        self.pooled += [pooled and step != NO_STEP for step in self._stop_run]
        self._stop_run = []


class Detokenizer:
    """Turns ids into text one at a time, keeping special tokens: they may be the think markers."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, prompt_ids: Sequence[int], labels: TokenLabels) -> None:
        self._tokenizer = tokenizer
        self._labels = labels
        self._context = list(prompt_ids[-4:])  # some decoders drop the space before the first token that they see
        self._held: list[int] = []
        self._length = 0

    def push(self, token: int) -> str:
        """Take one token and return the new text, which is empty while a character is still incomplete."""
        self._held.append(token)
        text = self._held_text()
        return "" if text.endswith("\ufffd") and len(self._held) < 8 else self._release(text)

    def flush(self) -> str:
        return self._release(self._held_text()) if self._held else ""

    def _held_text(self) -> str:
        return self._decode(self._context + self._held)[len(self._decode(self._context)) :]

    def _decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False, clean_up_tokenization_spaces=False))

    def _release(self, text: str) -> str:
        for _ in self._held:
            self._labels.add(self._length, text)
        self._length += len(text)
        self._context, self._held = self._held, []
        return text


def spell(tokenizer: PreTrainedTokenizerBase, before: Sequence[int], ids: Sequence[int], labels: TokenLabels) -> str:
    """Decode the `ids` that follow the ids `before`, and add each token to `labels`."""
    detokenizer = Detokenizer(tokenizer, before, labels)
    return "".join(map(detokenizer.push, ids)) + detokenizer.flush()


def encode_prompt(tokenizer: PreTrainedTokenizerBase, prompt: Prompt) -> PromptTokens:
    ids, offsets = _encode(tokenizer, prompt.text)
    if not ids:
        raise InputError("The prompt is empty. Give a question, messages or a rendered prompt.")
    # A token's last character decides, since its first may be the space that ends the section before.
    per_token = [prompt.section_at(max(end - 1, 0)) for _, end in offsets]
    names = tuple(dict.fromkeys(per_token))
    return PromptTokens(ids, names, [names.index(name) for name in per_token], offsets)


def encode_response(
    tokenizer: PreTrainedTokenizerBase, trace: Trace, prompt_ids: list[int], labels: TokenLabels
) -> list[int]:
    """Return the response's token ids, and fill `labels` with their steps."""
    spans = [(step.start, step.end) for step in trace.steps]
    if trace.token_ids:
        spell(tokenizer, prompt_ids, trace.token_ids, labels)
        labels.settle(spans)
        return list(trace.token_ids)
    # Tokenized alone, the response would get a leading space from some tokenizers. Tokenized with the prompt, its
    # start may merge with the prompt's end, which no model could have generated.
    ids, offsets = _encode(tokenizer, trace.prompt.text + trace.response)
    skipped, shift = len(prompt_ids), len(trace.prompt.text)
    if ids[:skipped] != prompt_ids:
        (ids, offsets), skipped, shift = _encode(tokenizer, trace.response), 0, 0
    for start, end in offsets[skipped:]:
        first = max(start - shift, 0)
        labels.add(first, trace.response[first : end - shift])
    labels.settle(spans)
    return ids[skipped:]


def _encode(tokenizer: PreTrainedTokenizerBase, text: str) -> tuple[list[int], list[Span]]:
    # A rendered prompt has its BOS already.
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    return encoded["input_ids"], encoded["offset_mapping"]


def _step_at(spans: Sequence[Span], offset: int) -> int:
    index = bisect_right(spans, offset, key=lambda span: span[0]) - 1
    return index if index >= 0 and offset < spans[index][1] else NO_STEP


def is_stop_token(text: str, stop_words: frozenset[str]) -> bool:
    """Whether step-to-step attention leaves this token out: a stop word, or punctuation."""
    word = text.strip().lower()
    return word in stop_words or not any(char.isalnum() or char in _OPERATORS for char in word)
