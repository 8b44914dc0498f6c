"""The routes that are not guarded: those that pass through to the upstream, and those that are refused."""

import json
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing, suppress
from datetime import UTC, datetime

from fastapi import APIRouter, Request, Response
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from rfs_guardrail.chat.fields import mapping_in
from rfs_guardrail.errors import InputError, UpstreamError
from rfs_guardrail.upstream.client import Upstream
from rfs_guardrail.upstream.protocols import named_entries
from rfs_guardrail.upstream.wire import Json

from .failures import Refusal, json_response
from .options import ServerOptions
from .requests import ALIASES, UNGUARDED, parsed, policy_name, without_alias
from .sources import LocalSource, UpstreamSource

_READ = ("/api/status", "/version", "/props")
_COMPUTED = ("/v1/embeddings", "/embeddings", "/api/embed", "/api/embeddings", "/v1/rerank", "/rerank")
_TOKENS = ("/tokenize", "/detokenize", "/apply-template")
_UNGUARDED_TEXT = ("/v1/completions", "/completions", "/completion", "/infill")
_CHANGING = ("pull", "push", "create", "copy", "delete", "blobs/{digest}", "signout")
_SAFE_TYPES = ("application/json", "application/x-ndjson", "text/event-stream")
# What Ollama's clients are told about a model or a server that is not Ollama's. The version is that of its API here.
_DETAILS = {"parent_model": "", "format": "", "family": "", "parameter_size": "", "quantization_level": ""}
_OLLAMA_VERSION = "0.24.0"


class Relay:
    """Answers what needs no verdict. Only the paths that are listed here reach the upstream."""

    def __init__(self, upstream: Upstream | None, source: LocalSource | UpstreamSource, options: ServerOptions) -> None:
        self._upstream, self._source, self._options = upstream, source, options

    def routes(self) -> APIRouter:
        router = APIRouter()
        router.get("/v1/models")(self.models)
        router.get("/models")(self.models)
        router.get("/v1/models/{name:path}")(self.model)
        router.api_route("/api/tags", methods=["GET", "HEAD"])(self.tags)
        router.api_route("/api/version", methods=["GET", "HEAD"])(self.version)
        router.get("/api/ps")(self.running)
        router.post("/api/show")(self.show)
        for path in _READ:
            router.get(path)(self.passed)
        for path in (*_COMPUTED, *_TOKENS):
            router.post(path)(self.passed)
        for path in _UNGUARDED_TEXT:
            router.post(path)(self.unguarded)
        for path in _CHANGING:
            router.api_route(f"/api/{path}", methods=["POST", "DELETE", "HEAD"])(_refuse_change)
        return router

    async def passed(self, request: Request) -> Response:
        """Pass a request on as it is, but for a policy's alias and the client's headers."""
        return await self._relayed(request, without_alias(_body(request))[0] if request.method == "POST" else None)

    async def _relayed(self, request: Request, body: Json | None) -> Response:
        path = request.scope["route"].path
        if self._upstream is None:
            raise Refusal(404, f"{path} needs a model server behind this one. Start it with --upstream.")
        if body and path == "/api/generate":
            body = await self._upstream.client.kept_whole(body)
        parts = self._upstream.client.relay(path, None if body is None else json.dumps(body))
        kind = (await anext(parts)).decode().partition(";")[0]
        kind = kind if kind in _SAFE_TYPES else "text/plain"  # the chat page has the same origin
        return _Relayed(parts, headers={"X-Content-Type-Options": "nosniff"}, media_type=kind)

    async def _passed_or(
        self, request: Request, own: Callable[[], Awaitable[Json]], body: Json | None = None
    ) -> Response:
        """Pass on a request of Ollama's API, or answer it if no Ollama is behind this server."""
        if self._upstream and await self._upstream.client.is_ollama():
            return await self._relayed(request, body)
        return json_response(await own())

    async def load(self, chat: Json) -> str:
        """Have Ollama load or unload the model of a chat request, and return which it did. Others are always loaded."""
        if not (self._upstream and await self._upstream.client.is_ollama()):
            return "load"
        body = await self._upstream.client.loading_request(chat | {"model": self._model_in(chat)})
        return str((await self._upstream.client.fetch("/api/chat", json.dumps(body))).get("done_reason", "load"))

    def _model_in(self, body: Json) -> str:
        """The model that would answer a chat under this request's name. Ollama's command sends that as `name`."""
        named = without_alias({"model": body.get("model") or body.get("name")})[0]["model"]
        return str((self._upstream and self._upstream.model) or named)

    async def unguarded(self, request: Request) -> Response:
        """Pass on a request for text that we cannot guard, but only if the client says that it knows."""
        if policy_name(without_alias(_body(request))[1], request.headers, self._options) != UNGUARDED:
            raise Refusal(
                400,
                f"This request to {request.scope['route'].path} writes text that cannot be guarded. "
                f"Use /v1/chat/completions, /v1/responses, /v1/messages or /api/chat. {self._options.way_to_unguarded}",
            )
        return await self.passed(request)

    async def models(self) -> Response:
        return json_response({"object": "list", "data": await self._listed()})

    async def model(self, name: str) -> Response:
        return json_response(await self._named(name))

    async def tags(self, request: Request) -> Response:
        """List Ollama's models, or only the one that this server is fixed to."""
        if not (self._upstream and (model := self._upstream.model)):
            return await self._passed_or(request, self._own_tags)
        listing = await self._upstream.client.fetch("/api/tags") if await self._upstream.client.is_ollama() else {}
        known = named_entries(listing.get("models") or [], "name")
        fixed = [entry for entry in known if entry["name"] in (model, f"{model}:latest")]
        return json_response({"models": fixed} if fixed else await self._own_tags())

    async def _own_tags(self) -> Json:
        """List the models as Ollama would. Its command cuts a digest to 12 characters, and fails on a shorter one."""
        blank = {"modified_at": datetime.now(UTC).isoformat(), "size": 0, "digest": "0" * 64, "details": _DETAILS}
        return {"models": [{"name": one["id"], "model": one["id"]} | blank for one in await self._source.models()]}

    async def show(self, request: Request) -> Response:
        body = _body(request)
        model = self._model_in(body)

        async def own() -> Json:
            await self._named(model)
            return {"details": _DETAILS, "model_info": {}, "capabilities": await self._capabilities()}

        return await self._passed_or(request, own, body | {"model": model})

    async def _capabilities(self) -> list[str]:
        """Say what llama.cpp says of its model. Other servers do not tell, and are left to refuse tools themselves."""
        properties: Json = {}
        if self._upstream:
            with suppress(UpstreamError):
                properties = await self._upstream.client.fetch("/props")
        offered = {
            "completion": True,
            "tools": mapping_in(properties.get("chat_template_caps")).get("supports_tools", True),
            "vision": mapping_in(properties.get("modalities")).get("vision"),
        }
        return [name for name, is_offered in offered.items() if is_offered]

    async def running(self, request: Request) -> Response:
        return await self._passed_or(request, self._own_tags)

    async def version(self, request: Request) -> Response:
        async def own() -> Json:
            return {"version": _OLLAMA_VERSION}

        return await self._passed_or(request, own)

    async def _listed(self) -> list[Json]:
        aliases = [name for name in ALIASES if name != self._options.policy and self._options.allows(name)]
        endings = ["", *(f":{name}" for name in aliases)]
        blank = {"object": "model", "created": 0, "owned_by": "rfs-guard"}
        return [blank | model | {"id": model["id"] + end} for model in await self._source.models() for end in endings]

    async def _named(self, name: str) -> Json:
        for model in await self._listed():
            if name in (model["id"], model["id"].replace(":latest", "")):
                return model | {"id": name}
        raise Refusal(404, f"There is no model {name!r:.200}. GET /v1/models lists those on offer.")


class _Relayed(StreamingResponse):
    """An upstream's reply on its way through. The Gate already watches for a client that leaves."""

    body_iterator: AsyncGenerator[bytes, None]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with aclosing(self.body_iterator):
            await self.stream_response(send)


def _body(request: Request) -> Json:
    if not isinstance(body := parsed(request.scope["body"]), dict):
        raise InputError("The body must be a JSON object.")
    return body


async def _refuse_change(request: Request) -> Response:
    raise Refusal(403, "This would change the model server, so it is not passed on. Send it to that server itself.")
