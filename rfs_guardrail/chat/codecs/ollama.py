"""Ollama's own API, both as its clients speak it to the proxy and as it is spoken to an upstream."""

from collections.abc import Iterable
from dataclasses import replace

from rfs_guardrail.chat.codecs import openai
from rfs_guardrail.chat.fields import Json, KnownFields, checked, filled, mapping_in, without, without_nulls
from rfs_guardrail.chat.message import Message, ToolCall
from rfs_guardrail.errors import InputError, UpstreamError

OLLAMA_ONLY = "ollama"
"""The key of a chat request that holds the fields of an Ollama client for which other servers have no use."""
KEEP_ALL = {"truncate": False, "shift": False}
"""Has Ollama refuse a conversation that does not fit, where it would drop a part."""
_SAME_OPTIONS = ("temperature", "top_p", "top_k", "min_p", "seed", "stop", "presence_penalty", "frequency_penalty")
_OPTIONS = {
    "max_tokens": "num_predict",
    "max_completion_tokens": "num_predict",
    "repetition_penalty": "repeat_penalty",
    **{name: name for name in (*_SAME_OPTIONS, "repeat_penalty")},
}
_SAME_FIELDS = ("model", "tools", "logprobs", "top_logprobs", "context")
_OLLAMA_FIELDS = ("messages", "stream", "options", "format", "prompt", "system", "images")
_CHAT_FIELDS = ("response_format", "chat_template_kwargs", "stream_options", "n", "reasoning_effort", "reasoning")
_DURATIONS = ("total_duration", "load_duration", "prompt_eval_duration", "eval_duration")
_EFFORTS: dict[str, str | bool] = {"none": False, "minimal": "low", "xhigh": "high"}
_ROLES = {"developer": "system", "function": "tool"}
_IMAGE_TYPES = {"/9j/": "jpeg", "R0lG": "gif", "UklG": "webp"}  # by how their base64 begins


class _MessageFields(openai.MessageFields):
    content: str | None = None
    images: list[str] | None = None


class _TurnFields(_MessageFields):
    role: str


class RequestFields(KnownFields):
    messages: list[_TurnFields] | None = None
    prompt: str | None = None
    system: str | None = None
    images: list[str] | None = None
    stream: bool | None = None
    options: Json | None = None
    format: str | Json | None = None
    think: bool | str | None = None


class _ReplyFields(KnownFields):
    model: str | None = None
    message: _MessageFields | None = None
    done: bool
    done_reason: str | None = None
    prompt_eval_count: int = 0
    eval_count: int = 0


def read(fields: Json) -> Message:
    content = fields.get("content") or ""
    if fields.get("images"):
        urls = [f"data:image/{_IMAGE_TYPES.get(data[:4], 'png')};base64,{data}" for data in fields["images"]]
        pictures = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
        content = [*pictures, {"type": "text", "text": content}]
    calls = tuple(openai.for_the_wire(openai.read_call(call)) for call in fields.get("tool_calls") or ())
    return Message(fields.get("role", "assistant"), content, fields.get("thinking") or "", tool_calls=calls)


def read_chat(turns: Iterable[Json]) -> list[Message]:
    """Read a conversation. Other servers tie a result to its call by an id, which Ollama's clients may lack."""
    messages = []
    unanswered: list[ToolCall] = []
    for turn in turns:
        message = read(turn)
        unanswered = list(message.tool_calls) or unanswered
        if message.role == "tool":
            name, call_id = turn.get("tool_name") or None, turn.get("tool_call_id")
            fitting = [call for call in unanswered if name in (None, call.name)]
            if fitting:
                call = next((call for call in fitting if call.id == call_id), fitting[0])
                unanswered.remove(call)
                call_id = call.id
            message = replace(message, tool_call_id=call_id, given=filled({"name": name}))
        messages.append(message)
    return messages


def write_chat(messages: Iterable[Message]) -> list[Json]:
    """Write a conversation. Ollama's templates know a tool's result by the tool's name, not by the call's id."""
    names: dict[str, str] = {}
    turns = []
    for message in messages:
        names |= {str(call.id): call.name for call in message.tool_calls}
        role = _ROLES.get(message.role, message.role)
        own = {
            "thinking": message.reasoning,
            "images": _images_in(message),
            "tool_calls": [openai.write_call(call.as_function()) for call in message.tool_calls],
        }
        if role == "tool" and not message.given.get("tool_name"):
            own["tool_name"] = message.given.get("name") or names.get(str(message.tool_call_id), "")
        turn = without(openai.write(message), *openai.REASONING_KEYS)
        turns.append(turn | {"role": role, "content": message.text} | filled(own))
    return turns


def _images_in(message: Message) -> list[str]:
    images = []
    for part in map(mapping_in, message.content if isinstance(message.content, list) else ()):
        if not isinstance(part.get("text"), str):
            url = mapping_in(part.get("image_url")).get("url") or part.get("image_url")
            images.append(str(url).partition("base64,")[2])
    if not all(images):
        raise InputError("Ollama takes text and images, and fetches nothing. Send each image as a base64 data URL.")
    return images


def generate_turns(body: Json) -> list[Json]:
    """Return the turns that a request to /api/generate stands for."""
    if not (body.get("prompt") or body.get("images")):
        return []
    question = {"role": "user", "content": body.get("prompt"), "images": body.get("images")}
    return [{"role": "system", "content": body["system"]}, question] if body.get("system") else [question]


def chat_request(body: Json) -> Json:
    """Translate a client's request to /api/chat."""
    options = without_nulls(body.get("options") or {})
    request = without_nulls({key: body.get(key) for key in _SAME_FIELDS})
    request["messages"] = list(map(openai.write, read_chat(body.get("messages") or ())))
    request |= {key: options.pop(key) for key in _SAME_OPTIONS if key in options}
    if isinstance(options.get("num_predict"), int) and options["num_predict"] > 0:
        request["max_tokens"] = options.pop("num_predict")
    if penalty := options.pop("repeat_penalty", None):
        request |= dict.fromkeys(("repeat_penalty", "repetition_penalty"), penalty)  # llama.cpp's name, and vLLM's
    if not request.get("tools"):  # Ollama's client always sends the list, and vLLM refuses an empty one
        request.pop("tools", None)
    form, think = body.get("format"), body.get("think")
    if isinstance(form, dict):
        request["response_format"] = {"type": "json_schema", "json_schema": {"name": "reply", "schema": form}}
    elif form:
        request["response_format"] = {"type": "json_object"}
    if isinstance(think, bool):
        request["chat_template_kwargs"] = {"enable_thinking": think}
    elif think:
        request["reasoning_effort"] = think
    if body.get("stream") is not False:
        request |= {"stream": True, "stream_options": {"include_usage": True}}
    own = without_nulls(without(body, *_SAME_FIELDS, *_OLLAMA_FIELDS))
    return request | {OLLAMA_ONLY: own | {"options": options}}


def own_request(request: Json) -> Json:
    """Translate a chat request for an upstream's /api/chat."""
    own = mapping_in(request.get(OLLAMA_ONLY))
    options = mapping_in(request.get("options")) | mapping_in(own.get("options"))
    options |= {_OPTIONS[key]: request[key] for key in _OPTIONS if request.get(key) is not None}
    if isinstance(options.get("stop"), str):
        options["stop"] = [options["stop"]]
    rest = _thinking(request) | own | without(request, OLLAMA_ONLY, *_OPTIONS, *_CHAT_FIELDS)
    body = {key: value for key, value in rest.items() if key == key.casefold()}  # it ignores case
    body |= {"messages": write_chat(map(openai.read, request["messages"])), "stream": bool(request.get("stream"))}
    form = mapping_in(request.get("response_format"))
    if form.get("type") in ("json_object", "json_schema"):
        body["format"] = mapping_in(form.get("json_schema")).get("schema", "json")
    if request.get("tool_choice") == "none":  # Ollama has no such field
        body.pop("tools", None)
    return body | {"options": options}


def _thinking(request: Json) -> Json:
    if effort := openai.effort_in(request):
        return {"think": _EFFORTS.get(effort, effort)}
    thinks = mapping_in(request.get("chat_template_kwargs")).get("enable_thinking")
    return {"think": False} if thinks is False else {}  # a model that can think does so, and others refuse to be asked


def as_chunk(line: Json, reasoning_key: str, earlier_calls: int) -> Json:
    """Check one line of an upstream's reply, and make a chunk of it."""
    checked(_ReplyFields, line)
    message = read(line.get("message") or {})
    calls = [openai.write_call(call) | {"index": index} for index, call in enumerate(message.tool_calls, earlier_calls)]
    delta = filled({reasoning_key: message.reasoning, "content": message.text, "tool_calls": calls})
    choice: Json = {"index": 0, "delta": delta, "finish_reason": None}
    chunk = {"model": line.get("model"), "choices": [choice]}
    if line.get("logprobs"):
        choice["logprobs"] = {"content": line["logprobs"]}
    if line["done"]:
        reason = line.get("done_reason") or "stop"
        choice["finish_reason"] = "tool_calls" if (calls or earlier_calls) and reason == "stop" else reason
        durations = {key: line[key] for key in _DURATIONS if key in line}  # there they add up over a reply's attempts
        chunk["usage"] = openai.usage_of(line.get("prompt_eval_count", 0), line.get("eval_count", 0)) | durations
    return chunk


def write_reply(message: Message) -> Json:
    """Write a reply, or a piece of one, for a client."""
    calls = []
    for index, call in enumerate(call.as_function() for call in message.tool_calls):
        if call.kind == "unknown" or (call.input is not None and call.arguments is None):
            raise UpstreamError(f"The model called {call.name!r} with arguments that are no JSON object.")
        function = {"name": call.name, "arguments": call.arguments or {}, "index": index}
        calls.append(without_nulls({"id": call.id, "function": function}))
    more = {"thinking": message.reasoning, "tool_calls": calls}
    return {"role": "assistant", "content": message.answer} | filled(more)


def write_ending(finish_reason: str | None, usage: Json) -> Json:
    """Write the fields of a reply's last line."""
    ending = {
        "done": True,
        "done_reason": "stop" if finish_reason == "tool_calls" else finish_reason,
        "prompt_eval_count": usage.get("prompt_tokens"),
        "eval_count": usage.get("completion_tokens"),
    }
    return without_nulls(ending | {key: usage.get(key) for key in _DURATIONS})
