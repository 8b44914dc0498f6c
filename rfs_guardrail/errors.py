"""The library's exceptions. Every error that it raises on purpose descends from `GuardError`."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from pydantic import ValidationError

    from rfs_guardrail.verdict import Result

Cause = Literal[
    "truncated",
    "no_answer",
    "answer_in_reasoning",
    "tool_call",
    "too_long",
    "out_of_memory",
    "not_finite",
    "bad_record",
    "no_model_call",
    "open_ended",
    "unknown_tool",
    "deadline",
    "scorer_down",
    "not_text",
    "no_evidence",
]
OUTAGES: tuple[Cause, ...] = ("deadline", "scorer_down")
"""The causes that lie with the scorer, and say nothing about the answer."""
CUT_OFF: tuple[Cause, ...] = ("truncated", "too_long")
"""The causes that a chat API reports with the finish reason "length"."""


class GuardError(Exception):
    """Base class of every error that this library raises."""


class InputError(GuardError, ValueError):
    """An argument, a record or a file is not what was expected."""


class ModelLoadError(GuardError):
    """The model or its tokenizer could not be loaded."""


class UnsupportedModelError(GuardError):
    """The model loads, but its attention cannot be read."""


class ProfileError(InputError):
    """A profile cannot be read, does not fit the model, or cannot be fitted from these labels."""


class UpstreamError(GuardError):
    """A server failed, or answered nonsense. `status` is its HTTP status, if it refused the request."""

    def __init__(self, message: str, status: int | None = None, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.retry_after = retry_after


class MissingExtraError(GuardError, ImportError):
    """An optional dependency is not installed."""

    def __init__(self, package: str | None, extra: str) -> None:
        super().__init__(f"This needs {package}. In the project's folder, run: pip install '.[{extra}]'")


class BlockedError(GuardError):
    """A policy refused the answer. `result` holds every attempt, and `verdict` that of the best."""

    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.result = result
        self.verdict = result.verdict

    def __str__(self) -> str:
        return f"The answer was blocked: {self.verdict.summary}"


class UnscorableError(GuardError):
    """A trace cannot be checked. `Guard` turns this into an `unscored` verdict."""

    def __init__(self, cause: Cause, detail: str) -> None:
        super().__init__(cause, detail)
        self.cause = cause
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.cause.replace('_', ' ')}: {self.detail}"


def require(extra: str, *modules: str) -> None:
    """Raise MissingExtraError if a module is not installed. Nothing is imported, so a command can check first."""
    for module in modules:
        if find_spec(module) is None:
            raise MissingExtraError({"sklearn": "scikit-learn"}.get(module, module), extra)


def explain(error: ValidationError) -> str:
    """Put a validation error on one line. The input is left out, since it may be long or private."""
    problems = []
    for item in error.errors()[:3]:
        place = ".".join(str(part) for part in item["loc"])
        message = item["msg"].removeprefix("Value error, ")
        problems.append(f"{place}: {message}" if place else message)
    return "; ".join(problems)
