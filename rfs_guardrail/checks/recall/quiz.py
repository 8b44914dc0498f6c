"""Asks the reader a question itself, for a bare answer to set beside another model's."""

from __future__ import annotations

import math
import re
from contextlib import closing
from functools import lru_cache

from rfs_guardrail.capture.reader import Reader
from rfs_guardrail.chat.prompt import from_rendered
from rfs_guardrail.checks.arithmetic.questions import asked_sum
from rfs_guardrail.checks.conversation import Conversation
from rfs_guardrail.checks.recall.focus import pointed_question
from rfs_guardrail.decoding.batch import decode
from rfs_guardrail.decoding.completion import Completion
from rfs_guardrail.settings import Sampling

# The examples teach the form. Under its chat template, a small model would begin with "The" whatever it knew.
_QUIZ = "Trivia quiz.\n\nQ: Who wrote Emma?\nA: Jane Austen\n\nQ: How many days are in a week?\nA: 7\n\nQ: {}\nA:"
_SAMPLING = Sampling(temperature=0, repetition_penalty=1, max_new_tokens=9, stop=("\n",))
_UNSURE = math.log(0.12)
_LONGEST_QUESTION = 250  # characters
_KEPT = 4_096
_ASKS = re.compile(r"[?\uff1f]|\b(?:who|whom|whose|what|which|when|where|how|name|give)\b", re.IGNORECASE)
_LEANS_ON_THE_CHAT = re.compile(
    r"\b(?:it|its|he|his|she|her|they|their|that one|this|these|those|our|my|your?)\b", re.I
)

QuizAnswer = tuple[tuple[str, float], ...]
"""The tokens of the reader's own answer, each with its log-probability. Empty if it does not know."""


class Quiz:
    """Puts questions to one reader, and remembers its answers so that retries cost nothing."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.answer = lru_cache(_KEPT)(self._answer)

    @staticmethod
    def suits(question: str, chat: Conversation) -> bool:
        """Whether this is a short question that makes sense by itself."""
        asks = len(question) <= _LONGEST_QUESTION and bool(_ASKS.search(question))
        in_a_chat = bool(chat.system) or len(chat.requests) > 1 or not chat.question.lstrip().startswith(question)
        return asks and not (in_a_chat and _LEANS_ON_THE_CHAT.search(question))

    def prepare(self, chat: Conversation) -> None:
        """Answer the question now, before its reply has come, if it is of the kind that will be put."""
        asked = None if chat.sources else pointed_question(chat.question, "", ())
        if asked and self.suits(asked, chat) and not asked_sum(chat.question):
            self.answer(asked)

    def _answer(self, question: str) -> QuizAnswer:
        reader = self.reader
        prompt = from_rendered(
            (reader.tokenizer.bos_token or "") * _adds_bos(reader) + _QUIZ.format(" ".join(question.split()))
        )
        completion, tokens = Completion(reader, prompt, _SAMPLING, lean=True), list[tuple[str, float]]()
        with closing(decode(reader, [completion])) as steps:
            for _ in steps:
                if completion.written <= len(tokens):
                    break
                text, logprob = reader.dialect.decode(completion.ids[-1:]), completion.last_logprob
                if "\n" in text:
                    return tuple(tokens)
                if logprob < _UNSURE:
                    break
                tokens.append((text, logprob))
        return ()


def _adds_bos(reader: Reader) -> bool:
    return bool(reader.tokenizer.encode("Q")[:1] == [reader.tokenizer.bos_token_id])
