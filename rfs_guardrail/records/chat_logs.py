"""Converts the shapes of chat APIs and chat logs to a record's own keys."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from rfs_guardrail.chat.chat_shapes import chat_messages, finish_reason_of, is_chat, mapping_in
from rfs_guardrail.chat.context import passages_of
from rfs_guardrail.records.details import turns_in
from rfs_guardrail.records.replies import REASONING_NAMES as REASONING_NAMES
from rfs_guardrail.records.replies import reply_keys, reply_turns
from rfs_guardrail.records.requests import request_keys, with_system

Data = dict[str, Any]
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
_OLLAMA_ENDING = ("done", "done_reason")


def holds_answer(data: Data) -> bool:
    with suppress(ValueError):
        return flattened(dict(data)).get("response") is not None
    return True


def flattened(data: Data) -> Data:
    """Convert a chat log to a record: the turns before the answer as `messages`, and its parts under their keys."""
    data = _with_system(_with_completion(_with_messages(data)))
    data = _with_reply(_with_calls(_with_passages(data)))
    if isinstance(message := data.get("response"), Mapping):
        keys = reply_keys(message)
        data |= {key: keys[key] for key in keys if key != "reasoning" or not data.get(key)}
    if data.get("stop_reason") in ("max_tokens", "length") and not data.get("finish_reason"):  # else a stop string
        data["finish_reason"] = data["stop_reason"]
    if (ending := _ollama_ending(data)) and not data.get("finish_reason"):
        data["finish_reason"] = ending
    for key in REASONING_NAMES:
        if isinstance(data.get(key), str) and not data.get("reasoning"):
            data["reasoning"] = data[key]
    return _without_details(data)


def _without_details(data: Data) -> Data:
    """Make reasoning and tool turns of Open WebUI's blocks. All of the response's other text stays its answer."""
    messages = data.get("messages")
    if isinstance(messages, list) and is_chat(messages):
        split = ((turn.get("role") == "assistant" and turns_in(turn.get("content")), turn) for turn in messages)
        messages = [one for turns, turn in split for one in ([*turns[:-1], turn | turns[-1]] if turns else [turn])]
        data = data | {"messages": messages}
    # Text with a finish reason is straight from a model server, so no tool has run within it.
    if not (turns := turns_in(data.get("response"), tools_ran=not data.get("finish_reason"))):
        return data
    own = [turn for turn in turns if turn["role"] == "assistant"]
    answer, reasoning = ("\n\n".join(filter(None, (turn.get(key) for turn in own))) for key in ("content", "reasoning"))
    calls = [
        {"role": "assistant", "content": "", "tool_calls": turn["tool_calls"]} if "tool_calls" in turn else turn
        for turn in turns[:-1]
    ]
    asked = messages or (data.get("question") and [{"role": "user", "content": data["question"]}])
    found = {
        "messages": calls and isinstance(asked, list) and [*asked, *calls],
        "reasoning": reasoning,
        "finish_reason": turns[-1].get("finish_reason"),
    }
    return data | {"response": answer} | {key: value for key, value in found.items() if value}


def _with_reply(data: Data) -> Data:
    """Make the assistant's last message the `response`, and all turns before it the `messages`."""
    messages, response = data.get("messages"), data.get("response")
    messages = messages if isinstance(messages, list) else []
    if turns := reply_turns(response):
        if len(turns) == 1:
            return data | {"response": turns[0]}
        asked = messages or [{"role": "user", "content": data.get("question")}]
        whole = any(turn["role"] == "user" for turn in turns)  # an agent's state holds the question too
        if turns[-1]["role"] != "assistant":
            raise ValueError("its response is a list of messages that does not end in the assistant's")
        return data | {"messages": turns[:-1] if whole else [*asked, *turns[:-1]], "response": turns[-1]}
    if len(messages) < 2 or mapping_in(messages[-1]).get("role") != "assistant":
        return data
    if all(data.get(key) is None for key in ("response", "steps", "reasoning")):
        return data | {"messages": messages[:-1], "response": messages[-1]}
    repeated = isinstance(response, str) and response.strip() == reply_keys(messages[-1])["response"].strip()
    return data | {"messages": messages[:-1]} if repeated else data  # any other last turn is the reply's opening


def _with_passages(data: Data) -> Data:
    """Move a `context` that is no passages, such as Ollama's token ids, aside. Without one, take those retrieved."""
    if data.get("context") is not None and passages_of(data["context"]) is None:
        data = {"original_context" if key == "context" else key: value for key, value in data.items()}
    if data.get("context") is not None:
        return data
    named = {str(key).lower(): value for key, value in data.items()}
    retrieved = next((named[name] for name in CONTEXT_NAMES if passages_of(named.get(name))), None)
    return data | {"context": retrieved} if retrieved else data


def _with_calls(data: Data) -> Data:
    """Take `calls` as `tool_calls`, unless a log uses that key for something else."""
    calls = data.get("calls")
    if data.get("tool_calls") is not None or not isinstance(calls, list):
        return data
    usable = all(isinstance(call, Mapping) and call.keys() & {"function", "arguments", "args"} for call in calls)
    return {key: data[key] for key in data if key != "calls"} | {"tool_calls": calls} if usable else data


def _with_messages(data: Data) -> Data:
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
    return data | {"messages": chat_messages(turns)}


def _logged_request(data: Data) -> Data:
    """Convert the `request` or `body` of a log to a record's keys."""
    for request in (_body(data.get(key)) for key in ("request", "body")):
        completes = "prompt" in request and "choices" in _completion_in(data)  # no template is applied to that
        if found := request_keys({**request, "raw": True} if completes else request, to_model=True):
            return found
    return {}


def _with_system(data: Data) -> Data:
    """Read the keys of a request that lie beside its messages, or beside a prompt that is not rendered."""
    if arguments := data.get("chat_template_kwargs"):
        data = data | {"template_arguments": data.get("template_arguments") or arguments}
    system, prompt = data.get("system"), data.get("prompt")
    if system and is_chat(data.get("messages")):
        return data | {"messages": with_system(data["messages"], system)}
    if isinstance(system, str) and isinstance(prompt, str) and system not in prompt and not data.get("question"):
        found = request_keys({"system": system, "prompt": prompt, "raw": data.get("raw")})
        return {key: value for key, value in data.items() if key != "prompt"} | found if found else data
    return data


def _with_completion(data: Data) -> Data:
    """Take the answer out of an OpenAI or Ollama completion, which is the `response` or lies beside the messages."""
    completion = _completion_in(data)
    choices = completion.get("choices")
    choice = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], Mapping) else completion
    if "finish_reason" in choice and isinstance(choice.get("text"), str) and choice is not completion:
        choice = {**choice, "message": {"content": choice["text"]}}
    elif isinstance(choice.get("response"), str):  # from Ollama's /api/generate
        choice = {**choice, "message": {"content": choice["response"], "thinking": choice.get("thinking")}}
    if not isinstance(choice.get("message"), Mapping):
        return data
    if isinstance(choices, list) and len(choices) > 1 and isinstance(choices[0], Mapping):
        raise ValueError("its completion has several choices; give each a record of its own")
    finish = choice.get("finish_reason") or _ollama_ending(choice) or data.get("finish_reason")
    found = {
        "response": choice["message"],
        "finish_reason": finish,
        "logprobs": choice.get("logprobs"),
        "model": data.get("model") or completion.get("model"),
    }
    rest = {key: value for key, value in data.items() if key != "choices" or completion is not data}
    return rest | {key: value for key, value in found.items() if value is not None}


def _completion_in(data: Data) -> Mapping[str, Any]:
    return data if data.get("response") is None else _body(data["response"])


def _ollama_ending(fields: Mapping[str, Any]) -> str | None:
    return finish_reason_of({key: fields.get(key) for key in _OLLAMA_ENDING})


def _body(value: object) -> Mapping[str, Any]:
    """Return the body of a request or response, which batch files wrap once more."""
    inner = value.get("body", value) if isinstance(value, Mapping) else None
    return inner if isinstance(inner, Mapping) else {}
