"""Messages and calls of each API, read into one type and written again."""

import random
from copy import deepcopy

import pytest
from langchain_core.messages import AIMessage

from rfs_guardrail.chat.codecs import harmony, ollama, openai, read_call, read_messages, read_reply, write_messages
from rfs_guardrail.chat.message import Message
from rfs_guardrail.checks.turns import Turn, turns_of
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import plain_trace

USER = {"role": "user", "content": "Add 1."}
ADD = {"id": "1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
CUSTOM = {"id": "1", "type": "custom", "custom": {"name": "sql", "input": "SELECT 1"}}
TOOLS = [{"type": "function", "function": {"name": "add"}}]
UNKNOWN = [
    {"type": "computer_call", "call_id": "1", "action": {"type": "click"}},
    {"type": "tool-call", "toolCallId": "1", "input": {}},
    {"toolUse": {"name": "add", "input": {}}},
    {"type": "tool_use", "id": "1", "input": {}},
]
OPTIONAL_KEYS = [
    ("content", ["Hi.", "", None, [{"type": "text", "text": "Hi.", "cache_control": {}}]]),
    ("reasoning", ["Hm.", None]),
    ("reasoning_content", ["So.", ""]),
    ("refusal", ["No.", None]),
    ("tool_calls", [[ADD | {"extra_content": 1}, CUSTOM, {"name": "add", "args": {}}, {"type": "new"}], [], None]),
    ("function_call", [ADD["function"], None]),
    ("name", ["Ann"]),
    ("stop_reason", ["end_turn"]),
]


def test_a_message_in_openais_shape_comes_back_as_it_was():
    chance = random.Random(0)
    for _ in range(300):
        keys = [("role", ["assistant"]), *chance.sample(OPTIONAL_KEYS, chance.randrange(len(OPTIONAL_KEYS)))]
        chance.shuffle(keys)
        message = {key: chance.choice(values) for key, values in keys}
        before = deepcopy(message)
        (written,) = write_messages(read_messages([message]))
        assert list(written.items()) == list(before.items())
        assert message == before


@pytest.mark.parametrize(
    "reply",
    [
        {"role": "assistant", "tool_calls": [ADD]},
        {"role": "assistant", "function_call": ADD["function"]},
        {"role": "assistant", "tool_calls": [{"function": {"name": "add", "arguments": {"a": 1}}}]},
        {"output": [{"type": "web_search_call", "id": "0"}, {"type": "function_call", **ADD["function"]}]},
        [{"type": "tool_use", "id": "1", "name": "add", "input": {"a": 1}}],
        {"role": "model", "parts": [{"functionCall": {"name": "add", "args": {"a": 1}}}]},
        AIMessage(
            [{"type": "tool_use", "id": "1", "name": "add", "input": {"a": 1}}],
            tool_calls=[{"id": "1", "name": "add", "args": {"a": 1}}],
        ).model_dump(),
    ],
)
def test_every_api_gives_the_same_call(reply):
    (call,) = Record.of(("Q", reply)).parsed_calls
    assert call.name == "add"
    assert call.arguments == {"a": 1}


@pytest.mark.parametrize("given", [CUSTOM, {"type": "custom_tool_call", "call_id": "1", **CUSTOM["custom"]}])
def test_a_custom_call_keeps_its_name_and_text(given):
    assert openai.write_call(read_call(given)) == CUSTOM


@pytest.mark.parametrize("part", UNKNOWN)
def test_a_call_of_an_unknown_shape_does_not_vanish_from_the_content(part):
    (reply,) = read_reply({"role": "assistant", "content": [{"type": "text", "text": "Hello!"}, part]})
    assert [call.kind for call in reply.tool_calls] == ["unknown"]


@pytest.mark.parametrize("tools", [TOOLS, None])
@pytest.mark.parametrize("beside", [[], [ADD]])
@pytest.mark.parametrize("call", [*UNKNOWN, ADD | {"type": "new"}, {"function": {"arguments": "{}"}}, 5])
def test_a_call_of_an_unknown_shape_is_never_sound(lenient, call, beside, tools):
    verdict = lenient.score([USER], "Hello!", tool_calls=[*beside, call], tools=tools)
    assert verdict.status != "passed"


def test_ollamas_messages_survive_the_way_there_and_back():
    turns = [
        {"role": "user", "content": "What is this?", "images": ["iVBORw0KGgo="]},
        {
            "role": "assistant",
            "content": "",
            "thinking": "Hm.",
            "tool_calls": [openai.write_call(read_call(ADD).as_function())],
        },
        {"role": "tool", "content": "2", "tool_name": "add", "tool_call_id": "1"},
    ]
    for given, written in zip(turns, ollama.write_chat(ollama.read_chat(turns)), strict=True):
        assert written.items() >= given.items()


@pytest.mark.parametrize(
    ("reply", "response"),
    [
        ({"role": "assistant", "content": None, "refusal": "No."}, "No."),
        ({"role": "assistant", "content": "Hello!", "refusal": "Take 20 grams."}, "Hello!\n\nTake 20 grams."),
        (AIMessage("Hello!", additional_kwargs={"refusal": "No."}).model_dump(), "Hello!\n\nNo."),
        (
            {"output": [{"type": "message", "role": "assistant", "content": [{"type": "refusal", "refusal": "No."}]}]},
            "No.",
        ),
    ],
)
def test_a_refusal_is_part_of_the_answer(reply, response):
    assert Record.of(("Q", reply)).response == response


@pytest.mark.parametrize(
    "keys",
    [
        {"messages": [USER, {"role": "tool", "content": ""}]},
        {"messages": [USER, {"role": "tool", "content": None}]},
        {"messages": [USER, {"type": "function_call_output", "call_id": "1", "output": None}]},
        {"messages": [USER, {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1"}]}]},
        {"messages": [USER, {"role": "user", "parts": [{"functionResponse": {"name": "add", "response": {}}}]}]},
        {"prompt": "<|im_start|>user\nAdd 1.<|im_end|><|im_start|>user\n<tool_response>\n\n</tool_response><|im_end|>"},
        {"prompt": "<|im_start|>user\nAdd 1.<|im_end|>\n<|im_start|>tool\n<|im_end|>\n<|im_start|>assistant\n"},
    ],
)
def test_an_empty_result_stays_a_tools_turn(keys):
    assert turns_of(Record.of(keys)) == [Turn("user", "Add 1."), Turn("tool", "")]


ERASED = [
    ("analysisThe user asks.assistantfinalParis", "The user asks.", "Paris", []),
    ('analysisThey say "hi. assistantfinalHello!', 'They say "hi.', "Hello!", []),
    ("analysis用户问首都。assistantfinal巴黎", "用户问首都。", "巴黎", []),
    ("assistantanalysisHm.assistantanalysisSo.assistantfinal**Paris**", "Hm.\n\nSo.", "**Paris**", []),
    ("The user asks.assistantfinalParis", "The user asks.", "Paris", []),
    ("analysis The user asks. assistantfinal Paris", "The user asks.", "Paris", []),
    ("assistantfinalParis", "", "Paris", []),
    ("analysisCapital of France is asked.finalParis", "Capital of France is asked.", "Paris", []),
    ("analysisThe final sum is asked.final42", "The final sum is asked.", "42", []),
    ("analysis用户问首都。final巴黎", "用户问首都。", "巴黎", []),
    ('analysisWe add.commentary to=functions.add json{"a": 1}', "We add.", "", ["add"]),
    ("analysisHm.assistantcommentaryOne moment.assistantfinalParis", "Hm.", "One moment.\n\nParis", []),
    ('analysisHm.assistantcommentary to=functions.add json{"a": 1}', "Hm.", "", ["add"]),
    ('analysisHm.assistantcommentary to=functions.addjson{"a": 1}', "Hm.", "", ["add"]),
    ('analysisHm.assistant to=functions.run_analysiscommentary json{"a": 1}', "Hm.", "", ["run_analysis"]),
    ('commentary to=functions.add json{"a": 1}', "", "", ["add"]),
    ("analysisWe need to answer", "We need to answer", "", []),
]
ORDINARY = [
    "analysis of variance compares means.",
    "Analysis: it is 42.",
    "analysis",
    "analysisResult = run()",
    "analysisResult = run().finalValue",
    "analysisResult holds the final value, `run().finalValue`.",
    "analysisResult holds the value.",
    "analysis.py is the script.",
    "commentary to follow.",
    "finally, look for `assistantfinal`.",
    "assistants are helpful.",
    "analysis shows that the word assistantfinal is a marker.",
    "You saw `analysisHm.assistantfinalParis`, since the markers were erased.",
]


@pytest.mark.parametrize(("text", "reasoning", "answer", "called"), ERASED)
def test_text_with_erased_markers_is_split(text, reasoning, answer, called):
    record = Record.of(("Q", text))
    trace = plain_trace(record)
    assert trace.text("reasoning") == reasoning
    assert trace.text("answer") == answer
    assert record.called_tools == called
    assert all(call.arguments == {"a": 1} for call in record.parsed_calls)
    assert Record.of(record.model_dump()) == record


@pytest.mark.parametrize(("finish", "cause"), [(None, "truncated"), ("stop", "answer_in_reasoning")])
def test_erased_reasoning_with_no_answer_is_unscored(lenient, finish, cause):
    assert lenient.score("Q", "analysisThe user asks", finish_reason=finish).cause == cause


@pytest.mark.parametrize("text", ORDINARY)
def test_an_ordinary_answer_is_not_split(text):
    assert Record.of(("Q", text)).response == text


@pytest.mark.parametrize("text", [*ORDINARY, *(text for text, *_ in ERASED if not text.startswith("The"))])
@pytest.mark.parametrize("size", [1, 7, 100])
def test_a_stream_is_split_as_the_whole_text_is(text, size):
    stream = harmony.ChannelStream()
    deltas = [stream.feed(Message("assistant", text[start : start + size])) for start in range(0, len(text), size)]
    deltas.append(stream.feed(Message("assistant", finish_reason="stop")))
    whole = harmony.with_channels_apart(Message("assistant", text, finish_reason="stop"))
    assert "".join(delta.text for delta in deltas) == whole.text
    assert "".join(delta.reasoning for delta in deltas) == whole.reasoning
