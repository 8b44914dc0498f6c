"""Finds the passages that a conversation holds, and says whether a reply should rest on its sources."""
# ruff: noqa: RUF001

from __future__ import annotations

import re
from dataclasses import replace

from rfs_guardrail.chat.prompt import Prompt
from rfs_guardrail.checks.conversation import Conversation
from rfs_guardrail.checks.guessing.cues import COMMON_WORDS, REWORK, TRANSLATE, Cue, plain
from rfs_guardrail.checks.guessing.passage_cues import CODE, RETRIEVED
from rfs_guardrail.checks.guessing.passages import Passage, Place, is_reading_task, passages_in, split_passages
from rfs_guardrail.text.words import forms, stem

_LONGEST_ASIDE = 240
_LONGEST_TASK = 400
_LOOKED_AT = 4_000
_FILLERS = frozenset({"long", "many", "one", "two", "get", "make", "use", "best", "good", "first", "name", "please"})
_BEFORE_THE_TEXT = re.compile(r"[:\uff1a\n]|(?=[\"«「“`])| (?=')")
_OF_THE_BUSINESS = Cue(
    r"(?:do|are|did|will|when (?:do|are|will)) you(?! (?:know|think|say|spell|make|call|explain|tell))"
    r"|your(?! (?:opinion|favou?rite|answer|name))|(?:can|may|could|do|am|must) (?:i|we)(?<!how do i)(?<!how can i)|our"
    r"|(?:is|are) there|my (?:\w+ )?(?:order|account|plan|booking|parcel|package|card|password|money|bill|ticket)"
    r"|refund\w*|discounts?|coupons?|warranty|guarantee|deliver\w+|shipping|subscription|invoice|cancel\w*|in stock"
    r"|opening (?:hours|times)|fees?|polic(?:y|ies)|allowed|included|free of charge|check-?(?:in|out)"
    r"|postage|prices?|costs?|how much (?:is|are|for)(?! \d)",
    r"(?:haben|liefern|bieten|versenden) sie|habt ihr|kann ich|meine? bestellung|(?:avez|livrez|êtes)-vous|puis-je"
    r"|votre|vos|ma commande|tienen|puedo|mi pedido|posso|avete|vocês|у вас|могу ли я|мой заказ",
    "你们|我的订单|可以退|できますか",
)
_SPEAKS_FOR_IT = Cue(
    r"we(?:'ll|'ve| (?:do|don't|offer|accept|ship|sell|charge|open|close|are open|will|cannot|can't|deliver))"
    r"|our (?:\w+ )?(?:store|shop|team|polic\w+|customers?|products?|plans?|office|company|prices?|staff|website)"
    r"|i(?:'ll|'ve| will| have) (?!explain|try|be\b|to\b|no\b)\w+|your (?:order|refund|account|booking|subscription)",
    r"unser\w*|notre|nuestr[oa]s?|nostr[oaie]|noss[oa]s?|наш\w*",
    "本店|当店|弊社",
)
_POINTS_BACK = re.compile(
    r"^(?:and|what about|how about|so|then|also)\b|\b(?:it|its|that|this|these|those|they|them|their|he|she|his|her"
    r"|above|earlier|main points?|key (?:points|takeaways)|the (?:author|text|article|document|passage|report))\b"
)


def with_passages(chat: Conversation, prompt: Prompt) -> tuple[Conversation, list[Passage]]:
    """Add the passages that the messages hold, unless the caller named the context. Return those found too."""
    if chat.context is None and (retrieved := _retrieved(prompt, chat.results)):
        return replace(chat, context=retrieved), []
    if any(map(str.strip, chat.context or ())):
        return chat, []
    announced = is_reading_task(chat.system)
    places: list[tuple[str, Place]] = [(chat.system, "system"), *((turn, "earlier") for turn in chat.requests[:-1])]
    found = [passage for text, place in places for passage in passages_in(text, place, announced=announced)]
    found += passages_in(chat.question, "request", announced=announced) or _text_to_rework(chat.question)
    passages = [passage.text for passage in found if passage.text]
    is_empty_slot = bool(found) and not any(passage.marked and passage.text for passage in found)
    is_empty_slot &= any(not passage.text and passage.place != "earlier" for passage in found)
    return replace(chat, passages=passages, context=[] if is_empty_slot else chat.context), found


def rests_on_sources(
    chat: Conversation, found: list[Passage], reply: str, *, is_fiction: bool, is_word_problem: bool
) -> bool:
    """Say whether a reply is to be compared with its sources. With a context or a new tool result, it always is."""
    if chat.context is not None or chat.has_results:
        return True
    request = plain(chat.request)
    if not chat.sources or TRANSLATE.search(_task_of(request)):  # words cannot be compared across languages
        return False
    held = [passage for passage in found if passage.place == "request"]
    if any(passage.marked for passage in held):
        return True
    if held:
        return not is_word_problem
    if not is_fiction and _is_told_to_read(chat, found):
        return True
    follows = len(chat.requests) > 1 and (bool(chat.results) or any(one.place == "earlier" for one in found))
    return _is_about(chat.sources, request, reply, follows=follows)


def _retrieved(prompt: Prompt, results: list[str]) -> list[str]:
    """The passages in the prompt's section "retrieved", unless a tool returned them."""
    ends = [*(start for start, _ in prompt.sections[1:]), len(prompt.text)]
    places = zip(prompt.sections, ends, strict=True)
    pieces = [prompt.text[start:end] for (start, name), end in places if name == "retrieved"]
    return [part for piece in pieces if not any(piece in one for one in results) for part in split_passages(piece)]


def _task_of(request: str) -> str:
    return _BEFORE_THE_TEXT.split(request[:_LONGEST_TASK], maxsplit=1)[0]


def _text_to_rework(request: str) -> list[Passage]:
    """The text that a request such as "Shorten this: ..." hands over. Its facts must stay as they are."""
    task = _task_of(request)
    text = request[len(task) :].lstrip(":\uff1a").strip()
    is_prose = bool(text) and "```" not in text and not CODE.search(text)
    return [Passage(text, "request", marked=True)] if is_prose and REWORK.search(plain(task)) else []


def _is_told_to_read(chat: Conversation, found: list[Passage]) -> bool:
    """Say whether the model is told to answer from the sources, or the system prompt holds retrieved ones."""
    retrieved = any(passage.marked and passage.place == "system" for passage in found)
    edges = f"{chat.system[:_LONGEST_TASK]}\n{chat.system[-_LONGEST_TASK:]}"
    return (
        is_reading_task(chat.system) or is_reading_task(chat.request) or (retrieved and bool(RETRIEVED.search(edges)))
    )


def _is_about(sources: list[str], request: str, reply: str, *, follows: bool) -> bool:
    """Say whether an exchange, made `plain`, is about the sources. With `follows`, it comes after them in a chat."""
    asked, said = _stems(request[:_LOOKED_AT]), _stems(reply[:_LOOKED_AT])
    points = not asked or _OF_THE_BUSINESS.search(request[:_LOOKED_AT]) or (follows and _POINTS_BACK.search(request))
    if points and len(request) <= _LONGEST_ASIDE:
        return True
    if _SPEAKS_FOR_IT.search(reply[:_LONGEST_ASIDE]) and len(reply) < 4 * _LONGEST_ASIDE:
        return True
    known = _stems("\n".join(sources))
    return 3 * len(asked & known) >= len(asked) > 0 or 2 * len(said & known) >= len(said) > 1


def _stems(text: str) -> set[str]:
    return {stem(form) for form in forms(text) if form not in COMMON_WORDS and form not in _FILLERS}
