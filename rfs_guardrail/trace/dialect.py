"""One tokenizer's way of writing prompts and completions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rfs_guardrail.errors import InputError
from rfs_guardrail.trace.formats import ThinkFormat, detect_format
from rfs_guardrail.trace.prompt import Messages, Prompt, from_rendered, render
from rfs_guardrail.trace.record_traces import completion_of, ended, split
from rfs_guardrail.trace.records import Record
from rfs_guardrail.trace.tokens import TokenLabels, spell
from rfs_guardrail.trace.trace import Trace, from_response

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from rfs_guardrail.settings import Settings

_TURN_ENDS = ("<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<end_of_turn>", "<\uff5cend\u2581of\u2581sentence\uff5c>")


class Dialect:
    def __init__(self, tokenizer: PreTrainedTokenizerBase, settings: Settings, end_ids: Iterable[int]) -> None:
        self._tokenizer = tokenizer
        self._settings = settings
        self._end_ids = set(end_ids)
        self._added = set(tokenizer.get_added_vocab())
        own_ends = (self._decode([end]).strip() for end in sorted(self._end_ids))
        self._ends = tuple(dict.fromkeys((*filter(None, own_ends), *_TURN_ENDS)))

    def prompt(
        self, messages: Messages, tools: Sequence[object] | None = None, arguments: Mapping[str, Any] | None = None
    ) -> Prompt:
        offered = {"tools": list(tools)} if tools else {}
        return render(self._tokenizer, messages, self._settings.template_arguments | dict(arguments or {}) | offered)

    def unthinking_prompt(self, question: str) -> Prompt:
        """For a reply at once. Reasoning that the template opens regardless is closed."""
        prompt = self.prompt(question, arguments={"enable_thinking": False})
        markers = self.markers(prompt)
        opened = markers.tail_of(prompt.text) == "open"
        return prompt.model_copy(update={"text": prompt.text + markers.closing}) if opened else prompt

    def prompt_of(self, record: Record) -> Prompt:
        if record.prompt:
            return from_rendered(record.prompt, record.question).marked(record.sections)
        return self.prompt(record.messages or record.question or "").marked(record.sections)

    def markers(self, prompt: Prompt, response: str = "") -> ThinkFormat:
        found = self._settings.think_format or detect_format(self._added, prompt.text, response)
        ends = tuple(end for end in self._ends if end not in (found.close, *found.ignore))
        return found.model_copy(update={"ignore": found.ignore + ends})

    def trace(self, record: Record) -> Trace:
        if not record.answered:
            raise InputError("there is nothing to check: give a 'response' or 'steps'")
        prompt = self.prompt_of(record)
        trace = split(record, prompt, self.markers(prompt, completion_of(record, prompt)), self._settings.steps)
        if record.token_ids and trace.scorable:
            trace = self._as_written(record, trace) or trace
        return ended(trace, record)

    def _as_written(self, record: Record, parsed: Trace) -> Trace | None:
        """None unless the ids spell the same reasoning and answer: they may be another tokenizer's."""
        ids, before = list(record.token_ids or ()), record.prompt_token_ids or []
        if not all(0 <= token < len(self._tokenizer) for token in (min(ids + before), max(ids + before))):
            return None
        while ids and ids[-1] in self._end_ids:
            ids.pop()
        prompt = parsed.prompt
        if before and not record.prompt and (text := self._decode(before)) != prompt.text:
            prompt = from_rendered(text, record.question).marked(record.sections)
        response = spell(self._tokenizer, before or self._tokenizer.encode(prompt.text), ids, TokenLabels(None))
        trace = from_response(prompt, response, self.markers(prompt, response), self._settings.steps)
        same = [(step.phase, step.text) for step in trace.steps] == [(step.phase, step.text) for step in parsed.steps]
        return trace.model_copy(update={"token_ids": tuple(ids)}) if same else None

    def _decode(self, ids: list[int]) -> str:
        return str(self._tokenizer.decode(ids, clean_up_tokenization_spaces=False))
