"""Recognises the sentences that state nothing: they greet, ask back, decline, or announce a call.

In doubt a sentence is a claim. Each clause must be of a known shape, with only a few words that the user did not say.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from fractions import Fraction
from functools import cached_property
from typing import Literal, NamedTuple

from rfs_guardrail.checks.claims.parts import Role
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

Move = Literal[
    "courtesy", "assents", "offers", "asks", "proposes", "abstains", "finds_nothing", "refers", "leads_in", "announces"
]

_LONGEST_SENTENCE = 300
_LONGEST_LABEL = 3  # words
_NO_NAMES = ("I", "AI", "ID", "IDs", "URL", "API", "Celsius", "Fahrenheit", "Ihnen", "Dank")
_CLAUSE_END = re.compile(
    r"[,;:()\u2013\u2014]| - |(?<!such )\bas (?=i\b|it\b|th|he\b|she\b|my\b)"
    r"|\b(?:but|because|since|(?:al)?though|whereas|except|other than|besides|beyond(?! my)|apart from|given that"
    r"|aber|mais|pero|ma|mas|and(?= (?:i|it|he|she|they|you|we)\b(?!\?))|so(?= you\b)|(?=so (?:that )?i\b)"
    r"|while(?= i\b))\b"
)
_ASSERTS = re.compile(
    r"\b(?:think|believe|guess|suspect|deny|doubt|probably|likely|maybe|perhaps|actually|in fact|stress|overstate"
    r"|(?:know|knew|aware|note|remember|say|tell you|confirm|realize|mention|hear) that \w+ \w+|why|instead"
    r"|you ask me|confirm (?:that|you)|whether|discuss how|(?:hear|learn) (?:about )?how"
    r"|(?<=\w )(?:that|which) (?:is|was|are|were)|and(?: \w+){1,3} (?:is|was|are|were|has|had))\b"
)
_VERB = re.compile(r"\b(?:is|was|are|were|has|had|it|he|she|they|be|can|should|must|will|may)\b")
_DENIES_A_THING = re.compile(r"\b(?:any|no) (?!(?:\w+ )?(?:information|details?|mention|idea|access|questions?)\b)")
_ASSENTS = re.compile(
    r"\b(?:sure|of course|certainly|absolutely|ok(?:ay)?|alright|great(?! q)|perfect|not?|claro|gerne?)\b"
)
_ASKS_FOR_HELP = re.compile(r"\b(?:(?:can|could|would|will|do) (?:you|u)|kannst du|peux-tu|puedes)\b")
_LOOKS = re.compile(
    r" (?:\w+ly |now |just |first |go ahead and )?(?:check|look|search|find|fetch|get|pull|retrieve|see|call|use|try"
    r"|run|calculate|help|do th|take a|take care|need to)"
)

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
    _opening(
        "proposes",
        4,
        r"(?:do|would) you (?:want|like|prefer|need)(?! to (?!know|hear|learn|chat|talk|discuss|see|continue|ask|try))"
        r"|are you (?:looking|interested)|do you have|is there (?:something|anything)",
    ),
    _opening(
        "refers",
        3,
        r"(?:i(?:'d| would)? (?:\w+ly )?(?:recommend|suggest)(?: that you)? |you (?:can|could|may|might|should)"
        r"(?: want to)? |it(?:'s| is) best to )?(?:check|consult|contact|ask|speak|talk|reach)(?:ing)?"
        r"(?: with| to| out to)?(?= (?:an?|the|your|our|customer|support)\b)",
    ),
    _opening(
        "leads_in",
        1,
        r"(?:in order )?to (?:\w+ )?(?:help|assist|proceed|find|give you|narrow|answer|book|check|look)"
        r"|(?:as|i'm|i am) (?:just |only )?an? (?:\w+[ -]){0,2}(?:ai|assistant|model|program|chatbot)"
        r"|(?:if you (?:have|need)|for) (?:any )?(?:more|other|further|additional)|if you have any questions"
        rf"|(?:based on|according to) {_SOURCES}|so (?:that )?i can (?:look|check|help|assist)",
    ),
)
_INTRODUCES = _opening("leads_in", 4, r"here(?:'s| is| are)|let(?:'s| me) (?:break|work|solve|calculate|go through)")
_ANNOUNCES = _opening(
    "announces",
    3,
    r"i(?:'ll| will|'m going to| am going to| need to|(?= (?:check|look|retrieve|fetch|pull)\b))|let(?: me|'s)"
    r"|(?:one|just a) (?:moment|second)|wait|checking|looking up|searching|fetching|calling",
)


def roles_of(sentences: Sequence[str], chat: Conversation, called: Sequence[str] = ()) -> list[Role]:
    """Give each sentence of a reply its role. `called` names the tools that the reply calls."""
    listener = _Listener(chat, called)
    moves = [listener.moves_of(sentence) for sentence in sentences]
    made = {move for found in moves for move in found}
    if all(moves) and not called and listener.could_be_the_answer(made):
        return ["assent"] * len(sentences)
    goes_on = bool(called) or "asks" in made or not all(moves)
    roles: list[Role] = []
    for sentence, found in zip(sentences, moves, strict=True):
        if "refers" in found and made.isdisjoint({"abstains", "finds_nothing"}):  # alone, "Check the oil" is advice
            roles.append("aside")
        elif "assents" in found and not called and listener.awaits_a_yes(goes_on=goes_on):
            roles.append("assent")
        elif found:
            roles.append("no_claim")
        else:
            roles.append("aside" if listener.looks_like_an_aside(sentence) else "claim")
    return roles


class _Listener:
    """Knows what the conversation has said so far, and so what would be new in a reply."""

    def __init__(self, chat: Conversation, called: Sequence[str]) -> None:
        self._chat = chat
        self._request = plain(chat.request[-2 * _LONGEST_SENTENCE :])
        self._tool_stems = _subject(re.sub("(?<=[a-z])(?=[A-Z])", " ", " ".join(called)))
        self._openings = (*_OPENINGS, _ANNOUNCES) if called else _OPENINGS
        # An announcement may repeat what a tool returned. Any other sentence that does so makes a claim about it.
        self._heard = chat.text if called else chat.instructions

    @cached_property
    def _heard_stems(self) -> set[str]:
        return _subject(self._heard) | self._tool_stems

    @cached_property
    def _heard_figures(self) -> set[Fraction]:
        return {number.value for number in numbers_in(self._heard)}

    @cached_property
    def _known_words(self) -> set[str]:
        return {*forms(self._chat.text), *COMMON_WORDS}

    @cached_property
    def _source_stems(self) -> set[str]:
        return _subject("\n".join(self._chat.sources))

    @cached_property
    def _is_small_talk(self) -> bool:
        rest = SMALL_TALK.remove(self._request)
        return rest != self._request and not _subject(rest) and not self._chat.has_results

    def moves_of(self, sentence: str) -> set[Move]:
        """Return what a sentence does, such as greet or ask. That is nothing if any part of it may state something."""
        text = plain(sentence)
        if len(text) > _LONGEST_SENTENCE or _ASSERTS.search(text):
            return set()
        openings: Sequence[_Opening] = self._openings
        if text.endswith(":") and not self._chat.sources:
            openings = (_INTRODUCES, *openings)
        moves: set[Move] = set()
        for clause in _clauses(text):
            move = self._move_of(clause, openings, has_capitals=sentence != sentence.lower())
            if move:
                moves.add(move)
            elif not (text.endswith("?") and "asks" in moves and _is_an_option(clause, sentence)):
                return set()
        return set() if self._adds_a_name_or_number(sentence) else moves

    def looks_like_an_aside(self, sentence: str) -> bool:
        """Say whether a sentence that may state something is yet a question, an admission or an offer of help."""
        text = plain(sentence)
        if not text or len(text) > _LONGEST_SENTENCE or self._adds_a_name_or_number(sentence):
            return False
        if self._is_small_talk or (self._tool_stems and self._chat.found_nothing):  # an agent that tries again
            return True
        opens = {move for move, pattern, _ in _OPENINGS for clause in _clauses(text) if pattern.match(clause)}
        return text.endswith("?") or bool(OFFER.search(text)) or bool(opens & {"asks", "abstains", "refers"})

    def could_be_the_answer(self, moves: set[Move]) -> bool:
        """Say whether a reply of pleasantries may be what was asked for, as "Hello" is to a question about a song."""
        if TRANSLATE.search(self._request):
            return "asks" not in moves
        if moves & {"asks", "proposes", "abstains", "finds_nothing"}:
            return False
        rest = SMALL_TALK.remove(self._request)
        if QUESTION.search(rest):
            return True
        return bool(_subject(rest)) and ("?" in rest or rest == self._request)

    def awaits_a_yes(self, *, goes_on: bool) -> bool:
        """Say whether "Of course!" would answer the request. If the reply `goes_on`, it may only accept a task."""
        rest = SMALL_TALK.remove(self._request)
        if not _subject(rest):
            return False
        if "?" in rest and not QUESTION.search(rest) and not _ASKS_FOR_HELP.search(rest):
            return True
        return not goes_on and ("?" in rest or rest == self._request)

    def _move_of(self, clause: str, openings: Sequence[_Opening], *, has_capitals: bool) -> Move | None:
        for move, pattern, new_words in openings:
            if match := pattern.match(clause):
                allowed = new_words if has_capitals else 0  # without capitals, any new word may be a name
                return move if self._may_follow(move, clause[match.end() :], allowed) else None
        rest = clause
        for cue in (FOREIGN_LIMIT, OFFER, COURTESY, SMALL_TALK):
            rest = cue.remove(rest)
        subject = _subject(rest)
        if rest == clause or subject - self._heard_stems:
            return None
        if FOREIGN_LIMIT.search(clause):
            return "abstains" if self._may_follow("abstains", rest, 0) else None
        if OFFER.search(clause):
            return "offers" if len(subject) <= 2 else None
        is_address = len(subject) == 1 and bool(SMALL_TALK.search(clause))
        if subject and not is_address:
            return None
        return "assents" if _ASSENTS.search(clause) else "courtesy"

    def _may_follow(self, move: Move, rest: str, new_words: int) -> bool:
        """Say whether the rest of a clause leaves it free of claims."""
        subject, sources = _subject(rest), self._chat.sources
        if move == "proposes" and sources:  # what a business offers is for its sources to say
            new_words = min(new_words, 1)
        if len(subject - self._heard_stems) > new_words:
            return False
        if move in ("leads_in", "announces", "refers") and _VERB.search(rest.replace(" it", "")):
            return False
        if move == "announces" and subject:  # anything else that it says it will do is a promise
            is_the_call = bool(_LOOKS.match(rest)) or stem(forms(rest)[0]) in self._tool_stems
            return is_the_call and " and " not in _LOOKS.sub("", rest, count=1)
        if move == "finds_nothing":
            return self._chat.found_nothing or (not sources and bool(subject) and not _DENIES_A_THING.search(rest))
        if move == "abstains" and subject:  # it is a claim about the sources if they touch on its subject
            return subject.isdisjoint(self._source_stems) and not _DENIES_A_THING.search(rest)
        if move == "abstains":
            asked = _subject(self._request)
            return not (asked and asked <= self._source_stems)
        return True

    def _adds_a_name_or_number(self, sentence: str) -> bool:
        figures = {number.value for number in numbers_in(sentence) if number.value != 1}
        if figures and not figures <= self._heard_figures:
            return True
        names = {word.form for word in words_in(sentence)[1:] if word.text[0].isupper() and word.text not in _NO_NAMES}
        return bool(names) and not names <= self._known_words


def is_a_label(text: str) -> bool:
    """Say whether a table's cell may be only the name of its column."""
    return len(forms(text)) <= _LONGEST_LABEL and not any(map(str.isdigit, text)) and not _VERB.search(plain(text))


def _clauses(text: str) -> list[str]:
    pieces = (piece.strip(' .!?¡¿*_"。') for piece in _CLAUSE_END.split(text))
    return [piece for piece in pieces if forms(piece)]


def _is_an_option(clause: str, sentence: str) -> bool:
    """Say whether a clause only lengthens a question's list, as in "the planet, the element, or the god?"."""
    is_list = ", or " in sentence or ", and " in sentence
    return is_list and sentence != sentence.lower() and len(forms(clause)) <= 6 and not _VERB.search(clause)


def _subject(text: str) -> set[str]:
    """The stems of the words that name something."""
    return {stem(form) for form in forms(text) if form not in COMMON_WORDS}
