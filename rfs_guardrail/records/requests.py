"""Reads a logged request to a model, in the shape of any chat API or tracing tool."""

from contextlib import suppress
from typing import Any

from rfs_guardrail.chat.codecs import gemini, is_chat, is_message, read_messages
from rfs_guardrail.chat.codecs.openai import template_arguments_in
from rfs_guardrail.chat.content import content_text
from rfs_guardrail.chat.fields import Json, filled, list_in, mapping_in, text_in, without_nulls
from rfs_guardrail.chat.prompt import is_rendered
from rfs_guardrail.chat.structured import format_in
from rfs_guardrail.errors import InputError

SETTINGS = ("tools", "response_format", "model", "context", "template_arguments")
"""The keys that a request fills in only where its record has none."""
_HOLDERS = ("messages", "input", "contents", "prompt", "kwargs", "args")
_SYSTEM_NAMES = ("system", "instructions", "systemInstruction", "system_instruction")


def request_keys(request: object, *, to_model: bool = False) -> Json:
    """Convert a request to a record's keys: its messages with the system prompt, and its settings.

    There are none if it holds no messages. Plain text counts as the user's message beside a system prompt, or if the
    request is known to go `to_model`, and not to a chain that has its own use for an `input`.
    """
    while isinstance(request, list) and len(request) == 1 and isinstance(request[0], list):  # a batch of one
        (request,) = request
    fields = mapping_in(request)
    if is_message(fields) and fields.keys() & {"content", "parts", "kwargs", "data"}:
        request = [request]
    if isinstance(request, list | tuple) and is_chat(request) and not all(map(_is_data, request)):
        return _chat_keys(list(request))
    if len(prompts := list_in(fields, "prompts")) == 1:
        return {"prompt": prompts[0]}
    fields = {**mapping_in(fields.get("config")), **mapping_in(fields.get("extra_body")), **fields}  # as SDKs take them
    inner = next(filter(None, (request_keys(fields[key]) for key in _HOLDERS if key in fields)), {})
    if not inner and (to_model or not fields.keys().isdisjoint(_SYSTEM_NAMES)):
        inner = _text_keys(fields)
    if "messages" in inner:
        inner["messages"] = with_system(inner["messages"], next(filter(None, map(fields.get, _SYSTEM_NAMES)), None))
    if not inner:
        return {}
    offered = list_in(fields, "tools") or list_in(fields, "functions")
    tools = [function for tool in offered for function in gemini.functions_in(tool) or [tool]]
    settings = {
        "tools": tools,
        "response_format": format_in(fields),
        "model": fields.get("model"),
        "template_arguments": template_arguments_in(fields),
    }
    # An empty `context` beside a `prompt` is Ollama's, at the start of a conversation.
    context = None if "prompt" in fields and not fields.get("context") else fields.get("context")
    return inner | filled(settings) | without_nulls({"context": context})


def with_system(messages: list[Json], system: object) -> list[Json]:
    """Put a system prompt before the messages, unless they begin with it or it is no text."""
    with suppress(InputError):
        text = content_text(mapping_in(system).get("parts", system))
        first = read_messages(messages[:1])[0]
        if text and (first.role, first.text) != ("system", text):
            return [{"role": "system", "content": text}, *messages]
    return messages


def _is_data(item: Json) -> bool:
    """Whether something with a `role` or a `from` has nothing else of a message, as in a question about staff."""
    return item.keys().isdisjoint(("content", "parts", "value", "kwargs", "data"))


def _chat_keys(turns: list[Any]) -> Json:
    """Take a chat apart from what tools keep in it: Langfuse the tools on offer, and deepeval a turn's passages."""
    offers = list(map(_is_offer, turns))
    found = {
        "messages": [turn for turn, offer in zip(turns, offers, strict=True) if not offer],
        "tools": [turn["content"] for turn, offer in zip(turns, offers, strict=True) if offer],
    }
    context = turns[-1].get("retrieval_context", turns[-1].get("retrievalContext"))
    return filled(found) | without_nulls({"context": context})


def _is_offer(turn: Json) -> bool:
    definition = mapping_in(turn.get("content"))
    is_anthropics = "input_schema" in definition and "tool_call_id" not in turn
    return turn.get("role") == "tool" and ("function" in definition or is_anthropics)


def _text_keys(fields: Json) -> Json:
    """Read a question that has no role: the Responses API's `input`, Ollama's `prompt` or Gemini's `contents`."""
    prompt = fields.get("prompt")
    if isinstance(prompt, str) and (fields.get("raw") or is_rendered(prompt)):
        return {"prompt": prompt}
    content = text_in(fields, "input", "prompt") or gemini.question_in(fields)
    if not content:
        return {}
    return {"messages": [filled({"role": "user", "content": content, "images": fields.get("images")})]}
