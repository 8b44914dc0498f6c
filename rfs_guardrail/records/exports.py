"""Reads what tracing and evaluation tools export: Langfuse, LangSmith, deepeval and ragas."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from rfs_guardrail.chat.codecs import is_chat, is_message, read_reply
from rfs_guardrail.chat.fields import list_in, mapping_in, without
from rfs_guardrail.errors import InputError
from rfs_guardrail.records import langfuse, open_webui
from rfs_guardrail.records.json_text import Rows, loads
from rfs_guardrail.records.requests import SETTINGS, request_keys, with_system

Row = dict[str, Any]
REQUEST_COLUMN = re.compile(r"inputs?(?:[._](?:input|messages))?|user_input|turns", re.IGNORECASE)
_REPLY_COLUMN = re.compile(r"outputs?(?:[._](?:output|messages?))?", re.IGNORECASE)
_MESSAGE_START = re.compile(r'\s*\[?\s*\{\s*"role"\s*:\s*"(?:system|developer|user|assistant)"')
_TRACED = {"traceid", "sessionid", "projectid", "runtype"}
"""Keys that only a tracing tool's rows have. In those, every input and output is JSON."""
_TEST_CASES = ("testCases", "conversationalTestCases")
_ASKING = ("question", "messages", "prompt")


def split_rows(rows: Rows) -> Rows:
    """Yield the rows, with each that holds many records, such as a whole chat or test run, replaced by those."""
    for place, row in rows:
        held = _records_in(row) if isinstance(row, dict) and row.keys().isdisjoint(("question", "response")) else None
        if held is None:
            yield place, row
        else:
            yield from ((f"{place}, answer {number}", one) for number, one in enumerate(held, 1))


def _records_in(row: Row) -> Iterator[object] | list[Any] | None:
    if open_webui.is_export(row):
        return open_webui.answers_in(row)
    run = mapping_in(row.get("testRunData", row))  # deepeval's test run
    if any(isinstance(run.get(key), list) for key in _TEST_CASES):
        return [case for key in _TEST_CASES for case in list_in(run, key)]
    if row.keys() == {"testRunLink"}:
        return [InputError("it only links to a test run that deepeval has uploaded; give a file that holds the run")]
    if row.keys() == {"data", "meta"} and isinstance(row["data"], list):  # a page of Langfuse's API
        return row["data"]
    return langfuse.calls_in(row) if langfuse.is_trace(row) else None


def with_logged_call(row: Row) -> Row:
    """Fill in a record's keys from a model call that is logged as input and output, as objects or as JSON text.

    Other objects there become `inputs` and `outputs`, whose keys are then read like columns.
    """
    asked, replied = (
        next((name for name in row if column.fullmatch(name) and row[name] is not None), None)
        for column in (REQUEST_COLUMN, _REPLY_COLUMN)
    )
    is_generation = langfuse.is_generation(row)
    if any(row.get(key) for key in _ASKING) or (asked is None and not is_generation):
        return row
    if asked is None:
        raise InputError("it is a model call that was logged without its input; have the tracer record inputs")
    traced = is_generation or any(name.replace("_", "").lower() in _TRACED for name in row)
    request, reply = _decoded(row[asked]), None
    if replied and row.get("response") is None:
        reply = _decoded(row[replied])
    if traced:
        found = _traced_keys(langfuse.regular_request(request, row), row, reply, asked)
        reply = langfuse.regular_reply(reply, row)
    else:
        found = request_keys(_with_tools_called(request, row))
        found = found or (_plain_keys(request, "inputs", asked) if request is row[asked] else {})
    if replied and reply is not None:
        structured = traced or reply is row[replied]  # otherwise it may be an answer that is written in JSON
        if _is_reply(reply) or (structured and mapping_in(reply).keys() & {"content", "tool_calls"}):
            found["response"] = reply
        elif traced and isinstance(reply, list) and replied.lower() == "output":
            found["response"] = json.dumps(reply, ensure_ascii=False)
        elif structured:
            found |= _plain_keys(reply, "outputs", replied)
    moved = {asked} if found.keys() & {*_ASKING, "inputs"} else set()
    moved |= {replied} if replied and found.keys() & {"response", "outputs"} else set()
    kept = {name: item for name, item in row.items() if name not in moved}
    return kept | {key: item for key, item in found.items() if not (key in SETTINGS and row.get(key))}


def _traced_keys(request: object, row: Row, reply: object, name: str) -> Row:
    """Convert a traced input, with the settings that its tracer keeps elsewhere in the row."""
    is_call = langfuse.is_generation(row)
    found = request_keys(request, to_model=is_call or mapping_in(request).keys() == {"prompt"})
    settings = langfuse.settings_of(row, reply) if is_call else {}
    if isinstance(request, str) and "system" in settings:
        found = {"messages": [{"role": "user", "content": request}]}
    if "messages" in found:
        found["messages"] = with_system(found["messages"], settings.get("system"))
    return without(settings, "system") | (found or _plain_keys(request, "inputs", name))


def _with_tools_called(request: Any, row: Row) -> object:
    """Put the tools that ran for an answer before it as turns. deepeval lists them beside it, with their results."""
    if is_chat(request):
        return [message for turn in request for message in (*_tool_turns(turn), turn)]
    if isinstance(request, str) and (turns := _tool_turns(row)):
        return [{"role": "user", "content": request}, *turns]
    return request


def _tool_turns(holder: Row) -> list[Row]:
    turns: list[Row] = []
    for tool in map(mapping_in, list_in(holder, "toolsCalled") or list_in(holder, "tools_called")):
        if tool.get("output") is not None:
            arguments = tool.get("inputParameters") or tool.get("input_parameters")
            call = {"type": "tool_call", "name": tool.get("name"), "arguments": arguments}
            result = {"type": "tool_call_response", "response": tool["output"]}
            turns.append({"role": "assistant", "parts": [call, result]})
    return turns


def output_as_json(row: Row) -> str | None:
    """Return a row's `output` as JSON text, if it is an object. It may be an answer that is written in JSON."""
    output = next((_decoded(item) for name, item in row.items() if name.lower() == "output"), None)
    return json.dumps(output, ensure_ascii=False) if isinstance(output, dict) else None


def _decoded(value: object) -> object:
    """Parse JSON text, which an export may have encoded twice. Broken messages are refused, and other text is kept."""
    for _ in range(2):
        if isinstance(value, str) and value.lstrip().startswith(("[", "{", '"')):
            with suppress(ValueError):
                value = loads(value)
    if isinstance(value, str) and value.startswith(("{'role': ", "[{'role': ")):
        raise InputError("its messages were logged as Python prints them; have the tracer log them as JSON")
    if isinstance(value, str) and _MESSAGE_START.match(value):
        raise InputError("its messages are broken JSON, and may have been cut short; export them again in full")
    return value


def _is_reply(reply: object) -> bool:
    """Whether this is a model's message or completion, and not an answer that is written in JSON."""
    fields = mapping_in(reply)
    if any("message" in mapping_in(one) or "finish_reason" in mapping_in(one) for one in list_in(fields, "choices")):
        return True
    if isinstance(fields.get("response"), str) and "done" in fields:  # from Ollama's /api/generate
        return True
    try:
        turns = read_reply(fields["message"] if is_message(fields.get("message")) else reply)
    except ValueError:  # several replies, which the record's own error will name
        return True
    if isinstance(reply, list) and not is_chat(reply):
        return bool(turns) and any(part["type"] in ("text", "tool_use") for part in reply)
    return bool(turns) and turns[-1].role == "assistant"


def _plain_keys(value: object, group: str, name: str) -> Row:
    """Return text under its own name, and an object, or a function's arguments, as a group of columns."""
    fields = mapping_in(value)
    if "args" in fields and fields.keys() <= {"args", "kwargs"}:
        texts = [item for item in list_in(fields, "args") if isinstance(item, str)]
        fields = {**({"input": texts[0]} if len(texts) == 1 else {}), **mapping_in(fields.get("kwargs"))}
    return {group: dict(fields)} if fields else {name: value} if isinstance(value, str) else {}
