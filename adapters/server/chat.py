"""One chat request, from its first attempt to the reply that carries its verdicts."""

import asyncio

from rfs_guardrail.guarding.loop import AttemptLoop
from rfs_guardrail.policies import Flag
from rfs_guardrail.records.audit import AuditedAttempt
from rfs_guardrail.upstream.reply import examiners_usage
from rfs_guardrail.upstream.wire import Json
from rfs_guardrail.verdict import Chunk, Progress

from .audit import ending_of
from .batching import Batcher
from .choices import Choice, worst
from .envelope import CHUNK, Envelope
from .requests import ChatRequest
from .sources import LocalSource, UpstreamSource
from .streaming import SendEvent
from .telemetry import Telemetry
from .withholding import counts_in
from .writer import ChoiceWriter, ServedRequest


class Chat:
    """Answers one request, whole or as a stream."""

    def __init__(
        self,
        request: ChatRequest,
        source: LocalSource | UpstreamSource,
        batcher: Batcher,
        telemetry: Telemetry,
        *,
        usage_is_context: bool,
    ) -> None:
        self._request, self._telemetry, self._usage_is_context = request, telemetry, usage_is_context
        self._envelope = Envelope(request)
        self._exchange = ServedRequest(request, source, self._envelope, telemetry)
        policy, live = request.policy or Flag(), None if request.body.get("stream") else False
        self._choices = [
            Choice(index, request, AttemptLoop(ChoiceWriter(self._exchange, index), batcher, policy, live=live))
            for index in range(request.choices)
        ]

    async def complete(self) -> Json:
        await self._run(None)
        choices = [self._envelope.shown(choice.delivered()) for choice in self._choices]
        return self._envelope.head(self._exchange.head, "chat.completion") | {"choices": choices} | self._totals()

    async def stream(self, send: SendEvent) -> None:
        """Send the reply in chunks. Finish reasons wait for the verdicts, and so does text that may be rejected."""
        await self._run(send)
        ends = []
        for choice in self._choices:
            whole = choice.delivered()
            message, finish = whole.pop("message"), whole.pop("finish_reason")
            own = {"guard": whole.pop("guard")} if "guard" in whole else {}
            note = {"index": choice.index, "delta": {"content": choice.note}}
            if choice.loop.sent:
                message = choice.after_what_was_sent(message)
            for chunk in self._envelope.chunks(
                self._exchange.head, note if choice.loop.live else whole | {"delta": message}
            ):
                await send(chunk)
            ends.append([{"index": choice.index, "delta": {}, "finish_reason": finish, **own}])
        if self._exchange.usage and (self._request.body.get("stream_options") or {}).get("include_usage"):
            ends.append([])
        head = self._envelope.head(self._exchange.head, CHUNK)
        for choices in ends[:-1]:
            await send(head | {"choices": choices})
        await send(head | {"choices": ends[-1]} | self._totals())

    def _totals(self) -> Json:
        usage = counts_in(self._exchange.usage) if self._request.withholds else self._exchange.usage
        verdict = worst(self._choices)
        if not usage:
            return verdict
        total = self._with_examiners(usage)
        if not (verdict and self._usage_is_context):
            return {"usage": total} | verdict
        delivered = counts_in(self._choices[0].usage)
        return {"usage": delivered, "guard": verdict["guard"] | {"total_usage": counts_in(total)}}

    def _with_examiners(self, usage: Json) -> Json:
        attempts = [one for choice in self._choices if choice.loop.scored for one in choice.loop.result.attempts]
        tokens = sum(examiners_usage(attempts))
        counted = [key for key in ("prompt_tokens", "total_tokens") if isinstance(usage.get(key), int)]
        return usage | {key: usage[key] + tokens for key in counted}

    async def _run(self, send: SendEvent | None) -> None:
        async def relay(event: Json | Chunk | Progress) -> None:
            """Send a server's chunk, a cleared sentence, or word of what is held. The last two are of one choice."""
            if send is None:
                return
            if isinstance(event, Chunk):
                for chunk in self._envelope.chunks({}, {"index": 0, "delta": {"content": event.text}}):
                    await send(chunk)
            elif not isinstance(event, Progress):
                await send(event)
            elif self._request.details:
                await send(self._envelope.head({}, CHUNK) | {"choices": [], "guard_progress": event.model_dump()})

        ending: Json = {}
        try:
            async with asyncio.TaskGroup() as group:
                for choice in self._choices:
                    group.create_task(choice.run(relay, self._telemetry))
        except ExceptionGroup as failed:
            ending = ending_of(failed.exceptions[0])
            raise failed.exceptions[0] from None
        except asyncio.CancelledError as error:
            ending = ending_of(error)
            raise
        finally:
            await self._log(ending)

    async def _log(self, ending: Json) -> None:
        """Log every attempt that was begun. `ending` says how the request broke off, if it did."""
        audit, writes = self._request.audit, []
        if not (audit and audit.file):
            return
        for choice in self._choices:
            attempts = choice.judged()
            name = choice.loop.attempt_values[0].name if attempts else ""
            unfinished = self._exchange.unfinished(choice.index, len(attempts))
            if unfinished:
                attempts.append(AuditedAttempt(unfinished.record))
                name = unfinished.name
            if attempts:
                writes.append(audit.log(name, attempts, policy=self._request.policy_name, **ending or choice.ending))
        await asyncio.gather(*writes)
