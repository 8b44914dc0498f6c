"""Suspect answers are drawn again, and withheld if none passes: python examples/auto_retry.py [MODEL]"""

import sys

from rfs_guardrail.adapters.langchain import GuardedChatModel

from rfs_guardrail import Block, BlockedError, Guard, Retry

g = Guard(sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-360M-Instruct", policy=Retry(3) | Block())
chat = GuardedChatModel(g, max_tokens=100)  # the Guard's own model writes, so there is no second pass

try:
    reply = chat.invoke("A box holds 6 eggs. How many eggs are in 7 boxes? Answer in one sentence.")
    verdict = reply.response_metadata["guard"]
    print(f"{reply.text}\n{verdict['status']} at attempt {len(verdict['attempts'])}")
except BlockedError as error:
    print(f"{error}\nAttempts: {len(error.result.attempts)}")
