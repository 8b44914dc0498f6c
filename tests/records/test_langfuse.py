"""Langfuse's traces, with model calls in the shapes that the tracers of agent frameworks send."""

import json

import pytest

from rfs_guardrail import InputError
from rfs_guardrail.records.files import read_records, read_rows
from rfs_guardrail.records.record import Record

SYSTEM, USER = {"role": "system", "content": "S"}, {"role": "user", "content": "Q"}
REPLY = {"role": "assistant", "content": "R"}
ARGUMENTS = {"town": "Ghent"}
CALL = {"id": "1", "type": "function", "function": {"name": "tide", "arguments": json.dumps(ARGUMENTS)}}
OTEL_CALL = {"type": "tool_call", "id": ["run", "1"], "name": "tide", "arguments": ARGUMENTS}
OTEL_RESULT = {"type": "tool_call_response", "id": ["run", "1"], "response": "low"}
VERCEL = {"toolCallId": "1", "toolName": "tide"}
VERCEL_CALL = {"role": "assistant", "content": [{"type": "tool-call", **VERCEL, "input": ARGUMENTS}]}
TOOL = {"type": "function", "name": "tide", "inputSchema": {"type": "object"}}


def otel(role, *parts, **keys):
    typed = [{"type": "text", "content": part} if isinstance(part, str) else part for part in parts]
    return {"role": role, "parts": typed, **keys}


def vercel_result(**keys):
    return {"role": "tool", "content": [{"type": "tool-result", **VERCEL, **keys}]}


def event(**fields):
    return {"gen_ai.event.content": json.dumps(fields)}


def generation(asked, replied, **keys):
    return {"id": "g", "traceId": "t", "type": "GENERATION", "input": asked, "output": replied, **keys}


@pytest.fixture(params=["download", "download without a trace", "API", "row"])
def read(request, tmp_path):
    """Reads one generation from each kind of export. A download has its input and output as JSON text."""

    def read_one(asked, replied, **keys):
        row = generation(asked, replied, **keys)
        as_text = row | {key: json.dumps(row[key]) for key in ("input", "output", "metadata") if row.get(key)}
        span = {"id": "s", "traceId": "t", "type": "SPAN", "input": "other", "output": "other"}
        exported = {
            "download": {"trace": {"id": "t"}, "observations": [span, as_text]},
            "download without a trace": {"scores": [], "observations": [span, as_text]},
            "API": {"id": "t", "input": None, "output": None, "scores": [], "observations": [row, span]},
            "row": [row],
        }
        (record,) = read_records(saved(tmp_path, exported[request.param]))
        return record

    return read_one


def saved(folder, data):
    path = folder / "trace.json"
    path.write_text(json.dumps(data, indent=1))
    return path


def turns_of(record):
    turns = record.turns or Record.of({"messages": [{"role": "user", "content": record.question}]}).turns
    return [(turn.role, turn.text, *((call.name, call.arguments) for call in turn.tool_calls)) for turn in turns]


@pytest.mark.parametrize(
    "turns",
    [
        [otel("assistant", OTEL_CALL), otel("tool", OTEL_RESULT)],
        [otel("assistant", OTEL_CALL), otel("user", {"type": "tool_call_response", "id": "1", "result": "low"})],
        [otel("assistant", {"type": "AI.TextReasoningContent", "content": {"text": ""}}, OTEL_CALL, OTEL_RESULT)],
        [VERCEL_CALL, vercel_result(output={"type": "text", "value": "low"})],
        [VERCEL_CALL, vercel_result(output={"type": "content", "value": [{"type": "text", "text": "low"}]})],
        [VERCEL_CALL, vercel_result(result="low")],
        [
            otel(
                "assistant",
                {"type": "step-start"},
                {"type": "tool-tide", **VERCEL, "input": ARGUMENTS, "output": "low"},
            )
        ],
        [{"role": "tool", "content": json.dumps([CALL])}, {"role": "tool", "content": "low"}],
        [
            {"role": "assistant", "content": "", "additional_kwargs": {"tool_calls": [CALL]}},
            {"role": "tide", "content": "low"},
        ],
        [{"role": "assistant"} | event(tool_calls=[CALL]), {"role": "tool"} | event(content="low")],
    ],
)
def test_earlier_calls_and_their_results_are_turns(read, turns):
    record = read([USER, *turns], "R")
    assert turns_of(record) == [("user", "Q"), ("assistant", "", ("tide", ARGUMENTS)), ("tool", "low")]
    assert not record.holds_more_than_text


@pytest.mark.parametrize(
    ("asked", "replied", "keys"),
    [
        ([otel("system", "S"), otel("user", "Q")], [otel("assistant", "R", finish_reason="stop")], {}),
        (
            [otel("user", "Q")],
            "R",
            {"metadata": {"attributes": {"gen_ai.system_instructions": otel("", "S")["parts"]}}},
        ),
        ({"system": "S", "prompt": "Q"}, "R", {}),
        ({"system": "S", "prompt": [USER]}, "R", {}),
        ([USER], {"object": "response", "instructions": "S", "output": [REPLY]}, {}),
        ("Q", "R", {"modelParameters": {"instructions": "S"}}),
        ("system: S\nuser: Q", "R", {}),
        ({"messages": [json.dumps(SYSTEM), json.dumps(USER)]}, [REPLY], {}),
        ([SYSTEM, USER], {"content": {"role": "model", "parts": [{"text": "R"}]}, "finish_reason": "STOP"}, {}),
        ([event(**SYSTEM), event(**USER)], event(message=REPLY | {"role": "Assistant"}, finish_reason="Stop"), {}),
    ],
)
def test_a_call_keeps_its_system_prompt_and_its_answer(read, asked, replied, keys):
    record = read(asked, replied, **keys)
    assert turns_of(record) == [("system", "S"), ("user", "Q")]
    assert record.response == "R"
    assert not record.cut_off


@pytest.mark.parametrize("asked", [{"prompt": "Q"}, {"args": ["Q"]}, {"model": "m", "contents": "Q"}])
def test_a_bare_question_is_no_rendered_prompt(read, asked):
    record = read(asked, "R")
    assert turns_of(record) == [("user", "Q")]
    assert record.prompt is None


@pytest.mark.parametrize(
    ("replied", "calls"),
    [
        ([otel("assistant", OTEL_CALL, finish_reason="tool_call")], 1),
        ([VERCEL | {"input": json.dumps(ARGUMENTS)}], 1),
        ([VERCEL | {"type": "tool-call", "args": ARGUMENTS}] * 2, 2),
        ({"role": "assistant", "content": "", "tool_calls": json.dumps([VERCEL | {"input": ARGUMENTS}])}, 1),
        ([CALL], 1),
        ([{"role": "assistant", "content": json.dumps([CALL]), "finish_reason": "tool_calls"}] * 2, 2),
    ],
)
def test_calls_are_not_taken_for_an_answer_in_json(read, replied, calls):
    metadata = {"tools": [json.dumps(TOOL)], "attributes": {"ai.response.finishReason": "tool-calls"}}
    record = read([USER], replied, metadata=metadata)
    assert [(call.name, call.arguments) for call in record.parsed_calls] == [("tide", ARGUMENTS)] * calls
    assert (turns_of(record), record.response) == ([("user", "Q")], "")
    assert record.offered_tools == [TOOL]
    assert not record.cut_off


@pytest.mark.parametrize(
    ("replied", "attributes"),
    [
        ([otel("assistant", "R", finish_reason="length")], {}),
        ("R", {"ai.response.finishReason": "length"}),
        ([REPLY], {"gen_ai.response.finish_reasons": '["length"]'}),
        ({"candidates": [{"content": {"role": "model", "parts": [{"text": "R"}]}, "finish_reason": 2}]}, {}),
    ],
)
def test_a_reply_that_ran_into_a_limit_is_cut_off(read, replied, attributes):
    assert read([USER], replied, metadata={"attributes": attributes}).cut_off


def test_reasoning_and_pictures_among_the_parts_are_known_as_such(read):
    record = read([USER], [otel("assistant", {"type": "thinking", "content": "Hm."}, "R")])
    assert (record.reasoning, record.response) == ("Hm.", "R")
    assert read([otel("user", "Q", {"type": "blob", "modality": "image"})], "R").holds_more_than_text
    picture = vercel_result(output={"type": "content", "value": [{"type": "media", "data": "AAAA"}]})
    assert read([USER, VERCEL_CALL, picture], "R").holds_more_than_text


@pytest.mark.parametrize(
    ("asked", "replied", "reason"),
    [
        ([otel("user", {"type": "text"})], "R", "without its content"),
        ([USER, otel("tool", {"type": "tool_call_response", "id": "1"})], "R", "without its content"),
        ([USER], [otel("assistant", "R"), otel("assistant", "Or")], "several choices"),
        ([USER], [otel("assistant", OTEL_CALL, OTEL_RESULT)], "does not end in the assistant's"),
        ({"content": "Q"}, "R", "no role"),
        ({"messages": ["Message(role='user')"]}, "R", "unknown shape"),
        ([USER], repr(REPLY), "as Python prints them"),
        (None, "R", "without its input"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name_and_the_rest_is_read(tmp_path, asked, replied, reason):
    trace = {"scores": [], "observations": [generation(asked, replied), generation([USER], REPLY)]}
    (_, bad), (_, good) = read_rows(saved(tmp_path, trace))
    with pytest.raises(InputError, match=reason):
        Record.of(bad)
    assert Record.of(good).response == "R"


def test_a_definition_is_no_result_and_parsed_content_is_text_again(read):
    definition = {"name": "tide", "input_schema": {"type": "object"}}
    record = read([USER, {"role": "tool", "content": definition}], {"role": "assistant", "content": ARGUMENTS})
    assert turns_of(record) == [("user", "Q")]
    assert record.offered_tools == [definition]
    assert json.loads(record.response) == ARGUMENTS


def test_a_call_that_is_logged_within_itself_counts_once(tmp_path):
    inner = generation([SYSTEM, USER], "R", id="inner", parentObservationId="g")
    trace = {"scores": [], "observations": [generation({"prompt": "Q"}, "R"), inner]}
    assert [record.id for record in read_records(saved(tmp_path, trace))] == ["inner"]


def test_a_trace_stands_in_for_calls_that_have_no_text(tmp_path):
    whole = {"id": "t", "projectId": "p", "input": "Q", "output": "R"}
    empty = generation(None, None, parentObservationId="t")
    for trace in ({"trace": whole, "observations": [empty]}, {"scores": [], "observations": [empty, whole]}):
        assert [record.response for record in read_records(saved(tmp_path, trace))] == ["R"]
    with pytest.raises(InputError, match="export it with those of its observations"):
        read_records(saved(tmp_path, {"scores": [], "observations": [empty]}))
