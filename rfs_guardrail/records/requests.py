"""Reads a logged request to a model, in the shape of any chat API or tracing tool."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from rfs_guardrail.chat.chat_shapes import Message, chat_messages, is_chat, is_message, list_in, mapping_in
from rfs_guardrail.chat.content import content_text
from rfs_guardrail.chat.prompt import last_user_turn
from rfs_guardrail.errors import InputError

Keys = dict[str, Any]
SETTINGS = ("tools", "model", "context", "template_arguments")
"""The keys that a request fills in only where its record has none."""
_HOLDERS = ("messages", "input", "contents", "kwargs", "args")
_SYSTEM_NAMES = ("system", "instructions", "systemInstruction", "system_instruction")
_DECLARATIONS = ("functionDeclarations", "function_declarations")
_SCHEMAS = ("parametersJsonSchema", "parameters_json_schema")


def request_keys(request: object, *, to_model: bool = False) -> Keys:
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
    found = {**fields, "tools": _tools_in(fields), "template_arguments": template_arguments_in(fields)}
    return inner and inner | {key: found[key] for key in SETTINGS if found.get(key)}


def with_system(messages: list[Message], system: object) -> list[Message]:
    """Put a system prompt before the messages, unless they begin with it or it is no text."""
    with suppress(InputError):
        text = content_text(mapping_in(system).get("parts", system))
        first = chat_messages(messages[:1])[0]
        if text and (first["role"], content_text(first.get("content"))) != ("system", text):
            return [{"role": "system", "content": text}, *messages]
    return messages


def template_arguments_in(request: Mapping[str, Any]) -> Keys:
    """Return what a request has the server pass to its chat template."""
    effort, given = effort_in(request), dict(mapping_in(request.get("chat_template_kwargs")))
    if effort == "none" or request.get("think") is False:
        return {"enable_thinking": False} | given
    return ({"reasoning_effort": effort} if effort else {}) | given


def effort_in(request: Mapping[str, Any]) -> str | None:
    """Return how hard a request asks the model to think, under any of the names for it."""
    given = request.get("reasoning_effort"), mapping_in(request.get("reasoning")).get("effort"), request.get("think")
    return next((effort for effort in given if isinstance(effort, str)), None)


def _is_data(item: Mapping[str, Any]) -> bool:
    """Whether something with a `role` or a `from` has nothing else of a message, as in a question about staff."""
    return item.keys().isdisjoint(("content", "parts", "value", "kwargs", "data"))


def _chat_keys(turns: list[Any]) -> Keys:
    """Take a chat apart from what tools keep in it: Langfuse the tools on offer, and deepeval a turn's passages."""
    offers = [turn.get("role") == "tool" and "function" in mapping_in(turn.get("content")) for turn in turns]
    found = {
        "messages": [turn for turn, offer in zip(turns, offers, strict=True) if not offer],
        "tools": [turn["content"] for turn, offer in zip(turns, offers, strict=True) if offer],
        "context": turns[-1].get("retrieval_context") or turns[-1].get("retrievalContext"),
    }
    return {key: value for key, value in found.items() if value}


def _text_keys(fields: Mapping[str, Any]) -> Keys:
    """Read a question that has no role: the Responses API's `input`, Ollama's `prompt` or Gemini's `contents`."""
    prompt = fields.get("prompt")
    if isinstance(prompt, str) and (fields.get("raw") or last_user_turn(prompt)):
        return {"prompt": prompt}
    text = next((text for text in (fields.get("input"), prompt) if isinstance(text, str) and text), None)
    parts = [part for one in list_in(fields, "contents") for part in list_in(mapping_in(one), "parts") or [one]]
    images = {"images": fields["images"]} if fields.get("images") else {}
    return {"messages": [{"role": "user", "content": text or parts, **images}]} if text or parts else {}


def _tools_in(fields: Mapping[str, Any]) -> list[Any]:
    """Return the tools on offer. Gemini groups its functions."""
    tools = []
    for tool in list_in(fields, "tools"):
        declared = [mapping_in(one) for key in _DECLARATIONS for one in list_in(mapping_in(tool), key)]
        tools += [
            {"parameters" if key in _SCHEMAS else key: one[key] for key in one if one[key]} for one in declared
        ] or [tool]
    return tools
