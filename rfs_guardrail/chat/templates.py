"""Fits a chat to a chat template, so that the template neither refuses nor drops any of it.

Templates differ in what they take. Qwen3.5's refuses a second system turn, gpt-oss's shows only a turn's first call,
and the R1 distills' shows none. What a template takes is found by trial: it is given an outline of the chat,
in which each text is a numbered word, and the form that keeps the most words is used.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count, groupby
from typing import TYPE_CHECKING, Any

from jinja2 import TemplateError

from rfs_guardrail.chat.codecs import harmony, openai
from rfs_guardrail.chat.fields import Json, filled, mapping_in, without, without_nulls
from rfs_guardrail.chat.message import Message, ToolCall
from rfs_guardrail.chat.tool_calls import with_calls
from rfs_guardrail.errors import InputError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Rewrite = Callable[[list[Message]], list[Message]]

RESULT_TAG = "<tool_response>"
"""Starts a user's turn that stands in for a tool's."""
_SYSTEM_ROLES = ("system", "developer")
_WORD = re.compile(r"outline\d+word")
_SCHEMA_KEYS = ("parameters", "input_schema", "inputSchema")


class Template:
    """A tokenizer's chat template with its arguments. With `goes_on`, the last turn is the start of the reply."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, arguments: Mapping[str, Any], *, goes_on: bool) -> None:
        self._tokenizer = tokenizer
        self._goes_on = goes_on
        self._arguments = {**arguments, "add_generation_prompt": not goes_on, "continue_final_message": goes_on}
        if arguments.get("tools") and not self._words_kept([Message("user", "outline0word")]):
            self._arguments["tools"] = list(map(_whole_definition, arguments["tools"]))

    def apply(self, turns: list[Message]) -> str:
        if not self._tokenizer.chat_template:
            text = str(self._tokenizer.bos_token or "") + "\n\n".join(turn.text for turn in turns)
            return text if self._goes_on else f"{text}\n\n"
        try:
            return self._render(turns)
        except (TemplateError, TypeError) as error:
            raise InputError(f"The model's chat template refused these messages: {error}") from error
        except ValueError as error:  # its text quotes the whole chat
            if not self._goes_on:
                raise
            remedy = "Leave that out."
            raise InputError(f"The chat template cannot go on from the assistant's last message. {remedy}") from error

    def fitted(self, turns: list[Message]) -> list[Message]:
        """Return the turns in the form that the template takes, changed as little as possible."""
        source = str(self._tokenizer.chat_template)
        if '"developer"' not in source and "'developer'" not in source:
            turns = [replace(turn, role="system") if turn.role == "developer" else turn for turn in turns]
        if len(turns) == 1 or not self._tokenizer.chat_template:
            return turns
        earlier, opening = (turns[:-1], turns[-1:]) if self._goes_on else (turns, [])
        turns = [*map(_with_plain_calls, earlier), *opening]
        outline = _outline(turns)
        # Every template takes the last form of the calls, so the system turns can be tried apart from the calls.
        system_form = self._best(_as_plain_dialogue(outline), _SYSTEM_FORMS)
        call_form = self._best(system_form(outline), _CALL_FORMS)
        return call_form(system_form(turns))

    def _best(self, outline: list[Message], forms: Sequence[Rewrite]) -> Rewrite:
        """Choose the first form that keeps all of the outline's words, or else the one that keeps the most."""
        words = set(_WORD.findall(str(outline)))
        best, most = forms[0], 0
        for form in forms:
            kept = len(words & self._words_kept(form(outline)))
            if kept > most:
                best, most = form, kept
            if kept == len(words):
                break
        return best

    def _words_kept(self, outline: list[Message]) -> set[str]:
        with suppress(TemplateError, TypeError, ValueError):
            return set(_WORD.findall(self._render(outline)))
        return set()

    def _render(self, turns: list[Message]) -> str:
        messages = list(map(_written, turns))
        return str(self._tokenizer.apply_chat_template(messages, tokenize=False, **self._arguments))


def _written(turn: Message) -> Json:
    """Write a turn with no empty keys, which templates take for filled, and its reasoning under each name for it."""
    fields = without_nulls(without(turn.given, "tool_calls", "function_call", *openai.REASONING_KEYS))
    calls = [without_nulls(openai.write_call(call)) for call in turn.tool_calls]
    known = {"tool_calls": calls, "tool_call_id": turn.tool_call_id}
    known |= dict.fromkeys(openai.REASONING_KEYS, turn.reasoning)
    return fields | {"role": turn.role, "content": turn.content} | filled(known)


def _whole_definition(tool: object) -> object:
    """Write a tool's definition as OpenAI's API nests it, with none of its keys left out."""
    if not isinstance(tool, Mapping):
        return tool
    given = mapping_in(tool.get("function") or tool.get("custom") or tool)
    schema = next(filter(None, map(given.get, _SCHEMA_KEYS)), {"type": "object", "properties": {}})
    function = {"name": openai.tool_name(tool), "description": given.get("description") or "", "parameters": schema}
    return {"type": "function", "function": function}


def _with_plain_calls(turn: Message) -> Message:
    """Make a function of each call, with its arguments as an object unless they are broken."""
    if turn.role != "assistant":
        return turn
    turn = harmony.with_markers_read(turn).with_function_calls()
    calls = (ToolCall(call.name or "?", call.input or {}, call.id) for call in turn.tool_calls)
    return replace(turn, tool_calls=tuple(calls))


def _outline(turns: list[Message]) -> list[Message]:
    """Replace each text with a short one. Reasoning and the text beside a call get no word, as they may be dropped."""
    words = (f"outline{number}word" for number in count())
    outline = []
    for turn in turns:
        calls = []
        for call in turn.tool_calls:
            arguments = next(words) if call.arguments is None else {"key": next(words)}
            calls.append(ToolCall("name", arguments, call.id))
        text = turn.text and ("Text" if calls else next(words))
        given = {"name": turn.given.get("name")}
        reasoning = turn.reasoning and "Reasoning"
        outline.append(replace(turn, content=text, reasoning=reasoning, tool_calls=tuple(calls), given=given))
    return outline


def _joined(turns: Sequence[Message]) -> str:
    return "\n\n".join(turn.text for turn in turns if turn.text)


def _with_one_system_turn(turns: list[Message]) -> list[Message]:
    system = [turn for turn in turns if turn.role in _SYSTEM_ROLES]
    others = [turn for turn in turns if turn.role not in _SYSTEM_ROLES]
    return [Message("system", _joined(system)), *_with_neighbours_joined(others, "user")] if system else others


def _with_no_system_turn(turns: list[Message]) -> list[Message]:
    first, *others = _with_one_system_turn(turns)
    if first.role != "system":
        return turns
    return _with_neighbours_joined([replace(first, role="user"), *others], "user")


def _with_neighbours_joined(turns: list[Message], *roles: str) -> list[Message]:
    joined = []
    for role, group in groupby(turns, key=lambda turn: turn.role):
        run = list(group)
        joined += [Message(role, _joined(run))] if role in roles and len(run) > 1 else run
    return joined


def _with_arguments_as_text(turns: list[Message]) -> list[Message]:
    return [turn.with_function_calls(as_text=True) for turn in turns]


def _with_one_call_a_turn(turns: list[Message]) -> list[Message]:
    """Give each call a turn, followed by its result. The first has one text: the reasoning and what was said."""
    rewritten = []
    for turn, results in _with_results(turns):
        if not turn.tool_calls:
            rewritten += [turn, *results]
            continue
        text = "\n\n".join(filter(None, (turn.reasoning, turn.text)))
        by_id = {str(result.tool_call_id): result for result in results}
        if len(by_id) == len(results) and sorted(by_id) == sorted(str(call.id) for call in turn.tool_calls):
            results = [by_id[str(call.id)] for call in turn.tool_calls]
        for number, call in enumerate(turn.tool_calls):
            rewritten.append(Message("assistant", "" if number else text, tool_calls=(call,)))
            rewritten += results[number : number + 1]
        rewritten += results[len(turn.tool_calls) :]
    return rewritten


def _with_results(turns: list[Message]) -> Iterator[tuple[Message, list[Message]]]:
    """Yield each turn with the tools' turns that follow it."""
    starts = [index for index, turn in enumerate(turns) if turn.role != "tool" or index == 0]
    for start, end in zip(starts, [*starts[1:], len(turns)], strict=True):
        yield turns[start], turns[start + 1 : end]


def _with_calls_in_the_text(turns: list[Message]) -> list[Message]:
    return [replace(turn, content=with_calls(turn.text, turn.tool_calls), tool_calls=()) for turn in turns]


def _as_plain_dialogue(turns: list[Message]) -> list[Message]:
    """Leave only text, in turns of the user and the assistant that alternate."""
    rewritten = []
    for turn in _with_calls_in_the_text(turns):
        if turn.role in (*_SYSTEM_ROLES, "user", "assistant"):
            rewritten.append(Message(turn.role, turn.text))
        else:
            rewritten.append(Message("user", f"{RESULT_TAG}\n{turn.text}\n</tool_response>"))
    return _with_neighbours_joined(rewritten, "user", "assistant")


_SYSTEM_FORMS: tuple[Rewrite, ...] = (list, _with_one_system_turn, _with_no_system_turn)
_CALL_FORMS: tuple[Rewrite, ...] = (
    list,
    _with_arguments_as_text,
    _with_one_call_a_turn,
    _with_calls_in_the_text,
    _as_plain_dialogue,
)
