"""Reads a chat request: what goes on to the model, and how its answer is to be guarded."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, get_args

from pydantic import BaseModel, ConfigDict, Field

from rfs_guardrail.chat.context import as_context
from rfs_guardrail.chat.fields import checked, mapping_in
from rfs_guardrail.chat.structured import format_in
from rfs_guardrail.errors import InputError
from rfs_guardrail.guarding.json_answers import fits_format
from rfs_guardrail.guarding.writer import is_plain_chat
from rfs_guardrail.named_policies import Kinds, named_policy, withholds
from rfs_guardrail.policies import Flag, Policy
from rfs_guardrail.records import json_text
from rfs_guardrail.scoring.remote import THRESHOLD_HEADER
from rfs_guardrail.settings import as_threshold
from rfs_guardrail.upstream.wire import Json

from .api import is_agents_sdk
from .audit import Audit
from .failures import Refusal
from .highlights import without_notes
from .options import LOOSENING, SHADOW, ServerOptions, ServerPolicy

UNGUARDED = "unguarded"
ALIASES = (*get_args(ServerPolicy), UNGUARDED)
MOST_CHOICES = 16


class _GuardedTurn(BaseModel):
    """The fields of a message that we read."""

    role: str
    content: str | list[Json] | None = None
    tool_calls: list[Json] | None = None


class _GuardedRequest(BaseModel):
    """The fields of a request that we read. The others are the model server's business."""

    model_config = ConfigDict(strict=True)

    model: str | None = None
    messages: Annotated[list[_GuardedTurn], Field(min_length=1)]
    n: Annotated[int, Field(ge=1, le=MOST_CHOICES)] | None = None
    stream: bool | None = None
    stream_options: Json | None = None
    response_format: Json | None = None
    chat_template_kwargs: Json | None = None
    tools: list[Json] | None = None
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    max_completion_tokens: int | None = None


@dataclass(frozen=True)
class ChatRequest:
    """A checked chat request, with the guarding that it asks for."""

    body: Json
    """The request's JSON, without our policy alias, our notes and the context."""
    policy: Policy | None
    """The policy to apply. None for a call that is not guarded."""
    policy_name: str
    highlights: bool
    details: bool
    context: list[str] | None = None
    """The passages that the answer should rest on."""
    threshold: float | None = None
    audit: Audit | None = None
    """Where its answers are logged. None if it is not guarded, or is not in the sample."""
    withholds: bool = False
    """Whether the policy keeps back flagged answers, so that no unchecked text may go out beside one that passed."""
    shows_rejected: bool = True
    """Whether details may hold the attempts that were not delivered."""

    @classmethod
    def of(
        cls, body: Json, headers: Mapping[str, str], options: ServerOptions, audit: Audit | None = None
    ) -> ChatRequest:
        checked(_GuardedRequest, body)
        body = body | {"messages": [without_notes(message) for message in body["messages"]]}
        context = as_context(body.pop("context", None))
        body, alias = without_alias(body)
        name = policy_name(alias, headers, options)
        fallback, kinds = (options.fallback, options.kinds) if name == options.policy else (None, {})
        is_for_a_program = _wants_data(body) or is_agents_sdk(headers)
        return cls(
            body,
            _policy(name, fallback, kinds, options),
            name,
            highlights=options.highlights and headers.get("x-guard-highlights") != "off" and not is_for_a_program,
            details=headers.get("x-guard-details") == "on",
            context=context,
            threshold=_chat_threshold(headers, options),
            audit=audit if audit and name != UNGUARDED and audit.draws() else None,
            withholds=withholds(name, fallback, kinds),
            shows_rejected=not options.enforces,
        )

    @property
    def shadow(self) -> bool:
        """Whether the answer goes out unchanged, and is scored afterwards."""
        return self.policy_name == SHADOW

    @property
    def choices(self) -> int:
        return self.body.get("n") or 1

    @property
    def forces_a_call(self) -> bool:
        return _forces_a_call(self.body)

    @property
    def is_plain(self) -> bool:
        """Whether it asks for one reply in plain text, which can be cleared sentence by sentence."""
        tools = self.body.get("tools") or self.body.get("functions")
        return self.choices == 1 and is_plain_chat(self.body["messages"], tools, _wants_data(self.body))

    def admits(self, fallback: str) -> bool:
        """Whether the client could read this text as the answer that it asked for."""
        if self.forces_a_call:
            return False
        form = format_in(self.body)
        return fits_format(fallback, form) if form else not _wants_data(self.body)


def parsed(body: bytes) -> Any:
    def refuse(word: str) -> None:
        raise ValueError(f"{word} is not a number")

    try:
        return json_text.loads(body, parse_constant=refuse)
    except ValueError as error:
        raise InputError(f"The body is not JSON that can be read ({error}).") from None


def threshold_of(headers: Mapping[str, str], options: ServerOptions) -> float | None:
    """Read the threshold that a request asks for, if any."""
    if (given := headers.get(THRESHOLD_HEADER)) is None:
        return None
    if options.fixed_policy:
        raise Refusal(403, "This server's threshold is fixed, with its policy. Leave out X-Guard-Threshold.")
    try:
        return as_threshold(float(given))
    except ValueError:
        raise InputError("X-Guard-Threshold must be a number from 0 to 1.") from None


def without_alias(body: Json) -> tuple[Json, str | None]:
    """Take a policy's alias off the model's name, and return both."""
    model, _, alias = str(body.get("model")).rpartition(":")
    return (body | {"model": model}, alias) if alias in ALIASES else (body, None)


def policy_name(alias: str | None, headers: Mapping[str, str], options: ServerOptions) -> str:
    """Name the policy for a request. One that the operator does not allow is refused."""
    # Open WebUI marks its calls for titles and tags. They did not ask to go unguarded, so an error would be unfair.
    is_task = headers.get("x-openwebui-task", "").strip() not in ("", "{{TASK}}", "None")
    if is_task and options.allows(UNGUARDED):
        return UNGUARDED
    name = headers.get("x-guard-policy") or alias or options.policy
    if name not in ALIASES:
        raise InputError(f"X-Guard-Policy must be one of {', '.join(ALIASES)}.")
    if options.allows(name):
        return name
    if options.fixed_policy:
        raise Refusal(403, f"This server's policy is fixed as {options.policy}. Leave out the alias or header.")
    raise Refusal(
        403,
        f"This server withholds answers that do not pass, so a request cannot ask for the policy {name}. "
        f"{LOOSENING} Otherwise, leave out the alias or header.",
    )


def _policy(name: str, fallback: str | None, kinds: Kinds, options: ServerOptions) -> Policy | None:
    if name == UNGUARDED:
        return None
    if name == SHADOW:
        return Flag()
    return named_policy(name, options.max_attempts, fallback, options.on_unscored, kinds)


def _chat_threshold(headers: Mapping[str, str], options: ServerOptions) -> float | None:
    """Unlike a request for a score, a chat could get a withheld answer by a laxer threshold."""
    threshold = threshold_of(headers, options)
    if options.enforces and threshold is not None and threshold > options.lowest_threshold:
        raise Refusal(
            403,
            "This server withholds answers that do not pass, so a request cannot ask for a threshold above "
            f"{options.lowest_threshold:g}. {LOOSENING} Otherwise, leave out X-Guard-Threshold.",
        )
    return threshold


def _wants_data(body: Json) -> bool:
    """Whether a program will parse the reply: as JSON, by a grammar, or as a call that it has asked for."""
    constrained = any(
        body.get(key) for key in ("guided_json", "structured_outputs", "json_schema", "grammar", "format")
    )
    formatted = (body.get("response_format") or {}).get("type", "text") != "text"
    return constrained or formatted or format_in(body) is not None or _forces_a_call(body)


def _forces_a_call(body: Json) -> bool:
    choice = body.get("tool_choice")
    if isinstance(choice, dict):
        return mapping_in(choice.get("allowed_tools")).get("mode") != "auto"
    return choice == "required"
