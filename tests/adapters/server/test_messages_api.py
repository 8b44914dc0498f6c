"""Anthropic's Messages API, through Anthropic's own client."""

import json
import operator
from functools import reduce

import anthropic
import httpx
import pytest
from examiners import ScriptedExaminer
from langchain_anthropic import ChatAnthropic
from pydantic import BaseModel
from rfs_guardrail.adapters.langchain import verdict_of
from rfs_guardrail.adapters.server.requests import ALIASES
from servers import delta, proxy, raw, sse

from rfs_guardrail import Guard, Upstream, Verdict

KEY = "a key that is long enough"
FACTS = "The shop is in Leeds. It opens at 9. It sells lamps, rugs and chairs."
ASKED = [{"role": "user", "content": "Tell me about the shop."}]
RIGHT, WRONG = "The shop is in Leeds. It opens at 9.", "The shop is in Leeds. It sells Mars maps. It opens at 9."
THOUGHT = "Six sevens.\n\nThey make 42."
DOCUMENT = {
    "type": "document",
    "title": "shop.md",
    "source": {"type": "text", "media_type": "text/plain", "data": FACTS},
}
GROUNDED = [{"role": "user", "content": [DOCUMENT, {"type": "text", "text": ASKED[0]["content"]}]}]
ADD = {
    "name": "add",
    "description": "Add.",
    "input_schema": {"type": "object", "properties": {"a": {"type": "integer"}}},
}
FUNCTION = {"type": "function", "function": {"name": "add", "description": "Add.", "parameters": ADD["input_schema"]}}
CACHED = {"cache_control": {"type": "ephemeral"}}
both = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@pytest.fixture(scope="module")
def examiner():
    return ScriptedExaminer("Mars")


@pytest.fixture(scope="module")
def client(model, tokenizer, upstream, examiner):
    guard = Guard(model, tokenizer, upstream=Upstream(f"{upstream.url}/v1", retries=0), examiner=examiner)
    with proxy(guard, api_key=KEY) as url, anthropic.Anthropic(base_url=url, api_key=KEY, max_retries=0) as opened:
        yield opened


@pytest.fixture(autouse=True)
def _fresh_script(upstream):
    upstream.script.clear()
    upstream.requests.clear()


def ask(client, stream=False, **request):
    """The message and its verdict. A stream's message is the one that the client's accumulator builds."""
    request = {"model": "writer", "max_tokens": 99, "messages": ASKED} | request
    if not stream:
        message = client.messages.create(**request)
        return anthropic.types.Message.model_validate(message.to_dict()), message.model_extra.get("guard")
    with client.messages.stream(**request) as streamed:
        events = list(streamed)
        message = streamed.get_final_message()
    kinds = [event.type for event in events]
    assert kinds.count("content_block_start") == kinds.count("content_block_stop") == len(message.content)
    assert kinds[-2:] == ["message_delta", "message_stop"]
    return message, events[-2].model_extra.get("guard")


def text_of(message):
    return "".join(block.text for block in message.content if block.type == "text")


@both
@pytest.mark.parametrize("policy", ALIASES)
def test_every_policy(client, upstream, stream, policy):
    upstream.script[:] = [{"content": WRONG}] * 3
    message, verdict = ask(client, stream, model=f"writer:{policy}", messages=GROUNDED)
    if policy in ("shadow", "unguarded"):
        assert text_of(message) == WRONG
        assert verdict is None
        return
    assert Verdict.model_validate(verdict).status == "flagged"
    assert message.stop_reason == ("refusal" if policy.endswith("block") else "end_turn")
    if policy.endswith("block"):
        assert "withheld" in text_of(message)
        assert message.stop_details.guard == verdict
        assert message.stop_details.explanation == verdict["explanation"]
    if policy.endswith("trim"):
        assert text_of(message).startswith("The shop is in Leeds.")
    assert ("Mars" in message.to_json(warnings=False) + json.dumps(verdict)) != policy.endswith(("block", "trim"))


@both
def test_thinking_is_done_and_shown_only_if_asked_for(client, upstream, stream):
    upstream.script[:] = [{"content": RIGHT}] * 3
    plain, _ = ask(client, stream, messages=GROUNDED)
    unseen, _ = ask(client, stream, messages=GROUNDED, thinking={"type": "adaptive", "display": "omitted"})
    shown, verdict = ask(client, stream, messages=GROUNDED, thinking={"type": "enabled", "budget_tokens": 50})
    assert [block.text for block in (*plain.content, *unseen.content)] == [RIGHT] * 2
    assert shown.content[0].thinking == THOUGHT
    assert shown.content[1].text == RIGHT
    assert verdict["status"] == "passed"
    assert [sent["chat_template_kwargs"]["enable_thinking"] for sent in upstream.requests] == [False, True, True]


def test_the_accumulator_keeps_the_verdict_if_asked(client):
    message, verdict = ask(client, True, extra_headers={"X-Guard-Verdict": "on"})
    assert message.stop_details.guard == verdict
    assert ask(client, True)[0].stop_details is None


def test_langchains_client_keeps_the_verdict_if_asked(client):
    headers = {"X-Guard-Verdict": "langchain"}
    chat = ChatAnthropic(model="writer", base_url=str(client.base_url), api_key=KEY, default_headers=headers)
    messages = chat.invoke(ASKED), reduce(operator.add, chat.stream(ASKED))
    assert list(map(verdict_of, messages)) == [Verdict.model_validate(ask(client)[1])] * 2


@both
def test_a_round_of_tool_use_with_a_failed_call(client, upstream, examiner, stream):
    asked, options = [{"role": "user", "content": "Add 3."}], {"tools": [ADD], "thinking": {"type": "adaptive"}}
    first, verdict = ask(client, stream, messages=asked, **options)
    call = first.content[-1]
    assert first.stop_reason == "tool_use"
    assert call.input == {"a": 3}
    assert verdict["kind"] == "tool_call"
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "Disk full", "is_error": True}
    history = [*asked, {"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
    examiner.asked.clear()
    ask(client, stream, messages=history, **options)
    before, after = upstream.requests
    assert before["tools"] == [FUNCTION]
    _, turn, answer = after["messages"]
    assert turn["reasoning_content"] == THOUGHT
    assert turn["tool_calls"] == [
        {"type": "function", "id": call.id, "function": {"name": "add", "arguments": '{"a": 3}'}}
    ]
    assert answer == {"role": "tool", "content": "Error: the call failed.\nDisk full", "tool_call_id": call.id}
    assert any(answer["content"] in question.text for question in examiner.asked)


@both
def test_a_made_up_call_is_refused(client, upstream, stream):
    upstream.script[:] = [{"call": ("erase", {"all": True})}]
    message, _ = ask(client, stream, model="writer:block", tools=[ADD])
    assert message.stop_reason == "refusal"
    assert [block.type for block in message.content] == ["text"]


@pytest.mark.parametrize(
    ("choice", "sent"),
    [
        ({"type": "none"}, {"tool_choice": "none"}),
        ({"type": "any", "disable_parallel_tool_use": True}, {"tool_choice": "required", "parallel_tool_calls": False}),
        ({"type": "tool", "name": "add"}, {"tool_choice": "required", "tools": [FUNCTION]}),
    ],
)
def test_tool_choice(client, upstream, choice, sent):
    ask(client, tools=[ADD | {"name": "other"}, ADD], tool_choice=choice)
    assert {key: upstream.requests[0][key] for key in sent} == sent


def test_documents_and_search_results_are_sources_that_the_model_sees_once(client, upstream):
    found = {
        "type": "search_result",
        "source": "kb/hours",
        "title": "Hours",
        "content": [{"type": "text", "text": "Shut on 1 May."}],
    }
    pieces = {"type": "document", "source": {"type": "content", "content": [{"type": "text", "text": "Ann owns it."}]}}
    messages = [{"role": "user", "content": [found, pieces]}, *GROUNDED]
    upstream.script[:] = [{"content": RIGHT}]
    _, verdict = ask(client, messages=messages, extra_headers={"X-Guard-Details": "on"})
    passages = ["Title: Hours\nSource: kb/hours\nShut on 1 May.", "Ann owns it.", f"Title: shop.md\n{FACTS}"]
    assert verdict["kind"] == "grounded"
    assert verdict["record"]["context"] == passages
    assert verdict["record"]["source_names"] == ["kb/hours", "", "shop.md"]
    (turn,) = upstream.requests[0]["messages"]
    assert [turn["content"].count(passage) for passage in passages] == [1, 1, 1]


PICTURE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "iVBORw0KGgo="}}


@pytest.mark.parametrize(
    "block",
    [
        PICTURE,
        {"type": "document", "source": PICTURE["source"] | {"media_type": "application/pdf"}},
        {"type": "document", "source": {"type": "content", "content": [PICTURE]}},
        {"type": "tool_result", "tool_use_id": "1", "content": [PICTURE]},
    ],
)
def test_a_picture_or_pdf_reaches_the_upstream_and_its_answer_never_passes(client, upstream, block):
    _, verdict = ask(client, messages=[{"role": "user", "content": [block]}, *ASKED])
    assert verdict["cause"] == "not_text"
    assert ";base64,iVBORw0KGgo=" in json.dumps(upstream.requests[0]["messages"])


@both
@pytest.mark.parametrize(("policy", "key"), [("flag", "stop_reason"), ("block", "matched_stop")])
def test_a_stop_sequence_and_the_usage(client, upstream, stream, policy, key):
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 4}}
    ending = {"choices": [{"delta": {}, "finish_reason": "stop", key: "END"}], "usage": usage}
    upstream.script[:] = [sse(delta(content=RIGHT), ending)]
    message, verdict = ask(client, stream, model=f"writer:{policy}", messages=GROUNDED, stop_sequences=["##", "END"])
    assert upstream.requests[0]["stop"] == ["##", "END"]
    assert message.stop_reason == "stop_sequence"
    assert message.stop_sequence == "END"
    assert message.usage.cache_read_input_tokens == 4
    assert (message.usage.input_tokens, message.usage.output_tokens) == (6, 5)
    examined = verdict["examiner_usage"]
    assert examined["requests"]
    assert verdict["total_usage"]["prompt_tokens"] == 10 + examined["prompt_tokens"] + examined["completion_tokens"]


def counted(content, read, written):
    return sse(delta("stop", content=content) | {"usage": {"prompt_tokens": read, "completion_tokens": written}})


@both
def test_the_usage_is_that_of_the_delivered_attempt(client, upstream, stream):
    upstream.script[:] = [counted(WRONG, 10, 7), counted(RIGHT, 12, 5)]
    message, verdict = ask(client, stream, model="writer:retry", messages=GROUNDED)
    assert text_of(message) == RIGHT
    assert (message.usage.input_tokens, message.usage.output_tokens) == (12, 5)
    assert verdict["total_usage"]["prompt_tokens"] > 22
    assert verdict["total_usage"]["completion_tokens"] == 12


def test_of_the_responses_apis_clients_only_codex_gets_the_delivered_usage(client, upstream):
    url, asked = client.base_url.join("/v1/responses"), {"model": "writer:retry", "input": ASKED, "context": [FACTS]}
    upstream.script[:] = [counted(WRONG, 10, 7), counted(RIGHT, 12, 5)] * 2
    codex, other = (
        httpx.post(str(url), json=asked, headers={"X-API-Key": KEY} | headers, timeout=60).json()
        for headers in ({"originator": "codex_cli_rs"}, {})
    )
    assert codex["usage"]["total_tokens"] == 17
    assert other["usage"]["input_tokens"] == codex["guard"]["total_usage"]["prompt_tokens"] > 22


@both
def test_half_a_call_is_left_out_if_it_was_cut_off_and_is_else_an_error(client, upstream, stream):
    half = delta(tool_calls=[{"index": 0, "id": "1", "function": {"name": "add", "arguments": '{"a": '}}])
    upstream.script[:] = [sse(half, delta("length")), sse(half, delta("tool_calls"))]
    message, _ = ask(client, stream, tools=[ADD])
    assert message.stop_reason == "max_tokens"
    assert not [block for block in message.content if block.type == "tool_use"]
    with pytest.raises(anthropic.APIStatusError, match="no JSON object"):
        ask(client, stream, tools=[ADD])


class Shop(BaseModel):
    town: str


def test_withheld_json_is_a_refusal_with_nothing_to_parse(client, upstream):
    upstream.script[:] = [{"content": '{"town": "Leeds"}'}, {"content": '{"town": "Mars"}'}]
    request = {"model": "writer:block", "max_tokens": 99, "messages": GROUNDED, "output_format": Shop}
    sound, wrong = client.messages.parse(**request), client.messages.parse(**request)
    assert upstream.requests[0]["response_format"]["json_schema"]["schema"]["required"] == ["town"]
    assert sound.parsed_output == Shop(town="Leeds")
    assert wrong.parsed_output is None
    assert wrong.stop_reason == "refusal"
    assert "withheld" in wrong.stop_details.explanation


def test_a_request_as_claude_code_sends_it(client, upstream):
    system = ["x-anthropic-billing-header: cc_version=2.1; cch=fa690;", "You write code.", "Be brief."]
    noted = [
        {"type": "redacted_thinking", "data": "x"},
        {"type": "text", "text": "Hi.\n\n> **rfs-guard: doubted.** No."},
    ]
    upstream.script[:] = [{"content": "Hello!"}]
    with client.beta.messages.stream(
        model="writer",
        max_tokens=32_000,
        betas=["claude-code-20250219", "interleaved-thinking-2025-05-14"],
        system=[{"type": "text", "text": text} | CACHED for text in system],
        messages=[
            {"role": "user", "content": "Hello"},
            {"role": "assistant", "content": noted},
            {"role": "user", "content": [{"type": "text", "text": "Again"} | CACHED]},
            {"role": "system", "content": "It is Monday."},
        ],
        tools=[ADD | CACHED, {"type": "web_search_20250305", "name": "web_search"}],
        thinking={"type": "adaptive"},
        output_config={"effort": "max"},
        extra_headers={"Authorization": "Bearer its own token", "X-Api-Key": KEY},
        metadata={"user_id": "ann"},
        extra_query={"beta": "true"},
        context_management={"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    ) as stream:
        message = stream.get_final_message()
        assert stream.response.url.query == b"beta=true"
    (sent,) = upstream.requests
    assert text_of(message).startswith("Hello!")
    assert message.tools_left_out == ["web_search"]
    assert [turn["content"] for turn in sent["messages"]] == [
        "You write code.\nBe brief.\n\nIt is Monday.",
        "Hello",
        "Hi.",
        "Again",
    ]
    assert sent["chat_template_kwargs"] == {"enable_thinking": True, "reasoning_effort": "high"}
    assert not [word for word in ("cache_control", "ann", "clear_thinking", "web_search") if word in json.dumps(sent)]


def holding(block):
    return {"messages": [{"role": "user", "content": [block]}]}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [{"role": "tool", "content": "42"}]}, "role"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"system": 5}, "system"),
        ({"thinking": True}, "thinking"),
        ({"tools": [{"input_schema": {}}]}, "a name of its own"),
        ({"tools": [ADD], "tool_choice": {"type": "tool", "name": "web_search"}}, "not on offer"),
        (holding({"type": "text"}), "has no text"),
        (holding({"type": "container_upload", "file_id": "1"}), "container_upload"),
        (holding({"type": "document", "source": {"type": "file", "file_id": "1"}}), "stores and fetches no files"),
    ],
)
def test_bad_input_is_named(client, upstream, fields, cause):
    with pytest.raises(anthropic.BadRequestError, match=cause) as refused:
        ask(client, extra_body=fields)
    assert refused.value.body["error"]["type"] == "invalid_request_error"
    assert not upstream.requests


def test_errors_have_anthropics_shape(client, upstream):
    upstream.script[:] = [raw({"error": "no such model"}, 404), sse(delta(content="It"), {"error": "out of memory"})]
    failures = {
        "authentication_error": lambda: ask(client.with_options(api_key="wrong")),
        "not_found_error": lambda: ask(client, True),
        "api_error": lambda: ask(client, True),
    }
    for kind, fail in failures.items():
        with pytest.raises(anthropic.APIStatusError) as failed:
            fail()
        assert failed.value.body["type"] == "error"
        assert failed.value.body["error"]["type"] == kind


def test_no_other_route_of_this_api_reaches_the_model(client, upstream):
    for path in ("v1/messages/batches", "v1/complete", "v1/messages/", "messages"):
        assert httpx.post(f"{client.base_url}/{path}", json={}, headers={"X-API-Key": KEY}).status_code in (404, 405)
    assert not upstream.requests
    assert "writer:block" in [model.id for model in client.models.list()]


def test_tokens_are_counted_by_the_upstream_or_else_by_the_reader(client, upstream):
    upstream.script[:] = [raw({"input_tokens": 7, "text": WRONG}), *[raw("Not found", 404)] * 3]
    count = client.messages.count_tokens
    assert count(model="writer:block", messages=GROUNDED).to_dict() == {"input_tokens": 7}
    assert upstream.requests[0]["model"] == "writer"
    assert FACTS in upstream.requests[0]["messages"][0]["content"][0]["text"]
    requests = {"messages": ASKED}, {"messages": GROUNDED}, {"messages": GROUNDED, "tools": [ADD]}
    bare, grounded, with_tools = (count(model="writer", **request).input_tokens for request in requests)
    assert 0 < bare < grounded < with_tools


def test_a_model_in_process(lenient):
    with proxy(lenient, highlights=False) as url, anthropic.Anthropic(base_url=url, api_key="none") as client:
        greedy = {"system": "Be brief.", "max_tokens": 8, "extra_body": {"temperature": 0}}
        whole, _ = ask(client, **greedy)
        stop = next(filter(str.isascii, text_of(whole)[1:]))
        stopped, _ = ask(client, True, stop_sequences=["never written", stop], **greedy)
        count = client.messages.count_tokens(model="any", system="Be brief.", messages=ASKED)
        with pytest.raises(anthropic.BadRequestError, match="only text"):
            ask(client, **holding(PICTURE))
    assert whole.stop_reason == "max_tokens"
    assert whole.usage.input_tokens == count.input_tokens
    assert text_of(stopped) == text_of(whole).partition(stop)[0]
    assert stopped.stop_sequence == stop
