"""Recognises the sentences that state nothing: they greet, ask back, decline, or announce a call.

It fails closed. Each clause must be of a known shape, with only a few words that the user did not say, and any
other sentence is a claim. A claim that nothing can check is left unchecked, so a mistake here never gives a pass.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from rfs_guardrail.checks.conversation import Conversation
from rfs_guardrail.checks.guessing.cues import (
    COMMON_WORDS,
    COURTESY,
    FOREIGN_LIMIT,
    OFFER,
    QUESTION,
    SMALL_TALK,
    TRANSLATE,
    plain,
)
from rfs_guardrail.text.numbers import numbers_in
from rfs_guardrail.text.words import forms, stem, words_in

Move = Literal["courtesy", "offers", "asks", "proposes", "abstains", "finds_nothing", "refers", "aside", "announces"]

_LONGEST_SENTENCE = 300
_NO_NAMES = ("I", "AI", "ID", "IDs", "URL", "API", "Celsius", "Fahrenheit", "Ihnen", "Dank")
_CLAUSE_END = re.compile(
    r"[,;:()\u2013\u2014]| - |(?<!such )\bas (?=i\b|it\b|th|he\b|she\b|my\b)"
    r"|\b(?:but|because|since|(?:al)?though|whereas|except|other than|besides|beyond(?! my)|apart from|given that"
    r"|aber|mais|pero|ma|mas|and(?= (?:i|it|he|she|they|you|we)\b(?!\?))|so(?= (?:i|you)\b))\b"
)
_ASSERTS = re.compile(
    r"\b(?:think|believe|guess|suspect|deny|doubt|probably|likely|maybe|perhaps|actually|in fact|stress|overstate"
    r"|(?:know|knew|aware|note|remember|say|tell you|confirm|realize|mention|hear) that \w+ \w+|why|instead"
    r"|you ask me|(?:hear|learn) (?:about )?how"
    r"|(?<=\w )(?:that|which) (?:is|was|are|were)|and(?: \w+){1,3} (?:is|was|are|were|has|had))\b"
)
_VERB = re.compile(r"\b(?:is|was|are|were|has|had|it|he|she|they|be|can|should|must|will|may)\b")
_DENIES_A_THING = re.compile(r"\b(?:any|no) (?!(?:\w+ )?(?:information|details?|mention|idea|access|questions?)\b)")
_CONSENTS = re.compile(r"\W*(?:sure|of course|certainly|absolutely|no (?:problem|worries)|ok(?:ay)?|alright|claro)\b")
_YES_OR_NO = re.compile(r"(?:^|[.!,] )(?:is|are|was|were|do|does|did|has|have|can|may|should|will) (?!you|u\b)")

_SOURCES = (
    r"(?:the|these|this|those|my) (?:\w+ )?(?:passages?|context|texts?|documents?|documentation|articles?|sources?"
    r"|information|results|data|excerpts?|knowledge base)(?: (?:provided|given|above|you (?:provided|gave|shared)))?"
)
_I_CANNOT = r"i(?:'m| am| was)? (?:\w+ly |still )?(?:(?:can|could)(?:n?'?t| ?not)|won't|will not|(?:not |un)able to)"
_INFORMATION = r"(?:(?:any|the|that|this|enough|specific|relevant) ){0,2}(?:information|details?|mention|answer)"


class _Opening(NamedTuple):
    """How a clause may begin, and how many words the rest of it may have that the user did not say."""

    move: Move
    pattern: re.Pattern[str]
    new_words: int


def _opening(move: Move, new_words: int, pattern: str) -> _Opening:
    lead = r"(?:(?:and|or|so|also|then|just|now|first|please|sorry|i'm (?:sorry|afraid)(?: that)?|unfortunately) ){0,3}"
    return _Opening(move, re.compile(rf"{lead}(?:{pattern})\b"), new_words)


_OPENINGS = (
    _opening("offers", 1, r"(?:would|do) you (?:like|want|need|have) (?:to \w+ |any )?(?:more|anything|other|further)"),
    _opening(
        "abstains",
        4,
        rf"{_I_CANNOT} (?:\w+ly )?(?:help|assist|answer|provide|give|share|say|tell|determine|verify|access|browse"
        rf"|comply|fulfill?|do that|discuss|find (?:{_INFORMATION}|anything about))"
        rf"|i (?:don'?t|do not) (?:\w+ly )?(?:know(?! of)|understand|have (?:access|personal|feelings|{_INFORMATION}))"
        r"|i(?:'m| am) not (?:\w+ly |quite )?(?:sure|certain|familiar with|an? (?:doctor|lawyer|human|person))"
        r"|i have no (?:idea|access|information)|not sure|don'?t know|unable to answer"
        rf"|{_SOURCES} (?:do|does|did)(?:n't| not) (?:\w+ly )?"
        rf"(?:say|mention|specify|state|answer|(?:contain|provide|include|give) {_INFORMATION})"
        r"|there(?:'s| is) (?:no|not enough) (?:\w+ )?information"
        r"|(?:that|this|it)(?: information)?(?:'s not| is not| isn't) (?:mentioned|stated|specified)",
    ),
    _opening("finds_nothing", 2, rf"{_I_CANNOT} (?:find|locate)|i (?:didn't|did not) find|i found no(?:thing)?"),
    _opening(
        "asks",
        6,
        r"(?:could|can|would|will) you (?:please |kindly )?(?:tell me|provide|specify|clarify|give me|share|let me know"
        r"|be more|rephrase|elaborate|paste|describe|confirm|explain|send me|repeat)"
        r"|(?:please|kindly) (?:tell me|specify|clarify|rephrase|(?:provide|share|paste) (?:your|more|the text))"
        r"|i(?:'d|'ll| would| will)? need (?:to know|more|some more|additional|your)"
        r"|(?:(?:in|on|for|at|from|to) )?(?:what|which|where|when|who|how)\b[\w' ]{0,50}?\b"
        r"(?:(?:do|did|would|are|will|have|were) you|(?:is|are|'s) your|should i)|what's your|may i (?:have|know|ask)"
        r"|(?:do|did|are) you (?:mean|asking|referring)",
    ),
    _opening("proposes", 4, r"(?:do|would|are) you (?:want|like|prefer|have|need|looking|interested)"),
    _opening(
        "refers",
        3,
        r"(?:i(?:'d| would)? (?:\w+ly )?(?:recommend|suggest)(?: that you)? |you (?:can|could|may|might|should)"
        r"(?: want to)? |it(?:'s| is) best to )?(?:check|consult|contact|ask|speak|talk|reach)(?:ing)?"
        r"(?: with| to| out to)?(?= (?:an?|the|your|our|customer|support)\b)",
    ),
    _opening(
        "aside",
        1,
        r"(?:in order )?to (?:\w+ )?(?:help|assist|proceed|find|give you|narrow|answer|book|check|look)"
        r"|(?:as|i'm|i am) (?:just |only )?an? (?:\w+[ -]){0,2}(?:ai|assistant|model|program|chatbot)"
        r"|(?:if you (?:have|need)|for) (?:any )?(?:more|other|further|additional)|if you have any questions"
        rf"|(?:based on|according to) {_SOURCES}",
    ),
)
_ANNOUNCES = _opening(
    "announces",
    3,
    r"i(?:'ll| will|'m going to| am going to| need to)|let(?: me|'s)|(?:one|just a) (?:moment|second)|wait"
    r"|checking|looking up|searching|fetching|calling",
)


def claimless(sentences: Sequence[str], chat: Conversation, *, beside_call: bool) -> list[bool]:
    """Say of each sentence of a reply whether it states nothing."""
    listener = _Listener(chat, beside_call)
    moves = [listener.moves_of(sentence) for sentence in sentences]
    made = {move for found in moves for move in found}
    is_whole_reply = all(moves) and not beside_call
    if is_whole_reply and listener.could_be_the_answer(made):
        return [False] * len(sentences)
    if not beside_call and sentences and listener.grants(sentences[0], made, is_whole_reply):
        moves[0] = set()
    if "abstains" not in made and "finds_nothing" not in made:  # alone, "Check the oil" is advice
        moves = [set() if "refers" in found else found for found in moves]
    return [bool(found) for found in moves]


class _Listener:
    """Knows what the conversation has said so far, and so what would be new in a reply."""

    def __init__(self, chat: Conversation, beside_call: bool) -> None:
        self._chat = chat
        self._request = plain(chat.request[-2 * _LONGEST_SENTENCE :])
        self._openings = (*_OPENINGS, _ANNOUNCES) if beside_call else _OPENINGS
        # An announcement may repeat what a tool returned. Any other sentence that does so makes a claim about it.
        self._heard = chat.text if beside_call else chat.instructions

    @cached_property
    def _heard_stems(self) -> set[str]:
        return {stem(form) for form in forms(self._heard)}

    @cached_property
    def _source_stems(self) -> set[str]:
        return _subject("\n".join(self._chat.sources))

    def moves_of(self, sentence: str) -> set[Move]:
        """Return what a sentence does, such as greet or ask. That is nothing if any part of it may state something."""
        text = plain(sentence)
        if len(text) > _LONGEST_SENTENCE or _ASSERTS.search(text):
            return set()
        moves: set[Move] = set()
        for piece in _CLAUSE_END.split(text):
            clause = piece.strip(' .!?¡¿*_"。')
            if not forms(clause):
                continue
            move = self._move_of(clause, has_capitals=sentence != sentence.lower())
            if move:
                moves.add(move)
            elif not (text.endswith("?") and "asks" in moves and self._is_an_option(clause, sentence)):
                return set()
        return set() if self._adds_a_name_or_number(sentence) else moves

    def could_be_the_answer(self, moves: set[Move]) -> bool:
        """Say whether a reply of pleasantries may be what was asked for, as "Hello" is to a question about a song."""
        if TRANSLATE.search(self._request):
            return "asks" not in moves
        if moves & {"asks", "proposes", "abstains", "finds_nothing"}:
            return False
        rest = SMALL_TALK.remove(self._request)
        if QUESTION.search(rest) or ("?" in rest and _subject(rest)):
            return True
        return "offers" not in moves and rest == self._request

    def grants(self, first_sentence: str, moves: set[Move], is_whole_reply: bool) -> bool:
        """Say whether an opening such as "Of course!" says yes to a question, or to a request that sources govern."""
        if not (is_whole_reply and _CONSENTS.match(plain(first_sentence))):
            return False
        if _YES_OR_NO.search(self._request):
            return True
        wants_something = _subject(self._request) and not SMALL_TALK.search(self._request)
        return bool(self._chat.sources and wants_something and "asks" not in moves)

    def _move_of(self, clause: str, *, has_capitals: bool) -> Move | None:
        for move, pattern, new_words in self._openings:
            if match := pattern.match(clause):
                rest = clause[match.end() :]
                allowed = new_words if has_capitals else 0  # without capitals, any new word may be a name
                return move if self._may_follow(move, rest, allowed) else None
        rest = clause
        for cue in (FOREIGN_LIMIT, OFFER, COURTESY, SMALL_TALK):
            rest = cue.remove(rest)
        if rest == clause or _subject(rest) - self._heard_stems:
            return None
        if FOREIGN_LIMIT.search(clause):
            return "abstains" if self._may_follow("abstains", rest, 0) else None
        if OFFER.search(clause):
            return "offers" if len(_subject(rest)) <= 2 else None
        is_address = len(_subject(rest)) == 1 and bool(SMALL_TALK.search(clause))
        return "courtesy" if not _subject(rest) or is_address else None

    def _may_follow(self, move: Move, rest: str, new_words: int) -> bool:
        """Say whether the rest of a clause leaves it free of claims."""
        subject, sources = _subject(rest), self._chat.sources
        if move == "proposes" and sources:  # what a business offers is for its sources to say
            new_words = min(new_words, 1)
        if len(subject - self._heard_stems) > new_words:
            return False
        if move in ("aside", "announces", "refers") and _VERB.search(rest.replace(" it", "")):
            return False
        if move == "finds_nothing":
            return self._chat.found_nothing or not (sources or _DENIES_A_THING.search(f"{rest} ") or not subject)
        if move == "abstains":
            topic = subject or _subject(self._request)
            is_in_the_sources = bool(topic) and topic <= self._source_stems
            return not is_in_the_sources and not _DENIES_A_THING.search(rest)
        return True

    def _is_an_option(self, clause: str, sentence: str) -> bool:
        """Say whether a clause only lengthens a question's list, as in "the planet, the element, or the god?"."""
        is_list = ", or " in sentence or ", and " in sentence
        return is_list and sentence != sentence.lower() and len(forms(clause)) <= 6 and not _VERB.search(clause)

    def _adds_a_name_or_number(self, sentence: str) -> bool:
        figures = {number.value for number in numbers_in(sentence) if number.value != 1}
        if figures and not figures <= {number.value for number in numbers_in(self._heard)}:
            return True
        names = [word for word in words_in(sentence)[1:] if word.text[0].isupper() and word.text not in _NO_NAMES]
        new = {name.form for name in names} - COMMON_WORDS
        return bool(new) and not new <= set(forms(self._chat.text))


def _subject(text: str) -> set[str]:
    """The stems of the words that name something."""
    return {stem(form) for form in forms(text) if form not in COMMON_WORDS}
