"""A record: a question with what a model made of it, as one JSON object."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from rfs_guardrail.chat.codecs import openai, read_call
from rfs_guardrail.chat.context import as_context, source_name
from rfs_guardrail.chat.fields import Json, without, without_arrays
from rfs_guardrail.chat.message import Message, ToolCall
from rfs_guardrail.chat.prompt import Messages, copied_messages
from rfs_guardrail.chat.structured import checked_format, read_format, schema_in
from rfs_guardrail.errors import InputError, explain
from rfs_guardrail.records.chat_logs import flattened
from rfs_guardrail.settings import INSTRUCTION, ClawsClass

Response = str | Mapping[str, Any]
Given = Mapping[str, Any] | tuple[Messages, Response]
"""A record, or a question with its response."""

_CALLING = ("tool_calls", "function_call", "tool_use", "tool_call", "tool-calls", "toolcalls")
_WHOLE = (None, "unknown", "stop", "eos", "eos_token", "end_turn", "stop_sequence", *_CALLING)
_ANYTHING = TypeAdapter[Any](Any)

_LABELS = dict.fromkeys(("true", "1", "1.0", "yes", "y", "correct", "right"), True)
_LABELS |= dict.fromkeys(("false", "0", "0.0", "no", "n", "incorrect", "wrong"), False)


def as_label(value: object) -> object:
    """What is no label is left as it is."""
    word = str(value).strip().lower() if isinstance(value, str | int | float) else None
    return None if word == "" else _LABELS.get(word or "", value)


def _ids_or_none(value: object) -> object:
    return value if isinstance(value, list) and all(type(item) is int for item in value) else None


def _spans_or_none(value: object) -> object:
    spans = value if isinstance(value, list | tuple) else [None]
    return value if all(isinstance(span, list | tuple) and [*map(type, span)] == [int, int] for span in spans) else None


TokenIds = Annotated[list[int] | None, BeforeValidator(_ids_or_none)]


class Record(BaseModel):
    """Keys that are not listed are kept, and otherwise ignored."""

    model_config = ConfigDict(frozen=True, extra="allow", use_attribute_docstrings=True, ser_json_bytes="base64")

    id: str | int | None = None
    question: str | None = None
    messages: list[dict[str, Any]] | None = None
    prompt: str | None = None
    """Already rendered, and used as it is. Preferred to `messages`, which is preferred to `question`."""
    context: Annotated[list[str] | None, BeforeValidator(as_context)] = None
    """The passages that the answer should rest on. Those that the prompt lacks are put into it for reading.

    An empty or blank list means that a search found nothing, and None that there was no search.
    """
    source_names: list[str] | None = None
    """For each passage, its file, address, title or id, or else "". By default they are the documents' own."""
    response: str | None = None
    """The raw completion, or the answer alone if `reasoning` is given. A chat API's message object is taken too."""
    reasoning: str | None = None
    steps: list[str] | None = None
    """Instead of `response`: answer steps that are already split."""
    sections: dict[str, str] | None = None
    """CLAWS section names, each with the piece of the prompt that it covers."""
    finish_reason: str | None = None
    """As the server gave it. With "unknown", the answer counts as cut off where the scorer would not have ended it."""
    tool_calls: list[Any] | None = None
    """Also taken under the name `calls`."""
    tools: Any = None
    """The definitions of the tools that were offered. If given, only a call to one of them counts as a call."""
    response_format: Annotated[dict[str, Any] | None, BeforeValidator(read_format)] = None
    """The JSON that was asked for, in OpenAI's form. Other APIs' forms, a JSON Schema and a class are taken too."""
    template_arguments: Any = None
    """What else the writer's chat template was given, such as `enable_thinking`."""
    token_ids: TokenIds = None
    """The completion as it was written. Used if the scorer's tokenizer reads the response in them."""
    prompt_token_ids: TokenIds = None
    """Used together with `token_ids`."""
    logprobs: Annotated[Any, BeforeValidator(lambda given: _ANYTHING.dump_python(given))] = None
    """The writer's own, as OpenAI's API has them: each token with its `logprob` and `top_logprobs`.

    The objects of Ollama's and OpenAI's clients become plain data.
    """
    group: str | int | None = None
    """Ties the samples of one question together."""
    model: str | None = None
    """The model that wrote the response."""
    choices: list[str] | None = None
    samples: PositiveInt | None = None
    """For sampling: how many answers this question gets, in place of the run's number."""
    domain: str | None = None
    """Evaluation reports each domain apart."""
    gold: Any = None
    tolerance: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    """The relative error that a numeric answer may have."""
    correct: Annotated[bool | None, BeforeValidator(as_label)] = None
    wrong_spans: Annotated[list[tuple[int, int]] | None, BeforeValidator(_spans_or_none)] = None
    """The wrong words, each as a start and an end in `response`."""
    labelled_by: str | None = None
    first_error: int | None = None
    """The index of the first wrong step, or -1 for none."""
    step_votes: list[Annotated[float, Field(ge=0, le=1)]] | None = None
    """For each answer step, the share of a judge's votes that found it wrong."""
    claws_class: ClawsClass | None = None

    @model_validator(mode="before")
    @classmethod
    def _flatten(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        data = with_source_names(flattened(dict(data)))
        if isinstance(choices := data.get("choices"), Mapping):  # by letter, or as the ARC files have them
            data["choices"] = choices.get("text", list(choices.values()))
        return data

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if not (self.question or self.messages or self.prompt):
            raise ValueError(
                "nothing was asked: give a 'question', 'messages' or a 'prompt', or name one with --column"
            )
        try:
            self.model_dump_json(fallback=str)
        except ValueError:
            raise ValueError("its text holds half of a surrogate pair; repair the encoding") from None
        return self

    @classmethod
    def of(cls, data: object) -> Record:
        if isinstance(data, Record):
            return data
        if isinstance(data, InputError):  # what a file's reader yields for a line that it cannot parse
            raise data
        data = cls.keys_of(data)
        if not isinstance(data, Mapping):
            raise InputError(f"a record is an object with keys such as 'question', not a {type(data).__name__}")
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise InputError(explain(error)) from None

    @staticmethod
    def keys_of(data: object) -> object:
        if isinstance(data, tuple) and len(data) == 2:
            return {"question" if isinstance(data[0], str) else "messages": data[0], "response": data[1]}
        return data

    def without_hint(self, hint: str | None) -> Record:
        """Return the record as if a retry's feedback had not been added to its question."""
        if not hint:
            return self
        ending = f"\n\n{hint.rstrip()}"

        def cut(text: Any) -> Any:
            if isinstance(text, list):
                return [{**p, "text": cut(p["text"])} if isinstance(p, dict) and "text" in p else cut(p) for p in text]
            return "".join(text.rsplit(ending, 1)) if isinstance(text, str) else text

        messages = self.messages and [turn | {"content": cut(turn.get("content"))} for turn in self.messages]
        return self.model_copy(update={"messages": messages, "prompt": cut(self.prompt), "prompt_token_ids": None})

    @property
    def turns(self) -> list[Message]:
        """`messages`, typed."""
        return list(map(openai.read, self.messages or ()))

    @property
    def question_key(self) -> str:
        """The same for a question and for all answers to it."""
        name = self.id if self.group is None and not self.answered else self.group
        return _digest(json.dumps(self._asked, sort_keys=True, default=str)) if name is None else str(name)

    @property
    def question_hash(self) -> str:
        """Also the same where two data sets space or punctuate a question differently."""
        return _digest("".join(filter(str.isalnum, str(self._asked).replace(INSTRUCTION, "").casefold())))

    @property
    def question_text(self) -> str:
        """What a judge is shown."""
        users = [turn for turn in self.turns if turn.role == "user"]
        return self.question or (users[-1].text if users else self.prompt or "")

    @property
    def holds_more_than_text(self) -> bool:
        """Whether the conversation or the reply holds a picture, sound, video or file."""
        extra = self.model_extra or {}
        images = extra.get("images")  # as Ollama takes them beside a prompt
        beside = Message("user", extra.get("response_parts"), given={"images": isinstance(images, list) and images})
        return any(turn.unseen for turn in [*self.turns, beside])

    @property
    def _asked(self) -> object:
        return self.question or self.messages or self.prompt

    @property
    def wrong(self) -> bool | None:
        """Without a label for the answer, a solution is wrong if one of its steps is."""
        if self.correct is not None:
            return not self.correct
        if self.claws_class:
            return self.claws_class == "hallucinated"
        return None if self.first_error is None else self.first_error >= 0

    def wrong_in(self, answer: str) -> list[tuple[int, int]]:
        """`wrong_spans` as offsets into the answer, which is the response without its reasoning."""
        offset = max((self.response or "").rfind(answer), 0)
        return [(max(start - offset, 0), end - offset) for start, end in self.wrong_spans or () if end > offset]

    @property
    def answered(self) -> bool:
        return any(part is not None for part in (self.response, self.reasoning, self.steps, self.tool_calls))

    @property
    def offered_tools(self) -> list[Mapping[str, Any]] | None:
        """`tools`, or None if a log uses that key for something other than definitions."""
        usable = isinstance(self.tools, list) and all(
            isinstance(t, Mapping) and openai.tool_name(t) for t in self.tools
        )
        return self.tools if usable else None

    @property
    def answer_schema(self) -> Mapping[str, Any] | None:
        """The JSON Schema that the answer was to fit, if there is one. It may hold references to its own `$defs`."""
        return schema_in(self.response_format)

    @property
    def parsed_calls(self) -> list[ToolCall]:
        """`tool_calls`, typed. If only the finish reason tells of a call, there is one of the kind "unknown"."""
        if self.tool_calls is None and self.finish_reason in _CALLING:
            return [ToolCall(kind="unknown")]
        return list(map(read_call, self.tool_calls or ()))

    @property
    def called_tools(self) -> list[str]:
        """The names in `tool_calls`: empty for a call with broken arguments, and "?" for one that cannot be read."""
        return list(map(_called_name, self.parsed_calls))

    @property
    def cut_off(self) -> bool:
        return (self.finish_reason and self.finish_reason.lower()) not in (*_WHOLE, "")


def single_record(question: Messages, response: object, keys: Mapping[str, Any]) -> dict[str, Any]:
    if unknown := sorted(keys.keys() - {*Record.model_fields, "calls"}):
        raise InputError(f"Unknown argument {unknown[0]!r}. Choose from {', '.join(Record.model_fields)}.")
    record = {"messages": copied_messages(question), "response": response, **keys}
    if "context" in keys:
        record["context"] = as_context(keys["context"])
    if "response_format" in keys:
        record["response_format"] = checked_format(keys["response_format"])
    return with_source_names(record)


def with_source_names(data: Json) -> Json:
    """Fill in `source_names`. Names that do not go one to one with the passages are some other column of a log."""
    context, given = without_arrays(data.get("context")), without_arrays(data.get("source_names"))
    passages = context if isinstance(context, list | tuple) else [context]
    if isinstance(given, list) and len(given) == len(passages) and all(isinstance(name, str) for name in given):
        return data | {"source_names": given}
    if given is not None:
        data = without(data, "source_names") | {"original_source_names": given}
    names = list(map(source_name, passages))
    return data | {"source_names": names} if any(names) else data


def check_many(records: object) -> None:
    if isinstance(records, str | Mapping):
        raise InputError("score_batch takes a list of records. For a single one, use score.")


def _called_name(call: ToolCall) -> str:
    if call.kind == "unknown":
        return "?"
    is_broken = call.kind == "function" and call.input is not None and call.arguments is None
    return "" if is_broken else call.name


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
