"""Clients of the Guard's own upstream ask for log-probabilities and reasoning without being told to."""

import asyncio

import pytest
from langchain.agents import create_agent
from langchain_deepseek import ChatDeepSeek
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI
from openai import BadRequestError
from rfs_guardrail.adapters.langchain import GuardedChatModel, GuardMiddleware
from servers import raw

from rfs_guardrail import Guard, guard, last_result

pytestmark = pytest.mark.filterwarnings("ignore:ChatOpenAI drops", "error:ChatOllama drops")
ASKED = "Who wrote Emma?"
ADD = {"name": "add", "description": "Add.", "parameters": {"type": "object", "properties": {}}}


async def listed(stream):
    return [chunk async for chunk in stream]


CALLS = {
    "invoke": lambda model: model.invoke(ASKED),
    "ainvoke": lambda model: asyncio.run(model.ainvoke(ASKED)),
    "stream": lambda model: list(model.stream(ASKED)),
    "astream": lambda model: asyncio.run(listed(model.astream(ASKED))),
}
WAYS = {"decorator": lambda checker, chat: guard(checker)(chat), "chat model": GuardedChatModel}


def deepseek(server, **settings):
    return ChatDeepSeek(model="writer", base_url=f"{server.url}/v1", api_key="none", max_retries=0, **settings)


def sent(server, *names):
    return [tuple(map(request.get, names)) for request in server.requests]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("way", WAYS)
def test_the_first_call_asks_and_the_callers_model_stays_as_it_is(server, behind, way, call):
    chat = ChatOllama(model="writer", base_url=server.url)
    CALLS[call](WAYS[way](behind("/api", examiner=None), chat))
    assert last_result().reasoning
    assert not last_result().verdict.missing_evidence
    chat.invoke(ASKED)
    assert sent(server, "logprobs", "top_logprobs", "think") == [(True, 5, True), (None, None, None)]


def test_an_agents_model_asks_too(server, behind):
    create_agent(deepseek(server), middleware=[GuardMiddleware(behind(examiner=None))]).invoke({"messages": [ASKED]})
    assert sent(server, "logprobs", "top_logprobs") == [(True, 5)]


@pytest.mark.parametrize("call", CALLS)
def test_a_refused_setting_is_left_out_from_then_on(server, behind, call):
    unthinking = {"content": "It is 42.", "reasoning": ""}
    server.script += [raw({"error": '"writer" does not support thinking'}, 400), unthinking, unthinking]
    checker = behind("/api", examiner=None)
    for _ in range(2):
        CALLS[call](guard(checker)(ChatOllama(model="writer", base_url=server.url)))
        assert last_result().answer == "It is 42."
    assert sent(server, "logprobs", "think") == [(True, True), (True, None), (True, None)]


def test_a_stream_with_tools_asks_under_llama_cpps_own_name(server, behind):
    server.script.append(raw({"error": {"message": "logprobs is not supported with tools + stream"}}, 400))
    list(guard(behind(examiner=None))(deepseek(server).bind_tools([ADD])).stream(ASKED))
    assert sent(server, "logprobs", "n_probs") == [(True, None), (None, 5)]


def test_an_error_of_another_cause_is_raised_and_not_held_against_the_settings(server, behind):
    server.script += [raw({"error": {"message": "bad"}}, 400)] * 2
    guarded = guard(behind(examiner=None))(deepseek(server))
    with pytest.raises(BadRequestError):
        guarded.invoke(ASKED)
    guarded.invoke(ASKED)
    assert sent(server, "logprobs") == [(True,), (None,), (True,)]


def test_the_users_own_settings_stand(server, behind):
    checker = behind(examiner=None)
    guard(checker)(ChatOllama(model="writer", base_url=server.url, reasoning=False, logprobs=False)).invoke(ASKED)
    guard(checker)(deepseek(server).bind(logprobs=True, top_logprobs=9)).invoke(ASKED)
    guard(behind(examiner=None, upstream={"options": {"logprobs": False}}))(deepseek(server)).invoke(ASKED)
    expected = [(False, None, False), (True, 9, None), (None, None, None)]
    assert sent(server, "logprobs", "top_logprobs", "think") == expected


def test_another_servers_client_is_left_alone_and_the_verdict_names_the_setting(model, tokenizer, server, upstream):
    chat = ChatOpenAI(model="writer", base_url=server.url, api_key="none")
    guard(Guard(model, tokenizer, upstream=upstream.url, examiner=None))(chat).invoke(ASKED)
    assert sent(server, "logprobs") == [(None,)]
    assert "logprobs=True and top_logprobs=5" in last_result().verdict.missing_evidence_note
