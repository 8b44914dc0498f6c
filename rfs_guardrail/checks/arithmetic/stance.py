"""Whether the words around an equation put it forward as true, in ordinary arithmetic."""

from __future__ import annotations

import re

from rfs_guardrail.chat.segmenter import STOPS

_WINDOW = 160
_SENTENCE_END = re.compile(rf"[.!?](?=\s)|[\n{STOPS}]")
_CLAUSE_END = re.compile(r"[,;:]\s|\b(?:then|so|but|because|since)\b")
_INFERENCE = re.compile(r"\b(?:so|therefore|but)\b")
_SUPPOSED = re.compile(
    r"\b(?:if(?! (?:you|we|i)\b)|whether|unless|suppos\w+|assum\w+|imagine|pretend|wenn|si|se"
    r"|(?:need|want|require)s? (?:that|to have)|must have|(?:would|to) (?:mean|imply|require|make))\b|如果"
    r"|(?:\b(?:not|never|nicht|pas)|n't)\W+(?:\w+\W+){0,2}$|(?:\bnot|n't) (?:\w+ ){1,3}that\b"
)
_REPORTED = re.compile(
    r"\bwrote\W*(?:that\W*)?$"
    r"|\b(?:said|says?|saying|claim\w*|stated?|states|believ\w+|thinks|thought|told|insist\w*|slogan"
    r"|statement|incorrect\w*|wrong\w*|false\w*|mistake\w*|error|erroneous\w*|typo|instead of|orwell\w*|synergy"
    r"|joke|riddle|fallacy|prove|proof that)\b"
)
_DENIED = re.compile(
    r"\b(?:false|incorrect|wrong|untrue|impossible|absurd|contradict\w*|mistake|error|typo|invalid|nonsense|falsch"
    r"|faux|falso|nope|fails?|no solutions?|orwell\w*|synergy"
    r"|(?:not|n't|never|cannot) (?:\w+ )?(?:true|right|correct|possible|valid|hold|work|equal|satisf\w+|match"
    r"|the case|a solution|be))\b|n't (?:true|right|correct|possible|hold|work|equal|satisf|match)"
    r"|\\neq?\b|[≠❌✗]|\bno[.,!)]|不对|错"
)
_OTHER_SYSTEM = re.compile(
    r"mod(?:ul[oa]r?|\b)|\\equiv|≡|base[- ]?\$?(?:[0-9]|two|eight)|binary|octal|hexadecimal|boolean|\bxor\b|\bclock\b"
    r"|_\{?[0-9]{1,2}\}? ?[-+=*]\s?[0-9]+_|concatenat|javascript"
    r"|\\mathbb\{[zf]\}_|\bgf\(|\bcarry(?:ing)? (?:over|the|1\b)"
)
_OWN_OPERATOR = re.compile(
    r"\b(?:operations?|operator)\b.{0,60}\bdefined?\b|\bdefined?\b.{0,60}\*|riddle|trick question|in what world"
)
_TAKEN_BACK = re.compile(
    r"\b(?:wait|oops|actually|sorry|correction|mistake|scratch that|i mean|recalculat\w+|redo|start over|instead"
    r"|that's (?:not|wrong)|never mind|another (?:way|approach))\b"
)


def asserted(text: str, start: int, end: int) -> bool:
    """False if the equation at this span is supposed, denied, quoted or asked about."""
    before = _SENTENCE_END.split(_plain(text[max(start - _WINDOW, 0) : start]))[-1]
    rest, *later = _SENTENCE_END.split(after := _plain(text[end : end + _WINDOW]))
    if _REPORTED.search(_INFERENCE.split(before)[-1]) or _SUPPOSED.search(_CLAUSE_END.split(before)[-1]):
        return False
    if before.count('"') % 2 or before.count("“") > before.count("”") or before.endswith(("'", "\u2018")):
        return False
    if re.search("[?\uff1f]", after[: len(rest) + 1]):
        return False
    following = [sentence for sentence in later if any(map(str.isalpha, sentence))][:1]
    return not _DENIED.search(". ".join([rest, *following, ""]))


def other_system(text: str) -> bool:
    """Whether the text speaks of remainders, other bases or the like, where 1 + 1 need not be 2."""
    return bool(_OTHER_SYSTEM.search(text.lower()))


def redefines(question: str) -> bool:
    """Whether the question gives the signs a meaning of its own."""
    return other_system(question) or bool(_OWN_OPERATOR.search(question.lower()))


def taken_back(text: str, end: int) -> bool:
    """Whether the words after an offset show second thoughts."""
    return bool(_TAKEN_BACK.search(_plain(text[end : end + _WINDOW])))


def _plain(text: str) -> str:
    return text.lower().replace("\u2019", "'")
