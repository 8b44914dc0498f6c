"""CLAWS shows how much attention the retrieved text got: python examples/rag_chain.py [MODEL]"""

import sys

from langchain_core.documents import Document
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import RunnablePassthrough
from rfs_guardrail.adapters.langchain import GuardedChatModel

from rfs_guardrail import Guard, Reporter, guard

NOTES = ["The harbour museum opens at 9 in the morning.", "The ferry to the island takes 40 minutes."]


class WordRetriever(BaseRetriever):
    def _get_relevant_documents(self, query: str, **_: object) -> list[Document]:
        return [Document(max(NOTES, key=lambda note: len(set(note.split()) & set(query.split()))))]


g = Guard(sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-360M-Instruct")
context = WordRetriever() | (lambda documents: "\n".join(document.page_content for document in documents))
prompt = ChatPromptTemplate.from_template("Notes:\n{context}\n\n{question} Answer in one sentence.")
chain = {"context": context, "question": RunnablePassthrough()} | prompt | GuardedChatModel(g, max_tokens=80)

guard(g, on_result=Reporter().show)(chain).invoke("How long does the ferry to the island take?")
