"""Says how likely each part of a reply is a claim, and not a greeting, a question back, a refusal or a lead-in."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from rfs_guardrail.checks.claims.parts import Part, Role
from rfs_guardrail.checks.sorting.classifier import Features, log_odds, shipped, size_of, wording
from rfs_guardrail.text.numbers import numbers_in
from rfs_guardrail.text.sentences import sentences
from rfs_guardrail.text.units import unit_at
from rfs_guardrail.text.words import forms, words_in

_SURELY_NONE, _SURELY_ONE = -2.0, 1.0  # log-odds, between which a part is an aside
_LONGEST_SENTENCE = 400  # characters
_MOST_PARTS = 500
_LONGEST_LIST = 20
_FEW = 3  # "one day" and "three miles" are how tales go
_CLAUSE_END = re.compile(r"[,;:.!?] | - |[(\u2013\u2014\uff0c\uff1a\uff1b\u3001]")


class SortedPart(NamedTuple):
    """The log-odds that a part is a claim, and its role where no examiner is asked."""

    odds: float
    role: Role


@dataclass(frozen=True)
class Heard:
    """The text that the writer was given, which shows what is new in a reply."""

    text: str

    @cached_property
    def _forms(self) -> set[str]:
        return set(forms(self.text))

    def lacks_a_name(self, sentence: str) -> bool:
        return not names_in(sentence) <= self._forms

    def lacks_a_figure(self, sentence: str, counts_up_to: float = -math.inf) -> bool:
        """Say whether a sentence has a new figure, other than a count such as that in "Here are 5 tips:"."""
        for number in numbers_in(sentence):
            written = sentence[number.start : number.end]
            is_an_amount = number.value > _FEW and bool(unit_at(sentence, number.end)[0])
            has_digits = number.value > counts_up_to and any(map(str.isdigit, written))
            if (has_digits or is_an_amount) and not set(forms(written)) <= self._forms:
                return True
        return False


def names_in(text: str) -> set[str]:
    """The words with a capital that open neither a line nor a sentence."""
    pieces = (piece for line in text.splitlines() for piece in sentences(line))
    words = (word for piece in pieces for word in words_in(piece)[1:])
    return {word.form for word in words if word.text[0].isupper() and len(word.text) > 1}


def sentence_features(text: str, heard: Heard, *, is_clause: bool = False) -> Features:
    features = wording(text) | {"=always": 1.0, "=size": size_of(text), "=clause": float(is_clause)}
    return features | {"=new name": 0.3 * heard.lacks_a_name(text), "=new figure": 0.3 * heard.lacks_a_figure(text)}


def clauses_of(text: str) -> list[str]:
    """The clauses that are long enough to hold a claim, if a sentence has several."""
    clauses = _CLAUSE_END.split(text)
    return [clause for clause in clauses if len(forms(clause)) >= 3] if len(clauses) > 1 else []


def read_parts(
    parts: Sequence[Part],
    response: str,
    heard: Heard,
    request: Mapping[str, float],
    *,
    calls: bool,
    has_sources: bool,
    unfinished: bool = False,
) -> list[SortedPart]:
    """Read each part. `request` has the chances of the sorts of request, and `calls` says that a tool is called."""
    texts = [("# " if part.form == "heading" else "") + response[part.start : part.end] for part in parts]
    sorts = [_sorts_of(part, text, heard) for part, text in zip(parts[:_MOST_PARTS], texts, strict=False)]
    sorts += [{"claim": 1.0}] * (len(parts) - len(sorts))

    # Some sorts state something only in their place. "Of course!" may say yes, and "Hello" may be a song's title.
    goes_on = calls or unfinished or any(one.get("courtesy", 0) + one.get("assent", 0) < 0.5 for one in sorts)
    is_the_answer = 0.0 if goes_on else 1 - request["small_talk"]
    stating = {
        "claim": 1.0,
        "assent": 0.0 if calls else max(request["yes_no"], is_the_answer),
        "courtesy": is_the_answer if len(parts) == 1 else 0.0,
        "not_found": float(has_sources),
    }
    readings = []
    for number, (text, chances) in enumerate(zip(texts, sorts, strict=True)):
        ends_the_reply = float(number == len(parts) - 1 and not (calls or unfinished))
        weights = stating | {"lead_in": ends_the_reply, "announcement": ends_the_reply}
        if has_sources and text.endswith(("?", "\uff1f")):  # an offer of more help is no title that was looked up
            weights["courtesy"] = 0.0
        chance = sum(weight * chances.get(sort, 0) for sort, weight in weights.items())
        if request["translation"] > 0.5 and chances.get("lead_in", 0) + chances.get("assent", 0) < 0.5:
            chance = max(chance, request["translation"])
        readings.append(_reading(text, chance, chances, heard))
    return readings


def _sorts_of(part: Part, text: str, heard: Heard) -> dict[str, float]:
    if part.form not in ("sentence", "heading", "header") or len(text) > _LONGEST_SENTENCE:
        return {"claim": 1.0}
    return shipped("sentences").chances(sentence_features(text, heard))


def _reading(text: str, chance: float, sorts: Mapping[str, float], heard: Heard) -> SortedPart:
    if len(sorts) == 1:  # the classifier was not asked
        return SortedPart(math.inf, "claim")
    odds, sort = log_odds(chance), max(sorts, key=sorts.__getitem__)
    is_in_doubt = odds < 0
    if odds < _SURELY_ONE:  # many polite words must not hide a short claim
        for clause in clauses_of(text):
            features = sentence_features(clause, heard, is_clause=True)
            odds = max(odds, log_odds(shipped("sentences").chances(features)["claim"]))
        if heard.lacks_a_figure(text, _LONGEST_LIST if sort == "lead_in" else -math.inf):
            odds = max(odds, 0.0)
    if odds < _SURELY_NONE:
        return SortedPart(odds, "no_claim")
    if sort == "assent":
        return SortedPart(odds, "assent")
    # Words cannot show that the sources lack something, so an honest "The text does not say" must not be doubted.
    if is_in_doubt or odds < _SURELY_ONE or sort == "not_found":
        return SortedPart(odds, "aside")
    return SortedPart(odds, "claim")
