"""The routes that only the chat page uses: its files, the policies to offer, and a reply made ready to show."""

import asyncio
from importlib.resources import files

from fastapi import APIRouter, Request, Response

from .failures import json_response
from .options import ServerOptions
from .requests import ALIASES, parsed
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
    "shadow": "only log the verdict",
    "unguarded": "check nothing",
}


def page_routes(options: ServerOptions) -> APIRouter:
    async def policies() -> Response:
        offered = [
            {"name": name, "description": _description(name, options)} for name in ALIASES if options.allows(name)
        ]
        return json_response({"policies": offered, "default": options.policy})

    router = APIRouter()
    router.get("/page/policies")(policies)
    router.post("/page/view")(_view)
    for path in PAGE_FILES:
        router.api_route(path, methods=["GET", "HEAD"])(_file)  # Ollama's command tries HEAD / first
    return router


def _description(name: str, options: ServerOptions) -> str | None:
    if name != options.policy or options.fallback is None:
        return _POLICIES.get(name)
    first = name.removesuffix("-then-block")
    return "send a fallback if doubted" if first in ("flag", "block") else f"{_POLICIES[first]}, then send a fallback"


async def _view(request: Request) -> Response:
    return json_response(await asyncio.to_thread(view_of, parsed(request.scope["body"])))


async def _file(request: Request) -> Response:
    name = PAGE_FILES[request.scope["route"].path]
    return Response((_FOLDER / name).read_bytes(), media_type=_MEDIA[name.rpartition(".")[2]], headers=_HEADERS)
