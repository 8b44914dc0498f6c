"""Replies in the shapes of other APIs, and the files that tracing, evaluation and chat tools export."""

import csv
import html
import json

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.load import dumpd
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, message_to_dict
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler

from rfs_guardrail import InputError
from rfs_guardrail.chat.prompt import copied_messages
from rfs_guardrail.records.chat_logs import CONTEXT_NAMES
from rfs_guardrail.records.files import read_records, write_records
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import plain_trace

SYSTEM, USER = {"role": "system", "content": "S"}, {"role": "user", "content": "Q"}
REPLY = {"role": "assistant", "content": "R"}
TOOL = {"type": "function", "function": {"name": "add", "parameters": {}}}
THOUGHT = (
    '<details type="reasoning" done="true" duration="2">\n<summary>Thought for 2 seconds</summary>\n{}\n</details>\n'
)
ITEMS = [
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "R", "annotations": []}]},
]
CUT = AIMessage("R", additional_kwargs={"reasoning_content": "Hm."}, response_metadata={"finish_reason": "length"})
BLOCKS = [{"type": "thinking", "thinking": "Hm.", "signature": "x"}, {"type": "text", "text": "R"}]


def saved(folder, rows, kind="jsonl"):
    path = folder / f"rows.{kind}"
    if kind == "csv":
        with path.open("w", newline="") as file:
            cells = ([cell if isinstance(cell, str) else json.dumps(cell) for cell in row.values()] for row in rows)
            csv.writer(file).writerows([rows[0], *cells])
    else:
        path.write_text("\n".join(map(json.dumps, rows)) if kind == "jsonl" else json.dumps(rows, indent=1))
    return path


def said(record):
    turns = record.messages or [{"role": "user", "content": record.question}]
    return [(turn["role"], turn["content"]) for turn in turns], record.response


@pytest.mark.parametrize(
    "reply",
    [
        CUT.model_dump(),
        dumpd(CUT),
        message_to_dict(CUT),
        AIMessage(BLOCKS, response_metadata={"stop_reason": "max_tokens"}).model_dump(),
        AIMessage(BLOCKS, response_metadata={"done_reason": "length"}).model_dump(),
        AIMessage(BLOCKS, response_metadata={"done": False}).model_dump(),
        {"output": ITEMS, "status": "failed"},
        {"content": BLOCKS, "response_metadata": {"finish_reason": "MAX_TOKENS"}},
        {"type": "message", "role": "assistant", "content": BLOCKS, "stop_reason": "max_tokens"},
        {"output": ITEMS, "status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}},
        {
            "candidates": [
                {
                    "content": {"role": "model", "parts": [{"text": "Hm.", "thought": True}, {"text": "R"}]},
                    "finishReason": "MAX_TOKENS",
                }
            ]
        },
    ],
)
def test_a_reply_keeps_its_reasoning_and_how_it_ended(lenient, reply):
    verdict = lenient.score("Q", reply)
    assert (verdict.cause, [step.text for step in verdict.steps]) == ("truncated", ["Hm.", "R"])


def test_a_reply_that_calls_a_tool_is_whole():
    call = {"type": "tool_use", "id": "1", "name": "add", "input": {"a": 1}}
    record = Record.of(("Q", {"role": "assistant", "content": [call], "stop_reason": "tool_use"}))
    assert (record.called_tools, plain_trace(record).flaw) == (["add"], "tool_call")


@pytest.mark.parametrize("key", ["functionCall", "function_call"])
def test_geminis_calls_and_their_results_are_read(key):
    turn = {"role": "model", "parts": [{key: {"name": "add", "args": {"a": 1}}}]}
    record = Record.of(("Q", {"candidates": [{"content": turn, "finishReason": "STOP"}]}))
    assert (record.called_tools, plain_trace(record).flaw) == (["add"], "tool_call")
    result = {"role": "user", "parts": [{"functionResponse": {"name": "add", "response": {"sum": 2}}}]}
    _, call, told = Record.of(([USER, turn, result], "R")).messages
    assert call["tool_calls"][0]["function"] == {"name": "add", "arguments": {"a": 1}}
    assert (told["role"], told["content"]) == ("tool", '{"sum": 2}')


@pytest.mark.parametrize(
    ("parts", "text"),
    [
        ([{"text": "Boxes: 6"}, {"text": "7 pens"}], "Boxes: 6\n7 pens"),
        ([{"text": "Total: 6"}, {"text": "-7 is a root"}], "Total: 6\n-7 is a root"),
        ([{"text": "Total: 6"}, {"text": ".5 is left"}], "Total: 6\n.5 is left"),
        ([{"text": "Code: "}, {"text": "```\nx\n```"}, {"text": " Done"}], "Code: \n```\nx\n```\n Done"),
        ([{"text": "Code:\n"}, {"text": "```\nx\n```"}], "Code:\n```\nx\n```"),
        ([{"text": "Par", "index": 0}, {"text": "is", "index": 0}], "Paris"),
        ([{"text": "It is "}, {"text": "blue"}, {"text": "."}], "It is blue."),
        ([{"text": "首都是"}, {"text": "北京", "citations": [{"type": "char_location"}]}], "首都是北京"),
    ],
)
def test_only_fragments_of_a_reply_are_joined_without_a_break(parts, text):
    assert Record.of(("Q", {"content": parts})).response == text


@pytest.mark.parametrize(
    ("response", "reasoning", "answer", "flaw"),
    [
        ('<details type="reasoning">Hm.</details>42', "Hm.", "42", None),
        (THOUGHT.format("> 6 < 7.\n>\n> Use </details>.") + "42", "6 < 7.\n\nUse </details>.", "42", None),
        (THOUGHT.format("&gt; It&#x27;s 42.") + THOUGHT.format("> Yes.") + "42", "It's 42.\n\nYes.", "42", None),
        ('<details open type="reasoning">\n> Hm.</details>42', "Hm.", "42", None),
        (THOUGHT.format("> Six").replace("true", "false"), "Six", "", "truncated"),
        ('<details type="reasoning">\n> Six', "Six", "", "truncated"),
        ("<details><summary>Hint</summary>42</details>", "", "<details><summary>Hint</summary>42</details>", None),
    ],
)
def test_open_webuis_reasoning_is_no_part_of_the_answer(response, reasoning, answer, flaw):
    trace = plain_trace(Record.of(("Q", response)))
    assert (trace.text("reasoning"), trace.text("answer"), trace.flaw) == (reasoning, answer, flaw)


STATE = [dumpd(SystemMessage("S")), dumpd(HumanMessage("Q"))]
CHATS = [
    {"traceId": "t", "input": json.dumps([SYSTEM, USER]), "output": json.dumps(REPLY)},
    {"input": json.dumps(json.dumps([SYSTEM, USER])), "output": json.dumps(json.dumps(REPLY))},
    {"trace_id": "t", "input": json.dumps({"messages": [SYSTEM, USER], "tools": [TOOL]}), "output": '"R"'},
    {"input": [SYSTEM, USER, {"role": "tool", "content": TOOL}], "output": "R"},
    {"input": {"instructions": "S", "input": "Q"}, "output": ITEMS},
    {"input": {"args": [], "kwargs": {"messages": [SYSTEM, USER]}}, "output": [REPLY]},
    {"inputs": {"system": "S", "messages": [USER]}, "outputs": {"role": "assistant", "content": BLOCKS}},
    {"inputs": {"messages": [SYSTEM, USER]}, "outputs": {"choices": [{"message": REPLY, "finish_reason": "stop"}]}},
    {"inputs": {"messages": STATE}, "outputs": {"messages": [*STATE, AIMessage("R").model_dump()]}},
    {"inputs": {"input": STATE}, "outputs": {"output": dumpd(AIMessage("R"))}},
    {"input_messages": [SYSTEM, USER], "output_message": REPLY},
    {"user_input": [{"type": t, "content": c} for t, c in (("system", "S"), ("human", "Q"), ("ai", "R"))]},
    {"scenario": "A test", "turns": [SYSTEM, USER, REPLY]},
]


@pytest.mark.parametrize("kind", ["jsonl", "json", "csv"])
@pytest.mark.parametrize("row", CHATS)
def test_a_logged_call_is_read_as_messages(tmp_path, row, kind):
    (record,) = read_records(saved(tmp_path, [row], kind))
    assert said(record) == ([("system", "S"), ("user", "Q")], "R")
    assert record.tools == ([TOOL] if "parameters" in str(row) else None)
    write_records(tmp_path / "again.csv", [record])
    assert said(read_records(tmp_path / "again.csv")[0]) == said(record)


def test_a_run_of_langchains_own_tracer_is_read(tmp_path):
    tracer = RunCollectorCallbackHandler(_schema_format="original+chat")  # as LangSmith's tracer has it
    GenericFakeChatModel(messages=iter([CUT])).invoke([("system", "S"), ("human", "Q")], {"callbacks": [tracer]})
    (run,) = tracer.traced_runs
    (record,) = read_records(saved(tmp_path, [{"run_type": "llm", "inputs": run.inputs, "outputs": run.outputs}]))
    assert (said(record), record.reasoning, record.cut_off) == (([("system", "S"), ("user", "Q")], "R"), "Hm.", True)


@pytest.mark.parametrize(
    "row",
    [
        {"sessionId": "s", "input": '"Q"', "output": '"R"'},
        {"sessionId": "s", "input": '{"args": ["Q"], "kwargs": {}}', "output": "R"},
        {"sessionId": "s", "input": '{"question": "Q"}', "output": '{"answer": "R"}'},
        {"sessionId": "s", "input": "Q", "output": '{"answer": "R"}'},
        {"input": "Q", "output": json.dumps(REPLY)},
        {"input": "Q", "output": {"content": "R", "finish_reason": "stop"}},
        {"inputs": {"topic": "Q"}, "outputs": {"result": "R"}},
        {"inputs": {"text": "Q"}, "outputs": {"text": "R"}},
        {"inputs": {"query": "Q"}, "outputs": {"query": "Q", "result": "R"}},
        {"inputs": {"query": "Q"}, "outputs": {"query": "Q", "result": "R", "source_documents": [{"text": "P"}]}},
        {"testCases": [{"name": "t", "input": "Q", "actualOutput": "R"}], "conversationalTestCases": []},
        {"data": [{"traceId": "t", "input": "Q", "output": "R"}], "meta": {"page": 1}},
        {"trace": {}, "observations": [{"type": "SPAN"}, {"type": "GENERATION", "input": [USER], "output": REPLY}]},
    ],
)
def test_a_logged_question_is_read(tmp_path, row):
    assert list(map(said, read_records(saved(tmp_path, [row])))) == [([("user", "Q")], "R")]


@pytest.mark.parametrize("text", ['{"role": "cook", "content": "soup"}x', '[{"role": "cook"}]', '"To be"', '{"a": 1}'])
def test_text_that_only_looks_like_json_stays_text(tmp_path, text):
    for kind in ("jsonl", "csv"):
        (record,) = read_records(saved(tmp_path, [{"input": text, "output": text}], kind))
        assert (record.question, record.response) == (text, text)


@pytest.mark.parametrize("broken", ["input", "output"])
def test_messages_that_were_cut_short_are_not_scored_as_text(tmp_path, broken):
    row = {"input": json.dumps([USER]), "output": json.dumps(REPLY)}
    with pytest.raises(InputError, match="line 2: its messages are broken JSON"):
        read_records(saved(tmp_path, [row | {broken: row[broken][:-4]}], "csv"))


@pytest.mark.parametrize("answer", [{"product": 42}, {"city": "Paris", "country": "France"}, ["a", "b"]])
@pytest.mark.parametrize("spell", [json.dumps, lambda value: value])
def test_an_output_that_is_data_is_an_answer_in_json(tmp_path, answer, spell):
    (record,) = read_records(saved(tmp_path, [{"traceId": "t", "input": spell([USER]), "output": spell(answer)}]))
    assert json.loads(record.response) == answer


@pytest.mark.parametrize("name", ["result", "outputs.result"])
def test_one_of_several_outputs_is_chosen_by_its_column(lenient, tmp_path, name):
    path = saved(tmp_path, [{"inputs": {"query": "Q"}, "outputs": {"result": "R", "sql": "SELECT 1"}}])
    assert "--column" in lenient.score_batch(read_records(path))[0].reason
    assert read_records(path, {"response": name})[0].response == "R"


GEMINI = {"systemInstruction": {"parts": [{"text": "S"}]}}


@pytest.mark.parametrize(
    "request_",
    [
        {"system": "S", "messages": [USER]},
        {"system": [{"type": "text", "text": "S"}], "messages": [USER]},
        {"body": {"messages": [SYSTEM, USER]}},
        {"instructions": "S", "input": "Q"},
        {"instructions": "S", "input": [USER]},
        {"system": "S", "prompt": "Q"},
        GEMINI | {"contents": [{"role": "user", "parts": [{"text": "Q"}]}]},
        GEMINI | {"contents": [{"parts": [{"text": "Q"}]}]},
        {"contents": "Q", "config": {"system_instruction": "S"}},
    ],
)
def test_a_logged_request_keeps_its_system_prompt(tmp_path, request_):
    rows = [{"request": request_, "response": "R"}, {"input": request_.get("body", request_), "output": "R"}]
    rows += [request_ | {"response": "R"}] if "system" in request_ else []
    for record in read_records(saved(tmp_path, rows)):
        for one in (record, Record.of(record.model_dump())):
            turns = [(turn["role"], turn["content"]) for turn in copied_messages(one.messages)]
            assert (turns, one.prompt) == ([("system", "S"), ("user", "Q")], None)


def test_a_logged_call_keeps_its_settings_and_logprobs():
    off, logprobs = {"enable_thinking": False}, {"content": [{"token": "R", "logprob": -3.1}]}
    request = {"messages": [USER], "tools": [TOOL], "chat_template_kwargs": off, "model": "alias"}
    completion = {"model": "m", "choices": [{"message": REPLY, "logprobs": logprobs}]}
    for row in ({"request": request}, request | {"model": None}):
        record = Record.of(row | {"response": completion})
        assert (record.tools, record.template_arguments, record.logprobs, record.model) == ([TOOL], off, logprobs, "m")
    grouped = {
        "contents": "Q",
        "tools": [{"functionDeclarations": [{"name": "add", "parametersJsonSchema": {"a": 1}}]}],
    }
    assert Record.of({"request": grouped}).offered_tools == [{"name": "add", "parameters": {"a": 1}}]


def test_a_logged_prompt_is_rendered_only_where_the_server_applied_no_template():
    generated = {"response": "R", "thinking": "Hm.", "done": True, "done_reason": "length"}
    record = Record.of({"request": {"prompt": "Q"}, "response": generated})
    assert (said(record), record.reasoning, record.cut_off) == (([("user", "Q")], "R"), "Hm.", True)
    assert Record.of({"request": {"prompt": "Q", "raw": True}, "response": generated}).prompt == "Q"
    completed = {"choices": [{"text": "R", "finish_reason": "stop"}]}
    assert Record.of({"request": {"prompt": "Q"}, "response": completed}).prompt == "Q"
    assert Record.of({"request": {"prompt": "Q", "images": ["AAAA"]}, "response": generated}).holds_more_than_text


@pytest.mark.parametrize("done", [False, True])
@pytest.mark.parametrize("reply", [{"message": REPLY}, {"response": "R"}])
def test_a_reply_that_ollama_did_not_finish_is_cut_off(tmp_path, reply, done):
    reply = reply | {"done": done}
    rows = [{"request": {"messages": [USER]}, "response": reply}, {"input": [USER], "output": reply}]
    records = read_records(saved(tmp_path, [*rows, {"messages": [USER], **reply}]))
    assert [(record.response, record.cut_off) for record in records] == [("R", not done)] * 3


RAN = '<details type="tool_calls" done="true" name="add" result="&quot;42&quot;">\n<summary>Ran</summary>\n</details>\n'
CODE = '<details type="code_interpreter" output="&quot;42&quot;">\n```python\nprint(6*7)\n```\n</details>\n'


@pytest.mark.parametrize(("block", "name"), [(RAN, "add"), (CODE, "code_interpreter")])
def test_no_block_of_open_webuis_is_left_in_an_answer_or_an_earlier_turn(block, name):
    text = f"{THOUGHT.format('> Hm.')}Wait.\n{block}{THOUGHT.format('> So.')}R"
    record = Record.of(("Q", text))
    assert said(record) == ([("user", "Q"), ("assistant", ""), ("tool", "42")], "Wait.\n\nR")
    assert (record.reasoning, record.messages[1]["tool_calls"][0]["function"]["name"]) == ("Hm.\n\nSo.", name)
    later = Record.of({"messages": [USER, {"role": "assistant", "content": text}, USER, REPLY]})
    assert said(later)[0][1:] == [("assistant", "Wait."), ("tool", "42"), ("assistant", "R"), ("user", "Q")]


@pytest.mark.parametrize("text", [f"```html\n{RAN}```", f"Write {RAN}"])
def test_a_block_that_an_answer_quotes_stays(text):
    assert Record.of(("Q", text)).response == text


@pytest.mark.parametrize("name", [*CONTEXT_NAMES, "retrievalContext"])
@pytest.mark.parametrize("empty", [None, float("nan")])
def test_an_empty_context_hides_no_other_name_for_it(tmp_path, name, empty):
    row = {"question": "Q", "response": "R", "context": empty, name: ["P"]}
    assert Record.of(row).context == read_records(saved(tmp_path, [row]))[0].context == ["P"]
    assert read_records(saved(tmp_path, [row]), {"context": ""})[0].context is None


def test_other_columns_count_beside_a_logged_chat(tmp_path):
    grouped = {"inputs": {"messages": [USER]}, "outputs": {"answer": "R"}, "reference_outputs": {"answer": "G"}}
    flat = {"input_messages": repr([USER]), "output_answer": "R", "reference.answer": "G"}
    for path in (saved(tmp_path, [grouped]), saved(tmp_path, [flat], "csv")):
        (record,) = read_records(path)
        assert (record.messages, record.response, record.gold) == ([USER], "R", "G")


def test_retrieved_passages_are_the_context_of_any_record(tmp_path):
    row = {"question": "Q", "response": "R", "retrieved_contexts": ["P"]}
    assert Record.of(row).context == ["P"]
    assert read_records(saved(tmp_path, [row]), {"context": ""})[0].context is None
    turns = [USER, REPLY | {"retrieval_context": ["P"]}]
    assert read_records(saved(tmp_path, [{"turns": turns}]))[0].context == ["P"]


def chat(*nodes, **keys):
    """An exported chat. Each node is its id, its parent's, its text and any other keys; ids of answers begin with a."""
    tree = {
        name: {
            "id": name,
            "parentId": parent,
            "role": "assistant" if name[0] == "a" else "user",
            "content": text,
            **more,
        }
        for name, parent, text, more in nodes
    }
    return {"id": "c", "title": "T", "chat": {"history": {"messages": tree, "currentId": nodes[-1][0]}, **keys}}


def test_open_webuis_export_gives_each_answer_with_its_own_branch(tmp_path):
    first = chat(
        ("u1", None, "Q", {}),
        ("a1", "u1", "Old", {"done": False}),
        ("a2", "u1", THOUGHT.format("> Hm.") + "New", {"model": "m", "done": True}),
        ("u2", "a2", "More", {"files": [{"type": "file", "name": "p.pdf"}]}),
        ("a3", "u2", "R", {"sources": [{"source": {"name": "p.pdf"}, "document": ["P"]}]}),
        ("a4", "u2", "", {"error": {"content": "down"}}),
        params={"system": "S"},
    )
    second = chat(("u", None, "Q", {"files": [{"type": "image", "url": "data:"}]}), ("a", "u", "A cat.", {}))
    empty = {"chat": {"history": {"messages": {}, "currentId": None}, "messages": []}}
    old, new, more, picture = read_records(saved(tmp_path, [first, empty, second["chat"]], "json"))
    asked = [("system", "S"), ("user", "Q")]
    assert (said(old), old.cut_off) == ((asked, "Old"), True)
    assert (said(new), new.id, new.model, new.reasoning, new.cut_off) == ((asked, "New"), "a2", "m", "Hm.", False)
    assert (said(more), more.context) == (([*asked, ("assistant", "New"), ("user", "More")], "R"), ["P"])
    assert [record.holds_more_than_text for record in (more, picture)] == [False, True]


def test_a_tool_that_open_webui_ran_is_a_turn_of_its_own(tmp_path):
    arguments, result = (html.escape(json.dumps(text)) for text in ('{"a": 1}', "2 > 1"))
    ran = f'<details type="tool_calls" id="1" name="add" arguments="{arguments}" result="{result}">\n</details>\n'
    (record,) = read_records(saved(tmp_path, [chat(("u", None, "Q", {}), ("a", "u", f"Wait.\n{ran}R", {}))]))
    assert said(record) == ([("user", "Q"), ("assistant", "Wait."), ("tool", "2 > 1")], "R")
    assert record.messages[1]["tool_calls"][0]["function"] == {"name": "add", "arguments": '{"a": 1}'}


@pytest.mark.parametrize("parent", ["a", "lost"])
def test_a_broken_tree_is_named(tmp_path, parent):
    with pytest.raises(InputError, match="line 1, answer 1: the message 'a' does not lead back"):
        read_records(saved(tmp_path, [chat(("u", parent, "Q", {}), ("a", "u", "R", {}))]))


def test_deepevals_latest_run_is_read_with_the_tools_that_ran(tmp_path):
    ran = [{"name": "add", "type": "FUNCTION", "inputParameters": {"a": 1}, "output": {"sum": 2}}, {"name": "log"}]
    case = {"name": "t", "input": "Q", "actualOutput": "R", "retrievalContext": ["P"], "toolsCalled": ran}
    talk = {"name": "c", "turns": [USER, REPLY | {"retrievalContext": ["P"], "toolsCalled": ran}]}
    run = {"testRunData": {"testCases": [case], "conversationalTestCases": [talk]}}
    records = read_records(saved(tmp_path, [run]))
    asked = [("user", "Q"), ("assistant", []), ("tool", '{"sum": 2}')]
    assert [(said(record), record.context) for record in records] == [((asked, "R"), ["P"])] * 2
    assert records[0].turns[1].tool_calls[0].arguments == {"a": 1}
    with pytest.raises(InputError, match="only links to a test run"):
        read_records(saved(tmp_path, [{"testRunLink": "https://example.org/run"}]))
