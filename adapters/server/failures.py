"""Turns errors into HTTP responses, in the shape of the client's API."""

from __future__ import annotations

import json
import logging
import math
from collections.abc import Mapping

from starlette.responses import Response

from rfs_guardrail.errors import GuardError, InputError, UpstreamError
from rfs_guardrail.upstream.wire import Json

_log = logging.getLogger("rfs_guardrail")
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error", 502: "upstream_error"}
_ANTHROPIC_TYPES = {404: "not_found_error", 413: "request_too_large", 503: "overloaded_error"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
_ABOUT_THE_REQUEST = (400, 404, 413, 422, 429, 501)


class Refusal(GuardError):
    """An error with the HTTP status that the client gets for it."""

    def __init__(self, status: int, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        self._retry_after = retry_after

    @classmethod
    def of(cls, error: Exception) -> Refusal:
        if isinstance(error, Refusal):
            return error
        if isinstance(error, InputError):
            return cls(400, str(error))
        if isinstance(error, UpstreamError):
            status = error.status if error.status and error.status in _ABOUT_THE_REQUEST else 502
            return cls(status, str(error), error.retry_after)
        _log.error("A request failed.", exc_info=error)
        return cls(500, "The server failed. Its log has the cause.")

    @classmethod
    def shutting_down(cls) -> Refusal:
        return cls(503, "The server is shutting down, and this request did not finish in time. Send it again.", 1)

    def body(self) -> Json:
        kind = _TYPES.get(self.status, "invalid_request_error" if self.status < 500 else "server_error")
        return {"error": {"message": str(self), "type": kind, "param": None, "code": str(self.status)}}

    def anthropic_error(self) -> Json:
        usual = self.body()["error"]["type"] if self.status < 500 else "api_error"
        return {"type": _ANTHROPIC_TYPES.get(self.status, usual), "message": str(self)}

    def response(self, path: str) -> Response:
        """The error in the shape of the API that the path belongs to."""
        pause = {"Retry-After": str(math.ceil(self._retry_after))} if self._retry_after else {}
        body = self.body()
        if path.startswith("/api/"):
            body = {"error": str(self)}
        elif path.startswith("/v1/messages"):
            body = {"type": "error", "error": self.anthropic_error()}
        return json_response(body, self.status, _HEADERS.get(self.status, {}) | pause)


def json_response(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    """Build a JSON response in ASCII, since a model's text may hold what UTF-8 cannot."""
    return Response(json.dumps(value), status, headers, "application/json")
