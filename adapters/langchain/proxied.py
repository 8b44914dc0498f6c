"""Finds the verdict in a LangChain message, also one that ChatOpenAI or ChatOllama got from the proxy."""

from langchain_core.messages import BaseMessage

from rfs_guardrail.chat.fields import mapping_in
from rfs_guardrail.upstream.wire import loads
from rfs_guardrail.verdict import Verdict

from .messages import KEY


def verdict_of(message: BaseMessage) -> Verdict | None:
    """Return the verdict on a message, or None if it has none. Add up a stream's chunks first.

    A client of the proxy must send the header `X-Guard-Verdict: langchain`.
    """
    metadata = message.response_metadata
    logprobs = metadata.get("logprobs")
    if isinstance(logprobs, list) and logprobs:
        logprobs = loads(str(dict(logprobs[-1]).get("token")).encode(errors="replace"))
    holders = map(mapping_in, (metadata, logprobs, metadata.get("metadata"), metadata.get("stop_details")))
    found = next((holder[KEY] for holder in holders if holder.get(KEY)), None)
    if isinstance(found, str):
        found = loads(found.encode(errors="replace"))
    return Verdict.model_validate(found) if isinstance(found, dict) else None
