"""The server's HTTP routes, and the app that holds them."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from rfs_guardrail.chat.codecs import read_messages
from rfs_guardrail.chat.context import context_block
from rfs_guardrail.chat.fields import checked
from rfs_guardrail.errors import GuardError, InputError, UpstreamError
from rfs_guardrail.guarding.guard import Guard
from rfs_guardrail.records.record import Record
from rfs_guardrail.scoring.remote import AttemptScored, AttemptSent
from rfs_guardrail.scoring.submission import Submission

from . import maths
from .api import ChatApi
from .audit import Audit
from .batching import Batcher
from .chat import Chat
from .failures import Refusal, json_response
from .feedback import save_label
from .gate import Gate
from .litellm_api import LITELLM_PATH, LiteLLMGuardrail
from .messages_api import COUNT_PATH, MessagesApi, count_tokens
from .ollama_api import OllamaChatApi, OllamaGenerateApi
from .options import ServerOptions
from .page_routes import page_routes
from .relay import Relay
from .requests import ChatRequest, parsed, threshold_of
from .responses_api import ResponsesApi
from .sources import LocalSource, UpstreamSource
from .streaming import EventStream, SendEvent
from .telemetry import Telemetry

MOST_RECORDS = 256
_APIS: dict[str, type[ChatApi]] = {
    "/v1/chat/completions": ChatApi,
    "/v1/responses": ResponsesApi,
    "/v1/messages": MessagesApi,
    "/chat/completions": ChatApi,
    "/api/chat": OllamaChatApi,
    "/api/generate": OllamaGenerateApi,
}


class Service:
    """The route handlers, with the scorer, model source and telemetry that they share."""

    def __init__(self, guard: Guard, options: ServerOptions) -> None:
        self.telemetry = Telemetry()
        self._options, self._reader, self._upstream = options, guard.scorer.reader, guard.upstream
        self._batcher = Batcher(guard.scorer, self.telemetry)
        self._audit = Audit(self._batcher, self.telemetry, options, self._reader.settings.deadline)
        self._source = UpstreamSource(guard.upstream, guard.scorer) if guard.upstream else LocalSource(guard)
        self.relay = Relay(guard.upstream, self._source, options)
        self.litellm = LiteLLMGuardrail(self._batcher, self._audit, self.telemetry, options)

    @asynccontextmanager
    async def lifespan(self, _: FastAPI) -> AsyncIterator[None]:
        yield
        await asyncio.to_thread(self._audit.close)
        self._batcher.close()
        self.telemetry.close()

    async def chat(self, request: Request) -> Response:
        """Answer a request of any of the guarded APIs."""
        api = _APIS[request.scope["route"].path](parsed(request.scope["body"]), request.headers)
        if isinstance(api, OllamaChatApi) and api.asks_nothing:
            return json_response(api.loaded(await self.relay.load(api.chat_request())))
        if isinstance(api, OllamaGenerateApi) and not api.is_chat:
            return await self.relay.unguarded(request)
        if len(request.scope["body"]) > self._reader.settings.max_tokens:  # a token is at least a byte
            asked = await asyncio.to_thread(self._checked_request, api, request.headers)
        else:
            asked = ChatRequest.of(api.chat_request(), request.headers, self._options, self._audit)
        chat = Chat(asked, self._source, self._batcher, self.telemetry, usage_is_context=api.usage_is_context)

        async def stream(send: SendEvent) -> None:
            with self.telemetry.span("chat", request.headers):
                await chat.stream(send)

        if asked.body.get("stream"):
            return EventStream(stream, api, self._options.keep_alive, self.telemetry)
        with self.telemetry.span("chat", request.headers):
            return json_response(api.whole(await chat.complete()))

    async def count_tokens(self, request: Request) -> Response:
        body = MessagesApi(parsed(request.scope["body"]), request.headers).body
        return json_response({"input_tokens": await count_tokens(body, self._upstream, self._reader)})

    async def score(self, request: Request) -> Response:
        """Score one record, or a list of them. In a list, a bad record is `unscored`."""
        body = parsed(request.scope["body"])
        many = isinstance(body, list)
        if many and len(body) > MOST_RECORDS:
            raise Refusal(413, f"The list has {len(body):,} records, and the limit is {MOST_RECORDS}. Send fewer.")
        records = body if many else [body]  # none is compared with its neighbours, which may be another client's
        threshold = threshold_of(request.headers, self._options)
        placed = [
            Submission(data, f"record {index}" if many else "the record", others=())
            for index, data in enumerate(records)
        ]
        with self.telemetry.span("records", request.headers):
            verdicts = [scored.verdict for scored in await self._batcher.ascore(placed, threshold)]
            for verdict in verdicts:
                self.telemetry.count_verdict(verdict)
        if not many and verdicts[0].cause == "bad_record":
            raise InputError(verdicts[0].detail)
        printed = [verdict.model_dump(mode="json") for verdict in verdicts]
        return json_response(printed if many else printed[0])

    async def score_attempt(self, request: Request) -> Response:
        """Score one attempt of a loop that runs elsewhere, with a RemoteScorer."""
        sent = checked(AttemptSent, parsed(request.scope["body"]))
        threshold = threshold_of(request.headers, self._options)
        submission = Submission(sent.record, "the model's reply", others=(), hint=sent.hint)
        with self.telemetry.span("records", request.headers):
            ((verdict, trace, _),) = await self._batcher.ascore([submission], threshold)
            self.telemetry.count_verdict(verdict)
        split = {"response": trace.response, "steps": trace.steps} if trace else {}
        return json_response(AttemptScored.model_validate({"verdict": verdict, **split}).model_dump(mode="json"))

    async def feedback(self, request: Request) -> Response:
        """Append a labelled record to the feedback file. The client sends all of it, so any replica can take it."""
        record = Record.of(parsed(request.scope["body"]))
        return json_response({"id": await asyncio.to_thread(save_label, self._options.feedback, record)})

    async def maths(self, request: Request) -> Response:
        return json_response(await asyncio.to_thread(maths.trees, parsed(request.scope["body"])))

    async def health(self) -> Response:
        return json_response({"status": "ok"})

    async def ready(self) -> Response:
        try:
            await self._source.check()
        except UpstreamError as error:
            if error.status != 404:  # it is up, and only lacks a list of models
                raise Refusal(503, "The upstream does not answer. Start it, or check its URL and key.") from error
        return json_response({"status": "ready"})

    async def metrics(self) -> Response:
        return Response(generate_latest(self.telemetry.registry), media_type=CONTENT_TYPE_LATEST)

    def _checked_request(self, api: ChatApi, headers: Mapping[str, str]) -> ChatRequest:
        """Read a request that may have too many tokens, and refuse it if it has."""
        asked = ChatRequest.of(api.chat_request(), headers, self._options, self._audit)
        if asked.shadow and isinstance(self._source, UpstreamSource):  # it only watches, so it refuses no chat
            return asked
        limit = self._reader.settings.max_tokens
        text = "\n".join(message.text for message in read_messages(asked.body["messages"]))
        if self._reader.exceeds(text + context_block(asked.context, [text]), limit):
            raise Refusal(413, f"The messages have over {limit:,} tokens, which is the limit. Shorten them.")
        return asked


def create_app(guard: Guard, options: ServerOptions) -> ASGIApp:
    options = options.for_scorer(guard.scorer)
    service = Service(guard, options)
    app = FastAPI(openapi_url=None, lifespan=service.lifespan, redirect_slashes=False)
    for path in _APIS:
        app.post(path)(service.chat)
    app.post(COUNT_PATH)(service.count_tokens)
    app.post("/v1/score")(service.score)
    app.post("/v1/score/attempt")(service.score_attempt)
    app.post(LITELLM_PATH)(service.litellm.check)
    app.post("/v1/feedback")(service.feedback)
    app.post("/maths")(service.maths)
    app.get("/health")(service.health)
    app.get("/ready")(service.ready)
    app.get("/metrics")(service.metrics)
    app.include_router(service.relay.routes())
    app.include_router(page_routes(options))
    for kind in (HTTPException, GuardError):
        app.add_exception_handler(kind, _failed)
    app.add_middleware(Gate, options=options, telemetry=service.telemetry)
    return app


async def _failed(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        error = Refusal(error.status_code, f"{error.detail}. Chats go by POST to {', '.join(_APIS)}.")
    return Refusal.of(error).response(request.scope["path"])
