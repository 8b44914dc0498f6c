"""Policies act on a tool call before the tool runs."""

import asyncio

import pytest
import tiny
from langchain.agents import create_agent
from langchain_core.messages import AIMessage
from rfs_guardrail.adapters.langchain import GuardCallbackHandler, GuardedChatModel, GuardMiddleware
from servers import scripted

from rfs_guardrail import Block, BlockedError, Flag, Guard, Retry, Settings, guard

ASKED = "Refund order 48213."
TOOLS = [{"name": "refund", "parameters": {"type": "object", "properties": {"order_id": {"type": "string"}}}}]
DONE = "Is there anything else I can help you with?"


def call(order_id):
    return AIMessage("", tool_calls=[{"name": "refund", "args": {"order_id": order_id}, "id": order_id}])


def written(order_id):
    return f'<tool_call>\n{{"name": "refund", "arguments": {{"order_id": "{order_id}"}}}}\n</tool_call>'


def run_agent(way, g, policy, model, ran, asynchronous=False):
    def refund(order_id: str) -> str:
        """Refund an order."""
        ran.append(order_id)
        return "Done."

    model = GuardedChatModel(g, model, policy=policy) if way == "chat model" else model
    agent = create_agent(model, [refund], middleware=[GuardMiddleware(g, policy=policy)] * (way == "middleware"))
    config = {"callbacks": [GuardCallbackHandler(g, policy=policy)]} if way == "callback" else {}
    agent = guard(g, policy=policy)(agent) if way == "decorator" else agent
    found = (agent.ainvoke if asynchronous else agent.invoke)({"messages": [ASKED]}, config)
    return asyncio.run(found) if asynchronous else found


@pytest.fixture(name="g", scope="module")
def default_guard(model, tokenizer):
    return Guard(model, tokenizer)


@pytest.mark.parametrize("asynchronous", [False, True])
@pytest.mark.parametrize("way", ["middleware", "chat model", "callback", "decorator"])
def test_a_made_up_number_is_blocked_before_the_tool_runs(g, way, asynchronous):
    ran = []
    with pytest.raises(BlockedError) as caught:
        run_agent(way, g, Block(), scripted(call("48218"), DONE), ran, asynchronous)
    assert (ran, [span.text for span in caught.value.verdict.spans]) == ([], ["48218"])
    run_agent(way, g, Block(), scripted(call("48213"), DONE), ran, asynchronous)
    run_agent(way, g, Flag(), scripted(call("48218"), DONE), ran, asynchronous)
    assert ran == ["48213", "48218"]


@pytest.mark.parametrize("way", ["middleware", "chat model", "decorator"])
def test_a_retry_is_told_what_was_wrong_and_that_is_no_evidence(g, way):
    ran, model = [], scripted(call("48218"), call("48218"), call("48213"), DONE)
    run_agent(way, g, Retry(3, feedback=True), model, ran)
    assert ran == ["48213"]
    assert '"48218" as "order_id"' in model.seen[1][1]


@pytest.mark.parametrize("way", ["middleware", "chat model", "decorator"])
def test_a_call_that_is_flagged_every_time_never_runs(g, way):
    ran = []
    with pytest.raises(BlockedError) as caught:
        run_agent(way, g, Retry(2), scripted(call("48218")), ran)
    assert (ran, len(caught.value.result.attempts)) == ([], 2)


@pytest.mark.parametrize("way", ["middleware", "chat model", "callback", "decorator"])
def test_on_unscored_decides_whether_a_call_runs_that_is_too_large_to_check(g, way):
    ran, arguments = [], {"order_id": "48213", "lines": list(range(2001))}
    large = AIMessage("", tool_calls=[{"name": "refund", "args": arguments, "id": "1"}])
    with pytest.raises(BlockedError) as caught:
        run_agent(way, g, Block(), scripted(large, DONE), ran)
    assert caught.value.verdict.cause == "no_evidence"
    assert ran == []
    run_agent(way, g, Block(on_unscored="flag"), scripted(large, DONE), ran)
    assert ran == ["48213"]


@pytest.mark.parametrize("way", ["middleware", "decorator"])
def test_the_check_can_be_turned_off(model, tokenizer, way):
    ran, off = [], Guard(model, tokenizer, settings=Settings(check_tool_calls=False))
    _, asked, *_ = run_agent(way, off, Block(), scripted(call("48218"), DONE), ran)["messages"]
    assert (ran, "guard" in asked.response_metadata) == (["48218"], False)


def test_a_call_with_broken_arguments_is_flagged_in_langchain(g):
    broken = AIMessage("", invalid_tool_calls=[{"name": "refund", "args": '{"order', "id": "1", "error": None}])
    verdict = GuardedChatModel(g, scripted(broken)).invoke(ASKED).response_metadata["guard"]
    assert [span["why"] for span in verdict["spans"]] == ["invalid_call"]


def test_spans_point_into_the_response_whoever_parsed_the_call(g, behind, server, tokenizer, monkeypatch):
    server.script.append({"reasoning": "Hm.", "call": ("refund", {"order_id": "48218"})})
    results = [behind().generate(ASKED, tools=TOOLS)]
    tiny.script(monkeypatch, tokenizer, f"<think>Hm.</think>{written(48218)}")
    for result in (*results, g.generate(ASKED, tools=TOOLS)):
        (span,) = result.verdict.spans
        assert result.attempts[0].response[span.start : span.end] == "48218"
        assert result.verdict.flagged_steps == [result.verdict.steps[span.origin]]
        assert result.answer == written(48218)


def test_only_text_that_claims_something_is_read(g):
    def score(text):
        return g.score(ASKED, f"{text}\n{written(48213)}", tools=TOOLS)

    for verdict in (score(""), score("Sure! Let me refund order 48213 for you.")):
        assert (verdict.status, verdict.kind, verdict.signals) == ("passed", "tool_call", {"rfs": None})
    slipped = score("Let me refund 17 * 24 = 398 dollars.")
    assert (slipped.status, [span.why for span in slipped.spans]) == ("flagged", ["miscalculated"])
    assert [step.flagged for step in slipped.steps] == [True, False]
