"""Recognises a reply that states nothing: it greets, asks back, declines or does not know."""

from __future__ import annotations

import re
from typing import Literal

from rfs_guardrail.checks.guessing.cues import (
    CJK,
    COMMON_WORDS,
    COURTESY,
    FOREIGN_LIMIT,
    OFFER,
    QUESTION,
    SMALL_TALK,
    plain,
)
from rfs_guardrail.checks.guessing.open_ended import is_rework

Move = Literal["courtesy", "offer", "holds_back", "refers", "aside"]

_LONGEST = 800
_WORD = re.compile(rf"[{CJK}]|[^\W_{CJK}]+")
_NAME = re.compile(r"(?<=[\w,)\"'*] )[\"'*(]{0,3}([A-Z][^\W_]*)")
_NO_NAMES = ("ID", "IDs", "URL", "API", "Celsius", "Fahrenheit", "Ihnen", "Dank")
_SENTENCE_END = re.compile(r"(?<=[.!?])(?<!\b\w\.)\s+|[\n。]|(?<=[!?])(?=\w)")
_CLAUSE_END = re.compile(
    r"[,;:()\u2013\u2014]| - |(?<!such )\bas (?=i\b|it\b|th|he\b|she\b|my\b)"
    r"|\b(?:but|because|since|(?:al)?though|whereas|except|other than|besides|beyond(?! my)|apart from|given that"
    r"|aber|mais|pero|ma|mas|and(?= (?:i|it|he|she|they)\b)|so(?= i\b))\b"
)
_LEAD = r"(?:(?:and|or|so|also|then|just|please|sorry|i'm (?:sorry|afraid)(?: that)?|unfortunately) ){0,3}"
_SOURCES = (
    r"(?:the|these|this|those|my) (?:\w+ )?(?:passages?|context|texts?|documents?|documentation|articles?|sources?"
    r"|information|results|data|excerpts?|knowledge base)(?: (?:provided|given|above|you (?:provided|gave|shared)))?"
)
_HOLDS_BACK = re.compile(
    _LEAD + r"(?:i(?:'m| am| was|'ve| have)? (?:\w+ly |still |just )?(?:can'?t|cannot|can not|won't|will not|lack"
    r"|(?:could|do|did|have|was)(?:n'?t| not) (?:\w+ly )?(?:know|have|find|found|see|understand|recall|remember|possess"
    r"|locate|able|access|experience|feel|determine|verify|catch|get)|unable|unsure|uncertain|unaware|no \w+"
    r"|not (?:\w+ly |quite )?(?:able|sure|certain|aware|familiar|capable|allowed|permitted|designed|programmed|equipped"
    r"|comfortable|an? (?:doctor|lawyer|human|person))|(?:must|have to) (?:\w+ly )?decline|found no|can only"
    r"|(?:designed|programmed) to|(?:would |will )?(?:need|require) (?:to know|the|an?|your|more|some|additional))"
    r"|i(?:'d|'ll) need|(?:not sure|don'?t know|unable to (?:answer|find|determine)|no idea)"
    r"|my (?:\w+ )?(?:capabilities|knowledge|abilities|training data) (?:is|are|do|does) ?(?:limited|n't|not)"
    r"|(?:that|this|it)(?:'s| is) (?:beyond|outside) my"
    rf"|(?:{_SOURCES}|it|they) (?:(?:do|does|did)(?:n't| not) (?:\w+ly )?(?:say|mention|specify|state|tell|answer)"
    r"|says? nothing|(?:ha(?:s|ve)|contains?|gives?|provides?|makes?) no (?:\w+ )?(?:information|mention|details?))"
    rf"|{_SOURCES} (?:do|does|did)(?:n't| not) (?:\w+ly )?"
    r"(?:contain|provide|include|give|address|discuss|indicate|list)"
    rf"|none of {_SOURCES} (?:say|mention|contain|provide|specif|state|answer)\w*"
    r"|(?:there(?:'s| is| are) )?(?:no|not enough|insufficient) (?:\w+ )?(?:information|mention|details?)"
    r"|(?:that|this|it|(?:that|this|the) (?:information|answer|detail))(?:'s not| is not| isn't) (?:\w+ly )?"
    rf"(?:mentioned|stated|specified|(?:(?:given|provided|covered|available|found|included) )?(?:in|by) {_SOURCES})"
    r"|not (?:mentioned|stated|specified)"
    r"|(?:could|can|would|will) you (?:please |kindly )?(?:tell|provide|specify|clarify|give|share|confirm|let|be more"
    r"|rephrase|elaborate|explain|send|repeat|paste|describe|indicate)"
    r"|(?:please|kindly) (?:provide|specify|clarify|tell|share|give|confirm|send|paste|rephrase)"
    r"|(?:(?:in|on|for|at|from|to) )?(?:what|which|where|when|who|how)\b[\w' ]{0,50}?\b(?:(?:do|did|would|are|will"
    r"|have|were) you|(?:is|are|'s) your|should i)|what's your|may i (?:have|know|ask)"
    r"|(?:do|did|would|are|will) you (?:mean|want|like|prefer|have|need|asking|referring|looking|interested))\b"
)
_REFERS = re.compile(
    _LEAD + r"(?:i(?:'d| would)? (?:\w+ly )?(?:recommend|suggest|advise|encourage)(?: that)?(?: you)?(?: to)? "
    r"|you (?:can|could|may|might|should|will)(?: also| want to| wish to| need to)? "
    r"|it(?:'s| is| would be) best to )?"
    r"(?:try |consider )?(?:check|consult|contact|visit|refer|reach|ask|speak|talk|seek|us(?=e|ing)|search|look)"
    r"(?:e|ing)?\b"
)
_ASIDE = re.compile(
    r"(?:(?:in order )?to (?:\w+ )?(?:help|assist|provide|ensure|proceed|find|give|get|refine|narrow|answer|book|check"
    r"|complete|make|search|retrieve|create|calculate)|if you|once (?:you|i)|for (?:the )?(?:most|more|accurate)"
    r"|(?:as|i'm|i am) (?:just |only )?an? (?:\w+[ -]){0,2}(?:ai|assistant|model|program|chatbot)"
    r"|without (?:more|additional|further|knowing)|based on the|according to the|as of my)\b"
)
_ASSERTS = re.compile(
    r"\b(?:think|believe|guess|suspect|deny|doubt|probably|likely|maybe|perhaps|actually|in fact|stress|overstate"
    r"|(?:know|knew|aware|note|remember|say|tell you|confirm|realize|mention|hear) that \w+ \w+|why"
    r"|you ask me|(?:hear|learn) (?:about )?how"
    r"|(?<=\w )(?:that|which) (?:is|was|are|were)|and(?: \w+){1,3} (?:is|was|are|were|has|had))\b"
)
_VERB = re.compile(r"\b(?:is|was|are|were|has|had|it|he|she|they|be)\b")
_OPENS_LIST = re.compile(r"\?$|^[^,]*(?:,[^,]+){1,8}, (?:or|and) ")
_NO_LIST = re.compile(r"\b(?:but|though|because|since|sure|certain|idea|(?:n't|not) know)\b|[:;\u2014]")
_MORE = re.compile(r"(?:would|do) you (?:like|want|need|have) (?:to \w+ |any )?(?:more|anything|other|further)\b")
_OPENINGS: tuple[tuple[re.Pattern[str], Move], ...] = (
    (_MORE, "offer"),
    (_HOLDS_BACK, "holds_back"),
    (_REFERS, "refers"),
    (_ASIDE, "aside"),
)
_EXPERT = re.compile(r"\b(?:consult|contact|reach|speak|talk)\w* .{0,30}(?:doctor|lawyer|professional|support)")
_AGREES = re.compile(r"(?:sure|of course|certainly|absolutely|claro)\b")
_YES_OR_NO = re.compile(r"(?:^|[.!,] )(?:is|are|was|were|do|does|did|has|have|can|will) (?!you|u\b)")
_CONSENTS = re.compile(r"\W*(?:sure|of course|certainly|absolutely|no (?:problem|worries)|ok(?:ay)?|alright|claro)\b")
_THANKS = re.compile(r"\b(?:thanks?|thx|cheers|bye)\b[^?]{0,60}$")
_ASKS_BACK = re.compile(r"\b(?:what|which|how|(?:could|can|would) you|may i|please|need)\b")
_RULES_OUT = re.compile(
    r"\bi(?:'m| am)? (?:\w+ly )?(?:can only|can'?t|cannot|won't|will not|unable to|not (?:able|allowed|permitted) to)"
    r"(?: be able to)? (?!(?:\w+ly |be able to )?(?:answer|find|say|tell|help|assist|provide|give|share|determine|know"
    r"|see|access|confirm|verify|locate|check|look|be (?:sure|certain)|discuss|comment|speak|respond|disclose|advise"
    r"|recall|understand|identify|retrieve|browse|comply|fulfil|do that|offer (?:\w+ )?advice))"
)
_LANGUAGE = re.compile(r"translat|\bin english\b")


def has_no_claims(reply: str, request: str, prompt: str) -> bool:
    """Say whether every clause of a reply is free of claims. `request` is the last user turn, made `plain`."""
    moves = moves_of(reply, prompt)
    return moves is not None and _is_no_answer(moves, plain(reply), request)


def moves_of(reply: str, prompt: str) -> set[Move] | None:
    """Return what a reply does, such as greet or offer help; or None if any part of it may state something."""
    if not reply.strip() or len(reply) > _LONGEST:
        return None
    given = _Given(prompt, has_capitals=reply != reply.lower())
    moves: set[Move] = set()
    for sentence in _SENTENCE_END.split(plain(reply)):
        if (found := _moves(sentence, given)) is None:
            return None
        moves |= found
    return None if _adds_a_name(reply, given) else moves


def commits(reply: str, request: str) -> bool:
    """Say whether a reply grants or rules out what was asked, which sources may contradict. Both are `plain`."""
    asked = [word for word in _WORD.findall(SMALL_TALK.remove(request[-_LONGEST:])) if word not in COMMON_WORDS]
    grants = _CONSENTS.match(reply) and not _ASKS_BACK.search(reply) and not _THANKS.search(request)
    return bool(asked and (grants or _RULES_OUT.search(reply)))


class _Given:
    """The words that a reply may use without saying anything new."""

    def __init__(self, prompt: str, *, has_capitals: bool) -> None:
        self.prompt = prompt
        self.has_capitals = has_capitals
        self._words: frozenset[str] | None = None

    def has(self, word: str) -> bool:
        if word in COMMON_WORDS:
            return True
        if self._words is None:
            self._words = frozenset(_WORD.findall(self.prompt.lower()))
        return word in self._words or word.removesuffix("s") in self._words

    def covers(self, text: str) -> bool:
        return all(map(self.has, _WORD.findall(text)))


def _adds_a_name(reply: str, given: _Given) -> bool:
    """Say whether a reply has a name or a number that the prompt did not give."""
    names = [name.lower() for name in _NAME.findall(reply) if name not in _NO_NAMES]
    return not all(map(given.has, names + [word for word in _WORD.findall(reply.lower()) if not word.isalpha()]))


def _is_no_answer(moves: set[Move], text: str, request: str) -> bool:
    """Say whether the words cannot be the answer itself, as "Hello" can to a question about a song."""
    if _AGREES.match(text) and _YES_OR_NO.search(request):
        return False
    if "holds_back" in moves:
        return not _LANGUAGE.search(request) or bool(re.search("sorry|apolog|provide|translat", text))
    if "refers" in moves:  # without a refusal beside it, "use a hash map" is advice
        return bool(_EXPERT.search(text)) and not re.search(r"\b(?:use|using|check|look|search)", text)
    if is_rework(request):  # a greeting or a thank-you is then the translation
        return "offer" in moves
    rest = SMALL_TALK.remove(request)
    if QUESTION.search(rest) or re.search(r"\w\w.{0,3}\?", re.sub(r"\b(?:today|dir|ihnen)\b", "", rest)):
        return False
    return "offer" in moves or (bool(moves) and rest != request)


def _moves(sentence: str, given: _Given) -> set[Move] | None:
    """Return what the clauses of a sentence do, or None if one of them may state something."""
    if _ASSERTS.search(sentence):
        return None
    moves: set[Move] = set()
    for part in _CLAUSE_END.split(sentence):
        if not _WORD.search(clause := part.strip(' .!?¡¿*_"')):
            continue
        if move := _move(clause, given):
            moves.add(move)
        elif not ("holds_back" in moves and given.has_capitals and _is_list_item(clause, sentence)):
            return None
    return moves


def _move(clause: str, given: _Given) -> Move | None:
    """Return what a clause does. Where capitals cannot show a new name, any new word counts as one."""
    for pattern, move in _OPENINGS:
        if match := pattern.match(clause):
            return move if given.has_capitals or given.covers(clause[match.end() :]) else None
    rest = clause
    for cue in (FOREIGN_LIMIT, OFFER, COURTESY, SMALL_TALK):
        rest = cue.remove(rest)
    if rest == clause:
        return None
    if FOREIGN_LIMIT.search(clause):
        return "holds_back" if given.covers(rest) else None
    if OFFER.search(clause):
        return "offer" if given.covers(rest) else None
    others = [word for word in _WORD.findall(rest) if word not in COMMON_WORDS]
    is_address = len(others) == 1 and SMALL_TALK.search(clause) and given.has(others[0])
    return "courtesy" if not others or is_address else None


def _is_list_item(clause: str, sentence: str) -> bool:
    """Say whether a clause only lengthens a list of things that are asked for or cannot be done."""
    is_list = _OPENS_LIST.search(sentence) and not _NO_LIST.search(sentence.partition(clause)[0][-40:])
    return bool(is_list and clause.count(" ") < 8 and not _VERB.search(clause))
