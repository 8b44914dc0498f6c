"""What a client may see of an upstream's reply under a policy that withholds: only text that was checked.

A server can put the model's words into any field or error, so what is known is let through and all else is dropped.
"""

import logging

from rfs_guardrail.chat.codecs import openai
from rfs_guardrail.chat.fields import Json
from rfs_guardrail.errors import UpstreamError
from rfs_guardrail.upstream.protocols import OVERFLOWS

_TEXT_LOG = logging.getLogger("rfs_guardrail.text")
_TOKEN_KEYS = ("token_ids", "response_token_ids", "prompt_token_ids")
_REMEDIES: dict[int | None, str] = {
    400: "Check the request's fields.",
    401: "Check --upstream-key.",
    403: "Check --upstream-key.",
    404: "Check the model's name.",
    413: "Send less.",
    422: "Check the request's fields.",
    429: "Try again shortly.",
}


def checked_choice(choice: Json) -> Json:
    """Reduce a choice to what its verdict is about."""
    kept = _only(choice, "index", "finish_reason", openai.MET_STOP, *_TOKEN_KEYS)
    if isinstance(choice.get("logprobs"), dict):
        kept["logprobs"] = _only(choice["logprobs"], "content")
    return kept | {"message": _checked_message(choice["message"])}


def is_only_refusal(message: Json) -> bool:
    """Whether a message has its whole text in the field `refusal`."""
    read = openai.read(message)
    return bool(read.refusal) and not read.content and not read.tool_calls


def counts_in(usage: Json) -> Json:
    """Keep the numbers of a reply's usage."""
    counts: Json = {}
    for key, value in usage.items():
        if isinstance(value, dict):
            counts[key] = counts_in(value)
        elif isinstance(value, int | float):
            counts[key] = value
    return counts


def without_quotes(error: UpstreamError) -> UpstreamError:
    """Word an upstream's error anew, since its message may quote an answer that was never checked."""
    message = str(error)
    if message.startswith("Cannot reach "):  # no server has spoken
        return error
    _TEXT_LOG.info("upstream_error=%r", message)
    remedy = _REMEDIES.get(error.status, "Try again.")
    for words in OVERFLOWS:  # clients look for them, to shorten a conversation and try again
        if words in message:
            remedy = f'It says "{words}". Shorten the conversation, or give the model more room.'
    status = f" with HTTP {error.status}" if error.status else ""
    return UpstreamError(
        f"The upstream failed{status}. {remedy} "
        "Its message is withheld, since it may quote an unchecked answer; the upstream's own log has it.",
        error.status,
        error.retry_after,
    )


def _checked_message(message: Json) -> Json:
    """Write a message anew from what was read of it. Of several fields with reasoning or calls, that is only one."""
    read = openai.read(message)
    kept: Json = {"role": "assistant", "content": read.content}
    kept |= {key: read.reasoning for key in openai.REASONING_KEYS if message.get(key)}
    calls = [openai.write_call(openai.for_the_wire(call)) for call in read.tool_calls]
    if message.get("tool_calls"):
        kept["tool_calls"] = calls
    elif calls:
        kept["function_call"] = calls[0]["function"]
    elif is_only_refusal(message):
        kept["refusal"] = read.refusal
    return kept


def _only(fields: Json, *keys: str) -> Json:
    return {key: fields[key] for key in keys if key in fields}
