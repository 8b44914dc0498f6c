"""The one rule for making a retry a new sample: no greedy decoding, and no repeated seed."""

from collections.abc import Mapping
from typing import Any

from rfs_guardrail.settings import RETRY_TEMPERATURE
from rfs_guardrail.upstream.wire import Json

SAMPLED = {"temperature": RETRY_TEMPERATURE, "top_p": 0.95, "top_k": 50}
"""What takes the place of greedy settings."""
_NEARLY_GREEDY = 0.1
_NESTED = ("options", "extra_body", "model_kwargs", "pipeline_kwargs")  # where servers and clients keep more of them


def resampled(settings: Mapping[str, Any], number: int, *, allow_greedy: bool = False) -> dict[str, Any]:
    """The changes to sampling settings for attempt `number`, counted from 0. Settings that are not given stay unset."""
    if not number:
        return {}
    given = {name: settings[name] for name in SAMPLED if isinstance(settings.get(name), int | float)}
    greedy = given.get("top_k") == 1 or min(given.get("temperature", 1), given.get("top_p", 1)) < _NEARLY_GREEDY
    changes: dict[str, Any] = {}
    if greedy and not allow_greedy:
        changes = {name: SAMPLED[name] for name in given}
    seed = settings.get("seed")
    if isinstance(seed, int):
        changes["seed"] = (seed + 1_000_003 * number) % 2**31
    for name in _NESTED:
        inner = settings.get(name)
        if isinstance(inner, Mapping):
            changed = resampled(inner, number, allow_greedy=allow_greedy)
            if changed:
                changes[name] = {**inner, **changed}
    return changes


def resampled_request(request: Json, number: int) -> Json:
    """A server's request for attempt `number`. A retry always names a temperature, as the default may be greedy."""
    changes = resampled(request, number)
    if number and request.get("temperature") is None:
        changes["temperature"] = RETRY_TEMPERATURE
    return request | changes
