"""Gathers what the writer's doubt and the reader's opinion say about an answer from memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from rfs_guardrail.capture.evidence import Evidence
from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.recall.doubt import GUESSING, Doubt, doubts_about, still_doubted
from rfs_guardrail.checks.recall.expectations import opinions_on
from rfs_guardrail.checks.recall.focus import is_question_of_fact, pointed_question
from rfs_guardrail.checks.recall.mentions import Mention, mentions_in, stems_in
from rfs_guardrail.checks.recall.quiz import Quiz
from rfs_guardrail.checks.recall.second_opinion import QuizOutcome, SecondOpinion, compare, second_opinion
from rfs_guardrail.checks.recall.tokens_read import PlacedTokens
from rfs_guardrail.checks.sorting.survey import Exchange
from rfs_guardrail.records.logprobs import entries_in, missing_from, server_doubts
from rfs_guardrail.records.record import Record
from rfs_guardrail.verdict import Missing

DoubtSource = Literal["writer", "server", "reader"]
_SURE_PICK = 0.33  # nats: nine to one. A toss between two options has only 0.69, and so never looks like a guess.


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
    missing: frozenset[Missing] = frozenset()
    """What the log-probabilities of another writer lack, if the answer has mentions."""
    doubt_is_lost: bool = False
    """Whether a server was asked for its doubt, and did not give all of it for the mentions. It may hide a guess."""
    adds_nothing: bool = False
    """Whether the answer has only the question's words. Those then serve as its mentions."""
    choice: Literal["at_once", "later"] | None = None
    """If the question offers options: whether the reply only picks one, or also reasons or adds facts."""

    @property
    def main(self) -> Doubt | None:
        """The doubt about the mention that is likeliest to be the answer."""
        return max(self.doubts, key=lambda doubt: doubt.mention.weight, default=None)

    @property
    def sure_stems(self) -> set[str]:
        """The stems of the names and numbers that the writer wrote without guessing."""
        if self.doubt_is_lost:
            return set()
        sure = [doubt for doubt in self.doubts if self.has_writers_doubt and doubt.first < GUESSING]
        return {word.stem for doubt in sure for word in doubt.mention.words if word.definite}

    @property
    def pick_is_unchecked(self) -> bool:
        """Whether an option was picked, and the doubt does not show that this was sure.

        Reasoning first names the options by copying them, and a sure date beside a pick says nothing about the pick.
        """
        if self.choice == "at_once":
            return any(doubt.first >= _SURE_PICK for doubt in self.doubts)
        return self.choice == "later"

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

    is_choice = asked is not None and " or " in (asked if mentions else chat.question)
    asks_a_fact = (
        asked is not None and is_question_of_fact(asked, chat.question, answer) and (bool(mentions) or is_choice)
    )
    expected: set[str] = set()
    if asks_a_fact and opinion.confirms:
        expected = {word.stem for word in opinion.confirms.words} | stems_in(outcome.expected if outcome else "")
    recall = Recall(asked is not None, (), "writer" if own else "reader", opinion, asks_a_fact, frozenset(expected))
    if is_choice:
        recall = replace(recall, choice="later" if mentions or trace.text("reasoning") else "at_once")
    if asked and not mentions and not confirmed:  # it picks among the question's words: "The Nile."
        mentions = mentions_in(trace, (), chat.question)
        recall = replace(recall, adds_nothing=True)
    if mentions and not own:
        recall = _with_servers_doubt(recall, mentions, record, trace, quoted=stems_in(hint or "") - given)
    if recall.doubt_source == "server":
        return recall
    return replace(recall, doubts=tuple(doubts_about(mentions, tokens.doubts())))


def _with_servers_doubt(
    recall: Recall, mentions: list[Mention], record: Record, trace: Trace, quoted: set[str]
) -> Recall:
    """Take the server's doubt if it is whole. A part of it can show that the writer guessed, but not that it knew."""
    steps = [(step.start, step.end) for step in trace.steps]
    told = server_doubts(record.logprobs, trace.response, steps)
    doubts = doubts_about(mentions, told)
    words = [(word.start, word.end) for mention in mentions for word in (*mention.firsts, *mention.words)]
    is_whole = not missing_from(told, trace.response, words)

    recall = replace(recall, missing=frozenset(missing_from(told, trace.response, steps)))
    if not is_whole and entries_in(record.logprobs) is not None:
        recall = replace(recall, doubt_is_lost=True, expected_stems=frozenset())
    main = max(mention.weight for mention in mentions)
    if is_whole or any(doubt.mention.weight == main and doubt.first >= GUESSING for doubt in doubts):
        # It wrote with the hint before it, whereas the reader reads without.
        return replace(recall, doubts=tuple(still_doubted(doubts, quoted)), doubt_source="server")
    return recall
