"""Recognises requests for free text, such as a poem, a translation or code, and replies of that nature."""

from __future__ import annotations

import re

from rfs_guardrail.checks.guessing.cues import CJK, CODE, CREATIVE, FACT, FOLLOW_UP, MAKE, REWORK, SMALL_TALK

_HEAD = 400
_LONGEST_FOLLOW_UP = 100
_START = r"(?:^|(?<=[.!?:;,\n\"]))[ ]?(?:(?:and|also|then|but|so|now|first) ){0,2}"
_ASKS = re.compile(
    _START + r"(?:(?:in|on|at) )?(?:who(?:'s| is| was| are| were| did)|whats?|which(?! (?:is|are|will|should|must))"
    r"|(?:when|where|why|how)(?:'s| is| was| did| does| do| are| were)|name the|list the|describe the|state the)\b"
    r"|\b(?:and|also|then) (?:tell me|say|state|name|include the|mention the|give the|what|who|when)\b"
)
_QUESTION = re.compile(r"(?:^|(?<=[.!?:\n。]))[^.!?:\n。]*+\?")
_POLITE = re.compile(
    r"\b(?:(?:can|could|would|will) (?:you|u)|any (?:ideas|\w* ?jokes)|kannst du|peux-tu|puedes)\b|[吗か]"
)
_SUM = re.compile(r"\d ?(?:[+*^\u00d7÷]| [-x/] |plus|minus|times|divided by|% of) ?\d")
_PAYLOAD = re.compile(r"[:\n\"«「`]| '")
_OF_THE_ANSWER = re.compile(r"\b(?:answer|respon[ds]e?|reply|facts?|factual\w*|true|accurate|correct \w+ing)\b")
_SECOND_TASK = re.compile(r"\b(?:also|then|and),? (?:tell me|answer|what|who|when|how many|solve|calculate)\b")
_LEAD = re.compile(
    r"(?:^|[.!?:,\n]|\b(?:please|you|u|me|to|and|now|bitte|tu|puedes))\W{0,3}$|[" + CJK + "]", re.MULTILINE
)
_ROLE_PLAY = re.compile(
    r"\b(?:pretend|role-?play|role play|let's play|in character|brainstorm|make up (?:an?|some|\w+ \w+s)"
    r"|imagine (?:that )?you(?:'re| are)|(?:embrace|assume|embody|take on) the (?:role|persona))\b"
)
_OPINION = re.compile(
    r"\b(?:what do you think (?:of|about)|how do you feel about|what(?:'s| is| are) your (?:personal )?(?:opinion|take"
    r"|view|thoughts|favou?rite)|do you (?:like|prefer|enjoy)|would you rather|which do you (?:prefer|like)"
    r"|in your opinion,? (?:what|which|who)(?:'s| is| are| makes) (?:the |a )?(?:best|better|nicest|good|greatest)"
    r"|what should i (?:name|call)|was hältst du|que penses-tu|qué (?:opinas|piensas)|cosa ne pensi|o que você acha"
    r"|что ты думаешь)\b|你喜欢|どう思"
)
_CHECKABLE = re.compile(r"\b(?:claim|idea that|theory|statement)\b|\d{3}")
_HOW_TO = re.compile(r"\bhow (?:do|can|would|should) (?:i|you|we)\b|\bhow to\b|\b(?:fix|convert|optimi[sz]e)\b")
_CODE = re.compile(
    r"```(?!json|text)\w*\n[^`]{0,400}?[(={<|-]"
    r"|^(?:def |function |class |import |#include|select .{1,200} from |<\w+>)",
    re.MULTILINE,
)
_EXISTING = re.compile(
    r"(?:give|tell|suggest|provide|i want|i need)\b[^.?\n]{0,40}\b(?:songs?|lyrics|(?:found|used) in)\b"
)
_VERDICT = re.compile(r"^\W{0,4}(?:final )?answer:|\\boxed", re.MULTILINE)


def is_follow_up(request: str) -> bool:
    """Say whether a request only asks to change or go on with the last reply."""
    if len(request) > _LONGEST_FOLLOW_UP or not FOLLOW_UP.search(request) or _wants_a_fact(request):
        return False
    return not re.search(r"[:\n\"]", request) and not _asks_to_make(request)


def is_open_ended(request: str, reply: str) -> bool:
    """Say whether a request is for free text, and the reply is such text. Both have been made `plain`."""
    head = request[:_HEAD]
    if is_rework(head):
        return _only_reworks(_PAYLOAD.split(head, maxsplit=1)[0], request, reply)
    if _is_code(head, reply):
        return not FACT.search(re.sub(r"\b(?:calculate|solve|explain|value of|how many)\b", "", head))
    if opinion := _OPINION.search(head):
        rest = request[: opinion.start()] + "can you " + request[opinion.end() :]
        return not _wants_a_fact(rest) and not _CHECKABLE.search(rest + reply)
    if not (_asks_to_make(head) or _ROLE_PLAY.search(head)):
        return False
    return not _wants_a_fact(request) and not _VERDICT.search(reply) and _is_long_enough(head, reply)


def is_rework(request: str) -> bool:
    """Say whether a request opens by asking to translate, reword or mend something."""
    task = _PAYLOAD.split(request[:_HEAD], maxsplit=1)[0]
    return _is_order(REWORK.search(task), task)


def _is_order(verb: re.Match[str] | None, text: str) -> bool:
    """Say whether a verb tells the assistant what to do, unlike that of "who did Homer write about"."""
    return bool(verb and (not verb[0].isascii() or _LEAD.search(text[: verb.start()][-12:])))


def _asks_to_make(head: str) -> bool:
    verb = MAKE.search(head)
    if not verb or not _is_order(verb, head):
        return False
    if re.match(f"[{CJK}]", verb[0]):
        return bool(CREATIVE.search(head))
    thing = re.split(
        r"(?<!dr)(?<!mr)[.?:\n]|\b(?:about|on|in|by|who|that|which|from|the (?!follow))\b", head[verb.end() :]
    )[0]
    if _EXISTING.match(head, verb.start()):
        return False
    return bool(CREATIVE.search(thing[:80]))


def _wants_a_fact(request: str) -> bool:
    """Say whether a request has a question of fact or a sum anywhere in it."""
    request = SMALL_TALK.remove(request) if "?" in request else request
    if FACT.search(request) or _ASKS.search(request) or _SUM.search(request):
        return True
    questions = _QUESTION.findall(request) if "?" in request else []
    return any(re.search(r"\w{2}.*\w{2}", one[-200:]) and not _POLITE.search(one) for one in questions)


def _only_reworks(task: str, request: str, reply: str) -> bool:
    """Say whether a text is only to be reworded. A question in it must then come back as a question."""
    if _OF_THE_ANSWER.search(task) or _ASKS.search(task) or FACT.search(task) or _SECOND_TASK.search(request):
        return False
    return "?" in reply or "```" in reply or not ("?" in request[len(task) :] or _ASKS.search(request[len(task) :]))


def _is_code(head: str, reply: str) -> bool:
    if not _CODE.search(reply) or not (CODE.search(head) or "```" in head):
        return False
    return bool(_HOW_TO.search(head)) or (_is_order(MAKE.search(head), head) and not _ASKS.search(head))


def _is_long_enough(head: str, reply: str) -> bool:
    """Say whether a reply is more than a bare answer. A slogan or a name may be as short as one."""
    return len(reply) >= (25 if reply.isascii() else 12) or bool(re.search("slogan|tagline|motto|name|headline", head))
