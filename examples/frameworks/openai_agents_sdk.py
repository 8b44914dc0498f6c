"""Guardrails for the OpenAI Agents SDK: python examples/frameworks/openai_agents_sdk.py MODEL MODEL_URL GUARD_URL

It needs the package openai-agents, a model server such as http://localhost:11434/v1, and `rfs-guard serve`.
"""

import asyncio
import sys

import agents
from openai import AsyncOpenAI

from rfs_guardrail import RemoteScorer

model, model_url, guard_url = sys.argv[1:]
scorer = RemoteScorer(guard_url)
agents.set_tracing_disabled(True)  # traces would go to OpenAI


class KeepConversation(agents.AgentHooks):
    """The SDK shows a guardrail only the output, so the run's context keeps what the model last saw."""

    async def on_llm_start(self, context, agent, system_prompt, input_items):
        context.context["messages"] = [{"role": "system", "content": system_prompt or ""}, *input_items]


@agents.output_guardrail
async def check_answer(context, agent, output):
    verdict = await scorer.ascore(context.context["messages"], output)
    return agents.GuardrailFunctionOutput(verdict, tripwire_triggered=verdict.status != "passed")


@agents.tool_input_guardrail
async def check_call(data):
    call = {"name": data.context.tool_name, "arguments": data.context.tool_arguments}
    tools = [
        {"name": one.name, "description": one.description, "parameters": one.params_json_schema}
        for one in data.agent.tools
    ]
    verdict = await scorer.ascore(data.context.context["messages"], "", tool_calls=[call], tools=tools)
    if verdict.status == "passed":
        return agents.ToolGuardrailFunctionOutput.allow()
    return agents.ToolGuardrailFunctionOutput.reject_content("The call was not run. Use the values that the user gave.")


@agents.function_tool(tool_input_guardrails=[check_call])
def find_order(order_id: str) -> str:
    """Say where an order is."""
    print(f"Looking up {order_id}")
    return f"Order {order_id} left Leeds on 3 May."


agent = agents.Agent(
    name="Support",
    instructions="Help the customers of a shop.",
    model=agents.OpenAIChatCompletionsModel(model, AsyncOpenAI(base_url=model_url, api_key="none")),
    tools=[find_order],
    hooks=KeepConversation(),
    output_guardrails=[check_answer],
)

try:
    print(asyncio.run(agents.Runner.run(agent, "Where is my order A-4412?", context={})).final_output)
except agents.OutputGuardrailTripwireTriggered as error:
    print(f"Withheld: {error.guardrail_result.output.output_info.summary}")
