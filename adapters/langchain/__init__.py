"""LangChain: a decorator, a callback handler, a chat model and agent middleware."""

from typing import TYPE_CHECKING

from .callbacks import GuardCallbackHandler
from .chat_model import GuardedChatModel
from .decorator import guard
from .proxied import verdict_of
from .result_context import last_result

if TYPE_CHECKING:
    from .middleware import GuardMiddleware

__all__ = ["GuardCallbackHandler", "GuardMiddleware", "GuardedChatModel", "guard", "last_result", "verdict_of"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name != "GuardMiddleware":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from .middleware import GuardMiddleware  # needs the `agents` extra

        return GuardMiddleware
