"""Renders prompts and finds think markers for one tokenizer."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rfs_guardrail.chat.formats import detect_format
from rfs_guardrail.chat.prompt import Messages, Prompt, render
from rfs_guardrail.settings import ThinkFormat

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from rfs_guardrail.settings import Settings

_TURN_ENDS = ("<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<end_of_turn>", "<\uff5cend\u2581of\u2581sentence\uff5c>")


class Dialect:
    """One tokenizer's way of writing chats: its template, its think markers and its end-of-turn tokens."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, settings: Settings, end_ids: Iterable[int]) -> None:
        self.tokenizer = tokenizer
        self.settings = settings
        self.end_ids = set(end_ids)
        self._added = set(tokenizer.get_added_vocab())
        own_ends = (self.decode([end]).strip() for end in sorted(self.end_ids))
        self._ends = tuple(dict.fromkeys((*filter(None, own_ends), *_TURN_ENDS)))

    def prompt(
        self,
        messages: Messages,
        tools: Sequence[Mapping[str, Any]] | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> Prompt:
        """Render messages with the chat template. `tools` is None if it is not known which were offered."""
        given = self.settings.template_arguments | dict(arguments or {}) | ({"tools": list(tools)} if tools else {})
        offered = [tool for key in ("tools", "xml_tools") for tool in given.get(key) or ()]
        return render(self.tokenizer, messages, given).offering(offered or tools)

    def unthinking_prompt(self, question: Messages) -> Prompt:
        """Render a question for a reply without reasoning. A model that has no switch for it gets an empty block."""
        prompt = self.prompt(question, arguments={"enable_thinking": False})
        markers = self.markers(prompt)
        tail, ending = markers.tail_of(prompt.text), ""
        if tail == "open":
            ending = markers.closing
        elif tail == "neither" and markers.open.startswith(tuple(self._added)):
            ending = markers.opening + markers.closing
        return prompt.model_copy(update={"text": prompt.text + ending})

    def markers(self, prompt: Prompt, response: str = "") -> ThinkFormat:
        found = self.settings.think_format or detect_format(self._added, prompt.text, prompt.opening_words or response)
        ends = tuple(end for end in self._ends if end not in (found.close, *found.ignore))
        return found.model_copy(update={"ignore": found.ignore + ends})

    def decode(self, ids: list[int]) -> str:
        return str(self.tokenizer.decode(ids, clean_up_tokenization_spaces=False))
