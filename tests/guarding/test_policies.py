"""One suite of policy tests, run against every way in. A scripted server writes for them all."""

import asyncio
import inspect
import json
import operator
from functools import reduce
from typing import NamedTuple

import httpx
import pytest
from examiners import ScriptedExaminer
from langchain.agents import create_agent
from langchain_deepseek import ChatDeepSeek
from rfs_guardrail.adapters.langchain import GuardedChatModel, GuardMiddleware
from servers import proxy

from rfs_guardrail import Block, BlockedError, ByKind, Chunk, Fallback, Flag, Policy, Repair, Retry, Trim, guard

ADD = {
    "type": "function",
    "function": {"name": "add", "description": "Adds.", "parameters": {"type": "object", "properties": {}}},
}
A, B, CUT_OFF = {"content": "Oslo."}, {"content": "Bergen."}, {"content": "Rejec", "finish": "length"}
NO_LOGPROBS = A | {"logprobs": False}
EXAMINER = ScriptedExaminer("Mars")
CALL = {"call": ("add", {})}


class Outcome(NamedTuple):
    status: str
    text: str = ""


def drain(stream):
    async def items():
        return [item async for item in stream]

    return asyncio.run(items()) if hasattr(stream, "__aiter__") else list(stream)


def wait(value):
    return asyncio.run(value) if inspect.iscoroutine(value) else value


def direct(method):
    def way(g, policy, tools):
        found = wait(getattr(g, method)("Q", policy=policy, tools=tools, temperature=0, seed=1))
        if "stream" not in method:
            return Outcome(found.verdict.status, found.answer)
        *chunks, result = drain(found)
        return Outcome(
            result.verdict.status, "".join(c.text for c in chunks if isinstance(c, Chunk) and c.phase == "answer")
        )

    return way


def client_of(g):
    return ChatDeepSeek(model="writer", base_url=g.upstream.url, api_key="none", temperature=0, seed=1, logprobs=True)


def reply_of(runnable, method):
    found = wait(getattr(runnable, method)("Q"))
    return reduce(operator.add, drain(found)) if "stream" in method else found


def decorator(method):
    def way(g, policy, tools):
        results, model = [], client_of(g).bind_tools(tools) if tools else client_of(g)
        text = reply_of(guard(g, policy=policy, on_result=results.append)(model), method).text
        return Outcome(results[0].verdict.status, text)

    return way


def chat_model(method):
    def way(g, policy, tools):
        model = GuardedChatModel(g, client_of(g), policy=policy)
        reply = reply_of(model.bind_tools(tools) if tools else model, method)
        return Outcome(reply.response_metadata["guard"]["status"], reply.text)

    return way


def middleware(method):
    def way(g, policy, tools):
        agent = create_agent(client_of(g), tools, middleware=[GuardMiddleware(g, policy=policy)])
        reply = wait(getattr(agent, method)({"messages": ["Q"]}))["messages"][1]
        return Outcome(reply.response_metadata.get("guard", {"status": "unscored"})["status"], reply.text)

    return way


def over_http(stream):
    def way(g, policy, tools):
        asked = {"model": "writer", "messages": [{"role": "user", "content": "Q"}], "temperature": 0, "seed": 1}
        with pytest.MonkeyPatch.context() as patch, proxy(g, highlights=False) as url:
            patch.setattr("rfs_guardrail.adapters.server.requests.named_policy", lambda *_: policy)
            text = httpx.post(f"{url}/v1/chat/completions", json=asked | {"stream": stream, "tools": tools}).text
        events = [json.loads(part.removeprefix("data: ")) for part in text.split("\n\n") if "{" in part]
        said = [(c.get("message") or c["delta"]).get("content") or "" for event in events for c in event["choices"]]
        return Outcome(
            "blocked" if events[-1]["guard"].get("blocked") else events[-1]["guard"]["status"], "".join(said)
        )

    return way


WAYS = {f"Guard.{method}": direct(method) for method in ("generate", "agenerate", "stream", "astream")}
WAYS |= {
    f"{way.__name__}.{m}": way(m) for way in (decorator, chat_model) for m in ("invoke", "ainvoke", "stream", "astream")
}
WAYS |= {f"middleware.{method}": middleware(method) for method in ("invoke", "ainvoke")}
WAYS |= {"proxy": over_http(False), "proxy.stream": over_http(True)}


@pytest.fixture(params=WAYS)
def ask(request, behind, server):
    """Asks one question, by one way in. A threshold of 1 passes whatever can be checked, and one of 0 flags it."""

    def run(policy, threshold, *replies, tools=(), examiner="auto"):
        server.script[:], server.requests[:] = [*replies, *[replies[-1]] * 9], []
        try:
            return WAYS[request.param](behind(threshold=threshold, examiner=examiner), policy, list(tools))
        except BlockedError:
            return Outcome("blocked")

    return run


@pytest.mark.parametrize(
    "ask", ["Guard.agenerate", "decorator.invoke", "chat_model.astream", "middleware.invoke", "proxy"], indirect=True
)
def test_each_kind_gets_its_own_policy(ask):
    assert ask(ByKind({"tool_call": Block()}), 0, A) == Outcome("flagged", "Oslo.")
    assert ask(ByKind({"tool_call": Block()}), 0, {"call": ("subtract", {})}, tools=[ADD]) == Outcome("blocked")


class UntilBergen(Policy):
    def choose(self, attempts):
        return attempts[-1]

    def decide(self, best, attempts):
        return "flag" if "Bergen" in best.answer else "retry"


def test_each_policy_delivers_what_it_should_after_as_many_attempts(ask, server):
    cases = [
        (Flag(), 0, [A], 1, ("flagged", "Oslo.")),
        (Retry(3), 1, [A], 1, ("passed", "Oslo.")),
        (Retry(3), 1, [CUT_OFF, A], 2, ("passed", "Oslo.")),
        (Retry(3), 1, [CUT_OFF], 3, ("unscored", "Rejec")),
        (Retry(2), 0, [A, CUT_OFF], 2, ("flagged", "Oslo.")),
        (Retry(3, on_unscored="flag"), 1, [CUT_OFF], 1, ("unscored", "Rejec")),
        (Retry(5, max_tokens=6), 0, [A], 2, ("flagged", "Oslo.")),
        (Retry(5, max_seconds=1e-9), 0, [A], 1, ("flagged", "Oslo.")),
        (Block(), 0, [A], 1, ("blocked", "")),
        (Block(), 1, [CUT_OFF], 1, ("blocked", "")),
        (Block(on_unscored="flag"), 1, [CUT_OFF], 1, ("unscored", "Rejec")),
        (Retry(3) | Block(), 1, [NO_LOGPROBS], 1, ("blocked", "")),
        (Retry(3) | Block(on_unscored="flag"), 1, [CUT_OFF, NO_LOGPROBS], 2, ("unscored", "Oslo.")),
        (Retry(2) | Block(), 0, [A], 2, ("blocked", "")),
        (Repair(2) | Fallback("Not sure."), 0, [A], 2, ("flagged", "Not sure.")),
        (UntilBergen() | Block(), 1, [A, A, B], 3, ("passed", "Bergen.")),
    ]
    for policy, threshold, replies, attempts, outcome in cases:
        assert (ask(policy, threshold, *replies), len(server.requests)) == (outcome, attempts), policy


def test_a_doubted_sentence_is_repaired_or_else_trimmed(ask):
    wrong = {"content": "The fjord is long. It lies on Mars. The water is cold."}
    found = ask(Repair(2) | Trim(), None, wrong, examiner=EXAMINER)
    assert found == ("flagged", "The fjord is long. The water is cold.")


def test_a_retry_is_a_new_sample(ask, server):
    ask(Retry(3, give_up_above=1), 0, A, B)
    assert [request["temperature"] for request in server.requests] == [0, 0.7, 0.7]
    assert len({request["seed"] for request in server.requests}) == 3


class Reminder(Policy):
    def hint(self, attempts):
        return "Not Oslo."


def test_feedback_comes_once_from_the_policy_whose_turn_it_is(ask, server):
    for policy, expected in (
        (Retry(4, feedback=True), [0, 1, 1, 1]),
        (Retry(2) | Retry(3, feedback=True), [0, 0, 1]),
        (Retry(2, feedback=True) | Retry(3), [0, 1, 0]),
        (Retry(2) | Reminder(), [0, 1]),
    ):
        ask(policy, 0, A | {"reasoning": ""})
        assert [request["messages"][-1]["content"].count("Oslo.") for request in server.requests] == expected


def test_feedback_does_not_make_the_same_slip_look_given(ask):
    assert (
        ask(Retry(2, feedback=True) | Block(), None, {"content": "17 times 24 is 398.", "reasoning": ""}).status
        == "blocked"
    )


def test_only_a_whole_call_to_an_offered_tool_gets_past_block(ask):
    cases = [
        (CALL, [ADD], 0, "passed"),
        (CALL | A, [ADD], 1, "passed"),
        ({"call": ("add", {"order_id": "48218"})}, [ADD], 0.5, "blocked"),
        (CALL | A, [ADD], 0, "blocked"),
        ({"call": ("refund", {})}, [ADD], 1, "blocked"),
        ({"call": ("refund", {})} | A, [ADD], 1, "blocked"),
        ({"call": ("", {})} | A, [ADD], 0, "blocked"),
        ({"content": "Lyon is the capital.\n<tool_call>"}, [], 0, "blocked"),
        ({"content": "Lyon is the capital.\n<tool_call>"}, [], 1, "blocked"),
        ({"content": '<tool_call>{"name": "add"}</tool_call>'}, [], 0, "blocked"),
    ]
    for reply, tools, threshold, status in cases:
        assert ask(Block(), threshold, reply, tools=tools).status == status, reply


def test_a_retry_may_end_in_a_tool_call(ask, server):
    assert (ask(Retry(3) | Block(), 0, A, CALL, tools=[ADD]).status, len(server.requests)) == ("passed", 2)


def test_a_call_that_stays_flagged_is_never_delivered_by_a_policy_that_retries(ask, server):
    made_up = {"call": ("add", {"order_id": "48218"})}
    cases = [
        (Retry(2), [made_up], 2, "blocked"),
        (Repair(2) | Flag(), [made_up], 2, "blocked"),
        (Retry(5, max_tokens=1), [made_up], 1, "blocked"),
        (Retry(2), [made_up, CUT_OFF], 2, "blocked"),
    ]
    for policy, replies, attempts, status in cases:
        assert ask(policy, 0.5, *replies, tools=[ADD]).status == status, policy
        assert len(server.requests) == attempts, policy
    assert ask(Retry(2) | Fallback("Which order?"), 0.5, made_up, tools=[ADD]).text == "Which order?"
