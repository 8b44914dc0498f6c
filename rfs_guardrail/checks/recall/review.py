"""Gathers what the writer's doubt and the reader's opinion say about an answer from memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from rfs_guardrail.capture.evidence import Evidence
from rfs_guardrail.checks.recall.doubt import GUESSING, Doubt, doubts_about, still_doubted
from rfs_guardrail.checks.recall.expectations import opinions_on
from rfs_guardrail.checks.recall.focus import is_question_of_fact, pointed_question
from rfs_guardrail.checks.recall.mentions import Mention, mentions_in, stems_in
from rfs_guardrail.checks.recall.quiz import Quiz
from rfs_guardrail.checks.recall.second_opinion import QuizOutcome, SecondOpinion, compare, second_opinion
from rfs_guardrail.checks.recall.tokens_read import PlacedTokens
from rfs_guardrail.checks.sorting.survey import Exchange
from rfs_guardrail.records.logprobs import TokenDoubt, server_doubts
from rfs_guardrail.records.record import Record

DoubtSource = Literal["writer", "server", "reader"]


@dataclass(frozen=True)
class Recall:
    """The evidence on an answer's mentions."""

    pointed: bool = True
    """Whether one short answer was asked for, and not an explanation, a list or advice."""
    doubts: tuple[Doubt, ...] = ()
    doubt_source: DoubtSource = "reader"
    """Whose doubt that is: the writer's own, as tapped or as its server told it; or only that of a model that read."""
    opinion: SecondOpinion = field(default_factory=SecondOpinion)
    asks_a_fact: bool = False
    """Whether it is plain that a fact was asked for, and the main mention gives it. Only then is low doubt evidence."""
    expected_stems: frozenset[str] = frozenset()
    """The stems of that fact, if the reader expected the same."""

    @property
    def main(self) -> Doubt | None:
        """The doubt about the mention that is likeliest to be the answer."""
        return max(self.doubts, key=lambda doubt: doubt.mention.weight, default=None)

    @property
    def sure_stems(self) -> set[str]:
        """The stems of the names and numbers that the writer wrote without guessing."""
        sure = [doubt for doubt in self.doubts if self.has_writers_doubt and doubt.first < GUESSING]
        return {word.stem for doubt in sure for word in doubt.mention.words if word.definite}

    @property
    def has_writers_doubt(self) -> bool:
        return self.doubt_source != "reader" and bool(self.doubts)


def review_recall(
    record: Record,
    exchange: Exchange,
    evidence: Evidence,
    quiz: Quiz,
    given: set[str],
    *,
    own: bool,
    hint: str | None,
    confirmed: Sequence[tuple[int, int]],
    examined: bool,
) -> Recall:
    """`given` has the prompt's stems. `own` says that the reader wrote the answer. `confirmed` are its right sums.

    If the answer is `examined`, the reader gives no opinion: it may be far weaker than the examiner and the writer.
    """
    trace, chat, tokens = evidence.trace, exchange.chat, PlacedTokens(evidence, quiz.reader.tokenizer)
    mentions = [
        mention
        for mention in mentions_in(trace, given, chat.question)
        if not any(mention.start < end and start < mention.end for start, end in confirmed)
    ]
    answer = trace.text("answer")
    asked = pointed_question(chat.question, answer, mentions)

    opinion, outcome = SecondOpinion(), None
    if not (own or examined) and exchange.kind == "recall" and "alternatives" in evidence.details:
        outcome = QuizOutcome() if asked else None
        if asked and mentions and quiz.suits(asked, chat):
            outcome = compare(quiz.answer(asked), trace.response, mentions, given, asked)
        opinions = opinions_on(mentions, tokens.of_word, given | stems_in(trace.response))
        opinion = second_opinion(trace, opinions, outcome)

    is_choice = " or " in chat.question
    asks_a_fact = (
        asked is not None and is_question_of_fact(asked, chat.question, answer) and (bool(mentions) or is_choice)
    )
    expected: set[str] = set()
    if asks_a_fact and opinion.confirms:
        expected = {word.stem for word in opinion.confirms.words} | stems_in(outcome.expected if outcome else "")
    if asked and not mentions and not confirmed:  # it picks among the question's words: "The Nile."
        mentions = mentions_in(trace, (), chat.question)
    source, doubts = _doubts(mentions, tokens, None if own else server_doubts(record, trace))
    if source == "server":  # it wrote with the hint before it, whereas the reader reads without
        doubts = still_doubted(doubts, stems_in(hint or "") - given)
    return Recall(asked is not None, tuple(doubts), source, opinion, asks_a_fact, frozenset(expected))


def _doubts(
    mentions: list[Mention], tokens: PlacedTokens, told: list[TokenDoubt] | None
) -> tuple[DoubtSource, list[Doubt]]:
    """Take the best doubt that there is. What a server `told` counts only if it covers the main mention."""
    if told is None:
        return "writer", doubts_about(mentions, tokens.doubts())
    doubts, main = doubts_about(mentions, told), max((mention.weight for mention in mentions), default=1)
    if any(doubt.mention.weight == main for doubt in doubts):
        return "server", doubts
    return "reader", doubts_about(mentions, tokens.doubts())
