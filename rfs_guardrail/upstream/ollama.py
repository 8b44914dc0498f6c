"""Ollama's own chat API as an upstream. Unlike its /v1, it can be told never to drop a part of the conversation."""

from rfs_guardrail.chat.content import content_text
from rfs_guardrail.errors import InputError, UpstreamError
from rfs_guardrail.records.requests import effort_in
from rfs_guardrail.upstream.protocols import (
    OLLAMA_ONLY,
    KnownFields,
    MessageFields,
    OpenAI,
    as_mapping,
    check_fields,
    named_entries,
    tool_call,
    usage_of,
    with_parsed_arguments,
)
from rfs_guardrail.upstream.reply import REASONING_KEYS, reasoning_in
from rfs_guardrail.upstream.wire import Json

SAME_OPTIONS = ("temperature", "top_p", "top_k", "min_p", "seed", "stop", "presence_penalty", "frequency_penalty")
"""The sampling settings that Ollama keeps under `options`, and other servers at the top, by one name."""
DURATIONS = ("total_duration", "load_duration", "prompt_eval_duration", "eval_duration")
_OPTIONS = {
    "max_tokens": "num_predict",
    "max_completion_tokens": "num_predict",
    "repetition_penalty": "repeat_penalty",
    **{name: name for name in (*SAME_OPTIONS, "repeat_penalty")},
}
_TRANSLATED = {*_OPTIONS, OLLAMA_ONLY, "response_format", "chat_template_kwargs", "stream_options", "n"}
_TRANSLATED |= {"reasoning_effort", "reasoning"}
_EFFORTS: dict[str, str | bool] = {"none": False, "minimal": "low", "xhigh": "high"}
_KEEP_ALL = {"truncate": False, "shift": False}


class _OllamaMessageFields(MessageFields):
    content: str | None = None


class _ReplyFields(KnownFields):
    model: str | None = None
    message: _OllamaMessageFields | None = None
    done: bool
    done_reason: str | None = None
    prompt_eval_count: int = 0
    eval_count: int = 0


class Ollama(OpenAI):
    """Translates one request into Ollama's own API, and its reply back, with reasoning under `reasoning_key`."""

    chat_path = "/api/chat"
    models_path = "/api/tags"

    def __init__(self, context_size: int | None = None, reasoning_key: str = "reasoning_content") -> None:
        super().__init__()
        self._reasoning_key = reasoning_key
        self._context = {"num_ctx": context_size} if context_size else {}
        self._calls = 0

    def request(self, request: Json) -> Json:
        own = as_mapping(request.get(OLLAMA_ONLY))
        options = self._context | as_mapping(request.get("options")) | as_mapping(own.get("options"))
        options |= {_OPTIONS[key]: request[key] for key in _OPTIONS if request.get(key) is not None}
        if isinstance(options.get("stop"), str):
            options["stop"] = [options["stop"]]
        rest = _thinking(request) | own | {key: value for key, value in request.items() if key not in _TRANSLATED}
        native = {key: value for key, value in rest.items() if key == key.casefold()} | _KEEP_ALL  # it ignores case
        native |= {"messages": _messages(request["messages"]), "stream": bool(request.get("stream"))}
        form = as_mapping(request.get("response_format"))
        if form.get("type") in ("json_object", "json_schema"):
            native["format"] = as_mapping(form.get("json_schema")).get("schema", "json")
        if request.get("tool_choice") == "none":  # Ollama has no such field
            native.pop("tools", None)
        return native | {"options": options}

    def kept_whole(self, request: Json) -> Json:
        """Give a request in Ollama's own form our context size, and have it refused if it does not fit."""
        return _KEEP_ALL | request | {"options": self._context | as_mapping(request.get("options"))}

    def chunk(self, event: Json) -> Json:
        check_fields(_ReplyFields, event)
        message = event.get("message") or {}
        parts = {
            self._reasoning_key: message.get("thinking"),
            "content": message.get("content"),
            "tool_calls": [self._tool_call(call) for call in message.get("tool_calls") or ()],
        }
        choice: Json = {"index": 0, "delta": {key: part for key, part in parts.items() if part}, "finish_reason": None}
        choice |= {"logprobs": {"content": event["logprobs"]}} if event.get("logprobs") else {}
        if not event["done"]:
            return {"model": event.get("model"), "choices": [choice]}
        reason = event.get("done_reason") or "stop"
        choice["finish_reason"] = "tool_calls" if self._calls and reason == "stop" else reason
        usage = usage_of(event.get("prompt_eval_count", 0), event.get("eval_count", 0))
        usage |= {key: event[key] for key in DURATIONS if key in event}  # there they add up over a reply's attempts
        return {"model": event.get("model"), "choices": [choice], "usage": usage}

    @property
    def gave_up(self) -> bool:
        return True

    def explained(self, error: UpstreamError) -> UpstreamError:
        if "exceeds the context length" not in str(error):
            return error
        remedy = "Shorten the conversation, or give Ollama more room with --context-size, or Upstream(context_size=)."
        return UpstreamError(f"{error}. {remedy}", error.status)

    def models(self, listing: Json) -> list[Json]:
        return [{"id": model["name"]} for model in named_entries(listing.get("models"), "name")]

    def _tool_call(self, call: Json) -> Json:
        function, self._calls = call.get("function") or {}, self._calls + 1
        return tool_call(self._calls - 1, function.get("name"), function.get("arguments") or {}, call.get("id"))


def _thinking(request: Json) -> Json:
    if effort := effort_in(request):
        return {"think": _EFFORTS.get(effort, effort)}
    thinks = as_mapping(request.get("chat_template_kwargs")).get("enable_thinking")
    return {"think": False} if thinks is False else {}  # a model that can think does so, and others refuse to be asked


def _messages(messages: list[Json]) -> list[Json]:
    """Translate a conversation. Ollama's templates know a tool's result by the tool's name, not by the call's id."""
    names: dict[str, object] = {}
    turns = []
    for message in messages:
        turn = {key: value for key, value in with_parsed_arguments(message).items() if key not in REASONING_KEYS}
        calls = map(as_mapping, turn.get("tool_calls") or ())
        names |= {str(call.get("id")): as_mapping(call.get("function")).get("name") for call in calls}
        turn["role"] = {"developer": "system", "function": "tool"}.get(turn["role"], turn["role"])
        name = turn.get("tool_name") or turn.get("name") or names.get(str(turn.get("tool_call_id")))
        content, images = _text_and_images(message.get("content"))
        more = {"thinking": reasoning_in(message), "images": images, "tool_name": turn["role"] == "tool" and name}
        turns.append(turn | {"content": content} | {key: value for key, value in more.items() if value})
    return turns


def _text_and_images(content: object) -> tuple[str, list[str]]:
    if not isinstance(content, list):
        return content_text(content), []
    texts, images = [], []
    for part in map(as_mapping, content):
        if isinstance(part.get("text"), str):
            texts.append(part)
            continue
        url = as_mapping(part.get("image_url")).get("url") or part.get("image_url")
        if not (image := str(url).partition("base64,")[2]):
            raise InputError("Ollama takes text and images, and fetches nothing. Send each image as a base64 data URL.")
        images.append(image)
    return content_text(texts), images
