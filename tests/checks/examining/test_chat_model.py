"""LangChain's chat models as examiners: its real clients, on a loopback server."""

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableLambda
from langchain_huggingface import ChatHuggingFace, HuggingFacePipeline
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI
from rfs_guardrail.adapters.langchain import GuardCallbackHandler, GuardedChatModel, last_result
from rfs_guardrail.adapters.langchain import guard as guarding
from servers import ENTRANCE, at_once, doubting, raw, scripted
from transformers import pipeline

from rfs_guardrail import Guard, InputError, Settings
from rfs_guardrail.checks.examining import questions
from rfs_guardrail.checks.examining.questions import Statement
from rfs_guardrail.guarding.examiners import as_examiner

SOURCE = "The museum opens at nine. Dogs must stay outside."
TRUE, FALSE = (questions.supported([SOURCE], Statement(text)) for text in ("It opens at nine.", "Dogs may go inside."))
WRONG = "The museum opens at nine. Dogs may go inside."
WITH_SOURCE = {"metadata": {"guard_context": [SOURCE]}}


@pytest.fixture
def server(server):
    server.examiner = doubting("inside")
    return server


def openai_chat(server, **fields):
    return ChatOpenAI(model="judge", base_url=f"{server.url}/v1", api_key="sk-hush", max_retries=0, **fields)


class Starts(BaseCallbackHandler):
    def __init__(self):
        self.count = 0

    def on_chat_model_start(self, *_, **__):
        self.count += 1


def test_openais_client_gives_log_odds_and_is_not_changed(server):
    own = {"temperature": 1.5, "stop": ["Y"], "n": 3, "extra_body": {"grammar": "x"}, "model_kwargs": {"user": "me"}}
    chat = openai_chat(server, **own)
    before = chat.model_dump()
    replies = as_examiner(chat.bind_tools([lambda: None]).with_retry()).ask([TRUE, FALSE])
    sent = server.asked[0].request
    assert [reply.log_odds for reply in replies] == pytest.approx([-5, 5])
    assert replies[0].prompt_tokens == 100
    assert not sent.keys() & {"stop", "n", "grammar", "tools"}
    assert sent.items() >= {"max_completion_tokens": 1, "temperature": 0, "user": "me"}.items()
    assert sent["chat_template_kwargs"] == {"enable_thinking": False}
    assert chat.model_dump() == before


def test_ollamas_client_gives_log_odds_without_thinking(server):
    chat = ChatOllama(model="judge", base_url=server.url, reasoning=True, num_ctx=9000, format="json")
    replies = as_examiner(chat).ask([TRUE, FALSE])
    sent = server.asked[0].request
    assert [reply.log_odds for reply in replies] == pytest.approx([-5, 5])
    assert sent["think"] is False
    assert sent["options"].items() >= {"num_ctx": 9000, "num_predict": 1}.items()
    assert not sent.get("format")


def test_fields_that_a_provider_refuses_are_dropped(server):
    def strict(request, tokens):
        unknown = request.keys() & {"chat_template_kwargs", "repeat_penalty", "repetition_penalty", "reasoning_effort"}
        return raw({"error": {"message": f"Unknown: {min(unknown)}"}}, 400) if unknown else at_once(request, tokens)

    server.style = strict
    assert [reply.log_odds for reply in as_examiner(openai_chat(server)).ask([TRUE, FALSE])] == pytest.approx([-5, 5])
    assert len(server.asked) == 2


def test_a_failure_quotes_nothing(server):
    server.examiner = lambda asked: raw({"error": {"message": f"sk-hush {asked.text}"}}, 401)
    (reply,) = as_examiner(openai_chat(server)).ask([FALSE])
    assert reply.failure == "it refused the request with HTTP 401. Check its API key."


def test_a_model_that_only_writes_can_examine(model, tokenizer):
    def answer(text):
        is_false = any(word in text.rpartition("Statement")[2] for word in ("inside", "walrus"))
        is_yes = ENTRANCE.get(text, not (is_false and "<sources>" in text))
        return "Yes, it is." if is_yes else "No."

    guard = Guard(model, tokenizer, examiner=scripted(answer), settings=Settings(threshold=0.5))
    verdict = guard.score("Tell me about the museum.", WRONG, context=[SOURCE])
    assert [claim.status for claim in verdict.claims] == ["supported", "doubted"]
    assert verdict.examiner == "Scripted"


def test_a_pipeline_writes_a_few_tokens_without_its_prompt(model, tokenizer):
    llm = HuggingFacePipeline(pipeline=pipeline("text-generation", model=model, tokenizer=tokenizer))
    examiner = as_examiner(ChatHuggingFace(llm=llm, tokenizer=tokenizer, model_id="tiny"))
    examiner.manner = "directly"
    (reply,) = examiner.ask([questions.afresh("Who wrote Persuasion?")])
    assert reply.failure is None
    assert "fact checker" not in reply.text


@pytest.mark.filterwarnings("ignore:ChatOpenAI drops")
async def test_its_calls_show_in_no_callback_or_stream_of_the_guarded_chain(server, model, tokenizer, lenient):
    own, outer, results = Starts(), Starts(), []
    chat = openai_chat(server, callbacks=[own, GuardCallbackHandler(lenient, on_result=results.append)])
    guard = Guard(model, tokenizer, examiner=chat, settings=Settings(threshold=0.5))
    writer = scripted(WRONG)
    chain = RunnableLambda(guarding(guard)(lambda question: writer.invoke(question)))

    chain.invoke("Tell me about the museum.", {"callbacks": [outer], **WITH_SOURCE})
    events = [event async for event in chain.astream_events("And what about dogs?", WITH_SOURCE)]
    assert server.asked
    assert (own.count, outer.count) == (0, 1)
    assert not results
    assert {event["name"] for event in events if "chat_model" in event["event"]} == {"Scripted"}


def test_a_guarded_model_is_asked_without_its_guard(server, model, tokenizer, strict):
    guard = Guard(model, tokenizer, examiner=GuardedChatModel(strict, openai_chat(server)))
    before = last_result()
    assert guard.score("Tell me about the museum.", WRONG, context=[SOURCE]).examiner == "judge"
    assert last_result() is before
    assert as_examiner(GuardedChatModel(strict)).reader is strict.scorer.reader


def test_a_chain_is_no_examiner(server):
    with pytest.raises(InputError, match="LangChain chat model"):
        as_examiner(RunnableLambda(str) | openai_chat(server))
