"""The examiner behind a server, in OpenAI's API or in Ollama's own."""

from __future__ import annotations

from contextlib import aclosing

from rfs_guardrail.chat.codecs import openai
from rfs_guardrail.chat.fields import Json, mapping_in
from rfs_guardrail.checks.examining.remote import Output, RemoteExaminer, tokens_in
from rfs_guardrail.upstream.client import Upstream
from rfs_guardrail.upstream.protocols import loading_options
from rfs_guardrail.upstream.reply import Reply

# Of an upstream's own options, those that say where a request goes and who may keep it. The rest shape an answer.
_ROUTING = ("keep_alive", "provider", "user", "store", "cache_salt", "metadata", "lora")
_RETRIES = 1


class ServedExaminer(RemoteExaminer):
    """Asks one model of an upstream."""

    def __init__(self, upstream: Upstream, model: str) -> None:
        super().__init__(model, f"{model} at {upstream.url}", upstream.timeout)
        self._upstream = upstream

    def may_be_writing(self) -> bool:
        return self._upstream.client.writing > 0

    async def send(self, messages: list[Json], most_tokens: int, optional: Json) -> Output:
        request = self._own_fields() | optional | {"model": self.name, "messages": messages, "max_tokens": most_tokens}
        reply = Reply()
        async with aclosing(self._upstream.client.chunks(request, most_retries=_RETRIES)) as chunks:
            async for chunk in chunks:
                reply.add(chunk)
        if "timings" in reply.head:  # llama.cpp, where each slot would read a long opening for itself
            self._shares_its_cache = False
        choice = reply.choices()[0]
        message = openai.read(choice["message"])
        tokens = tokens_in(openai.logprobs_in(choice))
        return Output(message.answer, message.reasoning, tokens, choice["finish_reason"] == "length", reply.usage)

    def _own_fields(self) -> Json:
        """Ollama loads its model anew for a request whose options differ from those of the last."""
        given = self._upstream.options
        fields = {key: given[key] for key in _ROUTING if key in given}
        options = self._upstream.client.loaded_with.get(self.name.removesuffix(":latest"))
        if options is None:
            options = loading_options(mapping_in(given.get("options")))
        return fields | {"options": options} if options else fields
