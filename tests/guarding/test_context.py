"""The `context` of a call, on every way in: the model sees it once, and the checks get it with the bare question."""

import asyncio
import json

import httpx
import pytest
import tiny
from helpers import RESPONSE
from langchain.agents import create_agent
from langchain_core.documents import Document
from langchain_core.messages import AIMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnablePassthrough
from langchain_core.tools import create_retriever_tool
from rfs_guardrail.adapters.langchain import GuardCallbackHandler, GuardedChatModel, GuardMiddleware
from servers import proxy, scripted

import rfs_guardrail
from rfs_guardrail import InputError, RemoteScorer
from rfs_guardrail.records.record import Record
from rfs_guardrail.scoring.scorer import Scorer

PASSAGES = ["Returns take 14 days.", "Shipping is free."]
ASKED = [{"role": "user", "content": "How long?"}]
CONFIG = {"metadata": {"guard_context": PASSAGES}}


@pytest.fixture
def scored(monkeypatch):
    """Each record that a scorer judges, with the prompt that it read."""
    seen, measure = [], Scorer.measure

    def noting(self, window, **options):
        measurements = measure(self, window, **options)
        seen.extend((Record.of(one.record), m.trace.prompt.text) for one, m in zip(window, measurements, strict=True))
        return measurements

    monkeypatch.setattr(Scorer, "measure", noting)
    return seen


def assert_given(scored, count):
    assert len(scored) == count
    for record, prompt in scored:
        assert (record.context, record.question_text) == (PASSAGES, "How long?")
        assert [prompt.count(passage) for passage in PASSAGES] == [1, 1]


def test_in_process(lenient, tokenizer, monkeypatch, scored, cli, model_folder, tmp_path):
    tiny.script(monkeypatch, tokenizer, RESPONSE)
    lenient.generate(ASKED, context=[Document(passage) for passage in PASSAGES])
    list(lenient.stream(ASKED, context=PASSAGES))
    lenient.score(ASKED, "30 days.", context=PASSAGES)
    GuardedChatModel(lenient).invoke(ASKED, CONFIG)
    with proxy(lenient) as url:
        httpx.post(f"{url}/v1/chat/completions", json={"messages": ASKED, "context": PASSAGES}, timeout=60)
    (file := tmp_path / "returns.txt").write_text(PASSAGES[0])
    cli("ask", "How long?", "--model", model_folder, "--context", file, "--context", PASSAGES[1])
    assert_given(scored, 6)
    assert ASKED[0]["content"] == "How long?"
    status, _, error = cli("ask", "How long?", "--model", model_folder, "--context", "lost.txt")
    assert (status, "Cannot read lost.txt" in error) == (2, True)
    with pytest.raises(InputError, match="`context` is of the type bool"):
        lenient.generate(ASKED, context=True)


def test_behind_a_server(behind, server, scored):
    guard = behind()
    asyncio.run(guard.agenerate(ASKED, context=PASSAGES))
    with proxy(guard) as url:
        body = {"model": "writer", "messages": ASKED, "context": PASSAGES}
        assert httpx.post(f"{url}/v1/chat/completions", json=body, timeout=60).status_code == 200
        assert httpx.post(f"{url}/v1/chat/completions", json=body | {"context": True}).status_code == 400
        documents = [Document(passage) for passage in PASSAGES]
        RemoteScorer(url).score(ASKED, "30 days.", context=documents)
        RemoteScorer(url).score_batch([{"messages": ASKED, "response": "30 days.", "context": documents}])
    assert_given(scored, 4)
    assert [("context" in sent, json.dumps(sent).count(PASSAGES[0])) for sent in server.requests] == [(False, 1)] * 2


def test_by_langchains_config(lenient, scored):
    model = scripted("30 days.")
    list(GuardedChatModel(lenient, model).stream(ASKED, CONFIG))
    asyncio.run(GuardedChatModel(lenient, model).ainvoke(ASKED, context=PASSAGES))
    model.invoke(ASKED, CONFIG | {"callbacks": [GuardCallbackHandler(lenient)]})
    rfs_guardrail.guard(lenient)(model).invoke(ASKED, CONFIG)
    create_agent(model, middleware=[GuardMiddleware(lenient)]).invoke({"messages": ASKED}, CONFIG)
    assert_given(scored, 5)


class Shelf(BaseRetriever):
    def _get_relevant_documents(self, query, **_):
        return [Document(f"Fact {number} about {query}.") for number in range(300)]


def first_text(documents):
    return documents[0].page_content


def test_only_the_documents_that_a_call_was_shown_are_its_context(lenient, scored):
    facts = "You work for Lumen. We open at 9."
    prompt = ChatPromptTemplate([("system", facts), ("user", "{first}\n{question}")])
    chain = {"first": Shelf() | first_text, "question": RunnablePassthrough()} | prompt | scripted("At 8.")
    topics, handler = ["lamps", "desks", "rugs"], GuardCallbackHandler(lenient)
    chain.batch(topics, {"callbacks": [handler]})
    asyncio.run(rfs_guardrail.guard(lenient)(chain).abatch(topics))

    @rfs_guardrail.guard(lenient)
    def in_two_steps(topic):
        return (prompt | scripted("At 8.")).invoke({"first": first_text(Shelf().invoke(topic)), "question": topic})

    for topic in topics:
        in_two_steps(topic)
    assert sorted(record.context for record, _ in scored) == sorted([[f"Fact 0 about {t}.", facts] for t in topics] * 3)
    assert all(prompt.count("Fact") == 1 for _, prompt in scored)


def test_an_empty_context_is_not_taken_for_none(lenient, behind, scored):
    model, empty = scripted("30 days."), {"metadata": {"guard_context": []}}
    lenient.score(ASKED, "30 days.", context=[])
    GuardedChatModel(lenient, model).invoke(ASKED, empty)
    model.invoke(ASKED, empty | {"callbacks": [GuardCallbackHandler(lenient)]})
    rfs_guardrail.guard(lenient)(model).invoke(ASKED, empty)
    guard = behind()
    guard.generate(ASKED, context=[])
    with proxy(guard) as url:
        httpx.post(f"{url}/v1/chat/completions", json={"model": "writer", "messages": ASKED, "context": []}, timeout=60)
        RemoteScorer(url).score(ASKED, "30 days.", context=[])
        GuardedChatModel(RemoteScorer(url), model).invoke(ASKED, empty)
    lenient.score(ASKED, "30 days.")
    assert [record.context for record, _ in scored] == [[]] * 8 + [None]


def test_a_search_that_found_nothing_outdates_an_inner_verdict(lenient, scored):
    class BareShelf(BaseRetriever):
        def _get_relevant_documents(self, query, **_):
            return []

    chain = BareShelf() | (lambda _: "How long?") | GuardedChatModel(lenient, scripted("30 days."))
    rfs_guardrail.guard(lenient)(chain).invoke("returns")
    assert scored[-1][0].context == []


class Files(BaseRetriever):
    """Every file has the same text, so only its name tells whose search found it."""

    def _get_relevant_documents(self, query, **_):
        return [] if query == "nothing" else [Document(PASSAGES[0], metadata={"source": f"{query}.md"})]


def rag(model, retriever=None):
    prompt = ChatPromptTemplate.from_template("{context}\n{question}")
    return {"context": retriever or Files(), "question": RunnablePassthrough()} | prompt | model


def names_by_question(scored):
    return {record.question_text.split()[-1]: record.source_names for record, _ in scored}


def test_a_bare_model_sees_the_documents_of_its_own_run(lenient, scored):
    model = scripted("30 days.")
    chain = rag(GuardedChatModel(lenient, model))
    chain.batch(["a", "b"])
    asyncio.run(chain.abatch(["c", "d"]))
    list(chain.stream("e"))
    chain.map().invoke(["f", "g", "nothing"])
    assert names_by_question(scored) == {name: [f"{name}.md"] for name in "abcdefg"} | {"nothing": None}
    assert sorted(record.context for record, _ in scored) == [[]] + [PASSAGES[:1]] * 7
    assert max(asked.count(PASSAGES[0]) for _, asked in model.seen) == 1


def test_a_bare_model_sees_nothing_of_an_earlier_run(lenient, scored):
    model = GuardedChatModel(lenient, scripted("30 days."))
    for query in ("a", "nothing"):
        rag(scripted("30 days.")).invoke(query)
        Files().invoke(query)
        (RunnablePassthrough() | model).invoke(f"{PASSAGES[0]} How long?")
    assert [record.context for record, _ in scored] == [None, None]


def test_a_document_counts_where_the_prompt_has_it_escaped(lenient, scored):
    class Lines(BaseRetriever):
        def _get_relevant_documents(self, query, **_):
            return [Document("\n".join(PASSAGES), metadata={"source": "shop.md"})]

    rag(GuardedChatModel(lenient, scripted("30 days.")), Lines()).invoke("How long?")
    ((record, prompt),) = scored
    assert record.context == ["\\n".join(PASSAGES)]
    assert record.source_names == ["shop.md"]
    assert prompt.count(PASSAGES[0]) == 1


def test_the_middleware_sees_what_an_agents_retriever_found(lenient, scored):
    search = AIMessage("", tool_calls=[{"name": "search", "args": {"query": "returns"}, "id": "1"}])
    tool = create_retriever_tool(Files(), "search", "Searches the files.")
    for run in (lambda agent, state: agent.invoke(state), lambda agent, state: asyncio.run(agent.ainvoke(state))):
        agent = create_agent(scripted(search, "30 days."), [tool], middleware=[GuardMiddleware(lenient)])
        run(agent, {"messages": ["How long do returns take?"]})
    assert [record.source_names for record, _ in scored] == [None, ["returns.md"]] * 2


def test_the_names_of_given_documents_reach_the_record(lenient, behind, scored):
    documents = [
        Document(PASSAGES[0], metadata={"source": "returns.md"}),
        {"id": "doc7", "text": PASSAGES[1]},
        "Hello.",
    ]
    lenient.score(ASKED, "30 days.", context=documents)
    GuardedChatModel(lenient, scripted("30 days.")).invoke(ASKED, context=documents)
    guard = behind()
    guard.generate(ASKED, context=documents)
    with proxy(guard) as url:
        RemoteScorer(url).score(ASKED, "30 days.", context=documents)
        RemoteScorer(url).score_batch([{"messages": ASKED, "response": "30 days.", "context": documents}])
    assert [record.source_names for record, _ in scored] == [["returns.md", "doc7", ""]] * 5
