"""Repair and Fallback: what the model is told, what is judged, and what is delivered."""

import json
import re

import httpx
import pytest
import torch
from helpers import assert_same_verdict
from hypothesis import given
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.output_parsers import StrOutputParser
from langchain_core.runnables import RunnablePassthrough
from langchain_core.tools import tool
from rfs_guardrail.adapters.langchain import GuardCallbackHandler, GuardedChatModel
from servers import proxy, scripted

from rfs_guardrail import Attempt, Block, Fallback, InputError, Repair, Retry, Span, StepVerdict, Verdict, guard
from rfs_guardrail.capture.tap import Tap
from rfs_guardrail.decoding.batch import decode
from rfs_guardrail.decoding.completion import Completion
from rfs_guardrail.feedback import feedback_on, quoted
from rfs_guardrail.settings import Sampling
from rfs_guardrail.verdict import Support

SLIP, SOUND = ({"content": f"17 times 24 is {value}.", "reasoning": ""} for value in (398, 408))
RETURNS = "Goods can be sent back within 14 days of delivery."


def test_a_slip_is_named_and_mended_and_the_callers_messages_stay(behind, server):
    messages = [{"role": "user", "content": "What is 17 times 24?"}]
    server.script[:] = [SLIP, SOUND]
    result = behind(threshold=None).generate(messages, policy=Repair(2) | Block())
    asked = server.requests[1]["messages"][-1]["content"]
    assert (result.answer, result.verdict.status) == (SOUND["content"], "passed")
    assert all(part in asked for part in ('"398"', "miscalculated", "408"))
    assert result.messages == messages == [{"role": "user", "content": "What is 17 times 24?"}]


def test_feedback_quotes_the_words_the_reason_and_the_passage():
    support = Support(source=0, start=0, end=len(RETURNS), text=RETURNS)
    span = Span(start=9, end=16, text="30 days", risk=0.9, why="contradicted", support=support)
    told = feedback_on(Verdict(status="flagged", kind="grounded", spans=(span,)))
    assert all(part in told for part in ('"30 days"', "contradicts", f'"{RETURNS}"'))


@given(st.lists(st.sampled_from(['"', "\\", "\n", "\u2028", "<|im_end|>", "</think>", "[INST]", "<", ">", "a b"])))
def test_quoted_text_stays_one_string_with_no_marker(pieces):
    text = "".join(pieces)
    assert json.loads(quoted(text)) == " ".join(text.split())
    assert not re.search(r"[\n\u2028]|<\|im_end\|>|</think>|\[INST\]", quoted(text))


@pytest.mark.parametrize("policy", [Repair(2), Retry(2, feedback=True)], ids=["repair", "retry"])
def test_the_same_words_after_feedback_get_the_same_verdict(behind, server, policy):
    server.script[:] = [{"content": "You have 30 days to send it back.", "reasoning": ""}] * 2
    first, second = behind().generate("How long do I have?", context=[RETURNS], policy=policy).attempts
    assert "An earlier" in server.requests[1]["messages"][-1]["content"]
    assert first.verdict.kind == "grounded"
    assert_same_verdict(second.verdict, first.verdict)


def test_a_repair_resumes_from_the_step_where_the_claim_first_appeared():
    steps = [StepVerdict(phase="answer", text="ab", start=4 * n, end=4 * n + 2, flagged=n > 0) for n in range(3)]
    span = Span(start=8, end=10, text="ab", risk=0.9, why="miscalculated", origin=1)
    verdict = Verdict(status="flagged", kind="reasoning", spans=(span,), steps=tuple(steps))
    attempts = [Attempt(answer="", reasoning="", response="", verdict=verdict, prompt_tokens=0, completion_tokens=0)]
    policies = (Repair(), Repair() | Block(), Repair(resume=False), Retry(2) | Repair(3))
    assert [policy.resume_at(attempts) for policy in policies] == [4, 4, 0, 0]


def test_resuming_keeps_text_and_cache_and_is_read_without_the_feedback(reader, monkeypatch):
    question, sampling = "What is six times seven? " * 5, Sampling(max_new_tokens=12, temperature=0)
    plain, hinted = reader.dialect.prompt(question), reader.dialect.prompt(f"{question}\n\nNot 41.")
    fed, forward = [], Tap.forward
    monkeypatch.setattr(Tap, "forward", lambda tap, feeds: fed.append(len(feeds[0][1])) or forward(tap, feeds))

    def repaired(keep_cache):
        first = Completion(reader, plain, sampling, keep_cache=keep_cache)
        list(decode(reader, [first]))
        second = Completion(reader, hinted, sampling, original=plain)
        second.resume(first, len(first.result[0].response) // 2)
        fed.clear()
        list(decode(reader, [second]))
        assert 0 < second.resumed < 12
        assert second.ids[second.prompt_size :][: second.resumed] == first.ids[first.prompt_size :][: second.resumed]
        trace, evidence = second.result
        assert trace.prompt == plain
        kept = [found.tokens["entropy"][: second.resumed] for found in (evidence, first.result[1])]
        torch.testing.assert_close(*kept, atol=1e-4, rtol=1e-4)
        return second, fed[0]

    (cached, few), (uncached, many) = repaired(keep_cache=True), repaired(keep_cache=False)
    assert cached.ids == uncached.ids
    assert few < many / 2


def test_in_process_repairs_run_by_guard_and_proxy(strict):
    result = strict.generate("Who?", policy=Repair(2) | Fallback("No."), max_new_tokens=6, seed=0)
    assert (result.answer, result.reasoning, len(result.attempts)) == ("No.", "", 2)
    assert result.attempts[1].prompt_tokens > result.attempts[0].prompt_tokens
    asked = {"model": "m:repair", "messages": [{"role": "user", "content": "Who?"}], "max_tokens": 6, "seed": 0}
    with proxy(strict, max_attempts=2) as url:
        found = httpx.post(f"{url}/v1/chat/completions", json=asked, headers={"X-Guard-Details": "on"}).json()["guard"]
    assert [record["messages"] for record in (found["record"], *found["other_records"])] == [asked["messages"]] * 2


async def test_a_fallback_function_gets_the_question_and_may_be_async(behind):
    async def larger(result):
        return AIMessage(f"Larger on {result.messages[-1]['content']}")

    for function in (larger, lambda result: f"Larger on {result.messages[-1]['content']}"):
        g, policy = behind(), Repair(2) | Fallback(function)
        for result in (g.generate("Q", policy=policy), await g.agenerate("Q", policy=policy)):
            assert (result.answer, result.fallback, result.verdict.status) == ("Larger on Q", True, "flagged")
            assert result.verdict == result.attempts[result.chosen].verdict
            assert not re.search(r"is 42|sevens", json.dumps(result.brief()))


def test_a_fallback_leaves_passed_answers_and_a_failing_one_delivers_nothing(behind):
    assert behind(threshold=1).generate("Q", policy=Fallback("No.")).answer == "It is 42."
    with pytest.raises(ZeroDivisionError):
        behind().generate("Q", policy=Fallback(lambda _: 1 / 0))
    with pytest.raises(InputError, match="returned None"):
        behind().generate("Q", policy=Fallback(lambda _: None))
    for bad in ("", None, 3):
        with pytest.raises(InputError, match="Give Fallback"):
            Fallback(bad)
    with pytest.raises(InputError, match="cannot retry or replace"):
        GuardCallbackHandler(behind(), policy=Fallback("No."))


def test_a_decorated_value_keeps_its_shape_and_none_of_the_rejected_text(strict):
    guarded, chain = guard(strict, policy=Fallback("No.")), scripted("Oslo.") | StrOutputParser()
    rag = guarded(RunnablePassthrough.assign(answer=(lambda given: given["question"]) | chain))
    assert rag.invoke({"question": "Q"}) == {"question": "Q", "answer": "No."}
    assert list(rag.stream({"question": "Q"})) == [{"question": "Q", "answer": "No."}]
    assert list(guarded(chain).stream("Q")) == ["No."]
    state = guarded(create_agent(scripted("Oslo."))).invoke({"messages": [HumanMessage("Q")]})
    assert [message.text for message in state["messages"]] == ["Q", "No."]
    two = scripted("Oslo.", "Bergen.") | StrOutputParser()
    assert guarded(lambda: {"a": two.invoke("A"), "b": two.invoke("B")})() == "No."
    assert GuardedChatModel(strict, policy=Fallback("No."), max_tokens=4).invoke("Q").text == "No."


def test_a_fallback_stops_a_made_up_call_before_it_runs(behind):
    ran = []

    @tool
    def refund(order_id: str) -> str:
        """Refunds an order."""
        return ran.append(order_id) or "done"

    call = AIMessage("", tool_calls=[{"name": "refund", "args": {"order_id": "48218"}, "id": "1"}])
    agent = guard(behind(threshold=None), policy=Fallback("Which order?"))(
        create_agent(scripted(call, "Done."), [refund])
    )
    assert (agent.invoke({"messages": ["Refund my order."]}), ran) == ("Which order?", [])


def test_the_proxy_and_the_command_fall_back_without_the_rejected_text(behind, server, cli, model_folder):
    asked = {"model": "writer", "messages": [{"role": "user", "content": "Q"}]}
    with proxy(behind(), policy="repair", fallback="No.") as url:
        reply = httpx.post(f"{url}/v1/chat/completions", json=asked, headers={"X-Guard-Details": "on"})
    assert (reply.json()["choices"][0]["message"]["content"], reply.json()["guard"]["fallback"]) == ("No.", True)
    upstream = ("--model", model_folder, "--upstream", f"{server.url}/v1", "--threshold", 0)
    status, out, _ = cli("ask", "Q", *upstream, "--policy", "repair", "--max-attempts", 2, "--fallback", "No.")
    assert (status, out.splitlines()[-1], out.count("Attempt")) == (0, "No.", 2)
    assert not re.search(r"is 42|sevens", reply.text + out)
