"""Rows, empty searches, custom calls, refusals and erased markers, through each way into the guard."""

import json
from datetime import date
from decimal import Decimal

import httpx
import numpy
import ollama
import openai
import pytest
from langchain_core.documents import Document
from langchain_core.load import dumpd
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnableLambda
from rfs_guardrail.adapters.langchain import GuardCallbackHandler, GuardedChatModel
from servers import delta, proxy, scripted, sse

from rfs_guardrail import InputError, RemoteScorer
from rfs_guardrail.chat.context import as_context
from rfs_guardrail.records.files import read_records

QUESTION = "What is the total?"
ASKED = [{"role": "user", "content": QUESTION}]
ROW, ROW_TEXT = {"id": 1, "total": 5}, '{"id": 1, "total": 5}'
ERASED = {"reasoning": "", "content": "analysisThe user asks.assistantfinalParis"}


class Fruitless(BaseRetriever):
    def _get_relevant_documents(self, query, **_):
        return []


@pytest.mark.parametrize(
    ("context", "passages"),
    [
        (ROW, [ROW_TEXT]),
        ([ROW, "P"], [ROW_TEXT, "P"]),
        ([5, 0, 2.5], ["5", "0", "2.5"]),
        ([["Zoë", None], (1, 2)], ['["Zoë", null]', "[1, 2]"]),
        ([{"text": "Paid", "total": 5}], ['{"text": "Paid", "total": 5}']),
        ([{"role": "admin", "name": "Ann"}], ['{"role": "admin", "name": "Ann"}']),
        ([{"on": date(2025, 1, 2), "due": Decimal("1.50")}], ['{"on": "2025-01-02", "due": "1.50"}']),
        ([Document("a"), dumpd(Document("b")), Document("c").model_dump(), {"id": 1, "text": "d"}], list("abcd")),
        ([(Document("a"), 0.5)], ['["a", 0.5]']),
        (numpy.array(["a", "b"]), ["a", "b"]),
        ([{"total": numpy.int64(5)}], ['{"total": 5}']),
        ([], []),
        ({}, []),
        ("", [""]),
    ],
)
def test_data_is_read_as_json_text(context, passages):
    assert as_context(context) == passages


@pytest.mark.parametrize("item", [None, float("nan"), True, b"P", object(), {"a": object()}, iter("P")])
def test_what_cannot_be_read_is_refused_by_its_place(lenient, item):
    with pytest.raises(InputError, match=r"`context\[1\]`.* leave it out"):
        lenient.score(QUESTION, "It is 5.", context=["P", item])


def test_the_proxy_reads_rows_and_refuses_a_null(behind, server):
    guard, record = behind(), {"question": QUESTION, "response": "The total is 77."}
    expected = guard.score(QUESTION, record["response"], context=[ROW_TEXT])
    with proxy(guard) as url:
        scored = httpx.post(f"{url}/v1/score", json=record | {"context": [ROW]}, timeout=60)
        remote = RemoteScorer(url).score(QUESTION, record["response"], context=ROW)
        httpx.post(f"{url}/v1/chat/completions", json={"messages": ASKED, "context": [ROW]}, timeout=60)
        refused = [
            httpx.post(f"{url}/v1/score", json=record | {"context": [ROW, None]}, timeout=60),
            httpx.post(f"{url}/v1/chat/completions", json={"messages": ASKED, "context": [ROW, None]}, timeout=60),
        ]
    assert expected.kind == "grounded"
    assert scored.json()["explanation"] == remote.explanation == expected.explanation
    assert ROW_TEXT in server.requests[0]["messages"][0]["content"]
    assert all("`context[1]` is null" in reply.text for reply in refused)


def test_an_empty_search_reaches_the_proxys_log(behind, tmp_path):
    with proxy(behind(), audit_log=tmp_path / "log.jsonl") as url:
        for path, body in [
            ("/v1/chat/completions", {"messages": ASKED}),
            ("/v1/responses", {"input": QUESTION}),
            ("/api/chat", {"messages": ASKED}),
            ("/api/generate", {"prompt": QUESTION}),
        ]:
            httpx.post(url + path, json=body | {"context": []}, timeout=60).raise_for_status()
    assert [record.context for record in read_records(tmp_path / "log.jsonl")] == [[], [], [], None]


def test_a_retriever_that_found_nothing_is_an_empty_search_for_its_own_call(lenient, tmp_path):
    config = {"callbacks": [GuardCallbackHandler(lenient, audit_log=tmp_path / "log.jsonl")]}
    model = scripted("The total is 77.")
    (Fruitless() | RunnableLambda(lambda _: QUESTION) | model).invoke(QUESTION, config)
    model.invoke(QUESTION, config)
    Fruitless().invoke(QUESTION, config)
    model.invoke(QUESTION, config)
    model.invoke(QUESTION, config)
    model.invoke(QUESTION, config | {"metadata": {"guard_context": []}})
    assert [record.context for record in read_records(tmp_path / "log.jsonl")] == [[], None, [], None, []]


def test_a_streamed_custom_call_reaches_each_apis_client(behind, server):
    first = {"index": 0, "id": "1", "type": "custom", "custom": {"name": "sql", "input": "SELECT"}}
    rest = {"index": 0, "custom": {"input": " 1"}}
    server.script += [sse(delta(tool_calls=[first]), delta(tool_calls=[rest]), delta("tool_calls"))] * 3
    tool = {"type": "custom", "custom": {"name": "sql"}}
    with proxy(behind(threshold=1)) as url:
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)
        chat = client.chat.completions.create(model="writer", messages=ASKED, tools=[tool])
        asked = {"model": "writer", "tools": [{"type": "custom", "name": "sql"}]}
        with client.responses.stream(input=ASKED, **asked) as events:
            (item,) = events.get_final_response().output
        (call,) = ollama.Client(url).chat("writer", ASKED).message.tool_calls
        result = {"type": "custom_tool_call_output", "call_id": item.call_id, "output": ""}
        server.script.append({"content": "Hello!"})
        client.responses.create(input=[*ASKED, item.model_dump(exclude_none=True), result], **asked)
    assert chat.choices[0].message.tool_calls[0].custom.model_dump() == {"name": "sql", "input": "SELECT 1"}
    assert chat.guard["cause"] != "unknown_tool"
    assert item.type == "custom_tool_call"
    assert item.input == "SELECT 1"
    assert call.function.arguments == {"input": "SELECT 1"}
    assert server.requests[0]["tools"] == [tool]
    assert server.requests[-1]["messages"][1]["tool_calls"][0]["function"]["arguments"] == '{"input": "SELECT 1"}'


def test_a_refusal_beside_the_content_is_checked(behind, server):
    server.script.append(sse(delta(content="Hello!"), delta(refusal="2 + 2"), delta("stop", refusal=" = 5")))
    result = behind(threshold=1).generate("Hi")
    assert result.answer == "Hello!\n\n2 + 2 = 5"
    assert result.verdict.status == "flagged"


@pytest.mark.parametrize("path", ["/v1", "/api"])
def test_an_upstreams_erased_reasoning_is_never_the_answer(behind, server, path):
    server.script += [ERASED] * 2
    guard = behind(path)
    *chunks, result = guard.stream(QUESTION)
    with proxy(guard, highlights=False) as url:
        lines = httpx.post(f"{url}/api/chat", json={"messages": ASKED}, timeout=60).text.splitlines()
    assert result.answer == "Paris"
    assert [(chunk.phase, chunk.text) for chunk in chunks] == [("reasoning", "The user asks."), ("answer", "Paris")]
    assert "".join(json.loads(line)["message"]["content"] for line in lines) == "Paris"


def test_a_langchain_models_erased_reasoning_is_never_the_content(lenient):
    chat = GuardedChatModel(guard=lenient, model=scripted(ERASED["content"]))
    assert chat.invoke(QUESTION).text == "Paris"
    assert "".join(chunk.text for chunk in chat.stream(QUESTION)) == "Paris"
