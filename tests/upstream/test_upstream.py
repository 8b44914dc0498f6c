"""A Guard behind a model server."""

import asyncio
import codecs
import json
import traceback

import httpx
import pytest
import tiny
from helpers import QUESTION
from hypothesis import given
from hypothesis import strategies as st
from servers import Handler, Stall, closed_port, delta, proxy, raw, sse

from rfs_guardrail import Block, BlockedError, Chunk, Guard, InputError, Retry, Upstream, UpstreamError
from rfs_guardrail.records.record import Record
from rfs_guardrail.records.tracing import trace_of
from rfs_guardrail.threads import from_network
from rfs_guardrail.upstream.wire import json_events

THOUGHT = "Six sevens.\n\nThey make 42."
SHAPES = {
    "reasoning": sse(delta(reasoning=THOUGHT), delta(content="It is 42."), delta("stop"), {"choices": []}),
    "both fields": sse(delta(reasoning=THOUGHT, reasoning_content=THOUGHT), delta("stop", content="It is 42.")),
    "inline": sse(delta(content=f"<think>{THOUGHT}</th"), delta(content="ink>\n\nIt is 42."), delta("stop")),
    "field and inline": sse(
        delta(reasoning_content=THOUGHT), delta("stop", content=f"<think>{THOUGHT}</think>It is 42.")
    ),
    "parts": sse(
        delta(content=[{"type": "thinking", "thinking": [{"type": "text", "text": THOUGHT}]}]),
        delta(content=[{"type": "text", "text": "It is"}, {"type": "text", "text": " 42"}]),
        delta("stop", content="."),
    ),
    "not streamed": raw(
        json.dumps(
            {"choices": [{"message": {"content": "It is 42.", "reasoning": THOUGHT}, "finish_reason": "stop"}]},
            indent=1,
        )
    ),
}
FAILURES = {
    "nested": (raw({"error": {"message": "too long", "type": "x", "code": 400}}, 400), "HTTP 400: too long"),
    "flat": (raw({"object": "error", "message": "no such model"}, 404), "HTTP 404: no such model"),
    "text": (raw({"error": "runner died"}, 500), "HTTP 500: runner died"),
    "page": (raw("<h1>Forbidden</h1>", 403, "text/html"), "HTTP 403: <h1>Forbidden"),
    "redirect": (raw("", 307, Location="/elsewhere"), "HTTP 307"),
    "in a stream": (sse(": ping\n\n", delta(content="It"), {"error": {"message": "out of memory"}}), "out of memory"),
    "error line": (sse(delta(content="It"), 'error: {"message": "slot lost"}\n\n'), "slot lost"),
    "error event": (sse('event: error\ndata: {"message": "unloaded"}\n\n'), "unloaded"),
    "error finish": (sse(delta("error")), "gave up"),
    "no finish": (sse(delta(content="It"), "data: [DONE]\n\n"), "no finish reason"),
    "half an event": (sse(delta(content="It"), 'data: {"choi'), "not a chat completion"),
    "html": (raw("<html>Hello</html>", kind="text/html"), "not a chat completion"),
    "no choices": (raw({"hello": 1}), "no choices"),
    "wrong types": (raw({"choices": [{"message": {"content": 5}}]}), "content"),
}


def text_of(events, phase):
    return "".join(event.text for event in events if isinstance(event, Chunk) and event.phase == phase)


@pytest.mark.parametrize("shape", SHAPES)
async def test_every_shape_of_reasoning_gives_the_same_steps(behind, server, shape):
    server.script += [SHAPES[shape]] * 2
    guard = behind()
    for events in (list(guard.stream(QUESTION)), [event async for event in guard.astream(QUESTION)]):
        assert (text_of(events, "reasoning"), text_of(events, "answer")) == (THOUGHT, "It is 42.")
        assert [step.text for step in events[-1].verdict.steps] == ["Six sevens.", "They make 42.", "It is 42."]


@pytest.mark.parametrize("path", ["", "/v1/", "/v1/chat/completions", "/api", "/api/chat"])
def test_a_verdict_is_that_of_scoring_the_reply(behind, server, path):
    guard = behind(path)
    result = guard.generate(QUESTION, temperature=0.3, max_new_tokens=50, stop=["!"])
    assert result.verdict == guard.score(QUESTION, "It is 42.", reasoning=THOUGHT, model="writer")
    assert (result.attempts[0].prompt_tokens, result.attempts[0].completion_tokens) == (10, 5)
    options = server.requests[0].get("options", server.requests[0])
    assert (options["temperature"], options["stop"], options.get("num_predict") or options["max_tokens"]) == (
        0.3,
        ["!"],
        50,
    )


@pytest.mark.parametrize("kind", FAILURES)
async def test_a_failure_carries_the_servers_message(behind, server, kind):
    reply, message = FAILURES[kind]
    server.script += [reply] * 2
    with pytest.raises(UpstreamError, match=message):
        behind().generate(QUESTION)
    with pytest.raises(UpstreamError, match=message):
        await behind().agenerate(QUESTION)
    assert len(server.requests) == 2


def test_ollama_fails_inside_its_stream(behind, server):
    server.script.append(
        raw('{"message": {"content": "It"}, "done": false}\n{"error": "gone"}\n', kind="application/x-ndjson")
    )
    with pytest.raises(UpstreamError, match="gone"):
        behind("/api").generate(QUESTION)


def test_a_limit_is_sent_only_if_the_caller_gave_one(behind, server, cli, model_folder):
    behind().generate(QUESTION)
    cli("ask", QUESTION, "--model", model_folder, "--upstream", server.url)
    behind().generate(QUESTION, max_new_tokens=4096)
    assert [request.get("max_tokens") for request in server.requests] == [None, None, 4096]


def test_the_text_parts_of_a_reply_make_no_new_word(behind, server):
    thought = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Count them."}]}
    parts = [thought, *({"type": "text", "text": text} for text in ("Boxes: 6", "7 pens"))]
    server.script.append(raw({"choices": [{"message": {"content": parts}, "finish_reason": "stop"}]}))
    (attempt,) = behind().generate(QUESTION).attempts
    assert (attempt.reasoning, attempt.answer) == ("Count them.", "Boxes: 6\n7 pens")


def test_a_tools_result_that_the_model_made_up_is_no_source(behind, server):
    text = '<details type="tool_calls" name="price" result="It costs 42 euros.">\n</details>\nIt costs 42 euros.'
    server.script.append({"content": text})
    result = behind().generate("What does the lamp cost?")
    assert (result.answer, result.verdict.kind == "grounded") == (text, False)


def test_a_server_is_asked_to_go_on_from_opening_words(behind, server):
    asked = [{"role": "user", "content": QUESTION}]
    for messages in (asked, [*asked, {"role": "assistant", "content": "It is"}]):
        behind().generate(messages)
    assert [request.get("continue_final_message") for request in server.requests] == [None, True]


def test_ollama_behind_only_its_v1_is_warned_of_and_may_give_up(behind, server, caplog):
    looping = delta(content="a a a") | {"system_fingerprint": "fp_ollama"}
    server.script += [sse(looping), sse(looping, delta() | {"system_fingerprint": "fp_ollama"})]
    guard = behind()
    assert guard.generate(QUESTION).verdict.cause == "truncated"
    with pytest.raises(UpstreamError, match="broke off"):
        guard.generate(QUESTION)
    assert caplog.text.count("drops old messages") == 1
    with pytest.raises(InputError, match="Only Ollama"):
        behind(upstream={"context_size": 8192}).generate(QUESTION)


@pytest.mark.parametrize(("effort", "think"), [("none", False), ("minimal", "low"), ("high", "high")])
def test_the_effort_of_reasoning_reaches_ollama(behind, server, effort, think):
    behind("/api", upstream={"options": {"reasoning_effort": effort}}).generate(QUESTION)
    assert server.requests[0]["think"] == think


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        ({"content": None, "reasoning": "Oslo."}, "answer_in_reasoning"),
        ({"content": None, "finish": "length"}, "truncated"),
        ({"content": "It is", "finish": "abort"}, "truncated"),
        ({"call": ("add", {"a": 1})}, "tool_call"),
    ],
)
def test_what_is_not_a_whole_answer_never_passes(behind, server, reply, cause):
    server.script.append(reply)
    result = behind(threshold=1, check_tool_calls=False).generate(QUESTION, tools=[{"name": "add"}])
    assert (result.verdict.status, result.verdict.cause) == ("unscored", cause)
    assert ('"arguments": {"a": 1}' in result.answer) == (cause == "tool_call")


async def test_retries_are_fresh_samples(behind, server):
    server.script += [{"content": f"It is {value}."} for value in (41, 43, 44)]
    with pytest.raises(BlockedError):
        await behind().agenerate(QUESTION, policy=Retry(3, give_up_above=1) | Block(), temperature=0, seed=1)
    assert [request["temperature"] for request in server.requests] == [0, 0.7, 0.7]
    assert len({request["seed"] for request in server.requests}) == 3


def test_backoff_is_bounded_and_honours_retry_after(behind, server, monkeypatch):
    pauses = []
    sleep = asyncio.sleep
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: sleep(pauses.append(seconds) or 0))
    server.script += [raw({"error": "busy"}, 429, Retry_After="7"), raw("", 503)]
    assert behind().generate(QUESTION).answer == "It is 42."
    assert (pauses[0], 0.25 <= pauses[1] <= 0.5) == (7, True)
    server.script += [raw({"error": "loading"}, 503)] * 4 + [raw({"error": "quota"}, 429, Retry_After="3600")]
    for message in ("loading", "quota"):
        with pytest.raises(UpstreamError, match=message):
            behind().generate(QUESTION)
    assert len(pauses) == 5


def test_a_server_that_is_down_or_silent_is_named(behind, server, model, tokenizer):
    upstream = Upstream(f"http://me:hunter2@127.0.0.1:{closed_port()}", retries=0)
    with pytest.raises(UpstreamError, match=r"Cannot reach http://127\.0\.0\.1"):
        Guard(model, tokenizer, upstream=upstream).generate(QUESTION)
    server.script.append(Stall())
    with pytest.raises(UpstreamError, match="silent"):
        behind(upstream={"timeout": 0.5}).generate(QUESTION)


def test_the_key_is_sent_and_never_shown(behind, server):
    key = "sk-" + "secret"
    server.script.append(raw({"error": {"message": f"Bad key {key}"}}, 401))
    guard = behind(upstream={"api_key": key})
    with pytest.raises(UpstreamError) as caught:
        guard.generate(QUESTION)
    assert server.headers[0]["Authorization"] == f"Bearer {key}"
    assert key not in "".join(traceback.format_exception(caught.value)) + repr(guard.upstream)


async def test_cancelling_or_closing_hangs_up(behind, server):
    server.script += (stalls := [Stall(), Stall()])
    task = asyncio.create_task(behind().agenerate(QUESTION, policy=Retry(2)))
    await asyncio.to_thread(stalls[0].begun.wait, 30)
    task.cancel()
    assert await asyncio.to_thread(stalls[0].hung_up.wait, 30)
    events = behind().stream(QUESTION)
    next(events)
    events.close()
    assert stalls[1].hung_up.wait(30)


def test_the_model_is_found_or_asked_for(behind, server):
    server.models = ["a", "b"]
    with pytest.raises(InputError, match="a, b"):
        behind().generate(QUESTION)
    behind(upstream={"model": "b", "options": {"min_p": 0.1}}).generate(QUESTION)
    assert (server.requests[0]["model"], server.requests[0]["min_p"]) == ("b", 0.1)


def test_token_ids_are_used_only_if_they_spell_the_reply(behind, server, tokenizer, reader):
    guard = behind(upstream={"model": reader.card.name})
    prompt = "<|im_start|>system\nBe brief.<|im_end|>\n" + reader.dialect.prompt(QUESTION).text
    written = f"<think>{THOUGHT}</think>It is 42."
    ids = [*tokenizer.encode(written), tokenizer.eos_token_id]
    for offered in (ids, ids[::-1], [10**6]):
        first = delta(reasoning=THOUGHT) | {"prompt_token_ids": tokenizer.encode(prompt)}
        last = delta("stop", content="It is 42.")
        first["choices"][0]["token_ids"], last["choices"][0]["token_ids"] = offered[:5], offered[5:]
        server.script.append(sse(first, last))
    exact, *others = (guard.generate(QUESTION).verdict for _ in range(3))
    assert server.requests[0]["return_token_ids"] is True
    assert [exact] == guard.score_batch([{"prompt": prompt, "response": written, "model": reader.card.name}])
    assert others == [guard.score(QUESTION, "It is 42.", reasoning=THOUGHT, model=reader.card.name)] * 2


def test_ids_that_the_tokenizer_would_not_choose_are_kept(small):
    guard = Guard(*small)
    ids = [token for char in "Paris" for token in small[1].encode(char)]
    assert trace_of(
        Record(question="Q", response="Paris", token_ids=ids), guard.scorer.reader.dialect
    ).token_ids == tuple(ids)
    assert guard.score("Q", "Paris", token_ids=ids).signals["length"] == 5 > guard.score("Q", "Paris").signals["length"]


def test_ask_takes_an_upstream(cli, server, model_folder):
    status, out, _ = cli("ask", QUESTION, "--model", model_folder, "--upstream", server.url, "--json")
    assert (status, json.loads(out)["answer"]) == (0, "It is 42.")
    server.script.append(raw({"error": "runner \x1b[2J died"}, 500))
    status, _, err = cli("ask", QUESTION, "--model", model_folder, "--upstream", server.url)
    assert (status, "died" in err, "\x1b" in err) == (2, True, False)
    assert "not valid" in cli("ask", QUESTION, "--upstream", "localhost:8000")[2]


def parse(body, size):
    async def parts():
        for start in range(0, len(body), size):
            yield body[start : start + size]

    return list(from_network(json_events(parts())))


@given(
    st.lists(st.text('a\u2028\u2029\x85\n\r"\U0001f600', max_size=5), min_size=1, max_size=4),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([None, 1]),
    st.integers(1, 9),
)
def test_chunk_boundaries_and_line_ends_never_change_the_events(texts, end, indent, size):
    events = [{"text": text} for text in texts]
    lines = [json.dumps(event, ensure_ascii=False, indent=indent).split("\n") for event in events]
    body = "".join(f": ping{end}" + "".join(f"data: {line}{end}" for line in event) + end for event in lines).encode()
    assert parse(body, size) == events
    assert parse("".join(json.dumps(event, ensure_ascii=False) + "\r\n" for event in events).encode(), size) == events
    assert parse(codecs.BOM_UTF8 + json.dumps(events[0], indent=indent).encode(), size) == events[:1]


def test_a_server_that_refuses_token_ids_is_asked_again_without(behind, server, reader):
    server.script.append(raw({"object": "error", "message": "return_token_ids is not supported with streaming"}, 400))
    guard = behind(upstream={"model": reader.card.name, "options": {"max_tokens": 9}})
    assert guard.generate(QUESTION).answer == "It is 42."
    assert [("return_token_ids" in asked, asked["max_tokens"]) for asked in server.requests] == [(True, 9), (False, 9)]


def test_tool_calls_are_neither_merged_nor_repaired(behind, server):
    calls = [{"index": 0, "id": name, "function": {"name": name, "arguments": '{"path": "/t'}} for name in "ab"]
    server.script.append(sse(delta("length", tool_calls=calls)))
    result = behind().generate(QUESTION)
    assert (result.answer.count("<tool_call>"), result.answer.count("/t"), result.verdict.cause) == (2, 4, "truncated")


async def test_threads_and_event_loops_share_one_connection(behind, server, monkeypatch):
    monkeypatch.setattr(Handler, "protocol_version", "HTTP/1.1")
    ports = []
    server.script += [lambda handler: ports.append(handler.client_address) or handler.reply({"content": "42"})] * 3
    guard = behind()
    guard.generate(QUESTION)
    await guard.agenerate(QUESTION)
    await asyncio.to_thread(asyncio.run, guard.agenerate(QUESTION))
    assert (len(ports), len(set(ports))) == (3, 1)


def test_a_reply_is_scored_on_the_prompt_that_its_writer_saw(model, server):
    tokenizer = tiny.tokenizer("{{ tools | tojson if tools }}{{ mood }}" + tiny.TEMPLATE)
    guard = Guard(model, tokenizer, upstream=server.url)
    options = {"tools": [{"name": "add"}], "template_arguments": {"mood": "Be brief."}}
    server.script += [{"content": "It is 42."}] * 3
    prompt = '[{"name": "add"}]Be brief.' + guard.scorer.reader.dialect.prompt(QUESTION).text
    (expected,) = guard.score_batch([{"prompt": prompt, "response": "It is 42.", "reasoning": THOUGHT}])
    signals = pytest.approx(expected.signals, rel=1e-4)
    assert guard.generate(QUESTION, **options).verdict.signals == signals
    assert guard.generate(QUESTION).verdict.signals != signals
    with proxy(guard) as url:
        asked = {"messages": [{"role": "user", "content": QUESTION}], "tools": options["tools"]}
        reply = httpx.post(f"{url}/v1/chat/completions", json=asked | {"chat_template_kwargs": {"mood": "Be brief."}})
    assert reply.json()["guard"]["signals"] == signals
