"""Places the reader's tokens, and what it measured at them, on the text of a response."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from functools import cache
from typing import TYPE_CHECKING

from rfs_guardrail.capture.evidence import Evidence
from rfs_guardrail.chat.tokens import TokenLabels, spell
from rfs_guardrail.checks.recall.expectations import ReadToken
from rfs_guardrail.checks.recall.mentions import TellingWord
from rfs_guardrail.records.logprobs import TokenDoubt

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


class PlacedTokens:
    """The tokens of one Evidence, found by their offsets in the response."""

    def __init__(self, evidence: Evidence, tokenizer: PreTrainedTokenizerBase) -> None:
        self._evidence, self._ids = evidence, evidence.tokens["id"].tolist()
        self._text_of = cache(lambda token: str(tokenizer.decode([token], clean_up_tokenization_spaces=False)))
        if "start" in evidence.tokens:
            self._starts: list[int] = evidence.tokens["start"].tolist()
        else:
            labels = TokenLabels(None)
            spell(
                tokenizer,
                tokenizer.encode(evidence.trace.prompt.text[-40:], add_special_tokens=False),
                self._ids,
                labels,
            )
            self._starts = labels.starts
        # The tokens of one character all start there.
        later = [*sorted(set(self._starts)), len(evidence.trace.response)]
        self._ends = [later[min(bisect_right(later, start), len(later) - 1)] for start in self._starts]

    def doubts(self) -> list[TokenDoubt]:
        """The reader's doubt at each token, which is the writer's if it wrote the text."""
        tokens = self._evidence.tokens
        return list(
            map(TokenDoubt, self._starts, self._ends, (-tokens["logprob"]).tolist(), tokens["entropy"].tolist())
        )

    def of_word(self, word: TellingWord) -> list[ReadToken]:
        """A word's tokens, each with what the reader expected in its place."""
        found, details = [], self._evidence.details
        for index in range(bisect_right(self._ends, word.start), bisect_left(self._starts, word.end)):
            texts = map(self._text_of, details["alternatives"][index].tolist())
            likeliest = list(zip(texts, details["alternatives.logprob"][index].tolist(), strict=True))
            found.append(
                ReadToken(self._text_of(self._ids[index]), float(self._evidence.tokens["logprob"][index]), likeliest)
            )
        return found
