"""A second opinion on another model's mentions. A small reader knows only famous facts, so it speaks only when sure."""

from __future__ import annotations

import math
import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import accumulate
from typing import NamedTuple

from rfs_guardrail.chat.trace import Trace
from rfs_guardrail.checks.finding import Finding
from rfs_guardrail.checks.recall.expectations import Opinion
from rfs_guardrail.checks.recall.mentions import Mention, TellingWord, stems_in, telling_words
from rfs_guardrail.checks.recall.quiz import QuizAnswer
from rfs_guardrail.checks.recall.weights import Cues, cue_weights, weighted_sum
from rfs_guardrail.settings import STOP_WORDS
from rfs_guardrail.text.answers.matching import same_answer
from rfs_guardrail.text.numbers import plain_digits
from rfs_guardrail.text.words import forms, language_of, stem

_LONGEST_ANSWER = 4  # words
_DENIED = re.compile(r"(?:\bnot|n't|rather than|instead of) [*\"]{0,2}\Z")


@dataclass(frozen=True)
class SecondOpinion:
    """What the reader says against an answer, and for it."""

    disputes: tuple[Finding, ...] = ()
    """The words where it expected something else. They are marked if the profile flags the answer."""
    against: float = 0.0
    """From 0 to 1: the highest risk that it gives to any mention, even if that is too low for a dispute."""
    confirms: Mention | None = None
    """The main mention, if the reader expected the same."""
    main_cues: Cues | None = None
    detail_cues: tuple[Cues, ...] = ()
    """With `main_cues`, what its risks were made from. The cues' weights are fitted on these."""


class QuizOutcome(NamedTuple):
    """The reader's own answer beside the reply's."""

    expected: str = ""
    agrees: Mention | None = None
    """The mention that says the same."""
    rival: Mention | None = None
    """The mention that stands where the reader's answer would."""
    confidence: float = 0.0
    is_weak: bool = False
    """Whether it agrees only on a yes or a no, as a coin might, or on the start of a name: "Swiss" of "Swiss franc"."""


def second_opinion(trace: Trace, opinions: Sequence[Opinion], compared: QuizOutcome | None) -> SecondOpinion:
    """Weigh what the reader expected as it read, with its own answer. `compared` is None unless one thing was asked."""
    if not opinions:
        return SecondOpinion()
    weights = cue_weights()
    main = None
    if compared:
        main = max(opinions, key=lambda opinion: (opinion.mention == compared.rival, opinion.mention.weight))

    details = [opinion for opinion in opinions if opinion is not main and opinion.mention.definite]
    detail_cues = tuple(_detail_cues(opinion, len(opinions)) for opinion in details)
    risks = [(_risk(weights.detail, cues), opinion) for cues, opinion in zip(detail_cues, details, strict=True)]

    main_cues, confirms = None, None
    if main and compared:
        main_cues = _main_cues(main, compared)
        risks.append((_risk(weights.main, main_cues), main))
        if compared.agrees:
            confirms = None if compared.is_weak else compared.agrees
        elif main.support > 0.5 and main.mention.definite and not compared.rival:
            confirms = main.mention

    findings = [
        _finding(trace, opinion, risk, compared if opinion is main else None) for risk, opinion in risks if risk > 0.5
    ]
    against = max((risk for risk, _ in risks), default=0.0)
    return SecondOpinion(tuple(findings), against, confirms, main_cues, detail_cues)


def compare(
    answer: QuizAnswer, reply: str, mentions: Sequence[Mention], given: Container[str], question: str
) -> QuizOutcome:
    """Set the reader's own answer beside the reply. They differ only if both have a short mention of one sort."""
    text = "".join(token for token, _ in answer)
    own = [word for word in telling_words(text, 0, len(text)) if word.stem not in given]
    describes = len(own) > 2 and not own[-1].definite  # a description can be put in many ways
    if not own or not mentions or describes or len(text.split()) > _LONGEST_ANSWER:
        return QuizOutcome()
    expected = [word.stem for word in own]
    asserted = [mention for mention in mentions if not _DENIED.search(reply, max(mention.start - 20, 0), mention.start)]
    if same := [mention for mention in asserted if _says_the_same(mention, expected, reply)]:
        lacks_the_end = len(own) > 1 and expected[-1] not in stems_in(reply)
        return QuizOutcome(text.strip(), same[0], is_weak=lacks_the_end or _sort_of(own) == "yes or no")
    rivals = [mention for mention in asserted if _sort_of(mention.words) == _sort_of(own) and mention.weight > 0.1]
    if not rivals or any(same_answer(text, reply[mention.start : mention.end]) for mention in rivals):
        return QuizOutcome()
    if not _is_english(question, reply) and any(_may_translate(mention, own[-1]) for mention in rivals):
        return QuizOutcome()
    ends = list(accumulate(len(token) for token, _ in answer))
    inside = answer[bisect_right(ends, own[0].start) : bisect_left(ends, own[-1].end) + 1]
    confidence = math.exp(min(logprob for _, logprob in inside))
    if _sort_of(own) == "yes or no":  # a toss of a coin would get half
        confidence = max(2 * confidence - 1, 0.0) ** 2
    return QuizOutcome(text.strip(), None, max(rivals, key=lambda mention: mention.weight), confidence)


def _main_cues(opinion: Opinion, compared: QuizOutcome) -> Cues:
    """What bears on the mention that answers the question."""
    return {
        "bias": 1.0,
        "quiz_differs": compared.confidence,
        "quiz_agrees": compared.agrees is not None,
        "objection": _objection(opinion) ** 0.5,
        "support": opinion.support,
    }


def _detail_cues(opinion: Opinion, mentions: int) -> Cues:
    """What bears on any other mention. The more there are, the surer the reader must be, so that length is no risk."""
    return {"bias": 1.0, "objection": _objection(opinion) * opinion.certainty, "mentions": math.log(mentions)}


def _risk(weights: Mapping[str, float], cues: Cues) -> float:
    return 0.5 + 0.5 * math.tanh(weighted_sum(weights, cues) / 2)  # the logistic function, without overflow


def _objection(opinion: Opinion) -> float:
    """How strongly the reader expected another word. At the start of a sentence, that is a matter of word order."""
    mention = opinion.mention
    if any(word.leads and word.start == opinion.source for word in (*mention.firsts, *mention.words)):
        return 0.0
    return min(opinion.gap, 10) * opinion.certainty


def _says_the_same(mention: Mention, expected: list[str], reply: str) -> bool:
    """Whether one of the two holds the other, as a full name does a surname. A side remark must hold all of it."""
    said = [word.stem for word in mention.words]
    # A name may go on past a word like "and".
    in_sentence = {*said, *map(stem, forms(reply[mention.start : mention.end + 20]))}
    if set(expected) & set(said) and set(expected) <= in_sentence:
        return True
    if expected == [plain_digits(reply[mention.start : mention.end])]:  # twenty-six is 26
        return True
    initials = said[-1] == expected[-1] and said[0][0] == expected[0][0]
    return mention.weight > 0.3 and (initials or set(said) <= set(expected))


def _is_english(question: str, reply: str) -> bool:
    """`language_of` alone would take any text that it is unsure of for English."""
    has_english_words = not STOP_WORDS.isdisjoint(forms(f"{question}\n{reply}"))
    return has_english_words and language_of(question) == language_of(reply) == "english"


def _may_translate(mention: Mention, english: TellingWord) -> bool:
    """Whether a word of another language may be the name that the reader knows in English, as Rom is Rome."""
    first, second = mention.words[0].form, english.form
    if len(mention.words) > 1 or not first.isalpha() or min(len(first), len(second)) <= 2:
        return False
    return SequenceMatcher(None, first, second).ratio() > 0.6


def _sort_of(run: Sequence[TellingWord]) -> str:
    if any(word.is_number for word in run):
        return "number"
    return "yes or no" if run[0].form in ("yes", "no") else unicodedata.name(run[0].form[0], "").partition(" ")[0]


def _finding(trace: Trace, opinion: Opinion, risk: float, compared: QuizOutcome | None) -> Finding:
    mention = opinion.mention
    expected = f'"{compared.expected}"' if compared and compared.rival else "something else"
    sentence = f'It says "{trace.response[mention.start : mention.end]}", but the reading model expected {expected}.'
    return Finding(mention.start, mention.end, "disputed", sentence, trace.step_at(mention.firsts[0].start), risk=risk)
