"""Clients of the Guard's own upstream ask for log-probabilities and reasoning unprompted, and streams weigh them."""

import asyncio
import json
import math
import re

import pytest
from examiners import ScriptedExaminer, statement_in
from langchain.agents import create_agent
from langchain_core.output_parsers import StrOutputParser
from langchain_deepseek import ChatDeepSeek
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI
from openai import BadRequestError
from rfs_guardrail.adapters.langchain import GuardedChatModel, GuardMiddleware
from servers import delta, raw, sse

from rfs_guardrail import Guard, Repair, Trim, guard, last_result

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


WHO = "Who built the old mill?"
FACT = "The old mill was built by Harlow."
MORE = " It still stands there."


def tokens_of(text, *, guesses=False):
    """The writer is sure of each word, unless it guesses the name among 30 others."""
    for word in re.findall(r" ?\w+|\.", text):
        token = {"token": word, "logprob": -math.log(30) if guesses and word == " Harlow" else -0.001}
        yield token | {"top_logprobs": [token] * (5 if token["logprob"] < -1 else 1)}


def writing(answer, reasoning=()):
    """A streamed reply with these tokens, in the protocol that the client speaks."""

    def reply(handler):
        is_ollama = handler.path == "/api/chat"
        thoughts = [("thinking" if is_ollama else "reasoning_content", token) for token in reasoning]
        events = []
        for field, token in [*thoughts, *(("content", token) for token in answer)]:
            message = {"role": "assistant", "content": "", field: token["token"]}
            if is_ollama:
                events.append({"message": message, "logprobs": [token], "done": False})
            else:
                events.append({"choices": [{"index": 0, "delta": message, "logprobs": {"content": [token]}}]})
        if is_ollama:
            events.append({"message": {"role": "assistant", "content": ""}, "done": True, "done_reason": "stop"})
            raw("\n".join(map(json.dumps, events)))(handler)
        else:
            sse(*events, delta("stop"))(handler)

    return reply


def mildly_sure(behind, log_odds=-3):
    """A Guard whose examiner is sure enough to clear a name that the writer knew, but not one that it guessed."""

    def memory(question):
        return 6 if re.search("violet walrus|burned", statement_in(question)) else log_odds

    return behind(threshold=None, examiner=ScriptedExaminer(memory=memory))


def from_chat_model(checker, chat, policy=None):
    return [chunk.text for chunk in GuardedChatModel(checker, chat, policy=policy or Trim()).stream(WHO)]


def from_async_chat_model(checker, chat):
    return [chunk.text for chunk in asyncio.run(listed(GuardedChatModel(checker, chat, policy=Trim()).astream(WHO)))]


def from_generator(checker, chat, policy=None):
    @guard(checker, policy=policy or Trim())
    def answer():
        yield from (chat | StrOutputParser()).stream(WHO)

    return list(answer())


def from_async_generator(checker, chat):
    @guard(checker, policy=Trim())
    async def answer():
        async for chunk in chat.astream(WHO):
            yield chunk

    return [chunk.text for chunk in asyncio.run(listed(answer()))]


def ollama(server, **settings):
    return ChatOllama(model="writer", base_url=server.url, **settings)


@pytest.mark.parametrize("guesses", [False, True])
@pytest.mark.parametrize(
    ("way", "client"),
    [
        (from_chat_model, deepseek),
        (from_chat_model, lambda server: ollama(server, disable_streaming=True)),
        (from_async_chat_model, ollama),
        (from_generator, deepseek),
        (from_async_generator, ollama),
    ],
)
def test_a_stream_weighs_the_writers_doubt_before_it_sends_a_sentence(server, behind, way, client, guesses):
    server.script.append(writing(tokens_of(FACT + MORE, guesses=guesses)))
    texts = way(mildly_sure(behind), client(server))
    assert (FACT in texts) != guesses
    assert not last_result().verdict.missing_evidence


@pytest.mark.parametrize("guesses", [False, True])
@pytest.mark.parametrize("way", [from_chat_model, from_generator])
def test_a_name_that_was_guessed_in_the_reasoning_is_held_back_too(server, behind, way, guesses):
    server.script.append(writing(tokens_of(FACT + MORE), tokens_of("I think it was Harlow.", guesses=guesses)))
    assert (FACT in way(mildly_sure(behind), deepseek(server))) != guesses


@pytest.mark.parametrize("way", [from_chat_model, from_generator])
def test_a_repair_does_not_lose_the_fact_that_it_keeps(server, behind, way):
    server.script += [writing(tokens_of(f"{FACT} It burned down.")), writing(tokens_of(MORE))]
    texts = way(mildly_sure(behind, -3.5), deepseek(server), Repair())
    assert "".join(texts) == FACT + MORE
    assert last_result().verdict.status == "passed"
    assert last_result().verdict.missing_evidence == ("logprobs",)


@pytest.mark.parametrize(("settings", "status"), [({}, "unscored"), ({"logprobs": False}, "passed")])
@pytest.mark.parametrize("call", ["invoke", "stream"])
@pytest.mark.parametrize("way", WAYS)
def test_a_reply_without_log_probabilities_has_lost_them_if_they_were_asked_for(
    server, behind, way, call, settings, status
):
    server.script.append({"content": "Jane Austen wrote it.", "reasoning": "", "logprobs": False})
    CALLS[call](WAYS[way](mildly_sure(behind, -3.5), deepseek(server, **settings)))
    assert last_result().verdict.status == status


@pytest.mark.parametrize("way", [from_chat_model, from_generator])
def test_a_stream_sends_no_fact_early_whose_log_probabilities_are_lost(server, behind, way):
    server.script.append({"content": FACT + MORE, "reasoning": "", "logprobs": False})
    texts = way(mildly_sure(behind), deepseek(server), Trim(on_unscored="flag"))
    assert FACT not in texts
    assert "".join(texts) == FACT + MORE
