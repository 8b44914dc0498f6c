"""Keeps what is delivered readable for a parser, where the caller asked for JSON."""

import json

from rfs_guardrail.chat.fields import Json
from rfs_guardrail.chat.structured import schema_in
from rfs_guardrail.checks.calls.schemas import Tool, UnusableSchemaError
from rfs_guardrail.errors import UnscorableError
from rfs_guardrail.verdict import Verdict

_NOT_JSON = UnscorableError(
    "no_answer", "JSON was asked for, and the answer is not JSON. Sample again, or use a server that enforces formats."
)


def fits_format(text: str, form: Json) -> bool:
    """Whether a text is JSON that a parser for this format would take."""
    schema = schema_in(form)
    try:
        value = json.loads(text)
        if schema is None:
            return isinstance(value, dict)
        if not isinstance(value, dict) and "properties" in schema:
            return False
        return not Tool.of_schema(schema).violations(value)
    except (ValueError, RecursionError, UnusableSchemaError):
        return False


def held_to_json(verdict: Verdict, answer: str) -> Verdict:
    """Keep prose from passing, or from outranking JSON among flagged attempts. A retry could else end in an apology."""
    was_read = verdict.cause in (None, "no_evidence", "open_ended")
    if not was_read or verdict.kind == "tool_call" or _holds_json(verdict, answer):
        return verdict
    if verdict.status == "flagged":
        return verdict.model_copy(update={"cause": _NOT_JSON.cause, "reason": str(_NOT_JSON)})
    unscored = Verdict.unscored(_NOT_JSON, verdict.steps)
    return unscored.model_copy(update={"examiner": verdict.examiner, "examiner_usage": verdict.examiner_usage})


def _holds_json(verdict: Verdict, answer: str) -> bool:
    """Fields count wherever they stand, since LangChain's parsers also find JSON in a fence."""
    if any(claim.path is not None for claim in verdict.claims):
        return True
    try:
        json.loads(answer.strip().removeprefix("```json").removeprefix("```").removesuffix("```"), strict=False)
    except (ValueError, RecursionError):
        return False
    return True
