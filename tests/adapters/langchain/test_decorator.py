"""`@guard`. Under the lenient Guard, an answer is rejected by being cut off while thinking."""

import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from random import Random
from types import SimpleNamespace

import pytest
from helpers import QUESTION
from langchain_core.caches import InMemoryCache
from langchain_core.documents import Document
from langchain_core.language_models import FakeListLLM
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnablePassthrough
from langchain_deepseek import ChatDeepSeek
from rfs_guardrail.adapters.langchain import GuardCallbackHandler, GuardedChatModel
from servers import scripted

from rfs_guardrail import Block, BlockedError, Guard, InputError, Retry, Sampling, Settings, guard, last_result
from rfs_guardrail.capture.tap import Tap

BAD, GOOD = "<think>Rejected", "<think>Six sevens.</think>42"


def chain_of(model):
    return ChatPromptTemplate.from_template("{question}") | model | StrOutputParser()


async def collected(stream, text_of=str):
    return "".join([text_of(item) async for item in stream])


def forms(chain, decorate):
    def function(question):
        return chain.invoke(question)

    async def coroutine(question):
        return await chain.ainvoke(question)

    def generator(question):
        yield from chain.stream(question)

    async def async_generator(question):
        async for item in chain.astream(question):
            yield item

    async def opens_stream(question):
        return chain.astream(question)

    async def awaited(opening):
        return await collected(await opening)

    return {
        "function": lambda: decorate(function)(QUESTION),
        "coroutine": lambda: asyncio.run(decorate(coroutine)(QUESTION)),
        "generator": lambda: "".join(decorate(generator)(QUESTION)),
        "async generator": lambda: asyncio.run(collected(decorate(async_generator)(QUESTION))),
        "returned stream": lambda: "".join(decorate(lambda q: chain.stream(q))(QUESTION)),
        "returned coroutine": lambda: asyncio.run(decorate(lambda q: chain.ainvoke(q))(QUESTION)),
        "awaited stream": lambda: asyncio.run(awaited(decorate(opens_stream)(QUESTION))),
        "runnable": lambda: decorate(chain).invoke(QUESTION),
        "runnable, async": lambda: asyncio.run(decorate(chain).ainvoke(QUESTION)),
        "runnable, stream": lambda: "".join(decorate(chain).stream(QUESTION)),
        "runnable, async stream": lambda: asyncio.run(collected(decorate(chain).astream(QUESTION))),
        "factory": lambda: decorate(lambda: chain)().invoke(QUESTION),
    }


@pytest.mark.parametrize("form", forms(None, None))
def test_every_form_retries_with_a_fresh_sample_and_hides_the_rejected_one(form, lenient):
    model = scripted(BAD, GOOD)
    assert forms(chain_of(model), guard(lenient, policy=Retry()))[form]() == GOOD
    assert [attempt.verdict.status for attempt in last_result().attempts] == ["unscored", "passed"]
    assert (last_result().answer, last_result().reasoning) == ("42", "Six sevens.")
    assert ([temperature for temperature, _ in model.seen], model.temperature) == ([0, 0.7], 0)


def test_the_signature_and_the_kind_of_function_are_kept(lenient):
    async def solve(question: str, *, tries: int = 1) -> str:
        """Solves."""

    wrapped = guard(lenient)(solve)
    assert (inspect.signature(wrapped), wrapped.__doc__) == (inspect.signature(solve), "Solves.")
    assert inspect.iscoroutinefunction(wrapped)
    with pytest.raises(InputError, match="Give the decorator a Guard"):
        guard(solve)


def test_under_flag_a_generator_is_live_and_sees_only_its_own_calls(strict):
    stream = guard(strict)(chain_of(scripted(GOOD))).stream("Q")
    assert (next(stream), last_result()) == ("<thi", None)
    scripted("Unrelated.").invoke("Q")
    list(stream)
    assert (last_result().answer, last_result().verdict.status) == ("42", "flagged")


@pytest.mark.parametrize("returns", [lambda text: text, lambda text: {"answer": text}, lambda text: int(text[-2:])])
def test_the_call_that_gave_the_answer_is_judged(lenient, returns):
    model = scripted("A better query", GOOD, "A title")
    guard(lenient)(lambda: returns([model.invoke("Q").text for _ in range(3)][1]))()
    assert last_result().answer == "42"


def test_of_several_calls_in_the_value_the_worst_counts(lenient):
    model = scripted(BAD, "A title")
    guard(lenient)(
        lambda: {"context": "Long. " * 99, "answer": model.invoke("Q").text, "title": model.invoke("T").text}
    )()
    assert last_result().verdict.cause == "truncated"


def test_an_unscored_call_does_not_hide_a_flagged_one(strict):
    model = scripted(GOOD, BAD)
    with pytest.raises(BlockedError):
        guard(strict, policy=Block(on_unscored="flag"))(lambda: [model.invoke("Q").text for _ in range(2)])()


@pytest.mark.parametrize("value", ["The capital is surely Sydney.", {"answer": "The capital is surely Sydney."}])
def test_prose_that_no_seen_call_wrote_is_unscored(lenient, value):
    with pytest.warns(UserWarning, match="nothing was checked"):
        guard(lenient)(lambda: scripted("A better query").invoke("Q") and value)()
    assert last_result().verdict.status == "unscored"


async def test_an_outdated_result_is_withdrawn(lenient, strict):
    await guard(lenient)(scripted(GOOD)).ainvoke("Q")
    await (guard(strict)(scripted(GOOD)) | StrOutputParser()).ainvoke("Q")
    assert last_result() is None


def test_no_model_call_is_never_a_pass(lenient):
    with pytest.warns(UserWarning, match="no LangChain model call"):
        assert guard(lenient, policy=Retry())(lambda: "42")() == "42"
    assert (last_result().verdict.cause, len(last_result().attempts)) == ("no_model_call", 1)
    with pytest.warns(UserWarning, match="nothing was checked"), pytest.raises(BlockedError):
        guard(lenient, policy=Block())(lambda: "42")()


def test_a_cache_neither_replays_a_rejected_answer_nor_changes(lenient):
    for model in (
        scripted(BAD, GOOD, cache=InMemoryCache()),
        FakeListLLM(responses=[BAD, GOOD], cache=InMemoryCache()),
    ):
        reply = guard(lenient, policy=Retry())(model).invoke("Q")
        assert (getattr(reply, "text", reply), len(last_result().attempts)) == (GOOD, 2)
        cached = model.invoke("Q")
        assert getattr(cached, "text", cached) == BAD
        assert "guard" not in getattr(cached, "response_metadata", {})


def test_feedback_quotes_the_flagged_step_to_the_answering_call_alone(strict):
    model = scripted("Query", "It is 41.", "Query", "It is 42.")
    solve = guard(strict, policy=Retry(2, feedback=True))(lambda: [model.invoke("Rewrite"), model.invoke("Q")][1])
    assert solve().response_metadata["guard"]["status"] == "flagged"
    asked = [text for _, text in model.seen]
    assert asked[:3] == ["Rewrite", "Q", "Rewrite"]
    assert '"It is 41."' in asked[3]


def test_nested_and_concurrent_calls_stay_apart(lenient, strict):
    chain = chain_of(scripted(lambda question: f"About {question}."))
    inner = guard(lenient)(chain)

    @guard(strict)
    def outer(question):
        inner.invoke("a detail")
        assert last_result().answer == "About a detail."
        return chain.invoke(question)

    async def task(question):
        await inner.ainvoke(question)
        await asyncio.sleep(0.01)
        return last_result().answer

    async def tasks():
        return await asyncio.gather(*map(task, "abcd"))

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda question: outer(question) and last_result(), "abcd"))
    assert [result.answer for result in results] == asyncio.run(tasks()) == [f"About {q}." for q in "abcd"]
    guard(strict)(guard(lenient, policy=Retry())(chain_of(scripted(BAD, GOOD)))).invoke("Q")
    assert (last_result().answer, last_result().verdict.status) == ("42", "flagged")


def test_a_guarded_model_inside_is_not_scored_twice(lenient, monkeypatch):
    scored, forward = [], Tap.forward
    monkeypatch.setattr(Tap, "forward", lambda tap, feeds: scored.append(1) or forward(tap, feeds))
    results = []
    chain = chain_of(GuardedChatModel(lenient, scripted(GOOD)))
    assert guard(lenient, on_result=results.append)(chain).batch([QUESTION] * 2) == ["42", "42"]
    assert (len(scored), [result.verdict.status for result in results]) == (2, ["passed"] * 2)


def test_retrieved_text_is_a_claws_section(model, tokenizer):
    class Shelf(BaseRetriever):
        def _get_relevant_documents(self, query, **_):
            return [Document("Oslo is the capital of Norway."), Document("Bergen lies on the west coast.")]

    context = Shelf() | (lambda documents: "\n".join(document.page_content for document in documents))
    prompt = ChatPromptTemplate.from_template("Use this:\n{context}\nQuestion: {question}")
    chain = {"context": context, "question": RunnablePassthrough()} | prompt | scripted("Oslo.")
    guard(Guard(model, tokenizer, settings=Settings(signals=["claws"])))(chain).invoke("Capital?")
    assert set(last_result().verdict.claws) == {"problem", "retrieved", "response"}


@pytest.mark.parametrize("greedy", [{"top_k": 1, "temperature": 1}, {"top_p": 0.01}, {"temperature": 0, "seed": 1}])
def test_a_retry_samples_the_guards_own_greedy_model_afresh(model, tokenizer, greedy, monkeypatch):
    fresh = count()  # in place of the system's entropy, with which two samples are now and then the same
    repeatable = SimpleNamespace(Random=lambda seed: Random(next(fresh) if seed is None else seed))
    monkeypatch.setattr("rfs_guardrail.decoding.picker.random", repeatable)
    own = Guard(model, tokenizer, sampling=Sampling(max_new_tokens=8, **greedy), settings=Settings(threshold=0))
    guard(own, policy=Retry(3))(GuardedChatModel(own)).invoke("Q")
    assert len({attempt.response for attempt in last_result().attempts}) == 3


def test_nested_retries_never_repeat_a_seed(strict, server):
    inner = GuardedChatModel(strict, ChatDeepSeek(model="m", base_url=server.url, api_key="k", seed=1), policy=Retry(2))
    guard(strict, policy=Retry(2))(inner).invoke("Q")
    assert len({request["seed"] for request in server.requests}) == 4


async def test_the_last_result_is_that_of_the_later_call_whichever_way_it_came(lenient):
    model = scripted(lambda question: f"About {question}.")
    chat, handler = GuardedChatModel(lenient, model), GuardCallbackHandler(lenient)
    later = {
        "invoke": lambda: chat.invoke("b"),
        "stream": lambda: list(chat.stream("b")),
        "ainvoke": lambda: chat.ainvoke("b"),
        "astream": lambda: collected(chat.astream("b"), lambda chunk: chunk.text),
        "handler": lambda: model.invoke("b", {"callbacks": [handler]}),
    }
    for way, call in later.items():
        guard(lenient)(model).invoke("a")
        if inspect.isawaitable(running := call()):
            await running
        assert last_result().answer == "About b.", way


def test_an_open_ended_part_does_not_carry_an_unchecked_one_past_block(lenient):
    model = scripted("Rain on the roof,\nsoft as a sigh,\nsilver and slow.", BAD)
    with pytest.raises(BlockedError):
        guard(lenient, policy=Block())(
            lambda: [model.invoke(text).text for text in ("Write a poem about rain.", "Q")]
        )()
