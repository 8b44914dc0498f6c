"""The routes that only the chat page uses: its files, what to offer, replies made ready to show, and the review."""

import asyncio
from importlib.resources import files
from pathlib import Path

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field, StrictBool

from rfs_guardrail.chat.fields import checked
from rfs_guardrail.records.labels import Label

from .failures import json_response
from .feedback import label_in_log
from .options import SHADOW, ServerOptions
from .requests import ALIASES, parsed
from .review import next_answers
from .views import view_of

_FOLDER = files(__package__) / "page"
_MEDIA = {"html": "text/html", "css": "text/css", "js": "text/javascript"}
PAGE_FILES = {
    "/" if file.name == "index.html" else f"/{file.name}": file.name
    for file in _FOLDER.iterdir()
    if file.name.rpartition(".")[2] in _MEDIA
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}
# A policy that is not described here is offered under its name alone.
_POLICIES = {
    "flag": "mark doubted words",
    "retry": "ask again if doubted",
    "repair": "ask for a correction",
    "block": "withhold if doubted",
    "retry-then-block": "ask again, then withhold",
    "repair-then-block": "ask for a correction, then withhold",
    "trim": "leave out what is doubted",
    "retry-then-trim": "ask again, then leave out what is doubted",
    "repair-then-trim": "ask for a correction, then leave out what is doubted",
    "shadow": "deliver at once, and check later",
    "unguarded": "check nothing",
}


class _Labelled(BaseModel):
    id: str = Field(min_length=1, max_length=1_000)
    correct: StrictBool | None


class _Reviewing(BaseModel):
    skipped: frozenset[str] = frozenset()


def page_routes(options: ServerOptions) -> APIRouter:
    async def policies() -> Response:
        offered = [
            {"name": name, "description": _description(name, options)} for name in ALIASES if options.allows(name)
        ]
        has = {"logged": options.audit_rate if options.audit_log else 0, "review": options.review}
        return json_response({"policies": offered, "default": options.policy} | has)

    router = APIRouter()
    router.get("/page/policies")(policies)
    router.post("/page/view")(_view)
    if options.audit_log:
        router.include_router(_log_routes(options.audit_log, shows_it=options.review))
    for path in PAGE_FILES:
        router.api_route(path, methods=["GET", "HEAD"])(_file)  # Ollama's command tries HEAD / first
    return router


def _log_routes(log: Path, *, shows_it: bool) -> APIRouter:
    """A chat can label its own answers in the log. Only the review reads from it."""

    async def label(request: Request) -> Response:
        given = checked(_Labelled, parsed(request.scope["body"]))
        await asyncio.to_thread(label_in_log, log, Label(id=given.id, correct=given.correct))
        return json_response(given.model_dump())

    async def review(request: Request) -> Response:
        skipped = checked(_Reviewing, parsed(request.scope["body"])).skipped
        answers = await asyncio.to_thread(next_answers, log, skipped)
        return json_response(answers, headers={"Cache-Control": "no-store"})

    router = APIRouter()
    router.post("/page/label")(label)
    if shows_it:
        router.post("/page/review")(review)
    return router


def _description(name: str, options: ServerOptions) -> str | None:
    if name == options.policy and name != SHADOW and options.has_policy_by_kind:
        return "depends on the kind of answer"
    if name != options.policy or options.fallback is None:
        return _POLICIES.get(name)
    first = name.removesuffix("-then-block")
    if first in ("flag", "block"):
        return "send a fallback if doubted"
    if first.endswith("trim"):
        return f"{_POLICIES[first]}, or else send a fallback"
    return f"{_POLICIES[first]}, then send a fallback"


async def _view(request: Request) -> Response:
    return json_response(await asyncio.to_thread(view_of, parsed(request.scope["body"])))


async def _file(request: Request) -> Response:
    name = PAGE_FILES[request.scope["route"].path]
    return Response((_FOLDER / name).read_bytes(), media_type=_MEDIA[name.rpartition(".")[2]], headers=_HEADERS)
