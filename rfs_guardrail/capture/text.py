"""The capture of text that was written elsewhere, read in one forward pass or in several."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import torch
from torch import Tensor

from rfs_guardrail.capture.attention import Rule, attend
from rfs_guardrail.capture.details import Details
from rfs_guardrail.capture.encoded import EncodedTrace
from rfs_guardrail.capture.evidence import Evidence, measure
from rfs_guardrail.capture.plan import CapturePlan
from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.capture.reliance import roles_of
from rfs_guardrail.capture.sequences import SequenceCapture
from rfs_guardrail.capture.tap import Tap
from rfs_guardrail.chat.tokens import encode_prompt, encode_response
from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.errors import InputError, UnscorableError
from rfs_guardrail.model.devices import device_types, to_device, to_host, working_on

_UNLIKELY_END = 0.01
_LOGIT_ROWS = 256


def encode(reader: Reader, trace: Trace) -> EncodedTrace:
    """Tokenize a trace. Raises UnscorableError if it is past a limit."""
    if huge := reader.huge(trace.prompt.text + trace.response, min(reader.context, reader.settings.max_tokens)):
        raise huge
    try:
        prompt, labels = encode_prompt(reader.tokenizer, trace.prompt), reader.labels()
    except InputError as error:
        raise UnscorableError("bad_record", str(error)) from None
    text = EncodedTrace(trace, prompt, encode_response(reader.tokenizer, trace, prompt.ids, labels), labels)
    if excess := reader.excess(text.size, len(trace.steps)):
        raise excess
    return text


class TextCapture(SequenceCapture):
    """Captures known text, and pools as it goes. A pass reads up to `end`, which at first is the end of the text."""

    def __init__(self, reader: Reader, plan: CapturePlan, text: EncodedTrace) -> None:
        super().__init__()
        self.plan, self.text, self.end = plan, text, text.size
        self.keep = 0
        """How many tokens' keys and values others will inherit."""
        self._reader, self._start = reader, len(text.prompt.ids)
        self._totals, self._details = reader.totals(text.prompt, text.labels, plan), Details(plan.details, reader.card)
        self._in_pieces, self._pools = False, plan.layers is None
        # Of the last token that was read, which predicts the next piece's first.
        self._last_queries: dict[int, Tensor] = {}
        self._last_state: Tensor | None = None

    @property
    def in_prompt(self) -> bool:
        """Whether it has yet to read tokens that a cache could give. The last one predicts the response's first."""
        return self.position < self._start - 1

    def read_on(self, text: EncodedTrace, end: int) -> None:
        """Have the next pass go on with a longer text. It must not end right between prompt and response."""
        self.text, self.end, self._totals.labels, self._in_pieces = text, end, text.labels, True

    def fork(self) -> TextCapture:
        """Return a copy to finish, while this one goes on later. Both write past the same keys, so they take turns."""
        shared: dict[int, object] = {id(part): part for part in (self.plan, self.text, self._reader, self.text.labels)}
        shared |= {id(self.kept): dict(self.kept), id(self._totals.prompt): self._totals.prompt}
        with working_on(device_types(self._reader.model)), torch.inference_mode():
            return copy.deepcopy(self, shared)

    def begin_pass(self) -> list[int]:
        """Return the ids to read."""
        text, count = self.text, self.end - self._start
        if count > 0:
            self._totals.advance(count)
            if text.trace.prompt.passages:
                roles = roles_of(self._reader.tokenizer, text.trace.prompt, text.prompt, text.response[:count])
                self._details.begin_reliance(roles, self._start + self._totals.run.start)
        return text.ids[self.position : self.end]

    def attend(self, layer: int, rule: Rule, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        keys, values = (self._extend if self._in_pieces else self._after_prefix)(layer, keys, values)
        if self.keep and not self._in_pieces:
            self.kept[layer] = keys[:, : self.keep].clone(), values[:, : self.keep].clone()
        if self.end <= self._start:
            return attend(rule, queries, keys, values)
        split = max(self._start - self.position, 0)
        seen = queries[:, split - 1 :] if split else torch.cat([self._last_queries[layer], queries], 1)
        self._details.see_attention(layer, rule, seen, keys, values)
        if self.end < self.text.size:
            self._last_queries[layer] = queries[:, -1:].clone()
        if not self._pools:
            return attend(rule, queries, keys, values)
        response = self._totals.add_attention(layer, rule, queries[:, split:], keys, values)
        if self.end == self.text.size:
            self._totals.close_layer(layer, len(self.text.trace.steps))
        if response is None:
            return attend(rule, queries, keys, values)
        if not split:
            return response
        prompt = attend(rule, queries[:, :split], keys[:, : self._start], values[:, : self._start])
        return torch.cat([prompt, response], 1)

    def observe(self, layer: int, states: Tensor) -> None:
        if self.end <= self._start:
            return
        if split := max(self._start - self.position, 0):
            self._totals.add_prompt_state(layer, states[split - 1])
        self._totals.add_states(layer, states[split:])
        self._details.see_states(layer, states[split - 1] if split else None, states[split:])

    def end_pass(self, tap: Tap, final: Tensor) -> None:
        """Measure the pass's response tokens, given its final states."""
        if self.end <= self._start:
            return
        run = self._totals.run
        states = final if self._last_state is None else torch.cat([self._last_state, final])
        self._last_state = final[-1:].clone()
        self._details.end_reliance()
        if not self._pools:
            return
        predictors = states[-len(run) - 1 : -1].split(_LOGIT_ROWS)
        targets = to_device(torch.tensor(self.text.response[run.start : run.stop]), final.device).split(_LOGIT_ROWS)
        for number, (rows, tokens) in enumerate(zip(predictors, targets, strict=True)):
            logits = tap.logits(rows)
            self._details.see_logits(number * _LOGIT_ROWS, logits, tap.lens)
            self._totals.measures.append(measure(logits, tokens.to(logits.device)))

    def evidence(self, tap: Tap) -> Evidence:
        """Return the evidence, once all of the text is read."""
        text, trace, ends = self.text, self.text.trace, self._reader.end_ids
        assert self._last_state is not None
        details = self._details.found(trace, text.labels)
        if not self._pools:  # the last state shows whether all was finite
            tokens = {"id": torch.tensor(text.response), "start": torch.tensor(text.labels.starts)}
            details = to_host(details | {"final": self._last_state.float()})
            states = {"final": details.pop("final")}
            return Evidence(self._reader.card, trace, {}, tokens, {}, states, details)
        if not trace.end_known and text.response[-1] not in ends:
            chances = tap.logits(self._last_state)[0].softmax(0, dtype=torch.float32)
            ending = chances[to_device(torch.tensor(list(ends), dtype=torch.long), chances.device)].sum()
            trace = trace.model_copy(update={"flaw": "truncated"}) if ending < _UNLIKELY_END else trace
        return self._totals.evidence(trace, text.response, details)


@torch.inference_mode()
def read_together(tap: Tap, captures: Sequence[TextCapture]) -> None:
    """Take each capture to its `end`, in one forward pass."""
    finals = tap.forward([(capture, capture.begin_pass()) for capture in captures])
    for capture, final in zip(captures, finals, strict=True):
        capture.end_pass(tap, final)
