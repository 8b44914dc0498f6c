"""One choice of a reply: its attempt loop, and the part of the outcome that the client gets."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import replace
from functools import cached_property

from rfs_guardrail.chat.codecs import openai
from rfs_guardrail.errors import BlockedError, UpstreamError
from rfs_guardrail.guarding.loop import AttemptLoop
from rfs_guardrail.policies import MOST_ATTEMPTS
from rfs_guardrail.records.audit import AuditedAttempt
from rfs_guardrail.records.record import Record
from rfs_guardrail.render.wording import Headline, trimmed_headline, withheld_headline
from rfs_guardrail.upstream.wire import Json
from rfs_guardrail.verdict import Attempt, Chunk, Progress, gravity

from .audit import ending_of
from .highlights import note_after, written_note
from .requests import ChatRequest
from .telemetry import Telemetry
from .withholding import is_only_refusal, without_quotes
from .writer import Answer


class Choice:
    """Runs one choice's attempts, and then presents the one that was chosen."""

    def __init__(self, index: int, request: ChatRequest, loop: AttemptLoop[Json, Answer]) -> None:
        self.index, self.loop = index, loop
        self._request = request
        self._blocked = False
        self._failure: Json = {}
        self._ending: Json = {}

    async def run(self, send: Callable[[Json | Chunk | Progress], Awaitable[None]], telemetry: Telemetry) -> None:
        try:
            async with aclosing(self.loop.astream()) as events:
                async for event in events:
                    if isinstance(event, Attempt):
                        telemetry.count_verdict(event.verdict)
                    else:
                        await send(event)
        except BlockedError:
            self._blocked = True
        except UpstreamError as error:
            failure = without_quotes(error) if self._request.withholds else error
            policy = self._request.policy
            if not (policy and self._request.details and self.loop.scored):
                raise failure from None
            # A client that asked for details gets the earlier attempts, as if the policy had run out of them.
            best = self.loop.result.attempts[self.loop.result.chosen]
            delivers = policy.decide(best, [best] * MOST_ATTEMPTS) in ("accept", "flag")
            self._blocked = self.loop.chose_given_up or not delivers or not best.answer.startswith(self.loop.sent)
            self._failure = {"error": str(failure)}
            self._ending = ending_of(error) | {"outcome": "blocked" if self._blocked else "delivered"}

    @property
    def ending(self) -> Json:
        """What became of the answer, for the audit log."""
        return self._ending or {"outcome": self.loop.outcome}

    @property
    def usage(self) -> Json:
        """That of the chosen attempt, or else of the first that has any."""
        return next((value.usage for value in (self.loop.value, *self.loop.attempt_values) if value.usage), {})

    def judged(self) -> list[AuditedAttempt]:
        """Return the attempts that have a verdict, for the audit log."""
        if not self.loop.scored:
            return []
        pairs = enumerate(zip(self.loop.attempt_values, self.loop.result.attempts, strict=False))
        seconds = self.loop.scoring_seconds
        return [AuditedAttempt(value.record, attempt, seconds[number]) for number, (value, attempt) in pairs]

    @property
    def _replaced(self) -> bool:
        return self.loop.outcome == "fallback"

    @property
    def _why_withheld(self) -> Headline:
        head = withheld_headline(self.loop.result.verdict)
        if is_only_refusal(self.loop.value.choice["message"]):
            return replace(head, sentence="The model declined to answer, in words that did not pass the check.")
        return head

    @cached_property
    def note(self) -> str:
        """The text to put under the answer."""
        message = self.loop.value.choice["message"]
        if not self.loop.scored or self._replaced or not self._request.highlights:
            return ""
        if openai.read(message).tool_calls or is_only_refusal(message):  # a note would show in the refusal's place
            return ""
        if self.loop.result.trimmed:
            return f"\n\n{written_note(trimmed_headline(self.loop.result.verdict))}"
        return note_after(message["content"] or "", self.loop.result.answer, self.loop.result.verdict)

    @cached_property
    def guard(self) -> Json | None:
        """The verdict as JSON. It has no withheld text, and no rejected attempt's unless details were asked for."""
        if not self.loop.scored:
            return None
        result = self.loop.result
        brief = result.brief() | self._failure
        if self._blocked:
            emptied: Json = {"steps": [], "claims": [], "spans": [], "citations": []}
            return brief | emptied | {"explanation": self._why_withheld.sentence, "blocked": True}
        if self._replaced:
            return brief | {"explanation": f"A fallback stands in for the answer. {self._why_withheld.sentence}"}
        if result.trimmed or not self._request.details:
            return brief
        verdicts = [attempt.verdict.model_dump(mode="json") for attempt in result.attempts]
        record, *records = [
            value.record.model_dump(exclude_none=True) if isinstance(value.record, Record) else {}
            for value in (self.loop.value, *self.loop.attempt_values)
        ]
        del verdicts[result.chosen], records[result.chosen]
        if not self._request.shows_rejected:
            return brief | {"record": record}
        return brief | {"chosen": result.chosen, "record": record, "other_attempts": verdicts, "other_records": records}

    def delivered(self) -> Json:
        """Return the choice for the client: the chosen answer with its note, a fallback, or that it was withheld."""
        own = {"index": self.index} | ({"guard": self.guard} if self.guard and self._request.choices > 1 else {})
        if self._blocked:
            notice = written_note(self._why_withheld)
            parts: Json = {"content": notice} if self._request.highlights else {"content": None, "refusal": notice}
            return own | {"message": {"role": "assistant", **parts}, "finish_reason": "content_filter"}
        if self._replaced:
            text = self.loop.result.answer
            parts = {"content": text} if self._request.admits(text) else {"content": None, "refusal": text}
            # ChatOpenAI drops the refusal from a stream of calls, and would end with nothing and no error.
            finish = "content_filter" if self._request.forces_a_call else "stop"
            return own | {"message": {"role": "assistant", **parts}, "finish_reason": finish}
        whole = self.loop.value.choice
        if self.loop.scored and self.loop.result.trimmed:  # its reasoning and its tokens may hold what was left out
            message = {"role": "assistant", "content": self.loop.result.answer + self.note}
            return own | {"message": message, "finish_reason": whole["finish_reason"]}
        noted = {"content": (whole["message"]["content"] or "") + self.note} if self.note else {}
        return whole | own | {"message": whole["message"] | noted}

    def after_what_was_sent(self, message: Json) -> Json:
        """Return what a stream still lacks of the delivered message, once some of its sentences have gone out."""
        if self._blocked:
            return message | {"content": message["content"] and f"\n\n{message['content']}"}
        rest = message | {"content": self.loop.unsent + self.note}
        if self.loop.result.reasoning and not openai.read(message).reasoning:  # it stood in the content
            rest["reasoning_content"] = self.loop.result.reasoning
        return rest


def worst(choices: Sequence[Choice]) -> Json:
    """Return the worst choice's verdict as that of the whole reply, so "passed" means that all choices did."""
    scored = [choice for choice in choices if choice.loop.scored]
    return {"guard": max(scored, key=lambda choice: gravity(choice.loop.result.verdict)).guard} if scored else {}
