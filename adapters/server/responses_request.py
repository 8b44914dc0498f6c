"""Translates a request of OpenAI's Responses API into a chat completion's."""

from rfs_guardrail.errors import InputError
from rfs_guardrail.upstream.protocols import KnownFields, as_mapping
from rfs_guardrail.upstream.wire import Json

from .api import checked, given

_STATEFUL = ("previous_response_id", "conversation", "background", "prompt")
_TRANSLATED = ("input", "instructions", "tools", "tool_choice", "text", "reasoning", "max_output_tokens", "include")
_NOT_FOR_THE_MODEL = (*_STATEFUL, "store", "metadata", "truncation", "max_tool_calls", "stream_options", "n")
_TEXT_PARTS = ("input_text", "output_text", "text", "summary_text", "reasoning_text")


class _ItemFields(KnownFields):
    type: str = "message"
    role: str | None = None
    content: str | list[Json] | None = None
    output: str | list[Json] | None = None
    summary: list[Json] | None = None


class _ResponsesFields(KnownFields):
    input: str | list[_ItemFields]
    instructions: str | None = None
    tools: list[Json] | None = None
    include: list[str] | None = None
    metadata: Json | None = None


def as_chat_request(body: Json) -> Json:
    """Translate a request. One that needs state on the server, or a tool that the server would run, is refused."""
    checked(_ResponsesFields, body)
    if field := next((key for key in _STATEFUL if body.get(key)), None):
        raise InputError(f"This server keeps no state, so `{field}` cannot be used. Send the whole chat as `input`.")
    items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
    system = [{"role": "system", "content": body["instructions"]}] if body.get("instructions") else []
    choice, form = body.get("tool_choice"), as_mapping(as_mapping(body.get("text")).get("format"))
    translated = {
        "messages": system + _messages(items),
        "max_tokens": body.get("max_output_tokens"),
        "tools": list(map(_function, body.get("tools") or ())) or None,
        "tool_choice": _function(choice) if isinstance(choice, dict) else choice,
        "reasoning_effort": as_mapping(body.get("reasoning")).get("effort"),
        "response_format": _nested(form) if form.get("type") == "json_schema" else form or None,
        "logprobs": "message.output_text.logprobs" in (body.get("include") or ()) or None,
        "stream_options": {"include_usage": True} if body.get("stream") else None,
    }
    return given(
        {key: value for key, value in body.items() if key not in _TRANSLATED + _NOT_FOR_THE_MODEL} | translated
    )


def _messages(items: list[Json]) -> list[Json]:
    """Make messages of items. The reasoning, text and calls of one turn are separate items, and become one message."""
    messages: list[Json] = []

    def assistant(*, starts: bool = False) -> Json:
        last = messages[-1] if messages else {}
        if last.get("role") != "assistant" or (starts and (last["content"] or last.get("tool_calls"))):
            messages.append({"role": "assistant", "content": ""})
        return messages[-1]

    for item in items:
        kind = item.get("type", "message")
        if kind == "message" and item.get("role") == "assistant":
            assistant(starts=True)["content"] = _content(item.get("content"))
        elif kind == "message":
            messages.append({"role": item.get("role"), "content": _content(item.get("content"))})
        elif kind == "reasoning":
            parts = (
                item["content"] if isinstance(item.get("content"), list) and item["content"] else item.get("summary")
            )
            if thought := "\n\n".join(str(part.get("text", "")) for part in parts or ()):
                assistant(starts=True)["reasoning_content"] = thought
        elif kind == "function_call":
            function = {"name": item.get("name"), "arguments": item.get("arguments")}
            call = {"id": item.get("call_id"), "type": "function", "function": function}
            assistant().setdefault("tool_calls", []).append(call)
        elif kind == "function_call_output":
            messages.append(
                {"role": "tool", "tool_call_id": item.get("call_id"), "content": _content(item.get("output"))}
            )
        else:
            raise InputError(f"An item of type {kind!r:.60} cannot be used. Send messages, function calls and results.")
    return messages


def _content(content: str | list[Json] | None) -> str | list[Json]:
    if not isinstance(content, list):
        return content or ""
    parts = list(map(_part, content))
    return parts[0]["text"] if len(parts) == 1 and parts[0]["type"] == "text" else parts


def _part(part: Json) -> Json:
    kind = part.get("type")
    if kind in _TEXT_PARTS or kind == "refusal":
        return {"type": "text", "text": str(part.get("text") or part.get("refusal") or "")}
    if kind == "input_image":
        return {"type": "image_url", "image_url": given({"url": part.get("image_url"), "detail": part.get("detail")})}
    return _nested(part | {"type": "file"}) if kind == "input_file" else {"type": kind} | part


def _function(tool: Json) -> Json:
    if tool.get("type") != "function":
        raise InputError(f"Tools of type {tool.get('type')!r:.60} are not offered here. Use function tools.")
    return tool if "function" in tool else _nested(tool)


def _nested(flat: Json) -> Json:
    """Put an object's fields under the name of its type, as chat completions have them."""
    return {"type": flat["type"], flat["type"]: given({key: value for key, value in flat.items() if key != "type"})}
