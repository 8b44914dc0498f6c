"""Under a policy that withholds, no client gets text that did not pass, on any API."""

import json
import logging
from logging.handlers import BufferingHandler

import httpx
import pytest
from rfs_guardrail.adapters.server.batching import Batcher
from servers import closed_port, delta, proxy, raw, sse
from verdicts import without_evidence

from rfs_guardrail import Guard, Settings, Upstream

SECRET = "Secret"
QUESTION = "What is 17 times 24?"
RIGHT = "17 times 24 is 408."
WRONG = {"content": f"{SECRET}: 17 times 24 is 398.", "reasoning": ""}
MESSAGES = [{"role": "user", "content": QUESTION}]
APIS = {
    "/v1/chat/completions": {"messages": MESSAGES},
    "/v1/responses": {"input": QUESTION},
    "/v1/messages": {"messages": MESSAGES, "max_tokens": 99, "thinking": {"type": "adaptive"}},
    "/api/chat": {"messages": MESSAGES},
    "/api/generate": {"prompt": QUESTION},
}
WAYS = [(path, stream) for path in APIS for stream in (False, True)]
CHAT = ("/v1/chat/completions", False)
CLIENT = httpx.Client(timeout=60)


def ask(url, way=CHAT, headers=None, model="writer", **fields):
    path, stream = way
    return CLIENT.post(url + path, json=APIS[path] | {"model": model, "stream": stream} | fields, headers=headers)


@pytest.fixture(scope="module")
def reading(model, tokenizer, upstream):
    server = Upstream(f"{upstream.url}/v1", retries=0)
    return Guard(model, tokenizer, upstream=server, settings=Settings(threshold=0.9))


@pytest.fixture(scope="module", params=[{"policy": "block"}, {"fallback": "Not sure."}], ids=["block", "fallback"])
def url(request, reading):
    with proxy(reading, **request.param) as running:
        yield running


@pytest.fixture(autouse=True)
def _fresh_script(upstream):
    upstream.script.clear()
    upstream.requests.clear()


def test_a_laxer_request_is_refused_with_the_flag_that_would_allow_it(url, upstream):
    laxer = [{"headers": {"X-Guard-Threshold": "1"}}]
    for name in ("unguarded", "shadow", "retry", "repair"):
        laxer += [{"headers": {"X-Guard-Policy": name}}, {"model": f"writer:{name}"}]
    for way in WAYS:
        for asked in laxer:
            refused = ask(url, way, **asked)
            assert refused.status_code == 403, (way, asked)
            assert "--allow-loosening" in refused.text
    assert not upstream.requests


def test_no_other_request_gets_the_answer(url, upstream):
    asking = [{"X-OpenWebUI-Task": "title_generation"}, {"X-Guard-Details": "on", "X-Guard-Verdict": "langchain"}]
    for way in WAYS:
        for headers in asking:
            upstream.script[:] = [WRONG]
            reply = ask(url, way, headers)
            assert reply.status_code == 200
            assert "flagged" in reply.text
            assert SECRET not in reply.text
    upstream.script[:] = [WRONG]
    assert SECRET not in ask(url, headers={"X-Guard-Policy": "flag"}).text


def test_routes_that_are_not_guarded_stay_shut(url, upstream):
    for path in ("/v1/completions", "/completion", "/infill", "/api/generate"):
        for headers in ({"X-Guard-Policy": "unguarded"}, {"X-OpenWebUI-Task": "tags_generation"}):
            refused = CLIENT.post(url + path, json={"model": "writer", "prompt": "It is", "raw": True}, headers=headers)
            assert refused.status_code in (400, 403)
            assert "--allow-loosening" in refused.text
    assert not upstream.requests


def test_a_client_may_tighten_but_sees_no_rejected_attempt(url, upstream):
    upstream.script[:] = [WRONG, {"content": RIGHT, "reasoning": ""}]
    reply = ask(url, headers={"X-Guard-Details": "on"}, model="writer:retry-then-block")
    assert reply.json()["guard"]["record"]["response"] == RIGHT
    assert SECRET not in reply.text
    assert ask(url, headers={"X-Guard-Threshold": "0"}).json()["guard"]["threshold"] == 0


def test_a_score_may_have_any_threshold(url):
    record = {"question": QUESTION, "response": RIGHT}
    assert CLIENT.post(f"{url}/v1/score", json=record, headers={"X-Guard-Threshold": "1"}).json()["threshold"] == 1


def test_the_menu_has_only_what_is_allowed(url):
    menu = CLIENT.get(f"{url}/page/policies").json()
    offered = {policy["name"]: policy["description"] for policy in menu["policies"]}
    assert set(offered) == {menu["default"], "block", "retry-then-block", "repair-then-block"}
    assert "mark doubted words" not in offered.values()
    aliases = [model["id"].partition(":")[2] for model in CLIENT.get(f"{url}/v1/models").json()["data"]]
    assert set(aliases) <= {"", *offered}


def test_without_a_threshold_of_its_own_the_profiles_set_the_limit(behind):
    with proxy(behind(threshold=None), policy="block") as url:
        assert ask(url, headers={"X-Guard-Threshold": "0.51"}).status_code == 403
        assert ask(url, headers={"X-Guard-Threshold": "0.5"}).status_code == 200


def test_the_operator_can_allow_more(reading, upstream):
    with proxy(reading, policy="block", allow_loosening=True) as url:
        for headers in ({"X-Guard-Policy": "flag"}, {"X-OpenWebUI-Task": "title_generation"}):
            upstream.script[:] = [WRONG]
            assert SECRET in ask(url, headers=headers).text
        assert ask(url, headers={"X-Guard-Threshold": "1"}).json()["guard"]["threshold"] == 1


def test_only_the_checked_fields_go_out_with_an_answer_that_passed(url, upstream):
    unread = {
        "refusal": SECRET,
        "reasoning_details": [{"text": SECRET}],
        "annotations": [{"title": SECRET}],
        "audio": None,
        "reasoning": SECRET,
        "reasoning_content": "17 * 24 = 408.",
    }
    logprobs = {"content": None, "refusal": [{"token": SECRET}]}
    choice = {"delta": {"content": RIGHT} | unread, "finish_reason": "stop", "text": SECRET, "logprobs": logprobs}
    choice |= {"stop_sequence": SECRET, "stop_reason": SECRET}
    chunk = {"choices": [choice], "usage": {"total_tokens": 5, "draft": SECRET}, "__verbose": SECRET}
    for way in WAYS:
        upstream.script[:] = [sse(chunk)]
        reply = ask(url, way)
        assert RIGHT in reply.text, way
        assert SECRET not in reply.text, way


def test_only_the_checked_fields_go_out_with_a_call_that_passed(url, upstream):
    tools = [
        {"type": "function", "function": {"name": "add", "parameters": {"properties": {"a": {"type": "integer"}}}}}
    ]
    function = {"name": "add", "arguments": '{"a": 17}'}
    call = {"index": 0, "id": "c", "type": "function", "function": function | {"raw": SECRET}, "thought": SECRET}
    second = {"name": SECRET, "arguments": "{}"}
    upstream.script[:] = [sse(delta("tool_calls", tool_calls=[call], function_call=second, refusal=SECRET))]
    reply = ask(url, tools=tools)
    assert reply.json()["choices"][0]["message"]["tool_calls"] == [
        {"id": "c", "type": "function", "function": function}
    ]
    assert SECRET not in reply.text


@pytest.mark.parametrize(
    ("failure", "status"),
    [
        (raw({"error": {"code": 500, "message": f"Failed to parse input: {SECRET}"}}, 500), 502),
        (raw({"error": {"code": "tool_use_failed", "failed_generation": SECRET}}, 400), 400),
        (sse(delta(content="It"), {"error": f"error parsing tool call: raw='{SECRET}'"}), 502),
        (raw(SECRET, kind="text/plain"), 502),
    ],
    ids=["llama.cpp", "failed_generation", "in a stream", "no JSON"],
)
def test_an_error_keeps_its_status_and_only_the_log_of_text_has_its_message(url, upstream, failure, status):
    log, handler = logging.getLogger("rfs_guardrail.text"), BufferingHandler(100)
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        for way in WAYS:
            upstream.script[:] = [failure] * 3
            reply = ask(url, way)
            assert reply.status_code == status
            assert SECRET not in reply.text
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
    assert SECRET in handler.buffer[-1].getMessage()


def test_an_error_in_a_later_attempt_is_withheld_from_the_details(url, upstream):
    upstream.script[:] = [WRONG, raw({"error": f"Failed to parse input: {SECRET}"}, 500)]
    reply = ask(url, headers={"X-Guard-Details": "on"}, model="writer:retry-then-block")
    assert "HTTP 500" in reply.json()["guard"]["error"]
    assert SECRET not in reply.text


def test_a_full_context_and_a_server_that_is_down_are_still_named(url, upstream, model, tokenizer):
    upstream.script[:] = [raw({"error": f"{SECRET}: the request exceeds the available context size"}, 400)]
    assert "exceeds the available context size" in ask(url).text
    down = Guard(model, tokenizer, upstream=Upstream(f"http://127.0.0.1:{closed_port()}/v1", retries=0))
    with proxy(down, policy="block") as other:
        assert "Cannot reach" in ask(other).text


@pytest.fixture
def no_evidence(monkeypatch):
    """Whatever is not flagged gets a verdict with two unchecked claims."""
    score = Batcher.ascore

    async def scored(*arguments):
        found = await score(*arguments)
        return [one if one.verdict.status == "flagged" else one._replace(verdict=without_evidence()) for one in found]

    monkeypatch.setattr(Batcher, "ascore", scored)


def test_an_answer_without_evidence_is_withheld_with_its_claims(url, upstream, no_evidence):
    for way in WAYS:
        upstream.script[:] = [{"content": RIGHT, "reasoning": ""}]
        reply = ask(url, way, {"X-Guard-Details": "on"})
        assert "no_evidence" in reply.text
        assert "1987" not in reply.text
        assert RIGHT not in reply.text


def test_the_operator_can_deliver_answers_without_evidence(reading, upstream, no_evidence):
    with proxy(reading, policy="retry-then-block", on_unscored="flag", max_attempts=2) as url:
        upstream.script[:] = [{"content": RIGHT, "reasoning": ""}, WRONG, WRONG]
        delivered = ask(url).json()["choices"][0]["message"]["content"]
        assert delivered.startswith(f"{RIGHT}\n\n> **rfs-guard: not fully checked.** 2 of 3 claims")
        assert ask(url).json()["guard"]["blocked"]
        metrics = CLIENT.get(f"{url}/metrics").text
    assert 'cause="no_evidence",status="unscored"} 1.0' in metrics
    assert 'status="passed"' not in metrics


def test_a_refusal_that_does_not_pass_is_named_as_a_refusal(reading, upstream):
    with proxy(reading, policy="block") as url:
        for way in WAYS:
            upstream.script[:] = [sse(delta("stop", refusal=WRONG["content"]))]
            reply = ask(url, way)
            assert "The model declined to answer" in reply.text
            assert SECRET not in reply.text


def test_a_refusal_that_is_delivered_keeps_its_words(reading, upstream):
    refusal = "Sorry, I can't help with that."
    with proxy(reading, policy="block", on_unscored="flag") as url:
        for way in WAYS:
            upstream.script[:] = [sse(delta("stop", refusal=refusal))]
            assert refusal in ask(url, way).text
        upstream.script[:] = [sse(delta("stop", refusal=refusal))]
        message = json.loads(ask(url).text)["choices"][0]["message"]
    assert message == {"role": "assistant", "content": None, "refusal": refusal}
