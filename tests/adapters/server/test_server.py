"""The proxy, as the official client and chat UIs use it."""

import json

import httpx
import openai
import pytest
import tiny
from helpers import QUESTION, RESPONSE
from markdown_it import MarkdownIt
from servers import delta, proxy, raw, sse

from rfs_guardrail import Guard, Settings, Verdict

ASK = {"model": "writer", "messages": [{"role": "user", "content": QUESTION}]}
TOOLS = [{"type": "function", "function": {"name": "add", "parameters": {"properties": {"a": {"type": "integer"}}}}}]
NOTE = "\n\n> **rfs-guard: "


def client_of(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)


def complete(url, stream, **request):
    """The completion as the client puts it together, and the verdict."""
    completions = client_of(url).chat.completions
    if not stream:
        completion = completions.create(**ASK | request)
        return completion, completion.model_extra.get("guard")
    state = openai.lib.streaming.chat.ChatCompletionStreamState()
    chunks = list(completions.create(**ASK | request, stream=True, stream_options={"include_usage": True}))
    for chunk in chunks:
        state.handle_chunk(chunk)
        assert not any(c.delta.content and c.delta.model_extra.get("reasoning_content") for c in chunk.choices)
    assert len({chunk.id for chunk in chunks}) == 1
    return state.current_completion_snapshot, chunks[-1].model_extra.get("guard")


both = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


@both
@pytest.mark.parametrize("path", ["/v1", "/api"])
def test_a_reply_carries_the_verdict_of_its_text(behind, server, stream, path):
    guard = behind(path, threshold=1)
    with proxy(guard) as url:
        completion, verdict = complete(url, stream, extra_body={"mirostat": 2})
    (choice,) = completion.choices
    thought = choice.message.model_extra["reasoning_content"]
    assert (choice.message.content, choice.finish_reason, completion.usage.total_tokens) == ("It is 42.", "stop", 15)
    assert Verdict.model_validate(verdict) == guard.score(QUESTION, "It is 42.", reasoning=thought, model="writer")
    assert (server.requests[0]["mirostat"], "Authorization" in server.headers[0]) == (2, False)


@both
def test_unknown_fields_of_a_reply_pass_through(behind, server, stream):
    logprobs = {"content": [{"token": "42", "logprob": -1.0, "bytes": None, "top_logprobs": []}]}
    choice = {"message": {"content": "42"}, "finish_reason": "stop", "logprobs": logprobs, "stop_reason": 7}
    server.script.append(raw({"id": "own", "choices": [choice], "timings": {"ms": 3}}))
    with proxy(behind()) as url:
        completion, _ = complete(url, stream)
    assert (completion.id, completion.timings, completion.choices[0].stop_reason) == ("own", {"ms": 3}, 7)
    assert completion.choices[0].logprobs.content[0].token == "42"


@both
def test_a_note_is_inert_markdown_and_is_stripped_from_history(behind, server, stream):
    answer = "<img src=x onerror=alert(1)> [a](http://x.test) ![b](x) www.x.test\n```\ncode"
    server.script.append({"content": answer})
    with proxy(behind()) as url:
        content = complete(url, stream)[0].choices[0].message.content
        history = [*ASK["messages"], {"role": "assistant", "content": content}, {"role": "user", "content": NOTE}]
        complete(url, stream, messages=history)
    quote = MarkdownIt().render(content).rpartition("<blockquote>")[2]
    assert content.startswith(answer)
    assert "<strong>rfs-guard: doubted." in quote
    assert not any(tag in quote for tag in ("<img", "<a ", "<code"))
    assert [turn["content"] for turn in server.requests[1]["messages"][1:]] == [f"{answer}\n```", NOTE]


@both
@pytest.mark.parametrize("alias", ["", ":retry-then-block"])
def test_a_tool_call_passes_unchanged(behind, stream, alias):
    asked = [{"role": "user", "content": "Add 3."}]
    with proxy(behind()) as url:
        completion, verdict = complete(url, stream, tools=TOOLS, model=f"writer{alias}", messages=asked)
    message = completion.choices[0].message
    assert (message.content or None, message.tool_calls[0].function.arguments) == (None, '{"a": 3}')
    assert (verdict["status"], verdict["kind"]) == ("passed", "tool_call")


def test_tool_calls_in_pieces_are_put_together(behind, server):
    parts = [{"index": 0, "id": "c", "type": "function", "function": {"name": "add", "arguments": ""}}]
    parts += [{"index": 0, "function": {"arguments": text}} for text in ('{"a"', ": 1}")]
    server.script.append(sse(*(delta(tool_calls=[part]) for part in parts), delta("tool_calls")))
    with proxy(behind(), policy="block") as url:
        (call,) = complete(url, True, tools=TOOLS)[0].choices[0].message.tool_calls
    assert (call.id, call.function.name, call.function.arguments) == ("c", "add", '{"a": 1}')


def test_json_gets_no_note(behind, server):
    server.script += [{"content": '{"a": 1}'}, {"content": '"cut'}]
    with proxy(behind()) as url:
        assert complete(url, True)[0].choices[0].message.content == '{"a": 1}'
        assert complete(url, True, response_format={"type": "json_object"})[0].choices[0].message.content == '"cut'


@both
def test_several_choices_each_get_a_verdict(behind, server, stream):
    two = [delta(index=1, content="It is"), delta("stop", content="42"), delta("length", index=1)]
    server.script += [sse(*two), {"content": "It is 42."}]
    with proxy(behind(threshold=1), highlights=False) as url:
        chunks = httpx.post(f"{url}/v1/chat/completions", json=ASK | {"n": 3, "stream": stream}).text
    events = [json.loads(line.removeprefix("data: ")) for line in chunks.split("\n\n") if "{" in line]
    choices = [choice for event in events for choice in event["choices"]]
    texts = [
        "".join((c.get("message") or c["delta"]).get("content", "") for c in choices if c["index"] == i)
        for i in range(3)
    ]
    assert (texts, [request["n"] for request in server.requests]) == (["42", "It is", "It is 42."], [3, 1])
    assert [choice["guard"]["status"] for choice in choices if "guard" in choice] == ["passed", "unscored", "passed"]
    assert events[-1]["guard"]["status"] == "unscored"


@both
def test_a_rejected_attempt_is_never_sent(behind, server, stream):
    server.script += [{"content": "Rejected", "finish": "length"}, {"content": "Kept"}]
    with proxy(behind(threshold=1), max_attempts=2) as url:
        request = ASK | {"stream": stream, "temperature": 0}
        text = httpx.post(f"{url}/v1/chat/completions", json=request, headers={"X-Guard-Policy": "retry"}).text
    assert ("Rejected" in text, "Kept" in text, '"total_tokens": 30' in text) == (False, True, True)
    assert [request["temperature"] for request in server.requests] == [0, 0.7]


@both
def test_a_blocked_answer_is_withheld_whole(behind, server, stream):
    server.script.append({"content": "It is 48."})
    with proxy(behind()) as url:
        completion, verdict = complete(url, stream, model="writer:block", extra_headers={"X-Guard-Details": "on"})
    assert (completion.choices[0].finish_reason, verdict["blocked"]) == ("content_filter", True)
    assert not any(text in completion.model_dump_json() + json.dumps(verdict) for text in ("It is 48", "sevens"))


def test_background_calls_are_unguarded(behind, server):
    server.models = ["qwen3:8b"]
    with proxy(behind(), policy="block", allow_loosening=True) as url:
        names = [model.id for model in client_of(url).models.list()]
        others = "flag retry repair trim retry-then-trim repair-then-trim retry-then-block repair-then-block"
        others += " shadow unguarded"
        assert names == [f"qwen3:8b{end}" for end in ("", *(f":{name}" for name in others.split()))]
        for request in (
            {"model": names[-1]},
            {"model": names[0], "extra_headers": {"X-OpenWebUI-Task": "tags_generation"}},
        ):
            completion, verdict = complete(url, False, **request)
            assert (completion.choices[0].message.content, verdict) == ("It is 42.", None)
    assert [request["model"] for request in server.requests] == ["qwen3:8b"] * 2
    with proxy(behind(), policy="block", fixed_policy=True) as url, pytest.raises(openai.PermissionDeniedError):
        complete(url, False, model="writer:unguarded")


@both
def test_an_upstream_that_fails_gives_an_error_and_no_verdict(behind, server, stream):
    server.script += [raw("<html>", 200, "text/html"), raw({"error": "boom"}, 500), raw({"error": "too long"}, 400)]
    server.script.append(sse(delta(content="It"), {"error": {"message": "out of memory"}}))
    with proxy(behind()) as url:
        for status, message in (
            (502, "not a chat"),
            (502, "boom"),
            (400, "too long"),
            (None if stream else 502, "memory"),
        ):
            with pytest.raises(openai.APIError, match=message) as caught:
                complete(url, stream)
            assert getattr(caught.value, "status_code", None) == status


def test_an_image_is_answered_but_not_checked(behind):
    parts = [{"type": "text", "text": "What?"}, {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA"}}]
    with proxy(behind(threshold=1)) as url:
        completion, verdict = complete(url, False, messages=[{"role": "user", "content": parts}])
    assert completion.choices[0].message.content.startswith(f"It is 42.{NOTE}could not check")
    assert verdict["status"] == "unscored"


@both
def test_in_process(lenient, tokenizer, monkeypatch, stream):
    tiny.script(monkeypatch, tokenizer, RESPONSE)
    with proxy(lenient) as url:
        completion, verdict = complete(url, stream, n=2)
        cut, _ = complete(url, stream, max_tokens=5)
    expected = lenient.generate(QUESTION)
    assert [choice.message.content for choice in completion.choices] == [expected.answer] * 2
    assert (verdict["risk"], cut.choices[0].finish_reason) == (pytest.approx(expected.verdict.risk), "length")


@both
def test_in_process_tools(model, monkeypatch, stream):
    tokenizer = tiny.tokenizer("{% if tools %}<tool_call>{{ tools | tojson }}{% endif %}" + tiny.TEMPLATE)
    tiny.script(
        monkeypatch, tokenizer, '<tool_call>\n{"name": "add", "arguments": {"a": 1}}\n</tool_call>', "It is 42."
    )
    with proxy(Guard(model, tokenizer, settings=Settings(threshold=1))) as url:
        (choice,) = complete(url, stream, tools=TOOLS)[0].choices
        call = choice.message.tool_calls[0].model_dump(exclude_none=True)
        turns = [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": "42"},
        ]
        completion, verdict = complete(url, stream, tools=TOOLS, messages=ASK["messages"] + turns)
    assert (choice.finish_reason, call["function"]["arguments"]) == ("tool_calls", '{"a": 1}')
    assert (completion.choices[0].message.content, verdict["status"]) == ("It is 42.", "passed")


def test_nothing_unchecked_gets_past_block(behind, server):
    verbose = {
        "choices": [{"message": {"content": "Secret"}, "finish_reason": "stop"}],
        "__verbose": {"content": "Secret"},
    }
    server.script += [raw(verbose), {"content": "Secret, as in:\n<tool_call>\nso"}]
    with proxy(behind(), policy="block") as url:
        for _ in range(2):
            assert "Secret" not in httpx.post(f"{url}/v1/chat/completions", json=ASK).text


def test_a_note_stands_outside_reasoning_that_was_cut_off(behind, server):
    server.script += [{"reasoning": "", "content": "<think>First take 17", "finish": "length"}, {"content": "a\ud800"}]
    with proxy(behind()) as url:
        assert f"17\n</think>{NOTE}could not check" in complete(url, True)[0].choices[0].message.content
        assert complete(url, False)[1]["cause"] == "bad_record"
