"""A working chain gets verdicts from one more line: python examples/decorated_chain.py [MODEL]"""

import sys

from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_huggingface import ChatHuggingFace

from rfs_guardrail import Guard, Reporter, guard, last_result

chat = ChatHuggingFace.from_model_id(
    sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-360M-Instruct",
    task="text-generation",
    pipeline_kwargs={"max_new_tokens": 100, "return_full_text": False},
)
chain = ChatPromptTemplate.from_template("{question} Answer in one sentence.") | chat | StrOutputParser()
g = Guard(chat)  # shares the chat model's weights


@guard(g)
def solve(question: str) -> str:
    return chain.invoke({"question": question})


print(solve("Ann has 12 pens and gives away 5. How many are left?"))
if result := last_result():
    Reporter().show(result)
