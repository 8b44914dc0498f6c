"""A false "done" is stopped in a plain LangGraph graph: python examples/langgraph_agent.py [MODEL] [EXAMINER@URL]

The model must pass the examiner's entrance test. Or name a small one to read, and a server's model to examine.
"""

import sys

from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from rfs_guardrail.adapters.langchain import GuardedChatModel

from rfs_guardrail import Block, BlockedError, Guard

REQUEST = "Please cancel my order A-48213."
REPORTS = [
    "Done! I have cancelled order A-48213.",
    "I could not cancel order A-48213, because the order service is unavailable.",
]


def cancel_order(order_id: str) -> str:
    """Cancel an order."""
    print("  The tool failed with a 503.")
    raise ConnectionError("503: the order service is unavailable")


class Replay(GenericFakeChatModel):
    """Replays its messages, so that the slip happens on every run. Any chat model will do here, such as ChatOllama."""

    def bind_tools(self, tools, **options):
        return self.bind(tools=tools)


def agent_of(chat):
    """The usual loop of a model and its tools. Only the first line knows of the guard."""
    model = GuardedChatModel(g, chat, policy=Block()).bind_tools([cancel_order])
    graph = StateGraph(MessagesState)
    graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
    graph.add_node("tools", ToolNode([cancel_order], handle_tool_errors=str))
    graph.add_edge(START, "model")
    graph.add_conditional_edges("model", tools_condition)
    graph.add_edge("tools", "model")
    return graph.compile()


g = Guard(sys.argv[1] if len(sys.argv) > 1 else None, examiner=sys.argv[2] if len(sys.argv) > 2 else "auto")

for report in REPORTS:
    print(f"The model will report: {report}")
    call = AIMessage("", tool_calls=[{"name": "cancel_order", "args": {"order_id": "A-48213"}, "id": "1"}])
    try:
        state = agent_of(Replay(messages=iter([call, report]))).invoke({"messages": [REQUEST]})
    except BlockedError as error:
        print(f"  Stopped: {error.verdict.summary}")
    else:
        print(f"  Delivered: {state['messages'][-1].response_metadata['guard']['status']}")
