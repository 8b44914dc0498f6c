"""An agent's answers are checked, and its tool calls pass: python examples/agent.py [MODEL]"""

import sys

from langchain.agents import create_agent
from rfs_guardrail.adapters.langchain import GuardedChatModel, GuardMiddleware

from rfs_guardrail import Flag, Guard, Reporter, Retry


def multiply(a: int, b: int) -> int:
    """Multiply two whole numbers."""
    return a * b


name = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM3-3B"
g = Guard(name)
tools = [] if "SmolLM2" in name else [multiply]  # SmolLM2's chat template has no place for tools
model = GuardedChatModel(g, policy=Flag())  # any chat model will do, such as ChatOllama
agent = create_agent(model, tools, middleware=[GuardMiddleware(g, policy=Retry(2), on_result=Reporter().show)])

print(agent.invoke({"messages": ["What is 12 times 34? Answer in one sentence."]})["messages"][-1].text)
