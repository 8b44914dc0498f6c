"""Converts the shapes of chat APIs and chat logs to a record's own keys."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from rfs_guardrail.records.replies import REASONING_NAMES as REASONING_NAMES
from rfs_guardrail.records.replies import reply_keys, reply_turns, without_thought_blocks
from rfs_guardrail.trace.chat_shapes import chat_messages, is_chat, mapping_in
from rfs_guardrail.trace.context import passages_of

Data = dict[str, Any]
RETRIEVED = ("retrieved_contexts", "retrieval_context", "retrievalcontext")
"""What the model was shown. Beside one of these, `context` is what it should have been shown."""


def holds_answer(data: Data) -> bool:
    with suppress(ValueError):
        return flattened(dict(data)).get("response") is not None
    return True


def flattened(data: Data) -> Data:
    """Convert a chat log to a record: the turns before the answer as `messages`, and its parts under their keys."""
    data = _with_reply(_with_calls(_with_passages(_with_completion(_with_messages(data)))))
    if isinstance(message := data.get("response"), Mapping):
        keys = reply_keys(message)
        data |= {key: keys[key] for key in keys if key != "reasoning" or not data.get(key)}
    if data.get("stop_reason") in ("max_tokens", "length") and not data.get("finish_reason"):  # else a stop string
        data["finish_reason"] = data["stop_reason"]
    if isinstance(data.get("done_reason"), str) and not data.get("finish_reason"):
        data["finish_reason"] = data["done_reason"]
    for key in REASONING_NAMES:
        if isinstance(data.get(key), str) and not data.get("reasoning"):
            data["reasoning"] = data[key]
    return data | without_thought_blocks(data["response"]) if isinstance(data.get("response"), str) else data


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
    if "context" not in data:
        retrieved = next((data[name] for name in RETRIEVED if passages_of(data.get(name))), None)
        return data | {"context": retrieved} if retrieved else data
    if data["context"] is None or passages_of(data["context"]) is not None:
        return data
    return {"original_context" if key == "context" else key: value for key, value in data.items()}


def _with_calls(data: Data) -> Data:
    """Take `calls` as `tool_calls`, unless a log uses that key for something else."""
    calls = data.get("calls")
    if data.get("tool_calls") is not None or not isinstance(calls, list):
        return data
    usable = all(isinstance(call, Mapping) and call.keys() & {"function", "arguments", "args"} for call in calls)
    return {key: data[key] for key in data if key != "calls"} | {"tool_calls": calls} if usable else data


def _with_messages(data: Data) -> Data:
    """Fill in `messages` in OpenAI's shape, from a logged request or from turns of any shape."""
    requests = (_body(data.get(key)).get("messages") for key in ("request", "body"))
    places = (data.get("messages"), data.get("conversations"), data.get("conversation"), *requests)
    turns = next((turns for turns in places if is_chat(turns)), None)
    if turns is None or (turns is not places[0] and (data.get("question") or data.get("messages"))):
        return data
    return data | {"messages": chat_messages(turns)}


def _with_completion(data: Data) -> Data:
    """Take the answer out of an OpenAI or Ollama completion, which is the `response` or lies beside the messages."""
    completion = data if data.get("response") is None else _body(data["response"])
    choices = completion.get("choices")
    choice = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], Mapping) else completion
    if "finish_reason" in choice and isinstance(choice.get("text"), str) and choice is not completion:
        choice = {**choice, "message": {"content": choice["text"]}}
    if not isinstance(choice.get("message"), Mapping):
        return data
    if choice is not completion and len(completion["choices"]) > 1:
        raise ValueError("its completion has several choices; give each a record of its own")
    finish = choice.get("finish_reason") or choice.get("done_reason") or data.get("finish_reason")
    found = {
        "response": choice["message"],
        "finish_reason": finish,
        "model": data.get("model") or completion.get("model"),
    }
    rest = {key: value for key, value in data.items() if key != "choices" or completion is not data}
    return rest | {key: value for key, value in found.items() if value is not None}


def _body(value: object) -> Mapping[str, Any]:
    """Return the body of a request or response, which batch files wrap once more."""
    inner = value.get("body", value) if isinstance(value, Mapping) else None
    return inner if isinstance(inner, Mapping) else {}
