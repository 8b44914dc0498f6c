"""LiteLLM, the OpenAI Agents SDK and pydantic-ai, each run for real on loopback. They are slow to import."""

import json
import runpy
import sys
from datetime import datetime
from pathlib import Path

import httpx
import openai
import pytest
from examiners import ScriptedExaminer
from helpers import read_rows
from servers import proxy, raw

from rfs_guardrail import Guard
from rfs_guardrail.named_policies import KindRules

EXAMPLES = Path(__file__).parents[2] / "examples/frameworks"
CALL = {"call": ("find_order", {"order_id": "A-4412"})}
RIGHT, WRONG = {"content": "Order A-4412 left Leeds on 3 May."}, {"content": "Order A-4412 left Mars on 3 May."}
SOURCE = "Context:\nThe shop is in Leeds. It opens at 9. It sells lamps, rugs and chairs."
MESSAGES = [{"role": "system", "content": SOURCE}, {"role": "user", "content": "Tell me about the shop."}]
ANSWER, TRIMMED = "The shop is in Leeds. It sells Mars maps. It opens at 9.", "The shop is in Leeds. It opens at 9."
TOOL = {"type": "function", "function": {"name": "add", "parameters": {"type": "object", "properties": {}}}}
REWRITES = {"X-Guard-Rewrites": "on"}
ROUTE = "/beta/litellm_basic_guardrail_api"


@pytest.fixture(scope="module")
def g(model, tokenizer):
    return Guard(model, tokenizer, examiner=ScriptedExaminer("Mars"))


@pytest.fixture
def example(g, server, monkeypatch, capsys):
    """Runs an example with the replies that its model is to give. Gives the lines that it prints."""

    def run(name, *replies):
        server.script[:] = replies
        monkeypatch.setattr(sys, "argv", [name, "writer", f"{server.url}/v1", url])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        assert not server.script
        return capsys.readouterr().out.splitlines()

    with proxy(g) as url:
        yield run


@pytest.fixture(scope="module")
def agents_url(model, tokenizer, upstream):
    with proxy(Guard(model, tokenizer, upstream=f"{upstream.url}/v1", examiner=ScriptedExaminer("Mars"))) as url:
        yield url


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("api", ["OpenAIResponsesModel", "OpenAIChatCompletionsModel"])
async def test_the_agents_sdk_behind_the_proxy_gets_a_refusal_and_verdicts(agents_url, upstream, api, stream):
    import agents

    agents.set_tracing_disabled(True)
    client, looked_up = openai.AsyncOpenAI(base_url=f"{agents_url}/v1", api_key="none", max_retries=0), []

    @agents.function_tool
    def find_order(order_id: str) -> str:
        """Say where an order is."""
        looked_up.append(order_id)
        return RIGHT["content"]

    async def run(policy, *replies, **options):
        upstream.script[:] = replies
        model, settings = (
            getattr(agents, api)(f"writer:{policy}", client),
            agents.ModelSettings(preserve_raw_usage=True),
        )
        agent = agents.Agent("Support", instructions="Help.", model=model, tools=[find_order], model_settings=settings)
        if not stream:
            return await agents.Runner.run(agent, "Where is my order A-4412?", **options)
        result = agents.Runner.run_streamed(agent, "Where is my order A-4412?", **options)
        async for _ in result.stream_events():
            pass
        return result

    passed, flagged = await run("block", CALL, RIGHT), await run("flag", CALL, WRONG)
    assert passed.final_output == RIGHT["content"]
    assert [response.raw_usage["guard"]["status"] for response in passed.raw_responses] == ["passed"] * 2
    assert flagged.final_output == WRONG["content"]
    assert flagged.raw_responses[-1].raw_usage["guard"]["status"] == "flagged"
    assert "passed" not in json.dumps(upstream.requests[-1])

    with pytest.raises(agents.ModelRefusalError, match="withheld") as refused:
        await run("block", CALL, WRONG)
    assert "Mars" not in refused.value.refusal

    responses = []
    handlers = {"model_refusal": lambda failure: responses.extend(failure.run_data.raw_responses) or "Not sure."}
    handled = await run("block", {"call": ("find_order", {"order_id": "B-9071"})}, error_handlers=handlers)
    assert handled.final_output == "Not sure."
    assert responses[-1].raw_usage["guard"]["blocked"]
    assert "B-9071" not in repr(responses)
    if api == "OpenAIResponsesModel":
        assert responses[-1].output[-1].provider_data["guard"] == responses[-1].raw_usage["guard"]
    assert set(looked_up) == {"A-4412"}
    await client.close()


def test_the_agents_sdk_runs_no_doubted_call_and_delivers_no_doubted_answer(example):
    call = {
        "id": "other",
        "type": "function",
        "function": {"name": "find_order", "arguments": '{"order_id": "B-9071"}'},
    }
    invented = raw(
        {"choices": [{"message": {"role": "assistant", "tool_calls": [call]}, "finish_reason": "tool_calls"}]}
    )
    assert example("openai_agents_sdk.py", invented, CALL, RIGHT) == ["Looking up A-4412", RIGHT["content"]]
    assert example("openai_agents_sdk.py", CALL, WRONG)[-1].startswith("Withheld: flagged")


def test_pydantic_ai_asks_again_and_then_withholds(example, server):
    assert example("pydantic_ai_agent.py", CALL, WRONG, RIGHT) == [RIGHT["content"]]
    assert "Mars" in server.requests[-1]["messages"][-1]["content"]
    assert example("pydantic_ai_agent.py", CALL, WRONG, WRONG)[-1].startswith("Withheld")


async def test_litellm_trims_blocks_and_delivers_by_the_servers_policy(g, tmp_path, monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    from litellm import ModelResponse
    from litellm.exceptions import GuardrailRaisedException
    from litellm.litellm_core_utils.litellm_logging import Logging
    from litellm.llms.openai.chat.guardrail_translation.handler import OpenAIChatCompletionsHandler
    from litellm.proxy.guardrails.guardrail_hooks.generic_guardrail_api import GenericGuardrailAPI

    async def through_litellm(name, message, *, pre_call=True, **request):
        """LiteLLM's own handler takes the request and the reply apart, as it does in its proxy."""
        handler = OpenAIChatCompletionsHandler()
        call = Logging("writer", MESSAGES, False, "acompletion", datetime.now(), litellm_call_id=name, function_id=name)
        if pre_call:
            await handler.process_input_messages({"messages": MESSAGES, **request}, guardrail, call)
        reply = await handler.process_output_response(ModelResponse(choices=[{"message": message}]), guardrail, call)
        return reply.choices[0].message

    def calling(name):
        return {"tool_calls": [{"id": "1", "type": "function", "function": {"name": name, "arguments": "{}"}}]}

    kinds, log = {"tool_call": KindRules(policy="block")}, tmp_path / "audit.jsonl"
    with proxy(g, api_key="sesame", policy="repair-then-trim", kinds=kinds, audit_log=log) as url:
        guardrail = GenericGuardrailAPI(api_base=url, api_key="sesame", headers=dict(REWRITES), guardrail_name="rfs")
        assert (await through_litellm("a", {"content": TRIMMED})).content == TRIMMED
        assert (await through_litellm("b", {"content": ANSWER})).content == TRIMMED
        assert (await through_litellm("c", calling("add"), tools=[TOOL])).tool_calls
        with pytest.raises(GuardrailRaisedException, match="withheld"):
            await through_litellm("d", calling("subtract"), tools=[TOOL])
        with pytest.raises(GuardrailRaisedException, match="pre_call"):
            await through_litellm("e", {"content": TRIMMED}, pre_call=False)
        await guardrail.async_handler.close()
    outcomes = [row["outcome"] for row in read_rows(log.read_text())]
    assert outcomes == ["delivered", "trimmed", "delivered", "blocked", "blocked"]


def test_litellms_route_replaces_only_prose_and_only_if_told_and_needs_the_key(g):
    with proxy(g, api_key="sesame", fallback="No.") as url, httpx.Client(base_url=url, timeout=60) as client:

        def check(*texts, key="sesame", headers=REWRITES):
            body = {"input_type": "response", "structured_messages": MESSAGES, "texts": texts}
            return client.post(ROUTE, json=body, headers=headers | {"x-api-key": key})

        assert check(ANSWER, TRIMMED).json() == {"action": "GUARDRAIL_INTERVENED", "texts": ["No.", TRIMMED]}
        assert check('{"town": "Mars"}').json()["action"] == "BLOCKED"
        assert check(ANSWER, headers={}).json()["action"] == "BLOCKED"
        assert check(None).status_code == 400
        assert check(ANSWER, key="wrong").status_code == 401


def test_litellms_route_only_logs_in_shadow_mode(g, tmp_path):
    with proxy(g, policy="shadow", audit_log=tmp_path / "audit.jsonl") as url:
        body = {"input_type": "response", "structured_messages": MESSAGES, "texts": [ANSWER]}
        assert httpx.post(url + ROUTE, json=body).json() == {"action": "NONE"}
    (row,) = read_rows((tmp_path / "audit.jsonl").read_text())
    assert row["verdict"]["status"] == "flagged"
