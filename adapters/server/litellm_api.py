"""LiteLLM's generic guardrail API. LiteLLM has the answer written, and asks here whether to deliver it.

It sends the conversation before the call and the answer after it, so conversations are kept by the call's id.
"""

import logging
import uuid
from typing import Literal

from cachetools import TTLCache
from fastapi import Request, Response
from pydantic import BaseModel

from rfs_guardrail.chat.fields import Json, checked, filled
from rfs_guardrail.errors import BlockedError, InputError
from rfs_guardrail.guarding.loop import AttemptLoop
from rfs_guardrail.guarding.writer import Draft, Written
from rfs_guardrail.named_policies import named_policy
from rfs_guardrail.records.audit import AuditedAttempt
from rfs_guardrail.records.record import Record
from rfs_guardrail.render.wording import withheld_headline
from rfs_guardrail.scoring.submission import Submission
from rfs_guardrail.upstream.wire import loads

from .audit import Audit
from .batching import Batcher
from .failures import json_response
from .options import SHADOW, ServerOptions
from .requests import parsed
from .telemetry import Telemetry

LITELLM_PATH = "/beta/litellm_basic_guardrail_api"
_KEPT_BYTES, _KEPT_SECONDS = 2**27, 1_800
_NO_CONVERSATION = "its conversation is not known. Give the guardrail in LiteLLM the modes pre_call and post_call"
_log = logging.getLogger("rfs_guardrail")


class _LiteLLMRequest(BaseModel):
    """The fields that we read."""

    input_type: Literal["request", "response"]
    litellm_call_id: str | None = None
    model: str | None = None
    structured_messages: list[Json] | None = None
    tools: list[Json] | None = None
    texts: list[str] | None = None
    tool_calls: list[Json] | None = None


class LiteLLMGuardrail:
    """Applies the server's policy, without its retries, to answers that LiteLLM holds."""

    def __init__(self, batcher: Batcher, audit: Audit, telemetry: Telemetry, options: ServerOptions) -> None:
        self._batcher, self._audit, self._telemetry, self._options = batcher, audit, telemetry, options
        self._requests = TTLCache[str, bytes](max(_KEPT_BYTES, options.max_body), _KEPT_SECONDS, getsizeof=len)

    async def check(self, request: Request) -> Response:
        sent = checked(_LiteLLMRequest, parsed(request.scope["body"]))
        if sent.input_type == "request":
            if sent.litellm_call_id:
                self._requests[sent.litellm_call_id] = request.scope["body"]
            return json_response({"action": "NONE"})

        # In a stream, LiteLLM by default drops our text and sends the original. Only its operator knows if it would.
        rewrites = request.headers.get("x-guard-rewrites") == "on"
        audit = self._audit if self._audit.draws() else None
        texts: list[str | None] = []
        try:
            with self._telemetry.span("chat", request.headers):
                for draft in self._drafts(sent, rewrites=rewrites):
                    texts.append(await self._delivered(draft, audit))
        except BlockedError as error:
            return json_response({"action": "BLOCKED", "blocked_reason": _why_blocked(error)})
        if all(text is None for text in texts):
            return json_response({"action": "NONE"})
        kept = [own if text is None else text for own, text in zip(sent.texts or (), texts, strict=False)]
        return json_response({"action": "GUARDRAIL_INTERVENED", "texts": kept})

    def _drafts(self, sent: _LiteLLMRequest, *, rewrites: bool) -> list[Draft[None]]:
        """Make a draft of each text. With several, LiteLLM does not say whose the calls are, so they go apart."""
        asked = sent
        if earlier := self._requests.get(sent.litellm_call_id or ""):
            asked = checked(_LiteLLMRequest, parsed(earlier))
        known = filled({"messages": asked.structured_messages, "tools": asked.tools, "model": sent.model})

        replies: list[Json] = [{"response": text} for text in sent.texts or ()]
        if sent.tool_calls and len(replies) == 1:
            replies[0]["tool_calls"] = sent.tool_calls
        elif sent.tool_calls:
            replies.append({"response": "", "tool_calls": sent.tool_calls})
        if replies and not asked.structured_messages:
            _log.warning("An answer from LiteLLM was not checked, since %s.", _NO_CONVERSATION)
        return [_draft(known | reply, rewrites=rewrites) for reply in replies]

    async def _delivered(self, draft: Draft[None], audit: Audit | None) -> str | None:
        """Return the text that takes an answer's place, if any does. Raises BlockedError."""
        assert draft.submission
        options, record, name = self._options, draft.submission.record, f"litellm-{uuid.uuid4().hex}"
        if options.policy == SHADOW:
            if audit:
                audit.score_later(name, record, draft)
            return None

        policy = named_policy(options.policy, 1, options.fallback, options.on_unscored, options.kinds)
        loop = AttemptLoop(Written(draft), self._batcher, policy, can_repeat=False)
        try:
            await loop.arun()
        finally:
            audited, ending = AuditedAttempt(record), {"outcome": "abandoned", "error": "client_left"}
            if loop.scored:
                self._telemetry.count_verdict(loop.result.verdict)
                audited = AuditedAttempt(record, loop.result.attempts[0], loop.scoring_seconds[0])
                ending = {"outcome": str(loop.outcome)}
            if audit:
                await audit.log(name, [audited], policy=options.policy, **ending)
        return None if loop.replacement is None else loop.result.answer


def _draft(keys: Json, *, rewrites: bool) -> Draft[None]:
    record: Record | InputError = InputError(_NO_CONVERSATION)
    if "messages" in keys:
        try:
            record = Record.of(keys)
        except InputError as error:
            record = error
    # LiteLLM can swap a text, but would still deliver the calls. It does not say whether JSON was asked for.
    is_data = "tool_calls" in keys or isinstance(loads(keys["response"].encode(errors="replace")), dict | list)
    return Draft(
        None, Submission(record, "LiteLLM's answer", others=()), keys["response"], takes_text=rewrites and not is_data
    )


def _why_blocked(error: BlockedError) -> str:
    reason = error.verdict.reason or ""
    why = reason if reason.endswith(_NO_CONVERSATION) else withheld_headline(error.verdict).sentence
    return f"The answer was withheld. {why}"
