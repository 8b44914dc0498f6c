"""The callback handler, the chat model and the middleware, with real clients."""

import asyncio
import io
import operator
from functools import reduce

import pytest
import tiny
import torch
from helpers import QUESTION, read_rows
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache
from langchain_core.language_models import FakeListLLM
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage
from langchain_deepseek import ChatDeepSeek
from langchain_huggingface import ChatHuggingFace, HuggingFacePipeline
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI
from pydantic import BaseModel
from rfs_guardrail.adapters.langchain import GuardCallbackHandler, GuardedChatModel, GuardMiddleware
from rich.console import Console
from servers import scripted
from transformers import pipeline

from rfs_guardrail import (
    Block,
    BlockedError,
    Flag,
    Guard,
    InputError,
    Reporter,
    Retry,
    Settings,
    Verdict,
    guard,
    last_result,
)

BAD, GOOD = "<think>Rejected", "<think>Six sevens.</think>\n\n42"
TOOL_TEMPLATE = "{% if tools %}{{ tools | tojson }} <tool_call>\n{% endif %}" + tiny.TEMPLATE


class Number(BaseModel):
    value: int


def multiply(a: int, b: int) -> int:
    """Multiplies."""
    return a * b


def clients(server):
    return {
        "deepseek": ChatDeepSeek(model="m", base_url=server.url, api_key="none", temperature=0, seed=1),
        "ollama": ChatOllama(model="m", base_url=server.url, reasoning=True, temperature=0, seed=1),
        "openai": ChatOpenAI(model="m", base_url=server.url, api_key="none"),
        "silent ollama": ChatOllama(model="m", base_url=server.url),
    }


async def listed(stream):
    return [item async for item in stream]


WAYS = {
    "invoke": lambda model, question="Q": model.invoke(question),
    "ainvoke": lambda model, question="Q": asyncio.run(model.ainvoke(question)),
    "stream": lambda model, question="Q": reduce(operator.add, model.stream(question)),
    "astream": lambda model, question="Q": reduce(operator.add, asyncio.run(listed(model.astream(question)))),
}


def blocks(message):
    return [(block["type"], block[block["type"]].strip()) for block in message.content_blocks]


def test_the_handler_reports_logs_and_can_raise(strict, tmp_path):
    log, results, console = tmp_path / "audit.jsonl", [], Console(file=io.StringIO())
    handler = GuardCallbackHandler(strict, reporter=Reporter(console), on_result=results.append, audit_log=log)
    scripted(GOOD).with_config(callbacks=[handler]).batch(["A", "B"])
    FakeListLLM(responses=["Seven."]).invoke("A prompt", {"callbacks": [handler]})
    assert [result.answer for result in results] == ["42", "42", "Seven."]
    assert console.file.getvalue().count("flagged, uncalibrated") == 3
    rows = read_rows(log.read_text())
    assert [Verdict.model_validate(row["verdict"]) for row in rows] == list(handler.verdicts)
    assert [v.risk for v in strict.score_batch(rows)] == pytest.approx([v.risk for v in handler.verdicts], abs=1e-3)
    for way in WAYS.values():
        with pytest.raises(BlockedError):
            way(scripted(GOOD).with_config(callbacks=[GuardCallbackHandler(strict, policy=Block())]))


def test_the_handler_refuses_what_it_cannot_do(strict, tmp_path):
    with pytest.raises(InputError, match=r"@guard.*GuardedChatModel or GuardMiddleware"):
        GuardCallbackHandler(strict, policy=Retry() | Block())
    with pytest.raises(InputError, match="Cannot write"):
        GuardCallbackHandler(strict, audit_log=tmp_path / "absent" / "log.jsonl")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("policy", [Flag(), Retry()], ids=["flag", "retry"])
@pytest.mark.parametrize("source", ["inline", "own", "deepseek", "ollama"])
def test_reasoning_blocks_verdict_and_usage(source, policy, way, lenient, server, tokenizer, monkeypatch):
    retries = isinstance(policy, Retry)
    texts = [BAD, GOOD] if retries else [GOOD]
    tiny.script(monkeypatch, tokenizer, *texts)
    server.script += [{"content": "Rejected", "finish": "length"}] * retries + [
        {"content": "42", "reasoning": "Six sevens."}
    ]
    inner = {"inline": scripted(*texts), "own": None}.get(source, clients(server).get(source))
    reply = WAYS[way](GuardedChatModel(lenient, inner, policy=policy), QUESTION)
    assert blocks(reply) == [("reasoning", "Six sevens."), ("text", "42")]
    verdict = Verdict.model_validate(reply.response_metadata["guard"])
    assert (verdict.status, verdict.signals["rfs"] is None) == ("passed", False)
    written = sum(len(tokenizer.encode(text)) if source == "own" else 5 for text in texts)
    assert reply.usage_metadata["output_tokens"] == written
    if retries and server.requests:
        first, second = (request.get("options", request) for request in server.requests)
        assert (first["temperature"], second["temperature"], first["seed"] != second["seed"]) == (0, 0.7, True)


def test_under_flag_tokens_come_first_and_the_verdict_last(strict):
    chunks = list(GuardedChatModel(strict, scripted("A long answer.")).stream("Q"))
    assert [chunk.text for chunk in chunks[:2]] == ["A lo", "ng a"]
    assert ["guard" in chunk.response_metadata for chunk in chunks] == [False] * (len(chunks) - 1) + [True]


def test_no_rejected_token_reaches_events_or_a_blocked_stream(lenient, strict):
    chain = (lambda question: question) | GuardedChatModel(lenient, scripted(BAD, GOOD), policy=Retry())
    events = asyncio.run(listed(chain.astream_events("Q")))
    assert "Reje" not in str(events)
    assert "42" in str(events)
    with pytest.raises(BlockedError):
        next(GuardedChatModel(strict, scripted(GOOD), policy=Block()).stream("Q"))


@pytest.mark.parametrize("wrap", [lambda m: m, lambda m: m.with_retry(), lambda m: m.with_fallbacks([m])])
def test_a_cached_answer_is_retried_afresh_and_left_unchanged(lenient, wrap):
    inner = scripted(BAD, GOOD, cache=InMemoryCache())
    inner.invoke("Q")
    assert GuardedChatModel(lenient, wrap(inner), policy=Retry()).invoke("Q").text == "42"
    assert (inner.invoke("Q").text, inner.invoke("Q").response_metadata) == (BAD, {})


def test_a_reply_that_broke_off_does_not_pass(lenient, server):
    server.script.append({"content": "It is 4", "finish": None})
    reply = WAYS["stream"](GuardedChatModel(lenient, clients(server)["deepseek"]))
    assert reply.response_metadata["guard"]["cause"] == "truncated"


def test_a_tag_inside_json_stays_and_guarded_models_nest(lenient, strict):
    nested = GuardedChatModel(strict, GuardedChatModel(lenient, scripted('{"tag": "a</think>b"}', GOOD)))
    assert nested.invoke("Q").text == '{"tag": "a</think>b"}'
    assert WAYS["stream"](nested).response_metadata["guard"]["status"] == "flagged"


def test_an_image_is_not_passed_unseen(lenient):
    message = HumanMessage([{"type": "text", "text": "What is this?"}, {"type": "image", "url": "data:,"}])
    assert (
        GuardedChatModel(lenient, scripted("A cat.")).invoke([message]).response_metadata["guard"]["status"]
        == "unscored"
    )


@pytest.mark.parametrize(("client", "remedy"), [("openai", "use ChatDeepSeek"), ("silent ollama", "reasoning=True")])
def test_a_client_that_drops_reasoning_is_named_with_the_remedy(client, remedy, lenient, server):
    model = clients(server)[client]
    for guarded in (GuardedChatModel(lenient, model), guard(lenient)(model)):
        with pytest.warns(UserWarning, match=remedy):
            assert guarded.invoke("Q").response_metadata["guard"]["signals"]["rfs"] is None


def test_tool_calls_pass_but_structured_answers_are_checked(strict, lenient, server):
    inner = clients(server)["deepseek"]
    blocking = GuardedChatModel(strict, inner, policy=Retry(2) | Block())
    assert blocking.bind_tools([multiply]).invoke("3 times 3?").tool_calls[0]["args"] == {"a": 3, "b": 3}
    assert len(server.requests) == 1
    for guarded in (
        blocking.with_structured_output(Number),
        guard(strict, policy=Block())(inner.with_structured_output(Number)),
    ):
        with pytest.raises(BlockedError, match="flagged"):
            guarded.invoke("Q")
    both = GuardedChatModel(lenient, inner).with_structured_output(Number, include_raw=True).invoke("What is 1 + 2?")
    assert (both["parsed"], both["raw"].response_metadata["guard"]["status"]) == (Number(value=3), "passed")


def test_tools_structured_output_and_stop_strings_in_process(model, lenient, monkeypatch):
    tokenizer = tiny.tokenizer(TOOL_TEMPLATE)
    call = '<tool_call>\n{"name": "multiply", "arguments": {"a": 6, "b": 7}}\n</tool_call>'
    texts = [
        f"<think>{call}</think>{call}",
        "It is 42.",
        '<think>Hm.</think>{"value": 42}',
        "<think>END</think>42 END 43",
    ]
    tiny.script(monkeypatch, tokenizer, *texts)
    own = GuardedChatModel(Guard(model, tokenizer, settings=Settings(threshold=1)))
    messages = create_agent(own, [multiply]).invoke({"messages": ["Q"]})["messages"]
    assert [message.text for message in messages] == ["Q", "", "42", "It is 42."]
    assert own.with_structured_output(Number).invoke("Q") == Number(value=42)
    assert (
        own.invoke("Q", stop=[" END"]).text == "".join(chunk.text for chunk in own.stream("Q", stop=[" END"])) == "42"
    )
    with pytest.raises(InputError, match="tool parser"):
        GuardedChatModel(lenient).bind_tools([multiply])


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("guarded_by", ["middleware", "model"])
def test_an_agent_streams_its_tool_call_and_the_accepted_answer_once(guarded_by, asynchronous, lenient):
    call = AIMessage("", tool_calls=[{"name": "multiply", "args": {"a": 6, "b": 7}, "id": "1"}])
    model, policy = scripted(call, BAD, "It is 42."), Retry() | Block()
    if guarded_by == "model":
        agent = create_agent(GuardedChatModel(lenient, model, policy=policy), [multiply])
    else:
        agent = create_agent(
            model, [multiply], system_prompt="Be brief.", middleware=[GuardMiddleware(lenient, policy=policy)]
        )
    arguments = {"input": {"messages": [QUESTION]}, "stream_mode": ["messages", "values"]}
    events = asyncio.run(listed(agent.astream(**arguments))) if asynchronous else list(agent.stream(**arguments))
    assert "".join(event[0].text for mode, event in events if mode == "messages") == "42It is 42."
    _, asked, _, answer = events[-1][1]["messages"]
    assert (asked.tool_calls, answer.usage_metadata["output_tokens"]) == (call.tool_calls, 10)
    assert answer.response_metadata["guard"]["claws"]["solutions"] > 0


def test_an_agents_flagged_answer_is_blocked(strict):
    with pytest.raises(BlockedError):
        create_agent(scripted("41"), middleware=[GuardMiddleware(strict, policy=Block())]).invoke({"messages": ["Q"]})


def test_chat_hugging_face_shares_its_weights_and_its_echo_is_removed(small):
    def chat_of(tokens):
        writer = pipeline("text-generation", model=small[0], tokenizer=small[1], max_new_tokens=tokens, do_sample=False)
        return ChatHuggingFace(llm=HuggingFacePipeline(pipeline=writer), tokenizer=small[1])

    chat = chat_of(30)
    shared = Guard(chat, settings=Settings(threshold=1))
    assert shared.scorer.reader.model is small[0]
    messages = [SystemMessage("Never write <think> or </think>."), HumanMessage("What is the capital of France?")]
    assert "Never write" in guard(shared)(chat).invoke(messages).text
    result = last_result()
    assert (result.verdict.status, result.reasoning) == ("passed", "")
    assert "Paris" in result.answer
    assert GuardedChatModel(shared, chat).invoke(messages).text == result.answer
    torch.manual_seed(0)
    guard(shared, policy=Retry(3))(chat_of(14)).invoke("Write a long story about the sea.")
    assert last_result().attempts[0].verdict.cause == "truncated"
    assert len({attempt.answer for attempt in last_result().attempts}) > 1


def test_the_middleware_reports_each_turn_and_a_retry_that_ends_in_a_tool_call(lenient):
    def call(name):
        return AIMessage("", tool_calls=[{"name": "multiply", "args": {"a": 6, "b": 7}, "id": name}])

    results = []
    middleware = GuardMiddleware(lenient, policy=Retry() | Block(), on_result=results.append)
    agent = create_agent(scripted(call("1"), BAD, call("2"), "It is 42."), [multiply], middleware=[middleware])
    assert [message.text for message in agent.invoke({"messages": [QUESTION]})["messages"]] == [
        QUESTION,
        "",
        "42",
        "",
        "42",
        "It is 42.",
    ]
    assert [[attempt.verdict.cause for attempt in result.attempts] for result in results] == [
        [None],
        ["truncated", None],
        [None],
    ]
