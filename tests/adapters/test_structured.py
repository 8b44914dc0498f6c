"""An answer in JSON, in every way in: its schema reaches the record, and a parser never gets anything but JSON."""

import json

import httpx
import ollama
import openai
import pytest
import tiny
from helpers import read_rows
from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain_core.exceptions import ModelRefusalError
from langchain_core.messages import AIMessage
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI
from pydantic import BaseModel, Field
from rfs_guardrail.adapters.langchain import GuardCallbackHandler, GuardedChatModel, GuardMiddleware
from servers import ChatServer, doubting, proxy, scripted

from rfs_guardrail import Block, BlockedError, Fallback, Guard, InputError, Repair, Retry, Settings, Upstream, guard
from rfs_guardrail.records.record import Record
from rfs_guardrail.scoring.scorer import Scorer

pytestmark = pytest.mark.filterwarnings("ignore:.*drops .* reasoning")
SOURCE = "The invoice from Lumen comes to 120 euros."
ASKED = "Extract the invoice."
CONFIG = {"metadata": {"guard_context": [SOURCE]}}
SOUND, WRONG = {"vendor": "Lumen", "total": 120}, {"vendor": "Lumen", "total": 999}
BLANK = {"vendor": "unknown", "total": 0}
METHODS = ["json_schema", "json_mode", "function_calling"]


class Invoice(BaseModel):
    """An invoice."""

    vendor: str
    total: int = Field(description="In euros.")


def pay(vendor: str, total: int) -> str:
    """Pay an invoice."""
    return "Paid."


def reply(fields, method="json_schema"):
    said = {"call": ("Invoice", fields)} if method == "function_calling" else {"content": json.dumps(fields)}
    return said | {"reasoning": ""}


def doubted(verdict):
    return [claim.path for claim in verdict.claims if claim.status == "doubted"]


def description_in(record):
    return record.answer_schema["properties"]["total"]["description"]


@pytest.fixture(scope="module")
def shared_server():
    with ChatServer(examiner=doubting("999")) as running:
        yield running
        running.shutdown()


@pytest.fixture
def server(shared_server):
    shared_server.script.clear()
    shared_server.requests.clear()
    return shared_server


@pytest.fixture(scope="module")
def g(model, tokenizer, shared_server):
    return Guard(model, tokenizer, upstream=Upstream(f"{shared_server.url}/v1"), settings=Settings(threshold=0.5))


@pytest.fixture(scope="module")
def chat(shared_server):
    return ChatOpenAI(model="writer", base_url=shared_server.url, api_key="none")


@pytest.fixture(scope="module")
def url(g):
    with proxy(g, fallback="Not sure.") as running:
        yield running


@pytest.fixture(scope="module")
def client(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="none")


@pytest.fixture
def records(monkeypatch):
    """Each record that is measured."""
    seen, measure = [], Scorer.measure

    def noting(self, window, **options):
        seen.extend(Record.of(one.record) for one in window)
        return measure(self, window, **options)

    monkeypatch.setattr(Scorer, "measure", noting)
    return seen


SCHEMA = Invoice.model_json_schema()


@pytest.mark.parametrize(
    "keys",
    [
        {"response_format": Invoice},
        {"response_format": SCHEMA},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "Invoice", "schema": SCHEMA}}},
        {"response_format": {"type": "json_schema", "name": "Invoice", "schema": SCHEMA}},
        {"format": SCHEMA},
        {"request": {"input": ASKED, "text": {"format": {"type": "json_schema", "name": "I", "schema": SCHEMA}}}},
        {"request": {"prompt": ASKED, "format": SCHEMA}},
        {"request": {"input": ASKED, "response_format": {"type": "json_object"}, "guided_json": SCHEMA}},
    ],
)
def test_a_record_takes_a_format_in_any_form(keys):
    record = Record.of({"question": ASKED, "response": "{}"} | keys)
    assert record.answer_schema == SCHEMA
    assert Record.of(json.loads(record.model_dump_json())).answer_schema == SCHEMA


def test_a_format_that_cannot_be_read_is_refused_in_a_call_and_ignored_in_a_log(g):
    assert Record.of({"question": ASKED, "response_format": "markdown"}).response_format is None
    with pytest.raises(InputError, match="Give a JSON Schema"):
        g.score(ASKED, "{}", response_format="markdown")
    with pytest.raises(InputError, match="has no JSON Schema"):
        g.generate(ASKED, response_format=ChatServer)


def test_a_guard_asks_its_server_for_the_format_and_keeps_it_out_of_the_question(g, server, records):
    server.script.append(reply(SOUND))
    result = g.generate(ASKED, context=[SOURCE], response_format=Invoice)
    assert result.verdict.status == "passed"
    assert server.requests[0]["response_format"]["json_schema"]["schema"] == SCHEMA
    assert "In euros." in server.requests[0]["messages"][-1]["content"]
    assert description_in(records[0]) == "In euros."
    assert records[0].question_text == ASKED


@pytest.mark.parametrize("include_raw", [False, True])
def test_all_methods_get_the_same_verdict_in_each_way_in(g, chat, server, records, include_raw):
    verdicts = []
    for method in METHODS:
        options = {"method": method, "include_raw": include_raw}
        plain = chat.with_structured_output(Invoice, **options)
        for guarded in (
            GuardedChatModel(g, chat, policy=Block()).with_structured_output(Invoice, **options),
            guard(g, policy=Block())(plain),
            plain.with_config(callbacks=[GuardCallbackHandler(g, policy=Block())]),
        ):
            server.script[:] = [reply(WRONG, method)]
            with pytest.raises(BlockedError) as blocked:
                guarded.invoke(ASKED, CONFIG)
            verdicts.append(blocked.value.verdict)
    assert [doubted(verdict) for verdict in verdicts] == [["/total"]] * 9
    assert len({verdict.claims for verdict in verdicts}) == 1
    assert [description_in(record) for record in records] == ["In euros."] * 9
    assert not any(record.tools or record.tool_calls for record in records)


def test_guarded_models_nest_and_stream_structured_output(g, chat, server):
    server.script[:] = [reply(SOUND, "function_calling")]
    nested = GuardedChatModel(g, GuardedChatModel(g, chat), policy=Block())
    extract = nested.with_structured_output(Invoice, method="function_calling")
    assert list(extract.stream(ASKED, CONFIG))[-1] == Invoice(**SOUND)


def test_a_call_to_a_real_tool_stays_a_call(g, chat, server, records):
    model = GuardedChatModel(g, chat)
    beside_a_schema = model.with_structured_output(Invoice, include_raw=True, strict=True, tools=[pay])
    for asking in (model.bind_tools([pay], tool_choice="pay"), beside_a_schema):
        server.script[:] = [{"call": ("pay", SOUND)}]
        asking.invoke(ASKED, CONFIG)
    assert [record.called_tools for record in records] == [["pay"], ["pay"]]


@pytest.mark.parametrize("strategy", [ToolStrategy, ProviderStrategy])
@pytest.mark.parametrize("way", ["middleware", "model", "decorator"])
def test_an_agents_structured_answer_is_repaired_by_its_path(way, strategy, g, chat, server, records):
    model = GuardedChatModel(g, chat, policy=Repair()) if way == "model" else chat
    middleware = [GuardMiddleware(g, policy=Repair())] if way == "middleware" else []
    agent = create_agent(model, [pay], response_format=strategy(Invoice), middleware=middleware)
    if way == "decorator":
        agent = guard(g, policy=Repair())(agent)
    method = "function_calling" if strategy is ToolStrategy else "json_schema"
    server.script[:] = [reply(WRONG, method), reply(SOUND, method)]
    assert agent.invoke({"messages": [ASKED]}, CONFIG)["structured_response"] == Invoice(**SOUND)
    assert '"/total"' in server.requests[1]["messages"][-1]["content"]
    assert json.loads(records[0].response) == WRONG
    assert description_in(records[0]) == "In euros."
    assert [tool["function"]["name"] for tool in records[0].tools] == ["pay"]


def test_an_agents_earlier_answer_is_no_evidence_for_its_next(g, records):
    def answering(name):
        return AIMessage("", tool_calls=[{"name": "Invoice", "args": WRONG, "id": name}])

    model = scripted(answering("1"), answering("2"))
    agent = create_agent(model, response_format=ToolStrategy(Invoice), middleware=[GuardMiddleware(g)])
    earlier = agent.invoke({"messages": [ASKED]})["messages"]
    agent.invoke({"messages": [*earlier, "Once more."]})
    assert [turn.role for turn in records[1].turns] == ["user", "assistant", "user"]


def test_the_model_in_process_answers_an_agent_by_a_call(model, monkeypatch, records):
    tokenizer = tiny.tokenizer("{% if tools %}{{ tools | tojson }} <tool_call>\n{% endif %}" + tiny.TEMPLATE)
    call = json.dumps({"name": "Invoice", "arguments": SOUND})
    tiny.script(monkeypatch, tokenizer, f"<think>Hm.</think><tool_call>\n{call}\n</tool_call>")
    own = GuardedChatModel(Guard(model, tokenizer, examiner=None))
    state = create_agent(own, response_format=ToolStrategy(Invoice)).invoke({"messages": [ASKED]}, CONFIG)
    assert state["structured_response"] == Invoice(**SOUND)
    assert json.loads(records[0].response) == SOUND
    assert description_in(records[0]) == "In euros."


@pytest.mark.parametrize("policy", [Repair(2), Retry(2, feedback=True)], ids=["repair", "retry"])
def test_feedback_names_the_field_and_prose_does_not_take_the_place_of_json(g, server, policy):
    server.script[:] = [reply(WRONG), {"content": "The invoice is from Lumen.", "reasoning": ""}]
    result = g.generate(ASKED, context=[SOURCE], response_format=Invoice, policy=policy)
    feedback = server.requests[1]["messages"][-1]["content"].partition("An earlier")[2]
    assert '"/total"' in feedback
    assert '"/vendor"' not in feedback
    assert "whole JSON" in feedback
    assert json.loads(result.answer) == WRONG
    assert "not JSON" in result.attempts[1].verdict.reason


@pytest.mark.parametrize("policy", [Repair(2), Retry(2, feedback=True)], ids=["repair", "retry"])
def test_feedback_names_an_argument(g, chat, server, policy):
    server.script[:] = [{"call": ("pay", {"vendor": "Lumen", "total": "all"})}, {"call": ("pay", SOUND)}]
    GuardedChatModel(g, chat, policy=policy).bind_tools([pay]).invoke(f"Pay this. {SOURCE}")
    assert '"/total"' in server.requests[1]["messages"][-1]["content"]


@pytest.mark.parametrize("method", METHODS)
def test_a_fallback_reaches_a_parser_only_if_it_fits(g, chat, server, method):
    def ask(fallback, **options):
        server.script[:] = [reply(WRONG, method)]
        model = GuardedChatModel(g, chat, policy=Fallback(fallback))
        return model.with_structured_output(Invoice, method=method, **options).invoke(ASKED, CONFIG)

    assert ask(json.dumps(BLANK)) == Invoice(**BLANK)
    assert ask(lambda _: Invoice(**BLANK), include_raw=True)["parsed"] == Invoice(**BLANK)
    with pytest.raises(BlockedError):
        ask("Not sure.", include_raw=True)
    with pytest.raises(BlockedError):
        ask('{"error": "Not sure."}')


def test_a_text_does_not_stand_in_for_parsed_output(g, chat, server):
    extract = chat.with_structured_output(Invoice)

    def agent(fallback):
        middleware = [GuardMiddleware(g, policy=Fallback(fallback))]
        return create_agent(chat, response_format=ProviderStrategy(Invoice), middleware=middleware)

    @guard(g, policy=Fallback("Not sure."))
    def in_words():
        return f"It is {extract.invoke(ASKED, CONFIG).total}."

    server.script[:] = [reply(WRONG)] * 5
    with pytest.raises(BlockedError):
        guard(g, policy=Fallback("Not sure."))(extract).invoke(ASKED, CONFIG)
    with pytest.raises(BlockedError):
        agent("Not sure.").invoke({"messages": [ASKED]}, CONFIG)
    with pytest.raises(BlockedError):
        g.generate(ASKED, context=[SOURCE], response_format=Invoice, policy=Fallback("Not sure."))
    assert agent(json.dumps(BLANK)).invoke({"messages": [ASKED]}, CONFIG)["structured_response"] == Invoice(**BLANK)
    assert in_words() == "Not sure."


ASKING = {"model": "writer", "extra_body": {"context": [SOURCE]}}
MESSAGES = [{"role": "user", "content": ASKED}]


def test_openais_client_gets_a_fallback_as_a_refusal(client, server):
    server.script[:] = [reply(WRONG)] * 4
    whole = client.chat.completions.parse(messages=MESSAGES, response_format=Invoice, **ASKING)
    with client.chat.completions.stream(messages=MESSAGES, response_format=Invoice, **ASKING) as stream:
        streamed = stream.get_final_completion()
    for completion in (whole, streamed):
        assert completion.choices[0].message.parsed is None
        assert completion.choices[0].message.refusal == "Not sure."

    whole = client.responses.parse(input=ASKED, text_format=Invoice, **ASKING)
    with client.responses.stream(input=ASKED, text_format=Invoice, **ASKING) as stream:
        streamed = stream.get_final_response()
    for response in (whole, streamed):
        assert response.output_parsed is None
        assert response.output[0].content[0].refusal == "Not sure."


def test_openais_client_gets_a_block_as_filtered_content(client, server):
    server.script[:] = [reply(WRONG)] * 2
    blocking = ASKING | {"model": "writer:block"}
    with pytest.raises(openai.ContentFilterFinishReasonError):
        client.chat.completions.parse(messages=MESSAGES, response_format=Invoice, **blocking)
    response = client.responses.parse(input=ASKED, text_format=Invoice, **blocking)
    assert response.incomplete_details.reason == "content_filter"
    assert "withheld" in response.output[0].content[0].refusal


@pytest.mark.parametrize("method", METHODS)
def test_chat_openai_raises_a_refusal_behind_the_proxy(url, server, method):
    server.script[:] = [{"call": ("Invoice", {"total": "all"})} if method == "function_calling" else reply(WRONG)]
    model = ChatOpenAI(base_url=f"{url}/v1", api_key="none", **ASKING)
    with pytest.raises(ModelRefusalError, match="Not sure"):
        model.with_structured_output(Invoice, method=method).invoke(ASKED)


def test_a_stream_of_a_forced_call_does_not_end_in_silence(url, server):
    server.script[:] = [{"call": ("Invoice", {"total": "all"})}]
    model = ChatOpenAI(base_url=f"{url}/v1", api_key="none", **ASKING)
    with pytest.raises(ModelRefusalError):
        list(model.with_structured_output(Invoice, method="function_calling").stream(ASKED))


def test_ollamas_clients_get_an_error_in_place_of_json(url, server):
    asked = f"Context: {SOURCE}\n\nQuestion: {ASKED}"
    server.script[:] = [reply(WRONG), reply(WRONG), reply(SOUND)]
    with pytest.raises(ollama.ResponseError, match="Not sure"):
        ollama.Client(url).generate("writer", asked, format=SCHEMA)
    extract = ChatOllama(model="writer", base_url=url).with_structured_output(Invoice)
    with pytest.raises(ollama.ResponseError, match="Not sure"):
        extract.invoke(asked)
    assert extract.invoke(asked) == Invoice(**SOUND)


def test_the_proxy_logs_the_schema_and_the_tools_and_adds_no_note(g, server, tmp_path):
    tool = {"name": "pay", "parameters": {"type": "object"}}
    nested = [{"type": "function", "function": tool}]
    bodies = {
        "/v1/chat/completions": {"messages": MESSAGES, "json_schema": SCHEMA, "tools": nested},
        "/v1/responses": {
            "input": ASKED,
            "text": {"format": {"type": "json_schema", "name": "Invoice", "schema": SCHEMA}},
            "tools": [{"type": "function", **tool}],
        },
        "/api/chat": {"messages": MESSAGES, "format": SCHEMA, "tools": nested},
    }
    with proxy(g, audit_log=tmp_path / "audit.jsonl") as url:
        for path, body in bodies.items():
            server.script[:] = [reply(WRONG)]
            sent = httpx.post(url + path, json=body | {"model": "writer", "context": [SOURCE]}, timeout=60).text
            assert '"flagged"' in sent
            assert "rfs-guard:" not in sent
    logged = list(map(Record.of, read_rows((tmp_path / "audit.jsonl").read_text())))
    assert [record.answer_schema for record in logged] == [SCHEMA] * 3
    assert [record.tools for record in logged] == [nested] * 3


def test_tools_reach_the_record_when_none_is_called(g, records):
    model = scripted("I have paid it.")
    GuardedChatModel(g, model).bind_tools([pay]).invoke(ASKED)
    list(GuardedChatModel(g, model).bind_tools([pay]).stream(ASKED))
    guard(g)(model.bind_tools([pay])).invoke(ASKED)
    model.bind(functions=[{"name": "pay", "parameters": {}}]).invoke(ASKED, {"callbacks": [GuardCallbackHandler(g)]})
    create_agent(model, [pay], middleware=[GuardMiddleware(g)]).invoke({"messages": [ASKED]})
    assert [[tool["function"]["name"] for tool in record.tools] for record in records] == [["pay"]] * 5
