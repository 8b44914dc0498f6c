"""An output validator for pydantic-ai: python examples/frameworks/pydantic_ai_agent.py MODEL MODEL_URL GUARD_URL

It needs pydantic-ai-slim[openai], a model server such as http://localhost:11434/v1, and `rfs-guard serve`.
"""

import asyncio
import sys

from pydantic_ai import Agent, ModelRetry, RunContext, ToolReturnPart, UnexpectedModelBehavior
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from rfs_guardrail import RemoteScorer

model, model_url, guard_url = sys.argv[1:]
scorer = RemoteScorer(guard_url)
agent = Agent(OpenAIChatModel(model, provider=OpenAIProvider(base_url=model_url, api_key="none")), retries=1)


@agent.tool_plain
def find_order(order_id: str) -> str:
    """Say where an order is."""
    return f"Order {order_id} left Leeds on 3 May."


@agent.output_validator
async def check_answer(ctx: RunContext, output: str) -> str:
    if ctx.partial_output:
        return output
    # Only the tools' results are sources. A rejected answer and the feedback on it are not.
    parts = [part for message in ctx.messages for part in message.parts]
    results = [part.model_response_str() for part in parts if isinstance(part, ToolReturnPart)]
    verdict = await scorer.ascore(ctx.prompt, output, context=results or None)
    if verdict.status != "passed":
        raise ModelRetry(verdict.explanation)
    return output


try:
    print(asyncio.run(agent.run("Where is my order A-4412?")).output)
except UnexpectedModelBehavior as error:
    print(f"Withheld: {error}")
