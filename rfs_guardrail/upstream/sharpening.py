"""Finds out whether a server applies the temperature before it gives log-probabilities, as SGLang does by default."""

import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from rfs_guardrail.chat.codecs import openai
from rfs_guardrail.chat.fields import Json, list_in, mapping_in
from rfs_guardrail.errors import UpstreamError

_SGLANGS_OWN_KEY = "matched_stop"
_QUESTION = [{"role": "user", "content": "Name a city."}]
_TRIED_TEMPERATURE = 0.5
_AS_GOOD_AS_RAW = 0.95  # two passes in bfloat16 differ a little
_UNDERFLOW = -100  # a probability that float32 no longer holds
_KEPT_SECONDS = 300  # the server may be started anew with other settings
_MOST_KEPT = 64


class Sharpening:
    """Gives a `temperature` to each log-probability that was taken after one under 1. It is None if it is unknown."""

    def __init__(self, send: Callable[[Json], AsyncGenerator[Json, None]]) -> None:
        self._send = send
        self._measured: dict[tuple[str, float | None], tuple[float, float | None]] = {}

    async def marked(self, chunk: Json, request: Json) -> Json:
        """Mark the log-probabilities in one chunk of the reply to a request."""
        choices = []
        for choice in chunk["choices"]:
            entries = openai.logprobs_in(choice)
            if entries and _SGLANGS_OWN_KEY in choice and (temperature := await self._applied(request)) != 1:
                entries = [mapping_in(entry) | {"temperature": temperature} for entry in entries]
                choice = choice | {"logprobs": choice["logprobs"] | {"content": entries}}
            choices.append(choice)
        return chunk | {"choices": choices}

    async def _applied(self, request: Json) -> float | None:
        model, asked = str(request.get("model")), request.get("temperature")
        if not isinstance(asked, int | float):  # the model's own default then holds
            return await self._shown_at(model, None)
        if not 0 < asked < 1 or await self._shown_at(model, _TRIED_TEMPERATURE) == 1:
            return 1
        return asked

    async def _shown_at(self, model: str, temperature: float | None) -> float | None:
        """Measure the temperature that shows in the values, by which it has divided the distances between them."""
        expiry, shown = self._measured.get((model, temperature), (0, None))
        if time.monotonic() < expiry:
            return shown
        raw, scaled = await self._spread(model, 1), await self._spread(model, temperature)
        shown = None
        if raw and scaled:
            shown = 1 if raw / scaled >= _AS_GOOD_AS_RAW else round(raw / scaled, 3)
        if len(self._measured) >= _MOST_KEPT:
            self._measured.clear()
        self._measured[model, temperature] = time.monotonic() + _KEPT_SECONDS, shown
        return shown

    async def _spread(self, model: str, temperature: float | None) -> float | None:
        """Return how far the likeliest first token of a fixed answer is ahead of its rivals."""
        request: Json = {"model": model, "messages": _QUESTION, "max_tokens": 1, "logprobs": True, "top_logprobs": 5}
        if temperature is not None:
            request["temperature"] = temperature
        reply = openai.Chunks()
        try:
            async with aclosing(self._send(request)) as chunks:
                async for chunk in chunks:
                    reply.add(chunk)
        except UpstreamError:
            return None
        first = mapping_in(next(iter(openai.logprobs_in(reply.choices()[0])), None))
        values = [mapping_in(rival).get("logprob") for rival in list_in(first, "top_logprobs")]
        ranked = sorted((value for value in values if isinstance(value, int | float)), reverse=True)
        if len(ranked) < max(len(values), 2) or ranked[-1] < _UNDERFLOW:
            return None
        return ranked[0] - ranked[-1]
