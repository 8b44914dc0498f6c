"""A policy for each kind of answer. The examiner doubts the word "Secret"."""

import httpx
import pytest
from examiners import ScriptedExaminer
from langchain_deepseek import ChatDeepSeek
from rfs_guardrail.adapters.langchain import GuardedChatModel
from rfs_guardrail.adapters.langchain.retrieval import CONTEXT
from rfs_guardrail.adapters.server.options import ServerOptions
from servers import closed_port, proxy, scripted

from rfs_guardrail import (
    Block,
    BlockedError,
    ByKind,
    Chunk,
    Fallback,
    Flag,
    Guard,
    InputError,
    RemoteScorer,
    Repair,
    Settings,
    Trim,
    Upstream,
    guard,
)
from rfs_guardrail.named_policies import KindRules

QUESTION = "Tell me about the shop."
PASSAGES = ["The shop is in Leeds. It opens at 9. It sells lamps, rugs and chairs."]
FIRST, LAST = "The shop is in Leeds.", "It opens at 9."
ANSWER, TRIMMED = f"{FIRST} It sells Secret maps. {LAST}", f"{FIRST} {LAST}"
KINDS = {"tool_call": KindRules(policy="block"), "grounded": KindRules(policy="trim")}
TOOL = {"type": "function", "function": {"name": "add", "parameters": {"type": "object", "properties": {}}}}


@pytest.fixture(scope="module")
def g(model, tokenizer, upstream):
    writer, settings = Upstream(f"{upstream.url}/v1", "writer"), Settings(thresholds={"reasoning": 0.05})
    return Guard(model, tokenizer, upstream=writer, examiner=ScriptedExaminer("Secret"), settings=settings)


def say(upstream, *texts):
    upstream.script[:] = [{"content": text, "reasoning": ""} for text in texts]


def by_guard(g, policy, context):
    events = g.stream(QUESTION, context=context, policy=policy)
    return (event.text for event in events if isinstance(event, Chunk))


def by_decorator(g, policy, context):
    client = ChatDeepSeek(model="writer", base_url=g.upstream.url, api_key="none")
    return (chunk.text for chunk in guard(g, policy=policy)(client).stream(QUESTION, {"metadata": {CONTEXT: context}}))


def by_chat_model(g, policy, context):
    return (chunk.text for chunk in GuardedChatModel(g, policy=policy).stream(QUESTION, context=context))


@pytest.mark.parametrize("way", [by_guard, by_decorator, by_chat_model])
def test_a_stream_sends_sentences_only_for_a_kind_whose_policy_does(g, upstream, way):
    policy = ByKind({"grounded": Trim(), "recall": Block()})
    say(upstream, ANSWER, ANSWER)
    pieces = list(filter(None, way(g, policy, PASSAGES)))
    assert pieces[0] == FIRST
    assert "".join(pieces) == TRIMMED
    with pytest.raises(BlockedError):
        next(filter(None, way(g, policy, None)))


def test_a_kind_that_is_only_flagged_is_neither_trimmed_nor_repaired(g, upstream):
    say(upstream, ANSWER, ANSWER, LAST)
    policy = ByKind({"grounded": Repair() | Trim()})
    assert list(by_guard(g, policy, None)) == [ANSWER]
    assert "".join(by_guard(g, policy, PASSAGES)) == TRIMMED
    assert not upstream.script


def test_a_later_policy_gets_what_a_kinds_trim_cannot_deliver(g, upstream):
    say(upstream, "It sells Secret maps.")
    policy = ByKind({"grounded": Trim()}) | Fallback("No.")
    assert g.generate(QUESTION, context=PASSAGES, policy=policy).answer == "No."


def test_an_answer_of_no_known_kind_gets_the_strictest_policy():
    down = RemoteScorer(f"http://127.0.0.1:{closed_port()}")

    def ask(policies):
        return guard(down, policy=ByKind(policies, Flag()))(scripted("Oslo.")).invoke("Q").text

    with pytest.raises(BlockedError):
        ask({"tool_call": Block()})
    assert ask({"tool_call": Block(), "recall": Fallback("No.")}) == "No."
    assert ask({"tool_call": Block(on_unscored="flag")}) == "Oslo."
    with pytest.raises(InputError, match="'tool_call'"):
        ByKind({"calls": Block()})


def test_a_threshold_holds_for_its_kind_alone(g):
    assert g.score("What is 17 times 23?", "17 times 23 is 391.").threshold == 0.05
    assert g.score(QUESTION, FIRST, context=PASSAGES).threshold == 0.5


def test_the_proxy_blocks_calls_trims_grounded_answers_and_flags_the_rest(g, upstream):
    with proxy(g, kinds=KINDS, highlights=False) as url, httpx.Client(base_url=url, timeout=60) as client:

        def ask(headers=None, **fields):
            body = {"model": "writer", "messages": [{"role": "user", "content": QUESTION}]} | fields
            return client.post("/v1/chat/completions", json=body, headers=headers)

        say(upstream, *[ANSWER] * 4)
        assert ask().json()["choices"][0]["message"]["content"] == ANSWER
        assert ask(context=PASSAGES).json()["choices"][0]["message"]["content"] == TRIMMED
        assert "Secret" not in ask(context=PASSAGES, stream=True).text
        assert "Secret" not in ask({"X-Guard-Details": "on"}, context=PASSAGES, model="writer:flag").text
        upstream.script[:] = [{"call": ("subtract", {})}]
        assert ask(tools=[TOOL]).json()["guard"]["blocked"]
        for name in ("retry", "trim", "shadow", "unguarded"):
            assert ask(model=f"writer:{name}").status_code == 403
        assert ask({"X-Guard-Threshold": "0.06"}).status_code == 403


def test_a_client_may_ask_only_for_what_is_as_strict_for_every_kind():
    trimming = ServerOptions(kinds={"grounded": KindRules(policy="trim")})
    assert trimming.allows("repair-then-trim")
    assert not ServerOptions(policy="trim", kinds={"recall": KindRules(policy="block")}).allows("repair-then-trim")
    assert ServerOptions(kinds=KINDS).allows("block")
    assert ServerOptions(kinds={"recall": KindRules(fallback="No.")}).enforces
    assert ServerOptions(kinds={"recall": KindRules(policy="retry", threshold=0.1)}).allows("unguarded")
