"""Wraps a reply's messages and deltas in the outer fields of OpenAI's API."""

import time
import uuid
from collections.abc import Iterator

from rfs_guardrail.chat.codecs.openai import REASONING_KEYS, logprobs_in
from rfs_guardrail.chat.fields import Json, filled, list_in, without

from .requests import ChatRequest

CHUNK = "chat.completion.chunk"
_UNIQUE_ID = 24  # characters. Ollama's /v1, for one, counts only to 999
_TOKEN_IDS = ("prompt_token_ids", "token_ids", "response_token_ids")


class Envelope:
    """Wraps the parts of one reply. They all get one id, however many requests the reply took."""

    def __init__(self, request: ChatRequest) -> None:
        self._model = request.body.get("model")
        self._hidden = () if request.body.get("return_token_ids") or not request.policy else _TOKEN_IDS
        self._hides_logprobs = bool(request.policy) and not request.body.get("logprobs")
        wanted = request.body.get("top_logprobs")
        self._alternatives = (wanted if isinstance(wanted, int) else 0) if request.policy else None
        self._is_logged = bool(request.audit and request.audit.file)
        self._identity: Json = {}
        self._begun: set[int] = set()

    def head(self, given: Json, kind: str) -> Json:
        if not self._identity:
            own = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": self._model}
            self._identity = {key: given.get(key) or value for key, value in own.items()}
            if self._is_logged and len(str(self._identity["id"])) < _UNIQUE_ID:  # labels find their rows by it
                self._identity["id"] = own["id"]
        return without(self.shown(given), "choices", "usage") | self._identity | {"object": kind}

    def id_of(self, given: Json) -> str:
        """Return the reply's id. If it has none yet, it takes that of the `given` head."""
        return str(self.head(given, CHUNK)["id"])

    def shown(self, part: Json) -> Json:
        """Remove the token ids and the likeliest tokens that we asked for and the client did not."""
        entries = [token for token in logprobs_in(part) if isinstance(token, dict)]
        most = self._alternatives
        if most is not None and any(len(list_in(entry, "top_logprobs")) > most for entry in entries):
            fewer = [entry | {"top_logprobs": list_in(entry, "top_logprobs")[:most]} for entry in entries]
            shortened = part | {"logprobs": part["logprobs"] | {"content": fewer}}
            part = without(part, "logprobs") if self._hides_logprobs else shortened
        return without(part, *self._hidden)

    def chunks(self, given: Json, choice: Json) -> Iterator[Json]:
        """Turn a delta into chunks. Reasoning and content go apart, since some UIs give each chunk one type."""
        head, index, delta = self.head(given, CHUNK), choice["index"], _as_delta(choice["delta"])
        thought = {key: delta[key] for key in REASONING_KEYS if key in delta}
        pieces = [{"delta": piece} for piece in (thought, without(delta, *REASONING_KEYS, "role")) if piece]
        if index not in self._begun:
            self._begun.add(index)
            pieces = pieces or [{"delta": {}}]
            pieces[0]["delta"] = {"role": "assistant"} | pieces[0]["delta"]
        extras = without(self.shown(choice), "index", "delta", "finish_reason")
        if any(extras.values()):
            pieces = pieces or [{"delta": {}}]
            pieces[-1] |= extras
        return (head | {"choices": [{"index": index, **piece, "finish_reason": None}]} for piece in pieces)


def _as_delta(message: Json) -> Json:
    """Turn a message into a stream's delta: number its tool calls, and drop its empty fields."""
    calls = [{"index": index, **call} for index, call in enumerate(message.get("tool_calls") or ())]
    return filled(message | {"tool_calls": calls})
