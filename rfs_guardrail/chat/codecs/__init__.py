"""One codec for each chat API. The functions here tell the shapes apart, for logs and callers that may give any."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from rfs_guardrail.chat.codecs import anthropic, gemini, langchain, openai, otel, responses, vercel
from rfs_guardrail.chat.fields import Json, mapping_in, without
from rfs_guardrail.chat.message import Message, ToolCall
from rfs_guardrail.errors import InputError

_SHAREGPT_ROLES = langchain.ROLES | dict.fromkeys(("gpt", "chatgpt", "model", "bot"), "assistant")
_CALL_PARTS = ("tool_use", "tool_call", "invalid_tool_call", "tool-call", "toolUse")
SEVERAL_CHOICES = "its completion has several choices; give each a record of its own"


def is_message(value: object) -> bool:
    """Whether this is a chat message, in any shape that `read_messages` takes."""
    if not isinstance(value, Mapping):
        return False
    return "role" in value or "from" in value or responses.is_item(value) or langchain.read(value) is not None


def is_chat(value: object) -> bool:
    """Whether this is a list of one or more messages."""
    return isinstance(value, list | tuple) and bool(value) and all(map(is_message, value))


def read_messages(given: Iterable[Mapping[str, Any]]) -> list[Message]:
    """Read messages of any API. Calls are taken out of the content, and each result becomes a turn of its own."""
    messages = responses.joined((fields, message) for fields in given for message in _read(fields))
    return [turn for message in messages for turn in anthropic.with_results_apart(_with_calls_apart(message))]


def write_messages(messages: Iterable[Message]) -> list[Json]:
    """Write messages in OpenAI's shape, which records, servers and chat templates take."""
    return list(map(openai.write, messages))


def read_call(given: object) -> ToolCall:
    """Read a call of any API. What cannot be read is a call of the kind "unknown"."""
    fields = mapping_in(given)
    known = responses.read_call(fields) or anthropic.read_call(fields) or vercel.read_call(fields)
    return known or langchain.read_call(given)


def read_reply(reply: object) -> list[Message]:
    """Return the messages that a reply holds: several for an agent's run, and none for text or an unknown shape."""
    fields = mapping_in(reply)
    if isinstance(reply, list) and is_chat(reply):
        return read_messages(reply)
    if isinstance(reply, list) and reply and all("type" in mapping_in(part) for part in reply):
        return read_messages([{"role": "assistant", "content": reply}])
    if is_message(fields):
        return read_messages([fields])
    if generation := _only(fields.get("generations")):  # LangChain's LLMResult
        message = generation.get("message") or {"role": "assistant", "content": generation.get("text")}
        return _ended(read_reply(message), mapping_in(generation.get("generation_info")))
    if candidate := _only(fields.get("candidates")):  # Gemini
        return _ended(read_reply(candidate.get("content")), gemini.with_named_ending(candidate))
    if is_message(fields.get("content")):  # an event of one of Google's agents
        return _ended(read_reply(fields["content"]), fields)
    for key in ("output", "messages"):  # the Responses API, and LangGraph's state
        if is_chat(fields.get(key)) or is_message(fields.get(key)):
            return _ended(read_reply(fields[key]), fields)
    return []


def _read(fields: Mapping[str, Any]) -> list[Message]:
    if message := langchain.read(fields):
        return [message]
    if "role" in fields and (turns := vercel.read(fields)):
        return turns
    if "role" in fields and "content" not in fields and isinstance(fields.get("parts"), list):
        return otel.read(fields) if otel.has_typed_parts(fields) else gemini.read(fields)
    if "role" in fields:
        return [openai.read(fields)]
    if "from" in fields:
        return [Message(_SHAREGPT_ROLES.get(str(fields["from"]), fields["from"]), fields.get("value"))]
    return [responses.read_item(fields)]


def _with_calls_apart(message: Message) -> Message:
    if not isinstance(message.content, list | tuple):
        return message
    calls = [read_call(part) for part in message.content if _is_call(part)]
    if not calls:
        return message
    if message.tool_calls:  # LangChain repeats the calls that it has parsed
        known = {None, *(str(call.id) for call in message.tool_calls)}
        calls = [call for call in calls if (call.id and str(call.id)) not in known]
    rest = [part for part in message.content if not _is_call(part)]
    given = without(message.given, "function_call")
    return replace(message, content=rest, tool_calls=(*message.tool_calls, *calls), given=given)


def _is_call(part: object) -> bool:
    """Whether a part is a call that the client has to run. One with no type is named by its only key."""
    fields = mapping_in(part)
    return fields.get("type", next(iter(fields), None)) in _CALL_PARTS or responses.read_call(fields) is not None


def _only(replies: object) -> Json:
    """Return the one reply in a list, or in a list of lists."""
    while isinstance(replies, list) and replies:
        if len(replies) > 1:
            raise InputError(SEVERAL_CHOICES)
        (replies,) = replies
    return mapping_in(replies)


def _ended(turns: list[Message], fields: Mapping[str, Any]) -> list[Message]:
    reason = openai.finish_reason_of(fields)
    return [*turns[:-1], replace(turns[-1], finish_reason=reason)] if turns and reason else turns
