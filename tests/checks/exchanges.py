"""Reads an exchange from its text, with no model."""

from rfs_guardrail.chat.prompt import from_rendered
from rfs_guardrail.chat.trace import from_response
from rfs_guardrail.checks.sorting.survey import survey
from rfs_guardrail.records.record import Record
from rfs_guardrail.settings import ThinkFormat


def trace_of(reply, prompt=None):
    return from_response(
        prompt or from_rendered(""), reply, ThinkFormat(open="<think>", close="</think>"), "paragraphs"
    )


def surveyed(reply, *, hint=None, called=(), **fields):
    record = Record(response=reply, **fields).without_hint(hint)
    prompt = from_rendered(record.prompt or "").marked(record.sections)
    return survey(record, trace_of(reply, prompt), called=called)


def exchange(reply, **fields):
    return surveyed(reply, **fields).exchange()


def kind(reply, **fields):
    return exchange(reply, **fields).kind
