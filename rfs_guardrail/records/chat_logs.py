"""Converts what chat logs keep beside their messages to a record's own keys."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from rfs_guardrail.chat.codecs import (
    SEVERAL_CHOICES,
    harmony,
    is_chat,
    open_webui,
    openai,
    read_messages,
    read_reply,
    write_messages,
)
from rfs_guardrail.chat.context import document_text
from rfs_guardrail.chat.fields import Json, filled, list_in, mapping_in, text_in, without, without_arrays, without_nulls
from rfs_guardrail.chat.message import Message
from rfs_guardrail.chat.prompt import is_rendered
from rfs_guardrail.chat.structured import format_in
from rfs_guardrail.errors import InputError
from rfs_guardrail.records.requests import request_keys, with_system

RETRIEVED = ("retrieved_contexts", "retrieval_context", "retrievalcontext")
"""What the model was shown. Beside one of these, `context` is what it should have been shown."""
CONTEXT_NAMES = (
    *RETRIEVED,
    "retrieved_context",
    "retrieved_documents",
    "retrieved_docs",
    "source_documents",
    "contexts",
    "passages",
    "documents",
    "docs",
    "knowledge",
)
"""The other names of `context`, in order of preference."""
_OLLAMA_KEYS = ("prompt", "done", "done_reason", "eval_count", "total_duration")
_NO_GUESS = ("question", "messages", "system", "raw", "token_ids", "prompt_token_ids", "schema_version", "verdict")
"""Keys that settle what a `prompt` is. The last two are in the files that we write."""


def holds_answer(data: Json) -> bool:
    with suppress(ValueError):
        return flattened(data).get("response") is not None
    return True


def holds_plain_prompt(data: Json) -> bool:
    """Whether a row's `prompt` is the user's words: nothing shows that a model went on from this very text."""
    prompt, response = data.get("prompt"), data.get("response")
    if not isinstance(prompt, str) or is_rendered(prompt) or any(map(data.get, _NO_GUESS)) or _logged_request(data):
        return False
    is_echoed = isinstance(response, str) and response.startswith(prompt)
    is_completed = any("text" in mapping_in(choice) for choice in list_in(_completion_in(data), "choices"))
    return not (is_echoed or is_completed)


def flattened(data: Json) -> Json:
    """Convert a chat log to a record: the turns before the answer as `messages`, and its parts under their keys."""
    data = _with_calls(_with_system(_with_context(_with_messages(data))))
    data = _with_reply(_with_completion(data))
    stop_reason = text_in(data, "stop_reason")
    found = {
        "reasoning": text_in(data, *openai.REASONING_KEYS),
        "finish_reason": stop_reason if stop_reason in ("max_tokens", "length") else _ollama_ending(data),
    }
    data = data | {key: value for key, value in found.items() if value and not data.get(key)}
    return _with_channels_apart(_without_details(data))


def reply_keys(message: Message) -> Json:
    """Convert an assistant's message to a record's keys. Those that it says nothing of are left out."""
    found = {
        "reasoning": message.all_reasoning,
        "tool_calls": list(map(openai.write_call, message.tool_calls)),
        "finish_reason": message.finish_reason,
        "response_parts": [{"type": name} for name in message.unseen],
    }
    return {"response": message.answer} | filled(found)


def is_token_ids(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(type(item) is int for item in value)


def context_name(columns: Mapping[str, object]) -> str | None:
    """Choose among the other names of `context`: the first that is filled, or else the first empty list."""
    for name in CONTEXT_NAMES:
        value = columns.get(name)
        is_list = isinstance(value, list | tuple) and not is_token_ids(value)  # those would be the documents' ids
        if value and (is_list or document_text(value)):
            return name
    return next((name for name in CONTEXT_NAMES if columns.get(name) in ([], ())), None)


def _with_context(data: Json) -> Json:
    """Fill in `context` from one of its other names. Ollama's token ids and an application's own state go aside."""
    context = data.get("context")
    columns = {str(key).lower(): without_arrays(value) for key, value in data.items()}
    name = context_name(columns)
    keys = {*data, *_body(data.get("request")), *_body(data.get("response"))}
    is_ollamas = is_token_ids(context) and not keys.isdisjoint(_OLLAMA_KEYS)
    is_state = name and isinstance(context, Mapping) and document_text(context) is None
    is_nan = isinstance(context, float) and context != context  # an empty cell, as pandas has it
    if is_ollamas or is_state:
        data = without(data, "context") | {"original_context": context}
    elif is_nan:
        data = without(data, "context")
    if name and data.get("context") is None:
        return data | {"context": columns[name]}
    return data


def _with_calls(data: Json) -> Json:
    """Take `calls` as `tool_calls`, unless a log uses that key for something else."""
    calls = data.get("calls")
    if data.get("tool_calls") is not None or not isinstance(calls, list):
        return data
    if all(mapping_in(call).keys() & {"function", "custom", "arguments", "args", "input"} for call in calls):
        return without(data, "calls") | {"tool_calls": calls}
    return data


def _with_messages(data: Json) -> Json:
    """Fill in `messages` in OpenAI's shape, from turns of any shape or from a logged request with its settings."""
    asked = bool(data.get("question") or data.get("messages"))
    logged = _logged_request(data)
    places = (data.get("messages"), data.get("conversations"), data.get("conversation"), logged.pop("messages", None))
    turns = next((turns for turns in places if is_chat(turns)), None)
    if asked:
        logged.pop("prompt", None)
    if _completion_in(data).get("model"):  # it is exact, where a request may name an alias
        logged.pop("model", None)
    data = data | {key: value for key, value in logged.items() if data.get(key) is None}
    if turns is None or (turns is not places[0] and asked):
        return data
    return data | {"messages": write_messages(read_messages(turns))}


def _logged_request(data: Json) -> Json:
    """Convert the `request` or `body` of a log to a record's keys."""
    for request in (_body(data.get(key)) for key in ("request", "body")):
        if "prompt" in request and "choices" in _completion_in(data):  # no template is applied to a text completion
            request["raw"] = True
        if found := request_keys(request, to_model=True):
            return found
    return {}


def _with_system(data: Json) -> Json:
    """Read the keys of a request that lie beside its messages, or beside a prompt that is not rendered."""
    if arguments := data.get("chat_template_kwargs"):
        data = data | {"template_arguments": data.get("template_arguments") or arguments}
    if form := format_in(data):
        data = data | {"response_format": form}
    system, prompt = data.get("system"), data.get("prompt")
    if system and is_chat(data.get("messages")):
        return data | {"messages": with_system(data["messages"], system)}
    if isinstance(system, str) and isinstance(prompt, str) and system not in prompt and not data.get("question"):
        found = request_keys({"system": system, "prompt": prompt, "raw": data.get("raw")})
        return without(data, "prompt") | found if found else data
    return data


def _with_completion(data: Json) -> Json:
    """Take the answer out of an OpenAI or Ollama completion, which is the `response` or lies beside the messages."""
    completion = _completion_in(data)
    choice, choices = completion, completion.get("choices")
    message = completion.get("message")
    if isinstance(choices, list) and choices and isinstance(choices[0], Mapping):
        choice, message = dict(choices[0]), choices[0].get("message")
        if "finish_reason" in choice and isinstance(choice.get("text"), str):
            message = {"content": choice["text"]}
        if len(choices) > 1 and isinstance(message, Mapping):
            raise InputError(SEVERAL_CHOICES)
    elif isinstance(completion.get("response"), str):  # from Ollama's /api/generate
        message = {"content": completion["response"], "thinking": completion.get("thinking")}
    if not isinstance(message, Mapping):
        return data
    found = {
        "response": message,
        "finish_reason": choice.get("finish_reason") or _ollama_ending(choice),
        "logprobs": choice.get("logprobs"),
        "model": data.get("model") or completion.get("model"),
    }
    return (without(data, "choices") if completion is data else data) | without_nulls(found)


def _with_reply(data: Json) -> Json:
    """Make the assistant's last message the `response`, and all turns before it the `messages`."""
    messages = data["messages"] if is_chat(data.get("messages")) else []
    response = data.get("response")
    turns = read_reply(response)
    if not turns and isinstance(response, Mapping):
        turns = read_reply({"role": "assistant", **response})
    if len(turns) > 1:
        if turns[-1].role != "assistant":
            raise InputError("its response is a list of messages that does not end in the assistant's")
        asked = messages or [{"role": "user", "content": data.get("question")}]
        if any(turn.role == "user" for turn in turns):  # an agent's state holds the question too
            asked = []
        data = data | {"messages": [*asked, *write_messages(turns[:-1])]}
    elif not turns and len(messages) > 1 and (last := openai.read(messages[-1])).role == "assistant":
        is_answer = all(data.get(key) is None for key in ("response", "steps", "reasoning"))
        is_repeated = isinstance(response, str) and response.strip() == last.answer.strip()
        if is_answer or is_repeated:  # any other last turn is the reply's opening
            data = data | {"messages": messages[:-1]}
        turns = [last] if is_answer else []
    if not turns:
        return data
    return data | reply_keys(turns[-1]) | filled({"reasoning": data.get("reasoning")})


def _without_details(data: Json) -> Json:
    """Make reasoning and tool turns of Open WebUI's blocks. All of the response's other text stays its answer."""
    if is_chat(data.get("messages")):
        turns = [turn for message in data["messages"] for turn in open_webui.split(openai.read(message))]
        data = data | {"messages": write_messages(turns)}
    reply = Message("assistant", data.get("response"))
    # Text with a finish reason is straight from a model server, so no tool has run within it.
    turns = open_webui.split(reply, tools_ran=not data.get("finish_reason"))
    if turns[0] is reply:
        return data
    own = [turn for turn in turns if turn.role == "assistant"]
    found: Json = {
        "reasoning": "\n\n".join(turn.reasoning for turn in own if turn.reasoning),
        "finish_reason": turns[-1].finish_reason,
    }
    asked = data.get("messages") or (data.get("question") and [{"role": "user", "content": data["question"]}])
    if len(turns) > 1 and isinstance(asked, list):
        ran = [Message(turn.role, "", tool_calls=turn.tool_calls) if turn.tool_calls else turn for turn in turns[:-1]]
        found["messages"] = [*asked, *write_messages(ran)]
    return data | {"response": "\n\n".join(turn.text for turn in own if turn.text)} | filled(found)


def _with_channels_apart(data: Json) -> Json:
    reply = Message("assistant", data.get("response"), text_in(data, "reasoning"))
    reply = replace(reply, finish_reason=text_in(data, "finish_reason"))
    split = harmony.with_channels_apart(reply)
    if split is reply:
        return data
    keys = reply_keys(split)
    if isinstance(data.get("tool_calls"), list):
        keys["tool_calls"] = [*data["tool_calls"], *keys.get("tool_calls", ())]
    return data | keys


def _completion_in(data: Json) -> Json:
    return data if data.get("response") is None else _body(data["response"])


def _ollama_ending(fields: Json) -> str | None:
    return openai.finish_reason_of({key: fields.get(key) for key in ("done", "done_reason")})


def _body(value: object) -> Json:
    """Return the body of a request or response, which batch files wrap once more."""
    return mapping_in(mapping_in(value).get("body", value))
