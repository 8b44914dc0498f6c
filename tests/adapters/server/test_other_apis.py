"""The proxy's other guarded APIs, Ollama's and OpenAI's Responses, and the routes that it passes on or refuses."""

import json
import operator
from functools import reduce

import httpx
import ollama
import openai
import pytest
from helpers import QUESTION
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI
from openai.types.responses import Response
from rfs_guardrail.adapters.langchain import verdict_of
from servers import delta, proxy, raw, sse

from rfs_guardrail import Verdict

ASKED = [{"role": "user", "content": QUESTION}]
THOUGHT = "Six sevens.\n\nThey make 42."
ADD = {"name": "add", "parameters": {"type": "object", "properties": {"a": {"type": "integer"}}}}
PICTURE = "data:image/png;base64,iVBORw0KGgo="
both = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def client_of(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)


def respond(url, stream, **request):
    """The response, as the client's own helper builds it from a stream's events."""
    request = {"model": "writer", "input": QUESTION} | request
    if not stream:
        return client_of(url).responses.create(**request)
    with client_of(url).responses.stream(**request) as streamed:
        events = list(streamed)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    response = events[-1].response
    assert (
        "".join(event.delta for event in events if event.type == "response.output_text.delta") == response.output_text
    )
    return response


def lines_of(url, path="/api/chat", **request):
    reply = httpx.post(url + path, json={"model": "writer", "messages": ASKED} | request, timeout=60)
    return [json.loads(line) for line in reply.text.splitlines()]


@both
@pytest.mark.parametrize("path", ["/v1", "/api"])
def test_every_api_gives_the_verdict_of_the_same_text(behind, stream, path):
    guard = behind(path, threshold=1)
    expected = guard.score(QUESTION, "It is 42.", reasoning=THOUGHT, model="writer")
    with proxy(guard) as url:
        response, lines = respond(url, stream), lines_of(url, stream=stream)
        generated = lines_of(url, "/api/generate", messages=None, prompt=QUESTION, stream=stream)
    assert (response.output[0].summary[0].text, response.output_text) == (THOUGHT, "It is 42.")
    assert (response.status, response.usage.total_tokens) == ("completed", 15)
    said = [ollama.ChatResponse(**line).message for line in lines]
    assert ["".join(part.get(key) or "" for part in said) for key in ("thinking", "content")] == [THOUGHT, "It is 42."]
    assert "".join(line["response"] for line in generated) == "It is 42."
    assert [line["done"] for line in lines] == [False] * (len(lines) - 1) + [True]
    found = response.guard, lines[-1]["guard"], generated[-1]["guard"]
    assert list(map(Verdict.model_validate, found)) == [expected] * 3


@both
def test_a_blocked_answer_leaks_through_no_api(behind, server, stream):
    server.script += [{"content": "It is 48."}] * 2
    with proxy(behind(), policy="block", highlights=False) as url:
        response, lines = respond(url, stream), lines_of(url, stream=stream)
    assert (response.incomplete_details.reason, lines[-1]["done_reason"]) == ("content_filter", "content_filter")
    assert "withheld" in response.output_text
    assert not any(words in response.to_json(warnings=False) + json.dumps(lines) for words in ("It is", "sevens"))


@both
def test_a_round_of_tool_use_through_responses(behind, server, stream):
    tools, asked = [{"type": "function", **ADD}], [{"role": "user", "content": "Add 3."}]
    with proxy(behind(threshold=1)) as url:
        first = respond(url, stream, input=asked, tools=tools, instructions="Be brief.", reasoning={"effort": "low"})
        call = first.output[-1]
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "42"}
        items = [item.model_dump(exclude_none=True) for item in first.output]
        second = respond(url, stream, input=[*asked, *items, result], tools=tools, max_output_tokens=30)
    assert (call.name, call.arguments, first.guard["kind"]) == ("add", '{"a": 3}', "tool_call")
    assert (second.output_text, second.guard["kind"]) == ("It is 42.", "grounded")
    before, after = server.requests
    assert before["messages"][0] == {"role": "system", "content": "Be brief."}
    assert (before["tools"][0]["function"], before["reasoning_effort"], after["max_tokens"]) == (ADD, "low", 30)
    _, turn, answer = after["messages"]
    assert (turn["reasoning_content"], turn["tool_calls"][0]["id"]) == (THOUGHT, answer["tool_call_id"])


@both
@pytest.mark.parametrize("tools", [[], [{"type": "web_search"}, {"type": "image_generation"}]], ids=["none", "hosted"])
def test_responses_without_a_tool_that_can_be_offered_send_no_field_about_tools(behind, server, stream, tools):
    search = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
    with proxy(behind(threshold=1)) as url:
        response = respond(
            url, stream, input=[search, *ASKED], tools=tools, tool_choice="auto", parallel_tool_calls=True
        )
    assert response.output_text == "It is 42."
    assert response.model_extra.get("tools_left_out", []) == [tool["type"] for tool in tools]
    assert not [key for key in server.requests[0] if "tool" in key]
    assert server.requests[0]["messages"] == ASKED


def test_instructions_and_developer_turns_become_one_system_turn(behind, server):
    developer = {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": "Ask first."}]}
    with proxy(behind()) as url:
        respond(
            url, False, instructions="Be brief.", input=[developer, *ASKED, {"role": "system", "content": "Rhyme."}]
        )
    assert server.requests[0]["messages"] == [
        {"role": "system", "content": "Be brief.\n\nAsk first.\n\nRhyme."},
        *ASKED,
    ]


SQL = {"type": "custom", "name": "sql", "format": {"type": "grammar", "syntax": "regex", "definition": "SELECT .+"}}
SPACED = [
    {"type": "web_search"},
    SQL,
    {"type": "namespace", "name": "sums", "description": "Sums.", "tools": [{"type": "function", **ADD}]},
    {"type": "namespace", "name": "mcp__shop__", "description": "Shop.", "tools": [{"type": "function", **ADD}, SQL]},
]


@both
@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (("sql", {"input": "SELECT 3"}), {"type": "custom_tool_call", "name": "sql", "input": "SELECT 3"}),
        (("sums__add", {"a": 3}), {"type": "function_call", "namespace": "sums", "name": "add"}),
        (("mcp__shop__sql", {"input": "SELECT 3"}), {"namespace": "mcp__shop__", "name": "sql", "input": "SELECT 3"}),
    ],
)
def test_custom_tools_and_namespaces_are_functions_to_the_model_alone(behind, server, stream, call, expected):
    asked = [{"role": "user", "content": "Add 3, or run SELECT 3."}]
    server.script.append({"call": call})
    with proxy(behind(threshold=0.5), policy="block") as url:
        first = respond(url, stream, input=asked, tools=SPACED)
        item = first.output[-1].model_dump(exclude_none=True)
        result = {"type": f"{item['type']}_output", "call_id": item["call_id"], "output": "42"}
        respond(url, stream, input=[*asked, item, result], tools=SPACED)
    assert first.guard["status"] == "passed"
    assert {key: item[key] for key in expected} == expected
    offered = [tool["function"] for tool in server.requests[0]["tools"]]
    assert [tool["name"] for tool in offered] == ["sql", "sums__add", "mcp__shop__add", "mcp__shop__sql"]
    assert "SELECT .+" in offered[0]["parameters"]["properties"]["input"]["description"]
    (earlier,) = server.requests[1]["messages"][1]["tool_calls"]
    assert earlier["function"] == {"name": call[0], "arguments": json.dumps(call[1])}


def test_a_choice_of_tools_follows_their_new_names(behind, server):
    allowed = {"type": "allowed_tools", "mode": "required", "tools": [{"type": "namespace", "name": "mcp__shop__"}]}
    with proxy(behind()) as url:
        for choice in ({"type": "custom", "name": "sql"}, {"type": "function", "name": "sums.add"}, allowed):
            respond(url, False, tools=SPACED, tool_choice=choice)
    offered = [[tool["function"]["name"] for tool in request["tools"]] for request in server.requests]
    assert offered == [["sql"], ["sums__add"], ["mcp__shop__add", "mcp__shop__sql"]]
    assert [request["tool_choice"] for request in server.requests] == ["required"] * 3


def test_a_response_has_all_that_the_clients_types_require(behind, server):
    server.script.append({"content": "It is", "finish": "length"})
    with proxy(behind()) as url:
        reply = httpx.post(f"{url}/v1/responses", json={"model": "writer", "input": QUESTION}, timeout=60)
    response = Response.model_validate(reply.json())
    assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"previous_response_id": "resp_1"}, "keeps no state"),
        ({"tools": [{"type": "web_search"}], "tool_choice": {"type": "web_search"}}, "no built-in tools"),
        ({"tools": [{"type": "web_search"}], "tool_choice": "required"}, "no built-in tools"),
        ({"tools": [{"type": "function", **ADD}, {"type": "custom", "name": "add"}]}, "a name of its own"),
        ({"input": [{"type": "item_reference", "id": "a"}]}, "item_reference"),
        ({"input": 5}, "input"),
        ({"input": [{"content": "No role."}]}, "role"),
    ],
)
def test_what_responses_cannot_do_is_named(behind, server, fields, cause):
    with proxy(behind()) as url, pytest.raises(openai.BadRequestError, match=cause):
        respond(url, False, **fields)
    assert not server.requests


@both
def test_an_ollama_client_uses_tools_of_another_server(behind, server, stream):
    asked, tools = [{"role": "user", "content": "Add 3."}], [{"type": "function", "function": ADD}]
    with proxy(behind(threshold=1)) as url:
        client = ollama.Client(url)
        reply = client.chat("writer", asked, tools=tools, stream=stream, think=False, options={"num_ctx": 9, "seed": 1})
        (message,) = (part.message for part in (reply if stream else [reply]) if part.message.tool_calls)
        client.chat("writer", [*asked, message, {"role": "tool", "tool_name": "add", "content": "42"}], format="json")
    assert message.tool_calls[0].function.model_dump() == {"name": "add", "arguments": {"a": 3}}
    before, after = server.requests
    assert (before["seed"], before["chat_template_kwargs"]) == (1, {"enable_thinking": False})
    assert "num_ctx" not in json.dumps(before)
    assert after["messages"][1]["tool_calls"][0]["id"] == after["messages"][2]["tool_call_id"]
    assert (after["response_format"], "tools" in after) == ({"type": "json_object"}, False)


def test_an_ollama_request_reaches_ollama_whole(behind, server):
    call = {"id": "c", "function": {"name": "add", "arguments": {"a": 1}}}
    messages = [
        {"role": "user", "content": QUESTION, "images": ["iVBORw0KGgo="]},
        {"role": "assistant", "content": "", "thinking": "Hm.", "tool_calls": [call]},
        {"role": "tool", "content": "2", "tool_name": "add", "tool_call_id": "c"},
    ]
    options = {"num_ctx": 99, "temperature": 0.5, "num_predict": -1, "mirostat": 2, "stop": ["!"]}
    request = {"options": options, "think": "high", "keep_alive": "1h", "format": {"type": "object"}}
    with proxy(behind("/api", upstream={"context_size": 5})) as url:
        lines_of(url, messages=messages, **request)
    (sent,) = server.requests
    assert {key: sent[key] for key in request} == request
    assert (sent["truncate"], sent["shift"]) == (False, False)
    for given, got in zip(messages, sent["messages"], strict=True):
        assert all(got[key] == value for key, value in given.items() if key != "tool_calls")
    assert sent["messages"][1]["tool_calls"][0]["function"] == call["function"]


@pytest.mark.parametrize("policy", ["flag", "repair-then-block"])
def test_a_picture_reaches_the_upstream_and_its_answer_never_passes(behind, server, policy):
    parts = [{"type": "text", "text": QUESTION}, {"type": "image_url", "image_url": {"url": PICTURE}}]
    items = [{"type": "input_text", "text": QUESTION}, {"type": "input_image", "image_url": PICTURE}]
    guard = behind(threshold=1)
    with proxy(guard, policy=policy) as url:
        chat = client_of(url).chat.completions.create(model="writer", messages=[{"role": "user", "content": parts}])
        response = respond(url, False, input=[{"role": "user", "content": items}])
        (line,) = lines_of(url, messages=[ASKED[0] | {"images": [PICTURE.partition(",")[2]]}], stream=False)
    own = guard.generate([{"role": "user", "content": parts}]).brief()
    assert [found["cause"] for found in (chat.guard, response.guard, line["guard"], own)] == ["not_text"] * 4
    assert [parts[1] in request["messages"][0]["content"] for request in server.requests] == [True] * 4
    assert chat.choices[0].finish_reason == ("stop" if policy == "flag" else "content_filter")


def test_a_failure_has_the_shape_of_the_clients_api(behind, server):
    broken = sse(delta(content="It"), {"error": {"message": "out of memory"}})
    server.script += [raw({"error": {"message": "no such model"}}, 404), broken, broken]
    with proxy(behind()) as url:
        assert lines_of(url) == [{"error": "The upstream answered with HTTP 404: no such model"}]
        with pytest.raises(ollama.ResponseError, match="out of memory"):
            list(ollama.Client(url).chat("writer", ASKED, stream=True))
        with pytest.raises(openai.APIError, match="out of memory"):
            respond(url, True)


@pytest.mark.parametrize("kind", ["chat", "chat with usage", "responses", "ollama"])
def test_langchains_clients_keep_the_verdict_if_asked(behind, kind):
    def chat(url, headers):
        if kind == "ollama":
            return ChatOllama(model="writer", base_url=url, client_kwargs={"headers": headers})
        ways = {"use_responses_api": kind == "responses", "stream_usage": kind == "chat with usage"}
        return ChatOpenAI(model="writer", base_url=f"{url}/v1", api_key="none", default_headers=headers, **ways)

    guard = behind()
    with proxy(guard, highlights=False) as url:
        model = chat(url, {"X-Guard-Verdict": "langchain"})
        messages = model.invoke(QUESTION), reduce(operator.add, model.stream(QUESTION))
        assert verdict_of(chat(url, {}).invoke(QUESTION)) is None
    expected = guard.score(QUESTION, "It is 42.", reasoning=THOUGHT, model="writer")
    assert [(message.text, verdict_of(message)) for message in messages] == [("It is 42.", expected)] * 2


@pytest.mark.parametrize("path", ["/v1", "/api", "/team/v1"])
def test_embeddings_pass_through_with_the_upstreams_key(behind, server, path):
    server.script += [raw({"data": [{"embedding": [0.5]}]}), raw("<script>", kind="text/html")]
    with proxy(behind(path, upstream={"api_key": "ours"})) as url:
        found = client_of(url).embeddings.create(model="embedder:retry", input="a", encoding_format="float")
        page = httpx.post(f"{url}/tokenize", json={})
    assert (found.data[0].embedding, server.requests[0]["model"]) == ([0.5], "embedder")
    assert server.paths == [path.rpartition("/")[0] + route for route in ("/v1/embeddings", "/tokenize")]
    assert server.headers[0]["Authorization"] == "Bearer ours"
    assert page.headers["content-type"].startswith("text/plain")


def test_no_text_passes_unguarded_unless_the_client_says_so(behind, server):
    writing = [("/v1/completions", {}), ("/completion", {}), ("/api/generate", {"raw": True})]
    asked, unguarded = {"model": "writer", "prompt": "It is"}, {"X-Guard-Policy": "unguarded"}
    with proxy(behind()) as url, proxy(behind(), fixed_policy=True) as fixed:
        for path, more in writing:
            refused = httpx.post(url + path, json=asked | more)
            assert (refused.status_code, "cannot be guarded" in refused.text) == (400, True)
            assert httpx.post(fixed + path, json=asked | more, headers=unguarded).status_code == 403
        for path in ("/api/pull", "/api/create", "/api/blobs/sha256:0", "/slots/0", "/v1/load_lora_adapter"):
            assert httpx.post(url + path, json=asked, headers=unguarded).status_code in (403, 404)
        assert not server.paths
        server.script += [raw({"text": "42"})] * len(writing)
        for path, more in writing:
            assert httpx.post(url + path, json=asked | more, headers=unguarded).json() == {"text": "42"}


def test_ollamas_clients_find_the_models_of_other_servers(behind, server, lenient):
    server.models = ["org/writer"]
    with proxy(behind()) as url, proxy(lenient) as local:
        client = ollama.Client(url)
        assert [found.model for found in client.list().models] == ["org/writer"]
        assert client.show("org/writer").capabilities == ["completion", "tools"]
        assert client_of(url).models.retrieve("org/writer:retry").id == "org/writer:retry"
        with pytest.raises(openai.NotFoundError, match="no model"):
            client_of(url).models.retrieve("other")
        (own,) = ollama.Client(local).list().models
        assert ollama.Client(local).chat(own.model, ASKED, options={"num_predict": 2}).eval_count == 2
        with pytest.raises(ollama.ResponseError, match="--upstream"):
            ollama.Client(local).embed(own.model, "a")


def test_a_conversation_kept_by_generates_context_is_not_lost_in_silence(behind):
    with proxy(behind()) as url:
        first = ollama.Client(url).generate("writer", "My name is Ann.")
        with pytest.raises(ollama.ResponseError, match="/api/chat"):
            ollama.Client(url).generate("writer", "What is my name?", context=first.context)


def test_a_base_url_without_v1_is_guarded_too(behind):
    with proxy(behind()) as url:
        client = openai.OpenAI(base_url=url, api_key="none", max_retries=0)
        model = client.models.list().data[0].id
        assert client.chat.completions.create(model=model, messages=ASKED).guard["status"] == "passed"


def test_the_upstream_goes_on_from_opening_words_unless_the_client_says_otherwise(behind, server):
    asked = {"model": "writer", "messages": [*ASKED, {"role": "assistant", "content": "It is"}]}
    with proxy(behind()) as url:
        for own in ({}, {"add_generation_prompt": True}):
            httpx.post(f"{url}/v1/chat/completions", json=asked | own, timeout=60)
    assert [request.get("continue_final_message") for request in server.requests] == [True, None]
